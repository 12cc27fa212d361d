"""The training data's distributions, as a model stores them, and new rows counted in their bins.

    {"rows": n, "score": bins,
     "columns": {column: {"missing": share, "unseen": share, "bins": {axis name: bins}}}}

Bins have `counts`, and either a number's `edges` or a category's common `cells`. The last count is
of missing values, and a category's last but one is of all its other levels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.terms.axis import Axis, Form, Marks
from fsauc_dist.terms.binning import drift_edges
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.groups import Groups
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.numeric import Numeric
from fsauc_dist.terms.steps import Steps

Bins = dict[str, Any]

_COMMON_LEVELS = 30
_COMMON_SHARE = 0.005
_LONGEST_AGE = (
    1e5  # days. No other part of a date is as large, and a plain number is read as it is.
)


@dataclass(frozen=True)
class Gauges:
    """One axis for each name in an encoding, read as a number for each row."""

    encoding: Encoding

    @cached_property
    def axes(self) -> list[Axis]:
        def detail(axis: Axis) -> tuple[bool, int]:
            return axis.measured, axis.size + (axis.form is not Form.DENSE)

        ranked = sorted(map(_unmerged, self.encoding.axes), key=detail)
        return list({(axis.column, axis.name): axis for axis in ranked}.values())

    def read(self, batch: Batch) -> Iterator[tuple[Axis, Array]]:
        """A number's value, a position, or the sum of a list. NaN is missing."""
        numbers = [axis for axis in self.axes if is_number(axis)]
        if numbers:
            yield from zip(numbers, batch.numbers([axis.column for axis in numbers]), strict=True)
        for axis in self.axes:
            if not is_number(axis):
                marks: Marks = {}
                if axis.form is Form.POINT:
                    values = axis.positions(batch, marks)
                elif axis.form is Form.BAG:
                    values = axis.bags(batch, marks).sum(axis=1)
                else:
                    values = axis.values([axis], batch, marks).sum(axis=0, dtype=float)
                yield axis, np.where(marks.get((axis.column, "missing"), False), np.nan, values)


def _unmerged(axis: Axis) -> Axis:
    """Steps and groups differ between tables, and hide what moves within one."""
    if isinstance(axis, Groups):
        return Levels(axis.column, axis.levels, axis.kind)
    return axis.as_knots([-_LONGEST_AGE, _LONGEST_AGE]) if isinstance(axis, Steps) else axis


def is_number(axis: Axis) -> bool:
    """Whether the axis is of a plain number column. Only a vector's cells are named by number."""
    if axis.measured:
        return isinstance(axis.labels()[0], str)
    return axis.smooth and axis.name == axis.column


def level_bins(cells: Array) -> Bins:
    met, counts = np.unique(cells[cells >= 0], return_counts=True)
    common = np.sort(np.argsort(-counts, kind="stable")[:_COMMON_LEVELS])
    common = common[counts[common] >= _COMMON_SHARE * len(cells)]
    bins = {"cells": met[common].astype(int).tolist()}
    return bins | {"counts": count(bins, cells).tolist()}


def number_bins(values: Array) -> Bins:
    present = values[~np.isnan(values)]
    bins = {"edges": drift_edges(present).tolist() if len(present) else []}
    return bins | {"counts": count(bins, values).tolist()}


def bin_of(bins: Bins, values: Array) -> Array:
    """There are so few bins that comparing with each beats a search."""
    values = values.astype(float, copy=False)
    if "edges" in bins:
        found = (values > np.array(bins["edges"])[:, None]).sum(axis=0, dtype=np.uint8)
    else:
        cells = np.array(bins["cells"])[:, None]
        matches = (values == cells) * np.arange(len(cells), 0, -1, dtype=np.uint8)[:, None]
        found = len(cells) - matches.sum(axis=0, dtype=np.uint8)
    return np.where(np.isnan(values), _size(bins) - 1, found)


def _size(bins: Bins) -> int:
    return len(bins["edges" if "edges" in bins else "cells"]) + 2


def count(bins: Bins, values: Array) -> Array:
    return np.bincount(bin_of(bins, values), minlength=_size(bins))


def bin_names(bins: Bins, axis: Axis | None) -> list[str]:
    """In the user's own values. The score has no axis."""
    if axis and "cells" in bins:
        labels = axis.labels()
        names = [str(labels[c]) if axis.listed else f"hash {c}" for c in bins["cells"]]
        return [*names, "(others)", "(missing)"]
    edges, unit = bins["edges"], ""
    if axis and not is_number(axis):
        if axis.smooth:  # It was read as a position among its knots.
            cells = [*axis.chained(), axis.size - 1]
            edges = np.interp(edges, cells, [axis.labels()[c] for c in cells]).tolist()
        elif not isinstance(axis, Numeric):
            unit = "count " if axis.known is not None else "sum "
    ends = _told_apart(edges)
    names = [f"up to {ends[0]}", *map(" to ".join, pairwise(ends))] if ends else []
    return [
        *(unit + name for name in (*names, f"above {ends[-1]}" if ends else "any")),
        "(missing)",
    ]


def _told_apart(numbers: list[float]) -> list[str]:
    """With the fewest digits that do it.

    >>> _told_apart([0.123456, 2023.2, 2023.4, 1234567.0])
    ['0.12346', '2023.2', '2023.4', '1234600']
    """
    for digits in range(4, 18):
        texts = [f"{float(f'{x:.{digits}g}'):.15g}" for x in numbers]
        if len(set(texts)) == len(set(numbers)):
            break
    return texts


@dataclass(frozen=True)
class Blend:
    """Adds new rows to any `old` distributions, which keep their bins and this `share` of the rows.

    A `path` is the keys that lead to the old value.
    """

    old: dict[str, Any] | None
    share: float
    rows: int

    def _old_at(self, path: tuple[str, ...]) -> Any:
        found: Any = self.old
        return reduce(getitem, path, found)

    def rate(self, new: float, *path: str) -> float:
        return new + self.share * (self._old_at(path) - new) if self.old else new

    def bins(self, ordered: Array, binned: Callable[[Array], Bins], *path: str) -> Bins:
        if not self.old:
            return binned(ordered)
        bins = self._old_at(path)
        shares = np.array([bins["counts"], count(bins, ordered)], float)
        shares /= shares.sum(axis=1, keepdims=True)
        return bins | {"counts": (self.rows * ([self.share, 1 - self.share] @ shares)).tolist()}


def with_scores_moved(stored: dict[str, Any], slope: float, shift: float) -> dict[str, Any]:
    edges = [slope * edge + shift for edge in stored["score"]["edges"]]
    return stored | {"score": stored["score"] | {"edges": edges}}
