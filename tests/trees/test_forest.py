import lightgbm as lgb
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from metricfit._learners.trees.forest import Forest
from metricfit._runtime import limit_threads
from tests.trees.from_lightgbm import forest_of

CATEGORICAL = [4, 5]


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 8)).astype(np.float32)
    X[:, 3] *= rng.random(rows) < 0.3
    X[:, 4], X[:, 5], X[:, 7] = rng.integers(4, size=rows), rng.integers(70, size=rows), 1.0
    signal = X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + X[:, 3] + (X[:, 4] == 2) + np.cos(X[:, 5])
    X[(rng.random(rows) < 0.2) & (signal > 0), 1] = np.nan
    X[rng.random(rows) < 0.1, 2] = np.nan
    X[rng.random(rows) < 0.05, 5] = np.nan
    return X, signal + rng.normal(size=rows) > 0.5


def train(X, y, rounds=25, **settings):
    settings = {
        "objective": "binary",
        "verbosity": -1,
        "num_threads": 1,
        "min_data_per_group": 10,
        **settings,
    }
    data = lgb.Dataset(X, y, categorical_feature=CATEGORICAL if X.shape[1] == 8 else "auto")
    return lgb.train(settings, data, rounds)


def awkward_rows(forest):
    """Missing values in every column, unseen categories, and values on and beside the thresholds."""
    X, _ = table(2500, seed=9)
    rng = np.random.default_rng(1)
    X[rng.random(X.shape) < 0.05] = np.nan
    X[:300, CATEGORICAL] = rng.choice([-1, -7, 70, 96, 5000], size=(300, 2))
    for row, split in enumerate(np.flatnonzero(forest.trees.code_counts == 0)[:900], start=300):
        limit = forest.trees.threshold[split]
        if 1e-30 < abs(limit) < 1e30:
            X[row, forest.trees.column[split]] = np.nextafter(limit, limit + np.float32(row % 3 - 1))
    return X


@pytest.fixture(scope="module")
def booster():
    return train(*table(3000, seed=0))


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(
    "settings",
    [
        {"num_leaves": 2},
        {"bagging_fraction": 0.6, "bagging_freq": 1, "extra_trees": True},
        {"num_leaves": 256, "min_data_in_leaf": 2, "max_bin": 2000, "rounds": 12},
    ],
)
def test_scores_and_contributions_equal_lightgbm(layout, settings):
    X, y = table(3000, seed=0)
    booster = train(layout(X), y, **settings)
    forest = forest_of(booster)
    rows = awkward_rows(forest)
    scores = forest.score(layout(rows))
    assert_allclose(scores, booster.predict(layout(rows), raw_score=True), rtol=0, atol=1e-12)
    contributions = forest.contributions(layout(rows[::9]))
    assert_allclose(contributions, booster.predict(rows[::9], pred_contrib=True), rtol=0, atol=1e-9)
    assert_allclose(contributions.sum(axis=1), scores[::9], rtol=0, atol=1e-10)


def test_contributions_sum_to_the_score_on_paths_through_very_many_columns():
    X = sp.random(4000, 400, density=0.004, format="csr", dtype=np.float32, random_state=0)
    booster = train(X, X.getnnz(axis=1) > 0, rounds=2, num_leaves=200, min_data_in_leaf=2)
    assert booster.trees_to_dataframe().node_depth.max() > 100
    forest = forest_of(booster)
    assert_allclose(forest.contributions(X[:50]).sum(axis=1), booster.predict(X[:50], raw_score=True))


def test_a_weighted_sum_scores_and_explains_like_its_parts(booster):
    first, second = forest_of(booster), forest_of(train(*table(2000, seed=1)))
    both = Forest.weighted_sum([first, second, first], [0.3, -2.0, 0.0], offset=1.5)
    X = awkward_rows(both)[::10]
    assert len(both) == len(first) + len(second)
    assert_allclose(both.score(X), 0.3 * first.score(X) - 2 * second.score(X) + 1.5)
    expected = 0.3 * first.contributions(X) - 2 * second.contributions(X)
    expected[:, -1] += 1.5
    assert_allclose(both.contributions(X), expected, atol=1e-12)


def test_threads_batches_and_memory_order_change_nothing(booster):
    forest = forest_of(booster)
    X = awkward_rows(forest)
    with limit_threads(3):
        scores = forest.score(np.asfortranarray(X, float))
    assert_array_equal(scores, np.concatenate([forest.score(part) for part in np.split(X, [0, 1, 70])]))
    with pytest.raises(ValueError, match="columns"):
        forest.score(X[:, :3])


def test_a_booster_without_splits_is_a_constant():
    X, y = np.ones((50, 2), np.float32), np.arange(50) < 10
    forest = Forest.from_state(forest_of(train(X, y)).to_state(), 2)
    assert_allclose(forest.score(X), np.log(10 / 40))
    assert_allclose(forest.contributions(X[:1]), [[0, 0, np.log(10 / 40)]])


def test_state_round_trips(booster):
    forest = forest_of(booster)
    X = awkward_rows(forest)
    assert_array_equal(Forest.from_state(forest.to_state(), 8).score(X), forest.score(X))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sizes", 3),
        ("source", 1),
        ("column", 8),
        ("column", -1),
        ("threshold", np.nan),
        ("gain", np.inf),
        ("code_counts", -1),
        ("code_counts", 1000),
        ("codes", -1),
        ("values", np.inf),
        ("counts", 0),
    ],
)
def test_a_damaged_entry_is_rejected(booster, name, value):
    state = forest_of(booster).to_state()
    state[name][0] = value
    with pytest.raises(ValueError, match=r"the trees|an array|Expected `float`"):
        Forest.from_state(state, 8)


def test_absent_and_misshapen_parts_are_rejected(booster):
    state = forest_of(booster).to_state()
    for name, good in state.items():
        array = np.atleast_1d(good)
        for bad in (None, "text", np.nan, array[:-1], array[None], array.astype(complex), array.tolist()):
            with pytest.raises(ValueError, match=r"the trees|an array|Expected `float`"):
                Forest.from_state({**state, name: bad}, 8)


def test_any_state_that_is_accepted_gives_finite_scores_that_its_contributions_sum_to(booster):
    rng = np.random.default_rng(0)
    original = forest_of(booster)
    X = awkward_rows(original)[::100]
    accepted = 0
    for _ in range(150):
        state = {name: array.copy() for name, array in original.trees._asdict().items()}
        raw = state[rng.choice(["source", "column", "threshold", "missing_moves", "codes", "counts"])].view(
            "u1"
        )
        raw[rng.integers(len(raw))] = rng.choice([0, 1, 2, 5, 127, 255])
        try:
            forest = Forest.from_state({**state, "offset": 0.0}, 8)
        except ValueError:
            continue
        accepted += 1
        assert_allclose(forest.contributions(X).sum(axis=1), forest.score(X), atol=1e-9, equal_nan=False)
    assert 30 < accepted < 150
