"""The rows beyond the shards: partitions are dealt to stages, and each stage streams its own.

A stage sums G and H over its rows, less what the shards' weighted rows already say of them. The
shards then refit the weights with that correction. So the gradient is that of all the rows so far,
the order of the rows does not matter, and every worker takes part.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.losses import Loss
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.shards import sums
from fsauc_dist.shards.coder import Coder
from fsauc_dist.shards.reading import Reading, runs
from fsauc_dist.shards.store import Store
from fsauc_dist.tables.draft import Correction, Draft

STAGES = 4
_TASKS = 256  # in a stage, at most
_EVALUATIONS = 4


@dataclass(frozen=True)
class Excess:
    """Sums by cell over some partitions' rows, less the shards' estimate of them."""

    by_cell: Array  # G and H, and for steps each class's weight

    def merge(self, other: "Excess") -> "Excess":
        return Excess(self.by_cell + other.by_cell)


def passes(reading: Reading) -> int:
    """There are none if the shards hold every row."""
    asked = reading.run.options.passes
    return (1 if asked == "auto" else int(asked)) * bool((reading.sampling.kept < 1).any())


def _in_a_pass(reading: Reading) -> int:
    return min(STAGES, len(reading.run.dataset.training.partitions))


def planned(reading: Reading) -> int:
    return passes(reading) * _in_a_pass(reading)


def run_stage(
    draft: Draft, reading: Reading, shards: Store, done: list[Array], stage: int, enough: float
) -> None:
    """`done` has each earlier stage's sums, about zero weights. A later pass replaces them."""
    run, count = reading.run, _in_a_pass(reading)
    own = list(enumerate(run.dataset.training.partitions))[stage % count :: count]
    shared, w = draft.current()
    counting = run.options.terms == "steps"
    task = draft.engine.share((draft.coder, reading.sampling.kept, w, draft.loss, counting))

    def calls() -> Iterator[tuple[Any, ...]]:
        for places in runs(len(own), _TASKS):
            numbers, partitions = zip(*(own[k] for k in places), strict=True)
            yield task, shared, numbers, *partitions

    found = draft.engine.reduce(_excess, calls()).by_cell.astype(float)
    # Where the shards overstate a cell's curvature, its steps are merely short.
    found[0] += found[1].clip(0) * w
    found[1] = found[1].clip(0)
    done[stage % count : stage % count + 1] = [found]
    descent, curvature = np.sum(done, axis=0)[:2]
    seen = len(done) / count
    noise = 1 + seen * (float(np.mean(1 / reading.sampling.kept**0.5)) ** 2 - 1) * 0.5
    parts = (array.astype(np.float32) for array in (descent - curvature * w, curvature))
    draft.solve(shards, _EVALUATIONS, enough, Correction(w, *parts, 1 - 1 / noise))


def _excess(
    task: tuple[Coder, Array, Array, Loss, bool],
    tables: sums.Tables,
    numbers: list[int],
    *partitions: Partition,
) -> Excess:
    coder, rates, w, loss, counting = task
    total, reader = np.zeros((2 + 2 * counting, len(w)), np.float32), coder.reader
    for number, partition in zip(numbers, partitions, strict=True):
        for chunk in reader.chunks(number, partition):
            rate = rates[chunk.positive.view(np.uint8)]
            excess = 1 - (reader.draw(chunk.position, "sample") < rate) / rate
            shard = coder.unsplit(replace(chunk, weight=chunk.weight * excess * ~chunk.held_out))
            total[:2] += sums.gradient(shard, tables, w, loss, True)[1:]
            total[2:] += sums.class_weights(shard, tables, w) if counting else 0
    return Excess(total)
