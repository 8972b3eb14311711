"""Boosting through LightGBM's C interface.

Its Python package imports scikit-learn and pandas, which takes longer than fitting a small table.
"""

import ctypes
import ctypes.util
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_int, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from metricfit._trees.forest import Forest
from metricfit._trees.layout import read_lightgbm
from metricfit._types import Array, Matrix

_FLOAT32, _INT64 = 0, 3  # LightGBM's codes for these types.
_SUFFIXES = (".so", ".dylib", ".dll")


@cache
def library() -> ctypes.CDLL:
    """LightGBM's shared library. Raises ImportError or OSError if it cannot be loaded."""
    spec = importlib.util.find_spec("lightgbm")
    if spec is None:
        raise ImportError("the lightgbm package is not installed")
    # A wheel holds the library in the package. Conda puts it with the environment's other libraries.
    folders = [
        Path(package, name) for package in spec.submodule_search_locations or () for name in ("lib", "bin")
    ]
    folders += [Path(sys.prefix, "lib"), Path(sys.prefix, "Library", "bin")]
    files = (
        str(file) for folder in folders for file in folder.glob("lib_lightgbm.*") if file.suffix in _SUFFIXES
    )
    if found := next(files, None) or ctypes.util.find_library("_lightgbm"):
        return ctypes.CDLL(found)
    raise OSError("its shared library, lib_lightgbm, was not found")


def _call(name: str, *arguments: Any) -> None:
    if getattr(library(), f"LGBM_{name}")(*arguments):
        last_error = library().LGBM_GetLastError
        last_error.restype = ctypes.c_char_p
        raise RuntimeError(f"LightGBM failed: {last_error().decode(errors='replace')}")


def _pointer(array: Array) -> c_void_p:
    """The array's address, in an object that keeps the array alive."""
    return array.ctypes.data_as(c_void_p)


def _floats(array: Array) -> c_void_p:
    return _pointer(np.ascontiguousarray(array, np.float32))


def _dataset(X: Matrix, settings: bytes) -> c_void_p:
    handle = c_void_p()
    if X.shape[1] == 0:  # LightGBM needs a column, and finds no split on a constant one.
        X = np.zeros((X.shape[0], 1))
    rows, columns = X.shape
    if isinstance(X, np.ndarray):
        _call("DatasetCreateFromMat", _floats(X), _FLOAT32, rows, columns, 1, settings, None, byref(handle))
        return handle
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    starts, indices = np.ascontiguousarray(X.indptr, np.int64), np.ascontiguousarray(X.indices, np.int32)
    arrays = _pointer(starts), _INT64, _pointer(indices), _floats(X.data), _FLOAT32
    sizes = c_int64(rows + 1), c_int64(X.nnz), c_int64(columns)
    _call("DatasetCreateFromCSR", *arrays, *sizes, settings, None, byref(handle))
    return handle


class Booster:
    """A booster in training, which hands over its trees as they are grown."""

    def __init__(self, handle: c_void_p) -> None:
        self._handle = handle
        self._handed_over = 0
        self._text = ctypes.create_string_buffer(1 << 20)

    def resize(self, leaves: int) -> None:
        """Give later trees up to this many leaves."""
        _call("BoosterResetParameter", self._handle, f"num_leaves={leaves}".encode())

    def advance(self, rounds: int) -> Forest:
        """Boost for `rounds` more rounds, and return the new trees. A round that finds no split adds none."""
        flag, total = c_int(), c_int()
        for _ in range(rounds):
            _call("BoosterUpdateOneIter", self._handle, byref(flag))
        _call("BoosterGetCurrentIteration", self._handle, byref(total))
        first, self._handed_over = self._handed_over, total.value
        return Forest(*read_lightgbm(self._trees_from(first))) if total.value > first else Forest()

    def _trees_from(self, first: int) -> str:
        needed = c_int64()
        while True:
            room = c_int64(len(self._text))
            _call("BoosterSaveModelToString", self._handle, first, -1, 0, room, byref(needed), self._text)
            if needed.value <= room.value:
                return self._text.value.decode()
            self._text = ctypes.create_string_buffer(2 * needed.value)


@contextmanager
def boosting(
    settings: Mapping[str, object], X: Matrix, y: Array, weight: Array | None, categorical: Sequence[int]
) -> Iterator[Booster]:
    """A booster for these rows, freed on leaving."""
    if len(categorical):
        settings = {**settings, "categorical_feature": ",".join(str(int(j)) for j in categorical)}
    text = " ".join(f"{name}={value}" for name, value in settings.items()).encode()
    with ExitStack() as stack:
        data = _dataset(X, text)
        stack.callback(_call, "DatasetFree", data)
        for name, values in ((b"label", y), (b"weight", weight)):
            if values is not None:
                _call("DatasetSetField", data, name, _floats(values), len(values), _FLOAT32)
        handle = c_void_p()
        _call("BoosterCreate", data, text, byref(handle))
        stack.callback(_call, "BoosterFree", handle)
        yield Booster(handle)
