"""One class's weighted counts, means and second moments, in a form that merges stably."""

from dataclasses import dataclass

import numpy as np

from fsauc_dist.core.jit import Array, jit
from fsauc_dist.core.rows import Rows
from fsauc_dist.core.term_sums import TermCounter, TermSums


@dataclass(frozen=True)
class DenseMoments:
    weight: float
    mean: Array
    scatter: Array  # Σ weight·(x − mean)(x − mean)ᵀ, or only its diagonal
    low: Array
    high: Array
    binary: Array  # whether every value is 0 or 1

    def merge(self, other: "DenseMoments") -> "DenseMoments":
        """Chan's update: only differences of means are squared, so a huge mean costs no digits."""
        weight = self.weight + other.weight
        shift = other.mean - self.mean
        between = np.outer(shift, shift) if self.scatter.ndim == 2 else shift**2
        return DenseMoments(
            weight,
            self.mean + shift * (other.weight / weight),
            self.scatter + other.scatter + between * (self.weight * other.weight / weight),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.binary & other.binary,
        )


@dataclass(frozen=True)
class Moments:
    rows: int
    squared_weight: float
    dense: DenseMoments
    sparse: TermSums

    @property
    def weight(self) -> float:
        return self.dense.weight

    @property
    def effective_rows(self) -> float:
        return self.weight**2 / self.squared_weight

    def merge(self, other: "Moments") -> "Moments":
        return Moments(
            self.rows + other.rows,
            self.squared_weight + other.squared_weight,
            self.dense.merge(other.dense),
            self.sparse.merge(other.sparse),
        )


class MomentsBuilder:
    """Accumulates the moments of batches. `full` keeps the dense terms' whole covariance."""

    def __init__(self, sparse_terms: int, full: bool) -> None:
        self._full = full
        self._rows = 0
        self._squared_weight = 0.0
        self._dense: DenseMoments | None = None
        self._sparse = TermCounter(sparse_terms)

    def add(self, rows: Rows, index: Array, weight: Array) -> None:
        """Add rows[index], whose positive weights are weight[index]."""
        weight = weight[index]
        self._rows += len(index)
        self._squared_weight += float(weight @ weight)
        self._sparse.add(rows.sparse, index, weight)
        mean, squares, low, high, binary, centred = _centre(rows.dense, index, weight, self._full)
        scatter = centred @ centred.T if self._full else squares
        batch = DenseMoments(float(weight.sum()), mean, scatter, low, high, binary)
        self._dense = batch if self._dense is None else self._dense.merge(batch)

    def finish(self) -> Moments:
        assert self._dense is not None
        return Moments(self._rows, self._squared_weight, self._dense, self._sparse.finish())


@jit
def _centre(
    dense: Array, index: Array, weight: Array, keep: bool
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Each term's summary and, if `keep`, the matrix √weight·(x − mean)."""
    d, n = len(dense), len(index)
    mean, squares, low, high = np.empty(d), np.empty(d), np.empty(d), np.empty(d)
    binary = np.empty(d, np.bool_)
    centred = np.empty((d if keep else 1, n))
    root, total = np.sqrt(weight), weight.sum()
    for j in range(d):
        source, x = dense[j], centred[j if keep else 0]
        first = least = most = np.float64(source[index[0]])
        for i in range(n):
            value = np.float64(source[np.uint64(index[i])])
            x[i] = value - first
            least = value if value < least else least
            most = value if value > most else most
        offset = off_grid = 0.0
        for i in range(n):
            offset += weight[i] * x[i]
            off_grid += abs(x[i] * (abs(x[i]) - 1.0))
        offset /= total
        square = 0.0
        for i in range(n):
            x[i] = root[i] * (x[i] - offset)
            square += x[i] * x[i]
        mean[j], squares[j], low[j], high[j] = first + offset, square, least, most
        binary[j] = off_grid == 0 and (least == 0 or least == 1) and (most == 0 or most == 1)
    return mean, squares, low, high, binary, centred
