"""Sums over sparse terms, stored only for the terms that occur."""

import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import AHEAD, Array, jit_in_place, prefetch
from fsauc_dist.training.archive import stored_as


@stored_as("TermSums")
@dataclass(frozen=True)
class TermSums:
    terms: Array  # ascending
    sums: Array  # (terms, 3): Σ weight·x, Σ weight·x², max |x|
    nonzeros: int
    longest_row: int

    def merge(self, other: "TermSums") -> "TermSums":
        if not (len(self.terms) and len(other.terms)):
            return self if len(self.terms) else other
        terms = np.empty(len(self.terms) + len(other.terms), np.int32)
        sums = np.zeros((len(terms), 3))
        n = _merge((self.terms, self.sums), (other.terms, other.sums), terms, sums)
        longest = max(self.longest_row, other.longest_row)
        return TermSums(terms[:n], sums[:n], self.nonzeros + other.nonzeros, longest)


class TermCounter:
    """Builds `TermSums` with eight bytes for each possible term, and more only for those met.

    A value of 1 in a row of weight 1, as a level has, is merely counted, which is much quicker.
    """

    def __init__(self, size: int) -> None:
        self._slots = _untouched(size, np.int32)  # 0 marks a term not yet met
        self._ones = np.zeros(size, np.uint32)
        self._sums = _untouched(3 * (size + 1), np.float64).reshape(-1, 3)
        self._used, self._nonzeros, self._longest_row = 1, 0, 0

    def add(self, matrix: sp.csr_array, index: Array, weight: Array) -> None:
        if matrix.nnz:
            lengths = np.diff(matrix.indptr)[index]
            self._nonzeros += int(lengths.sum())
            self._longest_row = max(self._longest_row, int(lengths.max()))
            csr, totals = (matrix.indptr, matrix.indices, matrix.data), (self._ones, self._sums)
            self._used = _count(csr, index, weight, totals, self._slots, self._used)

    def finish(self) -> TermSums:
        terms = np.flatnonzero((self._ones != 0) | (self._slots != 0)).astype(np.int32)
        sums, ones = self._sums.take(self._slots.take(terms), axis=0), self._ones.take(terms)
        sums[:, 0] += ones
        sums[:, 1] += ones
        np.maximum(sums[:, 2], ones > 0, out=sums[:, 2])
        return TermSums(terms, sums, self._nonzeros, self._longest_row)


def _untouched(count: int, dtype: type) -> Array:
    """Zeros that take no memory until written. The allocator's would often be used pages."""
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size + 1, access=mmap.ACCESS_COPY), dtype, count)


@jit_in_place
def _count(csr: Any, index: Array, weight: Array, totals: Any, slots: Array, used: int) -> int:
    (indptr, indices, values), (ones, sums) = csr, totals
    final = np.uint64(len(indices) - 1)
    for i in range(len(index)):
        row_weight = weight[i]
        for k in range(np.uint64(indptr[index[i]]), np.uint64(indptr[index[i] + 1])):
            x, term = values[k], np.uint64(indices[k])
            if x == 1 and row_weight == 1:
                ones[term] += 1
            elif x != 0:
                prefetch(slots, indices[min(k + np.uint64(2 * AHEAD), final)])
                prefetch(sums, 3 * slots[np.uint64(indices[min(k + np.uint64(AHEAD), final)])])
                if slots[term] == 0:
                    slots[term], used = used, used + 1
                slot = np.uint64(slots[term])
                sums[slot, 0] += row_weight * x
                sums[slot, 1] += row_weight * x * x
                sums[slot, 2] = max(sums[slot, 2], abs(x))
    return used


@jit_in_place
def _merge(one: Any, other: Any, terms: Array, sums: Array) -> int:
    """Of two pairs of terms and sums. Returns how many terms there are."""
    (a, a_sums), (b, b_sums), i, j, n = one, other, 0, 0, 0
    while i < len(a) or j < len(b):
        from_a = j == len(b) or (i < len(a) and a[i] <= b[j])
        from_b = i == len(a) or (j < len(b) and b[j] <= a[i])
        if from_a:
            terms[n] = a[i]
            sums[n, 0], sums[n, 1], sums[n, 2] = a_sums[i, 0], a_sums[i, 1], a_sums[i, 2]
        if from_b:
            terms[n] = b[j]
            sums[n, 0] += b_sums[j, 0]
            sums[n, 1] += b_sums[j, 1]
            sums[n, 2] = max(sums[n, 2], b_sums[j, 2])
        i, j, n = i + from_a, j + from_b, n + 1
    return n
