"""The limit on threads."""

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import metricfit
from metricfit._runtime import limit_threads
from tests.tables import mixed


def test_overlapping_callers_leave_blas_as_they_found_it():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, user_api="blas"):
        before, first, second = counts(), limit_threads(np.int64(1)), limit_threads(1)
        first.__enter__()
        second.__enter__()
        # As two threads may do, the first in is the first out.
        first.__exit__(None, None, None)
        during = counts()
        second.__exit__(None, None, None)
        assert during <= {1} and counts() == before


def test_the_thread_count_does_not_change_the_model():
    one, two = (
        metricfit.fit(mixed(600), target="y", threads=n).decision_function(mixed(4000, 1)) for n in (1, 2)
    )
    np.testing.assert_allclose(one, two, atol=1e-6)
