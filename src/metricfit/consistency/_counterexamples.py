"""Small distributions on which a loss's minimiser is not the best for the measure, and the check of one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import combinations, product
from math import isfinite
from typing import Any, NamedTuple, TypeAlias

from metricfit.consistency._algebra import Interval, exactly, to_float
from metricfit.consistency._shapes import (
    Shape,
)

Scores: TypeAlias = Sequence[Fraction]
# In a term, the position of a score that is fixed at 0.
ZERO = -1
# The moves that test a minimiser, as multiples of a typical difference between its scores.
_STEPS = [Fraction(10) ** k for k in (-9, -6, -3, -1, 0, 2)]
_NEAR = Fraction(1, 1000)
# Scores that are multiplied by this lie beyond all those moves.
_FAR = 1000


@dataclass(frozen=True)
class Counterexample:
    """A small distribution on which minimising the loss does not give the best value of the measure.

    Attributes
    ----------
    measure : str
        "error", "auc", "ranking_loss" or "hamming_loss".
    distribution : dict of lists
        For `binary` and `auc`, each point's "mass" and its probability "eta" of being positive. For
        `multiclass`, each class's "probability". For `multilabel`, sets of "labels" and their "probability".
    minimiser : tuple of float
        The scores that minimise the loss: one for each point, class or label. If the least loss is only
        approached, as the sigmoid's is, ever larger multiples of these scores approach it.
    surrogate_risk : float or None
        The loss's mean at those scores; None if it is too large for a float.
    best, reached : float
        The best possible value of the measure, and its value at those scores with ties broken at random.
    """

    measure: str
    distribution: dict[str, list[Any]]
    minimiser: tuple[float, ...]
    surrogate_risk: float | None
    best: float
    reached: float


class LossTerm(NamedTuple):
    """weight · φ(scores[high] - scores[low])"""

    weight: Fraction
    high: int
    low: int

    def margin(self, scores: Sequence[Any]) -> Any:
        return (0 if self.high == ZERO else scores[self.high]) - (0 if self.low == ZERO else scores[self.low])


@dataclass(frozen=True)
class Case:
    """A distribution. `evaluate` gives the measure of some scores, with ties broken at random."""

    measure: str
    distribution: dict[str, list[Any]]
    terms: list[LossTerm]
    evaluate: Callable[[Scores], Fraction]
    bayes_scores: Scores

    def gap(self, scores: Scores) -> Fraction:
        return abs(self.evaluate(scores) - self.evaluate(self.bayes_scores))

    def moves(self) -> list[tuple[int, ...]]:
        """The ways to raise or lower a set of scores together. If none lowers a convex risk, nothing does."""
        size = len(self.bayes_scores)
        separate = all(ZERO in (term.high, term.low) for term in self.terms)
        counts = [1] if separate else range(1, size)
        return [
            tuple(step * (i in chosen) for i in range(size))
            for count in counts
            for chosen in combinations(range(size), count)
            for step in (1, -1)
        ]


def _wins(a: Fraction, b: Fraction | int) -> Fraction:
    return Fraction(int(a > b) + int(a >= b), 2)


def _each_alone(shares: Sequence[Fraction], total: Fraction = Fraction(1)) -> list[LossTerm]:
    return [
        term for i, p in enumerate(shares) for term in (LossTerm(p, i, ZERO), LossTerm(total - p, ZERO, i))
    ]


def _errors(shares: Sequence[Fraction], scores: Scores) -> Fraction:
    return sum((p + (1 - 2 * p) * _wins(f, 0) for p, f in zip(shares, scores)), Fraction(0)) / len(shares)


def _misordered(pairs: Sequence[LossTerm], scores: Scores) -> Fraction:
    return sum((pair.weight * _wins(-pair.margin(scores), 0) for pair in pairs), Fraction(0))


def binary_case(eta: Fraction) -> Case:
    """One point, which is positive with probability η."""
    distribution = {"mass": [1.0], "eta": [float(eta)]}
    return Case("error", distribution, _each_alone([eta]), lambda f: _errors([eta], f), [2 * eta - 1])


def auc_case(eta: Sequence[Fraction]) -> Case:
    """Equally likely points, each with its probability η of being positive."""
    total = sum(eta) * (len(eta) - sum(eta))
    pairs = [LossTerm(eta[i] * (1 - eta[j]) / total, i, j) for i, j in product(range(len(eta)), repeat=2)]
    distribution = {"mass": [1 / len(eta)] * len(eta), "eta": list(map(float, eta))}
    return Case("auc", distribution, pairs, lambda f: 1 - _misordered(pairs, f), eta)


def class_case(shares: Sequence[Fraction], strategy: str) -> Case:
    """One point, with a probability for each class."""

    def error(scores: Scores) -> Fraction:
        top = [p for p, f in zip(shares, scores) if f == max(scores)]
        return 1 - sum(top, Fraction(0)) / len(top)

    pairs = [LossTerm(p, i, j) for i, p in enumerate(shares) for j in range(len(shares)) if i != j]
    terms = pairs if strategy == "pairwise" else _each_alone(shares)
    return Case("error", {"probability": list(map(float, shares))}, terms, error, shares)


def label_case(chances: Mapping[tuple[int, ...], Fraction], strategy: str) -> Case:
    """One point, with a probability for each set of labels. Each set has a relevant and an irrelevant one."""
    labels = range(len(next(iter(chances))))
    distribution: dict[str, list[Any]] = {
        "labels": [list(y) for y in chances],
        "probability": list(map(float, chances.values())),
    }

    def by_label(weights: Mapping[tuple[int, ...], Fraction]) -> list[Fraction]:
        return [sum((weight * y[i] for y, weight in weights.items()), Fraction(0)) for i in labels]

    if strategy == "one-vs-all":
        shares = by_label(chances)
        bayes = [2 * p - 1 for p in shares]
        return Case("hamming_loss", distribution, _each_alone(shares), lambda f: _errors(shares, f), bayes)
    weights = {y: p / (sum(y) * (len(y) - sum(y))) for y, p in chances.items()}
    pairs = [
        LossTerm(w, i, j) for y, w in weights.items() for i, j in product(labels, repeat=2) if y[i] > y[j]
    ]
    total = sum(weights.values(), Fraction(0))
    terms = pairs if strategy == "pairwise" else _each_alone(by_label(weights), total)
    return Case("ranking_loss", distribution, terms, lambda f: _misordered(pairs, f), by_label(weights))


class PossibleCounterexample(NamedTuple):
    """Scores that are held to minimise a case's surrogate risk, and why they miss the measure.

    `cause` is "tie" or "wrong side" if the search has shown that they do, "limit" if their multiples
    approach the least risk, and "order" if it has only found them numerically. `scale` is a typical
    difference between scores.
    """

    case: Case
    scores: Scores
    cause: str
    scale: Fraction


def verified(shape: Shape, candidate: PossibleCounterexample) -> Counterexample | None:
    """The counterexample, if its scores minimise the surrogate risk and fall short in the measure."""
    case, scores = candidate.case, candidate.scores
    value = cache(shape.value)

    def risk(at: Scores) -> Interval:
        return sum(exactly(term.weight) * value(Fraction(term.margin(at))) for term in case.terms)

    def rises(step: Fraction) -> list[Interval]:
        moved = ([f + step * m for f, m in zip(scores, move)] for move in case.moves())
        return [risk(other) - lowest for other in moved]

    lowest = risk([f * _FAR for f in scores] if candidate.cause == "limit" else scores)
    if candidate.cause in ("tie", "limit"):
        holds = not any(rise.b < 0 for step in _STEPS for rise in rises(step * candidate.scale))
    elif candidate.cause == "wrong side":
        holds = not any((risk([f * -step for f in scores]) - lowest).b < 0 for step in _STEPS)
    else:
        # If no move of this size helps, a convex risk has a minimiser within one step per score.
        step = _NEAR * candidate.scale
        corners = product((-len(scores) * step, len(scores) * step), repeat=len(scores))
        holds = all(rise.a > 0 for rise in rises(step)) and all(
            case.evaluate([f + shift for f, shift in zip(scores, corner)]) == case.evaluate(scores)
            for corner in corners
        )
    best, reached = float(case.evaluate(case.bayes_scores)), float(case.evaluate(scores))
    minimiser = tuple(to_float(exactly(f)) for f in scores)
    printable = all(map(isfinite, minimiser)) and len(set(minimiser)) == len(set(scores))
    if not (holds and printable) or best == reached:
        return None
    surrogate = to_float(risk(scores))
    return Counterexample(
        case.measure, case.distribution, minimiser, surrogate if isfinite(surrogate) else None, best, reached
    )
