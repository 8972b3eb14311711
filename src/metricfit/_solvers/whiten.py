"""Coordinates in which one step size suits every direction, and rows seen through them.

Rows are never transformed: the weights and the gradient are, at O(d²) a step. Where that would cost
more than reading the rows, columns are only scaled, so wide sparse rows stay sparse.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from metricfit._jit import kernel, prefetch
from metricfit._solvers.moments import ClassMoments, fold_moments
from metricfit._solvers.scaling import LinearFit, ScaledMatrix, class_shares, read_only, sum_sparse_rows
from metricfit._types import Array, Matrix

_DENSE_UP_TO = 2048
_SPARSE_UP_TO = 512
_LEAST_SHRINKAGE = 1e-3


def can_whiten(X: Matrix) -> bool:
    """Whether a covariance matrix is cheap enough beside the rows themselves."""
    return X.shape[1] <= (_DENSE_UP_TO if isinstance(X, np.ndarray) else _SPARSE_UP_TO)


@dataclass(frozen=True)
class Whitening:
    """Z = ((X − centre) · inverse) @ root. Without `root`, columns are only centred and scaled."""

    centre: Array
    inverse: Array
    root: Array | None = None

    @classmethod
    def of_moments(cls, moments: ClassMoments) -> "Whitening":
        """Whiten the mean of the two class covariances, shrunk by as much as its sample calls for."""
        inverse = moments.inverse_scales()
        within = (moments.scatter / moments.weight[:, None, None]).mean(axis=0) * inverse * inverse[:, None]
        shrinkage = np.count_nonzero(inverse) * float((1 / moments.rows).sum()) / 8
        within.flat[:: moments.d + 1] += np.clip(shrinkage, _LEAST_SHRINKAGE, 1)
        root = lapack.dtrtri(np.linalg.cholesky(within), lower=True)[0].T
        return cls(moments.mean.mean(axis=0), inverse, np.ascontiguousarray(root))

    @classmethod
    def of_rows(cls, X: Matrix, y: Array, weight: Array | None) -> "Whitening":
        """The whitening for rows of both classes."""
        if can_whiten(X):
            return cls.of_moments(fold_moments(X, y, weight)[0])
        mass, d = class_shares(y, weight) / 2, X.shape[1]
        return cls(mass @ WhitenedMatrix(X, cls(np.zeros(d), np.ones(d))), ScaledMatrix(X, mass).inverse)

    def coef(self, w: Array) -> Array:
        """The weights on X that rank as `w` does on Z."""
        return self.inverse * (w if self.root is None else self.root @ w)

    def weights(self, coef: Array) -> Array:
        """The weights on Z that rank as `coef` does on X."""
        scaled = np.divide(coef, self.inverse, out=np.zeros(len(coef)), where=self.inverse > 0)
        return scaled if self.root is None else np.linalg.solve(self.root, scaled)


class WhitenedMatrix:
    """The matrix gain · [Z, 1], for `rows @ w` and `c @ rows`. The column of ones is optional.

    `take` selects rows without copying them. Products skip the rows where c is zero, which is most
    of them for an objective that looks at the top of the list.
    """

    __array_ufunc__ = None  # So that NumPy leaves `c @ rows` to this class.

    def __init__(
        self, X: Matrix, whitening: Whitening, *, intercept: bool = False, gain: float = 1.0
    ) -> None:
        self.X, self.whitening, self.intercept, self.gain = X, whitening, intercept, gain
        dense = isinstance(X, np.ndarray)
        parts = (X,) if dense else (X.data, X.indices, X.indptr)
        self._parts = tuple(read_only(np.ascontiguousarray(part)) for part in parts)
        self._score: Any = _score_dense if dense else _score_sparse
        self._add_rows: Any = _add_dense_rows if dense else sum_sparse_rows
        self.index: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0] if self.index is None else len(self.index), self.X.shape[1] + self.intercept

    def take(self, index: Array) -> "WhitenedMatrix":
        """The rows of X at these positions, which must be in range."""
        rows = object.__new__(WhitenedMatrix)
        vars(rows).update(vars(self), index=index)
        return rows

    def __matmul__(self, w: Array) -> Array:
        coef, intercept = self._on_x(w)
        scores = np.empty(self.shape[0])
        self._score(*self._parts, self._positions(), coef, intercept, scores)
        return scores

    def __rmatmul__(self, per_row: Array) -> Array:
        sums = np.zeros(self.X.shape[1])
        total = self._add_rows(*self._parts, self._positions(), per_row, sums)
        sums = (sums - total * self.whitening.centre) * self.whitening.inverse
        if self.whitening.root is not None:
            sums = sums @ self.whitening.root
        return self.gain * (np.concatenate((sums, [total])) if self.intercept else sums)

    def fit(self, w: Array, solver: str, alpha: float) -> LinearFit:
        """The scorer on X that equals self @ w."""
        return LinearFit(*self._on_x(w), solver, float(alpha))

    def weights(self, fit: LinearFit) -> Array:
        """The inverse of `fit`."""
        w = self.whitening.weights(fit.coef)
        if self.intercept:
            w = np.append(w, fit.intercept + self.whitening.centre @ fit.coef)
        return w / self.gain

    def _on_x(self, w: Array) -> tuple[Array, float]:
        coef = self.whitening.coef(self.gain * w[: self.X.shape[1]])
        return coef, float((self.gain * w[-1] if self.intercept else 0.0) - self.whitening.centre @ coef)

    def _positions(self) -> Array:
        if self.index is None:
            self.index = np.arange(self.X.shape[0])
        return self.index


@kernel(reorder=True)
def _score_dense(X: Array, index: Array, coef: Array, intercept: float, scores: Array) -> None:
    for i in range(len(index)):
        # The processor cannot guess which rows come next, and waiting for them doubles the time.
        ahead = index[min(i + 12, len(index) - 1)] * X.shape[1]
        for cell in range(0, min(X.shape[1], 512 // X.itemsize), 64 // X.itemsize):
            prefetch(X, ahead + cell)
        row = np.uint64(index[i])
        total = 0.0
        for j in range(X.shape[1]):
            total += X[row, j] * coef[j]
        scores[i] = total + intercept


@kernel(reorder=True)
def _add_dense_rows(X: Array, index: Array, per_row: Array, sums: Array) -> float:
    total = 0.0
    for i in range(len(index)):
        row, c = np.uint64(index[i]), per_row[i]
        if c != 0:
            total += c
            for j in range(X.shape[1]):
                sums[j] += c * X[row, j]
    return total


@kernel(reorder=True)
def _score_sparse(
    data: Array, indices: Array, indptr: Array, index: Array, coef: Array, intercept: float, scores: Array
) -> None:
    for i in range(len(index)):
        total = 0.0
        for k in range(indptr[index[i]], indptr[index[i] + 1]):
            total += data[k] * coef[np.uint64(indices[k])]
        scores[i] = total + intercept
