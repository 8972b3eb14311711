"""Separators, encodings, rows that are not data, and rows that are broken."""

import csv
import io
import os
import subprocess
import sys

import numpy as np
import pytest

from metricfit import InputError
from metricfit._io import options
from metricfit._scoring.model import write_predictions
from tests.io.tables import as_text, assert_holds, customers, fit, noted, read, rows_of

SAVED = {
    "semicolons": lambda rows: as_text(rows, ";"),
    "tabs": lambda rows: as_text(rows, "\t"),
    "bars": lambda rows: as_text(rows, "|"),
    "spaces": lambda rows: as_text(rows, " "),
    "sep line": lambda rows: "sep=:\r\n" + as_text(rows, ":"),
    "crlf": lambda rows: as_text(rows, end="\r\n"),
    "cr": lambda rows: as_text(rows, end="\r"),
    "no last line end": lambda rows: as_text(rows).rstrip(),
    "all quoted": lambda rows: as_text(rows, quoting=csv.QUOTE_ALL),
    "padded quotes": lambda rows: as_text(rows, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "title": lambda rows: "Customers, by city\n\n" + as_text(rows),
    "padded title": lambda rows: as_text([["Report", "", "", "", ""], [""] * 5, *rows]),
    "metadata": lambda rows: as_text([["# Rows", 300], ["Target", "y"], ["Exported", "2024-01-01"], *rows]),
    "group names": lambda rows: as_text([["Money", "Person", "", "", "Outcome"], *rows]),
    "units": lambda rows: as_text([rows[0], ["EUR", "years", "%", "", ""], *rows[1:]]),
    "full units": lambda rows: as_text([rows[0], ["(EUR)", "(years)", "(-)", "(name)", "(flag)"], *rows[1:]]),
    "empty rows": lambda rows: as_text(
        [rows[0], [], *rows[1:99], [""] * 5, ["  "], *rows[99:], [""] * 5, []]
    ),
    "trailing separators": lambda rows: as_text(rows, end=",\n"),
    "trailing in rows only": lambda rows: as_text(rows[:1]) + as_text(rows[1:], end=",,\n"),
    "trailing in some rows": lambda rows: as_text(rows[:200]) + as_text(rows[200:], end=",\n"),
    "quoted line breaks": lambda rows: as_text(rows).replace("São Paulo", '"São\r\nPaulo"'),
    "joined files": lambda rows: as_text([*rows[:150], rows[0], *rows[150:]]),
    "totals": lambda rows: as_text([*rows, ["Total", 15000, 150.5, "", 90]]),
    "code fence": lambda rows: f"```csv\n{as_text(rows)}```\n",
}


@pytest.mark.parametrize("how", SAVED)
def test_layouts_read_as_the_clean_file(save, frame, clean_model, how):
    path = save(SAVED[how](rows_of(frame)))
    for block_bytes in (1, 2**20):
        assert_holds(read(path, block_bytes=block_bytes), frame)
    np.testing.assert_allclose(clean_model.decision_function(path), clean_model.decision_function(frame))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings(save, frame, encoding):
    assert_holds(read(save(frame, encoding=encoding), block_bytes=1), frame)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("piped", [False, True])
def test_text_that_leaves_ascii_late(save, encoding, piped):
    path = save("w,x,y\n" + "a,1,0\nb,2,1\n" * 100_000 + "€,3,1\n", encoding=encoding)
    table = read(io.BytesIO(path.read_bytes()) if piped else path)
    assert table.categories["w"][-1] == "€" and noted(table, "Windows-1252") == (encoding == "cp1252")


@pytest.mark.parametrize("word", ["in £", "°C", "Genève", "Muñoz", "Città", "naïve", "ÉCOLE", "“x”", "ø"])
def test_western_text_is_taken_for_no_other_code_page(save, frame, word):
    table = read(save(frame.assign(city=word), encoding="cp1252"))
    assert set(table.categories["city"]) == {word.lower()}


@pytest.mark.parametrize("rows", [10, 100_000])
@pytest.mark.parametrize(
    "first, stray, encoding", [("é".encode(), b"\xe9", "utf-8"), (b"\xe9", b"\x81", "Windows-1252")]
)
def test_bytes_that_do_not_fit_the_encoding_are_refused(save, rows, first, stray, encoding):
    data = b"w,x,y\n" + first + b",1,0\n" + b"a,1,0\nb,2,1\n" * rows + stray + b",3,1\n"
    with pytest.raises(InputError, match=rf"line {2 * rows + 3}: this is not valid {encoding}.*--encoding"):
        read(save(data))


def test_utf16_that_is_named_needs_no_byte_order_mark(save, frame):
    assert_holds(read(save(frame, encoding="utf-16-be"), encoding="utf-16"), frame)


def test_a_named_encoding_is_held_to(save, frame):
    assert set(
        read(save(frame.assign(city="東京"), encoding="cp932"), encoding="cp932").categories["city"]
    ) == {"東京"}
    with pytest.raises(InputError, match=r"line \d+: this is not valid utf-8"):
        read(save(frame, encoding="cp1252"), encoding="utf-8")


def test_an_ascii_locale_and_no_import_of_pandas(save, frame, clean_model, tmp_path):
    clean_model.save(tmp_path / "m.mfit")
    command = [sys.executable, "-X", "importtime", "-m", "metricfit", "predict", tmp_path / "m.mfit", "-"]
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(
        command, input=save(frame).read_bytes(), capture_output=True, env=locale, check=True
    )
    scores = [float(row["score"]) for row in csv.DictReader(done.stdout.decode().splitlines())]
    np.testing.assert_allclose(scores, clean_model.decision_function(frame), atol=1e-6)
    assert b" pandas\n" not in done.stderr


def test_stray_quotes_swallow_no_rows(save, frame):
    rows = rows_of(frame)
    rows[10][3], rows[20][3], rows[30][3] = '"Oslo', '5" pipe', '"Big" Apple'
    table = read(save("".join(",".join(row) + "\n" for row in rows[:20] + rows[21:])), block_bytes=1)
    assert len(table.y) == 299 and table.categories["city"][9] == '"oslo'
    assert len(read(save("".join(",".join(row) + "\n" for row in rows[:10] + rows[11:]))).y) == 299


def test_columns_are_found_by_name(save, frame, clean_model):
    moved = frame.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}").assign(extra="x")
    np.testing.assert_allclose(
        clean_model.decision_function(save(moved)), clean_model.decision_function(frame)
    )
    with pytest.raises(InputError, match='no column "age"'):
        clean_model.predict(save(frame.drop(columns="age")))
    with pytest.raises(InputError, match='Did you mean "outcome"'):
        fit(save(frame.rename(columns={"y": "outcome"})), target="outcme")


def test_a_label_spelled_like_its_column_is_no_header(save, frame):
    frame = frame.sort_values("y", ascending=False)
    assert_holds(
        read(save(frame.assign(y=frame.y.map({0: "n", 1: "y"})).reset_index(drop=True).to_csv())), frame
    )


def test_numbered_columns_and_no_header(save, frame):
    assert read(save(frame.set_axis(range(5), axis=1)), target="4").y.tolist() == frame.y.tolist()
    table = read(save(rows_of(frame)[1:]), target="column5")
    assert table.y.tolist() == frame.y.tolist() and noted(table, "no header")
    assert_holds(read(save([["a", "b", "c", "d", "y"], *rows_of(frame)]), header_row=2), frame)


@pytest.mark.expects("bad-rows")
@pytest.mark.parametrize("row", [0, 150, 299])
@pytest.mark.parametrize("damage", [lambda cells: cells[:-1], lambda cells: [*cells, "9"]])
def test_a_short_or_long_row(save, frame, clean_model, tmp_path, row, damage):
    rows = rows_of(frame)
    rows[row + 1] = damage(rows[row + 1])
    path = save(rows)
    with pytest.raises(InputError, match=rf"line {row + 2}: the row has \d fields.*--skip-bad-rows"):
        fit(path)
    model = fit(path, skip_bad_rows=True)
    assert model.summary["rows"] == 299 and noted(model, "1 bad row", f"line {row + 2}")
    write_predictions(clean_model, path, tmp_path / "out.csv", skip_bad_rows=True)
    written = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert len(written) == 300 and [r["row"] for r in written if not r["score"]] == [str(row + 1)]


def test_lines_are_counted_through_titles_and_quoted_line_breaks(save, short_prefix):
    frame = customers(900).assign(city="two\nlines").astype({"y": str})
    frame.loc[800, "y"] = "maybe"
    with pytest.raises(InputError, match="line 1604,"):
        read(save("Title\n\n" + as_text(frame)), block_bytes=5000)


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "empty"),
        ("\n \n", "empty"),
        ("a,b,y\n", "no rows"),
        ("a,b,a,y\n1,2,3,0\n4,5,6,1\n", 'both named "a"'),
        (bytes(range(256)) * 9, "not a table"),
        ('[{"a": 1, "y": 0}]', "JSON array"),
    ],
)
def test_files_that_are_no_tables(save, content, message):
    with pytest.raises(InputError, match=rf"table0\.csv: .*{message}"):
        fit(save(content))


def test_limits_are_named(save, frame, monkeypatch):
    with pytest.raises(InputError, match="limit of 50,000"):
        read(save("y" + "".join(f",c{j}" for j in range(options.COLUMNS)) + "\n"))
    with pytest.raises(InputError, match="limit of 1,000"):
        read(customers(1200).assign(y=range(1200)), positive=1)
    monkeypatch.setattr(options, "LINE_BYTES", 2**20)
    for tail in ("x" * 2**21, '1,2,3,"never closed\n' + "1,2,3,a,0\n" * 2**18):
        with pytest.raises(InputError, match=r"line 302: .*limit of 1 MiB"):
            read(save(as_text(frame) + tail))


@pytest.mark.parametrize("blank", ['""', ""])
def test_an_empty_line_of_a_single_column_is_a_missing_cell(save, frame, blank):
    model = fit(frame[["rate", "y"]])
    scores = model.decision_function(save(f"rate\n0.5\n{blank}\n0.25\n\n\n"))
    np.testing.assert_allclose(scores, model.decision_function({"rate": [0.5, None, 0.25]}))
