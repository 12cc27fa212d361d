"""A linear model: solved by FSAUC's stages or exactly, then refined and calibrated."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit

from fsauc_dist.core.calibration import calibrate
from fsauc_dist.core.coordinates import Coordinates
from fsauc_dist.core.jit import Array
from fsauc_dist.core.labelled import CentredScore, Labelled
from fsauc_dist.core.outliers import tamed
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.roc import Roc
from fsauc_dist.core.solver import UNSEEN_SCORES, Solver, StageResult, StreamState
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.support import Support
from fsauc_dist.training import settings
from fsauc_dist.training.pilot import LinearStart, PilotMisled, take_pilot
from fsauc_dist.run.progress import Progress
from fsauc_dist.training.refinement import Refined, Refinement, refine_model
from fsauc_dist.training.run import Run, Solved
from fsauc_dist.training.stages import run_stages
from fsauc_dist.training.state import Listener, TrainingState
from fsauc_dist.training.windows import Stepping


def solve_linear(run: Run) -> Solved:
    refined = _ranking(run)
    start, encoding = _tamed(run), run.pilot.measures.encoding
    problem, score = start.problem, CentredScore.of(refined.w, start.problem)
    in_sample = Labelled.scored(Labelled.standing_for_all(start.samples, problem), score)
    scores, positive, weight = _unseen_scores(run, refined) or in_sample
    totals = np.array([problem.negative.weight, problem.positive.weight])
    slope, shift = calibrate(
        scores, positive, weight * (totals / np.bincount(positive, weight))[positive * 1]
    )

    by_term = np.zeros((3, encoding.terms))
    by_term[0, problem.terms] = slope * refined.w
    p = expit(slope * in_sample[0] + shift)
    bend = np.bincount(in_sample[1], in_sample[2] * p * (1 - p)) * problem.rows / totals.sum()
    by_term[1, problem.terms] = totals @ np.abs(problem.means) * problem.rows / totals.sum()
    by_term[1, : encoding.measurements] = problem.rows
    offsets = problem.means.copy()
    offsets[:, : encoding.measurements] -= (totals @ offsets / totals.sum())[
        : encoding.measurements
    ]
    by_term[2, problem.terms] = bend @ (problem.variances + offsets**2)
    ridge = settings.ridge(run.options, start)
    rungs = [[([None] * len(table.smooth), 1.0)] for table in encoding.tables]
    with np.errstate(over="ignore"):
        support = Support(by_term[1].astype("f4"), by_term[2].clip(max=1e38).astype("f4"), rungs)
    encoding = encoding.recentred(totals @ problem.means / totals.sum())
    roc = _validated(run, refined.w, problem)
    return Solved(
        encoding, by_term[0], slope * score.intercept + shift, support, roc, refined.note, ridge
    )


def _start(run: Run) -> LinearStart:
    assert isinstance(run.pilot.start, LinearStart)
    return run.pilot.start


def _tamed(run: Run) -> LinearStart:
    """For refinement and calibration, which need not suffer from outliers as a square does."""
    start = _start(run)
    return LinearStart(*tamed(start.problem, start.samples), start.cv_ridge)


def _validated(run: Run, w: Array, problem: Problem) -> Roc | None:
    held = [Labelled.of(s, bool(k), problem) for k, s in enumerate(run.pilot.validation or ())]
    return Labelled.roc(held, w, problem, run.options.max_fpr) if held else None


def _ranking(run: Run, ridge_factor: int | None = None) -> Refined:
    """Weights over the live terms, of any scale."""
    state, options, first = run.state, run.options, _start(run).problem
    if not len(first.unit):
        raise FsaucError("Every value of every feature is zero. Check the data.")

    def record(
        w: Array, rows: int, positives: int, step: float, radius: float, seconds: float
    ) -> None:
        run.record(w, rows, positives, step, radius, seconds, _validated(run, w, first))
        state.w = w
        state.stage_weights += [w] * first.has_closed_form

    if options.solver != "exact":
        _run_stages(run, first, record)
    elif not state.history:
        clock, w = time.perf_counter(), first.minimiser(settings.ridge(options, _start(run)))
        record(w, first.rows, first.positive.rows, math.nan, math.nan, time.perf_counter() - clock)
        run.listener.update(state, 1, last=True)

    problem, ridge = _start(run).problem, settings.ridge(options, _start(run))
    assert state.w is not None
    w, note = state.w[np.searchsorted(first.terms, problem.terms)], ""
    if problem.has_closed_form:
        best = problem.minimiser(ridge)
        least = problem.objective(best, ridge)
        for row, own in zip(state.history[::-1], state.stage_weights[::-1], strict=False):
            row["loss"] = problem.objective(own, ridge)
            row["gap"] = max(row["loss"] - least, 0.0)
        # One read in the order of the files can leave FSAUC short, by more than the sampling error.
        noise = (
            2
            * len(w)
            * least
            / min(problem.negative.effective_rows, problem.positive.effective_rows)
        )
        if (
            first is not problem
            and settings.may_solve_exactly(options)
            and state.history[-1]["gap"] > noise
        ):
            w, note = best, "solved exactly from the moments, as the rows' order held FSAUC back; "
    elif first is not problem and (column := _outgrown(first, problem, run)):
        raise PilotMisled(
            f"Column {column!r} varies far more than in the pilot", run.pilot.reads, run.pilot
        )
    refined = refine_model(job := Refinement(run, _tamed(run), ridge_factor), w)
    return replace(refined, note=note + refined.note, ridge_factor=job.ridge_factor)


def _outgrown(first: Problem, problem: Problem, run: Run) -> str | None:
    k = problem.numbers
    wider = np.flatnonzero(problem.unit[:k] > 3 * first.unit[:k])
    return run.pilot.measures.encoding.owner(wider[0]) if len(wider) else None


def _run_stages(run: Run, problem: Problem, record: Callable[..., None]) -> None:
    chosen, estimated = run.settings, run.pilot.reference is None
    ridge = settings.ridge(run.options, _start(run))
    coordinates = Coordinates.build(problem, ridge, chosen.precondition)
    solver = Solver.build(
        problem,
        coordinates,
        ridge=ridge,
        radius=chosen.l1_radius,
        step_size=run.options.step_size,
        passes=chosen.passes,
        streams=chosen.streams,
        exact_rows=run.pilot.census.exact,
    )
    solver = replace(solver, scores_unseen=chosen.passes == 1 and settings.may_overfit(problem))
    classes = problem.negative, problem.positive
    mean_weights = np.array([moments.weight / moments.rows for moments in classes])
    first = solver.start()
    if estimated:
        first = replace(first, class_sums=solver.first_sums(problem, coordinates))

    def ended(result: StageResult, seconds: float) -> None:
        w = coordinates.coefficients(result.v)
        record(w, result.rows, result.positives, *solver.step_and_radius(result.stage), seconds)

    run_stages(run, Stepping(solver, coordinates, mean_weights), first, ended)


def _unseen_scores(run: Run, refined: Refined) -> tuple[Array, Array, Array] | None:
    """Scores, classes and weights of rows that the weights had not seen, if that could matter."""
    problem, state = _start(run).problem, run.state
    if not settings.may_overfit(problem):
        return None
    if run.pilot.validation:
        held = [Labelled.of(s, bool(k), problem) for k, s in enumerate(run.pilot.validation)]
        return Labelled.scored(held, CentredScore.of(refined.w, problem))
    last = state.streams[0] if state.streams else None
    met = last.unseen if isinstance(last, StreamState) and not refined.moved else None
    if met is not None and met.sum(axis=1).min() >= 100:  # The last stage's rows, by the one before
        positive, bins = np.nonzero(met)
        scores, weight = UNSEEN_SCORES[bins], met[positive, bins]
        mean = (problem.p - 0.5) * problem.q @ refined.w  # of the finished model's centred scores
        return scores + mean - np.average(scores, weights=weight), positive > 0, weight

    # Otherwise the whole fit is rehearsed without a fifth of the rows.
    run.progress.note("There are many terms for the rows, so a fit without some will calibrate.")
    parts = []
    for k in range(1, settings.rehearsals(problem) + 1):
        reader = replace(run.dataset.reader, holdout=0.2, seed=(run.options.seed + k) % 2**60)
        dataset, options = (
            replace(run.dataset, reader=reader),
            replace(run.options, passes=run.settings.passes, streams=1),
        )
        try:
            pilot = take_pilot(dataset, options, run.engine, Progress())
            rehearsal = Run(
                dataset, pilot, options, run.engine, TrainingState(), Listener(), Progress()
            )
            w, own = _ranking(rehearsal, refined.ridge_factor).w, _start(rehearsal).problem
        except (FsaucError, PilotMisled):  # The rows cannot be split so as to leave both classes.
            continue
        held = [
            Labelled.of(s, bool(c), own) for c, s in enumerate(rehearsal.pilot.validation or ())
        ]
        parts.append(Labelled.scored(held, CentredScore.of(w, own)))
        run.add_reads(rehearsal.pilot.reads - 1 + run.dataset.unheld_share(pilot.census.counts))
    return tuple(map(np.concatenate, zip(*parts, strict=True))) or None  # type: ignore[return-value]
