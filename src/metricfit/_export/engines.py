"""Running an exported file on a batch of rows, in ONNX Runtime or in an embedded database."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, import_extra
from metricfit._export.limits import unread_dates
from metricfit._features.encoding import Encoding
from metricfit._io import arrow, numbers
from metricfit._io.schema import Batch
from metricfit._types import Array

Engine = Callable[[Batch], Sequence[Array]]


def _features(encoding: Encoding, batch: Batch) -> tuple[dict[str, arrow.Column], dict[str, Array]]:
    """By name, a batch's features as they came; and its numbers and dates, as the reader took them."""
    schema = encoding.schema
    if schema.sparse:
        values = dict(zip(encoding.plain_numbers, encoding.raw_numbers(batch).T.astype(float, order="C")))
        return {name: arrow.from_numpy(cells) for name, cells in values.items()}, values
    values = dict(zip(schema.numbers + schema.dates, [*batch.numbers.T.astype(float), *batch.dates.T]))
    return {name: batch.kept.get(name, pa.nulls(batch.rows)) for name in schema.features}, values


def onnx_runtime(file: bytes, inputs: Mapping[str, str], encoding: Encoding, threads: int | None) -> Engine:
    """An engine for an ONNX file. `inputs` has the name of each column's input."""
    runtime = import_extra("onnxruntime", "export", "--check")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
    session = runtime.InferenceSession(file, options, ["CPUExecutionProvider"])
    texts = {each.name for each in session.get_inputs() if each.type == "tensor(string)"}

    def engine(batch: Batch) -> list[Array]:
        raw, values = _features(encoding, batch)
        fed = {}
        for name, given in inputs.items():
            if name in values:
                fed[given] = np.ascontiguousarray(values[name])
            elif given in texts:
                fed[given] = np.array([cell or "" for cell in arrow.as_text(raw[name]).to_pylist()], object)
            else:
                fed[given] = numbers.parse(raw[name], numbers.NumberRule(), ()).values
        return session.run(None, fed)

    return engine


def database(query: str, dialect: str, table: Sequence[str], encoding: Encoding) -> Engine:
    """An engine for a query: SQLite for its own dialect, and DuckDB for any other."""
    failure = sqlite3.Error if dialect == "sqlite" else import_extra("duckdb", "export", "--check").Error
    run = _in_sqlite if dialect == "sqlite" else partial(_in_duckdb, dialect)
    schema = encoding.schema

    def engine(batch: Batch) -> list[Array]:
        columns, values = _features(encoding, batch)
        columns |= {name: _as_dates(values[name]) for name in unread_dates(schema)}
        if schema.roles.id:
            columns.setdefault(schema.roles.id, pa.nulls(batch.rows, pa.string()))
        try:
            return list(np.array([row[-3:] for row in run(query, table, columns)], float).T)
        except failure as error:
            raise InputError(
                f"The query failed on these rows, so nothing was written: {str(error)[:500]}"
            ) from None

    return engine


def _quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def _in_sqlite(query: str, table: Sequence[str], columns: dict[str, arrow.Column]) -> list[Any]:
    with closing(sqlite3.connect(":memory:")) as connection:
        if len(table) > 1 and table[0].lower() not in ("main", "temp"):
            connection.execute(f"ATTACH ':memory:' AS {_quoted(table[0])}")
        connection.execute(f"CREATE TABLE {_quoted(*table)} ({', '.join(map(_quoted, columns))})")
        rows = zip(*map(_for_sqlite, columns.values()))
        connection.executemany(f"INSERT INTO {_quoted(*table)} VALUES ({','.join('?' * len(columns))})", rows)
        return connection.execute(query).fetchall()


def _in_duckdb(dialect: str, query: str, table: Sequence[str], columns: dict[str, arrow.Column]) -> list[Any]:
    import duckdb

    with duckdb.connect() as connection:
        if dialect == "postgres":  # Its long lists would become joins.
            connection.execute("SET disabled_optimizers = 'in_clause'")
        if len(table) == 3:
            connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {_quoted(table[0])}")
        if len(table) > 1:
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {_quoted(*table[:-1])}")
        view = table[-1] + " rows"
        connection.register(view, pa.table({name: _for_duckdb(cells) for name, cells in columns.items()}))
        connection.execute(f"CREATE TABLE {_quoted(*table)} AS SELECT * FROM {_quoted(view)}")
        return connection.execute(query).fetchall()


def _for_duckdb(cells: arrow.Column) -> arrow.Column:
    return cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells


def _for_sqlite(cells: arrow.Column) -> list[Any]:
    """The cells as numbers or text, which is all that SQLite has."""
    if pa.types.is_timestamp(cells.type):
        times = cells.cast(pa.timestamp("us"), safe=False).to_pylist()
        return [time and str(time) for time in times]
    is_number = arrow.is_number(cells) and cells.type != pa.uint64()
    return (cells if is_number else arrow.as_text(cells)).to_pylist()


def _as_dates(seconds: Array) -> arrow.Column:
    known = np.abs(seconds) < 1e12
    microseconds = np.round(np.where(known, seconds, 0) * 1e6).astype(np.int64)
    return arrow.from_numpy(microseconds, ~known).view(pa.timestamp("us"))
