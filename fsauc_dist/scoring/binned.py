"""New rows counted in the bins of a model's training data, for each segment."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.model.distributions import Bins, Gauges, bin_of
from fsauc_dist.model.scorer import Scorer
from fsauc_dist.scoring.grouping import Grouping
from fsauc_dist.terms.axis import Marks

ROWS, SCORES = ("rows",), ("scores",)
Key = tuple[str, ...]  # One of those; or a column, "missing" or "unseen"; or column, "bins", axis


@dataclass(frozen=True)
class Counts:
    """Without a grouping, all the rows are one segment."""

    values: Array  # (segments, all the bins)
    grouping: Grouping | None = None
    segments: pa.Table | None = None

    def merge(self, other: "Counts") -> "Counts":
        if self.grouping is None:
            return Counts(self.values + other.values)
        segments, places = self.grouping.number([self.segments, other.segments])
        values = np.pad(self.values, [(0, len(segments) - len(self.values)), (0, 0)])
        values[places[len(self.values) :]] += other.values
        return Counts(values, self.grouping, segments)


@dataclass(frozen=True)
class Binner:
    """As much as a worker needs."""

    scorer: Scorer
    stored: dict[str, Any]  # the training data's distributions
    grouping: Grouping | None
    batch_rows: int

    @property
    def columns(self) -> list[str]:
        keys = self.grouping.columns if self.grouping else []
        return list(dict.fromkeys([*self.scorer.encoding.columns, *keys]))

    @cached_property
    def gauges(self) -> Gauges:
        return Gauges(self.scorer.encoding)

    @cached_property
    def bins(self) -> dict[Key, Bins]:
        columns = self.stored["columns"]
        return {SCORES: self.stored["score"]} | {
            (a.column, "bins", a.name): columns[a.column]["bins"][a.name] for a in self.gauges.axes
        }

    @cached_property
    def spans(self) -> dict[Key, slice]:
        """Where each key's counts are, among all the bins."""
        widths = {key: len(bins["counts"]) for key, bins in self.bins.items()} | {ROWS: 1}
        widths |= {(c, w): 1 for c in self.scorer.encoding.columns for w in ("missing", "unseen")}
        stops = zip(widths.items(), accumulate(widths.values()), strict=True)
        return {key: slice(stop - width, stop) for (key, width), stop in stops}

    def count(self, partition: Partition) -> Counts:
        found = map(self._count, partition.batches(self.columns, self.batch_rows))
        return reduce(Counts.merge, found, self._zeros([])[0])

    def _zeros(self, batches: list[Batch]) -> tuple[Counts, Array]:
        """With a place for each segment of the batches, and each row's place."""
        segments, places = None, np.zeros(sum(map(len, batches)), int)
        if self.grouping:
            segments, places = self.grouping.number([*map(self.grouping.read, batches)])
        shape = 1 if segments is None else len(segments), max(s.stop for s in self.spans.values())
        return Counts(np.zeros(shape, int), self.grouping, segments), places

    def _count(self, batch: Batch) -> Counts:
        counts, places = self._zeros([batch])

        def add(key: Key, segments: Array, bins: Array | int = 0) -> None:
            own = counts.values[:, self.spans[key]]
            own += np.bincount(segments * own.shape[1] + bins, minlength=own.size).reshape(
                own.shape
            )

        marks: Marks = {}
        scores = self.scorer.scores(self.scorer.encoding.encode(batch, marks))
        add(ROWS, places)
        add(SCORES, places, bin_of(self.bins[SCORES], scores))
        for oddity, rows in (marks | self.scorer.unseen_hashes(batch)).items():
            add(oddity, places[rows])
        for axis, values in self.gauges.read(batch):
            key = axis.column, "bins", axis.name
            add(key, places, bin_of(self.bins[key], values))
        return counts
