import numpy as np
import pyarrow as pa
import pytest

from metricfit._io.writer import float_text

ROWS = 200_000
DRAWS = {
    "any bits": lambda rng: rng.integers(2**64, size=ROWS, dtype=np.uint64).view(float),
    "every size": lambda rng: rng.normal(size=ROWS) * 10 ** rng.uniform(-8, 8, ROWS),
    "short": lambda rng: rng.integers(-99_999, 99_999, ROWS) / 10.0 ** rng.integers(11, size=ROWS),
    "once float32": lambda rng: (rng.random(ROWS) * 10 ** rng.uniform(-6, 6, ROWS)).astype("f").astype(float),
    "beside round numbers": lambda rng: (
        (rng.choice([2.0, 10.0], ROWS) ** rng.integers(-22, 22, ROWS)).view(np.int64)
        + rng.integers(-3, 4, ROWS)
    ).view(float),
}


@pytest.mark.parametrize("name", DRAWS)
def test_the_text_is_arrows(name):
    values = DRAWS[name](np.random.default_rng(0))
    values[:4] = 0.0, -0.0, np.inf, np.nan
    column = pa.array(values, from_pandas=True)[1:]
    assert float_text(column).to_pylist() == column.cast(pa.string()).to_pylist()
