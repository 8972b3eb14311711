"""The forest of deep trees, and the kernel's landmarks: as good as a peer, and without a training row."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier

import metricfit
from metricfit.metrics import auc


@cache
def table(rows=6_000):
    """A chequered label, with a category, gaps, and some wrong labels."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((rows, 3)), columns=["a", "b", "c"]).assign(
        kind=rng.choice(list("pqr"), rows)
    )
    y = ((frame["a"] * 4 // 1 + frame["b"] * 3 // 1) % 2 == 1) | (frame["kind"] == "q")
    frame.loc[::20, "b"] = np.nan
    return frame.assign(y=y ^ (rng.random(rows) < 0.15))


@cache
def forest():
    return metricfit.fit(table()[:3_000], target="y", model="forest")


def test_it_ranks_as_scikit_learns_does():
    X, y = pd.get_dummies(table().drop(columns="y")).fillna(-1), table()["y"]
    peer = ExtraTreesClassifier(64, min_samples_leaf=3, random_state=0).fit(X[:3_000], y[:3_000])
    ours = auc(y[3_000:], forest().decision_function(table()[3_000:]))
    assert ours > auc(y[3_000:], peer.predict_proba(X[3_000:])[:, 1]) - 0.01


def test_its_trees_are_deep_and_no_leaf_is_one_rows(tmp_path):
    forest().save(tmp_path / "m.mfit")
    model, later = metricfit.load(tmp_path / "m.mfit"), table()[3_000:3_100]
    (part,) = model._file.predictor.blend.parts
    assert part.forest.trees.sizes.min() > 256 and part.forest.trees.counts.min() >= 3
    assert not model.info()["personal_data"]
    scores, reasons = forest().decision_function(later), model.explain(later, top=4).to_pandas()
    np.testing.assert_allclose([model.score_one(row).score for row in later.to_dict("records")], scores)
    np.testing.assert_allclose(
        reasons.filter(like="contribution").sum(axis=1) + reasons["base"], scores, atol=1e-6
    )
    assert model.export(tmp_path / "m.onnx", check=later)["checked_rows"] == 100


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize("positives", [3, 30])
def test_no_landmark_is_a_training_row(positives):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4))).assign(y=np.arange(300) < positives)
    model = metricfit.fit(frame, target="y", model="kernel", solver="exact")
    predictor = model._file.predictor
    basis = predictor.blend.parts[0].basis
    rows = basis.design.scaling(predictor.encoding.centred(frame.drop(columns="y").to_numpy()))
    gaps = np.linalg.norm(basis.landmarks.points[:, None] - rows, axis=2)
    assert gaps.min() > 0.01 and len(gaps) <= len(frame) / 2 and not model.info()["holds_training_rows"]
