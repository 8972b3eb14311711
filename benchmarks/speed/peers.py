"""What a user would run in the place of each command: `python -m benchmarks.speed.peers JOB FOLDER ROWS`.

Each job takes a pandas frame and the folder of the peer's model, and imports only what it needs.
"""

import os
import sys
from pathlib import Path
from typing import Any

CODES = ["channel", "country", "shop"]


def _threads() -> int:
    return int(os.environ.get("OMP_NUM_THREADS", "-1"))


def _features(rows: Any) -> Any:
    return rows.drop(columns=["payment", "card", "at", "fraud"])


def _catboost(folder: Path) -> Any:
    from catboost import CatBoostClassifier

    return CatBoostClassifier().load_model(folder / "peer.cbm")


def _chances(rows: Any, folder: Path) -> Any:
    return _catboost(folder).predict_proba(_features(rows), thread_count=_threads())[:, 1]


def _lightgbm_rows(rows: Any) -> Any:
    return _features(rows).astype(dict.fromkeys(CODES, "category"))


def fit(rows: Any, folder: Path) -> Any:
    """CatBoost"""
    from catboost import CatBoostClassifier

    peer = CatBoostClassifier(
        cat_features=CODES, thread_count=_threads(), verbose=0, allow_writing_files=False
    )
    peer.fit(_features(rows), rows["fraud"]).save_model(folder / "fitted.cbm")


def quick(rows: Any, folder: Path) -> None:
    """LightGBM"""
    import lightgbm

    table = lightgbm.Dataset(_lightgbm_rows(rows), rows["fraud"])
    lightgbm.train({"objective": "binary", "verbosity": -1}, table).save_model(folder / "fitted.txt")


def audit(rows: Any, folder: Path) -> None:
    """cleanlab and LightGBM"""
    from cleanlab.filter import find_label_issues
    from lightgbm import LGBMClassifier
    from sklearn.model_selection import cross_val_predict

    model, y = LGBMClassifier(verbosity=-1), rows["fraud"].to_numpy()
    find_label_issues(y, cross_val_predict(model, _lightgbm_rows(rows), y, method="predict_proba"), n_jobs=1)


def predict(rows: Any, folder: Path) -> Any:
    """CatBoost"""
    chances = _chances(rows, folder)
    return rows[["payment"]].assign(probability=chances, prediction=chances > 0.5)


def explain(rows: Any, folder: Path) -> Any:
    """CatBoost"""
    from catboost import Pool

    pool = Pool(_features(rows), cat_features=CODES)
    terms = _catboost(folder).get_feature_importance(pool, type="ShapValues", thread_count=_threads())
    return rows[["payment"]].assign(score=terms.sum(axis=1), reason=terms[:, :-1].argmax(axis=1))


def evaluate(rows: Any, folder: Path) -> None:
    """CatBoost and scikit-learn"""
    from sklearn import metrics

    chances, y = _chances(rows, folder), rows["fraud"]
    metrics.roc_auc_score(y, chances), metrics.brier_score_loss(y, chances)
    metrics.precision_recall_fscore_support(y, chances > 0.5)


def adjust(rows: Any, folder: Path) -> None:
    """CatBoost and scikit-learn"""
    from sklearn.isotonic import IsotonicRegression
    from sklearn.metrics import precision_recall_curve

    chances = _chances(rows, folder)
    IsotonicRegression().fit(chances, rows["fraud"]), precision_recall_curve(rows["fraud"], chances)


def drift_report(**options: Any) -> Any:
    os.environ["DO_NOT_TRACK"] = "1"
    from pandas.core.dtypes import common

    # Evidently imports this, which pandas no longer has, for a part that is not used here.
    vars(common).setdefault("infer_dtype_from_object", None)
    from evidently import Report
    from evidently.presets import DataDriftPreset

    return Report([DataDriftPreset()], **options)


def monitor(rows: Any, folder: Path) -> None:
    """Evidently"""
    import pandas as pd

    drift_report().run(_features(rows), _features(pd.read_parquet(folder / "training.parquet")))


def history(rows: Any, folder: Path) -> Any:
    """Polars"""
    import polars as pl

    events = pl.from_pandas(rows).with_columns(pl.col("at").cast(pl.Datetime)).sort("at")
    added = {"since_last": pl.col("at").diff().dt.total_seconds()}
    for window in ("1d", "7d", "30d"):
        count = pl.col("amount").is_not_null().cast(int).rolling_sum_by("at", window, closed="left")
        mean = pl.col("amount").rolling_mean_by("at", window, closed="left")
        added |= {f"count_{window}": count, f"mean_{window}": mean}
    return events.with_columns(**{name: column.over("card") for name, column in added.items()})


if __name__ == "__main__":
    import pandas as pd
    import pyarrow as pa
    from pyarrow import csv

    job, folder, path = sys.argv[1:]
    result, output = (
        globals()[job](pd.read_csv(path, engine="pyarrow"), Path(folder)),
        Path(folder, "output.csv"),
    )
    if isinstance(result, pd.DataFrame):
        csv.write_csv(pa.table(result), output)
    elif result is not None:
        result.write_csv(output)
