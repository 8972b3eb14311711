"""The measures of many classes and of many labels, and the decision that is best for each.

Each measure of decisions is a function of a few sums for each class. The best decision is then linear in the
probabilities, with the measure's gradient for its gains (Narasimhan and others 2024).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._saved import Saved
from metricfit._types import Array
from metricfit.metrics._multilabel import pair_weights
from metricfit.metrics._tie_groups import ratio

_STEPS, _NEWTON_STEPS = 30, 8
POWERS, _POWER_PRECISION = (0.25, 3.0), 10.0


class Sums(NamedTuple):
    """Weights of rows. The first three have a last axis of classes. Any axes before that are draws."""

    hits: Array
    predicted: Array
    actual: Array
    total: Array
    loss: Array  # The cost of the decisions, or for labels the ranking loss.

    @property
    def f1(self) -> Array:
        return ratio(2 * self.hits, self.predicted + self.actual)

    @property
    def recall(self) -> Array:
        return ratio(self.hits, self.actual)

    @property
    def precision(self) -> Array:
        return ratio(self.hits, self.predicted)

    @property
    def flagged(self) -> Array:
        return ratio(self.predicted, self.total[..., None])

    @property
    def counted(self) -> Array:
        return (self.predicted + self.actual).sum(axis=-1)


def _mean(values: Array, where: Array) -> Array:
    return ratio((values * where).sum(axis=-1), 1.0 * where.sum(axis=-1))


def _geometric_mean_recall(sums: Sums) -> Array:
    recall, present = sums.recall, sums.actual > 0
    return np.exp(_mean(np.log(recall.clip(min=1e-300)), present)) * ~(present & (recall == 0)).any(axis=-1)


class ClassMeasure(NamedTuple):
    words: str
    formula: Callable[[Sums], Array] | None  # AUC has none, since it judges no decision.
    classes: bool = True  # Whether it applies to classes, of which a row has one,
    labels: bool = False  # and to labels, of which it has any number.
    is_loss: bool = False  # Whether lower is better.
    decided_by: str | None = None  # If it judges only an order, the measure that the decision is tuned for.


CLASS_MEASURES = {
    "macro-f1": ClassMeasure(
        "Each one's balance of precision and recall, averaged",
        lambda sums: _mean(sums.f1, sums.predicted + sums.actual > 0),
        labels=True,
    ),
    "balanced-accuracy": ClassMeasure(
        "The share of each class that is found, averaged", lambda sums: _mean(sums.recall, sums.actual > 0)
    ),
    "g-mean": ClassMeasure(
        "Their geometric mean, which is 0 if a class is never found", _geometric_mean_recall
    ),
    "accuracy": ClassMeasure(
        "Share of rows that are classed rightly", lambda sums: ratio(sums.hits.sum(axis=-1), sums.total)
    ),
    "cost": ClassMeasure(
        "Mean cost of a row; lower is better", lambda s: ratio(s.loss, s.total), is_loss=True
    ),
    "micro-f1": ClassMeasure(
        "Balance of precision and recall, over all labels together",
        lambda sums: ratio(2 * sums.hits.sum(axis=-1), sums.counted),
        classes=False,
        labels=True,
    ),
    "hamming": ClassMeasure(
        "Share of labels that are predicted wrongly; lower is better",
        lambda sums: ratio(sums.counted - 2 * sums.hits.sum(axis=-1), sums.total * sums.hits.shape[-1]),
        classes=False,
        labels=True,
        is_loss=True,
    ),
    "ranking-loss": ClassMeasure(
        "Share of a row's pairs of labels that are in the wrong order; lower is better",
        lambda sums: ratio(sums.loss, sums.total),
        classes=False,
        labels=True,
        is_loss=True,
        decided_by="micro-f1",  # Its one threshold keeps the order of a row's labels.
    ),
    "macro-auc": ClassMeasure(
        "Each one's AUC against the rest, averaged; guessing gives 0.5",
        None,
        labels=True,
        decided_by="macro-f1",
    ),
}


@dataclass(frozen=True)
class Goal:
    """What a model of classes or labels is judged on."""

    metric: str
    exclusive: bool  # Whether each row has exactly one class.
    costs: Array | None = (
        None  # By true class, and then by predicted class. They decide, whatever the metric.
    )

    @property
    def measures(self) -> list[str]:
        """All that apply, with `metric` first."""
        able = [key for key, m in CLASS_MEASURES.items() if (m.classes if self.exclusive else m.labels)]
        able = [key for key in able if key != "cost" or self.costs is not None]
        return sorted(able, key=lambda key: key != self.metric)

    def check(self) -> "Goal":
        """Refuse a metric that does not apply."""
        if self.metric not in self.measures:
            what = (
                ("classes without --costs" if self.metric == "cost" else "classes")
                if self.exclusive
                else "labels"
            )
            raise InputError(
                f"{quote(self.metric)} is no measure of many {what}. "
                f"Give one of these: {', '.join(self.measures)}."
            )
        return self

    @property
    def rule(self) -> str:
        """The measure that the decision is tuned for."""
        return "cost" if self.costs is not None else CLASS_MEASURES[self.metric].decided_by or self.metric

    def weighted(self, y: Array, weight: Array | None) -> Array | None:
        """The rows' weights for learning probabilities.

        The ranking loss needs each row weighted by its pairs (Dembczyński, Kotłowski and Hüllermeier 2012).
        A row without any counts for all labels alike, so its weight changes no order.
        """
        if self.metric != "ranking-loss":
            return weight
        factor = np.maximum(pair_weights(y) * y.shape[1] ** 2 / 4, 1)
        return factor if weight is None else factor * weight


@dataclass(frozen=True)
class Softmax(Saved):
    """Makes each class's probability against the rest into probabilities that add up to 1.

    Merely dividing by their sum would leave them too cautious, so they are first raised to a power.
    """

    power: float
    bias: Array

    def __call__(self, chances: Array) -> Array:
        logits = self.power * np.log(chances) + self.bias
        masses = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return masses / masses.sum(axis=-1, keepdims=True)

    @classmethod
    def fit(cls, chances: Array, y: Array, weight: Array | None, *, biased: bool = True) -> "Softmax":
        """By log loss and Newton's method. Unless it is `biased`, each class keeps the level that it has."""
        weight = (np.ones(len(y)) if weight is None else weight / weight.mean()) * y.any(axis=1)
        logs, away = np.log(chances), np.zeros(1 + y.shape[1])
        prior = np.diag([_POWER_PRECISION] + [1.0 if biased else 1e12] * y.shape[1])
        for _ in range(_NEWTON_STEPS):
            fitted = cls(1 + away[0], away[1:])(chances)
            centred, mass = logs - (fitted * logs).sum(axis=1, keepdims=True), fitted * weight[:, None]
            residual, mixed = mass - y * weight[:, None], (mass * centred).sum(axis=0)
            gradient = np.append((residual * centred).sum(), residual.sum(axis=0)) + prior @ away
            of_biases = np.diag(mass.sum(axis=0)) - mass.T @ fitted
            hessian = np.block([[(mass * centred**2).sum(), mixed], [mixed[:, None], of_biases]]) + prior
            step = np.linalg.solve(hessian, gradient)
            away -= step / max(1, 4 * abs(step[0]), np.abs(step).max())
        return cls(float(np.clip(1 + away[0], *POWERS)), away[1:])


@dataclass(frozen=True)
class Decision(Saved):
    """Predicts the class of the highest margin, or each label whose margin is above 0."""

    gains: Array  # By true class, and then by predicted class.
    shift: Array
    exclusive: bool

    def margins(self, probabilities: Array) -> Array:
        return probabilities @ self.gains + self.shift

    def __call__(self, probabilities: Array) -> Array:
        """What is predicted of each row, shaped (rows, classes). A row of NaN gets nothing."""
        margins = self.margins(probabilities)
        if not self.exclusive:
            return margins > 0
        return (margins.argmax(axis=1)[:, None] == np.arange(len(self.shift))) & ~np.isnan(margins)


def tune(goal: Goal, probabilities: Array, y: Array, weight: Array | None) -> Decision:
    """The best decision for held-out rows, by Frank and Wolfe's method on the sums that decisions reach."""
    count, measure = y.shape[1], CLASS_MEASURES[goal.rule]
    if goal.costs is not None:
        return Decision(-goal.costs, np.zeros(count), exclusive=True)
    assert measure.formula is not None
    weight = np.ones(len(y)) / len(y) if weight is None else weight / weight.sum()
    # A rare class has too few labels to go by, so what the probabilities expect counts for half.
    truth = (y + probabilities) / 2 * weight[:, None]
    actual, nudges = truth.sum(axis=0), np.eye(2 * count + 1, 2 * count, -1).reshape(-1, 2, count)

    def reached(decided: Array) -> Array:
        return np.array([np.einsum("ik,ik->k", truth, decided), weight @ decided])

    state, step = reached(probabilities), 1e-6 * actual  # As by drawing from the probabilities.
    for turn in range(_STEPS):
        hits, predicted = (state + step * nudges).transpose(1, 0, 2)
        values = measure.formula(Sums(hits, predicted, actual + 0 * hits, np.ones(1), np.zeros(1)))
        scale, shift = (values[1:] - values[0]).reshape(2, count) / step * (-1 if measure.is_loss else 1)
        unit = scale.max() if goal.exclusive else scale
        decision = Decision(np.diag(scale / unit).round(9), (shift / unit).round(9), goal.exclusive)
        state += (reached(decision(probabilities)) - state) * 2 / (turn + 3)
    return decision
