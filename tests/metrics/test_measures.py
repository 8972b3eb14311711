"""The measures against worked numbers, brute force and scikit-learn."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from sklearn import metrics as sk
from sklearn.metrics import roc_auc_score

from metricfit import InputError, metrics
from metricfit.metrics._curve import Curve
from metricfit.metrics._kernels import auc_and_average_precision, roc_area
from metricfit.metrics._measure import Measure, parse_measure
from metricfit.metrics._thresholds import choose_threshold, parse_rule

Y, S = [1, 0, 1, 1, 0, 0], [4, 3, 3, 2, 1, 0]
MEASURES = [
    (metrics.auc, {}),
    (metrics.average_precision, {}),
    (metrics.partial_auc, {"max_fpr": 0.3}),
    (metrics.recall_at_fpr, {"max_fpr": 0.25}),
    (metrics.recall_at_precision, {"min_precision": 0.6}),
    (metrics.precision_at_k, {"k": 2}),
    (metrics.precision_at_k, {"k": 0.3}),
    (metrics.prbep, {}),
    (metrics.fbeta, {"beta": 2, "threshold": 1}),
    (metrics.accuracy, {"threshold": 1}),
]


@st.composite
def tied_rows(draw):
    cells = st.tuples(st.booleans(), st.integers(-3, 4), st.integers(0, 3))
    y, scores, weight = map(np.array, zip(*draw(st.lists(cells, min_size=2, max_size=30))))
    assume(weight[y].any() and weight[~y].any())
    return y, scores.astype(float), weight


def test_worked_numbers():
    assert metrics.auc(Y, S) == pytest.approx(5 / 6)
    assert metrics.partial_auc(Y, S, max_fpr=0.5) == pytest.approx(2 / 3)
    assert metrics.partial_auc(Y, S, max_fpr=0.5, mcclish=True) == pytest.approx(7 / 9)
    assert metrics.partial_auc(Y, S, max_fpr=1 / 6) == pytest.approx(5 / 12)
    assert metrics.precision_at_k(Y, S, k=2) == pytest.approx(3 / 4)
    assert metrics.prbep(Y, S) == pytest.approx(2 / 3)
    assert metrics.fbeta(Y, S, threshold=1.5) == pytest.approx(6 / 7)
    assert metrics.fbeta(Y, S, beta=2, threshold=1.5) == pytest.approx(15 / 16)


@given(tied_rows(), st.floats(0.01, 1))
def test_equal_to_scikit_learn(rows, limit):
    y, s, w = rows
    given_ = {"sample_weight": w * 0.37}
    assert metrics.auc(y, s, **given_) == pytest.approx(sk.roc_auc_score(y, s, **given_))
    assert metrics.average_precision(y, s, **given_) == pytest.approx(
        sk.average_precision_score(y, s, **given_)
    )
    assert metrics.partial_auc(y, s, max_fpr=limit, mcclish=True, **given_) == pytest.approx(
        sk.roc_auc_score(y, s, max_fpr=limit, **given_)
    )
    assert metrics.fbeta(y, s, beta=0.5, threshold=1, **given_) == pytest.approx(
        sk.fbeta_score(y, s > 1, beta=0.5, zero_division=0, **given_)
    )
    assert metrics.accuracy(y, s, threshold=1, **given_) == pytest.approx(
        sk.accuracy_score(y, s > 1, **given_)
    )


@given(tied_rows(), st.integers(1, 10))
def test_equal_to_brute_force(rows, tenths):
    y, s, _ = rows
    limit = tenths / 10
    cuts = [((s >= t)[y].sum(), (s >= t)[~y].sum()) for t in s]
    within = [tp for tp, fp in cuts if 10 * fp <= tenths * (~y).sum()]
    precise = [tp for tp, fp in cuts if 10 * tp >= tenths * (tp + fp)]
    assert metrics.recall_at_fpr(y, s, max_fpr=limit) == pytest.approx(max(within, default=0) / y.sum())
    assert metrics.recall_at_precision(y, s, min_precision=limit) == pytest.approx(
        max(precise, default=0) / y.sum()
    )
    k = math.ceil(tenths * len(y) / 10)
    chance_in_top = [np.clip((k - (s > t).sum()) / (s == t).sum(), 0, 1) for t in s]
    assert metrics.precision_at_k(y, s, k=k) == pytest.approx(y @ chance_in_top / k)
    assert metrics.precision_at_k(y, s, k=limit) == pytest.approx(y @ chance_in_top / k)


@given(tied_rows())
def test_whole_weights_are_repeated_rows(rows):
    y, s, w = rows
    for measure, options in MEASURES:
        repeated = measure(np.repeat(y, w), np.repeat(s, w), **options)
        assert measure(y, s, sample_weight=w, **options) == pytest.approx(repeated)


@given(tied_rows(), st.sampled_from([0.01, 0.25, 0.5, 0.9, 1.0]))
def test_kernel_equals_the_curve(rows, limit):
    y, s, _ = rows
    assert roc_area(y, s, limit) == pytest.approx(metrics.partial_auc(y, s, max_fpr=limit))


@pytest.mark.parametrize("digits", [1, 15])
def test_long_input_equals_scikit_learn_and_is_left_alone(digits):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=120_000)
    s = (rng.normal(size=len(y)) + y).round(digits)
    before = s.copy()
    assert metrics.auc(y, s) == pytest.approx(sk.roc_auc_score(y, s), abs=1e-12)
    assert metrics.partial_auc(y, s, mcclish=True) == pytest.approx(
        sk.roc_auc_score(y, s, max_fpr=0.1), abs=1e-12
    )
    assert (s == before).all()


def test_equal_scores_give_chance():
    y, s = [0, 0, 1, 1], [7.0] * 4
    assert metrics.auc(y, s) == 0.5
    assert metrics.partial_auc(y, s, max_fpr=0.01) == pytest.approx(0.005)
    assert metrics.partial_auc(y, s, max_fpr=0.01, mcclish=True) == pytest.approx(0.5)
    assert metrics.precision_at_k(y, s, k=2) == metrics.precision_at_k(y[::-1], s, k=2) == 0.5


def test_a_share_is_not_rounded_up_by_float_error():
    y = np.arange(100) < 7
    assert 0.07 * 100 > 7
    assert metrics.precision_at_k(y, -np.arange(100), k=0.07) == pytest.approx(1)
    assert metrics.precision_at_k(y, -np.arange(100), k=0.07, sample_weight=[0.01] * 100) == pytest.approx(1)


@pytest.mark.parametrize(
    ("names", "pos_label"),
    [((-1, 1), None), ((0.0, 1.0), None), ((" No", "YES"), None), (("ok", "fraud"), "fraud"), ((2, 1), 1)],
)
def test_spellings_of_labels(names, pos_label):
    labels = pd.Series([names[label] for label in Y])
    assert metrics.auc(labels, S, pos_label=pos_label) == pytest.approx(5 / 6)


@pytest.mark.parametrize(
    ("y", "scores", "options", "message"),
    [
        ([1, 1], [1, 2], {}, "only one class"),
        ([0, 1], [1, 2], {"sample_weight": [0, 1]}, "only one class"),
        ([0, 1], [1, 2], {"sample_weight": [0, 0]}, "there are none"),
        ([0, 1], [1, np.nan], {}, "position 1 is NaN"),
        ([0, 1], [np.inf, 1], {}, "infinite"),
        ([0, 1], [1, 2, 3], {}, "2 rows but scores has 3"),
        ([0, 1], [[1, 2], [3, 4]], {}, "predict_proba"),
        ([0, 1], ["a", "b"], {}, "real numbers"),
        ([1, 2], [1, 2], {}, "pos_label"),
        ([-1, 0, 1], [1, 2, 3], {}, "3 distinct labels"),
        ([0, 1], [1, 2], {"pos_label": 2}, "pos_label is"),
        ([0, 1, np.nan], [1, 2, 3], {}, "missing label"),
        ([0, 1], [1, 2], {"sample_weight": [1, -1]}, "position 1"),
        ([], [], {}, "empty"),
    ],
)
def test_bad_input_is_an_error_in_every_measure(y, scores, options, message):
    for measure, own in MEASURES:
        with pytest.raises(InputError, match=message):
            measure(y, scores, **own, **options)


def test_k_above_the_row_count_states_the_count():
    with pytest.raises(InputError, match="at least 7 rows"):
        metrics.precision_at_k(Y, S, k=7)


def test_probabilities_need_a_threshold():
    with pytest.raises(InputError, match="look like probabilities"):
        metrics.fbeta([0, 1], [0.2, 0.9])
    assert metrics.fbeta([0, 1], [0, 1]) == 1


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (" AUC ", "auc"),
        ("pAUC@5%", "pauc@0.05"),
        ("pauc@1e-5", "pauc@0.00001"),
        ("recall@FPR = 0.7%", "recall@fpr=0.007"),
        ("recall@precision=.90", "recall@precision=0.9"),
        ("prec@500", "prec@500"),
        ("prec@1", "prec@1"),
        ("prec@100%", "prec@1.0"),
        ("F1.0", "f1"),
        ("f0.5", "f0.5"),
    ],
)
def test_one_spelling(text, key):
    assert parse_measure(text).key == key
    assert parse_measure(key).key == key


@pytest.mark.parametrize(
    "text",
    [
        "",
        "roc",
        "pauc",
        "pauc@0",
        "pauc@1e-40",
        "pauc@5",
        "pauc@nan",
        "prec@0",
        "prec@2.5",
        "prec@200%",
        "f0",
        "f-1",
    ],
)
def test_bad_spellings(text):
    with pytest.raises(InputError):
        parse_measure(text)


def test_a_count_becomes_a_share():
    assert parse_measure("prec@500").as_share(10_000) == Measure("prec", 0.05)
    with pytest.raises(InputError, match="at least 500 rows"):
        parse_measure("prec@500").as_share(499)


@pytest.mark.parametrize("gap", [1.0, 0.0, -1.0])
def test_ks_gini_and_lift_match_scipy_scikit_learn_and_a_count(gap):
    rng = np.random.default_rng(0)
    y, weight = rng.random(400) < 0.3, rng.integers(1, 4, 400)
    scores = rng.normal(size=400) + gap * y
    tied, (Y_, S_) = scores.round(1), (np.repeat(y, weight), np.repeat(scores.round(1), weight))
    assert metrics.interval("ks", y, tied, sample_weight=weight).value == pytest.approx(
        ks_2samp(S_[Y_], S_[~Y_]).statistic
    )
    assert metrics.interval("gini", y, tied, sample_weight=weight).value == pytest.approx(
        2 * roc_auc_score(Y_, S_) - 1
    )
    for text in ("lift@5%", "lift@20"):
        assert metrics.interval(text, y, scores).value == pytest.approx(
            y[np.argsort(-scores)[:20]].mean() / y.mean()
        )


def test_the_ks_rule_cuts_where_the_classes_are_furthest_apart():
    rng = np.random.default_rng(0)
    y = rng.random(400) < 0.3
    scores = rng.normal(size=400) + y
    flagged = scores > choose_threshold(parse_rule("KS"), Curve.of(y, scores))
    assert flagged[y].mean() - flagged[~y].mean() == pytest.approx(ks_2samp(scores[y], scores[~y]).statistic)


def test_the_interval_of_ks_reaches_zero_without_signal():
    rng = np.random.default_rng(0)
    lows = [metrics.interval("ks", np.arange(600) < 150, rng.normal(size=600)).low for _ in range(100)]
    assert np.mean(np.equal(lows, 0)) >= 0.9


@pytest.mark.parametrize("digits", [0, 1, 9])
def test_auc_and_average_precision_under_many_weightings_are_those_of_scikit_learn(digits):
    rng = np.random.default_rng(digits)
    y = rng.random(300) < 0.2
    scores, weights = (rng.normal(size=300) + y).round(digits), rng.poisson(1, (4, 300)) * 0.5
    expected = [
        [measure(y, scores, sample_weight=weight) for weight in weights]
        for measure in (roc_auc_score, sk.average_precision_score)
    ]
    np.testing.assert_allclose(auc_and_average_precision(y, scores, weights), expected)
