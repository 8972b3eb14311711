"""Whether later rows behave otherwise than earlier ones, so that shuffled rows would promise too much.

If time does not matter, nothing that is computed without it can follow it. So one rough model, which is not
told the time, gives each row a score and a residual, and those are tested along the timeline.
"""

import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.date_columns import DAY
from metricfit._features.rows import ColumnMask
from metricfit._fit.probe import Probe
from metricfit._fit.timeline import Timeline, centred_ranks
from metricfit._objectives.boosting import sigmoid
from metricfit._sampling import mixed
from metricfit._types import Array

_TESTED_ROWS, _MOST_COLUMNS, _FEWEST_OF_A_CLASS = 30_000, 50, 20
_CHANCE = 0.005  # That each of the four tests finds a change where there is none, in all its looks.
_STRETCHES = 8
_FAR = 2.0  # Encoded numbers are centred, and usually lie within about 1.
_TOP = 0.9  # A quantile of the scores.
_MOST_BLOCKS, _RARE_ROWS_IN_A_BLOCK, _FEWEST_CYCLES = 50, 10, 8


def later_rows_differ(probe: Probe, timeline: Timeline, looks: int = 1) -> bool:
    """Test the labels, the scores and the part of each column. `probe` has rows with their times."""
    rows = _events(probe.rows.masked(_clocks(timeline)).subset(np.ones(len(probe.rows), bool), _TESTED_ROWS))
    times = rows.time
    assert times is not None
    if rows.counts().min() < _FEWEST_OF_A_CLASS:
        return False
    chance = _CHANCE / looks
    if _comes_in_bursts(rows.y, times, chance, dated=timeline.dated):
        return True
    rough = probe.fits.usual(rows.subset(np.ones(len(rows), bool), probe.most_rows), probe.seed)
    scores = rough.score(rows.rows)
    residual, rank = rows.y - sigmoid(scores), centred_ranks(scores)
    if _wanders(
        np.array([rows.y, rank, scores > np.quantile(scores, _TOP), residual, residual * rank]), chance
    ):
        return True
    numbers = np.nan_to_num(rows.rows.numbers[:, :_MOST_COLUMNS]).clip(-_FAR, _FAR).T
    by_number = residual * (numbers - numbers.mean(axis=1, keepdims=True))
    return _wanders(by_number, chance) or _categories_change(rows.rows.codes, residual, times, chance)


def _events(rows: LabelledRows) -> LabelledRows:
    """The rows by time, without weights, with ties in random order. A group counts once in each stretch."""
    assert rows.time is not None
    order = np.lexsort((mixed(rows.priority.view(np.uint64), 0), rows.time))
    if rows.group is not None:
        stretch = (np.arange(len(rows)) * _STRETCHES // len(rows)).astype(np.uint64)
        lots = np.random.default_rng(0).permutation(len(rows))
        first = np.unique((mixed(rows.group[order], 0) + stretch)[lots], return_index=True)[1]
        order = order[np.sort(lots[first])]
    return replace(rows[order], weight=None)


def _clocks(timeline: Timeline) -> ColumnMask:
    """The columns that tell the time."""
    encoding = timeline.encoding
    numbers, codes = (
        [at for at, slot in enumerate(slots) if slot.calendar or slot.column == timeline.name]
        for slots in (encoding.number_slots, encoding.code_slots)
    )
    return ColumnMask((*numbers, *timeline.counters), tuple(codes))


def _wanders(series: Array, chance: float) -> bool:
    """Whether the mean of any series moves: by a step, a trend or a random walk (Nyblom 1989)."""
    away = series - series.mean(axis=1, keepdims=True)
    away = away[away.any(axis=1)]
    if not len(away):
        return False
    statistic = np.mean(away.cumsum(axis=1) ** 2, axis=1) / np.sum(away**2, axis=1)
    # It has Cramér and von Mises' distribution, whose tail past w is about exp(-w pi^2 / 2) / 3.
    return bool(statistic.max() > 2 / math.pi**2 * math.log(len(away) / 3 / chance))


def _comes_in_bursts(y: Array, times: Array, chance: float, *, dated: bool) -> bool:
    """Whether the share of positives differs between blocks of time, which are whole weeks or days."""
    count = int(np.clip(min(y.sum(), (~y).sum()) // _RARE_ROWS_IN_A_BLOCK, 2, _MOST_BLOCKS))
    edges = np.quantile(times, np.arange(1, count) / count)
    cycles = [length for length in (7 * DAY, DAY) if dated and np.ptp(times) > _FEWEST_CYCLES * length]
    if cycles:  # A weekly or daily rhythm is no change.
        edges = times[0] + np.round((edges - times[0]) / cycles[0]) * cycles[0]
    block = np.unique(edges.searchsorted(times, "right"), return_inverse=True)[1]
    statistic = np.sum(np.bincount(block, y - y.mean()) ** 2 / np.bincount(block)) / y.var()
    return _is_large(statistic, block.max(), chance)


def _categories_change(codes: Array, residual: Array, times: Array, chance: float) -> bool:
    """Whether the residuals of some category's values rise or fall with time, each value in its own way."""
    moved = (residual - residual.mean()) * centred_ranks(times)
    for column in codes.T[:_MOST_COLUMNS]:
        squares = np.bincount(column, moved**2)
        filled = squares > 0
        statistic = np.sum(np.bincount(column, moved)[filled] ** 2 / squares[filled])
        if _is_large(statistic, filled.sum(), chance / min(codes.shape[1], _MOST_COLUMNS)):
            return True
    return False


def _is_large(statistic: float, freedom: int, chance: float) -> bool:
    """Whether a chi-squared statistic is as rare as `chance`, by Wilson and Hilferty's (1931) cube root."""
    spread = 2 / (9 * max(freedom, 1))
    deviate = (np.cbrt(statistic / max(freedom, 1)) - 1 + spread) / math.sqrt(spread)
    return bool(deviate > NormalDist().inv_cdf(1 - chance))
