"""The minimiser of the pairwise square loss: from class moments, or for wide rows by conjugate gradients.

    J(w) = ½ · mean over pairs (1 − w·(x₊ − x₋))² + (alpha / 2) · ‖w‖²      in scaled columns
    v = (S₊ + S₋ + alpha · I)⁻¹ δ,   w = v / (1 + δ·v)

where δ is the gap between the class means and S are the class covariances (Gao, Jin, Zhu and Zhou 2013).

Without a matrix, (S₊ + S₋) v is Zᵀ(t − the mean of t in each class), with t = Z v: two reads of the rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from metricfit._errors import InputError
from metricfit._solvers.held_out import held_out_splits
from metricfit._solvers.moments import ClassMoments, pooled
from metricfit._solvers.scaling import LinearFit, ScaledMatrix, class_counts, class_shares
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
    covariance, gap = _scaled(moments, moments.inverse_scales())
    v = RidgeFactor(covariance, alpha).solve(gap)
    return moments.fit(v / (1 + gap @ v), "exact", alpha)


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


# For conjugate gradients.
_MOST_STEPS = 1000
_ROUGH = 0.03  # The relative residual that is enough to compare ridges.
_CLEAR_FALL = 5.0  # In log likelihood.
_SETTLED = 1e-3  # The mean square change of standardised scores, from one ridge to the next.


class _System:
    """(S₊ + S₋ + alpha · I) v = δ for some rows, and a point v whose scores and product are kept up."""

    def __init__(self, matrix: ScaledMatrix, y: Array, weight: Array | None, v: Array | None = None) -> None:
        self.matrix, self._shares = matrix, class_shares(y, weight)
        self._means = matrix.gradient(self._shares * ~y), matrix.gradient(self._shares * y)
        self.gap = self._means[1] - self._means[0]
        self.v, self.scores, self._product = np.zeros(matrix.d), np.zeros(matrix.rows), np.zeros(matrix.d)
        if v is not None:
            self.v = v.copy()
            self.scores, self._product = self._times(v)

    def _times(self, v: Array) -> tuple[Array, Array]:
        scores = self.matrix.scores(v)
        product = self.matrix.gradient(self._shares * scores)
        for mean in self._means:
            product -= (mean @ v) * mean
        return scores, product

    def solve(self, alpha: float, tolerance: float) -> bool:
        """Improve v until the preconditioned residual is `tolerance` times that of v = 0."""
        alpha = max(alpha, 1e-12)
        inverse = 1 / (2 * self.matrix.variance + alpha)
        if (curve := self.v @ self._product + alpha * self.v @ self.v) > 0:
            gain = self.v @ self.gap / curve  # The best multiple of the last ridge's solution.
            self.v, self.scores, self._product = gain * self.v, gain * self.scores, gain * self._product
        residual = self.gap - self._product - alpha * self.v
        goal = tolerance**2 * (self.gap @ (inverse * self.gap))
        direction = inverse * residual
        size = residual @ direction
        for _ in range(_MOST_STEPS):
            if not size > goal:
                return bool(size <= goal)
            scores, product = self._times(direction)
            length = size / (direction @ product + alpha * direction @ direction)
            self.v += length * direction
            self.scores += length * scores
            self._product += length * product
            residual -= length * (product + alpha * direction)
            scaled = inverse * residual
            previous, size = size, residual @ scaled
            direction = scaled + size / previous * direction
        return False

    def centred_scores(self) -> Array:
        """The scores of w = v / (1 + δ·v), with 0 midway between the classes."""
        return (self.scores - self._shares @ self.scores / 2) / (1 + self.gap @ self.v)


def solve_conjugate(
    matrix: ScaledMatrix, y: Array, weight: Array | None, alpha: float | str, seed: int
) -> LinearFit:
    """Solve on a matrix whose mass counts the classes equally.

    Wide rows are easily overfitted, so the fit comes with held-out scores to calibrate on.
    """
    counts = class_counts(y, weight)
    start = held_out = None
    if counts.min() >= 8:
        alphas = 4.0 ** np.arange(7, -4, -1) / effective_pairs(counts) if isinstance(alpha, str) else [alpha]
        alpha, start, held_out = _try_ridges(matrix, y, weight, np.array(alphas), seed)
    elif isinstance(alpha, str):
        alpha = FALLBACK_ALPHA
    system = _System(matrix, y, weight, start)
    # The relative residual to reach: rounding, or on large problems the three digits that rank alike.
    tolerance = 1e-3 if matrix.X.size > 500_000 else 1e-5 if matrix.X.dtype == np.float32 else 1e-9
    converged = system.solve(alpha, tolerance)
    shrink = 1 / (1 + system.gap @ system.v)
    fit = matrix.unscaled(system.v * shrink, 0.0, "exact", alpha)
    return replace(fit, held_out=held_out).warn_unless(converged)


def _try_ridges(
    matrix: ScaledMatrix, y: Array, weight: Array | None, alphas: Array, seed: int
) -> tuple[float, Array, tuple[Array, Array]]:
    """Lower the ridge until held-out scores get worse or settle. Return it, a solution, and those scores."""
    splits = held_out_splits(y, weight, seed)
    systems = [_System(matrix, y, split.weights(weight)) for split in splits]
    parts = [split.test for split in splits]
    rows = np.concatenate(parts)
    labels, mass = y[rows], np.ones(len(rows)) if weight is None else weight[rows]
    pairs = effective_pairs(class_counts(labels, None))
    solutions, separations, standardised, changes = [], [], [], []
    for alpha in alphas:
        for system in systems:
            system.solve(alpha, _ROUGH)
        scores = np.concatenate([system.centred_scores()[part] for system, part in zip(systems, parts)])
        standardised.append(unit := scores / (scores.std() or 1))
        separations.append(separation(np.array([np.bincount(labels, mass * unit**k, 2) for k in range(3)])))
        solutions.append((np.mean([s.v for s in systems], axis=0), scores))
        if len(standardised) > 1:
            changes.append(float(np.mean((standardised[-1] - standardised[-2]) ** 2)))
        fall = 2 * pairs * np.ptp(np.log1p(np.square([max(separations), separations[-1]])))
        if fall > _CLEAR_FALL or (len(changes) > 1 and changes[-1] < min(changes[-2], _SETTLED)):
            break
    alphas = alphas[: len(separations)]
    if len(alphas) > 1:
        alpha = likeliest_alpha(alphas, np.array(separations), class_counts(labels, None))
    v, scores = solutions[np.abs(np.log(alphas + 1e-300) - np.log(alpha + 1e-300)).argmin()]
    return float(alpha), v, (rows, scores)
