"""SQLite, DuckDB and PostgreSQL: reading a table or a query as Arrow batches, and writing a table."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

import pyarrow as pa

from metricfit._errors import InputError, import_extra, listed, quote, without_secrets
from metricfit._io import arrow

NO_EXTENSIONS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_URL = re.compile(
    r"(sqlite|duckdb|postgres(?:ql)?)(?:\+\w+)?://(.*?)(?:#([^@#]*))?", re.IGNORECASE | re.DOTALL
)
_QUERY = re.compile(r"\s*(?:select|with)\s", re.IGNORECASE)
_BATCH_ROWS = 2**15


@dataclass(frozen=True)
class Address:
    """A database, and what to read or write in it. Show only its `name`, since `place` has any password."""

    kind: str
    place: str = field(repr=False)  # What follows the scheme.
    table: str = ""
    query: str = ""

    @classmethod
    def of(cls, given: Any) -> "Address | None":
        """From a URL, which may end in #TABLE. Anything else gives None."""
        if isinstance(given, Address) or not (match := isinstance(given, str) and _URL.fullmatch(given)):
            return given if isinstance(given, Address) else None
        kind = match[1].lower()
        return cls("postgresql" if kind == "postgres" else kind, match[2], match[3] or "")

    @property
    def name(self) -> str:
        return without_secrets(f"{self.kind}://{self.place}") + (f"#{self.table}" if self.table else "")

    @property
    def path(self) -> str | None:
        return None if self.kind == "postgresql" else os.path.expanduser(self.place.removeprefix("/"))

    def hidden(self, text: str) -> str:
        """A driver's message, without any piece of the password."""
        login = self.place.rpartition("@")[0].partition(":")[2]
        secrets = [
            login,
            *(value for key, value in parse_qsl(self.place.partition("?")[2]) if "password" in key),
        ]
        pieces = {
            piece for secret in secrets for piece in (secret, unquote(secret), *re.split(r"[@/?#:&]", secret))
        }
        for piece in sorted(filter(None, pieces), key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", "***", text)
        return text


def beside(address: Address | None, given: Any) -> Any:
    """What an option names. Beside a database, a word that is no file is a table there, or a query."""
    if isinstance(given, list | tuple) and all(isinstance(each, str) for each in given):
        return [beside(address, each) for each in given]
    if address is None or not isinstance(given, str) or os.path.exists(given):
        return given
    if _QUERY.match(given):
        return replace(address, table="", query=given)
    is_name = re.fullmatch(r"[\w $]+(?:\.(?!(?:csv|tsv|parquet|jsonl|xlsx|gz|txt)$)[\w $]+)?", given)
    return replace(address, table=given, query="") if is_name else given


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def table_name(table: str) -> str:
    """A table in SQL. A point parts it from its schema."""
    return ".".join(map(identifier, table.split(".")))


class Database(ABC):
    """An open connection. What it changes is undone, unless it is committed."""

    errors: tuple[type[Exception], ...]
    connection: Any
    open: Callable[[], Any]

    @abstractmethod
    def __init__(self, address: Address, writing: bool) -> None: ...

    def run(self, sql: str) -> None:
        self.connection.execute(sql)

    @abstractmethod
    def batches(self, sql: str) -> Iterable[Any]:
        """The rows of a query as frames, of which there is at least one."""

    @abstractmethod
    def insert(self, table: str, rows: pa.Table) -> None: ...

    def cells(self, sql: str) -> list[Any]:
        """The first column of a query."""
        return [cell for batch in self.batches(sql) for cell in batch.column(0).to_pylist()]

    def tables(self) -> list[str]:
        return self.cells(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = current_schema()"
        )

    def create(self, table: str, columns: str, comment: str) -> None:
        self.run(f"CREATE TABLE {table_name(table)} ({columns})")
        self.run(f"COMMENT ON TABLE {table_name(table)} IS {_text(comment)}")

    @abstractmethod
    def comments(self, table: str) -> list[str | None]:
        """The comment that `create` gave a table. The list is empty if there is no such table."""


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _with_header(reader: Any) -> Iterator[Any]:
    yield reader.schema.empty_table()
    yield from reader


class _Sqlite(Database):
    """By Python's own driver, since a column may change its type from row to row, which ADBC's refuses."""

    def __init__(self, address: Address, writing: bool) -> None:
        import sqlite3

        self.errors, uri = (sqlite3.Error,), Path(address.path or "").resolve().as_uri()
        self.open = lambda: sqlite3.connect(
            f"{uri}?mode={'rwc' if writing else 'ro'}",
            uri=True,
            isolation_level=None,
            check_same_thread=False,
        )

    def batches(self, sql: str) -> Iterator[Any]:
        cursor, rows = self.connection.execute(sql), None
        names = [column[0] for column in cursor.description or ()]
        while rows is None or len(rows) == _BATCH_ROWS:
            rows = cursor.fetchmany(_BATCH_ROWS)
            yield pa.Table.from_arrays(
                [arrow.from_objects([row[at] for row in rows]) for at in range(len(names))], names
            )

    def insert(self, table: str, rows: pa.Table) -> None:
        columns = (arrow.as_text(c) if arrow.is_date(c) else c for c in map(arrow.single, rows.columns))
        marks = ", ".join("?" * rows.num_columns)
        self.connection.executemany(
            f"INSERT INTO {table_name(table)} VALUES ({marks})", zip(*(c.to_pylist() for c in columns))
        )

    def tables(self) -> list[str]:
        return self.cells(
            "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'"
        )

    def create(self, table: str, columns: str, comment: str) -> None:
        self.run(f"CREATE TABLE {table_name(table)} (/*{comment}*/ {columns})")

    def comments(self, table: str) -> list[str | None]:
        name = _text(table.rpartition(".")[2])
        definitions = self.cells(f"SELECT sql FROM sqlite_master WHERE lower(name) = lower({name})")
        return [(sql or "").partition("(/*")[2].partition("*/")[0] for sql in definitions]


class _DuckDb(Database):
    def __init__(self, address: Address, writing: bool) -> None:
        duckdb = import_extra("duckdb", "databases", "DuckDB")
        self.errors = (duckdb.Error, OSError, pa.ArrowException)
        self.open = lambda: duckdb.connect(address.path, read_only=not writing, config=NO_EXTENSIONS)

    def batches(self, sql: str) -> Iterator[Any]:
        return _with_header(pa.RecordBatchReader.from_stream(self.connection.sql(sql)))

    def insert(self, table: str, rows: pa.Table) -> None:
        self.connection.register("metricfit rows", rows)
        self.run(f'INSERT INTO {table_name(table)} FROM "metricfit rows"')

    def comments(self, table: str) -> list[str | None]:
        schema, _, name = table.rpartition(".")
        return self.cells(
            "SELECT table_comment FROM information_schema.tables "
            f"WHERE lower(table_name) = lower({_text(name)}) "
            f"AND lower(table_schema) = lower({_text(schema or 'main')})"
        )


class _Postgres(Database):
    def __init__(self, address: Address, writing: bool) -> None:
        driver = import_extra("adbc_driver_postgresql.dbapi", "databases", "PostgreSQL")
        self.errors, self._writing = (driver.Error, OSError, pa.ArrowException), writing
        self.open = lambda: driver.connect(f"postgresql://{address.place}", autocommit=True)

    def run(self, sql: str) -> None:
        with self.connection.cursor() as cursor:
            cursor.adbc_statement.set_sql_query(sql if self._writing or sql != "BEGIN" else "BEGIN READ ONLY")
            cursor.adbc_statement.execute_update()

    def batches(self, sql: str) -> Iterator[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM ({sql}) AS found LIMIT 0")
            columns = ", ".join(map(_selected, cursor.fetch_arrow_table().schema))
            cursor.execute(f"SELECT {columns} FROM ({sql}) AS found")
            for batch in _with_header(cursor.fetch_record_batch()):
                yield pa.Table.from_arrays(list(map(_plain, batch.columns)), batch.schema.names)

    def insert(self, table: str, rows: pa.Table) -> None:
        schema, _, name = table.rpartition(".")
        with self.connection.cursor() as cursor:
            cursor.adbc_ingest(name, rows, "append", db_schema_name=schema or None)

    def comments(self, table: str) -> list[str | None]:
        found = f"to_regclass({_text(table_name(table))})"
        return self.cells(f"SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = {found}")


def _selected(field: Any) -> str:
    """A column in a type that the driver hands over as what it means. It gives an enum as bytes, say."""
    name, metadata = identifier(field.name), field.metadata or {}
    if pa.types.is_interval(field.type):
        return f"extract(epoch FROM {name})::float8 AS {name}"
    if metadata.get(b"POSTGRESQL:type") == b"money" or metadata.get(b"ADBC:postgresql:typname") == b"numeric":
        return f"{name}::numeric AS {name}"
    is_opaque = isinstance(field.type, pa.BaseExtensionType) or b"ADBC:postgresql:typname" in metadata
    return f"{name}::text AS {name}" if is_opaque else name


def _plain(column: Any) -> Any:
    """NUMERIC comes as text. It becomes floats, unless one has too many digits."""
    if not isinstance((column := arrow.single(column)).type, pa.BaseExtensionType):
        return column
    return (
        column.storage
        if arrow.matches(column.storage, r"^-?\d{16}").any()
        else column.storage.cast(pa.float64())
    )


_KINDS: dict[str, Any] = {"sqlite": _Sqlite, "duckdb": _DuckDb, "postgresql": _Postgres}


@contextmanager
def connected(address: Address, *, writing: bool = False) -> Iterator[Database]:
    """A connection in a transaction. Any error of the driver becomes one that shows no password."""
    if address.path is not None and not writing and not os.path.isfile(address.path):
        raise InputError(
            f"{address.name}: there is no file {quote(address.path)}. A path from the root takes four "
            f"slashes, as in {address.kind}:////data/shop.db."
        )
    database = _KINDS[address.kind](address, writing)
    try:
        with closing(database.open()) as database.connection:
            database.run("BEGIN")
            yield database
        return
    except database.errors as error:
        cause = " ".join(address.hidden(str(error)).split())
    raise InputError(f"{address.name}: cannot be {'written' if writing else 'read'} ({cause}).")


def read_database(address: Address) -> Iterator[Any]:
    """The rows of a table or a query. A database of one table needs neither."""
    with connected(address) as database:
        tables = [address.table] if address.table or address.query else database.tables()
        if len(tables) != 1:
            has = f"Its tables are {listed(tables, 30)}." if tables else "It has no table."
            raise InputError(f"{address.name}: say what to read, with --table or --query. {has}")
        query = address.query.rstrip("; \n")
        source = f"({query}\n) AS given" if query else table_name(tables[0])
        yield from database.batches(f"SELECT * FROM {source}")
