"""Scaled rows in shuffled order, in column-major tiles: the kernel's loops run along the rows.

Rows are shuffled in *runs* of neighbours, which move whole cache lines. A tile holds runs from
all over the block, so that sorted data gives mixed batches too.
"""

from typing import NamedTuple

import numpy as np

from fsauc_dist.core.jit import AHEAD, Array, jit_in_place, prefetch, widest_vectors
from fsauc_dist.core.rows import Rows
from fsauc_dist.engines.memory import pooled
from fsauc_dist.linear.precondition import Coordinates

RUN = 32
TILE = 9 * RUN  # A power of two would put all the terms of a row in one cache set.


class Block(NamedTuple):
    dense: Array  # (tiles, dense terms, TILE), float32
    indices: Array  # The sparse nonzeros over the live terms, in the order in which they arrived
    values: Array
    starts: Array  # Where each row's nonzeros start and stop
    stops: Array
    positive: Array
    weight: Array


class BlockBuilder:
    def __init__(
        self, rows: int, run: int, rng: np.random.Generator, coordinates: Coordinates
    ) -> None:
        tiles, d = -(-rows // TILE), len(coordinates.centre)
        self._run, self._coordinates, self._filled = run, coordinates, 0
        self._places = np.r_[rng.permutation(rows // run), rows // run] * run  # of each run
        self._dense = pooled(tiles * d * TILE, np.float32).reshape(tiles, d, TILE)
        self._indices, self._values = pooled(0, np.uint32), pooled(0, np.float32)
        self._indptr = np.zeros(rows + 1, np.uint32)
        self._positive, self._weight = np.empty(rows, bool), np.empty(rows, np.float32)

    def add(self, rows: Rows, positive: Array, weight: Array) -> None:
        coordinates, matrix, total = self._coordinates, rows.sparse, len(self._weight)
        start, stop = self._filled, self._filled + len(rows)
        self._positive[start:stop], self._weight[start:stop], self._filled = positive, weight, stop
        if len(rows.dense):
            layout = start, self._run, self._places, self._dense
            _place(rows.dense, coordinates.centre, coordinates.scale, *layout)
        if not matrix.shape[1]:
            return
        first = int(self._indptr[start])
        self._indptr[start : stop + 1] = matrix.indptr + first
        if (last := first + matrix.nnz) > len(self._indices):
            likely = min(last * total // stop, 2**24)  # If the other rows are like these
            self._grow(first, max(likely, last + last // 4 * (stop < total)))
        targets = self._indices[first:last], self._values[first:last]
        _place_sparse(matrix.indices, matrix.data, coordinates.sparse_table, *targets)

    def _grow(self, used: int, size: int) -> None:
        indices, values = pooled(size, np.uint32), pooled(size, np.float32)
        indices[:used], values[:used] = self._indices[:used], self._values[:used]
        self._indices, self._values = indices, values

    def finish(self) -> Block:
        assert self._filled == len(self._weight)
        nonzeros, bounds = self._indptr[-1], (self._indptr[:-1], self._indptr[1:])
        by_row = [self._shuffled(array) if nonzeros else array[:0] for array in bounds]
        by_row += map(self._shuffled, (self._positive, self._weight))
        return Block(self._dense, self._indices[:nonzeros], self._values[:nonzeros], *by_row)

    def _shuffled(self, array: Array) -> Array:
        moved, run, whole = array.copy(), self._run, self._places[-1]
        moved[:whole].reshape(-1, run)[self._places[:-1] // run] = array[:whole].reshape(-1, run)
        return moved


@jit_in_place
def _place(
    dense: Array, centre: Array, scale: Array, before: int, run: int, places: Array, out: Array
) -> None:
    """Scale rows into their runs' places. The block has had so many rows `before`."""
    widest_vectors()
    d, n = dense.shape
    for first in range(0, d, 32):  # The processor prefetches only so many columns at once.
        i = 0
        while i < n:
            number, offset = (before + i) // run, (before + i) % run
            count, at = min(run - offset, n - i), places[number] + offset
            tile, source, target = np.uint64(at // TILE), np.uint64(i), np.uint64(at % TILE)
            coming = places[min(number + 1, len(places) - 1)]
            coming = coming // TILE * d * TILE + coming % TILE
            for j in range(np.uint64(first), np.uint64(min(first + 32, d))):
                prefetch(out, coming + np.int64(j) * TILE)
                prefetch(out, coming + np.int64(j) * TILE + 16)
                middle, factor = centre[j], scale[j]
                # Centring precedes the cut to float32, which would erase a spread about a big mean.
                for k in range(np.uint64(count)):
                    out[tile, j, target + k] = (dense[j, source + k] - middle) * factor
            i += count


@jit_in_place
def _place_sparse(
    indices: Array, values: Array, table: Array, out_indices: Array, out_values: Array
) -> None:
    final = np.uint64(len(out_indices) - 1)
    for k in range(np.uint64(len(out_indices))):
        prefetch(table, np.int64(indices[min(k + np.uint64(AHEAD), final)]))
        entry = table[np.uint64(indices[k])]
        out_indices[k], out_values[k] = entry.slot, values[k] * entry.scale
