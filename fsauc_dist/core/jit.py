"""The one way that loops are compiled."""

import gc
import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import caching, cgutils, codegen, compiler, event, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering lets sums vectorise. The other fastmath flags would also remove checks for NaN.
_FLAGS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def jit(function: Function) -> Function:
    """Compile at the first call, without the GIL, and once for each installation.

    The cache on disk is keyed by the source, callees in other files included. A read-only array,
    as Arrow and Ray give, takes the code of a writable one: never write to an array that a task
    was given.
    """
    return _kernel(function)


def jit_in_place(function: Function) -> Function:
    """The same for a kernel that makes no array. It counts no references, and compiles sooner."""
    return _kernel(function, _nrt=False)


def _kernel(function: Any, **options: bool) -> Any:
    kernel = _Kernel(
        function, targetoptions={"nopython": True, "no_cfunc_wrapper": True, **_FLAGS, **options}
    )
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


class _Kernel(CPUDispatcher):
    @cached_property
    def _numba_type_(self) -> Any:
        """What other kernels call. It needs no wrapper for Python, which is slow to compile."""
        options = self.targetoptions | {"no_cpython_wrapper": True}
        callee = _Callee(self.py_func, targetoptions=options, pipeline_class=_CalleeCompiler)
        return types.Dispatcher(self.__dict__.setdefault("callee", callee))

    @global_compiler_lock
    def compile(self, given: tuple[Any, ...]) -> Any:
        writable = tuple(map(_writable, given))
        with ExitStack() as stack:
            if gc.isenabled():  # The compiler's many objects would set off full collections.
                gc.disable()
                stack.callback(gc.enable)
            entry = super().compile(writable)
        if given not in self.overloads:
            result = self.overloads[writable]
            self.add_overload(result._replace(signature=result.signature.replace(args=given)))
        return entry


class _Callee(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Or a constant argument would compile the function once more."""
        return super().get_call_template([*map(types.unliteral, args)], kws)


class _CalleeLibrary(codegen.JITCodeLibrary):
    """Only linked into its callers. numba would optimise and assemble it again at every level."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _CalleeCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _CalleeLibrary(target.codegen(), "callee"), *rest)


def _writable(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return kind.copy(readonly=False)
    if isinstance(kind, types.BaseTuple):
        parts = [_writable(part) for part in kind]
        return types.BaseTuple.from_types(parts, getattr(kind, "instance_class", None))
    return kind


class _SourceCache(caching.FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """numba asks for this before each load and save, so it also picks the file.

        Each signature has an index of its own, or two processes could swap their entries.
        """
        key = super()._index_key(signature, codegen)
        own = hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:12]
        stamp = sorted({_digest(__file__), *_sources(self._py_func, set())})
        name = f"{self._impl.filename_base}.{own}"
        self._cache_file = caching.IndexDataCacheFile(self._cache_path, name, stamp)
        return key


def _sources(function: Any, met: set[Any]) -> Iterator[str]:
    """What a kernel's code depends on: its file, its constants, and the same for its callees."""
    met.add(function)
    yield _digest(inspect.getfile(function))
    for name, value in function.__globals__.items():
        if isinstance(value, _Kernel) and value.py_func not in met:
            yield from _sources(value.py_func, met)
        elif isinstance(value, int | float) and name in function.__code__.co_names:
            yield f"{name}={value}"
        elif isinstance(value, type) and hasattr(value, "_fields"):
            yield f"{name}={value._fields}"


@cache
def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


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
