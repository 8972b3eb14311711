"""Trees as linked nodes, to follow one row down its own path. For many rows, `scoring` is quicker."""

from typing import NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._trees.layout import Trees, starts_of
from metricfit._types import Array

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
    """A link is a split's place, or for a leaf −1 less its place. `next` is for staying, then for moving."""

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
        _link(trees.sizes, trees.source, roots, links)
        splits["next"] = links
        return cls(roots, splits, trees.codes.astype(np.float32), trees.values.copy())


@kernel
def _link(sizes: Array, source: Array, roots: Array, links: Array) -> None:
    """From each tree's last split back: a leaf leads to the earliest of its splits so far."""
    leads, first = np.empty(257, np.int32), 0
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
def walk(
    X: Array, roots: Array, splits: Array, codes: Array, values: Array, offset: float, out: Array
) -> None:
    for i in range(len(out)):
        total = offset
        for at in roots:
            while at >= 0:
                split = splits[np.uint32(at)]
                x = X[i, np.uint32(split.column)]
                if split.code_count:
                    moves = True
                    for k in range(split.codes, split.codes + split.code_count):
                        moves &= x != codes[np.uint32(k)]
                else:
                    moves = x > split.threshold if x == x else split.missing_moves != 0
                at = split.next[np.int64(moves)]
            total += values[np.uint32(-1 - at)]
        out[i] = total
