"""`backtest`: how a model of the past would have done in each later period."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from fsauc_dist.data.reader import Scan
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.data.sources.memory import HeldPartition
from fsauc_dist.data.sources.open import engine_for, with_columns
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import Session, open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.options import Location, Options
from fsauc_dist.scoring.drift import psi_by_bin
from fsauc_dist.scoring.ranking import Recipe, checked_share, rank
from fsauc_dist.storage import StorageOptions
from fsauc_dist.tables.params import SHARD_VALUES
from fsauc_dist.train import train
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.progress import show_progress
from fsauc_dist.training.run import Run

_MOST_PERIODS = 60


def backtest(
    data: Any,
    label: Any = None,
    *,
    time: str,
    periods: int = 4,
    share: float | None = None,
    amount: Any = None,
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
    model's own rows. `share` and `amount` are as in `evaluate`.
    The `options` are those of `fit` that shape a new model.
    """
    if not isinstance(periods, Integral) or not 1 <= periods <= _MOST_PERIODS:
        raise FsaucError(
            f"periods must be a whole number of 1 to {_MOST_PERIODS}, not {periods!r}."
        )
    for name in {"init", "decay", "frozen", "validation", "refit", "checkpoint"} & set(options):
        raise FsaucError(f"A backtest trains and judges its own models. Leave {name} out.")
    if time is None:
        raise FsaucError("A backtest needs time=, the column that says when each row happened.")
    engine, roles = engine_for(data, engine), {n: options.get(n) for n in ("weight", "group")}
    data, columns = with_columns(data, label=label, amount=amount, **roles)
    amount, share = columns.pop("amount"), checked_share(share)
    checked = Options.of(**options | columns, time=time)
    with (
        open_session(engine, storage_options, csv_options, scratch, where) as session,
        show_progress(progress) as bar,
    ):
        dataset = Dataset.open(data, None, checked, session, kept=[*filter(None, [amount])])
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
        run, stops = Run(dataset, checked, session.engine, bar), [*starts[1:], np.inf]
        run.warn(list(dataset.skipped))
        rows = [
            _period(run, session, share, amount, *ends) for ends in zip(starts, stops, strict=True)
        ]
    return pd.DataFrame(rows, pd.RangeIndex(1, periods + 1, name="period"))


def _period(
    run: Run, session: Session, share: float | None, amount: str | None, start: float, stop: float
) -> dict[str, Any]:
    """Its model is the one that `fit` would give, so no later row shapes even levels or edges."""
    dataset, timeline = run.dataset, run.dataset.timeline
    assert timeline is not None
    try:
        earlier = dataset.between(-np.inf, start - dataset.reader.gap).timed(
            run.engine, timeline.dtype
        )
        model = train(replace(run, dataset=earlier))
    except FsaucError as error:
        raise FsaucError(
            f"The rows before {timeline.text(start)} cannot train a model, so lower periods. "
            f"{error}"
        ) from error
    run.progress.phase("scoring a period")
    own = dataset.between(start, stop)
    reader = replace(own.reader, labels=model.labels, batch_rows=model.encoding.batch_rows)
    reader = replace(reader, features=[*reader.features, *filter(None, [amount])])
    scan = Scan(run.engine, list(enumerate(own.training.partitions)))
    recipe = Recipe(model.scorer, amount=amount)
    ranked = rank(session, scan, reader, recipe, 1.0, own.training.place, False)
    ranking = ranked.ranking
    (rows, positives, *_, expected, _), weights = ranking.runs.total, ranking.weights
    assert model.distributions is not None
    bins = model.distributions["score"]
    above = [ranking.runs.sums(np.nextafter(edge, np.inf))[:, 0].sum() for edge in bins["edges"]]
    counts = -np.diff([rows, *above, 0, 0])
    found = {
        "start": timeline.value(start),
        "rows": int(rows),
        "positives": int(positives),
        "auc": ranking.roc.auc if weights.all() else np.nan,
        "predicted": expected / weights.sum(),
        "observed": weights[1] / weights.sum(),
        "psi": psi_by_bin(np.array(bins["counts"]), counts[None])[0].sum(),
        "log_loss": ranked.tally.losses[0] / weights.sum(),
        "average_precision": ranking.roc.average_precision if weights[1] else np.nan,
    }
    if share is not None:
        with np.errstate(invalid="ignore", divide="ignore"):  # A period may have one class.
            cut = ranking.cutoffs(np.array([ranking.threshold(share)]))
        found |= cut.filter(["precision", "recall", "amount_recall"]).iloc[0].to_dict()
    return found


def _read_once(dataset: Dataset, engine: Engine) -> Dataset:
    """Its partitions stay on the workers, decoded, if they are no more than shards would hold."""
    assert dataset.timeline is not None
    columns, training = [*dataset.training.types], dataset.training
    if dataset.timeline.rows.sum() * len(columns) > SHARD_VALUES or dataset.selection.vectors:
        return dataset
    held = [engine.submit(_held, partition, columns) for partition in training.partitions]
    return replace(dataset, training=replace(training, partitions=held, computed=False))


def _held(partition: Partition, columns: list[str]) -> HeldPartition:
    return HeldPartition(list(partition.batches(columns, 2**20)), partition.place, whole=True)
