"""Small distributions, each with its surrogate risk and the measure that the user cares about."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, product
from typing import Any, NamedTuple, TypeAlias

Scores: TypeAlias = Sequence[Fraction]
# In a term, the position of a score that is fixed at 0.
ZERO = -1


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
        """Raising or lowering a set of scores together. If none lowers a convex risk, nothing does."""
        size = len(self.bayes_scores)
        separate = all(ZERO in (term.high, term.low) for term in self.terms)
        counts = [1] if separate else range(1, size)
        return [
            tuple(step * (i in chosen) for i in range(size))
            for count in counts
            for chosen in combinations(range(size), count)
            for step in (1, -1)
        ]


def _beats(a: Fraction, b: Fraction | int) -> Fraction:
    return Fraction(int(a > b) + int(a >= b), 2)


def _floats(values: Sequence[Fraction]) -> list[float]:
    return [float(value) for value in values]


def _each_alone(shares: Sequence[Fraction], total: Fraction = Fraction(1)) -> list[LossTerm]:
    return [
        term for i, p in enumerate(shares) for term in (LossTerm(p, i, ZERO), LossTerm(total - p, ZERO, i))
    ]


def _errors(shares: Sequence[Fraction], scores: Scores) -> Fraction:
    return sum((p + (1 - 2 * p) * _beats(f, 0) for p, f in zip(shares, scores)), Fraction(0)) / len(shares)


def _misordered(pairs: Sequence[LossTerm], scores: Scores) -> Fraction:
    return sum((pair.weight * _beats(-pair.margin(scores), 0) for pair in pairs), Fraction(0))


def binary_case(eta: Fraction) -> Case:
    """One point, which is positive with probability η."""
    distribution = {"mass": [1.0], "eta": [float(eta)]}
    return Case("error", distribution, _each_alone([eta]), lambda f: _errors([eta], f), [2 * eta - 1])


def auc_case(eta: Sequence[Fraction]) -> Case:
    """Equally likely points, each with its probability η of being positive."""
    total = sum(eta) * (len(eta) - sum(eta))
    pairs = [LossTerm(eta[i] * (1 - eta[j]) / total, i, j) for i, j in product(range(len(eta)), repeat=2)]
    distribution = {"mass": [1 / len(eta)] * len(eta), "eta": _floats(eta)}
    return Case("auc", distribution, pairs, lambda f: 1 - _misordered(pairs, f), eta)


def class_case(shares: Sequence[Fraction], strategy: str) -> Case:
    """One point, with a probability for each class."""

    def error(scores: Scores) -> Fraction:
        top = [p for p, f in zip(shares, scores) if f == max(scores)]
        return 1 - sum(top, Fraction(0)) / len(top)

    pairs = [LossTerm(p, i, j) for i, p in enumerate(shares) for j in range(len(shares)) if i != j]
    terms = pairs if strategy == "pairwise" else _each_alone(shares)
    return Case("error", {"probability": _floats(shares)}, terms, error, shares)


def label_case(chances: Mapping[tuple[int, ...], Fraction], strategy: str) -> Case:
    """One point, with a probability for each set of labels. Each set has a relevant and an irrelevant one."""
    labels = range(len(next(iter(chances))))
    distribution: dict[str, list[Any]] = {
        "labels": [list(y) for y in chances],
        "probability": _floats(list(chances.values())),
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
