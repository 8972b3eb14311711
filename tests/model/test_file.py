import io
import json
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

import metricfit
from fuzz import model_file
from metricfit._model import file as model_module
from metricfit._model.file import FORMAT_VERSION, KIND
from metricfit._saved import read_archive, write_archive

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAVED = [
    pytest.param(folder / name, case, id=f"{folder.name}/{name}")
    for folder in (FIXTURES / f"format-{version}" for version in range(1, FORMAT_VERSION + 1))
    for name, case in json.loads((folder / "expected.json").read_text()).items()
]
LINEAR, ROWS = model_file.FIXTURES / "linear.mfit", model_file.FIXTURES / "rows.csv"


@pytest.mark.expects("unreadable-cells", "unseen-category")
@pytest.mark.parametrize(("path", "expected"), SAVED)
def test_every_format_version_gives_its_recorded_scores(path, expected):
    model, rows = metricfit.load(path), path.parent / expected["rows"]
    np.testing.assert_allclose(model.decision_function(rows), expected["scores"], atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], expected["probabilities"], atol=1e-4)
    assert model.predict(rows).tolist() == expected["predictions"]


def test_the_file_is_a_plain_npz_and_saves_to_the_same_bytes(tmp_path):
    with np.load(LINEAR, allow_pickle=False) as arrays:
        manifest = json.loads(arrays["manifest"].tobytes()[:-64])
        assert manifest["version"] == FORMAT_VERSION and all(arrays[name].ndim for name in manifest["sha256"])
    metricfit.load(LINEAR).save(tmp_path / "once.mfit")
    metricfit.load(tmp_path / "once.mfit").save(tmp_path / "twice.mfit")
    assert (tmp_path / "once.mfit").read_bytes() == (tmp_path / "twice.mfit").read_bytes()


@pytest.mark.expects("unseen-category")
def test_a_thousand_damaged_copies_give_an_error_or_the_same_scores(tmp_path):
    rng, whole, path = random.Random(0), LINEAR.read_bytes(), tmp_path / "m.mfit"
    scores, refused = metricfit.load(LINEAR).decision_function(ROWS), 0
    for copy in range(1000):
        damaged, at = bytearray(whole), rng.randrange(len(whole))
        if copy % 4 == 0:
            del damaged[at:]
        elif copy % 4 == 1:
            damaged[at : at + rng.randrange(50)] = rng.randbytes(rng.randrange(50))
        else:
            damaged[at] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            np.testing.assert_array_equal(metricfit.load(path).decision_function(ROWS), scores)
        except metricfit.InputError as error:
            assert "m.mfit" in str(error)
            refused += 1
    assert refused > 800


@pytest.mark.expects(
    "alert-rate",
    "below-promise",
    "column-drift",
    "few-rows",
    "repeated-file",
    "score-drift",
    "threshold-unmet",
    "miscalibrated",
    "unreadable-cells",
    "unseen-category",
)
def test_changed_and_signed_files_load_safely_or_not_at_all():
    for seed in range(300):
        model_file.case(random.Random(seed))


@pytest.mark.parametrize(
    "change", [{"rows": "many"}, {"passes": 2**70}, {"candidates": [{}]}, {"rates_source": "day"}]
)
def test_a_summary_that_could_not_be_printed_is_refused(change, tmp_path):
    version, state = read_archive(LINEAR, KIND, FORMAT_VERSION)
    write_archive(tmp_path / "m.mfit", KIND, version, state | {"summary": state["summary"] | change})
    with pytest.raises(metricfit.InputError, match="not a whole metricfit model file"):
        metricfit.load(tmp_path / "m.mfit")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_other_files_are_refused_and_never_run(tmp_path):
    trap, pickled = Trap(tmp_path / "ran"), io.BytesIO()
    np.savez(pickled, manifest=np.array([trap], object))
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(trap), pickled.getvalue()):
        (tmp_path / "m.mfit").write_bytes(content)
        with pytest.raises(metricfit.InputError, match=r"not a (whole )?metricfit model file"):
            metricfit.load(tmp_path / "m.mfit")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(metricfit.InputError, match="No such file"):
        metricfit.load(tmp_path / "absent.mfit")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    write_archive(tmp_path / "m.mfit", KIND, FORMAT_VERSION + 1, {})
    with pytest.raises(metricfit.InputError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade"):
        metricfit.load(tmp_path / "m.mfit")


def test_the_size_limit_holds_for_loading_and_saving(tmp_path, monkeypatch):
    model = metricfit.load(LINEAR)
    monkeypatch.setattr(model_module, "SIZE_LIMIT", 2**20)
    with zipfile.ZipFile(tmp_path / "bomb.mfit", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a0.npy", bytes(2**21))
    with pytest.raises(metricfit.InputError, match="past the limit of 1 MiB"):
        metricfit.load(tmp_path / "bomb.mfit")
    monkeypatch.setattr(model_module, "SIZE_LIMIT", 100)
    with pytest.raises(metricfit.InputError, match="past the limit"):
        model.save(tmp_path / "big.mfit")
    assert not (tmp_path / "big.mfit").exists()


def test_any_key_survives_the_archive(tmp_path):
    state = {"$array": "a0", "$$": [{"é": np.arange(6.0).reshape(2, 3).T}]}
    write_archive(tmp_path / "s", "test", 1, state)
    np.testing.assert_equal(read_archive(tmp_path / "s", "test", 1)[1], state)


@pytest.mark.expects("unseen-category")
def test_a_pickle_holds_the_models_file_and_names_nothing_private(tmp_path):
    model = metricfit.load(LINEAR)
    model.save(tmp_path / "m.mfit")
    pickled, saved = pickle.dumps(model), (tmp_path / "m.mfit").read_bytes()
    assert saved in pickled and len(pickled) < len(saved) + 100 and b"metricfit._" not in pickled
    np.testing.assert_array_equal(
        pickle.loads(pickled).decision_function(ROWS), model.decision_function(ROWS)
    )


def test_the_notes_of_a_format_1_model_become_findings():
    summary = metricfit.load(LINEAR).summary
    assert summary["notes"] == [finding["message"] for finding in summary["findings"]] != []
