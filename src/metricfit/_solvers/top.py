"""The linear solvers for measures that look at the top of the list.

`fit_top` runs one by name, and `fit_best` chooses one, as the estimators' `solver="auto"`. The batch solvers
and "smooth" are here, and the online ones in `top_online`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._objectives.boosting import objectives_for
from metricfit._objectives.top import PRBEP, SmoothBands
from metricfit._runtime import check_time
from metricfit._solvers.exact import solve_exact
from metricfit._solvers.held_out import (
    FEWEST_ROWS,
    FOLDS,
    capped_sample,
    cross_fitted_scores,
    stratified_folds,
)
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.nonsmooth import falls_short, minimise_cutting_plane, minimise_subgradient
from metricfit._solvers.scaling import LinearFit, ScoreLoss, class_rows, clip_outliers
from metricfit._solvers.top_online import (
    BatchDealer,
    MiniBatch,
    averaged_leader,
    descend,
    one_pass_batches,
    smallest_batch,
    stamp,
    two_pass_batches,
)
from metricfit._solvers.top_problem import TopProblem, WhitenedMatrix, can_whiten, discriminant, hinge_alpha
from metricfit._types import Array, Matrix
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import Measure, value
from metricfit.metrics._thresholds import choose_threshold, default_rule

_MOST_ROUNDS = 10
_LEAST_GAIN = 0.01  # The share of the objective that a round must remove for another to follow.

# For the comparison of candidates.
_ENOUGH_HELD_OUT = 4000  # Rows of each class, after which no further fold is fitted.
_MOST_COMPARED = 100_000  # Rows of each class. The winner is refitted on all rows.

# For the smooth solver.
_TEMPERATURES = (0.12, 0.05)  # Warmer ones reward blurring the scores where recall is below a half.
_ANCHOR = 15.0
_STEPS = 30
_LEAST_FALSE_ALARMS = 20  # A band of fewer negatives would be fitted to those rows.
_MOST_ROWS = 50_000  # Of each class at one temperature.


def fit_top(
    X: Matrix,
    y: Array,
    weight: Array | None = None,
    *,
    measure: Measure,
    solver: str,
    alpha: float | str = "auto",
    seed: int = 0,
    surrogate: str = "auto",
    keep_outliers: bool = False,
) -> LinearFit:
    """Train on rows of any order and scale. For F-beta and accuracy, a score above 0 flags a row.

    With `keep_outliers`, no cell is wild however far it lies from the others in its column.
    """
    if solver not in measure.definition.solvers:
        valid = ", ".join(("auto", *measure.definition.solvers))
        raise InputError(f"The solver {quote(solver)} cannot train for {measure}. Valid solvers: {valid}.")
    problem = TopProblem(X if keep_outliers else clip_outliers(X, weight), y, weight, measure, surrogate)
    rng = np.random.default_rng(seed)
    if solver == "smooth":
        fit = fit_smooth(problem, fit_logistic(problem.X, problem.y, problem.weight), alpha, rng)
    elif solver == "plugin":
        fit = replace(fit_logistic(problem.X, problem.y, problem.weight, alpha=alpha), solver=solver)
    else:
        fit = solve(problem, solver, alpha, rng)
    return with_threshold(fit, problem) if measure.needs_threshold else fit


def fit_best(
    X: Matrix, y: Array, weight: Array | None, measure: Measure, alpha: float | str, seed: int
) -> LinearFit:
    """Fit a few quick candidates, and keep the one with the highest measure on held-out rows.

    A tie goes to the simplest.
    """
    problem, rng = TopProblem(X, y, weight, measure), np.random.default_rng(seed)
    if problem.counts.min() < FEWEST_ROWS:
        return _fit_candidate("logistic", problem, alpha, rng, fit_logistic(X, y, weight, alpha=alpha))
    names = ["logistic", "exact"] if can_whiten(X) else ["logistic"]
    names += [name for name in ("smooth", "stamp", "1pmb") if name in measure.definition.solvers]
    capped = np.bincount(*capped_sample(y, weight, _MOST_COMPARED, seed), minlength=len(y))
    splits = stratified_folds(y, capped, seed)[: math.ceil(FOLDS * _ENOUGH_HELD_OUT / problem.counts.min())]

    fits: dict[str, list[LinearFit]] = {name: [] for name in names}
    totals, logistic = dict.fromkeys(names, 0.0), None
    for split in splits:
        train, test = TopProblem(X, y, split.weights(capped), problem.measure), split.test
        logistic = fit_logistic(train.X, train.y, train.weight, alpha=alpha, start=logistic)
        for name in names:
            fits[name].append(fit := _fit_candidate(name, train, alpha, rng, logistic))
            # Each split's fit has a scale and a threshold of its own, so their scores are not pooled.
            totals[name] += value(problem.measure, Curve.of(y[test], fit.scores(X[test]), capped[test]))

    best = max(names, key=lambda name: totals[name])
    if best in ("logistic", "smooth"):
        logistic = fit_logistic(problem.X, problem.y, problem.weight, alpha=alpha, start=logistic)
    assert logistic is not None
    fit = _fit_candidate(best, problem, alpha, rng, logistic)
    if best != "logistic":  # Held-out rows have vouched for it, so a collapse of its surrogate is no news.
        fit = replace(fit, warnings=[])
    if sum(len(split.test) for split in splits) == problem.counts.sum():
        fit.held_out = cross_fitted_scores(fit, fits[best], splits, X, weight)
    return fit


def _fit_candidate(
    name: str, problem: TopProblem, alpha: float | str, rng: np.random.Generator, logistic: LinearFit
) -> LinearFit:
    if name == "logistic":
        fit = logistic
    elif name == "smooth":
        fit = fit_smooth(problem, logistic, alpha, rng)
    elif name == "exact":
        fit = solve_exact(problem.moments, hinge_alpha(alpha, problem.whitening, problem.counts))
    else:
        fit = solve(problem, name, alpha, rng)
    return with_threshold(fit, problem) if problem.measure.needs_threshold else fit


def solve(problem: TopProblem, solver: str, alpha: float | str, rng: np.random.Generator) -> LinearFit:
    """Run `stamp` or one of `SURROGATE_SOLVERS` from w = 0."""
    rows, surrogate = problem.rows, problem.surrogate
    alpha = hinge_alpha(alpha, problem.whitening, problem.counts)
    converged = True

    def batches(scheme: Callable[..., Iterator[MiniBatch]]) -> Iterator[MiniBatch]:
        dealer = BatchDealer(class_rows(problem.y, rng=rng), problem.weight, surrogate.share)
        return scheme(dealer, smallest_batch(problem.X), surrogate.least_rows)

    if solver == "stamp":
        rows = WhitenedMatrix(problem.X, problem.whitening, intercept=True)
        beta = float(problem.measure.value or 1)
        w = stamp(rows, batches(one_pass_batches), beta, surrogate.share, alpha / 4)
        return rows.fit(w, solver, alpha)
    if solver in ("1pmb", "2pmb"):
        scheme = one_pass_batches if solver == "1pmb" else two_pass_batches
        w = descend(rows, batches(scheme), surrogate.objective, alpha, surrogate.radius(alpha))
    elif solver == "ftrl":
        w = averaged_leader(problem, rng.permutation(len(problem.y)), alpha)
    else:
        w, converged = _minimise_batch(problem, solver, alpha)
    fit = rows.fit(w, solver, alpha).warn_unless(converged)
    fit.warnings += surrogate.check_collapse(fit, problem.X, problem.y, problem.weight)
    return fit


def with_threshold(fit: LinearFit, problem: TopProblem) -> LinearFit:
    """The fit, shifted so that 0 is the measure's threshold on the problem's rows."""
    curve = Curve.of(problem.y, fit.scores(problem.X), problem.weight)
    return replace(fit, intercept=fit.intercept - choose_threshold(default_rule(problem.measure), curve))


def _minimise_batch(problem: TopProblem, solver: str, alpha: float) -> tuple[Array, bool]:
    """Run cutting planes or subgradient descent. Return the weights, and whether they converged.

    Both need a convex objective. A ramp is minimised in convex-concave rounds: each fixes the top k
    positives of the weights so far, which gives a convex bound that touches the ramp there.
    """
    rows, y, weight, surrogate = problem.rows, problem.y, problem.weight, problem.surrogate
    ramp, radius = surrogate.ramp, surrogate.radius(alpha)

    def minimise(loss: ScoreLoss, start: Array | None) -> tuple[Array, bool]:
        if solver == "cutting-plane":
            run = minimise_cutting_plane(rows, loss, alpha=alpha, start=start)
            return run.w, run.converged
        return minimise_subgradient(rows, loss, alpha=alpha, radius=radius, start=start), True

    if ramp is None:
        loss = partial(surrogate.convex, y=y, weight=weight)
        w, converged = minimise(loss, None)
    else:
        w, last = discriminant(rows, y, weight), np.inf
        for round_ in range(_MOST_ROUNDS):
            loss = partial(PRBEP(), y=y, weight=ramp.convex_weights(rows @ w, y, weight))
            w, converged = minimise(loss, w if round_ else None)
            reached = ramp(rows @ w, y, weight)[0] + alpha / 2 * float(w @ w)
            if reached >= (1 - _LEAST_GAIN) * last:
                break
            last = reached
    if solver == "subgradient":
        converged = not falls_short(rows, loss, w, alpha=alpha)
    return w, converged


def fit_smooth(
    problem: TopProblem, start: LinearFit, alpha: float | str, rng: np.random.Generator
) -> LinearFit:
    """Turn a good ranking towards the top of the list, with a smooth objective that cannot collapse.

        smoothed miss rate over bands of false-positive rates  +  (alpha / 2) · ‖w − w₀‖²,   ‖w‖ = 1

    is minimised in whitened coordinates, from the start w₀, at falling temperatures. A measure taken at one
    cut is highest where the ROC curve is highest at that cut, so its band is placed anew at each temperature.
    """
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
        w = _on_sphere(rows.take(kept), partial(objective, y=y[kept], weight=kept_weight), w, anchor, alpha)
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


def _on_sphere(rows: WhitenedMatrix, loss: ScoreLoss, w: Array, anchor: Array, alpha: float) -> Array:
    """Minimise the loss plus (alpha / 2) · ‖w − anchor‖² over weights of length 1, from `w`."""
    from scipy.optimize import minimize

    def value_and_gradient(v: Array) -> tuple[float, Array]:
        check_time()
        length = np.linalg.norm(v)
        unit = v / length
        missed, slopes = loss(rows @ unit)
        gradient = slopes @ rows - alpha * anchor
        return missed + alpha * (1 - unit @ anchor), (gradient - unit * (unit @ gradient)) / length

    options = {"maxiter": _STEPS, "ftol": 1e-6}
    v = minimize(value_and_gradient, w, jac=True, method="L-BFGS-B", options=options).x
    return v / np.linalg.norm(v)
