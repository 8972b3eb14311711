"""Objectives and evaluation measures for LightGBM and XGBoost, native or through scikit-learn."""

import inspect
import json
import math
import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricfit._errors import InputError, check_choice, checked_number
from metricfit._objectives.boosting import RANKING_LOSSES, RIDGE, derivatives
from metricfit._objectives.pairwise import loss_name
from metricfit._types import Array
from metricfit.metrics._functions import check_rows, check_threshold, measured
from metricfit.metrics._measure import Measure, parse_measure

__all__ = ["eval_metric", "objective"]

# LightGBM's names for a custom objective, then for its rankers.
_LIGHTGBM_RAW = ("none", "null", "custom", "na", "lambdarank", "rank_xendcg", "xendcg", "xe_ndcg")


def _default_threshold(y: Any, scores: Any) -> float:
    """The score that parts the classes: 0 for raw scores, 0.5 for probabilities, or between two labels.

    A booster hands a measure raw scores or probabilities, by its objective, and does not say which. The
    values cannot say either: the raw scores of early rounds often lie between 0 and 1. Neither library
    passes the booster itself, so it is found on the call stack.
    """
    objective = _objective_behind(scores)
    if objective is None:
        return _guess_threshold(np.asarray(scores))
    if objective.startswith(("raw", "binary:logitraw", "rank:", *_LIGHTGBM_RAW)):
        return 0.0
    if objective in ("cross_entropy_lambda", "xentlambda"):  # It predicts −ln(1 − probability).
        return math.log(2)
    return 0.5 if objective == "binary" or np.min(y) >= 0 else 0.0


def _objective_behind(scores: Any) -> str | None:
    """The name of the objective whose predictions these are, "raw" for margins, or None if unknown."""
    frame, wrapped = inspect.currentframe(), False
    while frame := frame and frame.f_back:
        library = str(frame.f_globals.get("__name__")).partition(".")[0]
        if library not in ("lightgbm", "xgboost"):
            # The user's own function, between the booster and us, may have transformed the scores.
            wrapped |= library != "metricfit"
        elif isinstance(booster := frame.f_locals.get("self"), sys.modules[library].Booster):
            if library == "lightgbm":
                return _lightgbm_objective(booster, scores, wrapped)
            return _xgboost_objective(booster, frame.f_locals, scores, wrapped)
    return None


def _lightgbm_objective(booster: Any, scores: Any, wrapped: bool) -> str | None:
    buffers = getattr(booster, "_Booster__inner_predict_buffer", ())
    if wrapped and not any(scores is buffer for buffer in buffers):
        return None
    return str(booster.params.get("objective") or "regression").lower()


def _xgboost_objective(booster: Any, arguments: dict[str, Any], scores: Any, wrapped: bool) -> str | None:
    """The objective behind scores from `Booster.eval_set`, which was called with `arguments`."""
    if (margin := arguments.get("output_margin")) is None:
        return None
    predictions = (booster.predict(data, output_margin=margin) for data, _ in arguments.get("evals", ()))
    if wrapped and not any(np.array_equal(scores, predicted) for predicted in predictions):
        return None
    return "raw" if margin else json.loads(booster.save_config())["learner"]["objective"]["name"]


def _guess_threshold(scores: Any) -> float:
    if scores.min() < 0 or scores.max() > 1:  # These cannot be probabilities.
        return 0.0
    if ((scores > 0) & (scores <= 0.5)).any():
        warnings.warn(
            "These scores did not come straight from a booster, so eval_metric cannot tell their scale, and "
            "takes them for probabilities. Give it threshold=0.5 for probabilities, or threshold=0 for raw "
            "scores.",
            UserWarning,
            stacklevel=4,
        )
    return 0.5


def _rows(first: Any, second: Any, weight: Any) -> tuple[Any, Any, Any]:
    """Labels, scores and weights, from a native (scores, data) or from scikit-learn's (labels, scores)."""
    if not hasattr(second, "get_label"):
        return first, second, weight
    weight = second.get_weight()  # Without weights LightGBM gives None, and XGBoost an empty array.
    return second.get_label(), first, weight if weight is not None and len(weight) else None


@dataclass(frozen=True, repr=False)
class _Objective:
    measure: Measure
    loss: str
    ridge: float

    # LightGBM passes weights to a callable of three parameters, and XGBoost to one named sample_weight.
    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> tuple[Array, Array]:
        y, scores, given = check_rows(*_rows(first, second, sample_weight))
        weight = np.ones(len(y)) if given is None else given
        if not (weight[y].any() and weight[~y].any()):
            raise InputError(f"Training for {self.measure} needs rows of both classes, with weights above 0.")
        return derivatives(self.measure, scores, y, weight, loss=self.loss, ridge=self.ridge)

    def __repr__(self) -> str:
        return f"objective({self.measure.key!r}, loss={self.loss!r}, ridge={self.ridge!r})"


@dataclass(frozen=True, repr=False)
class _EvalMetric:
    measure: Measure
    threshold: float | None

    @property
    def __name__(self) -> str:
        """The name in XGBoost, which stops early at a minimum unless it begins with "auc" or "pre"."""
        key = self.measure.key
        return key if key.startswith(("auc", "pre")) else f"prefer_high_{key}"

    # To a callable of four parameters, LightGBM's estimators pass weights and groups by position.
    def __call__(self, first: Any, second: Any, *weight_and_group: Any, sample_weight: Any = None) -> Any:
        y, scores, weight = _rows(first, second, weight_and_group[0] if weight_and_group else sample_weight)
        threshold = self.threshold
        if threshold is None and self.measure.needs_threshold:
            threshold = _default_threshold(y, scores)
        value = measured(self.measure, y, scores, weight, threshold=threshold)
        if weight_and_group or hasattr(second, "get_field"):  # LightGBM's estimators, or its Dataset.
            return self.measure.key, value, True
        return (self.__name__, value) if hasattr(second, "get_label") else value

    def __repr__(self) -> str:
        return f"eval_metric({self.measure.key!r}, threshold={self.threshold!r})"


def objective(measure: str, *, loss: str = "logistic", ridge: float = RIDGE) -> _Objective:
    """A training objective for LightGBM or XGBoost, in their native or scikit-learn interfaces.

    Measures of a ranking get a loss on pairs of a positive and a negative, with more weight on the
    negatives that the measure depends on. Their scores rank rows, and are no log odds. F-beta and
    accuracy get log loss with class costs, for the rule `raw score > 0`. Row weights are used.

    Parameters
    ----------
    measure : str
        Such as "auc", "pauc@0.1", "prec@2%" or "f1".
    loss : {"logistic", "exponential", "focused"}
        The loss of a pair. Or "focused", which `metricfit.fit` uses: log loss with more weight on the rows
        at the top of the list. It suits large trees, and takes no ridge.
    ridge : float
        A penalty on the variance of a ranking's scores, which keeps trees from isolating rare
        positives. It fades as the classes become balanced.

    Returns
    -------
    callable
        Gives the gradient and the diagonal of the Hessian. It can be pickled.

    Examples
    --------
    >>> import numpy as np
    >>> from lightgbm import LGBMClassifier
    >>> X = np.arange(200.0)[:, None]
    >>> model = LGBMClassifier(objective=objective("pauc@0.1"), n_jobs=1, verbosity=-1)
    >>> model = model.fit(X, X[:, 0] > 150)
    >>> int(model.booster_.predict([[10.0], [190.0]]).argmax())
    1
    """
    if (parsed := parse_measure(measure)).definition.by_amount:
        raise InputError(f"A booster gives its objective no amounts. For {parsed}, use fit with --amount.")
    valid = ["logistic"] if parsed.needs_threshold else RANKING_LOSSES
    loss = check_choice("loss", loss_name(loss) or loss, valid)
    return _Objective(parsed, loss, checked_number("ridge", ridge, zero=True))


def eval_metric(measure: str, *, threshold: float | None = None) -> _EvalMetric:
    """An evaluation measure for LightGBM or XGBoost, in their native or scikit-learn interfaces.

    Higher is better, and early stopping knows it. XGBoost reads that from the name, so there a measure
    other than "auc" and "prec@k" is called, for example, "prefer_high_pauc@0.1". Row weights are used.

    Parameters
    ----------
    measure : str
        Such as "auc", "pauc@0.1", "prec@2%" or "f1".
    threshold : float, optional
        For F-beta and accuracy. The default follows the objective of the booster that calls: 0 for raw
        scores, as a custom objective gives, and 0.5 for probabilities. Give one if you call the measure
        on scores of your own.

    Returns
    -------
    callable
        Gives the measure in the form that its caller expects. It can be pickled.

    Examples
    --------
    >>> eval_metric("auc")([1, 0, 1, 0], [0.9, 0.8, 0.7, 0.1])
    0.75
    """
    checked = None if threshold is None else check_threshold(threshold, np.zeros(1))
    return _EvalMetric(parse_measure(measure), checked)
