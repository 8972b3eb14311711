"""Tiny, tied and lopsided inputs give finite, ordered results and no numerical warning."""

import numpy as np
import pytest

from metricfit import InputError
from metricfit.metrics._calibration import Calibration, calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import THRESHOLD_FIGURES, estimate
from metricfit.metrics._measure import parse_measure
from metricfit.metrics._thresholds import choose_threshold, default_rule, parse_rule
from metricfit.noise._corrected import corrected_estimate, true_curve
from metricfit.noise._rates import settle_rates
from metricfit.noise._suspects import WrongLabelModel
from metricfit.noise._verified import VerifiedLabels

NAMES = ["auc", "ap", "pauc@0.01", "pauc@1", "prec@0.3", "prbep", "f2", "recall@fpr=0", "recall@precision=1"]
SPECS = ["auto", "auto,0", (0.01, 0.001), (0.4, 0.2)]


def awkward(seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([2, 3, 10, 60, 400])
    y = rng.random(rows) < rng.choice([0.02, 0.5, 0.98])
    y[:2] = True, False
    scores = rng.normal(size=rows) * rng.choice([0, 1]) + y * rng.choice([-3, 0, 2, 50])
    scores = scores.round(rng.choice([0, 9])) * rng.choice([1e-250, 1e-9, 1, 1e250]) + rng.choice([0, 1e9])
    weight = [None, np.exp(rng.normal(size=rows) * 6), np.where(y, 1e-6, 1e3)][rng.integers(3)]
    chance = rng.choice([1e-9, 0.3, 1], rows) if seed % 2 else None
    verdicts = VerifiedLabels(y, y ^ (rng.random(rows) < 0.2), scores, weight, chance)
    return (
        y,
        scores,
        weight,
        None if seed % 3 == 1 else verdicts[rng.random(rows) < rng.choice([0, 0.3, 0.7, 1])],
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [*range(60), 76, 158, 309])
def test_everything_is_finite_and_in_order(seed):
    y, scores, weight, verdicts = awkward(seed)
    curve, measure = Curve.of(y, scores, weight), parse_measure(NAMES[seed % len(NAMES)])
    try:
        rates = settle_rates(SPECS[seed % len(SPECS)], curve, verdicts)
    except InputError:  # The given rates are impossible for these labels.
        rates = settle_rates("auto", curve, verdicts)
    true = true_curve(curve, rates)
    for rule in (parse_rule("recall=0.9"), parse_rule("cost=1:5"), default_rule(measure)):
        threshold = choose_threshold(rule, true)
        assert np.isfinite(threshold)
    results = [rates.tau_pos, rates.tau_neg, estimate(measure, curve, threshold)]
    results.append(corrected_estimate(measure, curve, rates, threshold))
    for figure in [
        *(r.as_dict() for r in results),
        *(corrected_estimate(name, curve, rates, threshold).as_dict() for name in THRESHOLD_FIGURES),
    ]:
        assert 0 <= figure["low"] <= figure["value"] <= figure["high"] <= 1
    chances = Calibration.from_state(calibrate_curve(curve, rates.applied).to_state())(curve.scores)
    assert ((chances > 0) & (chances < 1)).all()
    assert (np.diff(chances) <= 0).all()
    wrong = WrongLabelModel.of(curve, rates).at(y, scores)[0]
    assert ((wrong >= 0) & (wrong <= 1)).all()
