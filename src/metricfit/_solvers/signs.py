"""Any linear solver, with weights that are held to given signs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

import metricfit._sparse as sp
from metricfit._solvers.result import LinearFit
from metricfit._types import Array, Matrix


def with_signs(solve: Callable[[Array], LinearFit], signs: Array) -> LinearFit:
    """`solve` takes the columns to do without. Those whose weight is wrong join them, until none is.

    For the ramps of one number that pools neighbouring bands, as isotonic regression does. A column is never
    taken back, so with several numbers the result can fall a little short of the best.
    """
    held = np.zeros(len(signs), bool)
    while (wrong := (fit := solve(np.flatnonzero(held))).coef * signs * ~held < 0).any():
        held |= wrong
    return replace(fit, coef=np.where(held, 0.0, fit.coef)) if held.any() else fit


def zeroed(X: Matrix, columns: Array) -> Matrix:
    """The matrix itself, changed."""
    if not sp.issparse(X):
        X[:, columns] = 0
    elif len(columns):
        X.data[np.isin(X.indices, columns)] = 0
    return X
