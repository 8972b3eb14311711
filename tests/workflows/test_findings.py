"""Findings: in every command's JSON, before the figures in a terminal, and as warnings in Python."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import metricfit
from tests.tables import gaussian
from tests.test_docs import DOCS


def leaky():
    frame = gaussian(600)
    return frame.assign(refund=frame["y"] * 9.5, gap=frame["x0"].where(frame.index > 5))


def test_a_warning_is_raised_at_the_users_line_and_listed_first():
    with pytest.warns(metricfit.DataWarning, match="Possible leak") as caught:
        result = metricfit.fit(leaky(), target="y", model="linear").summary
    assert [warning.filename for warning in caught] == [__file__]
    leak, *rest = result["findings"]
    assert (leak["code"], leak["level"], leak["columns"]) == ("leak", "warning", ["refund"])
    assert [(f["code"], f["level"], f["columns"]) for f in rest] == [("missing-cells", "info", ["gap"])]
    assert result["notes"] == [finding["message"] for finding in result["findings"]]


def test_the_shell_prints_a_warning_once_and_before_the_figures(tmp_path):
    leaky().to_csv(tmp_path / "t.csv", index=False)
    command = [
        sys.executable,
        "-m",
        "metricfit",
        "fit",
        "t.csv",
        "--target",
        "y",
        "--model",
        "linear",
        "-o",
        "m",
    ]
    shown = subprocess.run(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout
    assert shown.count("Possible leak") == 1
    assert shown.index("Warning: Possible leak") < shown.index("The table has") < shown.index("Note: Treated")


def test_the_manual_lists_every_code_with_its_level():
    source = "".join(path.read_text("utf-8") for path in Path(metricfit.__file__).parent.rglob("*.py"))
    used = {
        (code, level)
        for level, code in re.findall(r'(?:Finding|cls)\.(info|warning)\(\s*"([a-z-]+)"', source)
    }
    used |= {(code, level) for level, code in re.findall(r'\("(info|warning)", "([a-z-]+)"\):', source)}
    used |= {(code, "warning") for code in re.findall(r'HealthStatus\.alarm\(\s*"([a-z-]+)"', source)}
    listed = re.findall(
        r"^\| `([a-z-]+)` \| ([a-z ]+) \|", (DOCS / "findings.md").read_text("utf-8"), re.MULTILINE
    )
    assert used == {(code, level) for code, levels in listed for level in levels.split(" or ")}


def test_a_warning_that_a_test_did_not_expect_fails_it():
    with pytest.raises(pytest.fail.Exception, match="few-rows"):
        metricfit.fit({"x": range(40), "y": [0, 1] * 20}, target="y", model="linear")
