"""Record what seeded fits give, or compare with a record, to show that a change to the code moves no result.

python -m scripts.snapshots record FOLDER [CASE ...]
python -m scripts.snapshots compare FOLDER [CASE ...]

Each case keeps the JSON of every command that it runs, and the scores of new rows. Results differ in their
last digits between processors, so record and compare on one machine.
"""

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file

import metricfit
from tests import tables

Table = Callable[[int, int], pd.DataFrame]


def _customers(rows: int, seed: int) -> pd.DataFrame:
    """Each customer has several rows, and a risk of their own."""
    rng, frame = np.random.default_rng(seed), tables.gaussian(rows, seed)
    customer = rng.integers(rows // 8, size=rows)
    risky = np.random.default_rng(1).random(rows)[customer] < 0.15
    return frame.assign(customer_id=customer, y=np.where(rng.random(rows) < 0.6, risky, frame["y"]))


def _weighted(rows: int, seed: int) -> pd.DataFrame:
    return tables.mixed(rows, seed).assign(w=np.random.default_rng(seed).integers(1, 5, rows))


def _verified(rows: int, seed: int) -> pd.DataFrame:
    return tables.verified(*tables.missed_in_a_region(rows, seed), 0.2)


def _with_text(rows: int, seed: int) -> pd.DataFrame:
    return tables.everything(rows, seed, text=True)


def _copies(rows: int, seed: int) -> pd.DataFrame:
    return pd.concat([tables.gaussian(rows // 3, seed)] * 3, ignore_index=True)


def _leaking(rows: int, seed: int) -> pd.DataFrame:
    return tables.gaussian(rows, seed).assign(paid=lambda frame: frame["y"] * 5 + frame["x0"] / 10)


def _dated_shops(rows: int, seed: int) -> pd.DataFrame:
    """Which shops are risky changes from month to month."""
    rng, day = np.random.default_rng(seed), np.arange(rows) * 360 // rows
    shop, risk = rng.integers(80, size=rows), np.random.default_rng(5).normal(size=(6, 80)) * 2
    y = rng.logistic(size=rows) < risk[day // 120, shop] + risk[5, shop] - 2
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"at": at, "shop": [f"s{n}" for n in shop], "x": rng.normal(size=rows), "y": 1 * y})


# Name: the table, its rows, and the options of `fit`. "source" and "validation" are turned into data.
CASES: dict[str, tuple[Table, int, dict[str, Any]]] = {
    "default": (tables.mixed, 4000, {}),
    "pauc": (tables.mixed, 4000, {"metric": "pauc@0.05"}),
    "f1-linear": (tables.gaussian, 3000, {"metric": "f1", "model": "linear"}),
    "additive": (tables.loans, 3000, {"metric": "prec@100", "model": "additive"}),
    "kernel": (tables.gaussian, 1500, {"model": "kernel"}),
    "knn": (tables.gaussian, 1500, {"model": "knn"}),
    "network": (tables.gaussian, 1000, {"model": "network"}),
    "quick": (tables.mixed, 12000, {"effort": "quick"}),
    "best": (tables.mixed, 1000, {"effort": "best"}),
    "tiny": (tables.gaussian, 60, {}),
    "time": (tables.bookings, 5000, {"time": "booked", "label_delay": "7d", "threshold": "top=5%"}),
    "fading": (_dated_shops, 15000, {}),
    "group": (_customers, 3000, {"group": "customer_id"}),
    "entity": (_customers, 4000, {}),
    "copies": (_copies, 1800, {}),
    "leak": (_leaking, 2000, {}),
    "weight": (_weighted, 3000, {"weight": "w", "threshold": "precision=0.6"}),
    "noise": (tables.gaussian, 3000, {"noise": "auto"}),
    "checked": (_verified, 4000, {"checked": "v"}),
    "amount": (tables.loans, 4000, {"amount": "amount", "metric": "amount@5%"}),
    "monotone": (tables.loans, 3000, {"monotone": {"rate": "up", "debt": "up"}}),
    "text": (_with_text, 3000, {}),
    "portable": (_with_text, 3000, {"portable": True}),
    "libsvm": (tables.gaussian, 2000, {"source": "libsvm"}),
    "validation": (tables.shops, 4000, {"validation": True}),
    "state": (tables.mixed, 20000, {"source": "state", "memory": "600kB"}),
    "pipe": (tables.everything, 20000, {"source": "pipe", "memory": "1MB", "threshold": "fpr=0.2%"}),
    "low-memory": (tables.shops, 30000, {"memory": "400kB"}),
    "low-memory-time": (tables.bookings, 20000, {"memory": "500kB", "time": "booked"}),
    "low-memory-exact": (tables.bookings, 30000, {"memory": "400kB", "model": "linear"}),
    "stream": (tables.gaussian, 30000, {"memory": "400kB", "solver": "opauc"}),
}


def _source(kind: str | None, frame: pd.DataFrame, path: Path) -> Any:
    if kind == "pipe":
        return tables.piped(frame)
    if kind == "libsvm":
        dump_svmlight_file(frame.drop(columns="y").to_numpy(), frame["y"], str(path.with_suffix(".libsvm")))
        return path.with_suffix(".libsvm")
    frame.to_csv(path, index=False)
    return path


def _attempt(command: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A refusal is a result too."""
    try:
        found = command(*arguments, **options)
    except metricfit.InputError as error:
        return str(error)
    return getattr(found, "summary", found)


def run(name: str, folder: Path) -> Any:
    """The results of one case, as JSON values."""
    table, rows, options = CASES[name]
    options = dict(options)
    kind = options.pop("source", None)
    options |= {} if kind == "libsvm" else {"target": "y"}
    options |= {"state": folder / "state"} if kind == "state" else {}
    options |= {"validation": table(rows // 2, 2)} if "validation" in options else {}
    metricfit.fit(_source(kind, table(rows, 0), folder / "past.csv"), **options).save(folder / "m.mfit")
    model, later = metricfit.load(folder / "m.mfit"), table(1200, 1)
    new = _source(kind if kind == "libsvm" else None, later, folder / "new.csv")
    dates = [str(column) for column in later.select_dtypes("datetime")]
    by_time = {"time": dates[0]} if dates else {}
    results = {
        "info": model.info(),
        "scores": model.decision_function(new).tolist(),
        "probabilities": model.predict_proba(new)[:50, 1].tolist(),
        "evaluate": _attempt(model.evaluate, new, **by_time),
        "evaluate-rule": _attempt(model.evaluate, new, metric="f1", threshold="recall=0.7"),
        "monitor": _attempt(model.monitor, new, **by_time),
        "adjust": _attempt(model.adjust, threshold="top=10%"),
        "adjust-labels": _attempt(model.adjust, new, threshold="precision=0.5", recalibrate=True),
        "export": _attempt(model.export, folder / "m.onnx", check=new),
    }
    if kind != "libsvm":
        few, first = later.head(20), str(later.columns[1])
        results |= {
            "explain": model.explain(few).to_pydict(),
            "one": list(model.score_one(few.to_dict("records")[0])),
            "adjust-scores": _attempt(model.adjust, later.drop(columns="y"), threshold="top=3%"),
            "segments": _attempt(model.evaluate, new, by=first, against=model),
        }
    if name in ("default", "group", "checked"):
        roles = {role: options[role] for role in ("group", "checked") if role in options}
        results["audit"] = metricfit.audit(folder / "past.csv", target="y", **roles).summary
    return json.loads(json.dumps(results).replace(json.dumps(str(folder))[1:-1], ""))


def differences(then: Any, now: Any, place: str) -> Iterator[str]:
    """Where two results differ, but for timings, the size of an export, and the order of findings."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in sorted({*then, *now} - {"seconds", "notes", "bytes", "largest_difference"}):
            sides = [side.get(key) for side in (then, now)]
            sides = [sorted(side or [], key=str) for side in sides] if key == "findings" else sides
            yield from differences(*sides, f"{place}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for at, pair in enumerate(zip(then, now)):
            yield from differences(*pair, f"{place}[{at}]")
    elif isinstance(then, float) and isinstance(now, float):
        if not math.isclose(then, now, rel_tol=1e-9, abs_tol=1e-12):
            yield f"{place}: {then} is now {now}"
    elif then != now:
        yield f"{place}: {str(then)[:600]} is now {str(now)[:600]}"


def main(command: str = "", folder: str = "", *names: str) -> int:
    if command not in ("record", "compare") or not folder:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", metricfit.DataWarning)
    Path(folder).mkdir(exist_ok=True)
    moved = 0
    for name in names or CASES:
        with TemporaryDirectory() as scratch:
            results, record = run(name, Path(scratch)), Path(folder, f"{name}.json")
        if command == "record":
            record.write_text(json.dumps(results))
        elif found := list(differences(json.loads(record.read_text()), results, name)):
            print(*found[:4], f"{name}: {len(found)} differences", sep="\n")
            moved += 1
    print(f"{moved} of {len(names or CASES)} cases moved." if command == "compare" else "Recorded.")
    return int(moved > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
