"""Correcting neighbour votes for flipped labels, and choosing how far to trust the correction.

A transition matrix holds T[a, b] = Pr(labelled b | truly a). Votes estimate ηᵀT, so multiplying them by
the inverse of T estimates η. `shares` is always (rows, len(ks), classes), each row left out of its own vote.
"""

from dataclasses import dataclass

import numpy as np

from metricfit._types import Array
from metricfit.metrics._intervals import wilson

# Corrected shares closer than this are tied.
ROUNDING = 1e-12
_MOST_NEIGHBOURS = 1023
# In standard errors: how pure a tail must surely be, how much of each rate is put down to chance, and how
# far a class's purest rows must stand above the other classes before any of its rates is believed.
_TAIL, _DOUBT, _SIGNAL = 2.5, 0.8, 3.0


@dataclass(frozen=True)
class Transition:
    """Flip rates, off the diagonal: a `firm` part that is always applied, and a `tentative` part."""

    firm: Array
    tentative: Array

    def matrix(self, part: float = 1.0) -> Array:
        flips = self.firm + part * self.tentative
        np.fill_diagonal(flips, 0)
        return flips + np.diag(1 - flips.sum(axis=1))


def candidate_ks(rows: int) -> Array:
    """Odd neighbour counts about √2 apart. The largest grows as the root of the rows."""
    top = min(max(2.5 * rows**0.5, 127), _MOST_NEIGHBOURS, max(rows / 2, 1))
    ks = np.unique(np.ceil(2 ** np.arange(0, 10.5, 0.5) / 2).astype(int) * 2 - 1)
    return ks[ks <= top]


def best_fitting(shares: Array, codes: Array) -> int:
    """Which k predicts the labels, flipped as they are, with the least squared error."""
    own = shares[np.arange(len(codes)), :, codes]
    return int((np.einsum("ikc,ikc->k", shares, shares) - 2 * own.sum(axis=0)).argmin())


def _purest(score: Array, member: Array) -> Array:
    """The top rows by `score` whose share of `member` has the highest Wilson lower bound. Ties stay whole."""
    order = np.argsort(-score)
    sizes = np.flatnonzero(np.r_[np.diff(score[order]) < -ROUNDING, True]) + 1
    purity = member[order].cumsum()[sizes - 1] / sizes
    return order[: sizes[wilson(purity, sizes, _TAIL)[0].argmax()]]


def _slope(score: Array, member: Array) -> float:
    """How much of a difference in votes comes back in the rows' own labels: 0 for chance, 1 for signal."""
    centred = score - score.mean()
    return float(np.clip(centred @ member / max(centred @ centred, ROUNDING), 0, 1))


def estimate_transition(shares: Array, ks: Array, codes: Array, given: Array) -> tuple[Array, Transition]:
    """The transition matrix that the purest rows of each class suggest, and a cautious version of it.

    `given` holds the entries that are known, and NaN elsewhere.
    """
    count = shares.shape[2]
    best = best_fitting(shares, codes)
    scores = shares[:, best : best + 2].mean(axis=1).T
    tails = np.array(
        [np.bincount(codes[_purest(scores[a], codes == a)], minlength=count) for a in range(count)]
    )
    sizes = tails.sum(axis=1, keepdims=True)
    known = ~np.isnan(given)
    raw = np.where(known, given, tails / sizes)
    smoothed = (tails + 1) / (sizes + 2)
    variance = np.where(known, 0, smoothed * (1 - smoothed) / sizes)

    own, flips = np.arange(count), ~np.eye(count, dtype=bool)
    rival = np.where(flips, raw, -1).argmax(axis=0)
    gap = np.maximum(raw[own, own] - raw[rival, own], ROUNDING)
    gap_variance = variance[own, own] + variance[rival, own]
    # Votes that vary as much by chance as between the classes cannot single out a class's pure rows.
    base = np.bincount(codes, minlength=count) / len(codes)
    trust = np.maximum(1 - (_SIGNAL * np.sqrt(gap_variance + base * (1 - base) / ks[best]) / gap) ** 4, 0)
    trust *= [_slope(scores[a], codes == a) for a in own]

    low, high = np.maximum(raw - _DOUBT * variance**0.5, 0), raw + _DOUBT * variance**0.5
    if known.any():
        return raw, Transition(np.where(known, given, 0), np.where(known, 0, trust[:, None] * low))
    # A rate that all flips share moves no prediction, so only what surely exceeds it is at stake.
    even = min(low[flips].max(), high[flips].min())
    return raw, Transition(trust.min() * even * flips, trust[:, None] * np.maximum(low - even, 0) * flips)


def published_transition(votes: Array) -> Array:
    """Row a is the vote, of shape (rows, classes), where class a's share peaks. Tied peaks are averaged."""
    return np.array([votes[share >= share.max() - ROUNDING].mean(axis=0) for share in votes.T])


def likeliest(corrected: Array) -> Array:
    """The class with the largest corrected share. Of two, a tie goes to the second: the rule is h ≥ θ."""
    if corrected.shape[1] == 2:
        return (corrected[:, 1] >= corrected[:, 0] - ROUNDING).astype(np.intp)
    return corrected.argmax(axis=1)


def choose(shares: Array, codes: Array, transition: Transition) -> tuple[int, Array]:
    """The position of the best k, and the matrix to apply: with all, half or none of its tentative part.

    Every pair is scored by accuracy corrected with the same rates. Under heavy noise the top score of many
    is mostly luck, so the best-fitting k, and then the fuller correction, yield only to a lead of more
    than one standard error.
    """
    inverse = np.linalg.inv(transition.matrix())

    def credit(slot: int, matrix: Array) -> Array:
        # inverse[label, c] is an unbiased estimate of whether the row's true class is c.
        return inverse[codes, likeliest(shares[:, slot] @ np.linalg.inv(matrix))]

    best = best_fitting(shares, codes), transition.matrix()
    for part in (1.0, 0.5, 0.0) if transition.tentative.any() else (1.0,):
        held, matrix = credit(*best), transition.matrix(part)
        gains = (credit(slot, matrix) - held for slot in range(shares.shape[1]))
        leads = np.round([gain.sum() - np.sqrt(gain @ gain) for gain in gains], 6)
        if leads.max() > 0:
            best = int(leads.argmax()), matrix
    return best
