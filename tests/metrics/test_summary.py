"""The bounded summary against the exact curve."""

import pickle

import numpy as np
import pytest

from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import parse_measure, value
from metricfit.metrics._summary import ScoreSummary

MEASURES = [
    parse_measure(name) for name in ("auc", "ap", "pauc@0.01", "prec@100", "prbep", "recall@fpr=0.01")
]


def draw(rows):
    rng = np.random.default_rng(0)
    y = rng.random(rows) < 0.02
    return y, rng.normal(size=rows) + 2 * y, rng.integers(1, 4, rows).astype(float)


def summarise(y, scores, weight, memory, shards=3):
    summaries = [ScoreSummary(memory) for _ in range(shards)]
    for number, rows in enumerate(np.array_split(np.arange(len(y)), 60)):
        summaries[number % shards].update(y[rows], scores[rows], weight[rows])
    for other in summaries[1:]:
        summaries[0].merge(pickle.loads(pickle.dumps(other)))
    return summaries[0]


@pytest.mark.parametrize(("digits", "memory"), [(15, 10**8), (2, 1)])
def test_exact_while_the_distinct_scores_fit(digits, memory):
    y, scores, weight = draw(100_000)
    scores = scores.round(digits)
    summary = summarise(y, scores, weight, memory)
    assert (summary.rows, summary.positives, summary.error) == (len(y), y.sum(), 0)
    for measure in MEASURES:
        assert value(measure, summary.curve()) == pytest.approx(value(measure, Curve.of(y, scores, weight)))


@pytest.mark.parametrize("order", ["shuffled", "by label", "by score"])
def test_past_memory_the_stated_bound_holds(order):
    y, scores, weight = draw(500_000)
    scores = 1 / (1 + np.exp(-6 * scores))  # Crowded near both 0 and 1.
    rows = {"shuffled": slice(None), "by label": np.argsort(y), "by score": np.argsort(scores)}[order]
    summary, exact = summarise(y[rows], scores[rows], weight[rows], 1), Curve.of(y, scores, weight)
    binned = summary.curve()
    assert len(binned.scores) < 60_000
    assert 0 < summary.error < 0.006
    for threshold in np.quantile(scores, np.linspace(0.01, 0.9999, 50)):
        for name in ("recall", "fpr"):
            ours, true = (curve.groups.at_cut(name, curve.cut(threshold)) for curve in (binned, exact))
            assert abs(ours - true) <= summary.error
    for measure in MEASURES:
        assert value(measure, binned) == pytest.approx(value(measure, exact), abs=5e-4)
