"""The survey: how the rows are related, which decides how they can be held out.

It looks for copies of rows, for columns that name people or things, and for an order in time. It returns
only facts: `plan_splits` acts on them, and `run_checks` reports them. A new check of the table itself belongs
here; one of the trained model belongs in `checks.py`.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.columns import DAY
from metricfit._features.encoding import Encoding
from metricfit._features.rows import FIRST_CODE, Rows, fingerprints
from metricfit._fit.codes import Codes, examine_codes
from metricfit._fit.config import FitConfig
from metricfit._fit.read import Sample
from metricfit._io.rules import BIRTH_NAME, RECENT_SECONDS
from metricfit._io.schema import HASH_WIDTH
from metricfit._options import Delay
from metricfit._sampling import Reach, Split, evenly, mixed
from metricfit._types import Array

MANY_COPIES = 0.1  # As a share of the rarer class.
_FEWEST_COPIED, _SAME_LABEL = 30, 0.9
_MOST_ROWS_FOR_COPIES, _SHIFTED_ROWS = 1_000_000, 1024

_ENTITY_NAME = re.compile(
    r"(?i:(?<![a-z])(?:id|uid|uuid|key|nr|nbr|no|num|number)\W*$|^id[\W_]|customer|client|user|patient|member"
    r"|account|person|subject|borrower|employee|student|household|merchant|terminal|device)|[a-z](?:Id|ID)$"
)
# Equal prices can tell of one product, but nobody wants the history of a price.
_AMOUNT_NAME = re.compile(r"(?i)(?:price|cost|amount|balance|income|salary)s?$")
# The fewest values of an entity, and the largest share of the rows that one may have. A city has more.
_NAMED, _UNNAMED = (20, 0.5), (100, 0.05)
_SCREENED_ROWS, _MOST_COLUMNS = 50_000, 200
_GLANCED_ROWS = 500  # Enough to pass over a column of yes and no.
_REPEATING = 0.9  # A column repeats if it has fewer values than this share of its rows.
_CLUSTERED = 3.0  # Standard errors.

FEWEST_WINDOWS = 3
_YEARS = 1950, 2100
_LIFETIME = 25 * 365 * DAY  # Dates spread over longer describe the rows, and do not order them.
_FILLED = 0.95  # The share of the rows that must have a time.
_SORTED, _COUNTING = 0.9, 0.95  # Rank correlations: of a time with the rows, and of a number with the time.
_MOST_NUMBERS = 500  # Past this many, none is examined for counting time.


@dataclass(frozen=True)
class Timeline:
    """The column along which the rows came."""

    name: str
    times: Array  # Of the sample's rows. NaN is unknown.
    dated: bool
    in_order: bool  # Whether it was found by the rows being sorted by it.
    delay: float  # How long after its time a row's label is known.
    counters: list[int]  # The plain numbers that rise with the time.


class Copies(NamedTuple):
    """Rows that have equals, more often than chance explains, and nearly always with the same label."""

    rows: Array  # The positions of the rows that were examined.
    original: Array  # For each, a number that its equals share.
    label: bool  # The rarer one.


class Entities(NamedTuple):
    """The columns that may name a person or a thing, the likeliest first."""

    repeating: list[str]
    predictive: list[str]  # Those whose rows share their labels. Only they can flatter the figures.


class Fading(NamedTuple):
    """Codes whose meaning changes with time, in a table that is sorted by it but has no --time."""

    times: Array  # Of every row of the sample.
    codes: Codes


@dataclass(frozen=True)
class Structure:
    """What the survey found."""

    copies: Copies | None
    entities: Entities
    timeline: Timeline | None
    fading: Fading | None


def survey(sample: Sample, config: FitConfig) -> Structure:
    """Look at the table as it came, before any column is dropped or any row is held out."""
    timeline = find_timeline(sample.encoding, sample.rows, config.delay)
    entities = _find_entities(sample.encoding, sample.rows[:_SCREENED_ROWS])
    if sample.validation:  # The user has chosen the rows to hold out.
        return Structure(None, entities, timeline, None)
    fading = _find_fading(sample, timeline, config) if timeline else None
    return Structure(_find_copies(sample.rows), entities, timeline, fading)


def _find_copies(data: LabelledRows) -> Copies | None:
    """Find out whether a model could learn the rarer class's labels by remembering equal rows.

    A table of few columns has equal rows by chance, and they flatter nothing: new rows have such equals too.
    """
    at, original, copied = _equal_rows(data.rows)
    label = bool(2 * data.y.sum() <= len(data))
    rare = data.y[at] == label
    sets = original[rare & copied]
    if len(sets) < MANY_COPIES * rare.sum() or len(np.unique(sets)) < _FEWEST_COPIED:
        return None
    agreeing = (np.bincount(original, rare)[sets] - 1) / (np.bincount(original)[sets] - 1)
    if agreeing.mean() < _SAME_LABEL:
        return None
    numbers, codes = _shuffled_apart(data.rows.numbers, data.rows.codes)
    if numbers.shape[1] + codes.shape[1] > 0:
        by_chance = _equal_rows(replace(data.rows, numbers=numbers, codes=codes))[2].mean()
        if by_chance > copied[rare].mean() / 2:
            return None
    return Copies(at, original, label)


def _equal_rows(rows: Rows) -> tuple[Array, Array, Array]:
    """Some rows with all their equals, a number that equals share, and whether each has any."""
    prints = fingerprints(rows)
    at = np.flatnonzero(mixed(prints, 0) % np.uint64(-(-len(rows) // _MOST_ROWS_FOR_COPIES)) == 0)
    _, original, sizes = np.unique(prints[at], return_inverse=True, return_counts=True)
    return at, original, sizes[original] > 1


def _shuffled_apart(*blocks: Array) -> Iterator[Array]:
    """The same columns, each in another order. Shifting each against one shuffle costs less than many do."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(blocks[0]))
    for block in blocks:
        shuffled, shifts = block.take(order, axis=0), rng.integers(len(order), size=block.shape[1])
        out = np.empty_like(shuffled)
        for start in range(0, len(order), _SHIFTED_ROWS):
            rows = np.arange(start, min(start + _SHIFTED_ROWS, len(order)))[:, None] + shifts
            cells = rows * block.shape[1] + np.arange(block.shape[1])
            out[start : start + _SHIFTED_ROWS] = shuffled.take(cells, mode="wrap")
        yield out


def _find_entities(encoding: Encoding, rows: LabelledRows) -> Entities:
    suspects, repeating = [], []
    for name, values, is_number in entity_columns(encoding, rows.rows):
        if len(np.unique(values[:: 1 + len(values) // _GLANCED_ROWS])) <= 2:
            continue
        known, named = ~np.isnan(values), bool(_ENTITY_NAME.search(name))
        _, member, sizes = np.unique(values[known], return_inverse=True, return_counts=True)
        fewest, largest = _NAMED if named else _UNNAMED
        if len(sizes) < fewest or sizes.max() > largest * known.sum() or 2 * known.sum() < len(rows):
            continue
        if (z := _clustering(rows.y[known], member, sizes, is_number and not named)) > _CLUSTERED:
            suspects.append((not named, -z, name))
        if named and len(sizes) < _REPEATING * known.sum():
            repeating.append(name)
    predictive = [name for *_, name in sorted(suspects)]
    repeating = [name for name in dict.fromkeys(predictive + repeating) if not _AMOUNT_NAME.search(name)]
    return Entities(repeating, predictive)


def entity_columns(
    encoding: Encoding, rows: Rows, only: str | None = None
) -> Iterator[tuple[str, Array, bool]]:
    """Each column that could name something: its cells as numbers, and whether they were numbers."""
    schema = encoding.schema
    for at, name in enumerate(encoding.names("numbers")[:_MOST_COLUMNS]):
        if only in (None, name):
            first = encoding.original(at, rows.numbers[:200, at])
            if not (np.abs(first - first.round()) > 1e-3).any():
                yield name, rows.numbers[:, at], True
    for at, name in enumerate(encoding.categories):
        if only in (None, name):
            yield name, np.where(rows.codes[:, at] >= FIRST_CODE, rows.codes[:, at], np.nan), False
    for at, name in enumerate(schema.texts):
        if only in (None, name) and name in schema.wide and rows.sparse is not None:
            block, values = rows.sparse.tocoo(), np.full(len(rows), np.nan)
            inside = block.col // HASH_WIDTH == at
            values[block.row[inside]] = block.col[inside]
            yield name, values, False


def _clustering(y: Array, member: Array, sizes: Array, is_quantity: bool) -> float:
    """By how many standard errors rows of one value agree in their label.

    For a quantity, that is beyond the agreement of neighbouring values.
    """
    away = y - y.mean()
    sums, squares = np.bincount(member, away), np.bincount(member, away**2)
    pairs = float(sizes @ (sizes - 1.0)) / 2
    if not pairs or not y.var():
        return 0.0
    within, error = float((sums**2 - squares).sum()) / 2 / pairs, 1 / pairs
    if is_quantity:
        beside = float(sizes[1:] @ sizes[:-1].astype(float))
        within -= float(sums[1:] @ sums[:-1]) / beside
        error += 1 / beside
    return within / float(y.var()) / math.sqrt(error)


def _find_fading(sample: Sample, timeline: Timeline, config: FitConfig) -> Fading | None:
    """Look for codes that fade, if the table is sorted by time and allows a backtest."""
    rows, known = sample.rows, np.flatnonzero(~np.isnan(timeline.times))
    if not (timeline.in_order and sample.value_counts and sample.drawn.complete) or rows.group is not None:
        return None
    times = np.interp(np.arange(len(rows)), known, timeline.times[known])
    if len(windows(rows, times, FEWEST_WINDOWS)) < FEWEST_WINDOWS:
        return None
    codes = examine_codes(sample, replace(rows, time=times), timeline.counters, timeline.delay, config)
    return Fading(times, codes) if codes and codes.half_lives else None


def find_timeline(encoding: Encoding, rows: LabelledRows, delay: Delay) -> Timeline | None:
    """The column of --time; or a date, year or Unix time that sorts the rows; or the briefest date."""
    schema, numbers = encoding.schema, rows.rows.numbers
    if (name := schema.roles.time) is not None:
        assert rows.time is not None
        dated, counters = name in schema.plan.dates, _counters(encoding, numbers, rows.time)
        return Timeline(name, rows.time, dated, False, delay.along(name, dated), counters)
    places = {name: encoding.slot(name, "time") for name in encoding.names("dates")}
    places |= {
        name: at for at, name in enumerate(encoding.names("numbers")) if _may_be_time(encoding.centre[at])
    }
    candidates = []
    for name, at in places.items():
        times, dated = encoding.original(at, numbers[:, at]), name in encoding.names("dates")
        known = times[~np.isnan(times)]
        if len(known) < _FILLED * len(times) or not np.ptp(known) or BIRTH_NAME.search(name):
            continue
        whole = (known == known.round()).all()
        if not dated and not (whole and _may_be_time(known.min()) and _may_be_time(known.max())):
            continue
        span = float(np.ptp(np.quantile(known, [0.01, 0.99])))
        in_order = abs(rank_correlation(times, np.arange(len(rows)))) > _SORTED
        if in_order or (span < _LIFETIME if dated else re.fullmatch(r"(?i)\W*(?:year|yr)\W*", name)):
            candidates.append(((not in_order, not dated, span), name, times, dated, in_order))
    if not candidates:
        return None
    _, name, times, dated, in_order = min(candidates, key=lambda candidate: candidate[0])
    # A year in shuffled rows may be that of a car, and no time at all.
    counters = _counters(encoding, numbers, times) if dated or in_order else []
    return Timeline(name, times, dated, in_order, 0.0, counters)


def _may_be_time(value: float) -> bool:
    return any(low <= value <= high for low, high in (_YEARS, RECENT_SECONDS))


def _counters(encoding: Encoding, numbers: Array, times: Array) -> list[int]:
    """The plain numbers that rise with the time. The column of --amount is never taken for one."""
    if len(names := encoding.names("numbers")) > _MOST_NUMBERS:
        return []
    plain = (at for at, name in enumerate(names) if name != encoding.schema.roles.amount)
    return [at for at in plain if rank_correlation(numbers[:, at], times) > _COUNTING]


def rank_correlation(first: Array, second: Array) -> float:
    """The correlation of two columns' ranks, over the most that their ties would allow."""
    spaced = evenly(first, 2000)
    known = ~np.isnan(first[spaced]) & ~np.isnan(second[spaced])
    ranks = [_centred_ranks(values[spaced][known]) for values in (first, second)]
    most = float(np.sort(ranks[0]) @ np.sort(ranks[1]))
    # A column that is one value nearly throughout could agree by chance.
    varied = all(20 * np.count_nonzero(side != np.median(side)) > len(side) for side in ranks if len(side))
    return float(ranks[0] @ ranks[1]) / most if most > 0 and varied else 0.0


def _centred_ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right") - len(values)) / 2


def windows(
    rows: LabelledRows, time: Array, most: int, *, share: float = 0.5, delay: float = 0.0
) -> list[Split]:
    """Up to `most` windows over the latest `share` of the rows, the latest first. Empty if no cut will do.

    Each has both classes, and so do its training rows. With groups, it scores only those that are new.
    """
    known = np.flatnonzero(~np.isnan(time))
    times, place = np.unique(time[known], return_inverse=True)
    mass = np.bincount(place, None if rows.weight is None else rows.weight[known])
    before = (np.cumsum(mass) - mass)[1:] / mass.sum()  # For each time but the first.
    best: list[Split] = []
    # A long delay, or a class that starts late, may leave room only for a shorter stretch.
    for stretch in (share, share / 2, share / 5) if len(before) else ():
        aims = 1 - stretch * np.arange(1, most + 1) / most
        starts = {int(np.abs(before - aim).argmin()) for aim in aims}
        spare = (at for at in reversed(range(len(before))) if at not in starts)
        while len(starts) < min(most, FEWEST_WINDOWS, len(before)):
            starts.add(next(spare))
        splits = _window_splits(rows, time, times[1:][sorted(starts, reverse=True)], delay)
        best = max(best, splits, key=len)
        if len(best) >= min(most, FEWEST_WINDOWS, len(before)):
            break
    return best


def _window_splits(rows: LabelledRows, time: Array, starts: Array, delay: float) -> list[Split]:
    """A split for each start. A window that lacks a class joins the one before it."""
    splits, end = [], np.inf
    for start in starts:
        train, test = time < start - delay, (time >= start) & (time < end)
        if rows.group is not None:
            test &= ~np.isin(rows.group, rows.group[train])
        if all(np.bincount(rows.y[part], minlength=2).all() for part in (train, test)):
            # Rows outside the sample could be of a scored row's group.
            period = Reach(start=start, end=end, before=start - delay) if rows.group is None else None
            splits.append(Split(train, np.flatnonzero(test), frozenset(), by_folds=False, period=period))
            end = start
    return splits
