import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metricfit._learners.trees.bins import BinnedMatrix, Bins, find_edges
from metricfit._learners.trees.booster import TreeRows
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.grow import grow
from metricfit._learners.trees.params import TreeParams

PLAIN = TreeParams("plain", {"learning_rate": 0.3, "min_data_in_leaf": 2}, 31, 1, 20, growing=False)


def table(rows, seed):
    """A smooth column with gaps, one of three values, a constant, a blank one and neighbouring floats."""
    rng = np.random.default_rng(seed)
    smooth, few = rng.standard_cauchy(rows), rng.integers(-1, 2, rows)
    close = 1 + rng.integers(3, size=rows) * np.finfo(np.float32).eps
    codes = rng.integers(20, size=(rows, 1)).astype(np.uint16)
    y = np.sin(smooth) + few + (close > 1) + (codes[:, 0] % 3 == 0) + rng.normal(size=rows) > 1
    smooth[(rng.random(rows) < 0.2) & y] = np.nan
    return np.c_[smooth, few, np.ones(rows), np.full(rows, np.nan), close].astype(np.float32), codes, y


def test_bins_are_those_of_a_sorted_search_and_each_holds_its_level():
    bins, fresh = Bins.learn(table(3000, 0)[0]), table(3000, 1)[0]
    expected = np.transpose([np.searchsorted(edges, column) for edges, column in zip(bins.edges, fresh.T)])
    assert_array_equal(bins.of(fresh), np.where(np.isnan(fresh), 255, expected))
    assert_array_equal(bins.of(bins.values(bins.of(fresh))), bins.of(fresh))
    assert_array_equal(bins.values(bins.of(fresh))[:, 1:], fresh[:, 1:])
    assert len(np.unique(bins.of(fresh)[:, 0])) > 250


def floats(X):
    return np.c_[X.bins.values(X.numbers), X.codes].astype(np.float32)


@pytest.fixture(scope="module")
def grown():
    numbers, codes, y = table(3000, 0)
    bins = Bins.learn(numbers)
    X = BinnedMatrix(bins, bins.of(numbers), codes)
    return bins, X, y, grow(PLAIN, TreeRows(X, y, None, [5]), seed=0).forest()


def test_binned_rows_give_the_trees_of_their_values(grown):
    _, X, y, forest = grown
    whole = grow(PLAIN, TreeRows(floats(X), y, None, [5]), seed=0).forest()
    assert_array_equal(forest.score(floats(X)), whole.score(floats(X)))


def test_snapped_trees_give_a_raw_row_the_score_of_its_bins(grown):
    bins, X, _, forest = grown
    snapped, (numbers, codes, _) = bins.snap_thresholds(forest), table(5000, 2)
    numbers[:4, [0, 1]] = [[1e18, 5], [-1e18, -5], [0, 0.4], [1e-40, np.nan]]
    assert_array_equal(snapped.score(floats(X)), forest.score(floats(X)))
    from_bins = snapped.score(np.c_[bins.values(bins.of(numbers)), codes])
    assert_allclose(from_bins, snapped.score(np.c_[numbers, codes]), atol=1e-12)


@pytest.mark.parametrize("count", [0, 7, 20])
def test_the_trees_after_some_are_the_rest_of_the_sum(grown, count):
    _, X, y, forest = grown
    first = (
        grow(PLAIN, TreeRows(X, y, None, [5]), seed=0, rounds=count).forest()
        if count
        else Forest(offset=forest.offset)
    )
    rest = forest.after(count).score(floats(X))
    assert np.ptp(forest.score(floats(X)) - first.score(floats(X)) - rest) < 1e-9


@pytest.mark.parametrize("most", [2, 10, 63, 255])
def test_a_common_value_has_a_bin_to_itself_and_the_others_share_the_rest(most):
    rest = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    listed, counted = np.empty((2, 256), np.float32)
    every = np.sort(np.r_[rest, np.zeros(45_000, np.float32), np.float32(np.nan)])
    count, median = find_edges(every, 0, most, 1, listed)
    assert find_edges(np.sort(rest), 45_000, most, 1, counted) == (count, median)
    assert_array_equal(listed, counted)
    sizes = np.bincount(np.searchsorted(listed, every[:-1]))
    assert 0.9 * most <= count == len(sizes) <= most
    assert sizes.argmax() == median
    if most > 2:
        assert sizes[median] == 45_000
        assert np.delete(sizes, median).max() < 1.5 * 5000 / (most - 1)
