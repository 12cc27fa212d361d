"""From a pilot to a finished model."""

from dataclasses import replace

import numpy as np

from fsauc_dist.core.logistic import Logistic
from fsauc_dist.data.profile import profile_of
from fsauc_dist.data.row_sample import RowSample, column
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Training
from fsauc_dist.training import diagnostics
from fsauc_dist.run.effects import described
from fsauc_dist.training.linear_model import solve_linear
from fsauc_dist.training.pilot import LinearStart
from fsauc_dist.training.run import Run
from fsauc_dist.training.rungs import SampleRows
from fsauc_dist.training.table_model import solve_tables
from fsauc_dist.training.update import widened


def train(run: Run) -> Model:
    solved = solve_linear(run) if isinstance(run.pilot.start, LinearStart) else solve_tables(run)
    pilot, options, roc = run.pilot, run.options, solved.validation
    labels, counts = pilot.census.labels, pilot.census.counts.sum(axis=0)
    warnings, exact = pilot.warnings, options.solver == "exact"
    if isinstance(pilot.start, LinearStart):
        warnings = warnings + diagnostics.outliers(
            solved.encoding, pilot.start.problem, pilot.start.samples
        )
    old = run.update.model.training if run.update else None
    if run.update and old:
        counts = counts + np.rint(
            run.update.decay * np.array([old.rows - old.positives, old.positives])
        )
    training = Training(
        options=replace(options, label=labels.column, positive=None).to_dict(),
        rows=int(counts.sum()),
        positives=int(counts[1]),
        l2=solved.ridge,
        passes=0 if exact else run.settings.passes,
        streams=0 if exact else run.settings.streams,
        reads=round(pilot.reads, 6),
        kept=solved.note,
        validation_auc=roc.auc if roc else None,
        validation_partial_auc=roc.partial_auc if roc and options.max_fpr else None,
        left_out=old.left_out if old else pilot.left_out,
        warnings=warnings,
        effects=[],
        history=run.state.history,
    )
    model = Model(solved.encoding, solved.w, solved.intercept, labels, training, solved.support)
    if pilot.strangers:
        model = _with_strangers(model, pilot.strangers, run)
    if run.update and run.update.rows:
        share = run.update.rows / (run.update.rows + pilot.census.counts.sum())
        return described(model, pilot.reference or [], run.update.model.distributions, share)
    return described(model, pilot.reference or [])


def _with_strangers(model: Model, strangers: RowSample, run: Run) -> Model:
    """Add terms for the levels and gaps that the pilot missed, and fit them to their own rows."""
    chunks, columns = strangers.chunks, run.dataset.selection.among(model.encoding.columns)
    model, old = widened(
        model, profile_of(chunks, run.dataset.reader, columns, strangers.limit), chunks
    )
    support, free = model.support, np.ones(len(model.w), bool)
    assert support is not None
    free[old] = False
    sample, d = SampleRows(chunks, model.encoding, map), model.encoding.dense_terms
    design, ridge = sample.design(model.encoding), np.ones(len(free))
    for (table, span), rungs in zip(model.encoding.spans(), support.rungs, strict=True):
        # What the pilot lacked may be unlike the rest of its column, so its ridge is never heavy.
        ridge[span] = min(rungs[-1][1], 3.0) if len(table.axes) == 1 else rungs[-1][1]
        if table.name in run.pilot.measures.gapless and table.axes[0].holds_missing:
            free[span.start + table.axes[0].labels().index(None)] = True
    weight = (
        column(chunks, "weight")
        / column(run.pilot.reference or chunks, "weight").mean()
        / strangers.rate
    )
    w = model.w.copy()
    intercept = model.intercept + sample.centre @ w[:d]
    w[:d] /= sample.scale
    fitted = Logistic(design, sample.positive, weight, ridge, w).fit(w, intercept, 30, free)
    support.rows[free] = np.abs(design.sums(weight))[free]
    support.curvature[free] = design.sums(fitted.variance, squared=True)[free]
    return replace(model, w=np.where(free, fitted.w, model.w))
