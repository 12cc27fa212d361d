"""A worker's share of a stage: decoding a window into blocks, and stepping through them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.reader import Chunk
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.linear.block import Block, BlockBuilder
from fsauc_dist.linear.precondition import Coordinates
from fsauc_dist.linear.solver import Solver, StageResult, StreamState
from fsauc_dist.linear.statistics import Measures, Statistics, StatisticsBuilder, Thresholds
from fsauc_dist.training.plan import Span
from fsauc_dist.training.windows import WindowReader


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
    windows: WindowReader
    measures: Measures
    measuring: bool  # Whether the first pass measures the rows that it decodes


@dataclass(frozen=True)
class Advance:
    """What one stream, or several, have done so far in a round."""

    state: StreamState | None  # None once the stream has closed its stage
    ended: Sequence[StageResult] = ()
    statistics: Statistics | None = None

    def merge(self, other: "Advance") -> "Advance":
        ended = [*map(StageResult.merge, self.ended, other.ended)]
        return Advance(None, ended, merged(self.statistics, other.statistics))


class Prepared(NamedTuple):
    """A window, decoded."""

    blocks: list[tuple[Block, int]]  # each with the window's count of rows
    statistics: Statistics | None


def merged(first: Statistics | None, second: Statistics | None) -> Statistics | None:
    return first.merge(second) if first and second else first or second


def prepare(context: Context, thresholds: Thresholds, span: Span, *parts: Partition) -> Prepared:
    """Decode a span's window into shuffled blocks, and measure it if this is the first pass."""
    decoder = _Decoder(context, thresholds, span, parts, measured=True)
    return Prepared(list(decoder.blocks()), decoder.statistics())


def measure(context: Context, thresholds: Thresholds, span: Span, *parts: Partition) -> Advance:
    return Advance(None, (), prepare(context, thresholds, span, *parts).statistics)


def advance(
    context: Context,
    thresholds: Thresholds,
    before: Advance,
    spans: list[Span],
    closing: bool,
    *inputs: Any,
) -> Advance:
    """Step a stream through these spans and, if it is `closing`, end its stage.

    The `inputs` are each span's prepared window, or else its partitions, which are then decoded a
    block at a time. The results are the same. A window is measured with the span that ends it.
    """
    solver, statistics, rest = context.stepping.solver, before.statistics, list(inputs)

    def blocks() -> Iterator[tuple[Block, int, int]]:
        nonlocal statistics
        for span in spans:
            is_last = span.stop == span.window.rows
            if isinstance(rest[0], Prepared):
                own, measured = rest.pop(0)
                yield from _within(span, own)
            else:
                parts = [rest.pop(0) for _ in dict.fromkeys(span.window.partitions)]
                decoder = _Decoder(context, thresholds, span, parts, is_last)
                yield from _within(span, decoder.blocks())
                measured = decoder.statistics()
            statistics = merged(statistics, measured) if is_last else statistics

    assert before.state is not None
    state, ended = solver.advance(before.state, blocks())
    ended = [*before.ended, *ended, *([solver.result(state)] if closing else [])]
    return Advance(None if closing else state, ended, statistics)


def _within(span: Span, blocks: Iterable[tuple[Block, int]]) -> Iterator[tuple[Block, int, int]]:
    """The span's part of each block. If the plan's counts were estimates, it is the same share."""
    before, planned = 0, span.window.rows
    for block, rows in blocks:
        start, stop = (end * rows // planned - before for end in (span.start, span.stop))
        size = len(block.positive)
        yield block, max(start, 0), min(stop, size)
        if stop <= size and span.stop < planned:
            return
        before += size
        del block


class _Decoder:
    def __init__(
        self,
        context: Context,
        thresholds: Thresholds,
        span: Span,
        parts: Iterable[Partition],
        measured: bool,
    ) -> None:
        self._context, self._span, self._parts, self._builder = context, span, parts, None
        if measured and context.measuring and span.window.first_pass:
            self._builder = StatisticsBuilder(context.windows.reader, context.measures, thresholds)

    def statistics(self) -> Statistics | None:
        return self._builder.finish() if self._builder else None

    def blocks(self) -> Iterator[tuple[Block, int]]:
        context, stepping = self._context, self._context.stepping
        measure = self._builder.add if self._builder else None
        rng = np.random.default_rng([context.windows.reader.seed, self._span.key, 1])
        for rows, total, chunks in context.windows.blocks(self._span.window, self._parts, measure):
            builder = BlockBuilder(rows, stepping.run, rng, stepping.coordinates)
            for chunk in chunks:
                encoded = measure(chunk) if measure else context.measures.rows(chunk.batch)
                builder.add(encoded, chunk.positive, stepping.weights(chunk))
            yield builder.finish(), total
            del builder
