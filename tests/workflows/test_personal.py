"""What gets passed on names nobody: models, exports, reports and saved notes."""

import json
import pickle
import re
import zipfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit._cli import main
from metricfit._saved import read_archive

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS, PEOPLE = 900, 150
# Every planted value holds one of these. The cards' numbers pass Luhn's check.
MARKS = re.compile(r"zqxjk|555.?01\d\d|4539148803|03/04/1961", re.IGNORECASE)


def card_number(person):
    digits = f"4539148803{person:05d}"
    doubled = "".join(str(int(digit) * (2 - at % 2)) for at, digit in enumerate(digits))
    return digits + str(-sum(map(int, doubled)) % 10)


def planted(seed):
    rng = np.random.default_rng(seed)
    who, x = rng.integers(PEOPLE, size=ROWS), rng.normal(size=ROWS)
    risky = x + np.random.default_rng(0).normal(size=PEOPLE)[who] + 0.3 * rng.normal(size=ROWS) > 0.7
    table = pd.DataFrame(
        {
            "case": [f"zqxjk-{seed}-{row}" for row in range(ROWS)],
            "contact": [f"zqxjk{person}@corp.example" for person in who],
            "reach": [f"({200 + person}) 555-01{person % 100:02d}" for person in who],
            "paid_with": list(map(card_number, who)),
            "full_name": [f"Ann Zqxjk{chr(97 + person // 26)}{chr(97 + person % 26)}" for person in who],
            "owner": [f"zqxjk{person % 3}@corp.example" for person in who],
            "salary": (50_000 + 9000 * x * (1 + 9 * seed)).round(2).astype(object),
            "joined": [str(date(2020, 1, 1) + timedelta(int(day))) for day in rng.integers(900, size=ROWS)],
            "born": rng.choice(["01/02/1970", "05/06/1980"], ROWS),
            "channel": rng.choice(["web", "shop", "app"], ROWS),
            "outcome": np.where(risky, "left", "stayed"),
        }
    )
    table.loc[0, "born"] = "03/04/1961"
    for row, column in enumerate(["salary", "joined", "outcome", "channel"], 5):
        table.loc[row, column] = 'ask "Jo Zqxjk" [home] on 555-0199'
    return table


def marks_in(path):
    if not zipfile.is_zipfile(path):
        return MARKS.findall(Path(path).read_bytes().decode("latin-1"))
    with zipfile.ZipFile(path) as archive:
        return MARKS.findall(b"".join(map(archive.read, archive.namelist())).decode("latin-1"))


def test_no_command_saves_a_planted_value(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    planted(0).to_csv("past.csv", index=False)
    planted(1).to_csv("new.csv", index=False)
    labels = "--target outcome --positive left --id case"
    for command in (
        f"fit past.csv {labels} -o fit.mfit --report fit.html --state state",
        f"audit past.csv {labels} --keep contact --report audit.html",
        "evaluate fit.mfit new.csv --report evaluate.html --by owner",
        "monitor fit.mfit new.csv --report monitor.html",
        "adjust fit.mfit new.csv --threshold top=5% -o adjusted.mfit",
        "export fit.mfit -o model.onnx",
        "export fit.mfit -o model.sql",
    ):
        assert main(command.split()) == 0, capfd.readouterr().err
    assert 'line 7 [as in "ask "Jo Zqxjk"' in capfd.readouterr().err
    for name, command in {
        "info.json": "info fit.mfit --json",
        "history.sql": "history past.csv --time born --entity contact --sql",
    }.items():
        assert main(command.split()) == 0
        Path(name).write_text(capfd.readouterr().out, "utf-8")
    state = read_archive("state/summary.npz", "metricfit state file", 3, arrays=False)[1]
    tally = state["summary"]["tally"]
    Path("notes.json").write_text(json.dumps([state["notes"], tally["counts"], tally["remarks"]]))
    saved = [path for path in Path().glob("*.*") if path.suffix != ".csv"]
    assert len(saved) == 11 and {path.name: found for path in saved if (found := marks_in(path))} == {}
    assert "past.csv, line 7" in Path("fit.html").read_text("utf-8")


@pytest.mark.expects("unreadable-cells")
def test_python_quotes_a_cell_in_its_warning_and_in_nothing_that_it_saves():
    table = planted(0)[["salary", "outcome"]]
    with pytest.warns(metricfit.DataWarning, match="Jo Zqxjk"):
        model = metricfit.fit(table, target="outcome", positive="left", model="linear")
    assert not MARKS.search(f"{pickle.dumps(model)} {model._repr_html_()} {model.info()}")


@pytest.mark.parametrize("model", ["linear", "trees"])
def test_a_stray_among_many_codes_is_scored_as_a_new_value(model, short_trees, tmp_path):
    rng = np.random.default_rng(0)
    shop = rng.integers(150, size=3000)
    table = {"shop": [f"Shop {number}" for number in shop], "y": rng.random(3000) < 0.1 + 0.7 * (shop % 2)}
    table["shop"][:4] = strays = ["Jö  Zqxjk", "zqxjk@corp.example", "zqxjk@corp.example", "Shop 1"]
    metricfit.fit(table, target="y", model=model, output=tmp_path / "m.mfit")
    assert not marks_in(tmp_path / "m.mfit")
    with pytest.warns(metricfit.DataWarning, match="not seen in training"):
        scores = metricfit.load(tmp_path / "m.mfit").decision_function({"shop": ["new", *strays, "Shop 2"]})
    assert len(set(scores[:4])) == 1 and scores[4] > scores[5]


def test_an_older_model_loses_the_cells_that_its_notes_quoted():
    notes = metricfit.load(FIXTURES / "format-1/spelled.mfit").summary["notes"]
    assert any(note.endswith("for missing, the first at spelled.csv, line 24.") for note in notes)
