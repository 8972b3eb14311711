"""Dates that come as numbers: Unix times, a spreadsheet's days, or digits such as 20240131."""

from collections.abc import Collection

import numpy as np

from metricfit._io import arrow
from metricfit._io.cells import numbers
from metricfit._io.cells.date_text import DAY, read
from metricfit._io.plan import DATE_UNITS
from metricfit._types import Array

PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
SERIALS = 10_000, 80_000  # The numbers that are taken for a spreadsheet's days.
EARLIEST, LATE = -5.4e9, 1e10  # In seconds: the years 1800 and 2286.
SERIAL_EPOCH = 25_569  # 1970, in a spreadsheet's days since the end of 1899.
EARLY = 1e8  # March 1973.


def given_numbers(column: arrow.Column, declared: Collection[str]) -> Array:
    """The cells of a column of dates that are numbers, where they are typed or all the cells are."""
    if arrow.is_date(column):
        return np.empty(0)
    values = numbers.plain_values(column)
    values = arrow.typed_numbers(column) if values is None else values
    return np.empty(0) if values is None else values[~numbers.is_declared(values, declared)]


def counted_in(values: Array) -> str | None:
    """What the numbers of a column of dates count, by the size of the larger ones. 20240131 is "digits"."""
    sizes = np.sort(np.abs(values[np.isfinite(values) & (values != 0)]))
    if not len(sizes):
        return None
    size = sizes[len(sizes) * 9 // 10]
    if 19_000_101 <= sizes[len(sizes) // 2] <= size < 21_000_000:
        return "digits"
    return "days" if size < 3e6 else next((u for u, n in PER_SECOND.items() if size < 2e10 * n), "ns")


def from_numbers(values: Array, unit: str | None = None) -> Array:
    """Dates that a spreadsheet or a database turned into numbers; NaN for any other number.

    Without a unit, or where it gives no year from 1800 to 2286, the number's size tells what it counts.
    """
    seconds = np.full(len(values), np.nan)
    serial = (values >= SERIALS[0]) & (values < SERIALS[1])
    seconds[serial] = np.round((values[serial] - SERIAL_EPOCH) * DAY)
    for each in PER_SECOND.values():
        epoch = (values >= EARLY * each) & (values < LATE * each)
        seconds[epoch] = values[epoch] / each
    compact = (values >= 19_000_101) & (values < 21_000_000)
    days, codes = np.unique(values[compact], return_inverse=True)
    readings = (read(f"{day:.12g}") for day in days)
    seconds[compact] = np.array([reading and reading.ymd for reading in readings], float)[codes]
    if unit is None:
        return seconds
    with np.errstate(over="ignore"):
        told = np.round((values - SERIAL_EPOCH) * DAY) if unit == "days" else values / PER_SECOND[unit]
    return np.where((told > EARLIEST) & (told < LATE), told, seconds)


def unit_of(values: Array) -> str | None:
    """What a column's numbers count, if their sizes alone would misread some of them."""
    unit, values = counted_in(values), values[np.abs(values) > 1]
    alone = from_numbers(values)
    if unit not in DATE_UNITS or np.isnan(alone).all():
        return None
    return None if np.array_equal(alone, from_numbers(values, unit), equal_nan=True) else unit
