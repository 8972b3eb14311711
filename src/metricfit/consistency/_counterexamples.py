"""Finding a small distribution on which a loss's minimiser is not the best for the measure.

Each search, such as `uncalibrated`, proposes a `Case` with scores, and `verified` checks them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from itertools import combinations, permutations, product
from math import floor, isfinite, log10
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metricfit._types import Array
from metricfit.consistency._algebra import Interval, exactly, to_float
from metricfit.consistency._shapes import (
    SampledShape,
    Shape,
    convex_minimiser,
    left_minimiser,
    sampled_best_on_left,
)
from metricfit.consistency._signs import HALF_LINE, Point

Scores: TypeAlias = Sequence[Fraction]
# In a term, the position of a score that is fixed at 0.
ZERO = -1
# The moves that test a minimiser, as multiples of a typical difference between its scores.
_STEPS = [Fraction(10) ** k for k in (-9, -6, -3, -1, 0, 2)]
_NEAR = Fraction(1, 1000)
# Scores that are multiplied by this lie beyond all those moves.
_FAR = 1000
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
