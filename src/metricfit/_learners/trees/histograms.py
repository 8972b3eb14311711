"""A table's columns in bins, and histograms of their gradients in which one flat loop can try every split.

A row's gradient and Hessian are rounded to whole numbers, which share one int64. So a cell costs one
addition, and sums can be subtracted exactly.

Each column has a run of slots. A row adds to the slot of its bin, unless that is the column's usual bin.
`cumulate` then turns each slot into the sum of one side of a split: the side without the usual bin.

- Numbers: the bins below the usual one, rising, then those above it, falling. Any missing
  values come next, and then the first slots again, with the missing values added.
- Categories: all but the commonest together, then each of the others, then the missing values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metricfit._jit import kernel, prefetch
from metricfit._learners.trees.bins import MISSING, bins_of, find_edges
from metricfit._learners.trees.forest import NO_TREES, Trees
from metricfit._types import Array, Matrix

# A column's line in the binned rows, its count of bins, its usual bin, whether it has missing values and
# categories, and where its slots begin.
LAYOUT = np.dtype(
    [(name, np.int32) for name in ("line", "bins", "usual", "has_missing", "categorical", "start", "slots")]
)
_TOTAL = 2.0**30  # What the sizes of the rounded gradients add up to, and the Hessians too.


@kernel(reorder=True)
def pack(gradient: Array, hessian: Array, packed: Array) -> tuple[float, float]:
    """Round both into `packed`, and return the unit of each. A Hessian must not be negative."""
    gradient_sum = hessian_sum = np.float32(1e-20)
    for i in range(len(packed)):
        gradient_sum += abs(gradient[i])
        hessian_sum += hessian[i]
    gradient_scale, hessian_scale = np.float32(_TOTAL / gradient_sum), np.float32(_TOTAL / hessian_sum)
    for i in range(len(packed)):
        high, low = (
            np.int32(np.rint(gradient[i] * gradient_scale)),
            np.int32(np.rint(hessian[i] * hessian_scale)),
        )
        packed[i] = (np.int64(high) << 32) + low
    return float(1 / gradient_scale), float(1 / hessian_scale)


@kernel(inner=True)
def unpacked(total: int) -> tuple[float, float]:
    """A sum's gradient and Hessian, in their units."""
    return float(total >> 32), float(total & 0xFFFFFFFF)


@kernel(inner=True)
def slot_of(layout: Any, bin_: int) -> int:
    """The slot of any bin but the usual one."""
    if bin_ == MISSING:
        return layout.bins - 1 + layout.categorical
    return bin_ if layout.categorical or bin_ < layout.usual else layout.usual + layout.bins - 1 - bin_


@kernel(inner=True)
def cumulate(sums: Array, start: int, layout: Any) -> None:
    """Turn the sums of a column's bins, which begin at `start`, into those of the sides of its splits."""
    first, total = np.uint32(start), 0
    if layout.categorical:
        for k in range(first, np.uint32(first + layout.slots)):
            total += sums[k]
        sums[first] = total
        return
    turn, end = np.uint32(first + layout.usual), np.uint32(first + layout.bins - 1)
    for k in range(first, turn):
        total += sums[k]
        sums[k] = total
    total = 0
    for k in range(turn, end):
        total += sums[k]
        sums[k] = total
    if layout.has_missing:
        missing, shift = sums[end], np.uint32(layout.bins)
        for k in range(first, end):
            sums[k + shift] = sums[k] + missing


@kernel(inner=True)
def mark_moves(layout: Any, slot: int, moves: Array) -> None:
    """Say for each bin whether the split of this slot moves it: the high numbers, or the other categories."""
    if layout.categorical:
        for bin_ in range(MISSING + 1):
            moves[bin_] = bin_ >= layout.bins if slot == layout.bins else bin_ != slot
        return
    with_missing, slot = slot >= layout.bins - 1, slot % layout.bins
    rising = slot < layout.usual
    first = slot + 1 if rising else layout.usual + layout.bins - 1 - slot
    if slot == layout.bins - 1:
        first = MISSING
    for bin_ in range(MISSING):
        moves[bin_] = bin_ >= first
    moves[MISSING] = rising != with_missing


_COLUMNS_AT_ONCE = 16  # Dense columns are taken a cache line at a time.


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
    layouts: Array
    cuts: Array  # The upper edge of each bin of numbers, or the code of each bin of categories.
    bins: Array  # Of each row.

    @classmethod
    def of(
        cls, X: Matrix, categorical: Sequence[int], *, numbers: tuple[int, int], categories: tuple[int, int]
    ) -> "BinnedColumns":
        """Bin the columns. `numbers` and `categories` give the most bins, and the fewest rows of a bin.

        A category that gets no bin counts as missing.
        """
        rows, columns = X.shape
        layouts, bins = np.zeros(columns, LAYOUT), np.empty((columns, rows), np.uint8)
        cuts, coded, kept = np.zeros((columns, MISSING + 1), np.float32), set(categorical), list[int]()
        for j, (where, values) in enumerate(_columns(X)):
            at, zeros = len(kept), rows - len(values)
            if j in coded:
                count, usual, cells = _of_categories(values, zeros, *categories, cuts[at])
            else:
                count, usual, cells = _of_numbers(values, zeros, *numbers, cuts[at])
            bins[at] = cells[-1]
            bins[at, where] = cells[:-1]
            has_missing = bins[at].max() == MISSING
            if count + has_missing > 1:
                slots = count + has_missing if j in coded else count - 1 + has_missing * count
                layouts[at] = at, count, usual, has_missing, j in coded, 0, slots
                kept.append(j)
        return cls(np.array(kept, np.int32), layouts[: len(kept)], cuts[: len(kept)], bins[: len(kept)])

    def trees(self, grown: Sequence[BinnedTree]) -> Trees:
        """Trees that send a raw row where these send its bins."""
        if not grown:
            return NO_TREES
        every, sizes = BinnedTree(*map(np.concatenate, zip(*grown))), [len(tree.source) for tree in grown]
        asked = np.array([len(tree.column) for tree in grown])
        question = every.question + np.repeat(asked.cumsum() - asked, sizes)
        column, coded = every.column[question], self.layouts["categorical"][every.column[question]] > 0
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
        for j in range(0, X.shape[1], _COLUMNS_AT_ONCE):
            yield from ((slice(None), column) for column in X[:, j : j + _COLUMNS_AT_ONCE].copy().T)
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


_STEP = 4  # A row's list is padded to a multiple of this, with as many spare slots.
_AHEAD = 8
_BLOCK_ROWS = 256


class SlotLists(NamedTuple):
    """For each row, the slots that it adds to."""

    layouts: Array
    plain: int  # The later columns are split by sets of categories.
    owner: Array  # The column of each slot, spare ones included; and then 0, 1, 2 and so on for each column.
    starts: Array  # Per row, and one more.
    slots: Array

    @classmethod
    def of(cls, columns: BinnedColumns, most_one_hot: int) -> "SlotLists":
        """List the slots. A column of up to `most_one_hot` categories is split one against the rest."""
        by_sets = (columns.layouts["categorical"] > 0) & (columns.layouts["slots"] > most_one_hot)
        layouts = columns.layouts[np.argsort(by_sets, kind="stable")]
        owner = _lay_out(layouts)
        _count_slots(columns.bins, layouts, starts := np.zeros(columns.bins.shape[1] + 1, np.uint32))
        slots = np.empty(starts[-1], np.uint16 if len(owner) <= 2**16 else np.uint32)
        _list_slots(columns.bins, layouts, starts, len(owner) - len(layouts) - _STEP, slots)
        return cls(layouts, len(layouts) - int(by_sets.sum()), owner, starts, slots)


@kernel
def _lay_out(layouts: Array) -> Array:
    """Give each column its place among the slots, and return the column of each slot."""
    count = 0
    for layout in layouts:
        layout.start, count = count, count + layout.slots
    owner = np.zeros(count + _STEP + len(layouts), np.int32)
    for j, layout in enumerate(layouts):
        for k in range(layout.start, layout.start + layout.slots):
            owner[k] = j
        owner[count + _STEP + j] = j
    return owner


@kernel
def _count_slots(bins: Array, layouts: Array, starts: Array) -> None:
    counts = np.zeros(bins.shape[1], np.int32)
    for layout in layouts:
        cells, usual = bins[layout.line], np.uint8(layout.usual)
        for i in range(len(counts)):
            counts[i] += cells[i] != usual
    for i in range(len(counts)):
        starts[i + 1] = starts[i] + (counts[i] + _STEP - 1) // _STEP * _STEP


@kernel
def _list_slots(bins: Array, layouts: Array, starts: Array, spare_slot: int, slots: Array) -> None:
    table = np.empty((len(layouts), MISSING + 1), slots.dtype)
    for j, layout in enumerate(layouts):
        for bin_ in range(layout.bins):
            table[j, bin_] = layout.start + slot_of(layout, bin_)
        table[j, MISSING] = layout.start + slot_of(layout, MISSING)
    ends = np.empty(_BLOCK_ROWS, np.uint32)
    for first in range(0, bins.shape[1], _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, bins.shape[1] - first)
        for i in range(count):
            ends[i] = starts[first + i]
        for j in range(len(layouts)):
            block, usual, slot_of_bin = (
                bins[layouts[j].line, first : first + count],
                layouts[j].usual,
                table[j],
            )
            for i in range(count):
                if block[i] != usual:
                    slots[ends[i]] = slot_of_bin[block[i]]
                    ends[i] += 1
        for i in range(count):
            for at in range(ends[i], starts[first + i + 1]):
                slots[at] = spare_slot + at % _STEP


@kernel
def select_lists(whole: SlotLists, chosen: Array, rows: Array, room: Array) -> SlotLists:
    """The lists of some columns, in their order, and of some rows, which are numbered afresh.

    `room` must be able to hold all the lists, and a few slots more.
    """
    layouts, plain = np.empty(len(chosen), whole.layouts.dtype), 0
    for at, j in enumerate(chosen):
        layouts[at], plain = whole.layouts[j], plain + (j < whole.plain)
    owner = _lay_out(layouts)
    spare = len(owner) - len(layouts) - _STEP
    renamed = np.full(len(whole.owner), spare, room.dtype)
    slots, starts = whole.slots, np.zeros(len(rows) + 1, np.uint32)
    for at, j in enumerate(chosen):
        for k in range(layouts[at].slots):
            renamed[whole.layouts[j].start + k] = layouts[at].start + k
    end = np.uint64(0)
    for i, row in enumerate(rows):
        if i + _AHEAD < len(rows):
            prefetch(slots, np.int64(whole.starts[rows[i + _AHEAD]]))
        for at in range(whole.starts[row], whole.starts[row + np.uint32(1)]):
            room[end] = slot = renamed[slots[at]]
            end += np.uint64(slot != spare)
        for k in range(_STEP - 1):
            room[end + np.uint64(k)] = spare + k
        starts[i + 1] = end = (end + np.uint64(_STEP - 1)) & ~np.uint64(_STEP - 1)
    return SlotLists(layouts, plain, owner, starts, room)


@kernel(inner=True)
def histogram(
    lists: SlotLists, rows: Array, places: Array, packed: Array, inverse_chance: Array, sums: Array
) -> tuple[int, float]:
    """Fill `sums` for some of the drawn rows, whose `places` in the lists are given.

    Return their total, and how many rows they stand for.
    """
    for k in range(len(sums)):
        sums[k] = 0
    starts, slots, total, count, one = lists.starts, lists.slots, 0, 0.0, np.uint64(1)
    for i in range(len(rows)):
        if i + _AHEAD < len(rows):
            later = np.int64(starts[places[rows[i + _AHEAD]]])
            prefetch(slots, later)
            prefetch(slots, later + 32)
        added, place = packed[rows[i]], places[rows[i]]
        total, count = total + added, count + inverse_chance[rows[i]]
        at, end = np.uint64(starts[place]), np.uint64(starts[place + one])
        while at < end:
            first, second, third = slots[at], slots[at + one], slots[at + one + one]
            fourth = slots[at + np.uint64(3)]
            sums[first] += added
            sums[second] += added
            sums[third] += added
            sums[fourth] += added
            at += np.uint64(_STEP)
    for layout in lists.layouts:
        if layout.slots > 1:
            cumulate(sums, layout.start, layout)
    return total, count
