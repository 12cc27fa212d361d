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
from fsauc_dist.linear.convergence import exact_if_held_back, gap_warnings, stage_records
from fsauc_dist.linear.fitting import Fitting, State
from fsauc_dist.linear.holding import Holding, hold
from fsauc_dist.linear.log_odds import as_log_odds, with_every_level
from fsauc_dist.linear.outliers import has_heavy_tail, outlier_warnings
from fsauc_dist.linear.pairwise import CentredScore, Labelled, Scored
from fsauc_dist.linear.pilot import Pilot, take_pilot
from fsauc_dist.linear.refine import Refined, refined
from fsauc_dist.linear.shrinkage import JUDGING_ROWS, Unseen, judged_factors
from fsauc_dist.linear.stages import run_stages
from fsauc_dist.linear.statistics import TooFewRows
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Training
from fsauc_dist.training.run import Run, Trained


def fit_linear(run: Run) -> Trained:
    if run.options.knots and not run.dataset.selection.numbers:
        run.warn(["knots has no effect: it bends number columns, not categories or sparse rows."])
    if run.options.solver == "exact":
        steps = ["step_size", "stages", "streams", "passes"]
        run.warn(run.options.idle_warnings(steps, "the exact solution"))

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

    if not ranking.moved and run.options.solver == "fsauc":
        run.warn(gap_warnings(fit, ranking.w))

    # 4. Rows that w has not learnt give each table a factor, and turn the scores into log-odds.
    run.progress.phase("calibrating")
    ranking, unseen = _judged(fit, ranking)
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
    fit.solved(w)


def _refine(fit: Fitting, ridge_factor: int | None = None) -> Refined:
    """Weights over the live terms that rank the rows, at any scale."""
    assert fit.state.w is not None
    w, note = fit.state.w[fit.pilot.problem.terms], ""
    if fit.pilot.problem.has_closed_form and (exact := exact_if_held_back(fit)) is not None:
        w, note = exact, "solved exactly from the moments, as the rows' order held FSAUC back; "
    result = refined(fit, w, ridge_factor)
    return replace(result, note=note + result.note)


def _judged(fit: Fitting, ranking: Refined) -> tuple[Refined, Scored | None]:
    """The weights times their tables' factors, and unseen scores if calibration needs them."""
    problem, options, w = fit.pilot.problem, fit.run.options, ranking.w
    overfits = settings.may_overfit(problem)
    # Rare levels' weights may hold their own rows' labels, unless refinement has shrunk them.
    by_heart = overfits or (len(problem.live) and not ranking.moved)
    shrinks = (by_heart and len(problem.live)) or has_heavy_tail(problem, fit.pilot.samples)
    shrinks = shrinks and problem.rare_rows >= 50 and not options.partial
    shrinks = shrinks and (options.refine, options.radius, options.l2) == ("auto",) * 3
    unseen = None
    if shrinks or (overfits and not fit.pilot.validation):
        unseen = (
            (_last_stage(fit, ranking) or _refits(fit, ranking)) if by_heart else _sample(fit, w)
        )
        unseen = unseen and unseen.for_model(w, fit.clipped[0], fit.part_of_terms())
    factors = np.ones(unseen.parts.shape[1] if unseen else 0)
    if shrinks and unseen:
        factors = judged_factors(unseen, fit.part_of_terms()[: problem.numbers], options.seed)
    if (factors != 1).any():
        w, note = w * factors[fit.part_of_terms()], "; some tables were then rescaled"
        ranking = replace(ranking, w=w, note=ranking.note + note)
    if overfits and fit.pilot.validation:
        return ranking, Labelled.scored(fit.validation(), CentredScore.of(w, fit.clipped[0]))
    return ranking, Scored(unseen.parts @ factors, *unseen[1:]) if overfits and unseen else None


def _sample(fit: Fitting, w: Array) -> Unseen:
    """To a model of few terms, its own rows are as good as unseen."""
    (problem, samples), part_of = fit.clipped, fit.part_of_terms()
    parts = Labelled.standing_for_all([own.thinned(JUDGING_ROWS) for own in samples], problem)
    return Unseen.joined([Unseen.of(x, w, problem, part_of, int(part_of[-1]) + 1) for x in parts])


def _last_stage(fit: Fitting, ranking: Refined) -> Unseen | None:
    """Its rows, as the stage before scored them. They speak only for the solver's own weights."""
    unseen = Unseen.joined(fit.state.unseen) if fit.state.unseen and not ranking.moved else None
    return unseen if unseen and np.bincount(unseen.positive, minlength=2).min() >= 100 else None


def _refits(fit: Fitting, ranking: Refined) -> Unseen | None:
    """Fit again without a random fifth of the rows, a few times, and score each fifth."""
    run, pieces, parts = fit.run, [], int(fit.part_of_terms()[-1]) + 1
    run.progress.note("There are many terms for the rows, so a fit without some will calibrate.")
    options = replace(run.options, passes=fit.settings.passes, streams=1)
    options = options if ranking.moved else replace(options, refine=0)
    for number in range(1, settings.refits(fit.pilot.problem) + 1):
        seed = (options.seed + number) % 2**60
        reader = replace(run.dataset.reader, holdout=0.2, seed=seed, digests=fit.pilot.digests)
        partial = Run(replace(run.dataset, reader=reader), options, run.engine)
        try:
            refit = Fitting(partial, fit.holding, take_pilot(partial, fit.holding), State())
            if _solve(refit):
                continue
            w, problem = _refine(refit, ranking.ridge_factor).w, refit.pilot.problem
        except TooFewRows:
            continue
        fit.add_reads(refit.pilot.reads - 1 + fit.holding.unheld_share(fit.pilot.census.counts))
        part_of = refit.part_of_terms(like=fit).clip(max=parts - 1)
        pieces += [Unseen.of(rows, w, problem, part_of, parts) for rows in refit.validation()]
    return Unseen.joined(pieces) if pieces else None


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
        **stage_records(fit),
    )
