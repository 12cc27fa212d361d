"""Levels, gaps, vector sizes and quantiles, as a mergeable result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.levels import LevelCounts, count_levels
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.data.selection import Selection

MAX_DENSE_VECTOR = 2**16


@dataclass(frozen=True)
class Means:
    """By column, over the values that are not missing."""

    counts: Array
    sums: Array
    owners: Array  # (2, columns): the least and the greatest key of those rows' owners

    @classmethod
    def of(cls, values: Array, keys: Array) -> "Means":
        """`values` is (columns, rows), and `keys` has each row's owner."""
        counts, owners = np.full(len(values), len(keys)), np.tile(_ends(keys), len(values))
        with np.errstate(all="ignore"):
            sums = values.sum(axis=1, dtype=float)
            for k in np.flatnonzero(np.isnan(sums)):
                present = ~np.isnan(values[k])
                counts[k], sums[k] = present.sum(), np.nansum(values[k], dtype=float)
                owners[:, k : k + 1] = _ends(keys[present])
        return cls(counts, sums, owners)

    def merge(self, other: "Means") -> "Means":
        both = np.array([self.owners, other.owners])
        owners = np.array([both[:, 0].min(axis=0), both[:, 1].max(axis=0)])
        return Means(self.counts + other.counts, self.sums + other.sums, owners)

    def values(self) -> Array:
        return self.sums / np.maximum(self.counts, 1)

    @property
    def shared(self) -> Array:
        """Whether two owners have a value, without which the mean is one owner's own."""
        return self.owners[0] < self.owners[1]


def _ends(keys: Array) -> Array:
    return np.array([[keys.min(initial=2**64 - 1)], [keys.max(initial=0)]], np.uint64)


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
    categories: dict[str, LevelCounts] = field(default_factory=dict)
    vectors: dict[str, VectorProfile] = field(default_factory=dict)
    gaps: frozenset[str] = frozenset()  # The numbers and vectors that have missing values
    samples: Sequence[RowSample] = ()  # by class

    @property
    def unlisted(self) -> frozenset[str]:
        """The categories that have too many levels to list. Their levels are counted no further."""
        return frozenset(name for name, found in self.categories.items() if len(found) > found.most)

    def merge(self, other: "Profile") -> "Profile":
        if not (self.rows and other.rows):
            return self if self.rows else other
        return Profile(
            self.rows + other.rows,
            self.numbers and other.numbers and self.numbers.merge(other.numbers),
            self.sample.merge(other.sample),
            {name: _merged(one, other.categories[name]) for name, one in self.categories.items()},
            {name: one.merge(other.vectors[name]) for name, one in self.vectors.items()},
            self.gaps | other.gaps,
            [*map(RowSample.merge, self.samples, other.samples)],
        )


class ProfileBuilder:
    """`empty` has the samples to fill."""

    def __init__(self, reader: Reader, selection: Selection, max_levels: int, empty: Profile):
        self._reader, self._selection, self._max_levels = reader, selection, max_levels
        self._empty = self._total = empty

    def add(self, chunk: Chunk) -> None:
        if not len(chunk := chunk.training):
            return
        batch, selection, empty, means = chunk.batch, self._selection, self._empty, None
        priority = self._reader.draw(chunk.position, "sample")
        sample = empty.sample.add(chunk, priority, ~chunk.held_out)
        samples = [s.add(chunk, priority, chunk.positive == k) for k, s in enumerate(empty.samples)]
        if selection.numbers:
            values = batch.numbers(selection.numbers)
            means = Means.of(values, chunk.split_key)
            if not np.isfinite(means.sums).all():
                batch.check_finite(selection.numbers, values)
        counted = [name for name in selection.categories if name not in self._total.unlisted]
        found = count_levels(chunk, counted, self._reader, self._max_levels)
        categories = {
            name: found.get(name, LevelCounts(0, values=len(batch.flat(name)[1])))
            for name in selection.categories
        }
        vectors = {name: _vector(chunk, name) for name in selection.vectors}
        gaps = frozenset(name for name, found in vectors.items() if found.gaps)
        if means:
            gaps |= {selection.numbers[k] for k in np.flatnonzero(means.counts < len(batch))}
        self._total = self._total.merge(
            Profile(len(batch), means, sample, categories, vectors, gaps, samples)
        )

    def finish(self) -> Profile:
        return self._total


def profile_of(
    chunks: Iterable[Chunk], reader: Reader, selection: Selection, max_levels: int
) -> Profile:
    builder = ProfileBuilder(reader, selection, max_levels, Profile())
    for chunk in chunks:
        builder.add(chunk)
    return builder.finish()


def _merged(first: LevelCounts, later: LevelCounts) -> LevelCounts:
    """The first counts to pass the limit stay, so it does not matter when counting stopped."""
    if len(first) > first.most:
        return replace(first, values=first.values + later.values)
    return first.merge(later)


def _vector(chunk: Chunk, name: str) -> VectorProfile:
    vectors = chunk.batch.vectors(name)
    sizes = [int(size) for size in np.unique(vectors.sizes[~vectors.absent])]
    means = None
    if len(sizes) == 1 and 0 < sizes[0] <= MAX_DENSE_VECTOR:
        matrix = vectors.csr(sizes[0])
        missing = np.bincount(matrix.indices[np.isnan(matrix.data)], minlength=sizes[0])
        sums = np.bincount(matrix.indices, np.nan_to_num(matrix.data), sizes[0])
        owners = np.tile(_ends(chunk.split_key[~vectors.absent]), sizes[0])
        means = Means(np.count_nonzero(~vectors.absent) - missing, sums, owners)
    nonzeros = int(np.count_nonzero(vectors.values))
    return VectorProfile((*sizes[:1], *sizes[1:][-1:]), nonzeros, bool(vectors.gaps().any()), means)
