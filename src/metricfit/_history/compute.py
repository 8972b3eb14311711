"""Computing added columns in bounded memory. Events are shared out by entity, and wait on disk."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from metricfit._history.events import BLANK, LABEL, TIME, Events
from metricfit._history.times import DAY, TimeScale
from metricfit._history.windows import AddedColumn, Aggregate, Aggregator
from metricfit._io.spill import Spool
from metricfit._runtime import advance, in_order, limit_threads, thread_count
from metricfit._sampling import mixed
from metricfit._types import Array

BLOCK_ROWS = 2**16
_WORKING_COPIES = 6  # Sorting events and taking their windows needs about so many times their bytes.
_LEAST_MEMORY = 2**24


class _Shelves:
    """Things that are filed under numbers, in one temporary file. Threads may share it."""

    def __init__(self, memory: int, files: ExitStack) -> None:
        self._spool, self._places = Spool[Any](memory, files), dict[int, list[int]]()

    def put(self, shelf: int, item: Any) -> None:
        self._places.setdefault(shelf, []).append(self._spool.append(item))

    def __getitem__(self, shelf: int) -> list[Any]:
        return [self._spool[at] for at in self._places.get(shelf, ())]


class StoredEvents:
    """Events that wait for their columns, on disk if they are many."""

    def __init__(self, memory: int, files: ExitStack) -> None:
        self.blocks, self.nbytes = Spool[Events](memory // 16, files), 0

    def append(self, events: Events) -> None:
        self.blocks.append(events)
        self.nbytes += events.nbytes


@dataclass(frozen=True)
class Job:
    """Columns to take from some events."""

    columns: Sequence[AddedColumn]
    scale: TimeScale
    events: StoredEvents
    # If the events are of another table: the rows that get the columns, and there each entity's place.
    rows: StoredEvents | None = None
    places: Sequence[int] = ()
    in_days: bool = False  # Whether those events have no clock, and so count only from the next day on.
    last: float = np.inf  # The latest row's time. Later events need no sorting, since no row sees them.
    first: float | None = None  # With this, a cell is blank if its window starts any earlier,
    blanked: Collection[Aggregate] = tuple(Aggregate)  # and it is one of these.
    by_id: bool | None = None  # Unless it is None, a repeated event counts once, and no label is as 0.


class AddedCells:
    """The added columns of a table's rows."""

    def __init__(self, jobs: Iterable[Job], memory: int, files: ExitStack) -> None:
        self._memory, self._results = max(memory, _LEAST_MEMORY), _Shelves(memory // 8, files)
        self.names: list[str] = []
        for job in jobs:
            for entity in dict.fromkeys(column.entity for column in job.columns):
                self._compute(job, entity)
        self._block = lru_cache(1)(self._assembled)

    def of(self, rows: Array) -> Array:
        """The cells of some rows, whose places rise. NaN is blank."""
        blocks = np.split(rows, np.flatnonzero(np.diff(rows // BLOCK_ROWS)) + 1) if len(rows) else []
        cells = [self._block(int(at[0]) // BLOCK_ROWS).take(at % BLOCK_ROWS, axis=0) for at in blocks]
        return np.concatenate([np.empty((0, len(self.names))), *cells])

    def _assembled(self, block: int) -> Array:
        cells = np.full((BLOCK_ROWS, len(self.names)), np.nan)
        for rows, start, part in self._results[block]:
            cells[rows % BLOCK_ROWS, start : start + part.shape[1]] = part
        return cells

    def _compute(self, job: Job, entity: int) -> None:
        aggregator = Aggregator([column for column in job.columns if column.entity == entity], job.scale)
        start, sides = len(self.names), [(job.events, entity)]
        self.names += [column.name for column in aggregator.columns]
        sides += [(job.rows, job.places[entity])] if job.rows else []
        size = _WORKING_COPIES * sum(side.nbytes for side, _ in sides)
        threads = min(thread_count(), 1 + size // _LEAST_MEMORY)
        count, memory = 1 + size * threads // min(self._memory, size + 1), self._memory // threads

        def work(bucket: int) -> None:
            if blocks := buckets[-1][bucket]:
                rows = _sorted(blocks, sides[-1][1])
                events = _ready(
                    job, aggregator, _sorted(buckets[0][bucket], entity) if job.rows else rows, entity
                )
                for part, cells in _taken(job, aggregator, events, rows, sides[-1][1], memory):
                    self._results.put(int(part[0]) // BLOCK_ROWS, (part, start, cells))

        with ExitStack() as files, limit_threads(threads):
            buckets = [_shared_out(*side, job.last, count, self._memory // 4, files) for side in sides]
            for done, _ in enumerate(in_order(work, range(count))):
                advance("Computing the history", done, count)


def _taken(
    job: Job, aggregator: Aggregator, events: tuple[Array, Array], rows: Events, at: int, memory: int
) -> Iterator[tuple[Array, Array]]:
    """The places and the columns of sorted rows, in pieces that each lie in one block."""
    wanted = np.flatnonzero(rows.row >= 0)
    size = memory // (64 * len(aggregator.columns)) + 1
    for part in (rows[wanted[first : first + size]] for first in range(0, len(wanted), size)):
        times = part.times // DAY * DAY if job.in_days else part.times
        keys = np.ascontiguousarray(part.keys[:, at])
        cells = aggregator(*events, keys, part.values, aggregator.edges(times))
        for j, column in enumerate(aggregator.columns):
            if job.first is not None and column.window and column.aggregate in job.blanked:
                cells[job.scale.earliest(times, column.window, column.delay, -1) < job.first, j] = np.nan
        order = np.argsort(part.row // BLOCK_ROWS, kind="stable")
        for same in np.split(order, np.flatnonzero(np.diff(part.row[order] // BLOCK_ROWS)) + 1):
            yield part.row[same], cells.take(same, axis=0)


def _shared_out(
    events: StoredEvents, entity: int, last: float, count: int, memory: int, files: ExitStack
) -> _Shelves:
    """The events that have this entity, in buckets that each hold all the events of their entities."""
    buckets = _Shelves(memory, files)
    for block in events.blocks:
        keys = block.keys[:, entity]
        bucket = np.where(
            (keys == BLANK) | (block.times > last),
            count,
            (mixed(keys, 0) % np.uint64(count)).astype(np.int64),
        )
        order = np.argsort(bucket, kind="stable")
        for shelf, same in enumerate(np.split(order, bucket[order].searchsorted(np.arange(count) + 1))[:-1]):
            if len(same):
                buckets.put(shelf, block if len(same) == len(block) else block[same])
    return buckets


def _sorted(blocks: list[Events], entity: int) -> Events:
    if not blocks:
        return Events(np.empty((0, 0)), np.empty((0, entity + 1), np.int64), *np.empty((2, 0), np.int64))
    events = Events.join(blocks)
    blocks.clear()
    # By time, and then by a small number for the key, since NumPy sorts those by radix.
    order, ranks = (
        events.times.argsort(kind="stable"),
        np.unique(events.keys[:, entity], return_inverse=True)[1],
    )
    return events[order[ranks.astype(np.min_scalar_type(ranks.max()))[order].argsort(kind="stable")]]


def _ready(job: Job, aggregator: Aggregator, events: Events, entity: int) -> tuple[Array, Array]:
    """The keys and the values of sorted events, as the aggregator takes them."""
    if not len(events):
        width = 1 + max(TIME, *(column.value for column in aggregator.columns))
        events = replace(events, values=np.empty((0, width)))
    elif job.by_id is not None:
        kept, labels = events.counted_once(by_id=job.by_id)
        events = events[kept]
        events.values[:, LABEL] = np.nan_to_num(labels)
    for value in {column.value for column in aggregator.columns if column.aggregate is Aggregate.DISTINCT}:
        codes = events.values[:, value]
        codes[:] = np.where(np.isnan(codes), np.nan, np.unique(codes, return_inverse=True)[1])
    return np.ascontiguousarray(events.keys[:, entity]), events.values
