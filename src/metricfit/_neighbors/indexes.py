"""Three ways to shortlist the rows nearest to a query: a tree, dense tiles and sparse columns."""

from typing import Protocol

import numpy as np
import scipy.sparse as sp

from metricfit._neighbors import kernels
from metricfit._neighbors.kernels import LANES, LIMIT, PRUNE_AT, SIZE, TIE
from metricfit._types import Array, Matrix

_TILE_ROWS = 512
# Up to this width a tree always wins, and beyond the next it is not worth building one to find out.
_ALWAYS_TREE, _NEVER_TREE = 5, 64


class Shortlists:
    """Room for the candidates of `queries` queries, of which at least `keep` each are wanted."""

    def __init__(self, queries: int, keep: int) -> None:
        self.keep = keep
        self.keys = np.empty((queries, self.capacity(keep)))
        self.rows = np.empty(self.keys.shape, np.int64)
        self.state = np.zeros((queries, 3))
        self.state[:, PRUNE_AT], self.state[:, LIMIT] = keep, np.inf

    @staticmethod
    def capacity(keep: int) -> int:
        # Never a power of two, at which the queries' lists would compete for the same lines of cache.
        return (4 * keep + 8 * LANES) | 8

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.keys, self.rows, self.state

    def sorted(self) -> tuple[Array, Array]:
        """Keys and rows by rising key. Each line ends in at least one infinite key."""
        sizes = self.state[:, SIZE, None]
        width = int(sizes.max()) + 1
        # A finite filler, since NumPy's vector sort gives up on infinity and NaN in some versions.
        filler = np.finfo(float).max
        keys = np.where(np.arange(width) < sizes, self.keys[:, :width], filler)
        order = keys.argsort(axis=1)
        keys = np.take_along_axis(keys, order, axis=1)
        keys[keys == filler] = np.inf
        return keys, np.take_along_axis(self.rows, order, axis=1)


class Index(Protocol):
    def search(self, queries: Matrix, lists: Shortlists) -> Array:
        """Fill `lists` with rows and their exact squared distances.

        Returns each query's floor: a squared distance that no row left off its list is under.
        """


class Tree:
    """A k-d tree whose leaves hold LANES rows by column, so that one leaf is a few vector operations."""

    def __init__(self, X: Array, scale: Array) -> None:
        self.scale = scale
        count = -(-len(X) // LANES)
        self.order = np.arange(len(X))
        self.leaves = np.full((count, X.shape[1], LANES), np.nan)
        # Nodes are in depth-first order. `right` is a node's second child, or minus its leaf's number.
        self.boxes = np.empty((2 * count - 1, 2, X.shape[1]))
        self.right = np.empty(2 * count - 1, np.int64)
        self._grow(0, 0, np.ascontiguousarray(X.T))

    def _grow(self, node: int, leaf: int, columns: Array) -> None:
        rows = columns.shape[1]
        self.boxes[node] = columns.min(axis=1), columns.max(axis=1)
        if rows <= LANES:
            self.right[node] = -leaf
            self.leaves[leaf, :, :rows] = columns
            return
        sample = columns[:, :: max(rows // 256, 1)].astype(float)
        widest = ((sample - sample[:, :1]) * self.scale[:, None]).var(axis=1).argmax()
        half = -(-rows // LANES) // 2
        split = columns[widest].argpartition(half * LANES)
        mine = self.order[leaf * LANES :][:rows]
        mine[:] = mine[split]
        self.right[node] = node + 2 * half
        self._grow(node + 1, leaf, columns.take(split[: half * LANES], axis=1))
        self._grow(node + 2 * half, leaf + half, columns.take(split[half * LANES :], axis=1))

    def _walk(self, queries: Array, lists: Shortlists) -> int:
        queries = np.ascontiguousarray(queries, float)
        return kernels.walk_tree(
            queries, self.scale, self.boxes, self.right, self.leaves, *lists.arrays, lists.keep
        )

    def share_read(self, queries: Array, keep: int) -> float:
        """The share of the leaves that a search reads."""
        return self._walk(queries, Shortlists(len(queries), keep)) / len(queries) / len(self.leaves)

    def search(self, queries: Array, lists: Shortlists) -> Array:
        self._walk(queries, lists)
        used = lists.rows[:, : int(lists.state[:, SIZE].max())]
        used[:] = self.order.take(used, mode="clip")
        return lists.state[:, LIMIT].copy()


class Tiles:
    """Matrix products in float32 on centred rows bound each distance from below; float64 settles it."""

    def __init__(self, X: Array, scale: Array) -> None:
        self.X, self.scale = X, scale
        self.centre = np.median(X[:1024].astype(float), axis=0)
        reach = (np.maximum(X.max(axis=0) - self.centre, self.centre - X.min(axis=0)) * scale).max()
        # Mid-range in float32, so that squares neither overflow nor vanish.
        self.zoom = 2.0**30 / max(float(reach), 1e-140)
        # Rounding moves |x|² - 2 q·x by less than this share of |x|² + |q|².
        self.error = (X.shape[1] + 4) * float(np.finfo(np.float32).eps)
        self.tiles = [self._tile(X[at : at + _TILE_ROWS]) for at in range(0, len(X), _TILE_ROWS)]

    def _centred(self, X: Array) -> Array:
        # Clipping can only shorten a distance, so the bound stays a bound.
        return np.clip((X - self.centre) * self.scale * self.zoom, -(2.0**70), 2.0**70)

    def _tile(self, X: Array) -> Array:
        centred = self._centred(X)
        tile = np.full((X.shape[1] + 1, -(-len(X) // LANES) * LANES), np.nan, np.float32)
        tile[:-1, : len(X)] = -2 * centred.T
        tile[-1, : len(X)] = (1 - self.error) * np.einsum("ij,ij->i", centred, centred)
        return tile

    def search(self, queries: Array, lists: Shortlists) -> Array:
        queries = np.ascontiguousarray(queries, float)
        centred = self._centred(queries)
        lengths = np.einsum("ij,ij->i", centred, centred)
        left = np.ones((len(queries), queries.shape[1] + 1), np.float32)
        left[:, :-1] = centred
        pruning = lists.keep, 12 * self.error * lengths + 1e-20, 6 * self.error
        room = np.empty(len(queries) * _TILE_ROWS, np.float32)
        for number, tile in enumerate(self.tiles):
            keys = room[: len(queries) * tile.shape[1]].reshape(len(queries), -1)
            with np.errstate(invalid="ignore"):
                np.matmul(left, tile, out=keys)
            kernels.offer_tile(keys, number * _TILE_ROWS, *lists.arrays, *pruning)
        kernels.prune_all(*lists.arrays, *pruning)
        kernels.measure_dense(queries, self.X, self.scale, *lists.arrays)
        return (lists.state[:, LIMIT] + (1 - self.error) * lengths - 1e-25) / self.zoom**2


class Columns:
    """Sparse rows held by column, so that a query touches only the values that it shares a column with."""

    def __init__(self, X: Matrix, scale: Array) -> None:
        self.X, self.scale = X, scale
        scaled = self._scaled(X)
        self.columns = _parts(scaled.tocsc())
        self.error = (np.diff(X.indptr).max() + 8) * float(np.finfo(float).eps)
        self.lengths = (1 - self.error) * _squared_lengths(scaled)

    def _scaled(self, X: Matrix) -> Matrix:
        return sp.csr_matrix((X.data * self.scale[X.indices], X.indices, X.indptr), X.shape)

    def search(self, queries: Matrix, lists: Shortlists) -> Array:
        scaled = self._scaled(queries)
        lengths = _squared_lengths(scaled)
        margin, share = (12 * self.error + 4 * TIE) * lengths + 1e-300, 6 * self.error + 4 * TIE
        width = -(-len(self.lengths) // LANES) * LANES
        room = np.full((min(max(2**16 // width, 1), len(lengths)), width), np.nan)
        parts = _parts(scaled)
        for first in range(0, len(lengths), len(room)):
            tile = room[: len(lengths) - first]
            kernels.sparse_keys(parts, first, self.columns, self.lengths, tile)
            theirs = (array[first:] for array in lists.arrays)
            kernels.offer_tile(tile, 0, *theirs, lists.keep, margin[first:], share)
        kernels.prune_all(*lists.arrays, lists.keep, margin, share)
        kernels.measure_sparse(_parts(queries), _parts(self.X), self.scale, *lists.arrays)
        errors = self.error + np.diff(queries.indptr) * np.finfo(float).eps
        return lists.state[:, LIMIT] + (1 - errors) * lengths


def _parts(X: Matrix) -> tuple[Array, Array, Array]:
    return X.data, X.indices, X.indptr


def _squared_lengths(X: Matrix) -> Array:
    return np.asarray(X.multiply(X).sum(axis=1)).ravel()


def choose_index(X: Matrix, scale: Array, k: int) -> Index:
    """The quickest index for about `k` neighbours among the shuffled rows `X`.

    A tree's worth depends on how many dimensions the rows really fill, so a few of them try it out.
    """
    if sp.issparse(X):
        return Columns(X, scale)
    width = X.shape[1]
    if width <= _NEVER_TREE:
        tree = Tree(X, scale)
        # For each row read, a tree costs about `width` and a tile about 1 + width / 20.
        if width <= _ALWAYS_TREE or tree.share_read(X[:32], k) * width < 1 + width / 20:
            return tree
    return Tiles(X, scale)
