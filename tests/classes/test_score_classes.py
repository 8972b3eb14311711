"""Using a model of many classes or labels, from scoring a row to auditing the labels."""

import io

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics as sk

import metricfit
from metricfit import InputError
from metricfit._model.file import FORMAT_VERSION, KIND
from metricfit._saved import read_archive, write_archive
from tests.classes.tables import KINDS, codes, linear, payments, tagged
from tests.export.routes import ROUTES, connect, load, onnx_inputs, small

pytestmark = pytest.mark.expects("few-rows")
ROWS, LATER = payments(3000), payments(4000, 1)
ALARMS = ("alert-rate", "column-drift", "score-drift", "below-promise", "miscalibrated", "near-chance")


@pytest.fixture(scope="module")
def model():
    return linear(ROWS)


@pytest.fixture(scope="module")
def tags():
    return linear(tagged(2000), targets="tag_*")


def values(figures):
    return {key: figure["value"] for key, figure in figures.items()}


@pytest.mark.parametrize(("weighted", "memory"), [(False, "1GB"), (True, "1GB"), (True, "100KB")])
def test_the_measures_equal_those_of_scikit_learn(model, weighted, memory):
    rows = payments(12_000, 2).assign(w=np.random.default_rng(0).exponential(size=12_000))
    y, predicted, by = rows["kind"], model.predict(rows), {"sample_weight": rows["w"] if weighted else None}
    result = model.evaluate(rows, weight="w" if weighted else None, memory=memory)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(y, predicted, **by)
    found = values(result["metrics"])
    auc = sk.roc_auc_score(y, model.predict_proba(rows), multi_class="ovr", **by)
    assert found.pop("macro-auc") == pytest.approx(auc, abs=1e-9 if memory == "1GB" else 0.01)
    expected = [
        f1.mean(),
        sk.balanced_accuracy_score(y, predicted, **by),
        recall.prod() ** 0.25,
        sk.accuracy_score(y, predicted, **by),
    ]
    assert list(found.values()) == pytest.approx(expected)
    each = [values(figures["metrics"] | figures["at_threshold"]) for figures in result["classes"].values()]
    np.testing.assert_allclose(pd.DataFrame(each)[["precision", "recall", "f1"]].T, [precision, recall, f1])
    np.testing.assert_allclose(result["confusion"], sk.confusion_matrix(y, predicted, **by), atol=1e-5)
    assert result["status"] == "ok" and result["rows"] == 12_000


def test_one_row_scores_as_a_batch_does(model, tags):
    for fitted, rows in ((model, LATER[:40]), (tags, tagged(40, 1))):
        probabilities, predicted = fitted.predict_proba(rows), fitted.predict(rows)
        np.testing.assert_allclose(fitted.predict_proba(rows[:3]), probabilities[:3])
        for at, row in enumerate(rows.to_dict("records")):
            one = fitted.score_one(row | ({"a": f"{row['a']!r} "} if at % 10 == 0 else {}))
            assert one.probability == pytest.approx(dict(zip(fitted.classes, probabilities[at])), abs=1e-6)
            assert one.prediction == (
                predicted[at] if fitted is model else dict(zip(tags.classes, predicted[at]))
            )


@pytest.mark.expects("bad-rows")
def test_a_bad_row_gets_no_class(model):
    text = "a,b,c,shop\n4,0,0,web\n1,2,3,4,5,6\n0,0,0,north\n"
    assert model.predict(io.StringIO(text), skip_bad_rows=True).tolist() == ["card", None, "none"]
    assert model.explain(io.StringIO(text), skip_bad_rows=True)["prediction"].to_pylist() == [
        "card",
        None,
        "none",
    ]


def test_reasons_are_for_the_predicted_class_or_for_each_label(model, tags):
    told = model.explain(LATER[:300], top=4).to_pandas()
    assert list(told)[:6] == ["row", "prediction", *(f"probability_{name}" for name in model.classes)]
    assert (told["prediction"] == model.predict(LATER[:300])).all()
    np.testing.assert_allclose(
        told.filter(like="contribution_").sum(axis=1) + told["base"], told["score"], atol=1e-4
    )
    first = told.groupby("prediction")["reason_1"].agg(lambda reasons: reasons.mode()[0])
    assert first[["card", "wire", "it's"]].tolist() == ["a", "b", "c"]
    told = tags.explain(rows := tagged(200, 1), top=1).to_pandas()
    assert (told.filter(like="prediction_").to_numpy() == tags.predict(rows)).all()
    assert [told[f"reason_1_of_tag_{name}"].mode()[0] for name in "ab"] == ["a", "b"]


@pytest.mark.expects("new-class")
def test_a_class_that_training_lacked_is_named_and_counts_as_a_mistake(model):
    rows = LATER.assign(kind=["cheque"] * 40 + list(LATER["kind"][40:]))
    result = model.evaluate(rows)
    assert result["status"] == "warning" and any('"cheque" (40)' in note for note in result["notes"])
    assert result["metrics"]["accuracy"]["value"] == pytest.approx(
        np.mean(model.predict(rows) == rows["kind"])
    )


def test_rows_that_were_trained_on_are_left_out(model):
    result = model.evaluate(pd.concat([ROWS, LATER]))
    assert result["left_out"] == pytest.approx(3000, abs=30) and result["rows"] + result["left_out"] == 7000
    with pytest.raises(InputError, match="trained on these rows"):
        model.evaluate(ROWS)


@pytest.mark.expects(*ALARMS)
def test_the_status_is_ok_on_sound_rows_and_fails_when_one_class_is_lost(model, tags):
    for seed in range(3, 8):
        assert model.monitor(rows := payments(1500, seed))["status"] == model.evaluate(rows)["status"] == "ok"
    assert tags.monitor(rows := tagged(1500, 1))["status"] == tags.evaluate(rows)["status"] == "ok"
    days = pd.date_range("2024-01-01", periods=4000, freq="40min")
    broken = LATER.assign(day=days, c=LATER["c"].where(days < "2024-03-20", 0.0))
    for result in (model.monitor(broken, time="day"), model.evaluate(broken, time="day")):
        assert result["status"] == "failing" and any("it's" in note for note in result["notes"])
        assert [period["status"] for period in result["periods"]][::3] == ["ok", "failing"]
    assert model.monitor(broken[-1000:])["drift"][0]["column"] == "c"
    useless = linear(ROWS.assign(kind=ROWS["kind"].to_numpy()[::-1]))
    assert "near-chance" in codes(useless.evaluate(LATER.assign(kind=LATER["kind"].to_numpy()[::-1])))


@pytest.mark.expects(*ALARMS)
def test_adjust_follows_another_measure_and_other_shares(model):
    balanced = model.adjust(LATER, metric="balanced-accuracy")
    later = payments(8000, 9)
    before, after = (sk.balanced_accuracy_score(later["kind"], m.predict(later)) for m in (model, balanced))
    assert after > before + 0.05 and after == pytest.approx(
        balanced.summary["metrics"]["balanced-accuracy"]["value"], abs=0.03
    )
    assert (
        balanced.monitor(later)["status"] == "ok"
        and balanced.summary["adjusted"][0]["earlier_metric"] == "macro-f1"
    )
    shifted = [payments(4000, seed, (0.4, 0.1, 0.1, 0.4)) for seed in (3, 4)]
    assert model.evaluate(shifted[1])["status"] != "ok"
    recalibrated = model.adjust(shifted[0], recalibrate=True)
    assert recalibrated.predict_proba(shifted[1]).mean(axis=0) == pytest.approx(
        [0.1, 0.4, 0.4, 0.1], abs=0.02
    )


def test_what_is_for_two_classes_is_refused(model, tags):
    binary = linear(ROWS, positive="card")
    for call, message in (
        (lambda: model.adjust(threshold="top=2%"), "--threshold is for two classes"),
        (lambda: model.adjust(metric="g-mean"), "labelled rows"),
        (lambda: model.adjust(LATER[LATER["kind"] != "wire"]), 'too few of "wire"'),
        (lambda: model.evaluate(LATER, by="shop"), "--by is for two classes"),
        (lambda: model.evaluate(LATER, metric="auc"), "no measure of many classes"),
        (lambda: tags.adjust(tagged(100, 1), metric="ranking-loss"), "needs a new fit"),
        (lambda: binary.evaluate(LATER, against=model), "needs a model of two classes"),
        (lambda: binary.evaluate(LATER, metric="macro-f1"), "is for a model of many classes"),
        (lambda: binary.adjust(LATER, metric="g-mean"), "Give this model a --threshold"),
        (lambda: metricfit.audit(ROWS, target="kind", review=10), "--review is for two classes"),
    ):
        with pytest.raises(InputError, match=message):
            call()


@pytest.fixture(scope="module")
def coded():
    """Trees, of which only one class's need the statistics of a code."""
    rows = payments(2500).rename(columns={"kind": "y"})
    till = np.random.default_rng(0).integers(60, size=2500)
    rows["till"] = [f"T{n}" for n in np.where((rows["y"] == "card") & (till % 4 > 0), till // 6 * 6, till)]
    return small(rows, "trees"), rows[:200]


@pytest.mark.parametrize("route", ROUTES)
def test_an_export_gives_the_probabilities_and_the_predictions(coded, tags, route, tmp_path):
    assert coded[0].info()["holds_statistics"]
    for model, rows in (coded, (tags, tagged(100, 1))):
        if route == "onnx":
            model.export(path := tmp_path / "m.onnx", check=rows)
            session = onnxruntime.InferenceSession(path)
            names = [each.name for each in session.get_outputs()]
            cells = session.run(None, onnx_inputs(session, rows))
            found = pd.DataFrame(dict(zip(names, cells)))
        else:
            model.export(path := tmp_path / "m.sql", dialect=route)
            load(connection := connect(route), route, rows)
            cursor = connection.execute(path.read_text("utf-8"))
            found = pd.DataFrame(cursor.fetchall(), columns=[each[0] for each in cursor.description])
            connection.close()
        np.testing.assert_allclose(
            found[[f"probability_{name}" for name in model.classes]], model.predict_proba(rows), atol=1e-5
        )
        assert (found.filter(like="prediction").to_numpy().squeeze() == model.predict(rows)).all()


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["model"]["members"].pop(),
        lambda state: state["model"]["decision"].update(shift=np.zeros(3)),
        lambda state: state["model"]["softmax"].update(power=1e9),
        lambda state: state["summary"]["classes"].pop("card"),
        lambda state: state["summary"]["confusion"].pop(),
        lambda state: state["summary"].update(metric="hamming"),
    ],
)
def test_a_damaged_file_is_refused(model, tmp_path, damage):
    model.save(path := tmp_path / "m.mfit")
    damage(state := read_archive(path, KIND, FORMAT_VERSION)[1])
    write_archive(path, KIND, FORMAT_VERSION, state)
    with pytest.raises(InputError, match="not a whole"):
        metricfit.load(path)


def test_audit_finds_flipped_labels_and_their_classes(tmp_path):
    rng = np.random.default_rng(0)
    true = rng.integers(4, size=1200)
    flipped = rng.random(1200) < 0.08
    rows = pd.DataFrame(rng.normal(5 * np.eye(4)[true])).assign(
        kind=KINDS[(true + flipped * rng.integers(1, 4, 1200)) % 4]
    )
    rows.loc[0, "kind"], flipped[0] = None, False
    audit = metricfit.audit(rows, target="kind", output=tmp_path / "suspects.csv")
    ranked = pd.read_csv(tmp_path / "suspects.csv", keep_default_na=False)
    assert list(ranked) == ["row", "label", "suggested", "p_wrong"] and ranked["row"].iloc[-1] == 1
    top = ranked[: flipped.sum()]
    assert (
        flipped[top["row"] - 1].mean() > 0.95
        and np.mean(top["suggested"] == KINDS[true[top["row"] - 1]]) > 0.95
    )
    assert audit.summary["expected_wrong"] == pytest.approx(flipped.sum(), rel=0.3)
    assert sum(each["expected_wrong"] for each in audit.summary["classes"].values()) == pytest.approx(
        audit.summary["expected_wrong"]
    )
