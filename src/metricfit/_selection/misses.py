"""How the chance that a positive is missed varies from row to row, learned from verified positives."""

from dataclasses import replace
from threading import Lock

import numpy as np

from metricfit._families.registry import RoughFits
from metricfit._model.scorers import Scorer
from metricfit._objectives.flips import sigmoid
from metricfit._selection.out_of_fold import OutOfFold
from metricfit._solvers.logistic import fit_logistic
from metricfit._splits import Split
from metricfit._summaries.labelled import LabelledRows
from metricfit._types import Array

_FEWEST, _MOST = 20, 10_000  # Verified positives: of the missed and of the caught, and in all.
_EVIDENCE = 6.0  # In log-likelihood. With three inputs, chance gives that less than once in 100 times.


class Misses:
    """A logistic regression on a row's out-of-fold score, and on what rough models make of its columns.

    Each split has rough models of its own, so no held-out verdict shapes the rows that it trains on.
    """

    def __init__(self, data: LabelledRows, pilot: OutOfFold, fits: RoughFits, seed: int) -> None:
        self._pilot, self._fits, self._seed = pilot, list(dict.fromkeys(fits)), seed
        self._at = np.flatnonzero(data.compared & data.y)
        self._at = self._at[np.argsort(data.priority[self._at])[:_MOST]]
        rows = data[self._at]
        weight = (np.ones(len(rows)) if rows.weight is None else rows.weight) / (
            1 if rows.chance is None else rows.chance
        )
        self._rows = replace(
            rows, y=~rows.given_y, given=None, weight=weight * weight.sum() / max(weight @ weight, 1e-300)
        )
        self._models: dict[bytes, list[Scorer]] = {}
        self._lock, self._coef, self._intercept = Lock(), np.zeros(1 + len(self._fits)), 0.0

    def learn(self) -> bool:
        """Whether the chance clearly varies."""
        rows, weight = self._rows, self._rows.weight
        if rows.counts().min() < _FEWEST or len(rows.folds_to_spare()) < len(np.unique(rows.fold)):
            return False
        inputs = np.empty((len(rows), len(self._coef)))
        for fold in np.unique(rows.fold):
            own = np.flatnonzero(rows.fold == fold)
            inputs[own] = self._inputs(rows[own], rows.fold != fold)
        fit = fit_logistic(inputs, rows.y, weight, alpha=1 / rows.masses().sum())
        self._coef, self._intercept = fit.coef, fit.intercept
        masses, log_odds = rows.masses(), fit.scores(inputs)
        loss = np.logaddexp(0, np.where(rows.y, -log_odds, log_odds)) @ weight
        return bool(-masses @ np.log(masses / masses.sum()) - loss > _EVIDENCE)

    def __call__(self, rows: LabelledRows, split: Split) -> Array:
        return sigmoid(self._inputs(rows, split.train[self._at]) @ self._coef + self._intercept)

    def _inputs(self, rows: LabelledRows, known: Array) -> Array:
        """The rough models learn from the `known` verified positives."""
        own, key = self._rows[np.flatnonzero(known)], known.tobytes()
        if not own.counts().all():  # As in the first window of a backtest.
            masses = self._rows.masses()
            return np.column_stack(
                [
                    self._pilot.score(rows),
                    np.full((len(rows), len(self._fits)), np.log(masses[1] / masses[0])),
                ]
            )
        with self._lock:
            if key not in self._models:
                self._models[key] = [fit(own, self._seed) for fit in self._fits]
        return np.column_stack([self._pilot.score(rows), *(m.score(rows.rows) for m in self._models[key])])
