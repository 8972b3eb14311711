"""The scorer inside scikit-learn's tools."""

import pickle

import numpy as np
import pytest
import sklearn
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metricfit
from metricfit import metrics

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
