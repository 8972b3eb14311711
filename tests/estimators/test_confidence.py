"""AROW and NHERD against their definitions, and the promises of `partial_fit`."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from metricfit import InputError
from metricfit.baselines import AROWClassifier, NHERDClassifier

MODELS = [
    kind(C=0.5, covariance=covariance)
    for kind in (AROWClassifier, NHERDClassifier)
    for covariance in ("full", "diagonal")
]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5)) * (rng.random((200, 5)) < 0.6)
    return X, np.where(X[:, 0] - X[:, 1] + rng.normal(size=200) / 2 > 0.3, 1, -1)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize(("kind", "variance"), [(AROWClassifier, 1 / 5), (NHERDClassifier, 1 / 25)])
def test_the_worked_step(kind, variance, covariance):
    model = kind(covariance=covariance, fit_intercept=False).partial_fit([[2.0]], [1], classes=[-1, 1])
    assert_allclose(
        [model.coef_.item(), model.covariance_.item(), model.intercept_.item()], [0.4, variance, 0]
    )


@each_model
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_against_a_twin_that_inverts_the_precision(model, form):
    X, y = rows()
    weights = np.random.default_rng(1).random(len(y)) + 0.5
    w, precision = np.zeros(6), np.eye(6)
    for x, sign, C in zip(np.c_[X, np.ones(len(y))], y, 0.5 * weights):
        if (margin := sign * w @ x) < 1:
            z = np.linalg.solve(precision, x)
            w += (1 - margin) * sign * z / (x @ z + 1 / C)
            c = 2 * C + C**2 * (x @ z) if isinstance(model, NHERDClassifier) else C
            precision += c * (np.outer(x, x) if model.covariance == "full" else np.diag(x * x))
    fitted = clone(model).partial_fit(form(X), y, sample_weight=weights)
    assert_allclose(np.r_[fitted.coef_[0], fitted.intercept_], w)
    assert fitted.score(form(X), y) > 0.75


@each_model
def test_chunks_zero_weights_and_pickling_change_nothing(model):
    X, y = rows()
    chunked = clone(model).partial_fit(X[:9] * 50, -y[:9], classes=[-1, 1], sample_weight=np.zeros(9))
    for part in np.split(np.arange(len(y)), [1, 2, 3, 77]):
        chunked = pickle.loads(pickle.dumps(chunked.partial_fit(X[part], y[part])))
    whole = clone(model).fit(X, y)
    assert_array_equal(chunked.coef_, whole.coef_)
    assert_array_equal(chunked.covariance_, whole.covariance_)
    assert_array_equal(clone(model).fit(X[:50], y[:50]).partial_fit(X[50:], y[50:]).coef_, whole.coef_)


@each_model
@pytest.mark.parametrize("fault", ["nan", "overflow", "label", "width", "weight"])
def test_a_bad_chunk_leaves_every_byte_as_it_was(model, fault):
    X, y = rows()
    fitted = clone(model).partial_fit(X, y)
    before, weights = pickle.dumps(fitted), np.ones(len(y))
    X[-2:] = {"nan": np.nan, "overflow": 1e308}.get(fault, 0.0)
    y[-2:] = (7, 7) if fault == "label" else (1, -1)
    weights[-1] = -1 if fault == "weight" else 1
    with pytest.raises(InputError):
        fitted.partial_fit(X[:, 1:] if fault == "width" else X, y, sample_weight=weights)
    assert pickle.dumps(fitted) == before


def test_wide_rows_need_the_diagonal_form():
    X = sp.eye(2, 50_000, format="csr")
    with pytest.raises(InputError, match="limited to 10,000 columns"):
        AROWClassifier().fit(X, [0, 1])
    assert_array_equal(AROWClassifier(covariance="diagonal").fit(X, [0, 1]).predict(X), [0, 1])
