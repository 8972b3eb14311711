"""`score_one` and small frames, against a batch."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timezone
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.core import event

import metricfit
from metricfit import InputError
from metricfit._features.one_row import NeedsBatchPath
from tests.tables import everything

pytestmark = pytest.mark.expects("odd-amounts", "repeated-entity", "unseen-category")

FIXTURES = Path(__file__).parents[1] / "fixtures"
CELLS = [
    *(
        None,
        float("nan"),
        float("inf"),
        True,
        0,
        -1,
        3,
        2.5,
        1e300,
        10**30,
        99999,
        1_720_000_000,
        20240305,
        np.float32(1.5),
        np.int64(4),
    ),
    *(
        "",
        " ",
        "NA",
        "3",
        "3.0",
        "2.50",
        "1.234",
        "1,5",
        "1,234",
        "$5",
        "15%",
        "70 kg",
        "<3",
        "yes",
        "n",
        "WEB ",
        "web.",
        "é",
        "late late",
    ),
    *(
        "2024-03-05",
        "2024-03-05T10:00:00.5Z",
        "2024-03-05 10:00+02:00",
        "05/03/2024",
        "25/03/24",
        "03/25/2024",
        "0001-01-01",
        "20240305",
    ),
    *(
        datetime(2024, 3, 5, 1, 2, 3, 4),
        datetime(2024, 3, 5, tzinfo=timezone.utc),
        date(2024, 3, 5),
        pd.NaT,
        [1],
        {"a": 1},
    ),
]


@cache
def case(name):
    """A model, and rows for it as JSON has them."""
    if name.startswith("format"):
        file = FIXTURES / f"{name}.mfit"
        rows = (
            pd.read_csv(file.with_name("spelled.csv"), sep=";", dtype=str)
            if "spelled" in name
            else pd.read_csv(file.with_name("rows.csv"))
        )
        return metricfit.load(file), json.loads(rows.to_json(orient="records"))
    options = (
        {"amount": "amount", "metric": "amount@5%", "model": "linear"} if name == "money" else {"model": name}
    )
    model = metricfit.fit(
        everything(3000, text=True), target="y", effort="normal" if name == "trees" else "quick", **options
    )
    return model, json.loads(everything(60, 1, text=True).to_json(orient="records", date_format="iso"))


def outcome(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = work()
        except InputError as error:
            found = str(error)
    return found, [str(warning.message) for warning in caught]


@pytest.mark.parametrize("name", ["additive", "kernel", "trees", "knn", "network", "money", "format-1/trees"])
def test_plain_rows_take_the_short_way_to_the_scores_of_a_batch(name):
    model, rows = case(name)
    scores, chances, labels = (
        model.decision_function(rows),
        model.predict_proba(rows)[:, 1],
        model.predict(rows),
    )
    for at, row in enumerate(rows):
        try:
            found = model._warm.one(row)
        except NeedsBatchPath:
            assert name == "money" and row["amount"] is None
            found = model.score_one(row)
        assert found == (
            pytest.approx(scores[at], abs=1e-5 * scores.std()),
            pytest.approx(chances[at], abs=1e-5),
            labels[at],
        )


@pytest.mark.parametrize("name", ["trees", "money", "format-1/spelled", "format-2/spelled"])
@settings(max_examples=120, deadline=None, derandomize=True)
@given(data=st.data())
def test_any_cell_gets_the_score_the_warnings_or_the_error_of_a_batch(name, data):
    model, rows = case(name)
    row = dict(data.draw(st.sampled_from(rows)))
    row |= data.draw(
        st.dictionaries(st.sampled_from(list(row)), st.sampled_from(CELLS), min_size=1, max_size=2)
    )
    ours, ours_told = outcome(lambda: model.score_one(row).score)
    theirs, told = outcome(lambda: model.decision_function({key: [cell] for key, cell in row.items()}).item())
    assert (ours, ours_told) == (
        theirs if isinstance(theirs, str) else pytest.approx(theirs, rel=1e-12),
        told,
    )


def test_a_missing_column_is_named_and_a_respelled_one_is_found():
    model, (row, *_) = case("trees")
    with pytest.raises(InputError, match='no column "shop"'):
        model.score_one({name: cell for name, cell in row.items() if name != "shop"})
    with pytest.raises(InputError, match="takes a mapping"):
        model.score_one(list(row.values()))
    assert (
        model.score_one({name.upper(): cell for name, cell in row.items()}).score
        == model.score_one(row).score
    )


def test_a_sparse_model_takes_indices():
    model = metricfit.load(FIXTURES / "format-1" / "wide.mfit")
    line = (FIXTURES / "format-1" / "wide.libsvm").read_text().splitlines()[0]
    row = {index: float(cell) for index, cell in (pair.split(":") for pair in line.split()[1:])}
    assert model.score_one(row).score == model.decision_function(FIXTURES / "format-1" / "wide.libsvm")[0]


@pytest.mark.parametrize("name", ["additive", "trees", "money"])
def test_small_frames_get_the_very_scores_of_a_large_one(name):
    model, frame = case(name)[0], everything(100, 2, text=True)
    scores = model.decision_function(frame)
    for rows in (slice(0, 1), slice(1, 6), slice(6, 36)):
        for small in (frame[rows], pl.from_pandas(frame[rows])):
            assert (model.decision_function(small) == scores[rows]).all()


def test_threads_share_a_warm_model_and_nothing_compiles(tmp_path):
    case("trees")[0].save(tmp_path / "m.mfit")
    model, rows = metricfit.load(tmp_path / "m.mfit"), case("trees")[1]
    rows = [*rows, rows[0] | {"amount": "1,5"}, rows[1] | {"shop": "new", "remark": None}] * 5
    model.score_one(rows[0])
    with event.install_recorder("numba:compile") as compiled, ThreadPoolExecutor(8) as pool:
        found = list(pool.map(model.score_one, rows))
    assert not compiled.buffer and found == [case("trees")[0].score_one(row) for row in rows]
