"""Each column's Shapley contribution to a row's score: the values of TreeSHAP, by quadrature.

On the path to a leaf, let z be the share of training rows that follow one column's splits, and o be
1 if the row follows them all, else 0. With a(t) = z(1 − t) + ot, the leaf gives that column

    value · ∫₀¹ (o − z) / a(t) · Π over the path's columns of a(t) dt.

The integrand is a polynomial, so a few Gauss-Legendre points are exact. Products are passed down
the tree and sums passed up. Split i has two edges, which share a vector of four points each: 2i + 1 for
the rows that stay and 2i + 2 for those that move. Edge 0 leads to the root. At a split, a row's way is 0 if
it has left the path at an earlier split on the same column, and otherwise 1 if it stays and 2 if it moves.
"""

from functools import cache
from typing import Any

import numpy as np

from metricfit._jit import kernel
from metricfit._simd import (
    HALF,
    LANES,
    aligned_zeros,
    lane_sum,
    load,
    load_twice,
    multiply,
    store,
    store_folded,
)
from metricfit._types import Array

BLOCK_ROWS = 512
_TOGETHER = 4  # Rows. One alone would wait for its own results.
_MOST_POINTS = 32  # Exact for paths through 64 different columns, and close to rounding beyond.


@cache
def _quadrature() -> Array:
    """`[0, q, :q]` are the q Gauss-Legendre points on (0, 1), and `[1, q, :q]` their weights."""
    table = np.zeros((2, _MOST_POINTS + 1, _MOST_POINTS))
    for q in range(1, _MOST_POINTS + 1):
        points, weights = np.polynomial.legendre.leggauss(q)
        table[:, q, :q] = (points + 1) / 2, weights / 2
    return table


def contributions(block: Array, trees: Any, column: Array) -> Array:
    """The contributions of `Trees` whose splits read these columns. Like `block`, it is (columns, rows)."""
    splits, (columns, rows) = int(trees.sizes.max()), block.shape
    factors = aligned_zeros((splits, 3, 4, HALF))
    work = aligned_zeros((splits + 1, _TOGETHER, LANES))
    padded = np.zeros((columns, rows + -rows % _TOGETHER))
    _add_contributions(block, trees, column, _quadrature(), factors, work, padded)
    return padded[:, :rows]


@kernel
def _link_edges(
    source: Array, column: Array, values: Array, counts: Array, links: Array, shares: Array
) -> int:
    """Describe one tree's edges, and return the most distinct columns on any path.

    `links` gets each edge's parent, the nearest edge above it on the same column (or 0), the
    distinct columns down to it, and each leaf's edge. `shares` gets each edge's rows, its z, and its
    leaf's value, or else 1.
    """
    parent, earlier, distinct, edge_of_leaf = links[0], links[1], links[2], links[3]
    cover, z, worth = shares[0], shares[1], shares[2]
    edges = 2 * len(source) + 1
    edge_of_leaf[0] = distinct[0] = most = 0
    for i in range(len(source)):
        above = same = edge_of_leaf[source[i]]
        while same > 0 and column[(same - 1) // 2] != column[i]:
            same = parent[same]
        for e in range(2 * i + 1, 2 * i + 3):
            parent[e], earlier[e], distinct[e] = above, same, distinct[above] + (same == 0)
            most = max(most, distinct[e])
        edge_of_leaf[source[i]], edge_of_leaf[i + 1] = 2 * i + 1, 2 * i + 2
    for e in range(edges):
        cover[e], worth[e] = 0.0, 1.0
    for i in range(len(counts)):
        cover[edge_of_leaf[i]], worth[edge_of_leaf[i]] = counts[i], values[i]
    for e in range(edges - 1, 0, -1):
        cover[parent[e]] += cover[e]
    z[0] = 1.0
    for e in range(1, edges):
        z[e] = z[earlier[e]] * cover[e] / cover[parent[e]]
    return most


@kernel
def _fill_factors(
    points: Array, weights: Array, splits: int, links: Array, shares: Array, factors: Array
) -> None:
    """For each split, way and point: its two edges' factors on the way down, then their parts of the sums."""
    z, worth = shares[1], shares[2]
    for i in range(splits):
        earlier = z[links[1, 2 * i + 1]]
        for side in range(2):
            share, value = z[2 * i + 1 + side], worth[2 * i + 1 + side]
            for q in range(HALF):
                t = points[q]
                before, here = earlier * (1 - t) + t, share * (1 - t) + t
                factors[i, 0, side, q] = value * share / earlier
                factors[i, 1 + side, side, q] = value * here / before
                factors[i, 2 - side, side, q] = value * share * (1 - t) / before
                # Each edge takes back what the earlier edge on its column gave to the leaves below it.
                given = (1 - earlier) / before
                factors[i, 0, 2 + side, q] = 0.0
                factors[i, 1 + side, 2 + side, q] = weights[q] * ((1 - share) / here - given)
                factors[i, 2 - side, 2 + side, q] = weights[q] * (-1 / (1 - t) - given)


@kernel
def _add_points(column: Array, places: Array, ways: Array, factors: Array, work: Array, out: Array) -> None:
    """Add one tree's integrand. `work` holds products on the way down and sums on the way up.

    Split i has its two edges in `work[i + 1]`, and the edge that leads to it at `places[i]`.
    """
    pair, way = _TOGETHER * LANES, 2 * LANES  # The sizes of a split in `work`, and of a way in `factors`.
    for first in range(0, out.shape[1], _TOGETHER):
        work[0] = 1.0
        for i in range(len(column)):
            above, below = places[i], (i + 1) * pair
            for k in range(_TOGETHER):
                at = (3 * i + ways[i, np.uint32(first + k)]) * way
                product = multiply(load_twice(work, above + k * LANES), load(factors, at))
                store(work, below + k * LANES, product)
        for i in range(len(column) - 1, -1, -1):
            above, below, split, j = places[i], (i + 1) * pair, np.uint32(i), column[i]
            for k in range(_TOGETHER):
                at = (3 * i + ways[split, np.uint32(first + k)]) * way + LANES
                sums = load(work, below + k * LANES)
                out[j, np.uint32(first + k)] += lane_sum(multiply(sums, load(factors, at)))
                store_folded(work, above + k * LANES, sums)


@kernel
def _add_contributions(
    block: Array, trees: Any, column: Array, table: Array, factors: Array, work: Array, out: Array
) -> None:
    """Add every tree's contributions to `out`. `factors` and `work` are scratch for the largest tree."""
    links, shares = np.empty((4, 2 * len(work)), np.int64), np.empty((3, 2 * len(work)))
    places = np.empty(len(work), np.int64)
    ways = np.zeros((len(factors), out.shape[1]), np.uint8)
    source, values, counts = trees.source, trees.values, trees.counts
    rows, first, first_code = block.shape[1], 0, 0
    for tree, size in enumerate(trees.sizes):
        end = first + size
        splits, leaves = slice(first, end), slice(first + tree, end + tree + 1)
        distinct = _link_edges(source[splits], column[splits], values[leaves], counts[leaves], links, shares)
        for s in range(first, end):
            cells, way, same = block[column[s]], ways[s - first], links[1, 2 * (s - first) + 1]
            above = links[0, 2 * (s - first) + 1] + 1
            places[s - first] = above // 2 * _TOGETHER * LANES + above % 2 * HALF
            limit, if_missing = trees.threshold[s], not trees.missing_moves[s]
            numeric = trees.code_counts[s] == 0
            for r in range(rows):
                way[r] = 2 - (numeric & ((cells[r] <= limit) | ((cells[r] != cells[r]) & if_missing)))
            for code in trees.codes[first_code : first_code + trees.code_counts[s]]:
                for r in range(rows):
                    way[r] = min(way[r], np.uint8(2 - (cells[r] == np.float32(code))))
            first_code += trees.code_counts[s]
            if same:
                earlier, needed = ways[(same - 1) // 2], np.uint8(2 - same % 2)
                for r in range(rows):
                    way[r] *= earlier[r] == needed
        points = min(-(-distinct // (2 * HALF)) * HALF, _MOST_POINTS)
        for q in range(0, points, HALF):
            _fill_factors(table[0, points, q:], table[1, points, q:], end - first, links, shares, factors)
            _add_points(column[splits], places, ways, factors, work, out)
        first = end
