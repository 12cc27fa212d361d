"""A model's exact metrics on labelled data, alone or against another model."""

from dataclasses import replace
from typing import Any

import numpy as np

from fsauc_dist.data.labels import Labels, key_of
from fsauc_dist.data.reader import Reader
from fsauc_dist.data.sources.base import Partition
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
) -> Evaluation:
    """Exact ranking metrics, in one read and bounded memory.

    `label`, `weight` and `max_fpr` default to the model's. `weight=False` ignores its weights.
    """
    model = as_model(model, storage_options)
    with open_session(_engine(data, engine), storage_options, csv_options, scratch) as session:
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
) -> Comparison:
    """Evaluate two models on the same rows, with an interval for the difference of their AUCs."""
    models = [as_model(model, storage_options) for model in (first, second)]
    one, other = (model.labels.positive for model in models)
    if key_of(one) != key_of(other):
        raise FsaucError(
            f"The models' positive classes differ: {one!r} and {other!r}. Train both for the same."
        )
    with open_session(_engine(data, engine), storage_options, csv_options, scratch) as session:
        job = _Job(models, data, label, weight, max_fpr, session)
        rankings = [job.rank(model) for model in models]
        shared = session.engine.share((job.reader, job.labels, models, rankings))
        calls = ((shared, *part) for part in enumerate(job.partitions))
        variance = sum(session.engine.map(_paired_variance, calls))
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
        source = model.open(data, session)
        if names["label"] == "__label__" and "__label__" not in source.schema.names:
            raise FsaucError("This model's labels were given as an array. Pass label= here too.")
        source.require([names["label"]], "the label")
        source.require([names["weight"]] if names["weight"] else [], "the weight (or pass False)")
        features = [column for model in models for column in model.encoding.columns]
        rows = min(model.batch_rows for model in models)
        self.reader = Reader(features, names["label"], names["weight"], batch_rows=rows)
        self.labels = replace(model.labels, column=names["label"])
        self.partitions = source.partitions(self.reader.columns)
        self._place, self._engine = source.place, session.engine

    def rank(self, model: Model) -> Ranking:
        inputs = self.partitions, self._place, self.reader, model.score_batch, self.labels
        return rank(*inputs, self.max_fpr, self._engine)


def _paired_variance(
    context: tuple[Reader, Labels, list[Model], list[Ranking]], index: int, partition: Partition
) -> float:
    """This partition's part of Σ share²·((V₁ − AUC₁) − (V₂ − AUC₂))²."""
    reader, labels, models, rankings = context
    total = 0.0
    for chunk in reader.chunks(index, partition):
        positive = labels.is_positive(chunk.labels, chunk.codes, chunk.batch.place)
        one, other = (
            ranking.roc.placements(model.score_batch(chunk.batch), positive) - ranking.roc.auc
            for model, ranking in zip(models, rankings, strict=True)
        )
        share = chunk.weight / rankings[0].totals[positive.astype(int)]
        total += float(np.sum((share * (one - other)) ** 2))
    return total
