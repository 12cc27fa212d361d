"""One class's weighted counts, means and second moments, in a form that merges stably."""

from dataclasses import dataclass, replace

import numpy as np

from fsauc_dist.core.jit import Array, jit, prefetch, widest_vectors
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.linear.term_sums import TermCounter, TermSums

_FEW_TERMS = 256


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

    def scaled(self, rows: int) -> "Moments":
        factor, dense, sparse = rows / self.rows, self.dense, self.sparse
        dense = replace(dense, weight=dense.weight * factor, scatter=dense.scatter * factor)
        sums, nonzeros = sparse.sums * [factor, factor, 1], round(sparse.nonzeros * factor)
        return Moments(
            rows, self.squared_weight * factor, dense, replace(sparse, sums=sums, nonzeros=nonzeros)
        )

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
        weight = weight.take(index)
        self._rows += len(index)
        self._squared_weight += float(weight @ weight)
        self._sparse.add(rows.sparse, index, weight)
        total = float(weight.sum())
        if 2 * len(index) < len(rows):
            dense = Rows(rows.dense, no_terms(len(rows))).take(index).dense
        else:  # Passing over a few other rows with no weight is faster than gathering the rest.
            dense, weight, own = rows.dense, np.zeros(len(rows)), weight
            weight[index] = own
        # Sums are taken about one member's values, so that a huge mean costs no digits.
        shift = dense[:, np.argmax(weight)].astype(float)
        with np.errstate(over="ignore", invalid="ignore"):  # An overflow is reported by name later.
            if self._full:
                multiply = _products if len(dense) <= _FEW_TERMS else _many_products
                sums, products = multiply(dense, weight, shift)
                scatter = products - np.outer(sums, sums) / total
            else:
                sums, squares = _squares(dense, weight, shift)
                scatter = np.maximum(squares - sums**2 / total, 0)
        batch = DenseMoments(total, shift + sums / total, scatter, *_ranges(dense, weight > 0))
        self._dense = batch if self._dense is None else self._dense.merge(batch)

    @property
    def dense(self) -> DenseMoments:
        assert self._dense is not None
        return self._dense

    def finish(self) -> Moments:
        return Moments(self._rows, self._squared_weight, self.dense, self._sparse.finish())


def _ranges(dense: Array, member: Array) -> tuple[Array, Array, Array]:
    """Each term's least and greatest value among the members, and whether all are 0 or 1."""
    bits = dense.view(f"i{dense.itemsize}")
    ends = _extremes(bits, member, bits.dtype.type(np.iinfo(bits.dtype).max))
    low, high = ends.view(dense.dtype).astype(float)
    binary = ((low == 0) | (low == 1)) & ((high == 0) | (high == 1))
    for j in np.flatnonzero(binary & (low < high)):
        binary[j] = not np.any((dense[j] > 0) & (dense[j] < 1) & member)
    return low, high, binary


@jit
def _extremes(bits: Array, member: Array, magnitude: int) -> Array:
    """LLVM vectorises minima of integers but not of floats, so floats are compared by their bits.

    Flipping a negative float's magnitude makes the bits sort as the floats do.
    """
    widest_vectors()
    ends, narrow = np.empty((2, len(bits)), bits.dtype), bits.dtype.type
    for j in range(len(bits)):
        row, least, most = bits[j], magnitude, narrow(~magnitude)
        for i in range(len(member)):
            key = narrow(row[i] ^ (magnitude if row[i] < 0 else narrow(0)))
            least = min(least, key if member[i] else magnitude)
            most = max(most, key if member[i] else narrow(~magnitude))
        ends[0, j] = least ^ (magnitude if least < 0 else 0)
        ends[1, j] = most ^ (magnitude if most < 0 else 0)
    return ends


@jit
def _squares(dense: Array, weight: Array, shift: Array) -> tuple[Array, Array]:
    """Σ weight·x and Σ weight·x² for x = dense − shift."""
    sums, squares = np.empty(len(dense)), np.empty(len(dense))
    for j in range(len(dense)):
        row, middle, total, square = dense[j], shift[j], 0.0, 0.0
        for i in range(len(weight)):
            x = row[i] - middle
            total += weight[i] * x
            square += weight[i] * x * x
        sums[j], squares[j] = total, square
    return sums, squares


def _many_products(dense: Array, weight: Array, shift: Array) -> tuple[Array, Array]:
    root = np.sqrt(weight)
    x = dense - shift[:, None]
    x *= root
    return x @ root, x @ x.T


@jit
def _products(dense: Array, weight: Array, shift: Array) -> tuple[Array, Array]:
    """Σ weight·x and Σ weight·xxᵀ for x = dense − shift, a cached tile of rows at a time."""
    widest_vectors()
    d, n = dense.shape
    # One more term, which is always 1, gives the sums. Others, of zeros, fill the last 4 × 3 block.
    padded, length = d // 4 * 4 + 6, 384
    products, size = np.zeros((padded, padded)), padded * (length + 8)
    room = np.zeros(size + 8)  # Rows start on cache lines, but 2^k apart they would share sets.
    tile = room[8 - np.int64(room.ctypes.data) % 64 // 8 :][:size].reshape(padded, length + 8)
    for start in range(0, n, length):
        count, root = min(length, n - start), tile[d]
        for i in range(count):
            root[i] = np.sqrt(weight[start + i])
        for j in range(d):
            source, target, middle = dense[j, start : start + count], tile[j], shift[j]
            for i in range(0, count, 16):
                prefetch(dense, j * n + min(start + length + i, n - 1))
            for i in range(count):
                target[i] = root[i] * (source[i] - middle)
        _add_products(tile, count, products)
    for j in range(d):
        for k in range(j):
            products[k, j] = products[j, k]
    return products[d, :d], products[:d, :d]


@jit
def _add_products(tile: Array, n: int, products: Array) -> None:
    """Add tile·tileᵀ to the lower triangle. For few terms, 4 × 3 sums in registers beat BLAS."""
    widest_vectors()
    for j in range(0, len(tile) - 2, 4):
        a, b, c, d = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
        for k in range(0, j + 4, 3):
            u, v, w = tile[k], tile[k + 1], tile[k + 2]
            au = av = aw = bu = bv = bw = cu = cv = cw = du = dv = dw = 0.0
            for i in range(n):
                au, av, aw = au + a[i] * u[i], av + a[i] * v[i], aw + a[i] * w[i]
                bu, bv, bw = bu + b[i] * u[i], bv + b[i] * v[i], bw + b[i] * w[i]
                cu, cv, cw = cu + c[i] * u[i], cv + c[i] * v[i], cw + c[i] * w[i]
                du, dv, dw = du + d[i] * u[i], dv + d[i] * v[i], dw + d[i] * w[i]
            for row, sums in enumerate(((au, av, aw), (bu, bv, bw), (cu, cv, cw), (du, dv, dw))):
                for column in range(3):
                    products[j + row, k + column] += sums[column]
