"""Untidy numbers, and the first rows that fix their encoding."""

import numpy as np
import pytest
import scipy.sparse as sp

from metricfit._features.encoding import Encoding
from metricfit._io.options import ReadOptions
from metricfit._io.schema import Roles
from metricfit._io.table import open_table
from tests.tables import auc_on, gaussian, linear, noted, piped

TINY = "100KB"
FRESH = gaussian(20_000, seed=9)


def untidy(frame):
    return frame.assign(x0=frame.x0 * 1e-6, x1=frame.x1 * 1e9, x2=frame.x2 + 1e9, same=7.0, twin=frame.x3)


@pytest.mark.parametrize("family", ["linear", "additive", "kernel", "trees"])
def test_scales_offsets_constants_and_copies(family):
    clean, odd = (linear(f, model=family) for f in (gaussian(6000), untidy(gaussian(6000))))
    assert auc_on(odd, untidy(FRESH)) > auc_on(clean, FRESH) - 0.002


@pytest.mark.parametrize(("rows", "at", "memory"), [(1000, 5, "1GB"), (40_000, 35_000, TINY)])
def test_one_huge_cell(rows, at, memory):
    frame = gaussian(rows)
    clean = linear(frame, memory=memory)
    frame.loc[at, "x0"] = 1e12
    model = linear(frame, memory=memory)
    assert auc_on(model, FRESH) > auc_on(clean, FRESH) - 0.005
    assert noted(model, '"x0"', "1e+12") and not noted(clean, "Extreme")


@pytest.mark.expects("column-drift")
@pytest.mark.parametrize("start", [0.0, 1e-4])
def test_a_column_that_wakes_up_late(start):
    frame = gaussian(80_000)
    frame.loc[:30_000, "x0"] *= start
    shuffled = auc_on(linear(frame.sample(frac=1, random_state=0), solver="exact", memory=TINY), FRESH)
    from_file, from_pipe = (linear(data, solver="exact", memory=TINY) for data in (frame, piped(frame)))
    assert auc_on(from_file, FRESH) > shuffled - 0.005
    assert from_file.summary["passes"] == (2 if start else 1)
    assert auc_on(from_pipe, FRESH) > shuffled - 0.005 and (not start or noted(from_pipe, '"x0"'))


@pytest.mark.expects("lost-digits")
@pytest.mark.parametrize(("offset", "lost"), [(1e9, True), (1e3, False)])
def test_digits_lost_after_a_blank_start_are_noted(offset, lost):
    frame = gaussian(24_000, columns=2)
    frame["x0"] += offset
    frame.loc[:21_000, "x0"] = np.nan
    assert noted(linear(frame, solver="exact"), '"x0"', "lost") == lost


def test_the_prefix_of_sparse_rows_kept_as_plain_columns_is_bounded_in_cells():
    X = sp.csr_matrix(np.random.default_rng(0).random((50, 1000)) < 0.05, dtype=np.float32)
    table = open_table(sp.vstack([X] * 100, format="csr"), ReadOptions(), extra={"y": np.arange(5000) % 2})
    schema = table.infer(Roles(target="y"))[0]
    assert Encoding.learn(schema, table.head(schema, 20_000))[1].numbers.shape == (4000, 1000)
