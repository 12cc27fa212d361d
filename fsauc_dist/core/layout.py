"""From a row's positions on the axes to the terms that it touches, and its share of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array, jit, jit_in_place
from fsauc_dist.core.rows import Rows, no_terms

Bags = list[tuple[sp.csr_array, int]]  # each with its first term


class Layout(NamedTuple):
    """For each table of up to three smooth axes, which of a row's positions it reads."""

    starts: Array  # The table's first term
    slices: Array  # The position that holds the slice, or −1 if there is only one
    smooth: Array  # How many smooth axes it has
    points: Array  # (tables, 3): the position of each
    sizes: Array  # (tables, 3): and its cells
    width: int  # Terms that a row touches

    @classmethod
    def of(cls, tables: Sequence[tuple[int, int, list[tuple[int, int]]]]) -> "Layout":
        """Each table is its first term, its slice's position, and its axes' positions and sizes."""
        axes = [[*points, *[(0, 1)] * (3 - len(points))] for *_, points in tables]
        points, sizes = np.array(axes, np.int64).reshape(-1, 3, 2).transpose(2, 0, 1).copy()
        rest = [(start, at, len(points)) for start, at, points in tables]
        starts, slices, smooth = np.array(rest, np.int64).reshape(-1, 3).T.copy()
        return cls(starts, slices, smooth, points, sizes, int(np.sum(2**smooth)))


TILE = 32  # rows


@jit_in_place
def expand(
    positions: Array, first: int, n: int, layout: Layout, terms: Array, shares: Array
) -> None:
    """Write the terms and shares of n rows, as (layout.width, TILE). `positions` is (…, rows).

    A row in no slice of a table has a share of zero in that table's first terms.
    """
    starts, slices, smooth, points, sizes, _ = layout
    top, begin = 0, np.uint64(first)
    for t in range(len(starts)):
        stride, at = sizes[t, 0] * sizes[t, 1] * sizes[t, 2], max(slices[t], 0)
        for i in range(np.uint64(n)):
            found = positions[at, begin + i] if slices[t] >= 0 else 0
            terms[top, i], shares[top, i] = starts[t] + max(int(found), 0) * stride, found >= 0
        for a in range(smooth[t]):  # Each axis splits every share so far in two.
            at, last, stride = points[t, a], sizes[t, a] - 2, stride // sizes[t, a]
            for low in range(np.uint64(top), np.uint64(top + (1 << a))):
                high = low + np.uint64(1 << a)
                for i in range(np.uint64(n)):
                    cell = min(int(positions[at, begin + i]), last)
                    fraction, share = positions[at, begin + i] - cell, shares[low, i]
                    terms[low, i] += cell * stride
                    terms[high, i] = terms[low, i] + stride
                    shares[low, i], shares[high, i] = share * (1 - fraction), share * fraction
        top += 1 << smooth[t]


@jit
def _write_rows(positions: Array, layout: Layout, at: Array, terms: Array, shares: Array) -> None:
    """Row i's terms and shares go from at[i] on."""
    cells, parts = np.empty((layout.width, TILE), np.int32), np.empty((layout.width, TILE))
    for first in range(0, len(at), TILE):
        n = min(TILE, len(at) - first)
        expand(positions, first, n, layout, cells, parts)
        for i in range(np.uint64(n)):
            start = np.uint64(at[first + np.int64(i)])
            for k in range(np.uint64(layout.width)):
                terms[start + k], shares[start + k] = cells[k, i], parts[k, i]


class Located(Rows):
    """Rows whose tables' terms stay as positions, from which a score is far quicker to sum.

    The sparse matrix is made only for a caller that asks for it.
    """

    def __init__(
        self, dense: Array, positions: Array, layout: Layout, bags: Bags, size: int
    ) -> None:
        vars(self).update(dense=dense, _located=(positions, layout, bags, size))

    _located: tuple[Array, Layout, Bags, int]

    @property
    def sparse(self) -> sp.csr_array:
        """In Python 3.11, a `cached_property` would let only one thread at a time build one."""
        if "_sparse" not in vars(self):
            vars(self)["_sparse"] = assemble(*self._located)
        return vars(self)["_sparse"]

    def scores(self, w: Array, centre: Array | None = None) -> Array:
        (positions, layout, bags, _), tail = self._located, w[len(self.dense) :]
        scores = Rows(self.dense, no_terms(len(self))).scores(w, centre)
        _add_tables(positions, layout, tail, scores)
        for bag, first in bags:
            scores += bag @ tail[first : first + bag.shape[1]]
        return scores


@jit_in_place
def _add_tables(positions: Array, layout: Layout, w: Array, scores: Array) -> None:
    """A table at a time, so that its terms stay in the cache."""
    starts, slices, smooth, points, sizes, _ = layout
    for t in range(len(starts)):
        own, found, sliced = w[starts[t] :], positions[max(slices[t], 0)], slices[t] >= 0
        if not smooth[t]:
            for i in range(len(scores)):
                scores[i] += own[np.uint64(max(found[i], 0))] * (found[i] >= 0)
            continue
        (a, b, c), (na, nb, nc) = points[t], sizes[t]
        for i in range(len(scores)):
            if sliced and found[i] < 0:
                continue
            k, f = _within((int(found[i]) if sliced else 0), positions[a, i], na)
            if smooth[t] == 1:
                scores[i] += _line(own, k, f)
                continue
            k, g = _within(k, positions[b, i], nb)
            if smooth[t] == 2:
                low, high = _line(own, k, g), _line(own, k + nb, g)
            else:
                k, h = _within(k, positions[c, i], nc)
                above = k + nb * nc
                low = _line(own, k, h) * (1 - g) + _line(own, k + nc, h) * g
                high = _line(own, above, h) * (1 - g) + _line(own, above + nc, h) * g
            scores[i] += low * (1 - f) + high * f


@jit_in_place
def _within(block: int, position: float, size: int) -> tuple[int, float]:
    """The number of the cell at or before the position, and how far the position is beyond it."""
    cell = min(int(position), size - 2)
    return block * size + cell, position - cell


@jit_in_place
def _line(w: Array, k: int, fraction: float) -> float:
    return w[np.uint64(k)] * (1 - fraction) + w[np.uint64(k + 1)] * fraction


def assemble(positions: Array, layout: Layout, bags: Bags, size: int) -> sp.csr_array:
    """One matrix of the tables' shares and of the bags."""
    n = positions.shape[1]
    indptr = np.arange(n + 1, dtype=np.int32) * np.int32(layout.width)
    for bag, _ in bags:
        indptr += bag.indptr.astype(np.int32)
    terms, shares = np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
    if layout.width:
        _write_rows(positions, layout, indptr[:-1], terms, shares)
    cursor = indptr[:-1] + np.int32(layout.width)
    for bag, first in bags:
        parts = bag.indptr.astype(np.int32), bag.indices.astype(np.int32, copy=False), bag.data
        _append(*parts, first, cursor, terms, shares)
    return sp.csr_array((shares, terms, indptr), shape=(n, size))


@jit_in_place
def _append(
    starts: Array, cells: Array, values: Array, first: int, at: Array, terms: Array, shares: Array
) -> None:
    for i in range(len(at)):
        for k in range(starts[i], starts[i + 1]):
            terms[at[i]], shares[at[i]] = first + cells[k], values[k]
            at[i] += 1
