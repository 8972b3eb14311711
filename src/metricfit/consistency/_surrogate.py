"""A linear classifier trained with any margin loss."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from metricfit._errors import InputError, checked_count, checked_number, quote
from metricfit._estimators.base import Classifier, as_input_error, checked_labels, distinct_labels
from metricfit._objectives.formula import Loss, LossLike, parse_loss
from metricfit._solvers.scaling import ScaledMatrix
from metricfit._types import Array, Matrix
from metricfit.consistency._check import strategy_name
from metricfit.consistency._shapes import convex_minimiser, sampled_hole
from metricfit.metrics._curve import Curve, checked_weight
from metricfit.metrics._multilabel import label_matrix, pair_weights
from metricfit.metrics._thresholds import choose_threshold, parse_rule

Smooth: TypeAlias = Callable[[Array], tuple[Array, Array]]

_BLOCK = 2**15
_MERGED_CELLS = 2**20


class Margins(NamedTuple):
    """The risk is Σ weight·φ(matrix @ scores), with the table of scores laid out flat."""

    matrix: Matrix
    weight: Array
    outputs: int

    @classmethod
    def of(cls, relevant: Array, mass: Array, strategy: str) -> "Margins":
        """The margins of a strategy. Weights total 1 for each output, so that the ridge has one meaning."""
        outputs = relevant.shape[1]
        mass = mass if strategy == "one-vs-all" else mass * pair_weights(relevant)
        if not mass.any():
            raise InputError(
                "No row has both a relevant and an irrelevant label, so there is nothing to rank. "
                'Use strategy="one-vs-all".'
            )
        if strategy == "pairwise":
            rows, high = np.nonzero(relevant & (mass > 0)[:, None])
            pairs, low = np.nonzero(~relevant[rows])
            rows = rows[pairs]
            columns = np.column_stack([high[pairs], low]) + rows[:, None] * outputs
            signs = np.broadcast_to([1.0, -1.0], columns.shape)
        else:
            rows, label = np.nonzero(np.broadcast_to((mass > 0)[:, None], relevant.shape))
            columns = (rows * outputs + label)[:, None]
            signs = np.where(relevant[rows, label], 1.0, -1.0)
        width = columns.shape[1]
        starts = np.arange(len(rows) + 1) * width
        matrix = sp.csr_matrix((signs.ravel(), columns.ravel(), starts), shape=(len(rows), relevant.size))
        return cls(matrix, mass[rows] * (outputs / width / mass[rows].sum()), outputs)


def descend(
    matrix: ScaledMatrix, margins: Margins, loss: Loss, alpha: float, tol: float, max_iter: int
) -> tuple[Array, int, bool]:
    """Minimise the risk plus (alpha / 2)·‖w‖², from zero. Kinks are rounded off, less at each stage.

    Return each output's scaled weights and intercept, the number of iterations, and whether it converged.
    """
    if hole := sampled_hole(loss):
        raise InputError(f"The loss {quote(loss.text)} must be defined for every margin, but {hole}.")
    # Work in units where the loss changes by about 1 over a margin of 1, so `tol` suits any rescaling.
    unit = min(1.0, float(convex_minimiser(loss, np.array([0.75]))[0]) or 1.0)
    at_zero = float(loss.value(0.0))
    size = float(np.abs(loss.value([-unit / 2, unit / 2]) - at_zero).sum()) or 1.0

    def objective(flat: Array, smooth: Smooth) -> tuple[float, Array]:
        w = unit * flat.reshape(margins.outputs, -1)
        scores = np.column_stack([matrix.scores(row[:-1]) + row[-1] for row in w])
        t = margins.matrix @ scores.ravel()
        values, slopes = np.hstack([smooth(block) for block in np.array_split(t, 1 + len(t) // _BLOCK)])
        by_score = (margins.matrix.T @ (margins.weight * slopes)).reshape(scores.shape)
        gradient = np.array([np.append(matrix.gradient(column), column.sum()) for column in by_score.T])
        gradient[:, :-1] += alpha * w[:, :-1]
        value = (margins.weight @ (values - at_zero) + alpha / 2 * np.sum(w[:, :-1] ** 2)) / size
        if not (value < 1e6 and np.isfinite(value) and np.isfinite(gradient).all()):
            return 1e6, np.zeros(len(flat))  # A trial step overflowed: the line search will shorten it.
        return value, gradient.ravel() * (unit / size)

    stages: list[Smooth] = [loss.value_and_derivative]
    if _has_kink(loss, unit):
        stages = [partial(rounded, loss, unit * width) for width in np.geomspace(0.25, np.sqrt(tol), 4)]
    flat, iterations = np.zeros(margins.outputs * (matrix.d + 1)), 0
    options = {
        "gtol": tol,
        "ftol": max(tol**2, 1e-15),
        "maxiter": max_iter,
        "maxfun": 50 * max_iter,
        "maxls": 50,
    }
    for smooth in stages:
        with np.errstate(all="ignore"):
            result = minimize(objective, flat, args=(smooth,), jac=True, method="L-BFGS-B", options=options)
        flat, iterations = result.x, iterations + result.nit
    # A line search that fails with a tiny gradient has only met the limits of rounding.
    converged = np.abs(result.jac).max() <= np.sqrt(tol) and result.nit < max_iter
    return unit * flat.reshape(margins.outputs, -1), iterations, converged


def rounded(loss: Loss, width: float, t: Array) -> tuple[Array, Array]:
    """The value and slope of a quadratic B-spline on the loss's values, `width` apart.

    It is differentiable, convex if the loss is, and differs from it by the order of `width` at a kink.
    """
    knot = np.rint(t / width)
    offset = t / width - knot
    before, here, after = _at_knots(loss, width, knot)
    slope, bend = (after - before) / 2, after - 2 * here + before
    return here + offset * slope + (offset**2 / 2 + 1 / 8) * bend, (slope + offset * bend) / width


def _at_knots(loss: Loss, width: float, knot: Array) -> list[Array]:
    low, high = knot.min() - 1, knot.max() + 1
    if not high - low < 3 * len(knot):
        return [loss.value((knot + shift) * width) for shift in (-1, 0, 1)]
    table, index = loss.value(np.arange(low, high + 1) * width), (knot - low).astype(np.intp)
    return [table[index + shift] for shift in (-1, 0, 1)]


def _has_kink(loss: Loss, unit: float) -> bool:
    """Whether the largest change of slope between neighbouring points survives a finer grid."""
    with np.errstate(all="ignore"):
        coarse, fine = (
            np.abs(np.diff(loss.derivative(unit * np.linspace(-4, 4.01, count)))).max()
            for count in (500, 5000)
        )
    return bool(fine > coarse / 3)


@dataclass(eq=False, repr=False)
class SurrogateClassifier(Classifier):
    """A linear classifier that minimises any loss φ of the margin, plus a ridge.

    It takes two classes, several classes, or a table with several labels for each row. `check_loss`
    tells whether the loss and strategy aim at the measure. Scores are margins, not probabilities.

    Parameters
    ----------
    loss : str or callable, default="logistic"
        A name, a formula in t, or a function, as for `check_loss`. A loss that is not convex is
        minimised only locally.
    strategy : {"auto", "pairwise", "one-vs-all", "weighted"}, default="auto"
        How several scores f enter the loss. With two classes there is one score, and this has no effect.

        - "pairwise": φ(f_i − f_j) for each right class or label i and each wrong one j. For several
          labels this is **not consistent** with the ranking loss.
        - "one-vs-all": φ(f_i) for each right one, and φ(−f_j) for each wrong one. For several labels,
          choose this if the Hamming loss matters.
        - "weighted": the same, with each row divided by its number of (right, wrong) pairs. Choose
          this if the ranking loss matters.
        - "auto": "pairwise" for classes, and "weighted" for labels.
    alpha : float or "auto", default="auto"
        The ridge, on weights of columns scaled to unit spread. "auto" is 1 over the number of rows.
    tol : float, default=1e-6
        The gradient at which to stop. Kinks of the loss are rounded off over a width of √tol, so scores
        that are within a few such widths of each other are tied.
    max_iter : int, default=2000
        The most L-BFGS iterations, in each of up to four stages.

    Attributes
    ----------
    classes_ : array
        The classes, or for several labels the numbers of their columns.
    coef_ : array of shape (n_scores, n_features)
    intercept_ : array of shape (n_scores,)
    strategy_ : str
        The strategy that was used.
    alpha_ : float
    n_iter_ : int

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [4.0], [5.0], [8.0], [9.0]], ["a", "a", "b", "b", "c", "c"]
    >>> SurrogateClassifier("max(0, 1 - t)^2").fit(X, y).predict([[0.5], [4.5], [8.5]]).tolist()
    ['a', 'b', 'c']
    """

    loss: LossLike = "logistic"
    _: KW_ONLY
    strategy: str = "auto"
    alpha: float | str = "auto"
    tol: float = 1e-6
    max_iter: int = 2000

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> "SurrogateClassifier":
        """Learn from rows of shape (n_samples, n_features).

        `y` holds a class for each row, or has shape (n_samples, n_labels) and holds 0 and 1.
        """
        loss = parse_loss(self.loss)
        strategy = strategy_name(self.strategy, ("auto", "pairwise", "one-vs-all", "weighted"))
        alpha = checked_number("alpha", self.alpha, auto=True, zero=True)
        tol, max_iter = checked_number("tol", self.tol), checked_count("max_iter", self.max_iter)
        with self._all_or_nothing():
            X = self._rows(X, reset=True).astype(np.float64, copy=False)
            weight = checked_weight(sample_weight, X.shape[0])
            weight = np.ones(X.shape[0]) if weight is None else weight
            relevant = self._encode(y, weight)
            if strategy == "auto":
                strategy = "pairwise" if self._label_values is None else "weighted"
            self.strategy_ = "one-vs-all" if relevant.shape[1] == 1 else strategy
            self.alpha_ = 1 / float(weight.sum()) if alpha == "auto" else alpha
            X, relevant, weight = _distinct(X, relevant, weight)
            mass = weight / weight.sum()
            margins, matrix = Margins.of(relevant, mass, self.strategy_), ScaledMatrix(X, mass)
            weights, self.n_iter_, converged = descend(matrix, margins, loss, self.alpha_, tol, max_iter)
            fits = [matrix.unscaled(row[:-1], row[-1], "lbfgs", self.alpha_) for row in weights]
            self.coef_ = np.array([fit.coef for fit in fits])
            self.intercept_ = np.array([fit.intercept for fit in fits])
            if self._label_values is not None and self.strategy_ == "pairwise":
                self._place_threshold(X, relevant, weight)
        if not converged:
            warnings.warn(
                f"The loss {quote(loss.text)} was not minimised to tol={tol:g}. "
                f"Raise max_iter (now {max_iter}) or alpha (now {self.alpha_:.3g}), "
                "and check that the loss is bounded below.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _encode(self, y: Any, weight: Array) -> Array:
        """Set `classes_`, and return which outputs are right for each row."""
        with as_input_error():
            table = y.toarray() if sp.issparse(y) else np.asarray(y)
        self._label_values: Array | None = None
        if table.ndim == 2 and table.shape[1] > 1:
            relevant = label_matrix(table, "y")
            if len(relevant) != len(weight):
                raise InputError(f"X has {len(weight)} rows, but y has {len(relevant)}. Give one for each.")
            self.classes_ = np.arange(table.shape[1])
            self._label_values = np.array([min(table.min(), 0), 1], dtype=table.dtype)
            return relevant
        labels = checked_labels(y, len(weight))
        self.classes_ = distinct_labels(labels)
        relevant = labels[:, None] == self.classes_
        if relevant[weight > 0].any(axis=0).sum() < 2:
            raise InputError("y has only one class with any weight. Training needs two or more classes.")
        return relevant[:, 1:] if len(self.classes_) == 2 else relevant

    def _place_threshold(self, X: Matrix, relevant: Array, weight: Array) -> None:
        """Shift all scores so that 0 is the cut with fewest errors. Pairs fix only the gaps between them."""
        scores = X @ self.coef_.T + self.intercept_
        curve = Curve.of(relevant.ravel(), scores.ravel(), np.repeat(weight, relevant.shape[1]))
        self.intercept_ = self.intercept_ - choose_threshold(parse_rule("accuracy"), curve)

    def decision_function(self, X: Any) -> Array:
        """Scores of shape (n_samples,) for two classes; otherwise a column for each class or label."""
        scores = self._rows(X, reset=False) @ self.coef_.T + self.intercept_
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """The class with the highest score; or for several labels, a table of those with a score above 0."""
        scores = self.decision_function(X)
        if self._label_values is not None:
            return self._label_values[(scores > 0).astype(np.intp)]
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]


def _distinct(X: Matrix, relevant: Array, weight: Array) -> tuple[Matrix, Array, Array]:
    """Merge the equal rows of a small table, so that repeating a row and weighting it agree exactly."""
    rows, columns = X.shape
    if rows * columns > _MERGED_CELLS:
        return X, relevant, weight
    table = np.column_stack([X.toarray() if sp.issparse(X) else X, relevant])[weight > 0]
    table, index = np.unique(table, axis=0, return_inverse=True)
    merged = np.bincount(index.ravel(), weight[weight > 0])
    return np.ascontiguousarray(table[:, :columns]), table[:, columns:] > 0, merged
