"""Factoring a matrix plus a ridge, and choosing the ridge from held-out scores."""

import numpy as np
from scipy.linalg import lapack

from metricfit._types import Array


class RidgeFactor:
    """The Cholesky factor of `matrix + alpha · I`, with more ridge only if rounding demands it."""

    def __init__(self, matrix: Array, alpha: float) -> None:
        d = len(matrix)
        ridge = max(alpha, 1e-13 * matrix.diagonal().max(initial=0.0)) or 1e-13
        for _ in range(30):
            shifted = matrix.copy()
            shifted.flat[:: d + 1] += ridge
            self._lower, failed = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True)
            if not failed:
                self._ridge = ridge
                return
            ridge *= 10
        raise np.linalg.LinAlgError("the covariance matrix is not finite")

    def solve(self, vector: Array) -> Array:
        return lapack.dpotrs(self._lower, vector, lower=True)[0] if len(vector) else vector

    def freedom(self) -> tuple[float, float]:
        """The effective number of parameters, tr(matrix · (matrix + alpha · I)⁻¹), and its rate of fall."""
        if not len(self._lower):  # LAPACK would print a complaint.
            return 0.0, 0.0
        lower = lapack.dpotri(self._lower, lower=True)[0]
        diagonal, cells = lower.diagonal(), lower.ravel("K")
        trace, trace_of_square = float(diagonal.sum()), float(2 * cells @ cells - diagonal @ diagonal)
        return max(0.0, len(lower) - self._ridge * trace), max(0.0, trace - self._ridge * trace_of_square)


def separation(sums: Array) -> Array:
    """The gap between the classes' mean scores over the root of their summed variances.

    `sums[k, c]` is the weighted sum of the k-th power of class c's scores, for k = 0, 1, 2.
    """
    mean, square = sums[1:] / sums[0]
    return (mean[1] - mean[0]) / np.sqrt(np.maximum((square - mean**2).sum(axis=0), 1e-12))


def effective_pairs(rows: Array) -> float:
    """How many independent pairs these class counts are worth, when estimating the gap between means."""
    return float(1 / (1 / rows[0] + 1 / rows[1]))


def likeliest_alpha(alphas: Array, separations: Array, rows: Array) -> float:
    """Average log(alpha) over a grid, weighting each value by how well it did on held-out rows.

    `rows` holds the class counts. With many rows this is the best value of the grid. With few, where
    the best is mostly luck, it moves to the middle of the values that the data cannot tell apart.
    """
    pairs = effective_pairs(rows)
    fit = 2 * pairs * np.sign(separations) * np.log1p(separations**2)
    belief = fit - np.log10(alphas * pairs / 30) ** 2 / 2
    share = np.exp(belief - belief.max())
    return float(np.exp(share @ np.log(alphas) / share.sum()))
