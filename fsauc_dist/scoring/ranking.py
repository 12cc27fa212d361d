"""Scoring every row on the workers, and ranking the scores."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import RECORD, Roc, records, roc
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.scan import Scan
from fsauc_dist.errors import FsaucError
from fsauc_dist.scoring.sorting import open_sorter

TASK_ROWS = 2**22  # A partition with more is read again for the rest, so that results stay small.

BatchScorer = Callable[[Batch], Array]


@dataclass(frozen=True)
class Ranking:
    roc: Roc
    rows: int
    positives: int
    totals: Array  # each class's weight
    digests: dict[int, int]  # of computed partitions


@dataclass
class _ScoredRows:
    score: BatchScorer
    skip: int
    parts: list[Array] = field(default_factory=list)
    digests: dict[int, int] = field(default_factory=dict)
    seen: int = 0
    more: bool = False

    def add(self, chunk: Chunk) -> None:
        start, self.seen, self.digests = self.seen, self.seen + len(chunk), chunk.digests
        # A computed partition is in memory already, and its rows may come in another order.
        self.more = start >= self.skip + TASK_ROWS and not chunk.digests
        if start >= self.skip and not self.more:
            self.parts.append(records(self.score(chunk.batch), chunk.positive, chunk.weight))

    def finish(self) -> tuple[Array, dict[int, int], bool]:
        return np.concatenate([np.empty(0, RECORD), *self.parts]), self.digests, self.more


def rank(scan: Scan, place: str, reader: Reader, score: BatchScorer, max_fpr: float) -> Ranking:
    start, digests = partial(_ScoredRows, score), {}
    with open_sorter() as sorter:
        for part, result in zip(scan.partitions, scan.each(reader, start, 0), strict=True):
            (scored, found, more), skip = result, 0
            digests.update(found)
            sorter.add(scored)
            while more:
                skip += TASK_ROWS
                ((scored, _, more),) = replace(scan, partitions=[part]).each(reader, start, skip)
                sorter.add(scored)
        counts, totals = sorter.counts, sorter.totals
        if not counts.all():
            raise FsaucError(
                f"Label column {reader.label!r} in {place} has "
                f"{'only one class' if counts.any() else 'no rows'} of any weight. "
                "AUC needs rows of both classes: check the label and any filter."
            )
        curve = roc(sorter.chunks(), totals, max_fpr)
        return Ranking(curve, int(counts.sum()), int(counts[1]), totals, digests)
