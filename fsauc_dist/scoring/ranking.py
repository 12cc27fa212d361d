"""Scoring every row on the workers, and ranking the scores."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import RECORD, Roc, records, roc
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Chunk, Reader, Scan
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.scorer import Oddities, Scale, Scorer
from fsauc_dist.scoring.grouping import Grouping
from fsauc_dist.scoring.segments import Segments
from fsauc_dist.scoring.sorting import Sorter

USUAL_SHARES = 0.0001, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2
_ROUNDING = 1e-13  # 0.07 of 100 rows is 7, although their product is a little more.
TASK_ROWS = 2**22  # A partition with more is read again for the rest, so that results stay small.


def checked_shares(given: Any) -> Array:
    try:
        shares = np.array(list(given) if isinstance(given, Iterable) else [given], float)
    except (TypeError, ValueError):
        shares = np.array([np.nan])
    if shares.ndim != 1 or not np.all((shares >= 0) & (shares <= 1)):
        raise FsaucError(f"Shares must be from 0 to 1, such as 0.005 for 0.5%, not {given!r}.")
    return shares


class Cutoffs:
    """A threshold is the highest score that flags at least the share, counting all rows at it."""

    def __init__(self, shares: Array, totals: Array, amount: float | None) -> None:
        """`totals` has each class's weight, and `amount` is that of all the positives."""
        self._shares, self._totals, self._amount = shares, totals, amount
        self._targets = np.where(shares < 1, shares * totals.sum() * (1 - _ROUNDING), np.inf)
        self._thresholds = np.where(shares > 0, -np.inf, np.inf)  # −∞ until it is reached
        self._sums = np.zeros((5, len(shares)))
        self._passed, self._last = 0.0, np.inf  # the weight so far, and its lowest score

    @property
    def done(self) -> bool:
        return bool(np.all(self._last < self._thresholds))

    def add(self, scored: Array) -> None:
        score, weight = scored["score"], scored["weight"]
        amount = np.zeros(len(scored)) if self._amount is None else scored["amount"]
        steps = np.ones(len(scored)), weight > 0, (-weight).clip(0), weight.clip(0), amount
        running = np.pad(np.cumsum(steps, axis=1), [(0, 0), (1, 0)])
        depth = self._passed + running[2, 1:] + running[3, 1:]
        reached = np.isneginf(self._thresholds) & (self._targets <= depth[-1])
        self._thresholds[reached] = score[np.searchsorted(depth, self._targets[reached])]
        self._sums += running[:, np.searchsorted(-score, -self._thresholds, "right")]
        self._passed, self._last = depth[-1], score[-1]

    def finish(self, probabilities: bool) -> pd.DataFrame:
        rows, positives, false, true, amount = self._sums
        thresholds = np.where(np.isneginf(self._thresholds), self._last, self._thresholds)
        total = self._totals.sum()
        precision = true / np.where(rows > 0, false + true, np.nan)
        columns = {
            "threshold": thresholds,
            "probability": expit(thresholds) if probabilities else np.nan,
            "rows": rows.astype(int),
            "positives": positives.astype(int),
            "flagged": np.minimum((false + true) / total, 1),
            "precision": precision,
            "recall": np.minimum(true / self._totals[1], 1),
            "fpr": np.minimum(false / self._totals[0], 1),
            "lift": precision * total / self._totals[1],
        }
        if self._amount is not None:
            columns |= {"amount_caught": amount, "amount_recall": amount / (self._amount or np.nan)}
        return pd.DataFrame(columns, pd.Index(self._shares, name="share"))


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
class _PartitionScores:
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

    def finish(self) -> _PartitionScores:
        scored, distinct = np.concatenate([np.empty(0, self.recipe.dtype), *self.parts]), None
        if self.recipe.grouping:
            distinct, scored["segment"] = self.recipe.grouping.number(self.segments)
        return _PartitionScores(scored, distinct, self.tally, self.more)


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


def _pieces(
    scan: Scan, reader: Reader, start: Callable[[int], _ScoredRows]
) -> Iterator[_PartitionScores]:
    for part, found in zip(scan.partitions, scan.each(reader, start, 0), strict=True):
        yield found
        skip = 0
        while found.more:
            skip += TASK_ROWS
            (found,) = replace(scan, partitions=[part]).each(reader, start, skip)
            yield found
