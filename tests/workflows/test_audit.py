"""`audit` from end to end, on tables whose wrong labels are known."""

import json

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit import InputError, metrics, noise


def table(rows=3000, rates=(0.3, 0.1), seed=0):
    """The true class is a ring, which no linear model finds."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)).round(4), columns=["a", "b"])
    frame["shop"] = rng.choice(["north", "south"], rows)
    frame["key"] = [f"{number:07}" for number in range(rows)]
    truth = (frame.a**2 + frame.b**2 > np.where(frame.shop == "north", 2, 3)).to_numpy()
    frame["fraud"] = np.where(noise.flip(truth, rates, random_state=rng), "yes", "no")
    return frame, truth


def scored(rows=3000, **how):
    frame, truth = table(rows, **how)
    return frame.assign(score=np.random.default_rng(1).normal(size=rows) + 4 * truth), truth


def in_row_order(found):
    return found.to_arrow().to_pandas().sort_values("row")


def pieces(frame, count):
    return (frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count))


@pytest.mark.expects("noise-upper-bound")
def test_finds_the_flips_and_writes_every_row(tmp_path):
    frame, truth = table()
    frame.loc[5, "fraud"] = None
    frame.to_csv(tmp_path / "in.csv", index=False)
    paths = {"output": tmp_path / "out.csv", "report": tmp_path / "out.html"}
    found = metricfit.audit(tmp_path / "in.csv", target="fraud", id="key", **paths)
    assert (found.tau_pos.value, found.tau_neg.value) == pytest.approx((0.3, 0.1), abs=0.05)
    assert json.loads(json.dumps(found.summary, allow_nan=False))["rows"] == 2999

    out = pd.read_csv(paths["output"], dtype={"key": str})
    assert list(out) == ["row", "key", "label", "p_wrong"]
    assert sorted(out.row) == list(range(1, 3001))
    assert out.row.iloc[-1] == 6
    assert np.isnan(out.p_wrong.iloc[-1])
    out = out[:-1]
    assert out.p_wrong.is_monotonic_decreasing
    assert list(out.key) == list(frame.key[out.row - 1])
    assert list(out.label) == list(frame.fraud[out.row - 1])
    wrong = (out.label == "yes") != truth[out.row - 1]
    assert metrics.average_precision(wrong, out.p_wrong) > 0.9
    assert found.summary["expected_wrong"] == pytest.approx(wrong.sum(), rel=0.1)
    assert f">{found.suspects[0]['row']}</th>" in paths["report"].read_text(encoding="utf-8")


@pytest.mark.expects("noise-unproven", "noise-upper-bound")
def test_a_pipe_and_the_thread_count_change_nothing():
    frame, _ = table(1500)
    whole = in_row_order(metricfit.audit(frame, target="fraud", id="key", threads=1))
    piped = in_row_order(metricfit.audit(pieces(frame, 7), target="fraud", id="key", threads=2))
    assert piped.p_wrong.to_numpy() == pytest.approx(whole.p_wrong.to_numpy(), abs=1e-6)


@pytest.mark.expects("noise-upper-bound")
def test_a_pipe_longer_than_memory(tmp_path):
    frame, truth = table(60_000)
    output = tmp_path / "out.parquet"
    found = metricfit.audit(pieces(frame, 20), target="fraud", id="key", memory="500KB", output=output)
    out = pd.read_parquet(output)
    assert (np.sort(out.row) == np.arange(1, 60_001)).all()
    assert out.p_wrong.is_monotonic_decreasing
    assert (out.key.astype(int) == out.row - 1).all()
    assert metrics.average_precision((out.label == "yes") != truth[out.row - 1], out.p_wrong) > 0.95
    assert found.suspects == out[:50].to_dict("records")
    with pytest.raises(InputError, match="output="):
        found.to_arrow()


@pytest.mark.expects("noise-upper-bound")
def test_given_scores_equal_the_noise_module():
    frame, _ = scored()
    found = metricfit.audit(frame, target="fraud", scores="score", noise="auto,0.1")
    expected = noise.p_wrong(frame.fraud, frame.score, rates=("auto", 0.1))
    assert in_row_order(found).p_wrong.to_numpy() == pytest.approx(expected)


def test_checked_rows_settle_the_rates_and_their_own_chances():
    frame, truth = scored()
    checked = np.arange(len(frame)) % 5 == 0
    frame["verified"] = np.where(checked, np.where(truth, "yes", "no"), None)
    found = metricfit.audit(frame, target="fraud", scores="score", checked="verified")
    assert found.summary["rates_source"] == "checked"
    assert found.tau_pos.low < 0.3 < found.tau_pos.high
    assert (in_row_order(found).p_wrong.to_numpy() == ((frame.fraud == "yes") != truth))[checked].all()


@pytest.mark.expects("noise-unsettled")
def test_random_labels_accuse_no_row():
    frame, _ = table(1000)
    frame["fraud"] = np.random.default_rng(1).permutation(frame.fraud)
    found = metricfit.audit(frame, target="fraud", id="key")
    assert "nothing was corrected" in " ".join(found.summary["notes"])
    assert found.summary["expected_wrong"] == 0


@pytest.mark.expects("noise-unproven", "noise-upper-bound")
def test_groups_keep_copies_of_a_wrong_label_from_vouching_for_each_other():
    frame, truth = table(2000)
    frame, truth = frame.loc[frame.index.repeat(4)], truth.repeat(4)
    found = in_row_order(metricfit.audit(frame, target="fraud", group="key"))
    assert metrics.auc((frame.fraud == "yes") != truth, found.p_wrong) > 0.9


def test_errors_leave_the_earlier_output_whole(tmp_path):
    frame, _ = scored(200)
    source, output = tmp_path / "in.csv", tmp_path / "out.csv"
    frame.assign(score=frame.score.mask(frame.index == 7)).to_csv(source, index=False)
    output.write_text("earlier")
    for data, options, message in [
        (source, {"scores": "score"}, 'in.csv, line 9, column "score"'),
        (source, {"noise": "0.5,0.5"}, "sum to 1 or more"),
        (source, {"output": source}, "also an input"),
        (frame.assign(fraud=frame.index == 3), {}, "at least 2"),
    ]:
        with pytest.raises(InputError, match=message):
            metricfit.audit(data, target="fraud", **{"output": output, **options})
    assert output.read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == [source, output]


@pytest.mark.expects("noise-unproven", "noise-upper-bound")
def test_ranks_better_than_cleanlab(real_data):
    pytest.importorskip("cleanlab")
    from benchmarks.audit import compare

    ours, theirs, *_ = compare(*real_data.task("mammography"), (0.3, 0.0), seed=0)
    assert ours > theirs


@pytest.mark.expects("noise-unsettled", "reversed-scores")
def test_only_given_scores_are_said_to_be_reversed():
    def codes(table, **options):
        return {f["code"] for f in metricfit.audit(table, target="y", **options).summary["findings"]}

    for seed in range(8):
        rng = np.random.default_rng(seed)
        table = {"a": rng.normal(size=1000), "y": rng.integers(0, 2, 1000)}
        assert "reversed-scores" not in codes(table)
    assert "reversed-scores" in codes(table | {"a": table["a"] - table["y"]}, scores="a")
