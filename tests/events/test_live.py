"""`Model.live`, against the scores of a batch."""

import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit import InputError
from tests.events.payments import ROLES, model, quietly, split


def batch(rows, past):
    return quietly(model().decision_function, rows, past=past)


def scored(live, rows):
    return [live.score(event).score for event in rows.to_dict("records")]


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def test_it_gives_the_batch_scores_with_labels_that_come_late():
    past, today = split()
    waiting, found = today[today["fraud"] == 1].to_dict("records"), []
    with model().live(past) as live:
        for event in today.drop(columns="fraud").to_dict("records"):
            while waiting and waiting[0]["at"] < event["at"] - pd.Timedelta(days=1):
                assert live.label(waiting.pop(0)["tx"], 1)
            found.append(live.score(event).score)
    assert_same(found, batch(today, past))


def test_an_event_out_of_order_is_scored_by_what_was_known():
    past, today = split()
    today = today.iloc[np.argsort(np.arange(400) + np.random.default_rng(0).uniform(0, 60, 400))]
    with model().live(past) as live:
        found = scored(live, today)
    for count in range(1, 400, 37):
        assert_same(found[count - 1], batch(today[:count], past)[-1])


def test_an_event_is_read_as_a_table_is():
    past, today = split()
    events = today[:40].astype({"at": str, "shop": float}).to_dict("records")
    events[3]["amount"], events[5]["card"], events[7]["amount"] = None, None, "$12.50"
    events[9] = {name.upper(): cell for name, cell in events[9].items()}
    with model().live(past) as live:
        found = [quietly(live.score, event).score for event in events]
    events[9] = {name.lower(): cell for name, cell in events[9].items()}
    assert_same(found, batch(events, past))


def test_a_repeated_id_counts_once_and_a_label_can_be_taken_back():
    past, today = split()
    with model().live(past) as live:
        held, first = len(live), scored(live, today[:50])
        assert scored(live, today[:50].assign(at=today["at"][60])) != [] and len(live) == held + 50
        assert scored(live, today[:50]) == first
        for tx in past["tx"][past["fraud"] == 1][-40:]:
            live.label(tx, 0)
        past.loc[past.index[past["fraud"] == 1][-40:], "fraud"] = 0
        assert_same(scored(live, today[50:]), batch(today, past)[50:])


def test_threads_share_it():
    past, today = split()
    with model().live(past) as live, ThreadPoolExecutor(4) as pool:
        hours = [rows.to_dict("records") for _, rows in today[:500].groupby("at")]
        found = [
            each.score for events in hours for each in list(pool.map(live.score, 2 * events))[: len(events)]
        ]
    assert_same(found, batch(today, past)[:500])


def test_memory_is_bounded_by_the_windows_and_a_wrong_date_loses_nothing():
    past, today = split()
    with model().live(past) as live:
        held = len(live)
        found = scored(live, today[:5])
        live.score(today.iloc[0].to_dict() | {"tx": "typo", "at": pd.Timestamp("2099-01-01")})
        assert_same(found + scored(live, today[5:]), batch(today, past))
        assert held < len(past) / 3 and len(live) < 1.2 * held
        with pytest.raises(InputError, match="too late"):
            live.score(today.iloc[0].to_dict() | {"tx": "old"})
        with pytest.warns(metricfit.DataWarning, match="No recent event"):
            assert not live.label("tx-0", 1)


KILLED = """
import os, sys, pandas, metricfit
live = metricfit.load("m.mfit").live("past.parquet", state="live.db")
for event in pandas.read_parquet("today.parquet").to_dict("records"):
    label = event.pop("fraud")
    live.score(event)
    live.label(event["tx"], label)
os.kill(os.getpid(), 9)
"""


@pytest.mark.skipif(os.name != "posix", reason="It kills a process by a signal.")
def test_a_state_survives_a_kill(tmp_path):
    past, today = split()
    model().save(tmp_path / "m.mfit")
    past.to_parquet(tmp_path / "past.parquet")
    today[:700].to_parquet(tmp_path / "today.parquet")
    assert subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path, check=False).returncode == -9
    expected, state = batch(today, past), tmp_path / "live.db"
    assert state.stat().st_mode & 0o077 == 0
    with model().live(state=state) as live:
        assert_same(scored(live, today[690:900]), expected[690:900])
    with model().live(pd.concat([past, today[:800]]), state=state) as live:
        assert_same(scored(live, today[900:]), expected[900:])


def test_two_servers_share_a_state(tmp_path):
    past, today = split()
    with (
        model().live(past, state=tmp_path / "s.db") as one,
        model().live(past, state=tmp_path / "s.db") as other,
    ):
        found = [(one, other)[at % 2].score(event).score for at, event in enumerate(today.to_dict("records"))]
    assert_same(found, batch(today, past))


def test_without_ids_a_restart_counts_nothing_twice(tmp_path):
    past, today = (table.drop(columns="tx") for table in split())
    fitted = quietly(metricfit.fit, past, **ROLES | {"id": None}, model="linear", effort="quick")
    today = pd.concat([today[:1], today])  # Two payments that are alike.
    with fitted.live(past, state=tmp_path / "s.db") as live:
        found = scored(live, today[:100])
        with pytest.raises(InputError, match="Fit it with --id"):
            live.label("tx-1", 1)
    with fitted.live([past, today[:100]], state=tmp_path / "s.db") as live:
        found += scored(live, today[100:300])
    assert_same(found, quietly(fitted.decision_function, today[:300], past=past))
    with pytest.raises(InputError, match="other entities, ID"):
        model().live(state=tmp_path / "s.db")


def test_bad_input_is_refused_and_nothing_is_recorded(tmp_path):
    past, today = split()
    for earlier in (None, past[-300:]):
        with pytest.raises(InputError, match="looks back 6d"):
            model().live(earlier)
    (tmp_path / "notes.txt").write_text("mine " * 100)
    with closing(sqlite3.connect(tmp_path / "mine.db")) as connection:
        connection.execute("CREATE TABLE events (a)")
    for name in ("notes.txt", "mine.db"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match="live model's state"):
            model().live(past, state=tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    event = today.iloc[0].to_dict()
    with model().live(past) as live:
        held = len(live)
        for bad in (event | {"at": "soon"}, event | {"fraud": "maybe"}, {"tx": 1, "at": event["at"]}, [1]):
            with pytest.raises(InputError):
                live.score(bad)
        assert len(live) == held


@pytest.mark.parametrize("folder", sorted(Path(__file__).parents[1].glob("fixtures/format-*/events")))
def test_the_model_and_the_state_of_each_release_open(folder, tmp_path):
    later = pd.read_csv(folder / "later.csv")
    state = shutil.copy(folder / "live.sqlite", tmp_path)
    with metricfit.load(folder / "model.mfit").live(state=state) as live:
        assert_same(scored(live, later.drop(columns="score")), later["score"])
