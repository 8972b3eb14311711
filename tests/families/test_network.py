import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import roc_auc_score

import metricfit
from metricfit._features.rows import Rows
from metricfit._learners import network
from metricfit._learners.network import NetworkPlan, NetworkScorer, backward, forward, train_network
from metricfit._model.file import ModelFile
from tests.tables import auc_on, gaussian, mixed

PLAN = NetworkPlan((16, 16), 64, (50, 200), decay=0.0, noise=0.0)


def log_loss(y):
    return lambda scores, drawn, weight, step: weight * (1 / (1 + np.exp(-scores)) - y[drawn])


def fit(data, **options):
    return metricfit.fit(data, **{"target": "y", "model": "network", **options})


@pytest.fixture(scope="module")
def model():
    return fit(mixed(1200))


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("network") / "m.mfit"
    model.save(path)
    return path


@pytest.fixture
def brief(monkeypatch):
    plan = network.network_plan
    monkeypatch.setattr(network, "network_plan", lambda *shape: replace(plan(*shape), checkpoints=(16, 40)))


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    layers = [rng.normal(size=shape) for shape in ((4, 5), (6, 4), (5, 1))]
    X, in_scores, trace = rng.normal(size=(7, 3)), rng.normal(size=7), []
    forward(layers, X, trace)
    for layer, gradient in zip(layers, backward(layers, X, trace, in_scores)):
        for at in np.ndindex(layer.shape):
            before = in_scores @ forward(layers, X)
            layer[at] += 1e-7
            assert (in_scores @ forward(layers, X) - before) / 1e-7 == pytest.approx(gradient[at], abs=1e-4)
            layer[at] -= 1e-7


def test_it_learns_xor_and_a_shorter_run_repeats_the_start():
    X = np.random.default_rng(0).standard_normal((1000, 2), np.float32)
    y = X[:, 0] * X[:, 1] > 0
    early, late = train_network(X[:600], y[:600], None, log_loss(y), PLAN, 0)
    assert roc_auc_score(y[600:], forward(late, X[600:])) > 0.99
    (again,) = train_network(X[:600], y[:600], None, log_loss(y), replace(PLAN, checkpoints=(50,)), 0)
    assert all(a.dtype == np.float32 and np.array_equal(a, b) for a, b in zip(early, again))


def test_row_weights_set_the_odds(monkeypatch):
    monkeypatch.setattr("metricfit._learners.network._DROPOUT", 0.0)  # It moves the odds a little.
    X, y = np.float32([[-1], [-1], [1], [1]]), np.array([True, False, True, False])
    *_, layers = train_network(X, y, np.array([1.0, 30, 2, 10]), log_loss(y), PLAN, 0)
    np.testing.assert_allclose(forward(layers, X[1:3]), np.log([1 / 30, 2 / 10]), atol=0.1)


def test_it_learns_from_gaps_categories_and_products(model):
    assert auc_on(model, mixed(3000, 1)) > 0.82


def test_a_fresh_process_loads_it_and_scores_as_before(model, saved, tmp_path):
    mixed(50, 1).to_parquet(tmp_path / "new.parquet")
    command = ["predict", saved, tmp_path / "new.parquet", "-o", tmp_path / "p.parquet"]
    subprocess.run([sys.executable, "-m", "metricfit", *command], check=True, capture_output=True)
    scores = pd.read_parquet(tmp_path / "p.parquet")["score"]
    np.testing.assert_array_equal(scores, model.decision_function(mixed(50, 1)))


def test_a_score_is_finite_and_the_same_in_any_batch(saved):
    predictor, rng = ModelFile.read(saved).predictor, np.random.default_rng(0)
    numbers = rng.standard_normal((700, len(predictor.encoding.centre)), np.float32)
    numbers[:4] = np.float32([3e38, -3e38, np.inf, np.nan])[:, None]
    rows = Rows(numbers, rng.integers(9, size=(700, len(predictor.encoding.code_sources)), dtype=np.int32))
    scores = predictor.blend.score(rows)
    assert np.isfinite(scores).all() and not len(predictor.blend.score(rows[:0]))
    for size in (1, 7, 333):
        parts = [predictor.blend.score(block) for block in rows.blocks(size)]
        np.testing.assert_allclose(np.concatenate(parts), scores, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("layers", lambda layers: []),
        ("layers", lambda layers: layers[1:]),
        ("layers", lambda layers: layers[:-1]),
        ("layers", lambda layers: [layers[0], *[layers[1]] * 8, layers[2]]),
        ("layers", lambda layers: [layer.astype(float) for layer in layers]),
        ("layers", lambda layers: [layer * np.float32(1e20) for layer in layers]),
        ("gain", lambda gain: gain[1:]),
        ("centre", lambda centre: centre * np.nan),
        ("factor", lambda factor: np.inf),
        ("shift", str),
    ],
)
def test_damaged_state_is_refused(saved, key, damage):
    predictor = ModelFile.read(saved).predictor
    state = predictor.blend.parts[0].to_state()
    with pytest.raises(ValueError):
        NetworkScorer.from_state(state | {key: damage(state[key])}, predictor.encoding)


def test_the_seed_and_not_the_thread_count_sets_the_model(brief):
    frame = gaussian(2000, share=0.45, columns=3)
    one, two, other = (
        fit(frame, **options).decision_function(frame)
        for options in ({"threads": 1}, {"threads": 2}, {"seed": 1})
    )
    assert np.array_equal(one, two) and not np.array_equal(one, other)


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize("metric", ["pauc@0.02", "f1"])
def test_one_positive_in_a_hundred(brief, metric):
    rare = {"share": 0.01, "gap": 1.5}
    assert auc_on(fit(gaussian(1900, **rare), metric=metric), gaussian(3000, 1, **rare)) > 0.95


@pytest.mark.expects("few-rows")
def test_a_tiny_table_ignores_a_column_that_was_constant(brief):
    frame = gaussian(14, share=0.5).assign(same=1.0)
    model = fit(frame)
    np.testing.assert_array_equal(
        model.decision_function(frame.assign(same=9.0)), model.decision_function(frame)
    )


def test_no_columns():
    X, y = np.empty((20, 0), np.float32), np.arange(20) < 5
    *_, layers = train_network(X, y, None, log_loss(y), PLAN, 0)
    np.testing.assert_allclose(forward(layers, X), np.log(5 / 15), atol=0.05)


@pytest.mark.expects("alert-rate")
def test_wide_sparse_rows_of_any_size(brief):
    rng = np.random.default_rng(0)
    y = rng.random(900) < 0.3
    signal = sp.csr_matrix(rng.random((900, 10)) < np.where(y, 0.4, 0.1)[:, None])
    X = sp.hstack([sp.random(900, 50_000, 2e-6, random_state=rng), signal * 1e6], format="csr")
    fitted = metricfit.MetricClassifier(model="network").fit(X[:600], y[:600])
    assert roc_auc_score(y[600:], fitted.decision_function(X[600:])) > 0.8
    assert np.isfinite(fitted.decision_function(X * 1e30)).all()


def test_joined_networks_score_as_their_mean():
    rng = np.random.default_rng(0)
    members = [[rng.normal(size=shape) for shape in ((6, 4), (5, 3), (4, 1))] for _ in range(3)]
    X = rng.normal(size=(20, 5))
    np.testing.assert_allclose(
        forward(network.joined(members), X), np.mean([forward(layers, X) for layers in members], axis=0)
    )
