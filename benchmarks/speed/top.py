"""One pass of 1PMB against one epoch of scikit-learn's SGD."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier

from benchmarks import data
from benchmarks.speed.harness import Case, Side
from metricfit import PartialAUCClassifier
from metricfit.metrics import partial_auc

TEST_ROWS = 100_000


def cases(scale: float) -> Iterator[Case]:
    X, y = data.covtype_resampled(int(1_000_000 * scale) + TEST_ROWS)
    X_test, y_test, X, y = X[:TEST_ROWS], y[:TEST_ROWS], X[TEST_ROWS:], y[TEST_ROWS:]

    def one_pass() -> Any:
        model = PartialAUCClassifier(solver="1pmb", alpha=1e-3).partial_fit(X, y)
        # The first prediction sets the threshold and the calibration, so it belongs in the time.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The hinge collapses on covtype.
            model.predict(X_test[:1])
        return model

    def one_epoch() -> Any:
        model = SGDClassifier(loss="log_loss", alpha=1e-3, shuffle=False, random_state=0)
        return model.partial_fit(X, y, classes=[0, 1])

    def quality(model: Any) -> float:
        return partial_auc(y_test, model.decision_function(X_test), max_fpr=0.1)

    yield Case(
        f"1pmb, one pass, {len(y):,} × 54",
        ours=Side("metricfit", one_pass, quality),
        peers=[Side("one SGDClassifier epoch, unshuffled", one_epoch, quality, lambda model: model.n_iter_)],
        target=2.0,
        floor=lambda: X @ np.ones(X.shape[1]),
    )
