"""The training data's distributions, as a model stores them, and new rows counted in their bins.

    {"rows": n, "clock": a timestamp column or null, "score": bins,
     "columns": {column: {"missing": share, "unseen": share, "bins": {axis name: bins}}}}

Bins have `counts`, and either a number's `edges` or a category's common `cells`. The last count is
of missing values, and a category's last but one is of all its other levels, of which the `largest`
has that share. With a clock, `by_day` has the same counts for each day of the week. The score's
bins also have `ties`, the chance that two rows score the same, and may be `outdated`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fsauc_dist.core.hashing import KeyIndex
from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import DAY, Batch
from fsauc_dist.terms.axis import Axis, Form, Marks
from fsauc_dist.terms.binning import drift_edges
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.groups import Groups
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.numeric import Numeric
from fsauc_dist.terms.steps import Steps

Bins = dict[str, Any]

WEEK, DAY_ROWS = 7, 100  # A weekday of fewer rows has no distribution of its own.
_COMMON_LEVELS = 30
_COMMON_SHARE = 0.005
_MANY_TIES = 0.005  # as if one score had 7% of the rows
_LONGEST_AGE = (
    1e5  # days. No other part of a date is as large, and a plain number is read as it is.
)


@dataclass(frozen=True)
class Gauges:
    """One axis for each name in an encoding, read as a number for each row."""

    encoding: Encoding
    chosen: Sequence[Axis] = ()  # These are read as they are.

    @cached_property
    def axes(self) -> list[Axis]:
        def detail(axis: Axis) -> tuple[bool, int]:
            return axis.measured, axis.size + (axis.form is not Form.DENSE)

        ranked = sorted(map(_unmerged, self.encoding.axes), key=detail)
        return list({(axis.column, axis.name): axis for axis in (*ranked, *self.chosen)}.values())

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


def level_bins(cells: Array, periods: Array) -> Bins:
    """A level that the first period or the last lacks comes and goes, and has no usual share."""
    lasting = np.intersect1d(cells[periods == periods.min()], cells[periods == periods.max()])
    met, counts = np.unique(cells[(cells >= 0) & np.isin(cells, lasting)], return_counts=True)
    common = np.sort(np.argsort(-counts, kind="stable")[:_COMMON_LEVELS])
    common = common[counts[common] >= _COMMON_SHARE * len(cells)]
    return {"cells": met[common].astype(int).tolist()}


def largest_other(bins: Bins, cells: Array, periods: Array) -> float:
    """The most of any period's rows that one level without a bin has."""
    others = (cells >= 0) & ~np.isin(cells, bins["cells"])
    (period, _), rows = np.unique([periods[others], cells[others]], axis=1, return_counts=True)
    return float((rows / np.bincount(periods)[period.astype(int)]).max(initial=0))


def number_bins(values: Array) -> Bins:
    present = values[~np.isnan(values)]
    return {"edges": drift_edges(present).tolist() if len(present) else []}


def days_of(batch: Batch, clock: str | None) -> Array:
    """Each row's day of the week, from 0 to 6."""
    seconds = np.nan_to_num(batch.seconds(clock)) if clock else np.zeros(len(batch))
    return (seconds // DAY % WEEK).astype(int)


def bin_of(bins: Bins, values: Array) -> Array:
    """A number has so few edges that comparing with each beats a search."""
    values = values.astype(float, copy=False)
    if "edges" in bins:
        found = (values > np.array(bins["edges"])[:, None]).sum(axis=0, dtype=np.uint8)
    else:
        index = KeyIndex(np.array(bins["cells"], np.int64))
        found = index.places(np.nan_to_num(values)) % (len(bins["cells"]) + 1)
    return np.where(np.isnan(values), _size(bins) - 1, found)


def _size(bins: Bins) -> int:
    return len(bins["edges" if "edges" in bins else "cells"]) + 2


def bin_names(bins: Bins, axis: Axis | None) -> list[str]:
    """In the user's own values. The score has no axis."""
    if axis and "cells" in bins:
        labels = axis.labels()
        names = [str(labels[c]) if axis.listed else f"hash {c}" for c in bins["cells"]]
        return [*names, "(others)", "(missing)"]
    edges, unit = bins["edges"], ""
    if axis and not is_number(axis):
        if axis.smooth:
            edges = _on_curve(axis, edges).tolist()
        elif not isinstance(axis, Numeric):
            unit = "count " if axis.known is not None else "sum "
    ends = _told_apart(edges)
    names = [f"up to {ends[0]}", *map(" to ".join, pairwise(ends))] if ends else []
    return [
        *(unit + name for name in (*names, f"above {ends[-1]}" if ends else "any")),
        "(missing)",
    ]


def _on_curve(axis: Axis, positions: list[float]) -> Array:
    """The values at these positions among its knots."""
    cells = [*axis.chained(), axis.size - 1]
    return np.interp(positions, cells, [axis.labels()[c] for c in cells])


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


def counted(
    bins: Bins, values: Array, days: Array, old: Bins | None, share: float, rows: int
) -> Bins:
    """The bins with their counts of `rows` in all, of which any `old` counts keep this share."""
    size = _size(bins)
    by_day = np.bincount(days * size + bin_of(bins, values), minlength=WEEK * size).reshape(
        WEEK, size
    )
    counts = by_day.sum(axis=0)
    if old:
        counts, before = np.array(old["counts"]), _by_day(old)
        new = (1 - share) * rows * by_day / by_day.sum()
        counts = share * rows * counts / counts.sum() + new.sum(axis=0)
        # A weekday keeps its shape until it comes round again, however fast the rows decay.
        sizes = before.sum(axis=1, keepdims=True)
        least = np.minimum(2 * DAY_ROWS / sizes.clip(1e-9), 1) * ~new.any(axis=1, keepdims=True)
        by_day = new + before * np.maximum(share * rows / sizes.sum(), least)
    bins = {name: bins[name] for name in ("edges", "cells") if name in bins}
    return (
        bins
        | {"counts": counts.tolist()}
        | ({"by_day": by_day.round(3).tolist()} if days.any() or "by_day" in (old or ()) else {})
    )


def _by_day(bins: Bins) -> Array:
    return np.array(bins.get("by_day") or np.outer(np.ones(WEEK) / WEEK, bins["counts"]), float)


def carried(bins: Bins, old: Axis, new: Axis) -> Bins | None:
    """An old model's bins, for its axis as an update has left it, unless they no longer fit."""
    if "cells" in bins and old.listed:
        places, labels = {label: k for k, label in enumerate(new.labels())}, old.labels()
        cells = [places.get(labels[cell]) for cell in bins["cells"]]
        counts = np.vstack([bins["counts"], _by_day(bins)])
        gone = [k for k, cell in enumerate(cells) if cell is None]
        counts[:, -2] += counts[:, gone].sum(axis=1)
        pooled, *by_day = np.delete(counts, gone, axis=1).tolist()
        kept = bins | {"cells": [cell for cell in cells if cell is not None], "counts": pooled}
        return kept | ({"by_day": by_day} if "by_day" in bins else {})
    if isinstance(old, Knots) and isinstance(new, Knots) and not is_number(old):
        return bins | {"edges": new.place(_on_curve(old, bins["edges"])).tolist()}
    return bins if is_number(old) or old.form is not Form.POINT or old == new else None


def with_scores_moved(stored: dict[str, Any], slope: float, shift: float) -> dict[str, Any]:
    edges = [slope * edge + shift for edge in stored["score"]["edges"]]
    return stored | {"score": stored["score"] | {"edges": edges}}


def with_other_weights(stored: dict[str, Any], shift: float) -> dict[str, Any]:
    """Without the training rows, their scores can be moved only by the `shift` in their mean.

    That will not do where many scores tie, since the least change takes them all across an edge.
    """
    score = with_scores_moved(stored, 1.0, shift)["score"]
    return stored | {
        "score": score | {"outdated": score.get("outdated") or score.get("ties", 0) > _MANY_TIES}
    }
