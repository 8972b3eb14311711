"""Choosing settings and shares from held-out scores."""

import numpy as np
import pytest

import metricfit
from metricfit._fit.blending import Choice, Criterion, HeldOutScores
from metricfit.metrics._measure import AUC
from tests.tables import auc_on, gaussian, linear


def held_out(rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.3
    return Criterion(AUC, y, None), lambda gap: rng.normal(size=rows) + gap * y


def test_shares_follow_what_each_candidate_adds():
    criterion, scores = held_out()
    strong, weak, noise = scores(2.0), scores(1.0), scores(0.0)
    choice = HeldOutScores([s[None] for s in (strong, weak, noise)], np.ones(3)).choose(
        criterion, np.arange(4000)
    )
    # For independent normal scores, the log-odds weigh each by its gap, here in units of its own spread.
    best = np.array([2.0 * strong.std(), 1.0 * weak.std(), 0])
    assert choice.shares == pytest.approx(best / best.sum(), abs=0.05)


@pytest.mark.parametrize(
    ("early_gap", "splits", "setting"), [(2.0, 30_000, 0), (1.5, 30_000, 2), (2.0, 3000, 2)]
)
def test_a_large_blend_gives_way_to_a_much_smaller_one_that_is_as_good(early_gap, splits, setting):
    criterion, scores = held_out()
    noise = scores(0.0)
    trees = np.array([noise + gap * criterion.y for gap in (early_gap, 1.9, 2.0)])
    each = HeldOutScores([scores(1.0)[None], trees], np.ones(2))
    sizes = [(), [splits // 3, 2 * splits // 3, splits]]
    found = each.smaller(Choice([0, 2], np.array([0.3, 0.7])), sizes, criterion, np.arange(4000))
    assert (found.settings, found.shares.tolist()) == ([0, setting], [0.3, 0.7])


def test_one_lucky_setting_does_not_beat_a_good_neighbourhood():
    criterion, scores = held_out()
    settings = np.array([scores(gap) for gap in (0.2, 1.6, 0.2, 1.3, 1.45, 1.3, 0.2)])
    assert HeldOutScores([settings], np.ones(1)).choose(criterion, np.arange(4000)).settings == [4]


def test_cross_fitting_takes_the_luck_out_of_a_choice_among_many():
    flattered, honest = [], []
    for seed in range(20):
        criterion, scores = held_out(300, seed)
        rivals = HeldOutScores([scores(0.0)[None] for _ in range(12)], np.ones(12))
        rows = np.arange(300)
        chosen = rivals.blended(rivals.choose(criterion, rows))
        flattered.append(criterion.value(chosen))
        honest.append(criterion.value(rivals.cross_fitted_scores(criterion, rows, rows % 5, chosen)))
    assert np.mean(flattered) > 0.53 and np.mean(honest) == pytest.approx(0.5, abs=0.02)


def test_a_lead_is_in_standard_errors_of_the_paired_difference():
    leads = []
    for seed in range(60):
        criterion, scores = held_out(500, seed)
        leads.append(criterion.paired_z(scores(1.0), scores(1.0)))
    assert np.std(leads) == pytest.approx(1, abs=0.3)


def test_auto_loses_little_where_the_simplest_model_is_best():
    model = metricfit.fit(gaussian(1000), target="y")
    assert auc_on(model, gaussian(5000, 1)) > auc_on(linear(gaussian(1000)), gaussian(5000, 1)) - 0.01


@pytest.mark.expects("leak")
def test_hopeless_candidates_are_dropped_after_one_fold():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    model = metricfit.fit({"a": X[:, 0], "b": X[:, 1], "y": X.prod(axis=1) > 0}, target="y")
    assert [c["dropped"] for c in model.summary["candidates"][:2]] == [True, True]
    (rows,) = {c["rows"] for c in model.summary["candidates"]}
    assert rows == pytest.approx(600, rel=0.1) and "auc, first split" in model._repr_html_()
