"""A worker's share of a stage: decoding a window into blocks, and stepping through them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fsauc_dist.core.block import Block, BlockBuilder
from fsauc_dist.core.coordinates import Coordinates
from fsauc_dist.core.jit import Array
from fsauc_dist.core.solver import Solver, StageResult, StreamState
from fsauc_dist.data.reader import Chunk, Reader, changed
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.training.plan import BOTH, GOLDEN, Piece, Window
from fsauc_dist.training.statistics import Measures

Advance = tuple[StreamState, list[StageResult]]


@dataclass(frozen=True)
class Context:
    """What stays fixed through the stages. It is sent to each worker once."""

    reader: Reader
    measures: Measures
    coordinates: Coordinates
    solver: Solver
    mean_weight: float
    block_rows: int


def prepare(context: Context, window: Window, key: int, parts: dict[int, Partition]) -> list[Block]:
    return list(_blocks(context, window, key, parts))


def step(context: Context, state: StreamState, blocks: list[Block]) -> Advance:
    return context.solver.advance(state, blocks)


def stream(
    context: Context, state: StreamState, window: Window, key: int, parts: dict[int, Partition]
) -> Advance:
    """The same as `prepare` and then `step`, with one block in memory at a time."""
    return context.solver.advance(state, _blocks(context, window, key, parts))


def _blocks(
    context: Context, window: Window, key: int, parts: dict[int, Partition]
) -> Iterator[Block]:
    """`key` is the window's number in the plan, and seeds its shuffle."""
    rng = np.random.default_rng([context.reader.seed, key, 1])
    strands = [_Strand(context, pieces, parts) for pieces in window.strands]
    count = math.ceil(window.rows / context.block_rows)
    for k in range(count):
        takes = [s.rows * (k + 1) // count - s.rows * k // count for s in strands]
        order = rng.permutation(sum(takes))
        builder = BlockBuilder(order, context.coordinates, pa.allocate_buffer)
        for strand, rows in zip(strands, takes, strict=True):
            for chunk in strand.take(rows):
                builder.add(
                    context.measures.rows(chunk.batch),
                    chunk.positive,
                    chunk.weight / context.mean_weight,
                )
        yield builder.finish()
        del builder
    for strand in strands:
        strand.finish()


class _Strand:
    def __init__(self, context: Context, pieces: list[Piece], parts: dict[int, Partition]) -> None:
        self.rows = sum(map(len, pieces))
        self._chunks = (
            c for piece in pieces for c in _read(context, piece, parts[piece.partition])
        )
        self._left: Chunk | None = None

    def take(self, rows: int) -> Iterator[Chunk]:
        while rows:
            chunk = self._left or next(self._chunks)
            self._left = chunk[rows:] if len(chunk) > rows else None
            yield chunk[:rows]
            rows -= min(rows, len(chunk))

    def finish(self) -> None:
        """Run the checks that follow the last row."""
        for _ in self._chunks:
            pass


def _read(context: Context, piece: Piece, partition: Partition) -> Iterator[Chunk]:
    seen = 0
    for chunk in context.reader.chunks(piece.partition, partition):
        chunk = chunk[~chunk.held_out & ((piece.cls == BOTH) | (chunk.positive == piece.cls))]
        first, seen = seen, seen + len(chunk)
        if seen > piece.total:
            break
        if len(piece) < piece.total:
            rank = _ranks(first, seen, piece.total)
            chunk = chunk[(piece.start <= rank) & (rank < piece.stop)]
        if len(chunk):
            yield chunk
    if seen != piece.total:
        raise changed(partition.place)


def _ranks(first: int, stop: int, total: int) -> Array:
    """Part of a permutation in which any range of ranks is spread evenly over the rows."""
    stride = max(round(total * GOLDEN), 1)
    while math.gcd(stride, total) != 1:
        stride += 1
    return (first * stride % total + np.arange(stop - first) * stride) % total
