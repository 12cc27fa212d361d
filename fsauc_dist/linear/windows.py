"""A worker's share of a stage: decoding a window into blocks, and stepping through them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.reader import Chunk
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.linear.block import Block, BlockBuilder
from fsauc_dist.linear.precondition import Coordinates
from fsauc_dist.linear.solver import Solver, StageResult
from fsauc_dist.linear.statistics import Measures, Statistics, StatisticsBuilder, Thresholds
from fsauc_dist.training.plan import Window
from fsauc_dist.training.windows import WindowReader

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
    windows: WindowReader
    measures: Measures
    measuring: bool  # Whether the first pass measures the rows that it decodes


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
        self._context, self._task, self._parts, self._builder = context, task, parts, None
        if context.measuring and task.window.first_pass:
            reader = context.windows.reader
            self._builder = StatisticsBuilder(reader, context.measures, task.thresholds)

    def statistics(self) -> Statistics | None:
        return self._builder.finish() if self._builder else None

    def blocks(self) -> Iterator[Block]:
        context, stepping = self._context, self._context.stepping
        measure = self._builder.add if self._builder else None
        rng = np.random.default_rng([context.windows.reader.seed, self._task.key, 1])
        for rows, chunks in context.windows.blocks(self._task.window, self._parts, measure):
            builder = BlockBuilder(rows, stepping.run, rng, stepping.coordinates)
            for chunk in chunks:
                encoded = measure(chunk) if measure else context.measures.rows(chunk.batch)
                builder.add(encoded, chunk.positive, stepping.weights(chunk))
            yield builder.finish()
            del builder
