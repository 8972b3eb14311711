"""Round numbers at which to cut a column."""

import math
from itertools import count

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._learners.cards.conditions import TIME_UNITS
from metricfit._types import Array

# There is one cut between each two of these shares of the rows. They are closest where a short list is won.
_TAIL = np.array([0.002, 0.007, 0.015, 0.03, 0.05, 0.075, *np.arange(2, 10) / 20])
_SHARES = np.concatenate([_TAIL, [0.5], 1 - _TAIL[::-1]])
_COMMON = 0.03  # A value that this share of the rows have gets a cut on each side.
_AS_GOOD = 2.0  # In log-likelihood. A cut so near the best one may take its place, if it is rounder.
_ROUNDING = 2e-7  # The most that storing a number moves it, as a share of its distance from the centre.


def log_likelihood(pos: Array, neg: Array) -> Array:
    """That of each group's labels, at the group's own share of positives."""
    rate = ((pos.clip(min=0) + 0.01) / (pos.clip(min=0) + neg.clip(min=0) + 0.02)).clip(1e-9, 1 - 1e-9)
    return pos * np.log(rate) + neg * np.log1p(-rate)


def round_cuts(encoding: Encoding, slot: int, distinct: Array, masses: Array) -> Array:
    """Rising cuts in the table's units, for these stored values with their positives, negatives and rows."""
    if len(distinct) < 2:
        return np.empty(0)
    running = masses.cumsum(axis=0)
    below, above = running[:-1], running[-1] - running[:-1]
    # Gap i lies after value i. A window is a run of gaps, given by its first and its last.
    first = np.unique(_SHARES.searchsorted(below[:, 2] / running[-1, 2]), return_index=True)[1]
    windows = list(zip(first, np.append(first[1:], len(below)) - 1))
    common = masses[:, 2] >= _COMMON * running[-1, 2]
    windows += [(gap, gap) for gap in np.flatnonzero(common[:-1] | common[1:])]
    fit = log_likelihood(*below.T[:2]) + log_likelihood(*above.T[:2])
    good = np.flatnonzero(fit >= fit.max() - _AS_GOOD)
    windows.append((good[0], good[-1]))
    values = encoding.original(slot, distinct + _ROUNDING * np.abs(distinct, dtype=float)).tolist()
    part = encoding.number_slots[slot].part
    return np.unique([_roundest_of(part, values[start], values[end + 1]) for start, end in windows])


def _roundest_of(part: str, low: float, high: float) -> float:
    """The roundest value above `low` and up to `high`, by the calendar or the clock if it is a time."""
    if part == "time" and max(abs(low), abs(high)) < 1e12:
        for unit in "YMDhm":
            moment = np.datetime64(math.floor(high), "s").astype(f"datetime64[{unit}]")
            if (seconds := int(moment.astype("datetime64[s]").astype(np.int64))) > low:
                return seconds
    for length in TIME_UNITS.values() if part == "gap" else ():
        if high // length > low // length:
            return roundest(low / length, high / length) * length
    return roundest(low, high)


def roundest(low: float, high: float) -> float:
    """The number above `low` and up to `high` that the largest of 10, 5, 1, 0.5 and so on divides."""
    if low < 0 <= high or not low < high:
        return 0.0 if low < high else high
    for power in count(math.floor(math.log10(max(abs(low), abs(high)))), -1):
        for digit in (5, 1):
            step = float(f"{digit}e{power}")
            if step < math.ulp(high):
                return high
            if (
                low
                < (value := float(f"{math.floor((low / 2 + high / 2) / step + 0.5) * digit}e{power}"))
                <= high
            ):
                return value
    raise AssertionError
