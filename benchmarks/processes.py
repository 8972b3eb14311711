"""Synthetic files, and whole `metricfit` processes with their time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data import SCRATCH

COMMAND = [sys.executable, "-m", "metricfit"]
_GROUP_ROWS = 250_000
# On Linux a child's peak starts from its parent's size, so a small process stands between the two.
_MEASURING = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[2:]); "
    "open(sys.argv[1], 'w').write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)); "
    "sys.exit(code)"
)


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_mb: float
    status: int
    output: str
    errors: str

    @property
    def result(self) -> Any:
        """What `--json` printed."""
        if self.status:
            raise SystemExit(f"metricfit exited with {self.status}: {self.errors}")
        return json.loads(self.output)


def run_metricfit(*arguments: object, **popen: Any) -> Finished:
    return run_process([*COMMAND, *arguments], **popen)


def run_process(command: list[Any], **popen: Any) -> Finished:
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        words = [sys.executable, "-c", _MEASURING, peak.name, *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True, **popen)
        seconds = time.perf_counter() - start
        return Finished(seconds, int(peak.read()) * 1024 / 1e6, done.returncode, done.stdout, done.stderr)


def synthetic(rows: int, columns: int = 20, categories: int = 0, seed: int = 0) -> pa.Table:
    """Normal float32 columns, a label `y` that about a tenth of the rows have, and maybe a category."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((columns, rows), np.float32)
    y = X[:5].sum(axis=0) / 2 + X[0] * X[1] / 2 + rng.logistic(size=rows) > 2.8
    table = {f"x{j}": column for j, column in enumerate(X)} | {"y": y.astype(np.int8)}
    if categories:
        table["shop"] = pa.array([f"s{n}" for n in range(categories)]).take(
            rng.integers(categories, size=rows)
        )
    return pa.table(table)


def parquet_file(rows: int, columns: int = 20, categories: int = 0) -> Path:
    """A synthetic table on disk, written once."""
    path = SCRATCH / f"synthetic-{rows}-{columns}-{categories}.parquet"
    if not path.exists():
        SCRATCH.mkdir(exist_ok=True)
        draft, schema = path.with_suffix(f".{os.getpid()}"), synthetic(1, columns, categories).schema
        with pq.ParquetWriter(draft, schema, use_dictionary=["shop"]) as writer:
            for start in range(0, rows, _GROUP_ROWS):
                writer.write_table(synthetic(min(_GROUP_ROWS, rows - start), columns, categories, start))
        draft.replace(path)
    return path
