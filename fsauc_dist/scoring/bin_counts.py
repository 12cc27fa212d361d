"""New rows, counted in the bins of a model's training data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import weights_of
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.model.distributions import WEEK, Bins, Gauges, bin_of, days_of
from fsauc_dist.model.model import Model
from fsauc_dist.model.purify import is_stepped
from fsauc_dist.model.scorer import Scorer
from fsauc_dist.model.served import Served
from fsauc_dist.model.tables import lines_of, step_texts
from fsauc_dist.scoring.grouping import Grouping
from fsauc_dist.terms.axis import Axis, Marks
from fsauc_dist.terms.calendar import CYCLES, Weekday
from fsauc_dist.terms.table import Table

DAYS, SCORES = ("days",), ("scores",)
CHANGES = "changes"  # After a key of bins: how often a row's bin is not that of the row before
# By bin, Σ n²/m over some stretches of m neighbouring rows, and then the number of stretches
STRETCHES = "stretches"
BUCKETS = "buckets"  # The rows of the listed levels that have no bin, dealt by their cells
_STRETCHES, _BUCKETS, _FEW_SEGMENTS = 12, 32, 100
Key = tuple[str, ...]  # One of those; or a column, "missing" or "unseen"; or column, "bins", axis


def cycle_of(axis: Axis | None) -> float:
    """The seconds in which a part of a timestamp repeats, and 0 for any other axis."""
    if axis is None or axis.name == axis.column:
        return 0
    return CYCLES.get(axis.name.removeprefix(f"{axis.column}."), 0)


@dataclass(frozen=True)
class _Lines(Axis):
    """A table of flat steps, read as one axis with a cell for each of its terms."""

    table: Table

    @property
    def name(self) -> str:
        return self.table.name

    def labels(self) -> Sequence[Any]:
        return step_texts(self.table.labels(np.arange(self.table.size)))

    def positions(self, batch: Batch, marks: Marks) -> Array:
        found = {id(axis): axis.positions(batch, {}) for axis in self.table.axes}
        return self.table.slices(self.table.keys_of(found))


def _steps(card: Model) -> Iterator[tuple[Axis, Bins]]:
    """The bins of each table of steps, which also have their `points`."""
    for part in card.purified.parts.values():
        if part.step_axes and all(is_stepped(a) or isinstance(a, Weekday) for a in part.step_axes):
            (axis, *others), (table, span) = part.step_axes, part.spans[-1]
            lines = lines_of(card.purified, part)
            missing, other = pd.isna(lines.labels[0]) & (not others), lines.unseen or 0.0
            cells, rows, points = (x[~missing] for x in (lines.terms, lines.rows, lines.effect))
            bins = {"cells": (cells - span.start).tolist()}
            outside = round(card.purified.total - lines.rows.sum())
            bins["counts"] = [*rows, max(outside, 0), lines.rows[missing].sum()]
            bins["points"] = [
                *points,
                other,
                lines.effect[missing].sum() if missing.any() else other,
            ]
            yield _Lines(axis.column, table) if others else axis, bins


@dataclass(frozen=True)
class Counts:
    """Without a grouping, all the rows are one segment."""

    values: Array  # (segments, all the bins)
    ends: Array  # (segments, timestamps, 2): the last second, and minus the first
    grouping: Grouping | None = None
    segments: pa.Table | None = None

    def merge(self, other: "Counts") -> "Counts":
        if self.grouping is None:
            return Counts(self.values + other.values, np.fmax(self.ends, other.ends))
        segments, places = self.grouping.number([self.segments, other.segments])
        more, own = (0, len(segments) - len(self.values)), places[len(self.values) :]
        values = np.pad(self.values, [more, (0, 0)])
        ends = np.pad(self.ends, [more, (0, 0), (0, 0)], constant_values=np.nan)
        values[own], ends[own] = values[own] + other.values, np.fmax(ends[own], other.ends)
        return Counts(values, ends, self.grouping, segments)


@dataclass(frozen=True)
class Binner:
    """As much as a worker needs."""

    scorer: Scorer
    stored: dict[str, Any]  # the training data's distributions
    grouping: Grouping | None
    clock: str | None  # The column whose weekdays are counted
    steps: Sequence[tuple[Axis, Bins]] = ()  # A card's own, in place of the stored bins
    weight: str | None = None  # A column that weighs the rows of those, as it did in training

    @classmethod
    def of(cls, served: Served, grouping: Grouping | None, names: list[str]) -> "Binner":
        """For data with columns of these names."""
        model, stored = served.model, served.model.distributions
        assert stored is not None
        clock, steps = stored.get("clock"), [*_steps(served.scaled)] if served is not model else []
        weight = model.training.options["weight"] if steps else None
        clock, weight = (name if name in names else None for name in (clock, weight))
        return cls(model.scorer, stored, grouping, clock, steps, weight)

    @cached_property
    def timestamps(self) -> list[str]:
        return list(dict.fromkeys(axis.column for axis in self.gauges.axes if cycle_of(axis)))

    @property
    def columns(self) -> list[str]:
        keys = self.grouping.columns if self.grouping else []
        roles = filter(None, [self.clock, self.weight])
        return list(dict.fromkeys([*self.scorer.encoding.columns, *keys, *roles]))

    @cached_property
    def gauges(self) -> Gauges:
        return Gauges(self.scorer.encoding, [axis for axis, _ in self.steps])

    @cached_property
    def bins(self) -> dict[Key, Bins]:
        columns = self.stored["columns"]
        stored = Gauges(self.scorer.encoding).axes
        pairs = [(a, columns[a.column]["bins"][a.name]) for a in stored]
        return {SCORES: self.stored["score"]} | {
            (a.column, "bins", a.name): bins for a, bins in (*pairs, *self.steps)
        }

    @cached_property
    def spans(self) -> dict[Key, slice]:
        """Where each key's counts are, among all the bins."""
        widths = {key: len(bins["counts"]) for key, bins in self.bins.items()} | {DAYS: WEEK}
        for key, bins in self.bins.items():
            widths |= {(*key, CHANGES): 1, (*key, STRETCHES): widths[key] + 1}
            widths[*key, BUCKETS] = _BUCKETS * ("largest" in bins)
        widths |= {(c, w): 1 for c in self.scorer.encoding.columns for w in ("missing", "unseen")}
        stops = zip(widths.items(), accumulate(widths.values()), strict=True)
        return {key: slice(stop - width, stop) for (key, width), stop in stops}

    def count(self, partition: Partition) -> Counts:
        return self.total(partition.batches(self.columns, self.scorer.encoding.batch_rows))

    def total(self, batches: Iterable[Batch]) -> Counts:
        return reduce(Counts.merge, map(self._count, batches), self._zeros([])[0])

    def _zeros(self, batches: list[Batch]) -> tuple[Counts, Array]:
        """With a place for each segment of the batches, and each row's place."""
        segments, places = None, np.zeros(sum(map(len, batches)), int)
        if self.grouping:
            segments, places = self.grouping.number([*map(self.grouping.read, batches)])
        shape = 1 if segments is None else len(segments), max(s.stop for s in self.spans.values())
        ends = np.full((shape[0], len(self.timestamps), 2), np.nan)
        return Counts(np.zeros(shape), ends, self.grouping, segments), places

    def _count(self, batch: Batch) -> Counts:
        counts, places = self._zeros([batch])
        weights = weights_of(batch, self.weight) if self.weight else None

        def add(key: Key, segments: Array, bins: Array | int = 0) -> None:
            own = counts.values[:, self.spans[key]]
            weight = weights if "points" in self.bins.get(key, ()) else None
            own += np.bincount(segments * own.shape[1] + bins, weight, own.size).reshape(own.shape)

        marks: Marks = {}
        scores = self.scorer.scores(self.scorer.encoding.encode(batch, marks))
        add(DAYS, places, days_of(batch, self.clock))
        for oddity, rows in (marks | self.scorer.unseen_hashes(batch)).items():
            add(oddity, places[rows])
        stretches = _stretches(places, len(counts.values))
        found = (((a.column, "bins", a.name), values) for a, values in self.gauges.read(batch))
        for key, values in chain([(SCORES, scores)], found):
            add(key, places, bins := bin_of(self.bins[key], values))
            add((*key, CHANGES), places[1:][bins[1:] != bins[:-1]])
            if stretches is not None:
                own = counts.values[:, self.spans[*key, STRETCHES]]
                own += _by_stretch(stretches, bins, len(own), own.shape[1] - 1)
            if "largest" in self.bins[key]:
                others = (bins == len(self.bins[key]["cells"])) & (values >= 0)
                add((*key, BUCKETS), places[others], values[others].astype(int) % _BUCKETS)
        for k, seconds in enumerate(map(batch.seconds, self.timestamps)):
            np.fmax.at(counts.ends[:, k, 0], places, seconds)
            np.fmax.at(counts.ends[:, k, 1], places, -seconds)
        return counts


def _stretches(places: Array, segments: int) -> Array | None:
    """Each row's stretch, unless the segments are many. Each segment's rows are cut in order."""
    if segments > _FEW_SEGMENTS:
        return None
    ranks = pd.Series(places).groupby(places).cumcount().to_numpy()
    return places * _STRETCHES + ranks * _STRETCHES // np.bincount(places)[places]


def _by_stretch(stretches: Array, bins: Array, segments: int, size: int) -> Array:
    """(segments, size + 1): see `STRETCHES`."""
    n = np.bincount(stretches * size + bins, minlength=segments * _STRETCHES * size)
    n = n.reshape(segments, _STRETCHES, size)
    rows = n.sum(axis=2, keepdims=True)
    return np.concatenate([n**2 / rows.clip(1), rows > 0], axis=2).sum(axis=1)
