"""Sums of gradients by bin, laid out so that one flat loop can try the splits of every column.

A row's gradient and Hessian are rounded to whole numbers, which share one int64. So a cell costs one
addition, and sums can be subtracted exactly.

Each column has a run of slots. A row adds to the slot of its bin, unless that is the column's usual bin.
`cumulate` then turns each slot into the sum of one side of a split: the side without the usual bin.

- Numbers: the bins below the usual one, rising, then those above it, falling. Any missing
  values come next, and then the first slots again, with the missing values added.
- Categories: all but the commonest together, then each of the others, then the missing values.
"""

from typing import Any, NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._simd import prefetch
from metricfit._types import Array

MISSING = 255  # The bin of a missing value.
LAYOUT = np.dtype(
    [
        ("line", np.int32),  # The column's place in `BinnedColumns`.
        ("bins", np.int32),
        ("usual", np.int32),  # The bin of the median, or of the commonest category.
        ("has_missing", np.int32),
        ("categorical", np.int32),
        ("monotone", np.int32),  # 1 if the score may only rise with it, -1 if only fall, else 0.
        ("start", np.int32),  # Its first slot.
        ("slots", np.int32),
    ]
)
STEP = 4  # A row's list is padded to a multiple of this, with as many spare slots.
AHEAD = 8  # Rows are fetched so far ahead.
ONE_ROW = 256  # The rows that a drawn one stands for are counted in whole parts of a row.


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
def cumulate(sums: Array, layout: Any) -> None:
    """Turn the sums of a column's bins into those of the sides of its splits."""
    first, total = np.uint32(layout.start), 0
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


@kernel(inner=True)
def side_of(layout: Any, slot: int) -> int:
    """1 if a slot sums the high numbers of its split, -1 if the low ones, and 0 if only missing values."""
    slot -= layout.bins * (slot >= layout.bins)
    return 0 if slot == layout.bins - 1 else -1 if slot < layout.usual else 1


class SlotLists(NamedTuple):
    """For each row, the slots that it adds to."""

    layouts: Array
    plain: int  # The later columns are split by sets of categories.
    owner: Array  # The column of each slot, spare ones included; and then 0, 1, 2 and so on for each column.
    starts: Array  # Per row, and one more.
    slots: Array


@kernel(inner=True)
def histogram(
    lists: SlotLists, rows: Array, places: Array, packed: Array, stood_for: Array, sums: Array
) -> None:
    """Fill `sums` for some of the drawn rows, whose `places` in the lists are given.

    The last two, which are spare, get how many rows they stand for, and their total.
    """
    for k in range(len(sums)):
        sums[k] = 0
    starts, slots, total, count, one = lists.starts, lists.slots, 0, 0, np.uint64(1)
    for i in range(len(rows)):
        if i + AHEAD < len(rows):
            later = np.int64(starts[places[rows[i + AHEAD]]])
            prefetch(slots, later)
            prefetch(slots, later + 32)
        added, place = packed[rows[i]], places[rows[i]]
        total, count = total + added, count + stood_for[rows[i]]
        at, end = np.uint64(starts[place]), np.uint64(starts[place + one])
        while at < end:
            first, second, third = slots[at], slots[at + one], slots[at + one + one]
            fourth = slots[at + np.uint64(3)]
            sums[first] += added
            sums[second] += added
            sums[third] += added
            sums[fourth] += added
            at += np.uint64(STEP)
    for layout in lists.layouts:
        if layout.slots > 1:
            cumulate(sums, layout)
    sums[-2], sums[-1] = count, total
