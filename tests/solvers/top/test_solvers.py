"""The solvers for the top of the list, against NumPy twins, SciPy and each other."""

import pickle
from functools import partial
from itertools import islice, repeat

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

from metricfit import InputError
from metricfit._objectives.top import PartialAUC
from metricfit._solvers import top
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.nonsmooth import FIRST_MOVE, minimise_subgradient
from metricfit._solvers.scaling import class_rows
from metricfit._solvers.top import fit_top
from metricfit._solvers.top_online import (
    BatchDealer,
    MiniBatch,
    batch_counts,
    class_costs,
    descend,
    leaders,
    two_pass_batches,
)
from metricfit._solvers.top_problem import TopProblem, WhitenedMatrix, Whitening
from metricfit.metrics._curve import Curve
from metricfit.metrics._definitions import SURROGATE_SOLVERS
from metricfit.metrics._measure import parse_measure, value

MEASURES = [
    "pauc@0.3",
    "prbep",
    "f1",
    "prec@0.05",
    "recall@fpr=0.1",
    "recall@precision=0.7",
    "ap",
    "accuracy",
]
PAIRINGS = [(text, solver) for text in MEASURES for solver in parse_measure(text).definition.solvers]
PAUC = parse_measure("pauc@0.1")


def whitened(X, y):
    return WhitenedMatrix(X, Whitening.of_rows(X, y, None))


def explicit(rows):
    return np.column_stack([rows @ unit for unit in np.eye(rows.shape[1])])


@pytest.mark.parametrize(("text", "solver"), PAIRINGS)
def test_every_pairing_learns_without_tuning(gaussian, text, solver):
    X, y = gaussian(5000)
    X_test, y_test = gaussian(10_000, seed=1)
    order, measure = np.argsort(y), parse_measure(text)
    fit = fit_top(X[order], y[order], measure=measure, solver=solver)
    assert (fit.solver, fit.warnings) == (solver, [])
    assert roc_auc_score(y_test, fit.scores(X_test)) > 0.94
    reached, peer = (value(measure, Curve.of(y_test, f.scores(X_test))) for f in (fit, fit_logistic(X, y)))
    assert reached > peer - 0.04


def test_a_wrong_pairing_lists_the_valid_solvers(gaussian):
    with pytest.raises(InputError, match=r'"stamp" cannot train for pauc@0\.1.*auto, smooth, 1pmb, 2pmb'):
        fit_top(*gaussian(200), measure=PAUC, solver="stamp")


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_matrix])
def test_rows_equal_the_whitened_matrix(gaussian, kind):
    X, y = gaussian(20_000, share=0.3)
    whitening, rng = Whitening.of_rows(kind(X), y, None), np.random.default_rng(0)
    Z = (X - whitening.centre) * whitening.inverse @ whitening.root
    assert_allclose((np.cov(Z[y].T) + np.cov(Z[~y].T)) / 2, np.eye(10), atol=0.15)
    index, w, c = rng.integers(len(y), size=50), rng.normal(size=11), rng.normal(size=50).clip(min=0)
    rows = WhitenedMatrix(kind(X), whitening, intercept=True, gain=3.0).take(index)
    Z = 3 * np.column_stack((Z[index], np.ones(50)))
    assert_allclose(rows @ w, Z @ w)
    assert_allclose(c @ rows, Z.T @ c)
    assert_allclose(rows.fit(w, "", 0).scores(X[index]), Z @ w)
    assert_allclose(rows.weights(rows.fit(w, "", 0)), w)


def test_one_pass_equals_its_numpy_twin(gaussian):
    X, y = gaussian(3000, share=0.3)
    rows, objective, alpha = whitened(X, y), PartialAUC(0.3), 1.5
    Z, batches = explicit(rows), np.split(np.arange(3000), 30)
    w, reach, energy, iterates = np.zeros(10), FIRST_MOVE, 0.0, []
    for index in batches:
        gradient = Z[index].T @ objective(Z[index] @ w, y[index])[1] + alpha * w
        energy += gradient @ gradient
        w = w - reach / np.sqrt(energy) * gradient
        w = w * min(1, np.sqrt(2 / alpha) / np.linalg.norm(w))
        reach = max(reach, np.linalg.norm(w))
        iterates.append(w)
    found = descend(
        rows, [MiniBatch(index, y[index], None) for index in batches], objective, alpha, np.sqrt(2 / alpha)
    )
    assert_allclose(found, np.average(iterates, axis=0, weights=np.arange(1, 31)))


def test_batches_that_hold_every_row_give_the_subgradient_iterates(gaussian):
    X, y = gaussian(120, share=0.4)
    rows, objective, seen = whitened(X, y), PartialAUC(0.3), []

    def recording(scores, y, weight):
        seen.append(np.sort(scores))
        return objective(scores, y, weight)

    minimise_subgradient(rows, partial(recording, y=y, weight=None), alpha=0.01, steps=8)
    full, seen[:] = seen[:8], []
    descend(rows, repeat(MiniBatch(np.arange(120), y, None), 8), recording, 0.01, np.inf)
    descend(
        rows,
        islice(two_pass_batches(BatchDealer(class_rows(y), None, y.mean()), 128, (1, 1)), 8),
        recording,
        0.01,
        np.inf,
    )
    assert_allclose(seen, full + full, atol=1e-12)


def test_batch_methods_reach_the_minimum(gaussian):
    X, y = gaussian(400, share=0.3, columns=3)
    rows, objective = whitened(X, y), PartialAUC(0.3)

    def total(w):
        return objective(rows @ w, y)[0] + 0.05 * w @ w

    least = minimize(total, np.ones(3), method="Nelder-Mead", options={"fatol": 1e-8}).fun
    assert total(minimise_subgradient(rows, partial(objective, y=y), alpha=0.1)) < least + 1e-3
    problem = TopProblem(X, y, None, parse_measure("pauc@0.3"))
    *_, leader = leaders(problem, objective, np.arange(400), {100: 1, 400: 0.1}, radius=9, steps=30)
    assert total(leader) < least + 1e-3
    for solver in SURROGATE_SOLVERS:
        fit = fit_top(X, y, measure=parse_measure("pauc@0.3"), solver=solver, alpha=0.1)
        assert total(rows.weights(fit)) < least + 0.01


@pytest.mark.parametrize("text", ["pauc@0.3", "prec@0.1"])
def test_subgradient_warns_when_it_is_cut_short(gaussian, monkeypatch, text):
    X, y = gaussian(400, share=0.3, columns=3)
    assert not fit_top(X, y, measure=parse_measure(text), solver="subgradient").warnings
    monkeypatch.setattr(top, "minimise_subgradient", partial(minimise_subgradient, steps=2, first_move=0.01))
    (warning,) = fit_top(X, y, measure=parse_measure(text), solver="subgradient").warnings
    assert "stopped before it converged" in str(warning) and '"cutting-plane"' in str(warning)
    restored = pickle.loads(pickle.dumps(warning))
    assert restored.code == "not-converged" and str(restored) == f"{restored.problem} {restored.advice}"
    assert "alpha" in restored.advice and "alpha" not in restored.problem


def test_batches_grow_when_positives_are_rare():
    common, rare = (batch_counts(0, 128, np.array([1000, positives]), (50, 16)) for positives in (1000, 10))
    assert sum(common) < 140 and sum(rare) > 1500 and rare[1] >= 16


def test_stamp_alternation_reaches_the_best_f1():
    eta, level = np.array([0.9, 0.4, 0.3, 0.05]), 0.0
    for _ in range(5):
        false_alarm, miss = class_costs(1.0, level)
        flagged = miss * eta > false_alarm * (1 - eta)
        level = 2 * eta @ flagged / (eta.sum() + flagged.sum())
    assert level == pytest.approx(52 / 73)


@pytest.mark.parametrize("solver", SURROGATE_SOLVERS)
def test_a_collapse_warns_and_names_the_way_out(gaussian, solver):
    X, y = gaussian(4000, share=0.3, gap=1.0)
    (warning,) = fit_top(X, y, measure=PAUC, solver=solver).warnings
    assert "collapsed" in str(warning) and '"smooth"' in str(warning)


def crescent(rows, seed):
    """The first column separates best overall, but the negatives have a long tail in it."""
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.3
    X = rng.normal(size=(rows, 2)) + np.where(y[:, None], [3.0, 1.0], 0)
    X[~y & (rng.random(rows) < 0.12), 0] += 4.5
    return X, y


@pytest.mark.parametrize("text", ["pauc@0.1", "recall@fpr=0.05", "prec@0.05", "recall@precision=0.8", "ap"])
def test_smooth_beats_logistic_regression_where_the_top_differs(text):
    (X, y), (X_test, y_test), measure = crescent(8000, 0), crescent(20_000, 1), parse_measure(text)
    fits = fit_top(X, y, measure=measure, solver="smooth"), fit_logistic(X, y)
    ours, peer = (value(measure, Curve.of(y_test, fit.scores(X_test))) for fit in fits)
    assert ours > peer + 0.02


def test_thinning_keeps_the_smooth_solution(monkeypatch):
    X, y = crescent(60_000, 0)
    monkeypatch.setattr(top, "_MOST_ROWS", 60_000)
    whole = fit_top(X, y, measure=PAUC, solver="smooth")
    monkeypatch.setattr(top, "_MOST_ROWS", 10_000)
    thinned = fit_top(X, y, measure=PAUC, solver="smooth")
    assert not np.array_equal(whole.coef, thinned.coef)
    assert value(PAUC, Curve.of(y, thinned.scores(X))) > value(PAUC, Curve.of(y, whole.scores(X))) - 0.003


@pytest.mark.parametrize("solver", parse_measure("f1").definition.solvers)
def test_weights_undo_a_per_class_sample(gaussian, solver):
    X, y = gaussian(40_000, share=0.03)
    kept, f1 = y | (np.arange(len(y)) % 10 == 0), parse_measure("f1")
    fit = fit_top(X[kept], y[kept], np.where(y[kept], 1.0, 10.0), measure=f1, solver=solver)
    assert value(f1, Curve.of(y, fit.scores(X))) > value(f1, Curve.of(y, fit_logistic(X, y).scores(X))) - 0.02


@pytest.mark.parametrize("solver", PAUC.definition.solvers)
def test_wide_sparse_rows_learn_without_a_dense_copy(solver):
    # A dense copy of these rows would take 10 GB, and a covariance matrix 300 GB.
    rng, rows, d = np.random.default_rng(0), 6000, 200_000
    y = rng.random(rows) < 0.3
    columns = rng.integers(d, size=(rows, 12))
    columns[:, :4] = rng.integers(30, size=(rows, 4)) + 15 * y[:, None]
    X = sp.csr_matrix((np.ones(columns.size), columns.ravel(), np.arange(rows + 1) * 12), (rows, d))
    X.sum_duplicates()
    fit = fit_top(X[:4000], y[:4000], measure=PAUC, solver=solver)
    assert roc_auc_score(y[4000:], fit.scores(X[4000:])) > 0.95


@pytest.mark.parametrize("text", ["pauc@0.3", "prec@0.05"])
def test_long_tables_learn_labels_that_were_drawn_with_seed_zero(text):
    rng = np.random.default_rng(0)
    y = rng.random(200_000) < 0.1
    X = rng.normal(size=(len(y), 3)) + 1.5 * y[:, None]
    assert roc_auc_score(y, fit_top(X, y, measure=parse_measure(text), solver="1pmb").scores(X)) > 0.96
