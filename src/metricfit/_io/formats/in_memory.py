"""Matrices, iterators of frames and the partitions of a Dask frame, and choosing the reader for each.

NumPy and SciPy matrices. Their columns have no names, and are matched by position.
"""

import pickle
import shutil
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pyarrow as pa

import metricfit._sparse as sp
from metricfit._errors import InputError
from metricfit._io import arrow, options, words
from metricfit._io.arrow import stored_indexes
from metricfit._io.formats.frames import Columns, InMemory, PandasFrame, Slicer, library, run_of, slicer
from metricfit._io.source import Chunk, Job, Jobs, Source, Wanted
from metricfit._io.streams import Replay
from metricfit._types import Array

_NAME = "the matrix"


def _check(matrix: Any) -> None:
    if matrix.ndim != 2 or matrix.dtype.kind in "cV":
        raise InputError(
            f"A matrix must have rows and columns of real numbers, but this is {matrix.dtype} "
            f"of shape {matrix.shape}. Reshape one row with X.reshape(1, -1)."
        )


class DenseMatrix(InMemory):
    format = "matrix"
    positional = True

    def __init__(self, matrix: Any, extra: Mapping[str, Any]) -> None:
        self._matrix = matrix if np.ma.isMaskedArray(matrix) else np.asarray(matrix)
        _check(self._matrix)
        rows, width = self._matrix.shape
        super().__init__(_NAME, rows, [f"x{j}" for j in range(width)], extra)
        self._given = extra

    def column(self, at: int) -> Slicer:
        return slicer(self._matrix[:, at])

    def matrix(self, positions: tuple[int, ...]) -> Array | None:
        plain = self._matrix.dtype.kind in "biuf" and not np.ma.isMaskedArray(self._matrix)
        return self._matrix[:, run] if plain and (run := run_of(positions)) else None

    def with_sparsity(self, sparse: bool) -> Source | None:
        return SparseMatrix(self._matrix, self._given) if self._matrix.dtype.kind in "biuf" else None


class SparseMatrix(InMemory):
    """A SciPy matrix, or a dense one for a model that was trained on sparse rows."""

    format = "matrix"
    sparse = True

    def __init__(self, matrix: Any, extra: Mapping[str, Any]) -> None:
        _check(matrix)
        if matrix.shape[1] > options.INDEX + 1:
            raise InputError(
                f"{_NAME}: {matrix.shape[1]:,} columns is past the limit of {options.INDEX + 1:,}."
            )
        self._matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
        super().__init__(_NAME, matrix.shape[0], [], extra)
        self._given = extra

    def column(self, at: int) -> Slicer:
        raise IndexError("a sparse matrix has no named column")

    def block_rows(self, wanted: Wanted, block_bytes: int) -> int:
        return max(128, int(block_bytes // (8 * max(self._matrix.size / max(self.rows, 1), 4))))

    def chunk(self, rows: slice, slicers: dict[int, Slicer], matrix: Array | None, before: int) -> Chunk:
        chunk = super().chunk(rows, slicers, None, before)
        with np.errstate(over="ignore"):
            chunk.sparse = block = sp.csr_matrix(self._matrix[rows], dtype=np.float32, copy=True)
        block.sum_duplicates()
        if (unusable := ~np.isfinite(block.data)).any():
            chunk.tally.count("missing entries", int(unusable.sum()))
            block.data[unusable] = 0
            block.eliminate_zeros()
        return chunk

    def with_sparsity(self, sparse: bool) -> Source | None:
        options.check_columns(self._matrix.shape[1], _NAME)
        return _Densified(self._matrix, self._given)


class _Densified(InMemory):
    """A SciPy matrix for a model that was trained on dense columns."""

    format = "matrix"
    positional = True

    def __init__(self, matrix: Any, extra: Mapping[str, Any]) -> None:
        super().__init__(_NAME, matrix.shape[0], [f"x{j}" for j in range(matrix.shape[1])], extra)
        self._matrix = matrix

    def column(self, at: int) -> Slicer:
        return lambda rows: arrow.from_numpy(self._matrix[rows, at : at + 1].toarray().ravel())


def frame_source(data: Any, name: str, extra: Mapping[str, Any]) -> InMemory | None:
    """The source for a frame or a matrix; None for anything else."""
    package = library(data)
    if package == "pandas" and hasattr(data, "columns"):
        return PandasFrame(name, data, extra)
    if package == "polars" and hasattr(data, "get_columns"):
        return Columns(name, data.columns, data.get_columns(), extra)
    if isinstance(data, pa.Table | pa.RecordBatch):
        source = Columns(name, data.schema.names, data.columns, extra)
        source.indexes = stored_indexes(data.schema, data.schema.names)
        return source
    if isinstance(data, Mapping):
        return Columns(name, list(data), list(data.values()), extra)
    if package == "scipy" and hasattr(data, "tocsr"):
        return SparseMatrix(data, extra)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Columns(name, list(data.dtype.names), [data[field] for field in data.dtype.names], extra)
    if isinstance(data, np.ndarray) or (hasattr(data, "__array__") and package != "dask"):
        return DenseMatrix(data, extra)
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
            own = source.names(())
            if own == known:
                yield from source.jobs(wanted, block_bytes, consume=consume, before=before)
            else:
                finder = words.Finder(own, f"{self.name}, from row {before + 1}")
                moved = {at: finder.find(known[at], "the first frame has it") for at in wanted.columns}
                for job in source.jobs(
                    Wanted(list(moved.values())), block_bytes, consume=consume, before=before
                ):
                    yield Job(partial(_renumbered, job, moved))
            before += source.rows


def _renumbered(job: Job, moved: dict[int, int]) -> Chunk:
    chunk = job.parse()
    chunk.columns = {at: chunk.columns[own] for at, own in moved.items()}
    return chunk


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

        folder, save = Path(mkdtemp(prefix="metricfit-")), dask.delayed(_save)
        weakref.finalize(self, shutil.rmtree, folder, True)
        dask.compute([save(task, folder / str(number)) for number, task in enumerate(self.delayed)])
        return folder


def _save(frame: Any, path: Path) -> None:
    path.write_bytes(pickle.dumps(frame))


class Partition(Source):
    """One partition of a Dask frame. Once computed, it is kept until its rows have been consumed."""

    format = "frame"

    def __init__(self, header: list[Any], tasks: PartitionTasks, number: int, rows: int | None) -> None:
        self.name, self.tasks, self.number = f"partition {number}", tasks, number
        self._header, self._rows = header, rows
        self._computed: PandasFrame | None = None

    def names(self, expected: Collection[str]) -> list[str]:
        return words.tidy(self._header, self.name)

    def row_count(self) -> int | None:
        return self._rows

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        frame = self._computed or PandasFrame(self.name, self.tasks.frame(self.number)[self._header], {})
        self._computed = None if consume else frame
        return frame.jobs(wanted, block_bytes, consume=consume)


def partitions(frame: Any) -> list[Partition]:
    tasks, header = PartitionTasks(frame), list(frame.columns)
    lengths = _lengths(frame)
    known = lengths if len(lengths) == len(tasks.delayed) else [None] * len(tasks.delayed)
    return [Partition(header, tasks, number, rows) for number, rows in enumerate(known)]


def _lengths(frame: Any) -> list[Any]:
    """The partitions' lengths, if Dask knows them without computing. It has no public way to ask."""
    try:
        from dask.dataframe.dask_expr._expr import Lengths

        return [int(length) for length in Lengths(frame.expr).simplify().value]
    except Exception:
        return []
