"""From the pilot's sample to the tables, and the weights from which their stages start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.logistic import Fitted, Logistic
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.row_sample import column
from fsauc_dist.data.selection import Selection, leave_out
from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.options import Options
from fsauc_dist.terms.axis import Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.variables import Variable, cycles
from fsauc_dist.training.choose import LADDER, MAX_CROSS, Chooser
from fsauc_dist.training.progress import Progress
from fsauc_dist.training.rungs import Rungs, SampleRows

_ORDERS = {"linear": 0, "curves": 1, "pairs": 2, "tables": 3}
_FOLDS = 3


@dataclass(frozen=True)
class TableStart:
    """Arrays by term are in standardised units, in which a dense term is (x − centre)·scale."""

    rungs: Rungs
    centre: Array
    scale: Array
    bounds: Array  # (2, measured terms), in the user's units: training clips values beyond them
    w: Array
    offset: float  # Added to the scores, it puts the classes' means on either side of zero.
    histograms: Array  # of the sample's scores
    likely: Array  # (2, terms): rows and curvature over all the data, as the sample suggests
    mean_weights: Array  # by class, like the next
    effective_shares: Array  # (Σ weight)² / Σ weight², over the rows
    sampled: float  # The share of all the rows that the weights were fitted to
    # Rows for calibration. With `unseen_scores`, each was scored by a fit to the others. Without,
    # the stages pass over them, and they are stepped through last.
    unseen: list[Chunk]
    unseen_scores: Array | None


def first_rungs(
    linear: Encoding, chunks: Sequence[Chunk], selection: Selection, options: Options
) -> tuple[Rungs, dict[str, Variable]]:
    """The one-column tables, and by name everything that a cross may use."""
    batches, signs = [chunk.batch for chunk in chunks], dict(options.monotone or {})
    numbers = [name for name in selection.numbers if name in linear.columns]
    crossed = {name for cross in options.crosses or () for name in cross}
    wanted = [name for name in numbers if options.terms != "linear" or name in crossed]
    curves = [Variable.curve(Knots(name, []), batches) for name in wanted]
    for name in selection.times:
        curves += (found := cycles(name, batches))
        if not found:
            leave_out(selection, name, "its rows do not span two days with times, or two weeks")
    stepped = [Variable.stepped(a) for a in linear.axes if a.form is Form.POINT and not a.smooth]
    if options.terms == "linear":
        rungs = Rungs(linear, [1.0] * len(linear.tables), signs)
    else:
        others = [table for table in linear.tables if table.axes[0].column not in numbers]
        rungs = Rungs(Encoding(others, linear.nonzeros), [3.0] * len(others), signs)
        # Many rows can show where a finer rung is needed. With few, every curve is given one.
        many = sum(map(len, chunks)) * len(curves) > 5e6
        for variable in curves:
            sizes = [16] if variable.name in signs else [4] if many else [4, 16]
            for cells in {id(variable.axes[c]): c for c in reversed(sizes)}.values():
                rungs.add(Table((variable.axes[cells],)), LADDER[cells])
    variables = {variable.name: variable for variable in (*stepped, *curves)}
    for name in sorted(crossed - variables.keys()):
        hint = suggestion(name, variables) or f" The choices are {listing(variables, 20)}."
        raise FsaucError(f"crosses cannot use {name!r}: the rows give it no table.{hint}")
    return rungs, variables


def choose_tables(
    sample: SampleRows,
    rungs: Rungs,
    variables: dict[str, Variable],
    options: Options,
    progress: Progress,
) -> Fitted:
    order = _ORDERS[options.terms]
    free = [v for name, v in variables.items() if name not in rungs.signs and v.axes[4].listed]
    forced = [tuple(variables[name] for name in cross) for cross in options.crosses or ()]
    for cross in forced:
        table = Table(tuple(variable.axes[4] for variable in cross))
        if table.combinations >= 2**62 or (
            table.discrete and sample.sliced(table, 0)[0].size > MAX_CROSS
        ):
            raise FsaucError(
                f"The cross {table.name!r} would have over {MAX_CROSS:,} terms, which is the "
                "limit. Cross fewer columns, or columns with fewer levels."
            )
    if options.l2 != "auto":
        rare = np.bincount(sample.positive, sample.weight).min()
        rungs.ridges = [max(float(options.l2) * rare, 1e-3)] * len(rungs.ridges)
    return Chooser(sample, rungs, free if order else [], order).run(
        forced, options.l2 == "auto", progress
    )


def cross_fitted(
    problem: Logistic, chunks: Sequence[Chunk], reader: Reader, whole: Fitted
) -> Array:
    """Each row's score by a fit, from the prior's centre, to the rows of the other folds.

    Each fit's scores get the median of the `whole` fit's. Its own intercept would be lowest just
    where its fold has the most positives.
    """
    fold = (reader.draw(column(chunks, "split_key"), "fold") * _FOLDS).astype(int)
    scores, start = np.zeros(len(fold)), np.zeros(len(problem.ridge)) + problem.centre
    for k in range(_FOLDS):
        own, others = fold == k, np.flatnonzero(fold != k)
        rows: dict[str, Any] = {
            "positive": problem.positive[others],
            "weight": problem.weight[others],
        }
        part = replace(problem, design=problem.design.take(others), **rows)
        every = problem.design.scores(part.fit(start, whole.intercept, 20).w)
        scores[own] = every[own] - np.median(every)
    return scores + np.median(problem.design.scores(whole.w))
