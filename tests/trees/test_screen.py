import numpy as np

from metricfit._learners.trees.grow import thinned_settings, useful_columns


def test_a_wide_table_keeps_its_categories_and_every_kind_of_signal():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3000)).astype(np.float32), np.arange(200) < 60
    X[:, 500] = np.exp(9 * (X[:, 500] + y))
    X[:, 1000] *= np.where(y, 3, 1)
    X[rng.random(200) < 0.5 * y, 1500] = np.nan
    X[:, 2000] = rng.random(200) < 0.2 * y
    X[:, 2500] = rng.random(200) > 0.2 * y
    X[:, 7], X[:, 8] = np.nan, 1
    kept = useful_columns(X, y, [2998, 2999])
    assert len(kept) == 602
    assert {500, 1000, 1500, 2000, 2500, 2998, 2999} <= set(kept)
    assert not {7, 8} & set(kept)


def test_a_table_with_rows_enough_keeps_every_column():
    assert useful_columns(np.ones((1000, 500), np.float32), np.arange(1000) < 60, []) is None


def test_each_tree_of_a_short_wide_table_draws_few_columns_and_each_split_no_more_than_it_did():
    short, long = np.ones((200, 500)), np.ones((1000, 500))
    assert thinned_settings(short, {}) == {"feature_fraction": 0.2, "feature_fraction_bynode": 1}
    assert thinned_settings(short, {"feature_fraction_bynode": 0.1})["feature_fraction_bynode"] == 0.5
    assert thinned_settings(long, {}) == {}
