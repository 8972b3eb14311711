"""The reported figures, held against fresh rows. `benchmarks/honesty.py` does this at full size."""

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit.noise import flip
from tests.tables import auc_on, gaussian, linear


def test_intervals_cover_the_true_auc_without_optimism():
    fresh, runs = gaussian(30_000, 999), []
    for seed in range(60):
        model = linear(gaussian(500, seed))
        runs.append((*model.summary["metrics"]["auc"].values(), auc_on(model, fresh)))
    value, low, high, true = np.transpose(runs)
    assert ((low <= true) & (true <= high)).mean() >= 0.9
    assert (value - true).mean() < 0.005


def test_random_labels_look_like_chance():
    figures = [linear(gaussian(400, seed, gap=0)).summary["metrics"]["auc"] for seed in range(60)]
    assert np.mean([f["low"] <= 0.5 <= f["high"] for f in figures]) >= 0.9


def entities(seed):
    """Each of 150 people has ten near-copies of one row."""
    people = gaussian(150, seed, share=0.4, gap=0.3).assign(person=np.arange(150) + 1000 * seed)
    rows = people.loc[people.index.repeat(10)].sample(frac=1, random_state=0)
    return rows.assign(x0=rows["x0"] + np.random.default_rng(seed).normal(0, 0.01, len(rows)))


def test_group_removes_the_optimism_of_repeated_entities():
    fresh = gaussian(5000, 9, share=0.4, gap=0.3)
    plain = metricfit.fit(entities(0), target="y", ignore="person", model="trees")
    grouped = metricfit.fit(entities(0), target="y", group="person", model="trees")
    assert plain.summary["metrics"]["auc"]["low"] > auc_on(plain, fresh) + 0.2
    figure = grouped.summary["metrics"]["auc"]
    assert figure["low"] < auc_on(grouped, fresh) < figure["high"] and figure["high"] - figure["low"] > 0.12


def drifting(rows, start, stop, seed=0):
    """The signal fades until time 0.8, and stays weak."""
    rng = np.random.default_rng(seed)
    when, y = rng.uniform(start, stop, rows), rng.random(rows) < 0.3
    return pd.DataFrame({"x": rng.normal(size=rows) + y * np.where(when < 0.8, 2, 0.5), "when": when, "y": y})


@pytest.mark.parametrize("memory", ["1GB", "100KB"])
def test_time_removes_the_optimism_of_drift(memory):
    past, future = drifting(20_000, 0, 1), drifting(20_000, 1, 1.2, 1)
    plain, timed = linear(past, ignore="when", memory=memory), linear(past, time="when", memory=memory)
    assert plain.summary["metrics"]["auc"]["low"] > auc_on(plain, future) + 0.15
    assert timed.summary["metrics"]["auc"]["value"] == pytest.approx(auc_on(timed, future), abs=0.04)
    assert timed.summary["held_out"]["method"] == "the latest rows"


def test_evaluate_notes_drift_and_unseen_categories():
    model = linear(gaussian(3000).assign(shop=["a", "b", "c"] * 1000))
    fresh = gaussian(900, 1).assign(shop=["a", "b", "c"] * 300)
    assert not any("Drift" in note for note in model.evaluate(fresh)["notes"])
    fresh.loc[:6, "shop"] = "z"
    notes = " ".join(model.evaluate(fresh.assign(x2=fresh["x2"] + 1))["notes"])
    assert 'Drift since training in "x2":' in notes and "not seen in training in 7 of" in notes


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
