"""A plain install trains and scores. Whatever needs an extra names it, before any work is done."""

import subprocess
import sys

import pytest

from metricfit._cli.demo import write_payments

ABSENT = ("sklearn", "matplotlib", "sympy", "mpmath", "pandas", "duckdb")
FIT = "fit rows.csv --target fraud --id payment -o m.mfit"


def plain(code, folder):
    hide = f"import sys; sys.modules.update(dict.fromkeys({ABSENT})); import metricfit\n"
    return subprocess.run([sys.executable, "-c", hide + code], cwd=folder, capture_output=True, text=True)


def command(line):
    return f"from metricfit._cli import main; sys.argv[1:] = {line.split()}; sys.exit(main())"


def test_the_commands_on_tables_need_no_extra(tmp_path):
    write_payments(tmp_path / "rows.csv", 1000, seed=0)
    for line in (FIT, "predict m.mfit rows.csv --explain 1 -o out.csv", "audit rows.csv --target fraud"):
        done = plain(command(line), tmp_path)
        assert done.returncode == 0, done.stderr
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1001


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        (command(f"{FIT} --report r.html"), "report"),
        (command("check-loss hinge"), "theory"),
        ("metricfit.AUCClassifier", "sklearn"),
        ("metricfit.online", "sklearn"),
        ("metricfit.baselines", "sklearn"),
        ("metricfit.consistency", "theory"),
    ],
)
def test_a_side_feature_names_its_extra(code, extra, tmp_path):
    write_payments(tmp_path / "rows.csv", 1000, seed=0)
    done = plain(code, tmp_path)
    assert done.returncode and f".[{extra}]" in done.stderr.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]
