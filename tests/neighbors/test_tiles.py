"""The bounds that tiles give, with the registers of this processor and with those of AVX2."""

import os
import subprocess
import sys

import numpy as np
import pytest

from metricfit._learners.neighbors.indexes import IntegerTiles, Tiles
from metricfit._simd import has_avx512


@pytest.mark.parametrize("rows", [1, 17, 64, 416])
@pytest.mark.parametrize("kind", [Tiles, IntegerTiles])
def test_every_key_of_a_tile_is_written_and_those_past_its_rows_are_nan(kind, rows):
    X, queries = np.split(np.random.default_rng(rows).normal(size=(rows + 6, 21)), [rows])
    index = kind(X, np.ones(21))
    index.zoom, ((width, _),) = 1.0, index.tiles
    (own, lengths), asked = index._centred(X), index._centred(queries)
    offsets = np.r_[lengths, np.full(width - rows, np.nan)].astype(np.float32)
    keys = np.full((len(queries), width), -np.inf, np.float32)
    index._multiply(index._left(*asked), index._right(-2 * own, 4 * lengths, offsets), keys)
    assert np.isnan(keys[:, rows:]).all()
    np.testing.assert_allclose(keys[:, :rows], lengths - 2 * asked[0] @ own.T, atol=0.01)


@pytest.mark.skipif(not has_avx512(), reason="the test above already ran without AVX-512")
def test_the_same_holds_with_the_narrower_panels_of_avx2():
    env = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "every_key"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "8 passed" in done.stdout, done.stdout
