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
from fsauc_dist.model.model import Model, as_served
from fsauc_dist.model.scorer import Oddities, Scorer
from fsauc_dist.model.served import Served
from fsauc_dist.scoring.grouping import Grouping
from fsauc_dist.scoring.opened import LabelledData, scoring_engine
from fsauc_dist.scoring.ranking import BatchScorer, GivenScores, Ranked, Recipe, rank
from fsauc_dist.scoring.results import Comparison, Evaluation
from fsauc_dist.storage import Location, StorageOptions


def evaluate(
    model: Served | Location,
    data: Any,
    label: Any = None,
    *,
    weight: Any = None,
    max_fpr: float | None = None,
    by: Any = None,
    every: str | None = None,
    amount: Any = None,
    against: Any = None,
    engine: Any = "auto",
    storage_options: StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: Location | None = None,
    where: Any = None,
) -> Evaluation:
    """Exact ranking metrics of a model or a scorecard, in one read and bounded memory.

    `label`, `weight` and `max_fpr` default to the model's. `weight=False` ignores its weights.
    `by` names a column, or a list of them, whose values are segments with metrics of their own.
    `every` cuts their times into a "day", "week", "month", "quarter" or "year". `amount` names what
    each positive is worth, for the cut-offs. `against` names a column of another model's scores,
    to compare with in two more reads.
    """
    served = as_served(model, storage_options)
    max_fpr, engine = _max_fpr(served.model, max_fpr), scoring_engine(data, engine)
    with open_session(engine, storage_options, csv_options, scratch, where) as session:
        opened = LabelledData.open(
            [served.model],
            data,
            session,
            by,
            label=label,
            weight=weight,
            amount=amount,
            against=against,
        )
        recipe = _recipe(opened, served.scorer, every)
        if against is None:
            return Evaluation.of(_rank(opened, recipe, max_fpr), max_fpr, every)
        paired = _compare(opened, recipe, GivenScores(opened.names["against"]), max_fpr, every)
        return replace(paired.first, against=paired)


def compare(
    first: Served | Location,
    second: Served | Location,
    data: Any,
    label: Any = None,
    *,
    weight: Any = None,
    max_fpr: float | None = None,
    by: Any = None,
    every: str | None = None,
    amount: Any = None,
    engine: Any = "auto",
    storage_options: StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: Location | None = None,
    where: Any = None,
) -> Comparison:
    """Evaluate two models on the same rows, with an interval for the difference of their AUCs."""
    first, second = (as_served(given, storage_options) for given in (first, second))
    models = [first.model, second.model]
    one, other = (model.labels.positive for model in models)
    if key_of(one) != key_of(other):
        raise FsaucError(
            f"The models' positive classes differ: {one!r} and {other!r}. Train both for the same."
        )
    max_fpr, engine = _max_fpr(models[0], max_fpr), scoring_engine(data, engine)
    with open_session(engine, storage_options, csv_options, scratch, where) as session:
        opened = LabelledData.open(
            models, data, session, by, label=label, weight=weight, amount=amount
        )
        return _compare(opened, _recipe(opened, first.scorer, every), second.scorer, max_fpr, every)


def _max_fpr(model: Model, given: float | None) -> float:
    max_fpr = (model.training.options["max_fpr"] or 0.1) if given is None else given
    if not 0 < max_fpr <= 1:
        raise FsaucError(f"max_fpr must be a number above 0 and at most 1, not {given!r}.")
    return max_fpr


def _recipe(data: LabelledData, scorer: Scorer, every: str | None) -> Recipe:
    grouping = Grouping.of(data.source, data.by, every, data.scan.engine)
    return Recipe(scorer, grouping, data.names["amount"])


def _rank(data: LabelledData, recipe: Recipe, max_fpr: float) -> Ranked:
    ranked = rank(data.scan, data.source.place, data.reader, recipe, max_fpr)
    if isinstance(recipe.score, Scorer):
        recipe.score.warn(ranked.tally.oddities, data.source.place)
    return ranked


def _compare(
    data: LabelledData, recipe: Recipe, other: BatchScorer, max_fpr: float, every: str | None
) -> Comparison:
    first = _rank(data, recipe, max_fpr)
    # The later reads must find the same rows.
    data = replace(data, reader=replace(data.reader, digests=first.tally.digests))
    second = _rank(data, replace(recipe, score=other), max_fpr)
    rocs, totals = [first.roc, second.roc], first.ranking.sorter.totals
    start = partial(_PairedVariance, [recipe.score, other], rocs, totals)
    variance = sum(data.scan.each(data.reader, start))
    one, two = (Evaluation.of(ranked, max_fpr, every) for ranked in (first, second))
    return Comparison.of(one, two, variance)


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
