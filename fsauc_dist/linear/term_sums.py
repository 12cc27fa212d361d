"""Sums over sparse terms, stored only for the terms that occur."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import AHEAD, Array, jit, jit_in_place, prefetch


@dataclass(frozen=True)
class TermSums:
    terms: Array  # ascending
    sums: Array  # (terms, 3): Σ weight·x, Σ weight·x², max |x|
    nonzeros: int
    longest_row: int

    def merge(self, other: "TermSums") -> "TermSums":
        if not (len(self.terms) and len(other.terms)):
            return self if len(self.terms) else other
        terms, sums = _merge(self.terms, self.sums, other.terms, other.sums)
        return TermSums(
            terms, sums, self.nonzeros + other.nonzeros, max(self.longest_row, other.longest_row)
        )


class TermCounter:
    """Builds `TermSums` with eight bytes for each possible term, and more only for those met.

    A value of 1 in a row of weight 1, as a level has, is merely counted, which is much quicker.
    """

    def __init__(self, size: int) -> None:
        self._slots = np.zeros(size, np.int32)  # 0 marks a term not yet met
        self._ones = np.zeros(size, np.uint32)
        self._sums = np.zeros((1, 3))
        self._used = 1
        self._nonzeros = 0
        self._longest_row = 0

    def add(self, matrix: sp.csr_array, index: Array, weight: Array) -> None:
        if not matrix.nnz:
            return
        lengths = np.diff(matrix.indptr)[index]
        nonzeros = int(lengths.sum())
        self._nonzeros += nonzeros
        self._longest_row = max(self._longest_row, int(lengths.max()))
        csr = matrix.indptr, matrix.indices, matrix.data
        if _count_ones(*csr, index, weight, self._ones):
            return
        most = len(self._slots) + 1
        if min(self._used + nonzeros, most) > len(self._sums):
            grown = np.zeros((min(2 * (self._used + nonzeros), most), 3))
            grown[: self._used] = self._sums[: self._used]
            self._sums = grown
        self._used = _count(*csr, index, weight, self._slots, self._sums, self._used)

    def finish(self) -> TermSums:
        terms = np.flatnonzero((self._ones != 0) | (self._slots != 0)).astype(np.int32)
        sums, ones = self._sums.take(self._slots.take(terms), axis=0), self._ones.take(terms)
        sums[:, 0] += ones
        sums[:, 1] += ones
        np.maximum(sums[:, 2], ones > 0, out=sums[:, 2])
        return TermSums(terms, sums, self._nonzeros, self._longest_row)


@jit
def _count_ones(
    indptr: Array, indices: Array, values: Array, index: Array, weight: Array, ones: Array
) -> bool:
    """Count these rows if all their weights are 1 and all their values 0 or 1."""
    others = np.sum(weight != 1)
    for i in range(len(index) if not others else 0):
        for k in range(np.uint64(indptr[index[i]]), np.uint64(indptr[index[i] + 1])):
            others += (values[k] != 0) & (values[k] != 1)
        if others:
            return False
    for i in range(len(index) if not others else 0):
        for k in range(np.uint64(indptr[index[i]]), np.uint64(indptr[index[i] + 1])):
            ones[np.uint64(indices[k])] += np.uint32(values[k])
    return not others


@jit_in_place
def _count(
    indptr: Array,
    indices: Array,
    values: Array,
    index: Array,
    weight: Array,
    slots: Array,
    sums: Array,
    used: int,
) -> int:
    final = np.uint64(len(indices) - 1)
    for i in range(len(index)):
        row_weight = weight[i]
        for k in range(np.uint64(indptr[index[i]]), np.uint64(indptr[index[i] + 1])):
            prefetch(slots, indices[min(k + np.uint64(2 * AHEAD), final)])
            prefetch(sums, 3 * slots[np.uint64(indices[min(k + np.uint64(AHEAD), final)])])
            x, term = values[k], np.uint64(indices[k])
            if x == 0:
                continue
            if slots[term] == 0:
                slots[term] = used
                used += 1
            slot = np.uint64(slots[term])
            sums[slot, 0] += row_weight * x
            sums[slot, 1] += row_weight * x * x
            if abs(x) > sums[slot, 2]:
                sums[slot, 2] = abs(x)
    return used


@jit
def _merge(a: Array, a_sums: Array, b: Array, b_sums: Array) -> tuple[Array, Array]:
    terms = np.empty(len(a) + len(b), np.int32)
    sums = np.zeros((len(terms), 3))
    i = j = n = 0
    while i < len(a) or j < len(b):
        from_a = j == len(b) or (i < len(a) and a[i] <= b[j])
        from_b = i == len(a) or (j < len(b) and b[j] <= a[i])
        if from_a:
            terms[n] = a[i]
            for k in range(3):
                sums[n, k] = a_sums[i, k]
            i += 1
        if from_b:
            terms[n] = b[j]
            sums[n, 0] += b_sums[j, 0]
            sums[n, 1] += b_sums[j, 1]
            sums[n, 2] = max(sums[n, 2], b_sums[j, 2])
            j += 1
        n += 1
    return terms[:n], sums[:n]
