import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.metrics import f1_score, get_scorer

from metricfit import AUCClassifier, InputError
from metricfit.baselines import OAMClassifier
from metricfit.metrics import auc

STREAMS = [
    *(AUCClassifier(solver=solver) for solver in ("exact", "opauc", "opauc-sketch")),
    # At its default step and buffer size, the seed alone moves OAM's AUC by more than the tolerances below.
    *(OAMClassifier(variant, C=1e-5, buffer_size=1000) for variant in ("seq", "gra")),
]
ALL = [
    *STREAMS,
    *(AUCClassifier(loss) for loss in ("logistic", "exponential", "hinge", "uni-log")),
    AUCClassifier(solver="subgradient"),
]


def in_chunks(model, X, y, size, weight=None):
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        model.partial_fit(X[rows], y[rows], sample_weight=None if weight is None else weight[rows])
    return model


def held_out_auc(model, X, y, rows):
    return auc(y[rows:], clone(model).fit(X[:rows], y[:rows]).decision_function(X[rows:]))


@pytest.mark.parametrize("model", ALL, ids=repr)
def test_units_offsets_dead_columns_and_a_wild_cell(gaussian, model):
    X, y = gaussian(8000)
    clean = held_out_auc(model, X, y, 3000)
    assert clean > 0.83
    untidy = X * [1e-6, 1e9, 1, 1, 1e3, 1] + [0, 0, 1e9, 0, 0, 0]
    untidy = np.column_stack([untidy, np.full(8000, 1e9), untidy[:, 1]])
    assert held_out_auc(model, untidy, y, 3000) == pytest.approx(clean, abs=0.002)
    for form in (np.float32, sp.csr_matrix):
        assert held_out_auc(model, form(X), y, 3000) == pytest.approx(clean, abs=1e-4)
    X[17, 0] = 1e12
    for form in (np.asarray, sp.csr_matrix):
        assert held_out_auc(model, form(X), y, 3000) == pytest.approx(clean, abs=0.005)
    assert X[17, 0] == 1e12


@pytest.mark.parametrize("model", ALL, ids=repr)
def test_rows_sorted_by_label(gaussian, model):
    X, y = gaussian(8000)
    order = np.r_[np.argsort(y[:3000]), 3000:8000]
    assert held_out_auc(model, X[order], y[order], 3000) > held_out_auc(model, X, y, 3000) - 0.005


@pytest.mark.parametrize(
    "model", [*(m for m in ALL if isinstance(m, AUCClassifier)), OAMClassifier()], ids=repr
)
def test_a_feature_equal_to_the_label(gaussian, model):
    X, y = gaussian(500)
    X = np.column_stack([X, y])
    fitted = clone(model).fit(X, y)
    assert np.isfinite(fitted.coef_).all()
    assert (fitted.predict(X) == y).all()


@pytest.mark.parametrize("model", ALL, ids=repr)
def test_three_positives_and_constant_columns_give_a_model(gaussian, model):
    X, _ = gaussian(200)
    for rows in (X, np.ones_like(X)):
        assert np.isfinite(clone(model).fit(rows, np.arange(200) < 3).predict_proba(rows)).all()


@pytest.mark.parametrize("model", STREAMS, ids=repr)
def test_chunking_pickling_and_predicting_change_nothing(gaussian, model):
    X, y = gaussian(4500)
    weight = np.random.default_rng(0).integers(0, 3, 4500).astype(float)
    y[:20], weight[20:40] = False, 0
    whole = in_chunks(clone(model), X, y, 4500, weight)
    pieces = in_chunks(clone(model), X[:300], y[:300], 1, weight)
    before = pickle.dumps(pieces)
    pieces.predict(X)
    assert pickle.dumps(pieces) == before
    pieces = in_chunks(pickle.loads(before), sp.csr_matrix(X[300:]), y[300:], 777, weight[300:])
    assert (pieces.predict_proba(X) == whole.predict_proba(X)).all()
    assert (pieces.decision_function(X) == whole.decision_function(X)).all()


@pytest.mark.parametrize("model", STREAMS, ids=repr)
def test_partial_fit_learns_the_weights_of_fit(gaussian, model):
    X, y = gaussian(5000)
    np.testing.assert_allclose(
        in_chunks(clone(model), X, y, 999).coef_, clone(model).fit(X, y).coef_, rtol=1e-6
    )


@pytest.mark.parametrize("model", STREAMS[:3], ids=repr)
def test_streams_survive_sorted_labels_and_wild_cells(gaussian, model):
    (X, y), (X_test, y_test) = gaussian(12_289), gaussian(5000, seed=1)

    def quality(X, y):
        return auc(y_test, in_chunks(clone(model), X, y, 1000).decision_function(X_test))

    clean = quality(X, y)
    for order in (np.argsort(y, kind="stable"), np.argsort(~y, kind="stable")):
        assert quality(X[order], y[order]) > clean - 0.005
    X[0, 0] = X[5000, 1] = X[-1, 2] = 1e12
    assert quality(X, y) > clean - 0.005


def test_a_column_that_is_constant_at_first_counts_as_in_shuffled_rows(gaussian):
    X, y = gaussian(12_000)
    X[:9000, :3] = 0
    order = np.random.default_rng(0).permutation(len(y))
    late, shuffled = (in_chunks(AUCClassifier(alpha=0.01), X[rows], y[rows], 1000) for rows in (..., order))
    np.testing.assert_allclose(late.coef_, shuffled.coef_)


@pytest.mark.parametrize("model", STREAMS, ids=repr)
def test_a_bad_chunk_leaves_every_byte(gaussian, model):
    X, y = gaussian(3000)
    holed = X.copy()
    holed[-1, 2] = np.nan
    bad = [
        ((holed, y), {}, "NaN at row 2999, column 2"),
        ((sp.csr_matrix(holed), y), {}, "NaN at row 2999, column 2"),
        ((X, np.arange(3000) % 3), {}, "class"),
        ((X * 1e200, y), {}, "beyond 1e"),
        ((X, y[1:]), {}, "inconsistent"),
        ((X, y), {"sample_weight": -np.ones(3000)}, "not negative"),
    ]
    for start in (clone(model), in_chunks(clone(model), X, y, 3000)):
        before = pickle.dumps(start)
        for arguments, options, message in bad:
            with pytest.raises(InputError, match=message):
                start.partial_fit(*arguments, **options)
            assert pickle.dumps(start) == before
    with pytest.raises(InputError, match="features"):
        start.partial_fit(X[:, :2], y)


@pytest.mark.parametrize("model", STREAMS, ids=repr)
def test_state_has_a_fixed_size_and_owns_its_data(gaussian, model):
    X, y = gaussian(20_000)
    fitted = in_chunks(clone(model), X[:10], y[:10], 10)
    size = len(pickle.dumps(fitted))
    state = pickle.dumps(in_chunks(fitted, X, y, 9000))
    assert len(state) == pytest.approx(size, abs=64)
    X[:], y[:] = 0, False
    assert pickle.dumps(fitted) == state


@pytest.mark.parametrize("model", STREAMS, ids=repr)
def test_partial_fit_goes_on_from_fit(gaussian, model):
    X, y = gaussian(4096)
    resumed = clone(model).fit(X[:2048], y[:2048])
    before = resumed.predict(X)
    assert (resumed.partial_fit(X[2048:2049], y[2048:2049]).predict(X) == before).mean() > 0.98
    resumed.partial_fit(X[2049:], y[2049:])
    np.testing.assert_allclose(resumed.coef_, clone(model).fit(X, y).coef_, rtol=1e-6)


def test_partial_fit_says_when_it_cannot_go_on_from_fit():
    X, y = sp.eye(4, 600), [0, 1, 0, 1]
    with pytest.warns(UserWarning, match="starts afresh"):
        AUCClassifier().fit(X, y).partial_fit(X, y)


def test_one_class_so_far_predicts_that_class():
    model = AUCClassifier().partial_fit([[1.0], [2.0]], ["ok", "ok"], classes=["ok", "fraud"])
    assert model.predict([[5.0]]).tolist() == ["ok"]
    with pytest.raises(InputError, match="classes="):
        AUCClassifier().partial_fit([[1.0]], ["ok"])


def test_pos_label_moves_the_threshold_and_keeps_the_scorers_right(gaussian):
    X, y = gaussian(3000, share=0.1)
    names = np.where(y, "fraud", "ok")
    model, plain = AUCClassifier(pos_label="fraud").fit(X, names), AUCClassifier().fit(X, y)
    assert ((model.predict(X) == "fraud") == plain.predict(X)).all()
    np.testing.assert_allclose(model.predict_proba(X), plain.predict_proba(X)[:, ::-1])
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_[0] + model.intercept_, atol=1e-12)
    assert get_scorer("roc_auc")(model, X, names) > 0.8
    with pytest.raises(InputError, match='"fraud", "ok"'):
        AUCClassifier(pos_label="spam").fit(X, names)


@pytest.mark.parametrize(("rows", "columns"), [(60_000, 6), (500, 200), (500, 700)])
def test_probabilities_and_threshold_hold_on_new_rows(gaussian, rows, columns):
    (X, y), (X_test, y_test) = gaussian(rows, columns), gaussian(4000, columns, seed=1)
    model = AUCClassifier(alpha=0.01).fit(X, y)
    probability, scores = model.predict_proba(X_test)[:, 1], model.decision_function(X_test)
    for part in np.array_split(np.argsort(scores), 4):
        assert probability[part].mean() == pytest.approx(
            y_test[part].mean(), abs=0.03 if rows > 500 else 0.12
        )
    best = max(f1_score(y_test, scores > cut) for cut in np.quantile(scores, np.linspace(0, 0.9, 10)))
    assert f1_score(y_test, scores > 0) > best - 0.04


def test_integer_weights_equal_repeated_rows(gaussian):
    X, y = gaussian(300)
    counts = np.random.default_rng(0).integers(0, 4, 300)
    for loss in ("square", "squared_hinge", "uni-log"):
        weighted = AUCClassifier(loss, alpha=0.1).fit(X, y, counts)
        repeated = AUCClassifier(loss, alpha=0.1).fit(X.repeat(counts, axis=0), y.repeat(counts))
        np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=1e-4)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_million_sparse_columns_train_in_little_memory():
    rng, rows = np.random.default_rng(0), 100_000
    y = rng.random(rows + 5000) < 0.2
    columns = rng.integers(1_000_000, size=(len(y), 10))
    columns[:, 0] = rng.integers(100, size=len(y)) + 50 * y
    X = sp.csr_matrix((np.ones(columns.size), columns.ravel(), np.arange(len(y) + 1) * 10), (len(y), 10**6))
    model = AUCClassifier()
    assert peak_bytes(lambda: model.fit(X[:rows], y[:rows])) < 400e6
    assert auc(y[rows:], model.decision_function(X[rows:])) > 0.85


@pytest.mark.parametrize("loss", ["square", "uni-log"])
def test_float32_rows_are_neither_copied_nor_widened(gaussian, loss):
    X, y = gaussian(100_000, 100)
    X = X.astype(np.float32)
    model = AUCClassifier(loss).fit(X[:5000], y[:5000])
    assert peak_bytes(lambda: model.fit(X, y).predict_proba(X)) < X.nbytes / 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "sgd"}, "Valid values: auto, exact, opauc"),
        ({"solver": "exact", "loss": "hinge"}, "auto, cutting-plane, subgradient"),
        ({"solver": "lbfgs", "loss": "hinge"}, "auto, cutting-plane, subgradient"),
        ({"solver": "opauc", "loss": "exp(-2*t)"}, "auto, lbfgs"),
        ({"loss": "log(t)"}, "not defined"),
        ({"loss": "logistc"}, "logistic"),
        ({"alpha": -1}, "0 or more"),
        ({"alpha": float("nan")}, "0 or more"),
        ({"rank": 0}, "1 or more"),
        ({"step": 0}, "above 0"),
    ],
)
def test_bad_settings_say_what_is_valid(gaussian, settings, message):
    model = AUCClassifier(**settings)
    with pytest.raises(InputError, match=message):
        model.fit(*gaussian(50))
    assert not hasattr(model, "classes_")


def test_only_streaming_solvers_offer_partial_fit():
    assert not hasattr(AUCClassifier("logistic"), "partial_fit")
    with pytest.raises(InputError, match="opauc-sketch"):
        AUCClassifier(solver="exact").partial_fit(sp.eye(2, 5000), [0, 1])
    assert AUCClassifier().partial_fit(sp.eye(2, 5000), [0, 1]).solver_ == "opauc-sketch"


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
@pytest.mark.parametrize("model", ALL, ids=repr)
def test_values_too_large_to_square_are_refused(gaussian, model):
    X, y = gaussian(50)
    with pytest.raises(InputError, match="Column 0 holds values beyond"):
        clone(model).fit(X * 1e200, y)


def test_sparse_indices_outside_the_shape_are_refused():
    X = sp.csr_matrix(np.eye(4))
    X.indices[0] = 9
    with pytest.raises(InputError, match="do not fit its shape"):
        AUCClassifier().fit(X, [0, 1, 0, 1])
