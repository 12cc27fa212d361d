"""A Ray cluster."""

import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fsauc_dist.engines.base import VERSION_PROBE, Engine, Handle, check_versions
from fsauc_dist.engines.ray_private import loopback_only, without_api_server
from fsauc_dist.engines.sealed import Sealed
from fsauc_dist.errors import FsaucError, warn

_PATIENCE = 10  # seconds, after which a wait is explained
_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class RayEngine(Engine):
    name = "ray"

    def __init__(self, reserved: int | None = None) -> None:
        """With so many CPUs `reserved` in the caller's placement group, tasks run only on those."""
        # Lambdas are pickled by value, so that a worker without this package can still answer.
        # The strategy is named, or a caller's placement group, such as a trial's, would bind them.
        remote = ray.remote(max_retries=20, scheduling_strategy=None if reserved else "DEFAULT")
        self._reserved = reserved
        self._call, self._has_run = remote(lambda function, *args: function(*args)), False
        probes = {
            node["NodeManagerAddress"]: self._call.options(
                # A node that is full must answer too.
                num_cpus=0,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
            ).remote(eval, VERSION_PROBE, {})
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        }
        check_versions(
            {f"The worker at {address}": ray.get(probe) for address, probe in probes.items()}
        )
        self._count_workers()

    def cpus_by_machine(self) -> list[float]:
        return [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]

    def _measure(self) -> None:
        resources = ray.cluster_resources()
        cpus = max(int(resources.get("CPU", 0)), 1)
        self.workers = self._reserved or cpus
        self.memory = int(2 * resources.get("object_store_memory", 2**30)) // cpus

    def _share(self, value: Any) -> Handle:
        return ray.put(Sealed.of(value))

    def _submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], urgent: bool, lane: int | None
    ) -> Handle:
        return self._call.remote(function, *args)

    def wait(self, handle: Handle) -> None:
        """Say so if no task has had a CPU, or if the cluster has lost them all."""
        while not ray.wait([handle], fetch_local=False, timeout=_PATIENCE)[0]:
            if not (free_cpus() or (self._has_run and any(self.cpus_by_machine()))):
                warn("The Ray cluster has no free CPU. Waiting for one; Ctrl-C stops.")
        self._has_run = True

    def _fetch(self, handles: list[Handle]) -> list[Any]:
        for handle in handles:
            self.wait(handle)
        return ray.get(handles)


def free_cpus() -> int:
    return int(ray.available_resources().get("CPU", 0))


def own_cpus() -> int:
    """Those that the task, actor or trial in this process has reserved."""
    return int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0))


@contextmanager
def embedded_ray(cpus: int | None = None) -> Iterator[None]:
    """Ray on this machine, listening on loopback only and contacting no other host."""
    with ExitStack() as stack:
        # Leaving this also undoes what Ray sets for itself, such as its authentication mode.
        stack.enter_context(mock.patch.dict(os.environ, _NO_REPORTS | _LOOPBACK))
        stack.enter_context(loopback_only())
        with without_api_server():
            stack.callback(ray.shutdown)
            ray.init(
                address="local",  # Without it, Ray would join any cluster on this machine.
                num_cpus=cpus,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        yield


@contextmanager
def connect_ray(address: str) -> Iterator[None]:
    """Join a running cluster, given as HOST:PORT or as auto."""
    if address == "local":  # To Ray this means a new cluster, without the protections above.
        with embedded_ray():
            yield
        return
    with mock.patch.dict(os.environ, _NO_REPORTS):
        try:
            if address != "auto":  # Ray itself would keep trying for many minutes.
                url = urlsplit(address if "://" in address else f"//{address}")
                socket.create_connection((url.hostname or "", url.port or 6379), timeout=10).close()
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise FsaucError(
                f"Cannot reach a Ray cluster at {address}: {error}. Check the address, that the "
                "head is running, and that RAY_AUTH_MODE and the token match the cluster's."
            ) from None
        try:
            yield
        finally:
            ray.shutdown()
