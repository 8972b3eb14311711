"""Which cells are one value: in a category, in a column of keys, and under --group."""

import string

import numpy as np
import pytest

import metricfit
from tests.io.tables import read
from tests.tables import linear

DIGITS = string.digits + string.ascii_uppercase + string.ascii_lowercase


def scores_of(name, values, asked):
    """The scores of some cells, by a model in which every second of the values is risky."""
    rng = np.random.default_rng(0)
    at = rng.integers(len(values), size=40 * len(values) + 600)
    model = linear({name: np.array(values)[at], "y": (at % 2) ^ (rng.random(len(at)) < 0.15)})
    scores = model.decision_function({name: asked})
    assert [model.score_one({name: cell}).score for cell in asked] == pytest.approx(scores, abs=1e-6)
    return scores.tolist()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("branch", ["aB3x", "Ab3x", "aB3X", "ab3X"]),
        (
            "branch",
            [f"001Xy0004Qr{a}{case(b)}" for a in "01" for b in "abcdef" for case in (str.lower, str.upper)],
        ),
        ("branch", ["aB", "Ab", *(a + b for a in "cC" for b in "deDEfgFG01")]),
        ("shop_id", ["k1", "K1", "k2", "K2"]),
    ],
)
def test_keys_that_differ_in_case_stay_apart(name, values):
    low, high, padded = scores_of(name, values, [values[0], values[1], f" {values[1]} "])
    assert low < high == padded


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("system", ["iOS", "macOS", "IOS", "MACOS", "android", "tvOS"]),
        ("paid_yes_no", ["yes", "no", "YES", "No"]),
        ("method", ["PayPal", "CreditCard", "paypal", "cREDITcARD"]),
    ],
)
def test_words_that_differ_in_case_are_one(name, values):
    first, second, *others = scores_of(name, values, values[:4])
    assert first < second and others == [first, second]


@pytest.mark.expects("unseen-category")
def test_a_new_key_is_not_taken_for_a_known_one_unless_it_only_lost_its_zeros():
    scores = scores_of("shop_id", ["k1", "k2", "001", "002"], ["K2", "never", "k2", "2", "002"])
    assert scores[0] == scores[1] < scores[2] and scores[3] == scores[4] > scores[1]


def test_groups_are_compared_exactly():
    apart = ["a1", "A1", "1.10", "1.1", "12e4", "120000", "007", "7"]
    cells = [*apart, " a1 ", "7.0", "", "NULL"]
    groups = read({"g": cells, "x": range(12), "y": [0, 1] * 6}, group="g").group.tolist()
    assert len(set(groups[:8])) == 8 and groups[8:] == [groups[0], groups[7], 0, 0]


def test_keys_that_count_in_base_62_and_never_repeat_are_left_out():
    keys = [f"001Xy0004Qr{a}{b}" for a in DIGITS[:6] for b in DIGITS]
    x = np.random.default_rng(0).normal(size=len(keys))
    model = metricfit.fit(
        {"ref": keys, "x": x, "y": x + np.sin(np.arange(len(x))) > 0}, target="y", model="linear"
    )
    assert model.info()["reading"][0]["kind"] == "left out"
