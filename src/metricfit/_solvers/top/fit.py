"""The linear solvers for measures that look at the top of the list."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._solvers.linalg.arrays import class_rows
from metricfit._solvers.linalg.outliers import clip_outliers
from metricfit._solvers.linalg.whiten import WhitenedMatrix
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.optimise.subgradient import Callback
from metricfit._solvers.result import LinearFit, reported
from metricfit._solvers.top.batch import minimise_batch
from metricfit._solvers.top.ftrl import averaged_leader
from metricfit._solvers.top.minibatch import (
    BatchDealer,
    MiniBatch,
    descend,
    one_pass_batches,
    smallest_batch,
    two_pass_batches,
)
from metricfit._solvers.top.problem import TopProblem, hinge_alpha
from metricfit._solvers.top.smooth import fit_smooth
from metricfit._solvers.top.stamp import stamp
from metricfit._types import Array, Matrix
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import Measure
from metricfit.metrics._thresholds import choose_threshold, default_rule


def check_solver(measure: Measure, solver: object) -> None:
    """Refuse a solver that cannot train for the measure."""
    if solver not in measure.definition.solvers:
        valid = ", ".join(("auto", *measure.definition.solvers))
        raise InputError(f"The solver {quote(solver)} cannot train for {measure}. Valid solvers: {valid}.")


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
    tame: bool = False,
) -> LinearFit:
    """Train on rows of any order and scale. For F-beta and accuracy, a score above 0 flags a row.

    With `tame`, no cell is wild however far it lies from the others in its column.
    """
    check_solver(measure, solver)
    problem = TopProblem(X if tame else clip_outliers(X, weight), y, weight, measure, surrogate)
    rng = np.random.default_rng(seed)
    if solver == "smooth":
        fit = fit_smooth(problem, fit_logistic(problem.X, problem.y, problem.weight), alpha, rng)
    elif solver == "plugin":
        fit = replace(fit_logistic(problem.X, problem.y, problem.weight, alpha=alpha), solver=solver)
    else:
        fit = solve(problem, solver, alpha, rng)
    return with_threshold(fit, problem) if measure.needs_threshold else fit


def solve(
    problem: TopProblem,
    solver: str,
    alpha: float | str,
    rng: np.random.Generator | None,
    watch: Callback | None = None,
) -> LinearFit:
    """Run `stamp` or one of `SURROGATE_SOLVERS` from w = 0. Without `rng`, rows keep their order."""
    rows, y, weight, objective = problem.rows, problem.y, problem.weight, problem.surrogate.objective
    alpha = hinge_alpha(alpha, problem.whitening, problem.counts)
    radius, converged = problem.surrogate.radius(alpha), True
    if solver == "stamp":
        rows = WhitenedMatrix(problem.X, problem.whitening, intercept=True)
        batches = _batches(problem, one_pass_batches, rng)
        w = stamp(rows, batches, float(problem.measure.value or 1), problem.surrogate.share, alpha / 4)
        return rows.fit(w, solver, alpha)
    if solver in ("1pmb", "2pmb"):
        batches = _batches(problem, one_pass_batches if solver == "1pmb" else two_pass_batches, rng)
        w = descend(rows, batches, objective, alpha, radius, watch)
    elif solver == "ftrl":
        order = np.arange(len(y)) if rng is None else rng.permutation(len(y))
        w = averaged_leader(rows, order, y, weight, objective, alpha, radius)
    else:
        w, converged = minimise_batch(problem, solver, alpha, watch)
    return problem.checked(reported(rows.fit(w, solver, alpha), converged))


def _batches(
    problem: TopProblem, scheme: Callable[..., Iterator[MiniBatch]], rng: np.random.Generator | None
) -> Iterator[MiniBatch]:
    dealer = BatchDealer(class_rows(problem.y, rng=rng), problem.weight, problem.surrogate.share)
    return scheme(dealer, smallest_batch(problem.X), problem.surrogate.least_rows)


def with_threshold(fit: LinearFit, problem: TopProblem) -> LinearFit:
    """The fit, shifted so that 0 is the measure's threshold on the problem's rows."""
    curve = Curve.of(problem.y, fit.scores(problem.X), problem.weight)
    return replace(fit, intercept=fit.intercept - choose_threshold(default_rule(problem.measure), curve))
