"""A Dask cluster."""

import logging
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from distributed import Client, KilledWorker, LocalCluster

from fsauc_dist.engines.base import VERSION_PROBE, Engine, Handle, check_versions
from fsauc_dist.engines.dask_private import Task, parse_input, place_stranded, producer
from fsauc_dist.errors import FsaucError, warn
from fsauc_dist.storage import redact


class DaskEngine(Engine):
    name = "dask"

    def __init__(self, client: Client) -> None:
        self.client = client
        if not client.nthreads():
            warn("The Dask cluster has no workers yet. Waiting for one; Ctrl-C stops.")
            client.wait_for_workers(1)
        check_versions(client.run(eval, VERSION_PROBE, {}))
        self._measure()

    def _measure(self) -> None:
        found = self.client.scheduler_info(n_workers=-1)["workers"]
        self._lanes = [a for a in sorted(found) for _ in range(found[a]["nthreads"])]
        workers = found.values()
        self._workers = max(sum(worker["nthreads"] for worker in workers), 1)
        shares = [(worker["memory_limit"] or 2**33) // worker["nthreads"] for worker in workers]
        self._memory = min(shares, default=2**30)

    @property
    def workers(self) -> int:
        return self._workers

    @property
    def memory(self) -> int:
        return self._memory

    def share(self, value: Any) -> Handle:
        self._measure()  # Each phase begins here, so it uses the workers that have since joined.
        # Scattered data dies with its workers. A task can be run again by the scheduler.
        return self._submit(_Parcel.open, (_Parcel(value),), urgent=True, lane=None)

    def _submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], urgent: bool, lane: int | None
    ) -> Handle:
        key = f"fsauc_{getattr(args[0], '__name__', 'share')}-{uuid.uuid4().hex}"
        task = Task(key, function, *map(parse_input, args))
        # Dask sends a task to a worker that holds its inputs, so all would follow the shared
        # value to one worker. A producer, as Dask marks its own reads, goes to the least busy.
        place = {}
        if lane is not None and self._lanes:
            place = {"workers": [self._lanes[lane % len(self._lanes)]], "allow_other_workers": True}
        elif not urgent and len(task.dependencies) == 1:
            task = producer(key, function, *task.args)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.get({key: task}, key, sync=False, priority=int(urgent), **place)

    def wait(self, handle: Handle) -> None:
        self._await(handle, handle.exception)

    def _await(self, handle: Handle, block: Callable[..., Any]) -> Any:
        """The time allowed grows, since a timeout also abandons the result's transfer."""
        for seconds in count(3, 3):
            try:
                return block(timeout=seconds)
            except TimeoutError:
                if handle.status == "error":
                    return block()
                self.client.run_on_scheduler(place_stranded)

    def _fetch(self, handle: Handle) -> Any:
        try:
            return self._await(handle, handle.result)
        except KilledWorker as error:
            raise FsaucError(
                f"{error.allowed_failures + 1} Dask workers died while they ran the same task, "
                "probably for lack of memory. Give the workers more, or use smaller partitions."
            ) from None


class _Parcel:
    """Hides a value from Dask, which would search its lists and tuples for futures."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


@contextmanager
def embedded_dask(workers: int | None = None, **options: Any) -> Iterator[Client]:
    """Worker processes on this machine, listening on loopback only."""
    from dask.system import CPU_COUNT

    with (
        LocalCluster(
            n_workers=workers or CPU_COUNT,
            threads_per_worker=1,
            host="127.0.0.1",
            # The HTTP servers start even with no dashboard, by default on every interface.
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def connect_dask(address: str) -> Client:
    try:
        return Client(address, timeout=10)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise FsaucError(
            f"Cannot reach a Dask scheduler at {redact(address)}: {redact(error)}. Check the "
            "address, that the scheduler is running and, for tls://, Dask's TLS settings."
        ) from None
