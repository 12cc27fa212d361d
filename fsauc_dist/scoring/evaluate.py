"""Exact metrics on labelled data: of a model, of two side by side, or of any column of scores."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import Roc
from fsauc_dist.data.census import count_labels
from fsauc_dist.data.labels import Label, Labels, key_of
from fsauc_dist.data.reader import Chunk, Reader, Scan
from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.memory import TableSource, attach
from fsauc_dist.data.sources.open import is_dask, is_ray, open_source
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.model import Model, as_served
from fsauc_dist.model.scorer import Oddities, Scorer
from fsauc_dist.model.served import Served
from fsauc_dist.scoring.grouping import Grouping
from fsauc_dist.scoring.opened import LabelledData, scoring_engine
from fsauc_dist.scoring.ranking import BatchScorer, GivenScores, Ranked, Recipe, checked_share, rank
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
    share: float | None = None,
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
    each positive is worth, for the cut-offs. Each segment has the precision and recall of flagging
    its top `share`. `against` names a column of another model's scores, to compare with in two
    more reads.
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
        recipe = _recipe(opened, served.scorer, every, share)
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
    share: float | None = None,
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
        return _compare(
            opened, _recipe(opened, first.scorer, every, share), second.scorer, max_fpr, every
        )


def _max_fpr(model: Model, given: float | None) -> float:
    max_fpr = (model.training.options["max_fpr"] or 0.1) if given is None else given
    if not 0 < max_fpr <= 1:
        raise FsaucError(f"max_fpr must be a number above 0 and at most 1, not {given!r}.")
    return max_fpr


def _recipe(data: LabelledData, scorer: Scorer, every: str | None, share: Any) -> Recipe:
    grouping = Grouping.of(data.source, data.by, every, data.scan.engine)
    return Recipe(scorer, grouping, data.names["amount"], checked_share(share))


def _rank(data: LabelledData, recipe: Recipe, max_fpr: float) -> Ranked:
    ranked = rank(data.session, data.scan, data.reader, recipe, max_fpr, data.source.place)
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
    rocs, totals = [first.ranking.roc, second.ranking.roc], first.ranking.weights
    one, two = (Evaluation.of(ranked, max_fpr, every) for ranked in (first, second))
    start = partial(
        _PairedVariances, [recipe.score, other], rocs, totals, one.log_loss - two.log_loss
    )
    return Comparison.of(
        one, two, *np.sum([x for _, x in data.scan.by_task(data.reader, start)], axis=0)
    )


@dataclass
class _PairedVariances:
    """Σ share²·((V₁ − AUC₁) − (V₂ − AUC₂))² by class, and the like for the log loss."""

    scorers: list[BatchScorer]
    rocs: list[Roc]
    totals: Array  # each class's weight
    loss_difference: float
    total: Any = 0.0

    def add(self, chunk: Chunk) -> None:
        scores = [score(chunk.batch, Oddities()) for score in self.scorers]
        positive = chunk.positive
        one, other = (
            roc.placements(x, positive) - roc.auc for x, roc in zip(scores, self.rocs, strict=True)
        )
        ranks = (one - other) * chunk.weight / self.totals[positive.astype(int)]
        one, other = np.logaddexp(0, np.where(positive, -1, 1) * scores)
        losses = (one - other - self.loss_difference) * chunk.weight / self.totals.sum()
        self.total += np.array([ranks @ ranks, losses @ losses])

    def finish(self) -> Array:
        return self.total + np.zeros(2)


def roc_auc_score(
    y_true: Any, y_score: Any, sample_weight: Any = None, *, engine: Any = "auto"
) -> float:
    """The exact area under the ROC curve, with ties counting half, in bounded memory.

    The arguments are columns of equal length, matched by position: all in memory, or Dask Series
    or arrays with the same partitions. The positive class is the larger number, or true or yes.

    >>> roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.4, 0.8])
    0.875
    """
    columns = {"y_true": y_true, "y_score": y_score, "sample_weight": sample_weight}
    columns = {name: values for name, values in columns.items() if values is not None}
    reader = Reader(["y_score"], "y_true", None if sample_weight is None else "sample_weight")
    if any(map(is_ray, columns.values())):
        raise FsaucError("Ray Datasets cannot be matched by position. Use fsauc_dist.evaluate.")
    data = _as_table(columns)
    if engine == "auto" and not is_dask(data):
        engine = "local"
    with open_session(engine) as session:
        source = open_source(data, session, Expected())
        parts = list(enumerate(source.partitions(reader.columns)))
        met: dict[str, Label] = {}
        for k in range(0, len(parts), step := session.engine.workers):
            for counts in count_labels(Scan(session.engine, parts[k : k + step]), reader):
                met = counts.met | met
            if len(met) > 1:
                break
        reader = replace(reader, labels=Labels.choose(reader.label, met, None, source.place))
        scan, recipe = Scan(session.engine, parts), Recipe(GivenScores("y_score"))
        return rank(session, scan, reader, recipe, 1.0, source.place).ranking.roc.auc


def _as_table(columns: dict[str, Any]) -> Any:
    """A Dask DataFrame if every column is lazy, and otherwise a table in memory."""
    if lazy := [name for name, values in columns.items() if is_dask(values)]:
        from fsauc_dist.data.sources import dask_columns

        if len(lazy) == len(columns):
            return dask_columns.side_by_side(columns)
        dask_columns.check_same_order(*columns.values())
        columns = columns | {name: columns[name].compute() for name in lazy}
    table = pa.table({"": pa.nulls(len(columns["y_true"]))})
    for name, column in columns.items():
        table = attach(table, name, column)
    return TableSource(table, "the arguments")
