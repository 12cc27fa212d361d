"""What is measured of the rows as they are read: moments and samples, as a mergeable result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.columns import Batch, is_missing
from fsauc_dist.data.reader import POSITION_BITS, Chunk, Reader, fingerprint
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.linear.moments import Moments, MomentsBuilder
from fsauc_dist.linear.problem import Problem
from fsauc_dist.terms.axis import Marks
from fsauc_dist.terms.encoding import Encoding, batch_rows
from fsauc_dist.training.archive import stored_as

MAX_ROWS = 100_000
MAX_BYTES = 48 * 2**20
Thresholds = dict[int, float]  # by class
REFERENCE_ROWS, UNLISTED_ROWS = 10_000, 200_000


@stored_as("Sample")
@dataclass(frozen=True)
class Sample:
    """Every row whose random priority is below `threshold`, in the order of the data."""

    rows: Rows
    weight: Array
    position: Array  # partition · 2^40 + row
    split_key: Array  # Rows with the same key stay on one side of any split.
    priority: Array
    threshold: float = 1.0

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def by_row(self) -> tuple[Array, Array, Array, Array]:
        return self.weight, self.position, self.split_key, self.priority

    def take(self, index: Array) -> "Sample":
        weight, position, key, priority = (array[index] for array in self.by_row)
        return Sample(self.rows.take(index), weight, position, key, priority, self.threshold)

    def thinned(self, most: int) -> "Sample":
        """A random subset of at most this many rows."""
        if len(self) <= most:
            return self
        return self.take(np.flatnonzero(self.priority < np.partition(self.priority, most)[most]))


@stored_as("Reservoir")
@dataclass(frozen=True)
class Reservoir:
    """Candidates for a sample. Rows are copied only when the candidates are twice too many.

    `threshold` only falls as rows arrive, so a reader may skip rows above any value that it has
    had, and the finished sample is the same.
    """

    parts: Sequence[Sample] = ()
    threshold: float = 1.0
    share: float = 1.0  # of the limits on rows and bytes

    def offered(self, rows: Sample, index: Array) -> "Reservoir":
        """With those of rows[index] that may still enter."""
        entering = rows.take(index[rows.priority[index] < self.threshold])
        return self.merge(Reservoir((entering,), self.threshold))

    def merge(self, other: "Reservoir") -> "Reservoir":
        parts = (*self.parts, *other.parts)
        threshold, share = min(self.threshold, other.threshold), min(self.share, other.share)
        merged = Reservoir(parts, threshold, share)
        size = sum(p.rows.dense.nbytes + 12 * p.rows.sparse.nnz for p in parts)
        fullness = max(sum(map(len, parts)) / MAX_ROWS, size / MAX_BYTES) / share
        return merged.joined() if fullness > 2 or len(parts) > 256 else merged

    def joined(self) -> "Reservoir":
        sample = self.finish()
        return Reservoir((sample,), sample.threshold, self.share)

    def finish(self) -> Sample:
        priority = np.concatenate([part.priority for part in self.parts])
        size = np.concatenate([part.rows.row_bytes() for part in self.parts])
        threshold, rows, room = self.threshold, int(MAX_ROWS * self.share), MAX_BYTES * self.share
        if len(priority) > rows:
            threshold = min(threshold, np.partition(priority, rows)[rows])
        if size[priority < threshold].sum() > room:
            order = np.argsort(priority)
            fitting = np.searchsorted(np.cumsum(size[order]), room, side="right")
            threshold = priority[order[fitting]]
        kept = [part.take(np.flatnonzero(part.priority < threshold)) for part in self.parts]
        if len(kept) == 1:
            return replace(kept[0], threshold=float(threshold))
        by_row = zip(*(part.by_row for part in kept), strict=True)
        weight, position, key, priority = map(np.concatenate, by_row)
        joined = Rows.concatenate([part.rows for part in kept])
        return Sample(joined, weight, position, key, priority, float(threshold))


class TooFewRows(FsaucError):
    """A split of the rows has left one side without a class."""


@stored_as("Measures")
@dataclass(frozen=True)
class Measures:
    """What to measure, and of which terms."""

    encoding: Encoding
    columns: list[str]  # All that were selected, with or without terms
    all_dense: bool  # Narrow data is made dense, so that its moments give the exact solution.
    full: bool  # Whether to keep the dense terms' whole covariance
    folds: int
    sample_share: float
    reference_rate: float
    held_out: list[RowSample]  # by class, and empty: they give the limits
    empty: Sequence[str] = ()  # Columns in which the pilot found no values
    complete: bool = True  # Whether the pilot saw every row, so that none can surprise it

    def rows(self, batch: Batch, marks: Marks | None = None) -> Rows:
        rows = self.encoding.encode(batch, marks)
        return rows.all_dense() if self.all_dense else rows

    def thresholds(self, counts: Array) -> Thresholds:
        """Ones that all but surely leave the samples full, given the rows of each class."""
        dense = self.encoding.terms if self.all_dense else self.encoding.dense_terms
        most = min(MAX_ROWS, MAX_BYTES / max(4 * dense, 1))
        rows = 1.1 * most * self.sample_share + 200
        return {k: min(rows / max(int(counts[k]), 1), 1.0) for k in (0, 1)}

    def reader(self, reader: Reader) -> Reader:
        """These rows are so quick to measure that they need longer batches to hide Python."""
        rows = batch_rows(self.encoding.terms if self.all_dense else self.encoding.width)
        return replace(reader, features=self.columns, batch_rows=2 * rows)


@stored_as("Statistics")
@dataclass
class Statistics:
    reference: RowSample  # A few thousand raw rows
    held_out: list[RowSample]  # by class
    unlisted: RowSample  # Rows with a level or a gap that has no term
    moments: dict[tuple[int, int], Moments] = field(default_factory=dict)  # by class and fold
    samples: dict[int, Reservoir] = field(default_factory=dict)  # by class
    digests: dict[int, int] = field(default_factory=dict)  # of computed partitions
    counts: dict[int, Array] = field(default_factory=dict)  # of their training rows, by class
    filled: Sequence[str] = ()  # Those of the empty columns that have turned out to have values
    fingerprint: int = 0

    def merge(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.reference.merge(other.reference),
            [*map(RowSample.merge, self.held_out, other.held_out)],
            self.unlisted.merge(other.unlisted),
            _combine(self.moments, other.moments, Moments.merge),
            _combine(self.samples, other.samples, Reservoir.merge),
            self.digests | other.digests,
            _combine(self.counts, other.counts, np.add),
            sorted({*self.filled, *other.filled}),
            (self.fingerprint + other.fingerprint) % 2**63,
        )

    def lacking(self, most_unlisted: float) -> str:
        """Why the terms that these rows were encoded with do not suit them, or else nothing."""
        if self.filled:
            return f"The pilot found no values in {listing(self.filled)}"
        many = self.unlisted.offered > most_unlisted
        return "Many rows have levels or gaps that the pilot lacked" if many else ""

    def thresholds(self) -> Thresholds:
        return {key: reservoir.threshold for key, reservoir in self.samples.items()}

    def by_fold(self, folds: int) -> list[tuple[Moments, Moments]]:
        if len(self.moments) < 2 * folds:
            raise TooFewRows(
                "A class has too few rows or groups of non-zero weight for every fold of "
                "l2='cv'. Add rows of the rarer class, or split the data less."
            )
        return [(self.moments[0, k], self.moments[1, k]) for k in range(folds)]

    def problem(self, measures: Measures) -> Problem:
        encoding, by_class = measures.encoding, zip(*self.by_fold(measures.folds), strict=True)
        negative, positive = (reduce(Moments.merge, parts) for parts in by_class)
        sparse_terms = 0 if measures.all_dense else encoding.sparse_terms
        return Problem(negative, positive, encoding.measurements, sparse_terms, encoding.chained())

    def validation(self) -> list[Chunk]:
        if not all(self.held_out):
            raise TooFewRows("The validation rows do not have both classes. Hold out more rows.")
        samples = [rows.finish() for rows in self.held_out]  # Each stands for all of its class.
        return [replace(c, weight=c.weight / own.rate) for own in samples for c in own.chunks]


def _combine(a: dict[Any, Any], b: dict[Any, Any], merge: Callable[[Any, Any], Any]) -> Any:
    return a | {key: merge(a[key], value) if key in a else value for key, value in b.items()}


class StatisticsBuilder:
    """`thresholds` are the samples' so far. They only save copying rows."""

    def __init__(self, reader: Reader, measures: Measures, thresholds: Thresholds) -> None:
        self._reader, self._measures, self._thresholds = reader, measures, thresholds
        self._moments: dict[tuple[int, int], MomentsBuilder] = {}
        reference = RowSample(REFERENCE_ROWS, measures.reference_rate)
        self._total = Statistics(reference, [*measures.held_out], RowSample(UNLISTED_ROWS))

    def add(self, chunk: Chunk) -> Rows:
        """Also returns the chunk's encoded rows."""
        measures, total = self._measures, self._total
        marks: Marks = {}
        rows = measures.rows(chunk.batch, marks)
        priority = self._reader.draw(chunk.position, "sample")
        self._watch(chunk, marks, priority)
        training = Sample(rows, chunk.weight, chunk.position, chunk.split_key, priority)
        positive, held = chunk.positive, chunk.held_out
        if held.any():
            for cls in 0, 1:
                total.held_out[cls] = total.held_out[cls].add(
                    chunk, priority, held & (positive == cls)
                )
            training, positive = training.take(np.flatnonzero(~held)), positive[~held]
        for cls, members in enumerate(map(np.flatnonzero, (~positive, positive))):
            if len(members):
                empty = Reservoir((), self._thresholds.get(cls, 1.0), measures.sample_share)
                total.samples[cls] = total.samples.get(cls, empty).offered(training, members)
                self._add_moments(training, cls, members)
        return rows

    def _add_moments(self, sample: Sample, cls: int, members: Array) -> None:
        folds, parts = self._measures.folds, [members]
        if folds > 1:
            fold = (self._reader.draw(sample.split_key[members], "fold") * folds).astype(int)
            parts = [members[fold == k] for k in range(folds)]
        for k, part in enumerate(parts):
            if len(part):
                if (cls, k) not in self._moments:
                    terms = sample.rows.sparse.shape[1]
                    self._moments[cls, k] = MomentsBuilder(terms, self._measures.full)
                self._moments[cls, k].add(sample.rows, part, sample.weight)

    def _watch(self, chunk: Chunk, marks: Marks, priority: Array) -> None:
        total, training, measures = self._total, ~chunk.held_out, self._measures
        total.fingerprint += fingerprint(chunk.batch, chunk.positive, measures.columns)
        total.fingerprint %= 2**63
        total.reference = total.reference.add(chunk, priority, training)
        gapless = measures.encoding.without_missing
        if odd := [rows for (n, what), rows in marks.items() if what == "unseen" or n in gapless]:
            total.unlisted = total.unlisted.add(chunk, priority, np.any(odd, axis=0) & training)
        filled = [n for n in measures.empty if (training & ~is_missing(chunk.batch.table[n])).any()]
        total.filled = sorted({*total.filled, *filled})
        if chunk.digests:
            total.digests |= chunk.digests
            partition = int(chunk.position[0]) >> POSITION_BITS
            rows = np.bincount(chunk.positive[training], minlength=2)
            total.counts[partition] = total.counts.get(partition, 0) + rows

    def finish(self) -> Statistics:
        """In few pieces, which are much quicker to send."""
        total = self._total
        return replace(
            total,
            reference=total.reference.finish(),
            held_out=[rows.finish() for rows in total.held_out],
            unlisted=total.unlisted.finish(),
            moments={key: part.finish() for key, part in self._moments.items()},
            samples={key: part.joined() for key, part in total.samples.items()},
        )
