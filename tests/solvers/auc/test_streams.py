import pickle
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp

from metricfit import InputError, metrics
from metricfit._solvers.auc import auc_stream
from metricfit._solvers.baselines import OAM
from metricfit._solvers.opauc import OPAUC, ConstantColumns
from metricfit._solvers.streams import SampledStream


def opauc_stream(d, rank=None, **settings):
    return auc_stream(d, solver="opauc-sketch" if rank else "opauc", rank=rank, **settings)


def slow_opauc(Z, y, weight, alpha, draws=None):
    """The averaged iterate, with the other class's moments worked out afresh for every row."""
    w, iterates, largest = np.zeros(Z.shape[1]), [], 0.0
    for t, x in enumerate(Z):
        other, own = np.flatnonzero(y[:t] != y[t]), np.flatnonzero(y[: t + 1] == y[t])
        if not len(other):
            continue
        mean = np.average(Z[other], 0, weight[other])
        Y = (Z[other] - mean).T * np.sqrt(weight[other])
        Y = Y if draws is None else Y @ draws[other]
        S, u, importance = Y @ Y.T / weight[other].sum(), x - mean, weight[t] / weight[own].mean()
        largest = max(largest, importance * (u @ u + S.trace()))
        gradient = alpha * w - (1 if y[t] else -1) * u + u * (u @ w) + S @ w
        w = w - importance * gradient / (importance * alpha + largest)
        iterates.append(w)
    return np.average(iterates, 0, np.arange(1, len(iterates) + 1))


def test_opauc_worked_numbers():
    learner, found, one = OPAUC(1, 0.0, 0.1, None, 0), [], np.ones(1)
    for x, label in ((2.0, True), (0.0, False), (4.0, True), (1.0, False)):
        learner.take_steps(np.array([[x]]), np.array([label]), one, np.ones((1, 0)), one, 0.0, 0.1)
        found.append(learner.w[0])
    assert found == pytest.approx([0, 0.2, 0.28, 0.34])


@pytest.mark.parametrize(("columns", "rank"), [(6, None), (17, None), (17, 4), (6, 11)])
def test_opauc_matches_its_slow_twin(gaussian, columns, rank):
    X, y = gaussian(120, columns)
    weight = np.random.default_rng(0).random(120) + 0.1
    learner = OPAUC(columns, 0.05, "auto", rank, seed=3)
    learner.learn(X, y, weight)
    draws = rank and np.random.default_rng([3, 0, 3]).standard_normal((120, rank)) / np.sqrt(rank)
    inverse = learner.scales.inverse_scales()
    np.testing.assert_allclose(
        learner.result().coef, slow_opauc(X * inverse, y, weight, 0.05, draws) * inverse
    )


def test_the_sketch_has_the_scatter_as_its_mean(gaussian):
    X, y = gaussian(200, 3)
    learner = OPAUC(3, 0.1, "auto", 20_000, seed=0)
    learner.learn(X, y, np.ones(200))
    sketch = learner.second[1]
    np.testing.assert_allclose(sketch.T @ sketch / y.sum(), np.cov(X[y].T, bias=True), atol=0.06)


@pytest.mark.parametrize("rank", [None, 50])
@pytest.mark.parametrize("asleep", [20_000, 32_000])
def test_opauc_learns_a_column_that_wakes_late(gaussian, rank, asleep):
    X, y = gaussian(60_000)
    rng = np.random.default_rng(1)
    X[:, 0] = rng.normal(size=len(y)) + 1.5 * y
    X[:asleep, 0] = 0

    def quality(rows):
        stream = opauc_stream(6, rank=rank)
        stream.update(X[rows], y[rows])
        return metrics.auc(y[40_000:], stream.result().scores(X[40_000:]))

    assert quality(np.arange(40_000)) > quality(rng.permutation(40_000)) - 0.005


def test_only_a_column_that_starts_to_separate_the_classes_wakes():
    rng, row = np.random.default_rng(0), np.arange(20_480)
    y, late = rng.random(len(row)) < 0.3, row >= 10_240
    useful, useless = rng.normal(size=len(y)) + y, rng.normal(size=len(y))
    X = np.column_stack([useful, late * useless, row >= 11_000, late & y & (row % 100 == 0), late * useful])
    columns = ConstantColumns(5)
    started = [columns.started_by(X[rows], y[rows]).tolist() for rows in np.split(row, 10)]
    assert started == [[]] * 5 + [[4]] + [[]] * 4


def test_a_diverged_run_is_an_error(gaussian):
    stream = opauc_stream(6, step=10.0)
    stream.update(*gaussian(300))
    with pytest.raises(InputError, match="smaller step"):
        stream.result()


@pytest.mark.parametrize("rank", [None, 4])
def test_a_saved_stream_goes_on_as_if_never_stopped(gaussian, rank):
    X, y = gaussian(5000)
    whole, first = opauc_stream(6, rank=rank), opauc_stream(6, rank=rank)
    whole.update(X, y)
    first.update(X[:2500], y[:2500])
    second = pickle.loads(pickle.dumps(first))
    second.update(X[2500:], y[2500:])
    assert (second.result().coef == whole.result().coef).all()


@pytest.mark.parametrize(("sequential", "expected"), [(True, 0.5), (False, 1.0)])
def test_oam_worked_numbers(sequential, expected):
    learner = OAM(1, sequential=sequential, C=1.0, buffer_size=5, seed=0)
    learner.learn(np.array([[0.0], [2.0]]), np.array([False, True]), np.ones(2))
    assert learner.result().coef == pytest.approx([expected])


@pytest.mark.parametrize("sequential", [True, False])
def test_oam_matches_its_slow_twin(gaussian, sequential):
    X, y = gaussian(150)
    learner = OAM(6, sequential=sequential, C=0.01, buffer_size=10, seed=3)
    learner.learn(X, y, np.ones(150))
    w, buffers, seen = np.zeros(6), ([], []), [0, 0]
    for x, c, draw in zip(
        X * learner.scales.inverse_scales(), y.astype(int), np.random.default_rng([3, 0, 3]).random(150)
    ):
        seen[c] += 1
        if seen[c] <= 10:
            buffers[c].append(x)
        elif draw * seen[c] < 10:
            buffers[c][int(draw * seen[c])] = x
        half, old = 0.01 * max(1, seen[1 - c] / 10) / 2, w
        for z in ((2 * c - 1) * (x - other) for other in buffers[1 - c]):
            w = w + z * (min(half, max(0, 1 - w @ z) / (z @ z)) if sequential else half * (old @ z <= 1))
    np.testing.assert_allclose(learner.w, w)


@pytest.mark.parametrize("columns", [1, 2000])
def test_the_sample_is_uniform_and_ignores_chunking(columns):
    X = sp.csr_matrix((np.arange(30_000.0), np.zeros(30_000, int), np.arange(30_001)), (30_000, columns))
    y, samples = np.arange(30_000) % 100 == 0, []
    for size in (30_000, 7001):
        stream = SampledStream(Mock(), columns, seed=0)
        for start in range(0, 30_000, size):
            stream.update(X[start : start + size], y[start : start + size])
        rows, labels, weight = stream.sample()
        samples.append(rows @ np.ones(columns))
    assert (samples[0] == samples[1]).all()
    assert (labels == (samples[0] % 100 == 0)).all()
    assert np.bincount(labels, weight) == pytest.approx([29_700, 300])
    assert samples[0][~labels].mean() == pytest.approx(15_000, rel=0.06)
