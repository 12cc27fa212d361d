"""The cycles of a timestamp, to the second. One with a time zone is read in UTC."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.terms.axis import Axis, Language, Marks, mark

DAY = 86_400.0
# Each cycle's length and unit in seconds. The year is the mean one, so every language can do it.
CYCLES = {"hour": (DAY, 3600.0), "yearday": (365.2425 * DAY, DAY)}
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"


def _remainder(x: Any, length: float, floor: Any) -> Any:
    return x - floor(x / length) * length


def phase(cycle: str, seconds: Any, floor: Any) -> Any:
    """The time of day in hours, or the day of the year."""
    length, unit = CYCLES[cycle]
    return _remainder(seconds, length, floor) / unit


@dataclass(frozen=True)
class Weekday(Axis):
    size = 8

    @property
    def name(self) -> str:
        return f"{self.column}.weekday"

    def labels(self) -> Sequence[Any]:
        return [*_DAYS.split(), None]

    def term_name(self, label: Any) -> str:
        return super().term_name(label) if label is None else f"{self.name}={label}"

    @staticmethod
    def _day(seconds: Any, floor: Any) -> Any:
        return _remainder(floor(seconds / DAY) + 3.0, 7.0, floor)  # 1970 began on a Thursday.

    def positions(self, batch: Batch, marks: Marks) -> Array:
        days = self._day(batch.seconds(self.column), np.floor)
        mark(marks, self.column, "missing", gaps := np.isnan(days))
        return np.where(gaps, 7, days).astype(np.int32)

    def express(self, language: Language) -> Any:
        seconds = language.seconds(self.column)
        return language.if_missing(seconds, 7.0, self._day(seconds, language.floor))
