"""Successive windows of time, each to be scored by a model that was trained on what came before it."""

import re
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._selection.splits import Validation
from metricfit._splits import Split
from metricfit._summaries.labelled import LabelledRows
from metricfit._types import Array

FEWEST_WINDOWS, _MOST_WINDOWS = 3, 5
_RARE_ROWS_IN_A_WINDOW = 30
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_UNITS = {"seconds?|secs?": "s", "minutes?|mins": "min", "hours?|hrs?": "h", "days?": "d", "weeks?": "w"}


@dataclass(frozen=True)
class Delay:
    """How long after a row's time its label is known: in seconds, or without `unit` as --time counts."""

    amount: float = 0.0
    unit: bool = False

    @classmethod
    def of(cls, given: str | float | timedelta) -> "Delay":
        found = None
        if isinstance(given, timedelta):
            found = cls(given.total_seconds(), True)
        elif isinstance(given, Real) and not isinstance(given, bool):
            found = cls(float(given))
        elif match := re.fullmatch(r"(\d{1,15}\.?\d*|\.\d+) *([a-z]*)", str(given).strip().lower(), re.ASCII):
            unit = next((short for long, short in _UNITS.items() if re.fullmatch(long, match[2])), match[2])
            found = cls(float(match[1]) * _SECONDS.get(unit, np.nan if unit else 1), bool(unit))
        if found is None or not 0 <= found.amount < np.inf:
            raise InputError(
                f"--label-delay must be a length of time such as 30min, 12h, 7d or 2w, not {quote(given)}."
            )
        return found

    def along(self, column: str, dated: bool) -> float:
        """The delay in the units of a column of times."""
        if self.amount and dated and not self.unit:
            raise InputError(f"--label-delay needs a unit, as in 7d, since {quote(column)} holds dates.")
        if self.amount and self.unit and not dated:
            raise InputError(
                f"{quote(column)} holds numbers, so give --label-delay as a plain number in the same units. "
                f"If they are Unix times, add --type {quote(column + '=date')}."
            )
        return self.amount


def spelled(time: float, dated: bool) -> str | float:
    """A time as JSON holds it."""
    if not dated:
        return int(time) if time.is_integer() and abs(time) < 2**53 else time
    return str(np.datetime64(round(time), "s")).removesuffix("T00:00:00")


def plan_backtest(rows: LabelledRows, delay: float) -> Validation:
    """The saved model is refitted on every row."""
    assert rows.time is not None
    if rows.time.min() == rows.time.max():
        raise InputError("--time needs a column with at least two different times.")
    count = int(np.clip(rows.counts().min() / 2 // _RARE_ROWS_IN_A_WINDOW, FEWEST_WINDOWS, _MOST_WINDOWS))
    if splits := windows(rows, rows.time, count, delay=delay):
        method = f"a backtest in {len(splits)} windows" if splits[1:] else "the latest rows"
        return Validation(splits, True, method)
    how = "--time" + " and --label-delay" * bool(delay)
    how += "" if rows.group is None else " and --group (late rows of groups not seen earlier)"
    negatives, positives = rows.counts()
    raise InputError(
        f"With {how}, there is no time such that the rows held out after it, and the training rows before "
        f"it, both have at least 1 of each class. The sample has {positives:,} positives and {negatives:,} "
        "negatives. Add data, or leave the option out."
    )


def windows(
    rows: LabelledRows, time: Array, most: int, *, share: float = 0.5, delay: float = 0.0
) -> list[Split]:
    """Up to `most` windows over the latest `share` of the rows, the latest first. None if no cut will do.

    Each has both classes, and so do its training rows. With groups, it scores only those that are new.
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
        found = _splits(rows, time, times[1:][sorted(starts, reverse=True)], delay)
        best = max(best, found, key=len)
        if len(best) >= min(most, FEWEST_WINDOWS, len(before)):
            break
    return best


def _splits(rows: LabelledRows, time: Array, starts: Array, delay: float) -> list[Split]:
    """A window that lacks a class joins the one before it."""
    splits, end = [], np.inf
    for start in starts:
        train, test = time < start - delay, (time >= start) & (time < end)
        if rows.group is not None:
            test &= ~np.isin(rows.group, rows.group[train])
        if all(np.bincount(rows.y[part], minlength=2).all() for part in (train, test)):
            splits.append(Split(train, np.flatnonzero(test), frozenset(), by_folds=False))
            end = start
    return splits
