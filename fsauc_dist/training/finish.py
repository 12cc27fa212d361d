"""What every fit ends with, whichever trainer it had: validation, distributions and lineage."""

from dataclasses import replace

import numpy as np

from fsauc_dist.core.roc import roc_in_memory
from fsauc_dist.data.reader import fingerprinted
from fsauc_dist.data.row_sample import column
from fsauc_dist.model import lineage
from fsauc_dist.model.model import Model
from fsauc_dist.run.effects import described
from fsauc_dist.run.run import Run, Trained


def finished(run: Run, trained: Trained) -> Model:
    model, init = trained.model, run.dataset.init
    old_rows = round(run.options.decay * init.training.rows) if init else 0
    new_rows = model.training.rows - old_rows
    held_out, entries = _held_out(run, trained, new_rows), _lineage(run, trained, new_rows)
    training = replace(model.training, warnings=run.said, held_out=held_out, lineage=entries)
    if chunks := trained.validation:
        size, max_fpr = model.encoding.batch_rows, run.options.max_fpr
        batches = (c[k : k + size].batch for c in chunks for k in range(0, len(c), size))
        scores = np.concatenate([model.scorer.scores(model.encoding.encode(b)) for b in batches])
        roc = roc_in_memory(
            scores, column(chunks, "positive"), column(chunks, "weight"), max_fpr or 1
        )
        partial = max_fpr and roc.partial_auc
        training = replace(training, validation_auc=roc.auc, validation_partial_auc=partial)
    model = replace(model, training=training)
    old = init.distributions if init and old_rows else None
    model = described(model, trained.reference, old, old_rows / training.rows)
    return replace(model, encoding=model.encoding.typed(run.dataset.selection.kinds))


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
