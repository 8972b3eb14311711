import itertools

import pandas as pd
import pytest

from metricfit._io import options
from tests.io.tables import as_text, customers, fit


@pytest.fixture
def save(tmp_path):
    """Write a frame, rows, text or bytes to a new file."""
    numbers = itertools.count()

    def write(content, name=None, encoding="utf-8", **dialect):
        path = tmp_path / (name or f"table{next(numbers)}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        content = as_text(content, **dialect) if isinstance(content, list | pd.DataFrame) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def frame():
    return customers()


@pytest.fixture(scope="session")
def clean_model():
    return fit(customers())


@pytest.fixture
def short_prefix(monkeypatch):
    """Kinds are decided from 200 rows and one small block, so that a short file has late rows."""
    monkeypatch.setattr(options, "PREFIX_ROWS", 200)
    monkeypatch.setattr(options, "PREFIX_BLOCK_BYTES", 1024)
