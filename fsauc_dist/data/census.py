"""The read of the label column alone, which settles the classes and counts them."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.labels import Label, Labels, check_two, key_of, read_labels
from fsauc_dist.data.reader import Chunk, Reader, Scan


class LabelCounts:
    """One partition's training rows by label, since the positive one is not yet known."""

    def __init__(self, column: str) -> None:
        self.column, self.batches = column, 0
        self.met: dict[str, Label] = {}
        self.rows: Counter[str | None] = Counter()
        self.concentration: Counter[str | None] = Counter()  # Σ over batches of count² / rows

    def add(self, chunk: Chunk) -> None:
        met, codes = read_labels(chunk.batch, self.column)
        self.met = met | self.met
        check_two(self.met.values(), self.column, chunk.batch.place)
        codes = codes[~chunk.held_out]
        self.batches += len(codes) > 0
        for code, key in enumerate(met):
            self.rows[key] += (rows := int(np.count_nonzero(codes == code)))
            self.concentration[key] += rows**2 / max(len(codes), 1)  # type: ignore[assignment]

    def finish(self) -> "LabelCounts":
        return self


def count_labels(scan: Scan, reader: Reader, grouped: bool = False) -> Iterator[LabelCounts]:
    """Many partitions may be `grouped` in a task if the labels alone are quick to read."""
    labels_only = replace(reader, features=[], digested=(), digests={})
    return scan.each(labels_only, partial(LabelCounts, reader.label), slight=grouped)


@dataclass(frozen=True)
class Census:
    labels: Labels
    counts: Array  # (partitions, 2): training rows of the negative and of the positive class
    unevenness: float  # The spread of the rare class's rate between batches, relative to the rate
    exact: bool = True

    @classmethod
    def of(
        cls, parts: list[LabelCounts], positive: Any, place: str, known: Labels | None
    ) -> "Census":
        """`known` labels are an earlier model's."""
        met: dict[str, Label] = {}
        for part in parts:
            met = part.met | met
        if known:
            positive = next((value for key, value in met.items() if known.sides.get(key)), None)
        labels = Labels.choose(parts[0].column, met, positive, place)
        census, key = cls(labels, np.empty(0), 0.0), key_of(labels.positive)
        counts = np.array([census.by_class(part) for part in parts])
        spread = sum(part.concentration[key] for part in parts), sum(part.batches for part in parts)
        return cls(labels, counts, _unevenness(counts, *spread))

    @classmethod
    def estimated(
        cls, some: dict[int, LabelCounts], partitions: int, *naming: Any
    ) -> "Census | None":
        """The other partitions are taken to be like these, if these hold both classes."""
        if len({key for part in some.values() for key in part.met}) < 2:
            return None
        census = cls.of(list(some.values()), *naming)
        counts = np.tile(np.ceil(census.counts.mean(axis=0)).astype(np.int64), (partitions, 1))
        counts[list(some)] = census.counts
        return replace(census, counts=counts, exact=len(some) == partitions)

    @property
    def uneven(self) -> bool:
        """Whether each class needs a cursor of its own."""
        return self.unevenness > 0.2

    def by_class(self, found: LabelCounts) -> Array:
        classes = self.labels.negative, self.labels.positive
        return np.array([found.rows[key_of(label)] for label in classes], np.int64)

    def corrected(self, counted: dict[int, Array], known: Collection[int]) -> "Census":
        """With the true counts in place of the estimates. Those of the `known` ones were true."""
        if self.exact:
            return self
        counts = np.zeros_like(self.counts)
        counts[list(known)] = self.counts[list(known)]
        for partition, rows in counted.items():
            counts[partition] = rows
        used = counts[counts.any(axis=1)]
        concentration = float(np.sum(used[:, 1] ** 2.0 / used.sum(axis=1)))
        return Census(self.labels, counts, _unevenness(counts, concentration, len(used)))


def _unevenness(counts: Array, concentration: float, batches: int) -> float:
    """From the chi-square statistic of the batches' class counts, less what chance would give."""
    n = max(counts.sum(), 1)
    p = counts[:, 1].sum() / n
    variance = (concentration - n * p**2 - (batches - 1) * p * (1 - p)) / n
    return float(np.sqrt(max(variance, 0)) / max(min(p, 1 - p), 1 / n))
