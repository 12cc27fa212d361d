"""`class_statistics`: the distributed reduction on which the linear model rests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fsauc_dist.data.sources.open import engine_for, with_columns
from fsauc_dist.engines.session import open_session
from fsauc_dist.linear.holding import hold
from fsauc_dist.linear.pilot import take_pilot
from fsauc_dist.options import Options, check_names
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.progress import show_progress
from fsauc_dist.training.run import Run

_ACCESS = "storage_options", "csv_options", "scratch", "where"
_TERMS = "positive", "features", "exclude", "categorical", "max_levels", "hash_bits", "knots"


@dataclass(frozen=True, eq=False)
class ClassStatistics:
    """The last two are by "positive" and "negative". All but `rows` are weighted."""

    rows: int
    rate: float  # p̂
    means: dict[str, pd.Series]
    second_moments: dict[str, pd.DataFrame | pd.Series]  # E xxᵀ, or its diagonal


def class_statistics(
    data: Any,
    label: Any = None,
    *,
    weight: Any = None,
    group: Any = None,
    engine: Any = "auto",
    progress: bool | None = None,
    **keywords: Any,
) -> ClassStatistics:
    """The positive rate, and each class's means and second moments, in one read and with no fit.

    They are of the terms that a linear model would have: each number, and an indicator for each
    level and gap. Past 2,048 terms, the second moments are only each term's own. The `keywords`
    are those of `fit` that choose the rows and terms.

    >>> table = pd.DataFrame({"visits": [1, 3, 2, 8], "y": [0, 1, 0, 1]})
    >>> float(class_statistics(table).means["positive"]["visits"])
    5.5
    """
    check_names(keywords, [*_ACCESS, *_TERMS, "seed"])
    engine, access = engine_for(data, engine), [keywords.pop(name, None) for name in _ACCESS]
    data, roles = with_columns(data, label=label, weight=weight, group=group)
    options = Options.of(**keywords, **roles, refine=0)
    with open_session(engine, *access) as session, show_progress(progress) as bar:
        run = Run(Dataset.open(data, None, options, session), options, session.engine, bar)
        holding = hold(run.dataset, run.engine)
        pilot = take_pilot(run, holding, exact=True)
        if pilot.lacks:
            pilot = take_pilot(run, holding, everything=True, exact=True)
    problem, encoding = pilot.problem, pilot.measures.encoding
    by_term = np.zeros((4, encoding.terms))
    by_term[:, problem.terms] = *problem.means, *(problem.variances + problem.means**2)
    names, used = encoding.describe(by_term[2:].sum(axis=0))
    means, seconds = {}, dict[str, Any]()
    for k, (name, moments) in enumerate(
        zip(("negative", "positive"), problem.classes, strict=True)
    ):
        mean = means[name] = pd.Series(by_term[k, used], pd.Index(names, name="term"))
        seconds[name] = pd.Series(by_term[2 + k, used], mean.index)
        if problem.has_closed_form:
            covariance = moments.dense.scatter[np.ix_(used, used)] / moments.weight
            seconds[name] = pd.DataFrame(covariance + np.outer(mean, mean), mean.index, mean.index)
    rate = float(problem.weights[1] / problem.weights.sum())
    return ClassStatistics(problem.rows, rate, means, seconds)
