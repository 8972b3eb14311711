"""Coverage and width of the intervals, by seeded simulation."""

import numpy as np
import pytest
from scipy.stats import binomtest

from benchmarks.intervals import CASES, NAMES, coverage, draw
from metricfit.metrics._curve import Curve, Outcomes
from metricfit.metrics._intervals import delong, design_effects, estimate
from metricfit.metrics._measure import AUC, parse_measure


def test_delong_variance_equals_the_pairwise_definition():
    rng = np.random.default_rng(0)
    y = rng.random(200) < 0.3
    s = (rng.normal(size=200) + y).round(1)
    wins = (s[y, None] > s[~y]) + (s[y, None] == s[~y]) / 2
    expected = wins.mean(1).var(ddof=1) / y.sum() + wins.mean(0).var(ddof=1) / (~y).sum()
    assert delong(Curve.of(y, s), wins.mean())[0] == pytest.approx(expected)


@pytest.mark.parametrize(("rows", "share", "gap"), [(2000, 0.05, 0), (2000, 0.05, 2), (20_000, 0.1, 3)])
def test_auc_interval_is_about_as_wide_as_delongs(rows, share, gap):
    curve = draw(np.random.default_rng(1), rows, share, gap)
    result = estimate(AUC, curve)
    assert 0.9 < (result.high - result.low) / (3.92 * delong(curve, result.value)[0] ** 0.5) < 1.2


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("2,000")])
def test_coverage_with_few_positives_near_one_and_with_sampling_weights(case):
    found = coverage(case, repeats=40)
    assert min(found[name] for name in NAMES) >= 0.875


def test_a_perfect_ranking_of_few_rows_is_not_certain():
    curve = Curve.of(np.arange(200) < 5, -np.arange(200.0))
    for measure in map(parse_measure, NAMES):
        result = estimate(measure, curve, -4.5)
        best = 20 if measure.kind == "lift" else 1  # All 5 positives are among the top 10 rows.
        assert result.low < 0.9 * best
        assert result.value == pytest.approx(best) == result.high


@pytest.mark.parametrize("name", ["auc", "pauc@0.1", "f1"])
def test_widen_multiplies_the_width_and_weights_have_no_scale(name):
    rng = np.random.default_rng(3)
    y = rng.random(20_000) < 0.3
    s, measure = rng.normal(size=len(y)) + y, parse_measure(name)
    plain, wide = (estimate(measure, Curve.of(y, s), widen=widen) for widen in (1, 2))
    assert (wide.high - wide.low) / (plain.high - plain.low) == pytest.approx(2, rel=0.15)
    scaled = estimate(measure, Curve.of(y, s, np.full(len(y), 1024.0)))
    assert scaled.as_dict() == pytest.approx(plain.as_dict())


def test_threshold_figures_are_close_to_exact_binomial_intervals():
    rng = np.random.default_rng(4)
    y = rng.random(3000) < 0.2
    s = rng.normal(size=len(y)) + 1.5 * y
    for name, events in {
        "flagged": s > 1,
        "precision": y[s > 1],
        "recall": s[y] > 1,
        "fpr": s[~y] > 1,
    }.items():
        low, high = binomtest(int(events.sum()), len(events)).proportion_ci()
        figure = estimate(name, Curve.of(y, s), 1.0)
        assert figure.value == pytest.approx(events.mean())
        assert (figure.low, figure.high) == pytest.approx((low, high), abs=(high - low) / 8)


def test_design_effect_of_copied_rows_is_the_root_of_the_copies():
    rng = np.random.default_rng(5)
    y = rng.random(2000) < 0.3
    s, groups = rng.normal(size=len(y)) + y, np.arange(len(y))
    measures = {name: parse_measure(name) for name in ("auc", "ap", "prec@10%", "f1")}
    for copies in (1, 9):
        effects = design_effects(
            measures, Outcomes(y.repeat(copies), s.repeat(copies), None, groups.repeat(copies)), 1.0, 0
        )
        assert list(effects.values()) == pytest.approx([copies**0.5] * 8, rel=0.2)


def test_each_figure_has_its_own_design_effect():
    """Groups that differ only in their share of positives leave recall as it is, and unsettle precision."""
    rng = np.random.default_rng(6)
    groups = np.arange(30_000) % 300
    y = rng.random(len(groups)) < rng.beta(1, 3, 300)[groups]
    s = rng.normal(size=len(y)) + y
    effects = design_effects({}, Outcomes(y, s, None, groups), 0.5, 0)
    hits, flagged = np.bincount(groups, y & (s > 0.5)), np.bincount(groups, s > 0.5)
    precision = hits.sum() / flagged.sum()
    by_formula = np.linalg.norm(hits - precision * flagged) / np.sqrt(
        flagged.sum() * precision * (1 - precision)
    )
    assert effects["recall"] < 1.2 and effects["precision"] == pytest.approx(by_formula, rel=0.15)
