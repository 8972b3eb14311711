"""The public data sets, as the binary tasks that the benchmarks and some tests use."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import StratifiedKFold

from metricfit._types import Array

FOLDER = Path(os.environ.get("METRICFIT_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
RAW_TABLES = FOLDER.parent / "tables"
SCRATCH = Path(tempfile.gettempdir()) / "metricfit-benchmarks"

# Name: the target column and its positive label.
TABLES = {"adult": ("income", ">50K"), "bank-marketing": ("y", "yes"), "mammography": ("class", 1)}


def path(name: str) -> Path:
    """The file of a data set."""
    for file in (FOLDER / f"{name}.libsvm.gz", FOLDER / f"{name}.csv.gz"):
        if file.exists():
            return file
    raise SystemExit(f"{name} is not in {FOLDER}. Set METRICFIT_DATA to the folder of data sets.")


def libsvm(name: str) -> tuple[Array, Array]:
    """A LIBSVM set as dense, unscaled rows and its original labels."""
    cached = SCRATCH / f"{name}.npz"
    if not cached.exists():
        X, labels = load_svmlight_file(str(path(name)), zero_based=False)
        SCRATCH.mkdir(exist_ok=True)
        draft = cached.with_suffix(f".{os.getpid()}.npz")
        np.savez(draft, data=X.data, indices=X.indices, indptr=X.indptr, shape=X.shape, labels=labels)
        draft.replace(cached)
    with np.load(cached) as saved:
        X = sp.csr_matrix((saved["data"], saved["indices"], saved["indptr"]), tuple(saved["shape"]))
        return X.toarray(), saved["labels"]


def table(name: str) -> tuple[pd.DataFrame, Array]:
    """Any set as a frame of raw features, and its 0/1 labels."""
    if name not in TABLES:
        X, y = task(name)
        return pd.DataFrame(X, columns=[f"x{j + 1}" for j in range(X.shape[1])]), y
    target, positive = TABLES[name]
    frame = pd.read_csv(path(name))
    # A call's duration is known only after its outcome.
    return frame.drop(columns=[target, "duration"], errors="ignore"), (frame[target] == positive).to_numpy(
        int
    )


def labelled(name: str, most_rows: int | None = None) -> tuple[pd.DataFrame, Array]:
    """`table`, or one of the raw tables without its ID. A longer one is cut to a random `most_rows`."""
    if not (RAW_TABLES / f"{name}.csv.gz").exists():
        frame, y = table(name)
    else:
        about = json.loads((RAW_TABLES / "tables.json").read_text())[name]
        frame = pd.read_csv(RAW_TABLES / f"{name}.csv.gz", low_memory=False)
        y = (frame.pop(about["target"]) == about["positive"]).to_numpy(int)
        frame = frame.drop(columns=about["id"] or [])
    if most_rows and len(y) > most_rows:
        kept = np.random.default_rng(0).permutation(len(y))[:most_rows]
        frame, y = frame.iloc[kept], y[kept]
    return frame, y


def task(name: str) -> tuple[Array, Array]:
    """Any set as dense, unscaled numbers (categories one-hot) and 0/1 labels, in the file's order.

    The rarer of two classes is positive; of more, the first half of the sorted labels. Shuttle is
    class 1 against the rest, and housing is a price above the median.
    """
    if name in TABLES:
        frame, y = table(name)
        return pd.get_dummies(frame).to_numpy(float), y
    X, labels = libsvm(name)
    classes, counts = np.unique(labels, return_counts=True)
    positive: Any
    if name == "shuttle":
        positive = labels == 1
    elif name == "housing":
        positive = labels > np.median(labels)
    elif len(classes) == 2:
        positive = labels == classes[counts.argmin()]
    else:
        positive = np.isin(labels, classes[: len(classes) // 2])
    return X, positive.astype(int)


def folds(y: Array, count: int, seed: int = 0) -> list[tuple[Array, Array]]:
    """Stratified (train, test) row numbers. Training rows come shuffled: some files are sorted by label."""
    rng = np.random.default_rng(seed)
    splits = StratifiedKFold(count, shuffle=True, random_state=seed).split(y, y)
    return [(rng.permutation(train), test) for train, test in splits]


def covtype_resampled(rows: int, seed: int = 0) -> tuple[Array, Array]:
    """Standardised covtype, drawn with replacement: the 54-column table of the speed benchmarks."""
    X, y = task("covtype")
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    drawn = np.random.default_rng(seed).integers(len(y), size=rows)
    return X[drawn], y[drawn]
