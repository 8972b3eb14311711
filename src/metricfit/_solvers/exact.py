"""The minimiser of the pairwise square loss, in closed form from class moments.

    J(w) = ½ · mean over pairs (1 − w·(x₊ − x₋))² + (alpha / 2) · ‖w‖²      in scaled columns
    v = (S₊ + S₋ + alpha · I)⁻¹ δ,   w = v / (1 + δ·v)

where δ is the gap between the class means and S are the class covariances (Gao, Jin, Zhu and Zhou 2013).
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from metricfit._errors import InputError
from metricfit._sampling import deal
from metricfit._solvers.moments import ClassMoments, pooled
from metricfit._solvers.scaling import LinearFit, class_rows
from metricfit._types import Array

# Used where the folds are too small to hold out both classes.
FALLBACK_ALPHA = 1.0
NEEDS_BOTH_CLASSES = "Training for AUC needs at least one positive and one negative row with weight."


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


def solve_exact(moments: ClassMoments, alpha: float) -> LinearFit:
    """Solve for a given ridge. The intercept puts 0 midway between the classes' mean scores."""
    if not moments.weight.all():
        raise InputError(NEEDS_BOTH_CLASSES)
    inverse = moments.inverse_scales()
    covariance, gap = _scaled(moments, inverse)
    v = RidgeFactor(covariance, alpha).solve(gap)
    coef = v / (1 + gap @ v) * inverse
    return LinearFit(coef, float(-moments.mean.mean(axis=0) @ coef), "exact", alpha)


def choose_alpha(folds: Sequence[ClassMoments]) -> float:
    """Cross-validate the ridge from the folds' moments alone, without reading a row again."""
    total = pooled(folds)
    usable = [k for k, fold in enumerate(folds) if fold.weight.any() and (fold.rows < total.rows).all()]
    if not usable or not np.sum([folds[k].weight for k in usable], axis=0).all():
        return FALLBACK_ALPHA
    inverse = total.inverse_scales()
    alphas = np.logspace(2, -6, 17 if total.d <= 256 else 9)
    sums, tested = np.zeros((3, 2, len(alphas))), np.zeros(2)
    for k in usable:
        rest = pooled([fold for other, fold in enumerate(folds) if other != k])
        sums += _held_out_sums(rest, folds[k], inverse, alphas)
        tested += folds[k].rows
        if total.d > 256 and tested.min() >= 1000:  # More folds would cost seconds and change little.
            break
    return likeliest_alpha(alphas, separation(sums), total.rows)


def fold_count(d: int) -> int:
    """How many folds of moments to keep. Each costs 16 · d² bytes."""
    return 5 if d <= 1600 else 2


def deal_folds(y: Array, weight: Array | None, folds: int, seen: Array) -> Array:
    """Deal each class's rows to the folds in turn, going on from `seen` earlier rows of each class."""
    return deal(class_rows(y, weight), folds, len(y), seen) % folds


def _scaled(moments: ClassMoments, inverse: Array) -> tuple[Array, Array]:
    """S₊ + S₋ and δ, in scaled columns."""
    covariance = moments.scatter[0] / moments.weight[0]
    covariance += moments.scatter[1] / moments.weight[1]
    covariance *= inverse
    covariance *= inverse[:, None]
    return covariance, (moments.mean[1] - moments.mean[0]) * inverse


def _held_out_sums(train: ClassMoments, test: ClassMoments, inverse: Array, alphas: Array) -> Array:
    """Sums of the 0th, 1st and 2nd powers of held-out scores, by class and by alpha.

    Scores are centred and scaled by the training rows, so that folds can be added up even when
    some hold no positive.
    """
    covariance, gap = _scaled(train, inverse)
    V = np.array([RidgeFactor(covariance, alpha).solve(gap) for alpha in alphas])
    spread = np.sqrt(np.maximum(V @ gap, 1e-300))
    V *= inverse / spread[:, None]
    mean = (test.mean - train.mean.mean(axis=0)) @ V.T
    scatter = ((V @ test.scatter) * V).sum(axis=2)
    weight = test.weight[:, None] * np.ones_like(mean)
    return np.array([weight, weight * mean, scatter + weight * mean**2])
