"""A number as itself, and the indicators of its gaps and special codes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, Kind, kind_of
from fsauc_dist.terms.axis import Form, Language, Marks, mark
from fsauc_dist.terms.numeric import Numeric, shortest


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
class Number(Numeric):
    fill: float  # for a missing value: the column's mean
    special: list[float] = field(default_factory=list)  # Codes, which also take the fill

    measured = True
    form = Form.DENSE
    size = 1

    def labels(self) -> Sequence[Any]:
        return [f"per unit above {self.fill:.6g}"]

    def term_name(self, label: Any) -> str:
        return self.column

    def centre(self) -> Sequence[float]:
        return [self.fill]

    @classmethod
    def values(cls, axes: Sequence[Any], batch: Batch, marks: Marks) -> Array:
        names = [axis.column for axis in axes]
        values = batch.numbers(names)
        result = filled(batch, names, values, [axis.fill for axis in axes], marks)
        if any(axis.special for axis in axes):
            result = result.astype(float)
            for axis, read, out in zip(axes, values, result, strict=True):
                out[np.isin(read, np.array([*axis.code_places(axis.special)]))] = axis.fill
        return result

    def express(self, language: Language) -> Any:
        x = self.express_value(language)
        fills = dict.fromkeys(self.code_places(self.special), self.fill)
        return language.if_missing(x, self.fill, language.if_among(x, fills, x))


@dataclass(frozen=True)
class Gap(Numeric):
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
        return language.if_missing(self.express_value(language), 1.0, 0.0)


@dataclass(frozen=True)
class Special(Numeric):
    """1 where a number is this code."""

    code: float

    form = Form.DENSE
    size = 1

    def labels(self) -> Sequence[Any]:
        return [shortest(self.code)]

    def term_name(self, label: Any) -> str:
        return f"{self.name}={label}"

    @classmethod
    def values(cls, axes: Sequence[Any], batch: Batch, marks: Marks) -> Array:
        found = [
            np.isin(batch.numbers([axis.column])[0], np.array([*axis.code_places([axis.code])]))
            for axis in axes
        ]
        return np.array(found, np.float32)

    def express(self, language: Language) -> Any:
        ones = dict.fromkeys(self.code_places([self.code]), 1.0)
        return language.if_among(self.express_value(language), ones, 0.0)


@dataclass(frozen=True)
class Offset(Numeric):
    """Log-odds that are added to the score as they are: the term's weight is 1."""

    fixed = True
    form = Form.DENSE
    size = 1

    def labels(self) -> Sequence[Any]:
        return ["per unit"]

    def term_name(self, label: Any) -> str:
        return self.column

    @classmethod
    def values(cls, axes: Sequence[Any], batch: Batch, marks: Marks) -> Array:
        values = batch.numbers([axis.column for axis in axes])
        for axis, row in zip(axes, values, strict=True):
            if not np.isfinite(row).all():
                problem = "is the offset, but has missing or infinite values"
                raise batch.error(axis.column, problem, "Give every row its log-odds.")
        return values

    def express(self, language: Language) -> Any:
        return language.required(self.column, self.express_value(language))
