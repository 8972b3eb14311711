"""Log loss through wrong labels.

A row whose true class has the log odds s is labelled positive with the chance tau_neg + ρ·sigmoid(s),
where ρ = 1 − tau_pos − tau_neg.
"""

from dataclasses import dataclass

import numpy as np

from metricfit._types import Array

_LEAST_INFORMATION = 0.02  # As a share of a true label's. It vanishes where flips explain every label.


def sigmoid(scores: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-scores, 80)))


def unbiased_labels(y: Array, tau_pos: Array | float, tau_neg: Array | float) -> Array:
    """Labels whose mean over the flips is the true one (Natarajan and others 2013)."""
    return (y - tau_neg) / (1 - tau_pos - tau_neg)


@dataclass(frozen=True)
class Flips:
    """Each row's chance of a wrong label, were it truly positive, and were it truly negative."""

    tau_pos: Array
    tau_neg: Array

    def __getitem__(self, index: Array) -> "Flips":
        return Flips(self.tau_pos[index], self.tau_neg[index])

    @property
    def kept(self) -> Array:
        return 1 - self.tau_pos - self.tau_neg

    def unbiased(self, y: Array) -> Array:
        return unbiased_labels(y, self.tau_pos, self.tau_neg)

    def base_rate(self, y: Array, weight: Array | None) -> float:
        """The share of true positives. By chance, the flips alone may seem to explain all of one label."""
        seen = np.average(y, weights=weight)
        return float(np.clip(np.average(self.unbiased(y), weights=weight), seen / 100, 1 - (1 - seen) / 100))

    def loss(self, scores: Array, y: Array) -> Array:
        """Each label's negative log-likelihood."""
        yes, no = self._chances(scores)[1:]
        return -np.log(np.where(y, yes, no))

    def derivatives(self, scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
        """The gradient of `loss`, and Fisher's information in place of its Hessian."""
        spread, yes, no = self._chances(scores)
        slope = self.kept * spread
        pull = weight * slope / (yes * no)
        return pull * np.where(y, -no, yes), np.maximum(pull * slope, _LEAST_INFORMATION * weight * spread)

    def cautious_derivatives(self, scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
        """The same with the Hessian of true labels, as in EM. Steps are then short where labels say least."""
        spread, yes, no = self._chances(scores)
        spread *= weight
        return self.kept * spread / np.where(y, -yes, no), spread

    def _chances(self, scores: Array) -> tuple[Array, Array, Array]:
        """The variance of the true class, and the chances of a positive and of a negative label."""
        true, kept = sigmoid(scores.clip(-30, 30)), self.kept
        return true * (1 - true), self.tau_neg + kept * true, self.tau_pos + kept * (1 - true)
