"""Three ways to shortlist the rows nearest to a query: a tree, dense tiles and sparse columns.

Each index's `search` fills shortlists with rows and their exact squared distances. It returns each query's
floor: a squared distance that no row left off its list is under.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from metricfit._learners.neighbors import kernels
from metricfit._learners.neighbors.kernels import LANES, LIMIT, PRUNE_AT, SIZE, TIE
from metricfit._simd import aligned_zeros, has_feature
from metricfit._types import Array, Matrix

_TILE_ROWS = 7 * LANES  # Not a power of two, at which a tile's lines would compete for the same cache.
# Up to this width a tree always wins, and beyond the next it is not worth building one to find out.
_ALWAYS_TREE, _NEVER_TREE = 5, 64
# Integer products repay their compiling and their longer shortlists only from this width and size.
_INTEGER_WIDTH, _INTEGER_CELLS = 16, 2**17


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
        order = self.order[leaf * LANES :][:rows]
        order[:] = order[split]
        self.right[node] = node + 2 * half
        self._grow(node + 1, leaf, columns.take(split[: half * LANES], axis=1))
        self._grow(node + 2 * half, leaf + half, columns.take(split[half * LANES :], axis=1))

    def _walk(self, queries: Array, lists: Shortlists) -> int:
        queries = np.ascontiguousarray(queries, float)
        tree = self.boxes, self.right, self.leaves
        return kernels.walk_tree(queries, self.scale, tree, lists.arrays, lists.keep)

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
        self.tiles = []
        for at in range(0, len(X), _TILE_ROWS):
            centred, lengths = self._centred(X[at : at + _TILE_ROWS])
            offsets = np.full(-(-len(lengths) // LANES) * LANES, np.nan, np.float32)
            offsets[: len(lengths)] = (1 - self.error) * lengths
            self.tiles.append((len(offsets), self._right(-2 * centred, 4 * lengths, offsets)))

    @property
    def error(self) -> float:
        """Rounding moves |x|² - 2 q·x by less than this share of |x|² + |q|²."""
        return (len(self.scale) + 4) * float(np.finfo(np.float32).eps)

    def _centred(self, X: Array) -> tuple[Array, Array]:
        # Clipping can only shorten a distance, so the bound stays a bound.
        centred = np.clip((X - self.centre) * self.scale * self.zoom, -(2.0**70), 2.0**70)
        return centred, np.einsum("ij,ij->i", centred, centred)

    def _right(self, rows: Array, lengths: Array, offsets: Array) -> Any:
        tile = np.zeros((rows.shape[1] + 1, len(offsets)), np.float32)
        tile[:-1, : len(rows)], tile[-1] = rows.T, offsets
        return tile

    def _left(self, queries: Array, lengths: Array) -> Any:
        return np.column_stack([queries, np.ones(len(queries))]).astype(np.float32)

    def _multiply(self, left: Any, right: Any, out: Array) -> None:
        with np.errstate(invalid="ignore"):
            np.matmul(left, right, out=out[: len(left)])

    def search(self, queries: Array, lists: Shortlists) -> Array:
        queries = np.ascontiguousarray(queries, float)
        centred, lengths = self._centred(queries)
        left = self._left(centred, lengths)
        # A key is at most 2·error·(|x|² + |q|²) short, and |x| is near |q| wherever that matters.
        pruning = lists.keep, 8 * self.error * lengths + 1e-20, 3 * self.error
        buffer = aligned_zeros((len(queries) + kernels.HEIGHT, _TILE_ROWS), np.float32)
        for number, (width, right) in enumerate(self.tiles):
            keys = buffer if width == _TILE_ROWS else np.empty((len(buffer), width), np.float32)
            self._multiply(left, right, keys)
            kernels.offer_tile(keys[: len(queries)], number * _TILE_ROWS, *lists.arrays, *pruning)
        kernels.prune_all(*lists.arrays, *pruning)
        kernels.measure_dense(queries, self.X, self.scale, *lists.arrays)
        return (lists.state[:, LIMIT] + (1 - self.error) * lengths - 1e-25) / self.zoom**2


class IntegerTiles(Tiles):
    """`Tiles` with rows rounded to 16 bits: up to twice as quick, but with looser bounds."""

    @property
    def error(self) -> float:
        # Rounding moves a row by up to half a step in each column.
        moved = len(self.scale) ** 0.5 / 2 / kernels.LENGTH
        return (1 + moved) ** 2 - 1 + 8 * float(np.finfo(np.float32).eps)

    def _right(self, rows: Array, lengths: Array, offsets: Array) -> Any:
        pairs, factors = kernels.rounded(rows, lengths, len(offsets))
        panels = aligned_zeros((len(pairs) // kernels.WIDTH, pairs.shape[1], kernels.WIDTH), np.int32)
        panels[:] = pairs.reshape(len(panels), kernels.WIDTH, -1).transpose(0, 2, 1)
        return panels, factors, offsets

    def _left(self, queries: Array, lengths: Array) -> Any:
        return kernels.rounded(queries, lengths, kernels.HEIGHT)

    def _multiply(self, left: Any, right: Any, out: Array) -> None:
        (queries, query_factors), (panels, factors, offsets) = left, right
        kernels.multiply(queries, query_factors, panels, factors, offsets, out)

    def is_sharp(self, queries: Array, keep: int) -> bool:
        """Whether the bounds are tight next to the distances of the `keep`-th neighbours."""
        lists = Shortlists(len(queries), keep)
        floors = self.search(queries, lists) * self.zoom**2
        return bool(np.mean(floors > 50 * self.error * self._centred(queries)[1]) >= 0.9)


class SparseColumns:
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
        buffer = np.full((min(max(2**16 // width, 1), len(lengths)), width), np.nan)
        parts = _parts(scaled)
        for first in range(0, len(lengths), len(buffer)):
            tile = buffer[: len(lengths) - first]
            kernels.sparse_keys(parts, first, self.columns, self.lengths, tile)
            keys, rows, state = (array[first:] for array in lists.arrays)
            kernels.offer_tile(tile, 0, keys, rows, state, lists.keep, margin[first:], share)
        kernels.prune_all(*lists.arrays, lists.keep, margin, share)
        kernels.measure_sparse(_parts(queries), _parts(self.X), self.scale, *lists.arrays)
        errors = self.error + np.diff(queries.indptr) * np.finfo(float).eps
        return lists.state[:, LIMIT] + (1 - errors) * lengths


def _parts(X: Matrix) -> tuple[Array, Array, Array]:
    return X.data, X.indices, X.indptr


def _squared_lengths(X: Matrix) -> Array:
    return np.asarray(X.multiply(X).sum(axis=1)).ravel()


def choose_index(X: Matrix, scale: Array, k: int) -> Tree | Tiles | SparseColumns:
    """The quickest index for about `k` neighbours among the shuffled rows `X`.

    A tree's worth depends on how many dimensions the rows really fill, so a few of them try it out.
    """
    if sp.issparse(X):
        return SparseColumns(X, scale)
    width = X.shape[1]
    if width <= _NEVER_TREE:
        tree = Tree(X, scale)
        # For each row read, a tree costs about `width` and a tile about 1 + width / 20.
        if width <= _ALWAYS_TREE or tree.share_read(X[:32], k) * width < 1 + width / 20:
            return tree
    if has_feature("avx2") and X.size >= _INTEGER_CELLS and width >= _INTEGER_WIDTH:
        integers = IntegerTiles(X, scale)
        if integers.is_sharp(X[:32], k + 1):
            return integers
    return Tiles(X, scale)
