"""The stages of a model made of tables, and the model that they leave."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from fsauc_dist.core.block import BlockBuilder
from fsauc_dist.core.calibration import calibrate
from fsauc_dist.core.coordinates import Coordinates
from fsauc_dist.core.design import Design
from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import Roc, roc_in_memory
from fsauc_dist.core.rows import Rows
from fsauc_dist.core.solver import StageResult, quotas
from fsauc_dist.core.table_kernel import CURVATURE, ROWS, VALUE
from fsauc_dist.core.table_solver import TableSolver, TableState
from fsauc_dist.data.row_sample import column
from fsauc_dist.training.run import Run, Solved
from fsauc_dist.training.settings import table_step
from fsauc_dist.training.stages import run_stages
from fsauc_dist.training.table_pilot import pairwise_loss
from fsauc_dist.training.table_start import TableStart
from fsauc_dist.training.windows import Stepping


def solve_tables(run: Run) -> Solved:
    start, encoding = run.pilot.start, run.pilot.measures.encoding
    assert isinstance(start, TableStart)
    solver, d = _solver(run, start), len(start.centre)
    count = len(run.pilot.measures.rows(start.unseen[0][:1].batch).dense) - d
    identity = np.r_[start.centre, np.zeros(count)], np.r_[start.scale, np.ones(count)]
    coordinates = Coordinates(*identity, None, None)
    aside = (
        column(start.unseen, "position") if start.unseen_scores is None else np.empty(0, np.uint64)
    )
    stepping = Stepping(solver, coordinates, start.mean_weights, np.sort(aside))

    def design(rows: Rows) -> Design:
        return Design.of(rows, encoding.layout, start.centre, start.scale, encoding.terms)

    def validated(w: Array) -> Roc | None:
        if not (held := run.pilot.validation):
            return None
        scores = np.concatenate([design(sample.rows).scores(w) for sample in held])
        positive = np.repeat([False, True], [len(sample) for sample in held])
        return roc_in_memory(
            scores, positive, np.concatenate([s.weight for s in held]), run.options.max_fpr or 1.0
        )

    def record(result: StageResult, seconds: float) -> None:
        run.record(
            result.v,
            result.rows,
            result.positives,
            *solver.step_and_radius(result.stage),
            seconds,
            validated(result.v),
        )

    run_stages(run, stepping, solver.start(start.w, start.histograms), record)
    state = run.state.streams[0]
    assert isinstance(state, TableState)
    state, counts = state.copy(), run.pilot.census.counts.sum(axis=0)
    state.terms[:, ROWS:] /= run.settings.passes
    positive, weight = column(start.unseen, "positive"), column(start.unseen, "weight")
    scores, before = start.unseen_scores, start.w
    if scores is None:
        rows = Rows.concatenate([run.pilot.measures.rows(chunk.batch) for chunk in start.unseen])
        before = state.terms[:, VALUE].copy()
        scores = design(rows).scores(before) + start.offset
        builder = BlockBuilder(
            np.random.default_rng(run.options.seed).permutation(len(rows)), coordinates
        )
        builder.add(rows, positive, weight / start.mean_weights[positive * 1])
        replace(solver, passes=1, streams=1).step(state, builder.finish(), 0, len(rows))
    w, mass, curvature = (state.terms[:, k].copy() for k in (VALUE, ROWS, CURVATURE))
    # The calibration is of the weights `before`. A pairwise loss lets all the scores drift.
    offset = start.offset - (w - before)[d:] @ mass[d:] / counts.sum()

    totals, target = counts * start.mean_weights, positive.astype(float)
    weight = weight * (totals / np.bincount(positive, weight))[positive * 1]
    behind = run.update.rows if run.update else 0
    if run.update:  # The old rows speak through the old model's probabilities.
        old = run.update.model
        said = expit(np.concatenate([old.score_batch(chunk.batch) for chunk in start.unseen]))
        target += (said - target) * behind / (behind + counts.sum())
    slope, shift = calibrate(scores, target, weight, more_rows=behind)

    roc = validated(w)
    w[:d] *= start.scale
    curvature[:d] /= start.scale**2
    intercept = slope * (offset - start.centre @ w[:d]) + shift
    merged, w, support = start.rungs.merged(slope * w, mass, curvature)
    if run.update:
        rows_before, curvature_before = run.update.remembered(merged).astype(np.float32)
        support = replace(
            support, rows=support.rows + rows_before, curvature=support.curvature + curvature_before
        )
    loss = "square" if solver.loss.square else "pairwise logistic"
    origin = "updated" if run.update else "chosen on a sample and trained"
    note = f"tables {origin} on all rows, with the {loss} loss"
    return Solved(
        merged,
        w,
        float(intercept),
        support,
        roc,
        note,
        float(np.median(start.rungs.ridges)) / counts.min(),
    )


def _solver(run: Run, start: TableStart) -> TableSolver:
    settings, options, census = run.settings, run.options, run.pilot.census
    encoding, counts = run.pilot.measures.encoding, census.counts.sum(axis=0)
    loss = pairwise_loss(
        counts, start.effective_shares, options.max_fpr if options.partial else None
    )
    first = table_step(options, start)
    rows = int(counts.sum())
    return TableSolver(
        steps=[first / 2**k for k in range(settings.stages)],
        quotas=quotas(rows * settings.passes, settings.stages, settings.streams, census.exact),
        rows=rows,
        passes=settings.passes,
        streams=settings.streams,
        layout=encoding.layout,
        dense_terms=encoding.dense_terms,
        measurements=encoding.measurements,
        fixed=np.ascontiguousarray(np.array([*start.rungs.prior(), *start.likely], np.float32).T),
        offset=start.offset,
        loss=loss.as_square(start.histograms) if options.refine == 0 else loss,
        monotone=start.rungs.monotone(),
    )
