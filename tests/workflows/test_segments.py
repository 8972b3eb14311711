"""`evaluate --by`, against a recount."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import metricfit
from benchmarks.committee import false_gaps
from metricfit import InputError
from tests.tables import found, linear, loans, piped


@pytest.fixture(scope="module")
def model():
    return linear(loans(6000), threshold="top=10%")


def people(rows):
    frame, rng = loans(rows, 1), np.random.default_rng(2)
    region = rng.choice(
        ["North", " north", "South", "", "Isle", "Rock"],
        rows,
        p=[0.5, 0.1, 0.3, 0.1 - 30 / rows, 15 / rows, 15 / rows],
    )
    return frame.assign(region=region, age=np.sort(rng.integers(18, 80, rows)), sex=rng.integers(1, 3, rows))


def recount(model, rows):
    y, flagged, chance = rows["y"] == 1, model.predict(rows) == 1, model.predict_proba(rows)[:, 1]
    at = {
        "flagged": flagged.mean(),
        "precision": y[flagged].mean(),
        "recall": flagged[y].mean(),
        "fpr": flagged[~y].mean(),
    }
    return at | {
        "base_rate": y.mean(),
        "calibration": y.sum() / chance.sum(),
        "auc": roc_auc_score(y, chance),
    }


def values(segment):
    found = (
        segment["at_threshold"]
        | segment["metrics"]
        | {name: segment[name] for name in ("base_rate", "calibration")}
    )
    assert all(own["low"] <= own["value"] <= own["high"] for own in found.values())
    return {name: own["value"] for name, own in found.items()}


@pytest.mark.expects("alert-rate", "column-drift")
@pytest.mark.parametrize(("rows", "memory"), [(6000, "1GB"), (130_000, "100kB")])
def test_each_segment_is_that_of_a_recount(model, rows, memory, tmp_path):
    frame = people(rows)
    frame.to_csv(tmp_path / "t.csv", index=False)
    found = model.evaluate(tmp_path / "t.csv", by=["Region", "age", "sex", "grade"], memory=memory)[
        "segments"
    ]
    region = (
        frame["region"]
        .str.strip()
        .str.title()
        .replace({"": "(missing)", "Isle": "(other)", "Rock": "(other)"})
    )
    edges = [float(name.split()[0]) for name in list(found["age"])[1:]]
    age = pd.cut(frame["age"], [0, *edges, 99], right=False, labels=list(found["age"]))
    assert len(edges) == 4 and min(own["rows"] for own in found["age"].values()) > 0.17 * rows
    for column, keys in {
        "region": region,
        "age": age,
        "sex": frame["sex"].astype(str),
        "grade": frame["grade"],
    }.items():
        assert set(found[column]) == set(keys)
        for name, own in frame.groupby(keys, observed=True):
            segment = found[column][name]
            assert (segment["rows"], segment["positives"]) == (len(own), own["y"].sum())
            if name != "(other)":
                expected = recount(model, own)
                assert values(segment) == pytest.approx(
                    expected | {"auc": pytest.approx(expected["auc"], abs=1e-4)}
                )
    ratio = (
        recount(model, frame[frame["grade"] == "a"])["flagged"]
        / recount(model, frame[frame["grade"] == "c"])["flagged"]
    )
    assert found["grade"]["a"]["ratios"]["flagged"] == pytest.approx(ratio)


def test_scores_pipes_dates_and_weights_have_segments_too(model):
    frame = people(4000).assign(w=np.arange(4000) % 3)
    frame = frame.assign(s=model.decision_function(frame))
    result = metricfit.evaluate(
        piped(frame), scores="s", target="y", by=["day", "sex"], weight="w", threshold="top=10%"
    )
    assert len(result["segments"]["day"]) == 5 and next(iter(result["segments"]["day"])).startswith(
        "under 2024-03"
    )
    own, first = result["segments"]["sex"]["1"], frame[frame["sex"] == 1]
    assert own["at_threshold"]["flagged"]["value"] == pytest.approx(
        np.average(first["s"] > result["threshold"], weights=first["w"])
    )
    assert "calibration" not in own
    with pytest.raises(InputError, match=r'no column "regoin" \(--by\)'):
        model.evaluate(frame, by="regoin")


def test_a_segment_of_one_class_keeps_the_figures_that_it_has(model, tmp_path):
    segments = model.evaluate(people(2000), by="y", report=tmp_path / "r.html")["segments"]["y"]
    assert segments["0"]["metrics"] == {} and segments["0"]["at_threshold"]["fpr"]["value"] > 0
    assert "recall" not in segments["0"]["ratios"]


@pytest.mark.expects("alert-rate", "below-promise", "column-drift", "miscalibrated")
def test_a_group_that_is_flagged_more_at_the_same_base_rate_is_pointed_out(model):
    frame = people(8000)
    young = frame["sex"] == 1
    result = model.evaluate(frame.assign(rate=frame["rate"] + 0.1 * young), by="sex")
    gaps = {gap["figure"]: (gap["higher"], gap["lower"]) for gap in result["segment_gaps"]}
    assert (
        gaps["flagged"] == gaps["fpr"] == gaps["calibration"][::-1] == ("1", "2") and "base_rate" not in gaps
    )


def test_without_real_gaps_few_are_pointed_out():
    assert false_gaps(rows=1500, share=0.1, segments=4, groups=None, runs=30) <= 0.1


@pytest.mark.expects("pooled-segments")
def test_what_was_pooled_is_told():
    model, rows = linear(loans(2000)), loans(120_000, 2)
    result = model.evaluate(piped(rows.sort_values("grade"), 5000), by="grade")
    assert {own["level"] for own in result["findings"] if own["code"] == "pooled-segments"} == {
        "info",
        "warning",
    }
    assert not found(model.evaluate(piped(rows, 5000), by=["grade", "debt"]), "pooled-segments")
    assert list(model.evaluate(rows[:999].assign(gone=np.nan), by="gone")["segments"]["gone"]) == [
        "(missing)"
    ]
