"""A model's exact metrics on labelled data, alone or against another model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fsauc_dist.data.labels import key_of
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.scan import Scan
from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.open import engine_for, in_memory, with_columns
from fsauc_dist.engines.session import Session, open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.model import Model, as_model
from fsauc_dist.scoring.ranking import Ranking, rank
from fsauc_dist.scoring.results import Comparison, Evaluation
from fsauc_dist.storage import Location, StorageOptions


def evaluate(
    model: Model | Location,
    data: Any,
    label: Any = None,
    *,
    weight: Any = None,
    max_fpr: float | None = None,
    engine: Any = "auto",
    storage_options: StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: Location | None = None,
    where: Any = None,
) -> Evaluation:
    """Exact ranking metrics, in one read and bounded memory.

    `label`, `weight` and `max_fpr` default to the model's. `weight=False` ignores its weights.
    """
    model = as_model(model, storage_options)
    with open_session(
        _engine(data, engine), storage_options, csv_options, scratch, where
    ) as session:
        job = _Job([model], data, label, weight, max_fpr, session)
        return Evaluation.of(job.rank(model), job.max_fpr)


def compare(
    first: Model | Location,
    second: Model | Location,
    data: Any,
    label: Any = None,
    *,
    weight: Any = None,
    max_fpr: float | None = None,
    engine: Any = "auto",
    storage_options: StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: Location | None = None,
    where: Any = None,
) -> Comparison:
    """Evaluate two models on the same rows, with an interval for the difference of their AUCs."""
    models = [as_model(model, storage_options) for model in (first, second)]
    one, other = (model.labels.positive for model in models)
    if key_of(one) != key_of(other):
        raise FsaucError(
            f"The models' positive classes differ: {one!r} and {other!r}. Train both for the same."
        )
    with open_session(
        _engine(data, engine), storage_options, csv_options, scratch, where
    ) as session:
        job = _Job(models, data, label, weight, max_fpr, session)
        rankings = [job.rank(model) for model in models]
        variance = sum(job.scan.each(job.reader, partial(_PairedVariance, models, rankings)))
        results = [Evaluation.of(ranking, job.max_fpr) for ranking in rankings]
        return Comparison.of(results[0], results[1], variance)


def _engine(data: Any, engine: Any) -> Any:
    return "local" if engine == "auto" and in_memory(data) else engine_for(data, engine)


class _Job:
    """Labelled data, opened for these models. The first gives the defaults."""

    def __init__(
        self,
        models: list[Model],
        data: Any,
        label: Any,
        weight: Any,
        max_fpr: float | None,
        session: Session,
    ) -> None:
        model, defaults = models[0], models[0].training.options
        self.max_fpr = (defaults["max_fpr"] or 0.1) if max_fpr is None else max_fpr
        if not 0 < self.max_fpr <= 1:
            raise FsaucError(f"max_fpr must be a number above 0 and at most 1, not {max_fpr!r}.")
        if weight is None and defaults["weight"] != "__weight__":
            weight = defaults["weight"]
        label = model.labels.column if label is None else label
        weight = None if weight is False else weight
        data, names = with_columns(model.conform(data), label=label, weight=weight)
        source = model.open(data, session, Expected(named=[n for n in names.values() if n]))
        if names["label"] == "__label__" and "__label__" not in source.schema.names:
            raise FsaucError("This model's labels were given as an array. Pass label= here too.")
        source.require([names["label"]], "the label")
        source.require([names["weight"]] if names["weight"] else [], "the weight (or pass False)")
        features = [column for model in models for column in model.encoding.columns]
        rows = min(model.batch_rows for model in models)
        labels = replace(model.labels, column=names["label"])
        self.reader = Reader(
            features, labels.column, names["weight"], batch_rows=rows, labels=labels
        )
        self.scan = Scan(session.engine, list(enumerate(source.partitions(self.reader.columns))))
        self._place = source.place

    def rank(self, model: Model) -> Ranking:
        """Any later read must find the same rows."""
        ranking = rank(self.scan, self._place, self.reader, model.score_batch, self.max_fpr)
        self.reader = replace(self.reader, digests=ranking.digests)
        return ranking


@dataclass
class _PairedVariance:
    """Σ share²·((V₁ − AUC₁) − (V₂ − AUC₂))²."""

    models: list[Model]
    rankings: list[Ranking]
    total: float = 0.0

    def add(self, chunk: Chunk) -> None:
        one, other = (
            ranking.roc.placements(model.score_batch(chunk.batch), chunk.positive) - ranking.roc.auc
            for model, ranking in zip(self.models, self.rankings, strict=True)
        )
        share = chunk.weight / self.rankings[0].totals[chunk.positive.astype(int)]
        self.total += float(np.sum((share * (one - other)) ** 2))

    def finish(self) -> float:
        return self.total
