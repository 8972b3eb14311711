"""Arrow columns to and from NumPy and Python. It uses buffers, since `pa.array` would import pandas."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import accumulate
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricfit._errors import InputError
from metricfit._types import Array

Column: TypeAlias = Any  # A pyarrow.Array.

_DTYPES = {
    pa.from_numpy_dtype(dtype): dtype
    for dtype in map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
}
# A column in which some cells came as numbers and some as text. `text` spells every cell, and `number` is
# filled where the cell was a number, so that no rule for reading text is ever applied to it.
_MIXED = pa.struct([("text", pa.string()), ("number", pa.float64())])


def _bits(mask: Array) -> Any:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def _unpacked(buffer: Any, column: Column) -> Array:
    first, skipped = divmod(column.offset, 8)
    count = skipped + len(column)
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8)[first:], count=count, bitorder="little")
    return bits[skipped:] > 0


def strings(values: Sequence[str | None]) -> Column:
    """A string column from Python strings."""
    gaps = None in values
    texts: Sequence[Any] = [value or "" for value in values] if gaps else values
    data = "".join(texts).encode("utf-8", "replace")
    ends = list(accumulate(map(len, texts), initial=0))
    if ends[-1] != len(data):
        ends = list(accumulate((len(text.encode("utf-8", "replace")) for text in texts), initial=0))
    if len(data) >= 2**31:
        raise InputError("A column holds over 2 GiB of text. Pass the rows in several frames, or as a file.")
    valid = _bits(np.array([value is not None for value in values])) if gaps else None
    buffers = [valid, pa.py_buffer(np.array(ends, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def substrings(data: bytearray, spans: Array) -> Column:
    """The strings between each row's int32 start and end, which must rise. Raises unless they are UTF-8."""
    buffers = [None, pa.py_buffer(spans), pa.py_buffer(data)]
    with_gaps = pa.Array.from_buffers(pa.binary(), spans.size - 1, buffers)
    return with_gaps.take(from_numpy(np.arange(0, spans.size, 2))).cast(pa.string())


def from_numpy(values: Array, missing: Array | None = None) -> Column:
    """A column from a one-dimensional array, sharing its memory where it can."""
    if np.ma.isMaskedArray(values):
        values, missing = np.ma.getdata(values), np.ma.getmaskarray(values)
    kind = values.dtype.kind
    if kind not in "biuf":
        cells = np.ma.array(values, mask=np.ma.nomask if missing is None else missing).tolist()
        return from_objects(cells) if kind in "OUT" else pa.array(values, mask=missing)
    if values.dtype not in _DTYPES.values() and kind != "b":  # Another byte order, or extended precision.
        values = values.astype(f"{kind}8")
    data = _bits(values) if kind == "b" else pa.py_buffer(np.ascontiguousarray(values))
    valid = None if missing is None else _bits(~missing)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def from_objects(values: Sequence[Any]) -> Column:
    """A column from Python values, which is mixed where their types differ."""
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return strings(values)
    if types in ({bool}, {int}, {float}):
        (kind,) = types
        filled = np.array([kind() if value is None else value for value in values])
        if filled.dtype.kind == np.dtype(kind).kind:
            return from_numpy(filled, np.array([value is None for value in values]))
    if len(types) == 1:
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            return single(pa.array(values, from_pandas=True))
    values = [None if _is_blank(value) else value for value in values]
    if (types := set(map(type, values)) - {type(None)}) <= {str}:
        return strings(values)
    # Beside a date, Arrow would drop a time of day, and take a number for microseconds.
    if len(types) == 1 or any(all(issubclass(kind, family) for kind in types) for family in (Real, datetime)):
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            return single(pa.array(values))
    text = strings([None if value is None else str(value) for value in values])
    return mixed(text, np.array([_number(value) for value in values], float))


def _is_blank(value: Any) -> bool:
    """Whether it is NaN, or pandas' NA or NaT."""
    return type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, Real) and value != value)


def _number(value: Any) -> float:
    try:
        return float(value) if isinstance(value, Real | Decimal | np.bool_) else math.nan
    except (OverflowError, ValueError):
        return math.nan


def mixed(text: Column, numbers: Array) -> Column:
    """A column of text, but for the cells whose number is not NaN."""
    if (untyped := np.isnan(numbers)).all():
        return text
    fields = [text, from_numpy(numbers, untyped if untyped.any() else None)]
    valid = _bits(present(text)) if text.null_count else None
    return pa.Array.from_buffers(_MIXED, len(text), [valid], children=fields)


def typed_numbers(column: Column) -> Array | None:
    """The cells that came as numbers, with NaN for the others; None if the column's type holds none."""
    if is_number(column):
        return floats(column)
    if pa.types.is_decimal(column.type):  # Arrow's direct cast is not correctly rounded.
        return floats(column.cast(pa.string()).cast(pa.float64()))
    if pa.types.is_dictionary(column.type) and not pa.types.is_string(column.type.value_type):
        return typed_numbers(column.dictionary_decode())
    return floats(column.flatten()[1]) if column.type == _MIXED else None


def without_numbers(column: Column) -> tuple[Column, Array | None]:
    """The cells that came as text, with null for the others; and `typed_numbers`."""
    text, numbers = as_text(column), typed_numbers(column)
    if numbers is None:
        return text, None
    return take(text, np.where(np.isnan(numbers), np.arange(len(text)), -1)), numbers


def single(column: Any) -> Column:
    """One array from an array that may be chunked, in a type that Arrow's functions take."""
    if isinstance(column, pa.ChunkedArray):
        return concat([single(chunk) for chunk in column.chunks] or [pa.nulls(0, column.type)])
    if pa.types.is_dictionary(column.type) and column.type.value_type == pa.string_view():
        return pa.DictionaryArray.from_arrays(column.indices, single(column.dictionary))
    return column.cast(pa.string()) if column.type == pa.string_view() else column


def concat(columns: Sequence[Column]) -> Column:
    """Join columns end to end. Where their types differ, every cell keeps its value."""
    if len(columns) == 1:
        return columns[0]
    types = {column.type for column in columns if column.null_count < len(column)} or {columns[0].type}
    if len(types) == 1 and not pa.types.is_dictionary(kind := next(iter(types))):
        return pa.concat_arrays([c if c.type == kind else pa.nulls(len(c), kind) for c in columns])
    if all(kind in _DTYPES for kind in types):
        for wide in (pa.int64(), pa.uint64(), pa.float64())[2 * any(map(pa.types.is_floating, types)) :]:
            with suppress(pa.ArrowException):  # A cast that would change a value fails.
                return pa.concat_arrays([column.cast(wide) for column in columns])
    if all(map(pa.types.is_dictionary, types)):
        decoded = [column if is_number(column) else as_text(column) for column in map(verbatim, columns)]
        return concat(decoded).dictionary_encode()
    numbers = [np.full(len(c), np.nan) if (n := typed_numbers(c)) is None else n for c in columns]
    return mixed(pa.concat_arrays([as_text(column) for column in columns]), np.concatenate(numbers))


def verbatim(column: Column) -> Column:
    """A column as an output holds it."""
    if pa.types.is_dictionary(column.type):
        return column.dictionary_decode()
    return as_text(column) if column.type == _MIXED else column


def present(column: Column) -> Array:
    """Which cells are not null."""
    if column.null_count in (0, len(column)):
        return np.full(len(column), column.null_count == 0)
    return _unpacked(column.buffers()[0], column)


def to_numpy(column: Column) -> Array:
    """The values of a number or boolean column. Null cells are false, or hold anything if numbers."""
    if column.type == pa.bool_():
        return _unpacked(column.buffers()[1], column) & present(column) if len(column) else np.zeros(0, bool)
    dtype = _DTYPES[column.type]
    return np.frombuffer(column.buffers()[1] or b"", dtype, len(column), column.offset * dtype.itemsize)


def is_number(column: Column) -> bool:
    return column.type in _DTYPES or column.type == pa.bool_()


def is_date(column: Column) -> bool:
    return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))


def is_nested(column: Column) -> bool:
    return column.type != _MIXED and pa.types.is_nested(getattr(column.type, "storage_type", column.type))


def floats(column: Column) -> Array:
    """A number or boolean column as float64, with NaN for null."""
    values = to_numpy(column).astype(np.float64, copy=False)
    return np.where(present(column), values, np.nan) if column.null_count else values


def as_text(column: Column) -> Column:
    """Any column as strings. Durations become seconds, and NaN null."""
    kind = column.type
    if kind == pa.string():
        return column
    if kind == _MIXED:
        return column.flatten()[0]
    if pa.types.is_dictionary(kind):
        return as_text(column.dictionary).take(column.indices)
    if pa.types.is_duration(kind):
        column = from_numpy(seconds(column), ~present(column))
    elif pa.types.is_floating(kind) and (absent := np.isnan(floats(column))).any():
        column = take(column, np.where(absent, -1, np.arange(len(column))))
    if not isinstance(kind, pa.BaseExtensionType):
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
    cells = (v.hex() if isinstance(v, bytes) else v for v in column.to_pylist())
    return strings([None if cell is None else str(cell) for cell in cells])


def seconds(column: Column) -> Array:
    """A date, timestamp or duration column in seconds, with NaN for null."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"), safe=False)
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[column.type.unit]
    whole, part = np.divmod(to_numpy(column.view(pa.int64())), per_second)
    return np.where(present(column), whole + part / per_second, np.nan)


def distinct(column: Column) -> tuple[Array, Column]:
    """Int32 codes (-1 for null) and the distinct values that they index, in order of first appearance."""
    if pa.types.is_dictionary(column.type):
        codes, used = distinct(column.indices)
        return codes, column.dictionary.take(used)
    if column.null_count == len(column):
        return np.full(len(column), -1, np.int32), strings([])
    try:
        coded = (as_text(column) if column.type == _MIXED else column).dictionary_encode()
    except pa.ArrowNotImplementedError:
        coded = as_text(column).dictionary_encode()
    codes = to_numpy(coded.indices)
    return np.where(present(coded), codes, np.int32(-1)) if coded.null_count else codes, coded.dictionary


def spread(values: Array, codes: Array, missing: Any) -> Array:
    """Each row's value from each distinct cell's value; `missing` where the code is -1."""
    return np.append(values, np.array([missing], values.dtype))[codes]


def blanks_as_null(text: Column) -> Column:
    blank = to_numpy(pc.binary_length(text)) == 0
    return take(text, np.where(blank, -1, np.arange(len(text)))) if blank.any() else text


def cast_text(text: Column, kind: pa.DataType) -> Column | None:
    """Strings as another type, with null for the empty ones; None unless Arrow can read all the rest."""
    text = blanks_as_null(text)
    try:
        text[:8].cast(kind)  # Arrow is slow to fail on many cells.
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def utf8(texts: Column) -> tuple[Array, Array]:
    """The bytes of a column of strings without gaps, and where each one starts and the last one ends."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset).astype(np.int64)
    return np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]].copy(), ends - ends[0]


def matches(column: Column, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(column, pattern))


def take(column: Column, rows: Array) -> Column:
    """The cells at these positions; null where a position is negative."""
    return column.take(from_numpy(rows, rows < 0))


_PANDAS_TYPES = ("pandas.period", "pandas.interval")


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
    if any(name in _PANDAS_TYPES for name in names):
        with suppress(ImportError):
            import pandas as pd

            pa.array(pd.interval_range(0, 1).array)  # pandas registers both when it first needs one.


def as_printed(column: Column) -> Column:
    """Periods and intervals as text, which is how a CSV file of the frame holds them."""
    if pa.types.is_dictionary(column.type) and _is_pandas(column.type.value_type):
        return pa.DictionaryArray.from_arrays(column.indices, as_printed(column.dictionary))
    if not _is_pandas(column.type):
        return column
    values = column.type.to_pandas_dtype().__from_arrow__(column)
    return strings([None if blank else str(value) for value, blank in zip(values, values.isna())])


def _is_pandas(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) in _PANDAS_TYPES
