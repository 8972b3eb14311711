"""Which rows are held out, and whether the saved model then trains on them too."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._errors import InputError
from metricfit._summaries.labelled import FOLDS, LabelledRows
from metricfit._types import Array

# Folds are held out until they hold this many rows of the rarer class. Linear fits are cheap.
_ENOUGH, _ENOUGH_IF_LINEAR = 1_200, 20_000
# With this many rows of the rarer class, the saved model can do without a fold.
_PLENTY = 25_000
# Below this many, chance would leave the folds uneven enough to matter.
_FEW = 1_000
_FEWEST = 2


@dataclass(frozen=True)
class Plan:
    """`scored[k]` are the positions of the rows that judge a model trained without fold `folds[k]`."""

    folds: list[int]
    scored: list[Array]
    refit: bool
    method: str


def require_both_classes(counts: Array, labels: tuple[object, object]) -> None:
    if counts.min() < _FEWEST:
        raise InputError(
            f"Training needs at least {_FEWEST} rows of each class, and the data has {counts[1]:,} "
            f"positive (label {labels[1]!r}) and {counts[0]:,} negative. Check the target and --positive."
        )


def time_cut(data: LabelledRows) -> float:
    """The time from which rows are the test part: about the latest fifth."""
    assert data.time is not None
    known = np.flatnonzero(~np.isnan(data.time))
    order = known[np.argsort(data.time[known])]
    times = data.time[order]
    if not len(times) or times[0] == times[-1]:
        raise InputError("--time needs a column with at least two different times.")
    total = np.cumsum(np.ones(len(order)) if data.weight is None else data.weight[order])
    cut = times[np.searchsorted(total, total[-1] * (1 - 1 / FOLDS))]
    return float(max(cut, times[times > times[0]][0]))


def split_by_time(data: LabelledRows, cut: float) -> LabelledRows:
    """Put the latest rows in fold 0, and share the earlier ones among the others."""
    assert data.time is not None
    spare = (data.priority * 2**20).astype(int) if data.group is None else data.group >> np.uint64(32)
    earlier = np.where(data.fold > 0, data.fold, 1 + spare % (FOLDS - 1))
    return replace(data, fold=np.where(data.time >= cut, 0, earlier).astype(np.uint8))


def evened(data: LabelledRows) -> LabelledRows:
    """With few rows of a class, or few groups, deal them evenly among the folds."""
    if data.group is not None:
        return _evened_groups(data, data.group)
    if data.counts().min() >= _FEW:
        return data
    fold = np.empty(len(data), np.uint8)
    fold[np.lexsort((data.priority, data.y))] = np.arange(len(data)) % FOLDS
    return replace(data, fold=fold)


def _evened_groups(data: LabelledRows, group: Array) -> LabelledRows:
    """Left to chance, a few groups could all fall in one fold, and so could all that have a rare label."""
    _, first, member = np.unique(group, return_index=True, return_inverse=True)
    rare = np.bincount(member, data.y == data.counts().argmin())
    if np.count_nonzero(rare) >= _FEW:
        return data
    fold = np.empty(len(first), np.uint8)
    fold[np.lexsort((data.priority[first], -rare))] = np.arange(len(first)) % FOLDS
    return replace(data, fold=fold[member])


def make_plan(data: LabelledRows, *, linear: bool, most_folds: int = FOLDS, reserve: bool = False) -> Plan:
    """Hold out as few folds as give a steady estimate. With `reserve`, hold out one for good."""
    if data.time is not None:
        return _checked(data, Plan([0], [_latest(data)], False, "the latest rows"), "--time")
    rare = int(data.counts().min())
    wanted = int(np.ceil(FOLDS * (_ENOUGH_IF_LINEAR if linear else _ENOUGH) / rare))
    if data.checked is not None:
        wanted = FOLDS  # Each verified label then has a held-out score beside it.
    elif rare >= _PLENTY and not linear:
        reserve = True
    inside = np.bincount(2 * data.fold + data.y, minlength=2 * FOLDS).reshape(FOLDS, 2)
    usable = [k for k in range(FOLDS) if inside[k].any() and (inside[k] < inside.sum(axis=0)).all()]
    folds = [k for k in usable if k < most_folds]
    count = 1 if reserve else wanted
    while count < len(folds) and not reserve and inside[folds[:count]].sum(axis=0).min() < _FEWEST:
        count += 1
    folds = folds[:count]
    method = f"{len(folds)} of {FOLDS} cross-validation folds"
    if reserve or len(folds) == FOLDS:
        method = "reserved rows" if reserve else f"{FOLDS}-fold cross-validation"
    plan = Plan(folds, [np.flatnonzero(data.fold == k) for k in folds], not reserve, method)
    return _checked(data, plan, "--group")


def _latest(data: LabelledRows) -> Array:
    late = data.fold == 0
    if data.group is not None:
        late &= ~np.isin(data.group, data.group[data.fold > 0])
    return np.flatnonzero(late)


def _checked(data: LabelledRows, plan: Plan, flag: str) -> Plan:
    held = np.bincount(data.y[np.concatenate(plan.scored or [np.empty(0, int)])], minlength=2)
    if held.all() and all(len(np.unique(data.y[data.fold != k])) == 2 for k in plan.folds):
        return plan
    both = data.time is not None and data.group is not None
    how = "--time and --group (late rows of groups not seen earlier)" if both else flag
    # Past --memory the groups are dealt by their hash alone.
    luck = "try another --seed, " * (data.time is None)
    raise InputError(
        f"With {how}, the rows held out have {held[1]:,} positives and {held[0]:,} negatives, of "
        f"{data.counts()[1]:,} and {data.counts()[0]:,} in the sample. Both they and the training rows "
        f"need at least 1 of each class. Add data, {luck}or leave the option out."
    )
