"""Shards that stay on the workers. An engine makes a lost one again from its partitions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from fsauc_dist.core.jit import Array
from fsauc_dist.engines.base import Engine, Handle

Span = tuple[int, int]
_LARGE = 2**16  # An argument of more bytes is sent once, and not with each task.


def lane_of(number: int, count: int, engine: Engine) -> int:
    """Each worker has a run of neighbours."""
    return number * min(engine.workers, count) // count


@dataclass(frozen=True)
class ShardStore:
    engine: Engine
    handles: list[Handle]

    def map(self, function: Callable[..., Any], *args: Any) -> "ShardStore":
        """function(shard, its number, *args) for each. The results stay where the shards are."""
        engine, count = self.engine, len(self.handles)
        handles = [
            engine.submit(function, handle, k, *args, lane=lane_of(k, count, engine))
            for k, handle in enumerate(self.handles)
        ]
        return ShardStore(engine, handles)

    def fetched(self) -> list[Any]:
        return self.engine.results(self.handles)

    def total(self, function: Callable[..., list[Array]], *args: Any) -> list[Array]:
        """The sums of the arrays that function(shard, *args) gives.

        Each worker adds up its own first. Every sum is a node of one binary tree over the shards,
        so the total is the same, bit for bit, however many workers there are.
        """
        engine, count = self.engine, len(self.handles)
        lanes: dict[int, list[int]] = {}
        for k in range(count):
            lanes.setdefault(lane_of(k, count, engine), []).append(k)
        calls = []
        args = tuple(engine.share(a) if getattr(a, "nbytes", 0) > _LARGE else a for a in args)
        for lane, own in lanes.items():
            spans = list(_nodes((0, count), own[0], own[-1] + 1))
            work = _Sums(function, spans, len(args))
            calls.append(engine.submit(work, *args, *(self.handles[k] for k in own), lane=lane))
        found = {span: sums for own in engine.results(calls) for span, sums in own}
        return _added((0, count), found.get)


@dataclass(frozen=True)
class _Sums:
    function: Callable[..., list[Array]]
    spans: list[Span]
    arguments: int  # The shards follow them.

    def __call__(self, *given: Any) -> list[tuple[Span, list[Array]]]:
        def leaf(span: Span) -> list[Array] | None:
            shard = given[self.arguments + span[0] - self.spans[0][0]]
            return None if span[1] - span[0] > 1 else self.function(shard, *given[: self.arguments])

        return [(span, _added(span, leaf)) for span in self.spans]


def _halves(span: Span) -> tuple[Span, Span]:
    middle = (span[0] + span[1] + 1) // 2
    return (span[0], middle), (middle, span[1])


def _nodes(span: Span, start: int, stop: int) -> Iterator[Span]:
    """The fewest nodes under `span` that cover these shards."""
    if start <= span[0] and span[1] <= stop:
        yield span
    elif span[0] < stop and start < span[1]:
        for half in _halves(span):
            yield from _nodes(half, start, stop)


def _added(span: Span, known: Callable[[Span], list[Array] | None]) -> list[Array]:
    if (sums := known(span)) is not None:
        return sums
    left, right = (_added(half, known) for half in _halves(span))
    return [a + b for a, b in zip(left, right, strict=True)]
