"""The matching rule as finite lists, for languages that can only test equality."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fsauc_dist.data.matching import TRUTH, Matcher, by_value, truth
from fsauc_dist.terms.axis import NotExportable

_TRUTHS = [form for word in TRUTH for form in (word, word.title(), word.upper())] + ["1.0", "0.0"]


class Spellings:
    """Each list maps what a column may hold to a level's place. `Matcher` decides every entry."""

    def __init__(self, levels: Sequence[str | None]) -> None:
        self._matcher = Matcher(levels)
        self._places = {level: k for k, level in enumerate(levels) if level is not None}
        self._padding = " " * max((len(x) - len(x.lstrip()) + 1 for x in self._places), default=1)
        self.missing = self._matcher.find(None)
        self.boolean = all(truth(x) is not None for x in self._places if x.strip())
        if any("\0" in level for level in self._places):
            raise NotExportable("has a level with a NUL character", "Remove it, and train again.")

    @cached_property
    def trimmed(self) -> dict[str, int]:
        """Text without the spaces around it."""
        forms = [form for x in self._places for form in (x.strip(" "), by_value(x) or "")]
        forms += _TRUTHS if self.boolean else []
        # No level has this much padding, so the match is by value and never exact.
        found = {form: self._matcher.find(self._padding + form) for form in [*forms, ""]}
        return {form: k for form, k in found.items() if k >= 0}

    @cached_property
    def exact(self) -> dict[str, int]:
        """The levels that trimming would confuse with another."""
        return {x: k for x, k in self._places.items() if self.trimmed.get(x.strip(" ")) != k}

    @cached_property
    def long(self) -> dict[str, int]:
        """Levels of a number that only text can tell apart: long ids, and the infinities."""
        found = {x: k for x, k in self._places.items() if _is_long(x)}
        for sign in "", "-":
            if (k := self._places.get(f"{sign}inf")) is not None:
                found |= {sign + word: k for word in ("inf", "Inf", "Infinity")}
        return found

    @cached_property
    def doubles(self) -> dict[float, int]:
        """The other levels of a number, also as a float32 holds them. True and false are 1, 0."""
        short = {x: k for x, k in self._places.items() if x not in self.long}
        try:
            values = {float(TRUTH.get(x, x)): k for x, k in short.items()}
        except ValueError:
            values = {}
        if len(values) < len(short):
            raise NotExportable(
                "has levels that are not distinct as doubles", "Cast it to text, and train again."
            )
        found = dict(values)
        for value in values:
            if not value.is_integer():
                for form in float(np.float32(value)), float(by_value(repr(value)) or value):
                    found.setdefault(form, self._matcher.find(repr(form)))
        return {value: k for value, k in found.items() if k >= 0}


def _is_long(level: str) -> bool:
    return level.lstrip("-").isdigit() and abs(int(level)) >= 2**53
