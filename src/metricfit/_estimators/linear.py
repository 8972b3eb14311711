"""The base of the linear estimators, and the one that trains for AUC."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted
from typing_extensions import Self

from metricfit._errors import InputError, checked_count, checked_number
from metricfit._estimators.base import OnlineClassifier, seed_of
from metricfit._estimators.copies import merged
from metricfit._objectives.formula import LossLike
from metricfit._solvers.auc import STREAM_SOLVERS, auc_stream, fit_auc, fit_exact_unchecked, resolve_solver
from metricfit._solvers.held_out import calibration_scores
from metricfit._solvers.opauc import DEFAULT_RANK
from metricfit._solvers.scaling import LinearFit, clip_outliers
from metricfit._solvers.streams import BlockStream, SampledStream
from metricfit._solvers.top_stream import OnePassStream
from metricfit._types import Array, Matrix
from metricfit.metrics._calibration import calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.metrics._thresholds import BEST_F1, Rule, choose_threshold

# What `partial_fit` feeds. It keeps no reference to the rows that it is given.
Stream: TypeAlias = SampledStream | OnePassStream

_ROWS_TO_RECALIBRATE = 50  # Until partial_fit has seen this many of each class, fit's calibration stays.
_STARTS_AFRESH = "fit kept nothing to go on from, so partial_fit starts afresh. Use it for every chunk."


@dataclass
class _CalibratedFit:
    """A fit with its threshold and calibration. Scores rise towards the positive class."""

    fit: LinearFit
    threshold: float
    probability: Callable[[Array], Array]


@dataclass
class _Streaming:
    """A stream, and its scorer once that is asked for. Pickles hold the stream alone."""

    stream: Stream
    rule: Rule
    earlier: _CalibratedFit | None = None  # What `fit` learned, if the stream goes on from it.

    def __reduce__(self) -> tuple[Any, ...]:
        return _Streaming, (self.stream, self.rule, self.earlier)

    @cached_property
    def scorer(self) -> _CalibratedFit:
        X, y, weight = self.stream.sample()
        rarer = min(np.count_nonzero(y), np.count_nonzero(~y))
        if self.earlier and rarer < _ROWS_TO_RECALIBRATE:
            return replace(self.earlier, fit=self.stream.result())
        if rarer:
            fit = self.stream.result()
            return _calibrated(fit, self.rule, Curve.of(y, fit.scores(X), weight))
        # Nothing can be ranked yet, so every row gets the one class seen.
        fit = LinearFit(np.zeros(X.shape[1]), 1.0 if y.any() else -1.0, "none", 0.0)
        return _CalibratedFit(fit, 0.0, lambda scores: np.heaviside(scores, 0.5))


class LinearClassifier(OnlineClassifier):
    """A calibrated linear classifier. Subclasses give `_solve` and, for `partial_fit`, `_new_stream`."""

    alpha: Any = "auto"
    random_state: Any = 0

    def _solve(self, X: Matrix, y: Array, weight: Array | None, *, alpha: Any, seed: int) -> LinearFit:
        """Train on checked rows. With few rows it is called again, with weights of 0 on held-out ones."""
        raise NotImplementedError

    def _solve_unchecked(self, X: Matrix, y: Array, alpha: Any) -> LinearFit | None:
        """Train on unchecked rows, if the solver can tell on the way that no cell is wild."""
        return None

    def _new_stream(self, d: int, *, alpha: Any, seed: int) -> Stream:
        raise NotImplementedError

    def _rule(self) -> Rule:
        """How to set the threshold. A count is of the training rows, or of those that a stream has seen."""
        return BEST_F1

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on these rows, forgetting any earlier training.

        Copies of a row, as oversampling makes, count as one row of their joint weight.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            Finite numbers, in any units.
        y : array of shape (n_samples,)
            Labels of two classes.
        sample_weight : array of shape (n_samples,), optional
            Weights of 0 or more.
        """
        with self._all_or_nothing():
            alpha, seed = self._alpha(), seed_of(self.random_state)
            given, positive, weight = merged(*self._training_rows(X, y, sample_weight, finite=False))
            one_read = self._solve_unchecked(given, positive, alpha) if weight is None else None
            rows = given if one_read else clip_outliers(given, weight)
            fit = one_read or self._solve(rows, positive, weight, alpha=alpha, seed=seed)

            def refit(kept: Array) -> LinearFit:
                return self._solve(rows, positive, kept, alpha=fit.alpha, seed=seed)

            rule = self._rule().as_share(len(positive) if weight is None else float(weight.sum()))
            scores, labels, mass = calibration_scores(fit, rows, positive, weight, refit, seed)
            self._learned: _CalibratedFit | _Streaming = _calibrated(
                fit, rule, Curve.of(labels, scores, mass)
            )
        return self

    def _update(self, X: Matrix, y: Array, weight: Array | None) -> None:
        learned = getattr(self, "_learned", None)
        if not isinstance(learned, _Streaming):
            learned = self._start_stream(learned)
        learned.stream.update(X, y, weight)
        self._learned = replace(learned)  # Without the scorer of the earlier rows.

    def decision_function(self, X: Any) -> Array:
        """Scores of shape (n_samples,). Above 0, `predict` gives `classes_[1]`."""
        rows, scorer = self._rows(X, reset=False), self._scorer()
        scores = scorer.fit.scores(rows) - scorer.threshold
        return scores if self._positive_index else -scores

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities of shape (n_samples, 2), in the order of `classes_`."""
        rows, scorer = self._rows(X, reset=False), self._scorer()
        return self._two_columns(scorer.probability(scorer.fit.scores(rows)))

    @property
    def coef_(self) -> Array:
        """The weights of `decision_function`, of shape (1, n_features)."""
        return self._scorer().fit.coef[None, :] * (2 * self._positive_index - 1)

    @property
    def intercept_(self) -> Array:
        """The constant of `decision_function`, with the threshold folded in, of shape (1,)."""
        scorer = self._scorer()
        return np.array([scorer.fit.intercept - scorer.threshold]) * (2 * self._positive_index - 1)

    @property
    def alpha_(self) -> float:
        """The ridge that was used."""
        return self._scorer().fit.alpha

    @property
    def solver_(self) -> str:
        """The solver that was used."""
        return self._scorer().fit.solver

    def _start_stream(self, earlier: _CalibratedFit | None) -> _Streaming:
        d, seed, rule = self.n_features_in_, seed_of(self.random_state), self._rule()
        if earlier and earlier.fit.learner:
            stream = SampledStream(BlockStream(deepcopy(earlier.fit.learner), d), d, seed)
            return _Streaming(stream, rule, replace(earlier, fit=replace(earlier.fit, learner=None)))
        if earlier:
            warnings.warn(_STARTS_AFRESH, UserWarning, stacklevel=4)
        return _Streaming(self._new_stream(d, alpha=self._alpha(), seed=seed), rule)

    def _alpha(self) -> Any:
        return checked_number("alpha", self.alpha, auto=True, zero=True)

    def _scorer(self) -> _CalibratedFit:
        check_is_fitted(self)
        return self._learned.scorer if isinstance(self._learned, _Streaming) else self._learned


def _calibrated(fit: LinearFit, rule: Rule, curve: Curve) -> _CalibratedFit:
    """Issue the fit's warnings, and choose its threshold and calibration from a curve of its scores."""
    for message in fit.warnings:
        warnings.warn(str(message), ConvergenceWarning, stacklevel=3)
    fit.held_out = None
    return _CalibratedFit(fit, choose_threshold(rule, curve), calibrate_curve(curve))


@dataclass(eq=False, repr=False)
class AUCClassifier(LinearClassifier):
    """A linear classifier that maximises the area under the ROC curve.

    It minimises the mean of a loss φ(t) over all pairs of a positive and a negative row, where t is
    the gap between their scores, plus a ridge. Columns may be in any units. Probabilities are
    calibrated, and `predict` uses the threshold with the best F1.

    Parameters
    ----------
    loss : str or callable, default="square"
        "square" has a closed form and is the one to try first. "logistic", "exponential",
        "squared_hinge" and "q-norm" can rank a little better, and take several passes. "hinge" is
        the loss of ranking SVMs; it is **not consistent with AUC**. "uni-log" is logistic regression
        in which each class has half the weight. Any other text is read as a formula in t, such as
        "log(1 + exp(-2*t))"; a function of t also works.
    solver : str, default="auto"
        For the square loss: "exact", "opauc" (row by row) or "opauc-sketch" (its low-rank form).
        These three have `partial_fit`. For smooth losses: "lbfgs". For the hinge: "cutting-plane"
        or "subgradient". "auto" takes the first that fits the loss. If `loss` is left at "square",
        "lbfgs" uses the logistic loss, and the last two use the hinge.
    alpha : float or "auto", default="auto"
        The ridge, on weights of columns scaled to unit spread. "auto" chooses it from the data.
    q : float, default=3
        The power of the "q-norm" hinge, from 1 to 10.
    step : float or "auto", default="auto"
        The step size of "opauc" and "opauc-sketch". "auto" cannot diverge.
    rank : int, default=50
        The rank of "opauc-sketch".
    pos_label : optional
        The positive class. By default it is `classes_[1]`.
    random_state : int, RandomState, Generator or None, default=0
        Seeds held-out rows, samples and the sketch.

    Attributes
    ----------
    classes_ : array of shape (2,)
    coef_ : array of shape (1, n_features)
    intercept_ : array of shape (1,)
        It includes the threshold, so `predict` is `decision_function > 0`.
    alpha_ : float
        The ridge that was used.
    solver_ : str
        The solver that was used.

    Examples
    --------
    >>> from metricfit import AUCClassifier
    >>> X, y = [[2.0], [0.0], [4.0], [1.0]], [1, 0, 1, 0]
    >>> model = AUCClassifier(alpha=0).fit(X, y)
    >>> model.coef_.round(4).tolist()
    [[0.3333]]
    >>> model.predict([[0.5], [3.0]]).tolist()
    [0, 1]
    """

    loss: LossLike = "square"
    _: KW_ONLY
    solver: str = "auto"
    alpha: float | str = "auto"
    q: float = 3
    step: float | str = "auto"
    rank: int = DEFAULT_RANK
    pos_label: Any = None
    random_state: Any = 0

    def _solve(self, X: Matrix, y: Array, weight: Array | None, *, alpha: Any, seed: int) -> LinearFit:
        q = checked_number("q", self.q)
        return fit_auc(X, y, weight, loss=self.loss, alpha=alpha, seed=seed, q=q, **self._settings())

    def _solve_unchecked(self, X: Matrix, y: Array, alpha: Any) -> LinearFit | None:
        checked_number("q", self.q)
        exact = resolve_solver(self._settings()["solver"], self.loss)[0] == "exact"
        return fit_exact_unchecked(X, y, alpha) if exact else None

    def _has_stream(self) -> bool:
        try:
            return resolve_solver(self.solver, self.loss)[0] in STREAM_SOLVERS
        except InputError:
            return True  # So that partial_fit explains the mistake, instead of seeming not to exist.

    def _new_stream(self, d: int, *, alpha: Any, seed: int) -> Stream:
        resolve_solver(self.solver, self.loss)
        return SampledStream(auc_stream(d, alpha=alpha, seed=seed, **self._settings()), d, seed)

    def _settings(self) -> dict[str, Any]:
        step, rank = checked_number("step", self.step, auto=True), checked_count("rank", self.rank)
        return {"solver": self.solver, "step": step, "rank": rank}
