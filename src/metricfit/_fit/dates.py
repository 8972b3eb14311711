"""Which parts of the dates will still work next month.

An absolute time only grows, so a model that leans on it treats every later row as it did the last days of
training. So it is left out, unless successive windows of time are each predicted better with it.
"""

import math
from dataclasses import dataclass
from functools import cache, reduce
from operator import or_

import numpy as np

from metricfit._errors import listed
from metricfit._features.columns import DAY
from metricfit._features.encoding import Encoding
from metricfit._features.rows import ColumnMask
from metricfit._findings import Finding
from metricfit._fit.probe import Draw, Probe
from metricfit._fit.splits import FEWEST_WINDOWS, windows
from metricfit._fit.survey import Timeline, rank_correlation
from metricfit._io.schema import Schema
from metricfit._types import Array

_CONVINCING = 2.0  # Standard errors.
_MOVING, _COUNTING = 0.5, 0.95  # Correlation with the timeline: of a date, and of a number that counts it.
_MOST_NUMBERS = 500  # Past this many, none is examined for counting time.


@dataclass(frozen=True)
class _OnTrial:
    words: str
    columns: list[str]
    parts: ColumnMask
    outgrown: bool = True  # Whether later rows have values that training did not.


def settle_dates(
    encoding: Encoding, probe: Probe, line: Timeline, delay: float
) -> tuple[ColumnMask, list[Finding]]:
    """The encoded columns to hold constant, and a note on what was decided."""
    trials = _on_trial(encoding, probe.rows.rows.numbers, line)
    splits = windows(probe.rows, line.times, FEWEST_WINDOWS, delay=delay) if trials else []
    draws = [draw for split in splits if (draw := probe.draw(split))]

    @cache
    def losses(window: int, kept: int | None) -> Array:
        others = [trial.parts for at, trial in enumerate(trials) if at != kept]
        scores = draws[window].scores(reduce(or_, others, ColumnMask()))
        return np.logaddexp(0.0, np.where(draws[window].test.y, -scores, scores))

    muted, findings = ColumnMask(), []
    for at, trial in enumerate(trials):
        leads = []
        for window, draw in enumerate(draws):
            leads.append(_lead(draw, losses(window, None) - losses(window, at)))
            if trial.outgrown and leads[-1] <= 0:
                break
        kept = sum(leads) >= 0
        if trial.outgrown:
            kept = bool(leads) and min(leads) > 0 and sum(leads) > _CONVINCING * math.sqrt(len(leads))
        muted |= ColumnMask() if kept else trial.parts
        outcome = "Kept, since a backtest favours it" if kept else "Left out, since no backtest favours it"
        message = f"{outcome}: the {trial.words} of {listed(trial.columns)}."
        findings += [Finding.info("date-parts", message, trial.columns)] * (trial.outgrown or not kept)
    return muted, findings


def _lead(draw: Draw, gains: Array) -> float:
    """The mean gain, in standard errors."""
    weight = np.ones(len(gains)) if draw.test.weight is None else draw.test.weight
    error = float(np.linalg.norm(weight * (gains - np.average(gains, weights=weight))))
    return float(weight @ gains) / error if error else 0.0


def _on_trial(encoding: Encoding, numbers: Array, line: Timeline) -> list[_OnTrial]:
    schema = encoding.schema
    times = {name: encoding.date_part(name, "time") for name in schema.dates}
    moving = {
        name: at for name, at in times.items() if rank_correlation(numbers[:, at], line.times) > _MOVING
    }
    still = {name: at for name, at in times.items() if name not in moving}
    seconds = {name: encoding.original(at, numbers[:, at]) for name, at in moving.items()}
    once = [name for name, values in seconds.items() if _seen_once(values)]
    brief = [name for name, values in seconds.items() if np.nanmax(values) - np.nanmin(values) < 56 * DAY]
    moving |= {schema.numbers[at]: at for at in counting_time(schema, numbers, line)}
    calendar = ColumnMask(
        tuple(encoding.date_part(name, "day of the month") for name in brief),
        tuple(encoding.date_part(name, "month") for name in once),
    )
    trials = [
        _OnTrial("absolute time", list(moving), ColumnMask(tuple(moving.values()))),
        _OnTrial("month" + " and its day" * bool(brief), list(dict.fromkeys(once + brief)), calendar),
        _OnTrial("absolute time", list(still), ColumnMask(tuple(still.values())), outgrown=False),
    ]
    return [trial for trial in trials if trial.parts]


def counting_time(schema: Schema, numbers: Array, line: Timeline) -> list[int]:
    """The plain numbers that rise with the time. The column of --amount is never taken for one."""
    if not line.certain or len(schema.numbers) > _MOST_NUMBERS:
        return []
    plain = (at for at, name in enumerate(schema.numbers) if name != schema.roles.amount)
    return [at for at in plain if rank_correlation(numbers[:, at], line.times) > _COUNTING]


def _seen_once(seconds: Array) -> bool:
    """Whether most of the months were seen in only one year."""
    months = np.unique(
        seconds[~np.isnan(seconds)].clip(-1e15, 1e15).astype("datetime64[s]").astype("datetime64[M]")
    )
    years = np.bincount(months.astype(np.int64) % 12)
    return bool(np.count_nonzero(years == 1) > np.count_nonzero(years > 1))
