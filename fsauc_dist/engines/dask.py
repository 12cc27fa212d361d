"""A Dask cluster."""

import logging
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, worker_client

from fsauc_dist.engines import dask_private as private
from fsauc_dist.engines.base import VERSION_PROBE, Engine, Handle, check_versions, in_dask_task
from fsauc_dist.engines.sealed import Sealed
from fsauc_dist.errors import FsaucError, warn
from fsauc_dist.storage import redact


class DaskEngine(Engine):
    name = "dask"
    # An adaptive cluster keeps a worker for every five seconds of work that is queued.
    _tasks_a_worker = 32

    def __init__(self, client: Client) -> None:
        self.client, self._lanes = client, list[str]()
        # Results skip the scheduler where the workers are sure to be within reach.
        self._direct = isinstance(client.cluster, LocalCluster) or client.direct_to_workers
        check_versions({"The Dask scheduler": client.run_on_scheduler(eval, VERSION_PROBE, {})})
        client.run_on_scheduler(private.serve_gathering)
        if not client.nthreads():
            warn("The Dask cluster has no workers yet. Waiting for one; Ctrl-C stops.")
            # An adaptive cluster starts one only for a task.
            client.submit(int, pure=False).result()
        found = client.run(eval, VERSION_PROBE, {})
        check_versions({f"The worker at {address}": version for address, version in found.items()})
        self._count_workers()

    def _measure(self) -> None:
        found = self.client.scheduler_info(n_workers=-1)["workers"]
        # A lane keeps its worker, which may hold its data. New workers first fill the gaps.
        new = (a for a in sorted(found.keys() - self._lanes) for _ in range(found[a]["nthreads"]))
        kept = [address if address in found else next(new, "") for address in self._lanes]
        self._lanes = [*filter(None, kept), *new]
        workers = found.values()
        self.workers = max(sum(worker["nthreads"] for worker in workers), 1)
        shares = [(worker["memory_limit"] or 2**33) // worker["nthreads"] for worker in workers]
        self.memory = min(shares, default=2**30)

    def _share(self, value: Any) -> Handle:
        # Scattered data dies with its workers. A task can be run again by the scheduler.
        return self._submit(_shared, (Sealed.of(value),), urgent=True, lane=None)

    def _submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], urgent: bool, lane: int | None
    ) -> Handle:
        name = "share" if function is _shared else getattr(args[0], "__name__", "task")
        key = f"fsauc_{name}-{uuid.uuid4().hex}"
        parcels = (private.parse_input(a) if isinstance(a, Future) else _Parcel(a) for a in args)
        task = private.Task(key, _call, _Parcel(function), *parcels)
        # Dask sends a task to a worker that holds its inputs, so all would follow the shared
        # value to one worker. A producer, as Dask marks its own reads, goes to the least busy.
        place = {}
        if lane is not None and self._lanes:
            place = {"workers": [self._lanes[lane % len(self._lanes)]], "allow_other_workers": True}
        elif not urgent and all(str(k).startswith("fsauc_share-") for k in task.dependencies):
            task = private.producer(key, _call, *task.args)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.get({key: task}, key, sync=False, priority=int(urgent), **place)

    def wait(self, handle: Handle) -> None:
        self._await([handle], handle.exception)

    def _await(self, handles: list[Handle], block: Callable[..., Any]) -> Any:
        """The time allowed grows, since a timeout also abandons the result's transfer."""
        for seconds in count(3, 3):
            try:
                return block(timeout=seconds)
            except TimeoutError:
                if any(handle.status == "error" for handle in handles):
                    return block()
                self.client.run_on_scheduler(private.place_stranded)
                if seconds > 3 and not self.client.nthreads():
                    warn(
                        "The Dask cluster has lost all its workers. Waiting for one; Ctrl-C stops."
                    )

    def _fetch(self, handles: list[Handle]) -> list[Any]:
        async def gather() -> Any:
            if not self._direct and (values := await private.gathered(self.client, handles)):
                return values
            for handle in handles:  # A gather that is abandoned as it waits logs a traceback.
                await handle.exception()
            return await self.client.gather(handles, direct=self._direct)

        try:
            return self._await(
                handles, lambda timeout=None: self.client.sync(gather, callback_timeout=timeout)
            )
        except KilledWorker as error:
            raise FsaucError(
                f"{error.allowed_failures + 1} Dask workers died while they ran the same task, "
                "probably for lack of memory. Give the workers more, or use smaller partitions."
            ) from None


class _Parcel:
    """Hides a value from Dask, which would hash all of it, and search it for futures."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __dask_tokenize__(self) -> str:
        return "parcel"  # Each task's key is unique already.


def _call(*parts: Any) -> Any:
    function, *args = (part.value if isinstance(part, _Parcel) else part for part in parts)
    return function(*args)


def _shared(value: Any) -> Any:
    return value


@contextmanager
def dask_engine(client: Client) -> Iterator[DaskEngine]:
    """A caller that is itself a task gives up its thread, or its own tasks might never get one."""
    with worker_client() if in_dask_task() else nullcontext(), private.sending_at_once(client):
        yield DaskEngine(client)


@contextmanager
def embedded_dask(workers: int | None = None, **options: Any) -> Iterator[Client]:
    """Worker processes on this machine, listening on loopback only."""
    from dask.system import CPU_COUNT

    with (
        # By default, a worker that is down 15 s after any of its deaths is given up for good.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1 hour"}),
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
