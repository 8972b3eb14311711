"""Searching distributions of three labels for one that a smooth pairwise loss ranks wrongly."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import combinations, permutations, product

import numpy as np

from metricfit._types import Array
from metricfit.consistency._algebra import to_float
from metricfit.consistency._counterexamples import PossibleCounterexample, label_case
from metricfit.consistency._shapes import Shape
from metricfit.consistency._signs import HALF_LINE, Point

_LABEL_SETS = np.array([y for y in product((0, 1), repeat=3) if 0 < sum(y) < 3])
_HIGH, _LOW = np.array(list(permutations(range(3), 2))).T
_REACH = 6.0
_TRIES = 12


def misranked_labels(shape: Shape) -> Iterator[PossibleCounterexample]:
    """Screen every distribution in tenths on three label sets, then solve the worst ones accurately."""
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
            found = [scale * Fraction(f"{x:.9f}") for x in exact]
            yield PossibleCounterexample(label_case(chances, "pairwise"), found, "order", scale)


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
    pulls = weights * slope(scores[..., _HIGH] - scores[..., _LOW])
    return pulls @ (np.eye(3)[_HIGH] - np.eye(3)[_LOW])[:, 1:]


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
