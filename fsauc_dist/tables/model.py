"""The model that a fitted draft stands for, and the record of its training."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Support, Training
from fsauc_dist.tables import finish, names, params
from fsauc_dist.tables.cutting import RIDGE
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.prepared import Prepared
from fsauc_dist.tables.prior import frozen_transfers
from fsauc_dist.tables.stages import stage_bounds
from fsauc_dist.tables.validation import with_record
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.number import Offset
from fsauc_dist.terms.reshape import term_places
from fsauc_dist.terms.table import Table
from fsauc_dist.training.run import History, Run


def finished_model(
    run: Run,
    prepared: Prepared,
    fitted: finish.Fitted,
    history: History,
    selection: Sequence[dict[str, Any]] = (),
) -> Model:
    options, reading, init, draft = run.options, prepared.reading, run.dataset.init, fitted.draft
    intercept = draft.intercept if init else finish.calibrated_intercept(fitted)
    encoding, w, intercept, support = _in_users_units(draft, fitted.total, fitted.slope, intercept)
    encoding, w, support = _with_every_bucket(encoding, w, support)
    run.warn(names.exceeded_budgets(options, encoding))
    old = options.decay * np.array(
        [init.training.rows, init.training.positives] if init else [0, 0]
    )
    ridges = [ridge for one in draft.ladders for ridge in one.ridges] or [0.0]
    stages = fitted.stages
    training = Training(
        options=replace(options, label=reading.census.labels.column, positive=None).to_dict(),
        rows=int(reading.counts.sum() + round(old[0])),
        positives=round(reading.counts[1] + old[1]),
        l2=float(draft.ridge or np.median(ridges)) / draft.rare_rows,
        passes=stages.passes if stages else 1,
        streams=max(b - a for a, b in stage_bounds(len(stages.windows))) if stages else 1,
        reads=round(1.0 + (stages.reads if stages else 0) + run.dataset.training.computed, 6),
        kept=_how(prepared, fitted),
        left_out=init.training.left_out if init else _left_out(prepared, encoding),
        history=history,
    )
    support = support if options.terms == "steps" else replace(support, positives=None)
    pinned = {name: init.purified.parts[name].mean for name in options.frozen or () if init}
    labels = reading.census.labels
    model = Model(encoding, w, intercept, labels, training, support, pinned=pinned)
    if pinned:  # Or a cross would move a frozen column's effect after all.
        model = replace(model, w=w - frozen_transfers(model, options.frozen)[1])
    if options.terms != "steps":
        return model
    selection = init.training.selection if init else selection
    return with_record(model, reading, draft.ridge or RIDGE, [*selection])


def _how(prepared: Prepared, fitted: finish.Fitted) -> str:
    reading = prepared.reading
    method = "in stages of streams" if fitted.stages else "by L-BFGS"
    action = "updated" if reading.run.dataset.init else "fitted"
    words = [f"tables {action} on all the training rows, {method}, on the logistic loss"]
    if fitted.forgotten:
        words.append(
            f"The crosses filled their budget, and {fitted.forgotten:,} cells were dropped"
        )
    if (
        sum(binning.axis.size for binning in fitted.draft.coder.binnings)
        > 0.99 * params.MOST_LEVELS
    ):
        words.append(f"Only the {params.MOST_LEVELS:,} commonest levels could have a weight")
    return ". ".join(words)


def _left_out(prepared: Prepared, encoding: Encoding) -> dict[str, str]:
    selection = prepared.start.selection
    unused = (name for name in selection.columns if name not in encoding.columns)
    return dict.fromkeys(unused, "it did not earn a table") | selection.left_out


def _in_users_units(
    draft: Draft, total: float, slope: float, intercept: float
) -> tuple[Encoding, Array, float, Support]:
    """Each column's own table comes first, and then the crosses by their worth."""
    coder, plain, ladders = draft.coder, draft.plain_count, draft.ladders

    def place(k: int) -> tuple[int, float]:
        axes = ladders[k].table.axes
        return (0, draft.columns[axes[0].name]) if not axes[1:] else (1, -ladders[k].worths().sum())

    order = [*range(plain), *sorted(range(plain, len(ladders)), key=place)]
    by_term = np.hstack(
        [
            [one.weights * slope, one.curvature, *one.earlier.T]
            for one in map(ladders.__getitem__, order)
        ]
    )
    d, units = coder.plain.dense_terms, coder.standardiser
    by_term[0, :d] *= units.scale
    with np.errstate(over="ignore", divide="ignore"):
        by_term[1, :d] = np.minimum(by_term[1, :d] / units.scale**2, 1e38)
    by_term[2:, : coder.plain.measurements] = [[total], [0]]
    intercept -= float(units.centre @ by_term[0, :d])

    own = (one.table for one in ladders)
    tables = [table if table.shared else next(own) for table in coder.plain.tables]
    tables += [*_sharing_axes([ladders[k].table for k in order[plain:]])]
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
    return Encoding(tables, nonzeros), by_term[0].astype(float), float(intercept), support


def _with_every_bucket(
    old: Encoding, w: Array, support: Support
) -> tuple[Encoding, Array, Support]:
    """A hashed table was trained with only the cells that rows reach. An update may reach more."""
    if all(table.listed or table.kept is None for table in old.tables):
        return old, w, support
    new = replace(old, tables=[t if t.listed else replace(t, keys=None) for t in old.tables])
    places = term_places(old, new)

    def spread(values: Any) -> Array:
        whole = np.zeros(new.terms, values.dtype)
        whole[places] = values
        return whole

    rows, curvature, positives = map(spread, (support.rows, support.curvature, support.positives))
    return new, spread(w), Support(rows, curvature, support.rungs, positives)


def _sharing_axes(tables: list[Table]) -> list[Table]:
    """Equal axes as one object, which is then stored and read once."""
    known: dict[tuple[str, int], list[Axis]] = {}

    def shared(axis: Axis) -> Axis:
        alike = known.setdefault((axis.name, axis.size), [])
        alike += [] if axis in alike else [axis]
        return alike[alike.index(axis)]

    return [replace(table, axes=tuple(map(shared, table.axes))) for table in tables]
