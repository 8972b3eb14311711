"""Each column's Shapley contribution to a row's score: the values of TreeSHAP, by quadrature.

On the path to a leaf, let z be the share of training rows that follow one column's splits, and o be
1 if the row follows them all, else 0. With a(t) = z(1 − t) + ot, the leaf gives that column

    value · ∫₀¹ (o − z) / a(t) · Π over the path's columns of a(t) dt.

The integrand is a polynomial, so a few Gauss-Legendre points are exact. Products are passed down
the tree and sums passed up, for a whole block of rows at once. Split i has two edges: 2i + 1 for the
rows that stay and 2i + 2 for those that move. Edge 0 leads to the root.
"""

from functools import cache

import numpy as np

from metricfit._jit import kernel
from metricfit._types import Array

BLOCK_ROWS = 128
_MOST_POINTS = 32  # Exact for paths through 64 different columns, and close to rounding beyond.


@cache
def quadrature() -> Array:
    """`[0, q, :q]` are the q Gauss-Legendre points on (0, 1), and `[1, q, :q]` their weights."""
    table = np.zeros((2, _MOST_POINTS + 1, _MOST_POINTS))
    for q in range(1, _MOST_POINTS + 1):
        points, weights = np.polynomial.legendre.leggauss(q)
        table[:, q, :q] = (points + 1) / 2, weights / 2
    return table


@kernel
def _link_edges(source: Array, column: Array, counts: Array, links: Array, shares: Array) -> int:
    """Describe one tree's edges, and return the most distinct columns on any path.

    `links` gets each edge's parent, the nearest edge above it on the same column (or 0), the
    distinct columns down to it, and each leaf's edge. `shares` gets each edge's rows, and its z.
    """
    parent, earlier, distinct, edge_of_leaf = links[0], links[1], links[2], links[3]
    cover, z = shares[0], shares[1]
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
        cover[e] = 0.0
    for i in range(len(counts)):
        cover[edge_of_leaf[i]] = counts[i]
    for e in range(edges - 1, 0, -1):
        cover[parent[e]] += cover[e]
    z[0] = 1.0
    for e in range(1, edges):
        z[e] = z[earlier[e]] * cover[e] / cover[parent[e]]
    return most


@kernel
def _add_point(
    t: float,
    weight: float,
    column: Array,
    values: Array,
    links: Array,
    z: Array,
    follows: Array,
    work: Array,
    out: Array,
) -> None:
    """Add one tree's integrand at `t`. `work` holds products on the way down and sums on the way up."""
    rows, edges = out.shape[1], 2 * len(column) + 1
    for r in range(rows):
        work[0, r] = 1.0
    for e in range(1, edges):
        above, same = links[0, e], links[1, e]
        before = z[same] * (1 - t) + t
        if_follows, if_leaves = (z[e] * (1 - t) + t) / before, z[e] * (1 - t) / before
        if_left_earlier = z[e] / z[same]
        for r in range(rows):
            otherwise = if_leaves if follows[same, r] else if_left_earlier
            work[e, r] = work[above, r] * (if_follows if follows[e, r] else otherwise)
    for i in range(len(values)):
        e, value = links[3, i], values[i]
        for r in range(rows):
            work[e, r] *= value
    for i in range(len(column) - 1, -1, -1):
        j, above, same = column[i], links[0, 2 * i + 1], links[1, 2 * i + 1]
        # Each edge takes back what the earlier edge on its column gave to the leaves below it.
        before = (1 - z[same]) / (z[same] * (1 - t) + t)
        if_leaves = weight * (-1 / (1 - t) - before)
        for e in range(2 * i + 1, 2 * i + 3):
            if_follows = weight * ((1 - z[e]) / (z[e] * (1 - t) + t) - before)
            for r in range(rows):
                otherwise = if_leaves if follows[same, r] else 0.0
                out[j, r] += work[e, r] * (if_follows if follows[e, r] else otherwise)
        for r in range(rows):
            work[above, r] = work[2 * i + 1, r] + work[2 * i + 2, r]


@kernel
def add_contributions(
    block: Array,
    sizes: Array,
    source: Array,
    column: Array,
    threshold: Array,
    missing_moves: Array,
    code_starts: Array,
    codes: Array,
    values: Array,
    counts: Array,
    table: Array,
    links: Array,
    shares: Array,
    follows: Array,
    work: Array,
    out: Array,
) -> None:
    """Add every tree's contributions to `out`, shaped like `block`: (columns, rows).

    The four arrays before `out` are scratch, and `follows` starts true.
    """
    rows, first = block.shape[1], 0
    for tree in range(len(sizes)):
        end = first + sizes[tree]
        splits, leaves = slice(first, end), slice(first + tree, end + tree + 1)
        distinct = _link_edges(source[splits], column[splits], counts[leaves], links, shares)
        for s in range(first, end):
            j, stays = column[s], 2 * (s - first) + 1
            limit, if_missing, same = threshold[s], not missing_moves[s], links[1, stays]
            numeric = code_starts[s] == code_starts[s + 1]
            for r in range(rows):
                x = block[j, r]
                follows[stays, r] = numeric & ((x <= limit) | ((x != x) & if_missing))
            for k in range(code_starts[s], code_starts[s + 1]):
                for r in range(rows):
                    follows[stays, r] |= block[j, r] == codes[k]
            for r in range(rows):
                follows[stays + 1, r] = follows[same, r] & (not follows[stays, r])
                follows[stays, r] &= follows[same, r]
        points = min((distinct + 1) // 2, _MOST_POINTS)
        for q in range(points):
            t, weight = table[0, points, q], table[1, points, q]
            _add_point(t, weight, column[splits], values[leaves], links, shares[1], follows, work, out)
        first = end
