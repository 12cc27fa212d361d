"""One class's weighted counts, means and second moments, in a form that merges stably."""

from dataclasses import dataclass

import numpy as np

from fsauc_dist.core.jit import Array, jit
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.core.term_sums import TermCounter, TermSums

_BLAS_TERMS = 256
_MAGNITUDE = 2**63 - 1
_ONE = int(np.float64(1).view(np.int64))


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
        total = float(weight.sum())
        if 2 * len(index) < len(rows):
            dense = Rows(rows.dense, no_terms(len(rows))).take(index).dense
        else:  # Passing over a few other rows with no weight is faster than gathering the rest.
            dense, weight = rows.dense, np.bincount(index, weight, len(rows))
        shift, sums, products, low, high, binary = _accumulate(dense, weight, self._full)
        with np.errstate(over="ignore", invalid="ignore"):  # An overflow is reported by name later.
            if self._full:
                scatter = np.tril(products) + np.tril(products, -1).T - np.outer(sums, sums) / total
            else:
                scatter = np.maximum(products[0] - sums**2 / total, 0)
        batch = DenseMoments(total, shift + sums / total, scatter, low, high, binary)
        self._dense = batch if self._dense is None else self._dense.merge(batch)

    def finish(self) -> Moments:
        assert self._dense is not None
        return Moments(self._rows, self._squared_weight, self._dense, self._sparse.finish())


@jit
def _accumulate(
    dense: Array, weight: Array, full: bool
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """One row's values as a shift; Σ weight·x and Σ weight·xxᵀ about it; and each term's range.

    Rows go through in tiles that fit the cache. Only the products' lower triangle is meaningful.
    """
    d, n = dense.shape
    padded = (d + 3) // 4 * 4
    length = 256 if full and d <= _BLAS_TERMS else 2048
    shift, sums, odd = np.empty(d), np.zeros(d), np.zeros(d, np.int64)
    # LLVM vectorises minima of integers but not of floats, so ranges are kept as ordered bits.
    low, high = np.full(d, _MAGNITUDE), np.full(d, -_MAGNITUDE)
    products = np.zeros((padded if full else 1, padded))
    tile = np.zeros((padded if full else 1, length + 8))  # Rows 2^k apart would share cache sets.
    bits = tile.view(np.int64)
    member = np.argmax(weight)
    for j in range(d):
        shift[j] = dense[j, member]
    roots = np.sqrt(weight)
    for start in range(0, n, length):
        root = roots[start : start + length]
        count = len(root)
        for j in range(d):
            row, middle = j if full else 0, shift[j]
            source = dense[j, start : start + count]
            for i in range(count):
                value = np.float64(source[i])
                tile[row, i] = value if root[i] > 0 else middle
            least, most, others = low[j], high[j], 0
            for i in range(count):
                key = _ordered(bits[row, i])
                least, most = min(least, key), max(most, key)
                others |= (key != _ONE) & (key != 0) & (key != -1)
            total = square = 0.0
            for i in range(count):
                x = root[i] * (tile[row, i] - middle)
                tile[row, i] = x
                total += root[i] * x
                square += x * x
            for i in range(count, length):
                tile[row, i] = 0
            low[j], high[j], odd[j] = least, most, odd[j] | others
            sums[j] += total
            if not full:
                products[0, j] += square
        if full:
            _add_products(tile, count, products)
    for j in range(d):
        low[j], high[j] = _ordered(low[j]), _ordered(high[j])
    return shift, sums, products[:d, :d], low.view(np.float64), high.view(np.float64), odd == 0


@jit
def _ordered(bits: int) -> int:
    """Maps a float's bits to an integer that sorts as the float does, and back. −0.0 is −1."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@jit
def _add_products(tile: Array, n: int, products: Array) -> None:
    """products += tile·tileᵀ. For few terms, 4 × 2 sums held in registers beat BLAS."""
    if len(tile) > _BLAS_TERMS:
        whole = np.dot(tile, tile.T)
        for j in range(len(tile)):
            for k in range(j + 1):
                products[j, k] += whole[j, k]
        return
    for j in range(0, len(tile), 4):
        a, b, c, d = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
        for k in range(0, j + 4, 2):
            u, v = tile[k], tile[k + 1]
            au = av = bu = bv = cu = cv = du = dv = 0.0
            for i in range(n):
                au, av = au + a[i] * u[i], av + a[i] * v[i]
                bu, bv = bu + b[i] * u[i], bv + b[i] * v[i]
                cu, cv = cu + c[i] * u[i], cv + c[i] * v[i]
                du, dv = du + d[i] * u[i], dv + d[i] * v[i]
            for row, (left, right) in enumerate(((au, av), (bu, bv), (cu, cv), (du, dv))):
                products[j + row, k] += left
                products[j + row, k + 1] += right
