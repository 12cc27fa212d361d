"""A worker's share of the statistics pass: each class's moments and sample."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fsauc_dist.core.moments import Moments, MomentsBuilder
from fsauc_dist.core.sample import Reservoir
from fsauc_dist.data.labels import Label, check_two
from fsauc_dist.data.ledger import Ledger
from fsauc_dist.data.reader import Receipt
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.training.dataset import Feed


@dataclass
class Tally:
    """Keyed by label, since which class is positive is known only when both have been met."""

    column: str
    labels: dict[str, Label] = field(default_factory=dict)
    moments: dict[tuple[str, int], Moments] = field(default_factory=dict)  # by label and fold
    samples: dict[tuple[str, bool], Reservoir] = field(default_factory=dict)  # …and if held out
    counts: Ledger = field(default_factory=Ledger)  # of (partition, label, rows)
    # Σ over batches of (a class's rows)² / rows: how unevenly the classes are spread.
    concentration: dict[str, float] = field(default_factory=dict)
    batches: int = 0
    receipt: Receipt = field(default_factory=Receipt)

    def merge(self, other: "Tally") -> "Tally":
        labels = other.labels | self.labels
        check_two(labels.values(), self.column, "the data")
        return Tally(
            self.column,
            labels,
            _combine(self.moments, other.moments, Moments.merge),
            _combine(self.samples, other.samples, Reservoir.merge),
            self.counts.merge(other.counts),
            _combine(self.concentration, other.concentration, float.__add__),
            self.batches + other.batches,
            self.receipt.merge(other.receipt),
        )

    def thresholds(self) -> dict[tuple[str, bool], float]:
        return {key: reservoir.threshold for key, reservoir in self.samples.items()}


def _combine(a: dict[Any, Any], b: dict[Any, Any], merge: Callable[[Any, Any], Any]) -> Any:
    return a | {key: merge(a[key], value) if key in a else value for key, value in b.items()}


@dataclass(frozen=True)
class Wanted:
    full: bool  # Whether to keep the dense terms' whole covariance
    folds: int
    sample_share: float


def tally_partition(
    context: tuple[Feed, Wanted],
    index: int,
    partition: Partition,
    thresholds: dict[tuple[str, bool], float],
) -> Tally:
    """`thresholds` are the samples' so far. They only save copying rows."""
    feed, wanted = context
    reader, full, folds = feed.reader, wanted.full, wanted.folds
    tally = Tally(reader.label)
    builders: dict[tuple[str, int], MomentsBuilder] = {}
    counts: dict[str, int] = {}
    for chunk in reader.chunks(index, partition, tally.receipt):
        tally.labels = chunk.labels | tally.labels
        check_two(tally.labels.values(), reader.label, partition.place)
        rows, held = feed.rows(chunk), reader.held_out(chunk)
        training = len(chunk) - int(np.count_nonzero(held))
        tally.batches += training > 0
        for code, label in enumerate(chunk.labels):
            for is_held in False, True:
                members = np.flatnonzero((chunk.codes == code) & (held == is_held))
                if not len(members):
                    continue
                key = label, is_held
                empty = Reservoir(
                    (), thresholds.get(key, 1.0), 1 if is_held else wanted.sample_share
                )
                known = tally.samples.get(key, empty)
                tally.samples[key] = known.merge(
                    reader.sample(chunk, rows, members, known.threshold)
                )
                if is_held:
                    continue
                counts[label] = counts.get(label, 0) + len(members)
                share = len(members) ** 2 / training
                tally.concentration[label] = tally.concentration.get(label, 0.0) + share
                fold = (reader.draw(chunk.unit[members], "fold") * folds).astype(int)
                for k in range(folds):
                    if len(part := members[fold == k]):
                        if (label, k) not in builders:
                            builders[label, k] = MomentsBuilder(rows.sparse.shape[1], full)
                        builders[label, k].add(rows, part, chunk.weight)
    tally.moments = {key: builder.finish() for key, builder in builders.items()}
    tally.counts = Ledger.of((index, label, count) for label, count in counts.items())
    return tally
