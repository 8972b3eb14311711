import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture
def real_data():
    """The `benchmarks.data` module, or a skip where the public data sets are absent."""
    from benchmarks import data

    if not data.FOLDER.is_dir():
        pytest.skip("the public data sets are absent; set METRICFIT_DATA to their folder")
    return data


@pytest.fixture
def short_trees(monkeypatch):
    """One short tree model in place of the usual ones, for a test of what happens around the trees."""
    from metricfit._learners.trees import params

    short = params.TreeParams("short", {"learning_rate": 0.2}, 16, 32, 45)
    monkeypatch.setattr(params, "default_params", lambda *shape: [short])
    monkeypatch.setattr(params, "symmetric_params", lambda *shape: [])
