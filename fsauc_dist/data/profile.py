"""Levels, gaps, vector sizes and quantiles, as a mergeable result."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.core.sample import Reservoir
from fsauc_dist.data.columns import Batch, ColumnError
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.selection import Selection

MAX_LEVELS = 1000
MAX_DENSE_VECTOR = 2**16


@dataclass(frozen=True)
class Means:
    counts: Array
    sums: Array

    @classmethod
    def of(cls, values: Array) -> "Means":
        present = ~np.isnan(values)
        if present.all():
            return cls(np.full(len(values), values.shape[1]), values.sum(axis=1, dtype=float))
        return cls(present.sum(axis=1), np.nansum(values, axis=1, dtype=float))

    def merge(self, other: "Means") -> "Means":
        return Means(self.counts + other.counts, self.sums + other.sums)

    def values(self) -> Array:
        return self.sums / np.maximum(self.counts, 1)


@dataclass(frozen=True)
class CategoryProfile:
    levels: frozenset[str | None] | None  # None once there are too many to list
    nonzeros: int
    distinct: bool | None  # Whether the first batch large enough to tell had no repeated value
    examples: tuple[str | None, ...] = ()
    flaw: str = ""

    def merge(self, other: "CategoryProfile") -> "CategoryProfile":
        levels = None
        if self.levels is not None and other.levels is not None:
            levels = self.levels | other.levels
        return CategoryProfile(
            levels if levels is not None and len(levels) <= MAX_LEVELS else None,
            self.nonzeros + other.nonzeros,
            other.distinct if self.distinct is None else self.distinct,
            self.examples or other.examples,
            self.flaw or other.flaw,
        )


@dataclass(frozen=True)
class VectorProfile:
    sizes: tuple[int, ...]  # the least and the greatest
    nonzeros: int
    gaps: bool
    means: Means | None

    def merge(self, other: "VectorProfile") -> "VectorProfile":
        sizes = sorted({*self.sizes, *other.sizes})
        means = self.means or other.means
        if self.means and other.means and len(sizes) == 1:
            means = self.means.merge(other.means)
        ends = (*sizes[:1], *sizes[1:][-1:])
        return VectorProfile(ends, self.nonzeros + other.nonzeros, self.gaps or other.gaps, means)


@dataclass(frozen=True)
class Profile:
    rows: int = 0
    numbers: Means | None = None
    sample: Reservoir = field(default_factory=Reservoir)  # of the numbers, for knots
    categories: dict[str, CategoryProfile] = field(default_factory=dict)
    vectors: dict[str, VectorProfile] = field(default_factory=dict)

    @property
    def unlisted(self) -> frozenset[str]:
        return frozenset(name for name, found in self.categories.items() if found.levels is None)

    def merge(self, other: "Profile") -> "Profile":
        if not (self.rows and other.rows):
            return self if self.rows else other
        return Profile(
            self.rows + other.rows,
            self.numbers and other.numbers and self.numbers.merge(other.numbers),
            self.sample.merge(other.sample),
            {name: one.merge(other.categories[name]) for name, one in self.categories.items()},
            {name: one.merge(other.vectors[name]) for name, one in self.vectors.items()},
        )


class ProfileBuilder:
    """`threshold` is the sample's so far, and `unlisted` columns already have too many levels."""

    def __init__(
        self, reader: Reader, selection: Selection, threshold: float, unlisted: frozenset[str]
    ) -> None:
        self._reader, self._selection, self._unlisted = reader, selection, unlisted
        self._total = Profile(sample=Reservoir(threshold=threshold))

    def add(self, chunk: Chunk) -> None:
        if not len(chunk := chunk.training):
            return
        batch, selection, threshold = chunk.batch, self._selection, self._total.sample.threshold
        means, sample = None, Reservoir(threshold=threshold)
        if selection.numbers:
            values = batch.numbers(selection.numbers)
            batch.check_finite(selection.numbers, values)
            means = Means.of(values)
            if threshold:
                rows = Rows(values, no_terms(len(batch)))
                sample = self._reader.sample(chunk, rows, np.arange(len(rows)), threshold)
        categories = {n: _category(batch, n, n in self._unlisted) for n in selection.categories}
        vectors = {name: _vector(batch, name) for name in selection.vectors}
        self._total = self._total.merge(Profile(len(batch), means, sample, categories, vectors))
        self._unlisted |= self._total.unlisted

    def finish(self) -> Profile:
        return self._total


def _category(batch: Batch, name: str, unlisted: bool) -> CategoryProfile:
    _, flat = batch.flat(name)
    try:
        if unlisted:
            return CategoryProfile(None, len(flat), distinct=None)
        values = pc.unique(flat.cast(pa.float32()) if pa.types.is_float16(flat.type) else flat)
        levels = batch.text(name, values[: MAX_LEVELS + 2])
    except ColumnError:
        return CategoryProfile(None, 0, False, flaw="it holds bytes that are not text")
    found = levels.to_pylist()
    present = len(flat) - flat.null_count
    distinct = len(values) - values.null_count == present if present >= 200 else None
    listed = frozenset(found) if len(found) <= MAX_LEVELS else None
    return CategoryProfile(listed, len(flat), distinct, tuple(found[:100]))


def _vector(batch: Batch, name: str) -> VectorProfile:
    vectors = batch.vectors(name)
    sizes = [int(size) for size in np.unique(vectors.sizes[~vectors.absent])]
    means = None
    if len(sizes) == 1 and 0 < sizes[0] <= MAX_DENSE_VECTOR:
        matrix = vectors.csr(sizes[0])
        missing = np.bincount(matrix.indices[np.isnan(matrix.data)], minlength=sizes[0])
        sums = np.bincount(matrix.indices, np.nan_to_num(matrix.data), sizes[0])
        means = Means(np.count_nonzero(~vectors.absent) - missing, sums)
    nonzeros = int(np.count_nonzero(vectors.values))
    return VectorProfile((*sizes[:1], *sizes[1:][-1:]), nonzeros, bool(vectors.gaps().any()), means)
