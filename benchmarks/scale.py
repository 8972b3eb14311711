"""Time and peak memory of whole processes as rows, columns and categories grow.

python -m benchmarks.scale [commands] [rows] [auto] [shape] [sparse] [wide]
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data import SCRATCH
from benchmarks.processes import Finished, parquet_file, run_metricfit
from benchmarks.speed import commands
from benchmarks.tables import header, row

COLUMNS = ["Seconds", "Peak, MB", "Time / first", "Peak / first", "Passes", "Held-out AUC"]


def fit(path: Path, *flags: str) -> Finished:
    target = ["--target", "y"] if path.suffix == ".parquet" else []
    return run_metricfit("fit", path, *target, "-o", SCRATCH / "scale.mfit", "--json", *flags)


def growth(name: str, files: dict[int, Path], *flags: str) -> None:
    """One row per file, beside the first."""
    fit(next(iter(files.values())), *flags)  # Compiles what is needed.
    header([f"{name}, with {' '.join(flags) or 'no options'}", *COLUMNS])
    first = None
    for size, path in files.items():
        run = fit(path, *flags)
        first = first or run
        costs = run.seconds, round(run.peak_mb), run.seconds / first.seconds, run.peak_mb / first.peak_mb
        row([f"{size:,}", *costs, run.result["passes"], f"{run.result['metrics']['auc']['value']:.4f}"], 2)


def every_command() -> None:
    """Each command on a CSV file, and on one that is ten times as long."""
    commands.model()
    header(["Command", "Rows", "Seconds", "At ten times the rows", "Peak, MB", "At ten times the rows"])
    for name, job in commands.JOBS.items():
        rows = min(job.rows, 200_000)
        runs = [run_metricfit(*commands.arguments(job, count)) for count in (rows, rows, 10 * rows)][1:]
        if failed := [run.errors for run in runs if run.status]:
            raise SystemExit(failed[0])
        row(
            [f"`{name}`", f"{rows:,}", *(run.seconds for run in runs), *(round(run.peak_mb) for run in runs)],
            1,
        )


def sparse_file(columns: int, rows: int = 100_000) -> Path:
    """Rows of 50 values. Five of them come from a thousand columns whose use depends on the label."""
    rng, path = np.random.default_rng(0), SCRATCH / f"sparse-{columns}.libsvm"
    y = rng.integers(2, size=(rows, 1))
    indices = np.hstack([rng.integers(1, 800, (rows, 5)) + 200 * y, rng.integers(1000, columns, (rows, 45))])
    SCRATCH.mkdir(exist_ok=True)
    with open(path, "w") as file:
        file.writelines(
            f"{label} {':1 '.join(map(str, sorted(set(at))))}:1\n"
            for (label,), at in zip(y, indices.tolist())
        )
    return path


def categories_file(columns: int, rows: int = 10_000, values: int = 900) -> Path:
    """The first five categories matter."""
    rng, path = np.random.default_rng(0), SCRATCH / f"categories-{columns}.parquet"
    codes = rng.integers(values, size=(columns, rows))
    y = (
        np.take_along_axis(rng.normal(size=(5, values)), codes[:5], 1).sum(axis=0) + rng.logistic(size=rows)
        > 1
    )
    SCRATCH.mkdir(exist_ok=True)
    pq.write_table(
        pa.table({f"c{j}": [f"v{c}" for c in own] for j, own in enumerate(codes)} | {"y": y}), path
    )
    return path


def texts_file(length: int, rows: int = 3000) -> Path:
    """Words follow Zipf's law. In a positive text, one word in a hundred is among 200 telling ones."""
    rng, path = np.random.default_rng(0), SCRATCH / f"texts-{length}.parquet"
    y, words = rng.random(rows) < 0.3, (50_000 ** rng.random((rows, length))).astype(int)
    words = np.where(
        rng.random(words.shape) < 0.01 * y[:, None], rng.integers(2000, 2200, words.shape), words
    )
    SCRATCH.mkdir(exist_ok=True)
    pq.write_table(pa.table({"text": [" ".join(f"w{w}x" for w in own) for own in words], "y": y}), path)
    return path


def main(parts: list[str]) -> None:
    linear = "--model", "linear", "--memory", "100MB"
    if "commands" in parts:
        every_command()
    if "rows" in parts:
        growth("Rows of 20 columns", {n: parquet_file(n) for n in (200_000, 2_000_000, 20_000_000)}, *linear)
    if "auto" in parts:
        # The first is too small to matter: it shows what the interpreter and the libraries take.
        growth("Rows of 20 columns", {n: parquet_file(n) for n in (1_000, 20_000_000)}, "--memory", "200MB")
    if "shape" in parts:
        growth("Columns of 200,000 rows", {d: parquet_file(200_000, d) for d in (50, 500)}, *linear)
        files = {c: parquet_file(2_000_000, 5, c) for c in (10, 100, 1_000, 10_000, 100_000, 1_000_000)}
        growth("Categories in 2,000,000 rows", files, *linear)
    if "sparse" in parts:
        growth(
            "Columns of 100,000 sparse rows",
            {d: sparse_file(d) for d in (100_000, 1_000_000)},
            "--model",
            "linear",
        )
    if "wide" in parts:
        growth("Columns of 200 rows", {d: parquet_file(200, d) for d in (50, 500, 5000)})
        growth("Categories of 900 values in 10,000 rows", {c: categories_file(c) for c in (5, 50)})
        growth("Words in 3,000 texts", {n: texts_file(n) for n in (50, 500)}, "--solver", "exact")


if __name__ == "__main__":
    main(sys.argv[1:] or ["commands", "rows", "auto", "shape", "sparse", "wide"])
