"""Searching for a distribution on which the surrogate's minimiser is not the best for the measure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import combinations, product
from math import floor, isfinite, log10
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metricfit._objectives.formula import Loss
from metricfit.consistency._algebra import Interval, exactly, to_float
from metricfit.consistency._results import Counterexample
from metricfit.consistency._shapes import Shape, convex_minimiser, left_minimiser, sampled_best_on_left
from metricfit.consistency._signs import HALF_LINE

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


_HALF = Fraction(1, 2)
_MAX_CLASSES = 12
_MAX_KINKS = 4
# Smaller differences could not be shown in floating point.
_SMALLEST = 1e-14


class PossibleCounterexample(NamedTuple):
    """Scores that are held to minimise a case's surrogate risk, and why they miss the measure.

    `cause` is "tie" or "wrong side" if the search has shown that they do, and "order" if it has only
    found them numerically. `scale` is a typical difference between scores.
    """

    case: Case
    scores: Scores
    cause: str
    scale: Fraction


def uncalibrated(
    loss: Loss, shape: Shape, task: str, strategy: str | None
) -> Iterator[PossibleCounterexample]:
    """Two outcomes, of which the likelier does not get the higher score. This defeats every task."""
    for share, score in _failing_shares(loss, shape):
        zero = Fraction(0)
        scores = [score, zero if strategy == "pairwise" else -score]
        if task == "binary":
            case, scores = binary_case(share), [score]
        elif task == "auc":
            case, scores = auc_case([_HALF, share]), [zero, score]
        elif task == "multiclass":
            case = class_case([share, 1 - share], str(strategy))
        else:
            case = label_case({(1, 0): share, (0, 1): 1 - share}, str(strategy))
        yield PossibleCounterexample(case, scores, "wrong side" if score else "tie", -score or Fraction(1))


def _failing_shares(loss: Loss, shape: Shape) -> Iterator[tuple[Fraction, Fraction]]:
    """Values η > ½, each with a best score that is not positive."""
    if not (shape.facts.convex and shape.proved):
        for share in (Fraction(3, 4), Fraction(11, 20), Fraction(19, 20)):
            score = Fraction(f"{left_minimiser(loss, float(share)):.12g}")
            # Sampling first spares the proof its work on the many losses that have no such fault.
            if sampled_best_on_left(loss, share, score) and shape.best_on_left(share, score):
                yield share, score
        return
    left, right = (shape.slope(1, HALF_LINE.start, toward) for toward in (-1, 1))
    for gap in _decreasing(0.25):
        share = _HALF + gap
        rise, fall = exactly(share), exactly(1 - share)
        if (rise * right - fall * left).a < 0:
            continue
        if (fall * right - rise * left).a >= 0:
            yield share, Fraction(0)
            continue
        score = Fraction(f"{left_minimiser(loss, float(share)):.12g}")
        if score := score or -Fraction(convex_minimiser(loss, np.array([float(1 - share)]))[0]):
            yield share, score


def at_kinks(shape: Shape, task: str, strategy: str | None) -> Iterator[PossibleCounterexample]:
    """Two outcomes that differ in probability but are both held at a kink, so that their scores tie."""
    for kink in sorted(shape.kinks)[:_MAX_KINKS]:
        slope = cache(lambda side, toward, k=kink: shape.slope(side, k if side else HALF_LINE.start, toward))
        # The score -k is best for one point when its odds of being positive lie in this range.
        low = max(0.0, to_float(slope(1, 1) / slope(-1, -1)))
        high = to_float(slope(1, -1) / slope(-1, 1))
        found = []
        for build, multiples in _families(task, strategy, low, high):
            for gap in _decreasing(high - low):
                case = build(gap)
                if case and _only_minimiser(case, multiples, slope):
                    found.append(
                        PossibleCounterexample(case, [m * kink.low for m in multiples], "tie", kink.low)
                    )
                    break
        yield from sorted(found, key=lambda candidate: -candidate.case.gap(candidate.scores))


def _families(
    task: str, strategy: str | None, low: float, high: float
) -> Iterator[tuple[Callable[[Fraction], Case | None], Sequence[int]]]:
    """Ways to build a case from the gap between the tied outcomes, with its scores in units of the kink."""
    if not high - low > _SMALLEST:
        return
    if task == "multiclass" and strategy == "one-vs-all":
        for count in [k for k in range(3, _MAX_CLASSES + 1) if low < 1 / (k - 1) < high][:1]:
            even = Fraction(1, count)
            yield _classes([even] * count, "one-vs-all"), [-1] * count
        return
    for position in (0.1, 0.3, 0.5, 0.7):
        odds = low + (high - low) * position, low + (high - low) * (position + 0.2)
        if task == "multiclass":
            third = _short_decimal(*(r / (2 + r) for r in odds))
            yield _classes([(1 - third) / 2, (1 - third) / 2, third], "pairwise"), [1, 1, 0]
        else:
            share = _short_decimal(*(r / (1 + r) for r in odds))
            yield _ranks(share, strategy), [-1, -1, 1] if strategy == "weighted" else [0, 0, 1]


def _classes(shares: list[Fraction], strategy: str) -> Callable[[Fraction], Case | None]:
    def build(gap: Fraction) -> Case | None:
        return (
            class_case([shares[0] + gap, shares[1] - gap, *shares[2:]], strategy) if gap < shares[1] else None
        )

    return build


def _ranks(share: Fraction, strategy: str | None) -> Callable[[Fraction], Case | None]:
    def build(gap: Fraction) -> Case | None:
        if share + gap >= _HALF:
            return None
        if strategy is None:
            return auc_case([share, share + gap, _HALF])
        return label_case({(0, 0, 1): 1 - share - gap, (1, 1, 0): share, (1, 0, 0): gap}, strategy)

    return build


def _only_minimiser(case: Case, multiples: Sequence[int], slope: Callable[[int, int], Interval]) -> bool:
    """Whether the risk rises in every direction, by the exact slopes on each side of the kink."""
    for move in case.moves():
        rate = exactly(0)
        for term in case.terms:
            if change := term.margin(move):
                rate += exactly(term.weight * change) * slope(term.margin(multiples), change)
        if not rate.a > 0:
            return False
    return True


def _decreasing(largest: float) -> Iterator[Fraction]:
    """Round numbers from `largest` down."""
    for places in range(1, 15):
        yield from (gap for digit in (5, 2, 1) if (gap := Fraction(digit, 10**places)) <= largest)


def _short_decimal(low: float, high: float) -> Fraction:
    """A number in the range, with as few decimal places as can be."""
    places = max(0, floor(-log10(high)))
    while True:
        value = Fraction(floor(Fraction(high) * 10**places), 10**places)
        if value >= low:
            return value
        places += 1


_STEPS = [Fraction(10) ** k for k in (-9, -6, -3, -1, 0, 2)]
_NEAR = Fraction(1, 1000)


def verified(shape: Shape, candidate: PossibleCounterexample) -> Counterexample | None:
    """The counterexample, if its scores minimise the surrogate risk and fall short in the measure."""
    case, scores = candidate.case, candidate.scores
    value = cache(shape.value)

    def risk(at: Scores) -> Interval:
        return sum(exactly(term.weight) * value(Fraction(term.margin(at))) for term in case.terms)

    def rises(step: Fraction) -> list[Interval]:
        moved = ([f + step * m for f, m in zip(scores, move)] for move in case.moves())
        return [risk(other) - lowest for other in moved]

    lowest = risk(scores)
    if candidate.cause == "tie":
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
    surrogate = to_float(lowest)
    return Counterexample(
        case.measure, case.distribution, minimiser, surrogate if isfinite(surrogate) else None, best, reached
    )
