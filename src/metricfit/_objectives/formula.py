"""A margin loss φ(t), given by name, by a formula in t, or as a Python function."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, quote
from metricfit._objectives.formula_parser import MAX_LENGTH, Step, parse_formula
from metricfit._objectives.formula_values import evaluate
from metricfit._types import Array

NAMED_LOSSES = {
    "square": "(1 - t)^2",
    "exponential": "exp(-t)",
    "logistic": "log(1 + exp(-t))",
    "hinge": "max(0, 1 - t)",
    "squared_hinge": "max(0, 1 - t)^2",
    "q_norm_hinge": "max(0, 1 - t)^3",
    "absolute": "abs(1 - t)",
    "perceptron": "max(0, -t)",
    "modified_huber": "max(0, 1 - t)^2 - max(0, -1 - t)^2",
    "sigmoid": "1 / (1 + exp(t))",
    "ramp": "min(1, max(0, 1 - t))",
}
_BY_LETTERS = {name.replace("_", ""): name for name in NAMED_LOSSES} | {
    "squared": "square",
    "qnorm": "q_norm_hinge",
    "logloss": "logistic",
}


@dataclass(frozen=True)
class Loss:
    """A loss of the margin t. It has `steps` if it came as text, and `function` otherwise."""

    text: str
    name: str | None = None
    steps: tuple[Step, ...] = ()
    function: Callable[[Any], Any] | None = None

    def value(self, t: ArrayLike) -> Array:
        """φ(t), in the shape of t; NaN where it is not defined."""
        margins = np.asarray(t, dtype=float)
        return _call(self.function, margins) if self.function else evaluate(self.steps, margins)[0]

    def derivative(self, t: ArrayLike) -> Array:
        """φ′(t), in the shape of t; at a kink, the mean of the slopes on both sides."""
        margins = np.asarray(t, dtype=float)
        if self.function is None:
            return evaluate(self.steps, margins)[1]
        step = 1e-6 * np.maximum(1.0, np.abs(margins))
        with np.errstate(all="ignore"):
            return (self.value(margins + step) - self.value(margins - step)) / (2 * step)

    def value_and_derivative(self, t: ArrayLike) -> tuple[Array, Array]:
        """Both at once, which for a formula costs no more than either."""
        if self.function is None:
            return evaluate(self.steps, np.asarray(t, dtype=float))
        return self.value(t), self.derivative(t)


LossLike: TypeAlias = str | Callable[[Any], Any] | Loss


def parse_loss(loss: LossLike) -> Loss:
    """Read a loss from its name, a formula in t, or a function of one number or of an array.

    Examples
    --------
    >>> parse_loss("max(0, 1 - t)^2").derivative([0.0, 2.0]).tolist()
    [-2.0, 0.0]
    """
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        return Loss(getattr(loss, "__name__", type(loss).__name__), function=loss)
    if not isinstance(loss, str):
        raise InputError(
            f"loss cannot be {quote(loss)}. Give a formula in t, a function, "
            f"or one of: {', '.join(NAMED_LOSSES)}."
        )
    name = None
    if len(loss) <= MAX_LENGTH and loss.strip()[:1].isalpha():
        name = _BY_LETTERS.get(re.sub(r"[\s_-]", "", loss.casefold()))
    text = NAMED_LOSSES[name] if name else loss
    steps = parse_formula(text, tuple(NAMED_LOSSES))
    return Loss(" ".join(text.split()), name, steps)


def _call(function: Callable[[Any], Any], t: Array) -> Array:
    """Apply a user's function to the whole array, or number by number if it takes only those."""
    with np.errstate(all="ignore"):
        try:
            # Two or more entries, so that a function of one number fails instead of seeming to work.
            values = np.asarray(function(np.append(t, [0.0, 0.0])), dtype=float)
            if values.shape == (t.size + 2,):
                return values[:-2].reshape(t.shape)
        except (TypeError, ValueError):
            pass
        return np.array([_call_one(function, x) for x in t.ravel().tolist()]).reshape(t.shape)


def _call_one(function: Callable[[Any], Any], t: float) -> float:
    try:
        return float(function(t))
    except OverflowError:
        return np.inf
    except (ValueError, ZeroDivisionError):
        return np.nan
    except TypeError as error:
        raise InputError(
            f"The loss function must take the margin t and return one real number ({error})."
        ) from error
