import math
import pickle

import numpy as np
import pytest

from metricfit import InputError
from metricfit._objectives.formula import NAMED_LOSSES, parse_loss

T = np.linspace(-3.03, 2.97, 31)


@pytest.mark.parametrize(
    ("text", "twin"),
    [
        ("-t^2", lambda t: -(t**2)),
        ("2^-t", lambda t: 2**-t),
        ("2^3^t", lambda t: 2 ** (3**t)),
        ("1 - t - 2 / 4 / (t*t + 1)", lambda t: 1 - t - 0.5 / (t * t + 1)),
        ("min(1, max(0, 1 - t, -2*t), 5)", lambda t: min(1, max(0, 1 - t, -2 * t))),
        ("sqrt(abs(t)) + ln(e**t + 1.5e-1)", lambda t: abs(t) ** 0.5 + math.log(math.exp(t) + 0.15)),
        ("(1 − t)^3 × .5", lambda t: (1 - t) ** 3 / 2),
        ("(t^2 + 1)^t", lambda t: (t * t + 1) ** t),
        ("Squared-Hinge", lambda t: max(0, 1 - t) ** 2),
        ("q-norm hinge", lambda t: max(0, 1 - t) ** 3),
        ("7", lambda t: 7),
    ],
)
def test_values_and_slopes_match_python(text, twin):
    loss, function = parse_loss(text), parse_loss(twin)
    np.testing.assert_allclose(loss.value(T), [twin(t) for t in T], rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(function.value(T.reshape(-1, 1))[:, 0], loss.value(T), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(loss.derivative(T), function.derivative(T), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("text", ["logistic", "log(1 + exp(t)) - t", "-log(1 / (1 + exp(-t)))"])
def test_overflow_along_the_way_does_not_reach_the_result(text):
    value, slope = parse_loss(text).value_and_derivative([-5000.0, 5000.0])
    np.testing.assert_allclose(value, [5000, 0], atol=1e-9)
    np.testing.assert_allclose(slope, [-1, 0], atol=1e-9)


def test_a_hole_is_nan_and_a_flat_root_has_slope_zero():
    assert np.isnan(parse_loss("max(0, log(t))").value(-1.0))
    assert parse_loss("sqrt(max(0, 1 - t))").derivative(2.0) == 0


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("max(0, 1 - x)", 12, "margin as t"),
        ("max(0, 1 - t", 13, "the end"),
        ("2t", 2, "operator"),
        ("exp(t, 1)", 6, "one argument"),
        ("max(t)", 6, '","'),
        ("t)", 2, "closes nothing"),
        ("hnge", 1, '"hinge"'),
        ("", 1, "the end"),
        ("t.real", 2, "operator"),
        ("t + \x1b[31m", 5, "x1b"),
        ("t * 1e999999999", 5, "limit"),
        ("(" * 200 + "t" + ")" * 200, 51, "limit is 50"),
        ("-" * 900 + "t", 51, "limit is 50"),
    ],
)
def test_errors_point_at_the_place(text, place, words):
    with pytest.raises(InputError, match=f"character {place}:") as caught:
        parse_loss(text)
    cause, shown, caret = str(caught.value).split("\n")
    assert words in cause
    assert shown.isprintable()
    assert shown[len(caret) - 1 : len(caret)] == text[place - 1 : place].replace("\x1b", " ")


def test_text_is_never_run(tmp_path):
    with pytest.raises(InputError, match="not a known name"):
        parse_loss(f"open('{tmp_path}/made', 'w')")
    assert not list(tmp_path.iterdir())


def test_other_refusals():
    with pytest.raises(InputError, match="limit is 1,000"):
        parse_loss("t+" * 500_000 + "t")
    with pytest.raises(InputError, match="hinge"):
        parse_loss(None)
    with pytest.raises(InputError, match="one real number"):
        parse_loss(lambda y, score: score).value(T)


def test_named_losses_survive_pickling():
    for name in NAMED_LOSSES:
        assert pickle.loads(pickle.dumps(parse_loss(name))) == parse_loss(name.upper())
