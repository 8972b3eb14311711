"""The time and calendar features of a date."""

from datetime import date
from itertools import combinations

import numpy as np

from metricfit._features.rows import FIRST_CODE, MISSING_CODE
from metricfit._types import Array

NUMBER_PARTS = ("time", "day of the month", "hour")
CODE_PARTS = {
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
}
DAY = 86_400
_EPOCH = date(1970, 1, 1).toordinal()
_ALL_PAIRS = 6  # Of more dates than this, each is measured only from one.


def gap_pairs(count: int, anchor: int) -> list[list[int]]:
    """The pairs, among so many dates, whose difference is a feature."""
    pairs = combinations(range(count), 2)
    return (
        [list(pair) for pair in pairs]
        if count <= _ALL_PAIRS
        else [[anchor, j] for j in range(count) if j != anchor]
    )


def parts_of(seconds: float) -> tuple[list[float], list[int]]:
    """`date_features`, of one time in the years 1 to 9999."""
    if seconds != seconds:
        return [seconds] * len(NUMBER_PARTS), [MISSING_CODE] * len(CODE_PARTS)
    days, clock = divmod(int(seconds), DAY)
    day = date.fromordinal(days + _EPOCH)
    return [seconds, day.day, clock / 3600], [day.month - 1 + FIRST_CODE, day.weekday() + FIRST_CODE]


def date_features(seconds: Array) -> tuple[Array, Array]:
    """Numbers and codes for (n, k) seconds since 1970, with each date's parts side by side."""
    known = ~np.isnan(seconds)
    whole = np.where(known, seconds, 0).clip(-1e15, 1e15).astype(np.int64)
    days = (whole // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    numbers = np.stack([seconds, (days - months).astype(float) + 1, whole % DAY / 3600], axis=2)
    # 1 January 1970 was a Thursday.
    codes = np.stack([months.astype(np.int64) % 12, (days.astype(np.int64) + 3) % 7], axis=2) + FIRST_CODE
    numbers[~known], codes[~known] = np.nan, MISSING_CODE
    rows, count = seconds.shape
    return numbers.reshape(rows, count * len(NUMBER_PARTS)), codes.reshape(rows, count * len(CODE_PARTS))
