"""Checks that every public estimator inherits by being public."""

import pickle
from importlib import import_module

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_classifiers_train, parametrize_with_checks
from sklearn.utils.metaestimators import available_if

from metricfit import MetricClassifier, NoiseCorrectedClassifier, RobustKNNClassifier
from metricfit._estimators.linear import LinearClassifier
from metricfit.baselines import NHERDClassifier
from metricfit.consistency import SurrogateClassifier

# The deep forest runs with very few trees here.
pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

# Settings that keep hundreds of small fits quick. Other estimators run with their defaults.
ARGUMENTS = {
    "NoiseCorrectedClassifier": {"estimator": LogisticRegression(), "cv": 2},
    "MetricClassifier": {"model": "linear"},
    "CentredForestClassifier": {"n_estimators": 10},
    "DeepForestClassifier": {"n_estimators": 6, "max_levels": 2},
}
# The first of these settings that an estimator has is searched over.
GRIDS = {
    "alpha": [1e-3, 1.0],
    "C": [1e-3, 1e-2],
    "n_neighbors": [5, 15],
    "estimator__C": [0.1, 1.0],
    "metric": ["auc", "ap"],
    "bins": [2, 3],
    "depth": [3, 6],
    "leaf_size": [5, 15],
}


def public_estimators():
    for home in ("metricfit", "metricfit.baselines", "metricfit.consistency"):
        module = import_module(home)
        for name in module.__all__:
            found = getattr(module, name)
            if isinstance(found, type) and issubclass(found, BaseEstimator):
                yield found(**ARGUMENTS.get(name, {}))


ESTIMATORS = list(public_estimators())
# Settings that take another path through the code.
VARIANTS = [
    SurrogateClassifier("squared_hinge", strategy="one-vs-all"),
    NHERDClassifier(covariance="diagonal"),
    NoiseCorrectedClassifier(cv=2),
    NoiseCorrectedClassifier(LogisticRegression(), method="costs", cv=2),
    RobustKNNClassifier(3, published=True),
]


TUNED = [e for e in ESTIMATORS if isinstance(e, LinearClassifier | MetricClassifier)]


def expected_failures(estimator):
    if not isinstance(estimator, LinearClassifier | MetricClassifier):
        return {}
    by_rows = "folds, batches and calibration count rows, so a weight of 2 is not quite two rows"
    return {
        "check_classifiers_train": "the threshold follows the measure, so predict is not the likeliest class",
        "check_sample_weight_equivalence_on_dense_data": by_rows,
        "check_sample_weight_equivalence_on_sparse_data": by_rows,
    }


def rows(count=400):
    rng = np.random.default_rng(0)
    y = rng.random(count) < 0.4
    return rng.normal(size=(count, 4)) + 1.2 * y[:, None], np.where(y, "yes", "no")


def test_every_estimator_is_found():
    assert {"AUCClassifier", "OAMClassifier", "SurrogateClassifier"} <= {type(e).__name__ for e in ESTIMATORS}


@pytest.mark.expects("few-rows", "leak")
@pytest.mark.filterwarnings("ignore:The noise rates could not")
@parametrize_with_checks(ESTIMATORS + VARIANTS, expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", TUNED, ids=repr)
def test_the_training_check_passes_apart_from_probabilities(estimator, monkeypatch):
    """The expected failure must not hide the rest of that check."""
    monkeypatch.setattr(type(estimator), "predict_proba", available_if(lambda _: False)(lambda *_: None))
    check_classifiers_train(type(estimator).__name__, estimator)


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_pipeline_and_grid_search(estimator):
    X, y = rows()
    setting = next(name for name in GRIDS if name in estimator.get_params())
    pipeline = make_pipeline(StandardScaler(), estimator)
    grid = {f"{pipeline.steps[-1][0]}__{setting}": GRIDS[setting]}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2, error_score="raise").fit(X, y)
    assert search.best_score_ > 0.85
    assert set(search.predict(X)) == {"yes", "no"}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_model_repeats_owns_its_data_and_survives_pickling(estimator):
    X, y = rows()
    queries, state = X[:50].copy(), np.random.get_state()[1].copy()
    first, second = clone(estimator).fit(X, y), clone(estimator).fit(X, y)
    expected = first.predict(queries)
    X[:], y[:] = 0, "no"
    for model in (first, second, pickle.loads(pickle.dumps(first))):
        assert (model.predict(queries) == expected).all()
    assert (np.random.get_state()[1] == state).all()
