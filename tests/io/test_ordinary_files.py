"""Files as spreadsheets, survey tools and other countries write them."""

import io
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import metricfit
from metricfit import InputError
from tests.io.tables import as_text, fit, noted, read, scored

RNG = np.random.default_rng(0)
N = 240
Z = RNG.normal(size=N).round(3)
Y = (Z + RNG.normal(size=N) > 0).astype(int)
SUMS = np.exp(8 + Z).round().astype(int)
TIMES = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 900 * 1440, N), "min")


def seconds(times):
    return [time.timestamp() for time in times]


def workbook(path, rows, merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_merged_cell_holds_for_all_that_it_covers(tmp_path):
    rows = [
        ["Wards"],
        ["ward", "a", "b", "y"],
        ["p", 1, 2, 0],
        [None, 3, None, 1],
        ["q", 5, 6, None],
        ["Draft"],
    ]
    table = read(workbook(tmp_path / "t.xlsx", rows, ["A1:D1", "A3:A4", "B4:C4", "D4:D5", "A6:D6"]))
    assert table.categories["ward"][:3] == ["p", "p", "q"] and table.y.tolist() == [0, 1, 1, -1]
    assert table.numbers[:3].tolist() == [[1, 2], [3, 3], [5, 6]]


def test_merged_cells_of_an_open_document(tmp_path):
    def cell(text, more=""):
        return (
            f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'
        )

    down, covered = 'table:number-rows-spanned="2"', "<table:covered-table-cell/>"
    rows = [cell("y") + cell("ward"), cell(0) + cell("p", down), cell(1) + covered, cell(1) + cell("q")]
    base, kind = "urn:oasis:names:tc:opendocument:xmlns", "application/vnd.oasis.opendocument.spreadsheet"
    spaces = " ".join(f'xmlns:{name}="{base}:{name}:1.0"' for name in ("office", "table", "text"))
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", kind)
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="s">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert read(tmp_path / "t.ods").categories["ward"] == ["p", "p", "q"]


@pytest.mark.parametrize(
    ("upper", "lower", "names"),
    [
        ("In,,Out,,Outcome", "BP,HR,BP,HR,y", ("In BP", "In HR", "Out BP", "Out HR")),
        ("In,,Out,,y", "BP,HR,BP,T,", ("In BP", "HR", "Out BP", "T")),
        ("In,In,Out,Out,y", "BP,HR,BP,HR,", ("In BP", "In HR", "Out BP", "Out HR")),
        ("Age,Pain,,Sex,y", "Response,Arm,Leg,Response,Response", ("Age", "Arm", "Leg", "Sex")),
        ("Sales,,Costs,,y", "2023,2024,2023,2024,", ("Sales 2023", "Sales 2024", "Costs 2023", "Costs 2024")),
    ],
)
def test_a_header_of_two_rows(save, tmp_path, upper, lower, names):
    values = np.random.default_rng(1).normal(size=(N, 4)).round(2)
    rows = [upper.split(","), lower.split(","), *([*row, int(y)] for row, y in zip(values.tolist(), Y))]
    for path in (save(rows), workbook(tmp_path / "t.xlsx", rows, [])):
        table = read(path)
        assert table.schema.features == names and table.numbers.tolist() == values.tolist()
    unlabelled = save([row[:-1] for row in rows])
    model = fit(path)
    assert model.decision_function(unlabelled).tolist() == model.decision_function(values).tolist()


@pytest.mark.parametrize(
    "extra",
    [
        [["", "-", "", "-"]],
        [["", "pts", "", ""]],
        [["text", "float", "text", "flag"]],
        [
            ["Response ID", "How old are you?", "Plan", "Will you leave?"],
            [f'{{"Id":"Q{n}"}}' for n in range(4)],
        ],
    ],
)
def test_rows_that_describe_the_columns_are_neither_learned_nor_scored(save, extra):
    body = [[f"R_{n}", z, ["basic", "plus"][n % 2], y] for n, (z, y) in enumerate(zip(Z, Y))]
    rows = [["ref", "age", "plan", "y"], *extra, *body]
    model = fit(save(rows))
    assert model.summary["rows"] == N and noted(model, "Line 2", "skipped")
    assert len(model.decision_function(save([row[:-1] for row in rows]))) == N


def test_the_questions_of_a_survey_without_numbers(save):
    body = [[["often", "never"][n % 3 > 0], ["No", "Yes"][y]] for n, y in enumerate(Y)]
    assert read(save([["Q1", "y"], ["How often?", "Will you leave?"], *body])).y.tolist() == Y.tolist()


@pytest.mark.parametrize("text", ["a\npending\n", "a,b\nfailed,failed\n", "a,b\nNA,pending\n", "a,b\n,\n"])
def test_a_first_row_of_strays_keeps_its_place(text):
    width = text.split()[0].count(",") + 1
    body = "".join(",".join([str(z)] * width) + "\n" for z in Z)
    scores, _ = scored(fit({"a": Z, "y": Y}), io.StringIO(text + body))
    assert len(scores) == N + any(map(str.isalpha, text.split()[1]))


def points(text):
    return text.translate(str.maketrans(".,", ",."))


@pytest.mark.parametrize(
    ("spell", "scale"),
    [
        ("₩{:,}".format, 1),
        ("{:,}円".format, 1),
        ("{:,} m²".format, 1),
        (lambda v: points(f"{v:,} CFA"), 1),
        ("KSh {:,}".format, 1),
        ("R{:,.2f}".format, 1),
        ("S/ {:.2f}".format, 1),
        ("Rs. {:,}/-".format, 1),
        (lambda v: points(f"{v:,}.-"), 1),
        (lambda v: points(f"Rp {v:,}"), 1),
        (lambda v: points(f"IDR {v % 900 + 1:,},000"), None),
        (lambda v: f"${v / 1000}M" if v > 999 else f"${v}K", 1000),
    ],
)
def test_money(save, spell, scale):
    cells, sums = [spell(int(v)) for v in SUMS], SUMS * scale if scale else (SUMS % 900 + 1) * 1000
    model = fit(path := save(pd.DataFrame({"sum": cells, "x": Z[::-1], "y": Y})))
    np.testing.assert_allclose(read(path).columns["sum"], sums)
    scores = model.decision_function({"sum": sums[:9], "x": [0] * 9})
    np.testing.assert_allclose(
        [model.score_one({"sum": c, "x": 0}).score for c in cells[:9]], scores, atol=1e-6
    )


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_model_takes_a_dash_for_a_minus_as_its_training_did(version):
    folder = Path(__file__).parents[1] / "fixtures" / f"format-{version}"
    model, row = metricfit.load(folder / "linear.mfit"), pd.read_csv(folder / "rows.csv")[:1]
    name = model.info()["columns"]["numbers"][0]
    assert scored(model, row.assign(**{name: "1.-"}))[0] == scored(model, row.assign(**{name: -1}))[0]


@pytest.mark.parametrize("spell", ["E11.{:02}".format, "Shop {}".format, "AB{:04}".format])
def test_codes_are_no_money(spell):
    assert read({"a": [spell(v % 40) for v in SUMS], "y": Y}).schema.categories == ("a",)


@pytest.mark.parametrize(
    "format",
    [
        *("%Y-%m-%d:%H:%M:%S", "%Y%m%d %H%M%S", "%Y%m%d_%H%M", "%Y%m%d %H:%M", "%Y%m%d%H%M%S", "%Y%m%d%H%M"),
        *(
            "%Y년 %m월 %d일 %H시 %M분",
            "%Y年%m月%d日(水) %H時%M分00秒",
            "%d.%m.%Y г., %H:%M",
            "%d/%m/%Y à %Hh%M",
        ),
    ],
)
def test_dates_with_other_marks(save, format):
    table = read(save(pd.DataFrame({"a": TIMES.strftime(format), "y": Y})))
    assert table.dates[:, 0].tolist() == seconds(TIMES)


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        ("2024. 3. 5. 오후 3:04:05", "2024-03-05 15:04:05"),
        ("2024/3/5 上午12:04", "2024-03-05 00:04"),
        ("2024年3月", "2024-03-01"),
        ("5. März 2024, 14:30 Uhr", "2024-03-05 14:30"),
        ("1er févr. 2024 9h", "2024-02-01 09:00"),
        ("5 de enero de 2024 3:04 p. m.", "2024-01-05 15:04"),
        ("5 марта 2024 г.", "2024-03-05"),
        ("05-dic-2024", "2024-12-05"),
        ("2024-03-05_14-30-07", "2024-03-05 14:30:07"),
        ("25.03.2024 14.30", "2024-03-25 14:30"),
        ("14:30 25/03/2024", "2024-03-25 14:30"),
        ("Tue Mar 05 2024 14:30:00 GMT+0100 (Central European Time)", "2024-03-05 13:30"),
        ("Q3 2024", "2024-07-01"),
    ],
)
def test_dates_in_other_languages(cell, time):
    assert read({"a": [cell] * 4, "y": [0, 1] * 2}).dates[0, 0] == pd.Timestamp(time).timestamp()


@pytest.mark.parametrize(("format", "kind"), [("%d%m%y", int), ("%d%m%Y", float), ("day %j of %Y", str)])
def test_a_stated_format_is_kept_by_the_model(tmp_path, format, kind):
    cells, days = [kind(cell) for cell in TIMES.strftime(format)], TIMES.normalize()
    fit({"a": cells, "x": Z, "y": Y}, types=[f"a=date:{format}"], output=tmp_path / "m.mfit")
    model = metricfit.load(tmp_path / "m.mfit")
    scores = fit({"a": days, "x": Z, "y": Y}).decision_function({"a": days, "x": Z})
    for given in (cells, days):
        np.testing.assert_allclose(model.decision_function({"a": given, "x": Z}), scores, atol=1e-6)
    np.testing.assert_allclose(
        [model.score_one({"a": a, "x": x}).score for a, x in zip(cells, Z)], scores, atol=1e-5
    )


@pytest.mark.parametrize("format", ["DD.MM.YYYY", "%Q", "%d%d"])
def test_a_format_that_is_none_is_refused(format):
    with pytest.raises(InputError, match=r'"a".*strptime'):
        fit({"a": Z, "y": Y}, types={"a": f"date:{format}"})


@pytest.mark.parametrize(("format", "step"), [("%Y%m", "MS"), ("%Y%m%d", "D"), ("%Y%m%d%H", "5h")])
def test_packed_dates_are_dates_under_any_name(format, step):
    times = pd.date_range("2023-12-01", periods=N, freq=step)
    table = read({"fecha": times.strftime(format).astype(int), "x": Z, "y": Y}, time="fecha")
    assert table.time.tolist() == seconds(times)


def test_the_query_of_history_reads_packed_months():
    events = pa.table({"month": [202311, 202312, 202401], "card": ["a"] * 3})
    query = metricfit.history(events, time="month", entity="card", window="40d", sql=True)
    assert duckdb.connect().from_arrow(events).query("events", query)["card_count_40d"].fetchall() == [
        (0,),
        (1,),
        (1,),
    ]


def test_weeks_are_no_months(save, short_prefix):
    weeks = 202401 + np.arange(2 * N) // 20
    assert read(save(pd.DataFrame({"t": weeks, "x": 0.5, "y": [*Y, *Y]})), time="t").time.tolist() == [*weeks]


def test_a_missing_date_is_missing_in_every_spelling_and_path(tmp_path):
    days = np.where(Z > 0.5, "1900-01-01", TIMES.strftime("%Y-%m-%d"))
    model = fit({"a": days, "y": Y}, missing="1900-01-01")
    blank = fit({"a": np.where(Z > 0.5, "", days), "y": Y}).score_one({"a": None}).score
    for cell in ("1900-01-01", "1900-01-01 00:00:00", "1 Jan 1900", 19000101, pd.Timestamp("1900-01-01")):
        assert model.decision_function({"a": [cell]})[0] == pytest.approx(blank, abs=1e-6)
        assert model.score_one({"a": cell}).score == pytest.approx(blank, abs=1e-6)
    model.export(tmp_path / "m.sql")
    data = duckdb.connect().sql("SELECT TIMESTAMP '1900-01-01' AS a")
    assert data.query("data", (tmp_path / "m.sql").read_text())["score"].fetchall()[0][0] == pytest.approx(
        blank
    )


@pytest.mark.parametrize(
    ("name", "low", "high", "learned"),
    [
        ("a", 6e8, 7e8, False),
        ("POLICYNO", 1e6, 9e6, False),
        ("northing", 4e6, 5e6, True),
        ("paid", 1e3, 1e9, True),
    ],
)
def test_long_numbers_of_one_length_that_all_differ_are_no_quantity(name, low, high, learned):
    cells = np.random.default_rng(1).integers(low, high, N)
    assert (name in read({name: cells, "x": Z, "y": Y}).schema.numbers) == learned


PAGES = [
    ("gbk", "流失", "在网"),
    ("cp932", "あり、", "なし"),
    ("cp1251", "просрочка", "погашен"),
    ("cp1250", "zły", "miły"),
]


@pytest.mark.parametrize(("page", "yes", "no"), PAGES)
def test_another_code_page_is_asked_for_and_then_kept(save, tmp_path, page, yes, no):
    frame = pd.DataFrame({no: np.where(Z > 0, yes, no), "x": Z[::-1], "y": np.where(Y, yes, no)})
    path = save(frame, encoding=page)
    for options in ({"positive": yes}, {"target": yes}, {}):
        with pytest.raises(InputError, match="--encoding"):
            fit(path, **options)
    fit(path, positive=yes, encoding=page, output=tmp_path / "m.mfit")
    model = metricfit.load(tmp_path / "m.mfit")
    for data in (path, io.BytesIO(path.read_bytes()), save(frame), save(frame, encoding="utf-16")):
        assert model.decision_function(data).tolist() == model.decision_function(frame).tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["é", "aé" * 400, "é" * 700, "Größe"])
def test_the_only_word_beyond_ascii_may_be_long_or_last(save, encoding, word):
    text = as_text([["y", "w"], [0, "a\0"], [1, "b"], *[[0, "a"]] * 300, [1, word]]).rstrip()
    assert read(save(text, encoding=encoding)).categories["w"][-1] == word.casefold()


@pytest.mark.parametrize("first_day", [[None] * N, [f"s{n}" for n in range(N)]])
def test_a_state_learns_a_column_that_it_had_left_out(save, tmp_path, first_day):
    monday = save(pd.DataFrame({"shop": first_day, "x": Z, "y": Y}))
    tuesday = save(pd.DataFrame({"shop": [f"s{v % 9}" for v in SUMS], "x": Z + 0.0001, "y": Y}))
    for state in ("a", "b"):
        assert not fit(monday, state=tmp_path / state).importance["shop"]
    model, whole = fit([monday, tuesday], state=tmp_path / "a"), fit([monday, tuesday])
    assert model.info()["reading"][0]["kind"] == "category"
    np.testing.assert_allclose(model.decision_function(tuesday), whole.decision_function(tuesday), atol=1e-5)
    with pytest.raises(InputError, match=r'"shop".*read again.*--ignore'):
        fit(tuesday, state=tmp_path / "b")
    assert fit(tuesday, state=tmp_path / "b", ignore="shop").summary["rows"] == 2 * N
