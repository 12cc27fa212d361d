"""A model's exact metrics on labelled data, alone or against another model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import Roc
from fsauc_dist.data.labels import key_of
from fsauc_dist.data.reader import Chunk
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.labelled import LabelledData, scoring_engine
from fsauc_dist.model.model import Model, as_model
from fsauc_dist.model.scorer import Oddities, Scorer
from fsauc_dist.scoring.ranking import BatchScorer, GivenScores, Ranking, rank
from fsauc_dist.scoring.results import Comparison, Evaluation
from fsauc_dist.scoring.segments import Grouping
from fsauc_dist.storage import Location, StorageOptions


def evaluate(
    model: Model | Location,
    data: Any,
    label: Any = None,
    *,
    weight: Any = None,
    max_fpr: float | None = None,
    by: Any = None,
    against: Any = None,
    engine: Any = "auto",
    storage_options: StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: Location | None = None,
    where: Any = None,
) -> Evaluation:
    """Exact ranking metrics, in one read and bounded memory.

    `label`, `weight` and `max_fpr` default to the model's. `weight=False` ignores its weights.
    `by` names a column whose values are segments, each with an AUC. `against` names a column of
    another model's scores, to compare with in two more reads.
    """
    model = as_model(model, storage_options)
    max_fpr, engine = _max_fpr(model, max_fpr), scoring_engine(data, engine)
    with open_session(engine, storage_options, csv_options, scratch, where) as session:
        opened = LabelledData.open(
            [model], data, session, label=label, weight=weight, by=by, against=against
        )
        if against is None:
            return Evaluation.of(_rank(opened, model.scorer, max_fpr), max_fpr)
        paired = _compare(opened, [model.scorer, GivenScores(opened.names["against"])], max_fpr)
        return replace(paired.first, against=paired)


def compare(
    first: Model | Location,
    second: Model | Location,
    data: Any,
    label: Any = None,
    *,
    weight: Any = None,
    max_fpr: float | None = None,
    by: Any = None,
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
    max_fpr, engine = _max_fpr(models[0], max_fpr), scoring_engine(data, engine)
    with open_session(engine, storage_options, csv_options, scratch, where) as session:
        opened = LabelledData.open(models, data, session, label=label, weight=weight, by=by)
        return _compare(opened, [model.scorer for model in models], max_fpr)


def _max_fpr(model: Model, given: float | None) -> float:
    max_fpr = (model.training.options["max_fpr"] or 0.1) if given is None else given
    if not 0 < max_fpr <= 1:
        raise FsaucError(f"max_fpr must be a number above 0 and at most 1, not {given!r}.")
    return max_fpr


def _rank(data: LabelledData, score: BatchScorer, max_fpr: float) -> Ranking:
    by, place = data.names["by"], data.source.place
    grouping = None if by is None else Grouping.of(data.source, by)
    ranking = rank(data.scan, place, data.reader, score, max_fpr, grouping)
    if isinstance(score, Scorer):
        score.warn(ranking.oddities, place)
    return ranking


def _compare(data: LabelledData, scorers: list[BatchScorer], max_fpr: float) -> Comparison:
    first = _rank(data, scorers[0], max_fpr)
    # The later reads must find the same rows.
    data = replace(data, reader=replace(data.reader, digests=first.digests))
    second = _rank(data, scorers[1], max_fpr)
    start = partial(_PairedVariance, scorers, [first.roc, second.roc], first.totals)
    variance = sum(data.scan.each(data.reader, start))
    return Comparison.of(Evaluation.of(first, max_fpr), Evaluation.of(second, max_fpr), variance)


@dataclass
class _PairedVariance:
    """Σ share²·((V₁ − AUC₁) − (V₂ − AUC₂))²."""

    scorers: list[BatchScorer]
    rocs: list[Roc]
    totals: Array  # each class's weight
    total: float = 0.0

    def add(self, chunk: Chunk) -> None:
        one, other = (
            roc.placements(score(chunk.batch, Oddities()), chunk.positive) - roc.auc
            for score, roc in zip(self.scorers, self.rocs, strict=True)
        )
        share = chunk.weight / self.totals[chunk.positive.astype(int)]
        self.total += float(np.sum((share * (one - other)) ** 2))

    def finish(self) -> float:
        return self.total
