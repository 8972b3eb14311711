from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metricfit._data.sample import LabelledRows
from metricfit._features.rows import Rows
from metricfit._learners.trees.bins import Bins
from metricfit._learners.trees.booster import TreeRows
from metricfit._learners.trees.grow import grow
from metricfit._learners.trees.on_disk import DrawRequest, RowsOnDisk, pooled_draw
from metricfit._learners.trees.params import rough_params
from metricfit._sampling import Reach

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30_000, 3)).astype(np.float32)
Y = X[:, 0] + X[:, 1] ** 2 + RNG.logistic(size=len(X)) > 4
ROWS = LabelledRows(
    Rows(X, np.empty((len(X), 0), np.int32)),
    Y,
    RNG.integers(5, size=len(X)).astype(np.uint8),
    RNG.random(len(X)),
    weight=RNG.integers(1, 4, len(X)).astype(float),
    time=np.arange(len(X), dtype=float),
)
BINS = Bins.learn(X)
NO_KEYS = np.empty(0, np.int64)


@pytest.fixture(scope="module")
def grown():
    return grow(rough_params(len(X)), TreeRows(X, Y, None, []), seed=0)


def draw(disks, forest, reach=Reach(frozenset([0])), seed=0):  # noqa: B008
    request = DrawRequest("track", reach, BINS.snap_thresholds(forest), NO_KEYS, 0.0, 2000, seed)
    return pooled_draw([disk.draw(request) for disk in disks], 2000)


def filled(rows):
    disk = RowsOnDisk(BINS)
    for block in rows.blocks(7000):
        disk.update(block)
    return closing(disk)


def test_a_draws_weighted_gradients_add_up_to_those_of_all_its_rows(grown):
    scores = BINS.snap_thresholds(grown.forest()).score(X)
    slope = (1 / (1 + np.exp(-scores)) - Y) * ROWS.weight * (ROWS.fold != 0)
    with filled(ROWS) as disk:
        draws = [draw([disk], grown.forest(), seed=seed) for seed in range(30)]
    assert all(len(drawn) == 2000 and (drawn.rows.fold != 0).all() for drawn in draws)
    assert_allclose(draws[0].scores, scores[draws[0].rows.time.astype(int)], atol=1e-3)
    for side in (X[:, 2] > 1, X[:, 0] < 0):
        for label in (0, 1):
            own = side & (label == Y)
            found = [
                ((1 / (1 + np.exp(-d.scores)) - d.y) * d.rows.weight) @ own[d.rows.time.astype(int)]
                for d in draws
            ]
            assert np.mean(found) == pytest.approx(slope[own].sum(), rel=0.04)


def test_a_draw_depends_neither_on_who_holds_the_rows_nor_on_earlier_draws(grown):
    with filled(ROWS) as whole, filled(ROWS[20_000:]) as late, filled(ROWS[:20_000]) as early:
        for rounds in (8, 16):
            draw([whole], grown.forest(rounds))
        one, two = draw([whole], grown.forest()), draw([late, early], grown.forest())
    assert_array_equal(one.rows.time, two.rows.time)
    assert_array_equal(one.scores, two.scores)
    assert_array_equal(one.rows.weight, two.rows.weight)


def test_a_window_draws_only_from_its_past(grown):
    with filled(ROWS) as disk:
        drawn = draw([disk], grown.forest(), Reach(start=12_000, end=20_000, before=10_000))
    assert len(drawn) == 2000
    assert drawn.rows.time.max() < 10_000
