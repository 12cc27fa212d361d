"""Sparse matrices that take a few parameters to a table's cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array


def identity(size: int, cells: Array | None = None) -> sp.csr_array:
    """A parameter for each of these cells, or for every one."""
    cells = np.arange(size) if cells is None else cells
    starts = np.searchsorted(cells, np.arange(size + 1))
    parts = np.ones(len(cells), np.float32), np.arange(len(cells)), starts
    return sp.csr_array(parts, shape=(size, len(cells)))


def hats(x: Array, knots: Array, before: int = 0) -> sp.csr_array:
    """The shares of the knots in each of x, after so many cells that have none."""
    at = np.interp(x, knots, np.arange(len(knots)))
    left = np.minimum(at.astype(int), max(len(knots) - 2, 0))
    shares = np.column_stack([1 - (at - left), at - left]).ravel()
    columns = np.column_stack([left, np.minimum(left + 1, len(knots) - 1)]).ravel()
    starts = np.r_[np.zeros(before, int), 2 * np.arange(len(x) + 1)]
    return sp.csr_array((shares, columns, starts), shape=(before + len(x), len(knots)))


def diagonal(blocks: Sequence[sp.csr_array | int]) -> sp.csr_array:
    """SciPy's `block_diag`, many times sooner. A number stands for an identity of that size."""
    values, columns, first = [], [], 0
    counts: list[Array] = [np.zeros(1, int)]
    for block in blocks:
        whole = isinstance(block, int)
        own: Any = block
        values.append(np.ones(own, np.float32) if whole else own.data)
        columns.append(first + (np.arange(own) if whole else own.indices))
        counts.append(np.ones(own, int) if whole else own.indptr[1:] - own.indptr[:-1])
        first += own if whole else own.shape[1]
    starts = np.cumsum(np.concatenate(counts), dtype=np.int32)
    parts = (
        np.concatenate(values, dtype=np.float32),
        np.concatenate(columns, dtype=np.int32),
        starts,
    )
    return sp.csr_array(parts, shape=(len(starts) - 1, first))
