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
