"""The objectives for the top of the list, against worked numbers, enumeration and finite differences."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from metricfit._objectives.top import (
    PRBEP,
    AveragePrecisionAtK,
    Centred,
    FBeta,
    PartialAUC,
    RampPrecisionAtK,
    SmoothBands,
    StructuralPrecisionAtK,
)

Y = np.array([1, 1, 1, 0, 0, 0], bool)
S = np.array([2, 1, -1, 1.5, 0, -2])
CONVEX = [
    Centred(StructuralPrecisionAtK(0.7)),
    PartialAUC(0.3),
    StructuralPrecisionAtK(0.2),
    AveragePrecisionAtK(0.2),
    PRBEP(),
    FBeta(2.0),
]
RAMPS = [RampPrecisionAtK(0.1), RampPrecisionAtK(0.1, 2.5)]
SMOOTH = [SmoothBands(tuple(np.linspace(0, 0.3, 9)), (1 / 8,) * 8, 0.2), SmoothBands((0.1, 0.3), (1.0,), 0.2)]


def sample(seed, n=9, ties=False):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) < rng.integers(2, n - 1))
    scores = rng.normal(size=n) * rng.choice([0.3, 1, 4]) + y
    return (np.round(scores) if ties else scores), y


def labellings(n):
    return np.array(list(product([0, 1], repeat=n)))


def test_worked_numbers():
    value, gradient = StructuralPrecisionAtK(2)(S, Y)
    assert_allclose([2 * value, *2 * gradient], [2.5, 0, -1, -1, 1, 0, 0])
    value, gradient = AveragePrecisionAtK(2)(S, Y)
    assert_allclose([2 * value, *2 * gradient], [2.5, 0, -0.5, -0.5, 1, 0, 0])
    assert PartialAUC(0.5)(S, Y)[0] == pytest.approx(13 / 9)
    assert FBeta(1.0)(S, Y)[0] == pytest.approx(11 / 12)


def test_structural_precision_moves_with_a_shift_and_is_no_bound():
    assert 2 * StructuralPrecisionAtK(2)(S + 10, Y)[0] == pytest.approx(-7.5)
    assert 2 * AveragePrecisionAtK(2)(S + 10, Y)[0] == pytest.approx(2.5)
    negative_first = np.array([3, 3, 3, 4, 0, 0])
    assert StructuralPrecisionAtK(1)(negative_first, Y)[0] == pytest.approx(-4)
    assert AveragePrecisionAtK(1)(negative_first, Y)[0] == pytest.approx(2)


@pytest.mark.parametrize("ties", [False, True])
def test_precision_surrogates_equal_enumeration(ties):
    for seed in range(30):
        s, y = sample(seed, ties=ties)
        P = int(y.sum())
        for k in range(1, len(y)):
            z = labellings(len(y))
            z = z[z.sum(axis=1) == k]
            structural = z @ ~y + (z - y) @ s
            assert StructuralPrecisionAtK(k)(s, y)[0] * k == pytest.approx(structural.max())
            if k <= P:
                average = structural + (P - k) / np.maximum(P - z @ y, 1) * ((1 - z) @ (y * s))
                assert AveragePrecisionAtK(k)(s, y)[0] * k == pytest.approx(average.max())
            if k == P:
                assert PRBEP()(s, y)[0] * k == pytest.approx(structural.max())


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("beta", [0.5, 1.0, 2.0])
def test_fbeta_surrogate_equals_enumeration(beta, ties):
    for seed in range(60):
        s, y = sample(seed, ties=ties)
        s -= seed % 3
        z = labellings(len(y))
        f = (1 + beta**2) * (z @ y) / (beta**2 * y.sum() + z.sum(axis=1))
        assert FBeta(beta)(s, y)[0] == pytest.approx((1 - f + (z - y) @ s / len(y)).max())


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("max_fpr", [0.01, 0.3, 1.0])
def test_partial_auc_surrogate_equals_all_pairs(max_fpr, ties):
    for seed in range(30):
        s, y = sample(seed, 40, ties)
        negatives = -np.sort(-s[~y])
        counted = np.clip(max_fpr * len(negatives) - np.arange(len(negatives)), 0, 1)
        pairs = np.maximum(0, 1 - s[y, None] + negatives) @ counted
        assert PartialAUC(max_fpr)(s, y)[0] == pytest.approx(pairs.mean() / counted.sum())


@pytest.mark.parametrize("objective", CONVEX + RAMPS + SMOOTH, ids=repr)
def test_gradient_equals_finite_differences(objective):
    s, y = sample(1, 30)
    weight = np.random.default_rng(0).uniform(0.2, 3, 30)
    steps = 1e-6 * np.eye(30)
    slopes = [(objective(s + e, y, weight)[0] - objective(s - e, y, weight)[0]) / 2e-6 for e in steps]
    assert_allclose(objective(s, y, weight)[1], slopes, atol=1e-7)


@pytest.mark.parametrize("objective", CONVEX, ids=repr)
def test_gradient_is_a_subgradient_at_ties(objective):
    rng = np.random.default_rng(0)
    for seed in range(40):
        s, y = sample(seed, 20, ties=True)
        weight = rng.uniform(0.2, 3, 20) if seed % 2 else None
        value, gradient = objective(s, y, weight)
        move = rng.normal(size=20) * rng.choice([0.01, 1])
        assert objective(s + move, y, weight)[0] >= value + gradient @ move - 1e-12


@pytest.mark.parametrize("objective", CONVEX + RAMPS + SMOOTH, ids=repr)
def test_whole_weights_repeat_rows_in_any_order(objective):
    rng = np.random.default_rng(2)
    s, y = sample(3, 30, ties=True)
    counts = rng.integers(0, 4, 30)
    rows = rng.permutation(np.repeat(np.arange(30), counts))
    value, gradient = objective(s, y, counts.astype(float))
    repeated_value, repeated_gradient = objective(s[rows], y[rows])
    assert value == pytest.approx(repeated_value)
    assert_allclose(gradient, np.bincount(rows, repeated_gradient, 30), atol=1e-12)


@pytest.mark.parametrize("objective", CONVEX + SMOOTH, ids=repr)
def test_no_positives_give_zero(objective):
    value, gradient = objective(S, np.zeros(6, bool))
    assert value == 0 and not gradient.any()


def test_smooth_forms_tend_to_the_measures():
    s, y = sample(5, 60)
    negatives = -np.sort(-s[~y])
    objective = SmoothBands(tuple(np.linspace(0, 10 / len(negatives), 11)), (0.1,) * 10, 1e-7)
    assert objective(s, y)[0] == pytest.approx((s[y, None] < negatives[:10]).mean())
