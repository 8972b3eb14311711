"""Legal tables and options at the edges of what `fit` and `predict` meet."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from threadpoolctl import threadpool_info, threadpool_limits

import metricfit
from metricfit._execution.executor import Workers
from metricfit._families import streaming as follower
from metricfit._features.encoding import Encoding
from metricfit._summaries import ledger as state
from metricfit._summaries.passes import Needs, empty_summary, first_pass
from metricfit._threads import limit_threads
from metricfit._workflows.options import DataOptions
from metricfit._workflows.predict import write_predictions
from tests.training.tables import auc_on, gaussian, linear, noted


def pieces(frame, size):
    return (frame[start : start + size] for start in range(0, len(frame), size))


@pytest.mark.parametrize("share", [0.05, 0.8])
def test_checked_rows_give_the_rates_when_the_table_outgrows_memory(share):
    rng = np.random.default_rng(1)
    frame = gaussian(60_000, share=0.1, gap=2, columns=2)
    truth, luck = frame["y"].to_numpy(), rng.random(len(frame))
    frame["y"] = np.where(truth == 1, luck > 0.3, luck < 0.02)
    frame["verified"] = np.where(rng.random(len(frame)) < share, truth, np.nan)
    summary = linear(frame, checked="verified", memory="10kB").summary
    assert summary["tau_pos"]["value"] == pytest.approx(0.3, abs=0.07)
    assert summary["tau_neg"]["value"] == pytest.approx(0.02, abs=0.01)


@pytest.mark.parametrize(("rule", "flags"), [("top=20%", True), ("recall=0.5", True), ("fpr=10%", False)])
def test_the_threshold_does_not_pass_among_identical_rows(rule, flags):
    rng = np.random.default_rng(2)
    shop = rng.choice(["a", "b", "c"], 3000)
    frame = pd.DataFrame({"shop": shop, "y": rng.random(3000) < np.where(shop == "a", 0.4, 0.1)})
    model = linear(frame, threshold=rule)
    flagged = model.predict(frame)
    np.testing.assert_array_equal(flagged, (shop == "a") & flags)
    assert model.summary["at_threshold"]["flagged"]["value"] == pytest.approx(flagged.mean(), abs=0.01)
    assert noted(model, "threshold for") == (rule != "recall=0.5")


def test_a_few_groups_never_share_one_fold():
    frame = gaussian(120)
    for first in range(25, 35):
        model = linear(frame.assign(site=first + np.arange(120) % 2), group="site")
        assert model.summary["held_out"]["rows"] == 120
    model = linear(frame.assign(site=np.arange(120) % 5), group="site")
    assert model.summary["held_out"]["method"] == "5-fold cross-validation"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("top", [None, 100])
def test_columns_stay_aligned_when_only_some_files_have_the_id(tmp_path, suffix, top):
    frame = gaussian(50).assign(case=[f"c{n}" for n in range(50)])
    model, output = linear(frame, id="case"), tmp_path / f"out.{suffix}"
    scores = np.tile(model.decision_function(frame), 2)
    for order in (1, -1):
        write_predictions(model, [frame, frame.drop(columns="case")][::order], output, top=top)
        written = getattr(pd, f"read_{suffix}")(output).sort_values("row")
        np.testing.assert_allclose(written["score"], scores)
        if order == 1:
            assert written["case"].fillna("").tolist() == [*frame["case"], *[""] * 50]


def test_overlapping_callers_leave_blas_as_they_found_it():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, user_api="blas"):
        before, first, second = counts(), limit_threads(np.int64(1)), limit_threads(1)
        first.__enter__()
        second.__enter__()
        # As two threads may do, the first in is the first out.
        first.__exit__(None, None, None)
        during = counts()
        second.__exit__(None, None, None)
        assert during <= {1} and counts() == before


def test_a_streaming_solver_weighs_one_batch_against_another():
    frame = gaussian(60_000, columns=2, share=0.4, gap=1).assign(w=1.0)
    frame.loc[20_000:, "w"] = 1e-4
    frame.loc[20_000:, "x0"] *= -1
    model = linear(pieces(frame, 5_000), weight="w", solver="opauc", memory="10kB")
    assert noted(model, "as they came")
    assert auc_on(model, frame[:20_000]) > 0.83


def test_a_streaming_solver_gives_up_once_on_a_wide_table(monkeypatch):
    looks, count_keys = [], follower.count_keys
    monkeypatch.setattr(follower, "count_keys", lambda rows: looks.append(1) or count_keys(rows))
    monkeypatch.setattr(follower, "DENSE_LIMIT", 1)
    model = linear(pieces(gaussian(20_000, columns=2), 2_000), solver="opauc", memory="10kB")
    assert len(looks) == 1 and noted(model, "trained on a sample")


def test_wide_moments_need_little_beyond_themselves():
    frame, width = gaussian(60, columns=600, share=0.5), 600
    linear(frame[["x0", "y"]], solver="exact")
    tracemalloc.start()
    try:
        linear(frame, solver="exact", threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.2 * 80 * width**2


def test_a_file_mended_after_a_stop_does_not_cost_the_whole_state(tmp_path, monkeypatch):
    old, new, folder = tmp_path / "old.csv", tmp_path / "new.csv", tmp_path / "state"
    gaussian(100).to_csv(old, index=False)
    gaussian(100, 1).to_csv(new, index=False)
    linear(old, state=folder)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        save = state.Ledger._save

        def stop(ledger):
            save(ledger)
            raise KeyboardInterrupt

        patch.setattr(state, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(state.Ledger, "_save", stop)
        linear(new, state=folder)
    gaussian(150, 1).to_csv(new, index=False)
    with pytest.raises(metricfit.InputError, match=r"Delete .*progress\.npz"):
        linear(new, state=folder)
    (folder / "progress.npz").unlink()
    assert linear(new, state=folder).summary["rows"] == 250


@pytest.mark.parametrize("family", ["auto", "kernel", "trees", "knn"])
@pytest.mark.parametrize(
    "column",
    [
        [1.0] * 6,
        list("ababab"),
        pd.date_range("2024-01-01", periods=6),
        [0.5, np.nan, 2.5, 0.1, np.nan, 0.2],
    ],
    ids=["constant", "category", "date", "gaps"],
)
def test_six_rows_of_one_column_save_pickle_and_score_one_at_a_time(family, column, tmp_path):
    frame, path = pd.DataFrame({"x": column, "y": [0, 1, 0, 1, 0, 0]}), tmp_path / ("模" * 80)
    model = metricfit.fit(frame, target="y", model=family, output=path)
    scores = model.decision_function(frame)
    assert np.isfinite(scores).all()
    for copy in (metricfit.load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.decision_function(frame[1:2]), scores[1:2], atol=1e-4)


def test_a_streaming_solver_sees_the_batch_that_filled_the_sample():
    model = linear(gaussian(30_000, columns=2), solver="opauc", memory="10kB")
    seen = next(note for note in model.summary["notes"] if "as they came" in note).split()[3]
    assert int(seen.replace(",", "")) == pytest.approx(0.8 * 30_000, rel=0.02)


@pytest.mark.parametrize(("offset", "lost"), [(1e9, True), (1e3, False)])
def test_digits_lost_after_a_blank_start_are_noted(offset, lost):
    frame = gaussian(24_000, columns=2)
    frame["x0"] += offset
    frame.loc[:21_000, "x0"] = np.nan
    assert noted(linear(frame, solver="exact"), '"x0"', "lost") == lost


def test_the_prefix_of_sparse_rows_kept_as_plain_columns_is_bounded_in_cells():
    X = sp.csr_matrix(np.random.default_rng(0).random((50, 1000)) < 0.05, dtype=np.float32)
    options = DataOptions.of(target="y")
    table = options.open(sp.vstack([X] * 100, format="csr"), extra={"y": np.arange(5000) % 2})
    schema = table.infer(options.roles, [])
    assert Encoding.learn(schema, table.head(schema, 20_000))[1].numbers.shape == (4000, 1000)


def test_the_sample_keeps_to_its_share_of_memory_with_weights_times_and_groups():
    frame = gaussian(30_000, columns=1).assign(w=2.0, t=np.arange(30_000), g=np.arange(30_000))
    options = DataOptions.of(target="y", weight="w", time="t", group="g", memory="800kB")
    table = options.open(frame)
    summary = empty_summary(table, options, Needs(False, None), [])
    first_pass(summary, table, Workers(), 0)
    assert 0.7 * 400_000 < summary.sample.rows().nbytes <= 400_000
