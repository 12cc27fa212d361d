"""A model's tables over a shard: its rows' scores, and sums by cell.

Weights and sums by cell are in one order: the intercept, the plain terms, the coded tables.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.core.losses import histograms, logistic
from fsauc_dist.tables.bases import hats
from fsauc_dist.tables.gains import FOLDS
from fsauc_dist.tables.lookup import CodedAxis, CodedTable, Lookup, locate, scatter
from fsauc_dist.tables.shard import RECENCY, Shard

_TILE = 2**20  # indices kept at a time, which then stay in the cache between their two uses
_MOST_ROWS = 32_000  # in a tile
Values = Callable[[slice, Array], Sequence[Array]]  # of some rows, given their scores
_NO_ROWS = np.empty(0, np.float32)


class _Tile(NamedTuple):
    """Some rows, located."""

    rows: slice
    scores: Array
    cells: Array
    shares: Array


@dataclass(frozen=True)
class CodedTables:
    coded: list[CodedTable]
    plain: int  # terms
    # The first coded tables, and perhaps the plain terms, are few enough for sums by fold.
    folded: int
    plain_folded: bool

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k[0] != "_"}  # The rest is far larger.

    @cached_property
    def _kernel(self) -> tuple[Lookup, sp.csr_array]:
        """A curve is quicker as a cell for each code. The matrix takes its weights there."""
        tables, positions, knots = list(self.coded), [np.empty(0)], 0
        for k, ((axis, *others), _, size) in enumerate(self.coded):
            if others or not axis.smooth:
                break
            codes = np.arange(count := len(axis.positions), dtype=np.float32)
            tables[k] = CodedTable([CodedAxis(axis.column, codes, count, False)], None, count)
            positions.append(axis.positions.astype(float) + knots)
            knots += size
        by_code = (
            hats(np.concatenate(positions), np.arange(knots)) if knots else sp.csr_array((0, 0))
        )
        return Lookup.of(tables), by_code.astype(np.float32)

    @cached_property
    def _by_knot(self) -> sp.csc_array:
        return self._kernel[1].T

    def _zeros(self, tables: int, lanes: int, dtype: type) -> Array:
        """For the kernel's sums of the first so many tables."""
        lookup = self._kernel[0]
        cells = lookup.tables[tables, 3] if tables < len(self.coded) else lookup.size
        return np.zeros((lookup.sink + cells, lanes), dtype)

    def _by_cell(self, plain: Array, sums: Array) -> Array:
        lookup, by_code = self._kernel
        curves, others = np.split(sums[lookup.sink :], [by_code.shape[0]])
        return np.concatenate([plain, self._by_knot @ curves, others], dtype=sums.dtype)

    def scores(self, shard: Shard, w: Array) -> Array:
        return np.concatenate([_NO_ROWS, *(tile.scores for tile in self._tiles(shard, w))])

    def sums(
        self, shard: Shard, w: Array, values: Values, squared: Sequence[bool], dtype: type
    ) -> list[Array]:
        """Of some values by row, each times the row's share of the cell.

        For those that are `squared`, a plain term's share is the square of its value.
        """
        # Where cells are few, rows take turns between two copies, and so wait less for each other.
        lanes = 2 if self._kernel[0].size < len(shard) else 1
        lane = np.tile(np.arange(lanes, dtype=np.uint8), _MOST_ROWS // lanes)
        sums = [self._zeros(len(self.coded), lanes, dtype) for _ in squared]
        by_row = np.empty((len(sums), len(shard)), np.float32)
        for tile in self._tiles(shard, w):
            for k, value in enumerate(values(tile.rows, tile.scores)):
                by_row[k, tile.rows] = value
                scatter(
                    self._kernel[0].hats,
                    tile.cells,
                    tile.shares,
                    by_row[k, tile.rows],
                    lane,
                    sums[k],
                )
        sums = [own[:, :1] + own[:, 1:] if lanes > 1 else own for own in sums]
        plain = (_plain_sums(shard, *pair)[:, None] for pair in zip(by_row, squared, strict=True))
        return [self._by_cell(*pair).ravel() for pair in zip(plain, sums, strict=True)]

    def fold_sums(self, shard: Shard, w: Array) -> Array:
        """(cells, 2 · FOLDS): G by fold and then H, for the tables that are `folded`."""
        folded = self._kernel[0].hats[: self.folded]
        sums = self._zeros(self.folded, 2 * FOLDS, np.float32)
        fold, (g, h) = np.minimum(shard.fold, FOLDS - 1), np.empty((2, len(shard)), np.float32)
        for tile in self._tiles(shard, w):
            rows, where = tile.rows, (folded, tile.cells, tile.shares)
            _, g[rows], h[rows] = logistic(tile.scores, shard.positive[rows], shard.weight[rows])
            scatter(*where, g[rows], fold[rows], sums)
            scatter(*where, h[rows], fold[rows] + np.uint8(FOLDS), sums)
        plain = np.empty((self.plain * self.plain_folded, 2 * FOLDS))
        for k in range(FOLDS if len(plain) else 0):
            plain[:, FOLDS + k] = _plain_sums(shard, h * (fold == k), True)[1:]
            plain[:, k] = _plain_sums(shard, g * (fold == k), False)[1:]
        return self._by_cell(plain, sums)

    def _tiles(self, shard: Shard, w: Array) -> Iterator[_Tile]:
        (lookup, by_code), scores, count = self._kernel, shard.offset + w[0], len(self.coded)
        if self.plain:
            scores += shard.plain.scores(w[1 : 1 + self.plain].astype(float))
        curves, others = np.split(w[1 + self.plain :], [by_code.shape[1]])
        weights = np.concatenate(
            [np.zeros(lookup.sink), by_code @ curves, others], dtype=np.float32
        )
        step = min(max(_TILE // (count + 1), 4000), _MOST_ROWS, len(shard) + 1)
        index = np.empty((count, step), np.uint32)
        shares = np.empty((lookup.hats[:, ::2].max(initial=-1) + 2, step), np.float32)
        for first in range(0, len(shard), step):
            rows = slice(first, first + step)
            locate(shard.codes, first, lookup, weights, scores[rows], index, shares)
            yield _Tile(rows, scores[rows], index, shares)


def _plain_sums(shard: Shard, values: Array, squared: bool) -> Array:
    dense, sparse = shard.plain.dense, shard.plain.sparse
    parts = [[values.sum(dtype=float)], (dense**2 if squared else dense) @ values]
    if sparse.shape[1]:
        parts.append(values @ (sparse.power(2) if squared else sparse))
    return np.concatenate(parts)


def gradient(shard: Shard, tables: CodedTables, w: Array, with_hessian: bool) -> list[Array]:
    """The loss and Σ|G|, then G by cell and, `with_hessian`,, H."""
    totals = np.zeros(2)

    def values(rows: slice, scores: Array) -> Sequence[Array]:
        losses, g, h = logistic(scores, shard.positive[rows], shard.weight[rows])
        totals[:] += losses.sum(dtype=float), np.abs(g).sum()
        return (g, h)[: 1 + with_hessian]

    return [totals, *tables.sums(shard, w, values, (False, True)[: 1 + with_hessian], np.float32)]


def by_fold(shard: Shard, tables: CodedTables, w: Array) -> list[Array]:
    return [tables.fold_sums(shard, w)]


def support(shard: Shard, tables: CodedTables, w: Array, scales: Array) -> list[Array]:
    """By cell: G and H, and then the weight with each row of `scales` as the classes' factors."""

    def values(rows: slice, scores: Array) -> Sequence[Array]:
        positive, weight = shard.positive[rows], shard.weight[rows]
        plain = weight / RECENCY[shard.period[rows]]
        return *logistic(scores, positive, weight)[1:], *(
            plain * own[positive * 1] for own in scales
        )

    return tables.sums(shard, w, values, [False, True] + [False] * len(scales), float)


def score_histograms(shard: Shard, tables: CodedTables, w: Array) -> list[Array]:
    return [histograms(tables.scores(shard, w), shard.positive, shard.weight)]


def class_totals(shard: Shard) -> list[Array]:
    """Each class's weight, and the weighted sum of the offsets."""
    weights = np.bincount(shard.positive, shard.weight, 2)
    return [np.r_[weights, np.sum(shard.weight * shard.offset, dtype=float)]]
