"""Calibration against probabilities that are known."""

import numpy as np
import pytest
from scipy.special import expit

from metricfit.metrics._calibration import Calibration, calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.noise import flip

SHAPES = {
    "log-odds": lambda z: z,
    "probability": expit,
    "skewed": lambda z: np.exp(z / 3),
    "saturating": lambda z: np.tanh(z / 5) * 1e-6 + 1,
    "outlier": lambda z: np.where(z == z.min(), -1e12, z),
}


def draw(rows, middle=-2.0):
    rng = np.random.default_rng(0)
    z = rng.normal(middle, 2, rows)
    return z, rng.random(rows) < expit(z)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("rows", "tolerance"), [(500, 0.045), (50_000, 0.006)])
def test_close_to_the_truth_and_strictly_increasing(shape, rows, tolerance):
    z, y = draw(rows)
    scores = SHAPES[shape](z)
    calibration = calibrate_curve(Curve.of(y, scores))
    assert np.abs(calibration(scores) - expit(z)).mean() < tolerance
    span = np.ptp(calibration.knots)
    grid = calibration(np.linspace(calibration.knots[0] - 30 * span, calibration.knots[-1] + 30 * span, 2000))
    assert (np.diff(grid) > 0).all()
    assert 0 < calibration([-1e308])[0] < calibration([1e308])[0] < 1


def test_sampling_weights_are_undone():
    z, y = draw(400_000, middle=-8)
    kept = y | (np.arange(len(y)) % 200 == 0)
    chances = calibrate_curve(Curve.of(y[kept], z[kept], np.where(y[kept], 1.0, 200.0)))(z)
    assert chances.mean() == pytest.approx(y.mean(), rel=0.15)
    assert np.abs(np.log(chances / expit(z)))[z > -8].mean() < 0.15


def test_rates_give_the_true_labels_probability():
    z, y = draw(50_000, middle=0)
    observed = flip(y, (0.3, 0.1), random_state=1)
    assert np.abs(calibrate_curve(Curve.of(observed, z), (0.3, 0.1))(z) - expit(z)).mean() < 0.015


@pytest.mark.parametrize("sign", [0, -1])
def test_useless_scores_give_the_base_rate(sign):
    z, y = draw(5000)
    assert calibrate_curve(Curve.of(y, sign * z))(sign * z) == pytest.approx(y.mean(), abs=0.03)


@pytest.mark.parametrize("rows", [2, 40, 5000])
def test_separated_classes_are_confident_but_not_certain(rows):
    y = np.arange(rows) % 2 == 0
    low, high = calibrate_curve(Curve.of(y, y * 1.0))([0, 1])
    assert 0 < low < 2 / rows**0.9 / 2 + 1 / rows
    assert high == pytest.approx(1 - low, abs=0.01)


def test_state_round_trip_and_validation():
    z, y = draw(500)
    calibration = calibrate_curve(Curve.of(y, z))
    state = calibration.to_state()
    assert (Calibration.from_state(state)(z) == calibration(z)).all()
    knots = state["knots"]
    for bad in (None, knots[::-1], knots[:-1], knots * np.nan, knots[:, None], knots.astype(int)):
        with pytest.raises(ValueError, match=r"array|must rise"):
            Calibration.from_state({**state, "knots": bad})
