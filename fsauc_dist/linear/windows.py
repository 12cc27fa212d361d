"""A worker's share of a stage: decoding a window into blocks, and stepping through them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.reader import Chunk, Reader, changed
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.linear.block import Block, BlockBuilder
from fsauc_dist.linear.plan import BOTH, GOLDEN, Piece, Window
from fsauc_dist.linear.precondition import Coordinates
from fsauc_dist.linear.solver import Solver, StageResult
from fsauc_dist.linear.statistics import Measures, Statistics, StatisticsBuilder, Thresholds

Advance = tuple[Any, list[StageResult], Statistics | None]


@dataclass(frozen=True)
class Stepping:
    solver: Solver
    coordinates: Coordinates
    mean_weights: Array  # by class. A class's weights are divided by it, which changes no AUC.
    run: int  # Neighbouring rows that stay together in the shuffle

    def weights(self, chunk: Chunk) -> Array:
        return chunk.weight / self.mean_weights.take(chunk.positive.view(np.uint8))


@dataclass(frozen=True)
class Context:
    """What stays fixed through the stages. It is sent to each worker once."""

    stepping: Stepping
    reader: Reader
    measures: Measures
    block_rows: int
    measuring: bool  # Whether the first pass measures the rows that it decodes
    exact_counts: bool


@dataclass(frozen=True)
class Assignment:
    window: Window
    key: int  # The window's number in the plan, which seeds its shuffle
    thresholds: Thresholds


def prepare(
    context: Context, task: Assignment, *parts: Partition
) -> tuple[list[Block], Statistics | None]:
    """Decode a window into shuffled blocks, and measure its rows if this is the first pass."""
    decoder = _Decoder(context, task, parts)
    return list(decoder.blocks()), decoder.statistics()


def step(context: Context, state: Any, prepared: tuple[list[Block], Statistics | None]) -> Advance:
    """Step a stream through a prepared window. Gives its state, the stages that ended, and
    statistics.
    """
    return *context.stepping.solver.advance(state, prepared[0]), prepared[1]


def stream(context: Context, state: Any, task: Assignment, *parts: Partition) -> Advance:
    """The same as `prepare` and then `step`, with one block in memory at a time."""
    decoder = _Decoder(context, task, parts)
    return *context.stepping.solver.advance(state, decoder.blocks()), decoder.statistics()


class _Decoder:
    def __init__(self, context: Context, task: Assignment, parts: Iterable[Partition]) -> None:
        self._context, self._task, self._builder = context, task, None
        self._parts = dict(zip(dict.fromkeys(task.window.partitions), parts, strict=True))
        if context.measuring and task.window.first_pass:
            self._builder = StatisticsBuilder(context.reader, context.measures, task.thresholds)

    def statistics(self) -> Statistics | None:
        return self._builder.finish() if self._builder else None

    def blocks(self) -> Iterator[Block]:
        context, stepping, measurer = self._context, self._context.stepping, self._builder
        rng = np.random.default_rng([context.reader.seed, self._task.key, 1])
        strands = [_Strand([*map(self._open, pieces)]) for pieces in self._task.window.strands]
        count = math.ceil(sum(strand.rows for strand in strands) / context.block_rows)
        for k in range(count):
            takes = [s.rows * (k + 1) // count - s.rows * k // count for s in strands]
            builder = BlockBuilder(sum(takes), stepping.run, rng, stepping.coordinates)
            for strand, rows in zip(strands, takes, strict=True):
                for chunk in strand.take(rows):
                    encoded = (
                        measurer.add(chunk) if measurer else context.measures.rows(chunk.batch)
                    )
                    builder.add(encoded, chunk.positive, stepping.weights(chunk))
            yield builder.finish()
            del builder
        for strand in strands:
            strand.finish()

    def _open(self, piece: Piece) -> tuple[int, Iterator[Chunk]]:
        """The piece's rows, and their count."""
        partition, first = self._parts[piece.partition], piece.start == 0
        chunks: Iterable[Chunk] = self._context.reader.chunks(piece.partition, partition)
        if not self._context.exact_counts:  # The piece is the same share of the true count.
            chunks = list(chunks)
            total = sum(int(np.count_nonzero(~chunk.held_out)) for chunk in chunks)
            ends = {end: getattr(piece, end) * total // piece.total for end in ("start", "stop")}
            piece = replace(piece, total=total, **ends)
        return len(piece), self._rows(piece, chunks, first, partition.place)

    def _rows(
        self, piece: Piece, chunks: Iterable[Chunk], first: bool, place: str
    ) -> Iterator[Chunk]:
        seen = 0
        for chunk in chunks:
            of_class = (chunk.positive == piece.cls) | (piece.cls == BOTH)
            wanted = of_class & ~chunk.held_out
            if self._builder and first and (held := of_class & chunk.held_out).any():
                self._builder.add(chunk[held])
            before, seen = seen, seen + int(np.count_nonzero(wanted))
            if seen > piece.total:
                break
            if len(piece) < piece.total:
                rank = _ranks(before, seen, piece.total)
                wanted[wanted] = (piece.start <= rank) & (rank < piece.stop)
            if wanted.any():
                yield chunk[wanted]
        if seen != piece.total:
            raise changed(place)


class _Strand:
    def __init__(self, pieces: list[tuple[int, Iterator[Chunk]]]) -> None:
        self.rows = sum(rows for rows, _ in pieces)
        self._chunks = (chunk for _, chunks in pieces for chunk in chunks)
        self._left: Chunk | None = None

    def take(self, rows: int) -> Iterator[Chunk]:
        while rows:
            chunk = self._left or next(self._chunks)
            self._left = chunk[rows:] if len(chunk) > rows else None
            yield chunk[:rows] if self._left else chunk
            rows -= min(rows, len(chunk))

    def finish(self) -> None:
        """Run the checks that follow the last row."""
        for _ in self._chunks:
            pass


def _ranks(first: int, stop: int, total: int) -> Array:
    """Part of a permutation in which any range of ranks is spread evenly over the rows."""
    stride = max(round(total * GOLDEN), 1)
    while math.gcd(stride, total) != 1:
        stride += 1
    return (first * stride % total + np.arange(stop - first) * stride) % total
