"""From a data set to its shards, in one read of the features."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import getitem
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.census import Census, count_labels
from fsauc_dist.data.levels import LevelCounts, within_total
from fsauc_dist.data.privacy import are_counts, storable_levels
from fsauc_dist.data.reader import Chunk, Reader, Scan
from fsauc_dist.data.row_sample import column
from fsauc_dist.engines.base import Handle, runs
from fsauc_dist.engines.memory import release_memory
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.model import Model
from fsauc_dist.options import Options
from fsauc_dist.tables import params
from fsauc_dist.tables.coder import Coder, code_rows
from fsauc_dist.tables.sample import Sampling, Survey, read_partitions
from fsauc_dist.tables.store import ShardStore, lane_of
from fsauc_dist.terms.calendar import CYCLES
from fsauc_dist.terms.encoding import batch_rows
from fsauc_dist.training.dataset import Partitioned
from fsauc_dist.training.run import Run, Trained

_VALUES_A_SHARD, _MOST_SHARDS = 4_000_000, 256
_SHOWN_VALUES, _VALIDATION_ROWS, _REFERENCE_ROWS = 2_000_000, 100_000, 10_000
_MOST_PIECES, _OCCASIONS = 1024, 16


@dataclass(frozen=True)
class Reading:
    run: Run
    census: Census
    sampling: Sampling
    survey: Survey
    limit: int  # rows in the shards
    pieces: list[Handle]  # Emptied once they are coded
    levels: dict[str, LevelCounts]  # By category, those that may be listed, within the budget
    passing: dict[str, float]  # and the share of rows whose level came and went

    @classmethod
    def of(cls, run: Run) -> "Reading":
        dataset, selection = run.dataset, run.dataset.selection
        partitions, columns = dataset.training.partitions, selection.columns
        run.progress.phase("counting the labels")
        census = _census(run, dataset.training, dataset.reader)
        counts, holdout = census.counts.sum(axis=0), dataset.reader.holdout
        if not counts.all():
            raise FsaucError(
                "A class has too few rows or groups for training. Split the data less."
            )
        width = selection.width
        limit = shard_rows(run.options, width)
        shown = np.clip(_SHOWN_VALUES // width, 2 * _REFERENCE_ROWS, 100_000)
        if run.options.terms == "steps" and counts.sum() <= limit and not dataset.init:
            shown = limit  # So that no luck in a sample moves a card's edges
        timeline = dataset.learnt
        sampling = Sampling(
            replace(dataset.reader, labels=census.labels, batch_rows=batch_rows(width / 4)),
            columns,
            [name for name, kind in selection.categories.items() if kind != "tokens"],
            most_levels(run.options) if run.options.hash_bits == "auto" else params.MOST_LEVELS,
            _rates(counts, limit),
            _rates(counts, shown),
            _rates(counts * holdout / (1 - holdout) + 1, 2 * _VALIDATION_ROWS),
            np.cumsum([0, *census.counts.sum(axis=1)]),
            timeline.part(_OCCASIONS) if timeline else counts.sum() / _OCCASIONS,
            timeline.last if timeline else float(counts.sum()),
            counts.sum() > limit or run.options.terms == "steps",
        )
        pieces, survey = _read(run, partitions, sampling)
        if dataset.validation:
            others, reader = dataset.validation.partitions, dataset.validation_reader
            reader = replace(reader, labels=census.labels, batch_rows=sampling.reader.batch_rows)
            rows = _census(run, dataset.validation, replace(reader, holdout=0.0)).counts.sum(axis=0)
            rates = _rates(rows, 2 * _VALIDATION_ROWS)
            own = replace(
                sampling, reader=reader, validated=rates, firsts=np.zeros(len(others) + 1, int)
            )
            held = _read(run, others, own)[1]
            survey = replace(survey, validation=held.validation)
        survey = replace(
            survey, sample=survey.sample.finish(), validation=survey.validation.finish()
        )
        run.progress.phase("coding")
        passing = {name: own.passing_rows / counts.sum() for name, own in survey.levels.items()}
        if (
            timeline and sampling.occasion
        ):  # Ids that live for days are new as often as they were last.
            latest = (
                timeline.rows[timeline.times > timeline.last - sampling.occasion].sum() or np.inf
            )
            passing = {
                n: max(x, min(survey.levels[n].latest_rows / latest, 1)) for n, x in passing.items()
            }
        reading = cls(run, census, sampling, survey, limit, pieces, {}, passing)
        storable = {name: reading.storable_levels(name, c) for name, c in survey.levels.items()}
        return replace(reading, levels=within_total(storable, params.MOST_LEVELS))

    @property
    def counts(self) -> Array:
        """The training rows of each class."""
        return self.census.counts.sum(axis=0)

    @property
    def rate(self) -> float:
        """The positives' share of the weight."""
        return float(self.survey.weights[0, 1] / self.survey.weights[0].sum())

    @property
    def ratio(self) -> float:
        """How many times noisier the shards' sums of gradients are than those of all the rows.

        A kept row stands for 1 / rate others. With p the positives' share, they have (1 − p) of
        the gradient's variance. It is 1 if the shards hold every row.
        """
        shares = self.counts[::-1] / self.counts.sum()
        return float(shares @ (1 / self.sampling.kept)) if (self.sampling.kept < 1).any() else 1.0

    @cached_property
    def counted(self) -> bool:
        """Whether a row stands for as many as its weight."""
        patterns = self.survey.patterns.finish()
        whole = patterns.offered == self.counts.sum()  # Only whole weights were offered.
        return bool(whole) and are_counts(patterns.chunks, self.sampling.columns)

    @property
    def weight_scale(self) -> float:
        """Unless they are counts, weights are scaled to a mean of 1 in a table's `rows`."""
        return 1.0 if self.counted else float(self.counts.sum() / self.survey.weights[0].sum())

    def storable_levels(self, name: str, counts: LevelCounts) -> LevelCounts:
        """The commonest of the levels that the model may list."""
        storable = storable_levels(name, counts, self.sample, self.reader, self.counted)
        return storable.commonest(most_levels(self.run.options))

    @cached_property
    def brief_cycles(self) -> set[str]:
        """The parts of timestamps that these rows do not go through twice. They show incidents."""
        found = set()
        for name in self.run.dataset.selection.times:
            seconds = np.concatenate([chunk.batch.seconds(name) for chunk in self.sample])
            span = np.fmax.reduce(seconds) - np.fmin.reduce(seconds)
            found |= {f"{name}.{part}" for part, length in CYCLES.items() if span < 2 * length}
        return found

    @cached_property
    def owners(self) -> Array:
        """Of the rows of the `sample`."""
        return column(self.sample, "split_key")

    @property
    def reader(self) -> Reader:
        return replace(self.sampling.reader, digests=self.survey.digests)

    @property
    def sample(self) -> list[Chunk]:
        """Rows from every partition: as many of each class as there are, within a bound."""
        return list(self.survey.sample.chunks)

    @cached_property
    def reference(self) -> list[Chunk]:
        """A uniform sample."""
        rate = min(
            _REFERENCE_ROWS / self.counts.sum(), *self.sampling.shown * self.survey.sample.rate
        )
        parts = (chunk[self.sampling.priority(chunk) < rate] for chunk in self.sample)
        return [chunk for chunk in parts if len(chunk)]

    @property
    def validation(self) -> list[Chunk]:
        """A bounded sample of the held-out rows, if any were asked for."""
        chunks = list(self.survey.validation.chunks)
        both = chunks and np.ptp(column(chunks, "positive") * 1)
        if (self.reader.holdout or self.run.dataset.validation) and not both:
            raise FsaucError("The validation rows do not have both classes. Hold out more rows.")
        return chunks

    def shards(self, coder: Coder) -> ShardStore:
        """Their bounds depend on the rows alone, never on the workers."""
        engine, ends = self.run.engine, np.cumsum([0, *self.survey.kept])
        values = ends[-1] * max(len(coder.binnings) + coder.plain.width, 4)
        count = min(2 * math.ceil(values / (2 * _VALUES_A_SHARD)), _MOST_SHARDS)
        count = count if values > 50_000 and ends[-1] > count else 1
        shared, handles = engine.share(coder), []
        for k, rows in enumerate(runs(int(ends[-1]), count)):
            first, stop = np.searchsorted(ends, [rows.start + 1, rows.stop]) - [1, 0]
            span = (int(row - ends[first]) for row in (rows.start, rows.stop))
            lane = lane_of(k, count, engine)
            handles.append(
                engine.submit(code_rows, shared, *span, *self.pieces[first:stop], lane=lane)
            )
        self.release(handles)
        return ShardStore(engine, handles)

    def release(self, users: Sequence[Handle] = ()) -> None:
        """Let go of the kept rows, and give their memory back once these tasks have ended."""
        self.pieces.clear()
        self.survey.levels.clear()  # They may be millions, of which `levels` has those that matter.
        for handle in users:
            self.run.engine.wait(handle)
        release_memory()

    def history_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """With the other columns of every model's history."""
        names = "held_out_auc", "validation_auc", "step_size", "radius", "loss", "gap"
        row = row | {"rows": int(self.counts.sum()), "positives": int(self.counts[1])}
        return row | {name: row.get(name, math.nan) for name in names}

    def trained(self, model: Model) -> Trained:
        held_rows, fingerprint = self.survey.validation.offered, self.survey.fingerprint
        return Trained(model, self.reference, self.validation, held_rows, fingerprint, self.passing)


def _rates(counts: Array, rows: int) -> Array:
    """Each class has half of these rows, and whatever the other leaves."""
    return np.minimum((rows - np.minimum(counts, rows // 2)[::-1]) / np.maximum(counts, 1), 1)


def _census(run: Run, data: Partitioned, reader: Reader) -> Census:
    scan = Scan(run.engine, enumerate(data.partitions))
    found = list(count_labels(scan, reader, grouped=not data.computed))
    return Census.of(found, run.options.positive, data.place, reader.labels)


def _read(run: Run, partitions: list[Any], sampling: Sampling) -> tuple[list[Handle], Survey]:
    """The kept rows stay on the workers, which also merge their surveys."""
    engine, groups = run.engine, runs(len(partitions), _MOST_PIECES)
    run.progress.phase("reading", int(sampling.firsts[-1]), "rows")
    shared, pieces = engine.share(sampling), list[Handle]()

    def surveys() -> Iterator[Handle]:
        for ks in groups:
            read = engine.submit(read_partitions, shared, list(ks), *(partitions[k] for k in ks))
            pieces.append(engine.submit(getitem, read, 0, urgent=True))
            yield engine.submit(getitem, read, 1, urgent=True)

    def advance(k: int) -> None:
        run.progress.advance(sampling.firsts[groups[k].stop] - sampling.firsts[groups[k].start])

    return pieces, engine.merged(surveys(), len(groups), advance, merge=Survey.merge)


def shard_rows(options: Options, width: int) -> int:
    auto = np.clip(params.SHARD_VALUES // width, params.LEAST_SHARD_ROWS, params.MOST_SHARD_ROWS)
    return int(auto if options.shard_rows == "auto" else options.shard_rows)


def most_levels(options: Options) -> int:
    automatic = 200 if options.terms == "steps" else params.MOST_LEVELS
    return automatic if options.max_levels == "auto" else int(options.max_levels)
