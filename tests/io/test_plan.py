"""The reading plan: settled once from all the training files, and applied to any batch."""

import io
from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from metricfit import InputError
from metricfit._io import options as limits
from tests.io.tables import codes, fit, noted, read, scored

Z = np.random.default_rng(0).normal(size=400)
Y = (Z + np.random.default_rng(1).normal(size=400) / 2 > 0).astype(int)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta((180 + 50 * Z).astype(int), "D")


def seconds(*parts):
    return datetime(*parts, tzinfo=timezone.utc).timestamp()


def reread(trained, cells, **options):
    """The values of `cells` under the plan of the column `trained`, and the codes of the warnings."""
    table = trained if isinstance(trained, io.StringIO) else {"a": trained, "y": Y}
    schema = read(table).schema
    data = cells if isinstance(cells, io.StringIO) else {"a": cells, "y": [1] * len(cells)}
    again = read(data, schema, training=False, **options)
    return again.columns["a"].tolist(), {f.code for f in again.tally.findings(schema) if f.level == "warning"}


def semicolons(cells):
    return io.StringIO("a;y\n" + "".join(f"{cell};{y}\n" for cell, y in zip(cells, Y)))


def grouped(values):
    return [f"{int(value):,}".replace(",", ".") for value in values]


SHARES, WHOLE = (0.3 + Z / 20).round(2), (5000 + 1000 * Z).astype(int)
KILOS, DOLLARS = [f"{v} kg" for v in WHOLE], [f"${v}.50" for v in WHOLE]
PERCENT = [f"{v:.0%}" for v in SHARES]
CONTRARY, UNREAD, DOUBT = {"contrary-cells"}, {"unreadable-cells"}, {"ambiguous-cells"}


@pytest.mark.parametrize(
    ("trained", "cell", "value", "warned"),
    [
        (SHARES, "1%", 0.01, CONTRARY),
        (100 * SHARES, "1%", 1, CONTRARY),
        (PERCENT, "100%", 1, set()),
        (PERCENT, 0.25, 0.25, set()),
        (PERCENT, 25.0, 25, CONTRARY),
        (WHOLE, "12k", np.nan, UNREAD),
        (WHOLE, "12 kg", 12, CONTRARY),
        (KILOS, "12 kgs", 12, set()),
        (KILOS, "12 lb", np.nan, UNREAD),
        (DOLLARS, "12 USD", 12, set()),
        (DOLLARS, "€12", 12, CONTRARY),
        (WHOLE, "<12", 12, set()),
        (WHOLE, "4,500", 4500, DOUBT),
        (SHARES * 10, "4,500", 4.5, DOUBT),
        (Y == 1, "Yes", 1, set()),
        (Y, "f", 0, set()),
        (WHOLE, "yes", np.nan, UNREAD),
    ],
)
def test_a_cell_is_read_alike_alone_and_among_others(trained, cell, value, warned):
    for cells in ([cell], [cell] * 3, [cell, *list(trained[:30])]):
        values, found = reread(trained, cells)
        assert values[0] == pytest.approx(value, nan_ok=True)
        assert found == warned or (warned == DOUBT and len(cells) > 3)


def test_a_thousands_point_holds_in_any_container():
    assert reread(semicolons(grouped(np.exp(Z + 7))), ["1.234"]) == ([1234], set())


def test_a_file_may_prove_another_decimal_sign():
    trained = [f"{value:.2f}" for value in 3 + Z]
    assert reread(trained, semicolons(["1,23", "2,5"])) == ([1.23, 2.5], set())
    assert reread(trained, ["3,234"]) == ([3234], DOUBT)
    assert reread(trained, semicolons(["1,234"])) == ([1.234], DOUBT)
    assert reread(trained, ["1,234", "2,5"]) == ([1.234, 2.5], DOUBT)
    assert reread(trained, ["1,234", "2,5"], decimal=",") == ([1.234, 2.5], set())
    assert reread(trained, [f"2,{n}" for n in range(100, 120)])[0][0] == 2.1
    assert reread(trained, ["1.5", "2.5", "3,5"]) == ([1.5, 2.5, 3.5], CONTRARY)


def test_a_column_that_keeps_to_its_plan_does_not_overturn_another():
    schema = read(
        {"a": [f"{v:.2f}".replace(".", ",") for v in Z], "b": [f"{v:.2f}" for v in Z], "y": Y}
    ).schema
    assert read({"a": ["1.234"], "b": ["1.5"], "y": [1]}, schema).numbers.tolist() == [[1234, 1.5]]


def test_a_late_point_between_semicolons_is_settled_or_refused(short_prefix, save):
    early = "a;y\n" + "".join(f"{n % 900};{n % 2}\n" for n in range(3000))
    assert read(save(early + "1.250;1\n")).numbers[-1] == 1250
    assert read(save(early + "1.251;1\n2.5;0\n")).numbers[-2] == 1.251
    with pytest.raises(InputError, match=r'line 3002.*"1\.251".*--decimal'):
        read(save(early + "1.251;1\n"))


@pytest.mark.parametrize("cells", [["$41,250", "$730", "$0"], ["$41,251", "$1,731", "£2,001"]])
def test_dollars_have_thousands(cells):
    assert read({"a": cells * 2, "y": [0, 1] * 3}).numbers[0] // 10 == 4125


def test_the_day_order_of_training_holds_until_a_cell_disproves_it():
    trained = DAYS.strftime("%d/%m/%Y")
    assert reread(trained, ["05/03/2024"]) == ([seconds(2024, 3, 5)], set())
    assert reread(trained, ["05/03/2024", "12/25/2024"]) == (
        [seconds(2024, 5, 3), seconds(2024, 12, 25)],
        DOUBT,
    )
    assert reread(DAYS, ["05/03/2024"])[1] == DOUBT
    assert reread(DAYS, ["05/03/2024", "25/12/2024"]) == ([seconds(2024, 3, 5), seconds(2024, 12, 25)], set())


def test_a_date_that_fits_the_plan_proves_no_other_order():
    trained = (DAYS - pd.Timedelta(days=9500)).strftime("%y/%m/%d")
    assert reread(trained, ["13/01/31"]) == ([seconds(2013, 1, 31)], set())


@pytest.mark.parametrize("pooled", [0, 128])
def test_evidence_is_pooled_over_all_files(tmp_path, short_prefix, monkeypatch, pooled):
    monkeypatch.setattr(limits, "POOLED_PARTS", pooled)
    for day in range(1, 15):
        amount = "1.5" if day == 14 else "1.234"
        rows = "".join(f"{day:02}/01/2024;{amount};{n % 2}\n" for n in range(100))
        (tmp_path / f"{day}.csv").write_text("day;a;y\n" + rows)
    table = read(tmp_path)
    assert table.dates[100] == seconds(2024, 1, 2) and table.numbers[0] == 1.234
    assert all(finding.level == "info" for finding in table.tally.findings(table.schema))


def test_a_later_file_can_show_what_kind_a_column_is(save, short_prefix):
    first = save([["zip", "late", "y"], *([str(20100 + n % 9), "", str(n % 2)] for n in range(300))])
    second = save([["zip", "late", "y"], *([f"0{2100 + n % 9}", "2024-01-02", "1"] for n in range(300))])
    schema = read([first, second]).schema
    assert schema.categories == ("zip",) and schema.dates == ("late",)


@pytest.mark.expects("duplicates", "late-column")
def test_a_column_that_only_later_files_have_is_named(save, frame):
    model = fit([save(frame), save(frame.assign(extra=1.5))])
    assert "late-column" in codes(model) and noted(model, '"extra"')


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [("born", 1920, 1955), ("a", 1935, 1994), ("a", 1921, 2004), ("a", 2019, 2024), ("a", 2020, 2050)],
)
def test_two_digit_years_fall_in_the_likely_century(name, first, last):
    days = pd.date_range(f"{first}-01-15", f"{last}-12-15", 400).normalize()
    table = read({name: days.strftime("%d%b%y"), "y": Y})
    assert table.dates[:, 0].tolist() == [day.timestamp() for day in days]
    assert noted(table, "two digits", name)


def test_full_years_in_training_set_the_century():
    assert reread(DAYS - pd.Timedelta(days=25_000), ["05MAR47"]) == ([seconds(1947, 3, 5)], set())


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("31JAN2024:13:45:10", (2024, 1, 31, 13, 45, 10)),
        ("31JAN24:13:45", (2024, 1, 31, 13, 45)),
        ("31/Jan/2024:13:45:10 -0700", (2024, 1, 31, 20, 45, 10)),
        ("2024-01-31-13.45.10.000000", (2024, 1, 31, 13, 45, 10)),
        ("2024-01-31-13:45:10", (2024, 1, 31, 13, 45, 10)),
        ("31-JAN-24 01.45.10.000000 PM", (2024, 1, 31, 13, 45, 10)),
        ("Jan-24", (2024, 1, 1)),
        ("03/2024", (2024, 3, 1)),
        ("2024Q3", (2024, 7, 1)),
        ("2024-01-31 13:45:10 CST", (2024, 1, 31, 19, 45, 10)),
        ("2024-07-31 13:45:10 BST", (2024, 7, 31, 12, 45, 10)),
    ],
)
def test_exported_spellings_of_dates(cell, moment):
    table = read({"a": [cell] * 4, "y": [0, 1] * 2})
    assert table.dates[0, 0] == seconds(*moment)
    assert "CST" not in cell or noted(table, "CST", "US Central")


def test_times_with_and_without_a_zone_do_not_mix_in_silence():
    local = DAYS.tz_localize("America/New_York")
    assert reread(pd.Series(local), [str(local[0])]) == ([local[0].timestamp()], set())
    assert reread(pd.Series(local), [str(DAYS[0])])[1] == CONTRARY
    assert reread(pd.Series(DAYS), pd.Series(local[:1]))[1] == CONTRARY
    assert reread(pd.Series(DAYS), ["2024-01-01T00:00:00Z"])[1] == set()


@pytest.mark.parametrize("per_second", [1, 1000])
def test_unix_times_before_1973(per_second):
    moments = ((2000 + Z * 5000).astype(int) * 86_400).tolist()
    given = [moment * per_second for moment in moments]
    assert reread(np.array(moments, "datetime64[s]"), given) == (moments, DOUBT)
    table = read({"dob": given, "y": Y})
    assert table.dates[:, 0].tolist() == moments
    assert read({"dob": [864_000 * per_second], "y": [1]}, table.schema).dates[0, 0] == 864_000


def test_the_origin_of_day_numbers_is_named():
    table = read({"a": [15_200, 15_300], "y": [0, 1]}, types={"a": "date"})
    assert date(1970, 1, 1) + timedelta(seconds=table.dates[0, 0]) == date(1941, 8, 12)
    assert noted(table, '"a"', "1899", "SAS")


@pytest.mark.parametrize(("code", "taken"), [(99_999_999, True), (-999, True), (-99.9, True), (9999, False)])
def test_a_code_of_nines_far_from_the_rest_is_missing(code, taken):
    data = {"a": np.where(Z > 2, code, WHOLE), "y": Y}
    table = read(data)
    assert np.isnan(table.numbers).sum() == taken * (Z > 2).sum()
    assert noted(table, str(code), "--missing") == taken
    assert not np.isnan(read(data, types={"a": "number"}).numbers).any()


@pytest.mark.parametrize("missing", ["a=-1", {"A": -1}, {"a": ["-1", "x"]}])
def test_missing_for_one_column_is_remembered(missing):
    data = {"a": [-1, 2, 3, 4], "b": [-1, 2, 3, 4], "y": [-1, 1, -1, 1]}
    again = read(data, read(data, missing=missing).schema)
    assert np.isnan(again.numbers[0]).tolist() == [True, False] and again.y.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("labels", "sides"), [([-1, 1, -1, 1], [0, 1, 0, 1]), ([-1, 1, 0, 1], [-1, 1, 0, 1])]
)
def test_missing_takes_no_label_of_a_pair(labels, sides):
    assert read({"a": [-1, 2, 3, 4], "y": labels}, missing="-1").y.tolist() == sides


def test_a_column_never_stands_in_for_another():
    for extra in ({"chg_%": Z}, {}):
        model = fit({"chg_$": Z, **extra, "y": Y}, ignore=list(extra))
        with pytest.raises(InputError, match=r'no column "chg_\$"'):
            model.predict({"chg_%": [1.0]})
    model = fit({"a_1": Z, "a1": Z, "y": Y}, ignore="a1")
    with pytest.raises(InputError, match='no column "a_1"'):
        model.predict({"a1": [1.0]})
    assert noted(model.evaluate({"A 1": Z + 1e-4, "y": Y}), '"A 1" to "a_1"')


@pytest.mark.parametrize("first", ["-,-", "pending,", "pending,pending", "late,unknown"])
def test_a_first_row_of_strays_is_not_taken_for_units(first):
    model = fit({"a": Z, "b": Z**2, "shop": np.array(list("pqr"))[WHOLE % 3], "y": Y})
    assert len(scored(model, io.StringIO(f"a,b,shop\n{first},r\n1.5,2,p\n0.1,2,q\n"))[0]) == 3


@pytest.mark.expects("duplicates", "leak")
def test_info_shows_the_plan():
    table = {
        "id": range(400),
        "rate": PERCENT,
        "day": DAYS.strftime("%d.%m.%Y"),
        "kind": Y.astype(str),
        "y": Y,
    }
    model = fit(table, types={"kind": "category"}, missing="rate=n.d.")
    shown = {entry["column"]: (entry["kind"], entry["rule"]) for entry in model.info()["reading"]}
    assert list(shown) == list(table) and shown["id"][0] == "left out" and shown["y"] == ("target", "")
    assert shown["rate"] == ("number", '5% is 0.05. Missing: "n.d.".')
    assert shown["day"][1].startswith("Day first.") and shown["kind"][1].startswith("2 values.")
