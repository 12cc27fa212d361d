"""When two spellings are one value."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0"), False)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)


def by_value(level: str | None) -> str | None:
    """The same text for every spelling of a value. Blank is missing.

    >>> [by_value(x) for x in (" a ", "007", "1.50", "1e3", "0.10000000149011612", " ")]
    ['a', '7', '1.5', '1000', '0.1', None]
    """
    text = unicodedata.normalize("NFKC", level or "").strip()
    if len(text) > 80 or not _NUMBER.fullmatch(text):
        return text or None
    number = Decimal(text)
    if number != number.to_integral_value() and len(number.as_tuple().digits) > 9:
        # These are the digits of a narrower float, or the last ones are a double's rounding.
        with np.errstate(over="ignore"):
            forms = [x for x in (np.float16(text), np.float32(text)) if float(x) == float(text)]
        number = Decimal(str(forms[0]) if forms else f"{float(text):.15g}")
    return plain_decimal(number)


def plain_decimal(number: Decimal) -> str:
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def truth(level: str | None) -> bool | None:
    return TRUTH.get((by_value(level) or "").casefold())


class Matcher:
    """Finds a value among known levels: exactly or else, if only one has it, by its value."""

    def __init__(self, levels: Iterable[str | None]) -> None:
        self._exact = {level: k for k, level in enumerate(levels)}
        # F is false beside T, but not beside M.
        self._boolean = all(truth(level) is not None for level in self._exact if by_value(level))
        self._by_value: dict[object, int] = {}
        for level, k in self._exact.items():
            key = self._key(level)
            self._by_value[key] = -1 if key in self._by_value else k

    def _key(self, level: str | None) -> object:
        meaning = truth(level) if self._boolean else None
        return by_value(level) if meaning is None else meaning

    def find(self, level: str | None) -> int:
        """The level's place, or −1."""
        found = self._exact.get(level)
        return self._by_value.get(self._key(level), -1) if found is None else found
