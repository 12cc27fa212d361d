"""What a new model starts from: a binning for each column, and its table of one column."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.matching import Matcher
from fsauc_dist.data.privacy import is_shared
from fsauc_dist.data.profile import profile_of
from fsauc_dist.data.row_sample import column
from fsauc_dist.data.selection import (
    NO_VALUES,
    PRIVATE,
    Selection,
    leave_out,
    why_no_levels,
)
from fsauc_dist.errors import listing
from fsauc_dist.options import Options
from fsauc_dist.tables.coder import Standardiser
from fsauc_dist.tables.ladder import Ladder, curve_rungs, level_rungs, line_rung
from fsauc_dist.tables.params import SHARD_LEVELS, SMALL_SIZE
from fsauc_dist.tables.reading import Reading, most_levels
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.binning import Binning, NumberBinning, spread
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.dates import date_axes
from fsauc_dist.terms.design import design
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.groups import OTHER
from fsauc_dist.terms.hashed import Hashed
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels, in_order
from fsauc_dist.terms.number import Gap, Number, Special
from fsauc_dist.terms.quantity import Quantity
from fsauc_dist.terms.table import Table
from fsauc_dist.training.checks import shared_far_codes

_CODES, _CODES_FOR_STEPS = 1000, 250
_MONOTONE_SEGMENTS = 16
_STEP_ROWS = 30  # A card pools the levels that have fewer.


@dataclass
class Start:
    selection: Selection
    binnings: list[Binning] = field(default_factory=list)
    plain: Encoding = field(default_factory=lambda: Encoding([]))
    ladders: list[Ladder] = field(default_factory=list)  # Those of the plain tables come first.
    standardiser: Standardiser = field(init=False)
    intercept: float = 0.0  # of an old model
    ordered: list[str] = field(default_factory=list)  # The categories whose levels have an order


def new_start(reading: Reading) -> Start:
    options, start = reading.run.options, Start(deepcopy(reading.run.dataset.selection))
    selection, signs = start.selection, options.signs
    crossed = {name for cross in options.crosses or () for name in cross}
    lines, others, hashed, wanted = list[Axis](), list[Axis](), list[Table](), set[str]()

    for name in selection.numbers:
        x = sampled(reading, Knots(name, []))
        special = list((options.special or {}).get(name, ()))
        if not is_shared(~np.isnan(x), reading.owners):
            leave_out(selection, name, NO_VALUES if np.isnan(x).all() else PRIVATE)
            continue
        precision = selection.precisions.get(name, "float64")
        is_line = options.terms == "linear" and not options.knots
        if is_line:
            lines.append(replace(_line(name, x, special, reading), precision=precision))
            others += [Gap(name)] * bool(np.isnan(x).any()) + [
                Special(name, c, precision=precision) for c in special
            ]
        if not is_line or name in crossed:
            found = not (is_line or name in signs or options.terms == "steps")
            start.binnings.append(
                _number(Knots(name, [], special=special, precision=precision), x, reading, found)
            )
            wanted |= set() if is_line else {name}

    for name, kind in selection.categories.items():
        if kind != "tokens" and (made := _category(reading, selection, name, name in crossed)):
            if isinstance(made, Binning):
                start.binnings.append(made)
                wanted.add(name)
                start.ordered += [name] * (name in reading.survey.orders)
            else:
                hashed.append(made)

    dated = date_axes(selection.times, [chunk.batch for chunk in reading.reference], options.time)
    for axis in dated:
        start.binnings.append(binning_of(axis, reading))
        wanted |= set() if options.terms == "linear" else {axis.name}
    for name in selection.times:
        if not any(name in axis.columns for axis in dated):
            reason = "its rows do not span two days with times, or two weeks"
            leave_out(selection, name, reason)

    tokens = [name for name, kind in selection.categories.items() if kind == "tokens"]
    lists = selection.among([*tokens, *selection.vectors])
    profile = profile_of(
        reading.sample, reading.reader, lists, min(most_levels(options), SHARD_LEVELS)
    )
    listed = design(lists, profile, 0, partial(_hash_bits, options), reading.storable_levels)
    tables = [Table((axis,)) for axis in (*lines, *others)] + hashed + listed.tables
    tables.sort(key=lambda table: (table.form is not Form.DENSE, not table.axes[0].measured))
    start.plain = Encoding(tables, listed.nonzeros + len(others) + len(hashed))
    start.standardiser = Standardiser.of(start.plain, reading.sample)
    start.ladders = [
        Ladder.of(table, 3.0, sign=signs.get(table.name, 0) * table.axes[0].measured)
        for table in tables
        if not table.shared
    ]
    if options.terms != "steps":
        small = 2 * reading.counts.min() < SMALL_SIZE and options.l2 == "auto"
        own = (binning for binning in start.binnings if binning.name in wanted)
        start.ladders += [_ladder(binning, options, small) for binning in own]
    return start


def sampled(reading: Reading, axis: Quantity) -> Array:
    return np.concatenate([axis.read(chunk.batch) for chunk in reading.sample])


def binning_of(axis: Axis, reading: Reading, edges: Any = ()) -> Binning:
    """For a number, or for a part of a date."""
    if isinstance(axis, Quantity):
        axis = axis.as_knots([])
        return _number(axis, sampled(reading, axis), reading, False, edges)
    assert isinstance(axis, Weekday)
    axis = Weekday(axis.column, zone=axis.zone)
    cells = np.concatenate([axis.positions(chunk.batch, {}) for chunk in reading.sample])
    return Binning(axis, np.bincount(cells, minlength=axis.size + 1))


def _number(
    axis: Quantity, x: Array, reading: Reading, find_codes: bool, edges: Any = ()
) -> Binning:
    options = reading.run.options
    most = _CODES_FOR_STEPS if options.terms == "steps" else _CODES
    edges = [*edges, *(x for name, bins in options.cuts if name == axis.name for x in bins)]
    if find_codes:
        codes = shared_far_codes(x, reading.owners, axis.special)
        axis = replace(axis, special=sorted([*axis.special, *codes]))
    return NumberBinning.of(axis, x, reading.owners, most, edges, rounder=options.terms == "steps")


def _line(name: str, x: Array, special: list[float], reading: Reading) -> Number:
    cls = column(reading.sample, "positive") * 1
    usable = np.isfinite(x) & ~np.isin(x, np.array(special, x.dtype))
    weight = (column(reading.sample, "weight") / reading.sampling.shown[cls])[usable]
    return Number(name, float(weight @ x[usable] / (weight.sum() or 1)), special)


def _category(
    reading: Reading, selection: Selection, name: str, crossed: bool
) -> Binning | Table | None:
    options, survey = reading.run.options, reading.survey
    met = survey.levels[name]
    if not met.readable:
        leave_out(selection, name, why_no_levels(met))
        return None
    limit = (
        1000 if (options.terms, options.max_levels) == ("linear", "auto") else most_levels(options)
    )
    if (
        (options.terms == "linear" or options.hash_bits != "auto")
        and len(met) > limit
        and not crossed
    ):
        hashed = Hashed(name, _hash_bits(options, len(met)), False, met.spelling)
        if len(met) >= met.most:
            return Table((hashed,))
        # Every level was counted, so training needs only the cells that they reach.
        reached = hashed.buckets(met.table["level"].combine_chunks())
        return Table((hashed,)).keeping(np.unique(reached))
    listed = reading.levels[name].commonest(SHARD_LEVELS)
    rows = dict(zip(listed, listed.table["rows"].to_pylist(), strict=True))
    known = Matcher(rows)
    groups = [group for own, bins in options.cuts if own == name for group in bins]
    grouped = [x for group in groups for x in group if x != OTHER]
    if unmet := [level for level in grouped if known.find(level) < 0]:
        reading.run.warn(
            [f"The bins of {name!r} name {listing(unmet)}, which few or no rows have."]
        )
    if options.terms == "steps" and name not in survey.orders and not reading.counted:
        least, last = min(_STEP_ROWS, reading.counts.sum() / 100), min(rows.values(), default=0)
        if np.count_nonzero(met.table["rows"].to_numpy() >= last) > len(rows) == limit:
            least = max(least, last + 1)  # Or their spelling would choose among those that tie.
        named = {known.find(level) for level in grouped}
        rows = {
            x: n for k, (x, n) in enumerate(rows.items()) if n >= least or x is None or k in named
        }
        rows = rows or {None: 0}
    rows |= dict.fromkeys(unmet, 0)
    if name in options.signs:  # A level with no cell would not be held in its place.
        rows = dict.fromkeys(survey.orders.get(name, ()), 0) | rows
    if rows.keys() <= {None} and {*listed} <= {None}:
        leave_out(selection, name, why_no_levels(met))
        return None
    place: dict[str | None, int] = {level: k for k, level in enumerate(survey.orders.get(name, ()))}
    levels = sorted(in_order(rows), key=lambda level: place.get(level, len(place)))
    axis = Levels(name, levels, selection.categories[name])
    return Binning(axis, np.array([*(rows[level] for level in levels), 0]))


def _hash_bits(options: Options, values: int) -> int:
    roomy = int(np.clip(math.ceil(math.log2(values + 1)) + 2, 18, 20))
    return roomy if options.hash_bits == "auto" else int(options.hash_bits)


def _ladder(binning: Binning, options: Options, small: bool) -> Ladder:
    """On `small` data a curve's coarsest rung is a straight line."""
    sign = options.signs.get(binning.name, 0)
    if not isinstance(binning, NumberBinning):
        return Ladder.of(Table((binning.axis,)), level_rungs(binning.rows[:-1]), sign=sign)
    rows = binning.rows[binning.apart :]
    segments = options.knots - 1 if options.knots else _MONOTONE_SEGMENTS if sign else 256
    places = spread(rows, segments, trim=True)
    axis = binning.knots(places)
    nearest = np.add.reduceat(rows, np.r_[0, (places[:-1] + places[1:]) // 2 + 1])
    nearest = np.resize(nearest, len(axis.knots))
    rungs, line = curve_rungs(axis, nearest), None
    if small and len(axis.knots) > 2 and not axis.cycle:
        rungs.insert(line := int(bool(axis.apart)), line_rung(axis, nearest))
    return Ladder.of(Table((axis,)), rungs, sign=sign, line=line)
