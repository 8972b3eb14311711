"""Scorecards and lists of rules, held against their own words, brute force and new rows."""

import re
from dataclasses import replace
from functools import cache
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import metricfit
from metricfit import metrics
from metricfit._cli import main
from metricfit._fit import cards
from metricfit._learners.cards.cuts import roundest
from metricfit._model.file import ModelFile
from tests.export.routes import ROUTES, agrees
from tests.tables import everything, found, gaussian

pytestmark = pytest.mark.expects("threshold-unmet", "few-rows")
KINDS = ("scorecard", "rules")
AGAINST_DEFAULT = cards._against_default


@pytest.fixture(autouse=True)
def without_the_default_model(monkeypatch):
    monkeypatch.setattr(cards, "_against_default", lambda *_: None)


def applicants(rows, seed=0):
    rng = np.random.default_rng(seed)
    age, ratio = rng.integers(18, 80, rows), rng.integers(1, 10, rows) / 10
    income = np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(8, 0.5, rows).round())
    home = rng.choice(["Own", "Rent", "With Family"], rows)
    risk = -4 + 2 * (age < 30) + 2 * np.isnan(income) + (home == "Rent") + 1.5 * (ratio >= 0.7)
    cells = {"age": age, "ratio": ratio, "income": income, "home": home, "idle": rng.normal(size=rows)}
    return pd.DataFrame(cells).assign(y=1 * (rng.logistic(size=rows) < risk))


def fit(frame, model="scorecard", **options):
    return metricfit.fit(frame, target="y", model=model, threads=1, **options)


@cache
def fitted(kind):
    return fit(applicants(3000), kind, metric="pauc@0.2", threshold="top=10%")


def meets(frame, words):
    """Read a condition as a person would."""
    if ", and " in words:
        return np.all([meets(frame, part) for part in words.split(", and ")], axis=0)
    name, test = words.split(" is ", 1)
    cells, blank = frame[name], frame[name].isna() & ("missing" in test)
    if side := re.match(r"(under|at least) (\S+)", test):
        return (cells < float(side[2]) if side[1] == "under" else cells >= float(side[2])) | blank
    return (cells.isin(re.findall('"(.*?)"', test)) | blank) ^ test.startswith("not ")


def by_hand(model, frame):
    points = [
        item["points"] * np.asarray(meets(frame, item["condition"])) for item in model.items.to_pylist()
    ]
    return (np.sum if model.summary["card"]["kind"] == "scorecard" else np.max)(points, axis=0)


@pytest.mark.expects("unseen-category")
@pytest.mark.parametrize("kind", KINDS)
def test_a_score_is_exactly_what_the_printed_card_gives(kind, tmp_path):
    fitted(kind).save(tmp_path / "m.mfit")
    model, new = metricfit.load(tmp_path / "m.mfit"), applicants(500, 1)
    new.loc[:9, "age"], new.loc[10:19, "home"], new.loc[20:29, "home"] = np.nan, "Boat", None
    expected = by_hand(model, new).tolist()
    assert model.decision_function(new).tolist() == expected and len(set(expected)) > 3
    assert [model.score_one(row).score for row in new[:40].to_dict("records")] == expected[:40]
    reasons = model.explain(new, top=5).to_pandas()
    assert (reasons.filter(like="contribution").sum(axis=1) + reasons["base"]).tolist() == pytest.approx(
        expected
    )


def test_it_finds_the_planted_conditions_and_no_others():
    items = fit(applicants(6000)).items.to_pylist()
    points = {item["condition"]: item["points"] for item in items}
    assert points.keys() == {
        "age is under 30",
        "income is missing",
        'home is "Rent"',
        "ratio is at least 0.7",
    }
    assert 5 >= points["age is under 30"] > points['home is "Rent"'] >= 1
    assert all(item["columns"] == item["condition"].split()[:1] for item in items)


def test_rules_find_a_combination_and_count_their_rows():
    frame = applicants(3000)
    inside = (frame["age"] >= 60) & (frame["home"] == "Own") & (frame["ratio"] < 0.5)
    frame["y"] = 1 * (np.random.default_rng(1).random(3000) < np.where(inside, 0.8, 0.05))
    (rule,) = fit(frame, "rules", max_items=1, metric="f1").items.to_pylist()
    assert (meets(frame, rule["condition"]) == inside).all() and rule["rows"] == inside.sum()
    assert rule["precision_low"] < 0.8 < rule["precision_high"] and abs(rule["precision"] - 0.8) < 0.06
    rules, scores = fitted("rules").items.to_pydict(), by_hand(fitted("rules"), applicants(3000))
    assert rules["rows"] == [(scores == points).sum() for points in rules["points"]]
    assert rules["precision"] == sorted(rules["precision"], reverse=True) and len(rules["rows"]) <= 5


@pytest.mark.parametrize("seed", range(3))
def test_it_reaches_the_optimum_of_brute_force(seed):
    rng = np.random.default_rng(seed)
    X = 1 * (rng.random((1500, 4)) < 0.4)
    y = rng.logistic(size=1500) < X @ rng.permutation([2.2, -1.5, 0.9, 0.5]) - 1.5
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    every = product(combinations(range(4), 3), product(range(-3, 4), repeat=3))
    best = max(metrics.auc(y, X[:, columns] @ points) for columns, points in every)
    assert roc_auc_score(y, fit(frame, max_items=3).decision_function(frame)) >= best - 1e-12


@pytest.mark.parametrize("kind", KINDS)
def test_the_measure_decides_between_a_broad_sign_and_a_sure_one(kind):
    rng = np.random.default_rng(0)
    broad, sure = rng.random(4000) < 0.4, rng.random(4000) < 0.02
    frame = pd.DataFrame(
        {"broad": broad, "sure": sure, "y": rng.random(4000) < 0.03 + 0.25 * broad + 0.6 * sure}
    )
    chosen = {
        m: fit(frame, kind, max_items=1, metric=m).items["columns"][0].as_py() for m in ("auc", "prec@2%")
    }
    assert chosen == {"auc": ["broad"], "prec@2%": ["sure"]}


@pytest.mark.parametrize(
    "metric", ["gini", "ks", "ap", "recall@fpr=0.05", "recall@precision=0.5", "lift@50", "prbep", "accuracy"]
)
def test_every_measure_gives_a_sound_card(metric):
    model, new = fit(applicants(1200), metric=metric, max_items=3, effort="quick"), applicants(2000, 1)
    assert len(model.items) <= 3 and roc_auc_score(new["y"], model.decision_function(new)) > 0.7


@pytest.mark.parametrize("kind", KINDS)
def test_the_forecast_is_true_of_the_saved_card(kind):
    model, new = fitted(kind), applicants(60_000, 1)
    scores, at = model.decision_function(new), model.summary["at_threshold"]
    flagged = scores > model.threshold
    assert at["flagged"]["low"] < flagged.mean() < at["flagged"]["high"]
    assert at["precision"]["low"] < new["y"][flagged].mean() < at["precision"]["high"]
    lines, misses = model.summary["card"]["totals"], 0
    for line in lines:
        risk = new["y"][(scores >= line["lowest"]) & (scores <= line["highest"])].mean()
        misses += not line["risk"]["low"] <= risk <= line["risk"]["high"]
        assert line["flagged"] == pytest.approx((scores >= line["lowest"]).mean(), abs=0.03)
    assert not any(candidate["dropped"] for candidate in model.summary["candidates"])
    assert misses <= 1 and sum(line["rows"] for line in lines) == 3000


def test_the_luck_of_a_search_on_noise_is_taken_out(monkeypatch):
    monkeypatch.setattr("metricfit._learners.cards.search._LEEWAY", 2.5)
    frames = [gaussian(400, seed, gap=0) for seed in range(4)]
    models = [fit(frame, max_items=4) for frame in frames]
    assert np.mean([roc_auc_score(f["y"], m.decision_function(f)) for f, m in zip(frames, models)]) > 0.62
    assert abs(np.mean([model.summary["metrics"]["auc"]["value"] for model in models]) - 0.5) < 0.05


@pytest.mark.expects("column-drift", "alert-rate")
@pytest.mark.parametrize("kind", KINDS)
def test_monotone_holds_against_the_data(kind):
    model = fit(applicants(1500), kind, monotone={"age": "up", "ratio": "up"})
    rows = applicants(200, 1)
    for name, values in (("age", range(10, 90, 4)), ("ratio", np.arange(11) / 10)):
        steps = np.diff([model.decision_function(rows.assign(**{name: value})) for value in values], axis=0)
        assert steps.min() >= 0 and (name == "age" or steps.max() > 0)


def test_weights_decide_the_card():
    rng = np.random.default_rng(0)
    a, b, heavy = rng.random((3, 3000)) < [[0.5], [0.5], [0.2]]
    frame = pd.DataFrame({"a": a, "b": b, "y": rng.random(3000) < 0.1 + 0.5 * np.where(heavy, b, a)})
    assert fit(frame, max_items=1).items["columns"].to_pylist() == [["a"]]
    weighted = fit(frame.assign(w=1 + 50 * heavy), max_items=1, weight="w")
    assert weighted.items["condition"].to_pylist() == ["b is yes"]


def test_with_wrong_labels_the_risks_are_of_the_true_ones():
    frame = applicants(6000)
    missed = frame.assign(y=frame["y"] * (np.random.default_rng(1).random(6000) < 0.6))
    model = fit(missed, max_items=2, noise="0.4,0")
    scores = model.decision_function(frame)
    for line in model.summary["card"]["totals"]:
        true = frame["y"][(scores >= line["lowest"]) & (scores <= line["highest"])].mean()
        assert line["risk"]["low"] < true < line["risk"]["high"]


def test_no_condition_is_true_of_one_person_alone():
    frame = applicants(2000).assign(person=np.arange(2000) // 20)
    frame.loc[frame["person"] == 3, ["home", "y"]] = "Castle", 1
    frame.loc[100:107, ["home", "y"]] = "Tent", 1
    for kind in KINDS:
        for words in fit(frame, kind, group="person", max_items=5).items["condition"].to_pylist():
            assert "Castle" not in words and "Tent" not in words
            assert frame["person"][meets(frame, words)].nunique() >= 5


@pytest.mark.parametrize(
    "options",
    [{"time": "day"}, {"memory": "10kB"}, {"validation": applicants(3000, 2).assign(day=0)}],
    ids=["backtest", "past memory", "validation"],
)
def test_other_ways_of_holding_out_promise_what_the_card_does(options):
    frame = applicants(20_000 if "memory" in options else 3000)
    model = fit(frame.assign(day=frame.index // 100), max_items=4, threshold="top=10%", **options)
    new = applicants(30_000, 1).assign(day=0)
    scores, summary = model.decision_function(new), model.summary
    assert (scores == by_hand(model, new)).all()
    assert summary["at_threshold"]["flagged"]["value"] == pytest.approx(
        (scores > model.threshold).mean(), abs=0.015
    )
    assert (
        summary["metrics"]["auc"]["low"] < roc_auc_score(new["y"], scores) < summary["metrics"]["auc"]["high"]
    )
    assert sum(line["rows"] for line in summary["card"]["totals"]) == pytest.approx(len(frame), rel=0.05)


@cache
def of_everything(kind):
    frame = everything(2500).rename(columns={"member": "Score"})
    return fit(frame, kind, max_items=14 if kind == "scorecard" else 4, effort="quick")


@pytest.mark.expects("unseen-category")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_export_gives_the_points(kind, route, tmp_path):
    agrees(of_everything(kind), route, everything(300, 1).rename(columns={"member": "Score"}), tmp_path)


def test_the_query_reads_as_the_card_does(tmp_path):
    model = fitted("scorecard")
    written = model.export(tmp_path / "m.sql", table="card", check=applicants(300, 1))
    query = (tmp_path / "m.sql").read_text()
    points = {item["condition"]: item["points"] for item in model.items.to_pylist()}
    assert f'CASE WHEN "ratio" >= 0.7 THEN {points["ratio is at least 0.7"]} ELSE 0 END' in query
    assert query.count("\n") < 50 and "idle" not in query and "idle" not in written["inputs"]


@pytest.mark.expects("near-chance")
@pytest.mark.parametrize("kind", KINDS)
def test_with_nothing_to_learn_the_card_is_empty_and_works(kind, tmp_path):
    frame = pd.DataFrame({"x": np.arange(400) % 2, "y": np.arange(400) // 2 % 2})
    model = fit(frame, kind)
    assert len(model.items) == 0 and not model.decision_function(frame).any()
    assert model.explain(frame)["reason_1"].null_count == 400
    for route in ("onnx", "sqlite"):
        agrees(model, route, frame, tmp_path)


def test_a_card_ranks_by_expected_amount(tmp_path):
    frame = applicants(2000).assign(loan=np.random.default_rng(0).lognormal(5, 1, 2000).round())
    model = fit(frame, metric="amount@5%", amount="loan", max_items=3)
    assert model.decision_function(frame) == pytest.approx(model.predict_proba(frame)[:, 1] * frame["loan"])
    assert model.summary["card"]["by_amount"]
    agrees(model, "sqlite", frame[:200], tmp_path)


def test_adjust_evaluate_and_monitor_follow_the_card():
    model, new = fitted("scorecard"), applicants(4000, 1)
    assert model.evaluate(new)["status"] == model.monitor(new)["status"] == "ok"
    line = model.summary["card"]["totals"][1]
    moved = model.adjust(threshold=line["lowest"] - 0.5).summary
    assert moved["at_threshold"]["flagged"]["value"] == pytest.approx(line["flagged"])
    rarer = new[(new["y"] == 0) | (new.index % 2 == 0)]
    before, after = (m.summary["card"]["totals"] for m in (model, model.adjust(rarer, recalibrate=True)))
    assert after[-1]["risk"]["value"] < 0.8 * before[-1]["risk"]["value"]


def test_fit_prints_the_card_and_what_it_gives_up(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cards, "_against_default", AGAINST_DEFAULT)
    monkeypatch.chdir(tmp_path)
    gaussian(1500, gap=1).to_csv("past.csv", index=False)
    asked = ["--model", "scorecard", "--max-items", "1", "--effort", "quick", "--report", "r.html"]
    assert main(["fit", "past.csv", "--target", "y", "-o", "m.mfit", *asked]) == 0
    model, new, printed = metricfit.load("m.mfit"), gaussian(20_000, 1, gap=1), capsys.readouterr().out
    default, (words,) = model.summary["card"]["default"], model.items["condition"].to_pylist()
    for text in (words, "Risk", f"gives up {default['lead']['value']:.3f}"):
        assert text in printed and text in (tmp_path / "r.html").read_text("utf-8")
    best = roc_auc_score(new["y"], new.drop(columns="y") @ np.linspace(1.5, 0.2, 5))
    lead = best - roc_auc_score(new["y"], model.decision_function(new))
    assert default["lead"]["low"] > 0.1 and default["lead"]["value"] == pytest.approx(lead, abs=0.05)


def test_the_estimator_takes_max_items_and_text_is_left_out():
    frame = everything(800, text=True)
    model = (
        metricfit.MetricClassifier(model="rules", max_items=2).fit(frame.drop(columns="y"), frame["y"]).model_
    )
    assert len(model.items) <= 2 and found(model, "card-text")[0]["columns"] == ["remark"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "auto", "max_items": 3}, "--max-items needs --model scorecard or --model rules"),
        ({"max_items": 0}, "--max-items must be a whole number of 1 or more"),
        ({"max_items": 21}, "--max-items can be 20 at most"),
        ({"solver": "exact"}, "does not apply to --model scorecard"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(metricfit.InputError, match=message):
        fit(applicants(100), **options)


@pytest.mark.parametrize(
    "damage", [{"slot": 99}, {"test": "code", "slot": 0, "values": (99,)}, {"test": "<", "values": ()}]
)
def test_a_damaged_condition_is_refused(damage, tmp_path):
    file = ModelFile.from_bytes(fitted("scorecard")._file.to_bytes())
    conditions = file.predictor.blend.parts[0].items[0].conditions
    conditions[0] = replace(conditions[0], **damage)
    file.write(tmp_path / "m.mfit")
    with pytest.raises(metricfit.InputError, match="not a whole"):
        metricfit.load(tmp_path / "m.mfit")


@pytest.mark.parametrize(
    ("low", "high", "cut"),
    [(27, 33, 30), (-3, 2, 0), (0.61, 0.72, 0.7), (1210, 1290, 1250), (-8, -4, -5), (0, 1, 1)],
)
def test_a_cut_is_the_roundest_number_of_its_stretch(low, high, cut):
    assert roundest(low, high) == cut
