"""What a model records of its training rows: each table's effect, and each column's spread."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.privacy import rounded
from fsauc_dist.data.reader import Chunk
from fsauc_dist.model.distributions import Blend, Gauges, is_number, level_bins, number_bins
from fsauc_dist.model.model import Model
from fsauc_dist.model.purify import purify
from fsauc_dist.model.record import Effect
from fsauc_dist.model.scorer import Oddities, in_empty_cell
from fsauc_dist.terms.axis import Form, Marks

_ONE_ROW = 1.5  # Support up to this many times a row's weight is that row's alone.


def described(
    model: Model, reference: list[Chunk], old: dict[str, Any] | None = None, share: float = 0.0
) -> Model:
    """The model with its effects and distributions, measured on a uniform sample of its rows.

    In an update the sample is of the new rows, and the `old` distributions keep this `share`.
    """
    if not reference:
        return model
    purified, oddities = purify(model), Oddities()
    sums, scores = np.zeros((2, len(purified.parts))), []
    total = sum(chunk.weight.sum() for chunk in reference)
    mean_weight = total / sum(map(len, reference))
    for chunk in reference:
        for start in range(0, len(chunk), model.encoding.batch_rows):
            piece = chunk[start : start + model.encoding.batch_rows]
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

    # As many rows of one uniform sample would be as precise as the two samples together.
    size = 1 / ((1 - share) ** 2 / oddities.rows + share**2 / old["rows"]) if old else oddities.rows
    blend = Blend(old, share if old else 0.0, round(size))
    columns, ranges = _columns(model, [chunk.batch for chunk in reference], oddities, blend)
    effects = [
        Effect(name, spread, ranges.get(part.spans[0][0].name))
        for (name, part), spread in zip(purified.parts.items(), spreads, strict=True)
    ]
    effects.sort(key=lambda effect: -effect.spread)
    score = blend.bins(np.sort(np.concatenate(scores)), number_bins, "score")
    return replace(
        model,
        training=replace(model.training, effects=effects),
        distributions={"rows": blend.rows, "score": score, "columns": columns},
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
    model: Model, batches: list[Batch], oddities: Oddities, blend: Blend
) -> tuple[dict[str, Any], dict[str, list[float]]]:
    """Each column's distribution, and each plain number's 1st and 99th percentiles, rounded."""
    gauges = Gauges(model.encoding)
    found: dict[int, list[Array]] = defaultdict(list)
    for batch in batches:
        for axis, values in gauges.read(batch):
            found[id(axis)].append(values)
    columns: dict[str, Any] = {
        name: {
            what: blend.rate(oddities.counts[name, what] / oddities.rows, "columns", name, what)
            for what in ("missing", "unseen")
        }
        | {"bins": {}}
        for name in model.encoding.columns
    }
    ranges = {}
    for axis in gauges.axes:
        ordered = np.sort(np.concatenate(found.pop(id(axis))))
        stepped = axis.form is Form.POINT and not axis.smooth
        path, binned = (
            ("columns", axis.column, "bins", axis.name),
            level_bins if stepped else number_bins,
        )
        columns[axis.column]["bins"][axis.name] = blend.bins(ordered, binned, *path)
        if is_number(axis) and (present := int(np.count_nonzero(~np.isnan(ordered)))):
            ends = [present // 100, present - 1 - present // 100]
            ends = ends if np.ptp(ordered[ends]) else [0, present - 1]
            low, high = ordered[ends].tolist()
            ranges[axis.name] = rounded(
                np.array([low, high]), (high - low or abs(high)) / 5
            ).tolist()
    return columns, ranges
