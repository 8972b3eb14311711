"""Ridge logistic regression, which chooses its ridge from its own Hessian, with no held-out rows.

mean of  ln(1 + eˢ) − y · s  +  (alpha / 2) · ‖w‖²      in scaled columns, with a free intercept
"""

import numpy as np

from metricfit._errors import InputError
from metricfit._objectives.flips import Flips
from metricfit._solvers.linalg.scaled import ScaledMatrix
from metricfit._solvers.optimise.lbfgs import Curvature, Descent
from metricfit._solvers.result import LinearFit
from metricfit._types import Array, Matrix

_ROUNDS = 10  # Of a few steps each, between which the Hessian and the ridge may change.
_LAST_STEPS = 300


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
    fit = matrix.unscaled(descent.w, descent.point[-1], "logistic", alpha)
    if not converged:
        fit.warnings.append(f"Logistic regression stopped before it converged. Raise alpha, now {alpha:.3g}.")
    return fit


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
