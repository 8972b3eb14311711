"""Turning a good ranking towards the top of the list, with a smooth objective that cannot collapse.

    minimise  smoothed miss rate over bands of false-positive rates  +  (alpha / 2) · ‖w − w₀‖²,   ‖w‖ = 1

in whitened coordinates, from the start w₀, at falling temperatures. A measure taken at one cut is
highest where the ROC curve is highest at that cut, so its band is placed anew at each temperature.
"""

import numpy as np

from metricfit._clock import check_time
from metricfit._objectives.by_aim import objectives_for
from metricfit._objectives.smooth import SmoothBands
from metricfit._solvers.linalg.whiten import WhitenedMatrix
from metricfit._solvers.result import LinearFit
from metricfit._solvers.top.problem import TopProblem
from metricfit._types import Array
from metricfit.metrics._curve import Curve

_TEMPERATURES = (0.12, 0.05)  # Warmer ones reward blurring the scores where recall is below a half.
_ANCHOR = 15.0
_STEPS = 30
_LEAST_FALSE_ALARMS = 20  # A band of fewer negatives would be fitted to those rows.
_MOST_ROWS = 50_000  # Of each class at one temperature.


def fit_smooth(
    problem: TopProblem, start: LinearFit, alpha: float | str, rng: np.random.Generator
) -> LinearFit:
    """Improve on `start` for the problem's measure."""
    rows, y, weight = WhitenedMatrix(problem.X, problem.whitening), problem.y, problem.weight
    if isinstance(alpha, str):
        alpha = 2 * _ANCHOR / min(problem.counts.min(), _MOST_ROWS)
    anchor = rows.weights(start)
    if not anchor.any():
        return rows.fit(anchor, "smooth", alpha)
    w = anchor = anchor / np.linalg.norm(anchor)
    bands = objectives_for(problem.measure).bands
    for temperature in _TEMPERATURES:
        scores = rows @ w
        curve = Curve.of(y, scores, weight)
        least = min(0.25, _LEAST_FALSE_ALARMS * curve.row_weights[1] / curve.negatives)
        objective = bands(problem.measure, curve, least, temperature * _spread(curve))
        kept, kept_weight = _thinned(problem, scores, curve, objective, rng)
        w = _minimise(rows.take(kept), y[kept], kept_weight, objective, w, anchor, alpha)
    return rows.fit(w, "smooth", alpha)


def _spread(curve: Curve) -> float:
    """The standard deviation of scores within a class, which is near 1 after full whitening."""
    variances = [np.cov(curve.scores, aweights=mass, ddof=0) for mass in (curve.pos, curve.neg)]
    return max(float(np.sqrt(np.mean(variances))), 0.1)


def _thinned(
    problem: TopProblem, scores: Array, curve: Curve, objective: SmoothBands, rng: np.random.Generator
) -> tuple[Array, Array | None]:
    """A weighted sample of the rows, richest in those that can still cross a band."""
    y = problem.y
    if len(y) <= _MOST_ROWS and problem.X.size <= 100 * _MOST_ROWS:
        return np.arange(len(y)), problem.weight
    lowest = min(3 * objective.edges[-1], 0.999) * curve.negatives
    far = ~y & (scores < curve.scores[np.searchsorted(curve.groups.fp[1:], lowest)])
    chance = np.where(far, 0.2, 1.0)
    chance *= np.minimum(1, _MOST_ROWS / np.bincount(y, chance))[y.astype(np.intp)]
    kept = np.flatnonzero(rng.random(len(y)) < chance)
    return kept, (1 if problem.weight is None else problem.weight[kept]) / chance[kept]


def _minimise(
    rows: WhitenedMatrix,
    y: Array,
    weight: Array | None,
    objective: SmoothBands,
    w: Array,
    anchor: Array,
    alpha: float,
) -> Array:
    from scipy.optimize import minimize

    def on_sphere(v: Array) -> tuple[float, Array]:
        check_time()
        length = np.linalg.norm(v)
        unit = v / length
        value, slopes = objective(rows @ unit, y, weight)
        gradient = rows.pull(slopes) - alpha * anchor
        return value + alpha * (1 - unit @ anchor), (gradient - unit * (unit @ gradient)) / length

    v = minimize(on_sphere, w, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS, "ftol": 1e-6}).x
    return v / np.linalg.norm(v)
