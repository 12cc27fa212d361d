"""Levels, gaps, vector sizes and quantiles, as a mergeable result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, ColumnError, hash_text
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.data.selection import Selection

MAX_DENSE_VECTOR = 2**16


@dataclass(frozen=True)
class Means:
    counts: Array
    sums: Array

    @classmethod
    def of(cls, values: Array) -> "Means":
        with np.errstate(all="ignore"):
            if not np.isnan(sums := values.sum(axis=1, dtype=float)).any():
                return cls(np.full(len(values), values.shape[1]), sums)
            return cls((~np.isnan(values)).sum(axis=1), np.nansum(values, axis=1, dtype=float))

    def merge(self, other: "Means") -> "Means":
        return Means(self.counts + other.counts, self.sums + other.sums)

    def values(self) -> Array:
        return self.sums / np.maximum(self.counts, 1)


@dataclass(frozen=True)
class CategoryProfile:
    levels: frozenset[str | None] | None  # None once there are too many to list
    repeated: frozenset[str | None]  # Those that more than one row has, and missing
    nonzeros: int
    most: int  # levels
    alike: bool | None = None  # Whether two codes spell one value, as 1.1 and 1.10 do
    flaw: str = ""

    def merge(self, other: "CategoryProfile") -> "CategoryProfile":
        levels, repeated = None, frozenset[str | None]()
        if self.levels is not None and other.levels is not None:
            levels = self.levels | other.levels
            repeated = self.repeated | other.repeated | (self.levels & other.levels)
        return CategoryProfile(
            levels if levels is not None and len(levels) <= self.most else None,
            repeated,
            self.nonzeros + other.nonzeros,
            self.most,
            other.alike if self.alike is None else self.alike,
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
    sample: RowSample = field(default_factory=lambda: RowSample(0, 0.0))  # for knots
    categories: dict[str, CategoryProfile] = field(default_factory=dict)
    vectors: dict[str, VectorProfile] = field(default_factory=dict)
    gaps: frozenset[str] = frozenset()  # The numbers and vectors that have missing values
    samples: Sequence[RowSample] = ()  # by class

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
            self.gaps | other.gaps,
            [*map(RowSample.merge, self.samples, other.samples)],
        )


class ProfileBuilder:
    """`empty` has the samples to fill, and `unlisted` columns already have too many levels."""

    def __init__(
        self,
        reader: Reader,
        selection: Selection,
        max_levels: int,
        empty: Profile,
        unlisted: frozenset[str],
    ) -> None:
        self._reader, self._selection, self._unlisted = reader, selection, unlisted
        self._max_levels, self._empty, self._total = max_levels, empty, empty

    def add(self, chunk: Chunk) -> None:
        if not len(chunk := chunk.training):
            return
        batch, selection, empty, means = chunk.batch, self._selection, self._empty, None
        priority = self._reader.draw(chunk.position, "sample")
        sample = empty.sample.add(chunk, priority, ~chunk.held_out)
        samples = [s.add(chunk, priority, chunk.positive == k) for k, s in enumerate(empty.samples)]
        if selection.numbers:
            values = batch.numbers(selection.numbers)
            means = Means.of(values)
            if not np.isfinite(means.sums).all():
                batch.check_finite(selection.numbers, values)
        categories = {
            n: _category(batch, n, n in self._unlisted, self._max_levels)
            for n in selection.categories
        }
        vectors = {name: _vector(batch, name) for name in selection.vectors}
        gaps = frozenset(name for name, found in vectors.items() if found.gaps)
        if means:
            gaps |= {selection.numbers[k] for k in np.flatnonzero(means.counts < len(batch))}
        self._total = self._total.merge(
            Profile(len(batch), means, sample, categories, vectors, gaps, samples)
        )
        self._unlisted |= self._total.unlisted

    def finish(self) -> Profile:
        return self._total


def profile_of(
    chunks: Iterable[Chunk], reader: Reader, selection: Selection, max_levels: int
) -> Profile:
    builder = ProfileBuilder(reader, selection, max_levels, Profile(), frozenset())
    for chunk in chunks:
        builder.add(chunk)
    return builder.finish()


def _category(batch: Batch, name: str, unlisted: bool, most: int) -> CategoryProfile:
    _, flat = batch.flat(name)
    try:
        if unlisted:
            return CategoryProfile(None, frozenset(), len(flat), most)
        counts = pc.value_counts(
            flat.cast(pa.float32()) if pa.types.is_float16(flat.type) else flat
        )
        text = batch.text(name, counts.field("values"))
    except ColumnError:
        return CategoryProfile(None, frozenset(), 0, most, flaw="it holds bytes that are not text")
    alike = len(pc.unique(hash_text(text, by_value=True))) < len(pc.unique(hash_text(text)))
    if len(text) > most:
        return CategoryProfile(None, frozenset(), len(flat), most, alike)
    rows = dict(zip(text.to_pylist(), counts.field("counts").to_pylist(), strict=True))
    repeated = frozenset(level for level, count in rows.items() if count > 1 or level is None)
    return CategoryProfile(frozenset(rows), repeated, len(flat), most, alike)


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
