"""Running an export on a batch of rows: in ONNX Runtime, SQLite or DuckDB."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, import_extra
from metricfit._features.encoding import Encoding
from metricfit._io import arrow, numbers
from metricfit._io.schema import Batch, NumberRule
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
    runtime = import_extra("onnxruntime", "export", "Checking ONNX")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
    session = runtime.InferenceSession(file, options, ["CPUExecutionProvider"])
    texts = {each.name for each in session.get_inputs() if each.type == "tensor(string)"}

    def engine(batch: Batch) -> list[Array]:
        raw, values = _features(encoding, batch)
        fed = {}
        for name, given in inputs.items():
            if given in texts:
                fed[given] = np.array([cell or "" for cell in arrow.as_text(raw[name]).to_pylist()], object)
            elif name in values:
                fed[given] = np.ascontiguousarray(values[name])
            else:
                fed[given] = numbers.parse(raw[name], NumberRule(), ()).values
        return session.run(None, fed)

    return engine


def database(
    query: str,
    dialect: str,
    table: Sequence[str],
    encoding: Encoding,
    renamed: Mapping[str, str],
    outputs: int = 3,
) -> Engine:
    """An engine for a query: SQLite for its own dialect, and DuckDB for any other.

    Numbers and dates that training did not have in plain form go in typed, as the query needs them.
    """
    failure = sqlite3.Error if dialect == "sqlite" else import_extra("duckdb", "export", "Checking SQL").Error
    run = _in_sqlite if dialect == "sqlite" else _in_duckdb
    schema, plan = encoding.schema, encoding.schema.plan
    dates = [name for name in schema.dates if not plan.dates[name].plain or plan.dates[name].order]
    amounts = [name for name in schema.numbers if not is_plain(plan.numbers[name])]

    def engine(batch: Batch) -> list[Array]:
        columns, values = _features(encoding, batch)
        columns |= {name: as_dates(values[name]) for name in dates}
        columns |= {name: arrow.from_numpy(values[name], np.isnan(values[name])) for name in amounts}
        if schema.roles.id:
            columns.setdefault(schema.roles.id, pa.nulls(batch.rows, pa.string()))
        try:
            rows = run(query, table, {renamed.get(name, name): cells for name, cells in columns.items()})
            return [
                np.array(cells, object if isinstance(cells[0], str) else float)
                for cells in [*zip(*rows)][-outputs:]
            ]
        except failure as error:
            raise InputError(
                f"The query failed on these rows, so nothing was written: {str(error)[:500]}"
            ) from None

    return engine


def quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def is_plain(rule: NumberRule) -> bool:
    """Whether a database could cast the numbers. Release 0.1.0 saved no `plain`, so the rest must tell."""
    return rule.plain and not (rule.has_percent or rule.unit or rule.decimal == ",")


def _in_sqlite(query: str, table: Sequence[str], columns: dict[str, arrow.Column]) -> list[Any]:
    with closing(sqlite3.connect(":memory:")) as connection:
        if len(table) > 1 and table[0].lower() not in ("main", "temp"):
            connection.execute(f"ATTACH ':memory:' AS {quoted(table[0])}")
        connection.execute(f"CREATE TABLE {quoted(*table)} ({', '.join(map(quoted, columns))})")
        rows = zip(*map(_for_sqlite, columns.values()))
        connection.executemany(f"INSERT INTO {quoted(*table)} VALUES ({','.join('?' * len(columns))})", rows)
        return connection.execute(query).fetchall()


def _in_duckdb(query: str, table: Sequence[str], columns: dict[str, arrow.Column]) -> list[Any]:
    import duckdb

    with duckdb.connect() as connection:
        if len(table) == 3:
            connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {quoted(table[0])}")
        if len(table) > 1:
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quoted(*table[:-1])}")
        view = table[-1] + " rows"
        blank = {name: cells.cast(pa.string()) for name, cells in columns.items() if cells.type == pa.null()}
        connection.register(view, pa.table(columns | blank))
        connection.execute(f"CREATE TABLE {quoted(*table)} AS SELECT * FROM {quoted(view)}")
        return connection.execute(query).fetchall()


def _for_sqlite(cells: arrow.Column) -> list[Any]:
    """The cells as numbers or text, which is all that SQLite has."""
    if pa.types.is_timestamp(cells.type):
        times = arrow.as_text(cells.cast(pa.timestamp("us"), safe=False)).to_pylist()
        return [time and time.removesuffix(".000000") for time in times]
    is_number = arrow.is_number(cells) and cells.type != pa.uint64()
    return (cells if is_number else arrow.as_text(cells)).to_pylist()


def as_dates(seconds: Array) -> arrow.Column:
    known = np.abs(seconds) < 1e12
    microseconds = np.round(np.where(known, seconds, 0) * 1e6).astype(np.int64)
    return arrow.from_numpy(microseconds, ~known).view(pa.timestamp("us"))
