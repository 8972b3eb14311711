import numpy as np
import pytest
import scipy.sparse as sp

from metricfit._runtime import limit_threads
from metricfit._solvers.auc import fit_auc
from metricfit._solvers.exact import choose_alpha, solve_conjugate, solve_exact
from metricfit._solvers.moments import ClassMoments, add_sparse_rows, fold_moments, pooled
from metricfit._solvers.scaling import ScaledMatrix, class_shares
from metricfit.metrics import auc


def moments_of(X, y, weight=None):
    moments = ClassMoments(X.shape[1])
    moments.update(X, y, weight)
    return moments


@pytest.mark.parametrize(
    ("columns", "dtype", "tolerance"),
    [(1, float, 1e-9), (8, float, 1e-9), (23, np.float32, 1e-9), (130, float, 1e-9), (130, np.float32, 1e-4)],
)
def test_moments_match_numpy(gaussian, columns, dtype, tolerance):
    X, y = gaussian(5000, columns)
    X, weight = (X + 1000).astype(dtype), np.random.default_rng(0).integers(0, 4, 5000) / 2
    moments = moments_of(X, y, weight)
    for c, member in enumerate((~y, y)):
        rows, mass = X[member].astype(float), weight[member]
        covariance = np.cov(rows.T, aweights=mass, bias=True)
        np.testing.assert_allclose(moments.scatter[c] / mass.sum(), covariance, atol=tolerance)
        np.testing.assert_allclose(moments.mean[c], np.average(rows, 0, mass), rtol=0, atol=tolerance)
        assert (moments.weight[c], moments.rows[c]) == (pytest.approx(mass.sum()), np.count_nonzero(mass))
    assert (moments.low == X[weight > 0].min(axis=0)).all()
    assert (moments.high == X[weight > 0].max(axis=0)).all()


@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize("columns", [2, 7, 11, 54])
def test_both_sizes_of_tile_match_numpy(gaussian, monkeypatch, columns, tall):
    monkeypatch.setattr("metricfit._solvers.moments.has_avx512", lambda: tall)
    X, y = gaussian(700, columns)
    for c, scatter in enumerate(moments_of(X, y).scatter):
        np.testing.assert_allclose(scatter, np.cov(X[y == c].T) * ((y == c).sum() - 1), atol=1e-9)


@pytest.mark.parametrize(("columns", "start"), [(0, 0), (3, 3), (5, 2)])
def test_sparse_rows_have_the_moments_of_their_dense_form(columns, start):
    rng, rows = np.random.default_rng(0), 400
    dense, y, fold = rng.normal(50, size=(rows, columns)), rng.random(rows) < 0.3, rng.integers(3, size=rows)
    sparse = rng.normal(size=(rows, 12)) * (rng.random((rows, 12)) < 0.1)
    sparse[:, 0], sparse[:, 1], weight = 1, 0, rng.integers(3, size=rows).astype(float)
    found = [ClassMoments(columns + 12) for _ in range(4)]
    for at in (slice(1), slice(1, 150), slice(150, None)):
        add_sparse_rows(found, dense[at], sp.csr_matrix(sparse[at]), start, y[at], weight[at], fold[at])
    whole = np.hstack([dense[:, :start], sparse, dense[:, start:]])
    for ours, expected in zip(found, fold_moments(whole, y, weight, fold, 4)):
        for name, own in vars(ours).items():
            np.testing.assert_allclose(own, getattr(expected, name), atol=1e-9, err_msg=name)


def test_any_sharding_gives_the_pooled_moments(gaussian):
    X, y = gaussian(700)
    whole = moments_of(X + 1e9, y)
    shards = [moments_of(X[rows] + 1e9, y[rows]) for rows in np.split(np.argsort(y), [0, 1, 300, 699])]
    for parts in (shards, fold_moments(X + 1e9, y, None, np.arange(700) % 3, 3)):
        np.testing.assert_allclose(pooled(parts).scatter, whole.scatter, atol=1e-3)
    np.testing.assert_allclose(moments_of(sp.csr_matrix(X), y).scatter, whole.scatter, atol=1e-3)


def test_the_thread_count_changes_no_bit(gaussian):
    X, y = gaussian(140_000, 3)
    found = []
    for count in (1, 3):
        with limit_threads(count):
            found.append(moments_of(X, y).scatter)
    assert (found[0] == found[1]).all()


def test_reindexed_equals_rows_with_zero_columns(gaussian):
    X, y = gaussian(50, 3)
    wide = np.zeros((50, 5))
    wide[:, [4, 0, 2]] = X
    found, expected = moments_of(X, y).reindexed(np.array([4, 0, 2]), 5), moments_of(wide, y)
    for name, array in expected.to_state().items():
        np.testing.assert_allclose(getattr(found, name), array, atol=1e-12)


def test_saved_moments_are_checked(gaussian):
    state = moments_of(*gaussian(50)).to_state()
    assert (ClassMoments.from_state(state).scatter == state["scatter"]).all()
    assert ClassMoments.from_state(ClassMoments(2).to_state()).d == 2
    for change in ({"low": state["low"][:2]}, {"weight": -state["weight"]}, {"mean": state["mean"] * np.nan}):
        with pytest.raises(ValueError, match=r"array|weight"):
            ClassMoments.from_state(state | change)


def test_worked_number():
    fit = solve_exact(moments_of(np.array([[2.0], [0], [4], [1]]), np.array([True, False, True, False])), 0)
    assert fit.coef == pytest.approx([1 / 3])
    gaps = fit.coef[0] * np.array([2, 1, 4, 3])
    assert np.mean((1 - gaps) ** 2) / 2 == pytest.approx(1 / 12)


def test_exact_is_ridge_regression_on_every_pair(gaussian):
    X, y = gaussian(80)
    weight = np.random.default_rng(0).random(80)
    moments = moments_of(X, y, weight)
    gaps = (X[y][:, None] - X[~y]).reshape(-1, 6)
    mass = np.outer(weight[y], weight[~y]).ravel() / (weight[y].sum() * weight[~y].sum())
    ridge = np.diag(0.3 / moments.inverse_scales() ** 2)
    expected = np.linalg.solve(gaps.T * mass @ gaps + ridge, mass @ gaps)
    np.testing.assert_allclose(solve_exact(moments, 0.3).coef, expected)
    for rows in (X, sp.csr_matrix(X)):
        fit = solve_conjugate(ScaledMatrix(rows, class_shares(y, weight) / 2), y, weight, 0.3, seed=0)
        np.testing.assert_allclose(fit.coef, expected, rtol=1e-6)


def test_a_rare_indicator_is_scaled_like_a_common_one(gaussian):
    X, y = gaussian(2000, 1)
    rare, common = np.arange(2000) == 7, np.arange(2000) % 2
    inverse = moments_of(np.column_stack([rare, common, 5 - 3 * rare, X, 0 * X]), y).inverse_scales()
    spread = np.sqrt(np.cov(X.T, aweights=class_shares(y, None), bias=True))
    np.testing.assert_allclose(inverse, [2, 2, 2 / 3, 1 / spread, 0], rtol=1e-6)


@pytest.mark.parametrize(("rows", "columns"), [(100, 60), (1000, 60), (20_000, 10)])
def test_the_chosen_ridge_is_nearly_the_best(gaussian, rows, columns):
    X_test, y_test = gaussian(5000, columns, seed=50)
    shortfalls = []
    for seed in range(4):
        X, y = gaussian(rows, columns, seed=seed)
        folds = fold_moments(X, y, None, np.arange(rows) % 5, 5)
        chosen, *others = (
            auc(y_test, solve_exact(pooled(folds), alpha).scores(X_test))
            for alpha in (choose_alpha(folds), *np.logspace(-5, 2, 8))
        )
        shortfalls.append(max(others) - chosen)
    assert np.mean(shortfalls) < (0.02 if rows == 100 else 0.003)


@pytest.mark.parametrize("positives", [1, 3])
def test_folds_without_positives_still_choose(gaussian, positives):
    X, _ = gaussian(200)
    y = np.arange(200) < positives
    assert 0 < choose_alpha(fold_moments(X, y, None, np.arange(200) % 5, 5)) < np.inf


def test_wide_sparse_rows_match_the_narrow_solution(gaussian):
    X, y = gaussian(600)
    wide = sp.hstack([sp.csr_matrix(X + 1e9 * np.eye(6)[0]), sp.csr_matrix((600, 200_000))], format="csr")
    fit = fit_auc(wide, y, solver="exact", alpha=0.1)
    np.testing.assert_allclose(fit.coef[:6], fit_auc(X, y, solver="exact", alpha=0.1).coef, atol=1e-5)
    assert not fit.coef[6:].any()


def test_long_texts_in_float32_are_solved_as_in_float64_under_a_tiny_ridge():
    rng = np.random.default_rng(0)
    words = (5000 ** rng.random((400, 200))).astype(int)
    X = sp.csr_matrix((np.ones(words.size), (np.arange(words.size) // 200, words.ravel()))).log1p()
    y = rng.random(300) < 0.3
    single, double = (fit_auc(X[:300].astype(kind), y, solver="exact", alpha=1e-5) for kind in ("f4", "f8"))
    assert not single.warnings
    assert np.corrcoef(single.scores(X[300:]), double.scores(X[300:]))[0, 1] > 0.999
