import numpy as np
import pytest


@pytest.fixture
def gaussian():
    """Rows whose classes are correlated Gaussians. At the default gap the best AUC is 0.96."""

    def draw(rows, *, seed=0, share=0.08, gap=2.5, columns=10):
        rng = np.random.default_rng(seed)
        y = rng.random(rows) < share
        X = rng.normal(size=(rows, columns)) + y[:, None] * gap / np.sqrt(columns)
        mixing = np.eye(columns) + 0.3 * np.random.default_rng(99).normal(size=(columns, columns))
        return X @ mixing, y

    return draw
