"""How a process that runs tasks takes memory, and gives it back."""

import ctypes
import platform
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_GLIBC: Any = platform.libc_ver()[0] == "glibc" and ctypes.CDLL(None)
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # in malloc.h


def pooled(count: int, dtype: type) -> NDArray[Any]:
    """Like `np.empty`. Arrow's pool aligns it to cache lines, and saves faulting in fresh pages."""
    return np.frombuffer(pa.allocate_buffer((count + 1) * np.dtype(dtype).itemsize), dtype)[:count]


def release_memory() -> None:
    """Give freed memory back. Arrow and each thread's `malloc` would keep it from the others."""
    pa.default_memory_pool().release_unused()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@cache
def reuse_small_blocks() -> None:
    """Let `malloc` reuse blocks of up to 32 MB, which is where it would settle by itself.

    A Dask worker starts with a setting that makes it map fresh pages for every array over 128 KB.
    Their faults would take a third of a fit's time.
    """
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_THRESHOLD, 2**25)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**26)
