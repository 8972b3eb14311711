"""RobustKNNClassifier: its formulas, its rates, and awkward input."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from metricfit import InputError, RobustKNNClassifier
from metricfit.noise import flip


def halves(rows, seed=0, columns=2):
    X = np.random.default_rng(seed).normal(size=(rows, columns))
    return X, (X[:, 0] + X[:, 1] > 0).astype(int)


@pytest.mark.parametrize("columns", [2, 70])
def test_without_noise_it_is_scikit_learns_classifier(columns):
    X, y = halves(1200, columns=columns)
    y += X[:, 0] > 1
    ours = RobustKNNClassifier(7, noise_rates=0, scale=False).fit(X[:1000], y[:1000])
    theirs = KNeighborsClassifier(7).fit(X[:1000], y[:1000])
    assert_allclose(ours.predict_proba(X[1000:]), theirs.predict_proba(X[1000:]))
    assert_array_equal(ours.predict(X[1000:]), theirs.predict(X[1000:]))


@pytest.mark.parametrize(
    ("positives", "chance", "label"), [(0, 0, 0), (1, 0, 0), (3, 1 / 3, 0), (4, 0.5, 1), (7, 1, 1), (9, 1, 1)]
)
def test_rates_of_three_and_one_tenths_put_the_threshold_at_four_tenths(positives, chance, label):
    X = np.r_[np.arange(10.0), 100 + np.arange(10.0)][:, None]
    y = np.r_[np.arange(10) < positives, np.arange(10) < 5].astype(int)
    for rates in [(0.3, 0.1), "0.3,0.1", [[0.9, 0.1], [0.3, 0.7]]]:
        model = RobustKNNClassifier(10, noise_rates=rates).fit(X, y)
        assert_allclose(model.predict_proba([[0]]), [[1 - chance, chance]], atol=1e-12)
        assert model.predict([[0]]) == label == (model.decision_function([[0]]) > 0)


def test_the_published_algorithm_against_its_definition():
    X, y = halves(900)
    X, noisy, queries = X[:700] * [1, 3], flip(y[:700], (0.3, 0.1), random_state=0), X[700:]
    search = NearestNeighbors().fit(X)
    own = noisy[search.kneighbors(X, 81, return_distance=False)].mean(axis=1)
    tau_pos, tau_neg = 1 - own.max(), own.min()
    votes = noisy[search.kneighbors(queries, 20, return_distance=False)].mean(axis=1)
    model = RobustKNNClassifier(20, published=True, n_rate_neighbors=80).fit(X, noisy)
    assert tau_pos > tau_neg > 0
    assert_allclose(model.noise_rates_, (tau_pos, tau_neg))
    assert_array_equal(model.predict(queries), votes >= (1 - tau_pos + tau_neg) / 2)
    chances = ((votes - tau_neg) / (1 - tau_pos - tau_neg)).clip(0, 1)
    assert_allclose(model.predict_proba(queries)[:, 1], chances, atol=1e-12)


@pytest.mark.parametrize("rates", [(0, 0), (0.3, 0.1), (0.1, 0.3), (0.25, 0.25), (0.6, 0)])
def test_rates_are_found(rates):
    X, y = halves(5000)
    models = [RobustKNNClassifier().fit(X, flip(y, rates, random_state=seed)) for seed in range(4)]
    assert_allclose(np.mean([model.estimated_rates_ for model in models], axis=0), rates, atol=0.04)
    assert_allclose(np.mean([model.noise_rates_ for model in models], axis=0), rates, atol=0.07)
    assert np.mean([model.score(*halves(2000, seed=1)) for model in models]) > 0.96


def test_one_rate_can_be_given():
    X, y = halves(4000)
    model = RobustKNNClassifier(noise_rates=("auto", 0)).fit(X, flip(y, (0.4, 0), random_state=0))
    assert model.noise_rates_ == (pytest.approx(0.4, abs=0.05), 0)


@pytest.mark.parametrize("seed", range(5))
def test_labels_without_signal_are_not_corrected(seed):
    X, _ = halves(1500, seed)
    y = np.random.default_rng(seed + 9).random(1500) < 0.2
    assert_allclose(RobustKNNClassifier().fit(X, y).noise_rates_, 0, atol=0.02)


def test_three_classes_through_a_transition_matrix():
    rng = np.random.default_rng(0)
    X = rng.random((6000, 2))
    y = (X[:, 0] * 3).astype(int)
    transition = np.array([[0.45, 0.55, 0.0], [0.0, 0.9, 0.1], [0.1, 0.1, 0.8]])
    noisy = (rng.random(len(y))[:, None] > transition.cumsum(axis=1)[y]).sum(axis=1)
    names = np.array(["a", "b", "c"])

    def fitted(rates):
        return RobustKNNClassifier(noise_rates=rates).fit(X[:5000], names[noisy[:5000]])

    assert fitted(0).score(X[5000:], names[y[5000:]]) < 0.85
    assert fitted(transition).score(X[5000:], names[y[5000:]]) > 0.96
    estimated = fitted("auto")
    assert estimated.score(X[5000:], names[y[5000:]]) > 0.95
    assert_allclose(estimated.estimated_transition_, transition, atol=0.06)


@pytest.mark.parametrize("rates", ["auto", (0.3, 0.1)])
def test_pos_label_names_the_class_that_the_first_rate_is_for(rates):
    X, y = halves(1500)
    noisy = flip(y, (0.3, 0.1), random_state=0)
    usual = RobustKNNClassifier(noise_rates=rates).fit(X, noisy)
    named = RobustKNNClassifier(noise_rates=rates, pos_label="fraud").fit(X, np.where(noisy, "fraud", "ok"))
    assert named.noise_rates_ == usual.noise_rates_
    assert_array_equal(named.transition_, usual.transition_[::-1, ::-1])
    assert_array_equal(named.predict(X) == "fraud", usual.predict(X))
    assert_array_equal(named.predict_proba(X), usual.predict_proba(X)[:, ::-1])
    assert_array_equal(named.decision_function(X), -usual.decision_function(X))


def test_units_offsets_and_idle_columns_change_nothing():
    X, y = halves(1500, columns=3)
    noisy = flip(y, (0.2, 0.1), random_state=0)
    untidy = np.column_stack([X * [1e-6, 1e9, 1] + [0, 0, 1e9], np.full(len(X), 7.0), X[:, 1] * 1e9])
    tidy, messy = (
        RobustKNNClassifier().fit(Z[:1000], noisy[:1000]).predict_proba(Z[1000:]) for Z in (X, untidy)
    )
    assert_allclose(messy, tidy, atol=1e-9)


def test_one_wild_cell_does_not_silence_its_column():
    X, y = halves(1500)
    X[3, 0] = 1e12
    model = RobustKNNClassifier(9).fit(X[:1000], y[:1000])
    assert roc_auc_score(y[1000:], model.decision_function(X[1000:])) > 0.995


def test_row_order_and_sparseness_change_nothing():
    rng = np.random.default_rng(0)
    X = (rng.random((1000, 40)) < 0.05) * rng.integers(1, 4, size=40).astype(float)
    y = flip(X[:, :10].any(axis=1), (0.3, 0.1), random_state=0)
    order = np.argsort(y)
    expected = RobustKNNClassifier().fit(X, y).predict_proba(X)
    assert_allclose(RobustKNNClassifier().fit(X[order], y[order]).predict_proba(X), expected, atol=1e-12)
    sparse = RobustKNNClassifier().fit(sp.csr_matrix(X), y)
    assert_allclose(sparse.predict_proba(sp.csc_array(X)), expected, atol=1e-12)
    assert_allclose(sparse.predict_proba(X), expected, atol=1e-12)


@pytest.mark.parametrize("y", [[0, 1, 0], [1, 0, 0]])
def test_equally_near_neighbours_vote_one_half_after_scaling(y):
    model = RobustKNNClassifier(1).fit([[1.0], [3.0], [11.0]], y)
    assert_array_equal(model.predict_proba([[2.0]]), [[0.5, 0.5]])


def test_the_model_keeps_its_own_copy_of_the_rows():
    X, y = halves(200, columns=70)
    queries = X.copy()
    model = RobustKNNClassifier(3).fit(X, y)
    before = model.predict_proba(queries)
    X[:] = 0
    assert_array_equal(model.predict_proba(queries), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 51}, "only 50 rows"),
        ({"n_neighbors": 0}, "whole number"),
        ({"noise_rates": (0.6, 0.4)}, "sum to 1 or more"),
        ({"noise_rates": [[0.5, 0.5], [0.5, 0.5]]}, "cannot be undone"),
        ({"noise_rates": [[0.9, 0.2], [0.1, 0.8]]}, "sums to 1"),
        ({"noise_rates": np.eye(3)}, "2 by 2"),
        ({"published": True}, "does not choose k"),
        ({"published": True, "n_neighbors": 5, "n_rate_neighbors": 49}, "no information"),
        ({"n_rate_neighbors": 5}, "published=True"),
        ({"scale": "minmax"}, "scale must be"),
        ({"pos_label": 7}, "pos_label"),
    ],
)
def test_bad_options_are_named_and_leave_the_model_whole(options, message):
    X, y = halves(50)
    model = RobustKNNClassifier().fit(X, y).set_params(**options)
    before = pickle.dumps(model)
    with pytest.raises(InputError, match=message):
        model.fit(X, y)
    assert pickle.dumps(model) == before
