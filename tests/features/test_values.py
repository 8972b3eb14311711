"""Finding values among the known ones."""

import numpy as np
import pytest

from metricfit._features.rows import places


@pytest.mark.parametrize("asked", [5, 6000], ids=["by bisection", "by hashing"])
@pytest.mark.parametrize("count", [0, 1, 1023, 1024])
def test_places_are_those_of_a_dictionary(count, asked):
    rng = np.random.default_rng(0)
    ends = np.iinfo(np.int64)
    pool = np.unique([0, ends.min, ends.max, *np.arange(1, 500) << 40, *rng.integers(-(2**62), 2**62, 1500)])
    known, values = np.sort(rng.choice(pool, count, replace=False)), rng.choice(pool, asked)
    place = {value: at for at, value in enumerate(known)}
    assert places(known, values).tolist() == [place.get(value, -1) for value in values]
