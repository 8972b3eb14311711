"""The manual's recipe for a family: one file, and one entry in the list."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit._cli import main
from metricfit._learners import registry
from metricfit._learners.scorer import Scorer
from tests.families.toy_family import PeakFamily, PeakScorer
from tests.tables import linear, noted, piped

pytestmark = pytest.mark.expects("leak")


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "FAMILIES", [*registry.FAMILIES, PeakFamily()])


def peaked(rows, seed=0):
    """The positives lie in a narrow band of the second column."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    return pd.DataFrame({"a": a, "b": b, "y": (np.abs(b - 0.2) < 0.3).astype(int)})


def test_fit_saves_it_and_predict_loads_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    peaked(1000).to_csv("past.csv", index=False)
    peaked(500, 1).to_csv("new.csv", index=False)
    assert (
        main(["fit", "past.csv", "--target", "y", "--model", "peak", "-o", "m.mfit", "--report", "r.html"])
        == 0
    )
    assert main(["predict", "m.mfit", "new.csv", "-o", "scored.csv"]) == 0
    assert (pd.read_csv("scored.csv")["prediction"] == peaked(500, 1)["y"]).mean() > 0.97
    assert metricfit.load("m.mfit").info()["parts"] == ["distance from a peak"]


def test_one_row_and_every_export_give_the_scores_of_a_batch(tmp_path):
    linear(peaked(1000), model="peak", portable=True, output=tmp_path / "m.mfit")
    model, new = metricfit.load(tmp_path / "m.mfit"), peaked(100, 1)
    new.loc[0, "b"] = np.nan
    scores = [model.score_one(row).score for row in new.to_dict("records")]
    assert scores == pytest.approx(model.decision_function(new))
    for name, dialect in (("m.onnx", None), ("m.sql", "duckdb"), ("m.sql", "sqlite")):
        assert model.export(tmp_path / name, dialect=dialect, check=new)["checked_rows"] == 100


@pytest.mark.expects("few-rows")
def test_without_a_graph_its_export_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(PeakScorer, "to_graph", Scorer.to_graph)
    with pytest.raises(metricfit.InputError, match="No export carries this part of the model: the distance"):
        linear(peaked(300), model="peak").export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.expects("few-rows")
def test_loading_turns_to_the_registry_only_for_a_kind_that_is_not_built_in(tmp_path):
    linear(peaked(300), model="peak", output=tmp_path / "m.mfit")
    built_in = Path(__file__).parents[1] / "fixtures" / "format-2" / "linear.mfit"
    script = f"""
import sys, metricfit
metricfit.load({str(built_in)!r})
assert not {{"metricfit._learners.registry", "metricfit._learners.family"}} & set(sys.modules)
try:
    metricfit.load({str(tmp_path / "m.mfit")!r})
except metricfit.InputError as error:
    print("metricfit._learners.registry" in sys.modules, error)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.startswith("True") and "'peak' is missing" in output


def test_auto_blends_it_with_the_others():
    candidates = metricfit.fit(peaked(600), target="y").summary["candidates"]
    assert candidates[-1]["name"] == "peak" and candidates[-1]["weight"] > 0 and len(candidates) > 5


def test_its_scan_reaches_the_rows_that_the_sample_dropped():
    frame = peaked(30_000)
    twice, once = (linear(data, model="peak", memory="10kB") for data in (frame, piped(frame)))
    assert twice.summary["passes"] == 2 and noted(twice, f"all {frame['y'].sum():,} positives")
    assert once.summary["passes"] == 1 and noted(once, "trained on a sample")


@pytest.mark.expects("noise-unproven", "noise-upper-bound")
def test_audit_scores_rows_with_it(monkeypatch):
    without_trees = [family for family in registry.FAMILIES if family.name != "trees"]
    monkeypatch.setattr(registry, "FAMILIES", without_trees)  # A linear model cannot find a band.
    frame = peaked(2000)
    frame.loc[:19, "y"] = 1 - frame.loc[:19, "y"]
    found = metricfit.audit(frame, target="y")
    assert found.summary["metrics"]["auc"]["value"] > 0.95
    assert sum(suspect["row"] <= 20 for suspect in found.suspects) >= 15
