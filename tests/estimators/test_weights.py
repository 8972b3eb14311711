"""Weights of any size either give the result of ordinary ones, or are refused clearly."""

import numpy as np
import pytest

import metricfit
from metricfit import AUCClassifier, FBetaClassifier, InputError, PartialAUCClassifier, metrics, noise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

rng = np.random.default_rng(0)
Y = rng.random(1500) < 0.4
X = rng.normal(size=(1500, 3)) + 1.2 * Y[:, None]
WEIGHT = rng.uniform(1, 2, 1500)


def quality(model, rows=X):
    return lambda weight: metrics.auc(Y, model.fit(rows, Y, weight).decision_function(rows))


def fit_and_evaluate(weight):
    table = {"a": X[:, 0], "b": X[:, 1], "y": Y, "w": weight}
    model = metricfit.fit(table, target="y", weight="w", model="linear", solver="exact")
    return model.evaluate(table | {"b": X[:, 2]}, weight="w")["metrics"]["auc"]["low"]


USES = {
    "exact": quality(AUCClassifier()),
    "float32": quality(AUCClassifier(), np.c_[X, rng.normal(size=(1500, 100))].astype(np.float32)),
    "partial AUC": quality(PartialAUCClassifier()),
    "F1": quality(FBetaClassifier(solver="plugin")),
    "stream": lambda weight: AUCClassifier().partial_fit(X, Y, sample_weight=weight).predict_proba(X)[0, 1],
    "AUC interval": lambda weight: metrics.interval("auc", Y, X[:, 0], sample_weight=weight).low,
    "AP interval": lambda weight: metrics.interval("ap", Y, X[:, 0], sample_weight=weight).low,
    "rates": lambda weight: noise.estimate_rates(Y, X.sum(axis=1), sample_weight=weight).tau_pos.high,
    "labels": lambda weight: metrics.hamming_loss(X > 0, X > 1, sample_weight=weight),
    "fit": fit_and_evaluate,
}
every_use = pytest.mark.parametrize("use", USES.values(), ids=USES)


@every_use
@pytest.mark.parametrize("size", [1e-300, 1e-200, 1e200])
def test_extreme_weights_are_refused(use, size):
    with pytest.raises(InputError, match=r"from 1e-50 to 1e\+50"):
        use(WEIGHT * size)


@every_use
@pytest.mark.parametrize("size", [1e-50, 5e49])
def test_weights_at_the_limits_act_like_ordinary_ones(use, size):
    assert use(WEIGHT * size) == pytest.approx(use(WEIGHT), abs=0.005)


@every_use
def test_negligible_weights_count_as_zero(use):
    light = np.arange(len(Y)) < 500
    assert use(np.where(light, 1e-300, WEIGHT)) == pytest.approx(use(np.where(light, 0, WEIGHT)))
