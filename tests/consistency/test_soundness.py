"""Generated losses: what is proved must survive the search for counterexamples, and dense sampling."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from metricfit._objectives.formula import parse_loss
from metricfit.consistency._check import TASKS, proof, refute
from metricfit.consistency._proofs import ProvedShape
from metricfit.consistency._shapes import SampledShape

NUMBERS = st.sampled_from(["0.1", "0.5", "1", "2", "3"])
LINES = st.builds("({} - {}*t)".format, st.sampled_from(["-1", "0", "0.5", "1", "2"]), NUMBERS)
SHAPES = ["exp{}", "log(1 + exp{})", "max(0, {})", "max(0, {})^2", "max(0, {})^1.5", "{}^2", "abs{}"]
BLOCKS = st.builds(str.format, st.sampled_from(SHAPES), LINES)
JOINS = ["({} + {})", "({} + 0.1*{})", "({} - 0.1*{})", "max({}, {})", "min({}, {})", "({} * {})"]
WRAPS = ["({})^2", "sqrt(1 + ({})^2)", "log(2 + {})", "1/(1 + {})", "exp(0.1*{})"]
LOSSES = st.recursive(
    BLOCKS,
    lambda inner: st.builds(str.format, st.sampled_from(JOINS + WRAPS), inner, inner),
    max_leaves=3,
)
T = np.linspace(-4, 4, 4001)


def test_no_loss_is_both_proved_and_refuted():
    proofs = []

    @settings(max_examples=80)
    @given(LOSSES)
    def examine(text):
        proofs.append(check_proofs(text))

    examine()
    assert 10 <= sum(proofs) <= len(proofs) - 10


def check_proofs(text):
    loss = parse_loss(text)
    shape = ProvedShape(loss)
    forms = [(task, strategy) for task in TASKS for strategy in TASKS[task]]
    proved = [form for form in forms if proof(shape.facts, *form)]
    if proved:
        # The sampled search knows nothing of the proof, so it can contradict it.
        function = parse_loss(loss.value)
        sampled = SampledShape(function)
        for form in proved:
            assert refute(shape, *form) is None
            assert refute(sampled, *form) is None
    check_facts(loss, shape.facts)
    return bool(proved)


def check_facts(loss, facts):
    values, slopes = loss.value_and_derivative(T)
    if facts.defined:
        assert not np.isnan(values).any()
    if facts.generally_calibrated:
        for eta in (0.55, 0.7, 0.95):
            risks = eta * values + (1 - eta) * values[::-1]
            assert not risks[T <= 0].min() < risks[T > 0].min() - 1e-12
    if facts.saturating:
        assert (np.diff((values + values[::-1])[T >= 0]) <= 1e-12).all()
    if not facts.convex or not np.isfinite(slopes).all():
        return
    assert (np.diff(slopes) >= -1e-9 * (1 + np.abs(slopes[1:]))).all()
    left, right = loss.derivative([-1e-15, 1e-15])
    if facts.calibrated is not None:
        assert facts.calibrated == (right < -1e-6 and right - left < 1e-6 * max(1, -right))
    if facts.non_increasing:
        assert (slopes <= 1e-12).all()
    if facts.quadratic:
        np.testing.assert_allclose(np.diff(slopes, 2), 0, atol=1e-9)
