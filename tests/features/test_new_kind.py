"""The recipe for a kind of column: one file, and one entry in the list."""

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit._features import encoding
from tests.export.routes import small
from tests.features.toy_column import AngleColumns
from tests.tables import auc_on, linear

BUILT_IN = encoding.KINDS


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(encoding, "KINDS", [*BUILT_IN, AngleColumns])


def winds(rows, seed=0):
    """Positives come with a north wind, however many turns the vane has made."""
    rng = np.random.default_rng(seed)
    degrees, speed = rng.uniform(-1000, 1000, rows), rng.normal(size=rows)
    y = rng.logistic(size=rows) < 5 * np.cos(np.radians(degrees)) + speed
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D")
    frame = pd.DataFrame(
        {
            "wind_degrees": np.where(rng.random(rows) < 0.03, np.nan, degrees),
            "speed": speed,
            "site": rng.choice(["bay", "hill"], rows),
            "start": start,
            "end": start + pd.to_timedelta(rng.integers(9, size=rows), "D"),
        }
    )
    return frame.assign(y=1 * y)


@pytest.mark.parametrize("family", ["additive", "trees"])
def test_a_saved_model_gives_the_same_scores_in_every_form(family, tmp_path):
    small(winds(1500), family, output=tmp_path / "m.mfit", report=tmp_path / "r.html")
    model, new = metricfit.load(tmp_path / "m.mfit"), winds(200, 1)
    assert auc_on(model, new) > 0.9
    scores = [model._warm.one(row).score for row in new.to_dict("records")]
    assert scores == pytest.approx(model.decision_function(new), abs=1e-5)
    assert model.score_one(new.to_dict("records")[0]).score == scores[0]
    for name, dialect in (("m.onnx", None), ("m.sql", "duckdb"), ("m.sql", "sqlite")):
        assert model.export(tmp_path / name, dialect=dialect, check=new)["checked_rows"] == 200


@pytest.mark.expects("alert-rate", "column-drift", "score-drift")
def test_it_is_described_explained_and_watched_by_its_name(tmp_path):
    model, new = linear(winds(1500), model="additive", report=tmp_path / "r.html"), winds(1000, 1)
    info = model.info()
    assert info["columns"]["angles"] == ["wind_degrees"] and info["columns"]["numbers"] == ["speed"]
    assert info["reading"][0] == {
        "column": "wind_degrees",
        "kind": "angle",
        "rule": "It becomes its sine and cosine.",
    }
    assert "wind_degrees: cosine" in (tmp_path / "r.html").read_text("utf-8")
    assert next(iter(model.importance)) == "wind_degrees"
    assert model.explain(new).to_pandas()["reason_1"].mode()[0] == "wind_degrees"
    assert model.monitor(new.assign(wind_degrees=new["speed"]))["drift"][0]["column"] == "wind_degrees"


def test_a_file_keeps_the_kinds_that_it_was_trained_with(tmp_path, monkeypatch):
    linear(winds(300), output=tmp_path / "angles.mfit")
    with monkeypatch.context() as plain:
        plain.setattr(encoding, "KINDS", BUILT_IN)
        linear(winds(300), output=tmp_path / "plain.mfit")
        with pytest.raises(metricfit.InputError, match="unknown kind 'angles'"):
            metricfit.load(tmp_path / "angles.mfit")
    assert "angles" not in metricfit.load(tmp_path / "plain.mfit").info()["columns"]
