"""Weights that rank: solved by FSAUC's stages or exactly, and then refined."""

import math
import time
from dataclasses import replace

import numpy as np

from fsauc_dist.errors import FsaucError
from fsauc_dist.linear import settings
from fsauc_dist.linear.fitting import Fitting
from fsauc_dist.linear.pilot import PilotMisled
from fsauc_dist.linear.refinement import Refined, Refinement, refine_model
from fsauc_dist.linear.stages import run_stages


def rank(fit: Fitting, ridge_factor: int | None = None) -> Refined:
    """Weights over the live terms, of any scale."""
    state, options, first = fit.state, fit.run.options, fit.pilot.problem
    if not len(first.unit):
        raise FsaucError("Every value of every feature is zero. Check the data.")
    if not state.solved:
        (_solve_exactly if options.solver == "exact" else run_stages)(fit)
    fit.add_reads(state.reads)
    if not fit.pilot.measured:
        _complete_pilot(fit)

    assert state.w is not None
    problem, ridge, note = fit.pilot.problem, fit.ridge, ""
    w = state.w[problem.terms]
    if problem.has_closed_form:
        best = problem.minimiser(ridge)
        least = problem.objective(best, ridge)
        for row, own in zip(state.history[::-1], state.stage_weights[::-1], strict=False):
            row["loss"] = problem.objective(own, ridge)
            row["gap"] = max(row["loss"] - least, 0.0)
        # One read in the order of the files can leave FSAUC short, by more than the sampling error.
        short = state.history[-1]["gap"] > 2 * len(w) * least / problem.rare_rows
        ordered = fit.settings.drifting or not fit.pilot.measures.complete
        if short and ordered and settings.may_solve_exactly(options):
            w, note = best, "solved exactly from the moments, as the rows' order held FSAUC back; "
    refined = refine_model(job := Refinement(fit, ridge_factor), w)
    return replace(refined, note=note + refined.note, ridge_factor=job.ridge_factor)


def _solve_exactly(fit: Fitting) -> None:
    clock, problem = time.perf_counter(), fit.pilot.problem
    w = problem.minimiser(fit.ridge)
    row: dict[str, float] = {"rows": problem.rows, "positives": problem.positive.rows}
    row |= {"step_size": math.nan, "radius": math.nan}
    fit.record(w, row, time.perf_counter() - clock, fit.validation())
    fit.state.solved = True
    fit.save(1, last=True)


def _complete_pilot(fit: Fitting) -> None:
    assert fit.state.statistics is not None
    first = fit.pilot.problem
    pilot = fit.pilot = fit.pilot.completed(fit.state.statistics, fit.holding)
    if pilot.census.uneven and not fit.settings.uneven:
        raise PilotMisled("The rows turn out to be sorted by class", pilot.reads, pilot)
    wider = np.flatnonzero(pilot.problem.unit[: first.numbers] > 3 * first.unit[: first.numbers])
    if len(wider) and not first.has_closed_form:
        name = pilot.measures.encoding.owner(wider[0])
        raise PilotMisled(f"Column {name!r} varies far more than in the pilot", pilot.reads, pilot)
