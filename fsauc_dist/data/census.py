"""The read of the label column alone, which settles the classes and counts them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.labels import Label, Labels, check_two, key_of, read_labels
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.scan import Scan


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


def count_labels(scan: Scan, reader: Reader) -> Iterator[LabelCounts]:
    return scan.each(replace(reader, features=[], digests={}), partial(LabelCounts, reader.label))


@dataclass(frozen=True)
class Census:
    labels: Labels
    counts: Array  # (partitions, 2): training rows of the negative and of the positive class
    unevenness: float  # The spread of the rare class's rate between batches, relative to the rate

    @classmethod
    def of(cls, found: Iterable[LabelCounts], positive: Any, place: str) -> "Census":
        parts, met = list(found), dict[str, Label]()
        for part in parts:
            met = part.met | met
        labels = Labels.choose(parts[0].column, met, positive, place)
        keys = key_of(labels.negative), key_of(labels.positive)
        counts = np.array([[part.rows[key] for key in keys] for part in parts], np.int64)
        # From the chi-square statistic of the batches' class counts, less what chance would give.
        n = max(counts.sum(), 1)
        p, batches = counts[:, 1].sum() / n, sum(part.batches for part in parts)
        concentration = sum(part.concentration[keys[1]] for part in parts)
        variance = (concentration - n * p**2 - (batches - 1) * p * (1 - p)) / n
        return cls(labels, counts, float(np.sqrt(max(variance, 0)) / max(min(p, 1 - p), 1 / n)))
