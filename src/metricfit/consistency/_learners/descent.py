"""Minimising any margin loss of several linear scores, with L-BFGS."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize

from metricfit._errors import InputError, quote
from metricfit._objectives.formula import Loss
from metricfit._solvers.linalg.scaled import ScaledMatrix
from metricfit._types import Array, Matrix
from metricfit.consistency._shapes.conditional import convex_minimiser, sampled_hole
from metricfit.metrics._multilabel import pair_weights

Smooth: TypeAlias = Callable[[Array], tuple[Array, Array]]

_BLOCK = 2**15


class Margins(NamedTuple):
    """The risk is Σ weight·φ(matrix @ scores), with the table of scores laid out flat."""

    matrix: Matrix
    weight: Array
    outputs: int

    @classmethod
    def of(cls, relevant: Array, mass: Array, strategy: str) -> "Margins":
        """The weights are scaled to total 1 for each output, so that the ridge has one meaning."""
        outputs = relevant.shape[1]
        mass = mass if strategy == "one-vs-all" else mass * pair_weights(relevant)
        if not mass.any():
            raise InputError(
                "No row has both a relevant and an irrelevant label, so there is nothing to rank. "
                'Use strategy="one-vs-all".'
            )
        if strategy == "pairwise":
            rows, high = np.nonzero(relevant & (mass > 0)[:, None])
            pairs, low = np.nonzero(~relevant[rows])
            rows = rows[pairs]
            columns = np.column_stack([high[pairs], low]) + rows[:, None] * outputs
            signs = np.broadcast_to([1.0, -1.0], columns.shape)
        else:
            rows, label = np.nonzero(np.broadcast_to((mass > 0)[:, None], relevant.shape))
            columns = (rows * outputs + label)[:, None]
            signs = np.where(relevant[rows, label], 1.0, -1.0)
        width = columns.shape[1]
        starts = np.arange(len(rows) + 1) * width
        matrix = sp.csr_matrix((signs.ravel(), columns.ravel(), starts), shape=(len(rows), relevant.size))
        return cls(matrix, mass[rows] * (outputs / width / mass[rows].sum()), outputs)


class Solution(NamedTuple):
    coef: Array
    intercept: Array
    iterations: int
    converged: bool


def descend(
    matrix: ScaledMatrix, margins: Margins, loss: Loss, alpha: float, tol: float, max_iter: int
) -> Solution:
    """Minimise the risk plus (alpha / 2)·‖w‖², from zero. Kinks are rounded off, less at each stage."""
    if (hole := sampled_hole(loss)) is not None:
        raise InputError(
            f"The loss {quote(loss.text)} is not a finite number at t = {hole:.6g}. "
            "Give one that is defined for every margin."
        )
    # Work in units where the loss changes by about 1 over a margin of 1, so `tol` suits any rescaling.
    unit = min(1.0, float(convex_minimiser(loss, np.array([0.75]))[0]) or 1.0)
    at_zero = float(loss.value(0.0))
    size = float(np.abs(loss.value([-unit / 2, unit / 2]) - at_zero).sum()) or 1.0

    def objective(flat: Array, smooth: Smooth) -> tuple[float, Array]:
        w = unit * flat.reshape(margins.outputs, -1)
        scores = np.column_stack([matrix.scores(row[:-1]) + row[-1] for row in w])
        t = margins.matrix @ scores.ravel()
        values, slopes = np.hstack([smooth(block) for block in np.array_split(t, 1 + len(t) // _BLOCK)])
        pulls = (margins.matrix.T @ (margins.weight * slopes)).reshape(scores.shape)
        gradient = np.array([np.append(matrix.gradient(pull), pull.sum()) for pull in pulls.T])
        gradient[:, :-1] += alpha * w[:, :-1]
        value = (margins.weight @ (values - at_zero) + alpha / 2 * np.sum(w[:, :-1] ** 2)) / size
        if not (value < 1e6 and np.isfinite(value) and np.isfinite(gradient).all()):
            return 1e6, np.zeros(len(flat))  # A trial step overflowed: the line search will shorten it.
        return value, gradient.ravel() * (unit / size)

    stages: list[Smooth] = [loss.value_and_derivative]
    if _has_kink(loss, unit):
        stages = [partial(rounded, loss, unit * width) for width in np.geomspace(0.25, np.sqrt(tol), 4)]
    flat, iterations = np.zeros(margins.outputs * (matrix.d + 1)), 0
    options = {
        "gtol": tol,
        "ftol": max(tol**2, 1e-15),
        "maxiter": max_iter,
        "maxfun": 50 * max_iter,
        "maxls": 50,
    }
    for smooth in stages:
        with np.errstate(all="ignore"):
            result = minimize(objective, flat, args=(smooth,), jac=True, method="L-BFGS-B", options=options)
        flat, iterations = result.x, iterations + result.nit
    # A line search that fails with a tiny gradient has only met the limits of rounding.
    converged = np.abs(result.jac).max() <= np.sqrt(tol) and result.nit < max_iter
    fits = [
        matrix.unscaled(row[:-1], row[-1], "lbfgs", alpha) for row in unit * flat.reshape(margins.outputs, -1)
    ]
    return Solution(
        np.array([f.coef for f in fits]), np.array([f.intercept for f in fits]), iterations, converged
    )


def rounded(loss: Loss, width: float, t: Array) -> tuple[Array, Array]:
    """The value and slope of a quadratic B-spline on the loss's values, `width` apart.

    It is differentiable, convex if the loss is, and differs from it by the order of `width` at a kink.
    """
    knot = np.rint(t / width)
    offset = t / width - knot
    before, here, after = _at_knots(loss, width, knot)
    slope, bend = (after - before) / 2, after - 2 * here + before
    return here + offset * slope + (offset**2 / 2 + 1 / 8) * bend, (slope + offset * bend) / width


def _at_knots(loss: Loss, width: float, knot: Array) -> list[Array]:
    low, high = knot.min() - 1, knot.max() + 1
    if not high - low < 3 * len(knot):
        return [loss.value((knot + shift) * width) for shift in (-1, 0, 1)]
    table, index = loss.value(np.arange(low, high + 1) * width), (knot - low).astype(np.intp)
    return [table[index + shift] for shift in (-1, 0, 1)]


def _has_kink(loss: Loss, unit: float) -> bool:
    """Whether the largest change of slope between neighbouring points survives a finer grid."""
    with np.errstate(all="ignore"):
        coarse, fine = (
            np.abs(np.diff(loss.derivative(unit * np.linspace(-4, 4.01, count)))).max()
            for count in (500, 5000)
        )
    return bool(fine > coarse / 3)
