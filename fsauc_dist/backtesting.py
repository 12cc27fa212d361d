"""`backtest`: how a model of the past would have done in each later period."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fsauc_dist.core.jit import Array
from fsauc_dist.data.reader import Chunk, Reader, Scan
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.data.sources.memory import HeldPartition
from fsauc_dist.data.sources.open import engine_for, with_columns
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.distributions import Bins, bin_of
from fsauc_dist.model.model import Model
from fsauc_dist.model.scorer import Scorer
from fsauc_dist.options import Location, Options
from fsauc_dist.scoring.drift import psi_by_bin
from fsauc_dist.storage import StorageOptions
from fsauc_dist.tables.params import SHARD_VALUES
from fsauc_dist.train import train
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.run import Run, show_progress

_MOST_PERIODS = 60
_RANKS, _RANKS_A_UNIT = 2**15, 1000  # The AUC takes log-odds to the nearest thousandth.


def backtest(
    data: Any,
    label: Any = None,
    *,
    time: str,
    periods: int = 4,
    progress: bool | None = None,
    engine: Any = "auto",
    storage_options: StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: Location | None = None,
    where: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """A row for each period, scored by a model of all the rows before it.

    `time` cuts the rows into `periods` + 1 equal parts, and the first only trains. `predicted` and
    `observed` are positive rates, and `psi` says how far the scores have moved from those of the
    model's own rows. The `options` are those of `fit` that shape a new model.
    """
    if not isinstance(periods, Integral) or not 1 <= periods <= _MOST_PERIODS:
        raise FsaucError(
            f"periods must be a whole number of 1 to {_MOST_PERIODS}, not {periods!r}."
        )
    for name in {"init", "decay", "frozen", "validation", "checkpoint"} & set(options):
        raise FsaucError(f"A backtest trains and judges its own models. Leave {name} out.")
    if time is None:
        raise FsaucError("A backtest needs time=, the column that says when each row happened.")
    engine, roles = engine_for(data, engine), {n: options.get(n) for n in ("weight", "group")}
    data, columns = with_columns(data, label=label, **roles)
    checked = Options.of(**options | columns, time=time)
    with (
        open_session(engine, storage_options, csv_options, scratch, where) as session,
        show_progress(progress) as bar,
    ):
        dataset = Dataset.open(data, None, checked, session)
        timeline = dataset.timeline
        assert timeline is not None
        if not len(timeline.times):
            raise FsaucError(f"There are no rows in {dataset.training.place} to backtest on.")
        starts = timeline.cuts(np.arange(1, periods + 1) / (periods + 1))
        if len(starts) < periods:
            raise FsaucError(
                f"Column {time!r} has too few different times for {periods} periods after a first "
                f"one: it gives {len(starts)}. Lower periods, or use a finer time."
            )
        dataset = _read_once(dataset, session.engine) if checked.uses_tables else dataset
        models = list(_models(Run(dataset, checked, session.engine, bar), starts))
        bar.phase("scoring the periods", len(dataset.training.partitions), "parts")
        scan = Scan(session.engine, enumerate(dataset.training.partitions), bar.advance)
        rows = min(model.encoding.batch_rows for model in models)
        reader = replace(dataset.reader, labels=models[0].labels, batch_rows=rows)
        bins = [model.distributions["score"] for model in models]
        found = scan.total(
            reader, partial(_PeriodSums, reader, starts, [m.scorer for m in models], bins)
        )
    table = pd.DataFrame([*found.rows()], pd.RangeIndex(1, periods + 1, name="period"))
    table.insert(0, "start", [*map(timeline.value, starts)])
    return table


def _models(run: Run, starts: Array) -> Iterator[Model]:
    """Each is the model that `fit` would give, so no later row shapes even its levels or edges."""
    dataset, timeline = run.dataset, run.dataset.timeline
    assert timeline is not None
    for start in starts.tolist():
        try:
            model = train(replace(run, dataset=dataset.timed(run.engine, timeline.dtype, start)))
        except FsaucError as error:
            raise FsaucError(
                f"The rows before {timeline.text(start)} cannot train a model, so lower periods. "
                f"{error}"
            ) from error
        yield model


def _read_once(dataset: Dataset, engine: Engine) -> Dataset:
    """Its partitions stay on the workers, decoded, if they are no more than shards would hold."""
    assert dataset.timeline is not None
    columns, training = dataset.reader.columns, dataset.training
    if dataset.timeline.rows.sum() * len(columns) > SHARD_VALUES or dataset.selection.vectors:
        return dataset
    held = [engine.submit(_held, partition, columns) for partition in training.partitions]
    return replace(dataset, training=replace(training, partitions=held, computed=False))


def _held(partition: Partition, columns: list[str]) -> HeldPartition:
    return HeldPartition(list(partition.batches(columns, 2**20)), partition.place, whole=True)


@dataclass
class _PeriodSums:
    """Each period's rows, scored by its own model."""

    reader: Reader
    starts: Array
    scorers: list[Scorer]
    bins: list[Bins]  # of each model's own scores

    def __post_init__(self) -> None:
        self.weights = np.zeros((len(self.starts), 2, _RANKS))  # by class and score
        self.totals = np.zeros((len(self.starts), 3))  # rows, positives, Σ weight · probability
        self.binned = np.zeros((len(self.starts), max(len(own["counts"]) for own in self.bins)))

    def add(self, chunk: Chunk) -> None:
        period = np.searchsorted(self.starts, self.reader.times(chunk.batch), "right") - 1
        for k in np.unique(period[period >= 0]):
            own, scorer = chunk[period == k], self.scorers[k]
            scores = scorer.scores(scorer.encoding.encode(own.batch))
            ranks = (scores * _RANKS_A_UNIT + _RANKS / 2).clip(0, _RANKS - 1).astype(int)
            np.add.at(self.weights[k], (own.positive.view(np.uint8), ranks), own.weight)
            np.add.at(self.binned[k], bin_of(self.bins[k], scores), 1)
            self.totals[k] += len(own), own.positive.sum(), own.weight @ expit(scores)

    def finish(self) -> "_PeriodSums":
        self.scorers = []  # They need not travel back.
        return self

    def merge(self, other: "_PeriodSums") -> "_PeriodSums":
        total = replace(self)
        for name in "weights", "totals", "binned":
            setattr(total, name, getattr(self, name) + getattr(other, name))
        return total

    def rows(self) -> Iterator[dict[str, Any]]:
        for k, (negative, positive) in enumerate(self.weights):
            (rows, positives, predicted), then = self.totals[k], np.array(self.bins[k]["counts"])
            pairs, weight = negative.sum() * positive.sum(), self.weights[k].sum()
            with np.errstate(invalid="ignore"):  # A period may lack a class.
                yield {
                    "rows": int(rows),
                    "positives": int(positives),
                    "auc": positive @ (np.cumsum(negative) - negative / 2) / pairs,
                    "predicted": predicted / weight,
                    "observed": positive.sum() / weight,
                    "psi": psi_by_bin(then, self.binned[k, None, : len(then)])[0].sum(),
                }
