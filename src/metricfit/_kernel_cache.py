"""The cache of compiled kernels on disk, which several processes may fill side by side.

It subclasses private parts of Numba. The public cache raises on a damaged file or a full disk, and misses an
edit to a kernel or constant of another file.
"""

import hashlib
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile

_DIGEST_BYTES = hashlib.sha256().digest_size
_LONGEST_WAIT = 60  # Seconds. The process that has a kernel's turn may have been suspended.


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
def _source_digest(module: str) -> bytes:
    """A digest of a module's text and constants, and of the modules that lend it kernels.

    A file's time would not do, since a container image rounds it.
    """
    members = vars(sys.modules[module])
    lenders = {each.__module__ for each in members.values() if type(each).__module__.startswith("numba.")}
    digest = hashlib.sha256(_frozen(tuple(value for name, value in members.items() if name.isupper())))
    digest.update(members["__loader__"].get_data(members["__file__"]))
    for name in sorted(lenders - {module}):
        if name.startswith(f"{__package__}."):
            digest.update(_source_digest(name))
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


class _NamedFolder(CompileResultCacheImpl._locator_classes[0]):  # type: ignore[name-defined]
    """NUMBA_CACHE_DIR. Numba would pass over one that was filled, but is read-only."""

    def ensure_cache_path(self) -> None:
        if not Path(self.get_cache_path()).is_dir():
            super().ensure_cache_path()


class _Folders(CompileResultCacheImpl):
    _locator_classes = (_NamedFolder, *CompileResultCacheImpl._locator_classes[1:])


class KernelCache(FunctionCache):
    """A cache that can only save time: what cannot be loaded is compiled, and what cannot be saved is not."""

    _impl_class = _Folders

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{self._impl.filename_base}.checked"  # Numba's own class could not read these files.
        self._cache_file = _CheckedFiles(self.cache_path, name, _source_digest(function.__module__))

    def holds(self, signature: Any, context: Any) -> bool:
        with suppress(Exception):
            return self._index_key(signature, context.codegen()) in self._cache_file._load_index()
        return False

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # Unpickling can raise anything.
            # Numba's own method would first import all that compiling needs, and with it `scipy.linalg`.
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # Saving reads the index too.
            super().save_overload(signature, compiled)

    @contextmanager
    def turn(self, *, wait: bool = True) -> Iterator[bool]:
        """Be the only process that compiles this kernel. Yields whether that succeeded."""
        with ExitStack() as held:
            with suppress(OSError, NotImplementedError):
                held.enter_context(self._lock.acquire(_LONGEST_WAIT if wait else 0, poll_interval=0.02))
            yield self._lock.is_locked

    @cached_property
    def _lock(self) -> Any:
        """Its holder may take it again."""
        from filelock import FileLock

        return FileLock(Path(self.cache_path, f"{self._impl.filename_base}.lock"))
