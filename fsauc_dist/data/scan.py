"""The one way that labelled rows are read: each partition's chunks go to an accumulator."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.engines.base import Engine


class Accumulator(Protocol):
    def add(self, chunk: Chunk) -> None: ...

    def finish(self) -> Any:
        """The partition's result. For `Scan.total` it has a `merge` method."""


@dataclass(frozen=True)
class Scan:
    engine: Engine
    partitions: Iterable[tuple[int, Partition]]  # each with its number
    advance: Callable[[int], None] = lambda partitions: None

    def each(self, reader: Reader, start: Callable[..., Accumulator], *hints: Any) -> Iterator[Any]:
        """Each partition's result in turn. `start` is sent to the workers once."""
        return self.engine.map(_accumulate, ((*c, *hints) for c in self._calls(reader, start)))

    def each_briefly(self, reader: Reader, start: Callable[..., Accumulator]) -> Iterator[Any]:
        """The same, for work too slight to be worth a task for each partition."""
        shared, parts = self.engine.share((reader, start)), list(self.partitions)
        size = min(-(-len(parts) // self.engine.workers), 32) or 1
        groups = (zip(*parts[k : k + size], strict=True) for k in range(0, len(parts), size))
        calls = ((shared, numbers, *partitions) for numbers, partitions in groups)
        return chain.from_iterable(self.engine.map(_accumulate_each, calls))

    def total(
        self,
        reader: Reader,
        start: Callable[..., Accumulator],
        hints: Callable[[Any], tuple[Any, ...]] = lambda total: (),
    ) -> Any:
        """The merged results. `start` is called with the hints, as `Engine.reduce` describes."""
        return self.engine.reduce(_accumulate, self._calls(reader, start), hints)

    def _calls(self, *context: Any) -> Iterator[tuple[Any, ...]]:
        shared = self.engine.share(context)
        for index, partition in self.partitions:
            yield shared, index, partition
            self.advance(1)


def _accumulate(context: tuple[Reader, Any], index: int, partition: Partition, *hints: Any) -> Any:
    reader, start = context
    accumulator = start(*hints)
    for chunk in reader.chunks(index, partition):
        accumulator.add(chunk)
    return accumulator.finish()


def _accumulate_each(
    context: tuple[Reader, Any], numbers: list[int], *parts: Partition
) -> list[Any]:
    return [_accumulate(context, *pair) for pair in zip(numbers, parts, strict=True)]
