"""The threshold that `fit` saves."""

import numpy as np
import pandas as pd
import pytest

from tests.tables import gaussian, linear, noted


@pytest.mark.expects("threshold-unmet")
@pytest.mark.parametrize(("rule", "flags"), [("top=20%", True), ("recall=0.5", True), ("fpr=10%", False)])
def test_the_threshold_does_not_pass_among_identical_rows(rule, flags):
    rng = np.random.default_rng(2)
    shop = rng.choice(["a", "b", "c"], 3000)
    frame = pd.DataFrame({"shop": shop, "y": rng.random(3000) < np.where(shop == "a", 0.4, 0.1)})
    model = linear(frame, threshold=rule)
    flagged = model.predict(frame)
    np.testing.assert_array_equal(flagged, (shop == "a") & flags)
    assert model.summary["at_threshold"]["flagged"]["value"] == pytest.approx(flagged.mean(), abs=0.01)
    assert noted(model, "threshold for") == (rule != "recall=0.5")


@pytest.mark.parametrize(
    ("rule", "figure", "wanted"),
    [
        ("top=2%", "flagged", 0.02),
        ("top=200", "flagged", 0.05),
        ("fpr=1%", "fpr", 0.01),
        ("recall=0.8", "recall", 0.8),
        ("precision=0.7", "precision", 0.7),
    ],
)
def test_threshold_rules_hold_on_fresh_rows(rule, figure, wanted):
    fresh, reached = gaussian(50_000, 999), []
    for seed in range(12):
        flagged, y = linear(gaussian(4000, seed), threshold=rule).predict(fresh) == 1, fresh["y"] == 1
        rows = {"flagged": flagged, "fpr": flagged[~y], "recall": flagged[y], "precision": y[flagged]}
        reached.append(rows[figure].mean())
    assert np.mean(reached) == pytest.approx(wanted, rel=0.1)


def test_a_cost_rule_cuts_at_the_break_even_probability():
    model, fresh = linear(gaussian(40_000), threshold="cost=1:9"), gaussian(5000, 1)
    assert model.predict_proba(fresh)[model.predict(fresh) == 1, 1].min() == pytest.approx(0.1, abs=0.025)
