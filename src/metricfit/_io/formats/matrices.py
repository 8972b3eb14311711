"""NumPy and SciPy matrices. Their columns have no names, and are matched by position."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import metricfit._sparse as sp
from metricfit._errors import InputError
from metricfit._io import arrow, limits
from metricfit._io.formats.frames import InMemory, Slicer, run_of, slicer
from metricfit._io.source import Chunk, Source, Wanted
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
        if matrix.shape[1] > limits.INDEX + 1:
            raise InputError(
                f"{_NAME}: {matrix.shape[1]:,} columns is past the limit of {limits.INDEX + 1:,}."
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
        limits.check_columns(self._matrix.shape[1], _NAME)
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
