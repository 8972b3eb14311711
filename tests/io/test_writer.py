import csv

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pyarrow.csv import ParseOptions, read_csv

from metricfit._io.writer import PREDICTIONS, open_writer
from metricfit._runtime import limit_threads
from metricfit._scoring.model import write_predictions
from tests.io.tables import fit

RISKY = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", " =1", "\t=1"]
SAFE = ["007", "1234567890123456789", "-5", "+1.5e3", 'a "b", c', "two\nlines", "é", "1.0", "NA", " 7 "]


def cells(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_ids_come_back_as_they_were_but_cannot_run(save, frame, tmp_path):
    ids = RISKY + SAFE
    frame = frame.assign(key=ids + [f"k{n}" for n in range(300 - len(ids))])
    model, path, out = fit(frame, id="key"), save(frame), tmp_path / "out.csv"
    notes = write_predictions(model, path, out)["notes"]
    assert [row[1] for row in cells(out)[1 : len(ids) + 1]] == [f"'{text}" for text in RISKY] + SAFE
    assert any("6 cells" in note and "--raw" in note for note in notes)
    write_predictions(model, path, out, raw=True)
    assert [row[1] for row in cells(out)[1:]] == frame.key.tolist()
    write_predictions(model, path, tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").key.tolist() == frame.key.tolist()


@pytest.mark.parametrize("usual", ["-1.5", "2026-01-31 08:00", "ann@example.org", ""])
@pytest.mark.parametrize("risky", ["-1-2", "--1", "-", "@a", "+a", " -a"])
def test_one_risky_cell_is_found_far_down_a_plain_column(tmp_path, usual, risky):
    column = [usual] * 40_000
    column[33_000] = risky
    with limit_threads(2), open_writer(tmp_path / "out.csv", PREDICTIONS) as writer:
        writer.write({"row": np.arange(len(column)), "key": column})
    column[33_000] = f"'{risky}"
    assert cells(tmp_path / "out.csv")[1:] == [[str(row), cell] for row, cell in enumerate(column)]
    assert "Escaped 1 cell " in writer.findings[0].message


def test_a_header_cannot_run_either(tmp_path):
    with open_writer(tmp_path / "out.csv", PREDICTIONS) as writer:
        writer.write({"=x": [1], "b": [True]})
    assert cells(tmp_path / "out.csv") == [["'=x", "b"], ["1", "True"]]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.parquet"])
def test_floats_round_trip_and_a_failure_keeps_the_earlier_file(tmp_path, name):
    path, values = tmp_path / name, np.array([0.1, -1e-300, np.nan, 1 / 3])
    with open_writer(path, PREDICTIONS) as writer:
        for rows in (slice(0, 1), slice(1, 1), slice(1, 4)):
            scores = dict.fromkeys(("score", "probability", "prediction"), values[rows])
            writer.write({"row": np.arange(4)[rows], **scores})
    sep = "\t" if "tsv" in name else ","
    back = (
        pq.read_table(path)
        if "parquet" in name
        else read_csv(path, parse_options=ParseOptions(delimiter=sep))
    )
    assert back["score"].to_pylist() == [0.1, -1e-300, None, 1 / 3]
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), open_writer(path, PREDICTIONS) as writer:
        writer.write({"row": [9]})
        raise KeyboardInterrupt
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
