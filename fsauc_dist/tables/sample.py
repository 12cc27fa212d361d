"""The first read of a table model: what it learns of every row, and the rows that it keeps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.levels import LevelCounts, count_levels
from fsauc_dist.data.reader import Chunk, Reader, fingerprint
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.data.sources.base import Partition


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

    def merge(self, other: "Survey") -> "Survey":
        levels = {n: own.merge(other.levels[n]) for n, own in self.levels.items() if other.levels}
        longest = sorted([*self.orders.items(), *other.orders.items()], key=lambda x: len(x[1]))
        return Survey(
            self.sample.merge(other.sample),
            self.validation.merge(other.validation),
            self.levels | other.levels | levels,
            dict(longest),
            self.weights + other.weights,
            (self.fingerprint + other.fingerprint) % 2**63,
            self.digests | other.digests,
            [*self.kept, *other.kept],
        )


@dataclass(frozen=True)
class Piece:
    """The rows kept from some partitions. They wait on the worker until the codes are settled."""

    chunks: list[Chunk]
    survey: Survey

    def __sizeof__(self) -> int:
        return sum(chunk.batch.table.nbytes + 26 * len(chunk) for chunk in self.chunks)


def survey_of(piece: Piece) -> Survey:
    return piece.survey


def read_piece(sampling: Sampling, numbers: list[int], *partitions: Partition) -> Piece:
    kept, total = [], Survey()
    counts = {name: [LevelCounts(sampling.most_levels)] for name in sampling.categories}
    for number, partition in zip(numbers, partitions, strict=True):
        for chunk in sampling.chunks(number, partition):
            chunk, found = _surveyed(sampling, chunk)
            total = total.merge(replace(found, levels={}))
            for name, levels in found.levels.items():
                counts[name].append(levels)
                if sum(map(len, counts[name])) > 16 * sampling.most_levels + 2**16:
                    counts[name] = [LevelCounts.merge(*counts[name])]
            kept += [chunk] if len(chunk) else []
    merged = {name: LevelCounts.merge(*own) for name, own in counts.items()}
    return Piece(kept, replace(total, levels=merged, kept=[sum(map(len, kept))]))


def _surveyed(sampling: Sampling, chunk: Chunk) -> tuple[Chunk, Survey]:
    """The rows to keep, and what all of them show."""
    found = Survey(
        fingerprint=fingerprint(
            chunk.batch, chunk.positive, sampling.reader.digested or sampling.columns
        ),
        digests=chunk.digests,
    )
    chunk, training = _with_dictionaries(chunk, sampling.categories), ~chunk.held_out
    levels = count_levels(chunk, sampling.categories, sampling.reader, sampling.most_levels)
    for name, counts in levels.items():
        if (array := chunk.batch.table[name]).type.ordered and counts.readable:
            found.orders[name] = chunk.batch.text(name, array.dictionary).to_pylist()
    priority, cls = sampling.priority(chunk), chunk.positive.view(np.uint8)
    weight = chunk.weight * training
    found = replace(
        found,
        levels=levels,
        sample=found.sample.add(chunk, priority / sampling.shown[cls], training),
        validation=found.validation.add(chunk, priority / sampling.validated[cls], ~training),
        weights=np.array([np.bincount(cls, weight, 2), np.bincount(cls, weight**2, 2)]),
    )
    return chunk[training & (priority < sampling.kept[cls])], found


def _with_dictionaries(chunk: Chunk, names: Iterable[str]) -> Chunk:
    """Their text is then kept, counted and matched once."""
    table = chunk.batch.table
    arrays = dict(zip(table.schema.names, table.columns, strict=True))
    for name in names:
        array = arrays[name]
        array = array.cast(pa.float32()) if pa.types.is_float16(array.type) else array
        arrays[name] = array.dictionary_encode()
    return replace(chunk, batch=replace(chunk.batch, table=pa.record_batch(arrays), memo=None))
