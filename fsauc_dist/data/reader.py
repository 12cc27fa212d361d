"""Reading partitions as labelled, weighted rows, the same rows each time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core import hashing
from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, Kind, bytes_as_text, kind_of
from fsauc_dist.data.labels import Labels
from fsauc_dist.data.matching import hash_text
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.engines.base import Engine, runs
from fsauc_dist.errors import FsaucError

POSITION_BITS = 40
_MOST_TASKS = 1024  # in a scan
_PURPOSES = "holdout", "fold", "sample", "check"


@dataclass(frozen=True)
class Chunk:
    """A batch, and what is known of each of its rows."""

    batch: Batch
    positive: Array
    weight: Array
    position: Array  # partition · 2^40 + row
    split_key: Array  # Rows with the same key stay on one side of any split.
    held_out: Array
    digests: dict[int, int]  # Its partition's, if that was computed

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: Array | slice) -> "Chunk":
        """The rows in a slice, or under a mask."""
        if isinstance(rows, slice):
            return self._part(self.batch.table[rows], rows)
        return self if rows.all() else self.take(np.flatnonzero(rows))

    def take(self, index: Array) -> "Chunk":
        """A copy of the rows at these places."""
        return self._part(self.batch.table.take(index), index)

    def _part(self, table: pa.RecordBatch, rows: Array | slice) -> "Chunk":
        by_row = self.positive, self.weight, self.position, self.split_key, self.held_out
        positive, weight, position, split_key, held_out = (array[rows] for array in by_row)
        batch = replace(self.batch, table=table)
        return Chunk(batch, positive, weight, position, split_key, held_out, self.digests)

    @property
    def training(self) -> "Chunk":
        return self[~self.held_out]


@dataclass(frozen=True)
class Reader:
    features: list[str]
    label: str
    weight: str | None = None
    group: str | None = None
    holdout: float = 0.0
    seed: int = 0
    batch_rows: int = 32768
    labels: Labels | None = None  # Until they are settled, no row is positive.
    digests: dict[int, int] = field(default_factory=dict)  # of the partitions, at an earlier read
    time: str | None = None
    held_from: float | None = None  # With a time, the rows held out are those from this one on.
    period: tuple[float, float] | None = None  # Only rows from this time until that one are read.
    gap: float = 0.0  # So long before `held_from`, rows are not read: their labels came later.
    digested: Sequence[str] = ()  # In an update, the columns of the model's earlier fingerprints

    @property
    def columns(self) -> list[str]:
        roles = self.label, self.weight, self.group, self.time, *self.digested
        return list(dict.fromkeys([*self.features, *(name for name in roles if name is not None)]))

    def chunks(self, index: int, partition: Partition) -> Iterator[Chunk]:
        """The rows that have a weight above zero."""
        batches, digests = partition.batches(self.columns, self.batch_rows), {}
        if partition.computed:
            batches = list(batches)
            digests[index] = digest(batches)
            if digests[index] != self.digests.get(index, digests[index]):
                raise changed(partition.place)
        start, memo = index << POSITION_BITS, dict[int, Any]()
        for batch in batches:
            batch = replace(batch, memo=memo)
            key = position = np.arange(start, start + len(batch), dtype=np.uint64)
            start += len(batch)
            positive = held_out = np.zeros(len(batch), bool)
            if self.group is not None:
                key = batch.map_text(
                    self.group, bytes_as_text(batch.table[self.group]), _group_hashes
                )
                key = np.where(key == 0, position, key)  # A row with no group stands alone.
            weight = np.ones(len(batch)) if self.weight is None else weights_of(batch, self.weight)
            if self.held_from is not None:
                held_out = (times := self.times(batch)) >= self.held_from
                weight[(times >= self.held_from - self.gap) & ~held_out] = 0
            elif self.holdout:
                held_out = self.draw(key, "holdout") < self.holdout
            if self.period is not None:
                times = self.times(batch)
                weight[(times < self.period[0]) | (times >= self.period[1])] = 0
            chunk = Chunk(batch, positive, weight, position, key, held_out, digests)[weight > 0]
            if len(chunk):  # The other rows' labels may not be known yet.
                positive = self.labels.is_positive(chunk.batch) if self.labels else chunk.positive
                yield replace(chunk, positive=positive)

    def draw(self, keys: Array, purpose: str) -> Array:
        """A number in [0, 1) for each key, fixed by the seed and independent between purposes."""
        return hashing.uniform(keys, np.uint64(4 * self.seed + _PURPOSES.index(purpose)))

    def times(self, batch: Batch) -> Array:
        assert self.time is not None
        return times_of(batch, self.time)


def weights_of(batch: Batch, column: str) -> Array:
    weight = batch.numbers([column])[0].astype(float)
    for bad, what in (
        (np.isnan(weight), "missing"),
        (np.isinf(weight), "infinite"),
        (weight < 0, "negative"),
        ((weight > 1e100) | ((weight > 0) & (weight < 1e-100)), "extreme"),
    ):
        if bad.any():
            remedy = "Give every row a weight of zero, or of 1e-100 to 1e100."
            raise batch.error(column, f"has {what} weights", remedy)
    return weight


def times_of(batch: Batch, column: str) -> Array:
    """A number as it is, and a timestamp or date as seconds."""
    is_number = kind_of(batch.table[column].type) is Kind.NUMBER
    times = batch.numbers([column])[0] if is_number else batch.seconds(column)
    if not np.isfinite(times).all():
        remedy = f"Fill them in, or pass where=[({column!r}, 'is not', None)]."
        raise batch.error(column, "has rows with no time", remedy)
    return times.astype(float)


def _group_hashes(names: pa.Array) -> Array:
    """A missing or empty name has the hash 0."""
    empty = pc.binary_length(names).fill_null(0).to_numpy() == 0
    return np.where(empty, np.uint64(0), hash_text(names))


def changed(place: str) -> FsaucError:
    return FsaucError(
        f"The rows of {place} changed between two reads. Use data that stays the same: "
        "seed any sampling, or write a snapshot to Parquet first."
    )


def digest(batches: Iterable[Batch]) -> int:
    """A sum of the rows' hashes. It ignores their order, which Dask's shuffles do not keep."""
    return sum(int(row_hashes(b, b.table.schema.names).sum()) for b in batches) % 2**63


def row_hashes(
    batch: Batch, columns: Iterable[str], known: Mapping[str, Array] | None = None
) -> Array:
    """A hash of each row's values. The hashes of some text columns may be `known` already."""
    known = known or {}
    hashes = np.zeros(max([len(batch), *map(len, known.values())]), np.uint64)
    for name in columns:
        words = known[name] if name in known else _words(batch, name, batch.table[name])
        hashing.absorb(hashes, words)
    return hashes


def fingerprinted(features: Iterable[str]) -> list[str]:
    return sorted(features)[:4]


def fingerprint(batch: Batch, positive: Array, features: Iterable[str]) -> int:
    """Like `digest`, but cheap enough for every fit, and the same for a file and a frame of it.

    It covers the classes and a few features. Those of different batches add up, modulo 2⁶³.
    """
    hashes = positive.astype(np.uint64)
    for name in fingerprinted(features):
        words = _words(batch, name, array := batch.table[name])
        if kind_of(array.type) is Kind.NUMBER:
            with np.errstate(over="ignore"):
                words = words.view(f"f{words.itemsize}").astype(np.float32).view(np.uint32)
        hashing.absorb(hashes, words.astype(np.uint64))
    return int(hashes.sum()) % 2**63


def _words(batch: Batch, name: str, array: pa.Array) -> Array:
    kind = kind_of(array.type)
    if kind is Kind.NUMBER:
        plain = pa.types.is_floating(array.type) and not array.null_count
        values = array.to_numpy() if plain else batch.numbers([name])[0]
        return values.view(f"u{values.itemsize}")
    if kind is Kind.TEXT:
        return batch.map_text(name, bytes_as_text(array), hash_text)
    if kind is Kind.TIME:
        return batch.seconds(name).view(np.uint64)
    if kind is Kind.VECTOR:
        vectors = batch.vectors(name)
        indptr, words = vectors.indptr, vectors.values.astype(float).view(np.uint64)
        if vectors.indices is not None:
            hashing.absorb(words, vectors.indices)
    elif kind is Kind.TOKENS:
        starts, flat = batch.flat(name)
        indptr, words = np.asarray(starts), batch.map_text(name, bytes_as_text(flat), hash_text)
    else:
        return np.zeros(len(batch), np.uint64)
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(words)])[indptr])


class Accumulator(Protocol):
    def add(self, chunk: Chunk) -> None: ...

    def finish(self) -> Any:
        """The partition's result. For `Scan.total` it has a `merge` method."""


@dataclass(frozen=True)
class Scan:
    """`start` makes an accumulator. It is sent to the workers once."""

    engine: Engine
    partitions: Iterable[tuple[int, Partition]]  # each with its number
    advance: Callable[[int], None] = lambda partitions: None

    def each(
        self, reader: Reader, start: Callable[[], Accumulator], slight: bool = False
    ) -> Iterator[Any]:
        """Each partition's result in turn. `slight` work is not worth a task for each partition."""
        parts = list(self.partitions)
        tasks = max(self.engine.workers, min(len(parts) // 32, _MOST_TASKS))
        calls = self._calls((reader, start), parts, tasks if slight else len(parts))
        return chain.from_iterable(self.engine.map(_accumulate_each, calls))

    def by_task(
        self, reader: Reader, start: Callable[[], Accumulator]
    ) -> Iterator[tuple[list[tuple[int, Partition]], Any]]:
        """Each task's partitions and its result. A task takes several if they are very many."""
        calls = self._calls((reader, start), list(self.partitions), _MOST_TASKS)
        for call, result in zip(calls, self.engine.map(_accumulate, calls), strict=True):
            yield list(zip(call[1], call[2:], strict=True)), result

    def total(self, reader: Reader, start: Callable[[], Accumulator]) -> Any:
        """The same tasks' results, merged."""
        calls = self._calls((reader, start), list(self.partitions), _MOST_TASKS)
        leaves = (self.engine.submit(_accumulate, *call) for call in calls)
        return self.engine.merged(leaves, len(calls), lambda k: self.advance(len(calls[k][1])))

    def _calls(self, context: Any, parts: list[Any], tasks: int) -> list[tuple[Any, ...]]:
        shared = self.engine.share(context)
        groups = (zip(*parts[k.start : k.stop], strict=True) for k in runs(len(parts), tasks))
        return [(shared, numbers, *partitions) for numbers, partitions in groups]


def _accumulate(context: tuple[Reader, Any], numbers: Sequence[int], *parts: Partition) -> Any:
    reader, start = context
    accumulator = start()
    for chunk in chain.from_iterable(map(reader.chunks, numbers, parts)):
        accumulator.add(chunk)
    return accumulator.finish()


def _accumulate_each(
    context: tuple[Reader, Any], numbers: Sequence[int], *parts: Partition
) -> list[Any]:
    return [_accumulate(context, [k], part) for k, part in zip(numbers, parts, strict=True)]
