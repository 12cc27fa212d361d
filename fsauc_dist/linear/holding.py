"""Choosing the pilot's partitions. They are kept in the workers' memory, and so read only once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.row_sample import coalesced
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.data.sources.memory import HeldPartition
from fsauc_dist.engines.base import Engine, Handle
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.plan import GOLDEN

PILOT_BYTES = 128 * 2**20  # of decoded rows
_MOST_PARTITIONS = 512


def _hold(partition: Partition, columns: list[str], room: int) -> HeldPartition:
    held, size = list[Batch](), 0
    for batch in partition.batches(columns, max(room // (16 * len(columns)), 1)):
        # A computed partition is in memory already, and must not be computed again.
        if size > room and not partition.computed:
            copies = [replace(b, table=b.table.take(np.arange(len(b)))) for b in held]
            return HeldPartition(copies, partition.place, whole=False)
        held.append(batch)
        size += batch.table.nbytes
    return HeldPartition(held, partition.place, whole=True)


def _describe(partition: HeldPartition) -> tuple[int, bool]:
    return partition.__sizeof__(), partition.whole


def _coalesce(partition: HeldPartition) -> HeldPartition:
    return replace(partition, held=coalesced(partition.held, partition.place))


@dataclass(frozen=True)
class Holding:
    sources: list[Partition]
    held: dict[int, Handle]  # by partition
    whole: frozenset[int]

    @property
    def partitions(self) -> list[Any]:
        return [self.held[k] if k in self.whole else part for k, part in enumerate(self.sources)]

    def unheld_share(self, counts: Array) -> float:
        """The share of the rows that a scan must read from their source."""
        return 1 - float(counts[list(self.whole)].sum() / counts.sum())

    def coalesced(self, engine: Engine) -> "Holding":
        """For many passes over tiny files. Their rows' errors would no longer name them."""
        joined = {k: engine.submit(_coalesce, part, urgent=True) for k, part in self.held.items()}
        return replace(self, held=joined)


def _spread(count: int) -> Iterable[int]:
    """The last and the first, where new things appear in data kept by time, then those between."""
    between = (np.arange(1, 4 * _MOST_PARTITIONS) * GOLDEN % 1 * count).astype(int).tolist()
    return dict.fromkeys([count - 1, 0, *between, *range(min(count, _MOST_PARTITIONS))])


def hold(dataset: Dataset, engine: Engine) -> Holding:
    """As many partitions as fit the budget, judged in waves by those before."""
    partitions, columns = dataset.training.partitions, dataset.reader.columns
    budget, order = PILOT_BYTES, list(_spread(len(partitions)))[:_MOST_PARTITIONS]
    held: dict[int, Handle] = {}
    whole, used, count = set(), 0, 2
    while wave := order[len(held) :][:count]:
        room = budget // min(len(partitions), 2)
        held |= {k: engine.submit(_hold, partitions[k], columns, room) for k in wave}
        facts = [engine.submit(_describe, held[k], urgent=True) for k in wave]
        for k, (size, is_whole) in zip(wave, engine.results(facts), strict=True):
            used += size
            whole |= {k} if is_whole else set()
        count = min(max(budget - used, 0) * len(held) // max(used, 1), 7 * len(held))
    return Holding(partitions, dict(sorted(held.items())), frozenset(whole))


def richest(counts: Array, in_hand: dict[int, Array], wanted: int) -> list[int]:
    """The partitions to read in full, for each class to have `wanted` rows or half of its own.

    `in_hand` counts the rows that are held.
    """
    gains, chosen = counts.copy(), []
    for k, held in in_hand.items():
        gains[k] -= held
    for cls in 0, 1:
        total = counts[:, cls].sum()
        lacking = min(wanted, (total + 1) // 2) - (total - gains[:, cls].sum())
        if lacking > 0:
            order = np.argsort(-gains[:, cls], kind="stable")
            chosen += order[: np.searchsorted(np.cumsum(gains[order, cls]), lacking) + 1].tolist()
            gains[chosen] = 0
    return sorted(chosen)
