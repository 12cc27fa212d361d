"""A bounded random sample of rows that does not depend on how it was merged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.training.archive import stored_as

MAX_ROWS = 100_000
MAX_BYTES = 48 * 2**20


@stored_as("Sample")
@dataclass(frozen=True)
class Sample:
    """Every row whose random priority is below `threshold`, in the order of the data."""

    rows: Rows
    weight: Array
    position: Array  # partition · 2^40 + row
    split_key: Array  # Rows with the same key stay on one side of any split.
    priority: Array
    threshold: float = 1.0

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def by_row(self) -> tuple[Array, Array, Array, Array]:
        return self.weight, self.position, self.split_key, self.priority

    def take(self, index: Array) -> "Sample":
        weight, position, key, priority = (array[index] for array in self.by_row)
        return Sample(self.rows.take(index), weight, position, key, priority, self.threshold)

    def thinned(self, most: int) -> "Sample":
        """A random subset of at most this many rows."""
        if len(self) <= most:
            return self
        return self.take(np.flatnonzero(self.priority < np.partition(self.priority, most)[most]))


@stored_as("Reservoir")
@dataclass(frozen=True)
class Reservoir:
    """Candidates for a sample. Rows are copied only when the candidates are twice too many.

    `threshold` only falls as rows arrive, so a reader may skip rows above any value that it has
    had, and the finished sample is the same.
    """

    parts: Sequence[Sample] = ()
    threshold: float = 1.0
    share: float = 1.0  # of the limits on rows and bytes

    def offered(self, rows: Sample, index: Array) -> "Reservoir":
        """With those of rows[index] that may still enter."""
        entering = rows.take(index[rows.priority[index] < self.threshold])
        return self.merge(Reservoir((entering,), self.threshold))

    def merge(self, other: "Reservoir") -> "Reservoir":
        parts = (*self.parts, *other.parts)
        threshold, share = min(self.threshold, other.threshold), min(self.share, other.share)
        merged = Reservoir(parts, threshold, share)
        size = sum(p.rows.dense.nbytes + 12 * p.rows.sparse.nnz for p in parts)
        fullness = max(sum(map(len, parts)) / MAX_ROWS, size / MAX_BYTES) / share
        return merged.joined() if fullness > 2 or len(parts) > 256 else merged

    def joined(self) -> "Reservoir":
        sample = self.finish()
        return Reservoir((sample,), sample.threshold, self.share)

    def finish(self) -> Sample:
        priority = np.concatenate([part.priority for part in self.parts])
        size = np.concatenate([part.rows.row_bytes() for part in self.parts])
        threshold, rows, room = self.threshold, int(MAX_ROWS * self.share), MAX_BYTES * self.share
        if len(priority) > rows:
            threshold = min(threshold, np.partition(priority, rows)[rows])
        if size[priority < threshold].sum() > room:
            order = np.argsort(priority)
            fitting = np.searchsorted(np.cumsum(size[order]), room, side="right")
            threshold = priority[order[fitting]]
        kept = [part.take(np.flatnonzero(part.priority < threshold)) for part in self.parts]
        if len(kept) == 1:
            return replace(kept[0], threshold=float(threshold))
        by_row = zip(*(part.by_row for part in kept), strict=True)
        weight, position, key, priority = map(np.concatenate, by_row)
        joined = Rows.concatenate([part.rows for part in kept])
        return Sample(joined, weight, position, key, priority, float(threshold))
