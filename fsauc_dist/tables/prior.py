"""What an update starts from: the old model's tables, each held in place by its old rows."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.data.matching import Matcher
from fsauc_dist.data.profile import profile_of
from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.model.model import Model
from fsauc_dist.tables.bases import identity
from fsauc_dist.tables.coder import Standardiser
from fsauc_dist.tables.ladder import Ladder, Rung, curve_rungs
from fsauc_dist.tables.lookup import MAX_SMOOTH
from fsauc_dist.tables.reading import Reading, most_levels
from fsauc_dist.tables.search import MAX_CELLS
from fsauc_dist.tables.start import Start, binning_of
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.binning import Binning
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.groups import Groups
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Offset
from fsauc_dist.terms.reshape import occurring, paired, term_places, with_levels, with_slices
from fsauc_dist.terms.table import Table
from fsauc_dist.training.run import Run

_UPDATE_RIDGE = 10.0  # at most. A table that few rows could not support must still learn.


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
        *(options.decay * own for own in (support.curvature, support.rows, positives)),
    )
    ridges, still = np.ones(len(encoding.tables)), np.zeros(len(encoding.tables), bool)
    ridges[paired(old, encoding)] = [rungs[-1][1] for rungs in support.rungs]
    still[paired(old, encoding)] = [span.start in frozen for _, span in old.spans()]

    start = Start(reading.run.dataset.selection)
    tables = [t for t in encoding.tables if not isinstance(t.axes[0], Offset)]
    shared = {id(t) for a, b in pairwise(tables) if b.shared for t in (a, b)}
    plain = [t for t in tables if id(t) in shared or not _has_codes(t)]
    start.plain = Encoding(
        plain, old.nonzeros if any(t.form is not Form.DENSE for t in plain) else 0
    )
    start.standardiser = units = Standardiser.of(start.plain, reading.sample)
    start.binnings = _binnings(reading, [t for t in tables if not any(t is p for p in plain)])

    signs, named = options.monotone or {}, {" × ".join(c) for c in options.crosses or ()}
    made = {}
    for k, (table, span) in enumerate(encoding.spans()):
        w, memory, *counts = by_term[:, span]
        rungs = [] if still[k] else _rungs(table, w, memory, float(ridges[k]))
        ordered = len(table.axes) == 1 and (table.form is Form.POINT or table.axes[0].measured)
        sign = signs.get(table.name, 0) * (ordered and not still[k])
        own = {"base": w, "memory": memory, "earlier": np.column_stack(counts), "sign": sign}
        made[id(table)] = Ladder.of(table, rungs, named=table.name in named, **own)
    start.ladders = [made[id(t)] for t in plain if not t.shared]
    start.ladders += [made[id(t)] for t in tables if not any(t is p for p in plain)]

    intercept = model.intercept
    for ladder, (_, span) in zip(start.ladders, start.plain.spans(), strict=False):
        if ladder.table.form is Form.DENSE:
            intercept += ladder.base @ units.centre[span]
            ladder.base, ladder.memory = (
                ladder.base / units.scale[span],
                ladder.memory * units.scale[span] ** 2,
            )
    rate = model.training.positives / model.training.rows
    # A table in which every row has one cell knows their whole curvature.
    rows = 0.99 * options.decay * model.purified.total
    points = [own for own in start.ladders if own.table.form is Form.POINT and own.table.listed]
    whole = [own.memory.sum() for own in points if own.earlier[:, 0].sum() > rows]
    hessian = max(whole, default=options.decay * model.training.rows * rate * (1 - rate))
    start.anchor = float(intercept), float(hessian)
    return start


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
    """With room for the new rows' levels, gaps and combinations of levels."""
    selection, sample = reading.run.dataset.selection, reading.sample
    tokens = [name for name, kind in selection.categories.items() if kind == "tokens"]
    others = selection.among([*selection.numbers, *selection.vectors, *tokens])
    profile = profile_of(sample, reading.reader, others, most_levels(reading.run.options))
    counted = {n: c for n, c in profile.categories.items() if n not in profile.unlisted}
    counted |= reading.survey.levels
    levels = {name: reading.storable_levels(name, counts) for name, counts in counted.items()}
    still = {a.column for table, span in old.spans() if span.start in frozen for a in table.axes}
    levels = {name: own for name, own in levels.items() if name not in still}
    encoding = with_levels(old, _with_a_place(levels, old, reading.run), profile.gaps - still)
    sliced = [table for table in encoding.tables if table.kept is not None]
    found = [
        np.concatenate(x) for x in zip(*(occurring(sliced, c.batch) for c in sample), strict=True)
    ]
    for k, table in enumerate(sliced):
        keys, rows = np.unique(found[k], return_counts=True)
        grows = all(a.known is not None and a.column not in still for a in table.discrete)
        found[k] = keys[(rows > 1) & grows]
    return with_slices(encoding, found, MAX_CELLS)


def _with_a_place(levels: dict[str, Any], old: Encoding, run: Run) -> dict[str, Any]:
    """A new level has none among a column's steps, or in a monotone column's order."""
    signs, kept = run.options.monotone or {}, dict(levels)
    for axis in old.axes:
        name = axis.column
        if axis.known and name in levels and (isinstance(axis, Groups) or name in signs):
            kept[name], known = {None} & {*levels[name]}, Matcher(axis.known)
            fresh = any(known.find(level) < 0 for level in levels[name] if level is not None)
            if fresh and len(axis.known) < most_levels(run.options):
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


def _rungs(table: Table, w: Array, memory: Array, ridge: float) -> list[Rung]:
    """Of the change to a table. The first scales the old weights, which may have gone stale."""
    axis, rungs = table.axes[0], [(identity(table.size), min(ridge, _UPDATE_RIDGE))]
    if table.form is Form.DENSE:
        return [(identity(table.size), 1.0)]
    if len(table.axes) == 1 and isinstance(axis, Knots):
        rungs = curve_rungs(axis, np.ones(len(axis.knots)))
    return [(sp.csr_array(w[:, None]), 4.0), *rungs]
