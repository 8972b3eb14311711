"""The figures of many classes or labels, with intervals. `fit`, `evaluate` and `adjust` all use them.

Rows are summed in a few hundred lots, which keep groups whole. The intervals come from a Bayesian bootstrap
of the lots, so they allow for weights, for groups, and for a row counting in several classes' figures.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np

from metricfit._data.sample import FEW_OF_A_CLASS, FOLDS, LabelledRows
from metricfit._findings import Finding
from metricfit._forecast.forecast import spell_time
from metricfit._forecast.next_period import drift_reach
from metricfit._io.labels import with_counts
from metricfit._results import ClassFigures, ClassResult, Interval, Label
from metricfit._sampling import ParallelArrays, mixed
from metricfit._types import Array
from metricfit.metrics._classes import CLASS_MEASURES, Decision, Goal, Sums, tune
from metricfit.metrics._curve import Outcomes
from metricfit.metrics._intervals import (
    DRAWS,
    UNSEEN_ROWS,
    Estimate,
    auc_influence,
    estimate,
    few_groups_factor,
)
from metricfit.metrics._measure import AUC
from metricfit.metrics._multilabel import misordered
from metricfit.metrics._tie_groups import ratio

_LOTS = 400
_SHARES = ("flagged", "precision", "recall")


@dataclass
class ClassRows(ParallelArrays):
    """Labelled rows with what a model made of them. The first three fields are shaped (rows, classes)."""

    y: Array
    probabilities: Array
    decided: Array
    lot: Array
    weight: Array | None = None
    time: Array | None = None

    @classmethod
    def of(cls, rows: LabelledRows, y: Array, probabilities: Array, decided: Array) -> "ClassRows":
        lots = mixed(rows.priority.view(np.uint64) if rows.group is None else rows.group, 1) % np.uint64(
            _LOTS
        )
        return cls(y, probabilities, decided, lots.astype(np.intp), rows.weight, rows.time)

    def by_lot(self, values: Array) -> Array:
        return np.bincount(self.lot, values if self.weight is None else values * self.weight, _LOTS)


@dataclass
class Tally:
    """Exact sums over any number of rows. Two add up."""

    lots: Sums
    rows: Array  # Of each class.
    confusion: Array  # The weight of each class's rows that were predicted to be of each class.

    @classmethod
    def of(cls, rows: ClassRows, goal: Goal) -> "Tally":
        y, decided = rows.y, rows.decided
        loss = np.zeros(len(rows)) if goal.exclusive else misordered(y, rows.probabilities)
        if goal.costs is not None:  # A class that the model lacks costs as much as the worst mistake.
            costs = np.vstack([goal.costs, goal.costs.max(axis=0)])
            loss = costs[np.where(y.any(axis=1), y.argmax(axis=1), -1), decided.argmax(axis=1)]
        by_class = (np.column_stack([*map(rows.by_lot, table.T)]) for table in (y & decided, decided, y))
        hits, predicted, actual = by_class
        lots = Sums(hits, predicted, actual, rows.by_lot(np.ones(len(rows))), rows.by_lot(loss))
        return cls(lots, y.sum(axis=0), (y.T * (1.0 if rows.weight is None else rows.weight)) @ decided)

    def __add__(self, other: "Tally") -> "Tally":
        lots = Sums(*map(np.add, self.lots, other.lots))
        return Tally(lots, self.rows + other.rows, self.confusion + other.confusion)


def _row_weight(lots: Array) -> Array:
    """The weight of one independent row, or group, from how unevenly chance filled the lots."""
    return ratio(lots.var(axis=0), lots.mean(axis=0))


class _Bootstrap:
    """Draws of the sums. As in `Resampled`, each limit comes from draws with a few unseen rows added."""

    def __init__(self, lots: Sums, goal: Goal, widen: float, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._variance = variance = (widen * few_groups_factor(lots.total[lots.total > 0])) ** 2
        factors = self._rng.gamma(1 / variance, variance, (DRAWS, _LOTS))
        self.seen = Sums(*(part.sum(axis=0) for part in lots))
        self._drawn = Sums(*(factors @ p for p in lots))
        self._usual, own = _row_weight(lots.total), _row_weight(lots.actual)
        self._own = np.where(own > 0, own, self._usual)
        self._worst_loss = np.full(len(own), 0.5) if goal.costs is None else np.ptp(goal.costs, axis=1)

    def limits(self, formula: Callable[[Sums], Array], *, together: bool) -> Array:
        """The value and its limits. In a figure of all classes `together`, the rarest share an unseen row."""
        unsure, drawn = ratio(self._own, self.seen.actual), self._drawn
        rows = UNSEEN_ROWS * (unsure / max(np.linalg.norm(unsure), 1e-300) if together else 1)
        unseen = self._rng.gamma(rows, self._variance, (2, *drawn.hits.shape))
        own, others = unseen[0] * self._own, unseen[1] * self._usual
        actual, total = drawn.actual + own, drawn.total + own.mean(axis=1)
        worst = Sums(drawn.hits, drawn.predicted + others, actual, total, drawn.loss + own @ self._worst_loss)
        best = Sums(drawn.hits + own, drawn.predicted + own, actual, total, drawn.loss)
        low, high = np.quantile([formula(worst), formula(best)], [0.025, 0.975], axis=1)
        value = formula(self.seen)
        return np.array([value, np.minimum(low.min(axis=0), value), np.maximum(high.max(axis=0), value)])


def _interval(limits: Array, lowest: float = 0.0, highest: float = 1.0) -> Interval:
    return Estimate(*limits.clip(lowest, highest)).as_dict()


def _aucs(rows: ClassRows, widen: float) -> tuple[list[Interval], Interval]:
    """Each class's AUC, and their mean with limits that are recovered from theirs."""
    each, influences = np.tile([0.5, 0.0, 1.0], (rows.y.shape[1], 1)), {}
    for at, (y, scores) in enumerate(zip(rows.y.T, rows.probabilities.T)):
        if (outcomes := Outcomes(y, scores, rows.weight)).minority_rows:
            influence = auc_influence(outcomes)
            influences[at] = rows.by_lot(influence)
            apart = float(np.linalg.norm(influence * (1 if rows.weight is None else rows.weight)))
            of_groups = max(float(np.linalg.norm(influences[at])) / max(apart, 1e-300), 1)
            each[at] = [*vars(estimate(AUC, outcomes.curve, widen=widen * of_groups)).values()]
    if not influences:
        return list(map(_interval, each)), _interval(each[0])
    known = each[list(influences)]
    directions = np.array([lots / max(np.linalg.norm(lots), 1e-300) for lots in influences.values()])
    correlation = np.maximum(directions @ directions.T, np.eye(len(known)))
    below, above = (math.sqrt(gap @ correlation @ gap) / len(known) for gap in (known[:, 1:].T - known[:, 0]))
    return list(map(_interval, each)), _interval(known[:, 0].mean() + np.array([0, -below, above]))


def class_figures(
    rows: ClassRows,
    names: Sequence[Label],
    goal: Goal,
    seed: int,
    *,
    widen: float = 1.0,
    tally: Tally | None = None,
) -> ClassFigures:
    """Every figure of some rows. If they are a sample, a `tally` of them all gives those of the decisions."""
    tally = tally or Tally.of(rows, goal)
    bootstrap, (aucs, macro_auc) = _Bootstrap(tally.lots, goal, widen, seed), _aucs(rows, widen)
    metrics = {
        key: _interval(bootstrap.limits(formula, together=True), *_limits(key, goal))
        if (formula := CLASS_MEASURES[key].formula)
        else macro_auc
        for key in goal.measures
    }
    each = {name: bootstrap.limits(attrgetter(name), together=False).T for name in ("f1", *_SHARES)}
    classes = {
        str(name): ClassResult(
            rows=int(tally.rows[at]),
            metrics={"f1": _interval(each["f1"][at]), "auc": aucs[at]},
            at_threshold={share: _interval(each[share][at]) for share in _SHARES},
        )
        for at, name in enumerate(names)
    }
    confusion = tally.confusion.round(6).tolist() if goal.exclusive else None
    return ClassFigures(metrics=metrics, classes=classes, confusion=confusion)


def _limits(key: str, goal: Goal) -> tuple[float, float]:
    return (goal.costs.min(), goal.costs.max()) if key == "cost" and goal.costs is not None else (0.0, 1.0)


def forecast_classes(
    rows: ClassRows,
    names: Sequence[Label],
    goal: Goal,
    seed: int,
    *,
    widen: float = 1.0,
    window_sizes: Sequence[int] = (),
    dated: bool = False,
) -> tuple[Decision, dict[str, Any]]:
    """Tune the decision on held-out rows, and forecast the result. No row's figures come from its own tuning.

    The rows of a backtest come window by window, the latest first.
    """
    decision, decided = tune(goal, rows.probabilities, rows.y, rows.weight), np.zeros_like(rows.y)
    for part in range(FOLDS):
        inside = rows.lot % FOLDS == part
        others = rows if inside.all() else rows[~inside]
        decided[inside] = tune(goal, others.probabilities, others.y, others.weight)(
            rows.probabilities[inside]
        )
    rows, backtest = replace(rows, decided=decided), list[Any]()
    figures = class_figures(rows, names, goal, seed, widen=widen)
    for first, last in pairwise(np.cumsum([0, *window_sizes]).tolist()):
        window = rows[first:last]
        assert window.time is not None
        start, end = (spell_time(float(edge), dated) for edge in (window.time.min(), window.time.max()))
        backtest.insert(
            0,
            {"start": start, "end": end, "rows": len(window)} | {**class_figures(window, names, goal, seed)},
        )
    _allow_for_drift(figures["metrics"], backtest, goal, at_threshold=False)
    for name, result in figures["classes"].items():
        windows = [window["classes"][name] for window in backtest if window["classes"][name]["rows"]]
        _allow_for_drift(result["metrics"], windows, goal, at_threshold=False)
        _allow_for_drift(result["at_threshold"], windows, goal, at_threshold=True)
    costs = None if goal.costs is None else goal.costs.tolist()
    return decision, {"metric": goal.metric, **figures, "costs": costs, "backtest": backtest}


def _allow_for_drift(
    figures: dict[str, Interval], windows: list[Any], goal: Goal, *, at_threshold: bool
) -> None:
    """Widen each interval in place, from one for the mean of the past windows to one for the next."""
    for key, figure in figures.items():
        value = figure["value"]
        below, above = np.hypot(
            [value - figure["low"], figure["high"] - value], drift_reach(windows, key, at_threshold)
        )
        figures[key] = _interval(np.array([value, value - below, value + above]), *_limits(key, goal))


def check_class_sizes(counts: Mapping[Any, int]) -> list[Finding]:
    rare = sorted((pair for pair in counts.items() if pair[1] < FEW_OF_A_CLASS), key=lambda pair: pair[1])
    message = f"There are few rows of {with_counts(rare)}. With so few, their figures are uncertain."
    return [Finding.warning("few-rows", message)] if rare else []
