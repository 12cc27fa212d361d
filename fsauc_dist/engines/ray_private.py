"""All that is used of Ray beyond its public interface. tests/test_private_imports.py checks it."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock


def loopback_only() -> AbstractContextManager[Any]:
    """Ray reads this setting from the environment only when it is imported."""
    return mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)


def without_api_server() -> AbstractContextManager[Any]:
    """Ray's API server asks cloud metadata addresses where it runs, even with no dashboard.

    No setting stops that but a file in the home folder, which is the user's, so the server is not
    started. If Ray renames it, this patch fails and nothing starts.
    """
    return mock.patch("ray._private.node.Node.start_api_server")


def detached(dataset: Any) -> Any:
    """A Dataset with settings of its own. One derived in the usual way shares its parent's."""
    return type(dataset).copy(dataset, _deep_copy=True)


def shuffles(dataset: Any) -> bool:
    """Whether any step of a Dataset needs all of its input before it gives a row."""
    from ray.data._internal.logical.operators import AbstractAllToAll, Join, Zip

    steps = dataset._logical_plan.dag.post_order_iter()
    return any(isinstance(step, AbstractAllToAll | Join | Zip) for step in steps)


def raised_by_projection(error: Exception) -> bool:
    """Ray fuses a choice of columns with the user's functions, so only the traceback tells."""
    return "eval_projection" in str(error)


def in_worker() -> bool:
    """Whether this process runs a task, an actor or a Tune trial, and is not a driver."""
    import ray

    return ray._private.worker.global_worker.mode == ray.WORKER_MODE
