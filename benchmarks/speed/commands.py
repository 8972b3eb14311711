"""Each command beside its peer: as a whole process from a CSV file, and from Python on a pandas frame."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data
from benchmarks.speed import peers
from benchmarks.speed.harness import Case, Side, run_command

FOLDER, TRAINING_ROWS = data.SCRATCH / "commands", 20_000
_ROLES = {"target": "fraud", "id": "payment", "ignore": ["card", "at"]}
_FLAGS = "--target fraud --id payment --ignore card --ignore at"
_WINDOWS = {"time": "at", "entity": "card", "amount": "amount", "window": ["1d", "7d", "30d"]}


def payments(count: int, seed: int) -> pd.DataFrame:
    """Payments with an amount, twelve other numbers and three categories. About one in twelve is fraud."""
    rng = np.random.default_rng(seed)
    X, amount = rng.normal(size=(count, 12)).round(3), rng.lognormal(3, 1, count).round(2)
    codes = {name: rng.zipf(1.3, count) % size for name, size in zip(peers.CODES, (4, 30, 200))}
    risk = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + X[:, 3:8].sum(axis=1) / 3 + np.log(amount) / 2
    risk += np.sin(codes["shop"]) + (codes["channel"] == 2) * X[:, 8]
    return (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(
            payment=[f"P{seed}-{number}" for number in range(count)],
            card=rng.integers(1 + count // 50, size=count),
            at=np.datetime64("2026-01-01") + np.sort(rng.integers(90 * 86_400, size=count)).astype("m8[s]"),
            amount=amount,
            **{name: [f"{name}-{code}" for code in column] for name, column in codes.items()},
            fraud=(risk + rng.logistic(size=count) > 6.5).astype(int),
        )
    )


@cache
def table(count: int) -> tuple[pd.DataFrame, Path]:
    rows, path = payments(count, 1), FOLDER / f"{count}.csv"
    rows.to_csv(path, index=False)
    return rows, path


@cache
def model() -> metricfit.Model:
    """Train both sides' models, at their defaults."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    (rows := payments(TRAINING_ROWS, 0)).to_parquet(FOLDER / "training.parquet")
    peers.fit(rows, FOLDER)
    (FOLDER / "fitted.cbm").replace(FOLDER / "peer.cbm")
    return metricfit.fit(rows, **_ROLES, output=FOLDER / "ours.mfit")


def _loaded() -> metricfit.Model:
    """The peer loads its model in every run, so we do too."""
    return metricfit.load(FOLDER / "ours.mfit")


class Job(NamedTuple):
    """A command line, the same in Python, the peer, and the larger number of rows."""

    line: str
    python: Callable[[pd.DataFrame], Any]
    peer: Callable[[pd.DataFrame, Path], Any]
    rows: int


JOBS = {
    "fit": Job(f"fit ROWS {_FLAGS} -o NEW", partial(metricfit.fit, **_ROLES), peers.fit, 50_000),
    "fit --effort quick": Job(
        f"fit ROWS {_FLAGS} --effort quick -o NEW",
        partial(metricfit.fit, **_ROLES, effort="quick"),
        peers.quick,
        500_000,
    ),
    "audit": Job(f"audit ROWS {_FLAGS}", partial(metricfit.audit, **_ROLES), peers.audit, 100_000),
    "predict": Job(
        "predict MODEL ROWS -o OUT", lambda rows: _loaded().predict_proba(rows), peers.predict, 500_000
    ),
    "predict --explain": Job(
        "predict MODEL ROWS --explain 1 -o OUT",
        lambda rows: _loaded().explain(rows, top=1),
        peers.explain,
        50_000,
    ),
    "evaluate": Job("evaluate MODEL ROWS", lambda rows: _loaded().evaluate(rows), peers.evaluate, 500_000),
    "adjust": Job(
        "adjust MODEL ROWS --recalibrate -o NEW",
        lambda rows: _loaded().adjust(rows, recalibrate=True),
        peers.adjust,
        500_000,
    ),
    "monitor": Job("monitor MODEL ROWS", lambda rows: _loaded().monitor(rows), peers.monitor, 500_000),
    "history": Job(
        "history ROWS --time at --entity card --amount amount --window 1d --window 7d --window 30d -o OUT",
        partial(metricfit.history, **_WINDOWS),
        peers.history,
        500_000,
    ),
}


def arguments(job: Job, count: int) -> list[Any]:
    """The command line, for so many rows."""
    files = {
        "MODEL": "ours.mfit",
        "NEW": "fitted.mfit",
        "OUT": f"{job.peer.__name__}.csv",
        "ROWS": table(count)[1],
    }
    return [FOLDER / files[word] if word in files else word for word in job.line.split()]


def _pair(name: str, job: Job, count: int) -> Iterator[Case]:
    model()
    peer, script = str(job.peer.__doc__), ("python", "-m", peers.__name__, job.peer.__name__, FOLDER)
    yield Case(
        f"`{name}`, {count:,} rows, shell",
        Side("metricfit", lambda: run_command("python", "-m", "metricfit", *arguments(job, count))),
        [Side(peer, lambda: run_command(*script, table(count)[1]))],
        target=2,
    )
    yield Case(
        f"`{name}`, {count:,} rows, Python",
        Side("metricfit", lambda: job.python(table(count)[0])),
        [Side(peer, lambda: job.peer(table(count)[0], FOLDER))],
        target=2,
    )


def cases(scale: float) -> Iterator[Case]:
    for name, job in JOBS.items():
        for count in (5_000, int(job.rows * scale)):
            yield from _pair(name, job, count)
