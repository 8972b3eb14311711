"""Exact votes among the k nearest rows, by Euclidean distance, and their correction for flipped labels.

Rows tied for the last places share them equally, so no vote depends on the order of the rows.

A transition matrix holds T[a, b] = Pr(labelled b | truly a). Votes estimate ηᵀT, so multiplying them by
the inverse of T estimates η. `shares` is always (rows, len(ks), classes), each row left out of its own vote.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from metricfit._errors import InputError
from metricfit._learners.neighbors import kernels
from metricfit._learners.neighbors.indexes import Shortlists, choose_index
from metricfit._runtime import in_order, limit_threads, thread_count
from metricfit._types import Array, Matrix
from metricfit.metrics._intervals import wilson

_BLOCK_QUERIES = 256
_BLOCK_CANDIDATES = 2**20
_LARGEST = 1e140
# Corrected shares closer than this are tied.
ROUNDING = 1e-12
_MOST_NEIGHBOURS = 1023
# In standard errors: how pure a tail must surely be, how much of each rate is put down to chance, and how
# far a class's purest rows must stand above the other classes before any of its rates is believed.
_TAIL, _DOUBT, _SIGNAL = 2.5, 0.8, 3.0
# A value this many times further from the centre than nine tenths of the others is a slip, not a range.
_WILD = 30.0


class Voters:
    """Training rows, indexed once and asked many times.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    mass : array of shape (n, classes)
        What each row adds to a vote: its weight, in the column of its class.
    k : int
        About how many neighbours will be asked for. It affects only speed.
    scale : array of shape (d,), optional
        Each column's differences are multiplied by its entry.
    """

    def __init__(self, X: Matrix, mass: Array, k: int, scale: Array | None = None) -> None:
        self.scale = np.ones(X.shape[1]) if scale is None else scale
        # Narrow or well-filled sparse rows are searched faster as dense ones, in little more memory.
        self.sparse = sp.issparse(X) and X.shape[1] > 16 and X.nnz < 0.2 * X.shape[0] * X.shape[1]
        X = self._checked(X)
        # Identical rows are searched once. Shuffled, the first rows seen already give a tight limit.
        kept, self.group = _distinct(X, self.scale)
        self.X = X[kept]
        self.copies = np.bincount(self.group).astype(float)
        self.mass = np.column_stack([np.bincount(self.group, column) for column in mass.T])
        self.index = choose_index(self.X, self.scale, min(k, len(kept)))

    def _checked(self, X: Matrix) -> Matrix:
        if self.sparse:
            X = sp.csr_matrix(X, dtype=float, copy=True)
            X.sum_duplicates()
            sizes, scale = np.abs(X.data), self.scale[X.indices]
        else:
            X = X.toarray() if sp.issparse(X) else np.asarray(X)
            X = X if X.dtype == np.float32 else X.astype(float, copy=False)
            sizes, scale = np.maximum(X.max(axis=0, initial=0), -X.min(axis=0, initial=0)), self.scale
        # Even in a column that does not count, a difference must not overflow.
        fits = sizes <= _LARGEST / np.maximum(scale, 1e-160)
        if not fits.all():
            column = X.indices[fits.argmin()] if self.sparse else fits.argmin()
            raise InputError(
                f"Column {column} holds a value of size {sizes[fits.argmin()]:.3g}, too large to measure "
                f"distances with. Values must be finite and, once scaled, under {_LARGEST:g}."
            )
        return X

    def votes(self, queries: Matrix, ks: Sequence[int] | Array) -> Array:
        """The mass of the k nearest rows, of shape (queries, len(ks), classes). k stops at the row count."""
        if queries.shape[1] != len(self.scale):
            raise InputError(f"The rows have {queries.shape[1]} columns, not the {len(self.scale)} fitted.")
        return self._search(self._checked(queries), np.minimum(ks, len(self.group)))[0]

    def leave_one_out(self, mass: Array, ks: Sequence[int] | Array) -> Array:
        """`votes` for the training rows, each with its own `mass` left out and its copies left in."""
        places = np.minimum(np.add(ks, 1), len(self.group))
        votes, nearest = self._search(self.X, places)
        # Where a row has more copies than there are places, each copy holds only part of a place.
        held = np.minimum(places / nearest[:, None], 1)[self.group]
        votes = votes[self.group]
        for slot, count in enumerate(places):
            part = held[:, slot, None]
            votes[:, slot] -= mass * part
            votes[:, slot] *= (count - 1) / np.maximum(count - part, 1e-300)
        return np.maximum(votes, 0, out=votes)

    def _search(self, queries: Matrix, ks: Array) -> tuple[Array, Array]:
        if ks.min() < 1:
            raise InputError(f"The number of neighbours must be 1 or more, not {ks.min()}.")
        rising, slots = np.unique(ks.astype(float), return_inverse=True)
        votes = np.empty((queries.shape[0], len(ks), self.mass.shape[1]))
        nearest = np.zeros(queries.shape[0])

        def settle(job: tuple[Array, int]) -> None:
            block, keep = job
            lists = Shortlists(len(block), keep)
            floors = self.index.search(queries[block], lists)
            sums = np.zeros((len(block), len(rising), self.mass.shape[1]))
            nearest[block] = kernels.sum_votes(*lists.sorted(), floors, self.copies, self.mass, rising, sums)
            votes[block] = sums[:, slots]

        # A query with too many ties, or near-ties, is asked again with a longer shortlist. One that is
        # longer than the training rows leaves nothing off, so this ends.
        keep = int(rising[-1])
        while len(waiting := np.flatnonzero(nearest == 0)):
            keep = min(keep, len(self.copies) + 1)
            size = int(np.clip(_BLOCK_CANDIDATES // Shortlists.capacity(keep), 1, _BLOCK_QUERIES))
            jobs = [(waiting[at : at + size], keep) for at in range(0, len(waiting), size)]
            with limit_threads(None) if len(jobs) > 1 and thread_count() > 1 else nullcontext():
                list(in_order(settle, jobs))
            keep = Shortlists.capacity(keep)
        return votes, nearest


def _distinct(X: Matrix, scale: Array) -> tuple[Array, Array]:
    """The positions of the distinct rows, shuffled, and for each row its place among them.

    Copies are found next to each other along a random direction. Missing one only costs time.
    """
    rng = np.random.default_rng(0)
    direction = rng.normal(size=X.shape[1]) * scale
    along = X @ direction if sp.issparse(X) else np.einsum("ij,j->i", X, direction)
    order = along.argsort(kind="stable")
    new = np.r_[True, np.diff(along[order]) != 0]
    unsure = np.flatnonzero(~new)
    for at in range(0, len(unsure), 4096):
        part = unsure[at : at + 4096]
        new[part] = np.asarray((X[order[part]] != X[order[part - 1]]).sum(axis=1)).ravel() > 0
    places = rng.permutation(int(new.sum()))
    kept, group = np.empty_like(places), np.empty_like(order)
    kept[places], group[order] = order[new], places[new.cumsum() - 1]
    return kept, group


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
    of_label = shares[np.arange(len(codes)), :, codes]
    return int((np.einsum("ikc,ikc->k", shares, shares) - 2 * of_label.sum(axis=0)).argmin())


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

    each, flips = np.arange(count), ~np.eye(count, dtype=bool)
    rival = np.where(flips, raw, -1).argmax(axis=0)
    gap = np.maximum(raw[each, each] - raw[rival, each], ROUNDING)
    gap_variance = variance[each, each] + variance[rival, each]
    # Votes that vary as much by chance as between the classes cannot single out a class's pure rows.
    base = np.bincount(codes, minlength=count) / len(codes)
    trust = np.maximum(1 - (_SIGNAL * np.sqrt(gap_variance + base * (1 - base) / ks[best]) / gap) ** 4, 0)
    trust *= [_slope(scores[a], codes == a) for a in each]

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


def range_scale(X: Matrix) -> Array:
    """One over each column's range. Wild values are left out of it; a constant or repeated column gets 0."""
    scale = np.zeros(X.shape[1])
    seen = set()
    for column, rows, values in _columns(X):
        digest = hashlib.blake2b(rows.tobytes() + values.tobytes(), digest_size=16).digest()
        if digest not in seen:
            seen.add(digest)
            spread = _range(np.unique(values if len(values) == X.shape[0] else np.append(values, 0)))
            scale[column] = 1 / spread if spread > np.finfo(float).tiny else 0.0
    return scale


def _columns(X: Matrix) -> Iterator[tuple[int, Array, Array]]:
    """Each column's number, and the rows and values that are not zero."""
    if sp.issparse(X):
        X = sp.csc_matrix(X, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        for column in map(int, np.flatnonzero(np.diff(X.indptr))):
            part = slice(X.indptr[column], X.indptr[column + 1])
            yield column, X.indices[part], X.data[part]
    else:
        for column, values in enumerate(X.T):
            rows = np.flatnonzero(values)
            yield column, rows, values[rows]


def _range(distinct: Array) -> float:
    distinct = distinct.astype(float)
    if len(distinct) > 2:
        away = np.abs(distinct - distinct[len(distinct) // 2])
        usual = np.sort(away)[max(int(0.9 * (len(away) - 1)), 1)]
        distinct = distinct[away / _WILD <= usual]
    return float(distinct[-1]) - float(distinct[0])
