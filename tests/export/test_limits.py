"""What an export refuses or names, `--check`, and `--portable`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlglot

import metricfit
from metricfit import InputError
from metricfit._io import options as limits
from tests.export.routes import agrees, connect, load, small
from tests.tables import everything, found, linear, loans, piped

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


@pytest.mark.expects("export-spelling")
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
    (tmp_path / file).write_text("earlier")
    with pytest.raises(InputError, match=r"2 of the 50 rows.*Row 5: .*; row 21: "):
        model.export(tmp_path / file, dialect=dialect, check=rows)
    assert (tmp_path / file).read_text() == "earlier"


@pytest.mark.expects("column-names", "export-spelling")
def test_spellings_that_training_had_are_named(tmp_path):
    model = metricfit.load(FIXTURES / "spelled.mfit")
    result = model.export(tmp_path / "m.onnx", check=FIXTURES / "spelled.csv")
    assert {name for own in found(result, "export-spelling") for name in own["columns"]} >= {
        "pay",
        "rate",
        "load",
        "born",
    }
    with pytest.raises(InputError, match="plain numbers"):
        model.export(tmp_path / "m.sql", check=FIXTURES / "spelled.csv")


@pytest.mark.expects("export-spelling", "not-run")
@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark", "mysql", "tsql"])
def test_other_dialects_are_marked_as_not_run(model, dialect, tmp_path):
    result = model.export(tmp_path / "m.sql", dialect=dialect, check=everything(20, 1))
    text = (tmp_path / "m.sql").read_text(encoding="utf-8")
    assert found(result, "not-run") and "-- Not run" in text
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


@pytest.mark.expects("export-spelling", "unseen-category")
@pytest.mark.usefixtures("short_trees")
def test_a_portable_model_holds_no_rows_and_exports(tmp_path):
    rows, options = everything(1200, text=True), {"target": "y", "types": {"remark": "text"}}
    model = metricfit.fit(rows, portable=True, **options)
    assert not any("kernel" in own["name"] for own in model.summary["candidates"])
    assert (
        not model.info()["holds_training_rows"] and "remark" in found(model.summary, "portable")[0]["columns"]
    )
    for route in ("onnx", "sqlite"):
        agrees(model, route, everything(200, 1, text=True), tmp_path)


def test_a_column_of_numbers_and_words_needs_a_type_or_portable(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLANK_BLOCKS", 0)
    rows = loans(13_000).assign(late=lambda own: np.where(own.index % 2, "word", "3"))
    rows.loc[:12_000, "late"] = None
    with pytest.raises(InputError, match="both as numbers and as words"):
        linear(piped(rows)).export(tmp_path / "m.sql")
    for file in ("m.sql", "m.onnx"):
        assert (
            linear(piped(rows), portable=True).export(tmp_path / file, check=rows[-200:])["checked_rows"]
            == 200
        )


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
    assert "as the model does on 40 rows" in told and json.loads(given)["inputs"]["opened"] == "date"
    assert 'FROM "loans"' in (tmp_path / "m.sql").read_text(encoding="utf-8")


@pytest.mark.expects("export-spelling")
def test_postgres_does_not_compile_a_query_over_a_long_table(tmp_path):
    with connect("postgres") as connection:
        small(everything(3000), "trees").export(path := tmp_path / "m.sql", dialect="postgres")
        load(connection, "postgres", everything(1000, 1))
        connection.execute("INSERT INTO data SELECT data.* FROM data, generate_series(1, 300); ANALYZE data")
        plan = "\n".join(row[0] for row in connection.execute("EXPLAIN " + path.read_text(encoding="utf-8")))
    assert "JIT" not in plan and "Nested Loop Left" not in plan and "Hash" in plan


@pytest.mark.expects("export-spelling", "few-rows")
@pytest.mark.parametrize(
    "spell",
    [
        "{:,.2f}".format,
        lambda n: f"{n:,.0f}".replace(",", " "),
        lambda n: "<3000" if n < 3000 else str(n),
        lambda n: pd.Timedelta(seconds=n),
    ],
)
def test_numbers_that_a_database_cannot_cast_are_named_and_fail_the_check(spell, tmp_path):
    rows = loans(600).assign(amount=lambda own: own["amount"].map(spell))
    model = linear(rows)
    assert found(model.export(tmp_path / "m.sql"), "export-spelling")[0]["columns"] == ["amount"]
    with pytest.raises(InputError, match="plain numbers"):
        model.export(tmp_path / "m.sql", check=rows)


@pytest.mark.expects("export-spelling", "few-rows")
@pytest.mark.parametrize("written", ["%d %B %Y", "%m/%d/%y %H:%M", "%Y-%m-%d %H:%M:%S+00", "%Y/%m/%d"])
@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_dates_that_must_be_converted_are_named(written, dialect, tmp_path):
    typed = loans(600)
    rows = typed.assign(day=typed["day"].dt.strftime(written))
    result = linear(rows).export(tmp_path / "m.sql", dialect=dialect, check=rows)
    assert [own["columns"] for own in found(result, "export-spelling")] == [["day"]]
    with pytest.raises(InputError, match="otherwise than the model"):
        linear(typed).export(tmp_path / "m.sql", dialect="sqlite", check=rows)


def test_portable_needs_more_than_text(capfd):
    rows = everything(300, text=True)[["remark", "y"]]
    with pytest.raises(InputError, match="nothing else to learn from"):
        linear(rows, portable=True, types={"remark": "text"})
    noise = np.random.default_rng(0).integers([1500, 2], size=(9000, 2))
    metricfit.fit({"device": [f"d{n}" for n in noise[:, 0]], "y": noise[:, 1]}, target="y", portable=True)
    assert capfd.readouterr().out == ""
