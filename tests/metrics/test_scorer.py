"""The scorer inside scikit-learn's tools."""

import pickle

import lightgbm as lgb
import numpy as np
import pytest
import sklearn
from sklearn import metrics as sk
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV, cross_val_score, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metricfit
from metricfit import metrics
from metricfit.boosting import objective

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
y = (X[:, 0] + rng.normal(size=300) > 0.5).astype(int)
NAMED = np.where(y, "fraud", "ok")


@pytest.mark.parametrize("estimator", [LogisticRegression(), GaussianNB()])
@pytest.mark.parametrize(("ours", "theirs"), [("auc", "roc_auc"), ("ap", "average_precision"), ("f1", "f1")])
def test_equals_scikit_learn(estimator, ours, theirs):
    expected = cross_val_score(estimator, X, y, scoring=theirs, cv=3)
    scorer = pickle.loads(pickle.dumps(metrics.scorer(ours)))
    assert cross_val_score(estimator, X, y, scoring=scorer, cv=3) == pytest.approx(expected)
    scorer = metrics.scorer(ours, pos_label="fraud")
    assert cross_val_score(estimator, X, NAMED, scoring=scorer, cv=3) == pytest.approx(expected, abs=1e-3)


def test_follows_the_estimators_own_positive_label():
    model = make_pipeline(StandardScaler(), metricfit.AUCClassifier(pos_label="fraud")).fit(X, NAMED)
    chance = model.predict_proba(X)[:, list(model.classes_).index("fraud")]
    assert metrics.scorer("pauc@0.2")(model, X, NAMED) == pytest.approx(
        metrics.partial_auc(y, chance, max_fpr=0.2)
    )


def test_search_with_several_measures_and_weights():
    scoring = {name: metrics.scorer(name) for name in ("pauc@0.1", "prec@10%")}
    search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, scoring=scoring, refit="pauc@0.1", cv=3)
    assert search.fit(X, y, sample_weight=1 + y).best_score_ > 0.15


def test_metadata_routing_delivers_weights():
    params = {"sample_weight": np.random.default_rng(1).random(300)}
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=False)
        ours, theirs = (
            cross_validate(model, X, y, scoring=scorer.set_score_request(sample_weight=True), params=params)
            for scorer in (metrics.scorer("auc"), sk.get_scorer("roc_auc"))
        )
    assert ours["test_score"] == pytest.approx(theirs["test_score"])


WRAPPERS = {
    "alone": lambda model: model,
    "pipeline": lambda model: make_pipeline(StandardScaler(), model),
    "search": lambda model: GridSearchCV(model, {}, scoring=metrics.scorer("f1"), cv=2),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(("labels", "positive"), [(y, None), (y + 1.0, None), (NAMED, "fraud")])
def test_lightgbm_with_a_custom_objective(wrapper, labels, positive):
    booster = lgb.LGBMClassifier(objective=objective("f1"), n_estimators=5, n_jobs=1, verbosity=-1)
    model = WRAPPERS[wrapper](booster).fit(X, labels)
    raw = model.predict(X) * (-1 if positive else 1)  # "fraud" sorts first, and so is LightGBM's class 0.
    assert metrics.scorer("f1", pos_label=positive)(model, X, labels) == pytest.approx(
        sk.f1_score(y, raw > 0)
    )
    assert metrics.scorer("auc", pos_label=positive)(model, X, labels) == pytest.approx(
        sk.roc_auc_score(y, raw)
    )
    assert sk.roc_auc_score(y, raw) > 0.8


def test_xgboost_with_a_custom_objective():
    xgb = pytest.importorskip("xgboost", reason="the xgboost extra is not installed")
    model = xgb.XGBClassifier(objective=objective("f1"), n_estimators=5, max_depth=2, n_jobs=1).fit(X, y)
    raw = model.predict(X, output_margin=True)
    assert metrics.scorer("f1")(model, X, y) == pytest.approx(sk.f1_score(y, raw > 0))
    assert metrics.scorer("auc")(model, X, y) == pytest.approx(sk.roc_auc_score(y, raw))


def tuned(estimator, scoring, labels, **params):
    model = TunedThresholdClassifierCV(estimator, scoring=scoring, thresholds=20, cv=3, store_cv_results=True)
    return model.fit(X, labels, **params)


@pytest.mark.parametrize(("labels", "given", "measured"), [(y, None, 1), (NAMED, None, "ok"), (y, 0, 0)])
def test_tunes_a_threshold_as_scikit_learn_does(labels, given, measured):
    ours = tuned(LogisticRegression(), metrics.scorer("f2", pos_label=given), labels)
    theirs = tuned(LogisticRegression(), sk.make_scorer(sk.fbeta_score, beta=2, pos_label=measured), labels)
    assert ours.cv_results_["scores"] == pytest.approx(theirs.cv_results_["scores"])
    assert pickle.loads(pickle.dumps(ours)).predict(X).tolist() == theirs.predict(X).tolist()


def test_tunes_a_threshold_with_routed_weights():
    weight = np.random.default_rng(1).random(300)
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=False)
        ours, theirs = (
            tuned(model, scorer.set_score_request(sample_weight=True), y, sample_weight=weight)
            for scorer in (metrics.scorer("f1"), sk.get_scorer("f1"))
        )
    assert ours.cv_results_["scores"] == pytest.approx(theirs.cv_results_["scores"])


def test_tunes_a_threshold_for_the_estimators_own_positive_label():
    model = tuned(metricfit.AUCClassifier(pos_label="fraud"), metrics.scorer("f1"), NAMED)
    # Every row is at or above the lowest threshold, and so "ok": no fraud is found.
    assert model.cv_results_["scores"][0] == 0
    found = sk.f1_score(NAMED, model.predict(X), pos_label="fraud")
    assert metrics.scorer("f1")(model, X, NAMED) == pytest.approx(found)
    assert model.best_score_ == pytest.approx(found, abs=0.03)


@pytest.mark.parametrize("inside", ["alone", "pipeline", "frozen"])
def test_follows_the_positive_label_into_a_calibrator(inside):
    model, labels = metricfit.AUCClassifier(pos_label=0), 1 - y
    model = FrozenEstimator(model.fit(X, labels)) if inside == "frozen" else WRAPPERS[inside](model)
    model = CalibratedClassifierCV(model, cv=3).fit(X, labels)
    chance = model.predict_proba(X)[:, 0]
    assert metrics.scorer("ap")(model, X, labels) == pytest.approx(sk.average_precision_score(y, chance))
    assert metrics.scorer("f1")(model, X, labels) == pytest.approx(sk.f1_score(y, chance > 0.5))


def test_a_positive_label_among_renumbered_classes_is_not_followed():
    inner = metricfit.AUCClassifier(pos_label=0)
    model = metricfit.NoiseCorrectedClassifier(inner, noise_rates=(0, 0)).fit(X, NAMED)
    expected = sk.f1_score(NAMED, model.predict(X), pos_label="ok")
    assert metrics.scorer("f1")(model, X, NAMED) == pytest.approx(expected)
