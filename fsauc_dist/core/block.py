"""Preconditioned, shuffled rows, laid out for the kernel to read from start to end."""

from typing import NamedTuple

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import AHEAD, Array, jit, prefetch
from fsauc_dist.core.precondition import Preconditioner
from fsauc_dist.core.rows import Rows


class Block(NamedTuple):
    dense: Array  # (n, dense terms), float32
    indptr: Array  # The sparse part, as CSR over the live terms
    indices: Array
    values: Array
    positive: Array
    weight: Array


class BlockBuilder:
    """Writes each arriving row straight to its shuffled place.

    The kernel is three to five times slower when it reads rows through an index instead.
    """

    def __init__(self, order: Array, preconditioner: Preconditioner) -> None:
        n = len(order)
        self._order = order
        self._preconditioner = preconditioner
        self._dense = np.empty((n, len(preconditioner.centre)), np.float32)
        self._sparse: list[tuple[sp.csr_array, Array]] = []
        self._positive = np.empty(n, bool)
        self._weight = np.empty(n, np.float32)
        self._filled = 0

    def add(self, rows: Rows, positive: Array, weight: Array) -> None:
        places = self._order[self._filled : self._filled + len(rows)]
        self._filled += len(rows)
        self._positive[places] = positive
        self._weight[places] = weight
        if rows.sparse.nnz:
            self._sparse.append((rows.sparse, places))
        pre = self._preconditioner
        whitener = np.empty((0, 0)) if pre.whitener is None else pre.whitener
        whitener = np.ascontiguousarray(whitener, np.float32)
        _place(rows.dense, pre.centre, pre.scale, whitener, places, self._dense)

    def finish(self) -> Block:
        assert self._filled == len(self._order)
        indptr = np.zeros(self._filled + 1, np.int64)
        for matrix, places in self._sparse:
            indptr[places + 1] = np.diff(matrix.indptr)
        np.cumsum(indptr, out=indptr)
        indices, values = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32)
        slots = self._preconditioner.slots
        scale = self._preconditioner.scale[self._dense.shape[1] :]
        while self._sparse:
            matrix, places = self._sparse.pop()
            csr = matrix.indptr, matrix.indices, matrix.data
            _place_sparse(*csr, slots, scale, indptr[places], indices, values)
        return Block(self._dense, indptr, indices, values, self._positive, self._weight)


@jit
def _place(
    dense: Array, centre: Array, scale: Array, whitener: Array, places: Array, out: Array
) -> None:
    """Standardise, whiten unless the whitener is empty, and transpose, a cached tile at a time."""
    d, n = dense.shape
    width, length = d if len(whitener) else min(d, 64), 240
    tile = np.zeros((width, length), np.float32)
    whitened = np.empty((length, width), np.float32)
    for start in range(0, n if d else 0, length):
        count = min(length, n - start)
        for first in range(0, d, width):
            terms = min(width, d - first)
            for j in range(terms):
                source, target = dense[first + j, start : start + count], tile[j]
                middle, factor = centre[first + j], scale[first + j]
                # Centring precedes the cut to float32, which would erase a spread about a big mean.
                for i in range(count):
                    target[i] = (source[i] - middle) * factor
            if len(whitener):
                np.dot(tile.T, whitener, whitened)
            for i in range(count):
                if i + 6 < count:
                    for j in range(0, terms + 15, 16):
                        prefetch(out, places[start + i + 6] * d + first + j)
                row = out[places[start + i], first : first + terms]
                if len(whitener):
                    for j in range(terms):
                        row[j] = whitened[i, j]
                else:
                    j = 0
                    while j < terms:  # Two at a time stops LLVM from using slow gathers.
                        row[j] = tile[j, i]
                        k = min(j + 1, terms - 1)
                        row[k] = tile[k, i]
                        j += 2


@jit
def _place_sparse(
    indptr: Array,
    indices: Array,
    values: Array,
    slots: Array,
    scale: Array,
    starts: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    live = np.zeros(len(indices) + AHEAD, np.uint32)
    for k in range(len(indices)):
        live[k] = max(slots[np.uint64(indices[k])], 0)  # Only zeros are not live.
    for i in range(len(starts)):
        if i + 4 < len(starts):
            for offset in 0, 16:
                prefetch(out_indices, starts[i + 4] + offset)
                prefetch(out_values, starts[i + 4] + offset)
        at = np.uint64(starts[i])
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            prefetch(scale, live[k + np.uint64(AHEAD)])
            out_indices[at] = live[k]
            out_values[at] = values[k] * scale[live[k]]
            at += np.uint64(1)
