"""Checkpoints of versions 1 and 2, as the records that today's trainers load."""

from dataclasses import replace
from typing import Any

from fsauc_dist.errors import warn
from fsauc_dist.run.run import Run
from fsauc_dist.training.stored import linear_checkpoint, table_checkpoint


def identity(saved: dict[str, Any], own: dict[str, Any], run: Run) -> dict[str, Any]:
    """Version 1 knew every Dask frame by its computed rows, even one that only reads files."""
    if all(saved[key] == own[key] for key in ("data", "validation")):
        return saved
    dataset = run.dataset
    held = dataset.validation and replace(dataset.validation, stamp=None)
    dataset = replace(dataset, training=replace(dataset.training, stamp=None), validation=held)
    computed = dataset.identity(run.engine)
    return saved | {key: own[key] for key in computed if saved.get(key) == computed[key]}


def records(statistics: bytes, journal: bytes | None, run: Run) -> dict[str, Any]:
    if not table_checkpoint.is_of_tables(statistics):
        return linear_checkpoint.read(statistics, journal, run) if journal else {}
    if journal and (
        model := table_checkpoint.finished_model(statistics, journal, run.dataset.init)
    ):
        return {"model": model}
    warn("The checkpoint holds an earlier release's unfinished tables, so they grow afresh.")
    return {}
