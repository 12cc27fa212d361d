"""The rows that an update skips, because the old model has learnt them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fsauc_dist.engines.base import Engine
from fsauc_dist.model.model import Model

if TYPE_CHECKING:
    from fsauc_dist.training.dataset import Dataset


def without_learnt_rows(dataset: Dataset, model: Model, engine: Engine) -> Dataset:
    """Those up to the model's last time or, if the rows have no times, those of its files."""
    if (every := dataset.timeline) is None:
        return _without_learnt_files(dataset, model)
    time = dataset.reader.time

    def latest(key: str) -> float:
        ends = (e.get(key) for e in model.training.lineage if e["options"].get("time") == time)
        times = (every.time_of(end) for end in ends if end is not None)
        return max((t for t in times if t is not None), default=-np.inf)

    last = latest("time_end")
    if dataset.reader.holdout and every.last <= latest("held_end"):
        last = every.last  # A retry would learn most of the rows that were held out.
    if not (every.times[:1] <= last).any():
        return dataset
    own = dataset.between(np.nextafter(last, np.inf), np.inf).timed(engine, every.dtype)
    assert own.timeline is not None
    skipped = (
        f"The update skips {every.rows.sum() - own.timeline.rows.sum():,.0f} rows, as the model "
        f"has already learnt the rows up to {time} {every.text(last)}. If they arrived late, pass "
        "overlap='learn'."
    )
    return replace(own, skipped=[*own.skipped, skipped])


def _without_learnt_files(dataset: Dataset, model: Model) -> Dataset:
    learnt = {file for entry in model.training.lineage for file in entry.get("files", ())}
    if not (again := learnt.intersection(dataset.files)):
        return dataset
    kept = [own for part in dataset.training.partitions if (own := part.without(again))]
    skipped = (
        f"The update skips {len(again):,} of the files in {dataset.training.place}, as the model "
        "has already learnt these rows. To learn them again, pass overlap='learn'."
    )
    return replace(dataset, training=replace(dataset.training, partitions=kept), skipped=[skipped])
