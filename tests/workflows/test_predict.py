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
