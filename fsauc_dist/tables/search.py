"""A worker's search for new tables, among the rows of a round's draw.

A *chain* starts from a table or a bare axis. It multiplies that by the axis that gains most on
held-out folds, takes a Newton step on the product, and goes on from there.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.losses import logistic
from fsauc_dist.errors import FsaucError
from fsauc_dist.tables import params
from fsauc_dist.tables.gains import gains_of_split, merged_codes, split, step
from fsauc_dist.tables.lookup import MAX_COMBINATIONS, MAX_SMOOTH
from fsauc_dist.tables.shard import Shard
from fsauc_dist.tables.whole_cells import Cuts
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.binning import Binning, NumberBinning
from fsauc_dist.terms.table import Table

MAX_CELLS = 2**21  # in a cross
WHOLE_CELLS = 2**10  # A larger cross keeps only the slices that have rows.
_Child = tuple[float, float, int, Array]  # The gain and ridge of one more column, with these cells


@dataclass(frozen=True)
class Proposal:
    table: Table
    gain: float
    ridge: float


@dataclass(frozen=True)
class Brief:
    chances: Array  # By column, of its being tried: the root of its worth, or 0 if never crossed
    max_order: int
    least_gain: float
    stern: bool  # Whether the folds are well-filled periods, which need no further caution
    ridge: float | None  # if the user has fixed it
    dispersion: float  # G and H are divided by it, so that gains are those of separate facts.


@dataclass(frozen=True)
class _Parent:
    cuts: Cuts
    order: Array  # The rows, cell by cell
    bounds: Array


def search(
    binnings: list[Binning], brief: Brief, starts: list[Cuts | None], seed: list[int], *draws: Shard
) -> list[Proposal]:
    """A chain from each start. None starts from the column that a screen of all pairs favours."""
    rows = _Searcher(binnings, brief, Shard.concatenate(draws), seed)
    return [proposal for start in starts for proposal in rows.chain(start)]


def named_cross(
    binnings: list[Binning], brief: Brief, columns: list[int], seed: list[int], *draws: Shard
) -> list[Proposal]:
    """The table of these columns, as fine as gains most."""
    rows, found = _Searcher(binnings, brief, Shard.concatenate(draws), seed), []
    name = " × ".join(binnings[column].name for column in columns)
    for cells in 4, 8, 16, 32, 64:
        cuts = {column: rows.cut(column, cells, 0.0) for column in columns}
        if _combinations(cuts) < MAX_COMBINATIONS:
            *others, last = cuts.items()
            parent = rows.parent(dict(others))
            gain, ridge = rows.weigh(parent, rows.in_order(parent), *last)
            table = rows.table(rows.child(parent, *last), always_smooth=True)
            if table.size <= MAX_CELLS:
                found.append(Proposal(table, gain, min(ridge, 100.0) * brief.dispersion))
    if not found:
        raise FsaucError(
            f"The cross {name!r} would have over {MAX_CELLS:,} terms, which is the limit. "
            "Cross fewer columns, or columns with fewer levels."
        )
    return [max(found, key=lambda proposal: max(proposal.gain, 1))]


class _Searcher:
    def __init__(self, binnings: list[Binning], brief: Brief, rows: Shard, seed: list[int]) -> None:
        self._binnings, self._brief, self._rows = binnings, brief, rows
        self._rng = np.random.default_rng(seed)
        g, h = _beyond_the_rate(rows)
        self._sums = np.column_stack([g / brief.dispersion, h / brief.dispersion, rows.fold])
        tried = params.TRIED_RIDGES if brief.ridge is None else (brief.ridge / brief.dispersion,)
        finest = np.clip(math.sqrt(len(rows) / params.ROWS_A_CELL), 8, params.MOST_CUTS)
        self._sizes = np.geomspace(params.LEAST_CUTS, int(finest), 3).astype(int).tolist()
        self._ridges = np.array(tried, np.float32)
        self._whole = cache(lambda column: _own_cells(binnings[column]))
        self._cuts: dict[tuple[int, int], Array] = {}

    def cut(self, column: int, cells: int, shift: float | None = None) -> Array:
        """Its edges are shifted at random, so tables over one column do not share their steps."""
        binning = self._binnings[column]
        if not isinstance(binning, NumberBinning) or len(binning.ranks) <= cells:
            return self._whole(column)
        if (column, cells) not in self._cuts:
            shift = self._rng.uniform(-0.5, 0.5) if shift is None else shift
            self._cuts[column, cells] = merged_codes(binning.ranks, binning.apart, cells, shift)
        return self._cuts[column, cells]

    def parent(self, cuts: Cuts) -> _Parent:
        count = len(self._rows)
        parent = _Parent({}, np.arange(count, dtype=np.uint32), np.array([0, count]))
        for column, cells in cuts.items():
            parent = self.child(parent, column, cells)
        return parent

    def child(self, parent: _Parent, column: int, cells: Array) -> _Parent:
        rows = split(parent.order, parent.bounds, self._rows.codes[column], cells)
        if column in parent.cuts:
            rises = (np.diff(cells) > 0) | (np.diff(parent.cuts[column]) > 0)
            cells = np.r_[0, np.cumsum(rises)].astype(np.int32)
        return _Parent(parent.cuts | {column: cells}, *rows)

    def in_order(self, parent: _Parent) -> Array:
        return self._sums.take(parent.order, axis=0)

    def weigh(self, parent: _Parent, sums: Array, column: int, cells: Array) -> tuple[float, float]:
        """The gain of one more axis, and its ridge."""
        codes = self._rows.codes[column]
        gains = gains_of_split(parent.order, parent.bounds, codes, cells, sums, self._ridges)
        return float(gains[best := gains.argmax()]), float(self._ridges[best])

    def chain(self, start: Cuts | None) -> Iterator[Proposal]:
        self._cuts, partners = {}, list[int]()
        if start is None:
            first, *partners = self._screened()
            start = {first: first_cells(self._binnings[first], self._rng)}
        parent = self.parent(start)
        sums, least = self.in_order(parent), self._brief.least_gain
        for _ in range(self._brief.max_order + 1):
            weighed = sorted(self._children(parent, sums, partners), key=lambda x: -x[0])
            if not weighed:
                return
            gain, ridge, column, cells = weighed[0]
            least = max(least, params.CHAIN_SHARE * gain)
            if gain <= least:
                return
            if len(parent.cuts) == 1 and len(self._rows) < params.FEW_ROWS:
                by_column: dict[int, _Child] = {}
                for other in weighed:
                    by_column.setdefault(other[2], other)
                for other in [*by_column.values()][1 : params.PAIRS]:
                    if other[0] > self._brief.least_gain:
                        yield self._proposal(self.table(self.child(parent, *other[2:])), *other[:2])
            parent = self.child(parent, column, cells)
            if (table := self.table(parent)).size > MAX_CELLS:
                return
            yield self._proposal(table, gain, ridge)
            sums = self.in_order(parent)
            step(parent.order, parent.bounds, sums, self._sums, ridge, params.CHAIN_STEP)

    def _proposal(self, table: Table, gain: float, ridge: float) -> Proposal:
        ridge *= 1 if self._brief.stern else params.RAISED_RIDGE
        return Proposal(table, gain, ridge * self._brief.dispersion)

    def _children(self, parent: _Parent, sums: Array, partners: list[int]) -> Iterator[_Child]:
        chances = self._brief.chances.copy()
        for column in parent.cuts:  # Only a number can be used again, more finely.
            again = len(parent.cuts) > 1 and isinstance(self._binnings[column], NumberBinning)
            chances[column] *= again
        if len(parent.cuts) >= self._brief.max_order:
            chances *= np.bincount([*parent.cuts], minlength=len(chances))
        room = MAX_COMBINATIONS // _combinations(parent.cuts)
        lots = np.argsort(-chances / self._rng.exponential(size=len(chances)))[
            : params.TRIED_COLUMNS
        ]
        for column in dict.fromkeys([*partners, *lots.tolist()]):
            if not chances[column]:
                continue
            cost = self._cost({*parent.cuts, column})
            before, size = -math.inf, int(parent.cuts[column].max()) if column in parent.cuts else 1
            for count in self._sizes:
                cells = self.cut(column, count if size == 1 else size * min(count // 2, 4))
                if len(cells) >= room:
                    break
                gain, ridge = self.weigh(parent, sums, column, cells)
                yield gain - cost, ridge, column, cells
                if gain < before or cells[-1] in (-1, len(cells) - 1):
                    break
                before = gain

    def _cost(self, columns: set[int]) -> float:
        """Among so many candidates some gain by luck, most often those of idle columns."""
        if self._brief.stern:
            return 0.0
        chances = self._brief.chances
        best = max(chances.max(), params.STRONG_CHANCE)
        return float(np.log(best / chances[[*columns]]).sum() + params.AN_AXIS * (len(columns) - 2))

    def _screened(self) -> list[int]:
        """The pair whose product explains most of the residuals, then the first's next partners."""
        columns = np.flatnonzero(self._brief.chances).tolist()
        every = slice(0, None, math.ceil(len(self._rows) * len(columns) ** 2 / 5e8) or 1)
        g, h, _ = self._sums[every].T
        x = np.array([self.cut(c, 4, 0.0).take(self._rows.codes[c, every]) for c in columns], "f4")
        self._cuts = {}
        x -= (x @ h / (h.sum() + 1e-30))[:, None]
        gradient, x = (x * g) @ x.T, x**2
        chi_square = gradient**2 / ((x * h) @ x.T + 1)
        np.fill_diagonal(chi_square, 0)
        first = chi_square.max(axis=1).argmax()
        return [columns[k] for k in (first, *np.argsort(-chi_square[first])[:3])]

    def table(self, parent: _Parent, always_smooth: bool = False) -> Table:
        """With curves along up to two of its numbers, unless most of their cells would be empty."""
        cuts = parent.cuts if always_smooth else dict(sorted(parent.cuts.items()))
        numbers = [c for c in cuts if _has_ranges(self._binnings[c], cuts[c])]
        numbers.sort(key=lambda c: -int(cuts[c].max()))
        if numbers:
            table = self._table(parent, cuts, numbers[:MAX_SMOOTH])
            if always_smooth or table.size <= 3 * len(parent.bounds) + 400:
                return table
        return self._table(parent, cuts, [])

    def _table(self, parent: _Parent, cuts: Cuts, smooth: Sequence[int]) -> Table:
        axes: list[Axis] = []
        keys, members = np.zeros(len(parent.bounds) - 1, np.int64), parent.order[parent.bounds[:-1]]
        for column, cells in cuts.items():
            binning: Any = self._binnings[column]
            if column in smooth:
                axes.append(binning.curve(cells))
            else:
                axes.append(binning.steps(cells) if cells[-1] >= 0 else binning.axis)
                keys = keys * axes[-1].size + cells[self._rows.codes[column, members]]
        table, keys = Table(tuple(axes)), np.sort(keys)
        whole = table.size <= WHOLE_CELLS or not table.discrete
        return table if whole else table.keeping(keys[np.diff(keys, prepend=-1) > 0])


def first_cells(binning: Binning, rng: np.random.Generator) -> Array:
    """By code, the cells of a column that starts a chain."""
    cells, shift = rng.choice(params.FIRST_CUTS), rng.uniform(-0.5, 0.5)
    if isinstance(binning, NumberBinning) and len(binning.ranks) > cells:
        return merged_codes(binning.ranks, binning.apart, cells, shift)
    return _own_cells(binning)


def _beyond_the_rate(rows: Shard) -> tuple[Array, Array]:
    """G and H as if each period had an intercept, so that its rate is neither credit nor noise."""
    scores = rows.score
    assert scores is not None
    for _ in range(10):
        _, g, h = logistic(scores, rows.positive, rows.weight)
        shifts = (np.bincount(rows.period, g) / (np.bincount(rows.period, h) + 1)).astype(g.dtype)
        if np.abs(shifts).max(initial=0) < 0.1:
            break
        scores = scores + shifts.clip(-1, 1)[rows.period]
    return g - h * shifts[rows.period], h


def _own_cells(binning: Binning) -> Array:
    """A cell for each code, but for a category's last one, of the levels that it does not list."""
    cells = np.arange(binning.axis.size + (not isinstance(binning, NumberBinning)), dtype=np.int32)
    cells[binning.axis.size :] = -1
    return cells


def _has_ranges(binning: Binning, cells: Array) -> bool:
    """Whether it is a number, some of whose cells hold several values."""
    return isinstance(binning, NumberBinning) and cells[-1] < len(cells) - 1


def _combinations(cuts: Cuts) -> int:
    return math.prod(int(max(cells[-2:])) + 2 for cells in cuts.values())
