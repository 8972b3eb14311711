"""Binning numbers, so that each takes one byte."""

from dataclasses import dataclass

import numpy as np

from metricfit._jit import kernel
from metricfit._learners.trees.forest import Forest
from metricfit._types import Array

MISSING = 255
_BLOCK = 512
_MOST_ROWS = 200_000
_HIGHEST = np.finfo(np.float32).max


@kernel
def find_edges(ordered: Array, zeros: int, most: int, fewest_rows: int, edges: Array) -> tuple[int, int]:
    """Cut sorted numbers, and so many further `zeros`, into bins. Return their count, and the median's bin.

    A value that would fill a bin has one to itself, and the others share the rest about equally.
    """
    values, counts = np.empty(len(ordered) + 1, np.float32), np.zeros(len(ordered) + 1, np.int64)
    distinct = total = at = 0
    while zeros or (at < len(ordered) and ordered[at] == ordered[at]):
        if zeros and not (at < len(ordered) and ordered[at] < 0):
            value, count, zeros = np.float32(0), zeros, 0
        else:
            value, count, at = ordered[at], 1, at + 1
        distinct += distinct == 0 or value != values[distinct - 1]
        values[distinct - 1] = value
        counts[distinct - 1] += count
        total += count
    full = max(total / most if distinct > most else 0, fewest_rows)
    rows_left, bins_left = total, most
    for k in range(distinct):
        if counts[k] >= full:
            rows_left, bins_left = rows_left - counts[k], bins_left - 1
    edges[:] = _HIGHEST
    bins = held = passed = median = 0
    for k in range(distinct - 1):
        held, passed = held + counts[k], passed + counts[k]
        enough = distinct <= most or held * bins_left >= rows_left or max(counts[k], counts[k + 1]) >= full
        if enough and held >= fewest_rows and bins < most - 1:
            middle = np.float32(values[k] / 2 + values[k + 1] / 2)
            edges[bins] = middle if middle < values[k + 1] else values[k]
            if counts[k] < full:
                rows_left, bins_left = rows_left - held, bins_left - 1
            bins, held, median = bins + 1, 0, median + (2 * passed < total)
    return bins + (distinct > 0), median


@kernel
def bins_of(values: Array, edges: Array, count: int) -> Array:
    """Each value's bin, of the first `count`. A block takes each step of the search together."""
    bins, below = np.empty(len(values), np.uint8), np.empty(_BLOCK, np.uint32)
    for first in range(0, len(values), _BLOCK):
        block, out = values[first : first + _BLOCK], bins[first : first + _BLOCK]
        below[:] = 0
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            if step < count:
                for i in range(len(block)):
                    below[i] += np.uint32(step) * (edges[np.uint32(below[i] + step - 1)] < block[i])
        for i in range(len(block)):
            out[i] = below[i] if block[i] == block[i] else MISSING
    return bins


@kernel
def _find_bins(numbers: Array, edges: Array, out: Array) -> None:
    for first in range(0, len(numbers), _BLOCK):
        for j in range(numbers.shape[1]):
            bins = bins_of(numbers[first : first + _BLOCK, j].copy(), edges[j], MISSING)
            for i in range(len(bins)):
                out[first + i, j] = bins[i]


@dataclass(frozen=True)
class Bins:
    """The bins of the rows on disk. Bin b holds the values above edge b − 1, up to edge b."""

    edges: Array  # Shaped (columns, 256), as is the next.
    levels: Array  # A value from each bin, to stand for it.

    @classmethod
    def learn(cls, numbers: Array) -> "Bins":
        """A bin for each value, or where there are too many, bins of about equally many rows."""
        edges = np.full((numbers.shape[1], MISSING + 1), _HIGHEST, np.float32)
        levels = np.zeros_like(edges)
        for j, column in enumerate(numbers[:: 1 + len(numbers) // _MOST_ROWS].T):
            known = np.sort(column[~np.isnan(column)].astype(np.float32))
            if find_edges(known, 0, MISSING, 1, edges[j])[0]:
                levels[j] = known[np.searchsorted(known, edges[j], side="right") - 1]
        levels[:, MISSING] = np.nan
        return cls(edges, levels)

    def of(self, numbers: Array) -> Array:
        out = np.empty(numbers.shape, np.uint8)
        _find_bins(np.ascontiguousarray(numbers), self.edges, out)
        return out

    def values(self, bins: Array) -> Array:
        return self.levels[np.arange(bins.shape[1], dtype=np.uint32), bins]

    def snap_thresholds(self, forest: Forest) -> Forest:
        """Move each threshold to the edge of a bin, so that a raw row scores as its `values` do."""
        trees = forest.trees
        threshold = trees.threshold.copy()
        for j in np.unique(trees.column[trees.column < len(self.edges)]):
            splits = trees.column == j
            passed = np.searchsorted(self.levels[j, :MISSING], threshold[splits], side="right")
            threshold[splits] = np.where(passed > 0, self.edges[j, passed - 1], -_HIGHEST)
        return Forest(trees._replace(threshold=threshold), forest.offset)


@dataclass(frozen=True)
class BinnedMatrix:
    """Numbers, then category codes. It gives float32 a few rows at a time."""

    bins: Bins
    numbers: Array
    codes: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), self.numbers.shape[1] + self.codes.shape[1]

    def __getitem__(self, rows: slice) -> Array:
        return np.hstack([self.bins.values(self.numbers[rows]), self.codes[rows]], dtype=np.float32)
