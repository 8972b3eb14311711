"""What an export refuses or names, `--check`, and `--portable`."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlglot

import metricfit
from metricfit import InputError
from metricfit._features import categories
from tests.export.routes import agrees, connect, load, run, small
from tests.tables import everything, found, linear, loans

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-2"
CHECKED = [("m.onnx", None), ("m.sql", "duckdb"), ("m.sql", "sqlite"), ("m.sql", "postgres")]


@pytest.fixture(scope="module")
def model():
    return linear(everything(1500))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("knn", "nearest neighbours.*--portable"),
        ("linear", 'hashes "remark".*--portable'),
        ("wide", "sparse columns"),
    ],
)
@pytest.mark.parametrize("file", ["m.onnx", "m.sql"])
def test_what_no_export_carries_is_refused(name, words, file, tmp_path):
    with pytest.raises(InputError, match=words):
        metricfit.load(FIXTURES / f"{name}.mfit").export(tmp_path / file)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file", "options", "words"),
    [
        ("m.json", {}, ".onnx or .sql"),
        ("m.onnx", {"table": "t"}, "are for SQL"),
        ("m.sql", {"dialect": "access"}, "duckdb, postgres, sqlite"),
        ("m.sql", {"table": "a..b"}, "--table takes"),
        ("m.sql", {"table": "a.b.c", "dialect": "sqlite"}, "up to 2 parts"),
        ("no/m.sql", {}, "does not exist"),
        ("m.sql", {"check": {"amount": [1.0]}}, "no column"),
    ],
)
def test_bad_options_are_refused(model, file, options, words, tmp_path):
    with pytest.raises(InputError, match=words):
        model.export(tmp_path / file, **options)


@pytest.mark.parametrize(("file", "dialect"), CHECKED)
def test_a_check_passes_on_a_frame_and_on_its_files(model, file, dialect, tmp_path):
    rows = everything(300, 1)
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    for data in (rows, tmp_path / "rows.parquet", tmp_path / "rows.csv"):
        result = model.export(tmp_path / file, dialect=dialect, table=dialect and "crm.Rows", check=data)
        assert result["checked_rows"] == 300 and result["largest_difference"] < 1e-5
        assert result["bytes"] == (tmp_path / file).stat().st_size


@pytest.mark.parametrize(("file", "dialect"), CHECKED)
def test_a_check_names_the_rows_that_differ_and_keeps_the_earlier_file(model, file, dialect, tmp_path):
    rows = everything(50, 1)
    rows.loc[[4, 20], "shop"] = "Ｗｅｂ"
    model.export(tmp_path / file, dialect=dialect and "sqlite", table=dialect and "earlier")
    earlier = (tmp_path / file).read_bytes()
    with pytest.raises(InputError, match=r"2 of the 50 rows.*Row 5: .*; row 21: "):
        model.export(tmp_path / file, dialect=dialect, check=rows)
    assert (tmp_path / file).read_bytes() == earlier


@pytest.mark.expects("not-run")
@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark", "mysql", "tsql"])
def test_other_dialects_are_marked_as_not_run(model, dialect, tmp_path, caplog):
    result = model.export(tmp_path / "m.sql", dialect=dialect, check=everything(20, 1))
    text = (tmp_path / "m.sql").read_text(encoding="utf-8")
    assert found(result, "not-run") and "-- Not run" in text and "unsupported" not in caplog.text
    assert sqlglot.parse_one(text, dialect).named_selects == ["score", "probability", "flagged"]


@pytest.mark.expects("few-rows")
def test_too_many_columns_for_an_engine_are_refused(tmp_path):
    rows = (
        pd.DataFrame(np.random.default_rng(0).normal(size=(60, 1650)))
        .add_prefix("x")
        .assign(y=np.arange(60) % 2)
    )
    with pytest.raises(InputError, match="postgres allows 1,600"):
        linear(rows, effort="quick").export(tmp_path / "m.sql", dialect="postgres")


@pytest.mark.expects("unseen-category")
@pytest.mark.usefixtures("short_trees")
def test_a_portable_model_holds_no_rows_and_exports(tmp_path):
    rows, options = everything(1200, text=True), {"target": "y", "types": {"remark": "text"}}
    model = metricfit.fit(rows, portable=True, **options)
    assert (
        not model.info()["holds_training_rows"] and "remark" in found(model.summary, "portable")[0]["columns"]
    )
    new = everything(200, 1, text=True).drop(columns="remark")
    assert model.score_one(new.to_dict("records")[0]).score == pytest.approx(model.decision_function(new)[0])
    for route in ("onnx", "sqlite"):
        agrees(model, route, new, tmp_path)


def test_what_cannot_be_portable_is_refused():
    with pytest.raises(InputError, match="not --portable"):
        metricfit.fit(loans(100), target="y", model="knn", portable=True)
    with pytest.raises(InputError, match="needs named columns"):
        metricfit.fit(FIXTURES / "wide.libsvm", model="linear", portable=True)


def test_the_command(model, tmp_path):
    model.save(tmp_path / "m.mfit")
    everything(40, 1).to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-m", "metricfit", "export", "m.mfit", "--check", "rows.csv", "-o", "m.sql"]
    told, given = (
        subprocess.run([*command, *more], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        for more in ([], ["--json", "--dialect", "sqlite", "--table", "loans"])
    )
    assert "as the model does on 40 rows of yours" in told and json.loads(given)["inputs"]["opened"] == "date"
    assert 'FROM "loans"' in (tmp_path / "m.sql").read_text(encoding="utf-8")


def test_postgres_does_not_compile_a_query_over_a_long_table(tmp_path):
    rows = everything(3000)
    rows["till"] = "T" + rows["till"].astype(str)  # So many words are a join.
    with connect("postgres") as connection:
        small(rows, "trees").export(path := tmp_path / "m.sql", dialect="postgres")
        load(connection, "postgres", rows[:1000])
        connection.execute("INSERT INTO data SELECT data.* FROM data, generate_series(1, 300); ANALYZE data")
        plan = "\n".join(row[0] for row in connection.execute("EXPLAIN " + path.read_text(encoding="utf-8")))
    assert "JIT" not in plan and "Nested Loop Left" not in plan and "Hash" in plan


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize(
    "spell",
    [
        "{:,.2f}".format,
        lambda n: f"{n:,.0f}".replace(",", " "),
        lambda n: "<3000" if n < 3000 else str(n),
        lambda n: pd.Timedelta(seconds=n),
    ],
)
def test_numbers_that_a_database_cannot_cast_must_be_typed_or_the_query_stops(spell, tmp_path):
    typed = loans(600)
    rows = typed.assign(amount=typed["amount"].map(spell))
    model = linear(rows)
    assert model.export(tmp_path / "m.sql", dialect="sqlite", check=rows)["checked_rows"] == 600
    with pytest.raises(sqlite3.Error, match="plain number in column amount"):
        run(model, "sqlite", rows.astype({"amount": str}), tmp_path)


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize("route", ["duckdb", "sqlite", "postgres"])
def test_text_that_the_model_would_read_otherwise_stops_the_query(route, tmp_path):
    rows = loans(600)[["day", "debt", "amount", "y"]]
    model = linear(rows.assign(debt=rows["debt"].map("{:.2f}".format).str.replace(".", ",")))
    model.export(path := tmp_path / "m.sql", dialect=route)
    cells = [("day", "01/02/2024"), ("day", "2024-01-02 10:00 EST"), ("amount", "$1,200"), ("debt", "1.234")]
    for name, cell in cells:
        with closing(connect(route)) as connection:
            load(connection, route, rows[:1].assign(**{name: cell}))
            with pytest.raises(Exception, match=f"in column {name}.*{re.escape(cell)}"):
                connection.execute(path.read_text(encoding="utf-8")).fetchall()


@pytest.mark.expects("few-rows")
def test_a_check_converts_dates_only_if_training_had_them_in_another_form(tmp_path):
    typed = loans(600)
    rows = typed.assign(day=typed["day"].dt.strftime("%d %B %Y"))
    assert linear(rows).export(tmp_path / "m.sql", dialect="sqlite", check=rows)["checked_rows"] == 600
    with pytest.raises(InputError, match=r"query failed.*needs a date"):
        linear(typed).export(tmp_path / "m.sql", dialect="sqlite", check=rows)


@pytest.mark.parametrize(("file", "dialect"), CHECKED[:3])
def test_an_export_that_forgets_one_spelling_is_refused_unasked(file, dialect, tmp_path, monkeypatch):
    rows = loans(1500).replace({"grade": {"b": "50 m²"}})
    model, forms = linear(rows), categories._with_usual_forms
    assert model.export(tmp_path / file, dialect=dialect)["made_up_rows"] >= 200
    before = (tmp_path / file).read_bytes()
    monkeypatch.setattr(
        categories, "_with_usual_forms", lambda *given: [c for c in forms(*given) if "²" not in c]
    )
    with pytest.raises(InputError, match=r"made-up rows differ.*50 m²"):
        model.export(tmp_path / file, dialect=dialect)
    assert (tmp_path / file).read_bytes() == before


def test_a_model_without_its_spellings_asks_for_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(categories, "_MOST_SPELLINGS", 0)
    rows = loans(1500).replace({"grade": {"b": "ÉCOLE"}})
    with pytest.warns(metricfit.DataWarning, match='spellings of "grade"'):
        linear(rows).export(tmp_path / "m.onnx")
    assert not linear(rows).export(tmp_path / "m.onnx", check=rows)["findings"]


@pytest.mark.parametrize("options", [{}, {"ignore": "Debt"}, {"id": "Debt"}])
def test_names_that_differ_only_in_case_need_postgres(options, tmp_path):
    rows = loans(1500).rename(columns={"rate": "Debt"})
    model = linear(rows, **options)
    for dialect in ("duckdb", "sqlite"):
        with pytest.raises(InputError, match='"Debt", "debt" differ only in letter case'):
            model.export(tmp_path / "m.sql", dialect=dialect)
    agrees(model, "postgres", rows[:100], tmp_path)


def test_onnx_takes_no_rows(model, tmp_path):
    assert run(model, "onnx", everything(10)[:0], tmp_path).shape == (0, 3)


def test_a_network_is_refused(tmp_path):
    model = metricfit.fit(loans(1500), target="y", model="network", effort="quick")
    with pytest.raises(InputError, match=r"network.*--portable"):
        model.export(tmp_path / "m.onnx")


def test_portable_needs_more_than_text(capfd):
    rows = everything(300, text=True)[["remark", "y"]]
    with pytest.raises(InputError, match="nothing else to learn from"):
        linear(rows, portable=True, types={"remark": "text"})
    noise = np.random.default_rng(0).integers([1500, 2], size=(9000, 2))
    metricfit.fit({"device": [f"d{n}" for n in noise[:, 0]], "y": noise[:, 1]}, target="y", portable=True)
    assert capfd.readouterr().out == ""
