import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metricfit import InputError
from metricfit._objectives.formula import parse_loss
from metricfit._objectives.pairwise import pairwise_objective

LOSSES = [
    ("square", 3, lambda t: (1 - t) ** 2),
    ("exponential", 3, lambda t: np.exp(-t)),
    ("logistic", 3, lambda t: np.log1p(np.exp(-t))),
    ("hinge", 3, lambda t: np.maximum(1 - t, 0)),
    ("squared_hinge", 3, lambda t: np.maximum(1 - t, 0) ** 2),
    ("q-norm", 3, lambda t: np.maximum(1 - t, 0) ** 3),
    ("q-norm", 2.5, lambda t: np.maximum(1 - t, 0) ** 2.5),
]


def every_pair(phi, scores, y, weight):
    pairs = np.outer(weight[y], weight[~y])
    return (pairs * phi(scores[y][:, None] - scores[~y])).sum() / pairs.sum()


def draw(rows, spread=1.0):
    rng = np.random.default_rng(0)
    return rng.normal(size=rows) * spread, rng.random(rows) < 0.4, rng.integers(0, 4, rows).astype(float)


@pytest.mark.parametrize(
    ("loss", "q", "expected"),
    [
        ("square", 3, 0.875),
        ("exponential", 3, 0.689617),
        ("logistic", 3, 0.472086),
        *(("q-norm", q, value) for q, value in ((1, 0.5), (2, 0.625), (3, 0.875))),
    ],
)
def test_worked_numbers(loss, q, expected):
    value, _ = pairwise_objective(loss, q=q)(np.array([2, 0.5, 1, 0]), np.array([True, True, False, False]))
    assert value == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("loss", "q", "phi"), LOSSES)
@given(st.lists(st.tuples(st.integers(-4, 4), st.booleans(), st.integers(0, 3)), max_size=12))
def test_value_with_ties_weights_and_an_offset(loss, q, phi, rows):
    scores, y, weight = map(np.array, zip((0, True, 1), (1, False, 1), *rows))
    value, _ = pairwise_objective(loss, q=q)(scores / 2 + 1e6, y, weight)
    assert value == pytest.approx(every_pair(phi, scores / 2, y, weight), rel=1e-7, abs=1e-8)


@pytest.mark.parametrize(("loss", "q", "phi"), LOSSES)
def test_derivatives_match_finite_differences(loss, q, phi):
    scores, y, weight = draw(30)
    objective, step = pairwise_objective(loss, q=q), 1e-4
    up, down = (
        np.array([every_pair(phi, scores + s * e, y, weight) for e in np.eye(30)]) for s in (step, -step)
    )
    value, gradient = objective(scores, y, weight)
    np.testing.assert_allclose(gradient, (up - down) / (2 * step), atol=1e-6)
    assert hasattr(objective, "hessian_diagonal") == (loss != "hinge")
    if loss != "hinge":
        second = (up + down - 2 * value) / step**2
        np.testing.assert_allclose(objective.hessian_diagonal(scores, y, weight), second, atol=1e-4)


@pytest.mark.parametrize("spread", [1, 20])
@pytest.mark.parametrize("loss", ["logistic", parse_loss("log(1 + exp(-t))")])
def test_the_grid_is_close_to_every_pair(loss, spread):
    scores, y, weight = draw(1500, spread)
    value, gradient = pairwise_objective(loss)(scores, y, weight)
    assert value == pytest.approx(every_pair(LOSSES[2][2], scores, y, weight), abs=1e-5)
    slopes = -np.outer(weight[y], weight[~y]) / (1 + np.exp(scores[y][:, None] - scores[~y]))
    slopes /= weight[y].sum() * weight[~y].sum()
    np.testing.assert_allclose(gradient[y], slopes.sum(axis=1), atol=1e-7)
    np.testing.assert_allclose(gradient[~y], -slopes.sum(axis=0), atol=1e-7)


def test_one_class_has_no_pairs():
    value, gradient = pairwise_objective("hinge")(np.arange(3.0), np.ones(3, bool))
    assert value == 0
    assert not gradient.any()


def test_bad_settings_name_the_valid_ones():
    with pytest.raises(InputError, match="squared_hinge"):
        pairwise_objective("cubic")
    with pytest.raises(InputError, match="from 1 to 10"):
        pairwise_objective("q-norm", q=0.5)
