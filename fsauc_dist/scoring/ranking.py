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
from fsauc_dist.model.scorer import Oddities, Scale, Scorer
from fsauc_dist.scoring.cutoffs import Cutoffs
from fsauc_dist.scoring.grouping import Grouping
from fsauc_dist.scoring.segments import Segments
from fsauc_dist.scoring.sorting import Sorter

TASK_ROWS = 2**22  # A partition with more is read again for the rest, so that results stay small.


@dataclass(frozen=True)
class GivenScores:
    """Scores that are in a column already, on any scale."""

    column: str
    scale = Scale()

    def __call__(self, batch: Batch, oddities: Oddities) -> Array:
        scores = batch.numbers([self.column])[0].astype(float)
        if np.isnan(scores).any():
            raise batch.error(self.column, "has missing values", "Give every row a score.")
        return np.nan_to_num(scores)  # Infinities become the extreme numbers.


BatchScorer = Scorer | GivenScores


@dataclass(frozen=True)
class Recipe:
    """What each row's record holds."""

    score: BatchScorer
    grouping: Grouping | None = None
    amount: str | None = None  # A column. A record has its weighted value, if the row is positive.

    @property
    def probabilities(self) -> bool:
        """Whether the scores are log-odds."""
        return not isinstance(self.score, GivenScores)

    @property
    def dtype(self) -> np.dtype:
        more = [("amount", "f8")] * bool(self.amount) + [("segment", "i4")] * bool(self.grouping)
        return np.dtype([*RECORD.descr, *more])


@dataclass
class Tally:
    """What is summed over the rows as they are scored."""

    losses: Array = field(default_factory=lambda: np.zeros(2))  # log loss and squared error
    amount: float = 0.0
    oddities: Oddities = field(default_factory=Oddities)
    digests: dict[int, int] = field(default_factory=dict)  # of computed partitions

    def add(self, other: "Tally") -> None:
        self.losses, self.amount = self.losses + other.losses, self.amount + other.amount
        self.oddities = self.oddities.merge(other.oddities)
        self.digests.update(other.digests)


@dataclass(frozen=True)
class Ranking:
    """Every row's record, in order."""

    sorter: Sorter
    probabilities: bool
    amount: float | None  # of all the positives
    scale: Scale  # of the model or card that gave the scores

    def cutoffs(self, shares: Array) -> pd.DataFrame:
        found, chunks = Cutoffs(shares, self.sorter.totals, self.amount), self.sorter.chunks()
        while not found.done and (chunk := next(chunks, None)) is not None:
            found.add(chunk)
        table = found.finish(self.probabilities)
        if self.scale.output == "points":
            table.insert(2, "points", self.scale.from_log_odds(table["threshold"].to_numpy()))
        return table


@dataclass(frozen=True)
class Ranked:
    ranking: Ranking
    roc: Roc
    tally: Tally
    segments: pd.DataFrame | None


@dataclass(frozen=True)
class _Scored:
    records: Array
    segments: pa.Table | None  # that the records are numbered among
    tally: Tally
    more: bool


@dataclass
class _ScoredRows:
    recipe: Recipe
    skip: int
    parts: list[Array] = field(default_factory=list)
    segments: list[pa.Table] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    seen: int = 0
    more: bool = False

    def add(self, chunk: Chunk) -> None:
        recipe, tally = self.recipe, self.tally
        start, self.seen, tally.digests = self.seen, self.seen + len(chunk), chunk.digests
        # A computed partition is in memory already, and its rows may come in another order.
        self.more = start >= self.skip + TASK_ROWS and not chunk.digests
        if start < self.skip or self.more:
            return
        scores = recipe.score(chunk.batch, tally.oddities)
        self.parts.append(scored := records(scores, chunk.positive, chunk.weight, recipe.dtype))
        if recipe.grouping:
            self.segments.append(recipe.grouping.read(chunk.batch))
        if recipe.amount:
            scored["amount"] = _amounts(chunk, recipe.amount)
            tally.amount += float(scored["amount"].sum())
        if recipe.probabilities:
            wrong = np.where(chunk.positive, -scores, scores)
            tally.losses += np.array([np.logaddexp(0, wrong), expit(wrong) ** 2]) @ chunk.weight

    def finish(self) -> _Scored:
        scored, distinct = np.concatenate([np.empty(0, self.recipe.dtype), *self.parts]), None
        if self.recipe.grouping:
            distinct, scored["segment"] = self.recipe.grouping.number(self.segments)
        return _Scored(scored, distinct, self.tally, self.more)


def _amounts(chunk: Chunk, column: str) -> Array:
    amounts = np.where(chunk.positive, chunk.batch.numbers([column])[0], 0)
    if np.isinf(amounts).any():
        raise chunk.batch.error(
            column, "has infinite amounts", "Correct them, or leave them blank."
        )
    return np.nan_to_num(amounts) * chunk.weight


def rank(scan: Scan, place: str, reader: Reader, recipe: Recipe, max_fpr: float) -> Ranked:
    tally, segments = Tally(), Segments(recipe.grouping) if recipe.grouping else None

    def unsorted() -> Iterator[Array]:
        for found in _pieces(scan, reader, partial(_ScoredRows, recipe)):
            tally.add(found.tally)
            yield from (
                segments.offer(found.records, found.segments) if segments else [found.records]
            )
        yield from segments.flush() if segments else []

    def in_order() -> Iterator[Array]:
        for chunk in sorter.chunks():
            if segments:
                segments.add(chunk)
            yield chunk

    sorter = Sorter(recipe.dtype, unsorted())
    if not sorter.counts.all():
        raise FsaucError(
            f"Label column {reader.label!r} in {place} has "
            f"{'only one class' if sorter.counts.any() else 'no rows'} of any weight. "
            "AUC needs rows of both classes: check the label and any filter."
        )
    curve = roc(in_order(), sorter.totals, max_fpr)
    ranking = Ranking(
        sorter, recipe.probabilities, tally.amount if recipe.amount else None, recipe.score.scale
    )
    return Ranked(
        ranking, curve, tally, segments.finish(recipe.probabilities) if segments else None
    )


def _pieces(scan: Scan, reader: Reader, start: Callable[[int], _ScoredRows]) -> Iterator[_Scored]:
    for part, found in zip(scan.partitions, scan.each(reader, start, 0), strict=True):
        yield found
        skip = 0
        while found.more:
            skip += TASK_ROWS
            (found,) = replace(scan, partitions=[part]).each(reader, start, skip)
            yield found
