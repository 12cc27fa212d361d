"""The one way that loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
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


@intrinsic
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 2, 1))])  # read, into L2, data

    return numba.void(array, numba.int64), generate


# prefetch(array, k) asks for the k-th element of a contiguous array ahead of its use. A sparse
# row's terms are scattered over tables far larger than the cache, and waiting for each in turn
# would take most of the time.
prefetch: Any = _prefetch
AHEAD = 48  # nonzeros


@intrinsic
def _widest_vectors(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # llvmlite's own `add` knows only attributes that have no value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return numba.void(), generate


# In a function that calls widest_vectors(), LLVM may use all of a 512-bit register. On Intel it
# otherwise uses half, which doubles the time of a loop that is all arithmetic.
widest_vectors: Any = _widest_vectors


@jit
def within(value: float, top: float) -> float:
    """The nearest of 0 to `top`, and 0 for NaN. Kernels do not check the indices made from it."""
    return min(value, top) if value > 0 else 0.0
