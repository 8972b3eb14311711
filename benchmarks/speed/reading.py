"""Reading: LIBSVM, a clean CSV file, and the whole `fit` process against one pass of Vowpal Wabbit.

Vowpal Wabbit parses on a second thread whatever the thread limit: its Python package has no way to stop that.
"""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import roc_auc_score

import metricfit
from benchmarks import data
from benchmarks.speed.harness import Case, Side, run_command
from metricfit._files import OutputKind, replace_whole
from metricfit._io.file_plan import Purpose
from metricfit._io.options import BLOCK_BYTES, ReadOptions
from metricfit._io.schema import Roles, Schema
from metricfit._io.source import ReadStats
from metricfit._io.table import open_table
from metricfit._runtime import in_order
from metricfit._types import Array

NAMES = [f"x{j + 1}" for j in range(54)]
TEST_ROWS, TEST_SEED = 20_000, 1
# How pandas writes and reads each kind of small file.
_SMALL = {
    "csv": (partial(pd.DataFrame.to_csv, index=False), pd.read_csv),
    "parquet": (partial(pd.DataFrame.to_parquet, index=False), pd.read_parquet),
    "jsonl": (partial(pd.DataFrame.to_json, orient="records", lines=True), partial(pd.read_json, lines=True)),
}


@cache
def _rows(count: int, seed: int) -> tuple[Array, Array]:
    X, y = data.covtype_resampled(count, seed)
    return X.round(4, out=X), y


def _lines(X: Array, y: Array, kind: str) -> bytes:
    """Rows as text, with four decimals. Each distinct value is formatted once."""
    spellings = {"csv": ["0", "1"], "libsvm": ["-1", "1"], "vw": ["-1 |", "1 |"]}[kind]
    cells = [pa.array(spellings).take(y)]
    for j, column in enumerate(X.T, 1):
        coded = pa.array(column).dictionary_encode()
        prefix = "" if kind == "csv" else f"{j}:"
        cells.append(pa.array([f"{prefix}{v:.4f}" for v in coded.dictionary.to_pylist()]).take(coded.indices))
    lines = pc.binary_join_element_wise(*cells, "," if kind == "csv" else " ")
    return "".join(f"{line}\n" for line in lines.to_pylist()).encode()


def written(kind: str, rows: int, seed: int = 0) -> Path:
    """Standardised covtype, resampled, as a file. It is written once, and kept in the scratch folder."""
    path = data.SCRATCH / f"covtype-{rows}-{seed}.{kind}"
    if not path.exists():
        X, y = _rows(rows, seed)
        data.SCRATCH.mkdir(exist_ok=True)
        with replace_whole(path, OutputKind("a table", Path.exists)) as file:
            if kind == "parquet":
                pq.write_table(pa.table({"y": y, **dict(zip(NAMES, X.T))}), file)
                return path
            if kind == "csv":
                file.write(",".join(["y", *NAMES]).encode() + b"\n")
            for start in range(0, rows, 100_000):
                file.write(_lines(X[start : start + 100_000], y[start : start + 100_000], kind))
    return path


def small_files(kind: str, count: int) -> Path:
    """A folder of five-row files, each with six numbers, a category and a date."""
    folder = data.SCRATCH / f"small-{count}-{kind}"
    if not (folder / f"{count - 1}.{kind}").exists():
        folder.mkdir(parents=True, exist_ok=True)
        X, y = _rows(5 * count, 0)
        frame = pd.DataFrame(X[:, :6], columns=NAMES[:6]).astype(float).round(4).assign(y=y)
        frame["shop"] = np.resize(list("abcdefg"), len(y))
        frame["day"] = np.resize(pd.date_range("2024-01-01", periods=300).strftime("%Y-%m-%d"), len(y))
        for at in range(count):
            _SMALL[kind][0](frame[5 * at : 5 * at + 5], folder / f"{at}.{kind}")
    return folder


def _small_fit(kind: str, count: int) -> Any:
    return metricfit.fit(small_files(kind, count), target="y", model="linear", solver="exact")


def _small_read(kind: str, count: int) -> Any:
    return pd.concat(map(_SMALL[kind][1], small_files(kind, count).iterdir()))


def read(path: Path, schema: Schema | None = None) -> int:
    """Read every batch, as `fit` does, and return the number of rows."""
    table = open_table(path, ReadOptions())
    schema = schema or table.infer(Roles(target="y"))[0]
    return sum(batch.rows for batch in table.parts[0].batches(Purpose(schema, training=True), ReadStats()))


def bare_arrow(path: Path) -> int:
    """The same blocks through Arrow's typed reader into a matrix, with no guess and no check."""
    convert = csv.ConvertOptions(column_types=dict.fromkeys(["y", *NAMES], pa.float64()))

    def blocks() -> Iterator[bytes]:
        with open(path, "rb") as file:
            file.readline()
            while block := file.read(BLOCK_BYTES):
                yield block + file.readline()

    def parse(block: bytes) -> int:
        options = csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=["y", *NAMES])
        table = csv.read_csv(pa.py_buffer(block), options, convert_options=convert)
        return len(np.array([column.to_numpy() for column in table.columns]).T)

    return sum(in_order(parse, blocks()))


def _scan(path: Path) -> None:
    buffer = bytearray(BLOCK_BYTES)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def _test_auc(scores: Array) -> float:
    labels = pq.read_table(written("parquet", TEST_ROWS, TEST_SEED), columns=["y"])["y"]
    return float(roc_auc_score(labels.to_numpy(), scores))


def _whole_fit(kind: str, rows: int) -> Side:
    model = data.SCRATCH / f"covtype-{kind}.mfit"
    target = [] if kind == "libsvm" else ["--target", "y"]

    def run() -> Any:
        fit = ["fit", written(kind, rows), *target, "--model", "linear", "--solver", "exact", "-o", model]
        return run_command("python", "-m", "metricfit", *fit)

    def quality(_: Any) -> float:
        return _test_auc(metricfit.load(model).decision_function(written(kind, TEST_ROWS, TEST_SEED)))

    return Side("metricfit", run, quality)


def _vowpal_wabbit(rows: int) -> Side:
    model, scores = data.SCRATCH / "covtype.vwmodel", data.SCRATCH / "covtype.vwscores"
    command = ["python", "-m", "vowpalwabbit", "--quiet"]

    def run() -> Any:
        return run_command(*command, "-d", written("vw", rows), "--loss_function", "logistic", "-f", model)

    def quality(_: Any) -> float:
        run_command(*command, "-d", written("vw", TEST_ROWS, TEST_SEED), "-t", "-i", model, "-p", scores)
        return _test_auc(np.loadtxt(scores))

    return Side("Vowpal Wabbit, one pass", run, quality, lambda _: 1)


def _late(work: Any, kind: str, rows: int) -> Any:
    """Write the file when its row first runs, which is not timed, so that other rows do not pay for it."""
    return work(written(kind, rows))


def cases(scale: float) -> Iterator[Case]:
    short, long = int(300_000 * scale), int(3_000_000 * scale)
    yield Case(
        f"Reading LIBSVM, {short:,} × 54",
        Side("metricfit", partial(_late, read, "libsvm", short)),
        [
            Side(
                "load_svmlight_file",
                partial(_late, lambda path: load_svmlight_file(str(path)), "libsvm", short),
            )
        ],
        target=15,
        floor=partial(_late, _scan, "libsvm", short),
    )
    yield Case(
        f"Reading a clean CSV file, {long:,} × 54",
        Side("metricfit", partial(_late, read, "csv", long)),
        [Side("PyArrow, typed, same blocks", partial(_late, bare_arrow, "csv", long))],
        target=0.91,
        floor=partial(_late, _scan, "csv", long),
    )
    for kind in _SMALL:
        count = int(3000 * scale)
        yield Case(
            f"exact fit from {count:,} five-row files, {kind}",
            Side("metricfit", partial(_small_fit, kind, count)),
            [Side("pandas, only reading them", partial(_small_read, kind, count))],
        )
    for kind, name, target in (("libsvm", "LIBSVM", 2.5), ("csv", "CSV", 3), ("parquet", "Parquet", 3)):
        title = f"Whole process: exact fit from {name}, {long:,} × 54"
        yield Case(title, _whole_fit(kind, long), [_vowpal_wabbit(long)], target)
    _rows.cache_clear()
