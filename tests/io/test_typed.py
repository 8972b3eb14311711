"""A cell that has a type keeps its value, whatever the rules for text."""

import json
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metricfit._scoring.model import write_predictions
from tests.io.tables import codes, fit, read, scored

MIXED = {"a": [1.125, "2,5", "1.000", 3], "y": [0, 1, 0, 1]}


def as_jsonl(columns):
    return "".join(json.dumps(dict(zip(columns, row))) + "\n" for row in zip(*columns.values()))


@pytest.mark.parametrize("container", ["dict", "pandas", "jsonl", "excel"])
def test_a_number_beside_text_ignores_the_decimal_sign(save, tmp_path, container):
    data = {"dict": MIXED, "pandas": pd.DataFrame(MIXED), "jsonl": save(as_jsonl(MIXED))}.get(container)
    if data is None:
        pytest.importorskip("python_calamine")
        pd.DataFrame(MIXED).to_excel(data := tmp_path / "t.xlsx", index=False)
    for options in ({}, {"decimal": ","}):
        assert read(data, **options).numbers[:, 0].tolist() == [1.125, 2.5, 1000, 3]


def test_decimals_are_numbers():
    prices = [Decimal("1.250"), Decimal("0.100"), None, Decimal("7.000")]
    for column in (prices, pa.array(prices), pa.array(prices).dictionary_encode()):
        table = read({"a": column, "b": ["1,5"] * 4, "y": [0, 1] * 2}, types={"a": "number"})
        np.testing.assert_array_equal(table.columns["a"], [1.25, 0.1, np.nan, 7])


def test_a_time_of_day_survives_beside_a_date():
    cells = [date(2024, 1, 1), datetime(2024, 1, 1, 6)]
    for data in ({"a": cells, "y": [0, 1]}, pd.DataFrame({"a": cells, "y": [0, 1]})):
        assert np.diff(read(data).dates[:, 0]) == 6 * 3600


def test_a_json_list_of_numbers_is_no_number(save):
    table = read(save(as_jsonl({"a": [[1, 100], [2, 200]], "y": [0, 1]})))
    assert table.categories["a"] == ["[1, 100]", "[2, 200]"]


def test_a_missing_code_is_found_in_float32():
    narrow = np.array([-999.9, 1.5, 2.5, 16_777_216], "f4")
    for more in ({}, {"b": np.arange(4.0)}):
        table = read(pd.DataFrame({"a": narrow, **more, "y": [0, 1] * 2}), missing="-999.9")
        assert np.isnan(table.columns["a"]).tolist() == [True, False, False, False]
    assert not np.isnan(read({"a": [1e8, 1.5], "y": [0, 1]}, missing="99999999").numbers).any()


@pytest.mark.parametrize("other", [np.arange(3, dtype="i4"), np.arange(3, dtype="u8"), np.arange(3) / 2])
def test_ids_of_two_types_keep_every_digit(tmp_path, frame, clean_model, other):
    rows = [frame[:3].assign(id=ids) for ids in (2**60 + np.arange(3), other)]
    write_predictions(clean_model, rows, tmp_path / "p.parquet", id="id")
    written = [str(cell) for cell in pq.read_table(tmp_path / "p.parquet")["id"].to_pylist()]
    assert written[:3] == [str(2**60 + n) for n in range(3)] and float(written[4]) == other[1]


def test_labels_keep_their_type(save, frame):
    texts = frame.assign(y=frame.y.astype(str))
    assert set(fit(texts).predict(frame).tolist()) == {"0", "1"}
    assert set(fit(save(texts.to_json(orient="records", lines=True))).predict(frame).tolist()) == {"0", "1"}
    assert set(fit(save(frame.to_json(orient="records", lines=True))).predict(frame).tolist()) == {0, 1}
    assert set(fit(save(texts)).predict(frame).tolist()) == {0, 1}


def test_string_views(frame, clean_model):
    table = pa.Table.from_pandas(frame)
    views = pa.array(frame.city.tolist(), pa.string_view())
    table = table.set_column(3, "city", pa.chunked_array([views[:100], views[100:]]))
    assert scored(clean_model, table)[0].tolist() == clean_model.decision_function(frame).tolist()


@pytest.mark.parametrize("how", ["M", "Q", "Y", "D", "cut", "interval"])
def test_periods_and_intervals_read_as_they_print(tmp_path, frame, how):
    days = pd.Timestamp("2015-01-01") + pd.to_timedelta((frame.rate * 3000).astype(int), "D")
    bands = pd.cut(frame.rate, [0, 0.25, 0.5, 1])
    column = {"cut": bands, "interval": bands.astype("interval")}.get(how)
    data = frame.assign(rate=days.dt.to_period(how) if column is None else column)
    data.to_csv(tmp_path / "t.csv", index=False)
    model = fit(data)
    wanted = model.decision_function(data).tolist()
    for container in (tmp_path / "t.csv", pa.Table.from_pandas(data)):
        scores, said = scored(model, container)
        assert scores.tolist() == wanted and not said
    if how in ("M", "interval"):  # In a process that has not imported pandas.
        data.to_parquet(tmp_path / "t.parquet")
        model.save(tmp_path / "m")
        code = "import metricfit; print(metricfit.load('m').decision_function('t.parquet').tolist())"
        assert json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)) == wanted


@pytest.mark.expects("absent-column", "column-drift")
def test_json_may_omit_what_is_missing(save, frame, clean_model, short_prefix):
    rows = frame.assign(age=np.where(frame.index < 299, np.nan, 40))
    lines = (json.dumps({k: v for k, v in row.items() if v == v}) for row in rows.to_dict("records"))
    path = save("\n".join(lines))
    assert scored(clean_model, path)[0].tolist() == clean_model.decision_function(rows).tolist()
    assert "absent-column" in codes(clean_model.evaluate(path))


def test_half_a_surrogate_pair_in_json(save):
    assert read(save('{"a":1.5,"k\\ud800":"\\ud800","y":1}\n{"a":2.5,"y":0}\n')).numbers[1, 0] == 2.5
