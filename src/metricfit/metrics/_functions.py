"""The public functions of labels and scores, and the checks of their arguments."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, listed, quote
from metricfit._types import Array
from metricfit.metrics import _measure
from metricfit.metrics._curve import Curve, check_finite, checked_weight
from metricfit.metrics._intervals import Estimate, estimate
from metricfit.metrics._measure import AUC, Measure, parse_measure

# Below this, loading a compiled kernel would cost more than it saves.
_KERNEL_ROWS = 100_000
_CONVENTIONS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))


def _column(values: ArrayLike, name: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must hold one value per row: {error}") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        hint = " From predict_proba, pass the positive class's column." if name == "scores" else ""
        raise InputError(f"{name} must hold one value per row, but its shape is {array.shape}.{hint}")
    return array


def _numbers(values: ArrayLike, name: str, rows: int) -> Array:
    array = _column(values, name)
    if len(array) != rows:
        raise InputError(f"y has {rows:,} rows but {name} has {len(array):,}. They must match row by row.")
    try:
        if array.dtype.kind == "c":
            raise TypeError("they are complex")
        return np.ascontiguousarray(array, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers: {error}.") from None


def is_blank(label: Any) -> bool:
    """Whether a label is None, NaN or the like."""
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value.
        return True


def _spelling(label: Any) -> str:
    return str(label).strip().lower().removesuffix(".0")


def _positive_of(distinct: list[Any], pos_label: Any, name: str) -> list[Any]:
    """Which of the distinct labels are positive."""
    if any(is_blank(label) for label in distinct):
        raise InputError(f"{name} holds a missing label (NaN or None). Leave those rows out.")
    shown = listed(sorted(distinct, key=str), 10)
    if pos_label is not None:
        if pos_label not in distinct and len(distinct) > 1:
            raise InputError(f"pos_label is {quote(pos_label)}, but the labels are {shown}.")
        return [label for label in distinct if label == pos_label]
    for pair in _CONVENTIONS:
        if {_spelling(label) for label in distinct} <= set(pair):
            return [label for label in distinct if _spelling(label) == pair[1]]
    if len(distinct) == 1:
        raise InputError(f"{name} has only one class, {shown}. Both classes are needed.")
    raise InputError(
        f"{name} has {len(distinct):,} distinct labels ({shown}), and which is positive is never guessed. "
        "Pass pos_label, or use 0 and 1."
    )


def check_labels(y: ArrayLike, pos_label: Any = None, name: str = "y") -> Array:
    """Labels as booleans. Without `pos_label` they must be 0/1, ±1, true/false or yes/no."""
    labels = _column(y, name)
    if not len(labels):
        raise InputError(f"{name} is empty. At least one row of each class is needed.")
    if pos_label is None and labels.dtype.kind == "b":
        return np.ascontiguousarray(labels)
    if pos_label is None and labels.dtype.kind in "iuf":
        positive = labels == 1
        others = len(labels) - np.count_nonzero(positive)
        if others == np.count_nonzero(labels == 0) or others == np.count_nonzero(labels == -1):
            return positive
    distinct = list(set(labels.tolist())) if labels.dtype == object else np.unique(labels).tolist()
    positive = np.zeros(len(labels), bool)
    for label in _positive_of(distinct, pos_label, name):
        positive |= labels == label
    return positive


def check_rows(
    y: ArrayLike, scores: ArrayLike, sample_weight: ArrayLike | None = None, pos_label: Any = None
) -> tuple[Array, Array, Array | None]:
    """Labels, finite scores and weights, as the internal functions take them."""
    labels = check_labels(y, pos_label)
    values = _numbers(scores, "scores", len(labels))
    check_finite(values)
    weight = None if sample_weight is None else _numbers(sample_weight, "sample_weight", len(labels))
    return labels, values, checked_weight(weight, len(labels), all_zero=True)


def check_threshold(threshold: float | None, scores: Array) -> float:
    """The threshold for a measure of decisions: 0 by default, unless that would be a silent mistake."""
    if threshold is None:
        if scores.min() >= 0 and scores.max() <= 1 and ((scores > 0) & (scores < 1)).any():
            raise InputError(
                "These scores look like probabilities, so the default threshold of 0 would flag nearly "
                "every row. Give a threshold, such as 0.5."
            )
        return 0.0
    if not isinstance(threshold, int | float | np.integer | np.floating) or np.isnan(threshold):
        raise InputError(f"threshold must be a number, not {quote(threshold)}.")
    return float(threshold)


def measured(
    measure: Measure,
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    threshold: float | None = None,
) -> float:
    """Check the arguments, and compute any measure by the quickest route."""
    labels, values, weight = check_rows(y, scores, sample_weight, pos_label)
    use_kernel = len(labels) >= _KERNEL_ROWS and weight is None
    if use_kernel and measure.definition.roc_area and labels.any() and not labels.all():
        from metricfit.metrics._kernels import roc_area

        return roc_area(labels, values, measure.value or 1.0)
    cut = check_threshold(threshold, values) if measure.needs_threshold else 0.0
    return _measure.value(measure, Curve.of(labels, values, weight), cut)


def auc(
    y: ArrayLike, scores: ArrayLike, *, sample_weight: ArrayLike | None = None, pos_label: Any = None
) -> float:
    """Area under the ROC curve: the chance that a positive outscores a negative, a tie counting half.

    Parameters
    ----------
    y : array of shape (n_rows,)
        Labels: 0/1, ±1, true/false or yes/no. Any others need `pos_label`.
    scores : array of shape (n_rows,)
        Finite numbers, higher for rows more likely to be positive. Only their order matters.
    sample_weight : array of shape (n_rows,), optional
        A weight of 2 counts as the row twice.
    pos_label : optional
        The positive label. Every other label is then negative.

    Examples
    --------
    >>> auc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    return measured(AUC, y, scores, sample_weight, pos_label)


def partial_auc(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    max_fpr: float = 0.1,
    mcclish: bool = False,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> float:
    """The mean true-positive rate over false-positive rates up to `max_fpr`.

    Chance is `max_fpr / 2`. With `mcclish=True` the result is rescaled so that chance is 1/2, which is
    what scikit-learn's `roc_auc_score(max_fpr=...)` returns. Other parameters are as in `auc`.

    Examples
    --------
    >>> partial_auc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], max_fpr=0.5)
    0.5
    """
    area = measured(Measure("pauc", max_fpr), y, scores, sample_weight, pos_label)
    return _measure.mcclish(area, float(max_fpr)) if mcclish else area


def average_precision(
    y: ArrayLike, scores: ArrayLike, *, sample_weight: ArrayLike | None = None, pos_label: Any = None
) -> float:
    """The mean, over positives, of the precision among the rows that score at least as high.

    Parameters are as in `auc`.

    Examples
    --------
    >>> average_precision([1, 0, 0, 1], [4, 3, 2, 1])
    0.75
    """
    return measured(Measure("ap"), y, scores, sample_weight, pos_label)


def recall_at_fpr(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    max_fpr: float,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> float:
    """The best recall of any threshold whose false-positive rate is at most `max_fpr`.

    Other parameters are as in `auc`.

    Examples
    --------
    >>> recall_at_fpr([1, 0, 0, 1], [4, 3, 2, 1], max_fpr=0.5)
    0.5
    """
    return measured(Measure("recall_fpr", max_fpr), y, scores, sample_weight, pos_label)


def recall_at_precision(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    min_precision: float,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> float:
    """The best recall of any threshold whose precision is at least `min_precision`, or 0 if none is.

    Other parameters are as in `auc`.

    Examples
    --------
    >>> recall_at_precision([1, 0, 1, 0], [4, 3, 2, 1], min_precision=0.6)
    1.0
    """
    return measured(Measure("recall_precision", min_precision), y, scores, sample_weight, pos_label)


def precision_at_k(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    k: float,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> float:
    """The share of positives among the k highest scores, averaged over the orders of tied rows.

    An int `k` is a count of rows, or with weights an amount of weight. A float up to 1 is a share of
    the rows, rounded up. Other parameters are as in `auc`.

    Examples
    --------
    >>> precision_at_k([1, 0, 1, 0], [4, 3, 3, 1], k=2)
    0.75
    """
    return measured(Measure("prec", k), y, scores, sample_weight, pos_label)


def prbep(
    y: ArrayLike, scores: ArrayLike, *, sample_weight: ArrayLike | None = None, pos_label: Any = None
) -> float:
    """The precision-recall break-even point: precision at k, where k is the number of positives.

    Parameters are as in `auc`.

    Examples
    --------
    >>> prbep([1, 0, 0, 1], [4, 3, 2, 1])
    0.5
    """
    return measured(Measure("prbep"), y, scores, sample_weight, pos_label)


def fbeta(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    beta: float = 1.0,
    threshold: float | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> float:
    """(1 + β²) TP / (β² P + TP + FP), where rows that score above `threshold` are flagged.

    The default threshold, 0, suits margins and 0/1 predictions. Probabilities need one to be given.
    Other parameters are as in `auc`.

    Examples
    --------
    >>> fbeta([1, 1, 0, 0], [0.9, 0.7, 0.6, 0.1], threshold=0.5)
    0.8
    """
    return measured(Measure("fbeta", beta), y, scores, sample_weight, pos_label, threshold)


def accuracy(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    threshold: float | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> float:
    """The share of rows on the right side of `threshold`. Parameters are as in `fbeta`.

    Examples
    --------
    >>> accuracy([1, 1, 0, 0], [1, 1, 1, 0])
    0.75
    """
    return measured(Measure("accuracy"), y, scores, sample_weight, pos_label, threshold)


def interval(
    measure: str,
    y: ArrayLike,
    scores: ArrayLike,
    *,
    threshold: float | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    random_state: int = 0,
) -> Estimate:
    """Any measure, spelled as on the command line, with its 95% interval.

    The interval takes each row as one observation, whatever its weight. Other parameters are as in
    `fbeta`.

    Returns
    -------
    Estimate
        With `value`, `low` and `high`.

    Examples
    --------
    >>> result = interval("auc", [0, 0, 1, 1] * 50, [0.1, 0.4, 0.35, 0.8] * 50)
    >>> print(f"{result.value:.2f} ({result.low:.2f} to {result.high:.2f})")
    0.75 (0.67 to 0.81)
    """
    parsed = parse_measure(measure)
    labels, values, weight = check_rows(y, scores, sample_weight, pos_label)
    cut = check_threshold(threshold, values) if parsed.needs_threshold else 0.0
    return estimate(parsed, Curve.of(labels, values, weight), cut, seed=random_state)
