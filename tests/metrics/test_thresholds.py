"""Threshold rules, on the rows that set them and on fresh ones."""

import numpy as np
import pytest
from scipy.stats import norm

from metricfit import InputError
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import parse_measure
from metricfit.metrics._thresholds import choose_threshold, default_rule, parse_rule, threshold_findings

RULES = [
    "top=0.02",
    "top=50",
    "fpr=0.01",
    "precision=0.6",
    "recall=0.8",
    "cost=1:20",
    "f2",
    "accuracy",
    "prbep",
]


def draw(seed, rows=2000, share=0.05, gap=2.0):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < share
    return y, rng.normal(size=rows) + gap * y


def flagged(rule, y, s):
    return s > choose_threshold(parse_rule(rule), Curve.of(y, s))


def test_limits_hold_on_the_rows_that_set_them():
    for seed in range(20):
        y, s = draw(seed)
        assert flagged("top=2%", y, s).sum() == 40
        assert flagged("top=50", y, s).sum() == 50
        assert flagged("prbep", y, s).sum() == y.sum()
        assert flagged("fpr=1%", y, s)[~y].sum() == (~y).sum() // 100
        assert y[flagged("precision=0.6", y, s)].mean() >= 0.6
        assert 0.8 <= flagged("recall=0.8", y, s)[y].mean() < 0.8 + 1 / y.sum()


def test_optimising_rules_equal_brute_force():
    y, s = draw(0, rows=400, share=0.2)
    s = s.round(1)
    gains = {
        "cost=1:20": lambda f: -(f & ~y).sum() - 20 * (~f & y).sum(),
        "f2": lambda f: 5 * (f & y).sum() / (4 * y.sum() + f.sum()),
        "accuracy": lambda f: (f == y).sum(),
    }
    for rule, gain in gains.items():
        assert gain(flagged(rule, y, s)) == max(gain(s >= t) for t in s)


@pytest.mark.parametrize("rows", [500, 2000])
def test_rules_are_met_on_average_on_fresh_rows(rows):
    curves = [Curve.of(*draw(seed, rows, 0.1)) for seed in range(300)]

    def fresh(rule):
        thresholds = np.array([choose_threshold(parse_rule(rule), curve) for curve in curves])
        return 0.1 * norm.sf(thresholds - 2), 0.9 * norm.sf(thresholds)

    assert fresh("fpr=1%")[1].mean() / 0.9 == pytest.approx(0.01, rel=0.1)
    assert sum(fresh("top=2%")).mean() == pytest.approx(0.02, rel=0.1)
    assert fresh("recall=0.8")[0].mean() / 0.1 == pytest.approx(0.8, rel=0.02)
    tp, fp = fresh("precision=0.7")
    assert (tp / (tp + fp)).mean() == pytest.approx(0.7, rel=0.03)


def test_the_default_is_useful_with_very_rare_positives():
    y, s = draw(1, rows=100_000, share=0.0005, gap=4)
    threshold = choose_threshold(default_rule(parse_measure("auc")), Curve.of(y, s))
    tp, fp = 0.0005 * norm.sf(threshold - 4), norm.sf(threshold)
    assert 2 * tp / (0.0005 + tp + fp) > 0.6


@pytest.mark.parametrize("rule", RULES)
def test_increasing_transforms_flag_the_same_rows(rule):
    y, s = draw(2)
    squeezed = np.where(s == s.max(), 0.9, 1e-6 * np.exp(s))
    assert (flagged(rule, y, s) == flagged(rule, y, squeezed)).all()
    assert parse_rule(rule).text == rule
    for equal in (0.0, -1e308, 1e308):
        assert np.isfinite(choose_threshold(parse_rule(rule), Curve.of(y, np.full(len(y), equal))))


def test_rules_that_cannot_be_met_say_so():
    y, s = draw(3, gap=0.2)
    y[s.argmax()] = False
    for rule, scores, words in [
        ("precision=0.99", s, "No threshold reaches"),
        ("fpr=0.0001", s, "flags no row"),
        ("top=0.0001", s, "at least 10,000 rows"),
        ("top=2%", np.sign(s), "same score"),
    ]:
        (finding,) = threshold_findings(parse_rule(rule), Curve.of(y, scores))
        assert words in finding.message


@pytest.mark.parametrize(
    "text", ["", "top", "top=0", "top=200%", "fpr=2", "recall=0", "cost=1", "cost=0:1", "auc"]
)
def test_bad_rules(text):
    with pytest.raises(InputError):
        parse_rule(text)


def test_each_measure_implies_a_rule():
    implied = {
        "ap": "f1",
        "pauc@5%": "fpr=0.05",
        "prec@500": "top=500",
        "recall@precision=0.9": "precision=0.9",
    }
    assert {name: default_rule(parse_measure(name)).text for name in implied} == implied
