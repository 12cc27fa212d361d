"""A model's tables over a shard: its rows' scores, and sums by cell.

Weights and sums by cell are in one order: the intercept, the plain terms, the coded tables.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fsauc_dist.core.gains import FOLDS
from fsauc_dist.core.jit import Array
from fsauc_dist.core.lookup import CodedTable, Lookup, locate, scatter
from fsauc_dist.core.losses import Loss, histograms
from fsauc_dist.shards.shard import Shard

_TILE = 2**20  # indices kept at a time, which then stay in the cache between their two uses
Values = Callable[[slice, Array], Sequence[Array]]  # of some rows, given their scores
_NO_ROWS = np.empty(0, np.float32)


class _Tile(NamedTuple):
    """Some rows, located."""

    rows: slice
    scores: Array
    index: Array
    shares: Array


@dataclass(frozen=True)
class Tables:
    coded: list[CodedTable]
    plain: int  # terms
    # The first coded tables, and perhaps the plain terms, are few enough for sums by fold.
    folded: int
    plain_folded: bool

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_lookup"}  # It is far larger.

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup.of(self.coded)

    def scores(self, shard: Shard, w: Array) -> Array:
        return np.concatenate([_NO_ROWS, *(tile.scores for tile in self._tiles(shard, w))])

    def sums(self, shard: Shard, w: Array, values: Values, count: int, bend: bool) -> list[Array]:
        """Of `count` values by row, each times the row's share of the cell.

        With `bend` the last is H, for which a plain term's share is the square of its value.
        """
        hats, sink = self._lookup.hats, self._lookup.sink
        sums = np.zeros((count, sink + sum(table.size for table in self.coded), 1))
        by_row, lane = np.empty((count, len(shard)), np.float32), np.zeros(len(shard), np.uint8)
        for tile in self._tiles(shard, w):
            for k, value in enumerate(values(tile.rows, tile.scores)):
                by_row[k, tile.rows] = value
                scatter(hats, tile.index, tile.shares, by_row[k, tile.rows], lane, sums[k])
        plain = (_plain_sums(shard, by_row[k], bend and k == count - 1) for k in range(count))
        return [
            np.concatenate(pair, dtype="f4") for pair in zip(plain, sums[:, sink:, 0], strict=True)
        ]

    def fold_sums(self, shard: Shard, w: Array, loss: Loss) -> Array:
        """(cells, 2 · FOLDS): G by fold and then H, for the tables that are `folded`."""
        hats, sink = self._lookup.hats[: self.folded], self._lookup.sink
        sums = np.zeros((sink + sum(t.size for t in self.coded[: self.folded]), 2 * FOLDS))
        fold, (g, h) = np.minimum(shard.fold, FOLDS - 1), np.empty((2, len(shard)), np.float32)
        for tile in self._tiles(shard, w):
            rows, where = tile.rows, (hats, tile.index, tile.shares)
            _, g[rows], h[rows] = loss(tile.scores, shard.positive[rows], shard.weight[rows])
            scatter(*where, g[rows], fold[rows], sums)
            scatter(*where, h[rows], fold[rows] + np.uint8(FOLDS), sums)
        plain = np.empty((self.plain * self.plain_folded, 2 * FOLDS))
        for k in range(FOLDS if len(plain) else 0):
            plain[:, FOLDS + k] = _plain_sums(shard, h * (fold == k), True)[1:]
            plain[:, k] = _plain_sums(shard, g * (fold == k), False)[1:]
        return np.concatenate([plain, sums[sink:]], dtype=np.float32)

    def _tiles(self, shard: Shard, w: Array) -> Iterator[_Tile]:
        lookup, scores, count = self._lookup, shard.offset + w[0], len(self.coded)
        if self.plain:
            scores += shard.plain.scores(w[1 : 1 + self.plain].astype(float))
        weights = np.concatenate([np.zeros(lookup.sink, np.float32), w[1 + self.plain :]])
        step = min(max(_TILE // (count + 1), 4000), 32_000, len(shard) + 1)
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


def gradient(shard: Shard, tables: Tables, w: Array, loss: Loss, bend: bool) -> list[Array]:
    """The loss and Σ|G|, then G by cell and, with `bend`, H."""
    totals = np.zeros(2)

    def values(rows: slice, scores: Array) -> Sequence[Array]:
        losses, g, h = loss(scores, shard.positive[rows], shard.weight[rows])
        totals[:] += losses.sum(dtype=float), np.abs(g).sum()
        return (g, h)[: 1 + bend]

    return [totals, *tables.sums(shard, w, values, 1 + bend, bend)]


def by_fold(shard: Shard, tables: Tables, w: Array, loss: Loss) -> list[Array]:
    return [tables.fold_sums(shard, w, loss)]


def class_weights(shard: Shard, tables: Tables, w: Array) -> list[Array]:
    """By cell, for the negative class and the positive."""

    def values(rows: slice, scores: Array) -> Sequence[Array]:
        return [shard.weight[rows] * (shard.positive[rows] == k) for k in (0, 1)]

    return tables.sums(shard, w, values, 2, False)


def score_histograms(shard: Shard, tables: Tables, w: Array) -> list[Array]:
    return [histograms(tables.scores(shard, w), shard.positive, shard.weight)]


def class_totals(shard: Shard) -> list[Array]:
    """Each class's weight, and the weighted sum of the offsets."""
    weights = np.bincount(shard.positive, shard.weight, 2)
    return [np.r_[weights, np.sum(shard.weight * shard.offset, dtype=float)]]
