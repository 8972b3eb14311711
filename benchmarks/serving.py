"""One row against CatBoost; each export's speed and size; and the example service.

python -m benchmarks.serving [one] [routes] [service]
"""

import json
import sys
import time
import timeit
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import data, tables
from benchmarks.committee import peer_of, prepared
from benchmarks.service import serving
from metricfit._types import Array

TABLES, CALLS, RUNS = ("telco", "kick", "amazon_access", "taiwan_default"), 3000, 3
ROUTE_ROWS = 20_000


def latencies(*sides: tuple[Callable[[Any], object], Sequence[Any]]) -> Array:
    """Each side's median and 99th percentile in microseconds, as medians of some runs, made by turns."""
    found = np.empty((RUNS, len(sides), len(sides[0][1])))
    for run in found:
        for times, (score, rows) in zip(run, sides):
            score(rows[0])
            for at, row in enumerate(rows):
                start = time.perf_counter()
                score(row)
                times[at] = time.perf_counter() - start
    return np.median(np.quantile(found, [0.5, 0.99], axis=2), axis=1) * 1e6


def one() -> None:
    """CatBoost gets its dates as numbers, and no categorical columns, whose every level it would hash."""

    def compare(name: str) -> None:
        (model, case), peer = prepared(name), partial(peer_of(name).predict_proba, thread_count=1)
        plain = case.later.astype(dict.fromkeys(case.codes, object))
        rows = json.loads(case.test[:CALLS].to_json(orient="records"))
        alone = latencies((model.score_one, rows), (peer, plain[:CALLS].to_numpy(object).tolist()))
        ours, theirs = ([frame[at : at + 1] for at in range(300)] for frame in (case.test, plain))
        framed = latencies((model.predict_proba, ours), (peer, theirs))[0]
        tables.row([name, *(f"{a:.0f} / {b:.0f} ({b / a:.1f}×)" for a, b in (*alone, framed))])

    tables.header(["Table", "Median", "99th percentile", "One-row frame"])
    for name in TABLES:
        compare(name)


def routes() -> None:
    """Default models, on one thread. A query's fixed cost is its time on one row. Medians of three runs."""
    import onnxruntime

    from tests.export import routes as engines

    def seconds(work: Callable[[], object]) -> float:
        return float(np.median(timeit.repeat(work, number=1, repeat=RUNS)))

    def in_onnx(file: Path, rows: pd.DataFrame) -> tuple[float, float, Array]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(file, options)
        first, every = (engines.onnx_inputs(session, own) for own in (rows[:1], rows))
        return (
            seconds(lambda: session.run(None, first)),
            seconds(lambda: session.run(None, every)),
            session.run(["score"], every)[0],
        )

    def in_database(route: str, file: Path, rows: pd.DataFrame) -> tuple[float, float, Array]:
        times, query, found = [], file.read_text(encoding="utf-8"), []
        for some in (rows[:1], rows):
            each = []
            for _ in range(RUNS):  # SQLite would keep the plan of a query that it has seen.
                with closing(engines.connect(route)) as connection:
                    engines.load(connection, route, some.assign(place=some.index))
                    connection.execute({"duckdb": "SET threads = 1"}.get(route, "ANALYZE data"))
                    start, found = time.perf_counter(), connection.execute(query).fetchall()
                    each.append(time.perf_counter() - start)
                    # PostgreSQL stores a row wherever it finds room.
                    places = connection.execute("SELECT place FROM data").fetchall()
            times.append(float(np.median(each)))
        return times[0], times[1], np.array([row[-3] for row in found])[np.argsort(np.ravel(places))]

    def measure(name: str) -> None:
        model, case = prepared(name)
        rows = case.test.iloc[np.arange(ROUTE_ROWS) % len(case.test)].reset_index(drop=True)
        kinds = model.info()["columns"]
        rows = rows.assign(
            **{own: pd.to_numeric(rows[own], errors="coerce") for own in kinds.get("numbers", ())}
        )
        for own in kinds.get("dates", ()):
            rows[own] = pd.to_datetime(rows[own], unit="s" if rows[own].dtype.kind in "if" else None)
        scores, own = model.decision_function(rows), seconds(lambda: model.decision_function(rows, threads=1))
        size = (data.SCRATCH / f"served-{name}.mfit").stat().st_size
        tables.row([name, "Python", f"{size / 1e6:.1f}", "", f"{ROUTE_ROWS / own:,.0f}", ""])
        for route in engines.ROUTES:
            file = data.SCRATCH / ("served.onnx" if route == "onnx" else "served.sql")
            size = model.export(file, dialect=None if route == "onnx" else route)["bytes"]
            fixed, whole, found = in_onnx(file, rows) if route == "onnx" else in_database(route, file, rows)
            assert ((found > model.threshold) == (scores > model.threshold)).all()
            error = np.abs(found - scores).max() / scores.std()
            tables.row(
                ["", route, f"{size / 1e6:.1f}", f"{fixed:.2g}", f"{ROUTE_ROWS / whole:,.0f}", f"{error:.0e}"]
            )

    tables.header(["Table", "Route", "MB", "Seconds for one row", "Rows a second", "Largest error"])
    for name in TABLES:
        measure(name)


def service() -> None:
    """Each client keeps its connection, and sends a request as soon as it has the last answer."""

    def client(port: int, bodies: list[bytes]) -> list[float]:
        times = []
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for body in bodies:
                start = time.perf_counter()
                connection.request("POST", "/score", body)
                assert "score" in json.loads(connection.getresponse().read())
                times.append(time.perf_counter() - start)
        return times

    bodies = [
        own.encode()
        for own in prepared("kick")[1].test[:CALLS].to_json(orient="records", lines=True).splitlines()
    ]
    tables.header(["Clients", "Requests a second", "Median, ms", "99th percentile, ms"])
    with serving(data.SCRATCH / "served-kick.mfit") as port:
        for clients in (1, 4, 16):
            runs = []
            for _ in range(RUNS):
                with ThreadPoolExecutor(clients) as pool:
                    start = time.perf_counter()
                    times = np.concatenate(
                        list(pool.map(partial(client, port), [bodies[at::clients] for at in range(clients)]))
                    )
                runs.append(
                    [len(times) / (time.perf_counter() - start), *1e3 * np.quantile(times, [0.5, 0.99])]
                )
            rate, *waits = np.median(runs, axis=0)
            tables.row([clients, f"{rate:,.0f}", *waits], digits=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (one, routes, service)}
    for part in sys.argv[1:] or parts:
        parts[part]()
