"""The three surrogates for precision at k: their values, their bounds, and what the solvers learn on them."""

import pickle
from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from metricfit import InputError, PrecisionAtKClassifier
from metricfit._objectives.top import PRBEP, Centred, RampPrecisionAtK, StructuralPrecisionAtK
from metricfit._solvers.top import solve
from metricfit._solvers.top_problem import TopProblem
from metricfit._solvers.top_stream import OnePassStream
from metricfit.metrics import precision_at_k
from metricfit.metrics._curve import Curve
from metricfit.metrics._definitions import SURROGATE_SOLVERS
from metricfit.metrics._measure import Measure
from metricfit.online import regret_curve

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

WAYS = [*SURROGATE_SOLVERS, "partial_fit"]


def cases(count=40, n=8):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        y = rng.permutation(np.arange(n) < rng.integers(2, n - 1))
        yield rng.normal(size=n) * rng.choice([0.3, 1, 4]) + y, y


def loss(s, y, k):
    return 1 - y[np.argsort(-s)[:k]].mean()


def trained(way, X, y, k, **settings):
    if way == "partial_fit":
        return PrecisionAtKClassifier(k, **settings).partial_fit(X, y)
    return PrecisionAtKClassifier(k, solver=way, **settings).fit(X, y)


def test_the_ramp_is_the_worst_list_less_the_best_list_of_positives():
    for s, y in cases():
        for k in range(1, y.sum() + 1):
            worst, best = (max(map(sum, combinations(scores, k))) for scores in (s + ~y, s[y]))
            assert RampPrecisionAtK(k)(s, y)[0] == pytest.approx((worst - best) / k)


@pytest.mark.parametrize("discount", [1, 2.5])
def test_the_ramp_lies_between_the_loss_and_its_convex_bounds(discount):
    rng = np.random.default_rng(0)
    for s, y in cases():
        for k in range(1, y.sum() + 1):
            ramp, other = RampPrecisionAtK(k, discount), rng.normal(size=len(s))
            value, weight = ramp(s, y)[0], ramp.convex_weights(s, y, None)
            assert discount * value >= loss(s, y, k) - 1e-12
            assert PRBEP()(s, y, weight)[0] == pytest.approx(value)
            assert PRBEP()(other, y, weight)[0] >= ramp(other, y)[0] - 1e-12


@pytest.mark.parametrize("k", [0.002, 0.02, 0.5])
@pytest.mark.parametrize("gap", [0.2, 1, 5])
def test_the_discount_puts_the_ramp_below_its_value_at_zero(gap, k):
    rng = np.random.default_rng(0)
    y = rng.random(20_000) < 0.05
    s = rng.normal(size=len(y)) + gap * y
    ramp = RampPrecisionAtK.beating_zero(k, Curve.of(y, s))
    assert ramp(0.01 * s, y)[0] < ramp(0 * s, y)[0]
    assert (ramp.discount == 1) == (gap == 5) or (gap, k) == (1, 0.002)


def test_the_structural_surrogate_bounds_the_loss_where_the_manual_says():
    broken = set()
    for s, y in cases(200):
        sums = np.cumsum(np.sort(s - s.mean())[::-1])
        for k in range(1, len(y)):
            holds = Centred(StructuralPrecisionAtK(k))(s, y)[0] >= loss(s, y, k) - 1e-12
            assert holds or sums[k - 1] < sums[y.sum() - 1]
            broken |= set() if holds else {np.sign(k - y.sum())}
    assert broken == {-1, 1}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("share", "gap"), [(0.3, 1.5), (0.05, 1.0)])
def test_solvers_learn_where_the_avg_surrogate_collapses(gaussian, way, share, gap):
    X, y = gaussian(8000, share=share, gap=gap, columns=4)
    X_test, y_test = gaussian(50_000, share=share, gap=gap, columns=4, seed=1)
    with pytest.warns(ConvergenceWarning, match='collapsed.*Leave surrogate and solver at "auto"'):
        trained(way, X, y, 0.02, surrogate="avg").predict(X)
    models = trained(way, X, y, 0.02), LogisticRegression().fit(X, y)
    ours, peer = (precision_at_k(y_test, model.decision_function(X_test), k=0.02) for model in models)
    assert ours > peer - 0.03


@pytest.mark.parametrize("way", WAYS)
def test_the_ramp_finds_the_column_that_is_best_at_the_top(way):
    rng = np.random.default_rng(0)
    y = rng.random(24_000) < 0.2
    X = rng.normal(size=(len(y), 2))
    X[:, 0] += 1.2 * y
    X[:, 1] += 4 * (y & (rng.random(len(y)) < 0.15))
    models = trained(way, X[:6000], y[:6000], 0.02), LogisticRegression().fit(X[:6000], y[:6000])
    ours, peer = (precision_at_k(y[6000:], model.decision_function(X[6000:]), k=0.02) for model in models)
    assert ours > peer


@pytest.mark.parametrize("k", [0.05, 0.4])
def test_every_solver_minimises_the_structural_surrogate_on_centred_rows(gaussian, k):
    X, y = gaussian(2000, share=0.3, columns=3)
    problem = TopProblem(X + 100, y, None, Measure("prec", k), "structural")
    Z, count = np.column_stack([problem.rows @ unit for unit in np.eye(3)]), round(k * len(y))
    Z -= Z.mean(axis=0)

    def total(w):
        return (np.sort(Z @ w + ~y)[-count:].sum() - (Z @ w)[y].sum()) / count + 0.05 * w @ w

    least = minimize(total, np.ones(3), method="Nelder-Mead").fun
    stream = OnePassStream(3, problem.measure, alpha=0.1, surrogate="structural")
    stream.update(problem.X, y)
    fits = [solve(problem, solver, 0.1, np.random.default_rng(0)) for solver in SURROGATE_SOLVERS]
    for fit in (*fits, stream.result()):
        # The mean of the leaders carries the larger ridges of the early ones.
        allowed = 0.15 if fit.solver == "ftrl" else 0.05
        assert total(problem.rows.weights(fit)) < least + allowed * abs(least) and not fit.warnings


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("k", [30, 0.35])
def test_the_structural_surrogate_ranks_sparse_rows_at_any_k(gaussian, way, k):
    X, y = gaussian(1500, share=0.3, columns=4)
    scores = trained(way, sp.csr_matrix(X + 5), y, k, surrogate="structural").decision_function(X + 5)
    peer = LogisticRegression().fit(X, y).decision_function(X)
    assert np.corrcoef(scores, peer)[0, 1] > 0.98


def test_a_named_surrogate_makes_auto_mean_one_pass(gaussian):
    X, y = gaussian(1000, share=0.3)
    assert PrecisionAtKClassifier(0.1, surrogate="structural").fit(X, y).solver_ == "1pmb"


def test_all_surrogates_agree_at_the_break_even_point(gaussian):
    X, y = gaussian(1000, share=0.3)
    default, *named = (
        trained("1pmb", X, y, "prbep", surrogate=s).coef_ for s in ("auto", "avg", "structural")
    )
    assert_array_equal(named, [default, default])


@pytest.mark.parametrize("way", ["auto", "1pmb", "partial_fit"])
def test_an_unknown_surrogate_lists_the_valid_ones(gaussian, way):
    with pytest.raises(InputError, match="Valid values: auto, avg, structural"):
        trained(way, *gaussian(200, share=0.3), 0.1, surrogate="hinge")


def test_smooth_refuses_a_surrogate(gaussian):
    with pytest.raises(InputError, match=r'"smooth".*"structural".*auto, 1pmb'):
        trained("smooth", *gaussian(200, share=0.3), 0.1, surrogate="structural")


@pytest.mark.parametrize("k", [200, 0.02])
def test_a_discounted_stream_ignores_chunks_and_pickling(gaussian, k):
    X, y = gaussian(20_000, share=0.05, gap=1.0)
    model = PrecisionAtKClassifier(k)
    for start in range(0, len(y), 3001):
        model = pickle.loads(
            pickle.dumps(model.partial_fit(X[start : start + 3001], y[start : start + 3001]))
        )
    assert_allclose(model.coef_, trained("partial_fit", X, y, k).coef_)


def test_regret_is_measured_on_a_convex_surrogate(gaussian):
    X, y = gaussian(400, share=0.3, columns=3)
    default, avg, structural = (
        regret_curve(PrecisionAtKClassifier(0.1, surrogate=name), X, y).regret
        for name in ("auto", "avg", "structural")
    )
    assert_array_equal(default, avg)
    assert not np.allclose(avg, structural)


def test_a_sample_of_a_long_table_gives_the_discount_of_all_rows(gaussian):
    X, y = gaussian(80_000, share=0.05, gap=1.0, columns=2)
    problem = TopProblem(X, y, None, Measure("prec", 0.02))
    whole = problem.surrogate.suited_to(X, y, None, problem.whitening)
    assert problem.surrogate.ramp.discount == pytest.approx(whole.ramp.discount, rel=0.15)


def test_a_stream_refuses_a_nan_before_it_sets_the_discount(gaussian):
    X, y = gaussian(8192)
    X[5000, 3] = np.nan
    with pytest.raises(InputError, match="row 5000, column 3"):
        trained("partial_fit", X, y, 0.02)
