"""Compiled shortcuts to the commonest measures, for many rows or many calls. They equal the formulas.

Importing this loads Numba, which `predict` and `check-loss` do without.
"""

import numpy as np

from metricfit._jit import kernel
from metricfit._types import Array


@kernel
def _split(y: Array, scores: Array, out: Array) -> int:
    """Fill `out` with negatives from the front and positives from the back, and count the negatives."""
    front, back = 0, len(y) - 1
    for i in range(len(y)):
        # Writing both ends costs less than a branch that cannot be predicted.
        out[front] = out[back] = scores[i]
        positive = int(y[i])
        front += 1 - positive
        back -= positive
    return front


@kernel
def _pairs_won(pos: Array, neg: Array) -> tuple[int, bool]:
    """Of two rising runs: the pairs whose positive is higher, and whether any pair is tied."""
    i = j = won = np.uint64(0)
    tied = False
    while i < len(pos) and j < len(neg):
        passed = np.uint64(neg[j] < pos[i])
        tied |= neg[j] == pos[i]
        stays = np.uint64(1) - passed
        won += stays * j
        i += stays
        j += passed
    return np.int64(won) + (len(pos) - np.int64(i)) * len(neg), tied  # type: ignore[return-value]


def _half_pairs(pos: Array, neg: Array) -> int:
    """Twice the pairs in the right order, where a tie counts half."""
    won, tied = _pairs_won(pos, neg)
    return won + len(pos) * len(neg) - _pairs_won(neg, pos)[0] if tied else 2 * won


def roc_area(y: Array, scores: Array, max_fpr: float) -> float:
    """The mean true-positive rate up to `max_fpr`. Both classes must be present, and the scores finite.

    Each class's values are sorted, and then merged once.
    """
    both = np.empty(len(y))
    negatives = _split(y, scores, both)
    neg, pos = both[:negatives], both[negatives:]
    pairs = max_fpr * negatives * len(pos)
    if max_fpr == 1:
        neg.sort()
        pos.sort()
        return _half_pairs(pos, neg) / 2 / pairs

    # Only scores above the last negative within the limit need sorting. Its tie group is a straight line.
    limit = max_fpr * negatives
    last = negatives - int(np.ceil(limit))
    neg.partition(last)
    edge = neg[last]
    top_neg, top_pos = np.sort(neg[last:].compress(neg[last:] > edge)), np.sort(pos.compress(pos > edge))
    rest = limit - len(top_neg)
    rise = np.count_nonzero(pos == edge) / np.count_nonzero(neg == edge)
    return float(_half_pairs(top_pos, top_neg) / 2 + rest * (len(top_pos) + rest * rise / 2)) / pairs


@kernel
def _sweep(y: Array, scores: Array, rising: Array, weights: Array, out: Array) -> None:
    """Walk down the ranking once for each line of weights, adding a tie group at a time."""
    for k in range(len(weights)):
        tp = fp = pos = neg = pairs = hits = 0.0
        for at in range(len(rising) - 1, -1, -1):
            row = rising[at]
            pos, neg = pos + weights[k, row] * y[row], neg + weights[k, row] * (1 - y[row])
            if at == 0 or scores[rising[at - 1]] != scores[row]:
                pairs += neg * (tp + pos / 2)
                tp, fp = tp + pos, fp + neg
                hits += pos * tp / max(tp + fp, 1e-300)
                pos = neg = 0.0
        out[0, k], out[1, k] = pairs / (tp * fp), hits / tp


def auc_and_average_precision(y: Array, scores: Array, weights: Array) -> Array:
    """AUC and average precision under each line of `weights`, shaped (2, lines). Both classes need weight."""
    scores = np.ascontiguousarray(scores, float)
    out = np.empty((2, len(weights)))
    _sweep(np.ascontiguousarray(y, bool), scores, scores.argsort(), np.ascontiguousarray(weights, float), out)
    return out
