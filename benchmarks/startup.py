"""How long a whole process takes on a small table: `python -m benchmarks.startup`.

Each command is timed beside a bare import of what its users would otherwise load, so that the ratio
carries over to other machines. The first `fit` starts with an empty cache of compiled code.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import tables
from metricfit._cli.demo import write_payments

_PEER = ["-c", "import pandas, sklearn.linear_model"]
_FIT = "fit rows.csv --target fraud --id payment"


def seconds(arguments: list[str], folder: str) -> float:
    env = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "compiled"))}
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, env=env, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    cases = [
        ("`--help`", "--help", repeats),
        ("`fit --help`", "fit --help", repeats),
        ("First `fit`, compiling included", f"{_FIT} -o auto.mfit", 1),
        ("Second `fit`", f"{_FIT} -o auto.mfit", 3),
        ("`fit --model linear`", f"{_FIT} --model linear -o linear.mfit", 3),
        ("`predict`, default model", "predict auto.mfit rows.csv", repeats),
        ("`predict`, linear model", "predict linear.mfit rows.csv", repeats),
    ]
    tables.header(["2,000 rows", "Median seconds", "Times as fast as the import"])
    with tempfile.TemporaryDirectory() as folder:
        write_payments(Path(folder, "rows.csv"), 2000, seed=0)
        for name, line, runs in cases:
            turns = [
                [seconds(own, folder) for own in (["-m", "metricfit", *line.split()], _PEER)]
                for _ in range(runs)
            ]
            ratio = statistics.median(theirs / ours for ours, theirs in turns)
            tables.row([name, statistics.median(ours for ours, _ in turns), ratio], digits=2)


if __name__ == "__main__":
    main()
