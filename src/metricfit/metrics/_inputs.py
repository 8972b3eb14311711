"""Checking the labels, scores and weights that users pass to the public functions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, listed, quote
from metricfit._types import Array
from metricfit.metrics._weights import check_weights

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


def check_finite(scores: Array) -> None:
    """Refuse scores that cannot be ranked."""
    finite = np.isfinite(scores)
    if not finite.all():
        first = int(finite.argmin())
        what = "NaN" if np.isnan(scores[first]) else "infinite"
        raise InputError(
            f"The score at position {first:,} is {what}, and {np.count_nonzero(~finite):,} of "
            f"{len(scores):,} scores are not finite. Give every row a finite score, or leave those rows out."
        )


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
    if sample_weight is None:
        return labels, values, None
    return labels, values, check_weights(_numbers(sample_weight, "sample_weight", len(labels)))
