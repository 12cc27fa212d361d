"""Encoded rows, in the user's units: the one matrix type that the mathematics works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array, jit_in_place

FAR = 10  # times the range of the middle 96% of the values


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
        return Rows(self.dense.take(index, axis=1), sparse)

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
        scores = np.zeros(len(self))
        if split:
            centre = np.zeros(split) if centre is None else centre
            _add_scores(self.dense, w[:split], centre, scores)
        if self.sparse.nnz:
            scores += self.sparse @ w[split:]
        return scores

    def weighted_sum(self, factors: Array, centre: Array) -> Array:
        """Σᵢ factorsᵢ (xᵢ − centre): the transpose of `scores`."""
        _weighted_sum(self.dense, factors, centre, sums := np.empty(len(self.dense)))
        return np.concatenate([sums, factors @ self.sparse])


@lru_cache(8)
def no_terms(rows: int) -> sp.csr_array:
    """The sparse part of dense rows. It is cached, as SciPy takes long to build even this."""
    return sp.csr_array((rows, 0))


@jit_in_place
def _add_scores(dense: Array, w: Array, centre: Array, scores: Array) -> None:
    n, tile = np.uint64(len(scores)), np.uint64(2048)  # Its sums stay in the first-level cache.
    for start in range(np.uint64(0), n, tile):
        for j in range(np.uint64(len(w))):
            coefficient, middle = w[j], centre[j]
            for i in range(start, min(start + tile, n)):
                scores[i] += coefficient * (dense[j, i] - middle)


@jit_in_place
def _weighted_sum(dense: Array, factors: Array, centre: Array, sums: Array) -> None:
    for j in range(len(dense)):
        column, middle, total = dense[j], centre[j], 0.0
        for i in range(len(factors)):
            total += factors[i] * (column[i] - middle)
        sums[j] = total


def near_bounds(values: Array) -> Array:
    """(2, terms): the least and greatest value that is not far from a term's others."""
    low, high = np.quantile(values, [0.02, 0.98], axis=1) if len(values) else np.empty((2, 0))
    reach = np.where(high > low, FAR * (high - low), np.inf)
    return np.array([low - reach, high + reach])


def clipped(rows: Rows, bounds: Array) -> Rows:
    """The `bounds` are of the first dense terms."""
    if not (k := bounds.shape[1]):
        return rows
    dense = rows.dense.copy()
    dense[:k] = dense[:k].clip(bounds[0, :, None], bounds[1, :, None])
    return Rows(dense, rows.sparse)
