"""What happens around every task, on every engine."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from fsauc_dist.errors import FsaucError
from fsauc_dist.storage import retried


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


_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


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
