"""Running an exported file as a user would."""

import sqlite3
from contextlib import nullcontext
from unittest.mock import patch

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import metricfit
from metricfit._export import run as export
from metricfit._learners.trees import family as tree_family
from metricfit._learners.trees import params
from tests import postgres

ROUTES = ["onnx", "duckdb", "sqlite", "postgres"]
OUTPUTS = ["score", "probability", "flagged"]
_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP"}


def onnx_inputs(session, frame):
    def fed(own):
        cells = frame[own.name if own.name in frame else own.name.removesuffix("_input")]
        if own.type == "tensor(string)":
            return cells.astype(object).where(cells.notna(), "").astype(str).to_numpy(object)
        if cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp(0, tz=cells.dt.tz)).dt.total_seconds()
        return cells.to_numpy(float, na_value=np.nan)

    return {own.name: fed(own) for own in session.get_inputs()}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def connect(route):
    if route != "postgres":
        return sqlite3.connect(":memory:") if route == "sqlite" else duckdb.connect()
    import psycopg

    return psycopg.connect(postgres.address(), autocommit=True)


def load(connection, route, frame, table="data", types=None):
    """As a temporary table. A column has the type of its cells, unless `types` has another."""

    def kind(cells):
        return _TYPES.get(cells.dtype.kind, "TEXT") + "TZ" * isinstance(cells.dtype, pd.DatetimeTZDtype)

    columns = ", ".join(
        f"{quoted(name)} {(types or {}).get(name) or kind(cells)}" for name, cells in frame.items()
    )
    connection.execute(f"CREATE TEMPORARY TABLE {quoted(table)} ({columns})")
    if route == "duckdb":
        connection.register("given", frame.set_axis(range(frame.shape[1]), axis=1))
        connection.execute(f"INSERT INTO {quoted(table)} SELECT * FROM given")
        return
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    rows = [[str(cell) if isinstance(cell, pd.Timestamp) else cell for cell in row] for row in rows]
    if route == "sqlite":
        connection.executemany(f"INSERT INTO {quoted(table)} VALUES ({','.join('?' * frame.shape[1])})", rows)
        return
    with connection.cursor().copy(f"COPY {quoted(table)} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def run(model, route, frame, folder, table="data", types=None, settings=""):
    if route == "onnx":
        model.export(path := folder / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        return pd.DataFrame(dict(zip(OUTPUTS, session.run(OUTPUTS, onnx_inputs(session, frame)))))
    connection = connect(route)
    try:
        # Its own check would only repeat that of the route "duckdb", which takes seconds.
        unchecked = patch.object(export, "compare_on_made_up_rows", lambda *_: (0, 0.0))
        with unchecked if route == "postgres" else nullcontext():
            model.export(path := folder / "model.sql", dialect=route, table=table)
        for statement in filter(None, settings.split(";")):
            connection.execute(statement)
        load(connection, route, frame, table, types)
        cursor = connection.execute(path.read_text(encoding="utf-8"))
        return pd.DataFrame(cursor.fetchall(), columns=[own[0] for own in cursor.description])
    finally:
        connection.close()


def agrees(model, route, frame, folder, **options):
    found, scores = run(model, route, frame, folder, **options), model.decision_function(frame)
    assert found["score"].to_numpy() == pytest.approx(scores, abs=1e-5 * scores.std() + 1e-12, rel=0)
    assert found["probability"].to_numpy() == pytest.approx(model.predict_proba(frame)[:, 1], abs=1e-5)
    assert (found["flagged"].astype(bool) == (scores > model.threshold)).all()
    return found


def small(rows, family, **options):
    """With few trees, since a database takes seconds to plan a whole forest."""
    with patch.object(tree_family, "_models_to_try", lambda *_: [params.rough_params(len(rows))]):
        return metricfit.fit(rows, target="y", model=family, **options)
