"""A LightGBM model as a `Forest`, so that LightGBM can check our scores and contributions."""

import re

import numpy as np

from metricfit._learners.trees.forest import NO_TREES, Forest, Trees, starts_of
from metricfit._types import Array

_LARGEST = float(np.finfo(np.float32).max)


def forest_of(booster) -> Forest:
    """Read the model's text. It must sum one plain tree a round, and not take 0 for missing."""
    blocks = booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")[1:]
    parsed = [dict(re.findall(r"(\w+)=(.*)\n", block)) for block in blocks]
    constant = sum(float(tree["leaf_value"]) for tree in parsed if tree["num_leaves"] == "1")
    parsed = [tree for tree in parsed if tree["num_leaves"] != "1"]
    if not parsed:
        return Forest(offset=constant)

    def field(name: str, dtype: type = np.int64) -> Array:
        return np.fromstring(" ".join(tree[name] for tree in parsed if name in tree), dtype, sep=" ")

    sizes, decision, threshold = field("num_leaves") - 1, field("decision_type"), field("threshold", float)
    by_category, default_left, missing_kind = decision & 1 > 0, decision & 2 > 0, decision >> 2 & 3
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
    trees = Trees(**{name: arrays[name].astype(like.dtype) for name, like in NO_TREES._asdict().items()})
    return Forest(trees, constant)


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
