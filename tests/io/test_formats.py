"""Containers, other file formats, and tables in memory."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import tracemalloc
import zipfile

import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

from metricfit import InputError
from metricfit._io.file_plan import Purpose
from metricfit._io.options import ReadOptions
from metricfit._io.schema import Roles
from metricfit._io.source import ReadStats
from metricfit._io.table import open_table
from tests.io.tables import all_batches, as_text, assert_holds, customers, fit, noted, read


def zipped(data, names=("table.csv", "__MACOSX/._table.csv", "README.txt")):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return file.getvalue()


PACKERS = [gzip.compress, bz2.compress, lzma.compress, zipped, lambda d: pa.compress(d, "zstd", asbytes=True)]


@pytest.mark.parametrize("pack", PACKERS)
def test_packed_files_and_pipes_whole_and_truncated(save, frame, pack, tmp_path):
    for data in (as_text(frame).encode(), frame.to_parquet()):
        packed = pack(data)
        assert_holds(read(save(packed)), frame)
        assert_holds(read(io.BytesIO(packed)), frame)
        with pytest.raises(InputError, match="truncated or damaged"):
            fit(save(packed[:-40]), output=tmp_path / "model.mfit")
    assert not (tmp_path / "model.mfit").exists()


def test_a_zip_file_of_two_tables_is_refused(save, frame):
    with pytest.raises(InputError, match=r'"a\.csv", "b\.csv"'):
        read(save(zipped(as_text(frame), ["a.csv", "b.csv"])))


def test_each_file_of_a_folder_or_a_glob_has_its_own_dialect(save, frame, tmp_path):
    save(frame[:0], "in/part-0.csv")
    save(frame[:3], "in/part-1.csv")
    save(frame[3:100].iloc[:, ::-1].to_csv(sep=";", decimal=",", index=False), "in/part-2.csv", "utf-16")
    save(frame[100:].to_parquet(), "in/part-10.parquet")
    save("", "in/_SUCCESS")
    assert_holds(read(tmp_path / "in"), frame)
    assert_holds(read(str(tmp_path / "in" / "part-*")), frame)
    with pytest.raises(InputError, match=r'Did you mean "part-1\.csv"'):
        read(tmp_path / "in" / "prt-1.csv")


def test_partitioned_parquet_here_and_by_url(frame, tmp_path):
    frame.to_parquet(tmp_path / "set", partition_cols=["city", "y"])
    frame = frame.sort_values(["city", "y"], kind="stable")
    fsspec.filesystem("memory").put(str(tmp_path / "set"), "/readers/set", recursive=True)
    for data in (
        tmp_path / "set",
        (tmp_path / "set").as_uri(),
        "memory://readers/set",
        "memory://readers/set/**/*.parquet",
    ):
        assert_holds(read(data), frame)
    with pytest.raises(InputError, match="no such file"):
        read("memory://readers/absent.csv")


def test_parquet_splits_by_row_group_into_parts_that_pickle(frame, tmp_path):
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=50)
    table = open_table(tmp_path / "t.parquet", ReadOptions())
    schema = table.infer(Roles(target="y"))[0]
    pieces = pickle.loads(pickle.dumps(table.parts[0].split(3)))
    assert [(before, part.source.rows) for part, before in pieces] == [(0, 100), (100, 100), (200, 100)]
    for part, before in pieces:
        batches = part.batches(Purpose(schema), ReadStats())
        assert (
            np.concatenate([b.numbers[:, 0] for b in batches]).tolist()
            == frame.amount[before : before + 100].tolist()
        )


def test_a_dask_frame_is_read_by_partition(frame):
    import dask.dataframe as dd

    spread = dd.from_pandas(frame, npartitions=3)
    assert_holds(read(spread), frame)
    parts = open_table(spread, ReadOptions()).parts
    assert [part.source.rows for part in parts] == [100] * 3
    assert len(parts[1].partition.tasks.frame(1)) == 100
    assert open_table(spread[spread.age > 50], ReadOptions()).parts[0].source.rows is None


@pytest.mark.parametrize("skip", [0, 1, 130, 300])
def test_rows_can_be_skipped(save, frame, skip):
    table, tally = open_table(save(frame), ReadOptions(), block_bytes=1), ReadStats()
    batches = table.parts[0].batches(Purpose(table.infer(Roles(target="y"))[0]), tally, skip_rows=skip)
    assert [y for batch in batches for y in batch.y] == frame.y[skip:].tolist()
    assert tally.labels.total() == 300 - skip


def test_a_pipe_can_be_looked_into_and_then_read_once(frame):
    table = open_table(io.StringIO(as_text(frame)), ReadOptions(), block_bytes=1)
    schema = table.infer(Roles(target="y"))[0]
    assert 100 <= sum(batch.rows for batch in table.head(schema, 100)) < 300 and not table.rereadable
    assert sum(batch.rows for batch in all_batches(table, schema, ReadStats())) == 300
    with pytest.raises(InputError, match="only once"):
        list(all_batches(table, schema, ReadStats()))


def test_json_lines(save, frame):
    text = frame.to_json(orient="records", lines=True)
    assert_holds(read(save(text, "t.jsonl")), frame)
    nested = [{"id": 2**63 + n, "at": {"age": n % 7}, "y": n % 2 == 0} for n in range(9)]
    table = read(save("\n".join(map(json.dumps, nested))), id="id")
    assert table.schema.numbers == ("at.age",) and table.batches[0].ids[1].as_py() == str(2**63 + 1)
    with pytest.raises(InputError, match="line 301: this is not one whole JSON object"):
        read(save(text + '{"age": 3, '))


def test_workbooks(frame, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Exported"]}).to_excel(book, sheet_name="Notes", index=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        frame[:50].to_excel(book, sheet_name="Small", index=False)
    assert_holds(table := read(path), frame)
    assert noted(table, '"Data"', "--sheet")
    assert_holds(read(path, sheet="small"), frame[:50])
    with pytest.raises(InputError, match='Did you mean "Data"'):
        read(path, sheet="Dta")


def test_files_and_frames_are_scored_alike_whichever_trained(save, frame, tmp_path):
    rng = np.random.default_rng(0)
    frame = frame.assign(
        member=rng.random(300) < 0.4,
        asked=rng.choice(np.array([True, False, None]), 300),
        plan=pd.Categorical(rng.choice([1, 2, 3, None], 300)),
        joined=pd.Timestamp("2024-01-01", tz="Europe/Oslo")
        + pd.to_timedelta(rng.integers(9000, size=300), "h"),
        born=pd.Series(pd.date_range("1990-01-01", periods=300, freq="17D").date).where(frame.age > 25, None),
        waited=pd.to_timedelta(rng.integers(9000, size=300), "min"),
        city=frame.city.where(frame.rate > 0.1, None),
    )
    frame.to_parquet(tmp_path / "t.parquet")
    path = save(frame.to_csv(index=False))
    forms = [path, tmp_path / "t.parquet", frame, pl.from_pandas(frame), pa.table(frame), pd.read_csv(path)]
    for trained_on in (path, frame):
        model = fit(trained_on, types={"plan": "category"})
        for data in [*forms, iter([frame[:1], frame[1:].iloc[:, ::-1]])]:
            np.testing.assert_allclose(
                model.decision_function(data), model.decision_function(path), atol=1e-9
            )


def test_matrices_are_not_copied_and_score_by_position(frame):
    frame = frame.drop(columns="city")
    model, X = fit(frame), frame.drop(columns="y").to_numpy(float)
    for data in (X, X.tolist(), sp.csr_matrix(X)):
        np.testing.assert_allclose(model.decision_function(data), model.decision_function(frame))
    with pytest.raises(InputError, match=r"2 columns.*needs 3"):
        model.predict(X[:, :2])
    for data in (X, pd.DataFrame(X, copy=False)):
        table = open_table(data, ReadOptions(), extra={"y": frame.y})
        assert np.shares_memory(table.head(table.infer(Roles(target="y"))[0], 1)[0].numbers, X)


def test_the_callers_data_is_not_changed(frame):
    X = np.column_stack([np.where(frame.rate > 0.5, np.inf, frame.rate), frame.y])
    assert np.isnan(read(X, target="x1").numbers).sum() == np.isinf(X).sum() > 0


def test_a_million_distinct_strings_take_flat_memory(save):
    def peak(rows):
        path = save("code,x,y\n" + "".join(f"k{n},{n % 7},{n % 2}\n" for n in range(rows)))
        table = open_table(path, ReadOptions(), block_bytes=2**18)
        schema, notes = table.infer(Roles(target="y"))
        assert schema.features == ("x",) and "ID-like" in notes[0].message
        tracemalloc.start()
        assert sum(batch.rows for batch in all_batches(table, schema, ReadStats())) == rows
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(1_000_000) < 1.25 * peak(250_000)


def test_results_do_not_depend_on_threads_or_memory(save):
    path = save(customers(40_000))
    one, two = fit(path, threads=1), fit(path, threads=2, memory="30MB")
    assert np.corrcoef(one.decision_function(path), two.decision_function(path))[0, 1] > 0.9999
