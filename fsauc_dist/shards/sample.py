"""The first read of a table model: what it learns of every row, and the rows that it keeps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, ColumnError
from fsauc_dist.data.reader import Chunk, Reader, fingerprint
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.data.sources.base import Partition

_NO_LEVELS = pa.table({"level": pa.array([], pa.large_string()), "rows": pa.array([], pa.int64())})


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
            key = position if self.reader.group is None else chunk.split_key
            yield replace(chunk, position=position, split_key=key)

    def priority(self, chunk: Chunk) -> Array:
        return self.reader.draw(chunk.position, "sample")


@dataclass(frozen=True)
class Survey:
    """Of some partitions. It is bounded in size, and merges."""

    most_levels: int
    sample: RowSample = field(default_factory=lambda: RowSample(2**40))
    validation: RowSample = field(default_factory=lambda: RowSample(2**40))
    levels: dict[str, pa.Table] = field(default_factory=dict)  # The commonest, with their rows
    orders: dict[str, list[str]] = field(default_factory=dict)  # of the ordered categories
    unreadable: frozenset[str] = frozenset()
    weights: Array = field(default_factory=lambda: np.zeros((2, 2)))  # Σ w, then Σ w², by class
    fingerprint: int = 0
    digests: dict[int, int] = field(default_factory=dict)
    kept: Sequence[int] = ()  # rows, in each piece

    def merge(self, other: "Survey") -> "Survey":
        levels = {
            name: _commonest([self.levels[name], own], self.most_levels)
            for name, own in other.levels.items()
            if name in self.levels
        }
        longest = sorted([*self.orders.items(), *other.orders.items()], key=lambda x: len(x[1]))
        return Survey(
            self.most_levels,
            self.sample.merge(other.sample),
            self.validation.merge(other.validation),
            self.levels | other.levels | levels,
            dict(longest),
            self.unreadable | other.unreadable,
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
    kept, total = [], Survey(sampling.most_levels)
    counts: dict[str, list[pa.Table]] = {name: [] for name in sampling.categories}
    for number, partition in zip(numbers, partitions, strict=True):
        for chunk in sampling.chunks(number, partition):
            chunk, found = _surveyed(sampling, chunk)
            total = total.merge(replace(found, levels={}))
            for name, levels in found.levels.items():
                counts[name].append(levels)
                if sum(map(len, counts[name])) > 16 * sampling.most_levels + 2**16:
                    counts[name] = [_commonest(counts[name], sampling.most_levels)]
            kept += [chunk] if len(chunk) else []
    levels = {name: _commonest(own, sampling.most_levels) for name, own in counts.items()}
    return Piece(kept, replace(total, levels=levels, kept=[sum(map(len, kept))]))


def _surveyed(sampling: Sampling, chunk: Chunk) -> tuple[Chunk, Survey]:
    """The rows to keep, and what all of them show."""
    found = Survey(
        sampling.most_levels,
        fingerprint=fingerprint(
            chunk.batch, chunk.positive, sampling.reader.digested or sampling.columns
        ),
        digests=chunk.digests,
    )
    chunk, training = _with_dictionaries(chunk, sampling.categories), ~chunk.held_out
    for name in sampling.categories:
        array = chunk.batch.table[name]
        try:
            found.levels[name] = _counted(chunk.batch, name, array, training)
        except ColumnError:
            found = replace(found, unreadable=found.unreadable | {name})
        if array.type.ordered:
            found.orders[name] = chunk.batch.text(name, array.dictionary).to_pylist()
    priority, cls = sampling.priority(chunk), chunk.positive.view(np.uint8)
    weight = chunk.weight * training
    found = replace(
        found,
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


def _counted(batch: Batch, name: str, array: pa.DictionaryArray, rows: Array) -> pa.Table:
    size = len(array.dictionary)
    codes = array.indices.cast(pa.int32()).fill_null(size).to_numpy()
    counts = np.bincount(codes if rows.all() else codes[rows], minlength=size + 1)
    met = np.flatnonzero(counts)
    levels = batch.text(name, array.dictionary.take(pa.array(met, mask=met == size)))
    return pa.table([levels.cast(pa.large_string()), counts[met]], schema=_NO_LEVELS.schema)


def _commonest(parts: list[pa.Table], most: int) -> pa.Table:
    """Some more are kept than will be listed, as a level may be common only in later rows."""
    joined = pa.concat_tables([_NO_LEVELS, *parts])
    levels = joined["level"].combine_chunks().dictionary_encode(null_encoding="encode")
    rows = np.bincount(levels.indices, joined["rows"].to_numpy(), len(levels.dictionary))
    table = pa.table([levels.dictionary, rows.astype(np.int64)], schema=_NO_LEVELS.schema)
    return table.take(np.argsort(-rows, kind="stable")[: 4 * most])
