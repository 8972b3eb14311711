"""The one way to compile a kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums be reordered, which vector code needs, without assuming that NaN and infinity are absent.
_REORDER = {"reassoc", "contract", "nsz"}


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(*, reorder: bool = False, inline: bool = False) -> Callable[[F], F]: ...
def kernel(function: F | None = None, /, *, reorder: bool = False, inline: bool = False) -> Any:
    """Compile on first call, without the GIL, and cache on disk where something is writable.

    Keep a kernel and the kernels that it calls in one file: the cache misses edits made elsewhere.
    """

    def compile_(python: F) -> F:
        options: dict[str, Any] = {
            "nogil": True,
            "error_model": "numpy",
            "fastmath": _REORDER if reorder else False,
            "inline": "always" if inline else "never",
        }
        try:
            return cast(F, numba.njit(cache=True, **options)(python))
        except RuntimeError:  # No folder for the cache can be written.
            return cast(F, numba.njit(**options)(python))

    return compile_ if function is None else compile_(function)
