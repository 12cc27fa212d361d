"""The model that a fitted draft stands for, and the record of its training."""

from dataclasses import replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Support, Training
from fsauc_dist.tables import finish, names, stages
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.prepared import Prepared
from fsauc_dist.tables.prior import frozen_gifts
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.number import Offset
from fsauc_dist.terms.table import Table
from fsauc_dist.training.run import History, Run


def finished_model(
    run: Run,
    prepared: Prepared,
    draft: Draft,
    slope: float,
    by_cell: Array,
    history: History,
) -> Model:
    options, reading, init = run.options, prepared.reading, run.dataset.init
    if not reading.counted:  # Rows are counted with weights of mean 1.
        by_cell = by_cell * (reading.counts.sum() / reading.survey.weights[0].sum())
    counts, old = reading.counts, np.zeros(2)
    if init:
        old = options.decay * np.array(
            [init.training.rows - init.training.positives, init.training.positives]
        )
    rows = draft.by_ladder(by_cell[[0, -1]].T)
    rows = [own + ladder.earlier for own, ladder in zip(rows, draft.ladders, strict=True)]
    total = by_cell[0, 0] + (options.decay * init.purified.total if init else 0)

    finish.centre(draft, [own[:, 0] for own in rows], total)
    intercept = (
        draft.intercept if init else finish.calibrated_intercept(draft, prepared.shards, slope)
    )
    encoding, w, intercept, support = _in_users_units(draft, rows, total, slope, intercept)
    run.warn(names.exceeded_budgets(options, encoding))
    counts = np.array([counts.sum() + round(old.sum()), round(counts[1] + old[1])])
    ridges = [ridge for one in draft.ladders for ridge in one.ridges] or [0.0]
    passes = stages.passes(reading)
    on = f"{sum(reading.survey.kept):,} rows, and corrected by all" if passes else "every row"
    training = Training(
        options=replace(options, label=reading.census.labels.column, positive=None).to_dict(),
        rows=int(counts[0]),
        positives=int(counts[1]),
        l2=float(draft.ridge or np.median(ridges)) / draft.rare_rows,
        passes=max(passes, 1),
        streams=1,
        reads=1.0 + passes + run.dataset.training.computed,
        kept=f"tables {'updated' if init else 'fitted'} on {on}, by L-BFGS on the logistic loss",
        validation_auc=None,
        validation_partial_auc=None,
        left_out=init.training.left_out if init else _left_out(prepared, encoding),
        warnings=list(run.said),
        effects=[],
        history=history,
    )
    support = support if options.terms == "steps" else replace(support, positives=None)
    pinned = {name: init.purified.parts[name].mean for name in options.frozen or () if init}
    labels = reading.census.labels
    model = Model(encoding, w, intercept, labels, training, support, pinned=pinned)
    if pinned:  # Or a cross would move a frozen column's effect after all.
        model = replace(model, w=w - frozen_gifts(model, options.frozen)[1])
    return model


def _left_out(prepared: Prepared, encoding: Encoding) -> dict[str, str]:
    selection = prepared.start.selection
    unused = (name for name in selection.columns if name not in encoding.columns)
    return dict.fromkeys(unused, "it did not earn a table") | selection.left_out


def _in_users_units(
    draft: Draft, rows: list[Array], total: float, slope: float, intercept: float
) -> tuple[Encoding, Array, float, Support]:
    """Each column's own table comes first, and then the crosses by their worth."""
    coder, plain, ladders = draft.coder, draft.plain_count, draft.ladders

    def place(k: int) -> tuple[int, float]:
        axes = ladders[k].table.axes
        return (0, draft.columns[axes[0].name]) if not axes[1:] else (1, -ladders[k].worths().sum())

    order = [*range(plain), *sorted(range(plain, len(ladders)), key=place)]
    by_term = np.hstack(
        [
            [ladders[k].weights * slope, ladders[k].curvature + ladders[k].memory, *rows[k].T]
            for k in order
        ]
    )
    d, units = coder.plain.dense_terms, coder.standardiser
    by_term[0, :d] *= units.scale
    with np.errstate(over="ignore", divide="ignore"):
        by_term[1, :d] = np.minimum(by_term[1, :d] / units.scale**2, 1e38)
    by_term[2:, : coder.plain.measurements] = [[total], [0]]
    intercept -= float(units.centre @ by_term[0, :d])

    tables = [*coder.plain.tables, *_sharing_axes([ladders[k].table for k in order[plain:]])]
    ridges = iter(float(ladders[k].ridges[-1:].sum()) or 1.0 for k in order)
    rungs: list[list[tuple[list[None], float]]] = []
    for table in tables:
        rungs.append(rungs[-1] if table.shared else [([None] * len(table.smooth), next(ridges))])
    if coder.offset is not None:
        tables.insert(len(coder.plain.dense), Table((Offset(coder.offset),)))
        rungs.insert(len(coder.plain.dense), [([], 1.0)])
        by_term = np.insert(by_term, d, [1, 0, total, 0], axis=1)
    nonzeros = coder.plain.nonzeros + sum(2 ** len(one.table.smooth) for one in ladders[plain:])
    curvature, mass, positives = by_term[1:].clip(0).astype(np.float32)
    support = Support(mass, curvature, rungs, positives)
    return Encoding(tables, nonzeros), by_term[0].copy(), float(intercept), support


def _sharing_axes(tables: list[Table]) -> list[Table]:
    """Equal axes as one object, which is then stored and read once."""
    known: dict[tuple[str, int], list[Axis]] = {}

    def shared(axis: Axis) -> Axis:
        alike = known.setdefault((axis.name, axis.size), [])
        alike += [] if axis in alike else [axis]
        return alike[alike.index(axis)]

    return [replace(table, axes=tuple(map(shared, table.axes))) for table in tables]
