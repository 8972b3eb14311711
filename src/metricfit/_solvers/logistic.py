"""Ridge logistic regression, with the ridge chosen by the evidence rule of MacKay (1992).

mean of  ln(1 + eˢ) − y · s  +  (alpha / 2) · ‖w‖²      in scaled columns, with a free intercept
"""

import numpy as np

from metricfit._errors import InputError
from metricfit._solvers.design import Design
from metricfit._solvers.lbfgs import Curvature, Descent
from metricfit._solvers.result import LinearFit
from metricfit._types import Array, Matrix

_ROUNDS = 10  # Fresh estimates of the Hessian, at most.
_LAST_STEPS = 300


def fit_logistic(
    X: Matrix,
    y: Array,
    weight: Array | None = None,
    *,
    alpha: float | str = "auto",
    start: LinearFit | None = None,
) -> LinearFit:
    """Fit dense or CSR rows. `y` may be any real numbers, as the unbiased loss for noisy labels needs.

    `start` is an earlier fit on the same columns, such as another fold's; it only saves time.
    """
    target = np.asarray(y, dtype=np.float64)
    mass = np.full(len(target), 1 / max(len(target), 1)) if weight is None else weight / (weight.sum() or 1)
    base = float(mass @ target)
    if not 0 < base < 1 or np.ptp(target[mass > 0]) == 0:
        raise InputError("Logistic regression needs both positive and negative rows with weight.")
    hard = target.clip(0, 1)
    share = float(mass @ hard)
    design = Design(X, mass * (hard / share + (1 - hard) / (1 - share)) / 2)

    def loss(scores: Array) -> tuple[float, Array]:
        small = np.exp(-np.abs(scores))
        value = mass @ (np.maximum(scores, 0) + np.log1p(small) - target * scores)
        return float(value), mass * (np.where(scores > 0, 1, small) / (1 + small) - target)

    w, intercept = design.scaled(start) if start else (np.zeros(design.d), np.log(base / (1 - base)))
    descent = Descent(design, loss, w, intercept)
    automatic = isinstance(alpha, str)
    if isinstance(alpha, str):
        alpha = start.alpha if start and start.alpha > 0 else 10 * float(mass @ mass)
    # A gain this far below the sampling error of the loss changes no prediction that matters.
    tolerance = min(1e-7, 1e-2 * float(mass @ mass)) if automatic else 1e-9
    for round_ in range(_ROUNDS):
        small = np.exp(-np.abs(descent.scores).clip(max=30))
        h = mass * small / (1 + small) ** 2
        curvature = Curvature(design, h)
        settled = not automatic
        if automatic and (round_ or start):
            previous, alpha = alpha, _evidence_alpha(descent, curvature, mass, h, alpha)
            settled = abs(np.log(alpha / previous)) < 0.25
        before = descent.scores
        converged = descent.run(curvature, alpha, 3 + round_, tolerance)
        if settled and (converged or h @ (descent.scores - before) ** 2 < 0.05 * curvature.total):
            break
    converged = converged or descent.run(curvature, alpha, _LAST_STEPS, tolerance)
    fit = design.unscaled(descent.w, descent.point[-1], "logistic", alpha)
    if not converged:
        fit.warnings.append(f"Logistic regression stopped before it converged. Raise alpha, now {alpha:.3g}.")
    return fit


def _evidence_alpha(descent: Descent, curvature: Curvature, mass: Array, h: Array, alpha: float) -> float:
    """One step towards the ridge at which the weights are as large as their prior expects.

    Unequal weights and soft labels make the gradient noisier than the likelihood assumes, so the
    worth of one row is measured from the residuals instead of being taken as 1 / n.
    """
    row_worth = max(float(mass @ h), float(descent.slopes @ descent.slopes)) / curvature.total
    size = max(float(descent.w @ descent.w), 1e-300)
    wanted = row_worth * curvature.freedom(alpha) / size
    return float(np.clip(np.clip(wanted, alpha / 30, alpha * 30), 1e-3 * row_worth, 1e4 * row_worth))
