"""A threshold that is the best on some rows owes a part of that to their luck. This takes the part away."""

from dataclasses import replace

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve, bin_starts
from metricfit.metrics._formulas import ratio
from metricfit.metrics._thresholds import Rule, choose_threshold
from metricfit.noise._corrected import corrected_where_possible

_SEEKING = ("best", "cost", "precision")  # The other rules only count rows, and seek no lucky cut.
_DRAWS = 40
_SHARES = np.concatenate([np.geomspace(1e-5, 0.05, 300, endpoint=False), np.linspace(0.05, 1, 400)])


def as_on_new_rows(
    curve: Curve, threshold: float, rule: Rule, rates: tuple[float, float], seed: int
) -> Curve:
    """`curve.decided(threshold)`, less what choosing by `rule` gained, as a bootstrap has it (Efron 1983).

    Each draw sets a threshold of its own. The gain is how the share of each class that it flags differs
    between the draw and the rows themselves.
    """
    decided = curve.decided(threshold)
    if rule.kind not in _SEEKING or not 0 < curve.cut(threshold) < len(curve.scores):
        return decided
    binned, rng = (
        curve.binned(bin_starts((curve.groups.tp, curve.groups.fp), _SHARES)),
        np.random.default_rng(seed),
    )

    def drawn(mass: Array, squares: Array) -> Array:
        scale = ratio(squares, mass)
        return rng.standard_gamma(ratio(mass, scale)) * scale

    def shares(some: Curve, cut: int) -> Array:
        return np.array([some.groups.tp[cut] / some.positives, some.groups.fp[cut] / some.negatives])

    gains, own = [], binned.cut(threshold)
    for _ in range(_DRAWS):
        draw = replace(
            binned, pos=drawn(binned.pos, binned.pos_squares), neg=drawn(binned.neg, binned.neg_squares)
        )
        if draw.positives > 0 and draw.negatives > 0:
            cut = draw.cut(choose_threshold(rule, corrected_where_possible(draw, rates)))
            # The last two terms average to nothing, and cancel most of the draw's noise.
            gains.append(shares(draw, cut) - shares(binned, cut) - shares(draw, own) + shares(binned, own))
    gain = np.mean(gains, axis=0) if gains else np.zeros(2)
    pos, neg = (
        mass + np.array([-1, 1]) * np.clip(moved * mass.sum(), -mass[1] / 2, mass[0] / 2)
        for mass, moved in zip((decided.pos, decided.neg), gain)
    )
    pos_weight, neg_weight = curve.row_weights
    pos_squares = np.where(decided.pos > 0, ratio(decided.pos_squares, decided.pos), pos_weight) * pos
    neg_squares = np.where(decided.neg > 0, ratio(decided.neg_squares, decided.neg), neg_weight) * neg
    amounts = None if decided.amounts is None else decided.amounts * ratio(pos, decided.pos)
    return Curve(decided.scores, pos, neg, pos_squares, neg_squares, decided.unit, amounts=amounts)
