"""What axes of ordered values share: how a row gives its number, and the cells set apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import DAY, Batch
from fsauc_dist.terms.axis import Axis, Clock, Language, Marks, mark
from fsauc_dist.terms.calendar import BatchClock, date_part
from fsauc_dist.terms.numeric import Numeric


@dataclass(frozen=True, kw_only=True)
class Quantity(Numeric):
    """The cells are missing, then each special code, then those of the ordinary values."""

    cycle: str | None = None  # The part of a timestamp that is the number, such as its hour
    special: list[float] = field(default_factory=list)  # Codes that are not quantities
    zone: str | None = None  # of a timestamp, as `Batch.seconds` takes it
    at: str | None = None  # For the part "age": the column of the date at which it is taken
    at_zone: str | None = None

    @property
    def name(self) -> str:
        return f"{self.column}.{self.cycle}" if self.cycle else self.column

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,) if self.at is None else (self.column, self.at)

    @property
    def apart(self) -> Sequence[float | None]:
        """The values of the cells that come before the ordinary ones."""
        return [None, *self.special]

    def as_steps(self, edges: Iterable[float]) -> Any:
        """`Steps` of the same number."""
        return self._as("Steps", edges=[*map(float, edges)])

    def as_knots(self, knots: Iterable[float]) -> Any:
        """`Knots` of the same number."""
        return self._as("Knots", knots=[*map(float, knots)])

    def _as(self, kind: str, **own: Any) -> Any:
        return Axis.KINDS[kind](**{f.name: getattr(self, f.name) for f in fields(Quantity)}, **own)

    def chained(self) -> Array:
        return np.arange(len(self.apart), self.size - 1)

    def read(self, batch: Batch) -> Array:
        """Each row's number, or NaN."""
        if self.cycle:
            return self._of_date(self.cycle, BatchClock(batch, {}))
        return batch.numbers([self.column])[0]

    def _of_date(self, part: str, clock: Clock) -> Any:
        seconds = clock.seconds(self.column, self.zone)
        if self.at is None:
            return date_part(part, seconds, clock)
        return (clock.seconds(self.at, self.at_zone) - seconds) / DAY

    def express_value(self, language: Language) -> Any:
        if self.cycle:
            return self._of_date(self.cycle, language)
        return super().express_value(language)

    def positions(self, batch: Batch, marks: Marks) -> Array:
        if self.cycle:
            return self.place(self._of_date(self.cycle, BatchClock(batch, marks)))
        x = self.read(batch)
        if not np.isfinite(x).all():
            batch.check_finite([self.column], x[None])
            mark(marks, self.column, "missing", np.isnan(x))
        return self.place(x)

    def place(self, x: Array) -> Array:
        """The positions of any numbers."""
        positions = self._among_ordinary(x) + len(self.apart)
        if None in self.apart:
            positions[np.isnan(x)] = 0
        for value, cell in self._code_cells.items():
            positions[x == np.float64(value)] = cell
        return positions

    @cached_property
    def _code_cells(self) -> dict[float, int]:
        first = len(self.apart) - len(self.special)
        return {value: first + k for value, k in self.code_places(self.special).items()}

    def express(self, language: Language) -> Any:
        x, missing = self.express_value(language), float(self.place(np.array([np.nan]))[0])
        ordinary = self._express_ordinary(x, language) + len(self.apart)
        return language.if_missing(x, missing, language.if_among(x, self._code_cells, ordinary))

    def _among_ordinary(self, x: Array) -> Array:
        raise NotImplementedError

    def _express_ordinary(self, x: Any, language: Language) -> Any:
        raise NotImplementedError
