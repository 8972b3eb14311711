"""Codes are categories, different values stay apart, and what names a row is no feature."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.io.tables import codes, fit, noted, read, scored

RNG = np.random.default_rng(0)
N = 600
PICK, X = RNG.integers(0, 30, N), RNG.normal(size=N)
Y = (PICK % 2 + X / 3 > 0.5).astype(int)


def kind(cells, name="a"):
    schema = read({name: cells, "x": X, "y": Y}).schema
    return next((k for k in ("numbers", "dates", "categories", "texts") if name in getattr(schema, k)), None)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([f"{1200 + n:05d}" for n in PICK], "categories"),
        ([f"{9990 + 5 * n:05d}" for n in PICK], "categories"),
        ([f"{100 + n}xx" for n in PICK], "categories"),
        ([f"V{n}" if n < 3 else f"{250 + n}" for n in PICK], "categories"),
        ([f"{n}{'ACD'[n]}" if n < 3 else f"{n}" for n in PICK], "categories"),
        (10**17 + PICK, "categories"),
        ([str(4 * 10**15 + n) for n in PICK], "categories"),
        (["never" if n < 4 else str(n % 4) for n in PICK], "categories"),
        (["007", *map(str, PICK[1:])], "numbers"),
        (["E1", "E2", "E3", *map(str, X[3:])], "numbers"),
        (["oops", *map(str, PICK[1:] % 3)], "numbers"),
        ([">20" if n > 20 else "<1" if n < 1 else str(n) for n in PICK], "numbers"),
        ([["<5", "5-10", ">10"][n % 3] for n in PICK], "categories"),
        ([f"{n}+ years" if n > 20 else f"{n} year{'s' * int(n != 1)}" for n in PICK], "numbers"),
    ],
)
def test_codes_are_categories_and_strays_change_nothing(cells, expected):
    assert kind(cells) == expected


def test_a_bound_is_its_number():
    table = read({"a": ["<0.2", "≥ 5", "3+", "1", "2", "4"], "y": [0, 1] * 3})
    assert table.numbers[:3, 0].tolist() == [0.2, 5, 3] and noted(table, "bound", '"a"')


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("a", np.cumsum(RNG.integers(1, 4, N)), None),
        ("a", RNG.permutation(15_000)[:N], None),
        ("a", RNG.integers(0, 15_000, N), "numbers"),
        ("a", RNG.integers(0, 10**7, N), "numbers"),
        ("a", 1_700_000_000 + np.cumsum(RNG.integers(1, 30, N)), "numbers"),
        ("a", 1_700_000_000 * 10**6 + RNG.integers(0, 10**13, N), "numbers"),
        ("Unnamed: 0", PICK, None),
        ("spend_to_date", 40_000 + 100 * PICK, "numbers"),
        ("valued_at", 40_000 + 100 * PICK, "numbers"),
        ("date_score", 40_000 + 1000 * PICK, "numbers"),
        ("order_date", 40_000 + 100 * PICK, "dates"),
    ],
)
def test_whole_numbers_are_known_by_how_they_behave(name, cells, expected):
    assert kind(cells, name) == expected


def test_a_stored_index_is_never_a_feature(tmp_path):
    frame = pd.DataFrame({"x": X, "y": Y}, index=PICK)
    frame.to_csv(tmp_path / "t.csv")
    frame.rename_axis("visit").to_parquet(tmp_path / "t.parquet")
    for data in (tmp_path / "t.csv", tmp_path / "t.parquet", pa.Table.from_pandas(frame)):
        table = read(data)
        assert table.schema.features == ("x",) and noted(table, "stored index")
    assert read(tmp_path / "t.parquet", group="visit").group is not None
    assert read(tmp_path / "t.parquet", types={"visit": "number"}).schema.numbers == ("x", "visit")


def test_a_count_of_rows_that_restarts_in_each_file_is_left_out(save):
    frame = pd.DataFrame({"n": range(N), "x": X, "y": Y})
    assert read([save(frame), save(frame)]).schema.features == ("x",)


@pytest.mark.expects("leak")
@pytest.mark.parametrize(
    "values",
    [["7.1", "7.10"], ["3E2", "300"], ["01", "1"], ["None", ""], ["-", "NA"], ["a", "a."], ["a b", "a  b"]],
)
def test_values_that_stand_side_by_side_stay_apart(short_prefix, values):
    late = np.where(np.arange(N) < 300, values[0], np.array(values)[PICK % 2])
    model = fit({"a": late, "x": X, "y": np.where(late == values[0], 0, 1)}, types={"a": "category"})
    (low, high), said = scored(model, {"a": values, "x": [0, 0]})
    assert high > model.threshold > low and not said


@pytest.mark.parametrize(
    ("trained", "later"),
    [
        (["01234", "02345"], [1234, 2345]),
        (["01234", "02345"], [1234.0, 2345.0]),
        ([4 * 10**15, 4 * 10**15 + 1], [4e15, 4e15 + 1]),
        (["t", "f"], [True, False]),
        (["Yes", "No"], ["1", "0"]),
        (["NA", "b"], [None, "b"]),
        (["", "b"], ["null", "b."]),
    ],
)
def test_another_spelling_finds_the_one_value_that_it_can_be(trained, later):
    model = fit({"a": np.array(trained)[PICK % 2], "y": Y})
    scores, said = scored(model, {"a": later})
    assert scores.tolist() == model.decision_function({"a": trained}).tolist() and not said
    assert scores[0] < scores[1]


def test_a_spelling_that_could_be_two_values_is_unseen():
    model = fit({"a": np.array(["01", "001"])[PICK % 2], "y": Y})
    assert "not seen" in scored(model, {"a": [1]})[1]


@pytest.mark.expects("below-promise", "column-drift", "miscalibrated", "alert-rate", "unseen-category")
def test_unseen_categories_that_do_no_harm_are_only_information():
    model = fit({"a": np.array(["p", "q"])[PICK % 2], "y": Y})
    for count, level in ((2, "info"), (200, "warning")):
        cells = np.where(np.arange(N) < count, "r", np.array(["p", "q"])[PICK % 2])
        assert "unseen-category" in codes(model.evaluate({"a": cells, "y": Y}), level)
