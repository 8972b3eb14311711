"""One run of `bayes_gap`: draw a sample, fit, and compare with the Bayes rule."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from metricfit._errors import InputError, quote
from metricfit._types import Array
from metricfit.consistency._learners.problems import Problem
from metricfit.metrics import auc
from metricfit.noise import flip
from metricfit.noise._rates import parse_rates


def checked_rates(noise_rates: Any) -> tuple[float, float] | None:
    if noise_rates is None:
        return None
    tau_pos, tau_neg = parse_rates(noise_rates)
    if tau_pos is None or tau_neg is None:
        raise InputError(
            'noise_rates makes the noise, so it needs two numbers, as in (0.3, 0.1), not "auto".'
        )
    return tau_pos, tau_neg


@dataclass(frozen=True)
class GapTrial:
    estimator: Any
    problem: Problem
    rates: tuple[float, float] | None
    metric: str
    test_size: int
    tie_tolerance: float

    def run(self, n: int, rng: np.random.Generator) -> tuple[float, float]:
        """The excess risk of a fit to n rows, and the Bayes risk on the same test rows."""
        X, chances = self._draw(n, rng)
        if chances.shape[1] > 2 and (self.rates or self.metric == "auc"):
            raise InputError('noise_rates and metric="auc" need a problem with two classes.')
        y = (rng.random((n, 1)) >= chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
        test, truth = self._draw(self.test_size, rng)
        if self.rates:
            y = flip(y, self.rates, random_state=rng)
        model = self._model(n, rng)
        # A tiny sample may hold one class, which many classifiers refuse.
        model = (model if np.ptp(y) else DummyClassifier()).fit(X, y)
        if self.metric == "auc":
            best = _expected_auc(truth, truth[:, 1])
            return max(best - _expected_auc(truth, self._scores(model, test)), 0.0), 1 - best
        predicted = np.ravel(model.predict(test))
        if not np.isin(predicted, range(truth.shape[1])).all():
            raise InputError(
                "The estimator predicts values that are not classes. bayes_gap needs a classifier."
            )
        chosen = truth[np.arange(len(truth)), predicted.astype(np.intp)]
        return float(np.mean(truth.max(axis=1) - chosen)), float(1 - truth.max(axis=1).mean())

    def _draw(self, n: int, rng: np.random.Generator) -> tuple[Any, Array]:
        X = self.problem.sample(n, rng)
        if len(np.shape(X)) != 2 or np.shape(X)[0] != n:
            raise InputError(
                f"The problem's sample({n}, rng) has shape {np.shape(X)}. Return {n} rows of columns."
            )
        eta = np.asarray(self.problem.eta(X), dtype=float)
        if eta.shape in ((n,), (n, 1)):
            eta = np.column_stack([1 - eta, eta])
        if eta.ndim != 2 or len(eta) != n or not ((eta >= 0).all() and np.allclose(eta.sum(axis=1), 1)):
            raise InputError(
                "The problem's eta(X) must return a probability from 0 to 1 for each row, "
                "or a column for each class, with rows that sum to 1."
            )
        return X, eta

    def _model(self, n: int, rng: np.random.Generator) -> Any:
        grows = callable(self.estimator) and not hasattr(self.estimator, "fit")
        model = self.estimator(n) if grows else self.estimator
        if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "get_params")):
            raise InputError(
                f"estimator cannot be {quote(model)}. Give an instance of a scikit-learn classifier, "
                "or a function from the number of rows to one."
            )
        model, seed = clone(model), int(rng.integers(2**31))
        unseeded = [
            key for key, value in model.get_params().items() if key.endswith("random_state") and value is None
        ]
        return model.set_params(**dict.fromkeys(unseeded, seed))

    def _scores(self, model: Any, X: Any) -> Array:
        scores = (
            model.decision_function(X)
            if hasattr(model, "decision_function")
            else model.predict_proba(X)[:, -1]
        )
        levels, index = np.unique(scores, return_inverse=True)
        return np.r_[0, np.cumsum(np.diff(levels) > self.tie_tolerance)][index]


def _expected_auc(chances: Array, scores: Array) -> float:
    """Each row counts as a negative and as a positive, with those probabilities as weights."""
    return auc(np.tile([0, 1], len(scores)), np.repeat(scores, 2), sample_weight=chances.ravel())
