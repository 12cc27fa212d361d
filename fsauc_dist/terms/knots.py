"""A number as a curve: each row shares its unit between the two nearest knots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array, jit, within
from fsauc_dist.data.columns import Batch
from fsauc_dist.terms.axis import Axis, Language, Marks, mark


@dataclass(frozen=True)
class Knots(Axis):
    """The curve is flat beyond its ends."""

    knots: list[float]  # ascending, and at least two
    fill: float | None = None  # for a missing value. Without one, missing is the first cell.

    smooth = True

    @property
    def _first(self) -> int:
        return int(self.fill is None)

    @property
    def size(self) -> int:
        return self._first + len(self.knots)

    def labels(self) -> Sequence[Any]:
        return [None] * self._first + list(self.knots)

    def term_name(self, label: Any) -> str:
        return super().term_name(label) if label is None else f"{self.name}@{label:.15g}"

    def chained(self) -> Array:
        return np.arange(self._first, self.size - 1)

    def read(self, batch: Batch) -> Array:
        return batch.numbers([self.column])[0]

    def positions(self, batch: Batch, marks: Marks) -> Array:
        x = self.read(batch)
        positions = self.place(x)
        if not np.isfinite(x).all():
            batch.check_finite([self.column], x[None])
            mark(marks, self.column, "missing", gaps := np.isnan(x))
            positions[gaps] = 0 if self.fill is None else self.place(np.array([self.fill]))[0]
        return positions

    def place(self, x: Array) -> Array:
        return _interpolate(x, np.array(self.knots, float), float(self._first))

    def express_value(self, language: Language) -> Any:
        return language.number(self.column)

    def express(self, language: Language) -> Any:
        x = self.express_value(language)
        missing = 0.0 if self.fill is None else float(self.place(np.array([self.fill]))[0])
        return language.if_missing(x, missing, language.interpolate(x, self.knots) + self._first)


@jit
def _interpolate(x: Array, knots: Array, first: float) -> Array:
    positions, segment = np.empty(len(x)), np.empty(256, np.int64)
    for start in range(0, len(x), 256):
        values, out = x[start : start + 256], positions[start : start + 256]
        segment[:] = 0
        # Counting the knots below vectorises, and beats a search up to a few hundred.
        for knot in knots[1:-1]:
            for i in range(len(values)):
                segment[i] += values[i] >= knot
        for i in range(len(values)):
            left = np.uint64(segment[i])
            low, high = knots[left], knots[left + np.uint64(1)]
            out[i] = first + segment[i] + within((values[i] - low) / (high - low), 1.0)
    return positions
