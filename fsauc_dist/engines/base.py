"""The small interface that every engine gives, and their shared scheduling and errors."""

import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

from threadpoolctl import ThreadpoolController

from fsauc_dist import __version__
from fsauc_dist.engines.memory import reuse_small_blocks
from fsauc_dist.engines.sealed import Sealed
from fsauc_dist.errors import FsaucError
from fsauc_dist.storage import retried

_lock = threading.Lock()
_limit = ExitStack()
_holders = 0
_COUNT_SECONDS = 2.0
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
    reuse_small_blocks()
    try:
        with one_blas_thread():
            opened = [arg.opened() if isinstance(arg, Sealed) else arg for arg in args]
            return retried(lambda: function(*opened))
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
    workers: int  # How many tasks can run at once
    memory: int  # Bytes for each of those tasks
    _tasks_a_worker = 2  # in flight
    _measured = 0.0  # when the workers were last counted

    def share(self, value: Any) -> Handle:
        """Send a value once, for many tasks, so that it outlives any worker."""
        self._count_workers()
        return self._share(value)

    def _count_workers(self) -> None:
        """Every few seconds, so that workers which join in the middle of a phase are used."""
        if time.monotonic() > self._measured + _COUNT_SECONDS:
            self._measure()
            self._measured = time.monotonic()

    def _measure(self) -> None:  # noqa: B027
        """Set `workers` and `memory`, if they can change."""

    def _share(self, value: Any) -> Handle:
        return value

    @abstractmethod
    def _submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], urgent: bool, lane: int | None
    ) -> Handle:
        """Start a call."""

    @abstractmethod
    def _fetch(self, handles: list[Handle]) -> list[Any]:
        """Wait for the calls' values."""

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

    def results(self, handles: Iterable[Handle]) -> list[Any]:
        """Their values, in one trip."""
        values = self._fetch(list(handles))
        for value in values:
            if isinstance(value, Failure):
                raise value.error from None
        return values

    def result(self, handle: Handle) -> Any:
        return self.results([handle])[0]

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """The result of each call in order. Only so many are taken from `calls` ahead of time."""
        return map(self.result, self._paced(self.submit(function, *args) for args in calls))

    def merged(
        self,
        leaves: Iterable[Handle],
        count: int,
        advance: Callable[[int], None] = lambda leaf: None,
        fan_in: int = 8,
        merge: Callable[..., Any] | None = None,
    ) -> Any:
        """Merge the results of so many tasks, by default with their own `merge` method.

        `leaves` should start each task as it is asked for. `advance` gets each one's number as it
        ends. The workers merge in a tree. The driver gets its top branches, of which there are at
        most `fan_in`, so a lost worker costs about one of those. The tree's shape depends only on
        the count, so the total is the same, bit for bit, on any engine.
        """
        coming, merge, total, done = iter(leaves), merge or _merge, None, 0
        roles: deque[tuple[bool, bool]] = deque()  # of each handle in flight: a leaf, and a root

        def branches(size: int) -> int:
            return min(-(-size // fan_in), fan_in)

        def subtree(size: int, is_root: bool) -> Generator[Handle, None, Handle]:
            if size == 1:
                node = next(coming)
            else:
                children = []
                for child in runs(size, size if size <= fan_in else branches(size)):
                    children.append((yield from subtree(len(child), False)))
                node = self.submit(merge, *children, urgent=True)
            roles.append((size == 1, is_root))
            yield node
            return node

        alone = count > 64  # Then the first task comes back by itself, to show bad input early.
        sizes = [1] * alone + [*map(len, runs(count - alone, branches(count)))]
        for handle in self._paced(chain.from_iterable(subtree(size, True) for size in sizes)):
            is_leaf, is_root = roles.popleft()
            if is_root:
                total = self.result(handle) if total is None else merge(total, self.result(handle))
            elif is_leaf:
                self.wait(handle)
            if is_leaf:
                advance(done)
                done += 1
        # `subtree` refers to itself, so it would keep the leaves until the next garbage collection,
        # and Dask would compute those of a lost worker again.
        coming = iter(())
        return total

    def _paced(self, handles: Iterable[Handle]) -> Iterator[Handle]:
        """Each in turn, for the caller to wait for, once enough later ones are in flight."""
        pending: deque[Handle] = deque()
        for handle in handles:
            pending.append(handle)
            self._count_workers()
            while len(pending) > self._tasks_a_worker * self.workers + 2:
                yield pending.popleft()
        while pending:
            yield pending.popleft()


def runs(count: int, most: int) -> list[range]:
    """Up to `most` runs of neighbours, as equal as can be.

    >>> runs(5, 2)
    [range(0, 2), range(2, 5)]
    """
    parts = min(count, most)
    return [range(count * k // parts, count * (k + 1) // parts) for k in range(parts)]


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
