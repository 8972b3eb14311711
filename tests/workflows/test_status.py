"""A status that a scheduler can trust: broken feeds and models are never ok, and sound batches are."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import metricfit
from benchmarks.status import WORLDS, World
from tests.tables import found, linear, piped

ALARMS = (
    "alert-rate",
    "column-drift",
    "score-drift",
    "unread-feed",
    "below-promise",
    "near-chance",
    "miscalibrated",
)
pytestmark = pytest.mark.expects(*ALARMS, "few-rows", "bad-rows", "unreadable-cells")


def rows(count, seed=1, world="Plain", **how):
    return WORLDS[world].rows(count, np.random.default_rng([seed, count]), **how)


@cache
def trained(world="Plain"):
    return linear(rows(6000, 0, world), threshold="top=5%", **WORLDS[world].options)


def by_day(frame, days=360):
    return frame.assign(
        at=pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(len(frame)) * days // len(frame), "D")
    )


@pytest.mark.parametrize(
    "world", [name for name in WORLDS if not name.startswith(("Uneven", "Twelve", "600"))]
)
def test_sound_batches_are_ok(world):
    batches = [rows(count, seed, world) for seed, count in enumerate([400, 1000, 1000, 8000], 1)]
    results = [
        command(batch) for batch in batches for command in (trained(world).monitor, trained(world).evaluate)
    ]
    assert [result["status"] for result in results] == ["ok"] * 8


@pytest.mark.parametrize("world", ["Customers, `--group`", "Customers, named", "Customers, unnamed"])
def test_a_few_customers_with_many_rows_give_no_warning_until_a_column_breaks(world):
    model, few = trained(world), World(each=60, name=WORLDS[world].name)
    for seed in range(4):
        batch = few.rows(1500, np.random.default_rng(seed)).drop(columns="y")
        assert model.monitor(piped(batch, 400))["status"] == "ok"
        assert not found(model.monitor(batch), "column-drift")
    assert found(model.monitor(batch.assign(a=batch["a"] + 3)), "column-drift")[0]["columns"] == ["a"]
    half = batch.mask(pd.Series(batch.index < 600), axis=0)  # The customer is blank there too.
    assert model.monitor(half)["status"] != "ok"


def test_one_value_in_many_rows_is_no_entity():
    batch = rows(3000)
    filled_in = batch.assign(a=batch["a"].mask(batch.index < 1400, 0.123))
    assert found(trained().monitor(filled_in), "column-drift")[0]["columns"] == ["a"]


@pytest.mark.parametrize("kind", ["number", "category"])
def test_a_rare_value_that_is_gone_is_an_alarm_for_monitor_and_predict(kind):
    def table(seed):
        rng = np.random.default_rng(seed)
        x, code = rng.normal(size=15_000), rng.integers(12, size=15_000)
        code[rng.random(15_000) < 0.004] = 20
        y = rng.logistic(size=15_000) < x + 6 * (code == 20) - 4
        return pd.DataFrame(
            {"x": x, "code": code if kind == "number" else [f"k{n}" for n in code], "y": 1 * y}
        )

    model, sound = metricfit.fit(table(0), target="y", model="additive", threshold="top=10%"), table(1)
    rare = sound["code"].isin([20, "k20"])
    broken = sound.assign(code=sound["code"].mask(rare, sound["code"][0]))
    assert model.monitor(sound)["status"] == "ok"
    result = model.monitor(broken)
    assert result["status"] != "ok" and [(d["column"], d["alarm"]) for d in result["drift"]] == [
        ("code", True)
    ]
    assert re.search(r" in 0% of the \w+, against 0\.\d+% in training", result["drift"][0]["change"])
    with pytest.warns(metricfit.DataWarning, match='Drift since training in "flag"'):
        trained().predict(rows(5000).assign(flag=0))


def test_a_recall_that_collapses_fails_though_no_column_has_drifted():
    batch = rows(8000).query("flag == 0 or index < 4000")
    cancelling = batch.assign(x=np.sort(batch["x"])[np.argsort(np.argsort(-batch["a"] - 9 * batch["flag"]))])
    result = trained().monitor(cancelling)
    assert result["status"] == "failing" and "finds only" in found(result, "score-drift")[0]["message"]


def test_the_share_flagged_is_of_weight_where_there_are_weights(tmp_path):
    model, batch = trained("Amounts as weights"), rows(6000, 1, "Amounts as weights").drop(columns="y")
    heavy = batch.assign(w=np.where(model.predict(batch), 4, 1) * batch["w"])
    result = model.monitor(piped(heavy), memory="1MB")
    share = np.average(model.predict(batch), weights=heavy["w"])
    assert result["at_threshold"]["flagged"]["value"] == pytest.approx(share) and result["weighted"]
    assert (
        found(result, "alert-rate")
        and model.monitor(heavy.rename(columns={"w": "v"}), weight="v")["weighted"]
    )
    with pytest.warns(metricfit.DataWarning, match="of these rows by weight"):
        model.predict(heavy)
    assert model.monitor(batch.assign(w=1e30 * batch["w"]))["status"] == "ok"
    for unweighted in (batch.drop(columns="w"), batch.assign(w=np.nan)):
        result = model.monitor(unweighted)
        assert result["status"] == "ok" and found(result, "not-compared")


def test_a_feed_that_is_mostly_unread_fails(tmp_path):
    for name, bad in (("a", 0), ("b", 0), ("c", 900)):
        lines = rows(1000 if bad else 2000, ord(name)).to_csv(index=False).splitlines()
        lines[len(lines) - bad :] = ["1,2"] * bad
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    assert trained().monitor(tmp_path, skip_bad_rows=True)["status"] == "failing"
    for command in (trained().monitor, trained().evaluate):
        assert command(tmp_path / "c.csv", skip_bad_rows=True)["status"] == "failing"
    noise = {f"n{j}": np.random.default_rng(j).normal(size=4000) for j in range(8)}
    wide = linear(rows(4000).assign(**noise))
    blank = rows(4000, 2).assign(**dict.fromkeys(noise, np.nan))
    assert wide.monitor(blank)["status"] == wide.evaluate(blank)["status"] == "failing"
    one = wide.monitor(rows(4000, 2).assign(**noise | {"n0": ["n/d", "0.1", "0.2", "0.3"] * 1000}))
    assert one["status"] == "ok" and [f["level"] for f in found(one, "unreadable-cells")] == ["info"]


@pytest.mark.parametrize("days", [360, 10])
@pytest.mark.parametrize("strays", [1, 60])
def test_stray_dates_do_not_hide_that_the_latest_period_fails(days, strays):
    batch = by_day(rows(12_000), days)
    latest = batch["at"] >= batch["at"].max() - pd.Timedelta(days=days // 15)
    batch["a"] = batch["a"].mask(latest)
    batch["y"] = batch["y"].mask(latest, batch["y"].to_numpy()[::-1])
    batch.loc[: strays - 1, "at"], batch.loc[99, "at"] = (
        pd.Timestamp("2099-12-31"),
        pd.Timestamp("1970-01-01"),
    )
    for command in (trained().evaluate, trained().monitor):
        result = command(batch, time="at")
        assert result["status"] == "failing" and len(result["periods"]) == 2 + min(days, 12)
        assert result["periods"][-1]["period"] == "2099-12-31" and not found(result, "empty-period")
    assert [(own["column"], own["alarm"]) for own in result["drift"]] == [("a", True)]


@pytest.fixture(scope="module")
def unsure():
    """A model whose windows differ so much that it promises next to nothing."""
    eras = [
        rows(1500, era, slope=slope, shift=shift)
        for era, (slope, shift) in enumerate([(1, 0)] * 3 + [(3, -3), (1, 1), (0.3, 0)])
    ]
    return linear(by_day(pd.concat(eras, ignore_index=True)), time="at", threshold="top=2%")


def test_a_promise_of_anything_is_not_printed_and_excuses_nothing(unsure, tmp_path):
    promise = unsure.summary["at_threshold"]["precision"]
    assert promise["high"] - promise["low"] > 0.75
    result = unsure.evaluate(by_day(rows(6000, slope=0)), report=tmp_path / "r.html")
    assert result["status"] == "failing"
    for page in (unsure._repr_html_(), (tmp_path / "r.html").read_text("utf-8")):
        spans = re.findall(r"([\d.]+)% to ([\d.]+)%", page)
        assert "too little to tell" in page and all(float(high) - float(low) < 76 for low, high in spans)


def test_scores_near_chance_fail_without_any_promise():
    batch = rows(6000, slope=0, shift=2)
    assert found(metricfit.evaluate(batch, scores="a", target="y"), "near-chance")
    assert linear(batch).evaluate(rows(2000, slope=0, shift=2))["status"] == "failing"
    assert metricfit.evaluate(rows(6000), scores="a", target="y")["status"] == "ok"


@pytest.mark.parametrize("world", ["Plain", "Ranked by amount", "Weights that undo a sampling"])
@pytest.mark.parametrize(
    ("how", "words"), [({"shift": 0.8}, "too low"), ({"slope": 2, "shift": -2}, "too cautious")]
)
def test_calibration_is_that_of_a_recount_and_counts_for_the_status(world, how, words):
    model, batch = trained(world), rows(8000, 2, world, **how)
    result, chances, weight = (
        model.evaluate(batch),
        model.predict_proba(batch)[:, 1],
        batch.get("w", 1 + 0 * batch["y"]),
    )
    figures, log_odds = result["calibration"], np.log(chances / (1 - chances))[:, None]
    assert (figures["observed"], figures["expected"]) == pytest.approx(
        (weight @ batch["y"], weight @ chances)
    )
    assert figures["ratio"]["low"] < figures["observed"] / figures["expected"] < figures["ratio"]["high"]
    slope = LogisticRegression(C=1e6).fit(log_odds, batch["y"], weight).coef_.item()
    assert figures["slope"]["value"] == pytest.approx(slope, rel=0.05)
    assert sum(band["observed"] for band in figures["bands"]) == pytest.approx(figures["observed"])
    assert result["status"] != "ok" and words in found(result, "miscalibrated")[0]["message"]


def test_calibration_is_judged_by_period_and_advice_on_it_only_by_evaluate(tmp_path):
    batch = by_day(pd.concat([rows(22_000), rows(2000, shift=1.5)], ignore_index=True))
    result = trained().evaluate(batch, time="at", report=tmp_path / "later.html")
    assert [own["status"] == "ok" for own in result["periods"]] == [True] * 11 + [False]
    linear(rows(3000, slope=0.1), report=tmp_path / "fit.html")
    later, fit = ((tmp_path / f"{name}.html").read_text("utf-8") for name in ("later", "fit"))
    assert "Calibration: the probabilities expect" in later and "--recalibrate" in later
    assert 'id="calibration"' in fit and "--recalibrate" not in fit


def test_a_model_that_allows_for_wrong_labels_is_calibrated_on_right_ones_too():
    model = trained("Wrong labels")
    noisy, clean = (model.evaluate(rows(9000, 3, world)) for world in ("Wrong labels", "Plain"))
    assert noisy["status"] == clean["status"] == "ok"
    assert noisy["calibration"]["allows_for_noise"] and "allows_for_noise" not in clean["calibration"]


@pytest.mark.usefixtures("short_trees")
@pytest.mark.parametrize("family", ["linear", "trees"])
def test_the_rare_towns_of_known_or_of_new_customers_are_no_drift(family):
    risk, size = np.random.default_rng(99).normal(size=5000), 1 / np.arange(1, 5001)

    def visits(seed, customers):
        towns = np.random.default_rng(100 + customers).choice(5000, 400, p=size / size.sum())
        rng = np.random.default_rng(seed)
        who, x = rng.integers(400, size=4000), rng.normal(size=4000)
        frame = pd.DataFrame({"customer_id": who + 400 * customers, "town": towns[who], "x": x})
        return frame.assign(
            y=rng.logistic(size=4000) < risk[frame.town] + x - 2, town="t" + frame.town.astype(str)
        )

    model = metricfit.fit(visits(0, 0), target="y", model=family)
    assert [model.monitor(visits(1, customers))["status"] for customers in (0, 1)] == ["ok", "ok"]
    for town in ("t0", "Elsewhere"):
        assert found(model.monitor(visits(1, 0).assign(town=town)), "column-drift")
