"""Writing rows into a database's table, in one transaction, and over no table but our own."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._findings import Finding
from metricfit._io import arrow
from metricfit._io.databases import Address, Database, connected, identifier, table_name
from metricfit._io.options import BLOCK_BYTES
from metricfit._io.spill import Spool

_MARK = "Written by metricfit predict"
_TYPES = {
    pa.bool_(): "BOOLEAN",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE PRECISION",
    pa.date32(): "DATE",
    pa.timestamp("us"): "TIMESTAMP",
    pa.timestamp("us", "UTC"): "TIMESTAMPTZ",
    pa.string(): "TEXT",
}


def into_address(into: str, data: Address | None) -> Address:
    """What --into names: a table beside the data, or a URL that ends in #TABLE."""
    address = Address.of(into) or (data and replace(data, table=str(into), query=""))
    if address is None or not address.table:
        raise InputError(
            "--into takes a table of the database that is read. For another database, end its URL with the "
            "table, as in sqlite:///scores.db#queue."
        )
    return address


def _digest(text: object) -> str:
    return hashlib.sha256(str(text).encode()).hexdigest()[:12]


def _earlier(database: Database, address: Address) -> str | None:
    """The comment of the table to replace, if there is one. One that a person has added to is not ours."""
    for comment in database.comments(address.table):
        header = next(iter(database.batches(f"SELECT * FROM {table_name(address.table)} LIMIT 0")))
        if not (comment or "").startswith(f"{_MARK} {_digest(header.schema.names)}"):
            raise InputError(
                f"{address.name}: the table {quote(address.table)} exists and is not as predict wrote it, "
                "so it was not replaced. Choose another name, or drop the table first."
            )
        return comment
    return None


def _stored_type(kinds: set[pa.DataType]) -> pa.DataType:
    """The one of `_TYPES` that holds every value of a column's batches."""

    def widened(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz and "UTC")
        if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and kind != pa.uint64()):
            return pa.float64() if pa.types.is_floating(kind) else pa.int64()
        return kind if kind in _TYPES else pa.string()

    wide = set(map(widened, kinds))
    return wide.pop() if len(wide) == 1 else pa.string()


class TableWriter:
    """Holds the rows until all are scored, so that the transaction is short."""

    def __init__(self, files: ExitStack) -> None:
        self.findings: list[Finding] = []
        self._blocks, self._kinds = Spool[dict[str, Any]](BLOCK_BYTES, files), dict[str, set[pa.DataType]]()

    def write(self, columns: Mapping[str, Any]) -> None:
        self._blocks.append(block := {name: arrow.verbatim(column) for name, column in columns.items()})
        for name, column in block.items():
            self._kinds.setdefault(name, set()).update([column.type] * (column.null_count < len(column)))

    def commit(self, database: Database, address: Address) -> None:
        """Replace the rows. A table of the same columns stays, and with it any views and grants."""
        types, table = {name: _stored_type(kinds) for name, kinds in self._kinds.items()}, address.table
        columns = ", ".join(f"{identifier(name)} {_TYPES[kind]}" for name, kind in types.items())
        comment, earlier = f"{_MARK} {_digest(list(types))} {_digest(columns)}", _earlier(database, address)
        if earlier:
            database.run(f"{'DELETE FROM' if earlier == comment else 'DROP TABLE'} {table_name(table)}")
        if earlier != comment:
            database.create(table, columns, comment)
        for block in self._blocks:
            cells = (
                arrow.as_text(block[name]) if kind == pa.string() else block[name].cast(kind, safe=False)
                for name, kind in types.items()
            )
            database.insert(table, pa.Table.from_arrays(list(cells), list(types)))
        database.run("COMMIT")


@contextmanager
def open_table_writer(address: Address) -> Iterator[TableWriter]:
    """Refuse another's table before any work, and write on leaving."""
    if address.path is None or os.path.exists(address.path):
        with connected(address) as database:
            _earlier(database, address)
    with ExitStack() as files:
        yield (writer := TableWriter(files))
        with connected(address, writing=True) as database:
            writer.commit(database, address)
