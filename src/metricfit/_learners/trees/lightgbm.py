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
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from metricfit._learners.trees.bins import BinnedMatrix
from metricfit._learners.trees.forest import Forest, read_lightgbm
from metricfit._objectives.boosting import Derivatives, Flips, through
from metricfit._types import Array, Matrix

_FLOAT32, _FLOAT64, _INT64 = 0, 1, 3  # LightGBM's codes for these types.
_BINNING_ROWS, _PUSHED_CELLS = 10_000, 2**18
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
    if isinstance(X, BinnedMatrix):
        return _streamed(X, settings)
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


def _streamed(X: BinnedMatrix, settings: bytes) -> c_void_p:
    """A data set whose rows are never all held as floats. LightGBM finds its bins from some of them."""
    handle, (rows, columns) = c_void_p(), X.shape
    some = X[:: max(rows // _BINNING_ROWS, 1)]
    places = [np.flatnonzero(column).astype(np.int32) for column in some.T]
    values = [column[at].astype(np.float64) for column, at in zip(some.T, places)]
    lists = (_pointer(np.array([array.ctypes.data for array in each], np.uintp)) for each in (values, places))
    counts = _pointer(np.array([len(at) for at in places], np.int32))
    sizes = len(some), rows, c_int64(rows)
    _call("DatasetCreateFromSampledColumn", *lists, columns, counts, *sizes, settings, byref(handle))
    step = max(_PUSHED_CELLS // columns, 1)
    for start in range(0, rows, step):
        block = X[start : start + step]
        _call("DatasetPushRows", handle, _floats(block), _FLOAT32, len(block), columns, start)
    return handle


class Booster(Protocol):
    """A booster in training, which hands over its trees as they are grown."""

    def set_step(self, leaves: int, rate: float) -> None:
        """Give later trees up to this many leaves, and this learning rate."""

    def boost(self) -> None:
        """Add one round. One that finds no split adds no tree."""

    def pop_forest(self) -> Forest:
        """What the rounds since the last call have added to the scores."""


@dataclass(frozen=True)
class TreeRows:
    """Rows to boost on."""

    X: Matrix  # Or a `BinnedMatrix`.
    y: Array
    weight: Array | None
    categorical: Sequence[int]
    start: Array | None = None  # The scores so far. By default, the booster begins with the base rate.
    # The usual weight of a negative and of a positive, if that is not their mean among these rows.
    usual: Array | None = None
    flips: Flips | None = None  # To train through.
    monotone: Mapping[int, int] = field(default_factory=dict)  # By column: 1 to only rise, -1 to only fall.


@dataclass
class Constant:
    """The booster of rows that nothing can split."""

    offset: float

    def set_step(self, leaves: int, rate: float) -> None: ...

    def boost(self) -> None: ...

    def pop_forest(self) -> Forest:
        forest, self.offset = Forest(offset=self.offset), 0.0
        return forest


class _LightGBM:
    def __init__(
        self, handle: c_void_p, given: TreeRows, objective: Derivatives | None, offset: float
    ) -> None:
        self._handle, self._objective, self._offset = handle, objective, offset
        self._y, self._weight = (
            given.y,
            np.ones(len(given.y)) if given.weight is None else given.weight,
        )
        self._popped = 0
        self._text = ctypes.create_string_buffer(1 << 20)

    def set_step(self, leaves: int, rate: float) -> None:
        _call("BoosterResetParameter", self._handle, f"num_leaves={leaves} learning_rate={rate}".encode())

    def boost(self) -> None:
        if self._objective is None:
            _call("BoosterUpdateOneIter", self._handle, byref(c_int()))
            return
        scores = np.empty(len(self._y))
        _call("BoosterGetPredict", self._handle, 0, byref(c_int64()), _pointer(scores))
        slopes = map(_floats, self._objective(scores, self._y, self._weight))
        _call("BoosterUpdateOneIterCustom", self._handle, *slopes, byref(c_int()))

    def pop_forest(self) -> Forest:
        total = c_int()
        _call("BoosterGetCurrentIteration", self._handle, byref(total))
        first, self._popped = self._popped, total.value
        forest = Forest(*read_lightgbm(self._trees_from(first))) if self._popped > first else Forest()
        forest.offset, self._offset = forest.offset + self._offset, 0.0
        return forest

    def _trees_from(self, first: int) -> str:
        needed = c_int64()
        while True:
            room = c_int64(len(self._text))
            _call("BoosterSaveModelToString", self._handle, first, -1, 0, room, byref(needed), self._text)
            if needed.value <= room.value:
                return self._text.value.decode()
            self._text = ctypes.create_string_buffer(2 * needed.value)


def log_odds(y: Array, weight: Array | None, flips: Flips | None = None) -> float:
    share = np.clip(flips.base_rate(y, weight) if flips else np.average(y, weights=weight), 1e-15, 1 - 1e-15)
    return float(np.log(share / (1 - share)))


@contextmanager
def boosting(
    settings: Mapping[str, object], given: TreeRows, objective: Derivatives | None = None
) -> Iterator[Booster]:
    """LightGBM's booster for these rows, by default with log loss. It is freed on leaving."""
    objective = through(given.flips, objective) if given.flips else objective
    settings = {**settings, "objective": "binary" if objective is None else "none"}
    if len(given.categorical):
        settings["categorical_feature"] = ",".join(str(int(j)) for j in given.categorical)
    if given.monotone:
        # By LightGBM's basic method. Its finer ones reason from thresholds, which a missing cell ignores.
        settings["monotone_constraints"] = ",".join(
            str(given.monotone.get(j, 0)) for j in range(given.X.shape[1])
        )
    text = " ".join(f"{name}={value}" for name, value in settings.items()).encode()
    y, start, offset = given.y, given.start, 0.0
    if start is None and objective is not None:
        start = np.full(len(y), offset := log_odds(y, given.weight, given.flips))
    with ExitStack() as stack:
        data = _dataset(given.X, text)
        stack.callback(_call, "DatasetFree", data)
        for name, values in ((b"label", y), (b"weight", given.weight)):
            if values is not None:
                _call("DatasetSetField", data, name, _floats(values), len(y), _FLOAT32)
        if start is not None:
            _call(
                "DatasetSetField", data, b"init_score", _pointer(start.astype(np.float64)), len(y), _FLOAT64
            )
        if not _can_split(data, given.X.shape[1]):
            yield Constant(log_odds(y, given.weight) if given.start is None else 0.0)
            return
        handle = c_void_p()
        _call("BoosterCreate", data, text, byref(handle))
        stack.callback(_call, "BoosterFree", handle)
        yield _LightGBM(handle, given, objective, offset)


def _can_split(data: c_void_p, columns: int) -> bool:
    """Whether any column has two bins. If none has, LightGBM refuses gradients and new settings."""
    bins = c_int()
    for column in range(columns):
        _call("DatasetGetFeatureNumBin", data, column, byref(bins))
        if bins.value > 1:
            return True
    return False
