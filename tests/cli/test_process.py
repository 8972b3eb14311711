"""What only a real process shows: signals, pipes, full disks, locales and imports."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import metricfit
from metricfit._cli.output import COMPILING

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits and terminals"),
    pytest.mark.expects("few-rows"),
]

COMMAND = [sys.executable, "-m", "metricfit"]
QUICK = ["--target", "fraud", "--model", "linear", "--solver", "exact"]


def run(*arguments, command=COMMAND, env=None, **more):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    line = [*command, *map(str, arguments)]
    return subprocess.run(line, env=os.environ | (env or {}), text=True, timeout=300, **streams | more)


def imported(*arguments):
    result = run(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0, result.stderr[-500:]
    return {line.rpartition("|")[2].strip().split(".")[0] for line in result.stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"]])
def test_help_loads_nothing_heavy(arguments):
    modules = imported(*arguments)
    assert "typer" in modules
    assert not modules & {"numpy", "numba", "pyarrow", "rich", "pydantic", "sympy"}


def test_predict_with_trees_loads_neither_scikit_learn_nor_lightgbm(payments, tmp_path):
    metricfit.fit(payments, target="fraud", model="trees").save(tmp_path / "trees.mfit")
    modules = imported("predict", tmp_path / "trees.mfit", payments)
    assert "numpy" in modules
    assert not modules & {"sklearn", "lightgbm", "matplotlib", "sympy", "duckdb", "ssl"}


def test_standard_input_is_data(cli, payments, model):
    assert (
        run("predict", model, "-", input=payments.read_text()).stdout == cli("predict", model, payments).out
    )


@pytest.mark.parametrize("arguments", ["predict MODEL DATA", "evaluate MODEL DATA", "--help"])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_is_a_quiet_exit(fresh, model, monkeypatch, arguments, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    reader, writer = os.pipe()
    os.close(reader)
    result = run(*({"DATA": fresh, "MODEL": model}.get(w, w) for w in arguments.split()), stdout=writer)
    os.close(writer)
    # A warning about the data is printed before the result, and so before the pipe is found closed.
    told = [line for line in result.stderr.splitlines() if not line.startswith((COMPILING, "Warning: Only "))]
    assert (result.returncode, told) == (0, [])


def closing(redirections):
    return ["sh", "-c", f'exec "$@" {redirections}', "sh", *COMMAND]


@pytest.mark.parametrize("arguments", ["predict MODEL DATA", "info MODEL", "info MODEL --json", "--help"])
def test_a_closed_stream_leaves_the_other_as_it_is(cli, payments, model, arguments):
    words = [{"DATA": payments, "MODEL": model}.get(word, word) for word in arguments.split()]
    expected = cli(*words)
    no_output, no_errors = (run(*words, command=closing(which)) for which in (">&-", "2>&-"))
    assert (no_output.returncode, no_output.stderr.replace(COMPILING + "\n", "")) == (0, expected.err)
    assert (no_errors.returncode, no_errors.stdout.split()) == (0, expected.out.split())


def test_with_every_stream_closed_a_file_is_still_written(cli, payments, model, tmp_path):
    result = run("predict", model, payments, "-o", tmp_path / "out.csv", command=closing("<&- >&- 2>&-"))
    assert result.returncode == 0
    assert (tmp_path / "out.csv").read_text() == cli("predict", model, payments).out


@pytest.mark.parametrize("arguments", ["info absent.mfit", "info --no-such-flag"])
@pytest.mark.parametrize("which", [">&-", "2>&-"])
def test_an_error_keeps_its_status_and_its_stream_when_one_is_closed(arguments, which):
    result = run(*arguments.split(), command=closing(which))
    assert (result.returncode, result.stdout) == (2, "")
    assert ("Error: " in result.stderr) == (which == ">&-")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "stream", "status"), [("info absent.mfit", "stderr", 2), ("--version", "stdout", 0)]
)
def test_text_left_in_the_buffer_of_a_closed_pipe_does_not_change_the_status(arguments, stream, status):
    reader, writer = os.pipe()
    os.close(reader)
    result = run(*arguments.split(), env={"PYTHONUNBUFFERED": ""}, **{stream: writer})
    os.close(writer)
    assert (result.returncode, result.stdout or result.stderr or "") == (status, "")


AS_ON_WINDOWS = """
import errno, select, sys
from metricfit._cli.exits import guarded, quiet_when_the_reader_leaves

def work():
    with quiet_when_the_reader_leaves():
        raise OSError(errno.EINVAL, "Invalid argument", *sys.argv[2:])

sys.platform = sys.argv[1]
del select.poll
sys.exit(guarded(work, own_process=True))
"""


@pytest.mark.parametrize(
    ("arguments", "output", "message"),
    [
        (["win32"], subprocess.PIPE, ""),
        (["win32", "a?.csv"], subprocess.PIPE, "Error: a?.csv: Invalid argument.\n"),
        (["win32"], subprocess.DEVNULL, "Error: Invalid argument.\n"),
        (["linux"], subprocess.PIPE, "Error: Invalid argument.\n"),
    ],
)
def test_the_error_that_windows_gives_for_a_closed_pipe_is_a_quiet_exit(arguments, output, message):
    result = run(*arguments, command=[sys.executable, "-c", AS_ON_WINDOWS], stdout=output)
    assert (result.returncode, result.stderr) == (1 if message else 0, message)


def heed_signals():
    """Undo what a background job or `nohup` passes on."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGKILL"])
def test_a_signal_while_writing_leaves_the_earlier_file_whole(payments, model, tmp_path, name):
    output = tmp_path / "scores.csv"
    output.write_text("earlier")
    header, rows = payments.read_bytes().split(b"\n", 1)
    with subprocess.Popen(
        [*COMMAND, "predict", model, "-", "-o", output, "--memory", "1MB"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        preexec_fn=heed_signals,
    ) as process:
        process.stdin.write(header + b"\n")
        deadline = time.monotonic() + 120
        while not any(draft.stat().st_size for draft in tmp_path.glob(".*.tmp")):
            assert time.monotonic() < deadline
            process.stdin.write(rows)
        process.send_signal(getattr(signal, name))
        process.wait(60)  # With the pipe still open, as when its writer has stalled.
        message = process.stderr.read().decode()
    assert output.read_text() == "earlier"
    if name != "SIGKILL":
        assert (process.returncode, os.listdir(tmp_path)) == (1, ["scores.csv"])
        assert "Interrupted" in message
        assert "Traceback" not in message


KILLED_IN_PYTHON = """
import os, signal, metricfit

def events():
    while not os.listdir("out"):  # The draft. The rows that wait are in files without a name.
        yield {"t": list(range(20_000)), "card": ["a"] * 20_000}
    if not os.fork():
        signal.raise_signal(signal.SIGTERM)
    os.wait()
    print(len(os.listdir("tmp")) + len(os.listdir("out")), flush=True)
    signal.raise_signal(signal.SIGHUP)

metricfit.history({"t": [1, 2], "card": ["a", "a"]}, time="t", entity="card", window=5)
print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL, flush=True)
metricfit.history(events(), time="t", entity="card", window=5, output="out/rows.csv")
"""


def test_a_signal_ends_a_python_program_as_usual_and_leaves_no_rows(tmp_path):
    (tmp_path / "tmp").mkdir(), (tmp_path / "out").mkdir()
    program, variables = [sys.executable, "-c", KILLED_IN_PYTHON], {"TMPDIR": str(tmp_path / "tmp")}
    result = run(command=program, env=variables, cwd=tmp_path, preexec_fn=heed_signals)
    assert (result.returncode, result.stdout.split()) == (-signal.SIGHUP, ["True", "1"]), result.stderr
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize("command", ["fit", "predict"])
def test_a_write_that_fails_midway_leaves_the_earlier_file_whole(cli, payments, model, tmp_path, command):
    import resource

    output = tmp_path / "output"
    arguments = [command, *([payments, *QUICK] if command == "fit" else [model, payments]), "-o", output]
    assert cli(*arguments).status == 0
    earlier = output.read_bytes()
    limit = (len(earlier) // 2,) * 2
    result = run(
        *arguments,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    assert (result.returncode, result.stderr) == (1, f"Error: {output}: File too large.\n")
    assert (output.read_bytes(), os.listdir(tmp_path)) == (earlier, ["output"])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_behind_standard_output_is_one_line(model):
    with open("/dev/full", "w") as full:
        result = run("info", model, stdout=full)
    assert (result.returncode, result.stderr) == (1, "Error: No space left on device.\n")


def test_an_ascii_locale_takes_and_prints_any_text(tmp_path):
    rows = "".join(f"{i},{'größe' if i % 3 == i // 30 else '正常'}\n" for i in range(90))
    (tmp_path / "é.csv").write_text(f"wert,prüfung\n{rows}", "utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    options = ["--scores", "wert", "--target", "prüfung", "--positive", "größe", "--report", "ü.html"]
    result = run("evaluate", "é.csv", *options, env=ascii_only, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "30 of them" in result.stdout
    assert result.stdout.isascii()
    assert "größe" in (tmp_path / "ü.html").read_text("utf-8")


@pytest.fixture
def install(tmp_path):
    """A copy of the package with nothing compiled, and the arguments of a command that needs a kernel."""
    package = tmp_path / "site" / "metricfit"
    shutil.copytree(Path(metricfit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "rows.libsvm").write_text("".join(f"{i % 2} 1:{i % 2 + i / 50}\n" for i in range(100)))
    metricfit.fit(tmp_path / "rows.libsvm", model="linear", solver="exact").save(tmp_path / "m.mfit")
    env = {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": ""}
    return package, env, ["predict", tmp_path / "m.mfit", tmp_path / "rows.libsvm"]


def test_only_the_first_run_says_that_it_compiles(install):
    _, env, arguments = install
    assert [run(*arguments, env=env).stderr.count(COMPILING) for _ in range(2)] == [1, 0]


def test_an_install_where_nothing_can_be_written_works(cli, install):
    package, env, arguments = install
    # A file in the place of each cache folder stops root too, which permissions would not.
    for folder in {file.parent for file in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    result = run(*arguments, env=env | {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull})
    assert (result.returncode, result.stdout) == (0, cli(*arguments).out), result.stderr


def test_a_terminal_gets_a_progress_bar_and_json_stays_clean(payments, tmp_path):
    import pty

    screen, terminal = pty.openpty()
    line = [*COMMAND, "fit", payments, *QUICK, "-o", tmp_path / "m.mfit", "--json"]
    env = os.environ | {"TERM": "xterm", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=terminal, env=env) as process:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                drawn += chunk
        os.close(screen)
        assert json.load(process.stdout)["rows"] == 3000
    assert b"0:00:0" in drawn
    assert drawn.rfind(b"\x1b[?25h") > drawn.rfind(b"\x1b[?25l"), "the cursor is shown again"
