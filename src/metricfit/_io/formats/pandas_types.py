"""What pandas adds to Arrow and Parquet: its stored index, and its periods and intervals."""

import json
from contextlib import suppress

import pyarrow as pa

from metricfit._io import arrow

_TYPES = ("pandas.period", "pandas.interval")


def stored_indexes(schema: pa.Schema, names: list[str]) -> frozenset[int]:
    """The positions among `names` of the columns that were a frame's index."""
    try:
        stored = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        return frozenset(at for at, name in enumerate(names) if name in stored)
    except (LookupError, TypeError, ValueError):
        return frozenset()


def register_types(schema: pa.Schema) -> None:
    """Let Arrow know periods and intervals, if the schema has one that it does not know yet."""
    names = ((field.metadata or {}).get(b"ARROW:extension:name", b"").decode("latin-1") for field in schema)
    if any(name in _TYPES for name in names):
        with suppress(ImportError):
            import pandas as pd

            pa.array(pd.interval_range(0, 1).array)  # pandas registers both when it first needs one.


def as_printed(column: arrow.Column) -> arrow.Column:
    """Periods and intervals as text, which is how a CSV file of the frame holds them."""
    if pa.types.is_dictionary(column.type) and _is_pandas(column.type.value_type):
        return pa.DictionaryArray.from_arrays(column.indices, as_printed(column.dictionary))
    if not _is_pandas(column.type):
        return column
    values = column.type.to_pandas_dtype().__from_arrow__(column)
    return arrow.strings([None if blank else str(value) for value, blank in zip(values, values.isna())])


def _is_pandas(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) in _TYPES
