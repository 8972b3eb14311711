"""Small array operations that several solvers share."""

import numpy as np

from metricfit._types import Array


def read_only(array: Array) -> Array:
    """A view that cannot be written, so that one compiled signature serves writable and read-only rows."""
    view = array.view()
    view.flags.writeable = False
    return view


def class_counts(y: Array, weight: Array | None) -> Array:
    """The numbers of negative and of positive rows that have weight."""
    rows = len(y) if weight is None else np.count_nonzero(weight)
    positives = np.count_nonzero(y if weight is None else y & (weight > 0))
    return np.array([rows - positives, positives])


def class_rows(
    y: Array, weight: Array | None = None, *, rng: np.random.Generator | None = None
) -> list[Array]:
    """The positions of the negative and of the positive rows that have weight, shuffled by any `rng`."""
    classes = [np.flatnonzero(member if weight is None else member & (weight > 0)) for member in (~y, y)]
    return classes if rng is None else [rng.permutation(rows) for rows in classes]
