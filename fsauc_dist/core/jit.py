"""The one way that loops are compiled."""

import hashlib
import inspect
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils, event, serialize
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, is_jitted
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_OWN_SOURCE = Path(__file__).read_bytes()
# Reordering lets sums vectorise. The other fastmath flags would also remove checks for NaN.
_FLAGS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def jit(function: Function) -> Function:
    """Compile at the first call, without the GIL, and once for each installation.

    Never write to an array that a task was given: on Arrow and Ray it is read-only.
    """
    return _kernel(function)


def jit_in_place(function: Function) -> Function:
    """The same for a kernel that makes no array. It counts no references, and compiles sooner."""
    return _kernel(function, _nrt=False)


def _kernel(function: Any, **options: bool) -> Any:
    kernel = numba.njit(no_cfunc_wrapper=True, **_FLAGS, **options)(function)
    with suppress(RuntimeError):  # No folder is writable, as in a read-only container.
        kernel._cache = _SourceCache(function)
    return kernel


@contextmanager
def on_compiling(tell: Callable[[bool], None]) -> Iterator[None]:
    """Call `tell(True)` when this process starts to compile, and `tell(False)` when it stops.

    A kernel from the cache calls nothing. The calls come from whichever thread needs the kernel,
    once for each kernel, so a display should say it once:

        with on_compiling(lambda busy: bar.update(task, note="compiling" * busy)):
            ...
    """

    class Listener(event.Listener):
        depth = 0  # A kernel compiles its callees as it goes, and one thread compiles at a time.

        def on_start(self, _: Any) -> None:
            self.depth += 1
            if self.depth == 1:
                tell(True)

        def on_end(self, _: Any) -> None:
            self.depth = max(self.depth - 1, 0)
            if not self.depth:
                tell(False)

    with event.install_listener("numba:compile", Listener()):
        yield


class _SourceCache(FunctionCache):
    """A file for each signature, named by all the source that its machine code depends on.

    numba's own cache misses a change to a callee in another file, and a full or damaged one is an
    error. Here any file that cannot be read or written costs only a compilation.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # Read at import, since an upgrade may replace the file before the first call.
        source = Path(inspect.getfile(function)).read_bytes()
        function.source_digest = hashlib.sha256(_OWN_SOURCE + source).hexdigest()

    def _file(self, signature: Any, codegen: Any) -> Path:
        sources = sorted(set(_sources(self._py_func, set())))
        key = repr([numba.__version__, self._index_key(signature, codegen), sources])
        name = f"{self._impl.filename_base}.{hashlib.sha256(key.encode()).hexdigest()[:24]}.nbc"
        return Path(self.cache_path, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(Exception):  # zlib's checksum catches a file that is cut short or damaged.
            content = zlib.decompress(self._file(signature, context.codegen()).read_bytes())
            return self._impl.rebuild(context, pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            if self._impl.check_cachable(compiled):
                content = zlib.compress(serialize.dumps(self._impl.reduce(compiled)), 1)
                self._file(signature, compiled.codegen).write_bytes(content)


def _sources(function: Any, met: set[Any]) -> Iterator[str]:
    """What a kernel's code depends on: its file, its constants, and the same for its callees."""
    met.add(function)
    yield function.source_digest
    for name, value in function.__globals__.items():
        if is_jitted(value) and value.py_func not in met:
            yield from _sources(value.py_func, met)
        elif isinstance(value, int | float) and name in function.__code__.co_names:
            yield f"{name}={value}"
        elif isinstance(value, type) and hasattr(value, "_fields"):
            yield f"{name}={value._fields}"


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


def _marker(*attributes: str) -> Any:
    """A call that gives the calling function these LLVM attributes."""

    def mark(typing: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            # llvmlite's own `add` knows only attributes that have no value.
            set.update(builder.function.attributes, attributes)

        return numba.void(), generate

    return intrinsic(mark)


# In a function that calls widest_vectors(), LLVM may use all of a 512-bit register. On Intel it
# otherwise uses half, which doubles the time of a loop that is all arithmetic.
widest_vectors = _marker('"prefer-vector-width"="512"', "noinline")
# plain_loops() spares LLVM unrolling and vectorising, which is much of the time to compile.
plain_loops = _marker("optsize", "noinline")


@jit
def within(value: float, top: float) -> float:
    """The nearest of 0 to `top`, and 0 for NaN. Kernels do not check the indices made from it."""
    return min(value, top) if value > 0 else 0.0
