"""Successive windows of time, each to be scored by a model that was trained on what came before it."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from metricfit._clock import parse_length
from metricfit._errors import InputError, quote
from metricfit._selection.splits import Validation, backtest_method
from metricfit._splits import Reach, Split
from metricfit._summaries.labelled import LabelledRows
from metricfit._types import Array

FEWEST_WINDOWS, _MOST_WINDOWS = 3, 5
_RARE_ROWS_IN_A_WINDOW = 30


@dataclass(frozen=True)
class Delay:
    """How long after a row's time its label is known: in seconds, or without `unit` as --time counts."""

    amount: float = 0.0
    unit: bool = False

    @classmethod
    def of(cls, given: str | float | timedelta) -> "Delay":
        if (found := parse_length(given)) is None:
            raise InputError(
                f"--label-delay must be a length of time such as 30min, 12h, 7d or 2w, not {quote(given)}."
            )
        return cls(*found)

    def along(self, column: str, dated: bool) -> float:
        """The delay in the units of a column of times."""
        if self.amount:
            check_unit("--label-delay", self.unit, column, dated)
        return self.amount


def check_unit(flag: str, unit: bool, column: str, dated: bool) -> None:
    """A length has a unit if, and only if, the column of times holds dates."""
    if dated and not unit:
        raise InputError(f"{flag} needs a unit, as in 7d, since {quote(column)} holds dates.")
    if unit and not dated:
        raise InputError(
            f"{quote(column)} holds numbers, so give {flag} as a plain number in the same units. "
            f"If they are Unix times, add --type {quote(column + '=date')}."
        )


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
        return Validation(splits, True, backtest_method(len(splits)))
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
            # Rows outside the sample could be of a scored row's group.
            period = Reach(start=start, end=end, before=start - delay) if rows.group is None else None
            splits.append(Split(train, np.flatnonzero(test), frozenset(), by_folds=False, period=period))
            end = start
    return splits
