"""What a model records of its training rows: each table's effect, and the distributions."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, Kind, kind_of
from fsauc_dist.data.privacy import rounded
from fsauc_dist.data.reader import Chunk, times_of
from fsauc_dist.data.row_sample import in_pieces
from fsauc_dist.model import distributions
from fsauc_dist.model.distributions import (
    Gauges,
    carried,
    counted,
    is_number,
    largest_other,
    level_bins,
    number_bins,
)
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Effect
from fsauc_dist.model.scorer import Oddities, in_empty_cell
from fsauc_dist.terms.axis import Form, Marks

_PERIODS = 32
_ENOUGH_SCORES = 2000  # to stand for all the rows, where the old scores cannot
_ONE_ROW = 1.5  # Support up to this many times a row's weight is that row's alone.


def described(
    model: Model,
    reference: list[Chunk],
    init: Model | None = None,
    share: float = 0.0,
    passing: Mapping[str, float] | None = None,
) -> Model:
    """The model with its effects and distributions, measured on a uniform sample of its rows.

    In an update the sample is of the new rows, and the distributions of `init` keep this `share`.
    `passing` is as in `Trained`.
    """
    if not reference:
        return model
    pieces = in_pieces(reference, model.encoding.batch_rows)
    old = init if init and init.distributions and share else None
    scores, spreads, oddities = _scored(model, pieces, old)
    stored, ranges = _distributions(
        model, [x.batch for x in pieces], scores, old, share * bool(old)
    )
    for name, own in stored["columns"].items():
        for what in "missing", "unseen":
            own[what] = oddities.counts[name, what] / oddities.rows
            if old and old.distributions:
                own[what] += share * (old.distributions["columns"][name][what] - own[what])
            elif what == "unseen":
                own[what] = max(own[what], (passing or {}).get(name, 0))
    effects = [
        Effect(name, spread, ranges.get(part.spans[0][0].name))
        for (name, part), spread in zip(model.purified.parts.items(), spreads, strict=True)
    ]
    effects.sort(key=lambda effect: -effect.spread)
    return replace(model, training=replace(model.training, effects=effects), distributions=stored)


def _scored(
    model: Model, pieces: list[Chunk], old: Model | None
) -> tuple[Array, list[float], Oddities]:
    """The rows' scores, the standard deviation of each table's part, and what is odd in them."""
    oddities, sums, scores = Oddities(), np.zeros((2, len(model.purified.parts))), []
    total = sum(piece.weight.sum() for piece in pieces)
    mean_weight = total / sum(map(len, pieces))
    for piece in pieces:
        marks: Marks = {}
        rows = model.encoding.encode(piece.batch, marks)
        scores.append(rows.scores(model.w) + model.intercept)
        if old:  # These rows were new to it, so they show how often a level is unseen.
            old.scorer.encode(piece.batch, oddities)
        else:
            marks |= _lone_levels(model, piece.batch, piece.weight / mean_weight)
            oddities.add(len(piece), marks)
        parts = model.purified.splitter(rows)
        sums += piece.weight @ parts, np.einsum("i,ij,ij->j", piece.weight, parts, parts)
    mean, square = sums / total
    return np.concatenate(scores), np.sqrt(np.maximum(square - mean**2, 0)).tolist(), oddities


def _distributions(
    model: Model, batches: list[Batch], scores: Array, init: Model | None, share: float
) -> tuple[dict[str, Any], dict[str, list[float] | None]]:
    """The bins of the score and of each axis, as a model stores them, and each number's range."""
    old, clock = init and init.distributions, _clock(model, batches[0])
    # As many rows of one uniform sample would be as precise as the two samples together.
    count = round(1 / ((1 - share) ** 2 / len(scores) + share**2 / (old["rows"] if old else 1)))
    days = np.concatenate([distributions.days_of(batch, clock) for batch in batches])
    columns: dict[str, Any] = {name: {"bins": {}} for name in model.encoding.columns}
    earlier = {(a.column, a.name): a for a in Gauges(init.encoding).axes} if init else {}
    gauges, periods, ranges = Gauges(model.encoding), _periods(model, batches), {}
    found: dict[int, list[Array]] = defaultdict(list)
    for axis, values in (pair for batch in batches for pair in gauges.read(batch)):
        found[id(axis)].append(values)
    for axis in gauges.axes:
        values, before = np.concatenate(found.pop(id(axis))), None
        if old and (was := earlier.get((axis.column, axis.name))):
            before = carried(old["columns"][axis.column]["bins"][axis.name], was, axis)
        if levels := axis.form is Form.POINT and not axis.smooth:
            bins = before or level_bins(values, periods * 4 // _PERIODS)
        else:
            bins = before or number_bins(values)
        bins = counted(bins, values, days, before, share, count)
        if levels and axis.known is not None:
            earlier_largest = share * (before or {}).get("largest", 0)
            bins["largest"] = max(largest_other(bins, values, periods), earlier_largest)
        columns[axis.column]["bins"][axis.name] = bins
        if is_number(axis):
            ranges[axis.name] = _range(values)
    move = model.purified.average - (init.purified.average if init else 0)
    before = distributions.with_other_weights(old, move)["score"] if old else None
    outdated = bool(before and before["outdated"])
    before = None if outdated else before
    score = counted(before or number_bins(scores), scores, days, before, share, count)
    score["outdated"] = outdated and len(scores) < _ENOUGH_SCORES
    score["ties"] = float(np.sum((np.unique(scores, return_counts=True)[1] / len(scores)) ** 2))
    return {"rows": count, "clock": clock, "score": score, "columns": columns}, ranges


def _clock(model: Model, batch: Batch) -> str | None:
    """The timestamp whose day of the week drift allows for."""
    kinds = {field.name: kind_of(field.type) for field in batch.table.schema}
    if kinds.get(time := model.training.options.get("time")) in (Kind.TIME, Kind.TEXT):
        return time
    return next((name for name in model.encoding.columns if kinds.get(name) is Kind.TIME), None)


def _periods(model: Model, batches: list[Batch]) -> Array:
    """Each row's place among equal periods by `time`, or else 0."""
    time = model.training.options.get("time")
    if time is None or time not in batches[0].table.schema.names:
        return np.zeros(sum(map(len, batches)), int)
    times = np.concatenate([times_of(batch, time) for batch in batches])
    return np.searchsorted(np.quantile(times, np.arange(1, _PERIODS) / _PERIODS), times)


def _range(values: Array) -> list[float] | None:
    """The 1st and 99th percentiles, rounded."""
    if not len(ordered := np.sort(values[~np.isnan(values)])):
        return None
    ends = [len(ordered) // 100, -1 - len(ordered) // 100]
    low, high = ordered[ends if np.ptp(ordered[ends]) else [0, -1]].tolist()
    return rounded(np.array([low, high]), (high - low or abs(high)) / 5).tolist()


def _lone_levels(model: Model, batch: Batch, weight: Array) -> Marks:
    """The rows whose level would be unseen without them. New rows are unseen as often."""
    amounts, most = (model.support.rows, _ONE_ROW * weight) if model.support else (model.w, 0.0)
    marks: Marks = {}
    for table, span in model.encoding.spans():
        axis = table.axes[0]
        if len(table.axes) == 1 and axis.known is not None:
            lone = in_empty_cell(axis, batch, amounts[span], most)
            if not axis.listed:  # As in scoring, a cell with no weight is unseen.
                lone |= in_empty_cell(axis, batch, model.w[span], 0.0)
            marks[axis.column, "unseen"] = lone
    return marks
