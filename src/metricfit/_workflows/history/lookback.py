"""Finding the edges of windows as counts of rows.

DuckDB finds the edges of a RANGE frame by searching its pages anew for each row and each function. For an
entity with very many events, that takes many times as long as all else.
"""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from metricfit._execution.spill import Spool
from metricfit._types import Array


class Lookback:
    """Takes events in blocks, sorted by entity and then by time."""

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
        found = []
        for length in self._lengths:
            edges = floors + np.searchsorted(distinct, distinct - length)[ranks]
            found.append(places - np.searchsorted(order, edges))
            found[-1][:going_on] += self._in_earlier_blocks(times[:going_on] - length)
        self._keep_tail(keys[-1].item(), times[runs == runs[-1]])
        return found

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
