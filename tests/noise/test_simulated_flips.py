"""Short runs of the benchmark of corrected measures."""

import pytest

from benchmarks.corrected import at_random, hard_ones_missed, simulate, with_checked_rows


@pytest.mark.parametrize("rates", [(0.1, 0.2), (0.3, 0)])
def test_true_rates_remove_most_of_the_bias_and_intervals_cover(rates):
    for outcome in simulate(at_random(rates), rates, count=5000, share=0.2, gap=2, repeats=40):
        assert abs(outcome.corrected_bias) < abs(outcome.observed_bias) / 5
        assert outcome.coverage >= 0.9


def test_estimated_rates_still_cover_on_clean_overlapping_classes():
    for outcome in simulate(at_random((0, 0)), "auto", count=5000, share=0.2, gap=1, repeats=30, redraw=True):
        assert outcome.corrected_bias > 0
        assert outcome.coverage >= 0.9


def test_checked_rows_warn_of_dependent_flips_and_seldom_otherwise():
    _, checked, warned = with_checked_rows(hard_ones_missed, 2, repeats=20)
    assert (checked, warned) == pytest.approx((0.3, 1), abs=0.05)
    _, checked, warned = with_checked_rows(at_random((0.3, 0)), 2, repeats=20)
    assert (checked, warned) == pytest.approx((0.3, 0), abs=0.05)
