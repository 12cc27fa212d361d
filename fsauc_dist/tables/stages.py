"""The rows beyond the shards: partitions are dealt to stages, and each stage streams its own.

A stage sums G and H over its rows, less what the shards' weighted rows already say of them. The
shards then refit the weights with that correction. So the gradient is that of all the rows so far,
the order of the rows does not matter, and every worker takes part.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.tables import sums
from fsauc_dist.tables.coder import Coder
from fsauc_dist.tables.draft import Draft, about_zero
from fsauc_dist.tables.reading import Reading, runs
from fsauc_dist.tables.sample import Sampling
from fsauc_dist.tables.store import Store

_MOST_STAGES = 4
_TASKS = 256  # in a stage, at most
_EVALUATIONS = 4


@dataclass(frozen=True)
class Excess:
    """Sums by cell over some partitions' rows, less the shards' estimate of them."""

    by_cell: Array  # G and H, and for steps the rows and positives

    def merge(self, other: "Excess") -> "Excess":
        return Excess(self.by_cell + other.by_cell)


def passes(reading: Reading) -> int:
    """There are none if the shards hold every row."""
    asked = reading.run.options.passes
    return (1 if asked == "auto" else int(asked)) * bool((reading.sampling.kept < 1).any())


def _in_a_pass(reading: Reading) -> int:
    """One for each factor of four by which the rows outnumber the shards'."""
    factors = math.ceil(math.log(reading.counts.sum() / reading.limit, 4))
    return min(max(factors, 1), _MOST_STAGES, len(reading.run.dataset.training.partitions))


def planned(reading: Reading) -> int:
    return passes(reading) * _in_a_pass(reading)


def run_stage(
    draft: Draft,
    reading: Reading,
    shards: Store,
    done: list[Array],
    stage: int,
    enough: float,
) -> None:
    """`done` has each earlier stage's sums, about zero weights. A later pass replaces them."""
    run, count = reading.run, _in_a_pass(reading)
    own = list(enumerate(run.dataset.training.partitions))[stage % count :: count]
    shared, w = draft.current()
    task = draft.engine.share((draft.coder, replace(reading.sampling, reader=reading.reader), w))

    def calls() -> Iterator[tuple[Any, ...]]:
        for places in runs(len(own), _TASKS):
            numbers, partitions = zip(*(own[k] for k in places), strict=True)
            yield task, shared, numbers, *partitions

    found = about_zero(draft.engine.reduce(_excess, calls()).by_cell, w)
    done[stage % count : stage % count + 1] = [found]
    noise = 1 + len(done) / count * (float(np.mean(1 / reading.sampling.kept)) - 1)
    draft.solve(shards, _EVALUATIONS, enough, np.sum(done, axis=0), 1 - 1 / noise)


def _excess(
    task: tuple[Coder, Sampling, Array],
    tables: sums.Tables,
    numbers: list[int],
    *partitions: Partition,
) -> Excess:
    coder, sampling, w = task
    counted = coder.counted[: 2 * coder.counts_positives]
    total = np.zeros((2 + len(counted), len(w)))
    for number, partition in zip(numbers, partitions, strict=True):
        for chunk in sampling.chunks(number, partition):
            rate = sampling.kept[chunk.positive.view(np.uint8)]
            excess = 1 - (sampling.priority(chunk) < rate) / rate
            shard = coder.unsplit(replace(chunk, weight=chunk.weight * excess * ~chunk.held_out))
            total += sums.support(shard, tables, w, counted)
    return Excess(total)
