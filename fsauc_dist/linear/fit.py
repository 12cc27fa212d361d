"""A linear model, from the data set to its record."""

from dataclasses import replace

import numpy as np

from fsauc_dist.linear.calibrated import calibrated
from fsauc_dist.linear.fitting import Fitting, State
from fsauc_dist.linear.holding import hold
from fsauc_dist.linear.late_terms import fit_late_terms
from fsauc_dist.linear.neutral import neutral
from fsauc_dist.linear.outliers import outlier_warnings
from fsauc_dist.linear.pilot import PilotMisled, take_pilot
from fsauc_dist.linear.ranking import rank
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Training
from fsauc_dist.training.run import Run, Trained


def fit_linear(run: Run) -> Trained:
    if run.options.knots and not run.dataset.selection.numbers:
        run.warn(["knots has no effect: it bends number columns, not categories or sparse rows."])
    holding = hold(run.dataset, run.engine)
    pilot = saved = run.journal.load("statistics")
    state, everything, reads = (saved and run.journal.load("journal")) or State(), False, 0.0
    while True:
        try:
            pilot = pilot or take_pilot(run, holding, everything).after(reads)
            if pilot is not saved:
                run.journal.save("journal", state)  # First, or an older state could meet it.
                run.journal.save("statistics", pilot)
            run.warn(pilot.warnings)
            fit = Fitting(run, holding, pilot, state)
            model, pilot = _model(fit), fit.pilot
            return Trained(
                model, pilot.reference, pilot.validation, pilot.held_rows, pilot.fingerprint
            )
        except PilotMisled as misled:  # What follows has seen every row, so this happens once.
            run.progress.note(f"{misled}, so the data is read again.")
            pilot, state, everything, reads = misled.pilot, State(), True, misled.reads


def _model(fit: Fitting) -> Model:
    refined = rank(fit)
    w, intercept, support = calibrated(fit, refined)
    run, pilot, problem = fit.run, fit.pilot, fit.tamed[0]
    encoding, labels = pilot.measures.encoding, pilot.census.labels
    stepped = run.options.solver != "exact"
    run.warn(outlier_warnings(encoding, pilot.problem, pilot.samples))
    training = Training(
        options=replace(run.options, label=labels.column, positive=None).to_dict(),
        rows=problem.rows,
        positives=problem.positive.rows,
        l2=fit.ridge,
        passes=fit.settings.passes * stepped,
        streams=fit.settings.streams * stepped,
        reads=round(pilot.reads, 6),
        kept=refined.note,
        validation_auc=None,
        validation_partial_auc=None,
        left_out=pilot.left_out,
        warnings=list(run.said),
        effects=[],
        history=fit.state.history,
    )
    means = np.zeros(encoding.terms)
    means[problem.terms] = problem.mean
    model = neutral(Model(encoding, w, intercept, labels, training, support), means)
    return fit_late_terms(model, pilot.unlisted, problem.weights.sum() / problem.rows, run.dataset)
