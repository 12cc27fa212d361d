"""A number as a curve: each row shares its unit between the two nearest knots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array, jit, within
from fsauc_dist.terms.axis import Language
from fsauc_dist.terms.quantity import Quantity


@dataclass(frozen=True)
class Knots(Quantity):
    """The curve is flat beyond its ends."""

    knots: list[float]  # ascending, and at least two
    fill: float | None = None  # for a missing value, which then has no cell

    smooth = True

    @property
    def apart(self) -> Sequence[float | None]:
        return super().apart[self.fill is not None :]

    @property
    def size(self) -> int:
        return len(self.apart) + len(self.knots)

    def labels(self) -> Sequence[Any]:
        return [*self.apart, *self.knots]

    def term_name(self, label: Any) -> str:
        return super().term_name(label) if label is None else f"{self.name}@{label:.15g}"

    def _among_ordinary(self, x: Array) -> Array:
        x = x if self.fill is None else np.where(np.isnan(x), np.float64(self.fill), x)
        return _interpolate(x.astype(float, copy=False), np.array(self.knots, float))

    def _express_ordinary(self, x: Any, language: Language) -> Any:
        return language.interpolate(x, self.knots)


@jit
def _interpolate(x: Array, knots: Array) -> Array:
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
            out[i] = segment[i] + within((values[i] - low) / (high - low), 1.0)
    return positions
