"""Numbers, dates, categories, IDs and text."""

import unicodedata
from datetime import datetime, timezone

import numpy as np
import pandas as pd
import pytest

from metricfit import InputError
from metricfit._io import options
from tests.io.tables import assert_holds, customers, fit, noted, read

SWAP = str.maketrans(".,", ",.")


def test_missing_and_infinite_cells_are_missing_and_counted(save, frame):
    cells = ["", "?", "NaN", "#N/A", "inf", "-Infinity", " n/a ", "1e999"]
    frame = frame.astype({"amount": str})
    frame.loc[: len(cells) - 1, "amount"] = cells
    path = save(frame)
    assert np.isnan(read(path).columns["amount"]).nonzero()[0].tolist() == list(range(8))
    model = fit(path)
    assert noted(model, "missing", '8 in "amount"') and np.isfinite(model.decision_function(path)).all()


def test_declared_missing_values_are_remembered(save, frame):
    frame.loc[3, ["age", "city"]] = -999, "unknown"
    schema = read(save(frame), missing=("-999", "Unknown")).schema
    for data in (save(frame), frame):
        table = read(data, schema)
        assert np.isnan(table.columns["age"][3]) and table.categories["city"][3] is None


@pytest.mark.parametrize("sep, late", [(",", "0.125"), (";", "0,125")])
def test_integers_that_turn_into_decimals_after_a_million_rows(save, sep, late):
    table = read(save(f"x{sep}y\n" + f"7{sep}0\n3{sep}1\n" * 500_000 + f"{late}{sep}1\n"))
    assert table.columns["x"][-2:].tolist() == [3, 0.125]


@pytest.mark.parametrize("row", [0, 1, 800])
def test_a_stray_word_is_missing_with_a_note(save, short_prefix, row):
    frame = customers(900).astype({"age": str})
    frame.loc[row, "age"] = "twelve"
    table = read(save(frame), block_bytes=4096)
    assert np.isnan(table.columns["age"]).nonzero()[0].tolist() == [row]
    assert noted(table, '"age"', '"twelve"', f"line {row + 2}")


def test_a_column_of_words_where_the_model_needs_numbers_is_refused(frame, clean_model):
    with pytest.raises(InputError, match='column "age": numbers are needed'):
        clean_model.predict(frame.assign(age=frame.city))


@pytest.mark.parametrize(
    "sep, spell",
    [
        (",", "{:,.2f}".format),
        (",", "${:,.2f}".format),
        (",", lambda v: f"({-v:,.2f})" if v < 0 else f"{v:.2f}"),
        (",", lambda v: f"{v:.2f}".replace("-", "−")),
        (",", lambda v: f"{abs(v):.2f}{'-' * (v < 0)}"),
        (",", "{:.2f} kg".format),
        (",", lambda v: f"{v:.2f}".translate(SWAP)),
        (";", lambda v: f"{v:,.2f} €".translate(SWAP)),
        (";", lambda v: f"{v:,.2f}".translate(SWAP).replace(".", "\u202f")),
        ("\t", lambda v: f"CHF {v:,.2f}".replace(",", "’")),
    ],
)
def test_number_spellings(save, frame, sep, spell):
    assert_holds(read(save(frame.assign(amount=frame.amount.map(spell)), sep=sep)), frame)


@pytest.mark.expects("contrary-cells")
@pytest.mark.parametrize("factor", [1, 100])
def test_percentages_follow_the_model(save, frame, factor):
    marked = save(frame.assign(rate=(frame.rate * 100).map("{:.2f}%".format)))
    assert_holds(read(marked), frame)
    model = fit(clean := frame.assign(rate=frame.rate * factor))
    np.testing.assert_allclose(model.decision_function(marked), model.decision_function(clean), atol=1e-5)


@pytest.mark.parametrize("sep, mark", [(",", ","), (";", ".")])
def test_a_column_that_reads_both_ways_names_the_flag(save, sep, mark):
    path = save([["x", "y"], [f"1{mark}234", 0], [f"5{mark}678", 1]], sep=sep)
    with pytest.raises(InputError, match=r'line 2, column "x".*--decimal'):
        read(path)
    assert read(path, decimal=mark).columns["x"].tolist() == [1.234, 5.678]
    assert read(path, decimal=mark.translate(SWAP)).columns["x"].tolist() == [1234, 5678]


def test_other_cells_settle_what_reads_both_ways(save):
    assert read(save("x;z;y\n1.234;0,5;0\n5.678;2;1\n")).columns["x"].tolist() == [1234, 5678]
    assert read(save("x;z;y\n1.234;0.5;0\n5.678;2;1\n")).columns["x"].tolist() == [1.234, 5.678]
    assert read(save('x,y\n"15,020",0\n594,1\n')).columns["x"].tolist() == [15020, 594]
    assert read(save("x,y\n15.020,0\n594,1\n")).columns["x"].tolist() == [15.02, 594]


def test_the_compiled_parser_gives_the_very_same_floats(save, monkeypatch):
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-3, 7, 3000)
    cells = [f"{value:.{digits}f}" for value, digits in zip(values, rng.integers(0, 8, 3000))]
    path = save(
        [["x", "w", "z", "y"], *([cell, "é", "", row % 2] for row, cell in enumerate(cells))], end="\r\n"
    )
    schema = read(path, types={"z": "number"}).schema
    monkeypatch.setattr(options, "COMPILED_BYTES", 0)
    table = read(path, schema, block_bytes=9000)
    assert all(batch.numbers.flags.c_contiguous for batch in table.batches)  # Arrow's come column by column.
    assert table.columns["x"].tolist() == list(map(float, cells)) and set(table.categories["w"]) == {"é"}


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%SZ", "%Y/%m/%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p"),
        *("%d.%m.%Y %H:%M", "%d-%b-%Y %H:%M", "%B %d, %Y %H:%M", "%a, %d %b %Y %H:%M:%S +0000"),
    ],
)
def test_date_spellings(save, frame, form):
    moments = pd.date_range("2023-12-20 09:30", periods=300, freq="31h")
    table = read(save(frame.assign(when=moments.strftime(form))))
    assert table.columns["when"].tolist() == [moment.timestamp() for moment in moments]


def test_offsets_and_serial_numbers_in_a_date_column(save, frame):
    schema = read(frame.assign(when=datetime(2024, 1, 15))).schema
    cells = ["2024-01-15T13:00:00+01:00", "45306.5", "1705320000"] * 100
    noon = datetime(2024, 1, 15, 12, tzinfo=timezone.utc).timestamp()
    assert set(read(save(frame.assign(when=cells)), schema).columns["when"]) == {noon}


def test_numbers_are_dates_where_the_name_says_so(frame):
    table = read(frame.assign(order_date=20240115, created_at=1705276800, StartDate=45306, update=45306))
    assert table.schema.dates == ("order_date", "created_at", "StartDate") and set(table.dates.flat) == {
        1705276800
    }


@pytest.mark.expects("leak")
def test_dates_become_calendar_features(save):
    days = pd.date_range("2022-01-01", periods=700)
    frame = pd.DataFrame({"day": days.strftime("%d %b %Y"), "y": days.day_of_week >= 5})
    assert fit(save(frame)).summary["metrics"]["auc"]["value"] > 0.95


def test_an_ambiguous_order_of_day_and_month_is_named(save, frame):
    path = save(frame.assign(when=["01/02/2024", "03/04/2024"] * 150))
    assert noted(read(path), '"when"', "ambiguous", "--date-order")
    for order, day in (("dmy", "2024-02-01"), ("mdy", "2024-01-02")):
        assert read(path, date_order=order).columns["when"][0] == pd.Timestamp(day).timestamp()


def test_a_late_date_settles_the_order(save, short_prefix):
    table = read(save(customers(900).assign(when=["01/02/2024"] * 899 + ["13/02/2024"])))
    assert table.columns["when"][0] == pd.Timestamp("2024-02-01").timestamp()
    assert not noted(table, "ambiguous")


def test_dates_in_two_orders_are_refused(save, frame):
    with pytest.raises(InputError, match=r'line 301.*"02/13/2024".*--date-order'):
        read(save(frame.assign(when=["13/02/2024"] * 299 + ["02/13/2024"])))


def test_case_padding_and_unicode_form_make_one_category(save, frame):
    forms = [str.upper, " {} ".format, lambda c: unicodedata.normalize("NFD", c), "{}\xa0".format]
    varied = frame.assign(city=[forms[row % 4](city) for row, city in enumerate(frame.city)])
    assert_holds(read(save(varied)), frame)


@pytest.mark.expects("unseen-category")
def test_an_unseen_category_is_scored_and_counted(clean_model):
    frame = customers(seed=1)
    frame.loc[:6, "city"] = "Lima"
    assert np.isfinite(clean_model.decision_function(frame)).all()
    assert noted(clean_model.evaluate(frame), "city", "7")


def test_id_like_columns_are_left_out_but_measurements_are_not(save, frame):
    rng = np.random.default_rng(0)
    wide = frame.assign(
        number=rng.permutation(300),
        code=[f"C{n:x}" for n in rng.permutation(10**6)[:300]],
        customer_id=rng.permutation(10**6)[:300],
        account=10**18 + 7 * rng.permutation(300),
        income=rng.permutation(10**6)[:300],
        reading=np.sort(rng.random(300)),
    )
    table = read(path := save(wide))
    assert table.schema.features == ("amount", "age", "rate", "income", "reading", "city")
    assert noted(table, "ID-like", '"number", "code".') and table.schema.keys[:2] == (
        "customer_id",
        "account",
    )
    assert "number" in read(path, types=["number=number"]).schema.numbers


@pytest.mark.expects("leak")
def test_free_text_is_hashed_stably_and_a_wide_category_is_not(save):
    rng = np.random.default_rng(0)
    words = np.array([f"word{n}" for n in range(60)])
    frame = pd.DataFrame({"shop": [f"s-{n}" for n in rng.integers(2000, size=4000)], "y": [0, 1] * 2000})
    frame["note"] = [" ".join(rng.choice(words, 5)) + [" fine", ", Refund!"][y] for y in frame.y]
    table = read(save(frame))
    assert table.schema.texts == ("note",) and table.schema.categories == ("shop",)
    hashed = table.batches[0].hashed
    assert set(hashed.sum(axis=1).flat) == {6}
    # Saved models depend on this column never moving.
    assert hashed[:, 13744].toarray().ravel().tolist() == frame.y.tolist()
    assert fit(frame).summary["metrics"]["auc"]["value"] > 0.99


@pytest.mark.expects("column-drift", "leak")
@pytest.mark.parametrize("blocks", [0, 16])
@pytest.mark.parametrize(("late", "kind"), [(["0.5", "2"], "number"), (["red", "blue"], "category")])
def test_a_column_that_starts_blank_is_not_lost(save, short_prefix, monkeypatch, late, kind, blocks):
    monkeypatch.setattr(options, "BLANK_BLOCKS", blocks)
    frame = customers(900)
    frame["late"] = [""] * 300 + [late[y] for y in frame.y[300:]]
    model = fit(save(frame))
    assert noted(model, '"late"', "Blank in the first rows")
    assert model.info()["reading"][-1]["kind"] == (kind if blocks else "number or category")
    fresh = customers(600, seed=1)
    fresh["late"] = [late[y] for y in fresh.y]
    assert model.evaluate(fresh)["metrics"]["auc"]["value"] > 0.98
