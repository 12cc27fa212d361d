"""A number as itself, and the indicator of its gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, Kind, kind_of
from fsauc_dist.terms.axis import Axis, Form, Language, Marks, mark


def filled(batch: Batch, names: Sequence[str], values: Array, fills: Any, marks: Marks) -> Array:
    """`values` has a row for each name and each fill. Infinite ones are an error."""
    with np.errstate(all="ignore"):  # The quickest test. Only an overflow fails it needlessly.
        if np.isfinite(np.vdot(values, values)) or np.isfinite(values).all():
            return values
    batch.check_finite(names, values)
    gaps = np.isnan(values)
    for k in np.flatnonzero(gaps.any(axis=1)).tolist():
        mark(marks, names[k], "missing", gaps[k] | marks.get((names[k], "missing"), False))
    return np.where(gaps, np.array(fills)[:, None], values)


@dataclass(frozen=True)
class Number(Axis):
    fill: float  # for a missing value: the column's mean

    measured = True
    form = Form.DENSE
    size = 1

    def labels(self) -> Sequence[Any]:
        return [f"per unit above {self.fill:.6g}"]

    def term_name(self, label: Any) -> str:
        return self.column

    def centre(self) -> Sequence[float]:
        return [self.fill]

    def recentred(self, means: Array) -> Axis:
        return Number(self.column, float(means[0]))

    @classmethod
    def values(cls, axes: Sequence[Any], batch: Batch, marks: Marks) -> Array:
        names = [axis.column for axis in axes]
        return filled(batch, names, batch.numbers(names), [axis.fill for axis in axes], marks)

    def express(self, language: Language) -> Any:
        x = language.number(self.column)
        return language.if_missing(x, self.fill, x)


@dataclass(frozen=True)
class Gap(Axis):
    """1 where a number, or any part of a vector, is missing."""

    form = Form.DENSE
    size = 1
    holds_missing = True

    def labels(self) -> Sequence[Any]:
        return [None]

    @classmethod
    def values(cls, axes: Sequence[Any], batch: Batch, marks: Marks) -> Array:
        gaps = [
            batch.vectors(axis.column).gaps()
            if kind_of(batch.table[axis.column].type) is Kind.VECTOR
            else np.isnan(batch.numbers([axis.column])[0])
            for axis in axes
        ]
        return np.array(gaps, np.float32)

    def express(self, language: Language) -> Any:
        return language.if_missing(language.number(self.column), 1.0, 0.0)
