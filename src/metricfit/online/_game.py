"""The losses of the online framework (Kar, Narasimhan and Jain 2014), on whitened rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from metricfit._errors import InputError
from metricfit._estimators.base import checked_number, seed_of
from metricfit._estimators.top import TopClassifier
from metricfit._solvers.linalg.outliers import clip_outliers
from metricfit._solvers.linalg.whiten import WhitenedMatrix
from metricfit._solvers.optimise.subgradient import Objective, minimise_subgradient
from metricfit._solvers.top.problem import TopProblem
from metricfit._types import Array

RADIUS = 3.0


@dataclass(frozen=True)
class Game:
    """Rows in their order of arrival, a convex surrogate, and the ball in which weights are played."""

    rows: WhitenedMatrix
    y: Array
    objective: Objective
    radius: float
    rng: np.random.Generator

    @classmethod
    def of(cls, estimator: Any, X: Any, y: ArrayLike, radius: float) -> "Game":
        """The game for an estimator's measure. The estimator itself is not changed."""
        if not isinstance(estimator, TopClassifier):
            raise InputError(
                "The estimator must be a PartialAUCClassifier, PrecisionAtKClassifier or FBetaClassifier, "
                f"not {type(estimator).__name__}."
            )
        X, positive, _ = clone(estimator)._training_rows(X, y, None)
        problem = TopProblem(clip_outliers(X), positive, None, estimator._measure(), estimator._surrogate())
        rng = np.random.default_rng(seed_of(estimator.random_state))
        return cls(problem.rows, positive, problem.surrogate.convex, checked_number("radius", radius), rng)

    def loss(self, w: Array, index: Array) -> tuple[float, Array]:
        """The surrogate on some rows, and its gradient in w. Both are 0 while it is undefined."""
        rows = self.rows.take(index)
        value, slopes = self.objective(rows @ w, self.y[index], None)
        return value, rows.pull(slopes)

    def total(self, w: Array, t: int) -> tuple[float, Array]:
        """ℓ_t(w): t times the surrogate on the first t rows, and its gradient."""
        value, gradient = self.loss(w, np.arange(t))
        return t * value, t * gradient

    def penalty(self, w: Array, before: int, after: int) -> tuple[float, Array]:
        """What the rows from `before` up to `after` add to ℓ, and its gradient."""
        (new, new_gradient), (old, old_gradient) = self.total(w, after), self.total(w, before)
        return new - old, new_gradient - old_gradient

    def best(self) -> Array:
        """The weights in the ball with the least loss on all rows."""
        zero = np.zeros(self.rows.shape[1])
        w = minimise_subgradient(
            self.rows, self.y, None, self.objective, alpha=0, radius=self.radius, steps=1000
        )
        return w if self.total(w, len(self.y))[0] <= self.total(zero, len(self.y))[0] else zero

    def probes(self, count: int) -> Array:
        """Weights in random directions: half on the ball's surface, and half at random lengths within."""
        w = self.rng.normal(size=(count, self.rows.shape[1]))
        lengths = np.where(np.arange(count) % 2, self.rng.random(count), 1) * self.radius
        return w * (lengths / np.linalg.norm(w, axis=1))[:, None]
