"""The sample of a table that outgrows memory."""

import numpy as np
import pytest

from metricfit._data.first_pass import Needs, TableSummary
from metricfit._execution.dataset import DataOptions, open_dataset, scan
from metricfit._sampling import ClassSample
from metricfit._solvers.streams import StreamRows
from tests.tables import gaussian, linear


@pytest.mark.parametrize("share", [0.05, 0.8])
def test_checked_rows_give_the_rates_when_the_table_outgrows_memory(share):
    rng = np.random.default_rng(1)
    frame = gaussian(60_000, share=0.1, gap=2, columns=2)
    truth, luck = frame["y"].to_numpy(), rng.random(len(frame))
    frame["y"] = np.where(truth == 1, luck > 0.3, luck < 0.02)
    frame["verified"] = np.where(rng.random(len(frame)) < share, truth, np.nan)
    summary = linear(frame, checked="verified", memory="10kB").summary
    assert summary["tau_pos"]["value"] == pytest.approx(0.3, abs=0.07)
    assert summary["tau_neg"]["value"] == pytest.approx(0.02, abs=0.01)


def test_the_sample_keeps_to_its_share_of_memory_with_weights_times_and_groups():
    frame = gaussian(30_000, columns=1).assign(w=2.0, t=np.arange(30_000), g=np.arange(30_000))
    options = DataOptions.of(target="y", weight="w", time="t", group="g", memory="800kB")
    with open_dataset(frame, options) as dataset:
        scan(dataset, summary := TableSummary.start(dataset, Needs()))
    assert 0.7 * 400_000 < summary.sample.weighted_rows().nbytes <= 400_000


@pytest.mark.parametrize("size", [30_000, 777, 40])
def test_a_sample_is_the_lowest_priorities_of_each_class_however_the_rows_come(size):
    rng = np.random.default_rng(0)
    rows = StreamRows(np.arange(30_000.0)[:, None], rng.random(30_000) < 0.01, None, rng.random(30_000))
    sample = ClassSample(1000)
    for start in range(0, len(rows), size):
        sample.offer(rows[start : start + size])
        sample.trim(sample.slack)
    sample.trim()
    assert len(sample.chunks) < 20
    negatives = np.flatnonzero(~rows.y)
    lowest = negatives[rows.priority[negatives].argsort()[: 1000 - rows.y.sum()]]
    assert sample.rows().X[:, 0].tolist() == sorted([*lowest, *np.flatnonzero(rows.y)])
