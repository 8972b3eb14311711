"""Trees as flat arrays: what they hold, what makes them safe, and reading them from LightGBM's text."""

import re
from typing import Any, NamedTuple

import numpy as np

from metricfit._saved import saved_array
from metricfit._types import Array, State

MOST_LEAVES = 256  # A row's leaf is kept in a byte.
_LARGEST = float(np.finfo(np.float32).max)


class Trees(NamedTuple):
    """Trees, one after another, each as the list of its splits in the order they were made.

    All rows start in leaf 0. A tree's split i moves some rows of leaf `source` to leaf i + 1: those
    above `threshold`, or, where the split has codes, those whose category is not among them. With no
    pointers to follow, a damaged file cannot make a kernel loop.
    """

    sizes: Array  # Per tree: its splits. It has one more leaf.
    source: Array  # Per split, as are the next five.
    column: Array
    threshold: Array
    missing_moves: Array
    gain: Array
    code_counts: Array  # 0 for a split on numbers.
    codes: Array
    values: Array  # Per leaf.
    counts: Array  # Per leaf: its training rows.


_DTYPES = {
    "sizes": np.uint8,
    "source": np.uint8,
    "column": np.int32,
    "threshold": np.float32,
    "missing_moves": np.bool_,
    "gain": np.float32,
    "code_counts": np.int32,
    "codes": np.int32,
    "values": np.float64,
    "counts": np.int32,
}
NO_TREES = Trees(**{name: np.zeros(0, dtype) for name, dtype in _DTYPES.items()})


def starts_of(lengths: Array) -> Array:
    """Where each of consecutive runs begins, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def checked_trees(state: State, n_columns: int) -> Trees:
    """The trees of a saved state, or a ValueError if a kernel could not safely run on them."""
    # Copies are writable, so that the kernels are compiled for one kind of array only.
    trees = Trees(
        *(
            saved_array(state.get(name), dtype, None, largest=_LARGEST).copy()
            for name, dtype in _DTYPES.items()
        )
    )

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


def read_lightgbm(text: str) -> tuple[Trees, float]:
    """The trees in a LightGBM model's text, and the sum of those that are only a constant."""
    head, *blocks = text.partition("\nend of trees")[0].split("\nTree=")
    if "\nnum_tree_per_iteration=1\n" not in head or "\naverage_output" in head or "\nis_linear=1" in text:
        raise ValueError("only boosters that sum one plain tree a round can be converted")
    parsed = [dict(re.findall(r"(\w+)=(.*)\n", block)) for block in blocks]
    constant = sum(float(tree["leaf_value"]) for tree in parsed if tree["num_leaves"] == "1")
    parsed = [tree for tree in parsed if tree["num_leaves"] != "1"]
    if not parsed:
        return NO_TREES, constant

    def field(name: str, dtype: type = np.int64) -> Array:
        return np.fromstring(" ".join(tree[name] for tree in parsed if name in tree), dtype, sep=" ")

    sizes, decision, threshold = field("num_leaves") - 1, field("decision_type"), field("threshold", float)
    by_category, default_left, missing_kind = decision & 1 > 0, decision & 2 > 0, decision >> 2 & 3
    if sizes.max() >= MOST_LEAVES or np.any(missing_kind[~by_category] == 1):
        raise ValueError(f"trees of over {MOST_LEAVES} leaves, or with zero_as_missing, cannot be converted")
    code_counts, codes = np.zeros(len(decision), np.int64), np.zeros(0)
    if by_category.any():
        # Each tree's boundaries start again from 0, and each set has at least one word.
        words = np.diff(field("cat_boundaries"))
        code_counts[by_category], codes = _unpack_sets(field("cat_threshold"), words[words > 0])
    arrays = {
        "sizes": sizes,
        "source": _leftmost_leaves(field("left_child"), sizes),
        "column": field("split_feature"),
        "threshold": _round_down(threshold),
        # Where training saw no missing value, LightGBM reads one as 0.
        "missing_moves": np.where(missing_kind == 2, ~default_left, threshold < 0),
        "gain": np.clip(field("split_gain", float), 0, _LARGEST),
        "code_counts": code_counts,
        "codes": codes,
        "values": field("leaf_value", float),
        "counts": np.maximum(field("leaf_count"), 1),
    }
    return Trees(**{name: array.astype(_DTYPES[name]) for name, array in arrays.items()}), constant


def _leftmost_leaves(left: Array, sizes: Array) -> Array:
    """The leaf that each split divided: in LightGBM the left side keeps its number, written as ~leaf."""
    first = np.repeat(starts_of(sizes)[:-1], sizes)
    while len(inner := np.flatnonzero(left >= 0)):
        left[inner] = left[first[inner] + left[inner]]
    return ~left


def _unpack_sets(bits: Array, words: Array) -> tuple[Array, Array]:
    """The sizes and members of bit sets that lie end to end, each `words` 32-bit words long."""
    members = np.flatnonzero(np.unpackbits(bits.astype("<u4").view(np.uint8), bitorder="little"))
    starts = 32 * starts_of(words)
    sizes = np.diff(np.searchsorted(members, starts))
    return sizes, members - np.repeat(starts[:-1], sizes)


def _round_down(threshold: Array) -> Array:
    """The float32 thresholds that divide float32 values exactly as the float64 ones do."""
    threshold = np.clip(threshold, -_LARGEST, _LARGEST)
    nearest = threshold.astype(np.float32)
    return np.where(nearest > threshold, np.nextafter(nearest, np.float32(-_LARGEST)), nearest)
