"""Searching for a distribution on which the surrogate's minimiser is not the best for the measure."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cache
from math import floor, log10
from typing import NamedTuple

import numpy as np

from metricfit._objectives.formula import Loss
from metricfit.consistency._counterexamples.cases import (
    Case,
    Scores,
    auc_case,
    binary_case,
    class_case,
    label_case,
)
from metricfit.consistency._shapes.conditional import convex_minimiser, left_minimiser, sampled_best_on_left
from metricfit.consistency._shapes.shape import Shape
from metricfit.consistency._symbolic.intervals import Interval, exactly, to_float
from metricfit.consistency._symbolic.signs import HALF_LINE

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
