"""A row's score is the same alone, in any batch and from any container, or the column is named."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metricfit import InputError
from tests.io.tables import as_text, fit, scored

pl, openpyxl = pytest.importorskip("polars"), pytest.importorskip("openpyxl")
TRAINED, SCORED = 150, 8


def _days(z):
    return pd.Timestamp("2022-06-01") + pd.to_timedelta((200 * z).astype(int), "D")


def _pick(z, *values):
    return [values[int(value * 2 + 50) % len(values)] for value in z]


def _swapped(text):
    return text.translate(str.maketrans(".,", ",."))


# For each kind of column, the ways to write it. Training takes one; a scored row mostly takes the same.
SPELLINGS = {
    "share": [lambda z: (0.3 + z / 12).round(2).tolist(), lambda z: [f"{0.3 + v / 12:.0%}" for v in z]],
    "amount": [
        lambda z: np.exp(7 + z).round().tolist(),
        lambda z: [f"{v:,.0f}" for v in np.exp(7 + z)],
        lambda z: [_swapped(f"{v:,.0f}") for v in np.exp(7 + z)],
        lambda z: [f"${v:,.0f}" for v in np.exp(7 + z)],
        lambda z: [_swapped(f"{v:,.2f} €") for v in np.exp(7 + z)],
    ],
    "ratio": [
        lambda z: (4 + z).round(3).tolist(),
        lambda z: [f"{4 + v:.3f}".rstrip("0") for v in z],
        lambda z: [_swapped(f"{4 + v:.3f}".rstrip("0")) for v in z],
        lambda z: ["<3" if v < -1 else f"{4 + v:.1f}" for v in z],
    ],
    "mass": [
        lambda z: [f"{70 + 9 * v:.0f} kg" for v in z],
        lambda z: [f"{70 + 9 * v:.0f}" for v in z],
        lambda z: [f"{70 + 9 * v:.0f}k" if v > 1.5 else "n/a" if v < -1.5 else round(70 + 9 * v) for v in z],
    ],
    "day": [
        lambda z: _days(z).to_pydatetime().tolist(),
        *(lambda z, form=form: list(_days(z).strftime(form)) for form in ("%d/%m/%Y", "%m/%d/%y", "%d%b%y")),
        lambda z: list(_days(z).strftime("%Y-%m-%d %H:%M+02:00")),
        lambda z: (44_700 + (200 * z).astype(int)).tolist(),
    ],
    "member": [
        lambda z: (z > 0).tolist(),
        lambda z: _pick(z, "yes", "no"),
        lambda z: _pick(z, "t", "f", None),
    ],
    "code": [lambda z: _pick(z, "01234", "02345", "13456"), lambda z: _pick(z, 1234, 2345, 13456)],
    "pain": [lambda z: _pick(z, "None", None, "Mild", "-"), lambda z: _pick(z, "NA", "MILD ", "7.10", "7.1")],
}


def _typed(cells):
    """The cells as one Arrow type, which is text if they have several."""
    mixed = len({type(cell) for cell in cells} - {type(None)}) > 1
    return pa.array([cell if cell is None or not mixed else str(cell) for cell in cells])


def _in(container, columns, path):
    rows = list(zip(*columns.values()))
    if container in ("csv", "semicolons"):
        cells = [list(columns), *(["" if cell is None else cell for cell in row] for row in rows)]
        path.write_text(as_text(cells, sep="," if container == "csv" else ";"), "utf-8")
    elif container == "jsonl":
        path.write_text("".join(json.dumps(dict(zip(columns, row)), default=str) + "\n" for row in rows))
    elif container == "excel":
        book = openpyxl.Workbook()
        for row in [list(columns), *rows]:
            book.active.append(row)
        book.save(path)
    elif container in ("dict", "pandas"):
        return columns if container == "dict" else pd.DataFrame(columns)
    else:
        table = pa.table({name: _typed(cells) for name, cells in columns.items()})
        if container != "parquet":
            return table if container == "arrow" else pl.from_arrow(table)
        pq.write_table(table, path)
    return path


CONTAINERS = ["csv", "semicolons", "parquet", "jsonl", "excel", "pandas", "polars", "arrow", "dict"]


def check(seed, folder):
    """Return how many scores were equal without a word, and how many were compared."""
    rng = np.random.default_rng(seed)
    names = rng.choice(list(SPELLINGS), 2, replace=False).tolist()
    z, columns = rng.normal(size=(2, TRAINED + SCORED)), {}
    for name, values in zip(names, z):
        ways = [spell(values) for spell in SPELLINGS[name]]
        usual, stray = rng.integers(len(ways), size=2)
        strays = rng.random(SCORED) < rng.choice([0, 0, 0.3, 1])
        later = [ways[stray if odd else usual][TRAINED + row] for row, odd in enumerate(strays)]
        columns[name] = ways[usual][:TRAINED] + later
    columns["n"] = rng.integers(0, 5, TRAINED + SCORED).tolist()
    y = (z.sum(axis=0) + rng.normal(size=z.shape[1]) > 0).astype(int).tolist()
    training = {name: cells[:TRAINED] for name, cells in (columns | {"y": y}).items()}
    model = fit(_in(rng.choice(CONTAINERS), training, folder / "train"))

    def score(container, rows):
        batch = {name: [cells[TRAINED + row] for row in rows] for name, cells in columns.items()}
        try:
            scores, said = scored(model, _in(container, batch, folder / "score"))
        except InputError as error:
            scores, said = np.full(len(rows), np.nan), str(error)
            assert any(f'"{name}"' in said for name in names), said
        assert len(scores) == len(rows)
        return [(row, value, any(f'"{n}"' in said for n in names)) for row, value in zip(rows, scores)]

    results = []
    for container in CONTAINERS:
        order = rng.permutation(SCORED).tolist()
        batches = [order, order[: rng.integers(2, SCORED)]]
        batches += [[row] for row in order[: SCORED if container in ("csv", "dict") else 2]]
        results += [(container, *each) for rows in batches for each in score(container, rows)]
    for row in range(SCORED):
        silent = [(container, value) for container, at, value, warned in results if at == row and not warned]
        cells = {name: cells[TRAINED + row] for name, cells in columns.items()}
        assert np.ptp([value for _, value in silent] or [0]) < 1e-6, (cells, silent)
    return sum(not warned for *_, warned in results), len(results)


@pytest.mark.expects("few-rows", "unreadable-cells")
def test_scores_are_equal_or_the_column_is_named(tmp_path):
    pytest.importorskip("python_calamine")
    silent, compared = np.sum([check(seed, tmp_path) for seed in (*range(8), 60, 185, 305, 390)], axis=0)
    assert silent > compared / 2  # A warning for everything would pass otherwise.
