"""Class statistics: one class's weighted count, means and second moments, which merge stably."""

import mmap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import AHEAD, Array, jit_in_place, prefetch, widest_vectors
from fsauc_dist.core.rows import Rows
from fsauc_dist.engines.memory import pooled
from fsauc_dist.training.archive import stored_as

_FEW_TERMS = 256
_TILE = 384  # rows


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
        terms = pooled(len(self.terms) + len(other.terms), np.int32)
        sums = pooled(3 * len(terms), float).reshape(-1, 3)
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
        count = int(np.count_nonzero(self._ones)) + self._used
        terms, sums = pooled(count, np.int32), pooled(3 * count, float).reshape(-1, 3)
        n = _listed(self._ones, self._slots, self._sums, terms, sums, self._used > 1)
        return TermSums(terms[:n], sums[:n], self._nonzeros, self._longest_row)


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
                prefetch(ones, indices[min(k + np.uint64(AHEAD), final)])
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
def _listed(ones: Array, slots: Array, sums: Array, terms: Array, out: Array, slotted: bool) -> int:
    """List the terms that were met, and return how many. One more place is written to."""
    n = np.uint64(0)
    for term in range(len(ones)):
        slot, count = np.uint64(slots[term] if slotted else 0), ones[term]
        terms[n], out[n, 2] = term, max(sums[slot, 2], min(count, 1))
        out[n, 0], out[n, 1] = sums[slot, 0] + count, sums[slot, 1] + count
        n += np.uint64((count != 0) | (slot != 0))
    return int(n)


@jit_in_place
def _merge(one: Any, other: Any, terms: Array, sums: Array) -> int:
    """Of two pairs of terms and sums. Returns how many terms there are."""
    (a, a_sums), (b, b_sums), i, j, n = one, other, 0, 0, 0
    while i < len(a) or j < len(b):
        k, m = np.uint64(min(i, len(a) - 1)), np.uint64(min(j, len(b) - 1))
        from_a = (j == len(b)) | ((i < len(a)) & (a[k] <= b[m]))
        from_b = (i == len(a)) | ((j < len(b)) & (b[m] <= a[k]))
        terms[n] = a[k] * from_a + b[m] * (not from_a)
        for c in range(3):  # Both are read, since no branch could be predicted.
            x, y = a_sums[k, c], b_sums[m, c]
            x, y = x if from_a else 0.0, y if from_b else 0.0
            sums[n, c] = x + y if c < 2 else max(x, y)
        i, j, n = i + from_a, j + from_b, n + 1
    return n


@stored_as("DenseMoments")
@dataclass(frozen=True)
class DenseMoments:
    weight: float
    mean: Array
    scatter: Array  # Σ weight·(x − mean)(x − mean)ᵀ, or only its diagonal
    low: Array  # These three may also cover the other rows of a batch.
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


@stored_as("Moments")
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
            dense = rows.dense.take(index, axis=1)
        else:  # Passing over a few other rows with no weight is faster than gathering the rest.
            dense, weight, members = rows.dense, np.zeros(len(rows)), weight
            weight[index] = members
        # Sums are taken about one member's values, so that a huge mean costs no digits.
        shift = dense[:, np.argmax(weight)].astype(float)
        with np.errstate(over="ignore", invalid="ignore"):  # An overflow is reported by name later.
            if self._full:
                multiply = _products if len(dense) <= _FEW_TERMS else _many_products
                sums, products = multiply(dense, weight, shift)
                scatter = products - np.outer(sums, sums) / total
            else:
                sums, squares = both = np.empty((2, len(dense)))
                _squares(dense, weight, shift, both)
                scatter = np.maximum(squares - sums**2 / total, 0)
        batch = DenseMoments(total, shift + sums / total, scatter, *_ranges(dense))
        self._dense = batch if self._dense is None else self._dense.merge(batch)

    def finish(self) -> Moments:
        assert self._dense is not None
        return Moments(self._rows, self._squared_weight, self._dense, self._sparse.finish())


def _ranges(dense: Array) -> tuple[Array, Array, Array]:
    """Each term's least and greatest value, and whether all are 0 or 1."""
    low, high = dense.min(axis=1).astype(float), dense.max(axis=1).astype(float)
    binary = ((low == 0) | (low == 1)) & ((high == 0) | (high == 1))
    either = dense[binary & (low < high)]
    binary[binary & (low < high)] = ~np.any((either > 0) & (either < 1), axis=1)
    return low, high, binary


@jit_in_place
def _squares(dense: Array, weight: Array, shift: Array, out: Array) -> None:
    """Σ weight·x and Σ weight·x² for x = dense − shift."""
    widest_vectors()
    for j in range(len(dense)):
        row, middle, total, square = dense[j], shift[j], 0.0, 0.0
        for i in range(len(weight)):
            x = row[i] - middle
            total += weight[i] * x
            square += weight[i] * x * x
        out[0, j], out[1, j] = total, square


def _many_products(dense: Array, weight: Array, shift: Array) -> tuple[Array, Array]:
    root = np.sqrt(weight)
    x = dense - shift[:, None]
    x *= root
    return x @ root, x @ x.T


def _products(dense: Array, weight: Array, shift: Array) -> tuple[Array, Array]:
    """Σ weight·x and Σ weight·xxᵀ for x = dense − shift."""
    # One more term, which is always 1, gives the sums. Others, of zeros, fill the last 4 × 3 block.
    d, padded = len(dense), len(dense) // 4 * 4 + 6
    products, size = np.zeros((padded, padded)), padded * (_TILE + 8)
    room = np.zeros(size + 8)  # Rows start on cache lines, but 2^k apart they would share sets.
    tile = room[8 - room.ctypes.data % 64 // 8 :][:size].reshape(padded, _TILE + 8)
    _add_tiles(dense, np.sqrt(weight), shift, tile, products)
    return products[d, :d], np.tril(products[:d, :d]) + np.tril(products[:d, :d], -1).T


@jit_in_place
def _add_tiles(dense: Array, root: Array, shift: Array, tile: Array, products: Array) -> None:
    widest_vectors()
    d, n = dense.shape
    for start in range(np.uint64(0), np.uint64(n), np.uint64(_TILE)):
        count = min(np.uint64(_TILE), np.uint64(n) - start)
        for i in range(count):
            tile[d, i] = root[start + i]
        for j in range(np.uint64(d)):
            for ahead in range(_TILE, 2 * _TILE, 16):
                prefetch(dense, np.int64(j) * n + np.int64(start) + ahead)
            middle = shift[j]
            for i in range(count):
                tile[j, i] = root[start + i] * (dense[j, start + i] - middle)
        _add_products(tile, count, products)


@jit_in_place
def _add_products(tile: Array, n: np.uint64, products: Array) -> None:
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
