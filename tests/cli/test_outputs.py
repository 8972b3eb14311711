"""An output never destroys data, and never steers a terminal."""

import io
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metricfit
from tests.cli.test_process import COMMAND, QUICK, run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, streams and terminals")


@pytest.fixture
def table(cli, payments, tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / shutil.copy(payments, "in/a.csv")


@pytest.mark.parametrize("data", ["in", "in/*.csv", "file://{}/in", "file://{}/in/a.csv"])
@pytest.mark.parametrize("output", ["in/a.csv", "in/../in/a.csv", "soft.csv", "hard.csv"])
def test_an_input_is_refused_under_any_name(cli, model, table, payments, tmp_path, data, output):
    os.symlink(table, "soft.csv")
    os.link(table, "hard.csv")
    result = cli("predict", model, data.format(tmp_path), "-o", output)
    assert result.status == 2 and "also an input" in result.err
    assert table.read_bytes() == payments.read_bytes()


@pytest.mark.parametrize("flag", ["-o", "--report"])
@pytest.mark.parametrize("output", ["in/a.csv", "s/summary.npz", "s/progress.npz"])
def test_a_state_folder_and_the_files_it_counted_are_refused(cli, table, tmp_path, flag, output):
    assert cli("fit", table, *QUICK, "--state", "s", "-o", "m.mfit").status == 0
    pd.read_csv(table, nrows=50).to_csv("b.csv", index=False)
    before = table.read_bytes(), (tmp_path / "s/summary.npz").read_bytes()
    outputs = {"-o": "m.mfit"} | {flag: output}
    result = cli("fit", "b.csv", *QUICK, "--state", "s", *(word for pair in outputs.items() for word in pair))
    assert result.status == 2 and output in result.err
    assert before == (table.read_bytes(), (tmp_path / "s/summary.npz").read_bytes())


def test_only_its_owner_can_read_a_state_folder(cli, table):
    def open_to_others():
        assert cli("fit", table, *QUICK, "--state", "s", "-o", "m.mfit").status == 0
        return [path for path in (Path("s"), *Path("s").iterdir()) if path.stat().st_mode & 0o077]

    assert not open_to_others()
    os.chmod("s/summary.npz", 0o644)
    assert not open_to_others()


def writers(model, table):
    """For each kind of output, the ending of its name and a command that lacks only that name."""
    return {
        "model": ("mfit", ["adjust", model, "--threshold", "top=9%", "-o"]),
        "report": ("html", ["monitor", model, table, "--report"]),
        "onnx": ("onnx", ["export", model, "-o"]),
        "sql": ("sql", ["export", model, "-o"]),
        "predictions": ("csv", ["predict", model, table, "--explain", "1", "--keep", "hour", "-o"]),
        "suspects": ("tsv.gz", ["audit", table, "--target", "fraud", "--scores", "amount", "-o"]),
        "history": ("parquet", ["history", table, "--time", "hour", "--entity", "channel", "-o"]),
    }


def test_an_output_replaces_its_own_kind_and_nothing_else(cli, model, table):
    pd.read_csv(table, nrows=600).to_csv(table, index=False)
    with closing(sqlite3.connect("crm.db")) as database:
        pd.read_csv(table).to_sql("customers", database)
    pd.read_csv(table).to_parquet("mine.parquet")
    np.savez("mine.npz", a0=np.arange(3))
    files = {name: Path(name).read_bytes() for name in ("crm.db", "mine.parquet", "mine.npz", table)}
    files |= {"query": b"-- Mine\nSELECT 1;\n", "page": b"<!DOCTYPE html>\n<p>On metricfit</p>\n"}
    for kind, (ending, command) in writers(model, table).items():
        Path(f"{kind}.{ending}").touch()
        assert [cli(*command, f"{kind}.{ending}").status for _ in range(2)] == [0, 0], kind
        files[kind] = Path(f"{kind}.{ending}").read_bytes()
    for kind, (ending, command) in writers(model, table).items():
        for other in files.keys() - {kind}:
            (path := Path(f"other.{ending}")).write_bytes(files[other])
            result = cli(*command, path)
            assert result.status == 2 and "not replaced" in result.err, (kind, other)
            assert path.read_bytes() == files[other]


def test_a_table_of_one_line_is_not_replaced(model, table, tmp_path):
    (mine := tmp_path / "to_call.csv").write_text("1017,1093,1240\n")
    with pytest.raises(metricfit.InputError, match="was not replaced"):
        metricfit.audit(table, target=metricfit.load(model).info()["target"], output=mine)
    assert mine.read_text() == "1017,1093,1240\n"


def test_python_has_the_same_guard(model, table, payments):
    saved, own = metricfit.load(model), shutil.copy(model, "m.mfit")
    for attempt in (
        lambda: saved.save(table),
        lambda: saved.evaluate(payments, report=own),
        lambda: metricfit.fit(payments, target="fraud", output=table),
        lambda: metricfit.audit(payments, target="fraud", report=own),
    ):
        with pytest.raises(metricfit.InputError, match="not replaced"):
            attempt()
    assert (table.read_bytes(), Path(own).read_bytes()) == (payments.read_bytes(), model.read_bytes())
    os.truncate(own, 500)
    saved.save(own)
    assert metricfit.load(own).threshold == saved.threshold


@pytest.mark.parametrize("name", ["queue.csv", "queue.csv.bz2", "queue.parquet"])
@pytest.mark.parametrize("column", ["verdict", "remark"])
def test_a_queue_is_replaced_until_somebody_writes_in_it(cli, table, name, column):
    audit = ["audit", table, "--target", "fraud", "--scores", "amount", "-o", name]
    assert [cli(*audit, "--review", 20).status for _ in range(2)] == [0, 0]
    queue = pd.read_parquet(name) if "parquet" in name else pd.read_csv(name)
    queue[column] = [None] * 19 + [0]
    (queue.to_parquet if "parquet" in name else queue.to_csv)(name, index=False)
    before = Path(name).read_bytes()
    assert [cli(*audit, *more).status for more in (["--review", 20], [])] == [2, 2]
    assert Path(name).read_bytes() == before


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    def events():
        while not any(tmp_path.iterdir()):
            yield {"t": range(20_000), "card": ["a"] * 20_000}
        (tmp_path / "out.csv").write_text("my\nwork\n")

    with pytest.raises(metricfit.InputError, match="not replaced"):
        metricfit.history(events(), time="t", entity="card", window=5, output=tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my\nwork\n"]


def test_the_files_behind_the_standard_streams_are_known(model, table, payments):
    with open(table) as file:
        assert "also an input" in run("predict", model, "-", "-o", table, stdin=file).stderr
    with open(table, "a") as file:
        assert "also an input" in run("predict", model, table, stdout=file).stderr
    assert table.read_bytes() == payments.read_bytes()


def test_a_stream_is_appended_to(model, table, tmp_path):
    (log := tmp_path / "log").write_text("kept\n")
    with open(log, "a") as file:
        assert run("predict", model, table, "-o", "/dev/stdout", stdout=file).returncode == 0
    lines = log.read_text().splitlines()
    assert lines[0] == "kept" and len(pd.read_csv(io.StringIO("\n".join(lines[1:])))) == 3000


def test_a_model_written_to_a_stream_opens(model, table, tmp_path):
    saved = metricfit.load(model)
    with open(tmp_path / "copy.mfit", "ab") as file:
        saved.save(f"/dev/fd/{file.fileno()}")
    assert (metricfit.load("copy.mfit").decision_function(table) == saved.decision_function(table)).all()


def test_escape_codes_reach_a_file_but_not_a_terminal(cli, model, table):
    pd.read_csv(table, nrows=2).assign(payment=["\x1b]0;title\x07", "b"]).to_parquet("t.parquet")
    ours, theirs = os.openpty()
    subprocess.run([*COMMAND, "predict", model, "t.parquet"], stdout=theirs, check=True, timeout=300)
    shown = os.read(ours, 9999)
    os.close(ours), os.close(theirs)
    assert b"0;title" in shown and b"\x1b]" not in shown and b"\x07" not in shown
    assert "\x1b]0;title\x07" in cli("predict", model, "t.parquet").out
