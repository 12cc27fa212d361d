"""A bounded random sample of rows as they were read, so that any encoding can be tried on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, is_plain, without_dictionary
from fsauc_dist.data.reader import Chunk

MAX_BYTES = 64 * 2**20


@dataclass(frozen=True)
class RowSample:
    """Every row offered whose random priority is below `rate`. It is cut down as it grows."""

    limit: int  # rows
    rate: float = 1.0
    chunks: Sequence[Chunk] = ()
    priorities: Sequence[Array] = ()
    offered: int = 0
    size: int = 0  # bytes

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

    def add(self, chunk: Chunk, priority: Array, offered: Array) -> "RowSample":
        """`offered` is a mask."""
        taken, count = offered & (priority < self.rate), int(np.count_nonzero(offered))
        if not taken.any():
            return replace(self, offered=self.offered + count)
        own = compact(chunk.take(np.flatnonzero(taken)))
        size = own.batch.table.get_total_buffer_size()
        return self.merge(RowSample(self.limit, self.rate, [own], [priority[taken]], count, size))

    def merge(self, other: "RowSample") -> "RowSample":
        parts = (*self.chunks, *other.chunks), (*self.priorities, *other.priorities)
        rate, offered = min(self.rate, other.rate), self.offered + other.offered
        merged = RowSample(self.limit, rate, *parts, offered, self.size + other.size)
        full = len(merged) > 2 * self.limit or merged.size > 2 * MAX_BYTES
        return merged.finish() if full or len(merged.chunks) > 256 else merged

    def finish(self) -> "RowSample":
        """Within the limits, and in as few chunks as the columns' types allow."""
        most, rate = min(self.limit, len(self) * MAX_BYTES // max(self.size, 1) + 1), self.rate
        if len(self) > most:
            rate = min(rate, float(np.partition(np.concatenate(self.priorities), most)[most]))
        kept = [
            (c[p < rate], p[p < rate]) for c, p in zip(self.chunks, self.priorities, strict=True)
        ]
        groups: list[list[tuple[Chunk, Array]]] = []
        for chunk, priority in kept:
            if len(chunk):
                schema = chunk.batch.table.schema
                group = next((g for g in groups if g[0][0].batch.table.schema.equals(schema)), [])
                groups += [] if group else [group]
                group.append((chunk, priority))
        chunks = [_joined([chunk for chunk, _ in parts]) for parts in groups]
        priorities = [np.concatenate([p for _, p in parts]) for parts in groups]
        size = sum(chunk.batch.table.get_total_buffer_size() for chunk in chunks)
        return RowSample(self.limit, rate, chunks, priorities, self.offered, size)


def compact(chunk: Chunk) -> Chunk:
    table = without_unused_levels(chunk.batch.table)
    return replace(chunk, batch=replace(chunk.batch, table=table, memo=None), digests={})


def without_unused_levels(table: pa.RecordBatch, keep_order: bool = False) -> pa.RecordBatch:
    """Without the dictionary entries that its rows do not use, unless their order is kept."""
    table = table.replace_schema_metadata()
    for k, dtype in enumerate([] if is_plain(table.schema) else table.schema.types):
        if pa.types.is_dictionary(dtype) and not (keep_order and dtype.ordered):
            codes = table[k].indices.dictionary_encode()
            values = pc.take(table[k].dictionary, codes.dictionary)
            table = table.set_column(
                k, table.schema.names[k], pa.DictionaryArray.from_arrays(codes.indices, values)
            )
    return table


def _joined(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    batch = replace(chunks[0].batch, table=pa.concat_batches([c.batch.table for c in chunks]))
    names = "positive", "weight", "position", "split_key", "held_out"
    return Chunk(batch, **{name: column(chunks, name) for name in names}, digests={})


def column(chunks: Sequence[Chunk], name: str) -> Array:
    """One of the chunks' arrays, for all their rows."""
    return np.concatenate([getattr(chunk, name) for chunk in chunks])


def in_pieces(chunks: Iterable[Chunk], rows: int) -> list[Chunk]:
    """Of at most so many rows each."""
    return [chunk[k : k + rows] for chunk in chunks for k in range(0, len(chunk), rows)]


def coalesced(batches: Iterable[Batch], place: str, rows: int = 4096) -> list[Batch]:
    """Runs of small batches with the same columns, as one."""
    joined = []
    for (small, _), run in groupby(batches, lambda b: (len(b) < rows, b.table.schema)):
        parts = list(run)
        plain = not any(map(pa.types.is_dictionary, parts[0].table.schema.types))
        if small and len(parts) > 16:
            tables = [part.table if plain else _decoded(part.table) for part in parts]
            parts = [Batch(pa.concat_batches(tables), place)]
        joined += parts
    return joined


def _decoded(table: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch([*map(without_dictionary, table.columns)], table.schema.names)
