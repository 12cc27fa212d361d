"""What one call of the library holds open: its engine, and a folder for temporary files."""

import signal
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from fsauc_dist import storage
from fsauc_dist.engines.base import Engine, in_dask_task, one_blas_thread
from fsauc_dist.engines.local import local_engine
from fsauc_dist.engines.ray_private import in_worker
from fsauc_dist.errors import FsaucError, require


@dataclass(frozen=True)
class Session:
    engine: Engine
    storage_options: storage.StorageOptions
    csv_options: dict[str, Any] | None
    scratch: storage.Location | None
    cleanup: ExitStack
    where: Any = None  # A row filter, in pyarrow's `filters` form

    def temporary_folder(self) -> str:
        """A new private folder, which the workers can see if they can see `scratch`."""
        if self.scratch is None:
            return self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fsauc-"))
        folder = storage.join(self.scratch, f"fsauc-{uuid.uuid4().hex}")
        fs, path = storage.resolve(folder, self.storage_options)
        storage.make_folder(fs, path, private=True)
        self.cleanup.callback(storage.remove_folder, fs, path)
        return folder


@contextmanager
def open_session(
    engine: Any,
    storage_options: storage.StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: storage.Location | None = None,
    where: Any = None,
) -> Iterator[Session]:
    """Start the engine if need be. Whatever is started here is stopped here."""
    with ExitStack() as stack:
        stack.enter_context(exit_on_sigterm())
        stack.enter_context(one_blas_thread())
        yield Session(_start(engine, stack), storage_options, csv_options, scratch, stack, where)


def active_client() -> Any:
    if "distributed" not in sys.modules:  # Then no client exists, and the import is slow.
        return None
    try:
        distributed = sys.modules["distributed"]
        return distributed.get_client() if in_dask_task() else distributed.default_client()
    except ValueError:
        return None


def ray_is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _start(engine: Any, stack: ExitStack) -> Engine:
    if isinstance(engine, Engine):
        return engine
    if engine == "auto" and in_dask_task():  # As under joblib, which is what fills the cluster.
        return stack.enter_context(local_engine(1))
    if engine in ("auto", "ray") and ray_is_running() and in_worker():
        from fsauc_dist.engines.ray import free_cpus, own_cpus

        # An actor keeps its CPUs while it waits, so its tasks might never get one.
        if (engine == "auto" and not active_client()) or (engine == "ray" and not free_cpus()):
            return stack.enter_context(local_engine(max(own_cpus(), 1)))
    if engine == "auto":
        engine = active_client() or ("ray" if ray_is_running() else "local")
    if engine == "local":
        return stack.enter_context(local_engine())
    if engine == "ray":
        require("ray", "The Ray engine", "ray")
        from fsauc_dist.engines.ray import RayEngine, embedded_ray

        if not ray_is_running():
            stack.enter_context(embedded_ray())
        return RayEngine()

    from fsauc_dist.engines.dask import Client, dask_engine, embedded_dask

    if engine == "dask":
        engine = active_client() or stack.enter_context(embedded_dask())
    if not isinstance(engine, Client):
        raise FsaucError(
            f"engine must be 'auto', 'local', 'dask', 'ray' or a Dask Client, not {engine!r}."
        )
    return stack.enter_context(dask_engine(engine))


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends Python with no clean-up, which would leave workers and files."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
    ):
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
