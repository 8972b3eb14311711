"""What a new install waits for: `python -m benchmarks.startup`.

Each is a whole process on 5,000 rows, by turns with CatBoost's. A first run has an empty cache of code.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import tables
from metricfit._cli.demo import write_payments

RUNS, TARGET = 3, 6.0
_FIT = "-m metricfit fit rows.csv --target fraud --id payment -o model.mfit"
_PEER = """
import catboost, pandas
rows = pandas.read_csv("rows.csv").drop(columns="payment")
y, peer = rows.pop("fraud"), catboost.CatBoostClassifier(cat_features=["channel"], verbose=0)
peer.fit(rows, y).save_model("model.cbm")
"""
_LOADED = 'import catboost; peer = catboost.CatBoostClassifier().load_model("model.cbm")\n'
_SCRIPTS = {
    "peer.py": _PEER,
    "peer_info.py": _LOADED + "print(peer.get_all_params(), peer.feature_names_, peer.feature_importances_)",
    "peer_export.py": _LOADED + 'peer.save_model("model.json", format="json")',
}
# Each is a command line, and the name of its cache.
_STEPS = {
    "First `fit`": (_FIT, "fit"),
    "Second `fit`": (_FIT, "fit"),
    "CatBoost": ("peer.py", "fit"),
    "`info`": ("-m metricfit info model.mfit", "fit"),
    "CatBoost describes its model": ("peer_info.py", "fit"),
    "`export` to SQL": ("-m metricfit export model.mfit -o model.sql --dialect duckdb", "fit"),
    "CatBoost writes its model as JSON": ("peer_export.py", "fit"),
    "`--help`": ("-m metricfit --help", "fit"),
    "`compile`": ("-m metricfit compile", "ahead"),
    "First `fit` after `compile`": (_FIT, "ahead"),
}


def seconds(line: str, cache: str, folder: str) -> float:
    env = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, cache))}
    start = time.perf_counter()
    subprocess.run([sys.executable, *line.split()], cwd=folder, env=env, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> int:
    times: dict[str, list[float]] = {name: [] for name in _STEPS}
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as folder:
            write_payments(Path(folder, "rows.csv"), 5000, seed=0)
            for file, script in _SCRIPTS.items():
                Path(folder, file).write_text(script)
            for name, step in _STEPS.items():
                times[name].append(seconds(*step, folder))
    tables.header(["Process", "Median seconds"])
    for name, each in times.items():
        tables.row([name, statistics.median(each)], digits=2)
    return int(statistics.median(times["First `fit`"]) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
