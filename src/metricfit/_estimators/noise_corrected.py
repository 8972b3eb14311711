"""Training any classifier for the true labels, by reweighting the flipped ones or unbiasing the loss."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, StratifiedKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from metricfit._errors import InputError, check_choice, checked_count
from metricfit._estimators.base import BinaryClassifier, as_input_error, checked_labels, seed_of
from metricfit._estimators.copies import as_numbers, first_copies
from metricfit._objectives.boosting import unbiased_labels
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.scaling import clip_outliers
from metricfit._types import Array, Matrix
from metricfit.metrics._calibration import calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.noise._rates import check_possible, parse_rates, settle_rates

METHODS = ("importance", "costs", "unbiased")
_REFUSED = (
    "The noise rates could not be estimated from the estimator's held-out scores, so nothing was "
    "corrected. Give noise_rates, or use an estimator that ranks these rows better."
)


@dataclass(eq=False, repr=False)
class NoiseCorrectedClassifier(MetaEstimatorMixin, BinaryClassifier):
    """Train a two-class estimator on flipped labels so that it predicts the true ones.

    Parameters
    ----------
    estimator : classifier or pipeline whose `fit` takes `sample_weight`, optional
        It gets X as you give it. By default, a logistic regression that sets its own scales and ridge.
        In a pipeline only the last step gets the weights, with or without metadata routing.
    method : "importance", "costs" or "unbiased", default="importance"
        "importance" weighs each row by the ratio of its label's true and observed chances (Liu & Tao
        2016). "costs" gives each label one weight, which moves the boundary and needs no probabilities.
        "unbiased" makes the logistic loss right on average over the flips (both Natarajan et al. 2013),
        and takes only the default estimator or a `LogisticRegression`.
    noise_rates : "auto" or (tau_pos, tau_neg), default="auto"
        The share of true positives labelled negative, then the reverse; either may be "auto". Given
        rates are applied in full. Estimates come from out-of-fold scores, shrunk by their uncertainty.
    cv : int, splitter or list of splits, default=5
        The folds for those scores, which "importance" needs too. With a number, copies of a row share a fold.
    pos_label : optional
        The positive class. By default it is the one that the estimator names, or else `classes_[1]`.
    random_state : int, default=0
        Shuffles the rows into folds.

    Attributes
    ----------
    estimator_ : the fitted copy, for which the positive class is 1 and the other is 0
    noise_rates_ : (tau_pos, tau_neg), as applied

    Examples
    --------
    >>> import numpy as np
    >>> from metricfit.noise import flip
    >>> X = np.random.default_rng(0).normal(size=(4000, 2))
    >>> y = X[:, 0] > 0
    >>> model = NoiseCorrectedClassifier().fit(X, flip(y, (0.4, 0.1), random_state=0))
    >>> bool(model.score(X, y) > 0.95)
    True
    """

    estimator: Any = None
    _: KW_ONLY
    method: str = "importance"
    noise_rates: Any = "auto"
    cv: Any = 5
    pos_label: Any = None
    random_state: Any = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.estimator is not None:
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags

    def fit(self, X: Any, y: ArrayLike) -> "NoiseCorrectedClassifier":
        """Settle the rates, then train a copy of the estimator with the correction."""
        with self._all_or_nothing():
            self._check_estimator()
            X = self._checked(X, reset=True)
            labels = checked_labels(y, X.shape[0] if hasattr(X, "shape") else len(X))
            self._set_classes(labels)
            if self.pos_label is None and (
                named := [p for p in self._inner_labels().values() if p not in (0, 1)]
            ):
                self._positive_index = self._place_of(named[0], self.classes_)
            codes = self._known_labels(labels).astype(int)
            scores, rates = self._settle_rates(X, codes), self.noise_rates_
            if self.method == "unbiased":
                self.estimator_ = self._fit_unbiased(X, unbiased_labels(codes, *rates))
            else:
                self.estimator_ = self._fitted(X, codes, self._weights(codes, scores, rates))
            self._cost_rates = rates if self.method == "costs" else None
        return self

    def predict(self, X: Any) -> Array:
        """The predicted true class of each row."""
        X = self._checked(X, reset=False)
        # 0 and 1, or the raw scores that LightGBM gives in their place with a custom objective.
        positive = np.asarray(self.estimator_.predict(X)) > 0
        return self.classes_[np.where(positive, self._positive_index, 1 - self._positive_index)]

    @available_if(lambda self: self.estimator is None or hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> Array:
        """Scores of shape (n_samples,). Above 0, `predict` gives `classes_[1]`."""
        X = self._checked(X, reset=False)
        scores = self.estimator_.decision_function(X)
        return scores if self._positive_index else -scores

    @available_if(lambda self: self.estimator is None or hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """Chances of the true classes, of shape (n_samples, 2), in the order of `classes_`."""
        X = self._checked(X, reset=False)
        chances = self.estimator_.predict_proba(X)
        if self._cost_rates is None:
            return chances if self._positive_index else chances[:, ::-1]
        # Costs move the boundary to the right place, but leave the chances those of the weighted labels.
        observed = chances / label_costs(np.arange(2), self._cost_rates)
        true = unbiased_labels(observed[:, 1] / observed.sum(axis=1), *self._cost_rates).clip(0, 1)
        return self._two_columns(true)

    def _inner_labels(self) -> dict[str, Any]:
        """Each `pos_label` that is given inside the estimator, by the name that `set_params` takes."""
        inner = {} if self.estimator is None else self.estimator.get_params()
        return {
            name: label for name, label in inner.items() if name.endswith("pos_label") and label is not None
        }

    def _code_of(self, label: Any) -> int | None:
        """An inner `pos_label`, which names a class or gives its place in `classes_`, for the estimator."""
        is_place = label in (0, 1) and label not in self.classes_.tolist()
        place = label if is_place else self._place_of(label, self.classes_)
        return None if place == self._positive_index else 0

    def _check_estimator(self) -> None:
        check_choice("method", self.method, METHODS)
        if self.estimator is None:
            return
        last = _last_step(self.estimator)[1]
        if self.method == "unbiased":
            if type(last) is not LogisticRegression or last.solver != "lbfgs":
                raise InputError(
                    'method="unbiased" needs the default estimator, or LogisticRegression with its default '
                    f'solver. For this {type(last).__name__}, use method="importance" or "costs".'
                )
        elif not has_fit_parameter(last, "sample_weight"):
            raise InputError(
                f"{type(last).__name__} cannot be corrected, because its fit takes no sample_weight. "
                "Choose an estimator that does, or RobustKNNClassifier."
            )

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Check X as numbers for the default estimator. Any other may take text or a frame."""
        if self.estimator is None:
            return self._rows(X, reset=reset)
        if not reset:
            check_is_fitted(self)
            return X
        with as_input_error():
            validate_data(self, X, skip_check_array=True)
        return indexable(X)[0]

    def _settle_rates(self, X: Any, codes: Array) -> Array | None:
        """Set `noise_rates_`. Returns out-of-fold scores, if any were needed."""
        given, positive = parse_rates(self.noise_rates), codes == 1
        check_possible(given, Curve.of(positive, np.zeros(len(codes))))
        self.noise_rates_ = given[0] or 0.0, given[1] or 0.0
        if None not in given and not (self.method == "importance" and any(given)):
            return None
        scores = self._held_out_scores(X, codes)
        if None in given:
            rates = settle_rates(given, Curve.of(positive, scores))
            self.noise_rates_ = rates.applied
            if rates.refused:
                warnings.warn(_REFUSED, UserWarning, stacklevel=3)
        return scores

    def _held_out_scores(self, X: Any, codes: Array) -> Array:
        splitter = self.cv
        if np.isscalar(splitter):
            first = first_copies(as_numbers(X), codes == 1)
            distinct, member = np.unique(
                np.arange(len(codes)) if first is None else first, return_inverse=True
            )
            folds = min(checked_count("cv", splitter), np.bincount(codes[distinct]).min())
            if folds < 2:
                raise InputError("Held-out scores need cv of 2 or more, and 2 or more rows of each class.")
            dealer = StratifiedKFold(folds, shuffle=True, random_state=seed_of(self.random_state))
            fold = np.empty(len(distinct), int)
            for number, (_, test) in enumerate(dealer.split(distinct, codes[distinct])):
                fold[test] = number
            splitter = PredefinedSplit(fold[member])
        scores = np.full(len(codes), np.nan)
        for train, test in check_cv(splitter, codes, classifier=True).split(X, codes):
            model = self._fitted(_safe_indexing(X, train), codes[train], None)
            scores[test] = _scores(model, _safe_indexing(X, test))
        if np.isnan(scores).any():
            raise InputError("Some rows got no held-out score. cv must put every row in a test fold.")
        return scores

    def _weights(self, codes: Array, scores: Array | None, rates: tuple[float, float]) -> Array | None:
        if not any(rates):
            return None
        if self.method == "costs" or scores is None:
            return label_costs(codes, rates)
        return importance_weights(codes, calibrate_curve(Curve.of(codes, scores), rates)(scores), rates)

    def _fitted(self, X: Any, codes: Array, weight: Array | None) -> Any:
        model = _Logistic() if self.estimator is None else clone(self.estimator)
        model.set_params(**{name: self._code_of(label) for name, label in self._inner_labels().items()})
        if weight is None:
            return model.fit(X, codes)
        prefix = _last_step(model)[0]
        # The weights are for the last step alone, whatever the steps request. Routing refuses such names.
        with config_context(enable_metadata_routing=False if prefix else None):
            return model.fit(X, codes, **{prefix + "sample_weight": weight})

    def _fit_unbiased(self, X: Any, soft: Array) -> Any:
        if self.estimator is None:
            return self._fitted(X, soft, None)
        # A soft label u is the row as a positive of weight u, and as a negative of weight 1 − u.
        twice = _safe_indexing(X, np.tile(np.arange(len(soft)), 2))
        return self._fitted(twice, np.repeat([1, 0], len(soft)), np.concatenate([soft, 1 - soft]))


def importance_weights(y: Array, chance: Array, rates: tuple[float, float]) -> Array:
    """Pr(the true label is y) / Pr(the observed label is y), where `chance` is that of a true positive."""
    observed = rates[1] + (1 - sum(rates)) * chance
    true, observed = np.where(y, chance, 1 - chance), np.where(y, observed, 1 - observed)
    return np.divide(true, observed, out=np.zeros(len(y)), where=observed > 0)


def label_costs(y: Array, rates: tuple[float, float]) -> Array:
    """1 − θ for positives and θ for negatives, doubled so that equal rates leave the ridge as it was."""
    shift = rates[1] - rates[0]
    return np.where(y, 1 - shift, 1 + shift)


def _last_step(estimator: Any) -> tuple[str, Any]:
    """The estimator at the end of any pipelines, and the prefix that routes an argument of `fit` to it."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def _scores(model: Any, X: Any) -> Array:
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    scores = model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)
    return scores[:, 1] if np.ndim(scores) == 2 else scores


class _Logistic(ClassifierMixin, BaseEstimator):
    """`fit_logistic` on rows that are already checked, with labels that may be soft."""

    def fit(self, X: Matrix, y: Array, sample_weight: Array | None = None) -> "_Logistic":
        self._fit = fit_logistic(clip_outliers(X, sample_weight), y, sample_weight)
        for message in self._fit.warnings:
            warnings.warn(str(message), ConvergenceWarning, stacklevel=2)
        self.coef_, self.intercept_ = self._fit.coef[None, :], np.array([self._fit.intercept])
        return self

    def decision_function(self, X: Matrix) -> Array:
        return self._fit.scores(X)

    def predict(self, X: Matrix) -> Array:
        return (self.decision_function(X) > 0).astype(int)

    def predict_proba(self, X: Matrix) -> Array:
        return expit(np.outer(self.decision_function(X), [-1, 1]))
