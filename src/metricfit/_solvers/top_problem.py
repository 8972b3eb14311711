"""From a measure to what its solvers minimise: a surrogate, whitened rows and a ridge."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metricfit._errors import InputError
from metricfit._objectives.boosting import objectives_for
from metricfit._objectives.top import RampPrecisionAtK, RankedObjective
from metricfit._solvers.moments import ClassMoments, fold_moments
from metricfit._solvers.scaling import LinearFit, SolverWarning, class_shares
from metricfit._solvers.subgradient import ridge_radius
from metricfit._solvers.whiten import WhitenedMatrix, Whitening, can_whiten
from metricfit._types import Array, Matrix
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import Measure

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
        return [SolverWarning.of("collapsed", problem, advice)]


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
        surrogate, X, y, weight = self._surrogate, self.X, self.y, self.weight
        if not surrogate.wants_ramp:
            return surrogate
        if self._is_long:
            X, y, weight = self._sample()
            weight = class_shares(y, weight) * np.where(y, surrogate.share, 1 - surrogate.share)
        return surrogate.suited_to(X, y, weight, self.whitening)

    @cached_property
    def moments(self) -> ClassMoments:
        return fold_moments(self.X, self.y, self.weight)[0]

    @cached_property
    def whitening(self) -> Whitening:
        """The coordinates that the solvers step in. They need not be exact, so a sample will do."""
        if not can_whiten(self.X):
            return Whitening.of_rows(self.X, self.y, self.weight)
        return Whitening.of_rows(*self._sample()) if self._is_long else Whitening.of_moments(self.moments)

    def _sample(self) -> tuple[Matrix, Array, Array | None]:
        chance = (_WHITENING_ROWS / self.counts)[self.y.astype(np.intp)]
        kept = np.flatnonzero(np.random.default_rng(0).random(len(self.y)) < chance)
        return self.X[kept], self.y[kept], None if self.weight is None else self.weight[kept]

    @cached_property
    def rows(self) -> WhitenedMatrix:
        return self.surrogate.rows(self.X, self.whitening)
