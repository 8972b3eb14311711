"""The recent events of a live model: a log in SQLite, and from it each entity's events in memory."""

import os
import sqlite3
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any

import numpy as np

from metricfit._errors import InputError
from metricfit._files import PathLike
from metricfit._history.events import AMOUNT, BLANK, LABEL, TIME, Events
from metricfit._history.recipe import EventSource
from metricfit._history.windows import Aggregator
from metricfit._types import Array

_APPLICATION, _FORMAT_VERSION = 0x6D666974, 1
_GRACE = 0.25  # Of the reach of the windows. An event may come so much too late.
# The clock is the earliest time of so many events in a row, so that a few wrong dates cannot move it.
_CLOCK_EVENTS = 128
_WAIT_SECONDS = 30
_NUMBER, _KEYS = AMOUNT + 1, AMOUNT + 2  # A stored event's values are followed by its number and its keys.


class EventStore:
    """Holds the events that the windows can still reach. Threads and processes may share its file.

    Every change goes to the log, and memory follows the log. A new label is its event's row written anew.
    """

    def __init__(self, source: EventSource, path: PathLike | None) -> None:
        self._source, self.name = source, "the past" if path is None else os.fspath(path)
        entities = range(source.format.entities)
        self._aggregators = [
            Aggregator([c for c in source.columns if c.entity == at], source.format.scale) for at in entities
        ]
        self._by_key = [OrderedDict[float, Array]() for _ in entities]  # The least recently changed first.
        self._keys = ", ".join(f"key{at}" for at in entities)
        self._columns = f"time, label, amount, coalesce(first, change), {self._keys}"
        self._change, self._recent, self._lock = 0, list[float](), Lock()
        self.start = -np.inf  # No earlier event is kept.
        try:
            if path is not None:
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            self._log = sqlite3.connect(
                path or "", _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare()
            except BaseException:
                self._log.close()
                raise
        except (OSError, sqlite3.DatabaseError) as error:
            raise InputError(f"{self.name}: cannot be opened as a live model's state ({error}).") from None

    def _prepare(self) -> None:
        run, format = self._log.execute, self._source.format
        roles = format.schema.roles
        layout = repr(
            (
                format.entity_names,
                format.schema.numbers,
                format.id,
                roles.target,
                roles.positive,
                format.scale.dated,
            )
        )
        run("BEGIN IMMEDIATE")
        if not run("SELECT 1 FROM sqlite_master").fetchone():
            run(f"PRAGMA application_id = {_APPLICATION}")
            run(f"PRAGMA user_version = {_FORMAT_VERSION}")
            run("CREATE TABLE about (layout, start)")
            run("INSERT INTO about VALUES (?, NULL)", [layout])
            run(
                "CREATE TABLE events (change INTEGER PRIMARY KEY, first, id, "
                f"time, label, amount, {self._keys})"
            )
        if run("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise InputError(f"{self.name}: this database is not a live model's state. Choose another name.")
        if run("PRAGMA user_version").fetchone()[0] > _FORMAT_VERSION:
            raise InputError(
                f"{self.name}: a later release of metricfit wrote this state. Upgrade to open it."
            )
        if run("SELECT layout FROM about").fetchone()[0] != layout:
            raise InputError(
                f"{self.name}: this state is of a model with other entities, ID, amount or target. "
                "Give this model a new one."
            )
        run("COMMIT")
        with suppress(sqlite3.OperationalError):  # Another process is doing the same.
            run("PRAGMA journal_mode = WAL")
        run("PRAGMA synchronous = NORMAL")
        run("PRAGMA cache_size = -65536")  # In KB.

    def close(self) -> None:
        with self._lock:
            self._log.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the store, with memory up to date. What is changed inside is kept whole, or not at all."""
        with self._lock:
            self._log.execute("BEGIN IMMEDIATE")
            try:
                self._follow()
                yield
                self._log.execute("COMMIT")
            except BaseException:
                self._log.rollback()
                raise

    def __len__(self) -> int:
        return int(self._log.execute("SELECT count(*) FROM events").fetchone()[0])

    def _follow(self) -> None:
        """Take into memory what has been logged since the last time, and let go of what has expired."""
        start, change = self._log.execute(
            "SELECT start, (SELECT max(change) FROM events) FROM about"
        ).fetchone()
        if start is not None and start > self.start:
            self.start = start
            for by_key in self._by_key:
                while by_key and next(iter(by_key.values()))[-1, TIME] < start:
                    by_key.popitem(last=False)
        if (change or 0) <= self._change:
            return
        rows = self._selected(self._columns, f"change > {self._change}")
        for at, by_key in enumerate(self._by_key):
            for key, new in _by_entity(rows[:, _KEYS + at], rows[:, :_KEYS]):
                by_key[key] = new if (held := by_key.pop(key, None)) is None else self._joined(held, new)
        self._change = change

    def _selected(self, columns: str, where: str) -> Array:
        cursor = self._log.execute(f"SELECT {columns} FROM events WHERE {where}")
        blocks = [np.array(rows, float) for rows in iter(lambda: cursor.fetchmany(2**14), [])]
        return (
            blocks[0]
            if len(blocks) == 1
            else np.concatenate([np.empty((0, _KEYS + len(self._by_key))), *blocks])
        )

    def _joined(self, held: Array, new: Array) -> Array:
        """An entity's events in order of time, with the new ones in place of their earlier versions."""
        if new[0, TIME] > held[-1, TIME]:
            return np.concatenate([held[held[:, TIME].searchsorted(self.start) :], new])
        both = np.concatenate([held[~np.isin(held[:, _NUMBER], new[:, _NUMBER])], new])
        return both[both[:, TIME].argsort(kind="stable")]

    def recorded(self, id: int) -> list[float] | None:
        """The event of this ID, as `add` takes one."""
        found = self._log.execute(
            f"SELECT time, label, amount, {self._keys} FROM events WHERE id = ?", [id]
        ).fetchone()
        return found and [np.nan if cell is None else cell for cell in found]

    def columns(self, event: list[float]) -> list[float]:
        """The history columns of an event: its time, label, amount and keys."""
        row, cells = np.array([event[:_NUMBER]]), list[float]()
        edges = self._aggregators[0].edges(event[TIME])  # Every entity has the same windows.
        for aggregator, by_key, key in zip(self._aggregators, self._by_key, event[_NUMBER:]):
            held = by_key.get(key, _NO_EVENTS)
            taken = aggregator(np.zeros(len(held), np.int64), held, _NO_KEY, row, edges)[0].tolist()
            cells += [np.nan] * len(taken) if key == BLANK else taken
        return cells

    def add(self, id: int, event: list[float]) -> None:
        """Log an event, and now and then drop those that have expired."""
        self._insert([[id or None, *event]])
        self._recent.append(event[TIME])
        if len(self._recent) >= _CLOCK_EVENTS:
            self._expire(min(self._recent))
            self._recent = []

    def _insert(self, rows: Any) -> None:
        marks = ", ".join("?" * (_KEYS + len(self._by_key)))
        self._log.executemany(
            f"INSERT INTO events (id, time, label, amount, {self._keys}) VALUES ({marks})", rows
        )

    def _start_at(self, clock: float) -> float:
        return clock - (1 + _GRACE) * (self._source.window.ticks + self._source.delay)

    def _expire(self, clock: float) -> None:
        if (start := self._start_at(clock)) > self.start:
            self._log.execute("UPDATE about SET start = ?", [start])
            # The latest change stays, as it is no earlier than the clock. So no number is used twice.
            self._log.execute("DELETE FROM events WHERE time < ?", [start])

    def relabel(self, column: str, value: int, label: float) -> bool:
        """Give a label to the events of an "id", or to one "change". Say whether there was any."""
        changes = self._log.execute(f"SELECT change FROM events WHERE {column} = ?", [value]).fetchall()
        self._log.executemany(
            f"INSERT INTO events SELECT NULL, coalesce(first, change), id, time, {label:.0f}, amount, "
            f"{self._keys} FROM events WHERE change = ?",
            changes,
        )
        self._log.executemany("DELETE FROM events WHERE change = ?", changes)
        return bool(changes)

    @property
    def clock(self) -> float:
        """The time of the latest event that is no stray."""
        latest = self._log.execute(
            "SELECT time FROM events ORDER BY time DESC LIMIT ?", [_CLOCK_EVENTS]
        ).fetchall()
        times = np.array(latest).ravel()
        return float(times[times <= times[-1] + self._source.window.ticks].max())

    def times(self) -> Array:
        return np.array(self._log.execute("SELECT time FROM events").fetchall(), float).ravel()

    def merge(self, blocks: Iterable[Events], *, by_id: bool) -> None:
        """Log the events of a table that are new here, and any new positive label of one that is not."""
        latest = [np.sort(block.times)[-_CLOCK_EVENTS:] for block in blocks]
        start = self._start_at(float(np.sort(np.concatenate([self.times(), *latest]))[-_CLOCK_EVENTS:][0]))
        rows = self._selected(f"time, label, amount, change, {self._keys}", "1 ORDER BY change")
        ids = np.array(
            self._log.execute("SELECT coalesce(id, 0) FROM events ORDER BY change").fetchall(), np.int64
        )
        logged = Events(
            rows[:, :_NUMBER],
            rows[:, _KEYS:].astype(np.int64),
            rows[:, _NUMBER].astype(np.int64),
            ids.ravel(),
        )
        events = Events.join([logged, *(_with_amounts(block[block.times >= start]) for block in blocks)])
        kept, labels = events.counted_once(by_id=by_id)
        events, labels = events[kept], np.nan_to_num(labels)
        for change in events.row[(events.row >= 0) & (labels > events.values[:, LABEL])].tolist():
            self.relabel("change", change, 1)
        events.values[:, LABEL] = labels
        new = events[events.row < 0]
        for part in (new[first : first + 2**14] for first in range(0, len(new), 2**14)):
            self._insert(
                zip([id or None for id in part.ids.tolist()], *part.values.T.tolist(), *part.keys.T.tolist())
            )
        self._log.execute("UPDATE about SET start = ?", [start])
        self._log.execute("CREATE INDEX IF NOT EXISTS by_id ON events (id)")
        self._log.execute("CREATE INDEX IF NOT EXISTS by_time ON events (time)")
        self.start = start


_NO_EVENTS, _NO_KEY = np.empty((0, _KEYS)), np.zeros(1, np.int64)


def _with_amounts(events: Events) -> Events:
    values = np.full((len(events), _NUMBER), np.nan)
    values[:, : events.values.shape[1]] = events.values
    return Events(values, events.keys, events.row, events.ids)


def _by_entity(keys: Array, rows: Array) -> Iterator[tuple[float, Array]]:
    """Each entity's rows in order of time. The entity whose last row is earliest comes first."""
    if len(keys) == 1:
        yield from [(keys.item(), rows.copy())] * (keys.item() != BLANK)
        return
    order = np.lexsort((rows[:, TIME], keys))
    order = order[keys[order] != BLANK]
    runs = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []
    for run in sorted(runs, key=lambda run: rows[run[-1], TIME]):
        yield keys[run[0]].item(), rows[run]
