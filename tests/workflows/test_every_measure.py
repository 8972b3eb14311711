"""Every measure goes through every command, the report, the scorer and the boosting objective."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from markupsafe import escape
from sklearn.linear_model import LogisticRegression

import metricfit
from metricfit import boosting, metrics
from metricfit._cli import main
from metricfit._options import MEASURES
from metricfit._report.sentences import meaning
from metricfit.metrics import _definitions
from metricfit.metrics._definitions import DEFINITIONS
from metricfit.metrics._measure import parse_measure
from tests.tables import gaussian, mixed
from tests.test_docs import DOCS, blocks


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("measures") / "t.csv"
    gaussian(1200, gap=1.0).to_csv(path.with_name("train.csv"), index=False)
    gaussian(1200, 1, gap=1.0).to_csv(path, index=False)
    return path


def take_through_everything(text, table, folder, capsys):
    def run(*words):
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    measure, frame, model = parse_measure(text), pd.read_csv(table), folder / "m.mfit"
    key, pages = measure.key, [folder / f"{name}.html" for name in ("fit", "evaluate")]
    common = "--target", "y", "--metric", text, "--noise", "0.05,0"
    fitted = run(
        "fit", table.with_name("train.csv"), *common, "--model", "linear", "-o", model, "--report", pages[0]
    )
    assert fitted["metric"] == key and run("info", model)["summary"]["metrics"] == fitted["metrics"]
    assert run("predict", model, table, "-o", folder / "p.csv")["flagged"] > 0
    measured = run("evaluate", model, table, "--noise", "0.05,0", "--report", pages[1])
    scores = pd.read_csv(folder / "p.csv", float_precision="round_trip")["score"]
    frame.assign(s=scores).to_csv(folder / "s.csv", index=False)
    by_column = run(
        "evaluate", folder / "s.csv", "--scores", "s", *common, "--threshold", fitted["threshold"]
    )
    exact = metrics.interval(text, frame["y"], scores, threshold=fitted["threshold"]).value
    assert measured["metrics"][key]["value"] == pytest.approx(exact) == by_column["metrics"][key]["value"]
    for result in (fitted, measured):
        for found in (result["metrics"][key], result["corrected"][key]):
            assert found["low"] <= found["value"] <= found["high"] and found["low"] < found["high"]
    trained = pd.read_csv(table.with_name("train.csv"))
    own_scores = metricfit.load(model).decision_function(trained)
    on_training = metrics.interval(text, trained["y"], own_scores, threshold=fitted["threshold"]).value
    assert fitted["metrics"][key]["low"] <= on_training <= fitted["metrics"][key]["high"]
    assert all(str(escape(meaning(measure))) in page.read_text("utf-8") for page in pages)
    assert main(["info", str(model)]) == 0 and key in capsys.readouterr().out

    X, y = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()
    estimator = LogisticRegression().fit(X, y)
    expected = metrics.interval(text, y, estimator.decision_function(X), threshold=0).value
    assert metrics.scorer(text)(estimator, X, y) == pytest.approx(expected)
    gradient, hessian = boosting.objective(text)(y, np.zeros(len(y)))
    assert (gradient[y == 1] < 0).all() and (hessian >= 0).all()
    assert boosting.eval_metric(text, threshold=0)(y, estimator.decision_function(X)) == pytest.approx(
        expected
    )


def test_every_measure_has_an_example():
    assert {parse_measure(text).kind for text in MEASURES.split(", ")} == set(DEFINITIONS)


@pytest.mark.parametrize(
    "text", [text for text in MEASURES.split(", ") if not parse_measure(text).definition.by_amount]
)
def test_every_measure(text, table, tmp_path, capsys):
    take_through_everything(text, table, tmp_path, capsys)
    for command in ("fit", "evaluate"):
        assert main([command, "--help"]) == 0
        assert text in re.split(r"[,\s]+|\.\s", capsys.readouterr().out)


def test_the_manuals_recipe_adds_a_measure(table, tmp_path, capsys, monkeypatch):
    (recipe,) = blocks(DOCS / "architecture.md", "py")
    added = eval(recipe.strip(), vars(_definitions))
    monkeypatch.setitem(DEFINITIONS, added.kind, added)
    take_through_everything("capture@10%", table, tmp_path, capsys)


@pytest.mark.parametrize(("text", "alike"), [("gini", "auc"), ("lift@5%", "prec@5%")])
def test_measures_that_order_models_alike_train_the_same_model(text, alike):
    one, other = (metricfit.fit(mixed(600), target="y", metric=m) for m in (text, alike))
    np.testing.assert_array_equal(
        one.decision_function(mixed(100, 1)), other.decision_function(mixed(100, 1))
    )
