"""Codes and entities, through `fit`."""

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit._fit import codes
from metricfit._learners.trees import family, params
from metricfit._scoring.model import write_predictions
from tests.tables import auc_on, found, gaussian, piped, shops


@pytest.fixture(autouse=True)
def one_short_recipe(monkeypatch):
    monkeypatch.setattr(
        family, "_models_to_try", lambda training, task, counts, *_: [params.rough_params(counts.sum())]
    )


def fit(data, **options):
    return metricfit.fit(data, **{"target": "y", "model": "trees", **options})


def held(model):
    return {tuple(table["columns"]): table["values"] for table in model.info()["holds_statistics"]}


def test_a_whole_number_is_a_code_where_its_values_matter_more_than_their_order():
    frame, fresh = shops(8000), shops(8000, 1)
    model, as_number = fit(frame), fit(frame, types={"shop_id": "number"})
    assert [finding["columns"] for finding in found(model, "integer-codes")] == [["shop_id"]]
    assert held(model) == {("shop_id",): 300}
    assert not held(as_number) and not found(as_number, "integer-codes")
    assert auc_on(model, fresh) > auc_on(as_number, fresh) + 0.04
    figure = model.summary["metrics"]["auc"]
    assert figure["low"] < auc_on(model, fresh) < figure["high"]


@pytest.mark.expects("unseen-category")
@pytest.mark.parametrize(("count", "text"), [(300, False), (300, True), (2500, True)])
def test_the_file_holds_the_tables_and_reasons_still_add_up(count, text, tmp_path):
    fresh = shops(300, 1, count=count + 30, text=text)
    model = fit(shops(9000, count=count, text=text), output=tmp_path / "m.mfit")
    loaded, scores = metricfit.load(tmp_path / "m.mfit"), model.decision_function(fresh)
    assert held(loaded) == held(model) != {}
    respelled = fresh.assign(shop_id=" " + fresh["shop_id"] if text else fresh["shop_id"] * 1.0)
    respelled.to_csv(tmp_path / "fresh.csv", index=False)
    assert (loaded.decision_function(tmp_path / "fresh.csv") == scores).all()
    assert loaded.decision_function(fresh[7:8]) == scores[7]
    write_predictions(loaded, fresh, output=tmp_path / "out.csv", explain=2)
    out = pd.read_csv(tmp_path / "out.csv")
    assert out.filter(regex="contribution|base").sum(axis=1).to_numpy() == pytest.approx(scores, abs=1e-5)


def test_a_pair_gets_statistics_where_only_the_two_together_tell(tmp_path):
    def table(seed, rows=12_000):
        rng, risk = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(40, 40))
        risk -= risk.mean(axis=0) + risk.mean(axis=1)[:, None]
        user, shop = rng.integers(40, size=(2, rows))
        return pd.DataFrame(
            {
                "item": user,
                "shop": [f"s{n}" for n in shop],
                "y": 1 * (rng.logistic(size=rows) < 2 * risk[user, shop]),
            }
        )

    model = fit(table(0), output=tmp_path / "m.mfit")
    assert ("item", "shop") in held(model)
    assert auc_on(metricfit.load(tmp_path / "m.mfit"), table(1)) > 0.75


@pytest.mark.parametrize("count", [50, 2000, 10**9])
def test_random_or_unique_codes_add_no_optimism_and_cost_nothing(count):
    def table(seed):
        number, word = np.random.default_rng([seed, 1]).integers(count, size=(2, 8000))
        return gaussian(8000, seed).assign(number=number, word=[f"w{code}" for code in word])

    model, fresh = fit(table(0), types={"word": "category"}), table(1)
    assert not held(model) and not found(model, "integer-codes")
    assert model.summary["metrics"]["auc"]["low"] < auc_on(model, fresh)
    assert found(model, "idle-codes")[0]["columns"] == ["word"]


@pytest.mark.parametrize(("count", "memory"), [(60, "1GB"), (60, "100kB"), (3000, "1GB")])
def test_a_category_that_tells_nothing_moves_no_score(count, memory, tmp_path):
    words = [f"w{code}" for code in np.random.default_rng(1).integers(count, size=9000)]
    frame = gaussian(9000).assign(word=words)
    fit(frame, model="auto", types={"word": "category"}, memory=memory, output=tmp_path / "m.mfit")
    model = metricfit.load(tmp_path / "m.mfit")
    assert (model.decision_function(frame) == model.decision_function(frame.assign(word=words[::-1]))).all()


def breaches(rows, lasting=False):
    """Each till is unsafe for a stretch of days, or with `lasting` for ever or never."""
    rng = np.random.default_rng(0)
    day, till = np.sort(rng.uniform(0, 200, rows)), rng.integers(150, size=rows)
    since = day - rng.uniform(-40, 200, 150)[till]
    unsafe = till % 5 == 0 if lasting else (since > 0) & (since < 40)
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D").round("s")
    y = 1 * (rng.random(rows) < np.where(unsafe, 0.7, 0.05))
    return pd.DataFrame({"at": at, "till": [f"t{n}" for n in till], "x": rng.normal(size=rows), "y": y})


def test_statistics_that_fade_are_backtested_and_lean_on_recent_rows(monkeypatch):
    frame = breaches(22_000)
    past, future = frame[:20_000], frame[20_000:]
    model = fit(past)
    assert model.summary["backtest"] and 'along "at"' in model.summary["held_out"]["method"]
    assert model.summary["metrics"]["auc"]["value"] == pytest.approx(auc_on(model, future), abs=0.05)
    assert fit(past.sample(frac=1, random_state=0)).summary["backtest"]
    assert not fit(breaches(20_000, lasting=True)).summary["backtest"]
    monkeypatch.setattr(codes, "half_life", lambda *_: np.inf)
    assert auc_on(model, future) > auc_on(fit(past, time="at"), future) + 0.02


def test_with_groups_a_code_that_is_the_group_tells_nothing():
    frame = shops(6000)
    model = fit(frame.assign(firm=frame["shop_id"]), group="firm")
    assert not held(model)
    assert model.summary["metrics"]["auc"]["value"] < 0.66


def test_past_memory_statistics_come_from_every_row_of_a_pipe_or_a_state_folder(tmp_path):
    frame, fresh = shops(60_000, count=4000, text=True), shops(10_000, 1, count=4000, text=True)
    whole = auc_on(fit(frame), fresh)
    files = [tmp_path / "first.parquet", tmp_path / "second.parquet"]
    frame[:30_000].to_parquet(files[0])
    frame[30_000:].to_parquet(files[1])
    fit(files[0], memory="100kB", state=tmp_path / "state")
    for model in (fit(piped(frame), memory="100kB"), fit(files[1], memory="100kB", state=tmp_path / "state")):
        assert held(model) == {("shop_id",): 4000}
        assert auc_on(model, fresh) > whole - 0.01


@pytest.mark.parametrize("memory", ["1GB", "100kB"])
def test_with_time_the_figures_and_the_threshold_hold_for_later_rows(memory):
    frame, fresh = shops(16_000), shops(8000, 1)
    model = fit(
        frame.assign(day=np.arange(16_000) // 100),
        time="day",
        label_delay=5,
        memory=memory,
        threshold="top=10%",
    )
    assert held(model)
    assert model.summary["metrics"]["auc"]["value"] == pytest.approx(auc_on(model, fresh), abs=0.03)
    assert model.predict(fresh).mean() == pytest.approx(0.1, abs=0.03)
    assert found(model, "try-history")[0]["columns"] == ["shop_id"]


@pytest.mark.parametrize(("name", "hinted"), [("shop", True), ("unit_price", False)])
def test_an_amount_whose_values_repeat_gets_no_hint_at_history(name, hinted):
    frame = shops(6000).rename(columns={"shop_id": name}).assign(day=np.arange(6000) // 100)
    assert bool(found(fit(frame, time="day"), "try-history")) is hinted


@pytest.mark.expects("alert-rate", "column-drift")
@pytest.mark.parametrize(("count", "hidden"), [(300, True), (4000, False)])
def test_the_figures_for_seen_and_new_entities_are_those_of_such_rows(count, hidden):
    frame, fresh = shops(12_000, count=count), shops(30_000, 1, count=count)
    model = fit(frame)
    own, strangers = (
        model.summary["entities"]["shop_id"],
        fresh.assign(shop_id=fresh["shop_id"].sample(frac=1, random_state=0).to_numpy() + 1),
    )
    assert own["hidden"] is hidden
    adjusted = model.adjust(threshold="top=20%")
    for side, rows in (("seen", fresh[fresh["shop_id"].isin(frame["shop_id"])]), ("new", strangers)):
        figure = own[side]["metrics"]["auc"]
        assert figure["low"] - 0.015 < auc_on(model, rows) < figure["high"] + 0.015
        moved = adjusted.summary["entities"]["shop_id"][side]["at_threshold"]["precision"]
        assert moved["low"] - 0.03 < rows["y"][adjusted.predict(rows) == 1].mean() < moved["high"] + 0.03
        assert moved["value"] > own[side]["at_threshold"]["precision"]["value"]
    assert "shop_id, seen" in model._repr_html_()


def test_a_number_that_counts_the_days_does_not_come_back_as_a_code():
    frame = shops(8000).sort_values("shop_id")
    day = (frame.pop("shop_id") - 10**12) // 3
    frame = frame.assign(at=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"), day=day)
    assert not held(fit(frame))
