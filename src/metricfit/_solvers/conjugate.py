"""The exact AUC solution by conjugate gradients, for rows too wide for a d × d matrix.

(S₊ + S₋) v is Zᵀ(t − the mean of t in each class), with t = Z v: two reads of the stored values.
"""

from dataclasses import replace

import numpy as np

from metricfit._solvers.exact import FALLBACK_ALPHA, effective_pairs, likeliest_alpha, separation
from metricfit._solvers.held_out import held_out_splits
from metricfit._solvers.scaling import LinearFit, ScaledMatrix, class_counts, class_shares
from metricfit._types import Array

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
