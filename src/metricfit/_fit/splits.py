"""Which rows are held out, and whether the saved model then trains on them too."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from metricfit._data.first_pass import FEWEST_OF_A_CLASS
from metricfit._data.sample import FOLDS, LabelledRows
from metricfit._errors import InputError
from metricfit._learners.family import Candidate, Effort
from metricfit._learners.trees.params import LONG_FOR_QUICK
from metricfit._sampling import Reach, Split, deal
from metricfit._types import Array

# Folds are held out until they hold this many rows of the rarer class.
_ENOUGH, _ENOUGH_IF_CHEAP = {Effort.QUICK: 200, Effort.NORMAL: 1_200, Effort.BEST: 2_400}, 20_000
# With this many rows of the rarer class, the saved model can do without a fold.
_PLENTY = {Effort.QUICK: 500, Effort.NORMAL: 25_000, Effort.BEST: math.inf}
# Below this many, chance would leave the folds uneven enough to matter.
_FEW = 1_000


@dataclass(frozen=True)
class Folds:
    """The sample's rows in their final folds."""

    rows: LabelledRows
    testable: list[int]  # The folds that may be held out, in order.
    by_hash: bool = False  # Whether each row is in the fold of its hash, as those outside the sample are.


@dataclass(frozen=True)
class Validation:
    splits: list[Split]
    refit: bool  # Whether the saved model trains on every row. If not, it is that of the first split.
    method: str

    @property
    def is_backtest(self) -> bool:
        return not self.splits[0].by_folds

    @property
    def tested(self) -> Array:
        """The positions of the held-out rows, split by split."""
        return np.concatenate([split.test for split in self.splits])

    def shortened(self, count: int, *, refit: bool) -> "Validation":
        """With only the first splits, for lack of time."""
        if count == len(self.splits) and refit == self.refit:
            return self
        method = backtest_method(count) if self.is_backtest else _folds_method(count, refit=refit)
        return Validation(self.splits[:count], refit, method)


def backtest_method(windows: int) -> str:
    return f"a backtest in {windows} windows" if windows > 1 else "the latest rows"


def _folds_method(count: int, *, refit: bool) -> str:
    if not refit:
        return "reserved rows"
    return (
        f"{FOLDS}-fold cross-validation" if count == FOLDS else f"{count} of {FOLDS} cross-validation folds"
    )


def hashed_folds(rows: LabelledRows) -> Folds:
    return Folds(rows, rows.folds_to_spare(), by_hash=True)


def assign_folds(rows: LabelledRows, complete: bool) -> Folds:
    """By the hash, unless that is uneven and can be improved on."""
    hashed = hashed_folds(rows)
    if not complete and rows.fold_counts()[hashed.testable].sum(axis=0).all():
        return hashed
    fold = _stratified(rows) if rows.group is None else _stratified_groups(rows, rows.group)
    return hashed if fold is None else replace(hashed_folds(replace(rows, fold=fold)), by_hash=False)


def _stratified(rows: LabelledRows) -> Array | None:
    """With few rows of a class, folds among which they are dealt evenly."""
    return (
        deal([np.lexsort((rows.priority, rows.y))], FOLDS, len(rows)) if rows.counts().min() < _FEW else None
    )


def _stratified_groups(rows: LabelledRows, group: Array) -> Array | None:
    """Left to chance, a few groups could all fall in one fold, and so could all that have a rare label."""
    _, first, member = np.unique(group, return_index=True, return_inverse=True)
    rare = np.bincount(member, rows.y == rows.counts().argmin())
    if np.count_nonzero(rare) >= _FEW:
        return None
    return deal([np.lexsort((rows.priority[first], -rare))], FOLDS, len(first))[member]


def plan_validation(
    rows: LabelledRows, testable: list[int], candidates: Collection[Candidate], *, cheap: bool, effort: Effort
) -> Validation:
    """Hold out as few folds as give a steady estimate, and none that a candidate has learned from."""
    folds = [k for k in testable if not any(k in candidate.learned_from for candidate in candidates)]
    counts, rare = rows.fold_counts(), int(rows.counts().min())
    plenty = rare >= _PLENTY[effort] and (not cheap or effort is Effort.QUICK) and not rows.partly_verified
    if plenty or not all(candidate.refits for candidate in candidates):
        reserved = sorted(folds, key=lambda k: not counts[k].all())[:1]
        return _checked(
            rows,
            Validation(
                [Split.without([k], rows.fold) for k in reserved], False, _folds_method(1, refit=False)
            ),
        )
    # With verified labels every fold is held out, so that each has a held-out score beside it.
    enough = _ENOUGH_IF_CHEAP if cheap else _ENOUGH[effort]
    count = FOLDS if rows.partly_verified else math.ceil(FOLDS * enough / rare)
    while count < len(folds) and counts[folds[:count]].sum(axis=0).min() < FEWEST_OF_A_CLASS:
        count += 1
    splits = [Split.without([k], rows.fold) for k in folds[:count]]
    return _checked(rows, Validation(splits, True, _folds_method(len(splits), refit=True)))


def plan_own_rows(rows: LabelledRows, held_out: LabelledRows) -> Validation:
    """Train on every row, and score the user's own held-out ones."""
    split = Split(np.ones(len(rows), bool), np.arange(len(held_out)), frozenset(), apart=True)
    return Validation([split], False, "the rows of --validation")


def _out_of_fold_splits(rows: LabelledRows) -> list[Split]:
    # On a long table, three models on fewer rows lose little against five.
    parts = [[0, 1], [2, 3], [4]] if len(rows) > LONG_FOR_QUICK else [[k] for k in range(FOLDS)]
    counts = rows.fold_counts()
    filled = [part for part in parts if counts[part].any()]
    filled[0] += [k for part in parts if not counts[part].any() for k in part]
    return [Split.without(part, rows.fold) for part in filled]


def can_score_out_of_fold(rows: LabelledRows) -> bool:
    return _trainable(rows, _out_of_fold_splits(rows))


def plan_out_of_fold(rows: LabelledRows) -> Validation:
    """Splits that between them leave out every fold, so that any row has a model that never saw it."""
    if not _trainable(rows, splits := _out_of_fold_splits(rows)):
        negatives, positives = rows.counts()
        raise InputError(
            f"To score each row without its own label, audit needs each class in at least 2 of {FOLDS} "
            f"random folds, and there are only {positives:,} positive and {negatives:,} negative rows"
            f"{'' if rows.group is None else ', in too few groups'}. Add data, or give --scores."
        )
    return Validation(splits, False, "out-of-fold scores")


def _trainable(rows: LabelledRows, splits: list[Split]) -> bool:
    return all(np.bincount(rows.y[split.train], minlength=2).all() for split in splits)


def _checked(rows: LabelledRows, validation: Validation) -> Validation:
    held = np.bincount(rows.y[validation.tested] if validation.splits else np.empty(0, int), minlength=2)
    if held.all() and _trainable(rows, validation.splits):
        return validation
    raise InputError(
        f"With --group, the rows held out have {held[1]:,} positives and {held[0]:,} negatives, of "
        f"{rows.counts()[1]:,} and {rows.counts()[0]:,} in the sample. Both they and the training rows "
        "need at least 1 of each class. Add data, or leave the option out."
    )


FEWEST_WINDOWS, _MOST_WINDOWS = 3, 5
_RARE_ROWS_IN_A_WINDOW = 30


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
