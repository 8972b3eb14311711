import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from metricfit import InputError
from metricfit.consistency import Problem, bayes_gap
from metricfit.consistency._gap import PROBLEMS


@pytest.mark.parametrize("name", PROBLEMS)
def test_stated_bayes_risks(name):
    problem = PROBLEMS[name]
    eta = problem.eta(problem.sample(400_000, np.random.default_rng(0)))
    assert np.minimum(eta, 1 - eta).mean() == pytest.approx(problem.bayes_risk, abs=1e-3)


def test_one_neighbour_keeps_its_known_gap_and_growing_k_loses_it():
    options = {"sizes": [100, 3000], "test_size": 2000}
    fixed = bayes_gap(KNeighborsClassifier(1), "ramp", **options)
    growing = bayes_gap(lambda n: KNeighborsClassifier(int(n**0.6)), "ramp", **options)
    assert fixed.low[1] < 1 / 3 - 1 / 4 < fixed.high[1]
    assert growing.high[1] < min(growing.low[0], 0.005)


def test_asymmetric_noise_leaves_its_known_gap():
    options = {"sizes": [100_000], "repeats": 4}
    model = LogisticRegression()
    assert bayes_gap(model, "ramp", noise_rates=(0.3, 0.1), **options).excess[0] == pytest.approx(
        1 / 36, abs=3e-3
    )
    assert bayes_gap(model, "ramp", noise_rates=(0.2, 0.2), **options).excess[0] < 1e-3


def test_a_problem_of_ones_own_with_three_classes():
    chances = np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]])
    problem = Problem(lambda n, rng: rng.integers(2, size=(n, 1)), lambda X: chances[X[:, 0]])
    gap = bayes_gap(DecisionTreeClassifier(), problem, sizes=[1, 1000], repeats=3)
    assert gap.bayes_risk == pytest.approx(0.35, abs=2e-3)
    assert gap.excess[0] > 0.1
    assert gap.excess[1] == 0


def test_auc_gaps_and_ties():
    options = {"sizes": [3000], "metric": "auc", "repeats": 2}
    guess = bayes_gap(DummyClassifier(), "ramp", **options)
    assert (guess.bayes_risk, guess.excess[0]) == pytest.approx((1 / 6, 1 / 3), abs=5e-3)
    assert bayes_gap(LogisticRegression(), "three-points", **options).excess[0] == pytest.approx(0)
    assert bayes_gap(LogisticRegression(), "three-points", tie_tolerance=10, **options).excess[0] > 0.2


def test_a_seed_repeats_a_run_and_the_plot_shows_it():
    model = ExtraTreeClassifier()
    first, second = (bayes_gap(model, "waves", sizes=[50, 200], repeats=3, test_size=500) for _ in range(2))
    np.testing.assert_array_equal(first.runs, second.runs)
    assert model.random_state is None
    axes = first.plot(Figure().subplots(), label="tree")
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), np.column_stack([first.sizes, first.excess]))
    assert axes.get_ylim()[1] > first.high.max()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"problem": "spiral"}, "ramp, plateaus"),
        ({"problem": Problem(lambda n, rng: rng.random(n), np.ravel)}, "rows of columns"),
        ({"problem": Problem(lambda n, rng: 5 * rng.random((n, 1)), np.ravel)}, "from 0 to 1"),
        ({"sizes": []}, "one or more sizes"),
        ({"sizes": [0]}, "1 or more"),
        ({"repeats": 1}, "2 or more"),
        ({"noise_rates": "auto"}, "two numbers"),
        ({"estimator": LinearRegression()}, "needs a classifier"),
        ({"estimator": "knn"}, "scikit-learn classifier"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(InputError, match=words):
        bayes_gap(**{"estimator": LogisticRegression(), "problem": "ramp", **options})
