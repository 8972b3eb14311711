"""The estimators' `solver="auto"`: fit a few quick candidates, and keep the best on held-out rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from metricfit._solvers.auc.exact import solve_exact
from metricfit._solvers.linalg.arrays import class_rows
from metricfit._solvers.linalg.whiten import can_whiten
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.result import LinearFit
from metricfit._solvers.top.fit import solve, top_solvers, with_threshold
from metricfit._solvers.top.problem import Problem, hinge_alpha
from metricfit._solvers.top.smooth import fit_smooth
from metricfit._types import Array
from metricfit.metrics._curve import Curve, value

FEWEST_ROWS = 15  # With fewer rows of a class, held-out rows cannot tell candidates apart.
_FOLDS = 4
_ENOUGH_HELD_OUT = 4000  # Rows of each class, after which no further fold is fitted.
_MOST_ROWS = 100_000  # Of each class, for the comparison. The winner is refitted on all rows.


def fit_best(problem: Problem, alpha: float | str, seed: int) -> LinearFit:
    """The candidate with the highest measure on held-out rows. A tie goes to the simplest."""
    rng = np.random.default_rng(seed)
    if problem.counts.min() < FEWEST_ROWS:
        return _candidate("logistic", problem, alpha, rng, None)
    names = ["logistic", *["exact"] * can_whiten(problem.X)]
    names += [name for name in ("smooth", "stamp", "1pmb") if name in top_solvers(problem.measure)]
    totals, folds, logistic = np.zeros(len(names)), [], None
    for train, held, weight in _folds(problem, rng):
        part = Problem(problem.X[train], problem.y[train], weight[train], problem.measure)
        logistic = fit_logistic(part.X, part.y, part.weight, alpha=alpha, start=logistic)
        fits = [_candidate(name, part, alpha, rng, logistic) for name in names]
        X, y = problem.X[held], problem.y[held]
        totals += [value(problem.measure, Curve.of(y, fit.scores(X), weight[held])) for fit in fits]
        folds.append((held, fits))
    best = int(totals.argmax())
    if names[best] in ("logistic", "smooth"):
        logistic = fit_logistic(problem.X, problem.y, problem.weight, alpha=alpha, start=logistic)
    fit = _candidate(names[best], problem, alpha, rng, logistic)
    # Held-out rows have vouched for the winner, so a collapse of its surrogate is no news.
    fit = replace(fit, warnings=fit.warnings if names[best] == "logistic" else [])
    if sum(len(held) for held, _ in folds) == len(problem.y):
        fit.held_out = _on_scale_of(fit, [(held, fits[best]) for held, fits in folds], problem)
    return fit


def _candidate(
    name: str, problem: Problem, alpha: float | str, rng: np.random.Generator, logistic: LinearFit | None
) -> LinearFit:
    if name in ("logistic", "smooth"):
        fit = logistic or fit_logistic(problem.X, problem.y, problem.weight, alpha=alpha)
        fit = fit_smooth(problem, fit, alpha, rng) if name == "smooth" else fit
    elif name == "exact" and problem.moments is not None:
        fit = solve_exact(problem.moments, hinge_alpha(alpha, problem.whitening, problem.counts))
    else:
        fit = solve(problem, name, alpha, rng)
    return with_threshold(fit, problem) if problem.measure.needs_threshold else fit


def _folds(problem: Problem, rng: np.random.Generator) -> Iterator[tuple[Array, Array, Array]]:
    """Training rows, held-out rows, and weights for all rows that undo the cap on each class."""
    classes = [rows[:_MOST_ROWS] for rows in class_rows(problem.y, rng=rng)]
    weight = (problem.counts / [len(rows) for rows in classes])[problem.y.astype(np.intp)]
    weight *= 1 if problem.weight is None else problem.weight
    rows = np.concatenate(classes)
    fold = np.arange(len(rows)) % _FOLDS
    for k in range(_FOLDS):
        if k * min(map(len, classes)) < _FOLDS * _ENOUGH_HELD_OUT:
            yield np.sort(rows[fold != k]), np.sort(rows[fold == k]), weight


def _on_scale_of(
    fit: LinearFit, folds: list[tuple[Array, LinearFit]], problem: Problem
) -> tuple[Array, Array]:
    """Each fold's held-out scores, moved to the mean and spread of the final fit's."""
    wanted, scores = fit.scores(problem.X), []
    for held, fold_fit in folds:
        found = fold_fit.scores(problem.X)
        scores.append((found[held] - found.mean()) * (wanted.std() / (found.std() or 1)) + wanted.mean())
    return problem.positions[np.concatenate([held for held, _ in folds])], np.concatenate(scores)
