"""A table as columns of bins, and the trees that were grown on those bins, as a forest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metricfit._trees.bins import MISSING, bins_of, find_edges
from metricfit._trees.histograms import SHAPE, slot_counts
from metricfit._trees.layout import NO_TREES, Trees
from metricfit._types import Array, Matrix

_TURNED = 16  # Dense columns are taken a cache line at a time.


class BinnedTree(NamedTuple):
    """One tree, as in `Trees`. Several splits may ask the same question."""

    column: Array  # Per question: its place among the binned columns.
    moves: Array  # Per question and bin: 1 if a row of that bin moves to the new leaf.
    question: Array  # Per split, as are the next two.
    source: Array
    gain: Array
    values: Array  # Per leaf.
    counts: Array


@dataclass(frozen=True)
class BinnedColumns:
    """The columns that can be split. Each array has a line for each."""

    original: Array  # Its place in the table.
    shapes: Array
    cuts: Array  # The upper edge of each bin of numbers, or the code of each bin of categories.
    bins: Array  # Of each row.

    @classmethod
    def of(
        cls, X: Matrix, categorical: Sequence[int], *, numbers: tuple[int, int], categories: tuple[int, int]
    ) -> "BinnedColumns":
        """`numbers` and `categories` give the most bins of a column, and the fewest rows of a bin.

        A category that gets no bin counts as missing.
        """
        rows, columns = X.shape
        shapes, bins = np.zeros(columns, SHAPE), np.empty((columns, rows), np.uint8)
        cuts, coded, kept = np.zeros((columns, MISSING + 1), np.float32), set(categorical), list[int]()
        for j, (where, values) in enumerate(_columns(X)):
            at, zeros = len(kept), rows - len(values)
            if j in coded:
                count, usual, found = _of_categories(values, zeros, *categories, cuts[at])
            else:
                count, usual, found = _of_numbers(values, zeros, *numbers, cuts[at])
            bins[at] = found[-1]
            bins[at, where] = found[:-1]
            gaps = bins[at].max() == MISSING
            if count + gaps > 1:
                shapes[at] = at, count, usual, gaps, j in coded, 0, 0
                kept.append(j)
        shapes = shapes[: len(kept)]
        shapes["slots"] = slot_counts(shapes)
        return cls(np.array(kept, np.int32), shapes, cuts[: len(kept)], bins[: len(kept)])

    def trees(self, grown: Sequence[BinnedTree]) -> Trees:
        """Trees that send a raw row where these send its bins."""
        if not grown:
            return NO_TREES
        every, sizes = BinnedTree(*map(np.concatenate, zip(*grown))), [len(tree.source) for tree in grown]
        asked = np.array([len(tree.column) for tree in grown])
        question = every.question + np.repeat(asked.cumsum() - asked, sizes)
        column, coded = every.column[question], self.shapes["coded"][every.column[question]] > 0
        # Where no number moves, this is -1: the edge that nothing passes.
        last = every.moves[:, :MISSING].argmax(axis=1)[question] - 1
        stay = every.moves[question[coded], :MISSING] == 0
        split, place = np.nonzero(stay)
        code_counts = np.zeros(len(column), int)
        code_counts[coded] = stay.sum(axis=1)
        trees = Trees(
            sizes=np.array(sizes),
            source=every.source,
            column=self.original[column],
            threshold=self.cuts[column, last],
            missing_moves=every.moves[question, MISSING],
            gain=every.gain,
            code_counts=code_counts,
            codes=self.cuts[column[coded][split], place],
            values=every.values,
            counts=every.counts,
        )
        return Trees(*(array.astype(like.dtype, copy=False) for array, like in zip(trees, NO_TREES)))


def _columns(X: Matrix) -> Iterator[tuple[Array | slice, Array]]:
    """Each column's stored rows, and their values."""
    if isinstance(X, np.ndarray):
        for j in range(0, X.shape[1], _TURNED):
            yield from ((slice(None), column) for column in X[:, j : j + _TURNED].copy().T)
        return
    X = X.tocsc()
    X.sum_duplicates()
    yield from ((X.indices[a:b], X.data[a:b]) for a, b in zip(X.indptr, X.indptr[1:]))


def _with_zero(values: Array) -> Array:
    extended = np.zeros(len(values) + 1, np.float32)
    extended[:-1] = values
    return extended


def _of_numbers(values: Array, zeros: int, most: int, fewest: int, edges: Array) -> tuple[int, int, Array]:
    """The count of bins, the usual one, and the bin of each value and then of 0."""
    values = _with_zero(values)
    count, usual = find_edges(np.sort(values[:-1]), zeros, most, fewest, edges)
    return count, usual, bins_of(values, edges, count)


def _of_categories(values: Array, zeros: int, most: int, fewest: int, codes: Array) -> tuple[int, int, Array]:
    """The same for categories, of which the commonest comes first."""
    places = np.fmax(_with_zero(values) + 1, 0).astype(np.intp)
    counts = np.bincount(places)[1:]
    counts[0] += zeros - 1
    common = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts >= max(fewest, 1)))]
    codes[: len(common)] = common
    table = np.full(len(counts) + 1, MISSING, np.uint8)
    table[common + 1] = np.arange(len(common))
    return len(common), 0, table[places]
