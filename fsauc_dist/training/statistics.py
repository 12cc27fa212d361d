"""Each class's moments and a bounded sample of its rows, as a mergeable result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from fsauc_dist.core.moments import Moments, MomentsBuilder
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.rows import Rows
from fsauc_dist.core.sample import Reservoir, Sample
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.errors import FsaucError
from fsauc_dist.terms.encoding import Encoding

Thresholds = dict[tuple[int, bool], float]


@dataclass(frozen=True)
class Measures:
    """What to measure, and of which terms."""

    encoding: Encoding
    all_dense: bool  # Narrow data is made dense, so that all of it can be whitened.
    full: bool = False  # Whether to keep the dense terms' whole covariance
    folds: int = 1
    sample_share: float = 1.0

    def rows(self, batch: Batch) -> Rows:
        rows = self.encoding.encode(batch)
        return rows.all_dense() if self.all_dense else rows

    @property
    def width(self) -> float:
        return self.encoding.terms if self.all_dense else self.encoding.width


@dataclass(frozen=True)
class Statistics:
    moments: dict[tuple[int, int], Moments] = field(default_factory=dict)  # by class and fold
    samples: dict[tuple[int, bool], Reservoir] = field(default_factory=dict)  # …and if held out
    digests: dict[int, int] = field(default_factory=dict)  # of computed partitions

    def merge(self, other: "Statistics") -> "Statistics":
        return Statistics(
            _combine(self.moments, other.moments, Moments.merge),
            _combine(self.samples, other.samples, Reservoir.merge),
            self.digests | other.digests,
        )

    def thresholds(self) -> Thresholds:
        return {key: reservoir.threshold for key, reservoir in self.samples.items()}

    def by_fold(self, folds: int) -> list[tuple[Moments, Moments]]:
        if len(self.moments) < 2 * folds:
            raise FsaucError(
                "A class has too few rows or groups of non-zero weight for "
                f"{'every fold of l2=cv' if folds > 1 else 'training'}. "
                "Add rows of the rarer class, or split the data less."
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
        self._total = Statistics()

    def add(self, chunk: Chunk) -> None:
        reader, measures, samples = self._reader, self._measures, self._total.samples
        rows = measures.rows(chunk.batch)
        self._total.digests.update(chunk.digests)
        for key in (0, False), (1, False), (0, True), (1, True):
            cls, held_out = key
            members = np.flatnonzero((chunk.positive == cls) & (chunk.held_out == held_out))
            if not len(members):
                continue
            share = 1 if held_out else measures.sample_share
            known = samples.get(key, Reservoir((), self._thresholds.get(key, 1.0), share))
            samples[key] = known.merge(reader.sample(chunk, rows, members, known.threshold))
            fold = (reader.draw(chunk.split_key[members], "fold") * measures.folds).astype(int)
            for k in range(0 if held_out else measures.folds):
                if len(part := members[fold == k]):
                    if (cls, k) not in self._moments:
                        self._moments[cls, k] = MomentsBuilder(rows.sparse.shape[1], measures.full)
                    self._moments[cls, k].add(rows, part, chunk.weight)

    def finish(self) -> Statistics:
        self._total.moments.update({key: part.finish() for key, part in self._moments.items()})
        return self._total
