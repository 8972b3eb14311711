"""Kill `fit --state` at random moments, run it again, and compare with the unbroken run.

python -m benchmarks.kills [KILLS]
"""

import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.csv

import metricfit
from benchmarks.processes import COMMAND, run_metricfit, synthetic


def stage(state: Path) -> str:
    if (state / "progress.npz").exists():
        return "between checkpoints"
    return "after the reading" if (state / "summary.npz").exists() else "before any checkpoint"


def main(kills: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        days = [folder / f"day{day}.csv" for day in range(3)]
        for day, path in enumerate(days):
            pyarrow.csv.write_csv(synthetic(600_000, 10, categories=20 + day, seed=day), path)
        fresh = synthetic(1000, 10, categories=25, seed=9)

        def arguments(run: str) -> list[str]:
            flags = ["--target", "y", "--model", "linear", "--memory", "20MB", "--json"]
            return [
                "fit",
                *map(str, days),
                *flags,
                "--state",
                f"{folder / run}",
                "-o",
                f"{folder / run}.mfit",
            ]

        run_metricfit(*arguments("compiling"))
        unbroken = run_metricfit(*arguments("unbroken"))
        scores = metricfit.load(folder / "unbroken.mfit").decision_function(fresh)
        stages: Counter[str] = Counter()
        worst, window = 0.0, unbroken.seconds
        while stages.total() < kills:
            run = f"run{rng.integers(2**32)}"
            process = subprocess.Popen(
                [*COMMAND, *arguments(run)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            with suppress(subprocess.TimeoutExpired):
                process.wait(rng.uniform(0, window))
            process.kill()
            if process.wait() == 0:
                window *= 0.85  # It ended before the kill, so runs have become quicker.
                continue
            stages[stage(folder / run)] += 1
            if run_metricfit(*arguments(run)).result["rows"] != unbroken.result["rows"]:
                sys.exit("A rerun counted another number of rows.")
            again = metricfit.load(folder / f"{run}.mfit").decision_function(fresh)
            worst = max(worst, float(np.abs(again - scores).max()))
    print(f"{kills} kills: {dict(stages)}. The largest change in any score was {worst:.2g}.")
    sys.exit(worst > 1e-9)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
