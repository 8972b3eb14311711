"""Training through flips, and on verified labels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

import metricfit
from metricfit import noise
from metricfit._fit import noise as misses
from metricfit._learners.trees import params
from metricfit._learners.trees.booster import TreeRows
from metricfit._learners.trees.grow import grow
from metricfit._objectives.boosting import Flips
from metricfit._solvers.logistic import fit_logistic
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import parse_measure, value
from metricfit.noise._corrected import corrected_curve, soft_curve
from tests.tables import auc_on, found, gaussian, linear, missed_in_a_region, mixed, noted, piped, verified

RATES = (0.3, 0.1)


def flipped(frame):
    return frame.assign(y=noise.flip(frame["y"], RATES, random_state=0))


def constant(rows):
    return Flips(np.full(rows, RATES[0]), np.full(rows, RATES[1]))


def names(model):
    return [candidate["name"] for candidate in model.summary["candidates"]]


def test_the_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    scores, y, weight = rng.normal(size=200), rng.random(200) < 0.5, rng.random(200)
    flips = Flips(*rng.random((2, 200)) * 0.3 * (np.arange(200) > 20))

    def slope(labels):
        return (flips.loss(scores + 1e-6, labels) - flips.loss(scores - 1e-6, labels)) / 2e-6

    gradient, information = flips.derivatives(scores, y, weight)
    assert gradient == pytest.approx(weight * slope(y), abs=1e-7)
    assert flips.cautious_derivatives(scores, y, weight)[0] == pytest.approx(gradient)
    chance = flips.tau_neg + flips.kept * expit(scores)
    variance = chance * slope(np.ones(200, bool)) ** 2 + (1 - chance) * slope(np.zeros(200, bool)) ** 2
    assert information == pytest.approx(weight * variance, abs=1e-7)


def test_logistic_regression_reaches_the_optimum_through_flips():
    frame = flipped(gaussian(3000, share=0.4, gap=1))
    X, y = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy() == 1

    def loss(w):
        chance = 0.1 + 0.6 * expit(X @ w[1:] + w[0])
        return -np.log(np.where(y, chance, 1 - chance)).mean()

    fit = fit_logistic(X, y, alpha=1e-9, flips=constant(3000))
    assert [fit.intercept, *fit.coef] == pytest.approx(minimize(loss, np.zeros(6)).x, abs=0.01)


@pytest.mark.parametrize("thinned", [False, True])
def test_trees_through_flips_give_the_true_log_odds(thinned):
    rng = np.random.default_rng(0)
    x, chances = rng.integers(0, 3, 60_000), np.array([0.15, 0.5, 0.85])
    y = noise.flip(rng.random(len(x)) < chances[x], RATES, random_state=0)
    kept = y | (rng.random(len(x)) < (0.25 if thinned else 1))
    weight = np.where(y, 1, 4.0)[kept] if thinned else None
    rows = TreeRows(x[kept, None].astype(np.float32), y[kept], weight, [], flips=constant(kept.sum()))
    forest = grow(replace(params.rough_params(len(x)), most_rounds=181), rows, seed=0).forest()
    assert expit(forest.score(np.float32([[0], [1], [2]]))) == pytest.approx(chances, abs=0.02)


@pytest.mark.parametrize("name", ["auc", "ap", "pauc@0.1", "prec@0.1"])
def test_a_curve_of_unbiased_labels_is_the_corrected_curve(name):
    frame = flipped(gaussian(2000))
    y, scores, weight = (
        frame["y"].to_numpy() == 1,
        frame["x0"].round(1).to_numpy(),
        frame["x1"].abs().to_numpy(),
    )
    ours, theirs = (
        soft_curve(constant(2000).unbiased(y), scores, weight),
        corrected_curve(Curve.of(y, scores, weight), RATES),
    )
    assert value(parse_measure(name), ours) == pytest.approx(value(parse_measure(name), theirs))


def test_every_family_of_auto_tries_a_corrected_model_and_the_file_keeps_it(tmp_path):
    frame = flipped(mixed(1200))
    model = metricfit.fit(frame, target="y", noise=RATES, output=tmp_path / "m.mfit")
    tried = ["linear logistic", "additive logistic", "boosted trees"]
    assert {f"corrected {name}" for name in tried} <= set(names(model))
    assert (
        metricfit.load(tmp_path / "m.mfit").decision_function(frame) == model.decision_function(frame)
    ).all()
    assert not any("corrected" in name for name in names(linear(frame)) + names(linear(frame, noise=(0, 0))))


def test_the_network_trains_through_flips():
    model = metricfit.fit(flipped(gaussian(1500, gap=1.5)), target="y", noise=RATES, model="network")
    assert model.summary["candidates"][1]["name"] == "corrected network"
    assert model.summary["candidates"][1]["value"] > 0.9


def test_knn_is_the_corrected_vote(tmp_path):
    frame, fresh = flipped(gaussian(1500, gap=2)), gaussian(200, 1, gap=2)
    metricfit.fit(frame, target="y", noise=RATES, model="knn", output=tmp_path / "m.mfit")
    predictor = metricfit.load(tmp_path / "m.mfit")._file.predictor
    (part,) = predictor.blend.parts
    X = frame.drop(columns="y").to_numpy()
    scale, shift = np.array([np.polyfit(X[:, j], part.points[:, j], 1) for j in range(5)]).T
    near = (
        NearestNeighbors(n_neighbors=part.k)
        .fit(part.points)
        .kneighbors(fresh.iloc[:, :5].to_numpy() * scale + shift)[1]
    )
    votes = (metricfit.load(tmp_path / "m.mfit").decision_function(fresh) - part.shift) / part.factor
    assert np.mean(np.isclose(votes, (frame["y"].to_numpy()[near].mean(axis=1) - 0.1) / 0.6)) > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"effort": "quick", "metric": "pauc@0.1"},
        {"model": "linear", "noise": RATES, "weight": "w"},
        {"model": "linear", "time": "day"},
        {"model": "linear", "memory": "10kB"},
    ],
)
def test_with_every_row_verified_the_model_is_that_of_the_true_labels(options):
    clean = mixed(7000).assign(w=np.arange(7000) % 3 + 0.5)
    noisy = flipped(clean).assign(v=clean["y"])
    model = metricfit.fit(noisy, target="y", checked="v", **options)
    true = metricfit.fit(clean, target="y", **{key: options[key] for key in options.keys() - {"noise"}})
    assert (model.decision_function(clean) == true.decision_function(clean)).all()
    assert model.threshold == true.threshold
    assert model.predict_proba(clean) == pytest.approx(true.predict_proba(clean))
    assert model.summary["positives"] == noisy["y"].sum()
    # A backtest's forecast is for the next period, and the verified rows' figures are of those rows.
    verified, forecast = model.summary["checked"]["metrics"]["auc"], true.summary["metrics"]["auc"]
    assert verified["value"] == pytest.approx(forecast["value"], abs=0.01 * ("time" in options))


@pytest.mark.expects("noise-depends-on-row")
@pytest.mark.parametrize("options", [{"effort": "quick"}, {"model": "linear"}])
def test_verdicts_beat_ignoring_them_where_one_kind_of_positive_is_missed(options):
    (frame, truth), (fresh, answers) = missed_in_a_region(8000), missed_in_a_region(20_000, 1)
    table = verified(frame, truth, 0.1)
    used = metricfit.fit(table, target="y", checked="v", **options)
    ignored = metricfit.fit(frame, target="y", **options)
    ours, blind = (roc_auc_score(answers, model.decision_function(fresh)) for model in (used, ignored))
    assert ours > blind + 0.03
    for figure in (used.summary["corrected"]["auc"], used.summary["checked"]["metrics"]["auc"]):
        assert figure["low"] < ours < figure["high"]
    assert max(c["value"] for c in used.summary["candidates"]) == pytest.approx(ours, abs=0.025)
    assert used.predict_proba(fresh)[:, 1].mean() == pytest.approx(0.3, abs=0.03)
    assert used.summary["checked"]["rows"] == table["v"].notna().sum()


@pytest.mark.expects("noise-depends-on-row")
def test_misses_are_learned_from_a_splits_own_verdicts_and_only_where_they_vary(monkeypatch):
    calls, original = [], misses.Misses.__call__
    monkeypatch.setattr(misses.Misses, "__call__", lambda *given: calls.append(given) or original(*given))
    frame = gaussian(6000, gap=1.5)
    linear(verified(flipped(frame), frame["y"], 0.2), checked="v")
    assert not calls
    linear(verified(*missed_in_a_region(4000), 0.2), checked="v")
    learned, rows, split = calls[0]
    before, own = original(learned, rows, split), learned._rows
    learned._models.clear()
    learned._rows = replace(own, y=own.y ^ np.isin(learned._at, split.test))
    assert (learned._rows.y != own.y).any()
    assert (original(learned, rows, split) == before).all()


@pytest.mark.expects("noise-depends-on-row")
@pytest.mark.usefixtures("short_trees")
def test_past_memory_a_review_stands_for_its_own_rows_and_trees_go_through_the_flips():
    (frame, truth), (fresh, answers) = missed_in_a_region(20_000), missed_in_a_region(10_000, 1)
    chance = np.where((frame["b"] > 1.5) & (frame["y"] == 0), 0.3, 0.03)
    table = verified(frame, truth, chance).assign(c=chance)
    options = {"checked": "v", "checked_chance": "c", "model": "trees", "memory": "100kB"}
    model = metricfit.fit(piped(table), target="y", **options)
    result, true = model.summary, roc_auc_score(answers, model.decision_function(fresh))
    assert result["checked"]["rows"] == table["v"].notna().sum()
    assert result["tau_pos"]["value"] == pytest.approx(0.45, abs=0.05)
    assert result["metrics"]["auc"]["value"] == pytest.approx(auc_on(model, fresh), abs=0.02)
    assert result["corrected"]["auc"]["low"] < true < result["corrected"]["auc"]["high"]
    assert true > 0.93  # The best is 0.943, and the given labels alone give 0.89.


@pytest.mark.expects("noise-depends-on-row")
@pytest.mark.parametrize("role", ["validation", "time", "group"])
def test_verdicts_work_with_each_way_to_hold_rows_out(role):
    frame, truth = missed_in_a_region(6000)
    table = verified(frame, truth, 0.2)
    options = {"validation": table[4000:]} if role == "validation" else {role: "n"}
    data = table[:4000] if role == "validation" else table.assign(n=np.arange(6000) // 10)
    result = linear(data, checked="v", **options).summary
    assert result["corrected"]["auc"]["value"] > 0.87  # A line can reach 0.894.
    assert result["tau_pos"]["low"] < 0.45 < result["tau_pos"]["high"]


def test_a_verdict_on_a_blank_label_trains_and_says_nothing_of_the_rates():
    clean = gaussian(3000, gap=1.5)
    table = flipped(clean).assign(v=clean["y"])
    table.loc[::2, "y"] = np.nan
    model, true = linear(table, checked="v"), linear(clean)
    assert (
        model.predict_proba(clean) == true.predict_proba(clean)
    ).all() and model.threshold == true.threshold
    labelled = table[1::2]
    assert model.summary["tau_pos"]["value"] == pytest.approx(1 - labelled["y"][labelled["v"] == 1].mean())
    audit = metricfit.audit(table, target="y", checked="v", review=10)
    assert (audit.summary["expected_wrong"], len(audit.queue)) == ((labelled["y"] != labelled["v"]).sum(), 0)


def reviewed(rows=4000, seed=0):
    clean = gaussian(rows, gap=1)
    table = flipped(clean)
    queue = metricfit.audit(table, target="y", noise=RATES, review=rows // 5, seed=seed).queue.to_pandas()
    queue.index = queue["row"] - 1
    return table.join(queue.assign(v=clean["y"])[["v", "chance", "p_wrong"]]), clean


def test_a_queue_of_suspects_does_not_flatter_the_candidates():
    errors = []
    for table, clean in (reviewed(seed=seed) for seed in range(4)):  # One queue's error is about 0.05.
        model = linear(table, checked="v", checked_chance="chance", metric="ap")
        true = average_precision_score(clean["y"], model.decision_function(clean))
        errors.append(max(c["value"] for c in model.summary["candidates"]) - true)
    assert abs(np.mean(errors)) < 0.06


@pytest.mark.expects("checked-not-random", "noise-unproven", "noise-upper-bound")
def test_the_columns_of_a_queue_are_no_features_and_a_models_chances_stay_with_its_verdicts():
    table, clean = reviewed(1500)
    forgot = linear(table.rename(columns={"p_wrong": "suspicion"}), checked="v")
    assert forgot.info()["columns"]["numbers"] == [f"x{j}" for j in range(5)]
    assert noted(forgot, "--checked-chance", '"chance"', '"suspicion"')
    model = linear(table, checked="v", checked_chance="chance")
    later = verified(table.rename(columns={"v": "old"}), clean["y"], 0.3).rename(
        columns={"v": "new", "old": "v"}
    )
    later["x4"] = np.random.default_rng(3).permutation(later["x4"])  # Rows that it has not trained on.
    assert model.evaluate(later, checked="new")["rates_source"] == "checked"
    assert "checked" not in model.evaluate(later.assign(chance=np.nan))


@pytest.mark.parametrize("role", ["validation", "time"])
def test_verdicts_that_are_not_held_out_still_settle_the_rates(role):
    clean = gaussian(4000, gap=0.8)
    table = flipped(clean).assign(v=clean["y"].where(clean.index < 1500))
    if role == "time":
        model = linear(table.assign(t=table.index), checked="v", time="t")
    else:
        model = linear(table[:2500], checked="v", validation=table[2500:].drop(columns="v"))
    assert model.summary["rates_source"] == "checked"
    assert model.predict_proba(clean)[:, 1].mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.expects("noise-unproven", "noise-upper-bound")
def test_unproven_rates_leave_the_model_alone_and_say_what_they_would_do():
    frame = gaussian(8000, gap=0.4, share=0.1)
    plain, model = linear(frame), linear(frame, noise="auto")
    assert model.summary["findings"][0]["code"] == "noise-unproven"
    assert model.threshold == plain.threshold
    assert (model.predict_proba(frame) == plain.predict_proba(frame)).all()
    top = pd.Series(plain.predict_proba(frame)[:, 1]).nlargest(400).mean()
    (effect,) = found(model, "noise-effect")
    before = float(effect["message"].split("of rows from ")[1][:4])
    assert before == pytest.approx(top, abs=0.02) and "threshold flags" in effect["message"]


@pytest.mark.expects("noise-upper-bound")
def test_rates_that_the_ranking_shows_are_trained_through():
    frame = gaussian(6000, gap=2, share=0.3)
    model = linear(flipped(frame), noise="auto")
    assert "corrected linear logistic" in names(model)
    assert np.abs(model.predict_proba(frame)[:, 1] - frame["y"]).mean() < 0.08
