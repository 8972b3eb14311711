"""The linear estimators: for AUC, partial AUC, precision at k and F-beta."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from metricfit._errors import InputError, check_choice, checked_count, quote
from metricfit._estimators.base import BinaryClassifier, checked_number, seed_of
from metricfit._objectives.formula import LossLike
from metricfit._solvers.auc import STREAM_SOLVERS, auc_stream, fit_auc, fit_exact_unchecked, resolve_solver
from metricfit._solvers.held_out import FEWEST_ROWS, calibration_scores
from metricfit._solvers.opauc import DEFAULT_RANK
from metricfit._solvers.scaling import LinearFit, SolverWarning, class_counts, clip_outliers
from metricfit._solvers.streams import BlockStream, SampledStream
from metricfit._solvers.top import fit_best, fit_top
from metricfit._solvers.top_online import OnePassStream
from metricfit._solvers.top_problem import SURROGATES
from metricfit._types import Array, Matrix
from metricfit.metrics._calibration import calibrate
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import SURROGATE_SOLVERS, Measure, parse_measure
from metricfit.metrics._thresholds import BEST_F1, Rule, choose_threshold, default_rule

Self = TypeVar("Self", bound="LinearClassifier")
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
            return _calibrated(fit, self.rule, fit.scores(X), y, weight)
        # Nothing can be ranked yet, so every row gets the one class seen.
        fit = LinearFit(np.zeros(X.shape[1]), 1.0 if y.any() else -1.0, "none", 0.0)
        return _CalibratedFit(fit, 0.0, lambda scores: np.heaviside(scores, 0.5))


class LinearClassifier(BinaryClassifier):
    """A calibrated linear classifier.

    Subclasses give `_solve` and, for `partial_fit`, `_new_stream`.
    """

    alpha: Any = "auto"
    random_state: Any = 0
    # True where the stream raises InputError for NaN and infinity itself, before it changes anything.
    _stream_checks_finite = False

    def _solve(self, X: Matrix, y: Array, weight: Array | None, *, alpha: Any, seed: int) -> LinearFit:
        """Train on checked rows. With few rows it is called again, with weights of 0 on held-out ones."""
        raise NotImplementedError

    def _solve_unchecked(self, X: Matrix, y: Array, alpha: Any) -> LinearFit | None:
        """Train on unchecked rows, if the solver can tell on the way that no cell is wild."""
        return None

    def _has_stream(self) -> bool:
        """Whether these settings allow `partial_fit`."""
        return True

    def _new_stream(self, d: int, *, alpha: Any, seed: int) -> Stream:
        raise NotImplementedError

    def _rule(self, rows: float) -> Rule:
        """How to set the threshold, for training rows of this total weight."""
        return BEST_F1

    def fit(self: Self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on these rows, forgetting any earlier training.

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
            given, positive, weight = self._training_rows(X, y, sample_weight, finite=False)
            one_read = self._solve_unchecked(given, positive, alpha) if weight is None else None
            rows = given if one_read else clip_outliers(given, weight)
            fit = one_read or self._solve(rows, positive, weight, alpha=alpha, seed=seed)

            def refit(kept: Array) -> LinearFit:
                return self._solve(rows, positive, kept, alpha=fit.alpha, seed=seed)

            rule = self._rule(len(positive) if weight is None else float(weight.sum()))
            scores, labels, mass = calibration_scores(fit, rows, positive, weight, refit, seed)
            self._learned: _CalibratedFit | _Streaming = _calibrated(fit, rule, scores, labels, mass)
        return self

    @available_if(lambda self: self._has_stream())
    def partial_fit(
        self: Self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train on more rows. How the rows are cut into chunks does not change the model.

        A chunk that raises an error leaves the estimator as it was.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`, except that a chunk may hold one class only, or no weight.
        classes : array of shape (2,), optional
            Both labels. Needed on the first call, unless that chunk holds both or they are 0 and 1.
        """
        with self._all_or_nothing():
            learned = getattr(self, "_learned", None)
            first, finite = learned is None, not self._stream_checks_finite
            rows, positive, weight = self._chunk(X, y, classes, sample_weight, first=first, finite=finite)
            if not isinstance(learned, _Streaming):
                learned = self._start_stream(learned)
            learned.stream.update(rows, positive, weight)
            self._learned = replace(learned)  # Without the scorer of the earlier rows.
        return self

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
        d, seed, rule = self.n_features_in_, seed_of(self.random_state), self._rule(np.inf)
        if earlier and earlier.fit.learner:
            stream = SampledStream(BlockStream(deepcopy(earlier.fit.learner), d), d, seed)
            return _Streaming(stream, rule, replace(earlier, fit=replace(earlier.fit, learner=None)))
        if earlier:
            warnings.warn(_STARTS_AFRESH, UserWarning, stacklevel=3)
        return _Streaming(self._new_stream(d, alpha=self._alpha(), seed=seed), rule)

    def _alpha(self) -> Any:
        return checked_number("alpha", self.alpha, auto=True, zero=True)

    def _scorer(self) -> _CalibratedFit:
        check_is_fitted(self)
        return self._learned.scorer if isinstance(self._learned, _Streaming) else self._learned


def _calibrated(fit: LinearFit, rule: Rule, scores: Array, y: Array, weight: Array | None) -> _CalibratedFit:
    """Issue the fit's warnings, and choose its threshold and calibration from these scores."""
    for message in fit.warnings:
        warnings.warn(str(message), ConvergenceWarning, stacklevel=3)
    fit.held_out = None
    threshold = choose_threshold(rule, Curve.of(y, scores, weight))
    return _CalibratedFit(fit, threshold, calibrate(y, scores, weight))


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


class TopClassifier(LinearClassifier):
    """A linear classifier for the measure that `_measure` names."""

    solver: str
    _stream_checks_finite = True

    def _measure(self) -> Measure:
        raise NotImplementedError

    def _surrogate(self) -> str:
        return "auto"

    def _solve(self, X: Matrix, y: Array, weight: Array | None, *, alpha: Any, seed: int) -> LinearFit:
        measure, surrogate = self._measure(), self._surrogate()
        if self.solver == surrogate == "auto":
            fit = fit_best(X, y, weight, measure, alpha, seed)
        else:
            solver = "1pmb" if self.solver == "auto" else self.solver
            fit = fit_top(
                X, y, weight, measure=measure, solver=solver, alpha=alpha, seed=seed, surrogate=surrogate
            )
        negatives, positives = class_counts(y, weight)
        if min(negatives, positives) < FEWEST_ROWS:
            problem = (
                f"There are only {positives:,} positive and {negatives:,} negative rows. Training for "
                f"{measure} needs at least {FEWEST_ROWS} of each, so this model and its threshold are rough."
            )
            fit.warnings.append(SolverWarning("few-rows", problem))
        return fit

    def _has_stream(self) -> bool:
        return self.solver in ("auto", "1pmb")

    def _new_stream(self, d: int, *, alpha: Any, seed: int) -> OnePassStream:
        return OnePassStream(d, self._measure(), alpha=alpha, seed=seed, surrogate=self._surrogate())

    def _rule(self, rows: float) -> Rule:
        rule = default_rule(self._measure())
        # A stream has no length yet. Its count is of the rows seen whenever the threshold is set.
        return rule if rows == float("inf") else rule.as_share(rows)


@dataclass(eq=False, repr=False)
class PartialAUCClassifier(TopClassifier):
    """A linear classifier for the area under the ROC curve up to a false-positive rate.

    `predict` flags about `max_fpr` of the negatives.

    Parameters
    ----------
    max_fpr : float, default=0.1
        The highest false-positive rate that matters, above 0 and up to 1.
    solver : {"auto", "smooth", "1pmb", "2pmb", "ftrl", "cutting-plane", "subgradient"}, default="auto"
        "auto" compares logistic regression, the exact AUC solution, "smooth" and "1pmb" on held-out
        rows. "1pmb" is the quickest, and the one that `partial_fit` uses. "ftrl" keeps its history:
        every update reads all earlier rows. All but "auto" and "smooth" minimise a hinge surrogate,
        and warn if its minimum is at zero weights.
    alpha : "auto" or float, default="auto"
        The ridge on the whitened weights. For "smooth", the pull towards logistic regression.
    pos_label : label, optional
        The positive class. By default it is `classes_[1]`.
    random_state : int, Generator or None, default=0
        Seeds the shuffling and the choice of held-out rows.

    Attributes
    ----------
    coef_ : array of shape (1, n_features)
    intercept_ : array of shape (1,)
    classes_ : array of shape (2,)
    solver_ : str
        The solver that ran, or the candidate that "auto" kept.
    alpha_ : float

    Examples
    --------
    >>> import numpy as np
    >>> from metricfit import PartialAUCClassifier
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(4000) < 0.1
    >>> X = rng.normal(size=(4000, 5)) + y[:, None]
    >>> model = PartialAUCClassifier(max_fpr=0.1).fit(X, y)
    >>> print(f"{model.predict(X[~y]).mean():.1f}")
    0.1
    """

    max_fpr: float = 0.1
    _: KW_ONLY
    solver: str = "auto"
    alpha: float | str = "auto"
    pos_label: Any = None
    random_state: Any = 0

    def _measure(self) -> Measure:
        try:
            return Measure("pauc", self.max_fpr)
        except InputError:
            raise InputError(
                f"max_fpr must be a rate above 0 and up to 1, such as 0.05, not {quote(self.max_fpr)}."
            ) from None


@dataclass(eq=False, repr=False)
class PrecisionAtKClassifier(TopClassifier):
    """A linear classifier for the precision among the highest-scoring rows.

    `predict` flags about the same share of rows as `k` is of the training rows.

    Parameters
    ----------
    k : int, float or "prbep", default="prbep"
        The length of the list. An int is a count of the training rows, or of their total weight. A
        float up to 1 is a share of them. "prbep" or None is the number of positives, where precision
        equals recall.
    surrogate : {"auto", "avg", "structural"}, default="auto"
        What the solvers other than "smooth" minimise. "auto" is a ramp, which looks only at the top
        `k` positives and so learns where the classes overlap. "avg" is convex and bounds the loss, but
        is often least at zero weights. "structural" is convex too, and is sure to bound the loss only
        where `k` is the number of positives. At "prbep" all three are the same. With "avg" or
        "structural", the solver "auto" means "1pmb".
    solver, alpha, pos_label, random_state
        As in `PartialAUCClassifier`, which also lists the attributes.

    Examples
    --------
    >>> import numpy as np
    >>> from metricfit import PrecisionAtKClassifier
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(4000) < 0.1
    >>> X = rng.normal(size=(4000, 5)) + y[:, None]
    >>> model = PrecisionAtKClassifier(k=0.02).fit(X, y)
    >>> print(f"{model.predict(X).mean():.2f}")
    0.02
    """

    k: int | float | str | None = "prbep"
    _: KW_ONLY
    surrogate: str = "auto"
    solver: str = "auto"
    alpha: float | str = "auto"
    pos_label: Any = None
    random_state: Any = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.k not in (None, "prbep")  # A short list misses most positives.
        return tags

    def _surrogate(self) -> str:
        if check_choice("surrogate", self.surrogate, SURROGATES) != "auto" and self.solver == "smooth":
            raise InputError(
                f'The solver "smooth" has an objective of its own, and cannot minimise the surrogate '
                f"{quote(self.surrogate)}. Valid solvers for it: auto, {', '.join(SURROGATE_SOLVERS)}."
            )
        return self.surrogate

    def _measure(self) -> Measure:
        if self.k is None or self.k == "prbep":
            return Measure("prbep")
        try:
            return parse_measure(f"prec@{self.k}") if isinstance(self.k, str) else Measure("prec", self.k)
        except InputError:
            raise InputError(
                'k must be a count such as 500, a share above 0 and up to 1 such as 0.02, or "prbep", '
                f"not {quote(self.k)}."
            ) from None


@dataclass(eq=False, repr=False)
class FBetaClassifier(TopClassifier):
    """A linear classifier for the F-measure of its predictions.

    Parameters
    ----------
    beta : float, default=1.0
        How many times as much recall counts as precision.
    solver : str, default="auto"
        Any solver of `PartialAUCClassifier`; "plugin", which is logistic regression with a tuned
        threshold; or "stamp", which alternates cost-weighted descent with measuring F. "auto" tries
        "stamp" too.
    alpha, pos_label, random_state
        As in `PartialAUCClassifier`, which also lists the attributes.

    Examples
    --------
    >>> import numpy as np
    >>> from metricfit import FBetaClassifier
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(4000) < 0.1
    >>> X = rng.normal(size=(4000, 5)) + y[:, None]
    >>> recall = [FBetaClassifier(beta).fit(X, y).predict(X[y]).mean() for beta in (0.5, 2)]
    >>> print(recall[0] < recall[1])
    True
    """

    beta: float = 1.0
    _: KW_ONLY
    solver: str = "auto"
    alpha: float | str = "auto"
    pos_label: Any = None
    random_state: Any = 0

    def _measure(self) -> Measure:
        return Measure("fbeta", checked_number("beta", self.beta))
