"""Checks for arrays and numbers that come from a file. Kernels check no bounds, so these must."""

import math
from typing import Any

import numpy as np

from metricfit._types import Array


def saved_array(value: Any, dtype: type, *shape: int | None, largest: float | None = None) -> Array:
    """Return `value` if it has this type and shape (None for any length), and no NaN or overlarge cell."""
    if not isinstance(value, np.ndarray) or value.dtype != dtype or value.ndim != len(shape):
        raise ValueError("an array has the wrong type")
    if any(want not in (None, have) for want, have in zip(shape, value.shape)):
        raise ValueError("an array has the wrong length")
    if value.dtype.kind == "f" and not (np.abs(value) <= (largest or np.finfo(value.dtype).max)).all():
        raise ValueError("an array holds a value that is not finite, or too large")
    return np.ascontiguousarray(value)


def saved_number(value: Any, low: float = -1e100, high: float = 1e100) -> float:
    """Return `value` if it is a finite number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise ValueError("a number is missing or out of range")
    return float(value)


def saved_count(value: Any, low: int = 0, high: float = math.inf) -> int:
    """Return `value` if it is a whole number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise ValueError("a count is missing or out of range")
    return value
