"""What the line of stages promises to whoever adds one."""

import hashlib
import tracemalloc
from dataclasses import FrozenInstanceError, fields

import numpy as np
import pytest

import metricfit
from metricfit._data.sample import LabelledRows
from metricfit._features.rows import ColumnMask, Rows
from metricfit._fit import pipeline
from tests.tables import bookings, shops


def digest(sample):
    """Of all that later stages could change in a sample."""
    arrays = [sample.extremes, *vars(sample.rows.rows).values(), *vars(sample.rows).values()]
    arrays += [fold.mean for fold in sample.moments.folds] if sample.moments else []
    cells = b"".join(array.tobytes() for array in arrays if isinstance(array, np.ndarray))
    return hashlib.sha256(cells).hexdigest(), repr(sample.encoding.dropped), list(sample.findings)


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (bookings(3000), {}),
        (bookings(12_000), {"model": "linear", "memory": "100kB"}),
    ],
    ids=["dates", "moments"],
)
def test_dropping_columns_leaves_the_sample_as_it_was_read(monkeypatch, short_trees, frame, options):
    read, seen = pipeline.read, []

    def noting(*arguments):
        sample, full = read(*arguments)
        seen[:] = sample, digest(sample)
        return sample, full

    monkeypatch.setattr(pipeline, "read", noting)
    model = metricfit.fit(frame, target="y", **options)
    assert model._file.predictor.encoding.dropped
    assert digest(seen[0]) == seen[1]


def test_every_stage_returns_a_frozen_value(monkeypatch, short_trees):
    stages = (
        "survey plan_splits plan_features training_set search held_out_predictions make_forecast run_checks"
    )
    results = []
    for name in stages.split():
        stage = getattr(pipeline, name)
        monkeypatch.setattr(pipeline, name, lambda *given, s=stage: results.append(s(*given)) or results[-1])
    metricfit.fit(shops(2000, count=8), target="y")
    assert len(results) == len(stages.split())
    for result in results:
        with pytest.raises(FrozenInstanceError):
            setattr(result, fields(result)[0].name, None)


def test_a_mask_copies_only_the_rows_that_are_taken():
    count = 200_000
    cells = Rows(np.ones((count, 10), np.float32), np.full((count, 2), 5, np.int32))
    rows = LabelledRows(cells, np.arange(count) % 2 == 0, np.zeros(count, np.uint8), np.zeros(count))
    tracemalloc.start()
    view = rows.masked(ColumnMask(numbers=(1,), codes=(0,)))
    taken = [view[:3].rows, view[np.array([7, 9, 11])].rows]
    assert view.nbytes == rows.nbytes and len(view.labels) == count
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 100
    for part in [*taken, view.rows]:
        assert part.numbers[0].tolist() == [1, 0, *[1] * 8] and part.codes[0].tolist() == [0, 5]
    assert (cells.numbers == 1).all() and (cells.codes == 5).all()
