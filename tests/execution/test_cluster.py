"""A real cluster of two worker processes, on the loopback interface."""

import json
import os
import socket
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest

import metricfit
from metricfit._execution import cluster
from metricfit._execution import cluster as resident
from metricfit._learners.trees import family, params
from metricfit._scoring.model import write_predictions
from tests.classes.tables import payments
from tests.tables import linear, loans, missed_in_a_region, mixed, shops, verified

distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
FRESH = mixed(500, 9).assign(shop=["web", "only 1", "only 3", "north"] * 125)


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    # 15 s after a kill, the cluster would give that worker up for good if another test had just killed it.
    patient = pytest.importorskip("dask").config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patient, distributed.LocalCluster(**options) as workers, distributed.Client(workers) as client:
        yield client


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Sorted by label, and each with a category that no other has."""
    folder, frame = tmp_path_factory.mktemp("shards"), mixed(100_000).sort_values("y", ignore_index=True)
    for n in range(4):
        shard = frame[n * 25_000 : (n + 1) * 25_000].copy()
        shard.loc[shard.index[-2000:], "shop"] = f"only {n}"
        shard.to_parquet(folder / f"{n}.parquet", row_group_size=5000)
    return folder


def exact(data, **options):
    return linear(data, solver="exact", memory="500KB", **options)


def assert_same(first, second):
    ours, theirs = first.decision_function(FRESH), second.decision_function(FRESH)
    assert np.abs(ours - theirs).max() < 1e-4 * theirs.std()
    assert first.threshold == pytest.approx(second.threshold, abs=1e-3)
    assert first.summary["rows"] == second.summary["rows"]


@pytest.mark.expects("alert-rate", "column-drift", "unseen-category")
def test_workers_give_the_single_machine_model(client, shards, tmp_path):
    address = client.scheduler.address
    assert_same(exact(shards, scheduler=address), exact(shards))
    assert_same(exact(shards / "3.parquet", scheduler=address), exact(shards / "3.parquet"))
    assert_same(exact(shards, scheduler=address, state=tmp_path), exact(shards))
    assert_same(exact(shards, scheduler=address, model="additive"), exact(shards, model="additive"))


def test_workers_give_the_single_machine_card(client, shards):
    options = {"target": "y", "model": "scorecard", "max_items": 3, "effort": "quick", "memory": "100KB"}
    there, here = (metricfit.fit(shards, scheduler=at, **options) for at in (client.scheduler.address, None))
    assert there.items.equals(here.items) and len(here.items) == 3


@pytest.mark.expects("alert-rate", "column-drift")
def test_a_dask_frame_uses_the_active_client(client, shards):
    frame = pytest.importorskip("dask.dataframe").read_parquet(shards)
    with distributed.get_task_stream(client) as stream:
        model = exact(frame)
    assert any(str(task["key"]).startswith("_merge") for task in stream.data)
    assert_same(model, exact(shards))
    np.testing.assert_allclose(model.decision_function(frame), model.decision_function(shards))


@pytest.mark.expects("column-drift", "unseen-category")
def test_a_dask_frame_gives_the_model_of_the_whole_frame(client):
    frame = mixed(30_000).sort_values("y", ignore_index=True)
    shared, whole = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=5), exact(frame)
    assert_same(exact(shared), whole)
    # Dask does not know the lengths of persisted partitions, so the rows fall in other folds.
    scores = [model.decision_function(FRESH) for model in (exact(shared.persist()), whole)]
    assert np.corrcoef(scores)[0, 1] > 0.999


def die_once(marker, work, piece):
    if piece.start and not os.path.exists(marker):
        open(marker, "w").close()
        os._exit(1)
    return work(piece)


@pytest.mark.expects("alert-rate", "column-drift")
def test_killing_a_worker_changes_nothing(client, shards, tmp_path, monkeypatch):
    merged = cluster.DaskExecutor._merged
    monkeypatch.setattr(
        cluster.DaskExecutor,
        "_merged",
        lambda self, work, pieces: merged(self, partial(die_once, tmp_path / "died", work), pieces),
    )
    assert_same(exact(shards, scheduler=client.scheduler.address), exact(shards))
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2, timeout=120)


@pytest.mark.expects(
    "alert-rate",
    "below-promise",
    "column-drift",
    "miscalibrated",
    "noise-unproven",
    "noise-upper-bound",
    "score-drift",
)
def test_predict_evaluate_and_audit_run_there_too(client, shards, tmp_path):
    model, outputs = exact(shards, scheduler=client.scheduler.address), []
    mixed(20_000, 1).to_parquet(tmp_path / "fresh.parquet")
    both = [*sorted(shards.iterdir()), tmp_path / "fresh.parquet"]
    for name, options in [("here", {}), ("there", {"scheduler": client.scheduler.address})]:
        worded = {"explain": 2, "wording": {"a": {"high": "A is up to {value}."}}}
        result = write_predictions(model, shards, tmp_path / f"p{name}.parquet", **worded, **options)
        assert "unworded" in [finding["code"] for finding in result["findings"]]
        metricfit.audit(shards / "3.parquet", target="y", output=tmp_path / f"a{name}.parquet", **options)
        audited = pd.read_parquet(tmp_path / f"a{name}.parquet").sort_values("row", ignore_index=True)
        outputs.append(
            (pd.read_parquet(tmp_path / f"p{name}.parquet"), audited, model.evaluate(both, **options))
        )
    here, there = outputs
    pd.testing.assert_frame_equal(here[0], there[0])
    assert there[0]["sentence_1"].str.startswith("A is up to").any()
    pd.testing.assert_frame_equal(here[1], there[1], atol=1e-6)
    assert there[2]["metrics"]["auc"] == pytest.approx(here[2]["metrics"]["auc"])
    assert there[2]["left_out"] == here[2]["left_out"] == 100_000


def test_a_bad_row_on_a_worker_gives_the_usual_error(client, tmp_path):
    for name, tail in [("a", ""), ("b", "1,2\n")]:
        (tmp_path / f"{name}.csv").write_text(mixed(25_000).to_csv(index=False) + tail)
    with pytest.raises(metricfit.InputError, match=r"b\.csv, line 25,?002"):
        exact(tmp_path, scheduler=client.scheduler.address)


def test_a_version_mismatch_is_named(client, shards, monkeypatch):
    monkeypatch.setattr(cluster, "__version__", "99.0")
    with pytest.raises(metricfit.InputError, match=f"has metricfit {metricfit.__version__}, not 99.0"):
        exact(shards, scheduler=client.scheduler.address)


def test_an_unreachable_scheduler_is_named(shards, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(metricfit.InputError, match="Cannot reach a Dask scheduler"):
            exact(shards, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


@pytest.mark.expects("alert-rate", "column-drift")
def test_scheduler_local_starts_its_own_workers(shards):
    assert_same(exact(shards, scheduler="local", threads=2), exact(shards))


def test_a_shuffle_upstream_runs_once_on_the_workers(client, tmp_path):
    def logged(part):
        (tmp_path / os.urandom(8).hex()).touch()
        return part

    dd, frame = pytest.importorskip("dask.dataframe"), mixed(3000)
    spread = dd.from_pandas(frame, npartitions=6).map_partitions(logged, meta=frame[:0])
    assert linear(spread.shuffle("a"), solver="exact").summary["rows"] == 3000
    assert len(list(tmp_path.iterdir())) == 6


@pytest.mark.expects("column-drift", "unseen-category")
@pytest.mark.usefixtures("short_trees")
def test_workers_keep_the_rows_for_the_trees_and_losing_one_changes_nothing(client, tmp_path, monkeypatch):
    mixed(60_000).drop(columns="day").to_parquet(tmp_path / "rows.parquet", row_group_size=5000)
    fit = partial(
        metricfit.fit,
        tmp_path / "rows.parquet",
        target="y",
        model="trees",
        memory="200KB",
        threshold="fpr=0.1%",
    )
    here, draws, pooled = fit(), [], family.pooled_draw

    def kill_at_the_second(samples, size):
        draws.append(len(samples))
        if len(draws) == 2:
            holders = client.run(lambda: bool(resident._residents) and os.getpid())
            psutil.Process(max(holders.values())).kill()
        return pooled(samples, size)

    monkeypatch.setattr(family, "pooled_draw", kill_at_the_second)
    there = fit(scheduler=client.scheduler.address)
    assert_same(there, here)
    assert there.summary["held_out"] == here.summary["held_out"]
    assert len(draws) > 2
    client.wait_for_workers(2, timeout=120)
    assert not any(client.run(lambda: len(resident._residents)).values())


@pytest.mark.expects("noise-depends-on-row")
def test_workers_give_the_same_review_and_the_same_use_of_verdicts(client, tmp_path):
    table = verified(*missed_in_a_region(20_000), 0.05).assign(chance=0.05)
    table.to_parquet(path := tmp_path / "rows.parquet", row_group_size=4000)
    roles = {"target": "y", "checked": "v", "checked_chance": "chance", "memory": "200kB"}
    here, there = (
        (
            metricfit.audit(path, review=100, keep="a", scheduler=address, **roles).queue,
            metricfit.evaluate(path, scores="a", scheduler=address, **roles)["checked"]["wrong"],
            linear(path, scheduler=address, **roles).summary["tau_pos"]["value"],
        )
        for address in (None, client.scheduler.address)
    )
    assert here[0]["row"] == there[0]["row"] and here[0]["a"] == there[0]["a"]
    assert here[1:] == pytest.approx(there[1:], abs=1e-3)


@pytest.mark.expects("repeated-entity")
def test_workers_count_the_same_statistics_of_codes(client, tmp_path, monkeypatch):
    monkeypatch.setattr(family, "_models_to_try", lambda *_: [params.rough_params(5000)])
    shops(30_000, count=2000, text=True).to_parquet(path := tmp_path / "rows.parquet", row_group_size=5000)
    fresh = shops(500, 1, count=2000, text=True)
    here, there = (
        metricfit.fit(path, target="y", model="trees", memory="100kB", scheduler=address)
        for address in (None, client.scheduler.address)
    )
    assert here.info()["holds_statistics"] == there.info()["holds_statistics"] != []
    assert here.decision_function(fresh) == pytest.approx(there.decision_function(fresh), abs=1e-4)


def test_history_reads_on_workers_too(client, tmp_path):
    frame = shops(3000).assign(at=np.arange(3000) % 977)
    files = [tmp_path / f"{at}.csv" for at in range(3)]
    for at, file in enumerate(files):
        frame[1000 * at : 1000 * (at + 1)].to_csv(file, index=False)
    options = {"time": "at", "entity": "shop_id", "amount": "size", "target": "y", "label_delay": 20}
    metricfit.history(files, output=tmp_path / "here.out.csv", **options)
    metricfit.history(files, output=tmp_path / "there.out.csv", scheduler=client.scheduler.address, **options)
    assert (tmp_path / "there.out.csv").read_text() == (tmp_path / "here.out.csv").read_text()


@pytest.mark.expects(
    "miscalibrated", "alert-rate", "below-promise", "column-drift", "few-rows", "score-drift"
)
def test_workers_monitor_adjust_and_compare_as_one_machine_does(client, tmp_path):
    frame, there = loans(9000, 1), {"scheduler": client.scheduler.address}
    frame.loc[6000:, "rate"] *= 100
    for at in range(3):
        frame[3000 * at : 3000 * (at + 1)].to_csv(tmp_path / f"{at}.csv", index=False)
    model, old = linear(loans(5000), amount="amount", metric="amount@5%"), linear(loans(500))
    for run in (
        lambda **how: model.monitor(tmp_path, **how),
        lambda **how: model.monitor(tmp_path, time="day", **how),
        lambda **how: model.evaluate(tmp_path, time="day", against=old, by=["grade", "noise"], **how),
        lambda **how: model.adjust(tmp_path, recalibrate=True, **how).summary,
    ):
        here, remote = (
            json.loads(json.dumps(run(**how)), parse_float=lambda text: f"{float(text):.6g}")
            for how in ({}, there)
        )
        assert here == remote


@pytest.mark.expects("few-rows")
def test_many_classes_come_out_as_in_one_process(client, tmp_path):
    rows = payments(24_000, shares=(0.9, 0.06, 0.037, 0.003))
    for n, part in enumerate(np.array_split(np.arange(len(rows)), 4)):
        rows.iloc[part].to_parquet(tmp_path / f"{n}.parquet")
    options = {"target": "kind", "model": "linear", "memory": "200KB"}
    far = {"scheduler": client.scheduler.address}
    here, there = metricfit.fit(tmp_path, **options), metricfit.fit(tmp_path, **options, **far)
    payments(3000, 1, (0.9, 0.06, 0.037, 0.003)).to_parquet(later := tmp_path / "later.pq")
    np.testing.assert_allclose(there.predict_proba(later, **far), here.predict_proba(later), atol=1e-6)
    assert here.evaluate(later, **far)["confusion"] == here.evaluate(later)["confusion"]
    assert here.monitor(later, **far)["classes"]["card"]["flagged"] == (here.predict(later) == "card").sum()
