"""The one way that loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering lets sums vectorise. The other fastmath flags would also remove checks for NaN.
_FLAGS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def jit(function: Function) -> Function:
    """Compile without the GIL, and cache on disk so that workers do not compile again.

    The cache misses an edit to a callee in another file: delete `__pycache__` after one.
    """
    try:
        return numba.njit(cache=True, **_FLAGS)(function)
    except RuntimeError:  # No folder for the cache is writable, as in a read-only container.
        return numba.njit(**_FLAGS)(function)
