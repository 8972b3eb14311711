import numpy as np
import pytest


@pytest.fixture
def gaussian():
    """Make correlated Gaussian rows whose classes differ in mean. Any two sizes share one distribution."""

    def make(rows, columns=6, *, share=0.3, seed=0):
        fixed, rng = np.random.default_rng(99), np.random.default_rng(seed)
        mixing = np.eye(columns) + fixed.normal(size=(columns, columns)) / (2 * np.sqrt(columns))
        y = rng.random(rows) < share
        return (rng.normal(size=(rows, columns)) + y[:, None] * 1.5 / np.sqrt(columns)) @ mixing, y

    return make
