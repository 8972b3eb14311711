"""Running an exported file on a batch of rows, in ONNX Runtime or in an embedded database."""

import re
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, import_extra
from metricfit._export.columns import number_names
from metricfit._features.encoding import Encoding
from metricfit._io import arrow
from metricfit._io.batch import Batch
from metricfit._io.cells import numbers
from metricfit._types import Array

_TAKEN_DATE = re.compile(
    r"\s*(\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?|[-+]?\d+(\.\d+)?)\s*"
)
_SECONDS = (-6.2e10, 2.5e11)  # Of the years 1 to 9999.


class Cells(NamedTuple):
    """A batch's features, by name."""

    raw: dict[str, arrow.Column]
    values: dict[str, Array]  # Of numbers and dates, as the reader took them.

    @classmethod
    def of(cls, encoding: Encoding, batch: Batch) -> "Cells":
        schema, names = encoding.schema, number_names(encoding)
        dense = encoding.split(batch)[0][:, : len(names)].astype(float)
        values = dict(zip(names, dense.T)) | dict(zip(schema.dates, batch.dates.T))
        raw = (
            {name: arrow.from_numpy(own.copy()) for name, own in values.items()}
            if schema.sparse
            else batch.kept
        )
        return cls({name: raw.get(name, pa.nulls(batch.rows)) for name in schema.features or names}, values)


Engine = Callable[[Cells], Sequence[Array]]


def onnx_runtime(file: bytes, inputs: Mapping[str, str], threads: int | None) -> Engine:
    """`inputs` has the name of each column's input."""
    runtime = import_extra("onnxruntime", "export", "--check")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
    session = runtime.InferenceSession(file, options, ["CPUExecutionProvider"])
    texts = {own.name for own in session.get_inputs() if own.type == "tensor(string)"}

    def fed(cells: Cells, name: str) -> Array:
        if name in cells.values:
            return np.ascontiguousarray(cells.values[name])
        if inputs[name] not in texts:
            return numbers.parse(cells.raw[name], numbers.NumberRule(), ()).values
        return np.array([cell or "" for cell in arrow.as_text(cells.raw[name]).to_pylist()], object)

    return lambda cells: session.run(None, {own: fed(cells, name) for name, own in inputs.items()})


def database(query: str, dialect: str, table: Sequence[str], encoding: Encoding) -> Engine:
    """SQLite for its own dialect, and DuckDB for any other."""
    from sqlglot import exp

    def quoted(*parts: str) -> str:
        return ".".join(exp.to_identifier(part, quoted=True).sql("duckdb") for part in parts)

    def in_sqlite(columns: dict[str, arrow.Column]) -> list[Any]:
        with closing(sqlite3.connect(":memory:")) as connection:
            if len(table) > 1 and table[0].lower() not in ("main", "temp"):
                connection.execute(f"ATTACH ':memory:' AS {quoted(table[0])}")
            connection.execute(f"CREATE TABLE {quoted(*table)} ({', '.join(map(quoted, columns))})")
            rows = zip(*(own.to_pylist() for own in columns.values()))
            connection.executemany(
                f"INSERT INTO {quoted(*table)} VALUES ({','.join('?' * len(columns))})", rows
            )
            return connection.execute(query).fetchall()

    def in_duckdb(columns: dict[str, arrow.Column]) -> list[Any]:
        with duckdb.connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            if dialect == "postgres":  # Its long lists would become joins.
                connection.execute("SET disabled_optimizers = 'in_clause'")
            if len(table) == 3:
                connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {quoted(table[0])}")
            if len(table) > 1:
                connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quoted(*table[:-1])}")
            connection.register(own := table[-1] + " rows", pa.table(columns))
            connection.execute(f"CREATE TABLE {quoted(*table)} AS SELECT * FROM {quoted(own)}")
            return connection.execute(query).fetchall()

    if dialect != "sqlite":
        duckdb = import_extra("duckdb", "export", "--check")
    run, failure = (in_sqlite, sqlite3.Error) if dialect == "sqlite" else (in_duckdb, duckdb.Error)
    schema = encoding.schema

    def engine(cells: Cells) -> list[Array]:
        columns = {name: _as_loaded(own) for name, own in cells.raw.items()}
        columns |= {name: _dates(columns[name], cells.values[name]) for name in schema.dates}
        if schema.roles.id:
            columns.setdefault(schema.roles.id, pa.nulls(len(next(iter(columns.values()))), pa.string()))
        try:
            return list(np.array([row[-3:] for row in run(columns)], float).T)
        except failure as error:
            raise InputError(
                f"The query failed on these rows, so nothing was written: {str(error)[:500]}"
            ) from None

    return engine


def _as_loaded(cells: arrow.Column) -> arrow.Column:
    """Numbers and truths keep their type. Anything else is text."""
    kind = cells.type
    plain = pa.types.is_signed_integer(kind) or pa.types.is_boolean(kind) or kind == pa.float64()
    return cells if plain else cells.cast(pa.float64()) if kind == pa.float32() else arrow.as_text(cells)


def _dates(cells: arrow.Column, seconds: Array) -> arrow.Column:
    """A database turns a date into its own form as it loads it, unless that is a number."""
    if cells.type != pa.string():
        return cells

    def loaded(cell: str | None, second: float) -> str | None:
        if not _SECONDS[0] < second < _SECONDS[1]:
            return None
        return (
            cell
            if _TAKEN_DATE.fullmatch(cell or "")
            else str(datetime(1970, 1, 1) + timedelta(seconds=second))
        )

    return arrow.strings(list(map(loaded, cells.to_pylist(), seconds.tolist())))
