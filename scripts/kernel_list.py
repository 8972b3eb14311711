"""Rewrite the list of kernels that are compiled ahead: `python -m scripts.kernel_list`.

First run the tests of any new or changed kernel. The list keeps what still compiles, and gets every signature
in the cache. A small default fit with an empty cache shows which kernels most fits need, and their times.
"""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.np.numpy_support import as_dtype

import metricfit
from metricfit._cli.demo import write_payments
from metricfit._compile import _type
from metricfit._kernel_cache import KernelCache

LIST = Path(metricfit.__file__).with_name("_kernels.jsonl")


def members() -> Iterator[tuple[str, Any]]:
    """What the modules that have kernels define or import, by the names that `resolve_name` takes."""
    for module in pkgutil.walk_packages(metricfit.__path__, "metricfit."):
        if not module.ispkg and "@kernel" in Path(LIST.parent, *module.name.split(".")[1:]).with_suffix(
            ".py"
        ).read_text("utf-8"):
            yield from (
                (f"{module.name}:{name}", value) for name, value in vars(import_module(module.name)).items()
            )


def cached_kernels() -> dict[str, Any]:
    cached = (each for _, each in members() if isinstance(getattr(each, "_cache", None), KernelCache))
    return {f"{kernel.__module__}:{kernel.__name__}": kernel for kernel in cached}


def listed(kind: Any) -> Any:
    """A type as `metricfit._compile` reads it."""
    if isinstance(kind, types.Array):
        return [listed(kind.dtype), kind.ndim, kind.layout, not kind.mutable]
    if isinstance(kind, types.BaseTuple):
        made_by = getattr(kind, "instance_class", tuple)
        return {f"{made_by.__module__}:{made_by.__name__}": list(map(listed, kind))}
    if isinstance(kind, types.Record):
        return next(
            name for name, value in members() if isinstance(value, np.dtype) and value == as_dtype(kind)
        )
    return as_dtype(kind).name


def print_first_fit() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_payments(path := Path(folder, "rows.csv"), 5000, seed=0)
        metricfit.fit(path, target="fraud", id="payment", threads=1)
    for name, kernel in cached_kernels().items():
        for signature, about in kernel.get_metadata().items():
            print(json.dumps([about["timers"]["compiler_lock"], name, *map(listed, signature)]))


def main() -> None:
    for _, name, *arguments in map(json.loads, LIST.read_text().splitlines()):
        with suppress(ImportError, AttributeError, TypeError, NumbaError):
            pkgutil.resolve_name(name).compile(tuple(map(_type, arguments)))
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "scripts.kernel_list", "first-fit"]
        lines = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}).splitlines()
    usual = [entry for _, *entry in sorted(map(json.loads, lines), key=lambda line: -line[0])]
    others = [
        [name, *map(listed, key[0])]
        for name, kernel in cached_kernels().items()
        for key in kernel._cache._cache_file._load_index()
    ]
    entries = [json.dumps([True, *entry]) for entry in usual]
    entries += sorted({json.dumps([False, *entry]) for entry in others if entry not in usual})
    LIST.write_text("".join(f"{entry}\n" for entry in entries))


if __name__ == "__main__":
    print_first_fit() if "first-fit" in sys.argv else main()
