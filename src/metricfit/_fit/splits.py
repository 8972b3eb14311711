"""Which rows are held out, and whether the saved model then trains on them too."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from metricfit._data.first_pass import FEWEST_OF_A_CLASS
from metricfit._data.sample import FOLDS, LabelledRows
from metricfit._errors import InputError
from metricfit._fit.config import FitConfig
from metricfit._fit.read import Sample
from metricfit._fit.survey import Structure
from metricfit._fit.timeline import FEWEST_WINDOWS, Timeline, windows
from metricfit._learners.family import Candidate, Effort
from metricfit._learners.registry import Families
from metricfit._sampling import Split, deal
from metricfit._types import Array
from metricfit.metrics._budget import with_wholes

# Folds are held out until they hold this many rows of the rarer class.
_ENOUGH, _ENOUGH_IF_CHEAP = {Effort.QUICK: 200, Effort.NORMAL: 1_200, Effort.BEST: 2_400}, 20_000
# With this many rows of the rarer class, the saved model can do without a fold.
_PLENTY = {Effort.QUICK: 500, Effort.NORMAL: 25_000, Effort.BEST: math.inf}
# Below this many, chance would leave the folds uneven enough to matter.
_FEW = 1_000
_MOST_WINDOWS, _RARE_ROWS_IN_A_WINDOW = 5, 30


@dataclass(frozen=True)
class SplitPlan:
    """The splits that candidates are trained and scored on."""

    rows: LabelledRows  # The sample, in its final folds, and with times if there is a backtest.
    splits: list[Split]
    refit: bool  # Whether the saved model trains on every row. If not, it is that of the first split.
    # Whether the rows kept the folds that they were read with. If not, training can use no rows outside the
    # sample, whose folds would differ.
    folds_as_read: bool = False

    @property
    def is_backtest(self) -> bool:
        return not self.splits[0].by_folds

    @property
    def tested(self) -> Array:
        """The positions of the held-out rows, split by split."""
        return np.concatenate([split.test for split in self.splits])

    @property
    def method(self) -> str:
        """How the rows are held out, in words."""
        count = len(self.splits)
        if self.splits[0].apart:
            return "the rows of --validation"
        if self.is_backtest:
            return f"a backtest in {count} windows" if count > 1 else "the latest rows"
        if not self.refit:
            return "reserved rows"
        if count == FOLDS:
            return f"{FOLDS}-fold cross-validation"
        return f"{count} of {FOLDS} cross-validation folds"

    def shortened(self, count: int, *, refit: bool) -> "SplitPlan":
        """The plan with only its first splits, for lack of time."""
        if count == len(self.splits) and refit == self.refit:
            return self
        return replace(self, splits=self.splits[:count], refit=refit)

    def suited_to(self, candidates: Collection[Candidate], families: Families) -> "SplitPlan":
        """The plan for candidates that have already learned from some folds, or cannot be refitted."""
        learned = frozenset[int]().union(*(candidate.learned_from for candidate in candidates))
        refits = all(candidate.refits for candidate in candidates)
        if self.splits[0].apart or self.is_backtest or (refits and not learned):
            return self
        splits, refit = _cross_validation(self.rows, families, learned, refits)
        return replace(self, splits=splits, refit=refit)


def plan_splits(sample: Sample, structure: Structure, config: FitConfig) -> SplitPlan:
    """Hold out the rows of --validation, or else windows of time, or else random folds."""
    rows, timeline = _with_even_folds(sample.rows, sample.drawn.complete), structure.timeline
    folds_as_read = rows is sample.rows
    if rows.slots is not None:
        rows = replace(rows, slots=with_wholes(rows.slots, rows.weight))
    if sample.validation:
        everything, held_out = np.ones(len(rows), bool), np.arange(len(sample.validation.rows))
        splits, refit = [Split(everything, held_out, frozenset(), apart=True)], False
    elif timeline and rows.time is not None:
        splits, refit = _backtest(rows, rows.time, timeline), True
    else:
        splits, refit = _cross_validation(rows, config.families)
    return SplitPlan(rows, splits, refit, folds_as_read)


def can_train(rows: LabelledRows, splits: list[Split]) -> bool:
    """Whether every split trains on both classes."""
    return all(np.bincount(rows.y[split.train], minlength=2).all() for split in splits)


def _with_even_folds(rows: LabelledRows, complete: bool) -> LabelledRows:
    """The rows in the folds that they were read with; or if few are of one class, dealt evenly."""
    if rows.classes is not None:
        return _dealt_by_class(rows)
    if not complete and rows.fold_counts()[rows.folds_to_spare()].sum(axis=0).all():
        return rows
    if rows.group is None:
        if rows.counts().min() >= _FEW:
            return rows
        return replace(rows, fold=deal([np.lexsort((rows.priority, rows.y))], FOLDS, len(rows)))
    # Left to chance, a few groups could all fall in one fold, and so could all that have a rare label.
    _, first, member = np.unique(rows.group, return_index=True, return_inverse=True)
    rare = np.bincount(member, rows.y == rows.counts().argmin())
    if np.count_nonzero(rare) >= _FEW:
        return rows
    return replace(rows, fold=deal([np.lexsort((rows.priority[first], -rare))], FOLDS, len(first))[member])


def _dealt_by_class(rows: LabelledRows) -> LabelledRows:
    """Deal the rows, or their groups, to the folds: first those of the rarest class, and so on."""
    classes = sorted(rows.by_class().values(), key=np.count_nonzero)
    units = np.arange(len(rows)) if rows.group is None else rows.group
    _, first, member = np.unique(units, return_index=True, return_inverse=True)
    rarest = np.full(len(first), len(classes))
    for rank, inside in reversed(list(enumerate(classes))):
        rarest[member[inside]] = rank
    return replace(rows, fold=deal([np.lexsort((rows.priority[first], rarest))], FOLDS, len(first))[member])


def _cross_validation(
    rows: LabelledRows, families: Families, learned: Collection[int] = (), refits: bool = True
) -> tuple[list[Split], bool]:
    """Hold out as few folds as give a steady estimate, and none of `learned`. Say whether a refit follows."""
    folds = [k for k in rows.folds_to_spare() if k not in learned]
    counts, rare, effort = rows.fold_counts(), int(rows.counts().min()), families.task.effort
    dear = not families.cheap or effort is Effort.QUICK
    refit = refits and not (rare >= _PLENTY[effort] and dear and not rows.partly_verified)
    if refit:
        # With verified labels every fold is held out, so that each has a held-out score beside it.
        enough = _ENOUGH_IF_CHEAP if families.cheap else _ENOUGH[effort]
        count = FOLDS if rows.partly_verified else math.ceil(FOLDS * enough / rare)
        while count < len(folds) and counts[folds[:count]].sum(axis=0).min() < FEWEST_OF_A_CLASS:
            count += 1
        folds = folds[:count]
    else:
        folds = sorted(folds, key=lambda k: not counts[k].all())[:1]
    splits, held = [Split.without([k], rows.fold) for k in folds], counts[folds].sum(axis=0)
    # Each of many classes is checked later, by its name.
    if (held.all() and can_train(rows, splits)) or (splits and rows.classes is not None):
        return splits, refit
    raise InputError(
        f"With --group, or with copies or each person's rows kept together, the rows held out have "
        f"{held[1]:,} positives and {held[0]:,} negatives, of {rows.counts()[1]:,} and {rows.counts()[0]:,} "
        "in the sample. Both they and the training rows need each class. Add rows of other groups or people."
    )


def _backtest(rows: LabelledRows, time: Array, timeline: Timeline) -> list[Split]:
    """Hold out successive windows of time, each to be scored by a model of what came before it."""
    if time.min() == time.max():
        raise InputError("--time needs a column with at least two different times.")
    delay, share = timeline.delay, timeline.tested_share(rows)
    count = int(np.clip(rows.counts().min() * share // _RARE_ROWS_IN_A_WINDOW, FEWEST_WINDOWS, _MOST_WINDOWS))
    if splits := windows(rows, time, count, share=share, delay=delay):
        return splits
    if rows.classes is not None:
        raise InputError(
            "With --time, every class needs rows before some time to learn from, and rows after it to be "
            "judged by, and there is no such time. Join a class that has only early or only late rows with "
            "another, or leave the option out."
        )
    how = "--time and --label-delay" if delay else "--time"
    if rows.group is not None:
        how += " and --group (late rows of groups not seen earlier)"
    negatives, positives = rows.counts()
    raise InputError(
        f"With {how}, there is no time such that the rows held out after it, and the training rows before "
        f"it, both have at least 1 of each class. The sample has {positives:,} positives and {negatives:,} "
        "negatives. Add data, or leave the option out."
    )
