"""Compiling kernels ahead of their use, in a process for each core.

`_kernels.jsonl` lists them, the slowest first, with the types of their arguments. A kernel that is not listed
is compiled when it is first called. Each process goes down the list, and skips those that another is at.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numba
import numpy as np
from numba import types

from metricfit._errors import InputError
from metricfit._kernel_cache import KernelCache
from metricfit._runtime import advance, thread_count

_MOST_PROCESSES = 8  # More would wait for the slowest kernel all the same.


def _type(listed: Any) -> Any:
    """A number's dtype; an array's dtype, axes, layout and read-only flag; or a tuple's class and members."""
    if isinstance(listed, str):
        return numba.from_dtype(resolve_name(listed) if ":" in listed else np.dtype(listed))
    if isinstance(listed, list):
        return types.Array(_type(listed[0]), *listed[1:])
    ((name, members),) = listed.items()
    return types.BaseTuple.from_types(list(map(_type, members)), resolve_name(name))


def _kernels(*, every: bool) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each kernel and its signature: all of them, or those that most default fits need."""
    for line in files("metricfit").joinpath("_kernels.jsonl").read_text().splitlines():
        usual, name, *arguments = json.loads(line)
        if every or usual:
            yield resolve_name(name), tuple(map(_type, arguments))


def _take_turns(*, every: bool) -> None:
    """Compile what is neither in the cache nor being compiled."""
    kernels = list(_kernels(every=every))
    for done, (kernel, signature) in enumerate(kernels):
        advance("Compiling", done, len(kernels))
        with kernel._cache.turn(wait=False) as is_ours:
            if is_ours and not kernel._cache.holds(signature, kernel.targetctx):
                kernel.compile(signature)


@contextmanager
def _side_by_side(*, every: bool) -> Iterator[None]:
    """Have other processes compile meanwhile, and then join them until all is done."""
    # In a frozen or embedded program, this is no interpreter.
    helpers = min(thread_count(), _MOST_PROCESSES) - 1 if "python" in Path(sys.executable).name.lower() else 0
    command = [sys.executable, "-m", __name__, *["every"] * every]
    folder = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    env = os.environ | {"NUMBA_CACHE_DIR": folder and os.path.abspath(folder)}
    quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with ExitStack() as running:
        with suppress(OSError):  # This process can do it all.
            for _ in range(helpers):
                # From that folder, Python imports this very package, and none of the user's files.
                helper = subprocess.Popen(command, cwd=Path(__file__).parents[1], env=env, **quiet)
                running.enter_context(helper)
                running.callback(helper.kill)
        yield
        _take_turns(every=every)
        for kernel, signature in _kernels(every=every):
            if not kernel._cache.holds(signature, kernel.targetctx):
                kernel.compile(signature)


def compiling_for_trees() -> AbstractContextManager[None]:
    """In the first default fit on this machine, compile its kernels on all the cores."""
    if thread_count() > 1:
        kernel, signature = next(_kernels(every=False))
        if isinstance(kernel._cache, KernelCache) and not kernel._cache.holds(signature, kernel.targetctx):
            return _side_by_side(every=False)
    return nullcontext()


def compile_all() -> str:
    """Compile every kernel into the cache, and return the cache's folder."""
    kernels = list(_kernels(every=True))
    if all(isinstance(kernel._cache, KernelCache) for kernel, _ in kernels):
        with _side_by_side(every=True):
            pass
        if all(kernel._cache.holds(signature, kernel.targetctx) for kernel, signature in kernels):
            return os.path.commonpath([kernel._cache.cache_path for kernel, _ in kernels])
    raise InputError("The compiled code could not be saved. Set NUMBA_CACHE_DIR to a folder that has room.")


if __name__ == "__main__":
    _take_turns(every="every" in sys.argv)
