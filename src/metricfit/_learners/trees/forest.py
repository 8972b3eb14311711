"""A sum of trees, held as arrays: saving, checking, scoring and explaining it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple, get_args

import numpy as np

from metricfit._jit import kernel
from metricfit._learners.trees import shapley
from metricfit._learners.trees.routing import Routes
from metricfit._runtime import in_order
from metricfit._saved import Number, saved_array, saved_as
from metricfit._simd import SET_ROWS
from metricfit._types import Array, Matrix, State

_BLOCK_ROWS, _BLOCK_CELLS = 4096, 2**21
_LARGEST = float(np.finfo(np.float32).max)


class Trees(NamedTuple):
    """Trees, one after another, each as the list of its splits in the order they were made.

    All rows start in leaf 0. A tree's split i moves some rows of leaf `source` to leaf i + 1: those
    above `threshold`, or, where the split has codes, those whose category is not among them. With no
    pointers to follow, a damaged file cannot make a kernel loop. Deep trees have 16 bits for `sizes` and
    `source`, and are scored by following each row's path.
    """

    sizes: Annotated[Array, np.uint8]  # Per tree: its splits. It has one more leaf.
    source: Annotated[Array, np.uint8]  # Per split, as are the next five.
    column: Annotated[Array, np.int32]
    threshold: Annotated[Array, np.float32]
    missing_moves: Annotated[Array, np.bool_]
    gain: Annotated[Array, np.float32]
    code_counts: Annotated[Array, np.int32]  # 0 for a split on numbers.
    codes: Annotated[Array, np.int32]
    values: Annotated[Array, np.float64]  # Per leaf.
    counts: Annotated[Array, np.int32]  # Per leaf: its training rows.


_DTYPES = {name: get_args(hint)[1] for name, hint in Trees.__annotations__.items()}
NO_TREES = Trees(**{name: np.zeros(0, dtype) for name, dtype in _DTYPES.items()})


def starts_of(lengths: Array) -> Array:
    """Where each of consecutive runs begins, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def checked_trees(state: State, n_columns: int) -> Trees:
    """The trees of a saved state, or a ValueError if a kernel could not safely run on them."""
    is_deep = getattr(state.get("sizes"), "dtype", None) == np.uint16
    dtypes = _DTYPES | dict.fromkeys(("sizes", "source") if is_deep else (), np.uint16)
    saved = [saved_array(state.get(name), dtype, None, largest=_LARGEST) for name, dtype in dtypes.items()]
    # Copies are writable, so that the kernels are compiled for one kind of array only.
    trees = Trees(*(array.copy() for array in saved))

    def require(holds: Any, problem: str) -> None:
        if not np.all(holds):
            raise ValueError(f"the trees {problem}")

    starts = starts_of(trees.sizes)
    splits, leaves = starts[-1], starts[-1] + len(trees.sizes)
    per_split = (trees.source, trees.column, trees.threshold, trees.missing_moves, trees.gain)
    require([len(a) == splits for a in (*per_split, trees.code_counts)], "disagree on their splits")
    require(len(trees.values) == len(trees.counts) == leaves < 2**31, "disagree on their leaves")
    require(trees.code_counts >= 0, "have a negative number of categories")
    require(trees.code_counts.sum(dtype=np.int64) == len(trees.codes) < 2**31, "disagree on their categories")
    require(trees.source <= np.arange(splits) - np.repeat(starts[:-1], trees.sizes), "split an absent leaf")
    require((trees.column >= 0) & (trees.column < min(n_columns, 2**30)), "use an absent column")
    require(trees.missing_moves.view(np.uint8) <= 1, "have a flag that is neither true nor false")
    require(trees.counts > 0, "have a leaf without rows")
    require(trees.codes >= 0, "have a negative category")
    require(trees.gain >= 0, "have a negative gain")
    return trees


_NODE = np.dtype(
    [
        ("column", "i4"),
        ("threshold", "f4"),
        ("next", "i4", 2),
        ("codes", "i4"),
        ("code_count", "i4"),
        ("missing_moves", "i4"),
    ],
    align=True,
)


class Nodes(NamedTuple):
    """Trees as linked nodes, to follow one row down its own path. For many rows, `Routes` are quicker.

    A link is a split's place, or for a leaf −1 less its place. `next` is for staying, then for moving.
    """

    roots: Array
    splits: Array
    codes: Array
    values: Array

    @classmethod
    def of(cls, trees: Trees) -> "Nodes":
        splits = np.zeros(len(trees.column), _NODE)
        for name in ("column", "threshold", "missing_moves"):
            splits[name] = getattr(trees, name)
        splits["codes"], splits["code_count"] = starts_of(trees.code_counts)[:-1], trees.code_counts
        roots, links = np.empty(len(trees.sizes), np.int32), np.empty((len(splits), 2), np.int32)
        _link_nodes(trees.sizes, trees.source, roots, links)
        splits["next"] = links
        return cls(roots, splits, trees.codes.astype(np.float32), trees.values.copy())


@kernel
def _link_nodes(sizes: Array, source: Array, roots: Array, links: Array) -> None:
    """Fill in the links of `Nodes`. From a tree's last split back, a leaf leads to its earliest split yet."""
    leads, first = np.empty(2**16 + 1, np.int32), 0
    for tree in range(len(sizes)):
        size = int(sizes[tree])
        for leaf in range(size + 1):
            leads[leaf] = -1 - (first + tree + leaf)
        for i in range(size - 1, -1, -1):
            split = first + i
            links[split, 0], links[split, 1] = leads[source[split]], leads[i + 1]
            leads[source[split]] = split
        roots[tree] = leads[0]
        first += size


@kernel
def _walk(
    X: Array, roots: Array, splits: Array, codes: Array, values: Array, offset: float, out: Array
) -> None:
    """Score each row by its paths. All trees take a step together, so that none waits for memory."""
    reached, going = np.empty(len(roots), np.int32), np.empty(len(roots), np.uint32)
    for i in range(len(out)):
        count = np.uint64(0)
        for tree in range(len(roots)):
            reached[tree], going[count] = roots[tree], tree
            count += np.uint64(roots[tree] >= 0)
        while count:
            before, count = count, np.uint64(0)
            for k in range(before):
                split = splits[np.uint32(reached[going[k]])]
                x = X[i, np.uint32(split.column)]
                moves = (x > split.threshold) | ((x != x) & (split.missing_moves != 0))
                if split.code_count:
                    moves = True
                    for code in range(split.codes, split.codes + split.code_count):
                        moves &= x != codes[np.uint32(code)]
                reached[going[k]] = link = split.next[np.uint8(moves)]
                going[count] = going[k]
                count += np.uint64(link >= 0)
        out[i] = offset
        for tree in range(len(roots)):
            out[i] += values[np.uint32(-1 - reached[tree])]


class Forest:
    """`offset` plus the sum of `trees`.

    Rows are dense or CSR, and are read as float32. NaN is missing. A categorical column holds whole
    codes from 0; any other value in it counts as a category that training never saw.
    """

    def __init__(self, trees: Trees = NO_TREES, offset: float = 0.0) -> None:
        self.trees = trees
        self.offset = float(offset)

    def __len__(self) -> int:
        return len(self.trees.sizes)

    @property
    def is_deep(self) -> bool:
        return bool(self.trees.sizes.dtype != np.uint8)

    @classmethod
    def weighted_sum(cls, forests: Sequence["Forest"], weights: Any, offset: float = 0.0) -> "Forest":
        """One forest that scores `offset` plus the weighted sum of the scores of `forests`."""
        parts = [NO_TREES]
        for forest, weight in zip(forests, map(float, weights), strict=True):
            if weight:
                trees = forest.trees
                parts.append(trees._replace(values=trees.values * weight, gain=trees.gain * abs(weight)))
                offset += forest.offset * weight
        return cls(Trees(*map(np.concatenate, zip(*parts))), offset)

    @classmethod
    def total(cls, forests: Sequence["Forest"]) -> "Forest":
        return cls.weighted_sum(forests, np.ones(len(forests)))

    def after(self, count: int) -> "Forest":
        """The trees after the first `count`, without the offset."""
        trees = self.trees
        splits = int(trees.sizes[:count].sum(dtype=np.int64))
        starts = {"sizes": count, "codes": int(trees.code_counts[:splits].sum())}
        starts |= dict.fromkeys(("values", "counts"), splits + count)
        return Forest(Trees(*(array[starts.get(name, splits) :] for name, array in trees._asdict().items())))

    def score(self, X: Matrix) -> Array:
        """The raw score of each row."""
        if not len(self):
            return np.full(X.shape[0], self.offset)
        if self.is_deep:
            every = np.arange(X.shape[1], dtype=np.uint32)
            scores = self._by_block(X, every, _BLOCK_ROWS, lambda block, _: self.score_few(block))
        else:
            work = partial(self._routes.sums, offset=self.offset)
            scores = self._by_block(X, self._columns[0], _BLOCK_ROWS, work)
        return np.concatenate([np.empty(0), *scores])

    def score_few(self, X: Array) -> Array:
        """The very same scores, for a few dense float32 rows that have every column."""
        _walk(X, *self.nodes, self.offset, scores := np.empty(len(X)))
        return scores

    @cached_property
    def nodes(self) -> Nodes:
        return Nodes.of(self.trees)

    def contributions(self, X: Matrix) -> Array:
        """Each column's Shapley contribution, then the base: shape (n, d + 1). A row sums to its score."""
        used, column = self._columns
        result = np.zeros((X.shape[0], X.shape[1] + 1))
        result[:, -1] = self._base

        def work(block: Array, at: Array) -> Array:
            return shapley.contributions(np.ascontiguousarray(block.T[at]), self.trees, column).T

        if len(self) and len(result):
            result[:, used] = np.vstack(list(self._by_block(X, used, shapley.BLOCK_ROWS, work)))
        return result

    def to_state(self) -> State:
        return {"offset": self.offset, **self.trees._asdict()}

    @classmethod
    def from_state(cls, state: State, n_columns: int) -> "Forest":
        if not isinstance(state, dict):
            raise ValueError("the trees are missing")
        return cls(checked_trees(state, n_columns), saved_as(state.get("offset"), Number))

    def _by_block(
        self, X: Matrix, used: Array, size: int, work: Callable[[Array, Array], Array]
    ) -> Iterator[Array]:
        """Call `work` with each block of rows, dense and in float32, and the places of the `used` columns."""
        if (last := self.trees.column.max(initial=-1)) >= X.shape[1]:
            raise ValueError(f"the trees read column {last}, but the rows have {X.shape[1]} columns")
        dense = isinstance(X, np.ndarray)
        if not dense:
            X, used = X[:, used], np.arange(len(used), dtype=np.uint32)
        size = min(size, SET_ROWS * (1 + _BLOCK_CELLS // (SET_ROWS * X.shape[1] + 1)))

        def one(start: int) -> Array:
            block = X[start : start + size]
            return work(np.require(block if dense else block.toarray(), np.float32, ("C", "W")), used)

        return in_order(one, range(0, X.shape[0], size), ahead=8)

    @cached_property
    def _columns(self) -> tuple[Array, Array]:
        """The columns that some split reads, and each split's position among them."""
        used, position = np.unique(self.trees.column, return_inverse=True)
        return used.astype(np.uint32), position.astype(np.uint32)

    @cached_property
    def _routes(self) -> Routes:
        return Routes.of(self.trees, self._columns[1])

    @cached_property
    def _base(self) -> float:
        """The mean score of the training rows."""
        trees = self.trees
        tree = np.repeat(np.arange(len(self)), trees.sizes.astype(int) + 1)
        return self.offset + float(trees.values @ (trees.counts / np.bincount(tree, trees.counts)[tree]))
