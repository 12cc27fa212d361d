"""What a model records of its training rows: each table's effect, and each column's spread."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Chunk
from fsauc_dist.model.distributions import Gauges, is_number, level_bins, number_bins
from fsauc_dist.model.model import Model
from fsauc_dist.model.purify import purify
from fsauc_dist.model.record import Effect
from fsauc_dist.model.scorer import Oddities, in_empty_cell
from fsauc_dist.terms.axis import Form, Marks

_ONE_ROW = 1.5  # Support up to this many times a row's weight is that row's alone.


def described(model: Model, reference: list[Chunk]) -> Model:
    """The model with its effects and distributions, measured on a uniform sample of its rows."""
    if not reference:
        return model
    purified, oddities = purify(model), Oddities()
    sums, scores = np.zeros((2, len(purified.parts))), []
    total = sum(chunk.weight.sum() for chunk in reference)
    mean_weight = total / sum(map(len, reference))
    for chunk in reference:
        for start in range(0, len(chunk), model.batch_rows):
            piece = chunk[start : start + model.batch_rows]
            marks: Marks = {}
            rows = model.encoding.encode(piece.batch, marks)
            oddities.add(
                len(piece), marks | _lone_levels(model, piece.batch, piece.weight / mean_weight)
            )
            scores.append(rows.scores(model.w) + model.intercept)
            parts = purified.splitter(rows)
            sums += piece.weight @ parts, np.einsum("i,ij,ij->j", piece.weight, parts, parts)
    mean, square = sums / total
    spreads = np.sqrt(np.maximum(square - mean**2, 0)).tolist()

    columns, ranges = _columns(model, [chunk.batch for chunk in reference], oddities)
    effects = [
        Effect(name, spread, ranges.get(part.spans[0][0].name))
        for (name, part), spread in zip(purified.parts.items(), spreads, strict=True)
    ]
    effects.sort(key=lambda effect: -effect.spread)
    score = number_bins(np.sort(np.concatenate(scores)))
    return replace(
        model,
        training=replace(model.training, effects=effects),
        distributions={"rows": oddities.rows, "score": score, "columns": columns},
    )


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


def _columns(
    model: Model, batches: list[Batch], oddities: Oddities
) -> tuple[dict[str, Any], dict[str, list[float]]]:
    """Each column's distribution, and each plain number's 1st and 99th percentiles."""
    gauges = Gauges(model.encoding)
    found: dict[int, list[Array]] = defaultdict(list)
    for batch in batches:
        for axis, values in gauges.read(batch):
            found[id(axis)].append(values)
    columns: dict[str, Any] = {
        name: {what: oddities.counts[name, what] / oddities.rows for what in ("missing", "unseen")}
        | {"bins": {}}
        for name in model.encoding.columns
    }
    ranges = {}
    for axis in gauges.axes:
        ordered = np.sort(np.concatenate(found.pop(id(axis))))
        stepped = axis.form is Form.POINT and not axis.smooth
        bins = level_bins(ordered) if stepped else number_bins(ordered)
        columns[axis.column]["bins"][axis.name] = bins
        if is_number(axis) and (present := len(ordered) - bins["counts"][-1]):
            ends = [present // 100, present - 1 - present // 100]
            low, high = ordered[ends].tolist()
            ranges[axis.name] = [low, high] if low < high else ordered[[0, present - 1]].tolist()
    return columns, ranges
