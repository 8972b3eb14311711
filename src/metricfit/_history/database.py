"""Computing the added columns in a temporary DuckDB database."""

import errno
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, import_extra
from metricfit._execution.spill import Spool, no_room
from metricfit._history.columns import AddedColumns, Inputs, literal
from metricfit._history.events import Events, earliest
from metricfit._io import arrow
from metricfit._runtime import advance, thread_count
from metricfit._scratch import scratch_folder
from metricfit._types import Array

BLOCK_ROWS = 122_880  # One of DuckDB's row groups.
_PIECE_BLOCKS = 2  # Windows over so many are taken in memory, where those over all events would spill.
_THREAD_BYTES = 100 * 10**6  # Each of DuckDB's threads needs buffers of its own.
NO_EXTENSIONS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


class Lookback:
    """Finds the edges of windows as counts of rows, from blocks of events sorted by entity and then by time.

    DuckDB finds the edges of a RANGE frame by searching its pages anew for each row and each function. For an
    entity with very many events, that takes many times as long as all else.
    """

    def __init__(self, lengths: Sequence[float], files: ExitStack) -> None:
        self._lengths = lengths
        self._tails: Spool[Array] = Spool(2**20, files)  # The times of each block's last entity.
        # The entity that the next block may go on with, and the last time and the size of each of its tails.
        self._open: int | None = None
        self._lasts: list[float] = []
        self._sizes: list[int] = []

    def counts(self, keys: Array, times: Array) -> list[Array]:
        """For each length, how many of the entity's rows before each row are at most that much older."""
        if not len(keys):
            return [np.zeros(0, np.int64) for _ in self._lengths]
        runs = np.cumsum(np.append(False, keys[1:] != keys[:-1]))
        distinct, ranks = np.unique(times, return_inverse=True)
        floors, places = runs * len(distinct), np.arange(len(times))
        order = floors + ranks  # One rising number for the entity and the time.
        going_on = int(np.count_nonzero(runs == 0)) if keys[0].item() == self._open else 0
        counts = []
        for length in self._lengths:
            edges = floors + np.searchsorted(distinct, earliest(distinct, length))[ranks]
            counts.append(places - np.searchsorted(order, edges))
            counts[-1][:going_on] += self._in_earlier_blocks(earliest(times[:going_on], length))
        self._keep_tail(keys[-1].item(), times[runs == runs[-1]])
        return counts

    def _in_earlier_blocks(self, edges: Array) -> Array:
        """How many of the open entity's events are at or after each of these rising times."""
        tails, first = np.searchsorted(self._lasts, edges), len(self._tails) - len(self._lasts)
        counts = np.zeros(len(edges), np.int64)
        for tail in np.unique(tails[tails < len(self._lasts)]).tolist():
            rows = slice(*np.searchsorted(tails, [tail, tail + 1]))
            counts[rows] = sum(self._sizes[tail:]) - np.searchsorted(self._tails[first + tail], edges[rows])
        return counts

    def _keep_tail(self, key: int, times: Array) -> None:
        if key != self._open:
            self._open, self._lasts, self._sizes = key, [], []
        self._tails.append(times)
        self._lasts.append(times[-1].item())
        self._sizes.append(len(times))


def load_duckdb() -> ModuleType:
    return import_extra("duckdb", "history", "history")


class EventDatabase:
    """Takes events in blocks, computes their added columns, and gives those back by the events' numbers."""

    def __init__(self, connection: Any, entities: int) -> None:
        self._connection = connection
        self._inputs = Inputs.named(entities)
        self._rows = 0
        self._results: list[str] = []  # The tables of added columns.

    def add(self, events: Events) -> Array:
        """Store the events, and return the numbers that they get."""
        rows = self._rows + np.arange(len(events.times))
        columns = [arrow.from_numpy(rows), arrow.from_numpy(events.times), *events.inputs]
        names = ["_row", self._inputs.time, self._inputs.amount, self._inputs.label, *self._inputs.entities]
        self._append("events", pa.Table.from_arrays(columns, names))
        self._rows += len(rows)
        return rows

    def _append(self, table: str, rows: pa.Table) -> None:
        self._connection.register("batch", rows)
        self._connection.execute(f"CREATE TABLE IF NOT EXISTS {table} AS FROM batch LIMIT 0")
        self._connection.execute(f"INSERT INTO {table} FROM batch")
        self._connection.unregister("batch")

    def _run_long(self, query: str) -> Any:
        """Run a query on another thread, since DuckDB can hide an interrupt from Python for minutes."""
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._connection.execute, query)
            try:
                return running.result()
            finally:
                while not running.done():
                    self._connection.interrupt()
                    wait([running], timeout=0.1)

    def compute(self, added: AddedColumns) -> None:
        """Compute the added columns, one entity at a time, so that no sort carries another's columns."""
        lengths = sorted({edge for frame in added.frames.values() for edge in frame if edge is not None})
        since, first = added.table.since, literal(added.table.span.first if self._rows else 0)
        named = added.formulas(self._inputs, f"({first})")
        formulas = [f"{formula} AS c{at}" for at, formula in enumerate(named.values())]
        frames = [
            f"{name} AS (PARTITION BY _key ORDER BY _place ROWS BETWEEN "
            f"{'UNBOUNDED' if oldest is None else f'_back{lengths.index(oldest)}'} PRECEDING "
            f"AND _back{lengths.index(newest)} + 1 PRECEDING)"
            for name, (oldest, newest) in added.frames.items()
        ]
        new = "" if since is None else f"QUALIFY {self._inputs.time} >= {literal(since)}"
        for entity, key in enumerate(self._inputs.entities):
            advance(f"Computing the history of {added.schema.categories[entity]}")
            pieces = [
                f"FROM placed WHERE _place >= {start} AND _place < {end} WINDOW {', '.join(frames)} {new}"
                for start, end in pairwise(self._place(key, lengths))
            ]
            self._take_windows(formulas, pieces)
            self._connection.execute("DROP TABLE placed")

    def _take_windows(self, formulas: list[str], pieces: list[str]) -> None:
        """Compute the formulas into a table of results, or half of them at a time if memory runs out.

        Each sum keeps about a byte in memory for every event of one entity.
        """
        try:
            for at, piece in enumerate(pieces):
                into = "INSERT INTO unsorted" if at else "CREATE OR REPLACE TABLE unsorted AS"
                self._run_long(f"{into} SELECT _row, {', '.join(formulas)} {piece}")
        except load_duckdb().OutOfMemoryException:
            if not (half := len(formulas) // 2):
                raise
            self._take_windows(formulas[:half], pieces)
            self._take_windows(formulas[half:], pieces)
            return
        # In the same query, the sort would take the memory that the windows need.
        table = f"added{len(self._results)}"
        self._run_long(f"CREATE TABLE {table} AS FROM unsorted ORDER BY _row; DROP TABLE unsorted")
        self._results.append(table)

    def _place(self, key: str, lengths: list[float]) -> list[int]:
        """Make the table `placed`: an entity's events in order, with how far back each length reaches.

        Return the places that cut it into pieces, each of whole entities.
        """
        time, amount, label, _ = self._inputs
        (count,) = self._run_long(
            f"CREATE TABLE sorted AS SELECT _row, {time}, {amount}, {label}, {key} AS _key FROM events "
            f"WHERE {key} IS NOT NULL ORDER BY {key}, {time}"
        ).fetchone()
        with ExitStack() as files:
            lookback, cuts = Lookback(lengths, files), [0]
            for start in range(0, max(count, 1), BLOCK_ROWS):
                block = self._connection.sql(
                    "SELECT rowid AS _place, * FROM sorted "
                    f"WHERE rowid >= {start} AND rowid < {start + BLOCK_ROWS} ORDER BY rowid"
                ).to_arrow_table()
                keys, times = (arrow.to_numpy(arrow.single(block[name])) for name in ("_key", time))
                if start - cuts[-1] >= (_PIECE_BLOCKS - 1) * BLOCK_ROWS and keys[0] != keys[-1]:
                    cuts.append(start + int(np.argmax(keys == keys[-1])))
                for at, counts in enumerate(lookback.counts(keys, times)):
                    narrow = counts.astype(np.int32 if count < 2**31 else np.int64)
                    block = block.append_column(f"_back{at}", arrow.from_numpy(narrow))
                self._append("placed", block)
        self._connection.execute("DROP TABLE sorted")
        return [*cuts, count]

    def columns(self, rows: Array) -> list[arrow.Column]:
        """The added columns of these events, whose numbers rise. They are null where the entity is."""
        first, last = (rows[0], rows[-1]) if len(rows) else (0, -1)
        columns = []
        for table in self._results:
            query = f"FROM {table} WHERE _row BETWEEN {first} AND {last}"
            numbers, *values = map(arrow.single, self._connection.sql(query).to_arrow_table().columns)
            places = np.full(len(rows), -1)
            places[np.searchsorted(rows, arrow.to_numpy(numbers))] = np.arange(len(numbers))
            columns += [arrow.take(column, places) for column in values]
        return columns


@contextmanager
def open_database(entities: int, memory: int) -> Iterator[EventDatabase]:
    duckdb, memory = load_duckdb(), max(memory, _THREAD_BYTES)
    with scratch_folder() as folder:
        settings = {
            "memory_limit": f"{memory * 3 // 4}B",  # The rest is for reading and writing.
            "threads": min(thread_count(), memory // _THREAD_BYTES),
            "temp_directory": str(folder / "spilled"),
            **NO_EXTENSIONS,
        }
        # DuckDB takes "?" in a file's path for a URL's query. Without a file it spills, uncompressed.
        path = ":memory:" if "?" in str(folder) else str(folder / "history.db")
        try:
            with closing(duckdb.connect(path, config=settings)) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield EventDatabase(connection, entities)
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0]
            # A failed write can come wrapped in another error, and a full disk as a lack of memory.
            if re.search("IO Error|Could not write|max_temp_directory_size", str(error)):
                raise no_room(errno.EIO, cause) from None
            if isinstance(error, duckdb.OutOfMemoryException):
                raise InputError(
                    f"These events need more than {memory / 1e6:,.0f}MB. Give a larger --memory."
                ) from None
            raise
