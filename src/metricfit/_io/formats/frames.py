"""Tables in memory: frames, matrices, iterators of frames and the partitions of a Dask frame.

Neither pandas nor Polars is imported: a frame brings its own.
"""

import pickle
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._io import arrow, options, words
from metricfit._io.source import Chunk, Job, Jobs, Source, Wanted, by_row, rows_per_block
from metricfit._io.streams import Replay
from metricfit._scratch import scratch_folder
from metricfit._types import Array

_MATRIX = "the matrix"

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
        dense = np.asarray(part) if hasattr(part, "sparse") else part
        column = arrow.single(pa.array(dense, from_pandas=True))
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
    rows: int

    def __init__(self, name: str, data: Any, rows: int, header: list[Any], extra: Mapping[str, Any]) -> None:
        self.name, self.data, self.rows = name, data, rows
        self.extra, self.added = extra, len(extra)
        self.indexes = frozenset([0] if header[:1] == [""] else [])  # From a CSV file that pandas wrote.
        self.header = [*header, *extra]
        for key, values in extra.items():
            if len(values) != rows:
                raise InputError(f"{name} has {rows:,} rows, but {quote(key)} has {len(values):,}.")

    def column(self, at: int) -> Slicer:
        return slicer(self.data[at])

    def matrix(self, columns: slice) -> Array | None:
        """These columns as a view of one array, where they are stored so."""
        return None

    def block_rows(self, wanted: Wanted, block_bytes: int) -> int:
        return rows_per_block(block_bytes, wanted)

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool, before: int = 0) -> Jobs:
        extra = dict(enumerate(self.extra.values(), len(self.header) - self.added))
        run = None if extra.keys() & wanted.matrix else _as_slice(wanted.matrix)
        matrix = None if run is None else self.matrix(run)
        apart = wanted.columns if matrix is None else sorted(set(wanted.columns) - set(wanted.matrix))
        slicers = {at: slicer(extra[at]) if at in extra else self.column(at) for at in apart}
        step = self.block_rows(wanted, block_bytes)
        for start in range(0, self.rows, step):
            rows = slice(start, min(start + step, self.rows))
            yield Job(partial(self.chunk, rows, slicers, matrix, before))

    def chunk(self, rows: slice, slicers: dict[int, Slicer], matrix: Array | None, before: int) -> Chunk:
        columns = {at: cut(rows) for at, cut in slicers.items()}
        place = by_row(self.name, before + rows.start)
        return Chunk(rows.stop - rows.start, columns, place, None if matrix is None else matrix[rows])


def _as_slice(positions: tuple[int, ...]) -> slice | None:
    """The slice that picks just these positions, if there is one."""
    if not positions or positions != tuple(range(positions[0], positions[-1] + 1)):
        return None
    return slice(positions[0], positions[-1] + 1)


def _of_columns(name: str, header: list[Any], columns: list[Any], extra: Mapping[str, Any]) -> InMemory:
    """The source for an Arrow table, a Polars frame, or a mapping from names to columns."""
    try:
        lengths = {len(column) for column in columns}
    except TypeError:
        raise InputError(f"{name}: each name needs a column of values, not a single value.") from None
    if len(lengths) > 1:
        raise InputError(f"{name}: the columns differ in length, from {min(lengths):,} to {max(lengths):,}.")
    return InMemory(name, columns, max(lengths, default=0), header, extra)


class PandasFrame(InMemory):
    def __init__(self, name: str, frame: Any, extra: Mapping[str, Any]) -> None:
        super().__init__(name, frame, len(frame), list(frame.columns), extra)

    def column(self, at: int) -> Slicer:
        return slicer(self.data.iloc[:, at])

    def matrix(self, columns: slice) -> Array | None:
        block = self.data.iloc[:, columns]
        if set(block.dtypes) not in ({np.dtype("f4")}, {np.dtype("f8")}):
            return None
        # Trying one row first avoids a copy of the whole frame where its columns are stored apart.
        shared = np.shares_memory(block.iloc[:1].to_numpy(), self.data.iloc[:1, columns.start].to_numpy())
        return block.to_numpy() if shared else None  # type: ignore[no-any-return]


def _check_matrix(matrix: Any) -> None:
    if matrix.ndim != 2 or matrix.dtype.kind in "cV":
        raise InputError(
            f"A matrix must have rows and columns of real numbers, but this is {matrix.dtype} "
            f"of shape {matrix.shape}. Reshape one row with X.reshape(1, -1)."
        )


class DenseMatrix(InMemory):
    """A NumPy matrix, or a SciPy one for a model of dense columns. Its columns are matched by position."""

    format = "matrix"
    positional = True

    def __init__(self, matrix: Any, extra: Mapping[str, Any]) -> None:
        _check_matrix(matrix)
        super().__init__(_MATRIX, matrix, matrix.shape[0], [f"x{j}" for j in range(matrix.shape[1])], extra)

    def column(self, at: int) -> Slicer:
        if isinstance(self.data, np.ndarray):
            return slicer(self.data[:, at])
        return lambda rows: arrow.from_numpy(self.data[rows, at : at + 1].toarray().ravel())

    def matrix(self, columns: slice) -> Array | None:
        plain = type(self.data) is np.ndarray and self.data.dtype.kind in "biuf"
        return self.data[:, columns] if plain else None

    def with_sparsity(self, sparse: bool) -> Source:
        numeric = self.data.dtype.kind in "biuf"
        return SparseMatrix(self.data, self.extra) if numeric else super().with_sparsity(sparse)


class SparseMatrix(InMemory):
    """A SciPy matrix, or a dense one for a model that was trained on sparse rows."""

    format = "matrix"
    sparse = True

    def __init__(self, matrix: Any, extra: Mapping[str, Any]) -> None:
        _check_matrix(matrix)
        rows, width = matrix.shape
        if width > options.INDEX + 1:
            raise InputError(f"{_MATRIX}: {width:,} columns is past the limit of {options.INDEX + 1:,}.")
        by_rows = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
        super().__init__(_MATRIX, by_rows, rows, [], extra)

    def block_rows(self, wanted: Wanted, block_bytes: int) -> int:
        return max(128, int(block_bytes // (8 * max(self.data.size / max(self.rows, 1), 4))))

    def chunk(self, rows: slice, slicers: dict[int, Slicer], matrix: Array | None, before: int) -> Chunk:
        import scipy.sparse as sp

        chunk = super().chunk(rows, slicers, None, before)
        with np.errstate(over="ignore"):
            chunk.sparse = block = sp.csr_matrix(self.data[rows], dtype=np.float32, copy=True)
        block.sum_duplicates()
        if (unusable := ~np.isfinite(block.data)).any():
            chunk.tally.count("missing entries", int(unusable.sum()))
            block.data[unusable] = 0
            block.eliminate_zeros()
        return chunk

    def with_sparsity(self, sparse: bool) -> Source:
        options.check_columns(self.data.shape[1], _MATRIX)
        return DenseMatrix(self.data, self.extra)


def frame_source(data: Any, name: str, extra: Mapping[str, Any]) -> InMemory | None:
    """The source for a frame or a matrix; None for anything else."""
    package = library(data)
    if package == "pandas" and hasattr(data, "columns"):
        return PandasFrame(name, data, extra)
    if package == "polars" and hasattr(data, "get_columns"):
        return _of_columns(name, data.columns, data.get_columns(), extra)
    if isinstance(data, pa.Table | pa.RecordBatch):
        source = _of_columns(name, data.schema.names, data.columns, extra)
        source.indexes = arrow.stored_indexes(data.schema, data.schema.names)
        return source
    if isinstance(data, Mapping):
        return _of_columns(name, list(data), list(data.values()), extra)
    if package == "scipy" and hasattr(data, "tocsr"):
        return SparseMatrix(data, extra)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _of_columns(name, list(data.dtype.names), [data[field] for field in data.dtype.names], extra)
    if isinstance(data, np.ndarray) or (hasattr(data, "__array__") and package != "dask"):
        return DenseMatrix(data if np.ma.isMaskedArray(data) else np.asarray(data), extra)
    return None


class Frames(Source):
    """An iterator of frames, whose columns may be in any order."""

    format = "frame"
    rereadable = False

    def __init__(self, name: str, frames: Iterable[Any]) -> None:
        self.name, self._frames = name, Replay(frames, name)
        self._names: list[str] | None = None

    def _sources(self, consume: bool) -> Iterator[InMemory]:
        for frame in self._frames.items(consume=consume):
            if (source := frame_source(frame, self.name, {})) is None:
                raise InputError(f"{self.name} must yield frames, but it yielded a {type(frame).__name__}.")
            yield source

    def names(self, expected: Collection[str]) -> list[str]:
        if self._names is None:
            if (first := next(self._sources(consume=False), None)) is None:
                raise InputError(f"{self.name} is empty. An iterator can be read only once.")
            self._names, self.positional, self.sparse = first.names(()), first.positional, first.sparse
        return self._names

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        known, before = self.names(()), 0
        for source in self._sources(consume):
            if (names := source.names(())) == known:
                yield from source.jobs(wanted, block_bytes, consume=consume, before=before)
            else:
                finder = words.Finder(names, f"{self.name}, from row {before + 1}")
                moved = {at: finder.find(known[at], "the first frame has it") for at in wanted.columns}
                jobs = source.jobs(Wanted(list(moved.values())), block_bytes, consume=consume, before=before)
                yield from (job.then(partial(_renumbered, moved)) for job in jobs)
            before += source.rows


def _renumbered(moved: dict[int, int], chunk: Chunk) -> Chunk:
    return replace(chunk, columns={at: chunk.columns[old] for at, old in moved.items()})


class PartitionTasks:
    """Computes partitions one by one; or, where they share work, as after a shuffle, all at once."""

    def __init__(self, frame: Any) -> None:
        self.delayed = frame.to_delayed()
        self._futures: list[Any] | None = None

    @cached_property
    def _shared(self) -> bool:
        from dask.optimization import cull

        ends = self.delayed[0], self.delayed[-1]
        first, last = (cull(dict(task.__dask_graph__()), [task.key])[0] for task in ends)
        return len(self.delayed) > 1 and len(first.keys() & last.keys()) > 1

    def start_on(self, client: Any) -> None:
        """Leave shared work to a cluster, which keeps the results."""
        if self._shared:
            self._futures = client.compute(self.delayed)

    def future(self, number: int, client: Any) -> Any:
        return self._futures[number] if self._futures else client.compute(self.delayed[number])

    def frame(self, number: int) -> Any:
        if self._futures:
            return self._futures[number].result()
        if self._shared:
            return pickle.loads((self._spilled / str(number)).read_bytes())
        return self.delayed[number].compute()

    @cached_property
    def _spilled(self) -> Path:
        import dask

        files, save = ExitStack(), dask.delayed(_save)
        folder = files.enter_context(scratch_folder())
        weakref.finalize(self, files.close)
        dask.compute([save(task, folder / str(number)) for number, task in enumerate(self.delayed)])
        return folder


def _save(frame: Any, path: Path) -> None:
    path.write_bytes(pickle.dumps(frame))


class Partition(Source):
    """One partition of a Dask frame. Once computed, it is kept until its rows have been consumed."""

    format = "frame"

    def __init__(self, header: list[Any], tasks: PartitionTasks, number: int) -> None:
        self.name, self.tasks, self.number = f"partition {number}", tasks, number
        self.header = header
        self._computed: PandasFrame | None = None

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        frame = self._computed or PandasFrame(self.name, self.tasks.frame(self.number)[self.header], {})
        self._computed = None if consume else frame
        return frame.jobs(wanted, block_bytes, consume=consume)


def partitions(frame: Any) -> list[Partition]:
    tasks, header = PartitionTasks(frame), list(frame.columns)
    parts = [Partition(header, tasks, number) for number in range(len(tasks.delayed))]
    with suppress(Exception):  # Dask may know the lengths without computing, but has no public way to ask.
        from dask.dataframe.dask_expr._expr import Lengths

        lengths = [int(length) for length in Lengths(frame.expr).simplify().value]
        for part, rows in zip(parts, lengths) if len(lengths) == len(parts) else ():
            part.rows = rows
    return parts
