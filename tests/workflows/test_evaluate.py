"""`evaluate` from end to end, against the functions on arrays."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import metricfit
from metricfit import InputError, metrics, noise
from metricfit._scoring import scored_rows


def table(rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.2
    shop, w = rng.choice(["north", "south"], rows), rng.integers(1, 4, rows)
    return pd.DataFrame({"x": rng.normal(size=rows) + 2 * y, "shop": shop, "w": w, "y": y.astype(int)})


def of_scores(data, **options):
    return metricfit.evaluate(data, scores="x", target="y", **options)


def notes(summary):
    return " ".join(summary["notes"])


@pytest.fixture(scope="module")
def model():
    return metricfit.fit(table(), target="y", weight="w", model="linear", solver="exact", threshold="top=10%")


def test_scores_equal_the_functions(tmp_path):
    frame, names = table(), ["pAUC@5%", "prec@100", "f1"]
    summary = of_scores(frame, metric=names, weight="w", threshold="1", report=tmp_path / "r.html")
    assert list(summary["metrics"]) == ["pauc@0.05", "prec@100", "f1"]
    for name, figure in summary["metrics"].items():
        assert (
            figure == metrics.interval(name, frame.y, frame.x, sample_weight=frame.w, threshold=1).as_dict()
        )
    expected = roc_auc_score(frame.y, frame.x, sample_weight=frame.w, max_fpr=0.05)
    assert summary["mcclish"]["pauc@0.05"]["value"] == pytest.approx(expected)
    assert (summary["rows"], summary["positives"], summary["positive_label"]) == (2000, frame.y.sum(), 1)
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert "McClish" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_threshold_set_on_the_same_rows_says_so():
    frame = table()
    summary = of_scores(frame, threshold="top=5%")
    assert summary["at_threshold"]["flagged"]["value"] == 0.05
    assert "these same rows" in notes(summary)
    decisions = frame.assign(x=(frame.x > 3.5) * 1)
    assert of_scores(decisions, metric="f1")["metrics"]["f1"]["value"] == metrics.fbeta(frame.y, decisions.x)


def test_a_model_is_measured_at_its_own_threshold(model):
    frame = table(seed=1)
    summary = model.evaluate(frame, metric=["auc", "f1"])
    assert summary["threshold"] == model.threshold
    auc = roc_auc_score(frame.y, model.decision_function(frame), sample_weight=frame.w)
    assert summary["metrics"]["auc"]["value"] == pytest.approx(auc)
    f1 = metrics.fbeta(frame.y, model.predict(frame), sample_weight=frame.w)
    assert summary["metrics"]["f1"]["value"] == pytest.approx(f1)
    assert summary["notes"] == []


@pytest.mark.expects("below-promise", "column-drift", "miscalibrated", "alert-rate")
def test_notes_of_drift_new_categories_and_absent_columns(model):
    frame = table(seed=1)
    said = notes(model.evaluate(frame.assign(x=frame.x + 3, shop="east").drop(columns="w")))
    assert 'Drift since training in "x":' in said
    assert "not seen in training" in said
    assert "--weight was not applied" in said
    with pytest.raises(InputError, match=r'no column "customer" \(--group\)'):
        model.evaluate(frame, group="customer")


@pytest.mark.expects("near-chance", "reversed-scores")
def test_scores_the_wrong_way_round_keep_their_value():
    frame = table()
    summary = of_scores(frame.assign(x=-frame.x))
    assert summary["metrics"]["auc"]["value"] == pytest.approx(1 - roc_auc_score(frame.y, frame.x))
    assert "positive label" in notes(summary)


def test_one_class_or_a_missing_score_is_an_error():
    frame = table()
    with pytest.raises(InputError, match="one class"):
        of_scores(frame[frame.y == 1])
    with pytest.raises(InputError, match="row 4"):
        of_scores(frame.assign(x=frame.x.mask(frame.index == 3)))


def test_past_memory_the_error_is_stated_and_holds():
    frame = table(200_000)
    summary = of_scores((frame[start : start + 10_000] for start in range(0, 200_000, 10_000)), memory="1MB")
    assert "did not fit in --memory" in notes(summary)
    assert summary["metrics"]["auc"]["value"] == pytest.approx(roc_auc_score(frame.y, frame.x), abs=1e-4)


@pytest.mark.expects("noise-unproven", "noise-upper-bound")
def test_noise_gives_observed_and_corrected_figures():
    frame = table(20_000)
    truth, clean = frame.y, metrics.precision_at_k(frame.y, frame.x, k=0.1)
    frame = frame.assign(
        y=noise.flip(truth, (0.3, 0), random_state=1), verified=truth.where(frame.index % 10 == 0)
    )
    for options, source in [({"noise": "0.3,0"}, "given"), ({"checked": "verified"}, "checked")]:
        summary = of_scores(frame, metric="prec@0.1", **options)
        corrected = summary["corrected"]["prec@0.1"]
        assert summary["metrics"]["prec@0.1"]["high"] < corrected["low"] < clean < corrected["high"]
        assert summary["rates_source"] == source
    summary = of_scores(frame, metric="prec@0.1", noise="auto,0")
    assert summary["corrected"]["prec@0.1"]["low"] == summary["metrics"]["prec@0.1"]["low"]
    assert "optimistic limits" in notes(summary)


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize(("groups", "copies", "kept"), [(2000, 9, 10**6), (2000, 9, 5000), (300, 100, 5000)])
def test_copies_within_groups_do_not_narrow_the_interval(groups, copies, kept, monkeypatch):
    monkeypatch.setattr(scored_rows, "_GROUPED_ROWS", kept)
    frame = table(groups).reset_index()
    once = of_scores(frame)["metrics"]["auc"]
    copied = of_scores(frame.loc[frame.index.repeat(copies)], group="index")["metrics"]["auc"]
    assert copied["high"] - copied["low"] == pytest.approx(once["high"] - once["low"], rel=0.25)


def test_a_sample_of_the_verified_rows_gives_the_same_rates_however_it_is_read(monkeypatch):
    frame = table(40_000)
    frame = frame.assign(y=noise.flip(frame.y, (0.3, 0), random_state=1), verified=frame.y[::4])
    every = of_scores(frame, checked="verified")
    monkeypatch.setattr(scored_rows, "_FEWEST_VERIFIED", 3000)
    monkeypatch.setattr(scored_rows, "_VERIFIED_BYTES", 10**9)
    sampled = of_scores(frame, checked="verified")
    assert (every["checked"]["rows"], sampled["checked"]["rows"]) == (10_000, 3000)
    assert sampled["tau_pos"]["low"] < every["tau_pos"]["value"] < sampled["tau_pos"]["high"]
    assert not [finding for finding in sampled["findings"] if finding["code"] == "checked-not-random"]
    pieces = of_scores((frame[at : at + 5000] for at in range(0, 40_000, 5000)), checked="verified")
    assert pieces["tau_pos"] == pytest.approx(sampled["tau_pos"])


def test_a_count_too_large_for_the_rows_becomes_its_share_of_the_training_weight():
    frame = table().assign(w=10)
    model = metricfit.fit(frame, target="y", weight="w", model="linear", metric="prec@2000")
    assert "prec@0.1" in model.evaluate(table(seed=2).drop(columns="w")[:1000])["metrics"]


def test_a_report_takes_the_rates_as_an_array(tmp_path):
    rates = np.array([0.1, 0.0])
    metricfit.fit(table(), target="y", model="linear", noise=rates, report=tmp_path / "fit.html")
    assert (tmp_path / "fit.html").stat().st_size
