"""The linear model's fit, phase by phase.

FSAUC is the algorithm of Liu, Zhang, Chen, Wang and Yang, "Fast Stochastic AUC Maximization with
O(1/n)-Convergence Rate", ICML 2018. It minimises the pairwise square loss

    L(w) = E (1 − wᵀ(x₊ − x₋))²

without forming pairs, as a saddle point over the weights w, the two classes' mean scores a and b,
and a dual variable α. It takes m stages of n₀ rows each. Stage k makes primal-dual steps of size
η_k within a ball of radius r_k about its start, and the next stage starts from their mean.

One stage, from Parquet to weights, passes through these files:

    training/plan.py     deals the partitions to stages, as windows
    stages.py            sends each window to a worker, which runs a task of windows.py
    training/windows.py  reads its rows, which the first pass also measures (statistics.py)
    block.py             scales them (precondition.py), and shuffles them
    solver.py            has the schedule of η and r, and averages the iterates
    kernel.py            takes the steps
"""

import math
import time
from dataclasses import replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError
from fsauc_dist.linear import settings
from fsauc_dist.linear.fitting import Fitting, State
from fsauc_dist.linear.holding import Holding, hold
from fsauc_dist.linear.log_odds import as_log_odds, scores_of_unseen_rows, with_every_level
from fsauc_dist.linear.outliers import outlier_warnings
from fsauc_dist.linear.pairwise import CentredScore, Labelled, Scored
from fsauc_dist.linear.pilot import Pilot, take_pilot
from fsauc_dist.linear.refine import Refined, refined
from fsauc_dist.linear.stages import run_stages
from fsauc_dist.linear.statistics import TooFewRows
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Training
from fsauc_dist.training.run import Run, Trained


def fit_linear(run: Run) -> Trained:
    if run.options.knots and not run.dataset.selection.numbers:
        run.warn(["knots has no effect: it bends number columns, not categories or sparse rows."])

    # 1. A pilot of a few partitions fixes the terms, and estimates p, μ₊, μ₋ and the covariance.
    run.progress.phase("pilot")
    holding = hold(run.dataset, run.engine)
    if pilot := run.journal.load("statistics"):
        fit = Fitting(run, holding, pilot, run.journal.load("journal") or State())
    else:
        fit = _start(run, holding, take_pilot(run, holding))
    run.warn(fit.pilot.warnings)

    # 2. The stages find w. Their first pass measures all the rows. If those are too unlike the
    # pilot's, the stages start again from a pilot of every row, which cannot mislead.
    if reason := _solve(fit):
        run.progress.note(f"{reason}, so the data is read again.")
        pilot = fit.pilot
        if not pilot.measured or pilot.lacks:
            pilot = take_pilot(run, holding, everything=True).after(pilot.reads)
        fit = _start(run, holding, pilot)
        run.warn(fit.pilot.warnings)
        _solve(fit)

    # 3. L-BFGS refines w on losses that are closer to 1 − AUC than the square is.
    ranking = _refine(fit)

    # 4. A slope and an intercept turn the scores into log-odds, judged on rows that w has not seen.
    run.progress.phase("calibrating")
    unseen = None
    if settings.may_overfit(fit.pilot.problem):
        unseen = scores_of_unseen_rows(fit, ranking) or _scores_of_refits(fit, ranking)
    w, intercept, support = as_log_odds(fit, ranking.w, unseen)

    # 5. Levels and gaps that the pilot lacked get terms of their own.
    pilot, encoding = fit.pilot, fit.pilot.measures.encoding
    run.warn(outlier_warnings(encoding, pilot.problem, pilot.samples))
    model = Model(encoding, w, intercept, pilot.census.labels, _record(fit, ranking.note), support)
    model = with_every_level(model, fit)
    return Trained(model, pilot.reference, pilot.validation, pilot.held_rows, pilot.fingerprint)


def _start(run: Run, holding: Holding, pilot: Pilot) -> Fitting:
    run.journal.save("journal", State())  # First, or an older state could meet this pilot.
    run.journal.save("statistics", pilot)
    return Fitting(run, holding, pilot, State())


def _solve(fit: Fitting) -> str:
    """Minimise L into `fit.state.w`. Returns why the pilot misled, or else nothing."""
    estimate, state = fit.pilot.problem, fit.state
    if fit.pilot.lacks:
        return fit.pilot.lacks
    if not len(estimate.unit):
        raise FsaucError("Every value of every feature is zero. Check the data.")
    if not state.solved:
        (_solve_exactly if fit.run.options.solver == "exact" else run_stages)(fit)
    fit.add_reads(state.reads)
    if fit.pilot.measured:
        return ""
    assert state.statistics is not None
    if lacking := fit.pilot_lacks():
        return lacking

    fit.pilot = fit.pilot.completed(state.statistics, fit.holding)
    if fit.pilot.census.uneven and not fit.settings.uneven:
        return "The rows turn out to be sorted by class"
    k = estimate.numbers
    wider = np.flatnonzero(fit.pilot.problem.unit[:k] > 3 * estimate.unit[:k])
    if len(wider) and not estimate.has_closed_form:
        name = fit.pilot.measures.encoding.owner(wider[0])
        return f"Column {name!r} varies far more than in the pilot"
    return ""


def _solve_exactly(fit: Fitting) -> None:
    clock, problem = time.perf_counter(), fit.pilot.problem
    w = problem.minimiser(fit.ridge)
    row: dict[str, float] = {"rows": problem.rows, "positives": problem.positive.rows}
    row |= {"step_size": math.nan, "radius": math.nan}
    fit.record(w, row, time.perf_counter() - clock, fit.validation())
    fit.state.solved = True
    fit.save(1, last=True)


def _refine(fit: Fitting, ridge_factor: int | None = None) -> Refined:
    """Weights over the live terms that rank the rows, at any scale."""
    assert fit.state.w is not None
    w, note = fit.state.w[fit.pilot.problem.terms], ""
    if fit.pilot.problem.has_closed_form and (exact := _exact_if_held_back(fit)) is not None:
        w, note = exact, "solved exactly from the moments, as the rows' order held FSAUC back; "
    result = refined(fit, w, ridge_factor)
    return replace(result, note=note + result.note)


def _exact_if_held_back(fit: Fitting) -> Array | None:
    """Note each stage's gap L(w) − L(w*), and give w* if the order of the rows left a large one.

    A gap is large if it is over twice the sampling error of w*, terms · L(w*) / rare rows.
    """
    problem, state = fit.pilot.problem, fit.state
    best = problem.minimiser(fit.ridge)
    least = problem.objective(best, fit.ridge)
    for row, w in zip(state.history[::-1], state.stage_weights[::-1], strict=False):
        row["loss"] = problem.objective(w, fit.ridge)
        row["gap"] = max(row["loss"] - least, 0.0)
    large = state.history[-1]["gap"] > 2 * len(best) * least / problem.rare_rows
    ordered = fit.settings.drifting or not fit.pilot.measures.complete
    return best if large and ordered and settings.may_solve_exactly(fit.run.options) else None


def _scores_of_refits(fit: Fitting, ranking: Refined) -> Scored | None:
    """Fit again without a random fifth of the rows, a few times, and score each fifth."""
    run, parts = fit.run, []
    run.progress.note("There are many terms for the rows, so a fit without some will calibrate.")
    options = replace(run.options, passes=fit.settings.passes, streams=1)
    for number in range(1, settings.refits(fit.pilot.problem) + 1):
        seed = (options.seed + number) % 2**60
        reader = replace(run.dataset.reader, holdout=0.2, seed=seed, digests=fit.pilot.digests)
        partial = Run(replace(run.dataset, reader=reader), options, run.engine)
        try:
            refit = Fitting(partial, fit.holding, take_pilot(partial, fit.holding), State())
            if _solve(refit):
                continue
            score = CentredScore.of(_refine(refit, ranking.ridge_factor).w, refit.pilot.problem)
        except TooFewRows:
            continue
        fit.add_reads(refit.pilot.reads - 1 + fit.holding.unheld_share(fit.pilot.census.counts))
        parts.append(Labelled.scored(refit.validation(), score))
    return Scored(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def _record(fit: Fitting, note: str) -> Training:
    options, pilot, stepped = fit.run.options, fit.pilot, fit.run.options.solver != "exact"
    return Training(
        options=replace(options, label=pilot.census.labels.column, positive=None).to_dict(),
        rows=pilot.problem.rows,
        positives=pilot.problem.positive.rows,
        l2=fit.ridge,
        passes=fit.settings.passes * stepped,
        streams=fit.settings.streams * stepped,
        reads=round(pilot.reads, 6),
        kept=note,
        left_out=pilot.left_out,
        history=fit.state.history,
    )
