import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from metricfit import InputError
from metricfit.consistency import (
    CentredForestClassifier,
    DeepForestClassifier,
    HistogramClassifier,
    Problem,
    bayes_gap,
    stone_conditions,
)

RULES = [
    HistogramClassifier(),
    CentredForestClassifier(n_estimators=10),
    DeepForestClassifier(n_estimators=30),
]
# Three classes, on columns with tails so long that they have no mean.
LONG_TAILS = Problem(
    lambda n, rng: rng.standard_cauchy((n, 2)),
    lambda X: 0.1 + 0.7 * np.eye(3)[np.digitize(X.sum(axis=1), [-1, 1])],
)


def sample(n=200, columns=2):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, columns)), rng.integers(3, size=n)


def test_a_histogram_gives_the_shares_between_quantiles():
    X, y = sample(60)
    bins = X.argsort(axis=0).argsort(axis=0) // 15
    expected = [np.bincount(y[(bins == cell).all(axis=1)], minlength=3) for cell in bins]
    found = HistogramClassifier(4).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, expected / np.sum(expected, axis=1, keepdims=True))


def test_an_empty_cell_gives_the_shares_of_all_rows():
    model = HistogramClassifier(2).fit([[0, 0], [1, 1], [2, 2], [3, 3]], ["a", "b", "b", "b"])
    assert model.predict_proba([[0, 3], [-9, -9], [9, 9]]).tolist() == [[0.25, 0.75], [0.5, 0.5], [0, 1]]


def test_a_rare_value_of_a_yes_or_no_column_has_its_own_cell():
    rare = np.arange(200) < 3
    for column in (rare, ~rare):
        assert HistogramClassifier().fit(column[:, None], rare).score(column[:, None], rare) == 1


def test_a_centred_forest_on_one_column_is_a_histogram():
    X, y = sample(columns=1)
    forest, histogram = CentredForestClassifier(4).fit(X, y), HistogramClassifier(16).fit(X, y)
    np.testing.assert_allclose(forest.predict_proba(X + 0.01), histogram.predict_proba(X + 0.01))


def test_a_centred_tree_halves_boxes_along_random_columns_whatever_the_labels():
    grid = np.indices((8, 8, 8)).reshape(3, -1).T
    y = sample(len(grid))[1]
    cells = CentredForestClassifier(3).fit(grid, y).apply(grid)
    assert (cells == CentredForestClassifier(3).fit(grid, y[::-1]).apply(grid)).all()
    sides = np.array([np.ptp(grid[tree == cell], axis=0) + 1 for tree in cells.T for cell in np.unique(tree)])
    assert len(sides) == 100 * 8
    assert (sides.prod(axis=1) == 64).all()
    # Three splits fall on three different columns with probability 2/9.
    assert (sides == 4).all(axis=1).mean() == pytest.approx(2 / 9, abs=0.06)
    np.testing.assert_allclose(np.log2(8 / sides).mean(axis=0), 1, atol=0.2)


def test_a_centred_forest_averages_the_trees_whose_cell_has_rows():
    X, y = sample(100)
    model, queries = CentredForestClassifier(7, n_estimators=20).fit(X, y), X[:20] + 0.1
    same = model.apply(queries)[:, None] == model.apply(X)
    assert not same.any(axis=1).all()
    expected = [
        np.mean([np.eye(3)[y[rows]].mean(axis=0) for rows in q.T if rows.any()], axis=0) for q in same
    ]
    np.testing.assert_allclose(model.predict_proba(queries), expected)


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_the_scale_of_a_column_does_not_matter(rule):
    X, y = sample()
    stretched = np.exp(X * [5, 0.1])
    plain, other = clone(rule).fit(X[:150], y[:150]), clone(rule).fit(stretched[:150], y[:150])
    np.testing.assert_array_equal(plain.predict_proba(X), other.predict_proba(stretched))


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_defaults_meet_both_conditions_and_approach_the_bayes_risk(rule):
    cells = stone_conditions(rule, "waves", sizes=[100, 5000], share=0.5, repeats=1, test_size=500)
    assert cells.width[1] < 0.6 * cells.width[0]
    assert cells.rows[1] > 2 * cells.rows[0] > 0
    gap = bayes_gap(rule, LONG_TAILS, sizes=[100, 5000], repeats=2, test_size=1000)
    assert gap.excess[1] < 0.5 * gap.excess[0]


def test_the_cascade_grows_only_where_a_level_helps():
    X, y = load_digits(return_X_y=True)
    cascade = DeepForestClassifier(2, n_estimators=30).fit(X[:600], y[:600])
    forest = RandomForestClassifier(60, random_state=0).fit(X[:600], y[:600])
    assert len(cascade.levels_) == 2
    assert cascade.score(X[600:], y[600:]) >= forest.score(X[600:], y[600:])
    plain = np.arange(100) % 2
    assert len(DeepForestClassifier(n_estimators=30).fit(plain[:, None], plain).levels_) == 1


def test_the_conditions_of_a_grid_have_their_known_values():
    cells = stone_conditions(HistogramClassifier(5), "waves", sizes=[1000, 20_000], share=0.5)
    np.testing.assert_allclose(cells.width, np.sqrt(2) / 5, rtol=0.05)
    np.testing.assert_allclose(cells.rows, cells.sizes / 25, rtol=0.05)


def test_the_conditions_show_cells_that_do_not_fill_up():
    options = {"sizes": [100, 2000], "repeats": 1}
    assert stone_conditions(lambda n: HistogramClassifier(int(n**0.5)), "waves", **options).rows.tolist() == [
        0,
        0,
    ]
    assert stone_conditions(DecisionTreeClassifier(), "waves", **options).rows.tolist() == [1, 1]


def test_bad_settings_are_named():
    X, y = sample()
    for rule, setting in zip(RULES, ("bins", "depth", "leaf_size")):
        for value in (0, 2.5, "many"):
            with pytest.raises(InputError, match=f'{setting}, unless it is "auto", must be a whole number'):
                clone(rule).set_params(**{setting: value}).fit(X, y)
        with pytest.raises(InputError, match="only one class"):
            clone(rule).fit(X, np.zeros(len(X)))
    with pytest.raises(InputError, match="KNeighborsClassifier has no `apply`"):
        stone_conditions(KNeighborsClassifier(), "ramp")
    with pytest.raises(InputError, match="share must be at most 1"):
        stone_conditions(HistogramClassifier(), "ramp", share=90)
