"""The ways that columns become terms. The fields of these classes are saved in models."""

import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse as sp

from fsauc_dist.core.hashing import buckets
from fsauc_dist.core.jit import Array, jit
from fsauc_dist.data.columns import Batch, Kind, Vectors, hash_text, kind_of, level_kind
from fsauc_dist.errors import FsaucError

_BOOLEANS = {"true": "1", "false": "0"}


class GapsFound(FsaucError):
    """A missing number turned up before its column's mean was known."""


class Entries(NamedTuple):
    """Non-zeros in CSR form. No `indptr` means one entry a row, and no `values` means ones."""

    indptr: Array | None
    indices: Array
    values: Array | None


def _filled(batch: Batch, names: list[str], values: Array, fills: list[float] | None) -> Array:
    with np.errstate(all="ignore"):  # The quickest test. Only an overflow fails it needlessly.
        if np.isfinite(np.vdot(values, values)) or np.isfinite(values).all():
            return values
    batch.check_finite(names, values)
    if fills is None:
        raise GapsFound
    return np.where(np.isnan(values), np.array(fills)[:, None], values)


def _sized(batch: Batch, column: str, size: int) -> Vectors:
    vectors = batch.vectors(column)
    wrong = vectors.sizes[(vectors.sizes != size) & ~vectors.absent]
    if len(wrong):
        problem = f"has a vector of length {wrong[0]:,}, not {size:,}"
        raise batch.error(column, problem, "Give every vector the length used in training.")
    return vectors


@dataclass(frozen=True)
class Numbers:
    """A term for each column. A missing value is replaced by the column's mean."""

    columns: list[str]
    fills: list[float] | None

    @property
    def size(self) -> int:
        return len(self.columns)

    def names(self) -> list[str]:
        return self.columns

    def owners(self) -> list[str]:
        return self.columns

    def values(self, batch: Batch) -> Array:
        return _filled(batch, self.columns, batch.numbers(self.columns), self.fills)


@dataclass(frozen=True)
class OneColumn:
    column: str

    @property
    def columns(self) -> list[str]:
        return [self.column]


@dataclass(frozen=True)
class Vector(OneColumn):
    """A term for each element of a fixed-length list."""

    fills: list[float]

    @property
    def size(self) -> int:
        return len(self.fills)

    def names(self) -> list[str]:
        return [f"{self.column}[{k}]" for k in range(self.size)]

    def owners(self) -> list[str]:
        return [self.column] * self.size

    def values(self, batch: Batch) -> Array:
        dense = _sized(batch, self.column, self.size).dense(self.size)
        return _filled(batch, self.owners(), dense, self.fills)


@dataclass(frozen=True)
class Gaps:
    """An indicator for each column that had missing numbers in training."""

    columns: list[str]

    @property
    def size(self) -> int:
        return len(self.columns)

    def names(self) -> list[str]:
        return [f"{column}:missing" for column in self.columns]

    def owners(self) -> list[str]:
        return self.columns

    def values(self, batch: Batch) -> Array:
        gaps = [
            batch.vectors(name).gaps()
            if kind_of(batch.table[name].type) is Kind.VECTOR
            else np.isnan(batch.numbers([name])[0])
            for name in self.columns
        ]
        return np.array(gaps, np.float32)


@dataclass(frozen=True)
class Levels(OneColumn):
    """A term for each listed level or token. Any other adds nothing to the score."""

    levels: list[str | None]  # None stands for a missing value
    kind: str  # of the column in training: text, number, boolean or tokens

    @property
    def size(self) -> int:
        return len(self.levels)

    def names(self) -> list[str]:
        return [
            f"{self.column}:missing" if level is None else f"{self.column}={level}"
            for level in self.levels
        ]

    def owners(self) -> list[str]:
        return [self.column] * self.size

    @cached_property
    def _table(self) -> pa.Array:
        return pa.array(self.levels, pa.large_string())

    @cached_property
    def _table_by_value(self) -> pa.Array:
        return _by_value(self.levels)

    def _find(self, text: pa.Array) -> Array:
        return _places(text, self._table)

    def _find_by_value(self, text: pa.Array) -> Array:
        """For a column of another type than in training: a CSV's True, or a Hive key's 01."""
        coded = text.dictionary_encode(null_encoding="encode")
        places = _places(_by_value(coded.dictionary.to_pylist()), self._table_by_value)
        return places[coded.indices.to_numpy()]

    def entries(self, batch: Batch) -> list[Entries]:
        indptr, flat = batch.flat(self.column)
        same = level_kind(batch.table[self.column].type) == self.kind
        found = batch.map_text(self.column, flat, self._find if same else self._find_by_value)
        if found.min(initial=0) >= 0:
            return [_counted(indptr, found, None, self.size)]
        return [_counted(indptr, np.maximum(found, 0), (found >= 0).astype(float), self.size)]


def _places(text: pa.Array, levels: pa.Array) -> Array:
    found = pc.index_in(text, value_set=levels, skip_nulls=False)
    return (found.fill_null(-1) if found.null_count else found).to_numpy()


def _by_value(levels: list[str | None]) -> pa.Array:
    """
    >>> _by_value(["True", "01", "-20.0", "0", "1.5", "a", None]).to_pylist()
    ['1', '1', '-20', '0', '1.5', 'a', None]
    """

    def plain(level: str) -> str:
        whole = re.fullmatch(r"(-?)0*(\d+)(?:\.0*)?", level)
        return "".join(whole.groups()) if whole else _BOOLEANS.get(level.casefold(), level)

    return pa.array([level and plain(level) for level in levels], pa.large_string())


@dataclass(frozen=True)
class Hashed:
    """One table of 2^bits terms, shared by the columns with too many levels to list."""

    columns: list[str]
    bits: int

    @property
    def size(self) -> int:
        return 2**self.bits

    def entries(self, batch: Batch) -> list[Entries]:
        return [self._entries(batch, column) for column in self.columns]

    def _entries(self, batch: Batch, column: str) -> Entries:
        salt = np.uint64(zlib.crc32(column.encode()))
        indptr, flat = batch.flat(column)
        places = batch.map_text(column, flat, lambda x: buckets(hash_text(x), salt, self.bits))
        return _counted(indptr, places, None, self.size)


def _counted(indptr: Array | None, indices: Array, values: Array | None, size: int) -> Entries:
    """Repeated tokens become one entry, so that a row's norm is right."""
    if indptr is None:
        return Entries(None, indices, values)
    values = np.ones(len(indices)) if values is None else values
    bag = sp.csr_array((values, indices, indptr), shape=(len(indptr) - 1, size), copy=True)
    bag.sum_duplicates()
    return Entries(bag.indptr, bag.indices, bag.data)


@dataclass(frozen=True)
class SparseVector(OneColumn):
    """A term for each element of a mostly zero vector. A missing element counts as zero."""

    size: int

    def entries(self, batch: Batch) -> list[Entries]:
        matrix = _sized(batch, self.column, self.size).csr(self.size)
        return [Entries(matrix.indptr, matrix.indices, np.nan_to_num(matrix.data).astype(float))]


@dataclass(frozen=True)
class Splines:
    """A term for each knot of each column: its coefficient is the curve's height there."""

    columns: list[str]
    fills: list[float]
    knots: list[list[float]]

    @property
    def size(self) -> int:
        return int(self._arrays[1][-1])

    def names(self) -> list[str]:
        pairs = zip(self.columns, self.knots, strict=True)
        return [f"{column}@{knot:.15g}" for column, knots in pairs for knot in knots]

    def owners(self) -> list[str]:
        return [c for c, knots in zip(self.columns, self.knots, strict=True) for _ in knots]

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.concatenate(self.knots).astype(float), np.cumsum([0, *map(len, self.knots)])

    def chained(self) -> Array:
        """The terms that have a next knot in the same column."""
        return np.setdiff1d(np.arange(self.size), self._arrays[1] - 1)

    def entries(self, batch: Batch) -> list[Entries]:
        x = _filled(batch, self.columns, batch.numbers(self.columns), self.fills)
        indices, values = _hats(x, *self._arrays)
        return [Entries(np.arange(len(batch) + 1) * 2 * len(x), indices.ravel(), values.ravel())]


@jit
def _hats(x: Array, knots: Array, bounds: Array) -> tuple[Array, Array]:
    """Each value's two neighbouring knots, and its share of each. Flat beyond the ends."""
    d, n = x.shape
    indices, values = np.empty((n, 2 * d), np.int32), np.empty((n, 2 * d))
    segment = np.empty(128, np.int64)
    for start in range(0, n, 128):
        for j in range(d):
            column = x[j, start : start + 128]
            segment[:] = bounds[j]
            # Counting the knots below vectorises, and beats a search up to a hundred or so.
            for k in range(bounds[j] + 1, bounds[j + 1] - 1):
                knot = knots[k]
                for i in range(len(column)):
                    segment[i] += column[i] >= knot
            for i in range(len(column)):
                left = np.uint64(segment[i])
                low, high = knots[left], knots[left + np.uint64(1)]
                share = min(max((column[i] - low) / (high - low), 0.0), 1.0)
                row_indices, row_values = indices[start + i], values[start + i]
                row_indices[2 * j], row_indices[2 * j + 1] = left, left + np.uint64(1)
                row_values[2 * j], row_values[2 * j + 1] = 1 - share, share
    return indices, values


DenseFeature = Numbers | Vector | Gaps
SparseFeature = Levels | Hashed | SparseVector | Splines
Feature = DenseFeature | SparseFeature

FEATURES: dict[str, type[Feature]] = {cls.__name__: cls for cls in get_args(Feature)}
