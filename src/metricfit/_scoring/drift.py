"""Which columns are spread otherwise than in training, and how far that moves the scores."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from metricfit._errors import quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import FIRST_CODE, OTHER_CODE, Rows
from metricfit._model.predictor import Predictor
from metricfit._model.profile import BANDS, FAR_ABOVE, FAR_BELOW, bands_of, count_bands, sources
from metricfit._sampling import evenly
from metricfit._types import Array
from metricfit.metrics._curve import ratio

CHANCE = 0.002  # That any column of unchanged rows is taken to have drifted.
_MENDED_ROWS, _MOST_MENDED = 500, 30
_SHOWN_LEVELS, _SHOWN_CODES = np.array([0.2, 0.4, 0.6, 0.8]), 7


@dataclass(frozen=True)
class Shift:
    column: str
    distance: float  # The share of the rows that would have to change band, beyond chance.
    effect: float  # How far it moves a row's score on average, in standard deviations of the scores.
    change: str  # In words.
    then: Array  # The shares of the bands.
    now: Array
    place: int  # In the profile.


def shifts(predictor: Predictor, rows: Rows, looks: int = 1) -> list[Shift]:
    """The columns that differ beyond chance, given so many looks at the data. The largest effect first."""
    encoding, profile, tables = predictor.encoding, predictor.profile, predictor.blend.value_tables
    now = _comparable(predictor, count_bands(encoding, rows, tables, profile.edges))
    counts = min(
        [profile.counts, profile.by_weight] if len(profile.by_weight) else [profile.counts],
        key=lambda trained: _errors_apart(_comparable(predictor, trained), now).sum(),
    )
    predictor = replace(predictor, profile=replace(profile, counts=counts))
    then = _comparable(predictor, counts)
    owners = sources(encoding, tables)
    differs = _errors_apart(then, now) > NormalDist().inv_cdf(1 - CHANCE / max(len(owners) * looks, 1))
    p, q = (ratio(counts, counts.sum(axis=1, keepdims=True)) for counts in (then, now))
    # Fewer new values than training foresaw are no drift.
    of_tables = np.arange(len(owners)) >= len(owners) - sum(len(table.columns) == 1 for table in tables)
    differs &= then.any(axis=1) & ~(of_tables & (q[:, OTHER_CODE] < p[:, OTHER_CODE]))
    if not len(drifted := np.flatnonzero(differs)):
        return []
    by_chance = 0.4 * np.sqrt(p * (1 - p) / len(rows)).sum(axis=1)
    distance = (np.abs(p - q).sum(axis=1) / 2 - by_chance).clip(min=0)
    effect = _effects(predictor, rows[evenly(rows, _MENDED_ROWS)], drifted, distance, p, q)
    by_column: dict[str, Shift] = {}
    partners = np.append(encoding.other_sources, owners[len(encoding.centre) :])
    for j in drifted[np.lexsort((-distance[drifted], -effect[drifted]))]:
        words = _change(predictor, rows, j, p[j], q[j])
        for name in map(encoding.source_name, (owners[j], partners[j])):
            shift = Shift(name, float(distance[j]), float(effect[j]), words, p[j], q[j], int(j))
            by_column.setdefault(name, shift)
    return list(by_column.values())


def _effects(
    predictor: Predictor, rows: Rows, drifted: Array, distance: Array, then: Array, now: Array
) -> Array:
    """For each column of the profile, how far its drift moves the scores, in their standard deviations."""
    encoding, profile, tables = predictor.encoding, predictor.profile, predictor.blend.value_tables
    bands, scores = bands_of(encoding, rows, tables, profile.edges), predictor.compressed_scores(rows)
    # Hashed text and new values cannot be mended, so their effect is that of shuffling as many cells.
    names = map(encoding.source_name, sources(encoding, tables))
    effect = distance * np.array([predictor.importances.get(name, 0.0) for name in names])
    dense = drifted[drifted < rows.numbers.shape[1] + rows.codes.shape[1]]
    for j in dense[np.lexsort((-distance[dense], -effect[dense]))][:_MOST_MENDED]:
        mended = _mended(predictor, rows, j, bands[:, j], then[j], now[j])
        effect[j] = max(effect[j], float(np.abs(predictor.compressed_scores(mended) - scores).mean()))
    return effect / (float(np.std(profile.scores if len(profile.scores) else scores)) or 1.0)


def _comparable(predictor: Predictor, counts: Array) -> Array:
    """The counts, where a part of the calendar is only missing, usual, or like nothing in training."""
    counts, numbers = counts.astype(float), len(predictor.encoding.centre)
    for j in np.flatnonzero(predictor.profile.calendar):
        usual = counts[j, FIRST_CODE : FAR_ABOVE if j < numbers else BANDS]
        usual[:] = usual.sum() * (np.arange(len(usual)) == 0)
    return counts


def _errors_apart(then: Array, now: Array) -> Array:
    """The G-test of two samples for each column, as a normal deviate (Wilson and Hilferty 1931)."""
    both = then + now
    statistic = np.zeros(len(both))
    for counts in (then, now):
        expected = both * ratio(counts.sum(axis=1), both.sum(axis=1))[:, None]
        statistic += 2 * (counts * np.log(np.where(counts > 0, ratio(counts, expected), 1))).sum(axis=1)
    freedom = (np.count_nonzero(both, axis=1) - 1).clip(min=1)
    return (np.cbrt(statistic / freedom) - 1 + 2 / (9 * freedom)) / np.sqrt(2 / (9 * freedom))


def _mended(predictor: Predictor, rows: Rows, column: int, bands: Array, then: Array, now: Array) -> Rows:
    """The rows, with as few cells of a column replaced as give it the spread of training."""
    rng, mended, profile = np.random.default_rng(0), rows.copy(), predictor.profile
    moved = np.flatnonzero(rng.random(len(rows)) < ratio(now - then, now)[bands])
    lacking = (then - now).clip(min=0)
    if profile.calendar[column]:
        trained = profile.counts[column, FIRST_CODE:]
        lacking[FIRST_CODE:] = lacking[FIRST_CODE] * ratio(trained, trained.sum())
    if not lacking.any():
        return mended
    new = rng.choice(BANDS, len(moved), p=lacking / lacking.sum())
    if column < (numbers := rows.numbers.shape[1]):
        mended.numbers[moved, column] = np.append(np.nan, profile.middles[:, column]).take(new, mode="clip")
    else:
        known = len(predictor.encoding.levels[column - numbers])
        mended.codes[moved, column - numbers] = new.clip(max=known - 1)
    return mended


def _change(predictor: Predictor, rows: Rows, column: int, then: Array, now: Array) -> str:
    encoding, numbers, gaps = predictor.encoding, rows.numbers.shape[1], np.abs(now - then)

    def of_band(what: str, band: int) -> str:
        return f"{what} in {now[band]:.0%} of the rows, against {then[band]:.0%} in training"

    if gaps[0] > gaps.sum() / 4:
        return of_band("is missing", 0)
    if column >= numbers:
        band = int(gaps.argmax())
        if gaps[OTHER_CODE] > gaps.sum() / 4:
            return of_band("has a new value", OTHER_CODE)
        if column >= numbers + len(encoding.categories) or band == BANDS - 1:
            return "has other values than in training"
        return of_band(f"is {quote(encoding.levels[column - numbers][:BANDS][band], 30)}", band)
    if (slot := encoding.number_slots[column]).calendar or slot.other is not None:
        return "is at another distance from the other dates than in training"
    if slot.part:
        return "has other values than in training"
    cells = rows.numbers[:, column]
    counts = predictor.profile.counts[column, FAR_BELOW : FAR_ABOVE + 1]
    if not counts.any() or np.isnan(cells).all():
        return of_band("is missing", 0)
    levels = np.array([0.1, 0.9])
    before = predictor.profile.quantiles(column, levels)
    ours, theirs = (
        " to ".join(_spelled(encoding, column, end) for end in ends)
        for ends in (np.nanquantile(cells, levels, method="nearest"), before)
    )
    return f"mostly runs from {ours}, against {theirs} in training"


def _spelled(encoding: Encoding, column: int, encoded: float) -> str:
    """A number, to a thousandth of the column's usual spread, which hides the dust that encoding leaves."""
    digits = 3 + int(np.log10(encoding.unit[column]))
    return f"{round(float(encoding.original(column, encoded)), digits) + 0.0:,.12g}"


def bands_in_words(predictor: Predictor, shift: Shift) -> dict[str, tuple[float, float]]:
    """A few named bands, each with its share in training and now."""
    encoding, column, numbers = predictor.encoding, shift.place, len(predictor.encoding.centre)
    names = ["missing", "a new value", *["other values"] * (BANDS - FIRST_CODE)]
    if column < numbers:
        edges, cuts = predictor.profile.edges[:, column], np.empty(0)
        if shift.then[FAR_BELOW:].any() and not predictor.profile.calendar[column]:
            cuts = np.unique(predictor.profile.quantiles(column, _SHOWN_LEVELS))
        ends = [_spelled(encoding, column, cut) for cut in cuts]
        shown = [*(f"up to {end}" for end in ends), f"over {ends[-1]}" if ends else "as in training"]
        names[1:] = ["far lower", *(shown[at] for at in cuts.searchsorted(edges[1:])), "far higher"]
    elif column < numbers + len(encoding.categories) and not predictor.profile.calendar[column]:
        levels = encoding.levels[column - numbers][: BANDS - 1]
        for at in np.argsort(-np.maximum(shift.then, shift.now)[FIRST_CODE : len(levels)])[:_SHOWN_CODES]:
            names[FIRST_CODE + at] = quote(levels[FIRST_CODE + at], 30)
    totals: dict[str, Array] = {}
    for name, shares in zip(names, np.column_stack([shift.then, shift.now])):
        totals[name] = totals.get(name, 0) + shares
    return {
        name: (float(then), float(now)) for name, (then, now) in totals.items() if max(then, now) >= 0.001
    }
