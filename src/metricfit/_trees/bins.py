"""Numbers as one byte each, and trees that cannot tell a number from its bin."""

from dataclasses import dataclass

import numpy as np

from metricfit._jit import kernel
from metricfit._trees.forest import Forest
from metricfit._types import Array

_MISSING = 255
_MOST_ROWS = 200_000
_HIGHEST = np.finfo(np.float32).max


@kernel
def _find_bins(numbers: Array, edges: Array, out: Array) -> None:
    for i in range(numbers.shape[0]):
        for j in range(numbers.shape[1]):
            value, below = numbers[i, j], np.uint64(0)
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                below += np.uint64(step) * np.uint64(edges[j, below + np.uint64(step - 1)] < value)
            out[i, j] = below if value == value else _MISSING


@dataclass(frozen=True)
class Bins:
    """Both arrays are shaped (columns, 256). Bin b holds the values above edge b − 1, up to edge b."""

    edges: Array
    levels: Array  # A value from each bin, to stand for it.

    @classmethod
    def learn(cls, numbers: Array) -> "Bins":
        """A bin for each value, or where there are too many, bins of about equally many rows."""
        edges = np.full((numbers.shape[1], _MISSING + 1), _HIGHEST, np.float32)
        levels = np.zeros_like(edges)
        for j, column in enumerate(numbers[:: 1 + len(numbers) // _MOST_ROWS].T):
            known = np.sort(column[~np.isnan(column)])
            tops = values = np.unique(known)
            if len(values) > _MISSING:
                tops = np.unique(known[np.arange(1, _MISSING + 1) * len(known) // _MISSING - 1])
            if len(tops):
                above = values[np.searchsorted(values, tops[:-1], side="right")]
                middles = tops[:-1] / 2 + above / 2
                edges[j, : len(above)] = np.where(middles < above, middles, tops[:-1])
                levels[j] = np.pad(tops, (0, _MISSING + 1 - len(tops)), mode="edge")
        levels[:, _MISSING] = np.nan
        return cls(edges, levels)

    def of(self, numbers: Array) -> Array:
        out = np.empty(numbers.shape, np.uint8)
        _find_bins(np.ascontiguousarray(numbers), self.edges, out)
        return out

    def values(self, bins: Array) -> Array:
        return self.levels[np.arange(bins.shape[1], dtype=np.uint32), bins]

    def settled(self, forest: Forest) -> Forest:
        """Trees that were grown on `values`, with each threshold moved to the edge of a bin."""
        trees = forest.trees
        threshold = trees.threshold.copy()
        for j in np.unique(trees.column[trees.column < len(self.edges)]):
            own = trees.column == j
            passed = np.searchsorted(self.levels[j, :_MISSING], threshold[own], side="right")
            threshold[own] = np.where(passed > 0, self.edges[j, passed - 1], -_HIGHEST)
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
