"""Constraints, the table of points, the speed of reasons, and gaps between segments.

python -m benchmarks.committee [monotone] [points] [reasons] [gaps]
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data, raw_tables, tables
from metricfit import metrics
from metricfit._types import Array

CONSTRAINTS = {
    "taiwan_default": {"LIMIT_BAL": "down"}
    | {f"PAY_AMT{n}": "down" for n in range(1, 7)}
    | dict.fromkeys(("PAY_0", "PAY_2", "PAY_3"), "up"),
    "kick": {"VehicleAge": "up", "VehOdo": "up", "VehYear": "down", "WarrantyCost": "up"},
    "telco": {"tenure": "down", "MonthlyCharges": "up"},
}
SPLITS, EXPLAINED_ROWS = 3, 10_000


class Case:
    """One split of a raw table, for us and for the peers."""

    def __init__(self, name: str, seed: int) -> None:
        (self.train, self.test), facts = raw_tables.split(name, seed), raw_tables.about()[name]
        self.roles = {role: facts[role] for role in ("target", "positive", "id")}
        whole = raw_tables.for_peers(pd.concat([self.train, self.test]), facts)
        self.X, self.later = whole[: len(self.train)], whole[len(self.train) :]
        self.y, self.truth = (own[facts["target"]] == facts["positive"] for own in (self.train, self.test))
        self.codes = list(whole.select_dtypes("category"))
        marked = pd.concat([self.train, self.test]).astype(dict.fromkeys(CONSTRAINTS.get(name, ()), float))
        self.signs = [
            next(
                (
                    1 if way == "up" else -1
                    for own, way in CONSTRAINTS.get(name, {}).items()
                    if np.array_equal(marked[own], cells, equal_nan=True)
                ),
                0,
            )
            if label not in self.codes
            else 0
            for label, cells in whole.items()
        ]

    def fit(self, **options: Any) -> metricfit.Model:
        return metricfit.fit(self.train, threads=1, **self.roles, **options)

    def figures(self, scores: Array) -> Array:
        return np.array(
            [metrics.auc(self.truth, scores), metrics.partial_auc(self.truth, scores, max_fpr=0.1)]
        )

    def ours(self, **options: Any) -> Array:
        return self.figures(self.fit(**options).decision_function(self.test))

    def peer(self, model: Any, plain: bool = False, **options: Any) -> Array:
        X, later = (
            own.astype(dict.fromkeys(self.codes, object)).replace("", np.nan) if plain else own
            for own in (self.X, self.later)
        )
        return self.figures(model.fit(X, self.y.to_numpy() * 1, **options).predict_proba(later)[:, 1])


@cache
def prepared(name: str) -> tuple[metricfit.Model, Case]:
    """The default model of the first split. It and the peer are kept in the scratch folder."""
    data.SCRATCH.mkdir(exist_ok=True)
    case, file = Case(name, 0), data.SCRATCH / f"served-{name}.mfit"
    if not file.exists():
        case.fit(output=file)
    return metricfit.load(file), case


def peer_of(name: str) -> Any:
    from catboost import CatBoostClassifier

    case, file = prepared(name)[1], data.SCRATCH / f"served-{name}.cbm"
    peer = CatBoostClassifier(cat_features=case.codes, thread_count=1, verbose=0, allow_writing_files=False)
    if not file.exists():
        peer.fit(case.X, case.y).save_model(file)
    return peer.load_model(file)


def _table(header: list[str], ways: Callable[[str, Case], Iterator[Array]]) -> None:
    """Each cell has the mean test AUC and `pauc@0.1`."""
    tables.header(["Table", *header])
    for name in CONSTRAINTS:
        means = np.mean([list(ways(name, Case(name, seed))) for seed in range(SPLITS)], axis=0)
        tables.row([name, *(f"{auc:.4f} / {pauc:.4f}" for auc, pauc in means)])


def monotone() -> None:
    from lightgbm import LGBMClassifier

    def ways(name: str, case: Case) -> Iterator[Array]:
        yield from (case.ours(), case.ours(monotone=CONSTRAINTS[name]))
        assert np.count_nonzero(case.signs) == len(CONSTRAINTS[name])
        held = {
            "monotone_constraints": case.signs,
            "monotone_constraints_method": "advanced",
            "n_jobs": 1,
            "verbose": -1,
        }
        careful = {
            "n_estimators": 400,
            "learning_rate": 0.02,
            "num_leaves": 15,
            "colsample_bytree": 0.5,
            "cat_smooth": 100,
            "max_cat_threshold": 8,
        }
        yield from (case.peer(LGBMClassifier(**held, **own)) for own in ({}, careful))

    _table(["Free", "Constrained", "LightGBM, constrained", "The same, slower and smaller"], ways)


def points() -> None:
    from interpret.glassbox import ExplainableBoostingClassifier
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LogisticRegression

    def ways(_: str, case: Case) -> Iterator[Array]:
        additive = {"model": "additive"}
        yield from (
            case.ours(**additive),
            case.ours(**additive, metric="pauc@0.1"),
            case.ours(**additive, metric="f1", solver="plugin"),
        )
        # At its defaults, rare categories overfit and a missing cell gets no points.
        pooled = {name: {"cat_cutoff": 0.01} for name in case.codes}
        binning = BinningProcess(list(case.X), categorical_variables=case.codes, binning_fit_params=pooled)
        card = Scorecard(binning, LogisticRegression(max_iter=1000))
        yield case.peer(card, plain=True, metric_missing="empirical")
        yield case.peer(ExplainableBoostingClassifier(interactions=0, outer_bags=4, n_jobs=1), plain=True)

    _table(["For `auc`", "For `pauc@0.1`", "Logistic, same features", "optbinning", "EBM, no pairs"], ways)


def reasons() -> None:
    """The median of three runs, on one thread."""
    from catboost import Pool

    def seconds(work: Callable[[], object]) -> float:
        times = []
        for _ in range(3):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return float(np.median(times))

    def compare(name: str) -> None:
        (model, case), peer = prepared(name), peer_of(name)
        at = np.arange(EXPLAINED_ROWS) % len(case.test)
        rows, pool = case.test.iloc[at], Pool(case.later.iloc[at], cat_features=case.codes)
        ours = seconds(lambda: model.explain(rows, threads=1))
        theirs = seconds(lambda: peer.get_feature_importance(pool, type="ShapValues", thread_count=1))
        tables.row([name, "; ".join(model.info()["parts"]), ours, theirs, theirs / ours], digits=2)

    tables.header(["Table", "Our model", "Our seconds", "CatBoost's", "Ratio"])
    for name in (*CONSTRAINTS, "amazon_access"):
        compare(name)


def false_gaps(rows: int, share: float, segments: int, groups: int | None, runs: int) -> float:
    """The share of runs that point out a gap, where segments are drawn at random: by row, or by group."""

    def draw(seed: int) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        group = rng.integers(groups, size=rows) if groups else np.arange(rows)
        x, own = rng.normal(size=rows) + rng.normal(size=rows)[group], rng.normal(size=rows)[group]
        y = rng.logistic(size=rows) < x + own + 1.5 * np.log(share / (1 - share))
        sizes = 0.6 ** np.arange(segments)
        by = {name: rng.choice(segments, rows, p=sizes / sizes.sum())[group] for name in ("one", "other")}
        return pd.DataFrame({"x": x, "y": y, "group": group, **by})

    model = metricfit.fit(draw(10**6)[["x", "y"]], target="y", model="linear", threshold="top=10%")
    results = (
        model.evaluate(draw(seed), by=["one", "other"], group=groups and "group") for seed in range(runs)
    )
    return float(np.mean([bool(result["segment_gaps"]) for result in results]))


def gaps() -> None:
    tables.header(["Rows", "Positives", "Segments", "Groups", "Runs with a gap"])
    for case in (
        (1000, 0.03, 2, None),
        (5000, 0.1, 8, None),
        (50_000, 0.02, 4, None),
        (5000, 0.1, 4, 200),
        (5000, 0.1, 4, 40),
    ):
        tables.row(
            [f"{case[0]:,}", f"{case[1]:.0%}", case[2], case[3] or "", f"{false_gaps(*case, runs=200):.1%}"]
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (monotone, points, reasons, gaps)}
    for part in sys.argv[1:] or parts:
        parts[part]()
