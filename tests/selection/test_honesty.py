"""The reported figures, held against fresh rows. `benchmarks/honesty.py` does this at full size."""

import re

import numpy as np
import pytest
from scipy.stats import norm

import metricfit
from benchmarks.honesty import judged, one_run
from metricfit._forecast.held_out import without_optimism
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import value
from metricfit.metrics._thresholds import BEST_F1, choose_threshold
from metricfit.noise import flip
from tests.tables import auc_on, gaussian, linear, noted


@pytest.mark.expects("few-rows")
def test_intervals_cover_the_true_auc_without_optimism():
    fresh, runs = gaussian(30_000, 999), []
    for seed in range(60):
        model = linear(gaussian(500, seed))
        runs.append((*model.summary["metrics"]["auc"].values(), auc_on(model, fresh)))
    said, low, high, true = np.transpose(runs)
    assert ((low <= true) & (true <= high)).mean() >= 0.9
    assert (said - true).mean() < 0.005


@pytest.mark.expects("few-rows")
def test_random_labels_look_like_chance():
    figures = [linear(gaussian(400, seed, gap=0)).summary["metrics"]["auc"] for seed in range(60)]
    assert np.mean([f["low"] <= 0.5 <= f["high"] for f in figures]) >= 0.9


def entities(seed):
    """Each of 150 people has ten near-copies of one row."""
    people = gaussian(150, seed, share=0.4, gap=0.3).assign(person=np.arange(150) + 1000 * seed)
    rows = people.loc[people.index.repeat(10)].sample(frac=1, random_state=0)
    return rows.assign(x0=rows["x0"] + np.random.default_rng(seed).normal(0, 0.01, len(rows)))


def test_repeated_people_add_no_optimism_whether_or_not_they_are_named():
    fresh = gaussian(5000, 9, share=0.4, gap=0.3)
    plain = metricfit.fit(entities(0), target="y", ignore="person", model="trees")
    grouped = metricfit.fit(entities(0), target="y", group="person", model="trees")
    for model in (plain, grouped):
        figure = model.summary["metrics"]["auc"]
        assert figure["low"] < auc_on(model, fresh) < figure["high"] and figure["high"] - figure["low"] > 0.12
        assert model.summary["held_out"]["together"] == ["person"]


@pytest.mark.expects("below-promise", "column-drift")
def test_evaluate_notes_drift_and_unseen_categories():
    model = linear(gaussian(3000).assign(shop=["a", "b", "c"] * 1000))
    fresh = gaussian(900, 1).assign(shop=["a", "b", "c"] * 300)
    assert not any("Drift" in note for note in model.evaluate(fresh)["notes"])
    fresh.loc[:6, "shop"] = "z"
    notes = " ".join(model.evaluate(fresh.assign(x2=fresh["x2"] + 1))["notes"])
    assert 'Drift since training in "x2":' in notes and "not seen in training in 7 of" in notes


@pytest.mark.expects("noise-upper-bound")
@pytest.mark.parametrize("options", [{"noise": "0.4,0"}, {"noise": "auto,0"}, {"checked": "truth"}])
def test_noise_aims_the_threshold_and_probabilities_at_the_true_labels(options):
    clean, fresh = gaussian(20_000, gap=1.6), gaussian(20_000, 1, gap=1.6)
    noisy = clean.assign(y=flip(clean["y"], (0.4, 0), random_state=1))
    plain = linear(noisy, metric="accuracy")
    if "checked" in options:
        noisy["truth"] = clean["y"].where(clean.index % 10 == 0)
    model = linear(noisy, metric="accuracy", **options)
    accuracy, plain_accuracy = ((m.predict(fresh) == fresh["y"]).mean() for m in (model, plain))
    assert accuracy > plain_accuracy + 0.005
    assert model.predict_proba(fresh)[:, 1].mean() == pytest.approx(0.2, abs=0.02)
    assert model.summary["tau_pos"]["value"] == pytest.approx(0.4, abs=0.05)
    corrected = model.summary["corrected"]["accuracy"]
    assert corrected["low"] < accuracy < corrected["high"]


@pytest.mark.parametrize(
    ("kind", "rule"), [("shuffled", "f1"), ("grouped", "top=5%"), ("weighted", "cost=1:10")]
)
def test_every_printed_interval_covers_the_saved_model(kind, rule):
    runs = [one_run(kind, rule, "linear", seed) for seed in range(25)]
    for key in runs[0]:
        coverage, width = judged([run[key] for run in runs])
        assert coverage >= 0.8 and width < 2, key


def test_the_best_f1_of_few_rows_is_not_promised_for_new_ones():
    rng, errors = np.random.default_rng(0), []
    for seed in range(150):
        y = np.arange(400) < 40
        curve = Curve.of(y, rng.normal(size=400) + y)
        cut = choose_threshold(BEST_F1, curve)
        true = 2 * 40 * norm.sf(cut - 1) / (40 + 40 * norm.sf(cut - 1) + 360 * norm.sf(cut))
        sides = curve.decided(cut), without_optimism(curve, cut, BEST_F1, (0, 0), seed)
        errors.append([value(BEST_F1.value, side) - true for side in sides])
    plain, corrected = np.mean(errors, axis=0)
    assert plain > 0.04 and abs(corrected) < plain / 2


@pytest.mark.expects("threshold-unmet")
def test_the_note_on_weights_has_plain_numbers():
    frame = gaussian(2000).assign(amount=2_500_000.0)
    model = linear(frame, weight="amount", threshold="top=500")
    assert noted(model, '"amount"', "not a feature", "top=500 counts weight", "5,000,000,000", "0.0002 rows")
    assert noted(model, "top=500 needs") and not re.search(r"\de[-+]\d", " ".join(model.summary["notes"]))
