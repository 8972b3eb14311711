"""Bringing numbers to one scale, so that a stray huge value cannot rule a linear model."""

import math
from dataclasses import dataclass

import numpy as np

from metricfit._features.encoding import LARGEST
from metricfit._jit import kernel
from metricfit._sampling import evenly
from metricfit._saved import saved_array
from metricfit._types import Array, State

_ROWS, _CELLS = 20_000, 4_000_000
_FIELDS = ("shift", "factor", "low", "high")


@kernel
def _scale(numbers: Array, shift: Array, factor: Array, low: Array, high: Array, out: Array) -> None:
    width = numbers.shape[1]
    for i in range(numbers.shape[0]):
        inside = 0
        for j in range(width):
            z = (numbers[i, j] - shift[j]) * factor[j]
            inside += (z >= low[j]) & (z <= high[j])
            out[i, j] = z
        if inside == width:
            continue
        for j in range(width):
            wide = (np.float64(numbers[i, j]) - shift[j]) * factor[j]
            if wide > high[j]:
                out[i, j] = high[j] + math.log1p(math.log1p(wide - high[j]))
            elif wide < low[j]:
                out[i, j] = low[j] - math.log1p(math.log1p(low[j] - wide))
            elif wide != wide:
                out[i, j] = 0.0


def thinned(numbers: Array) -> Array:
    """Evenly spaced rows: enough to judge each column's distribution."""
    enough = min(_ROWS, max(_CELLS // max(numbers.shape[1], 1), 500))
    return numbers[evenly(numbers, enough)]


@dataclass
class Scaling:
    """z = (value - shift) * factor, compressed by log(1 + log(1 + excess)) outside [low, high].

    Compressing keeps the order of values, which clipping would lose. A missing value becomes 0,
    the median.
    """

    shift: Array
    factor: Array
    low: Array
    high: Array

    @classmethod
    def learn(cls, numbers: Array) -> "Scaling":
        settings = [_column_scaling(column) for column in thinned(numbers).T]
        return cls(*np.array(settings, np.float32).reshape(-1, 4).T.copy())

    def write(self, numbers: Array, out: Array) -> None:
        """Scale `numbers` into the first columns of `out`."""
        _scale(numbers, self.shift, self.factor, self.low, self.high, out)

    def __call__(self, numbers: Array) -> Array:
        out = np.empty(numbers.shape, np.float32)
        self.write(np.ascontiguousarray(numbers), out)
        return out

    def overshoot(self, extremes: Array) -> Array:
        """How far each of the (2, p) lowest and highest values lies outside, in widths of the range."""
        z = (extremes.astype(float) - self.shift) * self.factor
        return np.nan_to_num([self.low - z[0], z[1] - self.high], neginf=0.0) / (self.high - self.low)

    def misled(self, better: "Scaling", numbers: Array, extremes: Array) -> Array:
        """The columns that this scaling distorts, judged by one learned from `numbers`, a fair sample."""
        numbers = thinned(numbers)
        ours, theirs = (z - z.mean(axis=0, dtype=float) for z in (self(numbers), better(numbers)))
        ours_size, theirs_size = np.linalg.norm(ours, axis=0), np.linalg.norm(theirs, axis=0)
        distorted = (ours * theirs).sum(axis=0) < 0.99 * ours_size * theirs_size
        # A column that was constant has no range, so nothing compressed its outliers.
        exposed = (self.high >= LARGEST) & (better.overshoot(extremes).max(axis=0) > 10)
        return np.flatnonzero(distorted | exposed)

    def to_state(self) -> State:
        return {name: getattr(self, name) for name in _FIELDS}

    @classmethod
    def from_state(cls, state: State, width: int) -> "Scaling":
        return cls(*(saved_array(state[name], np.float32, width, largest=1e19) for name in _FIELDS))


def _column_scaling(column: Array) -> tuple[float, float, float, float]:
    known = np.sort(column[~np.isnan(column)]).astype(float)
    median = known[len(known) // 2] if len(known) else 0.0
    low, high = _edge(known[known < median], median), _edge(known[known > median][::-1], median)
    span = high - low
    if span < 1 / LARGEST:
        return median, 1.0, -2 * LARGEST, 2 * LARGEST
    # A column of two values is an indicator: its step is the unit, however rare it is.
    indicator = not ((known > low) & (known < high)).any()
    scale = span if indicator else max(known.clip(low, high).std(), span / 10)
    return median, 1 / scale, (low - span - median) / scale, (high + span - median) / scale


def _edge(tail: Array, median: float) -> float:
    """The end of one side of a column, given from the outside in, without its few farthest values."""
    return float(tail[len(tail) // 250 + min(len(tail) // 10, 3)]) if len(tail) else median
