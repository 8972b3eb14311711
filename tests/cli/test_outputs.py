"""An output never destroys data, and never steers a terminal."""

import io
import os
import shutil
import subprocess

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
    assert result.status == 2 and "also an input" in result.err
    assert before == (table.read_bytes(), (tmp_path / "s/summary.npz").read_bytes())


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
