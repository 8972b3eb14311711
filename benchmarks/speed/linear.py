"""The AUC solvers against scikit-learn's and river's linear models. Quality is test AUC."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.svm import LinearSVC

from benchmarks import data
from benchmarks.data import covtype_resampled
from benchmarks.speed.harness import Case, Side
from metricfit import AUCClassifier
from metricfit._types import Array, Matrix
from metricfit.metrics import auc

TEST_ROWS = 50_000


class Task:
    """Training rows, and the last TEST_ROWS rows to test on."""

    def __init__(self, X: Matrix, y: Array) -> None:
        self.X, self.y, self.X_test, self.y_test = (
            X[:-TEST_ROWS],
            y[:-TEST_ROWS],
            X[-TEST_ROWS:],
            y[-TEST_ROWS:],
        )

    def side(self, name: str, model: Any, method: str = "fit") -> Side:
        options = {"classes": [0, 1]} if method == "partial_fit" else {}
        return Side(
            name,
            lambda: getattr(clone(model), method)(self.X, self.y, **options),
            lambda fitted: auc(self.y_test, fitted.decision_function(self.X_test)),
            lambda fitted: int(np.max(getattr(fitted, "n_iter_", None) or 1)),
        )


def cases(scale: float) -> Iterator[Case]:
    yield from dense_cases(int(1_000_000 * scale))
    yield without_copies_case(scale)
    yield row_by_row_case(int(1_000_000 * scale))
    yield from sparse_cases(int(500_000 * scale))


def dense_cases(rows: int) -> Iterator[Case]:
    task = Task(*covtype_resampled(rows + TEST_ROWS))
    exact = task.side("exact", AUCClassifier(solver="exact", alpha=1e-3))
    unshuffled = SGDClassifier(loss="log_loss", shuffle=False, random_state=0)
    sgd = task.side("one SGDClassifier epoch, unshuffled", unshuffled, "partial_fit")
    ridge = task.side("RidgeClassifier", RidgeClassifier())
    logistic = task.side("LogisticRegression", LogisticRegression())
    square = np.ones((512, 512))

    def products() -> None:
        """The floor: as many multiplications as the two scatter matrices need, at BLAS's best rate."""
        for _ in range(max(1, round(rows * 54 * 55 / 2 / 512**3))):
            square @ square

    size = f"{rows:,} × 54"
    yield Case(f"dense exact, alpha=1e-3, {size}", exact, [sgd], 1.5, products)
    yield Case(f"dense exact, alpha=1e-3, {size}", exact, [ridge], 3, products)
    yield Case(f"dense exact, alpha=1e-3, {size}", exact, [logistic], 15, products)
    yield Case(f"dense defaults, {size}", task.side("defaults", AUCClassifier()), [logistic], 8, products)


def without_copies_case(scale: float) -> Case:
    """A resampled table is full of copies, which our estimators merge. Covtype itself has none."""
    X, y = data.task("covtype")
    rows = np.random.default_rng(0).permutation(len(y))[
        : int((len(y) - TEST_ROWS) * min(scale, 1)) + TEST_ROWS
    ]
    task = Task(((X - X.mean(axis=0)) / X.std(axis=0))[rows], y[rows])
    ours, ridge = task.side("defaults", AUCClassifier()), task.side("RidgeClassifier", RidgeClassifier())
    return Case(f"dense defaults, no copies, {len(task.y):,} × 54", ours, [ridge], 3)


def row_by_row_case(rows: int) -> Case:
    """Both update after every row. river gets ready-made dicts; to fit those in memory, rows repeat."""
    from river.linear_model import LogisticRegression as RiverLogisticRegression

    X, y = covtype_resampled(2 * TEST_ROWS)
    order = np.arange(rows) % TEST_ROWS
    kept = np.r_[order, TEST_ROWS : 2 * TEST_ROWS]
    task = Task(X[kept], y[kept])
    distinct = [(dict(enumerate(x)), bool(label)) for x, label in zip(X[:TEST_ROWS].tolist(), y)]
    examples: list[Any] = [distinct[row] for row in order]

    def learn() -> Any:
        model = RiverLogisticRegression()
        for x, label in examples:
            model.learn_one(x, label)
        return model

    def quality(model: Any) -> float:
        return auc(task.y_test, task.X_test @ [model.weights[j] for j in range(task.X.shape[1])])

    ours = task.side("opauc", AUCClassifier(solver="opauc"))
    return Case(f"opauc, row by row, {rows:,} × 54", ours, [Side("river", learn, quality, lambda _: 1)], 10)


def documents(rows: int, columns: int, values: int, seed: int = 0) -> tuple[Matrix, Array]:
    """Synthetic text: word frequencies follow Zipf's law, rows have unit length, and labels are logistic."""
    rng = np.random.default_rng(seed)
    ranks = 20 * ((1 + columns / 20) ** rng.random((rows, values), np.float32) - 1)
    words = rng.permutation(columns).astype(np.int32)[ranks.astype(np.int32).clip(max=columns - 1)]
    words.sort(axis=1)
    cells = rng.random((rows, values)) + 0.5
    cells /= np.linalg.norm(cells, axis=1, keepdims=True)
    X = sp.csr_matrix((cells.ravel(), words.ravel(), np.arange(rows + 1) * values), (rows, columns))
    X.sum_duplicates()
    margin = X @ rng.normal(0, 3, columns)
    return X, (margin - margin.mean() + rng.logistic(size=rows) > 2).astype(int)


def stopped_early(task: Task, model: Any, ladder: tuple[int, ...], goal: float) -> Any:
    """The model with the fewest iterations of `ladder` that bring it within 0.001 of our test AUC."""
    for iterations in ladder:
        fitted = clone(model).set_params(max_iter=iterations).fit(task.X, task.y)
        if auc(task.y_test, fitted.decision_function(task.X_test)) >= goal - 0.001:
            break
    return clone(fitted)


def sparse_cases(rows: int) -> Iterator[Case]:
    """Every side gets a ridge that suits these data, and the peers stop as soon as they match our AUC.

    LinearSVC's dual form is its faster one here. A peer that never matches runs for 100 iterations.
    """
    warnings.simplefilter("ignore", ConvergenceWarning)
    task = Task(*documents(rows + TEST_ROWS, 100_000, 50))
    fixed = AUCClassifier(solver="exact", alpha=500 / rows)
    goal = auc(task.y_test, clone(fixed).fit(task.X, task.y).decision_function(task.X_test))
    logistic = stopped_early(task, LogisticRegression(C=10), (25, 100), goal)
    svc = stopped_early(task, LinearSVC(C=0.5, dual=True, random_state=0), (2, 3, 4, 5, 6, 8, 12, 100), goal)
    peers = [task.side("LogisticRegression", logistic), task.side("LinearSVC", svc)]
    read = partial(task.X.dot, np.ones(task.X.shape[1]))
    size = f"{rows:,} × 100,000"
    yield Case(f"sparse exact, alpha={fixed.alpha:g}, {size}", task.side("exact", fixed), peers, 2, read)
    yield Case(f"sparse defaults, {size}", task.side("defaults", AUCClassifier()), peers, None, read)
