"""The positive class stays the same through every wrapper and every save."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline

import metricfit
from metricfit import AUCClassifier, MetricClassifier, NoiseCorrectedClassifier, PrecisionAtKClassifier
from metricfit._scoring.model import write_predictions
from tests.tables import bookings, linear

rng = np.random.default_rng(0)
X = rng.normal(size=(1200, 3))
Y = rng.logistic(size=1200) < 2 * X[:, 0] - 2
WRAPPERS = {
    "calibrated": lambda model: CalibratedClassifierCV(model, ensemble=False, cv=2),
    "pipeline": lambda model: CalibratedClassifierCV(make_pipeline(model), ensemble=False, cv=2),
    "voting": lambda model: VotingClassifier([("only", model)], voting="soft"),
    "stacking": lambda model: StackingClassifier([("only", model)], cv=2, stack_method="decision_function"),
    "bagging": lambda model: BaggingClassifier(model, n_estimators=2, random_state=0),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize(("positive", "negative"), [("fraud", "ok"), (1, 2), (5, 4)])
def test_a_wrapper_that_numbers_the_classes_keeps_the_positive_one(wrap, positive, negative):
    labels, at = np.where(Y, positive, negative), int(positive > negative)
    named = wrap(AUCClassifier(pos_label=positive)).fit(X, labels)
    numbered = wrap(AUCClassifier(pos_label=at)).fit(X, np.where(Y, at, 1 - at))
    assert_allclose(named.predict_proba(X), numbered.predict_proba(X))
    expected = average_precision_score(Y, named.predict_proba(X)[:, at])
    assert metricfit.metrics.scorer("ap")(named, X, labels) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("outer", "inner"), [("fraud", None), ("fraud", "fraud"), (None, "fraud"), ("fraud", 0)]
)
def test_the_noise_wrapper_trains_its_estimator_for_the_positive_class(outer, inner):
    def fitted(labels, outer, inner):
        model = PrecisionAtKClassifier(k=0.05, solver="1pmb", pos_label=inner)
        return NoiseCorrectedClassifier(model, method="costs", noise_rates=(0.2, 0), pos_label=outer).fit(
            X, labels
        )

    named, plain = fitted(np.where(Y, "fraud", "ok"), outer, inner), fitted(Y, None, None)
    assert ((named.predict(X) == "fraud") == plain.predict(X)).all() and plain.predict(X).mean() < 0.1
    assert_allclose(named.decision_function(X), -plain.decision_function(X))
    assert_allclose(named.predict_proba(X), plain.predict_proba(X)[:, ::-1], atol=1e-12)


@pytest.mark.parametrize(("positive", "negative"), [(0, 1), ("fraud", "NA")])
def test_an_estimators_saved_model_has_its_labels(positive, negative, tmp_path):
    frame, labels = pd.DataFrame(X, columns=list("abc")), np.where(Y, positive, negative)
    estimator = MetricClassifier(model="linear", pos_label=positive).fit(frame[:600], labels[:600])
    estimator.model_.save(tmp_path / "m.mfit")
    saved = metricfit.load(tmp_path / "m.mfit")
    assert saved.predict(frame).tolist() == estimator.predict(frame).tolist()
    result = saved.evaluate(frame.assign(y=labels), target="y")
    assert (result["positive_label"], result["rows"], result["positives"]) == (positive, 600, Y[600:].sum())


def test_the_estimator_takes_the_columns_options_of_fit():
    frame = bookings(1500).assign(room=np.arange(1500) % 7)
    options = {"time": "booked", "label_delay": "7d", "types": {"room": "category"}, "ignore": ["x"]}
    estimator = MetricClassifier(model="linear", **options).fit(frame.drop(columns="y"), frame["y"])
    assert estimator.model_.summary["backtest"] and estimator.model_.info()["columns"]["categories"] == [
        "room"
    ]
    assert_allclose(
        estimator.model_.decision_function(frame), linear(frame, **options).decision_function(frame)
    )


@pytest.mark.parametrize(
    ("classes", "unflagged"),
    [
        (["bus", "van", "car"], "not car"),
        ([0, 2, 1], "not 1"),
        (["no", "No", "yes"], "no"),
        (["0", "false", "1"], "0"),
    ],
)
def test_several_other_classes_have_no_name_of_their_own(classes, unflagged, tmp_path):
    table = {"a": X[:, 0], "y": np.array(classes)[np.where(Y, 2, X[:, 1] > 0.5)]}
    model = linear(table, positive=classes[2])
    assert set(model.predict(table).tolist()) == {unflagged, classes[2]}
    assert model.score_one({"a": -3}).prediction == unflagged
    for name, read in (("p.csv", pd.read_csv), ("p.parquet", pd.read_parquet)):
        write_predictions(model, table, tmp_path / name)
        assert set(read(tmp_path / name)["prediction"].astype(str)) == {unflagged, str(classes[2])}
