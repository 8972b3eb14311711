"""The booster, against LightGBM and against the scores that it trained on."""

import lightgbm as lgb
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss

from metricfit._learners.trees.booster import TreeRows, draw_rows
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.histograms import ONE_ROW
from metricfit._learners.trees.leafwise import LeafwiseBooster, binned

PLAIN = {"seed": 0, "learning_rate": 0.2, "num_leaves": 12, "min_data_in_bin": 1, "lambda_l2": 1.0}
CODED = [4, 5]


def table(rows, seed=0):
    """Numbers of few values, so that all boosters bin alike; one is mostly 0, and one has gaps."""
    rng = np.random.default_rng(seed)
    X = np.c_[
        (3 * rng.normal(size=(rows, 4))).round(), rng.integers(3, size=rows), rng.integers(25, size=rows)
    ]
    X[rng.random(rows) < 0.8, 1] = 0
    X[rng.random(rows) < 0.2, 2] = np.nan
    signal = X[:, 0] * X[:, 3] / 6 + X[:, 1] / 2 + np.nan_to_num(X[:, 2], nan=4) / 3
    return X.astype(np.float32), signal + (X[:, 4] == 1) + 2 * (X[:, 5] % 3 == 0) + rng.logistic(
        size=rows
    ) > 2


def boosted(rows, rounds=10, **settings):
    settings = PLAIN | settings
    booster = LeafwiseBooster(settings, rows, binned(rows, settings))
    for _ in range(rounds):
        booster.boost(settings["num_leaves"], settings["learning_rate"])
    return booster.pop_forest(), booster.scores


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("settings", [{}, {"lambda_l1": 2.0}, {"min_sum_hessian_in_leaf": 30.0}])
def test_trees_of_numbers_are_lightgbms(layout, weighted, settings):
    X, y = table(3000)
    weight, settings = (
        np.linspace(0.5, 1.5, len(y)) if weighted else None,
        {"min_data_in_leaf": 1, **settings},
    )
    forest, _ = boosted(TreeRows(layout(X), y, weight, []), **settings)
    peer = lgb.train(
        PLAIN | settings | {"objective": "binary", "verbosity": -1}, lgb.Dataset(X, y, weight=weight), 10
    )
    assert_allclose(forest.score(X), peer.predict(X, raw_score=True), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_first_tree_on_categories_is_lightgbms(seed):
    """Both estimate a category's rows from its Hessian, which is exact only in the first round."""
    X, y = table(6000, seed)
    forest, _ = boosted(TreeRows(X, y, None, CODED), rounds=1)
    data = lgb.Dataset(X, y, categorical_feature=CODED)
    peer = lgb.train(PLAIN | {"objective": "binary", "verbosity": -1}, data, 1)
    assert forest.trees.code_counts.max() > 4
    assert_allclose(forest.score(X), peer.predict(X, raw_score=True), atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"sampling_threshold": 0.5},
        {"extra_trees": True, "max_cat_to_onehot": 32},
        {"extra_trees": True, "min_data_per_group": 5},
        {"feature_fraction": 0.5, "sampling_threshold": 0.5},
        {"feature_fraction_bynode": 0.3, "bagging_fraction": 0.6},
        {"num_leaves": 255, "min_data_in_leaf": 1, "min_data_per_group": 2, "cat_smooth": 2, "max_bin": 7},
    ],
    ids=str,
)
def test_saved_trees_give_every_row_the_score_of_training(settings):
    X, y = table(9000)
    rng = np.random.default_rng(1)
    X[:, 0] += rng.random(len(y))
    X[:, 5] += 25 * rng.geometric(0.2, len(y))  # More categories than there are bins.
    X[:200, 4], X[200:300, 5] = np.nan, -1
    forest, scores = boosted(TreeRows(X, y, None, CODED), rounds=20, **settings)
    forest = Forest.from_state(forest.to_state(), X.shape[1])
    assert_allclose(forest.score(X), scores, atol=1e-5)
    assert forest.contributions(X[:1])[0, -1] == pytest.approx(scores.mean(), abs=1e-5)
    assert np.corrcoef(scores, y)[0, 1] > 0.4
    assert set(forest.trees.column) >= {0, 1, 2, 3, 4}


@pytest.mark.parametrize("settings", [{}, {"feature_fraction": 0.5}])
@pytest.mark.parametrize("limit", [1, 5000])
def test_leaves_that_share_a_few_histograms_grow_the_same_trees(monkeypatch, limit, settings):
    rows, settings = TreeRows(*table(5000), None, CODED), {"num_leaves": 60, **settings}
    _, unlimited = boosted(rows, **settings)
    monkeypatch.setattr("metricfit._learners.trees.leafwise._HISTOGRAM_BYTES", limit)
    assert_array_equal(boosted(rows, **settings)[1], unlimited)


def test_columns_that_are_kept_sparse_give_the_trees_of_dense_ones(monkeypatch):
    X, y = table(9000)
    rng = np.random.default_rng(0)
    X = np.hstack([X, np.where(rng.random(X.shape) < 0.02, X, 0), X[:, :1] * 0])
    y ^= (X[:, 6:] != 0).any(axis=1)
    dense, sparse = (TreeRows(layout(X), y, None, [4, 5, 10, 11]) for layout in (np.asarray, sp.csr_matrix))
    assert binned(sparse, {}).cells.starts[-1, 0] < 6.2 * len(y)
    forest, scores = boosted(sparse, min_data_in_leaf=2, min_data_per_group=5)
    assert set(forest.trees.column) >= {6, 8, 9, 10}
    monkeypatch.setattr("metricfit._learners.trees.bins._SPARSE", len(y))
    assert_array_equal(scores, boosted(dense, min_data_in_leaf=2, min_data_per_group=5)[1])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"extra_trees": True, "sampling_threshold": 0.5},
        {"feature_fraction": 0.7, "lambda_l1": 1.0},
        {"num_leaves": 200, "min_data_in_leaf": 1, "min_data_per_group": 2, "cat_smooth": 2, "lambda_l2": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("sign", [1, -1])
def test_monotone_columns_hold_exactly_beside_gaps_and_categories(sign, settings):
    X, y = table(4000)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    signs = {0: 1, 1: sign, 2: -sign}
    forest, _ = boosted(TreeRows(X, y, None, CODED, monotone=signs), rounds=30, **settings)
    assert set(forest.trees.column) >= {0, 2, 5}
    values = np.r_[-1e30, -15:16, 1e30]
    for column, way in signs.items():
        grid = X[:300].repeat(len(values), axis=0)
        grid[:, column] = np.tile(values, 300)
        assert (way * np.diff(forest.score(grid).reshape(300, -1))).min() >= 0


@pytest.mark.parametrize("signs", [[1, 1, 1, 0, 0, 0], [0, -1, 1, -1, 0, 0]])
def test_monotone_trees_fit_as_well_as_lightgbms(signs):
    """Two greedy paths differ by about 1% on any one table."""
    settings, ratios = PLAIN | {"objective": "binary", "verbosity": -1, "monotone_constraints": signs}, []
    for seed in range(6):
        X, y = table(6000, seed)
        _, ours = boosted(TreeRows(X, y, None, CODED, monotone=dict(enumerate(signs))), rounds=30)
        theirs = lgb.train(settings, lgb.Dataset(X, y, categorical_feature=CODED), 30).predict(X)
        ratios.append(log_loss(y, expit(ours)) / log_loss(y, theirs))
    assert np.mean(ratios) < 1.003


def test_more_slots_than_two_bytes_can_number():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 300)).astype(np.float32)
    forest, scores = boosted(TreeRows(X, X[:, -1] > 0, None, []), rounds=6, feature_fraction=0.9)
    assert forest.trees.column[0] == 299
    assert_allclose(forest.score(X), scores, atol=1e-5)


def test_a_gap_that_training_never_saw_is_read_as_the_median():
    X, y = table(2000)
    X[:, 0] += 50
    forest, _ = boosted(TreeRows(X, y, None, []))
    with_gap, with_median = X.copy(), X.copy()
    with_gap[:, 0], with_median[:, 0] = np.nan, np.median(X[:, 0])
    assert_array_equal(forest.score(with_gap), forest.score(with_median))


def drawn(gradient, hessian, per_weight, seed):
    alone = np.empty((1, 4)), np.zeros((3, 8), np.int64), 0, len(gradient)
    rows, stood_for, packed, *units = draw_rows(gradient, hessian, per_weight, 0.5, 1.0, seed, *alone)
    return rows, stood_for / ONE_ROW, (packed >> 32) * units[0], (packed & 0xFFFFFFFF) * units[1]


def test_a_draw_is_unbiased_and_a_heavy_row_does_not_crowd_it():
    rng = np.random.default_rng(0)
    chance = rng.beta(0.3, 8, 400).astype(np.float32) + np.float32(0.01)
    gradient, hessian = chance - (rng.random(400) < chance), chance * (1 - chance)
    ones, totals = np.ones(400, np.float32), np.zeros((3, 400))
    for seed in rng.integers(2**62, size=4000):
        rows, *weighted = drawn(gradient, hessian, ones, seed)
        totals[:, rows] += weighted
    assert len(rows) < 150
    assert_allclose(totals / 4000, [ones, gradient, hessian], rtol=0.4)
    assert_allclose((totals / 4000 / [ones, gradient, hessian]).mean(axis=1), 1, atol=0.01)
    weight = np.r_[np.float32(2**20), ones[1:]]
    assert_array_equal(drawn(gradient * weight, hessian * weight, 1 / weight, seed)[0], rows)
