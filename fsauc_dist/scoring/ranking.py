"""Scoring every row on the workers, and ranking the scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import RECORD, Roc, records, roc
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.scan import Scan
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.scorer import Oddities
from fsauc_dist.scoring.segments import GROUPED_RECORD, Grouping, Segments
from fsauc_dist.scoring.sorting import open_sorter

TASK_ROWS = 2**22  # A partition with more is read again for the rest, so that results stay small.

BatchScorer = Callable[[Batch, Oddities], Array]


@dataclass(frozen=True)
class GivenScores:
    """Scores that are in a column already, on any scale."""

    column: str

    def __call__(self, batch: Batch, oddities: Oddities) -> Array:
        scores = batch.numbers([self.column])[0].astype(float)
        if np.isnan(scores).any():
            raise batch.error(self.column, "has missing values", "Give every row a score.")
        return np.nan_to_num(scores)  # Infinities become the extreme numbers.


@dataclass(frozen=True)
class Ranking:
    roc: Roc
    rows: int
    positives: int
    totals: Array  # each class's weight
    digests: dict[int, int]  # of computed partitions
    oddities: Oddities
    losses: Array | None  # The mean log loss and squared error, if the scores are log-odds
    segments: pd.DataFrame | None


@dataclass(frozen=True)
class _Scored:
    records: Array
    groups: tuple[pa.Array, Array] | None
    losses: Array
    oddities: Oddities
    digests: dict[int, int]
    more: bool


@dataclass
class _ScoredRows:
    score: BatchScorer
    grouping: Grouping | None
    skip: int
    parts: list[Array] = field(default_factory=list)
    groups: list[pa.Array] = field(default_factory=list)
    losses: Array = field(default_factory=lambda: np.zeros(2))
    oddities: Oddities = field(default_factory=Oddities)
    digests: dict[int, int] = field(default_factory=dict)
    seen: int = 0
    more: bool = False

    def add(self, chunk: Chunk) -> None:
        start, self.seen, self.digests = self.seen, self.seen + len(chunk), chunk.digests
        # A computed partition is in memory already, and its rows may come in another order.
        self.more = start >= self.skip + TASK_ROWS and not chunk.digests
        if start < self.skip or self.more:
            return
        scores = self.score(chunk.batch, self.oddities)
        self.parts.append(records(scores, chunk.positive, chunk.weight))
        if self.grouping:
            self.groups.append(self.grouping.read(chunk.batch))
        if not isinstance(self.score, GivenScores):
            wrong = np.where(chunk.positive, -scores, scores)
            self.losses += np.array([np.logaddexp(0, wrong), expit(wrong) ** 2]) @ chunk.weight

    def finish(self) -> _Scored:
        scored = np.concatenate([np.empty(0, RECORD), *self.parts])
        groups = self.grouping.encode(self.groups) if self.grouping else None
        return _Scored(scored, groups, self.losses, self.oddities, self.digests, self.more)


def rank(
    scan: Scan,
    place: str,
    reader: Reader,
    score: BatchScorer,
    max_fpr: float,
    grouping: Grouping | None = None,
) -> Ranking:
    digests, oddities, losses = {}, Oddities(), np.zeros(2)
    segments = Segments(grouping) if grouping else None
    with open_sorter(GROUPED_RECORD if segments else RECORD) as sorter:
        for found in _pieces(scan, reader, partial(_ScoredRows, score, grouping)):
            digests.update(found.digests)
            oddities, losses = oddities.merge(found.oddities), losses + found.losses
            if segments and found.groups:
                sorter.extend(segments.offer(found.records, *found.groups))
            else:
                sorter.add(found.records)
        if segments:
            sorter.extend(segments.flush())
        counts, totals = sorter.counts, sorter.totals
        if not counts.all():
            raise FsaucError(
                f"Label column {reader.label!r} in {place} has "
                f"{'only one class' if counts.any() else 'no rows'} of any weight. "
                "AUC needs rows of both classes: check the label and any filter."
            )

        def chunks() -> Iterator[Array]:
            for chunk in sorter.chunks():
                if segments:
                    segments.add(chunk)
                yield chunk

        curve = roc(chunks(), totals, max_fpr)
    return Ranking(
        curve,
        int(counts.sum()),
        int(counts[1]),
        totals,
        digests,
        oddities,
        None if isinstance(score, GivenScores) else losses / totals.sum(),
        segments.finish() if segments else None,
    )


def _pieces(scan: Scan, reader: Reader, start: Callable[[int], _ScoredRows]) -> Iterator[_Scored]:
    for part, found in zip(scan.partitions, scan.each(reader, start, 0), strict=True):
        yield found
        skip = 0
        while found.more:
            skip += TASK_ROWS
            (found,) = replace(scan, partitions=[part]).each(reader, start, skip)
            yield found
