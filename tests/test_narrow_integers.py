"""Arithmetic that needs 64 bits does not rely on NumPy's default integer."""

import numpy as np
import pytest

from metricfit._io.formats.libsvm import _sort_rows
from metricfit._solvers.held_out import _spread_over


@pytest.fixture(autouse=True)
def counting_in_32_bits(monkeypatch):
    arange = np.arange
    monkeypatch.setattr(np, "arange", lambda *bounds, dtype=np.int32: arange(*bounds, dtype=dtype))


def test_libsvm_entries_are_sorted_within_their_own_rows():
    indices, values = np.array([5, 2, 2, 1], np.int32), np.array([1, 2, 3, 4], np.float32)
    repeating = _sort_rows(np.array([0, 2, 4]), indices, values)
    assert (indices.tolist(), values.tolist(), repeating.tolist()) == ([2, 5, 1, 2], [2, 1, 4, 3], [])


def test_held_out_rows_come_from_every_stretch_of_a_long_table():
    picked = _spread_over(np.arange(1_000_000), 5000, np.random.default_rng(0))
    assert (picked // 200).tolist() == list(range(5000))
