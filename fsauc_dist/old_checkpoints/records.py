"""Checkpoints of versions 1 and 2, as the records that today's trainers load."""

from typing import Any

from fsauc_dist.errors import warn
from fsauc_dist.old_checkpoints import linear_checkpoint, table_checkpoint
from fsauc_dist.training.run import Run


def records(statistics: bytes, journal: bytes | None, run: Run) -> dict[str, Any]:
    if not table_checkpoint.is_of_tables(statistics):
        return linear_checkpoint.read(statistics, journal, run) if journal else {}
    if journal and (
        model := table_checkpoint.finished_model(statistics, journal, run.dataset.init)
    ):
        return {"model": model}
    warn("The checkpoint holds an earlier release's unfinished tables, so they grow afresh.")
    return {}
