"""A table in bins of one byte: by column, to move rows between leaves, and by row, to fill histograms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metricfit._features.rows import count_below
from metricfit._jit import kernel
from metricfit._learners.trees.forest import NO_TREES, Forest, Trees, starts_of
from metricfit._learners.trees.histograms import AHEAD, LAYOUT, MISSING, STEP, SlotLists, slot_of
from metricfit._runtime import in_order
from metricfit._simd import SET_ROWS, prefetch
from metricfit._types import Array, Matrix

_BLOCK, _BLOCK_ROWS = 512, 1024  # Rows that are binned together, and that are listed together.
_MOST_ROWS = 200_000
_THREADED_FROM = 30_000  # Rows.
_HIGHEST = np.finfo(np.float32).max
# Dense columns are copied a cache line at a time, unless that takes much memory.
_COLUMNS_AT_ONCE, _CELLS_AT_ONCE = 16, 2**22
_SPARSE = 32  # A column is kept sparse if fewer than one row in so many is outside its usual bin.

Limits = tuple[int, int]  # The most bins of a column, and the fewest rows of a bin.


@kernel
def find_edges(ordered: Array, zeros: int, most: int, fewest_rows: int, edges: Array) -> tuple[int, int]:
    """Cut sorted numbers, and so many further `zeros`, into bins. Return their count, and the median's bin.

    A value that would fill a bin has one to itself, and the others share the rest about equally.
    """
    values, counts = np.empty(len(ordered) + 1, np.float32), np.zeros(len(ordered) + 1, np.int64)
    distinct = total = at = 0
    while zeros or (at < len(ordered) and ordered[at] == ordered[at]):
        if zeros and not (at < len(ordered) and ordered[at] < 0):
            value, count, zeros = np.float32(0), zeros, 0
        else:
            value, count, at = ordered[at], 1, at + 1
        distinct += distinct == 0 or value != values[distinct - 1]
        values[distinct - 1] = value
        counts[distinct - 1] += count
        total += count
    full = max(total / most if distinct > most else 0, fewest_rows)
    rows_left, bins_left = total, most
    for k in range(distinct):
        if counts[k] >= full:
            rows_left, bins_left = rows_left - counts[k], bins_left - 1
    edges[:] = _HIGHEST
    bins = held = passed = median = 0
    for k in range(distinct - 1):
        held, passed = held + counts[k], passed + counts[k]
        enough = distinct <= most or held * bins_left >= rows_left or max(counts[k], counts[k + 1]) >= full
        if enough and held >= fewest_rows and bins < most - 1:
            middle = np.float32(values[k] / 2 + values[k + 1] / 2)
            edges[bins] = middle if middle < values[k + 1] else values[k]
            if counts[k] < full:
                rows_left, bins_left = rows_left - held, bins_left - 1
            bins, held, median = bins + 1, 0, median + (2 * passed < total)
    return bins + (distinct > 0), median


@kernel
def _bins_of(values: Array, edges: Array, count: int) -> Array:
    """Each value's bin, of the first `count`. A block takes each step of the search together."""
    bins, below = np.empty(len(values), np.uint8), np.empty(_BLOCK, np.uint32)
    for first in range(0, len(values), _BLOCK):
        block, out = values[first : first + _BLOCK], bins[first : first + _BLOCK]
        below[:] = 0
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            if step < count:
                for i in range(len(block)):
                    below[i] += np.uint32(step) * (edges[np.uint32(below[i] + step - 1)] < block[i])
        for i in range(len(block)):
            out[i] = below[i] if block[i] == block[i] else MISSING
    return bins


@kernel
def _find_bins(numbers: Array, edges: Array, out: Array) -> None:
    for first in range(0, len(numbers), _BLOCK):
        for j in range(numbers.shape[1]):
            bins = _bins_of(numbers[first : first + _BLOCK, j].copy(), edges[j], MISSING)
            for i in range(len(bins)):
                out[first + i, j] = bins[i]


@kernel
def _look_up(bins: Array, levels: Array, out: Array) -> None:
    for i in range(len(bins)):
        for j in range(bins.shape[1]):
            out[i, j] = levels[j, bins[i, j]]


@dataclass(frozen=True)
class Bins:
    """The bins of the rows on disk. Bin b holds the values above edge b − 1, up to edge b."""

    edges: Array  # Shaped (columns, 256), as is the next.
    levels: Array  # A value from each bin, to stand for it.

    @classmethod
    def learn(cls, numbers: Array) -> "Bins":
        """A bin for each value, or where there are too many, bins of about equally many rows."""
        edges = np.full((numbers.shape[1], MISSING + 1), _HIGHEST, np.float32)
        levels = np.zeros_like(edges)
        for j, column in enumerate(numbers[:: 1 + len(numbers) // _MOST_ROWS].T):
            known = np.sort(column[~np.isnan(column)].astype(np.float32))
            if find_edges(known, 0, MISSING, 1, edges[j])[0]:
                levels[j] = known[np.searchsorted(known, edges[j], side="right") - 1]
        levels[:, MISSING] = np.nan
        return cls(edges, levels)

    def of(self, numbers: Array) -> Array:
        out = np.empty(numbers.shape, np.uint8)
        _find_bins(np.ascontiguousarray(numbers), self.edges, out)
        return out

    def values(self, bins: Array) -> Array:
        _look_up(
            np.require(bins, requirements=("C", "W")), self.levels, out := np.empty(bins.shape, np.float32)
        )
        return out

    def snap_thresholds(self, forest: Forest) -> Forest:
        """Move each threshold to the edge of a bin, so that a raw row scores as its `values` do."""
        trees = forest.trees
        threshold = trees.threshold.copy()
        for j in np.unique(trees.column[trees.column < len(self.edges)]):
            splits = trees.column == j
            passed = np.searchsorted(self.levels[j, :MISSING], threshold[splits], side="right")
            threshold[splits] = np.where(passed > 0, self.edges[j, passed - 1], -_HIGHEST)
        return Forest(trees._replace(threshold=threshold), forest.offset)


@dataclass(frozen=True)
class BinnedMatrix:
    """Binned numbers, then category codes, which are never all held as floats."""

    bins: Bins
    numbers: Array
    codes: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), self.numbers.shape[1] + self.codes.shape[1]


class Cells(NamedTuple):
    """Each row's bin, column after column. A sparse column lists rows, and the rest have its usual bin."""

    row_count: int
    starts: Array  # Per column, and one more: where it begins in `bins` and in `rows`.
    bins: Array  # After the last column, there is room to spell out a sparse one.
    rows: Array


@kernel(inner=True)
def column_start(cells: Cells, layout: Any, first: int, end: int) -> int:
    """Where a column begins in `cells.bins`. A sparse one is spelled out, from row `first` up to `end`."""
    starts, bins, rows, line = cells.starts, cells.bins, cells.rows, layout.line
    start, room = starts[line, 0], starts[-1, 0]
    if starts[line + 1, 0] - start == cells.row_count:
        return start
    usual, listed = np.uint8(layout.usual), rows[starts[line, 1] : starts[line + 1, 1]]
    for at in range(np.uint64(room + first), np.uint64(room + end)):
        bins[at] = usual
    for k in range(count_below(listed, first), count_below(listed, end)):
        bins[room + listed[k]] = bins[start + k]
    return room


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
    """The columns that can be split. The arrays have a line for each."""

    original: Array  # Its place in the table.
    layouts: Array
    cuts: Array  # The upper edge of each bin of numbers, or the code of each bin of categories.
    cells: Cells

    @classmethod
    def of(
        cls,
        X: Matrix,
        categorical: Sequence[int],
        monotone: Mapping[int, int],
        numbers: Limits,
        codes: Limits,
    ) -> "BinnedColumns":
        """Bin the columns within their kind's limits. A category that gets no bin counts as missing."""
        count, columns = X.shape
        layouts, cuts = np.zeros(columns, LAYOUT), np.zeros((columns, MISSING + 1), np.float32)
        coded, kept = set(categorical), list[int]()

        def one(column: tuple[int, tuple[Array | slice, Array]]) -> tuple[Array, Array]:
            """Lay out a column. Return its bins, and if they are few, their rows."""
            j, (rows, values) = column
            with_zero, zeros = np.concatenate([values, [0]], dtype=np.float32), count - len(values)
            if j in coded:
                size, usual, stored = _of_categories(with_zero, zeros, *codes, cuts[j])
            else:
                size, usual, stored = _of_numbers(with_zero, zeros, *numbers, cuts[j])
            bins = np.full(count, stored[-1])
            bins[rows] = stored[:-1]
            has_missing = bins.max() == MISSING
            slots = size + has_missing if j in coded else size - 1 + has_missing * size
            layouts[j] = 0, size, usual, has_missing, j in coded, monotone.get(j, 0), 0, slots
            if _SPARSE * np.count_nonzero(unusual := bins != usual) < count:
                return bins[unusual], np.flatnonzero(unusual).astype(np.uint32)
            return bins, np.empty(0, np.uint32)

        all_bins, all_rows, starts = bytearray(), bytearray(), [(0, 0)]
        each = (
            in_order(one, enumerate(_columns(X)))
            if count >= _THREADED_FROM
            else map(one, enumerate(_columns(X)))
        )
        for j, (bins, rows) in enumerate(each):
            if layouts[j]["bins"] + layouts[j]["has_missing"] > 1:
                kept.append(j)
                all_bins += bins.data
                all_rows += rows.data
                starts.append((len(all_bins), len(all_rows) // 4))
        all_bins += bytes(count + SET_ROWS)
        layouts["line"][kept] = range(len(kept))
        arrays = np.array(starts), np.frombuffer(all_bins, np.uint8), np.frombuffer(all_rows, np.uint32)
        return cls(np.array(kept, np.int32), layouts[kept], cuts[kept], Cells(count, *arrays))

    def trees(self, grown: Sequence[BinnedTree]) -> Trees:
        """Trees that send a raw row where these send its bins."""
        if not grown:
            return NO_TREES
        every, sizes = BinnedTree(*map(np.concatenate, zip(*grown))), [len(tree.source) for tree in grown]
        asked = np.array([len(tree.column) for tree in grown])
        question = every.question + np.repeat(asked.cumsum() - asked, sizes)
        column = every.column[question]
        coded = self.layouts["categorical"][column] > 0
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
    if isinstance(X, BinnedMatrix):
        yield from ((slice(None), levels[bins]) for levels, bins in zip(X.bins.levels, X.numbers.T))
        yield from ((slice(None), codes) for codes in X.codes.T)
    elif isinstance(X, np.ndarray):
        step = int(np.clip(_CELLS_AT_ONCE // len(X), 1, _COLUMNS_AT_ONCE))
        for j in range(0, X.shape[1], step):
            yield from ((slice(None), column) for column in X[:, j : j + step].copy().T)
    else:
        X = X.tocsc()
        X.sum_duplicates()
        yield from ((X.indices[a:b], X.data[a:b]) for a, b in zip(X.indptr, X.indptr[1:]))


def _of_numbers(values: Array, zeros: int, most: int, fewest: int, edges: Array) -> tuple[int, int, Array]:
    """The count of bins, the usual one, and each value's bin. The last value stands for the `zeros`."""
    count, usual = find_edges(np.sort(values[:-1]), zeros, most, fewest, edges)
    return count, usual, _bins_of(values, edges, count)


def _of_categories(values: Array, zeros: int, most: int, fewest: int, codes: Array) -> tuple[int, int, Array]:
    """The same for categories, of which the commonest comes first."""
    places = np.fmax(values + 1, 0).astype(np.intp)
    counts = np.bincount(places)[1:]
    counts[0] += zeros - 1
    common = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts >= max(fewest, 1)))]
    codes[: len(common)] = common
    table = np.full(len(counts) + 1, MISSING, np.uint8)
    table[common + 1] = np.arange(len(common))
    return len(common), 0, table[places]


def slot_lists(columns: BinnedColumns, most_one_hot: int) -> SlotLists:
    """List each row's slots. A column of up to `most_one_hot` categories is split one against the rest."""
    by_sets = (columns.layouts["categorical"] > 0) & (columns.layouts["slots"] > most_one_hot)
    layouts = columns.layouts[np.argsort(by_sets, kind="stable")]
    owner = _lay_out(layouts)
    _count_slots(columns.cells, layouts, counts := np.zeros(columns.cells.row_count, np.int32))
    starts = starts_of(counts + -counts % STEP)
    starts = starts.astype(np.uint32 if starts[-1] < 2**32 else np.uint64)
    slots = np.empty(starts[-1], np.uint16 if len(owner) <= 2**16 else np.uint32)
    _list_slots(columns.cells, layouts, starts, len(owner) - len(layouts) - STEP, slots)
    return SlotLists(layouts, len(layouts) - int(by_sets.sum()), owner, starts, slots)


@kernel
def _lay_out(layouts: Array) -> Array:
    """Give each column its place among the slots, and return the column of each slot."""
    count = 0
    for layout in layouts:
        layout.start, count = count, count + layout.slots
    owner = np.zeros(count + STEP + len(layouts), np.int32)
    for j, layout in enumerate(layouts):
        for k in range(layout.start, layout.start + layout.slots):
            owner[k] = j
        owner[count + STEP + j] = j
    return owner


@kernel
def _count_slots(cells: Cells, layouts: Array, counts: Array) -> None:
    for j in range(len(layouts)):
        bins, usual = (
            cells.bins[column_start(cells, layouts[j], 0, len(counts)) :],
            layouts[j].usual,
        )
        for i in range(len(counts)):
            counts[i] += bins[i] != usual


@kernel
def _list_slots(cells: Cells, layouts: Array, starts: Array, spare_slot: int, slots: Array) -> None:
    table = np.empty((len(layouts), MISSING + 1), slots.dtype)
    for j, layout in enumerate(layouts):
        for bin_ in range(layout.bins):
            table[j, bin_] = layout.start + slot_of(layout, bin_)
        table[j, MISSING] = layout.start + slot_of(layout, MISSING)
    ends = np.empty(_BLOCK_ROWS, starts.dtype)
    for first in range(0, cells.row_count, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, cells.row_count - first)
        for i in range(count):
            ends[i] = starts[first + i]
        for j, layout in enumerate(layouts):
            block = cells.bins[column_start(cells, layout, first, first + count) + first :]
            usual, slot_of_bin = layout.usual, table[j]
            for i in range(count):
                if block[i] != usual:
                    slots[ends[i]] = slot_of_bin[block[i]]
                    ends[i] += 1
        for i in range(count):
            for at in range(ends[i], starts[first + i + 1]):
                slots[at] = spare_slot + at % STEP


@kernel
def select_lists(whole: SlotLists, chosen: Array, rows: Array, room: Array) -> SlotLists:
    """The lists of some columns, in their order, and of some rows, which are numbered afresh.

    `room` must be able to hold all the lists, and a few slots more.
    """
    layouts, plain = np.empty(len(chosen), whole.layouts.dtype), 0
    for at, j in enumerate(chosen):
        layouts[at], plain = whole.layouts[j], plain + (j < whole.plain)
    owner = _lay_out(layouts)
    spare = len(owner) - len(layouts) - STEP
    renamed = np.full(len(whole.owner), spare, room.dtype)
    slots, starts = whole.slots, np.zeros(len(rows) + 1, whole.starts.dtype)
    for at, j in enumerate(chosen):
        for k in range(layouts[at].slots):
            renamed[whole.layouts[j].start + k] = layouts[at].start + k
    end = np.uint64(0)
    for i, row in enumerate(rows):
        if i + AHEAD < len(rows):
            prefetch(slots, np.int64(whole.starts[rows[i + AHEAD]]))
        for at in range(whole.starts[row], whole.starts[row + np.uint32(1)]):
            room[end] = slot = renamed[slots[at]]
            end += np.uint64(slot != spare)
        for k in range(STEP - 1):
            room[end + np.uint64(k)] = spare + k
        starts[i + 1] = end = (end + np.uint64(STEP - 1)) & ~np.uint64(STEP - 1)
    return SlotLists(layouts, plain, owner, starts, room)
