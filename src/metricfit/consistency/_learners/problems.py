"""Classification problems whose probabilities, and so whose Bayes risk, are known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import erfc, pi, sqrt
from types import MappingProxyType
from typing import Any

import numpy as np

from metricfit._types import Array


@dataclass(frozen=True)
class Problem:
    """A distribution of rows, and the true probability of each label.

    Attributes
    ----------
    sample : callable
        `sample(n, rng)` returns n rows, drawn with the NumPy generator `rng`.
    eta : callable
        `eta(X)` returns each row's probability of being positive. For more than two classes it returns
        one column for each.
    bayes_risk : float, optional
        The least possible error. If it is not given, it is estimated from `eta`.

    Examples
    --------
    >>> steps = Problem(lambda n, rng: rng.random((n, 1)), lambda X: np.where(X[:, 0] > 0.5, 0.9, 0.1))
    >>> steps.eta(np.array([[0.7]])).tolist()
    [0.9]
    """

    sample: Callable[[int, np.random.Generator], Any]
    eta: Callable[[Any], Any]
    bayes_risk: float | None = None


def _line(n: int, rng: np.random.Generator) -> Array:
    return rng.random((n, 1))


def _square(n: int, rng: np.random.Generator) -> Array:
    return rng.random((n, 2))


def _two_clouds(n: int, rng: np.random.Generator) -> Array:
    return rng.normal(size=(n, 2)) + rng.choice([-1.0, 1.0], (n, 1)) / sqrt(2)


def _three_points(n: int, rng: np.random.Generator) -> Array:
    return np.eye(3)[rng.integers(3, size=n)]


def _ramp(X: Array) -> Array:
    return X[:, 0]


def _plateaus(X: Array) -> Array:
    return np.clip(2 * X[:, 0] - 0.5, 0, 1)


def _clouds(X: Array) -> Array:
    return (1 + np.tanh(X.sum(axis=1) / sqrt(2))) / 2


def _waves(X: Array) -> Array:
    return (1 + np.sin(2 * pi * X).prod(axis=1)) / 2


def _checkerboard(X: Array) -> Array:
    return np.where(np.floor(3 * X).sum(axis=1) % 2, 0.9, 0.1)


def _levels(X: Array) -> Array:
    return X @ [0.1, 0.35, 0.6]


PROBLEMS: Mapping[str, Problem] = MappingProxyType(
    {
        "ramp": Problem(_line, _ramp, 1 / 4),
        "plateaus": Problem(_line, _plateaus, 1 / 8),
        "gaussians": Problem(_two_clouds, _clouds, erfc(1 / sqrt(2)) / 2),
        "waves": Problem(_square, _waves, 1 / 2 - 2 / pi**2),
        "checkerboard": Problem(_square, _checkerboard, 0.1),
        "three-points": Problem(_three_points, _levels, 0.85 / 3),
    }
)
