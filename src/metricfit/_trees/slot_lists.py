"""Each row's slots in a list, which is all that a histogram needs to read."""

from typing import NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._lanes import prefetch
from metricfit._trees.bins import MISSING
from metricfit._trees.columns import BinnedColumns
from metricfit._trees.histograms import cumulate, slot_of
from metricfit._types import Array

_STEP = 4  # A row's list is padded to a multiple of this, with as many spare slots.
_AHEAD = 8
_BLOCK_ROWS = 256


class SlotLists(NamedTuple):
    shapes: Array
    plain: int  # The later columns are split by sets of categories.
    owner: Array  # The column of each slot, spare ones included; and then 0, 1, 2 and so on for each column.
    starts: Array  # Per row, and one more.
    slots: Array

    @classmethod
    def of(cls, columns: BinnedColumns, most_singly: int) -> "SlotLists":
        """Up to `most_singly` categories are split one against the rest."""
        by_sets = (columns.shapes["coded"] > 0) & (columns.shapes["slots"] > most_singly)
        shapes = columns.shapes[np.argsort(by_sets, kind="stable")]
        owner = _lay_out(shapes)
        _count_slots(columns.bins, shapes, starts := np.zeros(columns.bins.shape[1] + 1, np.uint32))
        slots = np.empty(starts[-1], np.uint16 if len(owner) <= 2**16 else np.uint32)
        _list_slots(columns.bins, shapes, starts, len(owner) - len(shapes) - _STEP, slots)
        return cls(shapes, len(shapes) - int(by_sets.sum()), owner, starts, slots)


@kernel
def _lay_out(shapes: Array) -> Array:
    """Give each column its place among the slots, and return the column of each slot."""
    count = 0
    for shape in shapes:
        shape.start, count = count, count + shape.slots
    owner = np.zeros(count + _STEP + len(shapes), np.int32)
    for j, shape in enumerate(shapes):
        for k in range(shape.start, shape.start + shape.slots):
            owner[k] = j
        owner[count + _STEP + j] = j
    return owner


@kernel
def _count_slots(bins: Array, shapes: Array, starts: Array) -> None:
    counts = np.zeros(bins.shape[1], np.int32)
    for shape in shapes:
        own, usual = bins[shape.line], np.uint8(shape.usual)
        for i in range(len(counts)):
            counts[i] += own[i] != usual
    for i in range(len(counts)):
        starts[i + 1] = starts[i] + (counts[i] + _STEP - 1) // _STEP * _STEP


@kernel
def _list_slots(bins: Array, shapes: Array, starts: Array, spare_slot: int, slots: Array) -> None:
    table = np.empty((len(shapes), MISSING + 1), slots.dtype)
    for j, shape in enumerate(shapes):
        for own in range(shape.bins):
            table[j, own] = shape.start + slot_of(shape, own)
        table[j, MISSING] = shape.start + slot_of(shape, MISSING)
    ends = np.empty(_BLOCK_ROWS, np.uint32)
    for first in range(0, bins.shape[1], _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, bins.shape[1] - first)
        for i in range(count):
            ends[i] = starts[first + i]
        for j in range(len(shapes)):
            block, usual, own_slots = bins[shapes[j].line, first : first + count], shapes[j].usual, table[j]
            for i in range(count):
                if block[i] != usual:
                    slots[ends[i]] = own_slots[block[i]]
                    ends[i] += 1
        for i in range(count):
            for at in range(ends[i], starts[first + i + 1]):
                slots[at] = spare_slot + at % _STEP


@kernel
def narrowed(whole: SlotLists, chosen: Array, rows: Array, room: Array) -> SlotLists:
    """The lists of some columns, in their order, and of some rows, which are numbered afresh.

    `room` must be able to hold all the lists, and a few slots more.
    """
    shapes, plain = np.empty(len(chosen), whole.shapes.dtype), 0
    for at, j in enumerate(chosen):
        shapes[at], plain = whole.shapes[j], plain + (j < whole.plain)
    owner = _lay_out(shapes)
    spare = len(owner) - len(shapes) - _STEP
    renamed, slots, starts = (
        np.full(len(whole.owner), spare, room.dtype),
        whole.slots,
        np.zeros(len(rows) + 1, np.uint32),
    )
    for at, j in enumerate(chosen):
        for k in range(shapes[at].slots):
            renamed[whole.shapes[j].start + k] = shapes[at].start + k
    end = np.uint64(0)
    for i, row in enumerate(rows):
        if i + _AHEAD < len(rows):
            prefetch(slots, np.int64(whole.starts[rows[i + _AHEAD]]))
        for at in range(whole.starts[row], whole.starts[row + np.uint32(1)]):
            room[end] = own = renamed[slots[at]]
            end += np.uint64(own != spare)
        for k in range(_STEP - 1):
            room[end + np.uint64(k)] = spare + k
        starts[i + 1] = end = (end + np.uint64(_STEP - 1)) & ~np.uint64(_STEP - 1)
    return SlotLists(shapes, plain, owner, starts, room)


@kernel(inner=True)
def histogram(
    lists: SlotLists, rows: Array, places: Array, packed: Array, stands_for: Array, sums: Array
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
        own, place = packed[rows[i]], places[rows[i]]
        total, count = total + own, count + stands_for[rows[i]]
        at, end = np.uint64(starts[place]), np.uint64(starts[place + one])
        while at < end:
            first, second, third = slots[at], slots[at + one], slots[at + one + one]
            fourth = slots[at + np.uint64(3)]
            sums[first] += own
            sums[second] += own
            sums[third] += own
            sums[fourth] += own
            at += np.uint64(_STEP)
    for shape in lists.shapes:
        if shape.slots > 1:
            cumulate(sums, shape.start, shape)
    return total, count
