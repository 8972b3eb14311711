"""What an added column is, and the kernel that takes it over each row's window. Batches and live use both."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from metricfit._history.times import MICROSECONDS, Ticks, TimeScale, Window
from metricfit._jit import kernel
from metricfit._saved import Count
from metricfit._types import Array


class Aggregate(str, Enum):
    COUNT = "count"
    SINCE_LAST = "since last"
    SINCE_FIRST = "since first"
    DISTINCT = "distinct"
    SUM = "sum"
    MEAN = "mean"
    RATIO = "ratio"  # The row's own value, over the mean of the absolute ones.


_COUNT, _SINCE_LAST, _SINCE_FIRST, _DISTINCT, _SUM, _MEAN, _RATIO = range(len(Aggregate))
_LARGEST = float(np.finfo(np.float32).max)
_SWAMPED = 1e-9  # A sum that falls to this share of its peak is taken again, free of what has left it.


@dataclass(frozen=True)
class AddedColumn:
    """An aggregate of an entity's events that are older than `delay`, and within the `window` before that."""

    name: str
    entity: Count  # Its place among the table's entities.
    aggregate: Aggregate
    window: Window | None  # None has no limit.
    value: Count = 0  # The column of `Events.values` that it takes.
    delay: Ticks = 0.0


class Aggregator:
    """Takes some columns of one entity."""

    def __init__(self, columns: Sequence[AddedColumn], scale: TimeScale) -> None:
        self.columns, self._scale = columns, scale
        ends = [((c.window, c.delay), (Window(0), c.delay)) for c in columns]
        self._edges = list(dict.fromkeys(edge for pair in ends for edge in pair))
        steps = [
            [list(Aggregate).index(column.aggregate), column.value, *map(self._edges.index, pair)]
            for column, pair in zip(columns, ends)
        ]
        self._steps = np.array(steps, np.int64).reshape(-1, 4)

    def edges(self, times: Any) -> Array:
        """For an array of times or for one, where each window starts and ends. Shaped (edges, rows)."""
        each = [times - np.inf if w is None else self._scale.earliest(times, w, d) for w, d in self._edges]
        return np.array(each, float).reshape(len(each), -1)

    def __call__(self, keys: Array, events: Array, row_keys: Array, rows: Array, edges: Array) -> Array:
        """The columns of `rows`, with NaN for a blank. Both sides are sorted by key and then by time.

        `events` and `rows` are as `Events.values`, but a code in `events` must be below their number.
        """
        out, unit = np.empty((len(rows), len(self._steps))), float(MICROSECONDS if self._scale.dated else 1)
        _aggregate(keys, events, row_keys, rows, edges, self._steps, unit, out)
        return out


@kernel
def _aggregate(
    keys: Array,
    events: Array,
    row_keys: Array,
    rows: Array,
    edges: Array,
    steps: Array,
    unit: float,
    out: Array,
) -> None:
    places = np.empty(edges.shape, np.int64)  # Of the entity's first event at or after each edge.
    for edge in range(len(edges)):
        at = 0
        for i in range(len(rows)):
            key, time = row_keys[i], edges[edge, i]
            while at < len(keys) and (keys[at] < key or (keys[at] == key and events[at, 0] < time)):
                at += 1
            while at and keys[at - 1] == key and events[at - 1, 0] >= time:  # Months can step back.
                at -= 1
            places[edge, i] = at
    for j in range(len(steps)):
        kind, value, starts, ends = steps[j, 0], steps[j, 1], places[steps[j, 2]], places[steps[j, 3]]
        if kind == _DISTINCT:
            _count_distinct(events[:, value], starts, ends, out[:, j])
        elif kind > _DISTINCT:
            _add_up(kind, events[:, value], rows[:, value if kind == _RATIO else 0], starts, ends, out[:, j])
        for i in range(len(rows) if kind < _DISTINCT else 0):
            if kind == _COUNT:
                out[i, j] = max(ends[i] - starts[i], 0)
            elif ends[i] > starts[i]:
                out[i, j] = (rows[i, 0] - events[ends[i] - 1 if kind == _SINCE_LAST else starts[i], 0]) / unit
            else:
                out[i, j] = np.nan


@kernel(inline=True)
def _count_distinct(codes: Array, starts: Array, ends: Array, out: Array) -> None:
    held, distinct, start, end = np.zeros(len(codes), np.int64), 0, 0, 0
    for i in range(len(out)):
        moves = (end, ends[i], 1), (ends[i], end, -1), (starts[i], start, 1), (start, starts[i], -1)
        for first, last, change in moves:
            for at in range(first, last):
                if codes[at] == codes[at]:
                    code = int(codes[at])
                    distinct += (held[code] + change > 0) - (held[code] > 0)
                    held[code] += change
        start, end, out[i] = starts[i], ends[i], distinct


@kernel(inline=True)
def _add_up(kind: int, cells: Array, own: Array, starts: Array, ends: Array, out: Array) -> None:
    """Slide a compensated sum along (Knuth's two-sum), and round to single precision.

    So a result does not depend on which events came before its window.
    """
    start = end = known = 0
    total = error = size = peak = 0.0
    for i in range(len(out)):
        for attempt in range(2):
            if attempt or starts[i] >= end or starts[i] < start or ends[i] < end:
                start = end = starts[i]
                known, total, error, size, peak = 0, 0.0, 0.0, 0.0, 0.0
            for first, last, change in ((end, ends[i], 1), (start, starts[i], -1)):
                for at in range(first, last):
                    if cells[at] == cells[at]:
                        term = change * (abs(cells[at]) if kind == _RATIO else cells[at])
                        joined = total + term
                        part = joined - total
                        error += (total - (joined - part)) + (term - part)
                        total, known, size = joined, known + change, size + change * abs(term)
                        peak = max(peak, size)
            start, end = starts[i], max(ends[i], starts[i])
            if _SWAMPED * peak <= size < np.inf:
                break
        result = total + error
        if kind != _SUM:
            result = result / known if known else np.nan
        if kind == _RATIO:
            result = own[i] / result if result > 0 else np.nan
        out[i] = np.float32(result) if abs(result) <= _LARGEST else np.nan
