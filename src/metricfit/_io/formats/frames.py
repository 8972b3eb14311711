"""Tables that are already in memory. Neither pandas nor Polars is imported: a frame brings its own."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._io import arrow, words
from metricfit._io.source import Chunk, Job, Jobs, Source, Wanted, by_row, rows_per_block
from metricfit._types import Array

# Gives some rows of one column.
Slicer = Callable[[slice], arrow.Column]


def library(data: Any) -> str:
    """The package whose class this is, or derives from."""
    packages = [kind.__module__.partition(".")[0] for kind in type(data).__mro__]
    return next((p for p in packages if p in ("pandas", "polars", "dask", "pyarrow", "scipy")), "")


def _from_pandas(series: Any, rows: slice) -> arrow.Column:
    part = series.iloc[rows]
    if part.dtype.name.startswith(("period", "interval")):
        return arrow.strings([None if blank else str(value) for value, blank in zip(part, part.isna())])
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        column = arrow.single(
            pa.array(np.asarray(part) if hasattr(part, "sparse") else part, from_pandas=True)
        )
        if part.dtype != object or not pa.types.is_temporal(column.type):  # Arrow bends other objects to fit.
            return column
    return arrow.from_objects(part.tolist())


def slicer(values: Any) -> Slicer:
    """A slicer for a column of any library."""
    if library(values) == "pandas":
        if not (isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufc"):
            return partial(_from_pandas, sys.modules["pandas"].Series(values))
        values = values.to_numpy()
    elif library(values) == "polars":
        exportable = str(values.dtype) not in ("Int128", "UInt128", "Object")
        values = values.to_arrow() if exportable else arrow.from_objects(values.to_list())
    elif isinstance(values, list | tuple | range):
        values = arrow.from_objects(list(values))
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return lambda rows: arrow.single(values[rows])
    array = values if isinstance(values, np.ndarray) else np.asarray(values)
    if array.ndim != 1 or array.dtype.kind in "cV":
        raise InputError(
            f"A column must be a run of real numbers or text, not {array.dtype} of shape {array.shape}."
        )
    return lambda rows: arrow.from_numpy(array[rows])


class InMemory(Source):
    """Columns that can be sliced, and `extra` columns beside them."""

    format = "frame"

    def __init__(self, name: str, rows: int, header: list[Any], extra: Mapping[str, Any]) -> None:
        self.name, self.rows, self.added = name, rows, len(extra)
        self.indexes = frozenset([0] if header[:1] == [""] else [])  # From a CSV file that pandas wrote.
        self._header, self._extra = [*header, *extra], dict(enumerate(extra.values(), len(header)))
        for key, values in extra.items():
            if len(values) != rows:
                raise InputError(f"{name} has {rows:,} rows, but {quote(key)} has {len(values):,}.")

    @abstractmethod
    def column(self, at: int) -> Slicer: ...

    def matrix(self, positions: tuple[int, ...]) -> Array | None:
        """These columns as a view of one array, where they are stored so."""
        return None

    def names(self, expected: Collection[str]) -> list[str]:
        return words.tidy(self._header, self.name)

    def row_count(self) -> int:
        return self.rows

    def block_rows(self, wanted: Wanted, block_bytes: int) -> int:
        return rows_per_block(block_bytes, wanted)

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool, before: int = 0) -> Jobs:
        matrix = (
            self.matrix(wanted.matrix)
            if wanted.matrix and not set(wanted.matrix) & set(self._extra)
            else None
        )
        apart = wanted.columns if matrix is None else sorted(set(wanted.columns) - set(wanted.matrix))
        slicers = {at: slicer(self._extra[at]) if at in self._extra else self.column(at) for at in apart}
        step = self.block_rows(wanted, block_bytes)
        for start in range(0, self.rows, step):
            yield Job(
                partial(self.chunk, slice(start, min(start + step, self.rows)), slicers, matrix, before)
            )

    def chunk(self, rows: slice, slicers: dict[int, Slicer], matrix: Array | None, before: int) -> Chunk:
        columns = {at: cut(rows) for at, cut in slicers.items()}
        place = by_row(self.name, before + rows.start)
        return Chunk(rows.stop - rows.start, columns, place, None if matrix is None else matrix[rows])


def run_of(positions: tuple[int, ...]) -> slice | None:
    """The slice that picks just these positions, if there is one."""
    run = range(positions[0], positions[-1] + 1)
    return slice(run.start, run.stop) if positions == tuple(run) else None


class Columns(InMemory):
    """An Arrow table, a Polars frame, or a mapping from names to columns."""

    def __init__(self, name: str, header: list[Any], columns: list[Any], extra: Mapping[str, Any]) -> None:
        try:
            lengths = {len(column) for column in columns}
        except TypeError:
            raise InputError(f"{name}: each name needs a column of values, not a single value.") from None
        if len(lengths) > 1:
            raise InputError(
                f"{name}: the columns differ in length, from {min(lengths):,} to {max(lengths):,}."
            )
        super().__init__(name, max(lengths, default=0), header, extra)
        self._columns = columns

    def column(self, at: int) -> Slicer:
        return slicer(self._columns[at])


class PandasFrame(InMemory):
    def __init__(self, name: str, frame: Any, extra: Mapping[str, Any]) -> None:
        super().__init__(name, len(frame), list(frame.columns), extra)
        self._frame = frame

    def column(self, at: int) -> Slicer:
        return slicer(self._frame.iloc[:, at])

    def matrix(self, positions: tuple[int, ...]) -> Array | None:
        if (run := run_of(positions)) is None:
            return None
        block = self._frame.iloc[:, run]
        if set(block.dtypes) not in ({np.dtype("f4")}, {np.dtype("f8")}):
            return None
        # Trying one row first avoids a copy of the whole frame where its columns are stored apart.
        shared = np.shares_memory(block.iloc[:1].to_numpy(), self._frame.iloc[:1, run.start].to_numpy())
        return block.to_numpy() if shared else None  # type: ignore[no-any-return]
