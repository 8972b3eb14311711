"""The one way to compile a kernel."""

import hashlib
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys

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
        with open(path, "rb") as file:
            content = file.read()
    except OSError:
        return False
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


@cache
def _borrowed_source(module: str) -> bytes:
    """A digest of the files that lend a module kernels or intrinsics. Numba notices no edit to them."""
    compiled = (
        own for own in vars(sys.modules[module]).values() if type(own).__module__.startswith("numba.")
    )
    digest = hashlib.sha256()
    for name in sorted({own.__module__ for own in compiled} - {module}):
        if name.startswith(f"{__package__}."):
            digest.update(Path(str(sys.modules[name].__file__)).read_bytes() + _borrowed_source(name))
    return digest.digest()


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
            return self._load_overload(signature, context)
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
        compiled = numba.njit(**options)(python)
        with suppress(RuntimeError, OSError):  # No folder for the cache can be written.
            compiled._cache = _Cache(python)  # As `cache=True` does, with Numba's own class.
        return cast(F, compiled)

    return compile_ if function is None else compile_(function)
