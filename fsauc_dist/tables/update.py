"""An update: one more stage of the streams, which start from what an old model knows.

1. One read counts the new rows' levels, and `prior.py` widens the old tables to hold them.
2. The streams learn from the rows.
3. If a search of the shards then finds crosses, the streams run again with those too.
4. The intercept follows the new base rate, and the levels and cells that have died are forgotten.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from fsauc_dist.core.calibration import shift_to
from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import roc_in_memory
from fsauc_dist.data.row_sample import column, in_pieces
from fsauc_dist.model.model import Model
from fsauc_dist.tables import draws, finish, params, prune
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.grow import Grower, max_order
from fsauc_dist.tables.ladder import Ladder
from fsauc_dist.tables.model import finished_model
from fsauc_dist.tables.posterior import Posterior, Slices
from fsauc_dist.tables.prepared import Prepared
from fsauc_dist.tables.reading import Reading, most_levels
from fsauc_dist.tables.stages import Stages, Streamed
from fsauc_dist.tables.store import ShardStore
from fsauc_dist.training.run import Run, Trained


def update_tables(run: Run) -> Trained:
    """Rows that the model has learnt already give it back as it is."""
    init, options, reading = run.dataset.init, run.options, Reading.of(run)
    assert init is not None
    learnt = [entry["digest"] for entry in init.training.lineage if entry["action"] != "calibrate"]
    if options.skips_learnt_rows and f"{reading.survey.fingerprint:016x}" in learnt:
        run.warn(["The model has already learnt these rows, so it is unchanged."])
        return reading.trained(init)
    prepared = Prepared.of(reading)
    start, coder, stages = prepared.start, prepared.wide_coder, Stages(reading, prepared.wide_coder)
    searches = max_order(options) > 1
    shards = reading.shards(prepared.coder) if searches else None
    reading.release()
    rare_rows = float((reading.survey.weights[0] * coder.class_scales).min())
    size = 2 * rare_rows * float(reading.counts.max() / reading.counts.sum())
    old = _unseen_scores(reading, init, learnt=False)
    expected, move = _against_the_rate(reading, old, reading.rate)
    intercept = start.intercept + move * bool(options.decay)
    draft = Draft(run.engine, coder, start.ladders, intercept, rare_rows, size)
    draft.ridge = None if options.l2 == "auto" else max(float(options.l2) * rare_rows, 1e-3)

    # An earlier format's update was by another method, so it starts again.
    if saved := (run.journal.load("journal") or {}).get("update"):
        draft.restore(saved["draft"])
    streamed = Streamed.restored(saved["streamed"]) if saved else _start(run, stages, draft)
    searched = bool(saved and saved["searched"])
    _stream(run, stages, draft, streamed, searched)
    if shards and not searched:
        run.progress.phase("searching")
        if found := _crosses(prepared, stages.fitted(draft, streamed), shards):
            draft.ladders, stages.reads = [*draft.ladders, *found], 2 * stages.reads
            _stream(run, stages, draft, streamed := _start(run, stages, draft), searched=True)

    run.progress.phase("finishing")
    model = _finished(prepared, stages, draft, streamed)
    scores = _unseen_scores(reading, model, learnt=True)
    if coder.plain.measurements and options.decay and (why := _ranks_worse(reading, old, scores)):
        run.warn([why])
        model = _finished(prepared, stages, draft, _without_moves(streamed))
        scores = _unseen_scores(reading, model, learnt=False)
    rate = _followed_rate(reading, init, expected, move)
    shift = _against_the_rate(reading, scores, rate)[1]
    model = replace(model, intercept=model.intercept + shift)
    positives = reading.counts[1] * expected / reading.rate
    return reading.trained(model)._replace(expected_positives=positives)


def _finished(prepared: Prepared, stages: Stages, draft: Draft, streamed: Streamed) -> Model:
    reading, run, options = prepared.reading, prepared.reading.run, prepared.reading.run.options
    assert run.dataset.init is not None
    draft = stages.fitted(draft, streamed)
    total = streamed.total + options.decay * run.dataset.init.purified.total
    fitted = finish.Fitted(draft, total, 1.0, streamed.all_scores, stages, streamed.forgotten)
    prune.forget(draft, params.DEAD_ROWS * (options.decay < 1), most_levels(options))
    prune.simplify(draft, keep_knots=bool(options.knots))
    while prune.within_budget(draft, options.max_tables, options.max_cells):
        pass
    finish.centre(draft, total)
    row = {"tables": len(draft.ladders), "cells": sum(one.table.size for one in draft.ladders)}
    history = [reading.history_row(row) | {"seconds": sum(run.progress.seconds.values())}]
    return finished_model(run, prepared, fitted, history)


def _ranks_worse(reading: Reading, old: Array, new: Array) -> str:
    """A warning, if the new scores of the sample have the lower AUC by two paired standard errors.

    FSAUC's loss ranks a straight line's heavy tail far better than the logistic loss does.
    """
    positive, weight = (column(reading.sample, name) for name in ("positive", "weight"))
    before, after = (roc_in_memory(scores, positive, weight) for scores in (old, new))
    drop, shares = before.auc - after.auc, weight / np.bincount(positive, weight)[positive * 1]
    by_row = before.placements(old, positive) - after.placements(new, positive) - drop
    if drop <= max(2 * np.linalg.norm(by_row * shares), params.HARMLESS_DROP):
        return ""
    return (
        f"The update would lower the AUC on its own rows from {before.auc:.3f} to {after.auc:.3f}, "
        "so only the intercept has moved. Fit afresh, or use terms='curves', which suits updates."
    )


def _without_moves(streamed: Streamed) -> Streamed:
    for posterior in streamed.posteriors[1:]:
        posterior.slices.cells["gradient"] = 0
    return streamed


def _stream(run: Run, stages: Stages, draft: Draft, streamed: Streamed, searched: bool) -> None:
    total = sum(window.rows for window in stages.windows)
    run.progress.phase("streaming the new rows", total, "rows", done=streamed.rows)
    for rows, _ in stages.run(draft, streamed, stages.windows, stages.passes):
        record = {"searched": searched, "draft": draft.record(), "streamed": streamed.record()}
        run.journal.update({"update": record})
        run.progress.advance(rows)


def _crosses(prepared: Prepared, draft: Draft, shards: ShardStore) -> list[Ladder]:
    """Each must gain as much as a fit of all the rows would ask.

    The old rows did without it, so its ridge is raised by all the rows over the new ones.
    """
    run, number = prepared.reading.run, prepared.reading.survey.fingerprint  # Each night differs.
    size, seed = draft.size + 2 * _old_hessian(run), [run.options.seed, number]
    rate = min(params.DRAW_RATE, params.CELL_DRAW_ROWS / draft.size)
    rate += params.MORE_DRAWN_ROWS / draft.size
    drawn = shards.map(draws.draw, *draft.current(), rate, seed, True, prepared.dated)
    grower = Grower.of(prepared, draft, max(params.LEAST_GAIN * size, params.UPDATE_GAIN))
    found = replace(grower, dated=False).searched(None, drawn, number)
    return [Ladder.of(x.table, x.ridges[-1] / draft.dispersion * size / draft.size) for x in found]


def _old_hessian(run: Run) -> float:
    """Σ p(1 − p) over the old rows that still count."""
    assert run.dataset.init is not None
    old = run.dataset.init.training
    return run.options.decay * old.positives * (1 - old.positives / old.rows)


def _start(run: Run, stages: Stages, draft: Draft) -> Streamed:
    """The intercept is left nearly free, so that no table takes up a change in the base rate."""
    assert run.dataset.init is not None
    draft.arranged()
    streamed, decay = stages.start(draft), run.options.decay
    intercept, *posteriors = streamed.posteriors
    share = (draft.size + 2 * _old_hessian(run)) / params.SIZE_A_RIDGE
    # A ridge that was chosen on few rows may be far too large for those still to come.
    most = max(share, float(np.clip(10 * share * bool(decay), 1, params.UPDATE_RIDGE)))
    own = [replace(intercept, ridge=params.UPDATE_RIDGE)]
    for posterior, ladder in zip(posteriors, draft.ladders, strict=True):
        is_new = len(ladder.table.axes) > 1 and not ladder.curvature.any()
        own.append(posterior if is_new else _decayed(posterior, decay, most))
    return replace(streamed, posteriors=own, earlier=decay * run.dataset.init.training.rows)


def _decayed(posterior: Posterior, decay: float, most_ridge: float) -> Posterior:
    """A table whose cells are held at their old weights by their old Hessians, times the decay.

    Its ridge stays as it is, within a limit: the new rows alone are too few to choose another.
    """
    cells, table, ridge = posterior.slices.cells.copy(), posterior.table, posterior.ridge
    cells["prior"] *= decay
    cells["base"] *= decay > 0 or not posterior.learns
    cells["count"] = cells["rows"] + 2 * (decay == 1) * (cells["rows"] > 0)
    if posterior.first_ridge and not table.axes[1:]:
        ridge = min(ridge, params.UPDATE_RIDGE if table.smooth else most_ridge)
    return Posterior(table, Slices(posterior.slices.keys, cells), ridge, None)


def _against_the_rate(reading: Reading, scores: Array, rate: float) -> tuple[float, float]:
    """The mean probability of these scores of the sample, and the shift that makes it `rate`."""
    rows = reading.sample
    weight = column(rows, "weight") / reading.sampling.shown[column(rows, "positive") * 1]
    return float(np.average(expit(scores), weights=weight)), shift_to(scores, weight, rate)


def _unseen_scores(reading: Reading, model: Model, learnt: bool) -> Array:
    """The sample's log-odds, each without what the model has `learnt` from that row itself.

    A row moved its own score by r·(y − p) / (1 + r·p(1 − p)), where p was its probability before,
    and r is its weight times Σ x²/P over its cells: see `stream.py`. That is solved by iteration.
    """
    encoding, support, found = model.encoding, model.support, []
    assert support is not None
    precision = support.curvature.astype(float)
    for (table, span), rungs in zip(encoding.spans(), support.rungs, strict=True):
        precision[span] += rungs[-1][1] * (not table.shared)
    variances = 1 / precision[encoding.dense_terms :]
    for chunk in in_pieces(reading.sample, encoding.batch_rows):
        before = after = model.scorer.scores(rows := encoding.encode(chunk.batch))
        if learnt:
            reach = chunk.weight * reading.weight_scale * (rows.sparse.power(2) @ variances)
            for _ in range(5):
                p = expit(before)
                before = after - reach * (chunk.positive - p) / (1 + reach * p * (1 - p))
        found.append(before)
    return np.concatenate(found)


def _followed_rate(reading: Reading, init: Model, expected: float, move: float) -> float:
    """The mean probability that the new model should give the new rows.

    If all rows count alike, the rate goes the new rows' share of the way from what the old model
    `expected` of them to their own, which is `move` log-odds away. With `time` or a `decay`, it is
    also taken to wander, by as much as the change shows beyond its own noise.
    """
    options, counts = reading.run.options, reading.counts
    new = 1 / np.sum(1 / counts)  # The precision of their log-odds
    variance = counts.sum() / new / max(options.decay * init.training.rows, 1e-9)
    if options.time or options.decay < 1:
        variance += max(move**2 - params.RATE_NOISE / new, 0)
    return reading.rate + (expected - reading.rate) / (1 + new * variance)
