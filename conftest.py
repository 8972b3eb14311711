import warnings
from importlib.util import find_spec

import pytest

from metricfit import DataWarning

# The examples in these docstrings need an optional extra.
collect_ignore = [] if find_spec("torch") else ["src/metricfit/torch"]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_protocol(item):
    """Fail a test, or its fixture, at a `DataWarning` whose code no `expects` marker names."""
    expected = {code for marker in item.iter_markers("expects") for code in marker.args}
    show_other = warnings.showwarning

    def show(warning, category, *place):
        if category is not DataWarning:
            show_other(warning, category, *place)
        elif warning.code not in expected:
            pytest.fail(f'unexpected DataWarning "{warning.code}": {warning}')

    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = show
        return (yield)
