import numpy as np
import pytest

from metricfit._findings import Finding, reported
from metricfit._report.content import Content
from metricfit.metrics._calibration import calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import THRESHOLD_FIGURES, estimate
from metricfit.metrics._measure import parse_measure


@pytest.fixture(scope="session")
def rows():
    rng = np.random.default_rng(0)
    y = rng.random(5000) < 0.06
    return y, rng.normal(size=5000) + 2 * y


@pytest.fixture
def content(rows):
    """A training run whose held-out rows are a quarter of its table."""
    y, scores = rows
    curve, measure, threshold = Curve.of(y, scores), parse_measure("pauc@0.05"), 2.3
    summary = {
        "rows": 20000,
        "positives": 4 * int(y.sum()),
        "positive_label": "fraud",
        **reported([Finding.info("missing-cells", 'Column "amount" has 12 missing cells.')]),
        "metric": measure.key,
        "metrics": {key: estimate(parse_measure(key), curve).as_dict() for key in (measure.key, "auc")},
        "threshold": threshold,
        "threshold_rule": "top=3%",
        "at_threshold": {name: estimate(name, curve, threshold).as_dict() for name in THRESHOLD_FIGURES},
        "chosen": "trees + additive",
        "candidates": [
            {"name": "trees", "value": 0.51, "seconds": 3.21, "weight": 0.7, "dropped": False},
            {"name": "additive", "value": 0.49, "seconds": 0.4, "weight": 0.3, "dropped": False},
            {"name": "logistic", "value": 0.31, "seconds": 0.1, "weight": 0.0, "dropped": False},
            {"name": "kernel", "value": None, "seconds": 0.2, "weight": 0.0, "dropped": True},
        ],
        "passes": 1,
        "held_out": {"rows": len(y), "positives": int(y.sum()), "method": "reserved rows"},
    }
    return Content(
        "fit",
        summary,
        "payments.csv",
        measure,
        curve,
        threshold=threshold,
        calibration=calibrate_curve(Curve.of(y, scores)),
        columns=[("amount", 5.0), ("channel", 3.0), ("opened", 2.0), ("unused", 0.0)],
        effects=[
            ("amount", np.array([0, 50, 200, 900.0]), np.array([-0.4, -0.2, 0.5, 1.1])),
            ("channel", np.array(["web", "shop", "app"]), np.array([0.6, -0.7, 0.1])),
        ],
    )
