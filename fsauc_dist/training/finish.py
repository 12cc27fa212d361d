"""What every fit ends with, whichever trainer it had: validation, distributions and lineage."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import roc_in_memory
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.privacy import rounded
from fsauc_dist.data.reader import Chunk, fingerprinted
from fsauc_dist.data.row_sample import column
from fsauc_dist.model import lineage
from fsauc_dist.model.distributions import Blend, Gauges, is_number, level_bins, number_bins
from fsauc_dist.model.model import Model
from fsauc_dist.model.purify import purify
from fsauc_dist.model.record import Effect
from fsauc_dist.model.scorer import Oddities, in_empty_cell
from fsauc_dist.terms.axis import Form, Marks
from fsauc_dist.training.run import Run, Trained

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


def finished(run: Run, trained: Trained) -> Model:
    run.progress.phase("finishing")
    model, init = trained.model, run.dataset.init
    old_rows = round(run.options.decay * init.training.rows) if init else 0
    new_rows = model.training.rows - old_rows
    held_out, entries = _held_out(run, trained, new_rows), _lineage(run, trained, new_rows)
    training = replace(model.training, warnings=run.said, held_out=held_out, lineage=entries)
    if trained.validation:
        found = validated(trained, run.options.max_fpr or 1)
        partial = run.options.max_fpr and found["partial_auc"]
        training = replace(training, validation_auc=found["auc"], validation_partial_auc=partial)
    model = replace(model, training=training)
    old = init.distributions if init and old_rows else None
    model = described(model, trained.reference, old, old_rows / training.rows)
    encoding = model.encoding.typed(run.dataset.selection.kinds)
    training = replace(model.training, seconds=run.progress.seconds)
    return replace(model, encoding=encoding, training=training)


def validated(trained: Trained, max_fpr: float) -> dict[str, Any]:
    """The model's metrics on its sample of the held-out rows."""
    model, chunks, size = trained.model, trained.validation, trained.model.encoding.batch_rows
    batches = (c[k : k + size].batch for c in chunks for k in range(0, len(c), size))
    scores = np.concatenate([model.scorer.scores(model.encoding.encode(b)) for b in batches])
    positive, weight = column(chunks, "positive"), column(chunks, "weight")
    roc, losses = roc_in_memory(scores, positive, weight, max_fpr), np.logaddexp(0, scores)
    loss = float(np.average(losses - positive * scores, weights=weight))
    return {"auc": roc.auc, "partial_auc": roc.partial_auc, "log_loss": loss}


def _lineage(run: Run, trained: Trained, rows: int) -> list[lineage.Entry]:
    dataset, digest = run.dataset, f"{trained.fingerprint:016x}"
    before = dataset.init.training.lineage if dataset.init else []
    if run.options.decay and digest in (entry["digest"] for entry in before):
        run.warn(
            [
                "The model has already been trained on these rows, so they now count twice. "
                "Update it with new rows only, or pass decay=0 to let these replace the old ones."
            ]
        )
    entry = lineage.entry(
        "update" if dataset.init else "fit",
        digest=digest,
        rows=rows,
        times=dataset.timeline.before(dataset.reader.held_from).ends if dataset.timeline else None,
        options=trained.model.training.options,
    )
    entry["digested"] = fingerprinted(dataset.reader.digested or dataset.selection.columns)
    return [*before, entry]


def _held_out(run: Run, trained: Trained, training_rows: int) -> str:
    """Say which rows gave the validation AUC, and warn if they are not what was asked for."""
    reader, timeline, selection = run.dataset.reader, run.dataset.timeline, run.dataset.selection
    if not reader.holdout:
        return "separate data" if run.dataset.validation else ""
    # A checkpoint of format 3 did not count the held-out rows.
    share = trained.held_rows / (trained.held_rows + training_rows) or reader.holdout
    percent = f"{share:.0%}" if 0.05 < share < 0.95 else f"{share:.1%}"
    whole = f"one value of {reader.time if timeline else reader.group!r}"
    if (timeline or reader.group) and not 2 / 3 < share / reader.holdout < 1.5:
        run.warn(
            [
                f"validation={reader.holdout:g} holds out {percent} of the rows, because the rows "
                f"with {whole} stay together. Use a finer column, or pass other data as validation."
            ]
        )
    if timeline and reader.held_from is not None:
        first, last = timeline.text(reader.held_from), timeline.text(timeline.last)
        text = f"the latest {percent} of the rows: {reader.time} {first} to {last}"
        return text + _shared_groups(run, trained) if reader.group else text
    text = f"a random {reader.holdout:.0%} of the rows"
    if reader.group:
        text = f"a random {reader.holdout:.0%} of the groups, with {percent} of the rows"
    dated = [n for n, why in selection.left_out.items() if "timestamp" in why or "date" in why]
    for name in [*selection.times, *dated][:1]:
        text += f", which may flatter it. To hold out the latest, pass time={name!r}"
    return text


def _shared_groups(run: Run, trained: Trained) -> str:
    """A cut in time does not keep a group on one side. Samples of the two sides can show that."""
    held = column(trained.validation, "split_key")
    if any(np.isin(chunk.split_key, held).any() for chunk in trained.reference):
        run.warn(
            [
                f"Some groups of {run.options.group!r} have rows in training and in the latest "
                "rows, so the validation AUC flatters the model on groups that it has not met. To "
                "judge it on those, leave time out, or pass their rows as validation."
            ]
        )
    return ". It flatters the model on new groups, if these rows' groups were also trained on"
