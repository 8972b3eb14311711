from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.svm import LinearSVC

from metricfit import InputError
from metricfit._objectives.pairwise import pairwise_objective
from metricfit._solvers import nonsmooth
from metricfit._solvers.auc import fit_auc
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.scaling import ScaledMatrix, class_shares
from metricfit.metrics import auc


def inverse_scales(X, y, weight=None):
    return ScaledMatrix(X, class_shares(y, weight) / 2).inverse


def hinge_on(y):
    return partial(pairwise_objective("hinge"), y=y)


def scaled_pairs(X, y):
    inverse = inverse_scales(X, y)
    return (X[y][:, None] - X[~y]).reshape(-1, X.shape[1]) * inverse, inverse


@pytest.mark.parametrize("form", [np.asarray, np.float32, sp.csr_matrix])
def test_logistic_matches_scikit_learn(gaussian, form):
    X, y = gaussian(6000)
    weight = np.random.default_rng(0).integers(0, 4, 6000).astype(float)
    inverse = inverse_scales(X, y, weight)
    peer = LogisticRegression(C=1 / (0.01 * weight.sum()), tol=1e-10).fit(X * inverse, y, weight)
    fit = fit_logistic(form(X), y, weight, alpha=0.01)
    np.testing.assert_allclose(fit.scores(X), peer.decision_function(X * inverse), atol=5e-3)
    again = fit_logistic(form(X), y, weight, alpha=0.01, start=fit_logistic(X[:99], y[:99]))
    np.testing.assert_allclose(again.coef, fit.coef, atol=2e-3)


def test_logistic_on_wide_rows_matches_narrow_ones(gaussian):
    X, y = gaussian(500)
    wide = sp.hstack([sp.csr_matrix(X), sp.csr_matrix((500, 5000))], format="csr")
    expected = fit_logistic(X, y, alpha=0.01).coef
    np.testing.assert_allclose(fit_logistic(wide, y, alpha=0.01).coef[:6], expected, atol=1e-3)


def test_soft_labels_undo_label_noise(gaussian):
    X, y = gaussian(40_000, 3)
    noisy = y ^ (np.random.default_rng(1).random(len(y)) < np.where(y, 0.3, 0.1))
    fit, clean = fit_logistic(X, (noisy - 0.1) / 0.6), fit_logistic(X, y)
    np.testing.assert_allclose(fit.coef, clean.coef, atol=0.1)
    assert fit.intercept == pytest.approx(clean.intercept, abs=0.1)


@pytest.mark.parametrize(("rows", "columns"), [(100, 60), (2000, 60)])
def test_the_logistic_ridge_is_nearly_the_best(gaussian, rows, columns):
    (X, y), (X_test, y_test) = gaussian(rows, columns), gaussian(5000, columns, seed=1)
    chosen, *others = (
        log_loss(y_test, 1 / (1 + np.exp(-fit_logistic(X, y, alpha=alpha).scores(X_test))))
        for alpha in ("auto", *np.logspace(-4, 1, 6))
    )
    assert chosen < min(others) * 1.05


@pytest.mark.parametrize("positives", [3, 100])
def test_logistic_with_separable_constant_and_duplicate_columns(gaussian, positives):
    X, _ = gaussian(300)
    y = np.arange(300) < positives
    X = np.column_stack([X + 1e9, X, y, np.full(300, 7.0)])
    fit = fit_logistic(X, y)
    assert auc(y, fit.scores(X)) == 1
    assert not fit.warnings
    assert fit.coef[-1] == 0
    with pytest.raises(InputError, match="both positive and negative"):
        fit_logistic(X, y, y * 1.0)


@pytest.mark.parametrize(
    ("loss", "phi"),
    [
        ("logistic", lambda t: np.log1p(np.exp(-t))),
        ("exponential", lambda t: np.exp(-t)),
        ("squared_hinge", lambda t: np.maximum(1 - t, 0) ** 2),
        ("q-norm", lambda t: np.maximum(1 - t, 0) ** 3),
        ("sqrt(1 + (1 - t)^2)", lambda t: np.sqrt(1 + (1 - t) ** 2)),
        (lambda t: np.exp(-2 * t), lambda t: np.exp(-2 * t)),
    ],
)
def test_lbfgs_finds_the_minimum_over_every_pair(gaussian, loss, phi):
    X, y = gaussian(100)
    pairs, inverse = scaled_pairs(X, y)
    best = minimize(lambda w: phi(pairs @ w).mean() + 0.05 / 2 * w @ w, np.zeros(6), tol=1e-9)
    fit = fit_auc(X, y, solver="lbfgs", loss=loss, alpha=0.05)
    np.testing.assert_allclose(fit.coef, best.x * inverse, atol=1e-3)


def ranking_svm(pairs, alpha):
    """The hinge objective, and its minimum according to liblinear on the explicit pairs."""

    def objective(w):
        return np.maximum(1 - pairs @ w, 0).mean() + alpha / 2 * w @ w

    sign = np.resize([1, -1], len(pairs))
    peer = LinearSVC(C=1 / (alpha * len(pairs)), loss="hinge", fit_intercept=False, tol=1e-6, max_iter=10**5)
    return objective, objective(peer.fit(pairs * sign[:, None], sign).coef_[0])


@pytest.mark.parametrize("solver", ["cutting-plane", "subgradient"])
def test_hinge_solvers_reach_the_ranking_svm(gaussian, solver):
    X, y = gaussian(100)
    pairs, inverse = scaled_pairs(X, y)
    objective, least = ranking_svm(pairs, 0.01)
    assert objective(fit_auc(X, y, solver=solver, alpha=0.01).coef / inverse) < least * 1.002


@pytest.mark.parametrize(("alpha", "planes"), [(0.1, 150), (1e-4, 150), (0.1, 5)])
def test_the_dual_bound_rises_and_never_passes_the_optimum(gaussian, monkeypatch, alpha, planes):
    monkeypatch.setattr(nonsmooth, "_MOST_PLANES", planes)
    X, y = gaussian(100)
    pairs, inverse = scaled_pairs(X, y)
    _, least = ranking_svm(pairs, alpha)
    run = nonsmooth.minimise_cutting_plane(X * inverse, hinge_on(y), alpha=alpha)
    assert run.converged
    assert (np.diff(run.bounds) >= 0).all()
    assert run.bounds[-1] <= least + 1e-9
    assert run.value <= least * 1.002


def test_uni_log_is_balanced_logistic_regression(gaussian):
    X, y = gaussian(500, share=0.1)
    inverse = inverse_scales(X, y)
    peer = LogisticRegression(C=1 / (0.01 * 500), class_weight="balanced", tol=1e-10).fit(X * inverse, y)
    fit = fit_auc(X, y, solver="auto", loss="uni-log", alpha=0.01)
    np.testing.assert_allclose(fit.coef, peer.coef_[0] * inverse, atol=1e-3)


@pytest.mark.parametrize(("shared", "short"), [(0, False), (30, True)])
def test_subgradient_warns_exactly_when_it_is_above_the_optimum(shared, short):
    rng = np.random.default_rng(0)
    y = np.arange(80) < 30
    X = rng.normal(size=(80, 4)) + y[:, None] * [1, -1, 0.5, 0] + shared * rng.normal(size=(80, 1))
    pairs, inverse = scaled_pairs(X, y)
    alpha = 1e-4
    least = nonsmooth.minimise_cutting_plane(X * inverse, hinge_on(y), alpha=alpha).value
    fit = fit_auc(X, y, solver="subgradient", alpha=alpha)
    w = fit.coef / inverse
    assert (np.maximum(1 - pairs @ w, 0).mean() + alpha / 2 * w @ w > 1.01 * least) == short
    assert ["stopped before it converged" in str(warning) for warning in fit.warnings] == [True] * short


def test_falling_short_begins_one_percent_above_the_optimum(gaussian):
    X, y = gaussian(100)
    pairs, inverse = scaled_pairs(X, y)
    (total, least), hinge = ranking_svm(pairs, 0.01), hinge_on(y)
    best = nonsmooth.minimise_cutting_plane(X * inverse, hinge, alpha=0.01).w
    seen = set()
    for w in np.linspace(0.5, 1, 21)[:, None] * best:
        short = nonsmooth.falls_short(X * inverse, hinge, w, alpha=0.01)
        assert total(w) > 1.01 * least if short else total(w) < 1.012 * least
        seen.add(short)
    assert seen == {True, False}
