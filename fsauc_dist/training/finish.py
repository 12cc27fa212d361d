"""From statistics to a finished model: solve, refine, calibrate."""

import math
import time
from dataclasses import replace

import numpy as np

from fsauc_dist.core.calibration import calibrate
from fsauc_dist.core.labelled import Labelled, Scorer
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Training
from fsauc_dist.training.effects import column_effects
from fsauc_dist.training.refinement import refine_model
from fsauc_dist.training.run import Run
from fsauc_dist.training.stages import Outcome, run_stages


def train(run: Run) -> Model:
    statistics, options, problem = run.statistics, run.options, run.statistics.problem
    if not len(problem.unit):
        raise FsaucError("Every value of every feature is zero. Check the data.")
    outcome = _solve_exactly(run) if options.solver == "exact" else run_stages(run)
    assert run.journal.w is not None
    refined = refine_model(run, run.journal.w)

    scorer = Scorer.of(refined.w, problem)
    slope, shift = calibrate(*Labelled.scored(run.sample, scorer))
    w = np.zeros(statistics.encoding.terms)
    w[problem.terms] = slope * refined.w
    roc = (
        Labelled.roc(run.validation, refined.w, problem, options.max_fpr)
        if run.validation
        else None
    )
    training = Training(
        options=replace(options, label=statistics.labels.column, positive=None).to_dict(),
        rows=problem.rows,
        positives=problem.positive.rows,
        l2=run.ridge,
        passes=outcome.passes,
        streams=outcome.streams,
        reads=statistics.reads + outcome.reads + refined.reads,
        kept=refined.note,
        validation_auc=roc.auc if roc else None,
        validation_partial_auc=roc.partial_auc if roc and options.max_fpr else None,
        left_out=statistics.left_out,
        warnings=statistics.warnings,
        effects=column_effects(statistics, w),
        history=run.journal.history,
    )
    intercept = slope * scorer.intercept + shift
    return Model(statistics.encoding, w, intercept, statistics.labels, training)


def _solve_exactly(run: Run) -> Outcome:
    if not run.journal.history:
        problem, start = run.statistics.problem, time.perf_counter()
        w = problem.minimiser(run.ridge)
        seconds = time.perf_counter() - start
        run.record(w, problem.rows, problem.positive.rows, math.nan, math.nan, seconds)
        run.listener.update(run.journal, 1, last=True)
    return Outcome()
