"""What is measured of the rows as they are read, as a mergeable result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from fsauc_dist.core import sample
from fsauc_dist.core.jit import Array
from fsauc_dist.core.moments import Moments, MomentsBuilder
from fsauc_dist.core.outliers import clipped
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.rows import Rows
from fsauc_dist.core.sample import Reservoir, Sample
from fsauc_dist.data.columns import Batch, is_missing
from fsauc_dist.data.reader import POSITION_BITS, Chunk, Reader
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.errors import FsaucError
from fsauc_dist.terms.axis import Marks
from fsauc_dist.terms.encoding import Encoding, batch_rows

Thresholds = dict[tuple[int, bool], float]
REFERENCE_ROWS, STRANGER_ROWS = 10_000, 200_000


@dataclass(frozen=True)
class Measures:
    """What to measure, and of which terms."""

    encoding: Encoding
    all_dense: bool = False  # Narrow data is made dense, so that all of it can be whitened.
    full: bool = False  # Whether to keep the dense terms' whole covariance
    folds: int = 1  # With none, rows are located for the table kernel, and have no moments.
    sample_share: float = 1.0
    reference_rate: float = 1.0
    empty: Sequence[str] = ()  # Columns in which the pilot found no values
    complete: bool = True  # Whether the pilot saw every row, so that none can surprise it
    gapless: Sequence[str] = ()  # Curves whose cell for a missing value had no rows in the pilot
    bounds: Array | None = None  # at which the measured terms are clipped

    def rows(self, batch: Batch, marks: Marks | None = None) -> Rows:
        marks = {} if marks is None else marks
        rows = (self.encoding.encode if self.folds else self.encoding.locate)(batch, marks)
        rows = rows if self.bounds is None else clipped(rows, self.bounds)
        return rows.all_dense() if self.all_dense else rows

    def thresholds(self, counts: Array) -> Thresholds:
        """Ones that all but surely leave the samples full, given the rows of each class."""
        rows = 1.1 * sample.MAX_ROWS * self.sample_share + 200
        return {(k, False): min(rows / max(int(counts[k]), 1), 1.0) for k in (0, 1)}

    def reader(self, reader: Reader) -> Reader:
        encoding = self.encoding
        width = encoding.terms if self.all_dense else encoding.width
        width = width if self.folds else encoding.dense_terms + len(encoding.tables)
        features = [*encoding.columns, *self.empty]
        return replace(reader, features=features, batch_rows=batch_rows(width))


@dataclass
class Statistics:
    moments: dict[tuple[int, int], Moments] = field(default_factory=dict)  # by class and fold
    samples: dict[tuple[int, bool], Reservoir] = field(default_factory=dict)  # …and if held out
    digests: dict[int, int] = field(default_factory=dict)  # of computed partitions
    counts: dict[int, Array] = field(default_factory=dict)  # of their training rows, by class
    reference: RowSample = field(default_factory=lambda: RowSample(REFERENCE_ROWS))
    strangers: RowSample = field(default_factory=lambda: RowSample(STRANGER_ROWS))
    filled: Sequence[str] = ()  # Those of the empty columns that have turned out to have values

    def merge(self, other: "Statistics") -> "Statistics":
        return Statistics(
            _combine(self.moments, other.moments, Moments.merge),
            _combine(self.samples, other.samples, Reservoir.merge),
            self.digests | other.digests,
            _combine(self.counts, other.counts, np.add),
            self.reference.merge(other.reference),
            self.strangers.merge(other.strangers),
            sorted({*self.filled, *other.filled}),
        )

    def thresholds(self) -> Thresholds:
        return {key: reservoir.threshold for key, reservoir in self.samples.items()}

    def by_fold(self, folds: int) -> list[tuple[Moments, Moments]]:
        if len(self.moments) < 2 * folds:
            raise FsaucError(
                "A class has too few rows or groups of non-zero weight for every fold of "
                "l2='cv'. Add rows of the rarer class, or split the data less."
            )
        return [(self.moments[0, k], self.moments[1, k]) for k in range(folds)]

    def problem(self, measures: Measures) -> Problem:
        encoding, by_class = measures.encoding, zip(*self.by_fold(measures.folds), strict=True)
        negative, positive = (reduce(Moments.merge, parts) for parts in by_class)
        sparse_terms = 0 if measures.all_dense else encoding.sparse_terms
        return Problem(negative, positive, encoding.measurements, sparse_terms, encoding.chained())

    def class_samples(self, held_out: bool) -> list[Sample]:
        if any((k, held_out) not in self.samples for k in (0, 1)):
            raise FsaucError("The validation rows do not have both classes. Hold out more rows.")
        return [self.samples[k, held_out].finish() for k in (0, 1)]


def _combine(a: dict[Any, Any], b: dict[Any, Any], merge: Callable[[Any, Any], Any]) -> Any:
    return a | {key: merge(a[key], value) if key in a else value for key, value in b.items()}


class StatisticsBuilder:
    """`thresholds` are the samples' so far. They only save copying rows."""

    def __init__(self, reader: Reader, measures: Measures, thresholds: Thresholds) -> None:
        self._reader, self._measures, self._thresholds = reader, measures, thresholds
        self._moments: dict[tuple[int, int], MomentsBuilder] = {}
        self._total = Statistics(reference=RowSample(REFERENCE_ROWS, measures.reference_rate))

    def add(self, chunk: Chunk) -> None:
        self.measured(chunk)

    def measured(self, chunk: Chunk) -> Rows:
        """Add the chunk, and return its encoded rows."""
        reader, measures, total = self._reader, self._measures, self._total
        marks: Marks = {}
        rows, priority = measures.rows(chunk.batch, marks), reader.draw(chunk.position, "sample")
        self._watch(chunk, marks, priority)
        everything = Sample(rows, chunk.weight, chunk.position, chunk.split_key, priority)
        for held_out in [False] * bool(measures.folds) + [True] * bool(reader.holdout):
            for cls in 0, 1:
                members = np.flatnonzero((chunk.positive == cls) & (chunk.held_out == held_out))
                if len(members):
                    key, share = (cls, held_out), 1 if held_out else measures.sample_share
                    known = total.samples.get(
                        key, Reservoir((), self._thresholds.get(key, 1.0), share)
                    )
                    total.samples[key] = known.offered(everything, members)
                if len(members) and not held_out:
                    self._add_moments(chunk, rows, cls, members)
        return rows

    def _add_moments(self, chunk: Chunk, rows: Rows, cls: int, members: Array) -> None:
        folds, parts = self._measures.folds, [members]
        if folds > 1:
            fold = (self._reader.draw(chunk.split_key[members], "fold") * folds).astype(int)
            parts = [members[fold == k] for k in range(folds)]
        for k, part in enumerate(parts):
            if len(part):
                if (cls, k) not in self._moments:
                    self._moments[cls, k] = MomentsBuilder(
                        rows.sparse.shape[1], self._measures.full
                    )
                self._moments[cls, k].add(rows, part, chunk.weight)

    def _watch(self, chunk: Chunk, marks: Marks, priority: Array) -> None:
        total, training, encoding = self._total, ~chunk.held_out, self._measures.encoding
        total.reference = total.reference.add(chunk, priority, training)
        gapless = encoding.without_missing.union(self._measures.gapless)
        unlearnt = [rows for (n, what), rows in marks.items() if what == "unseen" or n in gapless]
        if unlearnt:
            total.strangers = total.strangers.add(
                chunk, priority, np.any(unlearnt, axis=0) & training
            )
        filled = [
            n for n in self._measures.empty if (training & ~is_missing(chunk.batch.table[n])).any()
        ]
        total.filled = sorted({*total.filled, *filled})
        if chunk.digests:
            total.digests |= chunk.digests
            partition = int(chunk.position[0]) >> POSITION_BITS
            rows = np.bincount(chunk.positive[training], minlength=2)
            total.counts[partition] = total.counts.get(partition, 0) + rows

    def class_sums(self, terms: int) -> Array:
        """(2, terms + 1): each class's Σ weight·x over the dense terms so far, and its Σ weight."""
        sums = np.zeros((2, terms + 1))
        for (cls, _), builder in self._moments.items():
            sums[cls] += builder.dense.weight * np.r_[builder.dense.mean, 1]
        return sums

    def finish(self) -> Statistics:
        """In few pieces, which are much quicker to send."""
        total = self._total
        total.moments.update({key: part.finish() for key, part in self._moments.items()})
        total.samples.update({key: part.joined() for key, part in total.samples.items()})
        return replace(
            total, reference=total.reference.finish(), strangers=total.strangers.finish()
        )
