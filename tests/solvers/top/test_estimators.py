"""The three estimators on untidy numbers, few rows and wrong settings."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from metricfit import FBetaClassifier, InputError, PartialAUCClassifier, PrecisionAtKClassifier
from metricfit.metrics import partial_auc

KINDS = [PartialAUCClassifier, PrecisionAtKClassifier, FBetaClassifier]
SOLVERS = ["auto", "smooth", "1pmb", "2pmb", "ftrl", "cutting-plane", "subgradient"]


def messy(X):
    scaled = X * np.logspace(-6, 9, 10) + 1e9 * (np.arange(10) > 3)
    return np.column_stack((scaled, X[:, 0], np.full(len(X), 1e9)))


@pytest.mark.parametrize(
    ("kind", "solver"),
    [(PartialAUCClassifier, solver) for solver in SOLVERS]
    + [(FBetaClassifier, solver) for solver in ("auto", "1pmb", "stamp", "plugin")]
    + [(PrecisionAtKClassifier, "auto")],
)
def test_scales_offsets_and_a_wild_cell_do_no_harm(gaussian, kind, solver):
    (X, y), (X_test, y_test) = gaussian(6000), gaussian(10_000, seed=1)
    clean = roc_auc_score(y_test, kind(solver=solver).fit(X, y).decision_function(X_test))
    X[17, 2] = 1e12
    model = kind(solver=solver).fit(messy(X), y)
    assert roc_auc_score(y_test, model.decision_function(messy(X_test))) > clean - 0.002


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_column_equal_to_the_label_gives_finite_weights(gaussian, kind, solver):
    X, y = gaussian(600, share=0.3, columns=3)
    X[:, 1] = y
    model = kind(solver=solver).fit(X, y)
    assert np.isfinite(model.coef_).all() and roc_auc_score(y, model.decision_function(X)) == 1


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", KINDS)
def test_three_positives_give_a_model_and_a_warning(gaussian, kind, solver):
    X, _ = gaussian(300, columns=3, gap=0)
    X[:3] += 3
    with pytest.warns(ConvergenceWarning) as caught:
        model = kind(solver=solver).fit(X, np.arange(300) < 3)
    assert any("only 3 positive" in str(warning.message) for warning in caught)
    assert roc_auc_score(np.arange(300) < 3, model.decision_function(X)) > 0.9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", SOLVERS)
def test_constant_columns_give_constant_scores(solver):
    X, y = np.ones((200, 2)), np.arange(200) < 60
    assert np.ptp(PartialAUCClassifier(solver=solver).fit(X, y).decision_function(X)) == 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (PrecisionAtKClassifier(500), "at least 500 rows.*there are 200"),
        (PrecisionAtKClassifier(0), "a count such as 500, a share above 0"),
        (PrecisionAtKClassifier(1.5), "a count such as 500, a share above 0"),
        (PartialAUCClassifier(0), "above 0 and up to 1"),
        (PartialAUCClassifier("low"), "above 0 and up to 1"),
        (FBetaClassifier(-1), "beta must be a number above 0"),
        (PartialAUCClassifier(solver="plugin"), "Valid solvers: auto, smooth, 1pmb"),
        (FBetaClassifier(alpha=-1), "alpha must be"),
    ],
)
def test_impossible_settings_state_the_valid_ones(gaussian, model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*gaussian(200, share=0.3))
    assert not hasattr(model, "classes_")


def test_a_named_solver_warns_of_a_collapse_and_auto_avoids_it(gaussian, recwarn):
    X, y = gaussian(4000, share=0.3, gap=1.0)
    assert roc_auc_score(y, PartialAUCClassifier().fit(X, y).decision_function(X)) > 0.73
    assert not recwarn.list
    with pytest.warns(ConvergenceWarning, match='collapsed.*"smooth" or "auto"'):
        PartialAUCClassifier(solver="cutting-plane").fit(X, y)


def test_predictions_keep_to_the_measure(gaussian):
    (X, y), (X_test, y_test) = gaussian(8000), gaussian(20_000, seed=1)
    assert PartialAUCClassifier(0.05).fit(X, y).predict(X_test[~y_test]).mean() == pytest.approx(
        0.05, abs=0.01
    )
    for k, share in ((400, 0.05), (0.02, 0.02), ("2%", 0.02), ("prbep", 0.08)):
        model = PrecisionAtKClassifier(k, solver="1pmb").fit(X, y)
        assert model.predict(X_test).mean() == pytest.approx(share, rel=0.15)
    model, peer = FBetaClassifier().fit(X, y), LogisticRegression().fit(X, y)
    assert f1_score(y_test, model.predict(X_test)) > f1_score(y_test, peer.predict(X_test))
    assert_allclose(model.predict_proba(X_test).mean(axis=0), [0.92, 0.08], atol=0.01)


def test_a_seed_repeats_and_sparse_rows_agree(gaussian):
    X, y = gaussian(2000, share=0.2)
    dense = PartialAUCClassifier(solver="2pmb").fit(X, y)
    assert_array_equal(PartialAUCClassifier(solver="2pmb").fit(X, y).coef_, dense.coef_)
    assert_allclose(
        PartialAUCClassifier(solver="2pmb").fit(sp.csr_matrix(X), y).coef_, dense.coef_, atol=1e-6
    )


def test_auto_calibrates_on_held_out_rows_when_columns_are_many(gaussian):
    (X, y), (X_test, y_test) = (gaussian(n, seed=n, share=0.3, columns=100) for n in (600, 10_000))
    weight = (np.arange(600) % 10 > 0).astype(float)
    model = PartialAUCClassifier(0.1).fit(X, y, sample_weight=weight)
    assert model.predict(X_test[~y_test]).mean() == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize(("name", "gain"), [("magic04", 0.04), ("letter", 0.10)])
def test_auto_beats_logistic_regression_on_real_data(real_data, name, gain):
    X, y = real_data.task(name)
    gains = []
    for train, test in real_data.folds(y, 3):
        models = PartialAUCClassifier(), make_pipeline(StandardScaler(), LogisticRegression())
        scores = [model.fit(X[train], y[train]).decision_function(X[test]) for model in models]
        gains.append(np.subtract(*(partial_auc(y[test], s, max_fpr=0.1) for s in scores)))
    assert np.mean(gains) > gain
