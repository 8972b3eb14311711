import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import metricfit
from metricfit._features.rows import ColumnMask
from metricfit._fit import features, state
from tests.tables import gaussian, linear, missed_in_a_region, mixed, noted, verified

FRESH = mixed(500, 9)
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    for day in (1, 2):
        frame = mixed(45_000, day)
        frame.loc[40_000:, "shop"] = f"new {day}"
        frame.to_csv(folder / f"day{day}.csv", index=False)
    return folder


@pytest.fixture
def days(originals, tmp_path):
    return [shutil.copy(originals / f"day{day}.csv", tmp_path) for day in (1, 2)]


def fit(data, folder=None, **options):
    return linear(data, state=folder, memory="200KB", **options)


def assert_same(first, second):
    np.testing.assert_allclose(first.decision_function(FRESH), second.decision_function(FRESH), atol=1e-6)
    assert first.summary["rows"] == second.summary["rows"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_new_file_is_added_without_reading_the_old(days, tmp_path):
    both = fit(days)
    fit(days[0], tmp_path / "s")
    status = os.stat(days[0])
    with open(days[0], "r+b") as file:
        file.write(b"\0" * status.st_size)
    os.utime(days[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    added = fit(days, tmp_path / "s")
    assert_same(added, both)
    assert noted(added, "already counted")
    os.remove(days[0])
    assert_same(fit(days[1], tmp_path / "s"), both)


@pytest.mark.expects("repeated-file")
def test_a_file_given_twice_is_counted_once(days, tmp_path):
    copy = shutil.copy(days[0], tmp_path / "copy.csv")
    model = fit([days[0], days[0], copy], tmp_path / "s")
    assert model.summary["rows"] == 45_000 and noted(model, "copy.csv", "counted once")
    os.utime(days[0], (0, 0))
    assert fit(days[0], tmp_path / "s").summary["rows"] == 45_000


@pytest.mark.parametrize("saves", range(1, 8))
def test_a_fit_stopped_at_any_checkpoint_goes_on(days, tmp_path, monkeypatch, saves):
    write, left = state.write_archive, iter(range(saves - 1, -1, -1))

    def write_then_stop(*arguments, **options):
        write(*arguments, **options)
        if not next(left):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(state, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(state, "_CHECKPOINT_COST", 0)
        patch.setattr(state, "write_archive", write_then_stop)
        fit(days, tmp_path / "s")
    assert_same(fit(days, tmp_path / "s"), fit(days))


def test_refusals_leave_the_state_untouched(days, tmp_path, monkeypatch):
    folder = tmp_path / "s"
    fit(days[0], folder)
    before = contents(folder)
    monkeypatch.setattr(state, "_CHECKPOINT_SECONDS", 0)
    for options, message in [
        ({"seed": 1}, "--seed 0, not 1"),
        ({"ignore": "a"}, "--ignore"),
        ({"metric": "f1"}, "--metric"),
    ]:
        with pytest.raises(metricfit.InputError, match=f"options have changed.*{message}"):
            fit(days[0], folder, **options)
    for day, message in [(days[1], "day2.csv, line 45,?002"), (days[0], "has changed since")]:
        with open(day, "a") as file:
            file.write("1,2\n")
        with pytest.raises(metricfit.InputError, match=message):
            fit(day, folder)
    with state.locked(folder), pytest.raises(metricfit.InputError, match="another fit is running"):
        fit(days[0], folder)
    with pytest.raises(metricfit.InputError, match="needs local files"):
        fit(FRESH, folder)
    assert contents(folder) == before


def test_a_damaged_state_is_refused(days, tmp_path):
    fit(days[0], tmp_path / "s")
    saved = tmp_path / "s" / "summary.npz"
    saved.write_bytes(saved.read_bytes()[:-100])
    with pytest.raises(metricfit.InputError, match="not a whole metricfit state file"):
        fit(days[0], tmp_path / "s")


@pytest.mark.expects("few-rows", "leak")
@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        pytest.param(folder / name, case, id=f"{folder.name}/{name}")
        for folder in sorted(FIXTURES.glob("state-*"))
        for name, case in json.loads((folder / "expected.json").read_text()).items()
    ],
)
def test_a_folder_of_every_format_version_takes_a_new_file(saved, expected, tmp_path, monkeypatch):
    if saved.parent.name == "state-1":  # Its release learned from every part of a date, and so must this fit.
        monkeypatch.setattr(features, "outdated_date_parts", lambda *_: (ColumnMask(), []))
    folder, new = shutil.copytree(saved, tmp_path / "state"), saved.with_suffix(".csv")
    for _ in range(2):  # The second run opens what the first one saved.
        model = metricfit.fit(new, state=folder, **expected["options"])
        assert (model.summary["rows"], model.summary["positives"]) == (
            expected["rows"],
            expected["positives"],
        )
        np.testing.assert_allclose(model.decision_function(new), expected["scores"], atol=1e-4)


@pytest.mark.expects("few-rows")
def test_a_file_mended_after_a_stop_does_not_cost_the_whole_state(tmp_path, monkeypatch):
    old, new, folder = tmp_path / "old.csv", tmp_path / "new.csv", tmp_path / "state"
    gaussian(100).to_csv(old, index=False)
    gaussian(100, 1).to_csv(new, index=False)
    linear(old, state=folder)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        write = state.write_archive

        def stop(*arguments, **options):
            write(*arguments, **options)
            raise KeyboardInterrupt

        patch.setattr(state, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(state, "write_archive", stop)
        linear(new, state=folder)
    gaussian(150, 1).to_csv(new, index=False)
    with pytest.raises(metricfit.InputError, match=r"Delete .*progress\.npz"):
        linear(new, state=folder)
    (folder / "progress.npz").unlink()
    assert linear(new, state=folder).summary["rows"] == 250


def test_a_checkpoint_older_than_the_summary_is_given_up(days, tmp_path):
    folder = tmp_path / "s"
    fit(days[0], folder)
    old = (folder / "summary.npz").read_bytes()
    both = fit(days[1], folder)
    (folder / "progress.npz").write_bytes(old)
    again = fit(days[0], folder)
    assert_same(again, both)
    assert noted(again, "progress.npz", "given up")


@pytest.mark.expects("few-rows", "leak")
def test_a_folder_of_format_1_leaves_out_dates_as_a_new_one_does(tmp_path):
    saved = FIXTURES / "state-1" / "roles"
    expected = json.loads((saved.parent / "expected.json").read_text())["roles"]
    folder = shutil.copytree(saved, tmp_path / "state")
    model = metricfit.fit(saved.with_suffix(".csv"), state=folder, **expected["options"])
    assert model.summary["rows"] == expected["rows"] and noted(model, "Left out", "absolute time")


def test_a_folder_of_format_1_trains_on_its_verified_labels_as_a_new_one_does(tmp_path):
    shutil.copytree(FIXTURES / "state-1" / "verified", tmp_path / "old")
    for name, seed in (("first.csv", 0), ("second.csv", 1)):
        verified(*missed_in_a_region(300, seed), 0.3).to_csv(tmp_path / name, index=False)
    files = [tmp_path / "first.csv", tmp_path / "second.csv"]
    old, new = (linear(files, checked="v", state=tmp_path / folder) for folder in ("old", "new"))
    assert old.decision_function(files[1]) == pytest.approx(new.decision_function(files[1]), abs=1e-5)
    assert "not read again: 1" in " ".join(old.summary["notes"])
    for key in ("rows", "positives"):
        assert old.summary[key] == new.summary[key]
    assert old.summary["checked"]["wrong"] == new.summary["checked"]["wrong"] > 0


@pytest.mark.expects("checked-not-random", "noise-depends-on-row")
def test_a_folder_of_format_1_opens_where_verified_rows_filled_its_sample(tmp_path):
    shutil.copytree(FIXTURES / "state-1" / "all-verified", tmp_path / "old")
    frame, truth = missed_in_a_region(300, 1)
    verified(frame[["b", "y"]], truth, 0.5).to_csv(tmp_path / "new.csv", index=False)
    result = linear(tmp_path / "new.csv", checked="v", memory="10kB", state=tmp_path / "old").summary
    assert result["rows"] == 9300
    assert result["tau_pos"]["value"] == pytest.approx(0.45, abs=0.1)
