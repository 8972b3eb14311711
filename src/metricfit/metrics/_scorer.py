"""The measures as scikit-learn scorers."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, quote
from metricfit._types import Array
from metricfit.metrics._functions import measured
from metricfit.metrics._measure import Measure, parse_measure


def _nested_estimators(estimator: Any) -> Iterator[Any]:
    """The estimator, then each fitted one inside it that was given the same labels."""
    yield estimator
    if hasattr(estimator, "steps"):
        inside = [estimator.steps[-1][1]]
    elif hasattr(estimator, "calibrated_classifiers_"):
        inside = [estimator.calibrated_classifiers_[0].estimator]
    else:
        inside = [getattr(estimator, name, None) for name in ("best_estimator_", "estimator_", "estimator")]
    for inner in inside:
        if hasattr(inner, "classes_") and np.array_equal(inner.classes_, estimator.classes_):
            yield from _nested_estimators(inner)
            return


def _decisions(estimator: Any, X: Any, classes: list[Any]) -> Array:
    """The predicted labels. With a custom objective, LightGBM's `predict` gives raw scores in their place."""
    predicted = np.asarray(estimator.predict(X))
    custom = any(callable(getattr(layer, "objective_", None)) for layer in _nested_estimators(estimator))
    # A wrapper such as a calibrator has made labels of them already.
    if not custom or predicted.dtype.kind != "f" or set(np.unique(predicted).tolist()) <= set(classes):
        return predicted
    return np.asarray(classes)[predicted.argmax(axis=1) if predicted.ndim == 2 else (predicted > 0) * 1]


class _Scorer:
    """A measure in the form of a scikit-learn scorer, with the private parts that its tuners call."""

    _sign = 1  # TunedThresholdClassifierCV builds a scorer of its own from this, `_kwargs` and `_score_func`.

    def __init__(self, measure: Measure, pos_label: Any) -> None:
        self.measure = measure
        self.pos_label = pos_label
        self._weight_request: bool | str | None = None

    def __repr__(self) -> str:
        label = "" if self.pos_label is None else f", pos_label={self.pos_label!r}"
        return f"scorer({self.measure.key!r}{label})"

    def __call__(self, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        classes = np.asarray(estimator.classes_).tolist()
        positive = self._positive(estimator, classes)
        scores = self._scores(estimator, X, classes, positive)
        return measured(self.measure, np.asarray(y) == positive, scores, sample_weight)

    def _positive(self, estimator: Any, classes: list[Any]) -> Any:
        named = (getattr(owner, "pos_label", None) for owner in (self, *_nested_estimators(estimator)))
        positive = next((label for label in named if label is not None), None)
        if positive is None and hasattr(estimator, "get_params"):  # A wrapper may have numbered the classes.
            inner = (label for name, label in estimator.get_params().items() if name.endswith("__pos_label"))
            positive = next((label for label in inner if label in classes), None)
        if positive is None and len(classes) != 2:
            raise InputError(f"{self!r} needs two classes, or a pos_label. The estimator has {len(classes)}.")
        positive = classes[1] if positive is None else positive
        if positive not in classes:
            raise InputError(f"pos_label is {quote(positive)}, but the estimator's classes are {classes}.")
        return positive

    def _scores(self, estimator: Any, X: Any, classes: list[Any], positive: Any) -> Array:
        """Scores that rise with `positive`. A two-class `decision_function` rises with `classes_[1]`."""
        if self.measure.needs_threshold:
            return _decisions(estimator, X, classes) == positive
        method = "decision_function" if hasattr(estimator, "decision_function") else "predict_proba"
        scores = np.asarray(getattr(estimator, method)(X))
        if scores.ndim == 2:
            return scores[:, classes.index(positive)]
        return scores if positive == classes[1] else -scores

    @property
    def _kwargs(self) -> dict[str, Any]:
        return {} if self.pos_label is None else {"pos_label": self.pos_label}

    def _score_func(
        self, y: ArrayLike, predicted: ArrayLike, *, sample_weight: ArrayLike | None = None, **_: Any
    ) -> float:
        """The measure of predicted labels, which TunedThresholdClassifierCV asks for at each threshold."""
        # It does not pass the estimator, whose `pos_label` decides which class is measured.
        estimator = sys._getframe(1).f_locals.get("estimator")
        classes = np.asarray(getattr(estimator, "classes_", np.unique(y))).tolist()
        positive = self._positive(estimator, classes)
        return measured(
            self.measure, np.asarray(y) == positive, np.asarray(predicted) == positive, sample_weight
        )

    def _accept_sample_weight(self) -> bool:
        """Tell scikit-learn's searches, when they score several measures, that weights are taken."""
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

    _get_metadata_request = get_metadata_routing  # Its name for the threshold tuner of scikit-learn 1.6.


def scorer(measure: str, *, pos_label: Any = None) -> _Scorer:
    """A `scoring=` argument for scikit-learn's searches and cross-validation.

    Parameters
    ----------
    measure : str
        Spelled as on the command line, such as "pauc@0.05". A count, as in "prec@500", is of the rows
        being scored, so under cross-validation a share is usually what you want.
    pos_label : optional
        The positive class. By default it is the estimator's own `pos_label`, also inside a pipeline, a
        search or another wrapper, or else `classes_[1]`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> scorer("pauc@5%")(LogisticRegression().fit(X, y), X, y)
    1.0
    """
    return _Scorer(parse_measure(measure), pos_label)
