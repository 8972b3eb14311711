"""The column along which the rows came, where --time does not name one."""

import re
from dataclasses import dataclass

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.columns import DAY
from metricfit._features.encoding import Encoding
from metricfit._io.rules import BIRTH_NAME, RECENT_SECONDS
from metricfit._sampling import evenly
from metricfit._types import Array

_YEARS = 1950, 2100
_LIFETIME = 25 * 365 * DAY  # Dates spread over longer describe the rows, and do not order them.
_FILLED, _IN_STEP = 0.95, 0.9


@dataclass(frozen=True)
class Timeline:
    name: str
    times: Array  # Of the sample's rows. NaN is unknown.
    dated: bool
    certain: bool  # Whether it is surely a time. A year in shuffled rows may be that of a car.
    in_order: bool = False  # Whether it was found by the rows being sorted by it.


def find_timeline(encoding: Encoding, rows: LabelledRows) -> Timeline | None:
    """A date, year or Unix time by which the rows are sorted; or else the date of the shortest span."""
    schema, position = encoding.schema, np.arange(len(rows))
    if schema.roles.time is not None:
        assert rows.time is not None
        return Timeline(schema.roles.time, rows.time, schema.roles.time in schema.plan.dates, True)
    places = {name: encoding.date_part(name, "time") for name in schema.dates}
    places |= {name: at for at, name in enumerate(schema.numbers) if _may_be_time(encoding.centre[at])}
    found = []
    for name, at in places.items():
        times, dated = encoding.original(at, rows.rows.numbers[:, at]), name in schema.dates
        known = times[~np.isnan(times)]
        if len(known) < _FILLED * len(times) or not np.ptp(known):
            continue
        if not dated and not (
            _may_be_time(known.min()) and _may_be_time(known.max()) and (known == known.round()).all()
        ):
            continue
        span = float(np.ptp(np.quantile(known, [0.01, 0.99])))
        in_order = abs(rank_correlation(times, position)) > _IN_STEP
        if BIRTH_NAME.search(name) or not (in_order or (span < _LIFETIME if dated else _is_year(name))):
            continue
        found.append(
            ((not in_order, not dated, span), Timeline(name, times, dated, dated or in_order, in_order))
        )
    return min(found, key=lambda entry: entry[0])[1] if found else None


def _may_be_time(value: float) -> bool:
    return any(low <= value <= high for low, high in (_YEARS, RECENT_SECONDS))


def _is_year(name: str) -> bool:
    return bool(re.fullmatch(r"(?i)\W*(?:year|yr)\W*", name))


def rank_correlation(first: Array, second: Array) -> float:
    """The correlation of their ranks, over the most that their ties would allow."""
    some = evenly(first, 2000)
    known = ~np.isnan(first[some]) & ~np.isnan(second[some])
    ranks = [_centred_ranks(values[some][known]) for values in (first, second)]
    most = float(np.sort(ranks[0]) @ np.sort(ranks[1]))
    # A column that is one value nearly throughout could agree by chance.
    varied = all(20 * np.count_nonzero(own != np.median(own)) > len(own) for own in ranks if len(own))
    return float(ranks[0] @ ranks[1]) / most if most > 0 and varied else 0.0


def _centred_ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right") - len(values)) / 2
