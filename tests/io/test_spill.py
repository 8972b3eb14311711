"""The sort on disk against NumPy's."""

from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest

from metricfit._io import spill


@pytest.mark.parametrize("distinct", [1, 7, 10**9])
@pytest.mark.parametrize("memory", [1, 10**8])
def test_equals_a_stable_sort(distinct, memory, monkeypatch):
    monkeypatch.setattr(spill, "_SMALLEST_RUN", 4000)
    monkeypatch.setattr(spill, "_MOST_RUNS", 5)
    keys = np.random.default_rng(0).integers(distinct, size=3000).astype(float)
    chunks = (
        spill.Keyed(
            keys[rows], {"row": pa.array(rows), "id": pa.array([f"{row:05}" for row in rows], pa.string())}
        )
        for rows in np.split(np.arange(3000), [0, 1, *range(100, 3000, 100)])
    )
    with ExitStack() as files:
        blocks = list(spill.sort_on_disk(chunks, memory, files))
    order = np.argsort(keys, kind="stable").tolist()
    assert [row for block in blocks for row in block.columns["row"].to_pylist()] == order
    assert [int(text) for block in blocks for text in block.columns["id"].to_pylist()] == order
