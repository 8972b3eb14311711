"""`fit` with `entity`, and scoring with `past`."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

import metricfit
from metricfit import InputError
from tests.events.payments import ROLES, START, added, model, payments, quietly, split


def scores(data, **options):
    return quietly(model().decision_function, data, **options)


def test_history_finds_what_single_rows_cannot():
    past, today = split()
    plain = quietly(metricfit.fit, past, target="fraud", id="tx", time="at", label_delay="2d", effort="quick")
    with_history = average_precision_score(today["fraud"], scores(today, past=past))
    assert with_history > 0.15 + average_precision_score(
        today["fraud"], quietly(plain.decision_function, today)
    )


def test_the_columns_are_those_of_history():
    past, today = split()
    ours = added(model(), today, past=past)
    roles = {name: ROLES[name] for name in ROLES if name != "id"}
    theirs = metricfit.history(payments(), **roles, amount="amount").to_pandas()[len(past) :]
    for name in ("card_seconds_since_last", "shop_seconds_since_last"):  # A model looks no further back.
        theirs.loc[theirs[name] > 4 * 86_400, name] = np.nan
    assert ours.shape == (len(today), 18)
    np.testing.assert_array_equal(ours, theirs[ours.columns].astype(float))


def test_how_the_events_are_handed_over_changes_no_score(tmp_path):
    past, today = split()
    expected = scores(today, past=past)
    past.to_parquet(tmp_path / "past.parquet")
    today[:700].to_csv(tmp_path / "a.csv", index=False)
    today[700:].to_json(tmp_path / "b.jsonl", orient="records", lines=True, date_format="iso")
    recent = past[past["at"] >= today["at"].min() - pd.Timedelta(days=6)]
    for data, earlier in [
        ([tmp_path / "a.csv", tmp_path / "b.jsonl"], tmp_path / "past.parquet"),
        (io.BytesIO(today.to_csv(index=False).encode()), iter([past[:99], past[99:]])),
        (today, recent.sample(frac=1, random_state=0)),
        (today, payments()),  # It holds today's rows too.
        (today, [past, recent]),
        (today.drop(columns="fraud"), payments()),  # Their labels come from there.
        (today.drop(columns="tx"), payments()),
        (today.assign(card_count_1d=-1), past),
    ]:
        np.testing.assert_array_equal(scores(data, past=earlier), expected)
    np.testing.assert_array_equal(scores(today[::-1], past=past), expected[::-1])


def test_long_tables_and_little_memory_change_no_score(monkeypatch):
    past, today = split()
    expected = scores(today, past=past)
    monkeypatch.setattr("metricfit._history.compute.BLOCK_ROWS", 100)
    monkeypatch.setattr("metricfit._history.compute._LEAST_MEMORY", 100_000)
    np.testing.assert_array_equal(scores(today, past=payments(), memory=1), expected)


def test_a_bad_row_moves_no_other(tmp_path):
    past, today = split()
    lines = today.to_csv(index=False).splitlines()
    (path := tmp_path / "t.csv").write_text("\n".join([*lines[:9], "a,b,c,d,e,f,g,h", "", *lines[9:]]))
    found = scores(path, past=past, skip_bad_rows=True)
    np.testing.assert_array_equal(found, np.insert(scores(today, past=past), 8, np.nan))


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 190), st.integers(0, 2**31))
def test_nothing_after_a_row_changes_its_score(hour, seed):
    (past, today), rng = split(), np.random.default_rng(seed)
    now = today["at"].min() + pd.Timedelta(hours=hour)

    def changed(table):
        later, unripe = table["at"] > now, table["at"] >= now - pd.Timedelta(days=2)
        other = today.sample(len(table), replace=True, random_state=rng).set_index(table.index)
        other["at"] = now + pd.to_timedelta(rng.integers(1, 10**6, len(table)), "s")
        other["amount"] *= rng.choice([1, -1, 1e9], len(table))
        table = table.mask(later, other.assign(tx=table["tx"]), axis=0)
        return table.assign(fraud=np.where(unripe, rng.integers(2, size=len(table)), table["fraud"]))

    kept = (today["at"] <= now).to_numpy()
    np.testing.assert_array_equal(
        scores(changed(today), past=changed(past))[kept], scores(today, past=past)[kept]
    )


def test_a_label_counts_once_it_is_older_than_the_delay():
    past, today = split()
    one = today[:1].assign(shop=999)
    ages = [pd.Timedelta(days=2), pd.Timedelta(days=2, seconds=1), pd.Timedelta(days=6), pd.Timedelta("6D1s")]
    frauds = pd.concat([one.assign(at=one["at"] - age, fraud=1, tx=str(age)) for age in ages])
    assert added(model(), one, past=[past, frauds])["shop_positives_4d"].tolist() == [2]
    assert added(model(), [one, frauds], past=past)["shop_positives_4d"][0] == 2


@pytest.mark.parametrize(
    ("earlier", "message"),
    [
        (lambda past: None, "looks back 6d.* from 2024-03-27 on, and there are none"),
        (lambda past: past[past["at"] >= "2024-03-30"], "from 2024-03-27 on, and they start at 2024-03-30"),
        (lambda past: past[past["at"] < "2024-03-28"], "none after about 2024-03-27"),
        (lambda past: past.drop(columns="fraud"), 'Give the column "fraud" in --past'),
        (lambda past: past.drop(columns="shop"), 'no column "shop"'),
    ],
)
def test_too_little_past_is_refused(earlier, message):
    past, today = split()
    for command in (model().predict, model().evaluate, model().monitor, model().adjust, model().queue):
        with pytest.raises(InputError, match=message):
            command(today.assign(fraud=None), past=earlier(past))


def test_the_model_holds_no_event_and_keeps_its_recipe(tmp_path):
    past, today = split()
    model().save(path := tmp_path / "m.mfit")
    assert not model().info()["personal_data"] and b"tx-1" not in path.read_bytes()
    adjusted = quietly(model().adjust, today, past=past, recalibrate=True), model().adjust(threshold="top=5")
    for twin in (metricfit.load(path), pickle.loads(pickle.dumps(model())), *adjusted):
        np.testing.assert_array_equal(
            quietly(twin.decision_function, today, past=past), scores(today, past=past)
        )


def test_a_sound_period_raises_no_alarm_and_training_rows_are_known():
    past, today = split()
    assert quietly(model().monitor, today, past=past)["drift"][0]["alarm"] is False
    seen = past[past["at"] >= "2024-03-25"]
    assert quietly(model().evaluate, [seen, today], past=past[1000:])["left_out"] >= 0.7 * len(seen)


def test_the_backtest_drops_columns_that_say_nothing():
    table = payments().assign(desk=np.random.default_rng(0).integers(50, size=len(payments())))
    fitted = quietly(metricfit.fit, table, **ROLES | {"entity": ["card", "shop", "desk"]}, effort="quick")
    (idle,) = (
        finding["columns"] for finding in fitted.summary["findings"] if finding["code"] == "idle-history"
    )
    assert any(name.startswith("desk") for name in idle) and not any(fitted.importance[name] for name in idle)
    assert not {"shop_positives_4d", "card_amount_ratio_4d"} & set(idle)


@pytest.mark.parametrize(("arrived", "learned"), [(1.0, True), (0.5, False), (0.0, False)])
def test_the_latest_labels_are_learned_only_if_they_have_arrived(arrived, learned):
    table, rng = payments(30_000).copy(), np.random.default_rng(0)
    table["fraud"] = (rng.random(len(table)) < np.where(table["amount"] > 50, 0.3, 0.1)).astype(int)
    table.loc[
        (table["at"] > START + pd.Timedelta(days=38)) & (rng.random(len(table)) >= arrived), "fraud"
    ] = 0
    summary = quietly(metricfit.fit, table, **ROLES, model="linear", effort="quick").summary
    assert (summary["backtest"][-1]["end"] > "2024-04-09") is learned


def test_validation_rows_have_the_training_rows_for_their_past():
    past, today = split()
    fitted = quietly(metricfit.fit, past, **ROLES | {"label_delay": None}, validation=today, solver="exact")
    measured = quietly(fitted.evaluate, today, past=past)["metrics"]["auc"]["value"]
    assert fitted.summary["metrics"]["auc"]["value"] == pytest.approx(measured, abs=1e-6)


def test_two_models_with_other_recipes_are_compared():
    past, today = split()
    other = quietly(metricfit.fit, past, **ROLES | {"label_delay": "1d"}, model="linear", effort="quick")
    against = quietly(model().evaluate, today, past=past, against=other)["against"]["metrics"]
    alone = quietly(other.evaluate, today, past=past, metric=["auc", "prec@10"], per="day", unit="card")[
        "metrics"
    ]
    assert [against[key]["value"] for key in alone] == pytest.approx([alone[key]["value"] for key in alone])


def test_many_classes_and_audit_take_history():
    past, today = split()
    kinds = past.assign(fraud=np.where(past["fraud"], np.where(past["shop"] % 2, "odd", "even"), "none"))
    many = quietly(metricfit.fit, kinds, **ROLES, effort="quick")
    with many.live(kinds) as live:
        first = live.score(today.drop(columns="fraud").iloc[0].to_dict()).probability
    assert list(first.values()) == pytest.approx(quietly(many.predict_proba, today[:1], past=kinds)[0])
    aucs = [
        quietly(metricfit.audit, past, **roles).summary["metrics"]["auc"]["value"]
        for roles in (ROLES, {"target": "fraud", "id": "tx", "ignore": "at"})
    ]
    assert aucs[0] > aucs[1] + 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None, "label_delay": None}, "--entity needs --time"),
        ({"entity": None}, "--window needs --entity"),
        ({"entity": "crad"}, 'Did you mean "card"'),
        ({"window": 3}, "needs a unit"),
        ({"state": "folder"}, "keeps no events"),
        ({"per": "day", "noise": "auto"}, "cannot go with --per"),
        ({"unit": "nobody"}, r'no column "nobody" \(--unit\)'),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        metricfit.fit(split()[0], **ROLES | options)


def test_what_has_no_past_says_what_to_use(tmp_path):
    with pytest.raises(InputError, match="Use live"):
        model().score_one(split()[1].iloc[0].to_dict())
    with pytest.raises(InputError, match="No export carries"):
        model().export(tmp_path / "m.sql")
    with pytest.warns(metricfit.DataWarning, match="--past had no effect"):
        plain = quietly(metricfit.fit, payments()[["amount", "fraud"]], target="fraud", model="linear")
        plain.predict(payments(), past=payments())
