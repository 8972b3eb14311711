"""Computing the added columns in a temporary DuckDB database."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory, gettempdir
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, import_extra
from metricfit._execution.progress import advance
from metricfit._io import arrow
from metricfit._threads import thread_count
from metricfit._types import Array
from metricfit._workflows.history.columns import AddedColumns, Inputs, literal
from metricfit._workflows.history.events import Events

_THREAD_BYTES = 100 * 10**6  # With less for each of its threads, DuckDB can fail to sort.


def load_duckdb() -> ModuleType:
    return import_extra("duckdb", "history", "history")


class EventDatabase:
    """Events are numbered in the order in which they are added."""

    def __init__(self, connection: Any, entities: int) -> None:
        self._connection, self._inputs, self.rows = connection, Inputs.named(entities), 0

    def add(self, events: Events) -> Array:
        """Returns their numbers."""
        rows, inputs = self.rows + np.arange(len(events.times)), self._inputs
        columns = [*map(arrow.from_numpy, (rows, events.times)), events.amounts, events.labels]
        names = ["_row", inputs.time, inputs.amount, inputs.label, *inputs.entities]
        self._connection.register("batch", pa.Table.from_arrays([*columns, *events.entities], names))
        self._connection.execute("CREATE TABLE IF NOT EXISTS events AS FROM batch LIMIT 0")
        self._connection.execute("INSERT INTO events FROM batch")
        self._connection.unregister("batch")
        self.rows += len(rows)
        return rows

    def compute(self, added: AddedColumns, since: float | None) -> None:
        """One entity at a time, so that no sort carries another's columns."""
        inputs = self._inputs
        for entity, key in enumerate(inputs.entities):
            advance(f"Computing the history of {added.entities[entity]}")
            formulas = (f"{formula} AS c{at}" for at, formula in enumerate(added.formulas(inputs, entity)))
            self._connection.execute(
                f"CREATE TABLE added{entity} AS SELECT _row, {', '.join(formulas)} "
                f"FROM events WHERE {key} IS NOT NULL WINDOW {', '.join(added.frames(inputs, entity))} "
                + ("" if since is None else f"QUALIFY {inputs.time} >= {literal(since)} ")
                + "ORDER BY _row"
            )

    def columns(self, rows: Array) -> list[arrow.Column]:
        """The added columns of these events, whose numbers rise. They are null where the entity is."""
        first, last = (rows[0], rows[-1]) if len(rows) else (0, -1)
        columns = []
        for entity in range(len(self._inputs.entities)):
            query = f"FROM added{entity} WHERE _row BETWEEN {first} AND {last}"
            numbers, *values = map(arrow.single, self._connection.sql(query).to_arrow_table().columns)
            places = np.full(len(rows), -1)
            places[np.searchsorted(rows, arrow.to_numpy(numbers))] = np.arange(len(numbers))
            columns += [arrow.take(column, places) for column in values]
        return columns


@contextmanager
def open_database(entities: int, memory: int) -> Iterator[EventDatabase]:
    duckdb, memory = load_duckdb(), max(memory, _THREAD_BYTES)
    with TemporaryDirectory(prefix="metricfit-") as folder:
        settings = {
            "memory_limit": f"{memory}B",
            "threads": min(thread_count(), memory // _THREAD_BYTES),
            "temp_directory": os.path.join(folder, "spilled"),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        try:
            with closing(duckdb.connect(os.path.join(folder, "history.db"), config=settings)) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield EventDatabase(connection, entities)
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0]
            # A failed write can come wrapped in another error, and a full disk as a lack of memory.
            if re.search("IO Error|Could not write|max_temp_directory_size", str(error)):
                remedy = "Make room for temporary files, or set TMPDIR to another folder"
                raise OSError(errno.EIO, f"{cause}. {remedy}", gettempdir()) from None
            if isinstance(error, duckdb.OutOfMemoryException):
                raise InputError(
                    f"DuckDB needs more than {memory / 1e6:,.0f}MB for these events. "
                    "Give a larger --memory, or fewer windows."
                ) from None
            raise
