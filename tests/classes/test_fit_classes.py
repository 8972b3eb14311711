"""Training on many classes or labels: what is taken for classes, the decision, and a forecast that holds."""

import json
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import metricfit
from metricfit import InputError, MetricClassifier
from metricfit._cli import main
from metricfit._data.sample import LabelledRows
from metricfit._forecast.classes import ClassRows, class_figures
from metricfit.metrics import ranking_loss
from metricfit.metrics._classes import Goal
from tests.classes.tables import KINDS, codes, linear, payments, tagged

pytestmark = pytest.mark.expects("few-rows")
ROWS, LATER = payments(2000), payments(10_000, 1)


def holds(figure, value, slack=0.01):
    return figure["low"] - slack <= value <= figure["high"] + slack


def recalls(y, predicted):
    return sk.recall_score(y, predicted, average=None)


MEASURES = {
    "macro-f1": lambda y, p: sk.f1_score(y, p, average="macro"),
    "balanced-accuracy": sk.balanced_accuracy_score,
    "g-mean": lambda y, p: np.exp(np.log(recalls(y, p)).mean()),
    "accuracy": sk.accuracy_score,
}


def test_each_measure_gets_its_best_decision_and_a_true_forecast():
    models = {key: linear(ROWS, metric=key) for key in MEASURES}
    predicted = {key: model.predict(LATER) for key, model in models.items()}
    for key, measure in MEASURES.items():
        values = {other: measure(LATER["kind"], each) for other, each in predicted.items()}
        assert values[key] > max(values.values()) - 0.005
        assert holds(models[key].summary["metrics"][key], values[key])
    assert (
        recalls(LATER["kind"], predicted["g-mean"]).min()
        > recalls(LATER["kind"], predicted["accuracy"]).min() + 0.2
    )


def test_the_default_learns_every_class_with_true_probabilities(short_trees):
    model = metricfit.fit(ROWS, target="kind")
    summary, probabilities = model.summary, model.predict_proba(LATER)
    assert model.classes == sorted(KINDS) and summary["metric"] == "macro-f1" and summary["passes"] == 1
    assert {name: each["rows"] for name, each in summary["classes"].items()} == dict(
        ROWS["kind"].value_counts()
    )
    assert np.sum(summary["confusion"], axis=1).tolist() == [(ROWS["kind"] == k).sum() for k in model.classes]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    y = LATER["kind"].to_numpy()[:, None] == np.array(model.classes)
    for low in (0.0, 0.1, 0.4, 0.7):
        band = (probabilities > low) & (probabilities <= low + 0.3)
        assert y[band].mean() == pytest.approx(probabilities[band].mean(), abs=0.03)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(LATER), probabilities)


def test_costs_give_the_cheapest_prediction_from_a_file_a_frame_or_a_mapping(tmp_path):
    costs = pd.DataFrame(1.0 - np.eye(4), KINDS, KINDS).mul([1, 3, 10, 30], axis=0)
    costs.to_csv(path := tmp_path / "costs.csv")
    for given in (path, costs, costs.to_dict("index")):
        model = linear(ROWS, costs=given)
        matrix = costs.loc[model.classes, model.classes].to_numpy()
        predicted = model.predict(LATER)
        assert (
            predicted == np.array(model.classes)[(model.predict_proba(LATER) @ matrix).argmin(axis=1)]
        ).all()
    paid = (sk.confusion_matrix(LATER["kind"], predicted) * matrix).sum() / len(LATER)
    assert model.summary["metric"] == "cost" and holds(model.summary["metrics"]["cost"], paid)
    assert model.evaluate(LATER)["metrics"]["cost"]["value"] == pytest.approx(paid)
    for wrong, message in (
        (costs.drop(columns="wire"), 'no cost of predicting "wire" for "card"'),
        (costs.astype(object).replace(30.0, "much"), 'for "it\'s" is "much"'),
        (costs * 0, "decide nothing"),
        ([[0, 1], [1, 0]], "no table of costs"),
    ):
        with pytest.raises(InputError, match=message):
            linear(ROWS, costs=wrong)


def test_each_measure_of_labels_gets_its_best_decision():
    rows, later = tagged(2000), tagged(5000, 1)
    Y = later.filter(like="tag_").to_numpy()
    measures = {
        "macro-f1": lambda model: sk.f1_score(Y, model.predict(later), average="macro"),
        "micro-f1": lambda model: sk.f1_score(Y, model.predict(later), average="micro"),
        "hamming": lambda model: -sk.hamming_loss(Y, model.predict(later)),
        "ranking-loss": lambda model: -ranking_loss(Y, model.decision_function(later)),
    }
    models = {key: linear(rows, targets=["tag_*"], metric=key) for key in measures}
    for key, measure in measures.items():
        value = measure(models[key])
        assert value > max(map(measure, models.values())) - 0.005
        assert holds(models[key].summary["metrics"][key], abs(value))
        assert models[key].evaluate(later)["metrics"][key]["value"] == pytest.approx(abs(value))
    by_peer = sk.label_ranking_loss(Y[:300], models["hamming"].predict_proba(later[:300]))
    assert models["hamming"].evaluate(later[:300])["metrics"]["ranking-loss"]["value"] == pytest.approx(
        by_peer
    )
    assert models["hamming"].classes == ["tag_a", "tag_b", "tag_c"]
    assert (models["hamming"].predict(later) == (models["hamming"].predict_proba(later) > 0.5)).all()


def test_the_ranking_loss_orders_labels_by_their_pairs_and_not_by_their_chances():
    sets = np.array([[1, 0, 0, 0, 0, 0], [0, 1, 1, 1, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, 0, 0, 0, 1]])
    rng = np.random.default_rng(0)
    Y = sets[rng.choice(4, 4000, p=[0.36, 0.5, 0.07, 0.07])]
    rows = pd.DataFrame(Y).add_prefix("tag_").assign(x=rng.normal(size=4000))
    best = min(
        product(range(3), repeat=2),
        key=lambda pair: ranking_loss(Y, np.tile([pair[0], *[pair[1]] * 3, -1, -2], (4000, 1))),
    )
    first, second = linear(rows, targets="tag_*", metric="ranking-loss").decision_function(rows[:40]).T[:2]
    assert best[0] > best[1] and (first > second).all() and Y[:, 0].mean() < Y[:, 1].mean()


@pytest.mark.parametrize("grouped", [False, True])
def test_intervals_hold_with_a_class_of_thirty_rows(grouped):
    shares, right, copies = np.array([0.85, 0.12, 0.03]), np.array([0.9, 0.8, 0.92]), 4 if grouped else 1
    confusion = shares[:, None] * np.where(np.eye(3), right[:, None], (1 - right[:, None]) / 2)
    f1 = 2 * confusion.diagonal() / (shares + confusion.sum(axis=0))
    truth = {"macro-f1": f1.mean(), "balanced-accuracy": right.mean(), "g-mean": right.prod() ** (1 / 3)}
    rng, held = np.random.default_rng(0), []
    for seed in range(60):
        y, predicted = (
            np.eye(3, dtype=bool)[side].repeat(copies, axis=0)
            for side in np.divmod(rng.choice(9, 1000, p=confusion.ravel()), 3)
        )
        group = rng.integers(2**62, size=1000).astype(np.uint64).repeat(copies)
        rows = ClassRows.of(LabelledRows.of_labels(y[:, 0], None, group), y, predicted * 1.0, predicted)
        figures = class_figures(rows, "abc", Goal("macro-f1", True), seed)
        held.append([holds(figures["metrics"][key], value, 0) for key, value in truth.items()])
        held[-1].append(holds(figures["classes"]["c"]["at_threshold"]["recall"], right[2], 0))
        assert figures["metrics"]["balanced-accuracy"]["low"] > 0.7
    assert np.mean(held, axis=0).min() >= 0.9


def test_copies_of_a_rare_class_stay_together():
    rows = payments(1500).assign(kind=lambda frame: np.random.default_rng(1).permutation(frame["kind"]))
    rows = pd.concat([rows, *[rows[rows["kind"] == "it's"]] * 5], ignore_index=True)
    summary = metricfit.fit(rows, target="kind", effort="quick").summary
    assert summary["held_out"]["together"] == ["(identical rows)"]
    assert summary["classes"]["it's"]["metrics"]["auc"]["low"] < 0.55


def test_people_are_kept_together_and_out_of_the_file(tmp_path):
    rows = payments(400).sample(2000, replace=True, random_state=0)
    rows = rows.assign(
        email=[f"person{n}@example.org" for n in rows.index], a=rows["a"] + np.arange(2000) % 7
    )
    model = linear(rows, output=tmp_path / "m.mfit", report=tmp_path / "m.html")
    assert "email" in model.summary["held_out"]["together"]
    assert all(b"example.org" not in (tmp_path / name).read_bytes() for name in ("m.mfit", "m.html"))


@pytest.mark.expects("few-windows")
def test_a_change_in_one_class_brings_a_backtest():
    rows = payments(4000).assign(day=pd.date_range("2024-01-01", periods=4000, freq="h"))
    assert not linear(rows).summary["backtest"]
    rows.loc[(rows.index > 2000) & (rows["kind"] == "wire"), "b"] -= 2
    backtested, shuffled = linear(rows).summary, linear(rows, shuffled=True).summary
    assert "backtest" in backtested["held_out"]["method"] and len(backtested["backtest"]) >= 3
    assert (
        backtested["classes"]["wire"]["metrics"]["auc"]["value"]
        < shuffled["classes"]["wire"]["metrics"]["auc"]["low"]
    )
    rows.loc[(rows.index > 500) & (rows["kind"] == "it's"), "kind"] = "none"
    assert "few-windows" in codes(linear(rows).summary)
    with pytest.raises(InputError, match="every class needs rows before some time"):
        linear(rows, time="day")


def test_past_memory_a_rare_class_is_kept_whole_and_the_order_of_files_does_not_matter(tmp_path):
    rows = payments(40_000, shares=(0.9, 0.06, 0.038, 0.002))
    model = linear(rows, memory="200KB", metric="balanced-accuracy")
    summary, counts = model.summary, rows["kind"].value_counts()
    assert summary["held_out"]["rows"] < 6000 and summary["held_out"]["classes"]["it's"] == counts["it's"]
    assert np.sum(summary["confusion"], axis=1) == pytest.approx(counts[model.classes].to_numpy(), rel=0.1)
    assert model.predict_proba(rows).mean(axis=0) == pytest.approx(
        counts[model.classes].to_numpy() / 40_000, rel=0.2
    )
    for n in range(2):
        rows[n * 20_000 : (n + 1) * 20_000].to_parquet(tmp_path / f"{n}.parquet")
        resumed = linear(tmp_path / f"{n}.parquet", memory="200KB", state=tmp_path / "state")
    np.testing.assert_allclose(resumed.predict_proba(rows[:30]), model.predict_proba(rows[:30]), atol=1e-6)


@pytest.mark.parametrize("names", [[0, 1, 2, 3], list(KINDS)])
def test_classes_that_come_after_the_first_rows_are_learned(tmp_path, names):
    rows = payments(16_000).assign(kind=lambda frame: frame["kind"].map(dict(zip(KINDS, names))))
    pd.concat(rows[rows["kind"] == name] for name in names).to_csv(
        path := tmp_path / "sorted.csv", index=False
    )
    assert linear(path, effort="quick").classes == sorted(names)


def test_validation_rows_give_the_figures():
    summary, model = (model := linear(ROWS, validation=LATER[:3000])).summary, model
    assert summary["held_out"]["rows"] == 3000
    delivered = sk.f1_score(LATER["kind"][:3000], model.predict(LATER[:3000]), average="macro")
    assert summary["metrics"]["macro-f1"]["value"] == pytest.approx(delivered, abs=0.02)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (["typo", *ROWS["kind"][1:]], {}, r'too few of "typo" \(1\).*--missing "kind=typo"'),
        (ROWS["a"].round(2), {}, "looks like a quantity"),
        (np.arange(2000) % 60 + 18, {}, "from 18 to 77.*--type kind=category"),
        ([f"k{n}" for n in range(2000)], {}, "as an ID does"),
        ([f"k{n % 101}" for n in range(2000)], {}, "the limit is 100 classes"),
        ([2, *np.arange(1999) % 2], {}, '"2" is a third label'),
        (None, {"metric": "auc"}, "give fit --metric macro-f1"),
        (None, {"metric": "hamming"}, "no measure of many classes"),
        (None, {"metric": "macro-f1", "positive": "card"}, "--positive is for two classes"),
        (None, {"threshold": "top=2%"}, "--threshold is for two classes"),
        (None, {"noise": "auto"}, "--noise is for two classes"),
        (None, {"monotone": ["a=up"]}, "--monotone is for two classes"),
        (None, {"model": "scorecard"}, "--model scorecard is for two classes"),
        (None, {"group": "family"}, 'none of the held-out rows are of "it\'s"'),
        (None, {"target": None, "targets": ["kind", "shop"]}, 'column "kind".*neither 0 nor 1'),
        (None, {"target": None, "targets": ["ki*"]}, "from 2 to 100 columns"),
    ],
)
def test_what_cannot_be_learned_is_refused(kind, options, message):
    rows = ROWS.assign(kind=ROWS["kind"] if kind is None else kind)
    rows["family"] = np.where(ROWS["kind"] == "it's", 0, 1 + np.arange(2000) // 4)
    with pytest.raises(InputError, match=message):
        metricfit.fit(rows, **{"target": "kind", "model": "linear"} | options)


def test_the_estimator_takes_classes_and_labels():
    X, y = ROWS.drop(columns="kind"), ROWS["kind"].map(dict(zip(KINDS, ["b", "10", "9", "A"])))
    estimator = MetricClassifier(model="linear").fit(X, y)
    assert estimator.classes_.tolist() == ["10", "9", "A", "b"] and estimator.score(X, y) > 0.75
    assert sk.roc_auc_score(y, estimator.predict_proba(X), multi_class="ovr") > 0.85
    rows = tagged(600)
    X, Y = rows[["a", "b", "c"]].to_numpy(), rows.filter(like="tag_").to_numpy()
    assert sk.hamming_loss(Y, MetricClassifier("hamming", "linear").fit(X, Y).predict(X)) < 0.25
    with pytest.raises(InputError, match="no word for missing"):
        MetricClassifier(model="linear").fit(X, np.array(["a", "b", "NA"])[np.arange(600) % 3])


def test_the_commands_print_and_report_the_classes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ROWS.replace("wire", "<b>").to_csv("a.csv", index=False)
    LATER[:500].replace("wire", "<b>").to_csv("b.csv", index=False)
    for command, shown in (
        ("fit a.csv --target kind --model linear -o m.mfit --report r.html", "True \\ predicted"),
        *[("predict m.mfit b.csv --explain 1 -o p.csv", 'predicted "none"')] * 2,
        ("evaluate m.mfit b.csv", "Delivered"),
        ("monitor m.mfit b.csv --fail", "Status: ok"),
        ("adjust m.mfit b.csv --metric g-mean -o n.mfit", "expect g-mean"),
        ("info n.mfit", "classes: <b>, card, it's, none"),
    ):
        assert not main(command.split()) and shown in capsys.readouterr().out
    page = (tmp_path / "r.html").read_text()
    assert "Confusion matrix" in page and "&lt;b&gt;</th>" in page and "<b></th>" not in page
    assert not main(["evaluate", "m.mfit", "b.csv", "--json"])
    assert list(json.loads(capsys.readouterr().out)["classes"]) == ["<b>", "card", "it's", "none"]
    assert "macro-f1" in metricfit.load("m.mfit")._repr_html_()
