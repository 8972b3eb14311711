"""The measures as scikit-learn scorers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, quote
from metricfit._types import Array
from metricfit.metrics._functions import measured
from metricfit.metrics._measure import Measure, parse_measure


def _own_positive(estimator: Any) -> Any:
    """The `pos_label` of the estimator, or of the one at the end of a pipeline or a search."""
    while getattr(estimator, "pos_label", None) is None:
        if hasattr(estimator, "steps"):
            estimator = estimator.steps[-1][1]
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            return None
    return estimator.pos_label


class _Scorer:
    def __init__(self, measure: Measure, pos_label: Any) -> None:
        self.measure = measure
        self.pos_label = pos_label
        self._weight_request: bool | str | None = None

    def __repr__(self) -> str:
        label = "" if self.pos_label is None else f", pos_label={self.pos_label!r}"
        return f"scorer({self.measure.key!r}{label})"

    def __call__(self, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        classes = np.asarray(estimator.classes_).tolist()
        own = _own_positive(estimator)
        positive = next((label for label in (self.pos_label, own) if label is not None), None)
        if positive is None and len(classes) != 2:
            raise InputError(f"{self!r} needs two classes, or a pos_label. The estimator has {len(classes)}.")
        positive = classes[1] if positive is None else positive
        if positive not in classes:
            raise InputError(f"pos_label is {quote(positive)}, but the estimator's classes are {classes}.")
        scores = self._scores(estimator, X, classes, positive)
        return measured(self.measure, np.asarray(y) == positive, scores, sample_weight)

    def _scores(self, estimator: Any, X: Any, classes: list[Any], positive: Any) -> Array:
        """Scores that rise with `positive`. A two-class `decision_function` rises with `classes_[1]`."""
        if self.measure.needs_threshold:
            return np.asarray(estimator.predict(X)) == positive
        if not hasattr(estimator, "decision_function"):
            return np.asarray(estimator.predict_proba(X))[:, classes.index(positive)]
        margins = np.asarray(estimator.decision_function(X))
        if margins.ndim == 2:
            return margins[:, classes.index(positive)]
        return margins if positive == classes[1] else -margins

    def _accept_sample_weight(self) -> bool:
        """Asked by scikit-learn's searches when they score several measures."""
        return True

    def set_score_request(self, *, sample_weight: bool | str | None) -> "_Scorer":
        """Under scikit-learn's metadata routing, say whether to receive weights."""
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request


def scorer(measure: str, *, pos_label: Any = None) -> _Scorer:
    """A `scoring=` argument for scikit-learn's searches and cross-validation.

    Parameters
    ----------
    measure : str
        Spelled as on the command line, such as "pauc@0.05". A count, as in "prec@500", is of the rows
        being scored, so under cross-validation a share is usually what you want.
    pos_label : optional
        The positive class. By default it is the estimator's own `pos_label`, or else `classes_[1]`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> scorer("pauc@5%")(LogisticRegression().fit(X, y), X, y)
    1.0
    """
    return _Scorer(parse_measure(measure), pos_label)
