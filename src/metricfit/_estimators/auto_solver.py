"""The estimators' `solver="auto"`: fit a few quick candidates, and keep the best on held-out rows."""

import math
from dataclasses import replace

import numpy as np

from metricfit._solvers.exact import solve_exact
from metricfit._solvers.held_out import (
    FEWEST_ROWS,
    FOLDS,
    capped_sample,
    cross_fitted_scores,
    stratified_folds,
)
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.scaling import LinearFit
from metricfit._solvers.top import fit_smooth, solve, with_threshold
from metricfit._solvers.top_problem import TopProblem, hinge_alpha
from metricfit._solvers.whiten import can_whiten
from metricfit._types import Array, Matrix
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import Measure, value

_ENOUGH_HELD_OUT = 4000  # Rows of each class, after which no further fold is fitted.
_MOST_ROWS = 100_000  # Of each class, for the comparison. The winner is refitted on all rows.


def fit_best(
    X: Matrix, y: Array, weight: Array | None, measure: Measure, alpha: float | str, seed: int
) -> LinearFit:
    """The candidate with the highest measure on held-out rows. A tie goes to the simplest."""
    problem, rng = TopProblem(X, y, weight, measure), np.random.default_rng(seed)
    if problem.counts.min() < FEWEST_ROWS:
        return _fit_candidate("logistic", problem, alpha, rng, fit_logistic(X, y, weight, alpha=alpha))
    names = ["logistic", "exact"] if can_whiten(X) else ["logistic"]
    names += [name for name in ("smooth", "stamp", "1pmb") if name in measure.definition.solvers]
    capped = np.bincount(*capped_sample(y, weight, _MOST_ROWS, seed), minlength=len(y))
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
