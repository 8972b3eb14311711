"""One tree model on several threads gives the trees of one thread."""

import itertools
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import metricfit
from metricfit._jit import kernel
from metricfit._learners.trees import team
from metricfit._learners.trees.booster import TreeRows
from metricfit._learners.trees.team import Team, pool
from metricfit._objectives.boosting import log_loss
from metricfit._runtime import limit_threads, side_by_side, thread_count
from tests.trees.test_leafwise import CODED, boosted, table


@pytest.fixture(autouse=True)
def small_teams_that_never_pause(monkeypatch):
    monkeypatch.setattr(team, "_FEWEST_BLOCKS", 1)
    monkeypatch.setattr(team, "_PAUSE", 0.0)


SETTINGS = {
    "plain": {},
    "drawn": {"sampling_threshold": 0.5, "bagging_fraction": 0.7, "feature_fraction": 0.6},
    "randomised": {"extra_trees": True, "feature_fraction_bynode": 0.5},
    "own objective": {"objective": log_loss},
}


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_the_trees_are_the_same_for_any_number_of_threads(monkeypatch, layout, name):
    X, y = table(21_000)
    rng = np.random.default_rng(0)
    X = np.c_[X, y * (rng.random(len(y)) < 0.05) * rng.random(len(y))].astype(np.float32)  # A sparse column.
    order = np.argsort(X[:, 0], kind="stable")  # So that some threads have no rows in a leaf.
    rows = TreeRows(layout(X[order]), y[order], rng.exponential(size=len(y)), CODED, monotone={1: 1})
    found = []
    for counts in ([1], [2], [5], [3, 1, 4, 2]):
        monkeypatch.setattr(team, "thread_count", itertools.cycle(counts).__next__)
        found.append(boosted(rows, rounds=6, num_leaves=20, **SETTINGS[name]))
    (alone, scores), *others = found
    assert 6 in alone.trees.column
    assert_allclose(alone.score(rows.X), scores, atol=1e-5)
    for forest, other_scores in others:
        assert_array_equal(other_scores, scores)
        for ours, theirs in zip(forest.trees, alone.trees):
            assert_array_equal(ours, theirs)


def test_a_fit_gives_the_same_scores_on_any_number_of_threads():
    X, y = table(40_000)
    rows = {f"x{j}": column + np.random.default_rng(j).random(len(y)) for j, column in enumerate(X.T)} | {
        "y": y
    }
    alone, together = (
        metricfit.fit(rows, target="y", effort="quick", threads=threads).decision_function(rows)
        for threads in (1, 3)
    )
    assert_array_equal(together, alone)


@kernel
def pooled(board, member, sums):
    pool(board, member, sums)


@pytest.mark.parametrize("failing", [0, 2])
def test_a_thread_that_fails_leaves_none_waiting(failing):
    ended = threading.Semaphore(0)

    def work(member):
        if member.number == failing:
            raise MemoryError
        pooled(member.board, member.number, np.ones(3, np.int64))
        ended.release()

    with limit_threads(3), pytest.raises(MemoryError):
        Team(3 * team.BLOCK_ROWS, 3).run(work)
    assert ended.acquire(timeout=60) and ended.acquire(timeout=60)


def test_threads_that_get_no_core_leave_the_work_to_one(monkeypatch):
    monkeypatch.setattr(team, "_PAUSE", 3600.0)
    with limit_threads(2):
        two = Team(2 * team.BLOCK_ROWS, 3)
        sizes = [len(two.run(lambda member: threading.Event().wait(0.11))) for _ in range(2)]
    assert sizes == [2, 1]


def test_the_last_of_some_jobs_gets_the_threads_of_the_others():
    both_run, first_is_done = threading.Barrier(2), threading.Event()

    def work(job):
        shared = thread_count()
        both_run.wait(60)
        return shared, thread_count() if job and first_is_done.wait(60) else None

    with limit_threads(4):
        results = side_by_side(work, [0, 1], 2)
        assert next(results) == (2, None)
        first_is_done.set()
        assert list(results) == [(2, 4)]
