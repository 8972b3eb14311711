"""NoiseCorrectedClassifier: the worked numbers, and that each method finds the true boundary."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn import config_context, get_config
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from metricfit import InputError, NoiseCorrectedClassifier, boosting
from metricfit._estimators.noise_corrected import METHODS, importance_weights, label_costs, unbiased_labels
from metricfit.noise import flip

RATES = (0.3, 0.1)
BOTH = np.array([1, 0])


def logistic_rows(rows, rates=RATES):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 2))
    chance = expit(4 * X[:, 0])
    return X, chance, flip((rng.random(rows) < chance).astype(int), rates, random_state=1)


def test_importance_weights_of_the_worked_example():
    assert_allclose(importance_weights(BOTH, np.full(2, 0.6), RATES), [30 / 23, 20 / 27])
    assert_array_equal(importance_weights(BOTH, np.array([0.0, 1.0]), (0, 0)), 0)


def test_costs_break_even_at_the_corrected_threshold():
    positive, negative = label_costs(BOTH, RATES)
    assert positive * 0.4 == pytest.approx(negative * 0.6)


@pytest.mark.parametrize(("label", "seen_positive"), [(1, 0.7), (0, 0.1)])
def test_the_unbiased_loss_averages_to_the_clean_loss(label, seen_positive):
    scores = np.linspace(-3, 3, 7)
    losses = np.logaddexp(0, scores) - np.outer(unbiased_labels(BOTH, *RATES), scores)
    assert_allclose([seen_positive, 1 - seen_positive] @ losses, np.logaddexp(0, (1 - 2 * label) * scores))


def test_unbiased_minimises_the_corrected_loss_with_the_given_ridge():
    X, _, noisy = logistic_rows(300)
    inner = LogisticRegression(C=0.5, tol=1e-10)
    model = NoiseCorrectedClassifier(inner, method="unbiased", noise_rates=RATES).fit(X, noisy).estimator_

    def objective(w):
        margins = (2 * noisy - 1) * (X @ w[:2] + w[2])
        own, other = np.where(noisy, *RATES), np.where(noisy, *RATES[::-1])
        losses = ((1 - other) * np.logaddexp(0, -margins) - own * np.logaddexp(0, margins)) / 0.6
        return 0.5 * losses.sum() + w[:2] @ w[:2] / 2

    assert_allclose(approx_fprime(np.r_[model.coef_[0], model.intercept_], objective), 0, atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rates", ["auto", RATES])
@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_each_method_recovers_the_true_boundary(method, rates, estimator):
    X, chance, noisy = logistic_rows(8000)
    model = NoiseCorrectedClassifier(estimator, method=method, noise_rates=rates).fit(X, noisy)
    assert LogisticRegression().fit(X, noisy).score(X, chance > 0.5) < 0.88
    assert model.score(X, chance > 0.5) > 0.95
    assert_allclose(model.noise_rates_, RATES, atol=0.04)
    assert np.abs(model.predict_proba(X)[:, 1] - chance).mean() < (0.1 if method == "costs" else 0.03)


@pytest.mark.parametrize("method", ["importance", "costs"])
def test_a_kernel_machine_without_probabilities(method):
    X, _, _ = logistic_rows(900)
    y = (X**2).sum(axis=1) < 1.4
    noisy = flip(y, (0.55, 0.05), random_state=0)
    model = NoiseCorrectedClassifier(SVC(), method=method, cv=3).fit(X, noisy)
    assert model.score(X, y) > max(SVC().fit(X, noisy).score(X, y) + 0.1, 0.9)
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("method", METHODS)
def test_rates_of_zero_give_the_plain_estimator(method):
    X, _, noisy = logistic_rows(200)
    model = NoiseCorrectedClassifier(LogisticRegression(), method=method, noise_rates=(0, 0)).fit(X, noisy)
    assert_allclose(model.predict_proba(X), LogisticRegression().fit(X, noisy).predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_pipeline_gets_its_frame_and_pos_label_orders_the_rates(method):
    X, chance, noisy = logistic_rows(3000)
    frame = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > 0, "left", "right")})
    encoder = make_column_transformer((OneHotEncoder(), ["side"]), remainder="passthrough")
    model = NoiseCorrectedClassifier(
        make_pipeline(encoder, LogisticRegression()), method=method, pos_label="bad"
    )
    model.fit(frame, np.where(noisy, "bad", "good"))
    assert_allclose(model.noise_rates_, RATES, atol=0.06)
    assert model.score(frame, np.where(chance > 0.5, "bad", "good")) > 0.94


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("request_", [None, True])
def test_metadata_routing_leaves_a_pipelines_correction_as_it_is(method, request_):
    X, chance, noisy = logistic_rows(2000)

    def fitted(last):
        pipeline = make_pipeline(StandardScaler(), make_pipeline(last))
        return NoiseCorrectedClassifier(pipeline, method=method, noise_rates=RATES).fit(X, noisy)

    with config_context(enable_metadata_routing=True):
        routed = fitted(LogisticRegression().set_fit_request(sample_weight=request_))
        assert routed.score(X, chance > 0.5) > 0.94
        assert get_config()["enable_metadata_routing"]
    assert_array_equal(routed.predict_proba(X), fitted(LogisticRegression()).predict_proba(X))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_lightgbm_with_a_custom_objective_predicts_labels():
    X, chance, noisy = logistic_rows(2000)
    booster = LGBMClassifier(objective=boosting.objective("accuracy"), num_leaves=3, n_jobs=1, verbosity=-1)
    assert (
        NoiseCorrectedClassifier(booster, noise_rates=RATES, cv=2).fit(X, noisy).score(X, chance > 0.5) > 0.93
    )


def test_scores_without_signal_correct_nothing():
    X, _, noisy = logistic_rows(500)
    with pytest.warns(UserWarning, match="nothing was corrected"):
        assert NoiseCorrectedClassifier().fit(X[:, 1:], noisy).noise_rates_ == (0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "importance, costs, unbiased"),
        ({"estimator": SVC(), "method": "unbiased"}, "LogisticRegression"),
        ({"estimator": KNeighborsClassifier()}, "takes no sample_weight"),
        ({"noise_rates": (0.5, 0.5)}, "sum to 1 or more"),
        ({"noise_rates": (0, 0.8), "method": "unbiased"}, "cannot hold"),
        ({"cv": 1}, "cv of 2 or more"),
        ({"cv": [(np.arange(50), np.arange(50, 100))]}, "every row"),
    ],
)
def test_bad_options_are_named(options, message):
    X, _, noisy = logistic_rows(100)
    with pytest.raises(InputError, match=message):
        NoiseCorrectedClassifier(**options).fit(X, noisy)
