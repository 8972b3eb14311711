"""Exact votes among the k nearest rows, by Euclidean distance.

Rows tied for the last places share them equally, so no vote depends on the order of the rows.
"""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import scipy.sparse as sp

from metricfit._errors import InputError
from metricfit._neighbors import kernels
from metricfit._neighbors.indexes import Shortlists, choose_index
from metricfit._threads import in_order, limit_threads, thread_count
from metricfit._types import Array, Matrix

_BLOCK_QUERIES = 256
_BLOCK_CANDIDATES = 2**20
_LARGEST = 1e140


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

    def own_votes(self, mass: Array, ks: Sequence[int] | Array) -> Array:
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
            found = np.zeros((len(block), len(rising), self.mass.shape[1]))
            nearest[block] = kernels.tally(*lists.sorted(), floors, self.copies, self.mass, rising, found)
            votes[block] = found[:, slots]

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


def binary_mass(y: Array, weight: Array | None) -> Array:
    weight = np.ones(len(y)) if weight is None else weight
    return np.column_stack([weight - weight * y, weight * y])


def share(votes: Array, mass: Array) -> Array:
    """The positive share of each vote. Where no neighbour has weight, that of all the rows."""
    total = votes.sum(axis=-1)
    overall = np.full(total.shape, mass[:, 1].sum() / (mass.sum() or 1.0))
    return np.divide(votes[..., 1], total, out=overall, where=total > 0)
