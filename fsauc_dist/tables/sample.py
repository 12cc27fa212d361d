"""The first read of a table model: what it learns of every row, and the rows that it keeps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.levels import LevelCounts, count_levels, within_total
from fsauc_dist.data.reader import Chunk, Reader, fingerprint, row_hashes
from fsauc_dist.data.row_sample import RowSample, compact
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.tables.copies import Copies

_COUNTED_LEVELS = 2**23  # in all the columns. Beyond this, the rarest are forgotten.
_PATTERNS, _COPY_ROWS = 5000, 30_000
_MERGED_AT_ONCE = 64  # batches


@dataclass(frozen=True)
class Sampling:
    """A row is in a sample if its random priority is below its class's rate."""

    reader: Reader
    columns: list[str]  # The features
    categories: list[str]  # whose levels are counted
    most_levels: int
    kept: Array  # The rates for the shards,
    shown: Array  # for the driver's own few training rows,
    validated: Array  # and for the held-out ones
    firsts: Array  # By partition, the training rows before it
    occasion: float  # A short stretch of time or, with no time, of rows
    last: float  # time, or row
    counts_copies: bool  # Streams meet a row's copies apart, and a card has no folds to show them.

    def chunks(self, number: int, partition: Partition) -> Iterator[Chunk]:
        """With the training rows numbered straight through, so that partitions change no draw."""
        first = self.firsts[number]
        for chunk in self.reader.chunks(number, partition):
            ends = first + np.cumsum(~chunk.held_out)
            position, first = np.where(chunk.held_out, chunk.position, ends.view("u8")), ends[-1]
            key = np.where(chunk.split_key == chunk.position, position, chunk.split_key)
            yield replace(chunk, position=position, split_key=key)

    def priority(self, chunk: Chunk) -> Array:
        return self.reader.draw(chunk.position, "sample")


@dataclass(frozen=True)
class Survey:
    """Of some partitions. It is bounded in size, and merges."""

    sample: RowSample = field(default_factory=lambda: RowSample(2**40))
    validation: RowSample = field(default_factory=lambda: RowSample(2**40))
    levels: dict[str, LevelCounts] = field(default_factory=dict)
    orders: dict[str, list[str]] = field(default_factory=dict)  # of the ordered categories
    weights: Array = field(default_factory=lambda: np.zeros((2, 2)))  # Σ w, then Σ w², by class
    fingerprint: int = 0
    digests: dict[int, int] = field(default_factory=dict)
    kept: Sequence[int] = ()  # rows, in each piece
    # Weighted rows, taken by a hash of their features, so that a pattern's two classes both are
    patterns: RowSample = field(default_factory=lambda: RowSample(_PATTERNS))
    copies: Copies = field(default_factory=Copies)

    def merge(self, *others: "Survey") -> "Survey":
        parts = self, *others
        counted = [part.levels for part in parts if part.levels]
        levels = {n: LevelCounts.merge(*(c[n] for c in counted)) for n in next(iter(counted), ())}
        orders = sorted((x for part in parts for x in part.orders.items()), key=lambda x: len(x[1]))
        return Survey(
            reduce(RowSample.merge, (part.sample for part in parts)),
            reduce(RowSample.merge, (part.validation for part in parts)),
            within_total(levels, _COUNTED_LEVELS),
            dict(orders),
            np.sum([part.weights for part in parts], axis=0),
            sum(part.fingerprint for part in parts) % 2**63,
            {k: digest for part in parts for k, digest in part.digests.items()},
            [rows for part in parts for rows in part.kept],
            reduce(RowSample.merge, (part.patterns for part in parts)),
            reduce(Copies.merge, (part.copies for part in parts)),
        )


@dataclass(frozen=True)
class KeptRows:
    """The rows kept from some partitions. They wait on the worker until the codes are settled."""

    chunks: list[Chunk]

    def __sizeof__(self) -> int:  # Dask spills by this.
        return sum(chunk.batch.table.nbytes + 26 * len(chunk) for chunk in self.chunks)


def read_partitions(
    sampling: Sampling, numbers: list[int], *partitions: Partition
) -> tuple[KeptRows, Survey]:
    kept, surveys = [], [Survey()]
    for number, partition in zip(numbers, partitions, strict=True):
        for chunk in sampling.chunks(number, partition):
            chunk, survey = _surveyed(sampling, chunk)
            kept += [compact(chunk)] if len(chunk) else []
            surveys.append(survey)
            if len(surveys) > _MERGED_AT_ONCE:
                surveys = [Survey.merge(*surveys)]
    return KeptRows(kept), replace(Survey.merge(*surveys), kept=[sum(map(len, kept))])


def _surveyed(sampling: Sampling, chunk: Chunk) -> tuple[Chunk, Survey]:
    """The rows to keep, and what all of them show."""
    reader, batch, training = sampling.reader, chunk.batch, ~chunk.held_out
    when = reader.times(batch) if reader.time else chunk.position
    occasions = ((sampling.last - when) // (sampling.occasion or 1)).astype(np.int64).view(
        np.uint64
    ) * 2 + 1
    levels = count_levels(chunk, sampling.categories, reader, sampling.most_levels, occasions)
    ordered = (n for n in levels if getattr(batch.table[n].type, "ordered", False))
    priority, cls = sampling.priority(chunk), chunk.positive.view(np.uint8)
    weight, empty, rate = chunk.weight * training, Survey(), sampling.validated[cls]
    survey = Survey(
        empty.sample.add(chunk, priority / sampling.shown[cls], training),
        empty.validation.add(
            replace(chunk, weight=chunk.weight / rate), priority / rate, ~training
        ),
        levels,
        {n: batch.text(n, batch.table[n].dictionary).to_pylist() for n in ordered if levels[n]},
        np.array([np.bincount(cls, weight, 2), np.bincount(cls, weight**2, 2)]),
        fingerprint(batch, chunk.positive, reader.digested or sampling.columns),
        chunk.digests,
    )
    if reader.weight and not reader.group and np.array_equal(weight, np.round(weight)):
        lots = reader.draw(row_hashes(batch, sampling.columns), "check")
        survey = replace(survey, patterns=empty.patterns.add(chunk, lots, training).finish())
    if not reader.group and sampling.counts_copies:
        hashes = row_hashes(batch, sampling.columns)
        taken = training & (reader.draw(hashes, "check") < _COPY_ROWS / sampling.firsts[-1].clip(1))
        survey = replace(
            survey, copies=Copies().merge(Copies(hashes[taken], np.eye(2)[cls[taken]]))
        )
    return chunk[training & (priority < sampling.kept[cls])], survey
