"""Predicting with 50 neighbours, against scikit-learn and exact faiss."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from unittest.mock import patch

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_info

from benchmarks import data
from benchmarks.speed.harness import Case, Side
from metricfit import RobustKNNClassifier
from metricfit._runtime import thread_count
from metricfit._types import Array

K = 50


def load_faiss() -> ModuleType:
    """Import faiss with the BLAS kernels that NumPy chose.

    Its own, older OpenBLAS takes a recent processor for a very old one, and runs four times slower.
    """
    chosen = [pool["architecture"] for pool in threadpool_info() if pool["internal_api"] == "openblas"]
    with patch.dict(os.environ, {"OPENBLAS_CORETYPE": chosen[0]} if chosen else {}):
        import faiss
    return faiss


def products_alone(X: Array, queries: Array) -> Callable[[], None]:
    """Every query times every row in float32, in tiles that stay in cache, and nothing else."""
    left, right, out = queries[:500], np.ascontiguousarray(X[:500].T), np.empty((500, 500), np.float32)

    def run() -> None:
        for _ in range(len(X) * len(queries) // (len(left) * right.shape[1])):
            np.matmul(left, right, out=out[: len(left), : right.shape[1]])

    return run


def case(name: str, X: Array, y: Array, count: int) -> Case:
    """Every side gets the same float32 rows, and the last `count` are the queries."""
    X = np.ascontiguousarray(X, np.float32)
    X, y, queries, truth = X[:-count], y[:-count], X[-count:], y[-count:]

    def side(name: str, predict: Callable[[Array], Array]) -> Side:
        return Side(name, lambda: predict(queries), lambda labels: float(np.mean(labels == truth)))

    def vote(rows: Array) -> Array:
        return y[index.search(rows, K)[1]].mean(axis=1) >= 0.5

    def vote_in_parts(rows: Array) -> Array:
        """faiss's own threads can gain little, so it also gets a part of the queries on each of ours."""
        with ThreadPoolExecutor(thread_count(), initializer=faiss.omp_set_num_threads, initargs=(1,)) as pool:
            return np.concatenate(list(pool.map(vote, np.array_split(rows, thread_count()))))

    faiss = load_faiss()
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    peers = [side("faiss IndexFlatL2", vote)]
    if thread_count() > 1:
        peers.append(side("faiss IndexFlatL2, queries split", vote_in_parts))
    for algorithm in ["brute", "kd_tree"] if X.shape[1] <= 15 else ["brute"]:
        peer = KNeighborsClassifier(K, algorithm=algorithm).fit(X, y)
        peers.append(side(f"scikit-learn {algorithm}", peer.predict))
    ours = RobustKNNClassifier(K, noise_rates=0, scale=False).fit(X, y)
    title = f"RobustKNNClassifier.predict, {count:,} queries on {len(X):,} × {X.shape[1]} ({name})"
    return Case(title, side("metricfit", ours.predict), peers, 2.0, products_alone(X, queries))


def cases(scale: float) -> Iterator[Case]:
    """Gaussian rows fill all their dimensions, so no index can skip any. Shuttle is where a tree wins."""
    rng = np.random.default_rng(0)
    rows, count = max(int(60_000 * scale), 10 * K), max(int(10_000 * scale), 1)
    for columns in (9, 50, 256):
        X = rng.standard_normal((rows + count, columns), np.float32)
        yield case("Gaussian", X, (X[:, :4].sum(axis=1) > 0).astype(int), count)
    X, y = data.task("shuttle")
    drawn = rng.permutation(len(y))[: rows + count]
    yield case(
        "shuttle", (X[drawn] - X.min(axis=0)) / np.ptp(X, axis=0), y[drawn], min(count, len(drawn) // 5)
    )
