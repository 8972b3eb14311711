"""The review queue, and what `audit` says of clean labels."""

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit import InputError, metrics, noise
from tests.tables import found, gaussian, missed_in_a_region, piped, verified

pytestmark = pytest.mark.expects("noise-upper-bound")


def scored(rows=4000):
    rng = np.random.default_rng(0)
    truth = rng.random(rows) < 0.2
    columns = {
        "key": [f"{number:06}" for number in range(rows)],
        "score": rng.normal(size=rows) + 4 * truth,
        "chance": [f"{amount:.2f}" for amount in rng.random(rows)],
        "y": noise.flip(truth, (0.3, 0.02), random_state=1).astype(int),
    }
    return pd.DataFrame(columns), truth


def queue(data, size=200, **options):
    return metricfit.audit(data, target="y", scores="score", review=size, **options).queue.to_pandas()


def test_the_file_has_the_id_the_kept_columns_a_chance_and_an_empty_verdict(tmp_path):
    frame, truth = scored()
    frame.to_csv(tmp_path / "in.csv", index=False)
    for name in ("queue.csv", "queue.parquet"):
        roles = {"target": "y", "id": "key", "keep": ["chance", "score", "key"]}
        metricfit.audit(tmp_path / "in.csv", review=200, output=tmp_path / name, **roles)
    written = pd.read_csv(tmp_path / "queue.csv", dtype=str)
    assert list(written) == ["row", "key", "chance_kept", "score", "label", "p_wrong", "chance", "verdict"]
    at = written["row"].astype(int) - 1
    assert at.is_unique and len(at) == 200 and written["verdict"].isna().all()
    assert (written[["key", "chance_kept"]].to_numpy() == frame.loc[at, ["key", "chance"]].to_numpy()).all()
    wrong = (frame["y"] != truth).to_numpy()
    assert wrong[at].mean() > 5 * wrong.mean()
    assert (written["p_wrong"].astype(float) < 0.05).sum() > 20
    assert pd.read_parquet(tmp_path / "queue.parquet")["row"].tolist() == (at + 1).tolist()


@pytest.mark.expects("few-rows")
def test_each_row_is_drawn_as_often_as_its_chance_says():
    frame, _ = scored(300)
    draws = pd.concat(queue(frame, 60, seed=seed, noise="0.3,0.02") for seed in range(150))
    by_row = draws.groupby("row")["chance"].agg(["mean", "size"])
    assert len(by_row) == 300
    errors = (by_row["size"] - 150 * by_row["mean"]) / np.sqrt(150 * by_row["mean"] * (1.01 - by_row["mean"]))
    assert abs(errors.mean()) < 0.2 and errors.std() < 1.2


def test_the_queue_does_not_depend_on_how_the_rows_come():
    frame, _ = scored()
    pd.testing.assert_frame_equal(queue(frame, keep="key"), queue(piped(frame, 700), keep="key"))
    own = [metricfit.audit(d, target="y", review=50, keep="key").queue for d in (frame, piped(frame, 700))]
    assert own[0].equals(own[1])


@pytest.mark.expects("few-rows")
def test_a_later_round_leaves_out_verified_and_unlabelled_rows():
    frame, truth = scored(400)
    frame = verified(frame, truth, 0.5).astype({"y": float})
    frame.loc[:9, ["y", "v"]] = np.nan
    audit = metricfit.audit(frame, target="y", scores="score", checked="v", review=1000)
    left = frame.index[frame["v"].isna() & frame["y"].notna()] + 1
    assert sorted(audit.queue["row"].to_pylist()) == left.tolist()
    assert set(audit.queue["chance"].to_pylist()) == {1}
    assert found(audit, "short-queue")


@pytest.mark.expects("checked-not-random")
def test_a_queue_that_is_half_done_is_fair_unless_the_suspects_were_picked():
    frame, truth = scored(20_000)
    drawn = queue(frame, 1000)

    def audited(done):
        done = done.assign(v=1.0 * truth[done["row"] - 1], c=done["chance"]).set_index(done["row"] - 1)
        roles = {"checked": "v", "checked_chance": "c"}
        return metricfit.audit(frame.join(done[["v", "c"]]), target="y", scores="score", **roles)

    half = audited(drawn[:500])
    assert half.tau_pos.low < 0.3 < half.tau_pos.high and not found(half, "checked-not-random")
    assert found(audited(drawn.nlargest(500, "p_wrong")), "checked-not-random")


@pytest.mark.expects("few-rows")
def test_bad_requests_name_their_cause(tmp_path):
    frame, truth = scored(400)
    frame = verified(frame, truth, 1).assign(c=0.5)
    for options, message in (
        ({"review": 0}, "--review must be a whole number"),
        ({"review": 2.5}, "--review must be a whole number"),
        ({"keep": "kee"}, r'no column "kee" \(--keep\)'),
        ({"checked_chance": "c"}, "--checked-chance needs --checked"),
        ({"checked": "v", "checked_chance": "cc"}, r'no column "cc" \(--checked-chance\)'),
    ):
        with pytest.raises(InputError, match=message):
            metricfit.audit(frame, target="y", **options)
    for cell in ("", "0", "1.5", "often"):
        frame.assign(c=["0.5"] * 7 + [cell] + ["0.5"] * 392).to_csv(tmp_path / "in.csv", index=False)
        with pytest.raises(InputError, match=r'line 9, column "c".*is not a chance'):
            metricfit.audit(tmp_path / "in.csv", target="y", checked="v", checked_chance="c")
    with pytest.raises(InputError, match="Pass review="):
        _ = metricfit.audit(frame, target="y", scores="score").queue


@pytest.mark.expects("noise-contradicted", "noise-depends-on-row")
def test_verified_rows_teach_audit_which_positives_are_missed():
    frame, truth = missed_in_a_region(6000)
    table = verified(frame, truth, 0.1)
    unknown, wrong = table["v"].isna(), frame["y"] != truth

    def chances(data, **options):
        return (
            metricfit.audit(data, target="y", **options)
            .to_arrow()
            .to_pandas()
            .sort_values("row")["p_wrong"]
            .to_numpy()
        )

    learned, blind = chances(table, checked="v")[unknown], chances(frame, noise=(0.45, 0))[unknown]
    assert (
        metrics.average_precision(wrong[unknown], learned)
        > metrics.average_precision(wrong[unknown], blind) + 0.1
    )
    assert learned.sum() == pytest.approx(wrong[unknown].sum(), rel=0.2)


@pytest.mark.expects("noise-unproven")
@pytest.mark.parametrize("floor", [0, 0.05])
def test_overlap_and_unforeseeable_outcomes_are_not_announced_as_wrong_labels(floor):
    frame = gaussian(8000, gap=3 if floor else 0.4, share=0.1)
    frame["y"] |= np.random.default_rng(1).random(len(frame)) < floor
    audit = metricfit.audit(frame, target="y")
    first = audit.summary["findings"][0]
    assert (first["code"], first["level"]) == ("noise-unproven", "warning")
    assert "verify about" in first["message"]
    assert audit.tau_pos.low == audit.tau_neg.low == 0 < max(audit.tau_pos.value, audit.tau_neg.value)
    assert audit.suspects[0]["p_wrong"] <= 0.5
    assert "do not show how many labels are wrong" in audit._repr_html_()


def test_a_level_ceiling_is_taken_for_flips():
    audit = metricfit.audit(scored()[0], target="y", scores="score")
    assert not found(audit, "noise-unproven") and found(audit, "noise-upper-bound")
    assert 0.2 < audit.tau_pos.low < 0.3 < audit.tau_pos.high


@pytest.mark.expects("noise-unproven")
def test_two_kinds_of_clean_rows_look_like_flips_and_so_stay_unproven():
    rng = np.random.default_rng(0)
    score = rng.normal(size=20_000)
    y = rng.random(len(score)) < 0.07 + 0.53 / (1 + np.exp(4 * (0.5 - score)))
    audit = metricfit.audit({"score": score, "y": y}, target="y", scores="score")
    assert "level off" in found(audit, "noise-unproven")[0]["message"]
    assert audit.tau_pos.low == 0 and audit.suspects[0]["p_wrong"] <= 0.9
