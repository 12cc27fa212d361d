"""Scoring every row on the workers, and ranking the scores."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import RECORD, Roc, Sweep, records, sweep
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Chunk, Reader, Scan
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.scorer import Oddities, Scale, Scorer
from fsauc_dist.scoring import sorting
from fsauc_dist.scoring.grouping import Grouping
from fsauc_dist.scoring.segments import Segments
from fsauc_dist.scoring.sorting import Runs, SortedRun

USUAL_SHARES = 0.0001, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2
_ROUNDING = 1e-13  # 0.07 of 100 rows is 7, although their product is a little more.
TASK_ROWS = 2**22  # that travel to the driver at once. A task with more reads again for the rest.
_ROWS_IN_MEMORY = 2**19  # A result of no more keeps no files.


def checked_shares(given: Any) -> Array:
    try:
        shares = np.array(list(given) if isinstance(given, Iterable) else [given], float)
    except (TypeError, ValueError):
        shares = np.array([np.nan])
    if shares.ndim != 1 or not np.all((shares >= 0) & (shares <= 1)):
        raise FsaucError(f"Shares must be from 0 to 1, such as 0.005 for 0.5%, not {given!r}.")
    return shares


def checked_share(given: Any) -> float | None:
    if given is not None and len(checked_shares(given)) != 1:
        raise FsaucError(f"share must be one number, such as 0.005 for 0.5%, not {given!r}.")
    return None if given is None else float(checked_shares(given)[0])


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
    share: float | None = None  # that each segment flags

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
    oddities: Oddities = field(default_factory=Oddities)
    digests: dict[int, int] = field(default_factory=dict)  # of computed partitions

    def add(self, other: "Tally") -> None:
        self.losses = self.losses + other.losses
        self.oddities = self.oddities.merge(other.oddities)
        self.digests.update(other.digests)


@dataclass(frozen=True)
class Ranking:
    """Every row's record, in order. The runs' folder lasts as long as this does."""

    runs: Runs
    roc: Roc
    probabilities: bool
    scale: Scale  # of the model or card that gave the scores

    def __reduce__(self) -> tuple[Any, ...]:
        return Ranking, (self.runs.in_memory(), self.roc, self.probabilities, self.scale)

    @property
    def weights(self) -> Array:
        """Each class's."""
        return self.runs.total[2:4]

    def threshold(self, share: float) -> float:
        """The highest score that flags at least this share of the weight, with all rows at it."""
        scores, rates = self.roc.table[:, 0], self.roc.table[:, 1:3]
        if not 0 < share < 1:
            return scores[-1] if share else np.inf
        target = share * self.weights.sum() * (1 - _ROUNDING)
        # The curve's points say where to look, and the records there give the exact score.
        first, last = np.searchsorted(rates @ self.weights, target * (1 + np.array([-1e-9, 1e-9])))
        low = scores[min(last, len(scores) - 1)]
        above, chunks = self.runs.between(scores[first - 1] if first else np.inf, low)
        depth = above[2:4].sum()
        for chunk in chunks:
            depths = depth + np.cumsum(np.abs(chunk["weight"]))
            if (depth := depths[-1]) >= target:
                return chunk["score"][np.searchsorted(depths, target)]
        return low

    def cutoffs(self, thresholds: Array) -> pd.DataFrame:
        """What is flagged at each of these scores and above."""
        sums = np.reshape([self.runs.sums(score).sum(axis=0) for score in thresholds], (-1, 6))
        (rows, positives, false, true, _, amount), total = sums.T, self.weights.sum()
        precision = true / np.where(rows > 0, false + true, np.nan)
        columns = {
            "threshold": thresholds,
            "probability": expit(thresholds) if self.probabilities else np.nan,
            "points": self.scale.from_log_odds(thresholds),
            "rows": rows.astype(int),
            "positives": positives.astype(int),
            "flagged": np.minimum((false + true) / total, 1),
            "precision": precision,
            "recall": np.minimum(true / self.weights[1], 1),
            "fpr": np.minimum(false / self.weights[0], 1),
            "lift": precision * total / self.weights[1],
        }
        if self.scale.output != "points":
            del columns["points"]
        if "amount" in (self.runs.dtype.names or ()):
            recall = amount / (self.runs.total[-1] or np.nan)
            columns |= {"amount_caught": amount, "amount_recall": recall}
        return pd.DataFrame(columns)


@dataclass(frozen=True)
class Ranked:
    ranking: Ranking
    tally: Tally
    segments: pd.DataFrame | None


@dataclass
class _ScoredRows:
    """One task's rows, as sorted runs.

    It writes them if it can. They travel to the driver if the folder is out of sight, or if their
    segments must be numbered among all the others. Then the task stops at `TASK_ROWS`.
    """

    recipe: Recipe
    target: Runs
    skip: int  # The rows that earlier tasks have given
    runs: list[tuple[SortedRun, pa.Table | None]] = field(default_factory=list)  # and its segments
    tally: Tally = field(default_factory=Tally)
    rest: int = 0  # The first row that is left for another task, if any is

    def __post_init__(self) -> None:
        self._parts, self._segments, self._seen = list[Array](), list[pa.Table](), 0
        self._writes = not self.recipe.grouping and self.target.is_in_sight

    def add(self, chunk: Chunk) -> None:
        recipe, tally, start = self.recipe, self.tally, self._seen
        self._seen += len(chunk)
        tally.digests |= chunk.digests
        # A computed partition is in memory already, and its rows may come in another order.
        if start >= self.skip + TASK_ROWS and not (self._writes or chunk.digests or self.rest):
            self.rest = start
        if start < self.skip or self.rest:
            return
        scores = recipe.score(chunk.batch, tally.oddities)
        self._parts.append(scored := records(scores, chunk.positive, chunk.weight, recipe.dtype))
        if recipe.grouping:
            self._segments.append(recipe.grouping.read(chunk.batch))
        if recipe.amount:
            scored["amount"] = _amounts(chunk, recipe.amount)
        if recipe.probabilities:
            wrong = np.where(chunk.positive, -scores, scores)
            tally.losses += np.array([np.logaddexp(0, wrong), expit(wrong) ** 2]) @ chunk.weight
        if sum(map(len, self._parts)) >= sorting.RUN_ROWS:
            self._sort()

    def _sort(self) -> None:
        scored, distinct = np.concatenate(self._parts), None
        if self.recipe.grouping:
            distinct, scored["segment"] = self.recipe.grouping.number(self._segments)
        self._parts, self._segments, run = [], [], SortedRun.of(scored)
        self.runs.append((self.target.written(run) if self._writes else run, distinct))

    def finish(self) -> tuple[list[tuple[SortedRun, pa.Table | None]], Tally, int]:
        if self._parts:
            self._sort()
        return self.runs, self.tally, self.rest


def _amounts(chunk: Chunk, column: str) -> Array:
    amounts = np.where(chunk.positive, chunk.batch.numbers([column])[0], 0)
    if np.isinf(amounts).any():
        raise chunk.batch.error(
            column, "has infinite amounts", "Correct them, or leave them blank."
        )
    return np.nan_to_num(amounts) * chunk.weight


def rank(
    session: Session,
    scan: Scan,
    reader: Reader,
    recipe: Recipe,
    max_fpr: float,
    place: str,
    both_classes: bool = True,
) -> Ranked:
    """Workers score and sort the rows, and then each sweeps a range of the scores."""
    with ExitStack() as cleanup:
        folder = replace(session, cleanup=cleanup).temporary_folder()
        runs = Runs(*storage.resolve(folder, session.storage_options), recipe.dtype)
        tally, segments = Tally(), Segments(recipe.grouping) if recipe.grouping else None
        found = _sorted_runs(scan, reader, partial(_ScoredRows, recipe, runs), tally)
        numbered = segments.numbered(found) if segments else (run for run, _ in found)
        runs = replace(runs, runs=[*map(runs.written, numbered)])
        if not (rows := runs.total[0]) or (both_classes and runs.total[1] in (0, rows)):
            raise FsaucError(
                f"Label column {reader.label!r} in {place} has "
                f"{'only one class' if rows else 'no rows'} of any weight. "
                "AUC needs rows of both classes: check the label and any filter."
            )
        if small := rows <= _ROWS_IN_MEMORY:
            runs = runs.in_memory()
        ranges, shared = list(pairwise(runs.ranges())), small or scan.engine.share(runs)
        calls = ((shared, max_fpr, *ends) for ends in ranges)
        results = [None] * len(ranges) if small else scan.engine.map(_swept_in_sight, calls)
        pairs = zip(results, ranges, strict=True)
        swept = reduce(Sweep.merge, (x or _swept(runs, max_fpr, *ends) for x, ends in pairs))
        ranking = Ranking(runs, swept.roc(max_fpr), recipe.probabilities, recipe.score.scale)
        table = segments and segments.finish(runs, recipe.probabilities, recipe.share)
        if not small:
            weakref.finalize(ranking, cleanup.pop_all().close)
        return Ranked(ranking, tally, table)


def _sorted_runs(
    scan: Scan, reader: Reader, start: Callable[[int], _ScoredRows], tally: Tally, skip: int = 0
) -> Iterator[tuple[SortedRun, Any]]:
    for parts, (runs, own, rest) in scan.by_task(reader, partial(start, skip)):
        tally.add(own)
        yield from runs
        if rest:
            yield from _sorted_runs(replace(scan, partitions=parts), reader, start, tally, rest)


def _swept(runs: Runs, max_fpr: float, high: float, low: float) -> Sweep:
    above, chunks = runs.between(high, low)
    return sweep(chunks, runs.total[2:4].clip(1e-300), max_fpr, above[2:5])


def _swept_in_sight(runs: Runs, *args: float) -> Sweep | None:
    return _swept(runs, *args) if runs.is_in_sight else None
