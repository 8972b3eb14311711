"""1PMB on a stream: chunking, stopping, bad chunks and unlucky orders."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score, roc_auc_score

from metricfit import FBetaClassifier, InputError, PartialAUCClassifier, PrecisionAtKClassifier
from metricfit._solvers.moments import fold_moments
from metricfit._solvers.top_stream import OnePassStream
from metricfit.metrics import partial_auc
from metricfit.metrics._measure import parse_measure

ESTIMATORS = [
    lambda: PartialAUCClassifier(0.3, solver="1pmb"),
    lambda: PrecisionAtKClassifier(0.05, solver="1pmb"),
    lambda: FBetaClassifier(solver="1pmb"),
]
PAUC = parse_measure("pauc@0.3")


def fed(model, X, y, cuts=(), weight=None):
    for start, stop in zip([0, *cuts], [*cuts, len(y)]):
        chunk_weight = None if weight is None else weight[start:stop]
        model.partial_fit(X[start:stop], y[start:stop], [False, True], chunk_weight)
    return model


def parameters(model):
    return np.append(model.coef_, model.intercept_)


@pytest.mark.parametrize("make", ESTIMATORS)
@pytest.mark.parametrize("kind", [np.asarray, sp.csr_matrix])
def test_any_chunking_gives_the_same_model(gaussian, make, kind):
    X, y = gaussian(18_000)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    weight[:3] = weight[5000:5100] = 0
    cuts = [*range(1, 40), 4098, 4099, 4100, 5000, 5100, 17_999]
    assert_array_equal(*(parameters(fed(make(), kind(X), y, c, weight)) for c in ([], cuts)))


def test_rows_of_zero_weight_and_predictions_change_nothing(gaussian):
    X, y = gaussian(6000)
    model = fed(PartialAUCClassifier(0.3), X[:3000], y[:3000])
    model.predict(X)
    model.partial_fit(X[:500] * 9, ~y[:500], sample_weight=np.zeros(500))
    assert_array_equal(
        parameters(fed(model, X[3000:], y[3000:])), parameters(fed(PartialAUCClassifier(0.3), X, y))
    )


def test_a_stream_predicts_before_it_has_both_classes(gaussian):
    X, y = gaussian(100)
    model = PartialAUCClassifier().partial_fit(X, y, sample_weight=np.zeros(100))
    assert not model.predict(X).any()
    assert not model.partial_fit(X[~y], y[~y]).predict(X).any()


@pytest.mark.parametrize("make", ESTIMATORS)
def test_pickling_midway_changes_nothing(gaussian, make):
    X, y = gaussian(14_000)
    first = X[:9000].copy()
    model = fed(make(), first, y[:9000])
    first[:] = 0  # The model must hold no view of the caller's rows.
    resumed = fed(pickle.loads(pickle.dumps(model)), X[9000:], y[9000:])
    assert_array_equal(parameters(resumed), parameters(fed(make(), X, y)))


@pytest.mark.parametrize("cell", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 5000, 12_000, 19_999])
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_a_bad_chunk_leaves_every_byte_as_it_was(gaussian, cell, row, order):
    X, y = gaussian(25_000)
    y = np.sort(y) if order == "sorted" else y
    model = fed(PartialAUCClassifier(0.3), X[:5000], y[:5000])
    before = pickle.dumps(model)
    X[5000 + row, 3] = cell
    with pytest.raises(InputError, match=f"row {row}, column 3"):
        model.partial_fit(X[5000:], y[5000:])
    for bad in ((X[:9, :4], y[:9]), (X[:9], np.full(9, 7)), (X[:9], y[:9], None, -np.ones(9))):
        with pytest.raises(InputError):
            model.partial_fit(*bad)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("make", ESTIMATORS)
@pytest.mark.parametrize("direction", [1, -1])
def test_rows_sorted_by_label_do_as_well_as_shuffled(gaussian, make, direction):
    (X, y), (X_test, y_test) = gaussian(100_000), gaussian(50_000, seed=1)
    order = np.argsort(y)[::direction]
    models = fed(make(), X, y), fed(make(), X[order], y[order])
    shuffled, in_order = (
        partial_auc(y_test, model.decision_function(X_test), max_fpr=0.3) for model in models
    )
    assert in_order > shuffled - 0.005
    shuffled, in_order = (f1_score(y_test, model.predict(X_test)) for model in models)
    assert in_order > shuffled - 0.02  # Both thresholds come from samples of a few thousand rows.


@pytest.mark.parametrize("row", [3, 30_000])
@pytest.mark.parametrize("label", [False, True])
def test_scales_offsets_and_a_wild_cell_do_no_harm(gaussian, row, label):
    (X, y), (X_test, y_test) = gaussian(40_000), gaussian(10_000, seed=1)
    y[row] = label
    clean = roc_auc_score(y_test, fed(PartialAUCClassifier(0.3), X, y).decision_function(X_test))
    X[row, 2] = -1e12 if label else 1e12

    def messy(X):
        return np.column_stack(
            (X * np.logspace(-6, 9, 10) + 1e9 * (np.arange(10) > 3), X[:, 0], 7 + 0 * X[:, 0])
        )

    model = fed(PartialAUCClassifier(0.3), messy(X), y)
    assert roc_auc_score(y_test, model.decision_function(messy(X_test))) > clean - 0.002


def test_a_column_that_wakes_late_is_learned(gaussian):
    (X, y), (X_test, y_test) = gaussian(200_000, gap=1.5), gaussian(10_000, seed=1, gap=1.5)
    rng = np.random.default_rng(0)
    X[:, 0], X_test[:, 0] = rng.normal(size=len(y)) + 2 * y, rng.normal(size=len(y_test)) + 2 * y_test
    X[:100_000, 0] = 0
    order = rng.permutation(len(y))
    shuffled = roc_auc_score(
        y_test, fed(PartialAUCClassifier(0.3), X[order], y[order]).decision_function(X_test)
    )
    assert (
        roc_auc_score(y_test, fed(PartialAUCClassifier(0.3), X, y).decision_function(X_test))
        > shuffled - 0.005
    )


def test_very_rare_positives_are_learned(gaussian):
    (X, y), (X_test, y_test) = gaussian(200_000, share=0.0005), gaussian(10_000, seed=1)
    assert roc_auc_score(y_test, fed(PartialAUCClassifier(0.3), X, y).decision_function(X_test)) > 0.945


def test_state_stops_growing(gaussian):
    X, y = gaussian(1 << 17, share=0.3)
    model = PartialAUCClassifier(0.3)
    sizes = [len(pickle.dumps(model.partial_fit(X, y))) for _ in range(6)]
    assert max(sizes) < 2 * 8192 * (X[0].nbytes + 10) + 30_000


def test_known_moments_fix_the_class_ratio(gaussian):
    X, y = gaussian(60_000)
    f1, moments = parse_measure("f1"), fold_moments(X, y)[0]
    balanced = y | (np.arange(len(y)) % 11 == 0)
    whole, part = (OnePassStream(10, f1, moments=moments) for _ in range(2))
    whole.update(X, y)
    part.update(X[balanced], y[balanced])
    assert_allclose(*(f1_score(y, stream.result().scores(X) > 0) for stream in (whole, part)), atol=0.01)


def test_wide_sparse_rows_learn_columns_that_the_sample_missed():
    rng, rows, d = np.random.default_rng(0), 130_000, 20_000
    y = rng.random(rows) < 0.5
    columns = 2 * rng.integers(d // 2, size=(rows, 3)) + (y[:, None] ^ (rng.random((rows, 3)) < 0.1))
    X = sp.csr_matrix((np.ones(columns.size), columns.ravel(), np.arange(rows + 1) * 3), (rows, d))
    model = fed(PartialAUCClassifier(0.3), X[:120_000], y[:120_000])
    assert roc_auc_score(y[120_000:], model.decision_function(X[120_000:])) > 0.95
