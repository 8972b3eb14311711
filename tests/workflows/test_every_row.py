"""Trees and thresholds past --memory."""

import errno
import shutil
import tempfile
from dataclasses import replace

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
    TABLE.to_parquet(tmp_path / "rows.parquet")
    sampled = trees(tmp_path / "rows.parquet", state=tmp_path / "state")
    assert [m.summary["passes"] for m in (staged, through_pipe, in_memory, sampled)] == [2, 1, 1, 1]
    lowest, middle, highest = (auc_on(model, FRESH) for model in (sampled, staged, in_memory))
    assert middle - lowest > 0.4 * (highest - lowest) > 0.01
    np.testing.assert_allclose(through_pipe.decision_function(FRESH), staged.decision_function(FRESH))
    assert noted(staged, "trees learned from every row")
    assert noted(sampled, "trained on a sample", "--state folder keeps only that sample")
    assert staged.summary["metrics"]["auc"]["value"] == pytest.approx(auc_on(staged, FRESH), abs=0.015)
    assert staged.predict_proba(FRESH)[:, 1].mean() == pytest.approx(FRESH["y"].mean(), abs=0.01)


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
