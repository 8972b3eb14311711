import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from metricfit._learners.trees import symmetric
from metricfit._learners.trees.booster import TreeRows
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.grow import grow
from metricfit._learners.trees.params import symmetric_params

SETTINGS = {"seed": 0, "learning_rate": 0.1, "column_share": 0.5, "sampling_threshold": 0.5}


def advance(booster, rounds):
    for _ in range(rounds):
        booster.boost(64, SETTINGS["learning_rate"])
    return booster.pop_forest()


def table(rows, seed=0):
    """Two numbers that act together, one whose gaps matter, a category, a constant and an empty column."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [rng.normal(size=(rows, 3)), rng.integers(2, 14, rows), np.ones(rows), np.full(rows, np.nan)]
    )
    X[rng.random(rows) < 0.2, 2] = np.nan
    signal = 2 * X[:, 0] * X[:, 1] + 2 * np.isnan(X[:, 2]) + 2 * (X[:, 3] % 5 == 0)
    return X.astype(np.float32), signal + rng.logistic(size=rows) > 2


@pytest.mark.parametrize("seed", range(8))
def test_each_question_is_the_best_of_a_full_search(seed, monkeypatch):
    X, y = table(300, seed)
    X = X[:, :4].round(0)
    monkeypatch.setattr(symmetric, "_ROW_SHARE", 1.0)
    settings = SETTINGS | {"column_share": 1, "sampling_threshold": 0}
    booster = symmetric.SymmetricBooster(settings, TreeRows(X, y, None, [3]))
    booster._noise[:] = 0
    trees = advance(booster, 1).trees
    gradient, hessian = y.mean() - y, np.full(len(y), y.var())

    def fit(parts):
        return (
            np.bincount(parts, gradient) ** 2 / (np.bincount(parts, hessian) + symmetric._RIDGE_IN_CHOOSING)
        ).sum()

    sides = [X[:, 3] != code for code in np.unique(X[:, 3])]
    for column in X.T[:3]:
        sides += [
            (column > cut) | (np.isnan(column) & also) for cut in np.unique(column) for also in (False, True)
        ]
    leaf, gains = np.zeros(len(y), int), []
    for _ in range(2):
        best = max((2 * leaf + side for side in sides), key=fit)
        leaf, gains = best, [*gains, fit(best) - fit(leaf)]
    assert trees.gain[0] == pytest.approx(gains[0], rel=1e-4)
    assert trees.gain[1 : len(np.unique(leaf)) - 1].sum() == pytest.approx(gains[1], rel=1e-4)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_saved_trees_give_the_scores_of_training(weighted):
    X, y = table(500)
    booster = symmetric.SymmetricBooster(
        SETTINGS, TreeRows(X, y, np.linspace(0.1, 3, 500) if weighted else None, [3])
    )
    forest = Forest.weighted_sum([advance(booster, 10), advance(booster, 20)], [1, 1])
    forest = Forest.from_state(forest.to_state(), X.shape[1])
    np.testing.assert_allclose(forest.score(X), booster.scores, atol=1e-5)
    np.testing.assert_allclose(forest.contributions(X).sum(axis=1), booster.scores, atol=1e-5)


def test_it_learns_products_gaps_and_categories():
    (X, y), (fresh, truth) = table(2000), table(4000, 1)
    (params,) = symmetric_params(len(y), y.sum(), X.shape[1])
    assert roc_auc_score(truth, grow(params, TreeRows(X, y, None, [3]), seed=0).forest().score(fresh)) > 0.84


def test_columns_without_a_question_give_the_base_rate():
    X, y = table(100)
    forest = advance(symmetric.SymmetricBooster(SETTINGS, TreeRows(X[:, 4:], y, None, [])), 5)
    np.testing.assert_allclose(forest.score(X[:, 4:]), np.log(y.mean() / (1 - y.mean())))
