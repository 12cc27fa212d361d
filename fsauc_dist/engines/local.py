"""Threads of this process. Decoding and the kernels release the GIL."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from fsauc_dist.engines.base import Engine, Handle


class LocalEngine(Engine):
    name = "local"

    def __init__(self, threads: int | None = None) -> None:
        import psutil
        from dask.system import CPU_COUNT  # Respects affinity and a container's limits.

        self.workers = threads or CPU_COUNT
        self.memory = psutil.virtual_memory().total // max(CPU_COUNT, self.workers)
        self._pool = ThreadPoolExecutor(self.workers, "fsauc")
        self._urgent = ThreadPoolExecutor(self.workers, "fsauc-urgent")

    def _submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], urgent: bool, lane: int | None
    ) -> Handle:
        # A task waits only for earlier ones, and each pool runs in order, so none can deadlock.
        return (self._urgent if urgent else self._pool).submit(_call, function, args)

    def _fetch(self, handles: list[Handle]) -> list[Any]:
        return [handle.result() for handle in handles]

    def wait(self, handle: Handle) -> None:
        handle.exception()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._urgent.shutdown(cancel_futures=True)


def _call(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return function(*(arg.result() if isinstance(arg, Future) else arg for arg in args))


@contextmanager
def local_engine(threads: int | None = None) -> Iterator[LocalEngine]:
    engine = LocalEngine(threads)
    try:
        yield engine
    finally:
        engine.close()
