"""What each candidate, and each rule of the blend, adds. It never reads a table's test rows.

python -m benchmarks.ablation [--metric M] [--effort LEVEL] [arena] [raw] [small]
"""

import argparse
import json
import math
import re
import warnings
from collections.abc import Iterator
from multiprocessing import Pool
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

import metricfit
from benchmarks import arena, data, tables
from metricfit._fit import blending, search
from metricfit._model.predictor import Predictor

RAW, RAW_ROWS = ("kick", "vehicle_claims", "ecommerce_fraud", "flights"), 28_000
# Each set with its positive class.
SMALL = {
    "vehicle": 1,
    "segment": 3,
    "satimage": 4,
    "ionosphere": -1,
    "splice": 1,
    "german.numer": 1,
    "diabetes": -1,
}
SMALL |= {"optdigits": 8, "letter": 8, "heart": 1, "magic04": -1, "pendigits": 1, "ijcnn1": 1, "a9a": 1}
RULES = {
    "(shares from held-out rows)": {"_PRIOR_PRECISION": 1e6},
    "(prior shares)": {"_PRIOR_PRECISION": 1e-3},
    "(dropping small shares)": {"_SMALLEST_SHARE": 0.0},
    "(the measure's challenge)": {"_CONVINCING": math.inf},
}
Case = tuple[str, pd.DataFrame, pd.DataFrame, dict[str, Any]]


def parts_of(name: str, frame: pd.DataFrame, roles: dict[str, Any]) -> Iterator[Case]:
    """Hold out a quarter of some training rows: the fewer they are, the more often."""
    count = 4 if len(frame) < 3_000 else 2 if len(frame) < 10_000 else 1
    folds = StratifiedKFold(4, shuffle=True, random_state=0).split(frame, frame[roles["target"]])
    return ((name, frame.iloc[train], frame.iloc[test], roles) for train, test in list(folds)[:count])


def of_arena() -> Iterator[Case]:
    for name in (name for name in arena.about() if name not in arena.NEVER_TUNED_ON):
        train, _, roles = arena.load(name)
        yield from parts_of(name, train, roles)


def of_raw() -> Iterator[Case]:
    about = json.loads((data.RAW_TABLES / "tables.json").read_text())
    for name in RAW:
        frame = pd.read_csv(data.RAW_TABLES / f"{name}.csv.gz", low_memory=False)
        frame = frame if name == "flights" else frame.sample(frac=1, random_state=0)[:40_000]
        roles = {role: about[name][role] for role in ("target", "positive", "id")}
        yield from parts_of(name, frame[: min(int(0.7 * len(frame)), RAW_ROWS)], roles | {"shuffled": True})


def of_small() -> Iterator[Case]:
    """20, 40 and 60 positives among twelve times as many negatives. Other rows of the set judge."""
    for name, positive in SMALL.items():
        X, labels = data.libsvm(name)
        frame = pd.DataFrame(X).add_prefix("x").assign(y=labels == positive)
        for seed, count in enumerate((20, 40, 60)):
            ups, downs = (
                frame[frame["y"] == side].sample(frac=1, random_state=seed) for side in (True, False)
            )
            many = min(12 * count, len(downs) * 2 // 3)
            train, test = (
                pd.concat([ups[:count], downs[:many]]),
                pd.concat([ups[count:][:1_000], downs[many:][:3_000]]),
            )
            yield name, train.sample(frac=1, random_state=seed), test, {"target": "y", "positive": True}


def gains(case: Case, options: dict[str, str]) -> list[tuple[str, str, float, float]]:
    """For each candidate and rule: what the blend loses without it, and a candidate's share of the time."""
    warnings.simplefilter("ignore", metricfit.DataWarning)
    name, train, test, roles = case
    with patch.object(
        search.BlendSearch, "result", autospec=True, side_effect=search.BlendSearch.result
    ) as spy:
        model = metricfit.fit(train, threads=1, **roles, **options)
    with patch.object(Predictor, "score", autospec=True, side_effect=Predictor.score) as scoring:
        model.decision_function(test)
    found, rows = (
        spy.call_args.args[0],
        model._file.predictor.encoding.encode(scoring.call_args_list[0].args[1]),
    )
    held, entries, settings = found._scores, found._standing, found.choose().settings
    refitted = [
        entry.candidate.refit(at, None).score(rows) / spread[at]
        for entry, at, spread in zip(entries, settings, held.spreads)
    ]
    judge = blending.Criterion(
        found.training.measure, (test[roles["target"]] == roles["positive"]).to_numpy()[: len(rows)], None
    )

    def value(kept: list[int]) -> float:
        fewer = blending.HeldOutScores([held.scores[c][[settings[c]]] for c in kept], held.prior[kept])
        return judge.value(fewer.choose(*found._choosers()).shares @ np.array([refitted[c] for c in kept]))

    def kind(entry: Any) -> str:
        return re.sub(" on codes| with derived features", "", entry.candidate.name)

    every, tried = list(range(len(entries))), found._trials.entries
    whole, results = value(every), []
    for each in dict.fromkeys(map(kind, tried)):
        seconds = sum(entry.seconds for entry in tried if kind(entry) == each) / sum(
            entry.seconds for entry in tried
        )
        results.append(
            (each, name, whole - value([c for c in every if kind(entries[c]) != each] or every), seconds)
        )
    for rule, constants in RULES.items():
        with patch.multiple(blending, **constants):
            results.append((rule, name, whole - value(every), math.nan))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["arena", "raw"])
    parser.add_argument("--metric", default="auc")
    parser.add_argument("--effort", default="normal")
    given, sources = parser.parse_args(), {"arena": of_arena, "raw": of_raw, "small": of_small}
    options = {"metric": given.metric, "effort": given.effort}
    with Pool() as pool:
        results = pool.starmap(
            gains, [(case, options) for part in given.parts for case in sources[part]()], 1
        )
    found = pd.DataFrame([row for rows in results for row in rows], columns=["part", "table", "gain", "time"])
    tables.header(
        [
            "Part",
            "Tables",
            f"Gain in {given.metric}",
            "Standard error",
            "Largest",
            "Share of the search's time",
        ]
    )
    for part, each in found.groupby(["part", "table"], sort=False).mean().groupby("part", sort=False):
        gain, time = each["gain"], each["time"].mean()
        tables.row(
            [part, len(each), gain.mean(), gain.sem(), gain.max(), "" if np.isnan(time) else f"{time:.0%}"]
        )


if __name__ == "__main__":
    main()
