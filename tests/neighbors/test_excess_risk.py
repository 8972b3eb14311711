"""The limits that theory gives, on x uniform in (0, 1) with Pr(positive | x) = x."""

import numpy as np
import pytest

from metricfit import RobustKNNClassifier
from metricfit.noise import flip

GRID = (np.arange(500) + 0.5) / 500


def excess_risk(model, rows, rates, seed=0):
    """Each wrong side of one half costs |2x - 1|, so the risk is integrated and not sampled."""
    rng = np.random.default_rng(seed)
    x = rng.random(rows)
    model.fit(x[:, None], flip(rng.random(rows) < x, rates, random_state=seed + 100))
    return np.mean(np.abs(2 * GRID - 1) * (model.predict(GRID[:, None]) != (GRID > 0.5)))


@pytest.mark.parametrize(("rates", "limit"), [((0.3, 0.1), 1 / 36), ((0.2, 0.2), 0)])
def test_plain_neighbours_are_misled_only_by_unequal_rates(rates, limit):
    plain = RobustKNNClassifier(4001, noise_rates=0)
    excess = np.mean([excess_risk(plain, 100_000, rates, seed) for seed in range(6)])
    assert excess == pytest.approx(limit, abs=0.004)


@pytest.mark.parametrize("rates", [(0.3, 0.1), (0.2, 0.2)])
def test_with_the_true_rates_the_excess_vanishes(rates):
    assert excess_risk(RobustKNNClassifier(4001, noise_rates=rates), 100_000, rates) < 0.001


@pytest.mark.parametrize("rates", [(0.3, 0.1), (0.2, 0.2)])
def test_with_the_defaults_the_excess_falls_towards_zero(rates):
    few = np.mean([excess_risk(RobustKNNClassifier(), 500, rates, seed) for seed in range(5)])
    many = np.mean([excess_risk(RobustKNNClassifier(), 80_000, rates, seed) for seed in range(4)])
    assert many < min(few / 2, 0.005)


@pytest.mark.parametrize("k", [1, 3, 9, 51])
@pytest.mark.parametrize("rate", [0, 0.1, 0.25, 0.4])
def test_at_fixed_odd_k_equal_rates_keep_to_the_bound(k, rate):
    excess = excess_risk(RobustKNNClassifier(k, noise_rates=0), 20_000, (rate, rate))
    assert 0 < excess <= 1 / ((1 - 2 * rate) * np.sqrt(np.e * k))
