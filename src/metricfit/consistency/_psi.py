"""The bound from excess surrogate risk to excess error (Bartlett, Jordan and McAuliffe 2006)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, quote
from metricfit._objectives.formula import Loss, LossLike, parse_loss
from metricfit._types import Array
from metricfit.consistency._proofs import ProvedShape
from metricfit.consistency._shapes import conditional_risk, convex_minimiser, sampled_concavity, sampled_hole

_BLOCK = 2048


@dataclass(frozen=True)
class PsiTransform:
    """The function ψ, for which ψ(excess error) ≤ excess surrogate risk. Call it on numbers from 0 to 1."""

    _loss: Loss

    def __call__(self, excess_error: ArrayLike) -> Any:
        theta = _numbers(excess_error, "The excess error", "from 0 to 1", 1.0)
        blocks = np.array_split(theta.ravel(), 1 + theta.size // _BLOCK)
        values = np.concatenate([self._values(block) for block in blocks]).reshape(theta.shape)
        return values if values.ndim else float(values)

    def inverse(self, excess_risk: ArrayLike) -> Any:
        """The largest excess error that a scorer with this excess surrogate risk can have."""
        risk = _numbers(excess_risk, "The excess risk", "of 0 or more", np.inf)
        low, high = np.zeros(risk.shape), np.ones(risk.shape)
        for _ in range(36):
            theta = (low + high) / 2
            within = self(theta) <= risk
            low, high = np.where(within, theta, low), np.where(within, high, theta)
        return high if high.ndim else float(high)

    def _values(self, theta: Array) -> Array:
        # Keeping to scores of the right sign changes nothing for a calibrated loss, and keeps the bound
        # true for any other.
        eta = (1 + theta) / 2
        lowest = conditional_risk(self._loss, eta, convex_minimiser(self._loss, eta))
        return np.where(theta == 0, 0.0, np.maximum(self._loss.value(0.0) - lowest, 0.0))


def psi_transform(loss: LossLike) -> PsiTransform:
    """ψ(θ) = φ(0) − inf over a of ½(1 + θ)·φ(a) + ½(1 − θ)·φ(−a), for a convex loss φ.

    For every scorer and distribution, ψ(excess error) ≤ excess surrogate risk. If the loss is not
    calibrated, ψ is 0 near θ = 0, and a small excess risk promises nothing. `loss` is as in `check_loss`.

    Returns
    -------
    PsiTransform
        A function of a number or an array. Its `inverse` turns an excess risk into a bound on the error.

    Examples
    --------
    >>> psi = psi_transform("square")
    >>> round(psi(0.6), 6), round(psi.inverse(0.01), 6)
    (0.36, 0.1)
    """
    parsed = parse_loss(loss)
    if fault := _fault(parsed):
        raise InputError(
            f"psi_transform needs a convex loss that is defined everywhere and bounded below. "
            f"{quote(parsed.text)} is not one: {fault}."
        )
    return PsiTransform(parsed)


def _fault(loss: Loss) -> str | None:
    if loss.function is None:
        facts = ProvedShape(loss).facts
        for condition in ("defined", "convex", "bounded_below"):
            if condition in facts.failures:
                return facts.failures[condition]
        if facts.convex and np.isfinite(loss.value(0.0)):
            return None
    return sampled_hole(loss) or sampled_concavity(loss)


def _numbers(values: ArrayLike, name: str, limits: str, highest: float) -> Array:
    numbers = np.asarray(values, dtype=float)
    wrong = ~((numbers >= 0) & (numbers <= highest))
    if wrong.any():
        raise InputError(f"{name} must be a number {limits}, not {numbers[wrong][0]:g}.")
    return numbers
