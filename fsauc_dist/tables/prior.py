"""What an update starts from: the old model's tables, with room for what the new rows bring."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.matching import Matcher
from fsauc_dist.data.privacy import storable_points
from fsauc_dist.data.profile import profile_of
from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.model.model import Model
from fsauc_dist.tables.bases import diagonal, hats, identity
from fsauc_dist.tables.coder import Standardiser
from fsauc_dist.tables.ladder import Ladder, ordered_cells, shapes_of, turns
from fsauc_dist.tables.lookup import MAX_SMOOTH
from fsauc_dist.tables.reading import Reading, most_levels
from fsauc_dist.tables.start import Start, binning_of, sampled
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.binning import Binning
from fsauc_dist.terms.calendar import CYCLES
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.groups import Groups
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Offset
from fsauc_dist.terms.reshape import paired, term_places, with_levels
from fsauc_dist.terms.steps import Steps
from fsauc_dist.terms.table import Table
from fsauc_dist.training.run import Run

_BEYOND = 0.005  # The share of new rows past a curve's end, from which it is extended


def frozen_spans(model: Model, names: Any) -> set[int]:
    """The first terms of these tables."""
    parts = model.purified.parts if names else {}
    for name in names or ():
        if name not in parts:
            hint = suggestion(name, parts) or f" It has {listing(parts, 20)}."
            raise FsaucError(f"frozen cannot use {name!r}: the model has no such table.{hint}")
    return {span.start for name in names or () for _, span in parts[name].spans}


def updated_start(reading: Reading, model: Model) -> Start:
    options, old, support = reading.run.options, model.encoding, model.support
    assert support is not None
    frozen = frozen_spans(model, options.frozen)
    encoding = _widened(reading, old, frozen)
    taken, given = frozen_transfers(model, options.frozen)  # A frozen table keeps them as its own.
    by_term = np.zeros((4, encoding.terms))
    positives = support.rows * 0 if support.positives is None else support.positives
    by_term[:, term_places(old, encoding)] = (
        model.w + taken - given,
        support.curvature,
        *(options.decay * own for own in (support.rows, positives)),
    )
    ridges, still = np.ones(len(encoding.tables)), np.zeros(len(encoding.tables), bool)
    ridges[paired(old, encoding)] = [rungs[-1][1] for rungs in support.rungs]
    # One month cannot tell a day of the month from that day's weather.
    brief = {name for name in reading.brief_cycles if name.endswith((".monthday", ".yearday"))}
    still[paired(old, encoding)] = [
        span.start in frozen or any(axis.name in brief for axis in table.axes)
        for table, span in old.spans()
    ]

    start = Start(reading.run.dataset.selection)
    tables = [t for t in encoding.tables if not isinstance(t.axes[0], Offset)]
    shared = {id(t) for a, b in pairwise(tables) if b.shared for t in (a, b)}
    plain = [t for t in tables if id(t) in shared or not _has_codes(t)]
    start.plain = Encoding(
        plain, old.nonzeros if any(t.form is not Form.DENSE for t in plain) else 0
    )
    start.standardiser = units = Standardiser.of(start.plain, reading.sample)
    start.binnings = _binnings(reading, [t for t in tables if not any(t is p for p in plain)])

    signs, named = options.signs, {" × ".join(c) for c in options.crosses or ()}
    made = {}
    for k, (table, span) in enumerate(encoding.spans()):
        w, hessian, *counts = by_term[:, span]
        ridge: Any = [] if still[k] else 1.0 if table.form is Form.DENSE else float(ridges[k])
        ordered = len(table.axes) == 1 and (table.form is Form.POINT or table.axes[0].measured)
        sign = signs.get(table.name, 0) * (ordered and not still[k])
        own = {"base": w, "curvature": hessian, "earlier": np.column_stack(counts), "sign": sign}
        free = ordered and not still[k] and table.name not in signs
        # Steps that an edit or an earlier release let turn more often stay free.
        if free and isinstance(table.axes[0], Steps) and turns(w[ordered_cells(table)]) < 2:
            own["shapes"] = shapes_of(options, table.axes[0].name, len(ordered_cells(table)))
        made[id(table)] = Ladder.of(table, ridge, named=table.name in named, **own)
    start.ladders = [made[id(t)] for t in plain if not t.shared]
    start.ladders += [
        _extended(made[id(t)], reading) for t in tables if not any(t is p for p in plain)
    ]

    start.intercept = model.intercept
    for ladder, (_, span) in zip(start.ladders, start.plain.spans(), strict=False):
        if ladder.table.form is Form.DENSE:
            start.intercept += float(ladder.base @ units.centre[span])
            ladder.base = ladder.base / units.scale[span]
            ladder.curvature = ladder.curvature * units.scale[span] ** 2
    return start


def _extended(ladder: Ladder, reading: Reading) -> Ladder:
    """A column's own curve, with knots beyond any end that many new rows pass. It starts flat."""
    (axis, *others), more = ladder.table.axes, list[float]()
    if others or type(axis) is not Knots or axis.cycle in CYCLES or not len(ladder.ridges):
        return ladder
    x = sampled(reading, axis)
    x = np.where(np.isin(x, axis.special), np.nan, x)
    for beyond in x[x < axis.knots[0]], x[x > axis.knots[-1]]:
        if len(beyond) >= max(_BEYOND * len(x), 30):
            more += np.quantile(beyond, [0.05, 0.35, 0.65, 0.95], method="nearest").tolist()
    if not more:
        return ladder
    knots = np.union1d(axis.knots, storable_points(np.unique(more), x, reading.owners))
    apart, own = len(axis.apart), np.searchsorted(knots, axis.knots)
    flat = diagonal([apart, hats(knots, np.array(axis.knots))])
    sums = identity(apart + len(knots), np.r_[:apart, apart + own])
    wider = ladder.mapped(Table((replace(axis, knots=knots.tolist()),)), flat, sums)
    kept = {name: getattr(wider, name) for name in ("base", "curvature", "earlier", "sign")}
    return Ladder.of(wider.table, float(ladder.ridges[-1]), **kept)


def frozen_transfers(model: Model, names: Any) -> Array:
    """By term, what purifying adds and what it takes away, where either table is one of these."""
    transfers, starts = np.zeros((2, len(model.w))), frozen_spans(model, names)
    for part in model.purified.parts.values() if starts else ():
        table, span = part.spans[0]
        for a, ((_, receiver), transfer) in part.taken.items():
            if receiver.start in starts or span.start in starts:
                transfers[0, receiver] += transfer
                transfers[1, span] += part.moved[a][table.cells(np.arange(table.size))[a]]
    return transfers


def _widened(reading: Reading, old: Encoding, frozen: set[int]) -> Encoding:
    """With room for the new rows' levels and gaps. The streams add the combinations."""
    selection, sample = reading.run.dataset.selection, reading.sample
    tokens = [name for name, kind in selection.categories.items() if kind == "tokens"]
    others = selection.among([*selection.numbers, *selection.vectors, *tokens])
    profile = profile_of(sample, reading.reader, others, most_levels(reading.run.options))
    counted = {n: c for n, c in profile.categories.items() if n not in profile.unlisted}
    levels = {name: reading.storable_levels(name, counts) for name, counts in counted.items()}
    levels |= reading.levels
    still = {a.column for table, span in old.spans() if span.start in frozen for a in table.axes}
    levels = {name: own for name, own in levels.items() if name not in still}
    return with_levels(old, _with_a_place(levels, old, reading.run), profile.gaps - still)


def _with_a_place(levels: dict[str, Any], old: Encoding, run: Run) -> dict[str, Any]:
    """A new level has none among a column's steps, or in a monotone column's order."""
    signs, kept = run.options.signs, dict(levels)
    for axis in old.axes:
        name = axis.column
        if axis.known and name in levels and (isinstance(axis, Groups) or name in signs):
            kept[name], known = {None} & {*levels[name]}, Matcher(axis.known)
            fresh = any(known.find(level) < 0 for level in levels[name] if level is not None)
            if fresh and axis.unlisted < 0 and len(axis.known) < most_levels(run.options):
                why = "monotone" if name in signs else "in steps"
                problem = f"has new levels, which score as unseen because it is {why}"
                run.warn([f"Column {name!r} {problem}. Train afresh to learn them."])
    return kept


def _has_codes(table: Table) -> bool:
    points = all(axis.form is Form.POINT and axis.listed for axis in table.axes)
    return points and len(table.smooth) <= MAX_SMOOTH


def _binnings(reading: Reading, tables: list[Table]) -> list[Binning]:
    """Fine enough for every old axis."""
    by_name: dict[str, list[Any]] = {}
    for axis in {id(axis): axis for table in tables for axis in table.axes}.values():
        by_name.setdefault(axis.name, []).append(axis)
    binnings = []
    for axes in by_name.values():
        first: Axis = axes[0]
        if isinstance(first, Levels):
            levels = list(dict.fromkeys(level for axis in axes for level in axis.levels))
            axis = (
                first
                if type(first) is Levels and first.levels == levels
                else Levels(first.column, levels, first.kind)
            )
            binnings.append(Binning(axis, np.ones(axis.size + 1)))
        else:
            edges = [edge for axis in axes for edge in getattr(axis, "edges", ())]
            binnings.append(binning_of(first, reading, edges))
    return binnings
