"""The table of points, added up by hand."""

import re

import numpy as np
import pytest

import metricfit
from metricfit._report.tables import scorecard
from tests.tables import found, loans


@pytest.mark.expects("unseen-category")
def test_the_printed_points_add_up_to_the_score(tmp_path):
    def table(seed):
        frame = loans(4000, seed).drop(columns="day")
        return frame.assign(debt=frame["debt"].where(frame["noise"] > -1.5))

    model = metricfit.fit(
        table(0), target="y", model="additive", metric="pauc@0.1", report=tmp_path / "r.html"
    )
    card, rows = scorecard(model._file.predictor), table(1).query("amount < 50_000 and not debt > 6")[:300]
    rows.loc[rows.index[:5], "grade"] = "new"
    total = np.full(len(rows), card.base)
    for own in card.tables:
        named = {name: float(points) for name, points in own.rows if " to " not in name}
        bands = [
            (name.replace(",", "").split(" to "), points.split(" to "))
            for name, points in own.rows
            if " to " in name
        ]
        knots = np.array([(float(ends[at]), float(points[at])) for ends, points in bands for at in (0, -1)])
        cells = rows[own.title]
        if bands:
            total += np.where(cells.isna(), named["(missing)"], np.interp(cells, *knots.T))
        else:
            total += [named.get(cell, named["(other)"]) for cell in cells]
    assert total == pytest.approx(model.decision_function(rows), abs=1e-3)
    gain = found(model, "gain-over-logistic")[0]["message"]
    value, low, high = map(float, re.findall(r"[-+]\d\.\d+", gain))
    assert low < value < high and gain in (tmp_path / "r.html").read_text("utf-8")
