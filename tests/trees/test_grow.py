import subprocess
import sys
from dataclasses import replace

import lightgbm as lgb
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from metricfit._learners.trees.booster import TreeRows
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.grow import grow
from metricfit._learners.trees.params import TreeParams, default_params
from metricfit._objectives.boosting import log_loss

PLAIN = TreeParams("plain", {"learning_rate": 0.1, "bagging_fraction": 0.7}, 7, 32, 128)


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4)).astype(np.float32)
    X[:, 3] = rng.integers(12, size=rows)
    y = 2 * X[:, 0] * X[:, 1] + 2 * (X[:, 3] % 3 == 0) + rng.logistic(size=rows) / 2 > 2
    X[rng.random(rows) < 0.1, 2] = np.nan
    return X, y


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_every_checkpoint_equals_lightgbm(layout):
    """The numbers have few values, so that both bin them alike."""
    X, y = table(1500)
    X = X.round()
    fresh, weight = X[::5], np.random.default_rng(0).integers(1, 4, len(y)).astype(float)
    weight /= np.where(y, weight[y].mean(), weight[~y].mean())
    settings = {"learning_rate": 0.1, "min_data_in_bin": 1, "min_data_in_leaf": 1, "lambda_l2": 1.0}
    params = replace(PLAIN, settings=settings)
    grown = grow(params, TreeRows(layout(X), y, weight, []), seed=5, held_out=layout(fresh), rounds=20)
    settings = settings | {"num_leaves": 7, "objective": "binary", "verbosity": -1}
    peer = lgb.train(settings, lgb.Dataset(layout(X), y, weight=weight), 20)
    assert grown.rounds == [8, 11, 16, 20]
    for rounds, scores in zip(grown.rounds, grown.held_out_scores, strict=True):
        assert_allclose(scores, peer.predict(fresh, raw_score=True, num_iteration=rounds), atol=1e-4)
        assert_allclose(grown.forest(rounds).score(fresh), scores, atol=1e-12)
    assert len(grown.forest()) == 20


@pytest.mark.parametrize(
    ("verdicts", "last"),
    [
        (range(99), 128),
        ([0] * 99, 128),
        (range(0, -99, -1), 32),
        ([2, 3, 5, 5, 4, 4, 9, 9], 64),
        ([9, 2, 6, 7, 6, 8, 7, 9], 128),
    ],
)
def test_the_judge_stops_growth_only_after_a_lasting_fall(verdicts, last):
    X, y = table(200)
    verdict = iter(verdicts)
    grown = grow(
        PLAIN,
        TreeRows(X, y, None, []),
        seed=0,
        held_out=X[:5],
        validation_metric=lambda scores: next(verdict),
    )
    assert grown.rounds[-1] == last
    assert np.shape(grown.held_out_scores) == (len(grown.rounds), 5)


def test_trees_grow_with_the_rounds():
    X, y = table(6000)
    params = TreeParams("large", {"learning_rate": 0.02, "min_data_in_leaf": 2}, 40, 1, 128)
    sizes = grow(params, TreeRows(X, y, None, [3]), seed=0).forest().trees.sizes
    assert_array_equal(sizes + 1, [16] * 64 + [27] * 27 + [40] * 37)


def test_a_very_wide_sparse_table_keeps_its_interactions_categories_and_telling_words():
    def wide(seed):
        X, y = table(2000, seed)
        rng = np.random.default_rng(seed)
        word = rng.random(2000) < 0.01
        places = rng.integers(2000, size=90_000), rng.integers(3000, size=90_000)
        noise = sp.csr_matrix((np.ones(90_000), places), (2000, 3000))
        return sp.hstack([noise, X, word[:, None] * 1.0], format="csr"), y | word

    (X, y), (fresh, truth) = wide(0), wide(1)
    params = TreeParams("plain", {"learning_rate": 0.1, "min_data_in_leaf": 5}, 16, 1, 32)
    grown = grow(params, TreeRows(X, y, None, [3003]), seed=0, held_out=fresh)
    trees = grown.forest().trees
    assert {3000, 3001, 3003, 3004} <= set(trees.column)
    assert set(trees.column[trees.code_counts > 0]) == {3003}
    assert roc_auc_score(truth, grown.held_out_scores[-1]) > 0.85


def test_class_weights_shift_the_log_odds_and_nothing_else():
    X, y = table(500)
    plain = grow(PLAIN, TreeRows(X, y, None, [3]), seed=0, rounds=10).forest()
    weighted = grow(PLAIN, TreeRows(X, y, np.where(y, 1e-3, 5.0), [3]), seed=0, rounds=10).forest()
    assert_allclose(weighted.score(X), plain.score(X) + np.log(1e-3 / 5))


def test_every_model_learns_an_interaction_and_repeats_with_its_seed():
    (X, y), (fresh, truth) = table(2000), table(2000, seed=1)
    for params in default_params(len(y), y.sum(), 4):
        first, again = (
            grow(params, TreeRows(X, y, None, [3]), seed=2**40).forest().score(fresh) for _ in range(2)
        )
        assert roc_auc_score(truth, first) > 0.92
        assert_array_equal(first, again)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (np.array([[0.0], [1.0]]), [False, True]),
        (np.arange(4.0)[:, None], [False, False, False, True]),
        (np.ones((40, 3)), np.arange(40) < 9),
        (np.full((40, 2), np.nan), np.arange(40) < 9),
        (sp.csr_matrix((40, 5)), np.arange(40) < 9),
        (np.zeros((40, 0)), np.arange(40) < 9),
        (np.arange(40.0)[:, None], np.zeros(40, bool)),
        (np.arange(40.0)[:, None] * 1e36, np.arange(40) < 9),
    ],
)
def test_degenerate_tables_give_a_valid_model_in_silence(X, y, capfd):
    y = np.asarray(y)
    for params in default_params(len(y), y.sum(), X.shape[1]):
        grown = grow(params, TreeRows(X, y, None, []), seed=0, held_out=X, rounds=12)
        assert grow(replace(params, leaves=40), TreeRows(X, y, None, []), seed=0, rounds=70).rounds[-1] == 70
        forest = Forest.from_state(grown.forest().to_state(), X.shape[1])
        assert np.isfinite(forest.score(X)).all()
        assert_allclose(forest.score(X), grown.held_out_scores[-1])
    assert capfd.readouterr() == ("", "")


def test_growing_imports_neither_scikit_learn_nor_pandas():
    script = """
import sys, numpy as np
from metricfit._learners.trees.booster import TreeRows
from metricfit._learners.trees.grow import grow
from metricfit._learners.trees.params import default_params
rows = TreeRows(np.arange(50.0)[:, None], np.arange(50) < 9, None, [])
grow(default_params(50, 9, 1)[0], rows, seed=0, rounds=3)
assert not {"sklearn", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_fit_grows_trees_where_lightgbm_cannot_be_imported():
    script = """
import sys
sys.modules["lightgbm"] = None
import numpy as np, metricfit
X = np.random.default_rng(0).normal(size=(8000, 3))
rows = {"a": X[:, 0], "b": X[:, 1], "y": X[:, 0] + X[:, 1] ** 2 + X[:, 2] > 2}
for options in ({"effort": "quick"}, {"effort": "quick", "monotone": "a=up"}, {"memory": "50kB"}):
    summary = metricfit.fit(rows, target="y", model="trees", **options).summary
    assert summary["metrics"]["auc"]["value"] > 0.85
assert "in stages" in str(summary)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_log_loss_given_as_an_objective_grows_the_usual_trees():
    problem = TreeRows(*table(1500), None, [3])
    params = replace(PLAIN, settings={"learning_rate": 0.1})
    own, given = (
        grow(replace(params, objective=f), problem, seed=0, rounds=10).forest() for f in (None, log_loss)
    )
    assert_allclose(given.score(problem.X), own.score(problem.X), atol=1e-5)


@pytest.mark.parametrize("objective", [None, log_loss])
def test_growth_that_is_taken_up_again_is_unbroken_growth(objective):
    X, y = table(1500)
    problem = TreeRows(X, y, np.where(y, 0.1, 3.0), [3])
    params = replace(PLAIN, settings={"learning_rate": 0.1}, objective=objective)
    early = grow(params, problem, seed=0, rounds=11, held_out=X)
    resumed, whole = (
        grow(params, problem, seed=0, rounds=23, held_out=X, after=after) for after in (early, None)
    )
    assert resumed.rounds == whole.rounds
    assert_allclose(resumed.held_out_scores, whole.held_out_scores, atol=1e-5)
