import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import roc_auc_score

import metricfit
from metricfit._scoring.model import write_predictions
from tests.tables import auc_on, mixed

FAMILIES = ("linear", "additive", "kernel", "trees", "knn", "auto")
FRESH = mixed(4000, seed=1)


@pytest.fixture(scope="module")
def models():
    return {family: metricfit.fit(mixed(2500), target="y", model=family) for family in FAMILIES}


def test_richer_families_learn_what_a_linear_model_cannot(models):
    auc = {family: auc_on(model, FRESH) for family, model in models.items()}
    assert auc["linear"] > 0.7 and auc["knn"] > 0.7
    assert auc["additive"] > auc["linear"] + 0.01
    assert min(auc["kernel"], auc["trees"]) > auc["additive"] + 0.02
    assert auc["auto"] > max(auc["additive"], auc["trees"]) - 0.005
    assert auc["auto"] > auc["kernel"] - 0.01  # It does without training rows for a gain within noise.


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_model_scores_as_before(models, family, tmp_path):
    model = models[family]
    model.save(tmp_path / "m.mfit")
    loaded = metricfit.load(tmp_path / "m.mfit")
    np.testing.assert_array_equal(loaded.decision_function(FRESH), model.decision_function(FRESH))
    np.testing.assert_array_equal(loaded.predict_proba(FRESH), model.predict_proba(FRESH))
    assert loaded.summary == model.summary
    assert loaded.info()["holds_training_rows"] == ("knn" in model.summary["chosen"])


@pytest.mark.parametrize("family", FAMILIES)
def test_figures_and_probabilities_hold_on_fresh_rows(models, family):
    model = models[family]
    reported = model.summary["metrics"]["auc"]
    assert reported["low"] - 0.01 < auc_on(model, FRESH) < reported["high"] + 0.01
    chance = model.predict_proba(FRESH)[:, 1]
    for band in np.array_split(np.argsort(chance), 4):
        assert abs(chance[band].mean() - FRESH["y"].to_numpy()[band].mean()) < 0.06


@pytest.mark.parametrize("family", ["linear", "additive", "trees", "kernel", "knn"])
def test_contributions_and_base_add_up_to_the_score(models, family, tmp_path):
    write_predictions(models[family], FRESH[:200], tmp_path / "p.parquet", explain=99)
    out = pd.read_parquet(tmp_path / "p.parquet")
    terms = out.filter(like="contribution_").fillna(0)
    np.testing.assert_allclose(terms.sum(axis=1) + out["base"], out["score"], atol=1e-5)
    assert (np.diff(terms.abs().to_numpy()) <= 0).all()
    assert set(out["reason_1"]) <= {"a", "b", "c", "shop", "day"}


def test_auto_lists_every_family_that_holds_no_rows_with_its_score_and_time(models):
    candidates = {c["name"]: c for c in models["auto"].summary["candidates"]}
    assert {"linear logistic", "linear exact", "additive logistic", "kernel exact", "forest"} < set(
        candidates
    )
    assert not any("knn" in name for name in candidates)
    assert all(0.6 < c["value"] < 1 and c["seconds"] >= 0 for c in candidates.values())
    assert sum(c["weight"] for c in candidates.values()) == pytest.approx(1)


@pytest.mark.parametrize("family", ["linear", "trees", "kernel"])
def test_wide_sparse_rows(family):
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.3
    signal = sp.csr_matrix(rng.random((2000, 10)) < np.where(y, 0.4, 0.1)[:, None])
    X = sp.hstack([sp.random(2000, 50_000, 1e-4, random_state=rng), signal], format="csr")
    fitted = metricfit.MetricClassifier(model=family).fit(X[:1500], y[:1500])
    assert roc_auc_score(y[1500:], fitted.decision_function(X[1500:])) > 0.85


def test_metric_classifier_is_fit_with_the_threshold_folded_in(models):
    frame = mixed(2500)
    labels = np.where(frame["y"], "late", "prompt")
    fitted = metricfit.MetricClassifier(model="additive", pos_label="late").fit(
        frame.drop(columns="y"), labels
    )
    model, X = models["additive"], FRESH.drop(columns="y")
    np.testing.assert_allclose(-fitted.decision_function(X), model.decision_function(X) - model.threshold)
    np.testing.assert_array_equal(fitted.predict(X) == "late", model.predict(X) == 1)
    np.testing.assert_allclose(fitted.predict_proba(X), model.predict_proba(X)[:, ::-1])


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize("rare_column", [0, 2600])
def test_trees_find_a_rare_sparse_column_among_thousands_of_commoner_ones(rare_column, tmp_path):
    rng = np.random.default_rng(0)
    key = rng.random(4000) < 0.012
    X = sp.random(4000, 2601, 0.02, random_state=0, data_rvs=np.ones, format="lil")
    X[:, rare_column] = key[:, None]
    X, y = X.tocsr(), key | (rng.random(4000) < 0.005)
    model = metricfit.MetricClassifier(model="trees").fit(X[:3000], y[:3000]).model_
    scores = pickle.loads(pickle.dumps(model)).decision_function(X[3000:])
    assert roc_auc_score(key[3000:], scores) > 0.99
    write_predictions(model, X[3000:][key[3000:]], tmp_path / "p.parquet", explain=1)
    assert set(pd.read_parquet(tmp_path / "p.parquet")["reason_1"]) == {str(rare_column)}
