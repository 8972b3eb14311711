"""Searches for a counterexample. Each proposes a `Case` with scores, which `verified` then checks."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cache, partial
from itertools import combinations, permutations, product
from math import floor, log10

import numpy as np

from metricfit._types import Array
from metricfit.consistency._algebra import Interval, exactly, to_float
from metricfit.consistency._counterexamples import (
    Case,
    PossibleCounterexample,
    auc_case,
    binary_case,
    class_case,
    label_case,
)
from metricfit.consistency._shapes import (
    SampledShape,
    Shape,
    convex_minimiser,
    left_minimiser,
    sampled_best_on_left,
)
from metricfit.consistency._signs import HALF_LINE, Point

_HALF = Fraction(1, 2)
_MAX_CLASSES = 12
_MAX_KINKS = 4
# Smaller differences could not be shown in floating point.
_SMALLEST = 1e-14
# For `misranked_labels`: the sets of three labels, their ordered pairs, and the widest margin that is tried.
_LABEL_SETS = np.array([y for y in product((0, 1), repeat=3) if 0 < sum(y) < 3])
_HIGH, _LOW = np.array(list(permutations(range(3), 2))).T
_REACH = 6.0
_TRIES = 12


def uncalibrated(shape: Shape, task: str, strategy: str | None) -> Iterator[PossibleCounterexample]:
    """Two outcomes, of which the likelier does not get the higher score. This defeats every task."""
    for share, score in _failing_shares(shape):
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


def _failing_shares(shape: Shape) -> Iterator[tuple[Fraction, Fraction]]:
    """Values η > ½, each with a best score that is not positive."""
    loss = shape.loss
    if not (shape.facts.convex and shape.proved):
        # Near ½ or 1 a fault is slight, and only a proof can tell it from rounding.
        slight = ("0.505", "0.5005", "0.999") if shape.proved else ()
        for share in map(Fraction, ("0.75", "0.55", "0.95", *slight)):
            score = Fraction(f"{left_minimiser(loss, float(share)):.12g}")
            # Sampling first spares the proof its work on the many losses that have no such fault.
            if not sampled_best_on_left(loss, share, score):
                continue
            if isinstance(shape, SampledShape) or shape.best_on_left(share, score):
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


def at_limit(shape: Shape, strategy: str) -> Iterator[PossibleCounterexample]:
    """Three outcomes, each less likely than not. A saturating loss sends all their scores to its far end."""
    shares = [Fraction(2, 5), Fraction(7, 20), Fraction(1, 4)]
    if strategy == "weighted":
        case = label_case(dict(zip([(1, 0, 0), (0, 1, 0), (0, 0, 1)], shares)), strategy)
    else:
        case = class_case(shares, strategy)
    far = Fraction(f"{convex_minimiser(shape.loss, np.array([0.75]))[0]:.12g}") or Fraction(1)
    yield PossibleCounterexample(case, [-far] * 3, "limit", far)


def at_kinks(shape: Shape, task: str, strategy: str | None) -> Iterator[PossibleCounterexample]:
    """Two outcomes that differ in probability but are both held at a kink, so that their scores tie."""
    for kink in sorted(shape.kinks)[:_MAX_KINKS]:
        slope = cache(lambda side, toward, k=kink: shape.slope(side, k if side else HALF_LINE.start, toward))
        # The score -k is best for one point when its odds of being positive lie in this range.
        low = max(0.0, to_float(slope(1, 1) / slope(-1, -1)))
        high = to_float(slope(1, -1) / slope(-1, 1))
        candidates = []
        for build, multiples in _families(task, strategy, low, high):
            for gap in _decreasing(high - low):
                case = build(gap)
                if case and _only_minimiser(case, multiples, slope):
                    scores = [m * kink.low for m in multiples]
                    candidates.append(PossibleCounterexample(case, scores, "tie", kink.low))
                    break
        yield from sorted(candidates, key=lambda candidate: -candidate.case.gap(candidate.scores))


def _families(
    task: str, strategy: str | None, low: float, high: float
) -> Iterator[tuple[Callable[[Fraction], Case | None], Sequence[int]]]:
    """Ways to build a case from the gap between the tied outcomes, with its scores in units of the kink."""
    if not high - low > _SMALLEST:
        return
    if task == "multiclass" and strategy == "one-vs-all":
        for count in [k for k in range(3, _MAX_CLASSES + 1) if low < 1 / (k - 1) < high][:1]:
            even = Fraction(1, count)
            yield partial(_tied_classes, [even] * count, "one-vs-all"), [-1] * count
        return
    for position in (0.1, 0.3, 0.5, 0.7):
        odds = low + (high - low) * position, low + (high - low) * (position + 0.2)
        if task == "multiclass":
            third = _short_decimal(*(r / (2 + r) for r in odds))
            yield partial(_tied_classes, [(1 - third) / 2, (1 - third) / 2, third], "pairwise"), [1, 1, 0]
        else:
            share = _short_decimal(*(r / (1 + r) for r in odds))
            yield partial(_tied_ranks, share, strategy), [-1, -1, 1] if strategy == "weighted" else [0, 0, 1]


def _tied_classes(shares: list[Fraction], strategy: str, gap: Fraction) -> Case | None:
    if gap >= shares[1]:
        return None
    return class_case([shares[0] + gap, shares[1] - gap, *shares[2:]], strategy)


def _tied_ranks(share: Fraction, strategy: str | None, gap: Fraction) -> Case | None:
    if share + gap >= _HALF:
        return None
    if strategy is None:
        return auc_case([share, share + gap, _HALF])
    return label_case({(0, 0, 1): 1 - share - gap, (1, 1, 0): share, (1, 0, 0): gap}, strategy)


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


def misranked_labels(shape: Shape) -> Iterator[PossibleCounterexample]:
    """Distributions of three labels that a smooth pairwise loss ranks wrongly.

    Every distribution in tenths on three label sets is screened, and the worst ones are solved accurately.
    """
    scale = _natural_scale(shape)
    at_zero = -shape.slope(1, HALF_LINE.start, 1)

    def slope(x: float) -> float:
        return to_float(shape.slope(1 if x >= 0 else -1, Point.of(scale * Fraction(abs(x))), 1) / at_zero)

    tenths = _distributions()
    weights = tenths @ (_LABEL_SETS[:, _HIGH] > _LABEL_SETS[:, _LOW])
    knots = np.linspace(-_REACH, _REACH, 97)
    table = np.clip([slope(x) for x in knots], -1e12, 1e12)
    scores = _solve_roughly(weights, lambda x: np.interp(x, knots, table))
    margins = scores[:, _HIGH] - scores[:, _LOW]
    better = (tenths @ _LABEL_SETS)[:, _HIGH] - (tenths @ _LABEL_SETS)[:, _LOW]
    harm = np.where((better > 0) & (margins < 0), better * np.minimum(-margins, 0.1), 0).max(axis=1)
    harm[np.abs(margins).max(axis=1) > _REACH - 0.1] = 0
    for row in np.argsort(-harm, kind="stable")[:_TRIES]:
        exact = _polish(weights[row], scores[row], np.vectorize(slope)) if harm[row] > 0 else None
        if exact is not None:
            chances = {tuple(y.tolist()): Fraction(int(n), 10) for y, n in zip(_LABEL_SETS, tenths[row]) if n}
            minimiser = [scale * Fraction(f"{x:.9f}") for x in exact]
            yield PossibleCounterexample(label_case(chances, "pairwise"), minimiser, "order", scale)


def _distributions() -> Array:
    splits = [split for split in product(range(1, 9), repeat=3) if sum(split) == 10]
    rows = np.zeros((20, len(splits), len(_LABEL_SETS)), dtype=int)
    for block, support in zip(rows, combinations(range(len(_LABEL_SETS)), 3)):
        block[:, support] = splits
    return rows.reshape(-1, len(_LABEL_SETS))


def _natural_scale(shape: Shape) -> Fraction:
    """About the t at which φ′(t) is half of φ′(-t). Measured in this unit, all rescalings look alike."""
    low, high = -1000.0, 1000.0
    for _ in range(18):
        # Ordinary scales are tried first: a function may overflow far away.
        exponent = min(max((low + high) / 2, min(high, 0) * 2 - 1), max(low, 0) * 2 + 1)
        place = Point.of(Fraction(2.0**exponent))
        near = (2 * shape.slope(1, place, 1) - shape.slope(-1, place, 1)).b < 0
        low, high = (exponent, high) if near else (low, exponent)
    return Fraction(2.0**high)


def _gradient(weights: Array, scores: Array, slope: Callable[[Array], Array]) -> Array:
    """The risk's gradient in the second and third scores. The first stays at 0."""
    slopes = weights * slope(scores[..., _HIGH] - scores[..., _LOW])
    return slopes @ (np.eye(3)[_HIGH] - np.eye(3)[_LOW])[:, 1:]


def _solve_roughly(weights: Array, slope: Callable[[Array], Array]) -> Array:
    """Bisect on the second score, with the third at its best for each trial."""
    scores = np.zeros((len(weights), 3))
    steps = _REACH / 2.0 ** np.arange(1, 13)
    for outer in steps:
        scores[:, 2] = 0
        for inner in steps:
            scores[:, 2] -= inner * np.sign(_gradient(weights, scores, slope)[:, 1])
        scores[:, 1] -= outer * np.sign(_gradient(weights, scores, slope)[:, 0])
    return scores


def _polish(weights: Array, scores: Array, slope: Callable[[Array], Array]) -> Array | None:
    """Newton's method on the true slopes. None if it does not settle."""
    nudges = np.diag([0, 1e-4, 1e-4])
    for _ in range(8):
        with np.errstate(all="ignore"):
            gradient, *nudged = _gradient(weights, scores + nudges, slope)
            hessian = (np.array(nudged) - gradient) / 1e-4
            if not np.linalg.det(hessian) > 1e-9:
                return None
            step = np.linalg.solve(hessian.T, gradient)
        if not np.abs(step).max() < _REACH:
            return None
        scores = scores - np.r_[0, step]
        if np.abs(step).max() < 1e-7:
            return scores
    return None
