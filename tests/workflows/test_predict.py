"""Writing predictions."""

import numpy as np
import pandas as pd
import pytest

from metricfit._scoring.model import write_predictions
from tests.tables import gaussian, linear


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("top", [None, 100])
def test_columns_stay_aligned_when_only_some_files_have_the_id(tmp_path, suffix, top):
    frame = gaussian(50).assign(case=[f"c{n}" for n in range(50)])
    model, output = linear(frame, id="case"), tmp_path / f"out.{suffix}"
    scores = np.tile(model.decision_function(frame), 2)
    for order in (1, -1):
        write_predictions(model, [frame, frame.drop(columns="case")][::order], output, top=top)
        written = getattr(pd, f"read_{suffix}")(output).sort_values("row")
        np.testing.assert_allclose(written["score"], scores)
        if order == 1:
            assert written["case"].fillna("").tolist() == [*frame["case"], *[""] * 50]


@pytest.mark.expects("bad-rows")
def test_a_skipped_row_keeps_its_place_and_is_not_counted_as_scored(tmp_path):
    (tmp_path / "t.csv").write_text("x0,x1\n1,2\n3,4,5\n6,7\n")
    model = linear(gaussian(1000, columns=2))
    result = write_predictions(model, tmp_path / "t.csv", tmp_path / "p.csv", skip_bad_rows=True)
    assert result["rows"] == 2 and pd.read_csv(tmp_path / "p.csv")["score"].isna().tolist() == [0, 1, 0]


def test_explain_takes_the_row_that_score_one_takes():
    model, row = linear(gaussian(1000, columns=2)), {"x0": 1.5, "x1": None, "remark": "late"}
    (explained,) = model.explain(row, top=1).to_pylist()
    assert explained["score"] == pytest.approx(model.score_one(row).score) and explained["reason_1"] == "x0"


@pytest.mark.expects("unreadable-cells")
def test_rows_are_scored_whose_weights_are_not_known_yet():
    frame = gaussian(1000).assign(cost=1 + np.arange(1000) % 3)
    model = linear(frame, weight="cost")
    assert (model.decision_function(frame.assign(cost="pending")) == model.decision_function(frame)).all()
