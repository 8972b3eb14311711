"""Neighbour votes against brute force."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from metricfit import InputError
from metricfit._learners.neighbors.family import binary_mass, share
from metricfit._learners.neighbors.indexes import IntegerTiles, Shortlists, SparseColumns, Tiles, Tree
from metricfit._learners.neighbors.vote import Voters
from metricfit._runtime import limit_threads

INDEXES = [Tree, Tiles, IntegerTiles, SparseColumns]


def brute_votes(X, mass, query, k):
    distances = ((X.astype(float) - query) ** 2).sum(axis=1)
    edge = np.sort(distances)[k - 1]
    tied = np.isclose(distances, edge, rtol=1e-12, atol=0)
    inside = (distances < edge) & ~tied
    return mass[inside].sum(axis=0) + (k - inside.sum()) * mass[tied].mean(axis=0)


def voters_with(index, X, mass, scale=None):
    voters = Voters(X, mass, 5, scale)
    voters.sparse = index is SparseColumns
    voters.X = sp.csr_matrix(voters.X, dtype=float) if voters.sparse else voters.X
    voters.index = index(voters.X, voters.scale)
    return voters


def awkward(kind, rng, rows):
    normal = rng.normal(size=(rows, 12))
    return {
        "normal": normal,
        "far from the origin": normal + 1e9,
        "two far clusters": normal + 1e9 * rng.integers(2, size=(rows, 1)),
        "one wild cell": np.where(np.arange(normal.size).reshape(normal.shape) == 3, 1e12, normal),
        "tiny": normal * 1e-100,
        "huge": normal * 1e100,
        "binary": (normal > 0.8).astype(float),
        "identical": np.ones_like(normal),
    }[kind]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize(
    "kind",
    [
        "normal",
        "far from the origin",
        "two far clusters",
        "one wild cell",
        "tiny",
        "huge",
        "binary",
        "identical",
    ],
)
def test_votes_equal_brute_force(index, kind):
    rng = np.random.default_rng(0)
    X, queries = awkward(kind, rng, 1500), awkward(kind, rng, 20)
    mass, ks = rng.random((len(X), 3)), [40, 1, 7]
    expected = [[brute_votes(X, mass, query, k) for k in ks] for query in queries]
    assert_allclose(voters_with(index, X, mass).votes(queries, ks), expected, rtol=1e-10)


@pytest.mark.parametrize("index", INDEXES)
def test_more_ties_than_a_shortlist_holds(index):
    X = np.eye(700)
    mass = np.arange(700.0)[:, None]
    votes = voters_with(index, X, mass).votes(np.zeros((1, 700)), [2])
    assert_allclose(votes.ravel(), 2 * mass.mean())


@pytest.mark.parametrize("index", INDEXES)
def test_distances_that_differ_only_in_float64_are_told_apart(index):
    rng = np.random.default_rng(5)
    query, directions = rng.normal(size=(1, 101)), rng.normal(size=(900, 101))
    radii = 1 + 1e-10 * np.arange(900)
    X = query + directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    votes = voters_with(index, X, np.eye(900)[:, :20]).votes(query, [10])
    assert_array_equal(votes.ravel(), np.arange(20) < 10)


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_row_left_off_a_shortlist_lies_under_its_floor(index, dtype):
    rng = np.random.default_rng(6)
    X = (rng.normal(size=(1030, 33)) * rng.lognormal(sigma=2, size=(1030, 1))).astype(dtype)
    voters, lists = voters_with(index, X[30:], np.ones((1000, 1))), Shortlists(30, 5)
    floors = voters.index.search(voters._checked(X[:30]), lists)
    rows = voters.X.toarray() if voters.sparse else voters.X
    for query, floor, keys, listed in zip(X[:30].astype(float), floors, *lists.sorted()):
        distances, listed = ((rows - query) ** 2).sum(axis=1), listed[np.isfinite(keys)]
        assert_allclose(keys[: len(listed)], distances[listed], rtol=1e-13)
        assert np.delete(distances, listed).min() >= floor * (1 - 1e-13)


@pytest.mark.parametrize("index", INDEXES)
def test_scale_multiplies_each_column(index):
    rng = np.random.default_rng(1)
    X, mass, scale = rng.normal(size=(300, 4)), rng.random((300, 2)), np.array([3, 0, 0.01, 1])
    expected = [[brute_votes(X * scale, mass, query * scale, 9)] for query in X[:10] + 0.1]
    assert_allclose(voters_with(index, X, mass, scale).votes(X[:10] + 0.1, [9]), expected)


@pytest.mark.parametrize("index", INDEXES)
@given(X=arrays(float, st.tuples(st.integers(5, 25), st.integers(1, 3)), elements=st.integers(-2, 2)))
def test_each_row_is_left_out_by_position(index, X):
    mass, ks = np.random.default_rng(2).random((len(X), 2)), [1, 2, 4]
    expected = [
        [brute_votes(np.delete(X, i, 0), np.delete(mass, i, 0), X[i], k) for k in ks] for i in range(len(X))
    ]
    assert_allclose(voters_with(index, X, mass).leave_one_out(mass, ks), expected, atol=1e-12)


def positive_share(X, y, queries, k, weight=None):
    mass = binary_mass(y, weight)
    return share(Voters(X, mass, k).votes(queries, [k])[:, 0], mass)


def own_shares(X, y, ks):
    mass = binary_mass(y, None)
    return share(Voters(X, mass, max(ks)).leave_one_out(mass, ks), mass)


def test_identical_rows_with_opposite_labels_see_each_other():
    X, y = np.array([[0.0], [0.0], [5.0]]), np.array([True, False, True])
    assert_array_equal(own_shares(X, y, [1]).ravel(), [0, 1, 0.5])


@pytest.mark.parametrize("y", [[True, False], [False, True]])
def test_two_equally_near_neighbours_share_the_vote(y):
    assert positive_share(np.array([[0.1], [0.3]]), np.array(y), np.array([[0.2]]), 1) == 0.5


def test_weights_weigh_the_vote_and_k_counts_rows():
    X, y = np.arange(4.0)[:, None], np.array([True, False, True, True])
    assert positive_share(X, y, X[:1], 2, np.array([1.0, 3.0, 9.0, 9.0])) == 0.25
    assert positive_share(X, y, X[:1], 99) == 0.75


def test_row_order_threads_and_sparseness_change_nothing():
    rng = np.random.default_rng(3)
    X, y = (rng.random((900, 80)) < 0.04).astype(float), rng.random(900) < 0.3
    order = rng.permutation(len(y))
    with limit_threads(1):
        expected = own_shares(X, y, [1, 10])
    with limit_threads(3):
        assert_array_equal(own_shares(X[order], y[order], [1, 10]), expected[order])
        assert_array_equal(own_shares(sp.csr_matrix(X), y, [1, 10]), expected)


def test_the_index_follows_the_rows():
    rng = np.random.default_rng(4)
    mass, flat = np.ones((8000, 1)), rng.normal(size=(8000, 2))
    assert isinstance(Voters(flat, mass, 5).index, Tree)
    assert isinstance(Voters(flat @ rng.normal(size=(2, 12)), mass, 5).index, Tree)
    assert isinstance(Voters(rng.normal(size=(8000, 30)), mass, 5).index, Tiles)
    assert isinstance(Voters(sp.eye(8000, format="csr"), mass, 5).index, SparseColumns)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_values_without_a_distance_are_refused(bad):
    with pytest.raises(InputError, match="too large"):
        positive_share(np.eye(2), np.array([True, False]), np.array([[bad, 0]]), 1)
