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


@jit
def expand(positions: Array, layout: Layout, at: Array, terms: Array, shares: Array) -> None:
    """Write row i's terms and shares from at[i] on. `positions` is (positions, rows).

    A row in no slice of a table has a share of zero in that table's first terms.
    """
    base, mass = np.empty(256, np.int64), np.empty(256)
    fraction = np.empty((3, 256))
    for first in range(0, len(at), 256):
        n, column = min(256, len(at) - first), 0
        for t in range(len(layout.starts)):
            base[:], mass[:], hats = 0, 1.0, layout.smooth[t]
            if layout.slices[t] >= 0:
                found = positions[layout.slices[t], first : first + n]
                for i in range(n):
                    base[i], mass[i] = max(int(found[i]), 0), found[i] >= 0
            for a in range(hats):
                found, size = positions[layout.points[t, a], first : first + n], layout.sizes[t, a]
                for i in range(n):
                    cell = min(int(found[i]), size - 2)
                    base[i], fraction[a, i] = base[i] * size + cell, found[i] - cell
            for corner in range(1 << hats):
                offset = 0
                for a in range(hats):
                    offset = offset * layout.sizes[t, a] + (corner >> a & 1)
                offset += layout.starts[t]
                for i in range(n):
                    share = mass[i]
                    for a in range(hats):
                        share *= fraction[a, i] if corner >> a & 1 else 1 - fraction[a, i]
                    k = np.uint64(at[first + i] + column)
                    terms[k], shares[k] = base[i] + offset, share
                column += 1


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
        expand(positions, layout, indptr[:-1], terms, shares)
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
