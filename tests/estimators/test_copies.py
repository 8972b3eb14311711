"""The estimators never judge a row by a model that learned its copy."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from metricfit import AUCClassifier, FBetaClassifier, NoiseCorrectedClassifier, RobustKNNClassifier
from metricfit.noise import flip

rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("estimator", "form"),
    [(AUCClassifier, np.asarray), (AUCClassifier, sp.csr_matrix), (FBetaClassifier, np.asarray)],
)
def test_oversampled_noise_gets_no_confident_probabilities(estimator, form):
    X, fresh = np.random.default_rng(1).normal(size=(2, 3000, 120))
    y = np.arange(3000) < 60
    rows = np.append(np.arange(3000), np.repeat(np.arange(60), 48))
    model = estimator().fit(form(X[rows]), y[rows])
    chance = model.predict_proba(form(fresh))[:, 1]
    assert np.quantile(chance, [0.05, 0.95]) == pytest.approx([0.5, 0.5], abs=0.2)


def test_copies_hide_no_wrong_labels():
    X = rng.normal(size=(1500, 2))
    noisy, rows = flip(X[:, 0] > 0, (0.3, 0.1), random_state=0), np.tile(np.arange(1500), 3)
    once, thrice = (RobustKNNClassifier().fit(X[at], noisy[at]) for at in (rows[:1500], rows))
    assert (thrice.n_neighbors_, thrice.noise_rates_) == (once.n_neighbors_, once.noise_rates_)

    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "side": np.where(X[:, 1] > 0, "left", "right")})
    encoder = make_column_transformer((OneHotEncoder(), ["side"]), remainder="passthrough")
    trees = make_pipeline(encoder, ExtraTreesClassifier(10, random_state=0))
    model = NoiseCorrectedClassifier(trees, method="costs", cv=3).fit(frame.iloc[rows], noisy[rows])
    assert model.noise_rates_[0] > 0.15
