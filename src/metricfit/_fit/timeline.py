"""The order in time: the column that gives it, and windows along it."""

import re
from dataclasses import dataclass

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.date_columns import DAY
from metricfit._features.encoding import Encoding
from metricfit._features.rows import FIRST_CODE, Rows
from metricfit._io.rules import BIRTH_NAME, RECENT_SECONDS
from metricfit._options import Delay
from metricfit._sampling import Reach, Split, evenly
from metricfit._types import Array

FEWEST_WINDOWS = 3
_YEARS = 1950, 2100
_LIFETIME = 25 * 365 * DAY  # Dates spread over longer describe the rows, and do not order them.
_TENURE_NAME = re.compile(r"(?i)join|sign.?up|regist|enrol|hire|since|first|last|latest|prev|expir")
_FILLED = 0.95  # The share of the rows that must have a time.
_SORTED, _COUNTING = 0.9, 0.95  # Rank correlations: of a time with the rows, and of a number with the time.
_MOVING = 0.5  # A date moves with the timeline if their ranks correlate by more than this.
_LEAST_TESTED = 0.2
_MOST_NUMBERS = 500  # Past this many, none is examined for counting time.


@dataclass(frozen=True)
class Timeline:
    """The column along which the rows came."""

    name: str
    dated: bool
    delay: float  # How long after its time a row's label is known.
    counters: list[int]  # The plain numbers that rise with the time.
    clocks: list[int]  # Those, and the absolute times of the dates that move with it.
    encoding: Encoding
    slot: int | None = None  # The encoded number that holds it, unless --time named it.
    earliest: float = 0.0
    # Whether it says when a customer joined or last came. In rows of no order that is not their time.
    is_tenure: bool = False
    complete_from: float = -np.inf  # Earlier rows lack some of their history.

    def tested_share(self, rows: LabelledRows) -> float:
        """The share of the rows that a backtest scores: half of those after a complete history."""
        late = np.average(self.times(rows) >= self.complete_from + self.delay, weights=rows.weight)
        return max(float(late) / 2, _LEAST_TESTED)

    def times(self, rows: LabelledRows) -> Array:
        """The time of each row. One that has none counts as the earliest, so that it is never held out."""
        if self.slot is None:
            assert rows.time is not None
            return rows.time
        return np.nan_to_num(
            self.encoding.original(self.slot, rows.rows.numbers[:, self.slot]), nan=self.earliest
        )

    def postponed(self, rows: Rows, wait: Array) -> Rows:
        """The rows as if each came so much later, by their times and months. Counters stop at their end."""
        later = rows.copy()
        for at in self.clocks:
            slot = self.encoding.number_slots[at]
            if not (self.dated and slot.calendar):
                later.numbers[:, at] = np.fmax.reduce(rows.numbers[:, at])
                continue
            later.numbers[:, at] += wait * self.encoding.unit[at]
            seconds = self.encoding.original(at, later.numbers[:, at])
            known = np.abs(seconds) < 1e15
            months = seconds[known].astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
            later.codes[known, self.encoding.slot(slot.column, "month")] = months % 12 + FIRST_CODE
        return later


def find_timeline(encoding: Encoding, rows: LabelledRows, delay: Delay) -> Timeline | None:
    """The column of --time; or a date, year or Unix time that sorts the rows; or the briefest date."""
    schema, numbers = encoding.schema, rows.rows.numbers
    if (name := schema.roles.time) is not None:
        assert rows.time is not None
        dated, counters = name in schema.plan.dates, _counters(encoding, numbers, rows.time)
        clocks = _moving_dates(encoding, numbers, rows.time) + counters
        return Timeline(name, dated, delay.along(name, dated), counters, clocks, encoding)
    places = {name: encoding.slot(name, "time") for name in encoding.names("dates")}
    places |= {
        name: at for at, name in enumerate(encoding.names("numbers")) if _may_be_time(encoding.centre[at])
    }
    candidates = []
    for name, at in places.items():
        times, dated = encoding.original(at, numbers[:, at]), name in encoding.names("dates")
        known = times[~np.isnan(times)]
        if len(known) < _FILLED * len(times) or not np.ptp(known) or BIRTH_NAME.search(name):
            continue
        whole = (known == known.round()).all()
        if not dated and not (whole and _may_be_time(known.min()) and _may_be_time(known.max())):
            continue
        span = float(np.ptp(np.quantile(known, [0.01, 0.99])))
        in_order = abs(rank_correlation(times, np.arange(len(rows)))) > _SORTED
        if in_order or (span < _LIFETIME if dated else re.fullmatch(r"(?i)\W*(?:year|yr)\W*", name)):
            is_tenure = not in_order and bool(_TENURE_NAME.search(name))
            candidates.append(((not in_order, is_tenure, not dated, span), name, times, dated, in_order))
    if not candidates:
        return None
    (_, is_tenure, *_), name, times, dated, in_order = min(candidates, key=lambda candidate: candidate[0])
    # A year in shuffled rows may be that of a car, and no time at all.
    counters = _counters(encoding, numbers, times) if dated or in_order else []
    clocks = _moving_dates(encoding, numbers, times) + counters
    return Timeline(name, dated, 0.0, counters, clocks, encoding, places[name], np.nanmin(times), is_tenure)


def _may_be_time(value: float) -> bool:
    return any(low <= value <= high for low, high in (_YEARS, RECENT_SECONDS))


def _counters(encoding: Encoding, numbers: Array, times: Array) -> list[int]:
    """The plain numbers that rise with the time. The column of --amount is never taken for one."""
    if len(names := encoding.names("numbers")) > _MOST_NUMBERS:
        return []
    plain = (at for at, name in enumerate(names) if name != encoding.schema.roles.amount)
    return [at for at in plain if rank_correlation(numbers[:, at], times) > _COUNTING]


def _moving_dates(encoding: Encoding, numbers: Array, times: Array) -> list[int]:
    slots = (encoding.slot(name, "time") for name in encoding.names("dates"))
    return [at for at in slots if rank_correlation(numbers[:, at], times) > _MOVING]


def rank_correlation(first: Array, second: Array) -> float:
    """The correlation of two columns' ranks, over the most that their ties would allow."""
    spaced = evenly(first, 2000)
    known = ~np.isnan(first[spaced]) & ~np.isnan(second[spaced])
    ranks = [centred_ranks(values[spaced][known]) for values in (first, second)]
    most = float(np.sort(ranks[0]) @ np.sort(ranks[1]))
    # A column that is one value nearly throughout could agree by chance.
    varied = all(20 * np.count_nonzero(side != np.median(side)) > len(side) for side in ranks if len(side))
    return float(ranks[0] @ ranks[1]) / most if most > 0 and varied else 0.0


def centred_ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right") - len(values)) / 2


def windows(
    rows: LabelledRows, time: Array, most: int, *, share: float = 0.5, delay: float = 0.0
) -> list[Split]:
    """Up to `most` windows over the latest `share` of the rows, the latest first. Empty if no cut will do.

    Each has both classes, and so do its training rows. With groups, it scores only those that are new.
    Of many classes, each is in all the training rows, and in some window.
    """
    known = np.flatnonzero(~np.isnan(time))
    times, place = np.unique(time[known], return_inverse=True)
    mass = np.bincount(place, None if rows.weight is None else rows.weight[known])
    before = (np.cumsum(mass) - mass)[1:] / mass.sum()  # For each time but the first.
    best: list[Split] = []
    # A long delay, or a class that starts late, may leave room only for a shorter stretch.
    for stretch in (share, share / 2, share / 5) if len(before) else ():
        aims = 1 - stretch * np.arange(1, most + 1) / most
        starts = {int(np.abs(before - aim).argmin()) for aim in aims}
        spare = (at for at in reversed(range(len(before))) if at not in starts)
        while len(starts) < min(most, FEWEST_WINDOWS, len(before)):
            starts.add(next(spare))
        splits = _window_splits(rows, time, times[1:][sorted(starts, reverse=True)], delay)
        best = max(best, splits, key=len)
        if len(best) >= min(most, FEWEST_WINDOWS, len(before)):
            break
    return best


def _window_splits(rows: LabelledRows, time: Array, starts: Array, delay: float) -> list[Split]:
    """A split for each start. A window that lacks a class joins the one before it."""
    splits, end, classes = [], np.inf, rows.by_class().values()
    for start in starts:
        train, test = time < start - delay, (time >= start) & (time < end)
        if rows.group is not None:
            test &= ~np.isin(rows.group, rows.group[train])
        if all(np.bincount(rows.y[part], minlength=2).all() for part in (train, test)) and all(
            inside[train].any() for inside in classes
        ):
            # Rows outside the sample could be of a scored row's group.
            period = Reach(start=start, end=end, before=start - delay) if rows.group is None else None
            splits.append(Split(train, np.flatnonzero(test), frozenset(), by_folds=False, period=period))
            end = start
    return splits if all(any(inside[split.test].any() for split in splits) for inside in classes) else []
