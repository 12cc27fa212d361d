"""What every fit ends with, whichever trainer it had: validation, distributions and lineage."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fsauc_dist.core.roc import roc_in_memory
from fsauc_dist.data.reader import fingerprinted
from fsauc_dist.data.row_sample import column, in_pieces
from fsauc_dist.errors import listing
from fsauc_dist.model import lineage
from fsauc_dist.model.model import Model
from fsauc_dist.model.parts import BASE
from fsauc_dist.scoring.drift import SCORE, Drift
from fsauc_dist.training.describe import described
from fsauc_dist.training.run import Run, Trained

_MOST_FILES = 10_000  # that the lineage records of one fit, for an update to skip


def finished(run: Run, trained: Trained) -> Model:
    run.progress.phase("finishing")
    if (model := trained.model) is (init := run.dataset.init):
        return model
    old_rows = round(run.options.decay * init.training.rows) if init else 0
    new_rows = model.training.rows - old_rows
    if init and run.options.decay and trained.reference:
        run.warn([*_unlike_the_old_rows(run, init, trained, new_rows)])
    held_out, entries = _held_out(run, trained, new_rows), _lineage(run, trained, new_rows)
    undone = init and lineage.undone_edits(init.training.lineage, entries)
    if undone := [name for name in undone or () if name != BASE]:
        run.warn(
            [f"The update has moved the edited {listing(undone)}. To keep edits, pass frozen=."]
        )
    training = replace(model.training, warnings=run.said, held_out=held_out, lineage=entries)
    if trained.validation:
        found = validated(trained, run.options.max_fpr or 1)
        partial = run.options.max_fpr and found["partial_auc"]
        training = replace(training, validation_auc=found["auc"], validation_partial_auc=partial)
    model = replace(model, training=training)
    model = described(model, trained.reference, init, old_rows / training.rows, trained.passing)
    encoding = model.encoding.typed(run.dataset.selection.kinds)
    training = replace(model.training, seconds=run.progress.seconds)
    return replace(model, encoding=encoding, training=training)


def _unlike_the_old_rows(run: Run, init: Model, trained: Trained, rows: int) -> Iterator[str]:
    remedy = "The update has learnt them: if they are faulty, keep the old model."
    batches, old = [chunk.batch for chunk in trained.reference], init.training
    if init.distributions:
        for name, reason in (
            Drift.of_batches(init, batches).by_column().query("flagged").reason.items()
        ):
            what = "The score" if name == SCORE else f"Column {name!r}"
            yield f"{what} has drifted in the new rows: {reason}. {remedy}"
    met = trained.model.training.positives - run.options.decay * old.positives
    expected = trained.expected_positives
    if run.options.weight:  # A few heavy rows could move that, so the plain count must agree.
        expected = min(expected, rows * old.positives / old.rows)
    if met < min(expected / 2, expected - 4 * expected**0.5):
        yield (
            f"The new rows have {met:,.0f} positives, where the model expects {expected:,.0f}. "
            f"Check that their labels have arrived. {remedy}"
        )


def validated(trained: Trained, max_fpr: float) -> dict[str, Any]:
    """The model's metrics on its sample of the held-out rows."""
    model, encode = trained.model, trained.model.encoding.encode
    chunks = in_pieces(trained.validation, model.encoding.batch_rows)
    scores = np.concatenate([model.scorer.scores(encode(chunk.batch)) for chunk in chunks])
    positive, weight = column(chunks, "positive"), column(chunks, "weight")
    roc, losses = roc_in_memory(scores, positive, weight, max_fpr), np.logaddexp(0, scores)
    loss = float(np.average(losses - positive * scores, weights=weight))
    return {"auc": roc.auc, "partial_auc": roc.partial_auc, "log_loss": loss}


def _lineage(run: Run, trained: Trained, rows: int) -> list[lineage.Entry]:
    dataset, digest = run.dataset, f"{trained.fingerprint:016x}"
    before = dataset.init.training.lineage if dataset.init else []
    entry = lineage.entry(
        "update" if dataset.init else "fit",
        digest=digest,
        rows=rows,
        times=dataset.learnt.ends if dataset.learnt else None,
        options=trained.model.training.options,
    )
    entry["digested"] = fingerprinted(dataset.reader.digested or dataset.selection.columns)
    if dataset.timeline and dataset.reader.holdout:
        entry["held_end"] = lineage.plain(dataset.timeline.value(dataset.last_met))
    if not dataset.timeline and 0 < len(files := dataset.files) <= _MOST_FILES:
        entry["files"] = files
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
    if (timeline or reader.group) and not reader.gap and not 2 / 3 < share / reader.holdout < 1.5:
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
