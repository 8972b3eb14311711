"""What the commands print, and leave unsaid."""

import re

import numpy as np
import pandas as pd

from tests.tables import gaussian, linear


def untidy(rows=1500):
    frame, rng = gaussian(rows).round(3), np.random.default_rng(0)
    return frame.assign(
        x3=frame["x3"].mask(frame.index % 9 == 0),
        x4=frame["x4"].mask(frame.index % 50 == 0, 99999),
        kind=rng.choice(["a", "b"], rows),
        level=rng.integers(4, size=rows),
        ref=[f"r{n}x" for n in range(rows)],
        code=[f"k{n}y" for n in range(rows)],
        empty=np.nan,
    )


def notes(outcome):
    return re.findall(r"^Note: (.*)", outcome.err, re.MULTILINE)


def test_two_notes_are_printed_and_info_has_them_all(cli):
    untidy().to_csv("t.csv", index=False, sep=";")
    left_out, surprising = notes(cli("fit", "t.csv", "--target", "y", "--model", "linear", "-o", "m.mfit"))
    assert all(f'"{name}"' in left_out for name in ("ref", "code", "empty")) and "99999" in surprising
    assert notes(cli("info", "m.mfit")) == cli("info", "m.mfit", "--json").json["summary"]["notes"]
    assert len(notes(cli("info", "m.mfit"))) > 4


def test_no_advice_names_an_option_that_was_given(cli):
    frame = untidy()
    frame.assign(v=frame["y"].where(frame["x0"] > 1), c=0.5).to_csv(
        "t.csv", index=False, sep=";", decimal=","
    )
    reading = ["--sep", ";", "--decimal", ",", "--id", "ref", "--type", "level=category", "--target", "y"]
    for command, *options in (
        ["fit", "--model", "linear", "-o", "m.mfit"],
        ["audit", "--scores", "x0", "--review", "200", "-o", "queue.csv"],
        ["audit", "--scores", "x0", "--checked", "v", "--checked-chance", "c"],
        ["evaluate", "--scores", "x0", "--threshold", "top=5%"],
    ):
        findings = cli(command, "t.csv", *reading, *options, "--json").json["findings"]
        said = " ".join(f["message"] for f in findings if f["code"] not in ("unused-option", "missing-code"))
        assert not {*re.findall(r"--[a-z-]+", said)} & {*reading, *options}


def test_evaluate_prints_calibration(cli):
    linear(gaussian(2000)).save("m.mfit")
    gaussian(2000, 1).to_csv("t.csv", index=False)
    figures = cli("evaluate", "m.mfit", "t.csv", "--json").json["calibration"]
    said = f"expect {figures['expected']:.0f} positives, and there are {figures['observed']:.0f}."
    assert said in (shown := cli("evaluate", "m.mfit", "t.csv")).out and not shown.err.count("Note")


def test_info_spells_a_column_as_the_table_does(cli):
    linear(gaussian(800).rename(columns={"x0": "PAY_0"}), monotone={"PAY_0": "up"}).save("m.mfit")
    assert "  PAY_0: up" in cli("info", "m.mfit").out


def test_the_bands_of_points_meet(cli):
    rng = np.random.default_rng(0)
    size = np.append(-rng.lognormal(12, 1, 30), rng.lognormal(5, 2.5, 3000))
    y = rng.logistic(size=len(size)) < np.arcsinh(size) / 3 - 3
    pd.DataFrame({"size": size, "y": 1 * y}).to_csv("t.csv", index=False)
    cli("fit", "t.csv", "--target", "y", "--model", "additive", "-o", "m.mfit", "--report", "r.html")
    with open("r.html", encoding="utf-8") as page:
        bands = re.findall(r'"row">(-?[\d,.]+) to (-?[\d,.]+)<', page.read().partition('id="points"')[2])
    assert len(bands) > 4 and [low for low, _ in bands[1:]] == [high for _, high in bands[:-1]]
