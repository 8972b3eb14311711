"""Sums of gradients by bin, laid out so that one flat loop can judge every split of every column.

A row's gradient and Hessian are rounded to whole numbers, which share one int64. So a cell costs one
addition, and sums can be subtracted exactly.

Each column has a run of slots. A row adds to the slot of its bin, unless that is the column's usual bin.
`cumulate` then turns each slot into the sum of one side of a split: the side without the usual bin.

- Numbers: the bins below the usual one, rising, then those above it, falling. With gaps, the missing
  values come next, and then the first slots again, with the missing values added.
- Categories: all but the commonest together, then each of the others, then the missing values.
"""

from typing import Any

import numpy as np

from metricfit._jit import kernel
from metricfit._trees.bins import MISSING
from metricfit._types import Array

# A column's line in the binned rows, its count of bins, its usual bin, whether it has missing values and
# categories, and where its slots begin.
SHAPE = np.dtype([(name, np.int32) for name in ("line", "bins", "usual", "gaps", "coded", "start", "slots")])
_TOTAL = 2.0**30  # What the sizes of the rounded gradients add up to, and the Hessians too.


def slot_counts(shapes: Array) -> Array:
    bins, gaps = shapes["bins"], shapes["gaps"]
    return np.where(shapes["coded"], bins + gaps, bins - 1 + gaps * bins)


@kernel(reorder=True)
def pack(gradient: Array, hessian: Array, packed: Array) -> tuple[float, float]:
    """Round both into `packed`, and return the unit of each. A Hessian must not be negative."""
    pull = mass = np.float32(1e-20)
    for i in range(len(packed)):
        pull += abs(gradient[i])
        mass += hessian[i]
    by_pull, by_mass = np.float32(_TOTAL / pull), np.float32(_TOTAL / mass)
    for i in range(len(packed)):
        high, low = np.int32(np.rint(gradient[i] * by_pull)), np.int32(np.rint(hessian[i] * by_mass))
        packed[i] = (np.int64(high) << 32) + low
    return float(1 / by_pull), float(1 / by_mass)


@kernel(inner=True)
def unpacked(total: int) -> tuple[float, float]:
    """A sum's gradient and Hessian, in their units."""
    return float(total >> 32), float(total & 0xFFFFFFFF)


@kernel(inner=True)
def slot_of(shape: Any, own: int) -> int:
    """The slot of any bin but the usual one."""
    if own == MISSING:
        return shape.bins - 1 + shape.coded
    return own if shape.coded or own < shape.usual else shape.usual + shape.bins - 1 - own


@kernel(inner=True)
def cumulate(sums: Array, start: int, shape: Any) -> None:
    """Turn the sums of a column's bins, which begin at `start`, into those of the sides of its splits."""
    first, total = np.uint32(start), 0
    if shape.coded:
        for k in range(first, np.uint32(first + shape.slots)):
            total += sums[k]
        sums[first] = total
        return
    turn, end = np.uint32(first + shape.usual), np.uint32(first + shape.bins - 1)
    for k in range(first, turn):
        total += sums[k]
        sums[k] = total
    total = 0
    for k in range(turn, end):
        total += sums[k]
        sums[k] = total
    if shape.gaps:
        missing, shift = sums[end], np.uint32(shape.bins)
        for k in range(first, end):
            sums[k + shift] = sums[k] + missing


@kernel(inner=True)
def mark_moves(shape: Any, slot: int, moves: Array) -> None:
    """Say for each bin whether the split of this slot moves it: the high numbers, or the other categories."""
    if shape.coded:
        for own in range(MISSING + 1):
            moves[own] = own >= shape.bins if slot == shape.bins else own != slot
        return
    with_missing, slot = slot >= shape.bins - 1, slot % shape.bins
    rising = slot < shape.usual
    first = slot + 1 if rising else shape.usual + shape.bins - 1 - slot
    if slot == shape.bins - 1:
        first = MISSING
    for own in range(MISSING):
        moves[own] = own >= first
    moves[MISSING] = rising != with_missing
