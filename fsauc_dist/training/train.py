"""From a pilot to a finished model: solve, refine, calibrate."""

import math
import time
from dataclasses import replace

import numpy as np

from fsauc_dist.core.calibration import calibrate
from fsauc_dist.core.labelled import CentredScore, Labelled
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Training
from fsauc_dist.training.effects import column_effects
from fsauc_dist.training.refinement import refine_model
from fsauc_dist.training.run import Run
from fsauc_dist.training.stages import run_stages


def train(run: Run) -> Model:
    pilot, options, problem = run.pilot, run.options, run.pilot.problem
    if not len(problem.unit):
        raise FsaucError("Every value of every feature is zero. Check the data.")
    encoding, labels, exact = (
        pilot.measures.encoding,
        pilot.census.labels,
        options.solver == "exact",
    )
    reads = _solve_exactly(run) if exact else run_stages(run)
    assert run.state.w is not None
    refined = refine_model(run, run.state.w)

    score = CentredScore.of(refined.w, problem)
    slope, shift = calibrate(*Labelled.scored(run.sample, score))
    w = np.zeros(encoding.terms)
    w[problem.terms] = slope * refined.w
    roc = (
        Labelled.roc(run.validation, refined.w, problem, options.max_fpr)
        if run.validation
        else None
    )
    training = Training(
        options=replace(options, label=labels.column, positive=None).to_dict(),
        rows=problem.rows,
        positives=problem.positive.rows,
        l2=run.settings.ridge,
        passes=0 if exact else run.settings.passes,
        streams=0 if exact else run.settings.streams,
        reads=pilot.reads + reads + refined.reads,
        kept=refined.note,
        validation_auc=roc.auc if roc else None,
        validation_partial_auc=roc.partial_auc if roc and options.max_fpr else None,
        left_out=pilot.left_out,
        warnings=pilot.warnings,
        effects=column_effects(pilot, w),
        history=run.state.history,
    )
    intercept = slope * score.intercept + shift
    return Model(encoding, w, intercept, labels, training)


def _solve_exactly(run: Run) -> float:
    if not run.state.history:
        problem, start = run.pilot.problem, time.perf_counter()
        w = problem.minimiser(run.settings.ridge)
        seconds = time.perf_counter() - start
        run.record(w, problem.rows, problem.positive.rows, math.nan, math.nan, seconds)
        run.listener.update(run.state, 1, last=True)
    return 0.0
