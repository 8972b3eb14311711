"""Write the model files, a state folder, rows and expected scores of a new format version to tests/fixtures.

Run it once, when the version is raised. The fixtures of a released version never change.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import metricfit
from metricfit._learners.trees import family as trees
from metricfit._learners.trees import params
from metricfit._model.file import FORMAT_VERSION

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / f"format-{FORMAT_VERSION}"
SCORED_ROWS = 20


def table(rows: int, seed: int) -> pd.DataFrame:
    """A synthetic table with a column of every kind."""
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.4
    words = rng.choice(["late", "paid", "twice", "parcel", "refund", "card"], (rows, 4))
    return pd.DataFrame(
        {
            "case": [f"{n:04d}" for n in range(rows)],
            "amount": np.where(rng.random(rows) < 0.1, np.nan, (rng.lognormal(3 + y, 1)).round(2)),
            "age": rng.integers(18, 60, rows) + 10 * y,
            "shop": np.where(
                y & (rng.random(rows) < 0.5), "web", rng.choice(["north", "south", "web"], rows)
            ),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 9000, rows), "h"),
            "remark": [
                " ".join([*some, "urgent" * int(bad and some[0] < "q")]).strip()
                for some, bad in zip(words, y)
            ],
            "outcome": np.where(y, "fraud", "ok"),
        }
    )


def spelled(rows: int, seed: int) -> str:
    """A synthetic export in which every column needs a rule of the reading plan."""
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.4
    born = pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(0, 9000, rows) + 4000 * y, "D")
    frame = pd.DataFrame(
        {
            "pay": [f"{pay:,}".replace(",", ".") for pay in rng.integers(500, 9000, rows) + 2000 * y],
            "rate": [f"{rate:.1f}%".replace(".", ",") for rate in rng.uniform(0, 30, rows) + 5 * y],
            "load": [f"{load} kg" for load in rng.integers(50, 90, rows) + 10 * y],
            "marker": [str(level) if level > 2 else "<3" for level in rng.integers(0, 20, rows) + 4 * y],
            "score": np.where(rng.random(rows) < 0.2, -7, rng.integers(0, 50, rows) + 20 * y),
            "born": born.strftime("%d/%m/%y"),
            "grade": np.array(["None", "", "a", "a.", "01", "1"])[rng.integers(0, 5, rows) + y],
            "outcome": np.where(y, "fraud", "ok"),
        }
    )
    return frame.to_csv(index=False, sep=";", lineterminator="\n")


def libsvm(rows: int, seed: int, far: int) -> str:
    rng = np.random.default_rng(seed)
    lines = (
        f"{y} 1:{rng.normal(y):.3f} 2:{rng.normal():.3f} {far + rng.integers(3) + y}:1\n"
        for y in rng.integers(0, 2, rows)
    )
    return "".join(lines)


def codes(rows: int, seed: int) -> pd.DataFrame:
    """A number and a word that each name something."""
    rng = np.random.default_rng(seed)
    till, shop = rng.integers(20, size=(2, rows))
    outcome = (rng.random(rows) < 0.05) ^ ((till % 2 == 0) & (shop % 3 == 0))
    return pd.DataFrame({"till": till, "shop": [f"café {n}" for n in shop], "outcome": outcome})


def paired(rows: int, seed: int) -> pd.DataFrame:
    """Two nearly equal numbers, whose difference tells the outcome."""
    first, gap = np.random.default_rng(seed).normal(size=(2, rows)).round(2)
    return pd.DataFrame({"due": first, "paid": first + gap / 100, "outcome": abs(gap) > 1})


def events(folder: Path) -> None:
    """A model with history columns, a live state of its past, later events, and their scores."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"tx": range(620), "day": np.arange(620) // 10, "card": rng.integers(30, size=620)})
    rows["amount"] = (rows["card"] + 1) * np.where(fraud := rng.random(620) < 0.3, 3, 1)
    past, later = rows.assign(fraud=1 * fraud)[:600], rows[600:]
    roles: dict[str, Any] = {"target": "fraud", "id": "tx", "time": "day", "entity": "card", "label_delay": 1}
    model = metricfit.fit(past, **roles, window=8, model="linear")
    folder.mkdir()
    model.save(folder / "model.mfit")
    model.live(past, state=folder / "live.sqlite").close()
    later.assign(score=model.decision_function(later, past=past)).to_csv(folder / "later.csv", index=False)


def state_folder(folder: Path) -> None:
    """A folder whose sample has dropped rows, with weights and people; a new file; and what they give."""

    def write(path: Path, rows: int, seed: int) -> Path:
        frame = table(rows, seed)[["age", "shop", "outcome"]]
        frame.assign(w=1 + 9 * (frame.index % 50 == 0), customer_id=frame.index % 900).to_csv(
            path, index=False
        )
        return path

    options: dict[str, Any] = {"target": "outcome", "positive": "fraud", "weight": "w"}
    options |= {"model": "linear", "solver": "exact", "memory": "10kB"}
    folder.mkdir()
    new = write(folder / "people.csv", SCORED_ROWS, 1)
    with tempfile.TemporaryDirectory(prefix="metricfit") as scratch:
        state = Path(scratch) / "state"
        metricfit.fit(write(Path(scratch) / "first.csv", 7000, 0), state=state, **options)
        shutil.copytree(state, folder / "people", ignore=shutil.ignore_patterns("lock"))
        model = metricfit.fit(new, state=state, **options)
    counts = {key: model.summary[key] for key in ("rows", "positives")}
    expected = {"options": options, **counts, "scores": model.decision_function(new).tolist()}
    (folder / "expected.json").write_text(json.dumps({"people": expected}, indent=1) + "\n")


def many(rows: int, seed: int) -> pd.DataFrame:
    """A table with three classes, and with two labels."""
    frame = table(rows, seed)[["amount", "age", "shop", "outcome"]]
    kind = np.where(frame.pop("outcome") == "ok", "none", np.where(frame["shop"] == "web", "card", "wire"))
    return frame.assign(kind=kind, tag_card=kind == "card", tag_fraud=kind != "none")


def many_cases() -> dict[str, tuple[metricfit.Model, str]]:
    rows = many(120, 0)
    many(SCORED_ROWS, 1).to_csv(FOLDER / "many.csv", index=False)
    classes = metricfit.fit(rows, target="kind", ignore=["tag_card", "tag_fraud"], model="linear")
    labels = metricfit.fit(rows, targets="tag_*", ignore="kind", model="linear")
    return {"classes": (classes, "many.csv"), "labels": (labels, "many.csv")}


def record(cases: dict[str, tuple[metricfit.Model, str]]) -> dict[str, Any]:
    """Save the models, and give what each makes of its rows."""
    expected = {}
    for name, (model, rows) in cases.items():
        model.save(FOLDER / f"{name}.mfit")
        expected[f"{name}.mfit"] = {
            "rows": rows,
            "scores": model.decision_function(FOLDER / rows).tolist(),
            "probabilities": model.predict_proba(FOLDER / rows)[:, 1].tolist(),
            "predictions": model.predict(FOLDER / rows).tolist(),
        }
    return expected


def main() -> None:
    if FOLDER.exists():
        sys.exit(f"{FOLDER} exists. Raise FORMAT_VERSION first.")
    FOLDER.mkdir(parents=True)
    state_folder(FOLDER.with_name(f"state-{FORMAT_VERSION}"))
    events(FOLDER / "events")
    new = table(SCORED_ROWS, 1)
    new.loc[0, ["shop", "amount"]] = "never seen", 1e9
    new.to_csv(FOLDER / "rows.csv", index=False)
    roles: dict[str, Any] = {
        "target": "outcome",
        "positive": "fraud",
        "id": "case",
        "types": {"remark": "text"},
    }
    cases = {
        family: (metricfit.fit(table(80, 0), model=family, **roles), "rows.csv")
        for family in ("additive", "kernel", "trees", "forest", "knn")
    }
    for family in ("scorecard", "rules"):
        cases[family] = metricfit.fit(table(400, 0), model=family, **roles), "rows.csv"
    cases["linear"] = (
        metricfit.fit(table(80, 0), model="linear", metric="f1", noise="0.1,0", **roles),
        "rows.csv",
    )
    for name, far in (("narrow", 3), ("wide", 500_000)):
        path = FOLDER / f"{name}.libsvm"
        path.write_text(libsvm(80, 0, far))
        cases[name] = metricfit.fit(path, model="linear"), path.name
        path.write_text(libsvm(SCORED_ROWS, 1, far))
    path = FOLDER / "spelled.csv"
    path.write_text(spelled(200, 0))
    told = {"target": "outcome", "positive": "fraud", "missing": "-7"}
    cases["spelled"] = metricfit.fit(path, model="linear", **told), path.name
    path.write_text(spelled(SCORED_ROWS, 1))
    path = FOLDER / "codes.csv"
    with patch.object(
        trees, "_models_to_try", lambda *_: [params.rough_params(1500)]
    ):  # To keep the file small.
        cases["codes"] = metricfit.fit(codes(1500, 0), target="outcome", model="trees"), path.name
        cases["derived"] = metricfit.fit(paired(1500, 0), target="outcome", model="trees"), "paired.csv"
    paired(SCORED_ROWS, 1).to_csv(FOLDER / "paired.csv", index=False)
    codes(SCORED_ROWS, 1).to_csv(path, index=False)
    expected = record(cases | many_cases())
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
