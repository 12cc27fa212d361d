"""From a row's positions on the axes to the terms that it touches, and its share of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array, jit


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


@jit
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


def assemble(
    positions: Array, layout: Layout, bags: list[tuple[sp.csr_array, int]], size: int
) -> sp.csr_array:
    """One matrix of the tables' shares and of the bags, each of which has its first term."""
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


@jit
def _append(
    starts: Array, cells: Array, values: Array, first: int, at: Array, terms: Array, shares: Array
) -> None:
    for i in range(len(at)):
        for k in range(starts[i], starts[i + 1]):
            terms[at[i]], shares[at[i]] = first + cells[k], values[k]
            at[i] += 1
