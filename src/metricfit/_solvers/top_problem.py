"""From a measure to what its solvers minimise: a surrogate, whitened rows and a ridge.

Whitening lets one step size suit every direction. Rows are never transformed: the weights and the gradient
are, at O(d²) a step. Where that would cost more than reading the rows, columns are only scaled, so wide
sparse rows stay sparse.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from metricfit._errors import InputError
from metricfit._jit import kernel
from metricfit._objectives.boosting import objectives_for
from metricfit._objectives.top import RampPrecisionAtK, RankedObjective
from metricfit._simd import prefetch
from metricfit._solvers.held_out import capped_sample
from metricfit._solvers.moments import ClassMoments, fold_moments
from metricfit._solvers.nonsmooth import ridge_radius
from metricfit._solvers.scaling import (
    LinearFit,
    ScaledMatrix,
    SolverWarning,
    class_shares,
    read_only,
    sum_sparse_rows,
)
from metricfit._types import Array, Matrix
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import Measure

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
        self.index = np.arange(X.shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), self.X.shape[1] + self.intercept

    def take(self, index: Array) -> "WhitenedMatrix":
        """The rows of X at these positions, which must be in range."""
        rows = object.__new__(WhitenedMatrix)
        vars(rows).update(vars(self), index=index)
        return rows

    def __matmul__(self, w: Array) -> Array:
        coef, intercept = self._on_x(w)
        scores = np.empty(len(self.index))
        self._score(*self._parts, self.index, coef, intercept, scores)
        return scores

    def __rmatmul__(self, per_row: Array) -> Array:
        sums = np.zeros(self.X.shape[1])
        total = self._add_rows(*self._parts, self.index, per_row, sums)
        sums = (sums - total * self.whitening.centre) * self.whitening.inverse
        if self.whitening.root is not None:
            sums = sums @ self.whitening.root
        return self.gain * (np.concatenate((sums, [total])) if self.intercept else sums)

    def fit(self, w: Array, solver: str, alpha: float) -> LinearFit:
        """The scorer on X that equals self @ w."""
        return LinearFit(*self._on_x(w), solver, float(alpha))

    def weights(self, fit: LinearFit) -> Array:
        """The inverse of `fit`."""
        inverse, root = self.whitening.inverse, self.whitening.root
        scaled = np.divide(fit.coef, inverse, out=np.zeros(len(inverse)), where=inverse > 0)
        w = scaled if root is None else np.linalg.solve(root, scaled)
        if self.intercept:
            w = np.append(w, fit.intercept + self.whitening.centre @ fit.coef)
        return w / self.gain

    def _on_x(self, w: Array) -> tuple[Array, float]:
        on_z, root = self.gain * w[: self.X.shape[1]], self.whitening.root
        coef = self.whitening.inverse * (on_z if root is None else root @ on_z)
        return coef, float((self.gain * w[-1] if self.intercept else 0.0) - self.whitening.centre @ coef)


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


SURROGATES = ("auto", "avg", "structural")

# A batch aims at this many positives, and as many rows within the top of its list.
_ENOUGH = 16
_WHITENING_ROWS = 16384  # Of each class.


@dataclass(frozen=True)
class Surrogate:
    """The stand-in for a measure, on rows of which `share` by weight are positive."""

    measure: Measure  # A k is a share here, never a count.
    share: float
    name: str = "auto"
    ramp: RampPrecisionAtK | None = None

    @property
    def wants_ramp(self) -> bool:
        return self.name == "auto" and objectives_for(self.measure).ramp is not None

    def suited_to(self, X: Matrix, y: Array, weight: Array | None, whitening: Whitening) -> "Surrogate":
        """This surrogate, with a ramp that does not collapse on these rows."""
        ramp, rows = objectives_for(self.measure).ramp, WhitenedMatrix(X, whitening)
        assert ramp is not None
        curve = Curve.of(y, rows @ discriminant(rows, y, weight), weight)
        return replace(self, ramp=ramp(float(self.measure.value or 0), curve))

    @property
    def objective(self) -> RankedObjective:
        return self.ramp or self.convex

    @cached_property
    def convex(self) -> RankedObjective:
        objectives = objectives_for(self.measure)
        convex = (self.name == "structural" and objectives.structural) or objectives.convex
        if convex is None:
            raise ValueError(f"{self.measure} lists a solver that needs a convex surrogate, but has none")
        return convex(float(self.measure.value or 0))

    @property
    def least_rows(self) -> tuple[int, int]:
        """The negatives and the positives that a batch needs for its gradient to have little bias."""
        depth = objectives_for(self.measure).depth(float(self.measure.value or 0), self.share)
        return int(min(_ENOUGH / depth, 1 << 16)), _ENOUGH

    def radius(self, alpha: float) -> float:
        """The ball that holds the minimiser."""
        return ridge_radius(alpha) if self.objective.never_negative else np.inf

    def rows(self, X: Matrix, whitening: Whitening) -> WhitenedMatrix:
        """The whitened rows. F-beta's surrogate divides scores by n, so a gain restores a margin near 1."""
        if self.objective.needs_intercept:
            return WhitenedMatrix(X, whitening, intercept=True, gain=0.5 / self.share)
        return WhitenedMatrix(X, whitening)

    def check_collapse(
        self, fit: LinearFit, X: Matrix, y: Array, weight: Array | None
    ) -> list[SolverWarning]:
        """Warn if the surrogate is no lower at the fit, or on the way to it, than at w = 0."""
        scores = fit.scores(X)
        at_zero = self.objective(0 * scores, y, weight)[0]
        if any(self.objective(part * scores, y, weight)[0] < at_zero - 1e-3 * part for part in (1, 0.01)):
            return []
        problem = (
            f'The "{fit.solver}" solver collapsed: its surrogate for {self.measure} is no lower than at zero '
            "weights, as happens when the classes overlap at the top of the list. The model may rank poorly."
        )
        if self.name == "auto":
            advice = 'Use the solver "smooth" or "auto", which cannot collapse.'
        else:
            advice = 'Leave surrogate and solver at "auto", which cannot collapse.'
        return [SolverWarning("collapsed", problem, advice)]


def discriminant(rows: WhitenedMatrix, y: Array, weight: Array | None) -> Array:
    """The gap between the class means. On whitened rows this is Fisher's direction."""
    return (np.where(y, 1, -1) * class_shares(y, weight)) @ rows


def hinge_alpha(alpha: float | str, whitening: Whitening, counts: Array) -> float:
    """The ridge on whitened weights. "auto" is larger for more columns and for a smaller class."""
    if not isinstance(alpha, str):
        return float(alpha)
    return float(np.clip(np.sqrt(np.count_nonzero(whitening.inverse)) * (1 / counts).sum(), 1e-4, 1))


class TopProblem:
    """Training rows without wild cells, and what several solvers share computed once."""

    def __init__(
        self, X: Matrix, y: Array, weight: Array | None, measure: Measure, surrogate: str = "auto"
    ) -> None:
        if weight is not None and not weight.all():
            kept = np.flatnonzero(weight)
            X, y, weight = X[kept], y[kept], weight[kept]
        self.counts = np.bincount(y, minlength=2)
        if not self.counts.all():
            raise InputError(
                f"Training for {measure} needs at least one positive and one negative row with weight."
            )
        self.X, self.y, self.weight = X, y, weight
        self._is_long = self.counts.max() > 4 * _WHITENING_ROWS
        mass = np.bincount(y, weight)
        self.measure = measure.as_share(mass.sum())
        self._surrogate = Surrogate(self.measure, float(mass[1] / mass.sum()), surrogate)

    @cached_property
    def surrogate(self) -> Surrogate:
        if not self._surrogate.wants_ramp:
            return self._surrogate
        X, y, weight = self._sample() if self._is_long else (self.X, self.y, self.weight)
        return self._surrogate.suited_to(X, y, weight, self.whitening)

    @cached_property
    def moments(self) -> ClassMoments:
        return fold_moments(self.X, self.y, self.weight)[0]

    @cached_property
    def whitening(self) -> Whitening:
        """The coordinates that the solvers step in. They need not be exact, so a sample will do."""
        if not can_whiten(self.X):
            return Whitening.of_rows(self.X, self.y, self.weight)
        return Whitening.of_rows(*self._sample()) if self._is_long else Whitening.of_moments(self.moments)

    def _sample(self) -> tuple[Matrix, Array, Array]:
        kept, weight = capped_sample(self.y, self.weight, _WHITENING_ROWS, seed=0)
        return self.X[kept], self.y[kept], weight

    @cached_property
    def rows(self) -> WhitenedMatrix:
        return self.surrogate.rows(self.X, self.whitening)
