"""The parts of a timestamp, to the second. Each is written once, for arrays and for exports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import DAY, Batch
from fsauc_dist.terms.axis import Axis, Clock, Language, Marks, mark
from fsauc_dist.terms.groups import group_labels

YEAR = 365.2425 * DAY  # The mean one
# In seconds
CYCLES = {"hour": DAY, "weekday": 7 * DAY, "monthday": YEAR / 12, "yearday": YEAR}
DAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"


@dataclass(frozen=True)
class BatchClock:
    """The clock of arrays."""

    batch: Batch
    marks: Marks

    def seconds(self, column: str, zone: str | None) -> Array:
        seconds = self.batch.seconds(column, zone)
        mark(self.marks, column, "missing", np.isnan(seconds))
        return seconds

    def floor(self, x: Array) -> Array:
        return np.floor(x)

    def remainder(self, x: Array, length: float) -> Array:
        return x - np.floor(x / length) * length

    def if_missing(self, x: Array, then: Any, otherwise: Any) -> Array:
        return np.where(np.isnan(x), then, otherwise)


def date_part(part: str, seconds: Any, clock: Clock) -> Any:
    """The place in one of the `CYCLES`, or for "present", whether there is a date at all."""
    if part == "present":
        return clock.if_missing(seconds, 0.0, 1.0)
    if part == "hour":
        return clock.remainder(seconds, DAY) / 3600.0
    if part == "yearday":
        return clock.remainder(seconds, YEAR) / DAY
    days = clock.floor(seconds / DAY)
    if part == "weekday":
        return clock.remainder(days + 3.0, 7.0)  # 1970 began on a Thursday.
    # Count from 1 March of the year 0, so that a leap day comes last. Four centuries have 146,097
    # days, four years 1,461, and five months 153.
    in_century = clock.floor(clock.remainder(days * 4.0 + (719_468 * 4 + 3.0), 146_097.0) / 4.0)
    in_year = clock.floor(clock.remainder(in_century * 4.0 + 3.0, 1461.0) / 4.0)
    return clock.floor(clock.remainder(in_year * 5.0 + 2.0, 153.0) / 5.0) + 1.0


@dataclass(frozen=True)
class Weekday(Axis):
    zone: str | None = field(default=None, kw_only=True)  # as `Batch.seconds` takes it
    groups: list[int] = field(default_factory=lambda: [*range(8)])  # The cells: by day, and missing

    @property
    def size(self) -> int:
        return max(self.groups) + 1

    @property
    def name(self) -> str:
        return f"{self.column}.weekday"

    def labels(self) -> Sequence[Any]:
        return group_labels([*DAYS, None], self.groups)

    def term_name(self, label: Any) -> str:
        return super().term_name(label) if label is None else f"{self.name}={label}"

    def positions(self, batch: Batch, marks: Marks) -> Array:
        clock = BatchClock(batch, marks)
        days = date_part("weekday", clock.seconds(self.column, self.zone), clock)
        return np.array(self.groups, np.int32)[np.nan_to_num(days, nan=7).astype(int)]

    def express(self, language: Language) -> Any:
        seconds = language.seconds(self.column, self.zone)
        *others, sunday, missing = map(float, self.groups)
        cell = date_part("weekday", seconds, language)
        if self.groups != [*range(8)]:
            cell = language.if_among(cell, dict(enumerate(others)), sunday)
        return language.if_missing(seconds, missing, cell)
