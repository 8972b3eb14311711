"""Compiling kernels with Numba: the `kernel` decorator.

Numba turns every function that a kernel calls into machine code, and then does so again inside the kernel.
Its private parts are extended here to do it once, so pyproject.toml bounds its version.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar, cast, overload

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from metricfit._kernel_cache import KernelCache
from metricfit._runtime import report_compiling

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums be reordered, which vector code needs, without assuming that NaN and infinity are absent.
_REORDER = {"reassoc", "contract", "nsz"}
_NEEDLESS_PASSES = {"InlineClosureLikes", "InlineOverloads", "NopythonRewrites", "WithLifting"}


class _Library(JITCodeLibrary):
    """A function's code. Unless Python can call it, it is left as it is, for its callers to take in."""

    def finalize(self) -> None:
        if any(function.name.startswith("_ZN7cpython") for function in self._final_module.functions):
            super().finalize()
            return
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        self._finalized = True


class _Pipeline(Compiler):
    """Numba's passes, without the slow ones for closures and array expressions, which kernels do not have."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _NEEDLESS_PASSES]
        return [pipeline]


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Set NUMBA_DISABLE_JIT aside. It is meant for the user's own code: our kernels cannot run as Python."""
    with global_compiler_lock, _replaced(numba.config, "DISABLE_JIT", False):
        yield


@contextmanager
def _compiling(codegen: Any) -> Iterator[None]:
    """Use `_Library`, and collect no garbage. Numba's lock keeps the user's own code out meanwhile."""
    set_env = codegen.set_env

    def set_env_if_compiled(name: str, env: Any) -> None:
        if codegen._engine.get_global_value_address(name):
            set_env(name, env)

    with ExitStack() as after:
        if gc.isenabled():
            gc.disable()
            after.callback(gc.enable)
        with (
            _replaced(codegen, "_library_class", _Library),
            _replaced(codegen, "set_env", set_env_if_compiled),
        ):
            yield


def _compile_with_cache(compiled: Any, cache: KernelCache | None) -> Callable[[Any], Any]:
    """A kernel's `compile`, which waits for any process that is already at it."""
    load_or_compile, context = compiled.compile, compiled.targetctx

    def compile_(signature: Any) -> Any:
        signature = tuple(map(numba.types.unliteral, signature))  # Or each constant would get its own code.
        with _jit_enabled(), ExitStack() as stack:
            rtsys.initialize(context)
            if not (signature in compiled.overloads or (cache and cache.holds(signature, context))):
                report_compiling()
                stack.enter_context(_compiling(context.codegen()))
                if cache:
                    stack.enter_context(cache.turn())
            return load_or_compile(signature)

    return compile_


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
            "pipeline_class": _Pipeline,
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
        cache = None
        if not (inner or inline):
            with suppress(RuntimeError, OSError):  # No folder for the cache can be written.
                compiled._cache = cache = KernelCache(python)  # As `cache=True` does, with Numba's own class.
        compiled.compile = _compile_with_cache(compiled, cache)
        return cast(F, compiled)

    return compile_ if function is None else compile_(function)
