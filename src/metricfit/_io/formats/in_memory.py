"""Choosing the reader for a frame or a matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._io.formats.frames import Columns, InMemory, PandasFrame, library
from metricfit._io.formats.matrices import DenseMatrix, SparseMatrix
from metricfit._io.formats.pandas_types import stored_indexes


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
