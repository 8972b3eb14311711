"""95% intervals for every measure."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np

from metricfit._results import Interval
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._formulas import Groups
from metricfit.metrics._measure import AUC, Measure, formula, value
from metricfit.metrics._resample import Resampled

Z = 1.959963984540054
THRESHOLD_FIGURES = ("flagged", "precision", "recall", "fpr")
# How many degrees of freedom the model of AUC's variance counts for, beside DeLong's estimate.
_MODEL_FREEDOM = 4.0


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    def as_dict(self) -> Interval:
        """The form used in JSON."""
        return {"value": float(self.value), "low": float(self.low), "high": float(self.high)}

    def __float__(self) -> float:
        return float(self.value)


def threshold_figures(curve: Curve) -> tuple[str, ...]:
    """With amounts, the share of the positives' total that is flagged is a figure too."""
    return THRESHOLD_FIGURES + ("amount",) * (curve.amounts is not None)


def standard_error(interval: Interval) -> float:
    return (interval["high"] - interval["low"]) / (2 * Z)


def errors_below(higher: Interval, lower: Interval) -> float:
    """By how many standard errors of their difference the second figure lies below the first."""
    noise = math.hypot(higher["value"] - higher["low"], lower["high"] - lower["value"]) / Z
    return (higher["value"] - lower["value"]) / max(noise, 1e-12)


def wilson(share: Array, rows: Array, z: float = Z) -> tuple[Array, Array]:
    """Wilson's limits for proportions."""
    middle = (share + z**2 / (2 * rows)) / (1 + z**2 / rows)
    half = z * np.sqrt(np.maximum(share * (1 - share), 0) / rows + z**2 / (4 * rows**2)) / (1 + z**2 / rows)
    return np.clip(middle - half, 0, share), np.clip(middle + half, share, 1)


def corrected_wilson(share: float, rows: float, z: float = Z) -> tuple[float, float]:
    """With the continuity correction, half a row to each side, which keeps them true near 0 and 1."""
    low, high = wilson(np.clip(share + np.array([-0.5, 0.5]) / rows, 0, 1), np.array(rows), z)
    return float(low[0]), float(high[1])


def effective_rows(curve: Curve) -> tuple[float, float]:
    """How many equally weighted positives and negatives would tell as much as the curve's."""
    return curve.positives / curve.row_weights[0], curve.negatives / curve.row_weights[1]


def placements(curve: Curve, auc: float) -> tuple[Array, Array]:
    """By group, the pull on AUC of a unit of positive weight, and of a unit of negative weight."""
    groups = curve.groups
    beaten = 1 - (groups.fp[:-1] + curve.neg / 2) / curve.negatives
    beating = (groups.tp[:-1] + curve.pos / 2) / curve.positives
    return (beaten - auc) / curve.positives, (beating - auc) / curve.negatives


def delong(curve: Curve, auc: float) -> tuple[float, float]:
    """DeLong's variance of AUC, and Satterthwaite's degrees of freedom for that variance."""
    variance = unsteadiness = 0.0
    classes = placements(curve, auc), (curve.pos_squares, curve.neg_squares), effective_rows(curve)
    for pull, squares, rows, row_weight in zip(*classes, curve.row_weights):
        pull *= pull
        variance += float(pull @ squares) * rows / max(rows - 1, 1)
        unsteadiness += float((pull * pull) @ squares) * row_weight**2
    return variance, 2 * variance**2 / unsteadiness if unsteadiness > 0 else 0.0


def _edge(inside: float, outside: float, holds: Callable[[float], bool]) -> float:
    for _ in range(45):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside


def _auc_estimate(curve: Curve, widen: float) -> Estimate:
    """DeLong's interval in score form, as Wilson's is for a proportion.

    The variance follows the supposed AUC as in Newcombe (2006), scaled to DeLong's at the observed one.
    Where few rows are misordered DeLong's variance is unreliable, and the scale leans towards 1.
    """
    auc = value(AUC, curve)
    positives, negatives = effective_rows(curve)

    def modelled(a: float) -> float:
        shape = (1 - a) / (2 - a) + a / (1 + a)
        return a * (1 - a) * (1 + ((positives + negatives) / 2 - 1) * shape) / (positives * negatives)

    variance, freedom = delong(curve, auc)
    scale = 1.0
    if modelled(auc) > 0:
        scale = (freedom * variance / modelled(auc) + _MODEL_FREEDOM) / (freedom + _MODEL_FREEDOM)

    def plausible(a: float) -> bool:
        return (a - auc) ** 2 <= (Z * widen) ** 2 * scale * modelled(a)

    return Estimate(auc, _edge(auc, 0.0, plausible), _edge(auc, 1.0, plausible))


def estimate(
    measure: Measure, curve: Curve, threshold: float = 0.0, *, seed: int = 0, widen: float = 1.0
) -> Estimate:
    """A measure with its interval. `widen` multiplies the standard error."""
    if rescaled := measure.definition.of_auc:
        return Estimate(*map(rescaled, astuple(_auc_estimate(curve, widen))))
    exact = value(measure, curve, threshold)
    if measure.needs_threshold:
        curve, threshold = curve.decided(threshold), 0.0
    resampled = Resampled.of(curve, threshold if measure.needs_threshold else None, seed, widen)
    return Estimate(exact, *resampled.limits(formula(measure, resampled.curve, threshold), exact, measure))


def figure_at(name: str, curve: Curve, threshold: float, *, seed: int = 0, widen: float = 1.0) -> Estimate:
    """One of the `threshold_figures`, with its interval."""
    decided = curve.decided(threshold)
    resampled = Resampled.of(decided, 0.0, seed, widen)
    exact = float(np.clip(decided.groups.at_cut(name, 1), 0, 1))
    figure = partial(Groups.at_cut, name=name, cut=resampled.curve.cut(0.0))
    return Estimate(exact, *resampled.limits(figure, exact))


def student(freedom: float) -> float:
    """Student's 97.5% quantile over the normal one, by its series. At one degree of freedom it is too low."""
    return 1 + (Z**2 + 1) / (4 * freedom) + (5 * Z**4 + 16 * Z**2 + 3) / (96 * freedom**2)
