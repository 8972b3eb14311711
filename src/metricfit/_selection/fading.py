"""Whether a value's recent labels foretell its next ones better than all its labels do."""

import math

import numpy as np

from metricfit._features.statistics import SMOOTHING
from metricfit._types import Array

_PERIODS, _AHEAD = 32, 6  # Each period is foretold from those that ended up to `_AHEAD` before it.
_HALF_LIVES = (1 / 2, 1 / 4, 1 / 8, 1 / 16)  # As shares of the span of time.
_CLEAR, _LEAST_GAIN = 4.0, 0.001  # In standard errors, and as a share of the labels' variance.


def half_life(cells: Array, y: Array, time: Array, delay: float) -> float:
    """The time in which a label should lose half its weight in its value's statistics. It may be infinite."""
    start, end = np.quantile(time, [0.005, 0.995])
    if end <= start:
        return math.inf
    period = ((time - start) / (end - start) * _PERIODS).clip(0, _PERIODS - 1).astype(int)
    member = np.unique(cells, return_inverse=True)[1]
    # A change in the share of positives of all rows is no fading.
    away = y - (np.bincount(period, y) / np.maximum(np.bincount(period), 1))[period]
    by_period = np.zeros((_PERIODS, 2, count := member.max() + 1), np.float32)
    for at in range(_PERIODS):
        own = period == at
        by_period[at] = np.bincount(member[own], minlength=count), np.bincount(member[own], away[own], count)
    lag = 1 + int(min(delay / (end - start), 1) * _PERIODS)
    lasting = _gains(by_period, 1.0, lag)
    leads = [_gains(by_period, 0.5 ** (1 / (share * _PERIODS)), lag) - lasting for share in _HALF_LIVES]
    best = int(np.argmax([lead.sum() for lead in leads]))
    needed = max(_CLEAR * float(np.linalg.norm(leads[best])), _LEAST_GAIN * float(away @ away))
    return float(_HALF_LIVES[best] * (end - start)) if leads[best].sum() > needed else math.inf


def _gains(by_period: Array, kept: float, lag: int) -> Array:
    """For each value, the squared error that its statistics take from its later rows."""
    past, products, squares = np.zeros(by_period.shape[1:]), *np.zeros((2, by_period.shape[2]))
    for period in range(_PERIODS - lag):
        past = kept * past + by_period[period]
        excess = past[1] / (past[0] + SMOOTHING)
        rows, sums = by_period[period + lag : period + lag + _AHEAD].sum(axis=0) / _AHEAD
        products += excess * sums
        squares += excess**2 * rows
    # Fading also shrinks the statistics, which trees would undo. So each gets its best factor.
    factor = max(products.sum(), 0.0) / max(squares.sum(), 1e-300)
    return 2 * factor * products - factor**2 * squares
