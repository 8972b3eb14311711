"""Compiling kernels with Numba: the `kernel` decorator, its cache on disk, and SIMD operations for kernels.

The cache subclasses private parts of Numba, so pyproject.toml bounds Numba's version. The public cache
raises on a damaged file or a full disk, and misses an edit to a kernel or constant of another file.
"""

import hashlib
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import intrinsic, models, register_model

from metricfit._runtime import report_compiling
from metricfit._types import Array

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums be reordered, which vector code needs, without assuming that NaN and infinity are absent.
_REORDER = {"reassoc", "contract", "nsz"}
_DIGEST_BYTES = hashlib.sha256().digest_size


@cache
def has_feature(name: str) -> bool:
    """Whether kernels are compiled to use this feature of the processor. NUMBA_CPU_FEATURES can deny it."""
    asked = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    return f"+{name}" in (get_host_cpu_features() if asked is None else asked).split(",")


def has_avx512() -> bool:
    """Whether there are 32 vector registers of 64 bytes."""
    return has_feature("avx512bw")


def _intact(path: str) -> bool:
    """Whether the file can be read, and ends with the digest of the rest."""
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


def _frozen(value: object) -> bytes:
    """The bytes of a constant, which a kernel compiles into its code. Other values have none."""
    if isinstance(value, tuple):
        return b",".join(map(_frozen, value))
    if isinstance(value, np.ndarray) and value.dtype != object:
        return repr((value.dtype, value.shape)).encode() + value.tobytes()
    return repr(value).encode() if isinstance(value, int | float | str | bytes | np.generic) else b""


@cache
def _borrowed_source(module: str) -> bytes:
    """A digest of a module's constants, and the files that lend it kernels. Numba notices no edit to them."""
    members = vars(sys.modules[module])
    lenders = {each.__module__ for each in members.values() if type(each).__module__.startswith("numba.")}
    digest = hashlib.sha256(_frozen(tuple(value for name, value in members.items() if name.isupper())))
    for name in sorted(lenders - {module}):
        if name.startswith(f"{__package__}."):
            digest.update(Path(str(sys.modules[name].__file__)).read_bytes() + _borrowed_source(name))
    return digest.digest()


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Set NUMBA_DISABLE_JIT aside. It is meant for the user's own code: our kernels cannot run as Python."""
    config: Any = numba.config
    with global_compiler_lock:
        before, config.DISABLE_JIT = config.DISABLE_JIT, False
        try:
            yield
        finally:
            config.DISABLE_JIT = before


class _CheckedFiles(IndexDataCacheFile):
    """Numba's files, each with a digest: damaged machine code would crash or miscount, and raise nothing."""

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        content = io.BytesIO()
        yield content
        with super()._open_for_write(path) as file:
            file.write(content.getvalue() + hashlib.sha256(content.getvalue()).digest())

    def _load_index(self) -> dict[Any, str]:
        return super()._load_index() if _intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _intact(self._data_path(name)) else None

    # The index is written before the code. If the second write fails, or two processes race, the index names
    # a file that holds other code. So the code is stored with what it was compiled for.
    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._version, self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        compiled_for, data = super().load(key) or (None, None)
        return data if compiled_for == (self._version, self._source_stamp, key) else None


class _Cache(FunctionCache):
    """A cache that can only save time: what cannot be loaded is compiled, and what cannot be saved is not."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{self._impl.filename_base}.checked"  # Numba's own class could not read these files.
        stamp = self._impl.locator.get_source_stamp(), _borrowed_source(function.__module__)
        self._cache_file = _CheckedFiles(self.cache_path, name, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # Unpickling can raise anything.
            # Numba's own method would first import all that compiling needs, and with it `scipy.linalg`.
            rtsys.initialize(context)
            if (loaded := self._load_overload(signature, context)) is not None:
                return loaded
        report_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # Saving reads the index too.
            super().save_overload(signature, compiled)


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(*, reorder: bool = False, inline: bool = False, inner: bool = False) -> Callable[[F], F]: ...
def kernel(
    function: F | None = None, /, *, reorder: bool = False, inline: bool = False, inner: bool = False
) -> Any:
    """Compile on first call, without the GIL, and cache on disk where something is writable.

    An `inner` kernel compiles sooner. It must make no array, and only other kernels may call it.
    """

    def compile_(python: F) -> F:
        options: dict[str, Any] = {
            "nogil": True,
            "error_model": "numpy",
            "fastmath": _REORDER if reorder else False,
            "inline": "always" if inline else "never",
            "no_cfunc_wrapper": True,
            "no_cpython_wrapper": inner,
            "_nrt": not inner,
        }
        with _jit_enabled():
            compiled = numba.njit(**options)(python)
        compiled.compile = _jit_enabled()(compiled.compile)
        with suppress(RuntimeError, OSError):  # No folder for the cache can be written.
            compiled._cache = _Cache(python)  # As `cache=True` does, with Numba's own class.
        return cast(F, compiled)

    return compile_ if function is None else compile_(function)


# SIMD: eight float64 values as one number, for kernels whose loops are too short to be vectorised well.
# The compiler vectorises only innermost loops, and on some fifty columns its checks and leftovers cost
# more than the work. LLVM splits these vectors to fit whatever registers the processor has.
LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="metricfit_lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, _VECTOR)


def padded(count: int) -> int:
    """The least multiple of LANES that is at least `count`."""
    return -(-count // LANES) * LANES


def aligned_zeros(shape: tuple[int, ...], dtype: type = float) -> Array:
    """Zeros that start on a cache line, so that no load of padded rows spans two."""
    size = int(np.prod(shape))
    spare: Array = np.zeros(size + 16, dtype)
    skip = -spare.ctypes.data % 64 // spare.itemsize
    return spare[skip : skip + size].reshape(shape)


def _address(context: Any, builder: Any, kind: Any, array: Any, cell: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [cell])
    return builder.bitcast(first, ir.VectorType(context.get_value_type(kind.dtype), LANES).as_pointer())


def splat(builder: Any, number: Any, lanes: int = LANES) -> Any:
    """For intrinsics: a vector with the number in every lane."""
    one = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic
def repeated(typing_context: Any, number: Any) -> Any:
    return _Lanes()(types.float64), lambda context, builder, signature, arguments: splat(builder, *arguments)


@intrinsic
def load(typing_context: Any, array: Any, cell: Any) -> Any:
    """array.flat[cell : cell + 8] of a C-ordered array of floats. No bounds are checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_address(context, builder, array, *arguments), align=4)
        return values if array.dtype == types.float64 else builder.fpext(values, _VECTOR)

    return _Lanes()(array, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, cell: Any, values: Any) -> Any:
    """array.flat[cell : cell + 8] = values, in a C-ordered array of floats. No bounds are checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _address(context, builder, array, *arguments[:2])
        vector = arguments[2]
        if array.dtype != types.float64:
            vector = builder.fptrunc(vector, ir.VectorType(ir.FloatType(), LANES))
        builder.store(vector, place, align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, values), generate


@intrinsic
def add_scaled(typing_context: Any, total: Any, factor: Any, values: Any) -> Any:
    """total + factor · values, where `factor` is one number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(splat(builder, arguments[1]), arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return total(total, types.float64, values), generate


def _by_lane(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic that combines two vectors, lane by lane."""

    def operation(typing_context: Any, first: Any, second: Any) -> Any:
        return first(first, second), lambda context, builder, signature, arguments: emit(builder, *arguments)

    return intrinsic(operation)


add = _by_lane(lambda builder, a, b: builder.fadd(a, b))
subtract = _by_lane(lambda builder, a, b: builder.fsub(a, b))
multiply = _by_lane(lambda builder, a, b: builder.fmul(a, b))
# Like Python's own, these keep the first operand if the second is NaN.
least = _by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
greatest = _by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))


@intrinsic
def lane_sum(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) >= 1:
            places = ir.VectorType(ir.IntType(32), half)
            halves = (places(list(range(start, start + half))) for start in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, mask) for mask in halves))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(values), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, cell: Any) -> Any:
    """Start to fetch array.flat[cell] into the cache. A cell that is out of bounds does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = context.make_array(array)(context, builder, arguments[0]).data
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        place = builder.bitcast(builder.gep(first, [arguments[1]]), pointer)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [place, word(0), word(3), word(1)])  # To read, to keep close, as data.
        return context.get_dummy_value()

    return types.void(array, types.intp), generate
