"""Every file under a folder or a glob is read exactly once, or named."""

import bz2
import lzma
import os
import sys

import numpy as np
import pandas as pd
import pytest

from metricfit import InputError
from metricfit._io import options
from metricfit._io.file_plan import Purpose
from metricfit._io.options import ReadOptions
from metricfit._io.part import bundles
from metricfit._io.table import open_table
from metricfit._scoring.model import write_predictions
from tests.io.tables import as_text, codes, customers, fit, noted, read, scored


def opened(data):
    table = open_table(data, ReadOptions())
    levels = {finding.level: finding.message for finding in table.findings()}
    return [os.path.basename(part.name) for part in table.parts], levels


@pytest.mark.expects("duplicates", "skipped-files")
def test_a_folder_names_what_it_does_not_read(save, frame, tmp_path):
    for name in ("a.csv", "licenses.csv", "b.txt", "000000_0", "LICENSE", "_SUCCESS", "_temporary/0/c.csv"):
        save(frame, name)
    names, said = opened(tmp_path)
    assert names == ["a.csv", "licenses.csv"] and '"000000_0", "b.txt"' in said["warning"]
    assert '"LICENSE", "_SUCCESS", "_temporary/"' in said["info"]
    assert "skipped-files" in codes(fit(tmp_path)) and "b.txt" in scored(fit(frame), tmp_path)[1]


def test_files_without_an_ending_are_read_where_no_file_has_one(save, frame, tmp_path):
    for name in ("000000_0", "000001_0", "README"):
        save(frame, name)
    assert opened(tmp_path)[0] == ["000000_0", "000001_0"]


def test_a_glob_does_not_reach_what_is_hidden(save, frame, tmp_path):
    for name in ("day=1/a.csv", "_temporary/0/b.csv", "_c.csv"):
        save(frame, name)
    names, said = opened(f"{tmp_path}/**/*.csv")
    assert names == ["a.csv"] and "_temporary/0/b.csv" in said["info"]
    assert opened(f"{tmp_path}/_*.csv")[0] == ["_c.csv"]
    save(frame, "d.csv")
    assert "day=1/a.csv" in opened(f"{tmp_path}/d*")[1]["warning"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_links_do_not_count_rows_twice(save, frame, tmp_path):
    path = save(frame, "inner/z.csv")
    (tmp_path / "latest.csv").symlink_to(path)
    (tmp_path / "inner" / "loop").symlink_to(tmp_path)
    names, said = opened(tmp_path)
    assert names == ["z.csv"] and "latest.csv" in said["info"]
    assert "more than once" in opened([path, tmp_path])[1]["warning"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("**/train.csv", ["a/train.csv", "train.csv"]), ("*/*.csv", ["a/pretrain.csv", "a/train.csv"])],
)
def test_a_remote_glob_means_what_it_means_to_fsspec(tmp_path, pattern, expected):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    for name in ("train.csv", "pretrain.csv", "a/train.csv", "a/pretrain.csv", "_temporary/train.csv"):
        memory.pipe(f"/{tmp_path.name}/{name}", b"a,y\n1,0\n")
    base = f"memory://{tmp_path.name}/"
    assert [part.name for part in open_table(base + pattern, ReadOptions()).parts] == [
        base + n for n in expected
    ]


@pytest.mark.parametrize(("packer", "padding"), [(lzma, b""), (lzma, bytes(8)), (bz2, b"")])
def test_every_packed_stream_is_read_or_the_file_is_refused(save, frame, packer, padding):
    text = as_text(frame).encode()
    first, second = packer.compress(text[:5000]), packer.compress(text[5000:])
    assert read(save(first + padding + second + padding)).y.tolist() == frame.y.tolist()
    for damaged in (b"!" + second[1:], second[:40] + bytes(9) + second[49:], second[:-9]):
        with pytest.raises(InputError, match="truncated or damaged"):
            read(save(first + padding + damaged))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a name that is not UTF-8")
def test_a_parquet_name_that_is_not_utf8(frame, tmp_path):
    frame.to_parquet(tmp_path / "t")
    assert len(read((tmp_path / "t").rename(tmp_path / os.fsdecode(b"\xff.parquet"))).y) == len(frame)


def small_files(save, frame):
    for n, start in enumerate(range(0, len(frame), 10)):
        rows = frame[start : start + 10]
        save(rows[rows.columns[:: 1 - 2 * (n % 2)]], f"in/{n}.csv", sep=";" if 10 < n < 14 else ",")


def test_small_files_give_the_same_model_joined_or_one_by_one(save, frame, tmp_path, monkeypatch):
    small_files(save, frame)
    together = fit(tmp_path / "in")
    table = open_table(tmp_path / "in", ReadOptions())
    schema = read(tmp_path / "in").schema
    assert [len(b.rows) for b in bundles(table.parts, Purpose(schema, training=True))] == [11, 3, 16]
    kept = fit(tmp_path / "in", state=tmp_path / "state")
    monkeypatch.setattr(options, "SMALL_BYTES", 0)
    apart = fit(tmp_path / "in")
    for model in (together, kept):
        assert model.summary["metrics"] == apart.summary["metrics"]
        assert model.decision_function(frame).tolist() == apart.decision_function(frame).tolist()


def test_joined_files_keep_their_places_and_bad_rows(save, frame, tmp_path, clean_model):
    small_files(save, frame)
    save(as_text(frame[:2]) + "1,2\n", "in/3.csv")
    with pytest.raises(InputError, match=r"3\.csv, line 4"):
        clean_model.predict(tmp_path / "in")
    result = write_predictions(clean_model, tmp_path / "in", tmp_path / "p.csv", skip_bad_rows=True)
    assert np.flatnonzero(pd.read_csv(tmp_path / "p.csv").score.isna()).tolist() == [32]
    assert noted(result, "1 bad row", "3.csv, line 4")


def test_files_that_prove_different_dialects_are_not_joined(save, tmp_path):
    save("a|day|y\n1.250|13/02/2024|0\n2.5|01/02/2024|1\n", "1.csv")
    save("a|day|y\n1,250|02/13/2024|0\n2,5|02/01/2024|1\n", "2.csv")
    table = open_table(tmp_path, ReadOptions())
    schema = read(tmp_path).schema
    assert [bundle.rows for bundle in bundles(table.parts, Purpose(schema, training=True))] == [
        None,
        None,
    ]


def test_a_shuffle_upstream_of_a_dask_frame_runs_once(tmp_path):
    dd, frame, calls = pytest.importorskip("dask.dataframe"), customers(), []

    def counted(part):
        calls.append(len(part))
        return part

    spread = dd.from_pandas(frame, npartitions=6).map_partitions(counted, meta=frame[:0])
    assert fit(spread.shuffle("age")).summary["rows"] == len(frame) == sum(calls)
    calls.clear()
    open_table(spread, ReadOptions()).parts[0].sample(())
    assert calls == [50]
