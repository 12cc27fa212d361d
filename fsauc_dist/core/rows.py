"""Encoded rows, in the user's units: the one matrix type that the mathematics works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array, jit


@dataclass(frozen=True)
class Rows:
    """n rows whose terms are dense first and sparse after. Either part may have no terms."""

    dense: Array  # (dense terms, n): a term's values are adjacent, as Arrow stores them
    sparse: sp.csr_array  # (n, sparse terms)

    def __len__(self) -> int:
        return self.dense.shape[1]

    def take(self, index: Array) -> "Rows":
        """The rows at these ascending places."""
        if len(index) == len(self):
            return self
        sparse = self.sparse[index] if self.sparse.shape[1] else no_terms(len(index))
        return Rows(_take(self.dense, index), sparse)

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        return Rows(
            np.concatenate([part.dense for part in parts], axis=1),
            sp.vstack([part.sparse for part in parts], format="csr"),
        )

    def all_dense(self) -> "Rows":
        """The same terms, all dense."""
        if not self.sparse.shape[1]:
            return self
        dense = np.concatenate([self.dense, self.sparse.toarray(order="F").T])
        return Rows(dense, no_terms(len(self)))

    def row_bytes(self) -> Array:
        return len(self.dense) * self.dense.itemsize + 12 * np.diff(self.sparse.indptr)

    def scores(self, w: Array, centre: Array | None = None) -> Array:
        """wᵀ(x − centre) for each row, where the centre covers the dense terms."""
        split = len(self.dense)
        scores = _scores(self.dense, w[:split], np.zeros(split) if centre is None else centre)
        if self.sparse.nnz:
            scores += self.sparse @ w[split:]
        return scores

    def weighted_sum(self, factors: Array, centre: Array) -> Array:
        """Σᵢ factorsᵢ (xᵢ − centre): the transpose of `scores`."""
        return np.concatenate([_weighted_sum(self.dense, factors, centre), factors @ self.sparse])


@lru_cache(8)
def no_terms(rows: int) -> sp.csr_array:
    """The sparse part of dense rows. It is cached, as SciPy takes long to build even this."""
    return sp.csr_array((rows, 0))


@jit
def _take(dense: Array, index: Array) -> Array:
    out = np.empty((len(dense), len(index)), dense.dtype)
    for j in range(len(dense)):
        source, target = dense[j], out[j]
        for i in range(len(index)):
            target[i] = source[np.uint64(index[i])]
    return out


@jit
def _scores(dense: Array, w: Array, centre: Array) -> Array:
    n = dense.shape[1]
    scores = np.zeros(n)
    for start in range(0, n, 2048):  # The partial sums stay in the first-level cache.
        partial = scores[start : start + 2048]
        for j in range(len(w)):
            column, coefficient, middle = dense[j, start : start + 2048], w[j], centre[j]
            for i in range(len(partial)):
                partial[i] += coefficient * (column[i] - middle)
    return scores


@jit
def _weighted_sum(dense: Array, factors: Array, centre: Array) -> Array:
    sums = np.zeros(len(dense))
    for j in range(len(dense)):
        column, middle, total = dense[j], centre[j], 0.0
        for i in range(len(factors)):
            total += factors[i] * (column[i] - middle)
        sums[j] = total
    return sums
