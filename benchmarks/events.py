"""From events to a queue: `fit --entity`, `--events` and `live`, beside what a team would glue together.

Name the parts to run: `python -m benchmarks.events fraud churn live`. The churn's peer needs featuretools.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

import metricfit
from benchmarks.data import RAW_TABLES
from benchmarks.tables import header, row

ROLES: dict[str, Any] = {"target": "TX_FRAUD", "time": "TX_DATETIME", "label_delay": "7d"}
ENTITIES = ["CUSTOMER_ID", "TERMINAL_ID"]
QUEUE: dict[str, Any] = {"metric": "prec@100", "per": "day", "unit": "CUSTOMER_ID"}


def timed(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments, **keywords), time.perf_counter() - start


def daily_precision(rows: pd.DataFrame, scores: Any) -> float:
    rows = rows.assign(score=scores, day=rows["TX_DATETIME"].dt.date)
    cards = (
        rows.groupby(["day", "CUSTOMER_ID"])[["score", "TX_FRAUD"]]
        .max()
        .sort_values("score", ascending=False)
    )
    return float(cards.groupby("day").head(100)["TX_FRAUD"].mean())


def fraud() -> None:
    """Train on the first days, and score the last 18. The peer gets the history columns, and every label.

    It does not get the entities as categories, since it then does far worse.
    """
    from catboost import CatBoostClassifier

    table = pd.read_csv(RAW_TABLES / "handbook_simulated.csv.gz", parse_dates=["TX_DATETIME"])
    day = (table["TX_DATETIME"] - table["TX_DATETIME"].min().normalize()).dt.days
    header(["Days of training", "Model", "Average precision", "Daily precision over 100 cards", "Seconds"])
    for days in (42, 21):
        known = table[day >= 42 - days]
        past, later = known[: (count := (day[known.index] < 42).sum())], known[count:]
        model, seconds = timed(metricfit.fit, past, **ROLES, **QUEUE, id="TRANSACTION_ID", entity=ENTITIES)
        results = {"`fit --entity`": (model.decision_function(later, past=past), seconds)}
        windows = [name.rpartition("_")[2] for name in model.info()["history"][0]["columns"][:3]]
        wide = metricfit.history(
            known, **ROLES, entity=ENTITIES, amount="TX_AMOUNT", window=windows
        ).to_pandas()
        X = wide.drop(columns=["TRANSACTION_ID", "TX_DATETIME", "TX_FRAUD", *ENTITIES]).assign(
            hour=wide["TX_DATETIME"].dt.hour
        )
        peer = CatBoostClassifier(verbose=False, allow_writing_files=False)
        seconds = timed(peer.fit, X[:count], past["TX_FRAUD"])[1]
        results["CatBoost"] = peer.predict_proba(X[count:])[:, 1], seconds
        for name, (scores, seconds) in results.items():
            figures = average_precision_score(later["TX_FRAUD"], scores), daily_precision(later, scores)
            row([days, name, *figures, f"{seconds:.0f}"], digits=3)


def by_featuretools(labels: pd.DataFrame, path: Path) -> Any:
    """Its default aggregates of each customer's purchases before the row's date, and LightGBM."""
    import featuretools as ft
    from lightgbm import LGBMClassifier

    purchases = pd.read_csv(
        path, parse_dates=["InvoiceDate"], dtype={"InvoiceNo": "category", "StockCode": "category"}
    )
    tables = ft.EntitySet().add_dataframe(
        purchases, "purchases", "line", make_index=True, time_index="InvoiceDate"
    )
    tables.normalize_dataframe("purchases", "customers", "CustomerID")
    cutoffs = labels[["CustomerID", "date"]].rename(columns={"date": "time"})
    X = ft.dfs(
        entityset=tables, target_dataframe_name="customers", cutoff_time=cutoffs, include_cutoff_time=False
    )[0]
    X, train = X.select_dtypes("number").astype(float).to_numpy(), (labels["split"] == "train").to_numpy()
    return LGBMClassifier(verbose=-1).fit(X[train], labels["churn"][train]).predict_proba(X[~train])[:, 1]


def churn() -> None:
    """Each side reads the purchases from their file, trains, and scores the test rows."""
    path = RAW_TABLES / "online_retail" / "transactions.csv.gz"
    labels = pd.read_csv(path.with_name("labels.csv.gz"), parse_dates=["date"])
    train, test = (labels[labels["split"] == side].drop(columns="split") for side in ("train", "test"))

    def ours() -> Any:
        model = metricfit.fit(train, target="churn", time="date", entity="CustomerID", events=path)
        return model.decision_function(test, events=path)

    header(["Model", "AUC", "Seconds, the median of 3"])
    for name, work in {
        "`fit --events`": ours,
        "featuretools and LightGBM": lambda: by_featuretools(labels, path),
    }.items():
        scores, seconds = zip(*(timed(work) for _ in range(3)))
        row([name, roc_auc_score(test["churn"], scores[0]), f"{np.median(seconds):.1f}"], digits=3)


def live(rows: int = 1_000_000, scored: int = 5_000) -> None:
    """A million payments in 40 days, of 20,000 cards in 1,000 shops. The windows reach nearly all of them."""
    rng, size = np.random.default_rng(0), rows + 3 * scored
    seconds = np.sort(rng.integers(40 * 86_400, size=size))
    table = pd.DataFrame(
        {"tx": np.arange(size), "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")}
    )
    table = table.assign(card=rng.integers(20_000, size=size), shop=rng.integers(1_000, size=size))
    table["amount"] = rng.lognormal(3, size=size).round(2)
    table["fraud"] = (rng.random(size) < np.where(table["amount"] > 150, 0.2, 0.005)).astype(int)
    roles: dict[str, Any] = {"target": "fraud", "id": "tx", "time": "at", "entity": ["card", "shop"]}
    model = metricfit.fit(table[:rows:10], **roles, label_delay="7d", window=["1d", "7d", "30d"])
    header(["State", "Seconds to start", "Median, ms", "99th percentile, ms"])
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder, "live.db")
        cases = {
            "None": (table[:rows], None),
            "A new file": (table[:rows], state),
            "A restart": (None, state),
        }
        for at, (name, (past, path)) in enumerate(cases.items()):
            server, start = timed(model.live, past, state=path)
            with server:
                events = table[rows + at * scored :][:scored].drop(columns="fraud").to_dict("records")
                times = [1000 * timed(server.score, event)[1] for event in events]
            row([name, f"{start:.1f}", *np.quantile(times, [0.5, 0.99])], digits=2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts: dict[str, Callable[[], None]] = {"fraud": fraud, "churn": churn, "live": live}
    for part in sys.argv[1:] or parts:
        parts[part]()
