"""Trees and thresholds past --memory."""

import errno
import shutil
import tempfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import metricfit
from metricfit._learners.trees import params
from metricfit._learners.trees.on_disk import RowsOnDisk
from tests.tables import auc_on, found, gaussian, linear, noted, piped


def patchwork(rows, seed=0):
    """Each of 900 patches has its own rate, so a sample of 5,000 rows learns few of them."""
    rng = np.random.default_rng(seed)
    a, b = rng.integers(30, size=(2, rows))
    y = rng.logistic(size=rows) < np.random.default_rng(1).normal(size=(30, 30))[a, b] * 1.5 - 2
    return pd.DataFrame({"a": a + 0.5, "b": [f"b{n}" for n in b], "y": y.astype(int)})


TABLE, FRESH = patchwork(50_000), patchwork(20_000, 1)


@pytest.fixture(autouse=True)
def one_short_recipe(monkeypatch, tmp_path):
    usual = params.default_params

    def short(*shape):
        boosted = usual(*shape)[0]
        settings = boosted.settings | {"learning_rate": 0.3, "feature_fraction_bynode": 1.0}
        return [replace(boosted, settings=settings, most_rounds=45, last_rounds=0)]

    monkeypatch.setattr(params, "default_params", short)
    monkeypatch.setattr(params, "symmetric_params", lambda *shape: [])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def trees(data, **options):
    return metricfit.fit(data, **{"target": "y", "model": "trees", "memory": "100KB", **options})


def temporary_files(folder):
    opened = [file.path for file in psutil.Process().open_files() if file.path.startswith(str(folder))]
    return opened + list(folder.iterdir())


def test_trees_learn_from_every_row_of_a_file_or_a_pipe(tmp_path, monkeypatch):
    longer = params.TreeParams("longer", {"learning_rate": 0.1, "min_data_per_group": 10}, 63, 181, 181)
    monkeypatch.setattr(params, "default_params", lambda *shape: [longer])
    staged, through_pipe, in_memory = trees(TABLE), trees(piped(TABLE)), trees(TABLE, memory="1GB")
    assert not temporary_files(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.warns(metricfit.DataWarning, match="only the sample"):
        sampled = trees(piped(TABLE))
    assert [m.summary["passes"] for m in (staged, through_pipe, in_memory, sampled)] == [2, 1, 1, 1]
    lowest, middle, highest = (auc_on(model, FRESH) for model in (sampled, staged, in_memory))
    assert middle - lowest > 0.4 * (highest - lowest) > 0.01
    np.testing.assert_allclose(through_pipe.decision_function(FRESH), staged.decision_function(FRESH))
    assert noted(staged, "trees learned from every row")
    assert noted(sampled, "trained on a sample")
    assert staged.summary["metrics"]["auc"]["value"] == pytest.approx(auc_on(staged, FRESH), abs=0.015)
    assert staged.predict_proba(FRESH)[:, 1].mean() == pytest.approx(FRESH["y"].mean(), abs=0.01)


@pytest.fixture
def days(tmp_path):
    """The table as three files, of which the first fits in the sample."""
    files = [tmp_path / f"{day}.parquet" for day in range(3)]
    for file, rows in zip(files, (TABLE[:3000], TABLE[3000:30_000], TABLE[30_000:])):
        rows.to_parquet(file)
    return files


def test_with_a_state_folder_trees_learn_from_the_rows_of_files_that_are_gone(tmp_path, days):
    state, first = tmp_path / "state", tmp_path / "first"
    with pytest.MonkeyPatch.context() as patch:  # The first rows set the scales, with a state or without.
        patch.setattr("metricfit._io.options.PREFIX_ROWS", 2000)
        patch.setattr("metricfit._io.options.POOLED_PARTS", 0)
        at_once = trees(days)
        trees(days[0], state=state)
    assert not list(state.glob("rows-*"))
    for file in days[1:]:
        model = trees(file, state=state)
        file.rename(first)
    assert noted(model, "trees learned from every row") and model.summary["passes"] == 1
    np.testing.assert_allclose(model.decision_function(FRESH), at_once.decision_function(FRESH))
    assert {file.stat().st_mode & 0o77 for file in state.iterdir()} == {0}


def test_a_refused_file_leaves_the_saved_rows_as_they_were(tmp_path, days):
    state, bad = tmp_path / "state", tmp_path / "bad.parquet"
    scores = trees(days[:2], state=state).decision_function(FRESH)
    before = sorted(state.iterdir())
    pd.concat([TABLE] * 3 + [TABLE[:1].assign(y=7)]).to_parquet(bad)
    with pytest.raises(metricfit.InputError, match=r"bad\.parquet"):
        trees(bad, state=state)
    assert sorted(state.iterdir()) == before
    np.testing.assert_array_equal(trees(days[0], state=state).decision_function(FRESH), scores)


def test_a_state_folder_that_lacks_rows_takes_them_from_the_files_or_says_so(tmp_path, days):
    state = tmp_path / "state"
    trees(days[:2], state=state)
    whole = trees(days[2], state=shutil.copytree(state, tmp_path / "twin"))
    next(state.glob("rows-*")).unlink()
    with pytest.warns(metricfit.DataWarning, match="no copy of some rows"):
        assert noted(trees(days[2], state=state), "trained on a sample")
    assert not list(state.glob("rows-*"))
    again = trees(days[::-1], state=state)
    assert again.summary["passes"] == 2
    np.testing.assert_allclose(again.decision_function(FRESH), whole.decision_function(FRESH))


@pytest.mark.parametrize(
    "roles", [{}, {"group": "entity"}, {"time": "entity"}, {"time": "entity", "group": "twin"}]
)
def test_stages_never_learn_from_a_held_out_row(roles):
    """Labels are random. Under a role, each is shared by the 50 rows of an entity that a feature names."""
    rng, entity = np.random.default_rng(0), np.arange(40_000) // (50 if roles else 1)
    frame = pd.DataFrame(
        {
            "x": rng.random(40_000)[entity],
            "z": rng.random(40_000)[entity],
            "y": rng.integers(2, size=40_000)[entity],
        }
    )
    model = trees(frame.assign(**dict.fromkeys(roles.values(), entity)), **roles)
    assert model.summary["metrics"]["auc"]["value"] == pytest.approx(0.5, abs=0.08 if roles else 0.025)
    assert roc_auc_score(frame["y"], model.decision_function(frame.assign(entity=entity))) > (
        0.8 if roles else 0.515
    )
    assert model.summary["passes"] == (1 if len(roles) == 2 else 2)


def test_stages_use_words_and_weights():
    def worded(frame):
        return frame.assign(b="the shop " + frame["b"] + " said so", w=np.where(frame["y"], 5.0, 0.5))

    model = trees(worded(TABLE), types={"b": "text"}, weight="w")
    assert noted(model, "trees learned from every row")
    assert auc_on(model, worded(FRESH)) > 0.65
    weight = worded(FRESH)["w"]
    chances = model.predict_proba(worded(FRESH))[:, 1]
    assert np.average(chances, weights=weight) == pytest.approx(
        np.average(FRESH["y"], weights=weight), abs=0.02
    )


@pytest.mark.parametrize("source", [lambda: TABLE, lambda: piped(TABLE)])
def test_without_disk_space_the_sample_serves_and_a_warning_says_so(monkeypatch, source):
    usage = shutil.disk_usage(".")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.warns(metricfit.DataWarning, match="TMPDIR"):
        model = trees(source())
    assert found(model, "disk-space")
    assert noted(model, "trained on a sample")
    assert model.summary["passes"] == 1


def test_a_disk_that_fills_is_named(monkeypatch, tmp_path):
    def full(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "flush", full)
    with pytest.raises(OSError, match=r"No space left.*TMPDIR") as raised:
        trees(TABLE)
    assert raised.value.filename == str(tmp_path)
    assert not temporary_files(tmp_path)


def test_an_interrupt_leaves_no_temporary_file(monkeypatch, tmp_path):
    draw = RowsOnDisk.draw

    def interrupted(self, request):
        draw(self, request)
        raise KeyboardInterrupt

    monkeypatch.setattr(RowsOnDisk, "draw", interrupted)
    with pytest.raises(KeyboardInterrupt):
        trees(piped(TABLE))
    assert not temporary_files(tmp_path)


@pytest.mark.expects("alert-rate", "column-drift", "threshold-unmet")
@pytest.mark.parametrize("how", ["file", "pipe", "time", "validation", "trees"])
def test_a_far_threshold_comes_from_all_the_held_out_rows(how):
    """The sample has 2,500 negatives, of which a quarter of one would pass the threshold."""
    frame = gaussian(1_000_000 if how != "trees" else 400_000, columns=1, gap=1.5, share=0.05)
    options = {"memory": "100KB", "threshold": "fpr=0.05%" if how == "trees" else "fpr=0.01%"}
    if how == "time":
        frame, options = frame.assign(t=np.arange(len(frame))), options | {"time": "t", "ignore": "t"}
    if how == "validation":
        frame, options = frame[:3000], options | {"validation": frame[3000:]}
    model = (trees if how == "trees" else linear)(
        piped(frame, 100_000) if how == "pipe" else frame, **options
    )
    grid = pd.DataFrame({"x0": norm.isf((np.arange(20_000) + 0.5) * 1e-7)})
    assert noted(model, f"all {model.summary['held_out']['rows']:,} held-out rows")
    assert model.summary["held_out"]["rows"] > len(frame) / 5
    assert not found(model, "threshold-unmet") or how == "trees"
    if how != "trees":  # One column's trees give the top rows a single score.
        assert model.predict(grid).sum() * 1e-7 == pytest.approx(1e-4, rel=0.35)
    assert model.summary["passes"] == (1 if how in ("pipe", "validation") else 2)


def test_an_ordinary_threshold_costs_a_linear_model_no_second_pass():
    model = linear(gaussian(50_000), memory="100KB", threshold="fpr=1%")
    assert model.summary["passes"] == 1
