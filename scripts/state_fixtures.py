"""Write the state folders of a new format version, with their expected scores, to tests/fixtures.

Run `python -m scripts.state_fixtures` once, when the version is raised. The fixtures of a released
version never change.
"""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import metricfit
from metricfit._fit import state
from scripts.model_fixtures import table

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / f"state-{state._VERSION}"
_LABELS = {"target": "outcome", "positive": "fraud", "model": "linear", "solver": "exact"}
_NARROW = ["amount", "age", "shop", "outcome"]


def every_role(rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    return table(rows, seed).assign(
        rate=[f"{share:.1f}%" for share in rng.uniform(0, 30, rows)],
        w=rng.integers(1, 4, rows),
        firm=rng.integers(0, 40, rows),
    )


def stop_at_first_checkpoint(files: list[Path], folder: Path, options: dict[str, Any]) -> None:
    write = state.write_archive

    def write_then_stop(*arguments: Any, **options: Any) -> None:
        write(*arguments, **options)
        raise KeyboardInterrupt

    stopping = patch.multiple(state, _CHECKPOINT_SECONDS=0, write_archive=write_then_stop)
    with stopping, suppress(KeyboardInterrupt):
        metricfit.fit(files, state=folder, **options)


def main() -> None:
    if FOLDER.exists():
        sys.exit(f"{FOLDER} exists. Raise the version first.")
    FOLDER.mkdir(parents=True)
    roles = {"id": "case", "weight": "w", "group": "firm", "types": {"remark": "text"}}
    # Name: the rows already counted, the rows that the tests add, and the options.
    cases: dict[str, tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]] = {
        "long": (table(7000, 0)[_NARROW], table(40, 1)[_NARROW], _LABELS | {"memory": "10kB"}),
        "roles": (every_role(150, 0), every_role(40, 1), _LABELS | roles),
        "stopped": (table(150, 0)[_NARROW], table(40, 1)[_NARROW], _LABELS),
    }
    expected = {}
    for name, (counted, added, options) in cases.items():
        with TemporaryDirectory() as scratch:
            old, new, folder = (Path(scratch, part) for part in ("old.csv", "new.csv", "state"))
            counted.to_csv(old, index=False)
            added.to_csv(new, index=False)
            metricfit.fit(old, state=folder, **options)
            if name == "stopped":
                stop_at_first_checkpoint([new], folder, options)
            shutil.copytree(folder, FOLDER / name, ignore=shutil.ignore_patterns("lock"))
            shutil.copy(new, FOLDER / f"{name}.csv")
            model = metricfit.fit(new, state=folder, **options)
            counts = {key: model.summary[key] for key in ("rows", "positives")}
            expected[name] = {"options": options, **counts, "scores": model.decision_function(new).tolist()}
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
