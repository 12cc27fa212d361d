"""Growing shares of the training rows, on which trials are compared."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import ray

from fsauc_dist.data.columns import Batch
from fsauc_dist.data.row_sample import without_unused_levels
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.data.sources.memory import HeldPartition
from fsauc_dist.engines.ray import RayEngine
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.plan import GOLDEN

# The share behind each of a trial's reports. ASHA's usual rungs, at 1 and 4, begin two of them.
SHARES = (1 / 16,) * 3 + (1 / 4,) * 6 + (1.0,)
LEAST_ROWS, LEAST_RARE_ROWS = 400_000, 4_000  # Fewer would tell little, and be no quicker.
_LEAST_PARTITIONS = 64  # that a share is drawn from, since files are often sorted


def shares_for(rows: float, rare_rows: float) -> list[float]:
    """`SHARES`, with each that is too small replaced by the next."""
    least = min(max(LEAST_ROWS / max(rows, 1), LEAST_RARE_ROWS / rare_rows), 1)
    return [min(larger for larger in SHARES if larger >= max(share, least)) for share in SHARES]


def with_shares(dataset: Dataset, shares: list[float]) -> dict[float, Dataset]:
    """The data at each share, which is drawn from the next larger one.

    Of many partitions, a share is some of them. Of few, it is a random part of each. If Ray is
    running, that is decoded once for all the trials, and waits in its object store.
    """
    found, parts, before = {1.0: dataset}, dataset.training.partitions, 1.0
    for share in sorted(set(shares) - {1.0}, reverse=True):
        wanted = len(parts) * share / before
        count = max(math.ceil(wanted), min(len(parts), _LEAST_PARTITIONS))
        chosen = np.argsort(np.arange(len(parts)) * GOLDEN % 1)[:count]
        parts, before = [parts[k] for k in sorted(chosen)], share
        if (rate := wanted / count) < 0.9:
            drawing = dataset.reader.columns, rate, dataset.reader.seed, int(1 / share)
            parts = [_Thinned(part, k, *drawing) for k, part in enumerate(parts)]
            parts = _stored(parts) if ray.is_initialized() else parts
        training = replace(dataset.training, partitions=parts, computed=False)
        found[share] = replace(dataset, training=training, share=share)
    return found


class _Thinned(Partition):
    def __init__(self, whole: Partition, number: int, columns: list[str], rate: float, *seeds: int):
        self.place, self._whole, self._columns = whole.place, whole, columns
        self._rate, self._seeds = rate, [number, *seeds]

    def held(self) -> HeldPartition:
        rng, kept = np.random.default_rng(self._seeds), []
        for batch in self._whole.batches(self._columns, 2**18):
            table = batch.table.take(np.flatnonzero(rng.random(len(batch)) < self._rate))
            kept.append(Batch(without_unused_levels(table, keep_order=True), batch.place))
        return HeldPartition(kept, self.place, whole=True)

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        return self.held().batches(columns, rows)


@dataclass
class _Stored(Partition):
    held: Any  # Ray's reference to a `HeldPartition`
    place: str

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        return ray.get(self.held).batches(columns, rows)


def _stored(parts: list[Any]) -> list[Any]:
    engine = RayEngine()
    handles = [engine.submit(_Thinned.held, part) for part in parts]
    engine.results(engine.submit(bool, handle) for handle in handles)  # This raises any error.
    return [_Stored(handle, part.place) for handle, part in zip(handles, parts, strict=True)]
