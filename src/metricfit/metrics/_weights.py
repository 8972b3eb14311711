"""Which row weights can be used. Sums of their squares and products must not overflow or vanish."""

import numpy as np

from metricfit._errors import InputError
from metricfit._types import Array

_LIGHTEST, _HEAVIEST = 1e-50, 1e50
_NEGLIGIBLE = 1e-20  # As a share of another weight, this is lost in rounding.
WEIGHT_RANGE = f"0, or from {_LIGHTEST:g} to {_HEAVIEST:g}"


def screen_weights(weight: Array) -> tuple[Array, Array]:
    """The weights, and which of them must be refused.

    One that is too light becomes 0 if it is negligible beside the heaviest, as in the tail of a decay.
    """
    wrong = ~((weight >= 0) & (weight <= _HEAVIEST))
    light = (weight > 0) & (weight < _LIGHTEST)
    if not light.any():
        return weight, wrong
    negligible = light & (weight < _NEGLIGIBLE * weight[~wrong].max())
    return np.where(negligible, 0.0, weight), wrong | (light & ~negligible)


def check_weights(weight: Array) -> Array:
    """A flat float64 `sample_weight` as it can be used, or an error that names its first bad cell."""
    screened, wrong = screen_weights(weight)
    if not wrong.any():
        return screened
    row = int(wrong.argmax())
    remedy = (
        f"A weight must be {WEIGHT_RANGE}. Multiply all the weights by one number."
        if 0 < weight[row] < np.inf
        else "Weights must be finite and not negative."
    )
    raise InputError(f"sample_weight is {weight[row]} at position {row:,}. {remedy}")
