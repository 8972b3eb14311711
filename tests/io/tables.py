"""A small table with every kind of column, ways to save it, and a way to read it whole."""

import csv
import io
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import scipy.sparse as sp

import metricfit
from metricfit._io.file_plan import Purpose
from metricfit._io.options import ReadOptions
from metricfit._io.schema import ROLE_NAMES, Roles
from metricfit._io.source import ReadStats
from metricfit._io.table import open_table


def customers(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": rng.normal(0, 2000, rows).round(2),
            "age": rng.integers(18, 90, rows),
            "rate": rng.random(rows).round(4),
            "city": rng.choice(["Zürich", "São Paulo", "Oslo"], rows),
        }
    )
    signal = frame.amount / 2000 + frame.rate + (frame.city == "Zürich") + rng.normal(0, 1, rows)
    return frame.assign(y=(signal > 1.2).astype(int))


def rows_of(frame):
    return [list(frame.columns), *frame.astype(object).map(str).to_numpy().tolist()]


def as_text(rows, sep=",", end="\n", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    rows = rows_of(rows) if isinstance(rows, pd.DataFrame) else rows
    csv.writer(text, delimiter=sep, lineterminator=end, quoting=quoting).writerows(rows)
    return text.getvalue()


def fit(data, **options):
    return metricfit.fit(data, **{"target": "y", "model": "linear", "solver": "exact", **options})


def noted(result, *words):
    """Whether one note of a model, an evaluation or a `read` holds all these words."""
    notes = result["notes"] if isinstance(result, dict) else getattr(result, "summary", vars(result))["notes"]
    return any(all(word in note for word in words) for note in notes)


def scored(model, data, **options):
    """The scores, and the text of the warnings that came with them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", metricfit.DataWarning)
        scores = model.decision_function(data, **options)
    return scores, " ".join(str(w.message) for w in caught if w.category is metricfit.DataWarning)


def codes(result, level="warning"):
    summary = result if isinstance(result, dict) else result.summary
    return {finding["code"] for finding in summary["findings"] if finding["level"] == level}


def all_batches(table, schema, tally, training=True):
    return (
        batch for part in table.parts for batch in part.batches(Purpose(schema, training=training), tally)
    )


def read(data, schema=None, block_bytes=2**20, target="y", training=True, **options):
    """Every batch, joined. `columns` holds each feature by name."""
    roles = {name: options.pop(name) for name in (*ROLE_NAMES, "positive", "ignore") if name in options}
    table, tally = open_table(data, ReadOptions(**options), block_bytes=block_bytes), ReadStats()
    schema, findings = (schema, []) if schema else table.infer(Roles(target=target, **roles))
    batches = list(all_batches(table, schema, tally, training))
    findings += tally.findings(schema)
    whole = SimpleNamespace(schema=schema, tally=tally, batches=batches, notes=[f.message for f in findings])
    for name in ("numbers", "dates", "y", "weight", "time", "group", "checked", "scores"):
        parts = [getattr(batch, name) for batch in batches]
        setattr(whole, name, None if parts[0] is None else np.concatenate(parts))
    whole.columns = dict(zip(schema.numbers + schema.dates, [*whole.numbers.T, *whole.dates.T]))
    whole.categories = {
        name: [[*b.categories[j].values, None][code] for b in batches for code in b.categories[j].codes]
        for j, name in enumerate(schema.categories)
    }
    if schema.sparse:
        width = max(batch.sparse.shape[1] for batch in batches)
        for batch in batches:
            batch.sparse.resize(batch.rows, width)
        whole.sparse = sp.vstack([batch.sparse for batch in batches], format="csr")
    return whole


def assert_holds(table, frame):
    """Assert that what was read is `customers`, to the last digit that matters."""
    assert table.y.tolist() == frame.y.tolist()
    assert set(table.schema.numbers) == {"amount", "age", "rate"}
    for name in table.schema.numbers:
        np.testing.assert_allclose(table.columns[name], frame[name], rtol=1e-14)
    assert table.categories["city"] == frame.city.str.lower().tolist()
