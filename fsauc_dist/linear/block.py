"""Preconditioned rows, laid out a row at a time, and the shuffled order in which to take them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fsauc_dist.core.jit import AHEAD, Array, jit, prefetch, widest_vectors
from fsauc_dist.core.rows import Rows
from fsauc_dist.linear.coordinates import Coordinates


class Block(NamedTuple):
    """Values stay in the order in which they arrived. The other arrays are in the kernel's order.

    The kernel asks for each row well before it needs it, so the shuffle costs no copy.
    """

    dense: Array  # (n, dense terms), float32
    indices: Array  # The sparse nonzeros, over the live terms
    values: Array
    order: Array  # Which row of `dense` each step takes
    starts: Array  # …and where its sparse nonzeros start and stop
    stops: Array
    positive: Array
    weight: Array
    class_sums: Array = np.zeros((2, 0))  # If measured: by class, Σ weight·z and then Σ weight


class BlockBuilder:
    """`allocate` gives a buffer of so many bytes. A pool saves faulting in fresh pages."""

    def __init__(
        self,
        order: Array,
        coordinates: Coordinates,
        allocate: Callable[[int], Any] = bytearray,
    ) -> None:
        n, d = len(order), len(coordinates.centre)
        self._order = order
        self._coordinates = coordinates
        self._allocate = allocate
        self._dense = self._empty(n * d, np.float32).reshape(n, d)
        self._indices, self._values = self._empty(0, np.uint32), self._empty(0, np.float32)
        self._indptr = np.zeros(n + 1, np.uint32)
        self._positive = np.empty(n, bool)
        self._weight = np.empty(n, np.float32)
        self._filled = 0

    def _empty(self, count: int, dtype: type) -> Array:
        return np.frombuffer(self._allocate(4 * count + 4), dtype)[:count]

    def add(self, rows: Rows, positive: Array, weight: Array) -> None:
        coordinates, matrix = self._coordinates, rows.sparse
        start, stop = self._filled, self._filled + len(rows)
        self._filled = stop
        self._positive[start:stop] = positive
        self._weight[start:stop] = weight
        whitener = np.empty((0, 0)) if coordinates.whitener is None else coordinates.whitener
        whitener = np.ascontiguousarray(whitener, np.float32)
        _place(rows.dense, coordinates.centre, coordinates.scale, whitener, self._dense[start:stop])

        first = int(self._indptr[start])
        self._indptr[start : stop + 1] = matrix.indptr + first
        if (last := first + matrix.nnz) > len(self._indices):
            room = last * len(self._order) // stop  # If the other rows are like these
            self._grow(first, max(min(room, 2**24), last + last // 4 * (stop < len(self._order))))
        if matrix.nnz and coordinates.slots is None:
            self._indices[first:last], self._values[first:last] = matrix.indices, matrix.data
        elif matrix.nnz:
            targets = self._indices[first:last], self._values[first:last]
            _place_sparse(matrix.indices, matrix.data, coordinates.sparse_table, *targets)

    def _grow(self, used: int, size: int) -> None:
        indices, values = self._empty(size, np.uint32), self._empty(size, np.float32)
        indices[:used], values[:used] = self._indices[:used], self._values[:used]
        self._indices, self._values = indices, values

    def finish(self) -> Block:
        assert self._filled == len(self._order)
        order, nonzeros = self._order, self._indptr[-1]
        bounds = self._indptr[:-1], self._indptr[1:]
        by_row = [array.take(order) if nonzeros else array for array in bounds]
        by_row += [self._positive.take(order), self._weight.take(order)]
        stored = self._dense, self._indices[:nonzeros], self._values[:nonzeros]
        return Block(*stored, order.astype(np.uint32), *by_row)


@jit
def _place(dense: Array, centre: Array, scale: Array, whitener: Array, out: Array) -> None:
    """Standardise, whiten unless the whitener is empty, and transpose, a cached tile at a time."""
    widest_vectors()
    d, n = dense.shape
    width, length = d if len(whitener) else min(d, 64), 240
    tile = np.zeros((width, length), np.float32)
    for start in range(0, n if d else 0, length):
        count = min(length, n - start)
        for first in range(0, d, width):
            terms = min(width, d - first)
            for j in range(terms):
                source, target = dense[first + j, start : start + count], tile[j]
                middle, factor = centre[first + j], scale[first + j]
                for i in range(0, count, 16):
                    prefetch(dense, min(first + j + 3, d - 1) * n + start + i)
                # Centring precedes the cut to float32, which would erase a spread about a big mean.
                for i in range(count):
                    target[i] = (source[i] - middle) * factor
            if not len(whitener):
                _transpose(tile, terms, out, start, count, first)
            elif count == length:
                np.dot(tile.T, whitener, out[start : start + count])
            else:
                whitened = np.dot(tile.T, whitener)
                _transpose(whitened.T, terms, out, start, count, first)


@jit
def _transpose(tile: Array, terms: int, out: Array, start: int, count: int, first: int) -> None:
    for i in range(count):
        for j in range(0, terms + 15, 16):
            prefetch(out, (start + i + 6) * out.shape[1] + first + j)
        row, j = out[start + i, first : first + terms], 0
        while j < terms:  # Two at a time stops LLVM from using slow gathers.
            k = min(j + 1, terms - 1)
            row[j], row[k] = tile[j, i], tile[k, i]
            j += 2


@jit
def _place_sparse(
    indices: Array, values: Array, table: Array, out_indices: Array, out_values: Array
) -> None:
    slots, scales, final = table.view(np.uint32), table, np.uint64(len(out_indices) - 1)
    for k in range(np.uint64(len(out_indices))):
        prefetch(table, 2 * np.int64(indices[min(k + np.uint64(AHEAD), final)]))
        term = np.uint64(indices[k])
        out_indices[k], out_values[k] = slots[term, 0], values[k] * scales[term, 1]
