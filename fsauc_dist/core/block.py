"""Preconditioned, shuffled rows, laid out for the kernel to read from start to end."""

from typing import NamedTuple

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array, jit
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
        if pre.whitener is None:
            _place_standardised(rows.dense, pre.centre, pre.scale, places, self._dense)
        else:
            standardised = _standardise(rows.dense, pre.centre, pre.scale)
            _place(standardised.T @ pre.whitener.astype(np.float32), places, self._dense)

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
def _standardise(dense: Array, centre: Array, scale: Array) -> Array:
    # Centring comes before the cut to float32, which would erase a small spread about a big mean.
    out = np.empty(dense.shape, np.float32)
    for j in range(len(dense)):
        source, target, middle, factor = dense[j], out[j], centre[j], scale[j]
        for i in range(len(source)):
            target[i] = (source[i] - middle) * factor
    return out


@jit
def _place(rows: Array, places: Array, out: Array) -> None:
    for i in range(len(rows)):
        source, target = rows[i], out[places[i]]
        for j in range(len(source)):
            target[j] = source[j]


@jit
def _place_standardised(
    dense: Array, centre: Array, scale: Array, places: Array, out: Array
) -> None:
    d, n = dense.shape
    tile = np.empty((d, 32), np.float32)  # The transposition happens within the cache.
    for start in range(0, n, 32):
        count = min(32, n - start)
        for j in range(d):
            source, middle, factor = dense[j, start : start + count], centre[j], scale[j]
            for i in range(count):
                tile[j, i] = (source[i] - middle) * factor
        for i in range(count):
            target = out[places[start + i]]
            for j in range(d):
                target[j] = tile[j, i]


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
    for i in range(len(starts)):
        at = np.uint64(starts[i])
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            slot = np.uint64(max(slots[np.uint64(indices[k])], 0))  # Only zeros are not live.
            out_indices[at] = slot
            out_values[at] = values[k] * scale[slot]
            at += np.uint64(1)
