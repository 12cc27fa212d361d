"""A column, or a part of a date, as small integer codes. Training sees only these."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fsauc_dist.core.jit import Array, jit_in_place, within
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.privacy import storable_points
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.numeric import as_printed
from fsauc_dist.terms.quantity import Quantity
from fsauc_dist.terms.steps import Steps

_BUCKETS = 4096
_DECILES, _TOPS = np.arange(1, 10) / 10, np.array([0.01, 0.003])


@dataclass(frozen=True, eq=False)
class Binning:
    """The codes of a category are its cells, and a last one for the levels not listed."""

    axis: Axis  # The finest
    rows: Array  # by code, in a sample

    @property
    def name(self) -> str:
        return self.axis.name

    def codes(self, batch: Batch, out: Array) -> None:
        cells = self.axis.positions(batch, {})
        out[:] = np.where(cells < 0, self.axis.size, cells)

    def positions(self, axis: Axis) -> Array:
        """By code, on another axis of this column."""
        if axis == self.axis:
            return np.r_[: axis.size, -1]
        if isinstance(axis, Weekday):
            return np.r_[axis.groups, -1]
        levels = pa.record_batch({axis.column: pa.array(self.axis.known, pa.large_string())})
        return np.r_[axis.positions(Batch(levels, ""), {}), axis.unlisted]


@dataclass(frozen=True, eq=False)
class NumberBinning(Binning):
    """The codes are the cells of fine steps, whose edges are as round as they can be."""

    axis: Steps
    values: Array  # by code, one that rows have
    points: (
        Array  # Where a knot may stand for each ordinary code: its value, or a round number near
    )

    @classmethod
    def of(
        cls,
        axis: Quantity,
        x: Array,
        owners: Array,
        most: int,
        edges: Sequence[float],
        rounder: bool = False,
    ) -> "NumberBinning":
        """About `most` ranges of the sample x, which also break at these `edges`.

        `axis` says what is read, and which values are set apart. With `rounder`, the ranges are
        less even, and no very round number is passed over.
        """
        apart = len(axis.apart)
        kinds = axis.as_steps([]).place(x) if axis.special else np.where(np.isnan(x), 0, 1)
        low, high, rows = _distinct(x[(kinds == apart) & np.isfinite(x)])
        ends = (as_printed(own, axis.precision) for own in _gaps(low, high, rows, most, rounder))
        steps = axis.as_steps(np.union1d(_roundest(*ends), edges).tolist())
        # A range that the sample lacks stands at its lower edge.
        values = np.r_[min(steps.edges, default=1.0) - 1, steps.edges]
        ranges = np.searchsorted(steps.bounds, low, "right")
        counts = np.bincount(ranges, rows, len(values))
        medians = np.searchsorted(np.cumsum(rows), np.cumsum(counts) - counts / 2)
        values[counts > 0] = low[medians[counts > 0]]
        points = values.copy()
        points[counts > 0] = storable_points(values[counts > 0], x, owners)
        counts = np.r_[np.bincount(kinds, minlength=apart)[:apart], counts]
        return cls(steps, counts, np.r_[np.nan, axis.special, values], points)

    @property
    def apart(self) -> int:
        """How many codes come before the ordinary ones."""
        return len(self.axis.apart)

    @cached_property
    def ranks(self) -> Array:
        """Of the ordinary codes, from 0 to 1."""
        return ranks(self.rows[self.apart :], 64)

    @cached_property
    def _guide(self) -> "_Guide":
        return _Guide.of(self.axis.bounds)

    def codes(self, batch: Batch, out: Array) -> None:
        x = self.axis.read(batch)
        found = np.empty(len(x), np.uint32)
        if not _search(self._guide, x.astype(float), self.apart, found):
            batch.check_finite([self.axis.column], x[None])
        for code, place in self.axis.code_places(self.axis.special).items():
            found[x == np.float64(code)] = 1 + place
        out[:] = found

    def positions(self, axis: Axis) -> Array:
        assert isinstance(axis, Quantity)
        return axis.place(self.values)

    def steps(self, cells: Array) -> Steps:
        """The axis that has these cells, by code."""
        rises = np.flatnonzero(np.diff(cells[self.apart :]))
        return self.axis.as_steps(np.array(self.axis.edges)[rises].tolist())

    def curve(self, cells: Array) -> Knots:
        """The axis with a knot wherever these cells begin, and at both ends."""
        rises = np.flatnonzero(np.diff(cells[self.apart :])) + 1
        return self.knots(np.r_[self._ends, rises])

    @cached_property
    def _ends(self) -> Array:
        return spread(self.rows[self.apart :], 64, trim=True)[[0, -1]]

    def knots(self, places: Array) -> Knots:
        """The curve through these ordinary codes."""
        points = np.unique(self.points[places]).tolist()
        return self.axis.as_knots(points if points[1:] else [*points, 2 * abs(points[0]) + 1])


def ranks(rows: Array, cells: int) -> Array:
    """No value counts for more than one cell, or a column of mostly zeros would get no others."""
    mass = rows + 1e-9
    for _ in range(6):
        mass = np.minimum(mass, max(mass.sum() / cells, mass.min()))
    return (np.cumsum(mass) - mass / 2) / mass.sum()


def spread(rows: Array, cells: int, trim: bool) -> Array:
    """The places of about `cells` + 1 ascending values, evenly spread by their rows.

    With `trim` the outermost stop short of the extremes, so an outlier cannot stretch a segment.
    """
    if len(rows) <= cells + 1:
        return np.arange(len(rows))
    targets = np.linspace(0, 1, cells + 1).clip(0.001 * trim, 1 - 0.001 * trim)
    places = np.interp(targets, ranks(rows, cells), np.arange(len(rows)))
    return np.unique(np.rint(places).astype(int))


def _gaps(low: Array, high: Array, rows: Array, cells: int, wide: bool) -> tuple[Array, Array]:
    """Where each edge between about so many even cells may stand: above one value, up to another.

    The arguments are as `_distinct` gives them. An edge may stray by a quarter of a cell or, if
    `wide`, by half.
    """
    middle = (chosen := spread(rows, cells, trim=False))[:-1] + np.diff(chosen) // 2
    reach = np.diff(chosen) // (2 if wide else 4)
    return high[middle - reach], low[np.minimum(middle + reach + 1, chosen[1:])]


def drift_edges(x: Array) -> Array:
    """Round edges for the tenths of a sample with no gaps, its top 1% and 0.3%, and beyond.

    A value that fills a tenth of the sample has a narrow bin to itself, or a change of unit in a
    column that is mostly zero would not show. Between neighbouring values an edge stays clear of
    both, so that rounding cannot take either across it.
    """
    low, high, rows = _distinct(x)
    beyond = high[-1] + ((high[-1] - low[len(low) // 2]) / 4 or abs(high[-1]) / 4 or 1.0)
    below, above = np.r_[low[:1], high[:-1]], np.r_[low[1:], beyond]
    common = np.flatnonzero(rows > rows.sum() / 10)
    narrow = (above - high)[common] / 500
    # Each decile's edge may stray by half a percent of the rows.
    first, last = np.searchsorted(ranks(rows, 10), np.add.outer([-0.005, 0.005], _DECILES))
    tops = _TOPS[_TOPS * len(x) >= 20]
    ends = np.searchsorted(np.cumsum(rows), len(x) * (1 - np.outer([1.1, 0.9], tops))) + 1
    first, last = np.r_[first, ends[0]], np.r_[last, ends[1]]
    inner = (first > 0) & (last < len(low))
    starts = np.r_[high[first[inner] - 1], below[common], high[common], high[-1]]
    stops = np.r_[low[last[inner]], low[common], high[common] + narrow, beyond]
    margin = (stops - starts) / 4
    edges = np.unique(np.nan_to_num(_roundest(starts + margin, stops - margin)))
    # Of several edges with no value between them, the lowest serves.
    return edges[np.diff(np.searchsorted(low, edges), prepend=0) > 0]


def _distinct(x: Array) -> tuple[Array, Array, Array]:
    """The least and greatest of each run of values that differ only by rounding, and its rows."""
    if not len(x):
        return np.zeros(1), np.zeros(1), np.zeros(1, int)
    noise = 3e-7 if x.dtype == np.float32 else 1e-13
    x = np.sort(x).astype(float)
    gaps, sizes = np.diff(x), np.abs(x[1:])
    near_zero = 1e-3 * np.abs(x[[len(x) // 4, -1 - len(x) // 4]]).max()
    apart = (gaps > noise * np.maximum(sizes, near_zero)) | (gaps >= 1)
    starts = np.r_[0, np.flatnonzero(apart) + 1, len(x)]
    return x[starts[:-1]], x[starts[1:] - 1], np.diff(starts)


def _roundest(low: Array, high: Array) -> Array:
    """The number of fewest digits that is above each `low`, and at most `high`.

    >>> _roundest(np.array([3, 0.21, 1730, -4]), np.array([4, 0.28, 2100, 9])).tolist()
    [4.0, 0.25, 2000.0, 0.0]
    """
    found = high.copy()
    with np.errstate(all="ignore"):
        power = np.floor(np.log10(high - low))
        for multiple, more in (1, -1), (1, 0), (5, 0), (1, 1):
            # Dividing by a whole power of ten rounds correctly, and multiplying by 0.1 does not.
            up, down = 10 ** np.maximum(power + more, 0), 10 ** np.maximum(-power - more, 0)
            edge = np.floor(high * down / (up * multiple)) * multiple * up / down
            found = np.where((low < edge) & (edge <= high), edge + 0.0, found)
    return found


class _Guide(NamedTuple):
    """Equal buckets along a column, which leave each value only a few edges to search."""

    edges: Array  # then infinities
    low: float
    scale: float
    firsts: Array  # by bucket, the first edge to search
    step: int  # Half of how many to search

    @classmethod
    def of(cls, edges: Array) -> "_Guide":
        low, high = edges[[0, -1]].tolist() if len(edges) else (0.0, 0.0)
        scale = _BUCKETS / (high - low) if 1e-9 * abs(low) + 1e-300 < high - low < np.inf else 0.0
        buckets = (edges - low) * scale if scale else np.zeros(len(edges))
        # A bucket also takes half of each neighbour, so that rounding cannot matter.
        firsts, ends = np.searchsorted(buckets, np.add.outer([-0.5, 1.5], np.arange(_BUCKETS + 1)))
        size = 2 ** int((ends - firsts).max()).bit_length()
        return cls(np.r_[edges, [np.inf] * size], low, scale, firsts.astype(np.uint32), size // 2)


@jit_in_place
def _search(guide: _Guide, x: Array, apart: int, found: Array) -> bool:
    """Count the edges at or below each value, with no branch. Return whether none is infinite."""
    infinite = False
    for start in range(0, len(x), 512):
        values, out = x[start : start + 512], found[start : start + 512]
        for i in range(len(values)):
            bucket = within((values[i] - guide.low) * guide.scale, float(_BUCKETS))
            out[i] = guide.firsts[np.uint32(bucket)]
        step = guide.step
        while step:
            edges = guide.edges[step - 1 :]
            for i in range(len(values)):
                out[i] += step & -np.int64(values[i] >= edges[out[i]])
            step >>= 1
        for i in range(len(values)):
            infinite |= abs(values[i]) == np.inf
            out[i] = out[i] + apart if values[i] == values[i] else 0
    return not infinite
