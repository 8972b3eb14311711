"""Ridge logistic regression, which chooses its ridge from its own Hessian, with no held-out rows.

    mean of  ln(1 + eˢ) − y · s  +  (alpha / 2) · ‖w‖²      in scaled columns, with a free intercept

`Descent` minimises it, or any other smooth loss of linear scores, by L-BFGS from an estimate of the Hessian.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from metricfit._errors import InputError
from metricfit._objectives.boosting import Flips
from metricfit._runtime import check_time
from metricfit._solvers.exact import RidgeFactor
from metricfit._solvers.scaling import LinearFit, ScaledMatrix, ScoreLoss
from metricfit._types import Array, Matrix

_FULL_UP_TO = 2048  # Wider rows get a diagonal estimate of the Hessian.
_MEMORY = 8
_ROUNDS = 10  # Of a few steps each, between which the Hessian and the ridge may change.
_LAST_STEPS = 300


class Curvature:
    """An estimate of the Hessian Zᵀ diag(h) Z and its intercept, from each row's second derivative h."""

    def __init__(self, scaled: ScaledMatrix, h: Array) -> None:
        h = h + max(1e-9 * h.mean(), 1e-200) * (h > 0) if h.any() else np.full(len(h), 1e-9 / len(h))
        self.total = float(h.sum())
        mass = h / self.total
        self._rows = 1 / float(mass @ mass)
        self._mean, variance = scaled.mean_and_variance(mass)
        self._diagonal = variance * self.total
        self._matrix: Array | None = None
        self._factor: tuple[float, RidgeFactor] | None = None
        # The full matrix pays where factoring it costs no more than some dozens of reads of the rows.
        if scaled.d <= _FULL_UP_TO and scaled.d**3 <= max(3e7, 3000.0 * scaled.X.size):
            self._matrix = self._sampled_matrix(scaled, mass)

    def _sampled_matrix(self, scaled: ScaledMatrix, mass: Array) -> Array:
        draws = max(5 * scaled.d, 4000)
        if scaled.rows <= draws:
            rows = np.flatnonzero(mass)
            share = mass[rows]
        else:  # One draw from each equal slice of the mass.
            marks = (np.arange(draws) + np.random.default_rng(0).random(draws)) / draws
            drawn = np.searchsorted(np.cumsum(mass), marks).clip(max=scaled.rows - 1)
            rows, counts = np.unique(drawn, return_counts=True)
            share = counts / draws
        block = scaled.block(rows, self._mean)
        block *= np.sqrt(np.where(share > 1e-20, share, 0)).astype(block.dtype)[:, None]
        matrix = np.multiply(block.T @ block, self.total, dtype=np.float64)
        # The sample can miss a rare column, whose diagonal is known from all rows. Mending the others too
        # would add noise that swamps the small eigenvalues of correlated columns.
        missed = np.flatnonzero(matrix.diagonal() < self._diagonal / 2)
        matrix[missed, missed] = self._diagonal[missed]
        return matrix

    def _factored(self, matrix: Array, alpha: float) -> RidgeFactor:
        if self._factor is None or self._factor[0] != alpha:
            self._factor = alpha, RidgeFactor(matrix, alpha)
        return self._factor[1]

    def solve(self, gradient: Array, alpha: float) -> Array:
        """(Hessian + ridge)⁻¹ @ gradient. The last entry is the intercept's, which has no ridge."""
        centred = gradient[:-1] - self._mean * gradient[-1]
        if self._matrix is None:
            step = centred / (self._diagonal + max(alpha, 1e-12 * self.total))
        else:
            step = self._factored(self._matrix, alpha).solve(centred)
        return np.append(step, gradient[-1] / self.total - self._mean @ step)

    def freedom(self, alpha: float) -> tuple[float, float]:
        """The effective number of weights under this ridge, and the rate at which it falls with alpha."""
        if self._matrix is not None:
            return self._factored(self._matrix, alpha).freedom()
        # For independent columns, having few rows acts as a ridge larger by 1 / (1 − freedom / rows).
        diagonal = self._diagonal[self._diagonal > 0]
        low, high = 0.0, min(self._rows, len(diagonal))
        for _ in range(12):
            middle = (low + high) / 2
            implied = (diagonal / (diagonal + alpha / (1 - middle / self._rows))).sum()
            low, high = (middle, high) if implied > middle else (low, middle)
        return high, float((diagonal / (diagonal + alpha) ** 2).sum() * (1 - low / self._rows))


class Descent:
    """The current point of L-BFGS: weights on scaled columns, the intercept, and their scores.

    An iteration reads the rows twice, whatever its line search does: that search moves along the scores.
    """

    def __init__(self, scaled: ScaledMatrix, loss: ScoreLoss, w: Array, intercept: float) -> None:
        self.scaled, self.loss = scaled, loss
        self.point = np.append(w, intercept)
        self.scores = scaled.scores(w) + intercept
        self.value, self.slopes = loss(self.scores)
        self._gradient_of_loss = self._loss_gradient()

    @property
    def w(self) -> Array:
        return self.point[:-1]

    def run(self, curvature: Curvature, alpha: float, steps: int, tolerance: float) -> bool:
        """Take up to `steps` steps. True once the gain left is below `tolerance` · total curvature."""
        history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
        gradient = self._gradient(alpha)
        for _ in range(steps):
            check_time()
            direction = -_two_loops(gradient, history, lambda g: curvature.solve(g, alpha))
            slope = float(gradient @ direction)
            if -slope <= tolerance * curvature.total:
                return True
            length = self._move(direction, slope, alpha)
            if length == 0:  # Rounding in the loss hides whatever gain is left.
                return True
            previous, gradient = gradient, self._gradient(alpha)
            step, change = length * direction, gradient - previous
            if (curving := float(step @ change)) > 0:
                history.append((step, change, curving))
        return False

    def _loss_gradient(self) -> Array:
        return np.append(self.scaled.gradient(self.slopes), self.slopes.sum())

    def _gradient(self, alpha: float) -> Array:
        return self._gradient_of_loss + alpha * np.append(self.w, 0.0)

    def _move(self, direction: Array, slope: float, alpha: float) -> float:
        """Search along `direction` for a lower point where the slope has mostly gone, and move there."""
        shift = self.scaled.scores(direction[:-1]) + direction[-1]
        cross, square = alpha * float(self.w @ direction[:-1]), alpha * float(direction[:-1] @ direction[:-1])
        low, low_slope, high, high_slope = 0.0, slope, np.inf, np.inf
        length, best = 1.0, None
        for _ in range(25):
            scores = self.scores + length * shift
            with np.errstate(all="ignore"):
                value, slopes = self.loss(scores)
                new_slope = float(slopes @ shift) + cross + length * square
            lower = value + length * (cross + length * square / 2) < self.value and np.isfinite(new_slope)
            if lower:
                best = length, scores, value, slopes
                if abs(new_slope) <= -0.4 * slope:
                    break
            if lower and new_slope < 0:
                low, low_slope = length, new_slope
            else:
                high, high_slope = length, new_slope if new_slope > 0 else np.inf
            if high == np.inf:
                length *= min(8.0, slope / min(slope - new_slope, slope / 8))
            else:
                length = low + (high - low) * min(0.9, max(0.1, low_slope / (low_slope - high_slope)))
        if best is None:
            return 0.0
        length, self.scores, self.value, self.slopes = best
        self.point = self.point + length * direction
        self._gradient_of_loss = self._loss_gradient()
        return length


def _two_loops(
    gradient: Array, history: deque[tuple[Array, Array, float]], solve: Callable[[Array], Array]
) -> Array:
    """Nocedal's recursion for the inverse Hessian times the gradient, with `solve` at its centre."""
    vector, shares = gradient.copy(), []
    for step, change, curving in reversed(history):
        shares.append(float(step @ vector) / curving)
        vector -= shares[-1] * change
    vector = solve(vector)
    for (step, change, curving), share in zip(history, reversed(shares)):
        vector += (share - float(change @ vector) / curving) * step
    return vector


def fit_logistic(
    X: Matrix,
    y: Array,
    weight: Array | None = None,
    *,
    alpha: float | str = "auto",
    start: LinearFit | None = None,
    flips: Flips | None = None,
) -> LinearFit:
    """Fit dense or CSR rows. `y` may be any real numbers, as the unbiased loss for noisy labels needs.

    `start` is an earlier fit on the same columns, such as another fold's; it only saves time.
    With `flips`, the likelihood allows for them, and `y` must be boolean.
    """
    target = np.asarray(y, dtype=np.float64)
    mass = np.full(len(target), 1 / max(len(target), 1)) if weight is None else weight / (weight.sum() or 1)
    base = float(mass @ target)
    if not 0 < base < 1 or np.ptp(target[mass > 0]) == 0:
        raise InputError("Logistic regression needs both positive and negative rows with weight.")
    hard = target.clip(0, 1)
    share = float(mass @ hard)
    matrix = ScaledMatrix(X, mass * (hard / share + (1 - hard) / (1 - share)) / 2)

    def loss(scores: Array) -> tuple[float, Array]:
        if flips:
            return float(mass @ flips.loss(scores, y)), flips.derivatives(scores, y, mass)[0]
        small = np.exp(-np.abs(scores))
        value = mass @ (np.maximum(scores, 0) + np.log1p(small) - target * scores)
        return float(value), mass * (np.where(scores > 0, 1, small) / (1 + small) - target)

    base = flips.base_rate(y, mass) if flips else base
    w, intercept = matrix.scaled(start) if start else (np.zeros(matrix.d), np.log(base / (1 - base)))
    descent = Descent(matrix, loss, w, intercept)
    automatic = isinstance(alpha, str)
    if isinstance(alpha, str):
        alpha = start.alpha if start and start.alpha > 0 else 10 * float(mass @ mass)
    # A gain this far below the sampling error of the loss changes no prediction that matters.
    tolerance = min(1e-7, 1e-2 * float(mass @ mass)) if automatic or X.dtype == np.float32 else 1e-9
    moved = np.inf
    for round_ in range(_ROUNDS):
        if moved > 0.2:  # The mean square change of the scores, since the Hessian was estimated.
            anchor = descent.scores
            small = np.exp(-np.abs(anchor).clip(max=30))
            h = flips.derivatives(anchor, y, mass)[1] if flips else mass * small / (1 + small) ** 2
            curvature = Curvature(matrix, h)
        settled = not automatic
        if automatic and (round_ or start):
            previous, alpha = alpha, _next_alpha(descent, curvature, mass, h, alpha)
            settled = abs(np.log(alpha / previous)) < 0.25
        converged = descent.run(curvature, alpha, 3 + round_, tolerance)
        moved = float(h @ (descent.scores - anchor) ** 2) / curvature.total
        if settled and (converged or moved < 0.2):
            break
    converged = converged or descent.run(curvature, alpha, _LAST_STEPS, tolerance)
    return matrix.unscaled(descent.w, descent.point[-1], "logistic", alpha).warn_unless(converged)


def _next_alpha(descent: Descent, curvature: Curvature, mass: Array, h: Array, alpha: float) -> float:
    """One step towards a ridge between the best evidence (MacKay 1992) and the least expected loss (AIC).

    The evidence is steadier with few rows. With many it shrinks too much where the signal lies in
    directions of little variance, as in kernel features. Unequal weights and soft labels make the gradient
    noisier than the likelihood assumes, so a row's worth is measured from the residuals, not taken as 1 / n.
    """
    row_worth = max(float(mass @ h), float(descent.slopes @ descent.slopes)) / curvature.total
    w = np.append(descent.w, 0.0)
    freedom, fall = curvature.freedom(alpha)
    by_evidence = freedom / max(float(w @ w), 1e-100)
    by_loss = fall / max(float(w @ curvature.solve(w, alpha)), 1e-100)
    trust = 0.75 / (1 + 100 * row_worth / curvature.total)
    wanted = row_worth * by_evidence ** (1 - trust) * by_loss**trust
    return float(np.clip(np.clip(wanted, alpha / 30, alpha * 30), 1e-3 * row_worth, 1e4 * row_worth))
