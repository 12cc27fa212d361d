"""The small interface that every engine gives, and their shared scheduling and errors."""

import ctypes
import platform
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import pyarrow as pa
from threadpoolctl import ThreadpoolController

from fsauc_dist import __version__
from fsauc_dist.errors import FsaucError
from fsauc_dist.storage import retried

_lock = threading.Lock()
_limit = ExitStack()
_holders = 0
Handle = Any  # A future. As an argument of a task, it stands for its value.
# Workers evaluate this text, since they may not have this package to unpickle a function from.
VERSION_PROBE = (
    "__import__('importlib.util').util.find_spec('fsauc_dist')"
    " and __import__('fsauc_dist').__version__"
)


@dataclass(frozen=True)
class Failure:
    """An error for the user, returned as a value.

    If it were raised, the cluster would log a traceback with the task's arguments, which may
    hold credentials, and Ray would wrap the message.
    """

    error: FsaucError


def run_task(function: Callable[..., Any], *args: Any) -> Any:
    for arg in args:
        if isinstance(arg, Failure):
            return arg
    try:
        with one_blas_thread():
            return retried(lambda: function(*args))
    except FsaucError as error:
        return Failure(error)


def in_dask_task() -> bool:
    if "distributed" not in sys.modules:  # Then no worker exists, and the import is slow.
        return False
    try:
        return sys.modules["distributed"].get_worker() is not None
    except ValueError:
        return False


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded first.)

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Threaded BLAS would compete with other tasks, and its sums depend on the thread count.

    The limit is for the whole process, so the last thread to leave lifts it.
    """
    global _holders
    with _lock:
        if not _holders:
            for library in _controller().select(user_api="blas").lib_controllers:
                # Newer threadpoolctl ignores all threads but the first to set a limit, and the
                # last to leave here is often another.
                set_threads = getattr(library, "_real_set_num_threads", library.set_num_threads)
                _limit.callback(set_threads, library.num_threads)
                set_threads(1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


class Engine(ABC):
    name: str

    @property
    @abstractmethod
    def workers(self) -> int:
        """How many tasks can run at once."""

    @property
    @abstractmethod
    def memory(self) -> int:
        """Bytes for each of those tasks."""

    @abstractmethod
    def share(self, value: Any) -> Handle:
        """Send a value once, for many tasks, so that it outlives any worker."""

    @abstractmethod
    def _submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], urgent: bool, lane: int | None
    ) -> Handle:
        """Start a call."""

    @abstractmethod
    def _fetch(self, handle: Handle) -> Any:
        """Wait for a call's value."""

    @abstractmethod
    def wait(self, handle: Handle) -> None:
        """Wait for a call to end, leaving its value where it is."""

    def submit(
        self,
        function: Callable[..., Any],
        *args: Any,
        urgent: bool = False,
        lane: int | None = None,
    ) -> Handle:
        """Start a pure function. It may run twice, if a worker is lost.

        Calls with one `lane`, from 0 to `workers` − 1, run on one worker where that helps.
        """
        return self._submit(run_task, (function, *args), urgent, lane)

    def result(self, handle: Handle) -> Any:
        value = self._fetch(handle)
        if isinstance(value, Failure):
            raise value.error from None
        return value

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """The result of each call in order. Only a few are taken from `calls` ahead of time."""
        handles = ((self.submit(function, *args), 1) for args in calls)
        return self._in_order(handles)

    def reduce(
        self,
        function: Callable[..., Any],
        calls: Iterable[tuple[Any, ...]],
        hints: Callable[[Any], tuple[Any, ...]] = lambda total: (),
        *,
        singles: int = 64,
        fan_in: int = 8,
    ) -> Any:
        """Merge the calls' results with their `merge` method.

        Each call also gets the `hints` from the total so far, which is at first None. They come
        at no fixed time, so they may save work but must not change the result. The first
        `singles` results come back one by one, to give hints early. Workers merge the others, in
        groups of `fan_in`.

        The tree's shape depends only on the number of calls, so that the total is the same, bit
        for bit, on any engine.
        """
        total = None

        def subtrees() -> Iterator[tuple[Handle, int]]:
            leaves = (self.submit(function, *args, *hints(total)) for args in calls)
            yield from ((leaf, 1) for leaf in islice(leaves, singles))
            while group := list(islice(leaves, fan_in)):
                yield self.submit(_merge, *group, urgent=True), len(group) + 1

        for part in self._in_order(subtrees()):
            total = part if total is None else total.merge(part)
        return total

    def _in_order(self, handles: Iterable[tuple[Handle, int]]) -> Iterator[Any]:
        """Fetch results, keeping enough tasks in flight to occupy the workers and no more."""
        pending: deque[tuple[Handle, int]] = deque()
        tasks = 0
        for handle, count in handles:
            pending.append((handle, count))
            tasks += count
            while tasks - pending[0][1] >= self.workers + 1 + self.workers // 4:
                tasks -= pending[0][1]
                yield self.result(pending.popleft()[0])
        while pending:
            yield self.result(pending.popleft()[0])


def release_memory() -> None:
    """Give freed memory back. Arrow and each thread's `malloc` would keep it from the others."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _merge(first: Any, *others: Any) -> Any:
    for other in others:
        first = first.merge(other)
    return first


def check_versions(found: dict[str, str | None]) -> None:
    """Refuse the processes, by name, whose answer to `VERSION_PROBE` is not this version."""
    for worker, version in found.items():
        if version != __version__:
            has = f"has fsauc_dist {version}" if version else "does not have fsauc_dist"
            raise FsaucError(
                f"{worker} {has}, but this process has {__version__}. "
                "Install the same version on the workers and any Dask scheduler, and restart them."
            )
