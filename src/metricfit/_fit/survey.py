"""The survey: how the rows are related, which decides how they can be held out.

It looks for copies of rows, for columns that name people or things, and for an order in time. A new check
of the table itself belongs here; one of the trained model belongs in `checks.py`.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.encoding import Encoding
from metricfit._features.rows import FIRST_CODE, Rows, fingerprints
from metricfit._fit.codes import Codes, examine_codes
from metricfit._fit.config import FitConfig
from metricfit._fit.read import Sample
from metricfit._fit.timeline import FEWEST_WINDOWS, Timeline, find_timeline, windows
from metricfit._io.schema import HASH_WIDTH
from metricfit._sampling import mixed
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
