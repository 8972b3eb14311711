"""Which columns are spread otherwise than in training, what that does to the scores, and how to say it."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from metricfit._errors import quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import FIRST_CODE, OTHER_CODE, Rows
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor, amounts_of
from metricfit._model.profile import BANDS, FAR_ABOVE, FAR_BELOW, as_rows, bands_of, count_bands, sources
from metricfit._report.spelling import percents
from metricfit._scoring.entities import design_effect, entities_in, in_full
from metricfit._scoring.scoring_pass import ScoredChunk
from metricfit._types import Array
from metricfit.metrics._tie_groups import ratio

CHANCE = 0.002  # That any column of unchanged rows is taken to have drifted.
_GONE = 2.5  # Standard errors. A band of a drifted column is gone if it has lost half of its rows so surely.
# Training counts for so many independent rows, however few its entities. Of others the model knows nothing.
_FEWEST_TRAINED = 100
_MENDED_ROWS, _MOST_MENDED = 300, 30
_SHOWN_LEVELS, _SHOWN_CODES = np.array([0.2, 0.4, 0.6, 0.8]), 7
_RANGE_MOVED = 0.1  # A part of a number's usual range. If its ends move by less, they do not show a change.


@dataclass(frozen=True)
class Shift:
    column: str
    distance: float  # The share of the rows that would have to change band, beyond chance.
    effect: float  # How far it moves a row's score on average, in standard deviations of the scores.
    lost: float  # The share of the expected positives that went with values that are gone.
    change: str  # In words.
    then: Array  # The shares of the bands.
    now: Array
    place: int  # In the profile.


def shifts(model: ModelFile, sample: ScoredChunk, looks: int) -> list[Shift]:
    """The columns that differ beyond chance, given so many looks at the data. The largest effect first."""
    predictor, rows = model.predictor, sample.rows
    encoding, profile, tables = predictor.encoding, predictor.profile, predictor.blend.value_tables
    assert rows is not None
    readings = _readings(predictor, rows, sample.weight)
    if not len(suspects := np.flatnonzero(_differences(predictor, readings, looks)[0])):
        return []
    blocks = rows.blocks(rows.block_rows())
    of_suspects = np.vstack(
        [bands_of(encoding, block, tables, profile.edges)[:, suspects] for block in blocks]
    )
    bands = dict(zip(suspects, of_suspects.T))
    readings = _as_independent(model, readings, entities_in(predictor, sample), bands)
    differs, gone = _differences(predictor, readings, looks)
    if not len(drifted := suspects[differs[suspects]]):
        return []
    then, now = readings[-1]
    p, q = (_shares(_comparable(predictor, counts)) for counts in (then, now))
    by_chance = 0.4 * np.sqrt(ratio(p * (1 - p), now.sum(axis=1, keepdims=True))).sum(axis=1)
    distance = (np.abs(p - q).sum(axis=1) / 2 - by_chance).clip(min=0)
    predictor = replace(predictor, profile=replace(profile, counts=then))
    effect, lost = _effects(predictor, sample, {j: bands[j] for j in drifted}, distance, p, q, gone)
    by_column: dict[str, Shift] = {}
    owners = sources(encoding, tables)
    partners = np.append(encoding.other_sources, owners[len(encoding.centre) :])
    for j in drifted[np.lexsort((-distance[drifted], -effect[drifted]))]:
        words = _change(predictor, rows, j, p[j], q[j])
        for name in map(encoding.source_name, (owners[j], partners[j])):
            shift = Shift(
                name, float(distance[j]), float(effect[j]), float(lost[j]), words, p[j], q[j], int(j)
            )
            by_column.setdefault(name, shift)
    return list(by_column.values())


def _readings(predictor: Predictor, rows: Rows, weight: Array | None) -> list[Array]:
    """The counts by band in training and now: by row, and then by any weight.

    Training's weights may have undone a sampling, so the rows may follow its counts by row or by weight.
    """
    profile = predictor.profile
    counted = predictor.encoding, rows, predictor.blend.value_tables, profile.edges
    trained = [profile.counts, profile.by_weight] if len(profile.by_weight) else [profile.counts]
    now = count_bands(*counted)
    usual = _comparable(predictor, now)
    nearest = min(trained, key=lambda counts: _errors_apart(_comparable(predictor, counts), usual).sum())
    readings = [np.array([nearest, now], float)]
    if weight is not None and weight.any():
        by_weight = count_bands(*counted, as_rows(weight))
        readings.append(np.array([trained[-1], by_weight], float))
    for then, found in (reading[:, len(predictor.encoding.centre) :] for reading in readings):
        # Fewer new values than training foresaw are no drift: known customers may have come back.
        foreseen, total = _shares(then)[:, OTHER_CODE], then.sum(axis=1)
        new = np.minimum(foreseen, _shares(found)[:, OTHER_CODE])
        then *= ratio(1 - new, 1 - foreseen)[:, None]
        then[:, OTHER_CODE] = new * total
    return readings


def _as_independent(
    model: ModelFile, readings: list[Array], entities: Array | None, bands: dict[int, Array]
) -> list[Array]:
    """The counts, cut down to those of as many independent rows as would tell the same."""
    trained = readings[0][0]
    effects = np.ones(readings[0].shape[:2])
    profiled = float(model.predictor.profile.counts[0].sum())
    for j, cells in bands.items():
        usual = trained[j, cells] > 0  # That a band is new is no luck of the draw.
        effects[1, j] = design_effect(None if entities is None else entities[usual], cells[usual])
        # Training's rows are taken to have come as these do, unless its figures show more dependence.
        seen = effects[1, j] if np.ptp(cells) else 1.0
        of_training = in_full(max(seen, held_out_effect(model)), model.result["rows"], profiled)
        effects[0, j] = min(of_training, max(profiled / _FEWEST_TRAINED, 1))
    return [counts / effects[..., None] for counts in readings]


def held_out_effect(model: ModelFile) -> float:
    """The factor by which the variance of the promised share flagged was above that of independent rows."""
    return model.curves.widen["flagged"] ** 2 if model.curves else 1.0


def _differences(predictor: Predictor, readings: list[Array], looks: int) -> tuple[Array, Array]:
    """Which columns differ in every reading, and which of their bands are gone.

    Each band has a test of its own too, since the loss of a rare value would drown in the others' noise.
    """
    differs, gone = np.ones(len(readings[0][0]), bool), np.ones(readings[0][0].shape, bool)
    for reading in readings:
        then, now = (_comparable(predictor, counts) for counts in reading)
        p, q = _shares(then), _shares(now)
        shrunk, errors = gone & (q < p / 2), np.zeros(gone.shape)
        sides = (np.stack([n, n.sum(axis=1, keepdims=True) - n], axis=-1)[shrunk] for n in (then, now))
        errors[shrunk] = _errors_apart(*sides)
        as_a_whole = _errors_apart(then, now) > _beyond_chance(len(differs) * looks)
        in_a_band = (errors > _beyond_chance(int(np.count_nonzero(then)) * looks)).any(axis=1)
        differs &= (as_a_whole | in_a_band) & then.any(axis=1)
        gone = errors > _GONE
    return differs, gone


def _beyond_chance(tests: int) -> float:
    return NormalDist().inv_cdf(1 - CHANCE / max(tests, 1))


def _shares(counts: Array) -> Array:
    return ratio(counts, counts.sum(axis=1, keepdims=True))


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


def _effects(
    predictor: Predictor,
    sample: ScoredChunk,
    bands: dict[int, Array],
    distance: Array,
    then: Array,
    now: Array,
    gone: Array,
) -> tuple[Array, Array]:
    """For each column of the profile, the `effect` and the `lost` of a `Shift`. `bands` has the drifted."""
    encoding, scores = predictor.encoding, predictor.profile.scores
    # Hashed text and new values cannot be mended, so their effect is that of shuffling as many cells.
    names = map(encoding.source_name, sources(encoding, predictor.blend.value_tables))
    effect = distance * np.array([predictor.importances.get(name, 0.0) for name in names])
    lost, lacking = np.zeros(len(effect)), (then - now).clip(min=0)
    weight = sample.weight if sample.weight is not None and sample.weight.any() else np.ones(len(sample))
    expected = np.average(predictor.calibration(sample.risks), weights=weight)
    dense = [j for j in bands if j < len(encoding.centre) + len(encoding.code_slots)]
    for j in sorted(dense, key=lambda j: (not gone[j].any(), -effect[j], -distance[j]))[:_MOST_MENDED]:
        spare = weight * ratio(now[j] - then[j], now[j]).clip(min=0)[bands[j]]
        effect[j] = max(effect[j], _mending(predictor, sample, j, spare, lacking[j])[0])
        regained = max(_mending(predictor, sample, j, spare, lacking[j] * gone[j])[1], 0.0)
        lost[j] = regained / (expected + regained)
    spread = np.std(scores if len(scores) else predictor.compressed(sample.scores))
    return effect / (float(spread) or 1.0), lost


def _mending(
    predictor: Predictor, sample: ScoredChunk, column: int, spare: Array, lacking: Array
) -> tuple[float, float]:
    """How far scores would move, and probabilities rise, on average if a column's bands got what they lack.

    Rows give up their cell in proportion to `spare`.
    """
    if not (spare.any() and (share := lacking.sum())):
        return 0.0, 0.0
    rng, profile = np.random.default_rng(0), predictor.profile
    before = sample[rng.choice(len(sample), _MENDED_ROWS, p=spare / spare.sum())]
    assert before.rows is not None
    if profile.calendar[column]:
        trained = profile.counts[column, FIRST_CODE:]
        lacking = np.append(lacking[:FIRST_CODE], lacking[FIRST_CODE] * ratio(trained, trained.sum()))
    mended, new = before.rows.copy(), rng.choice(BANDS, _MENDED_ROWS, p=lacking / lacking.sum())
    if column < (numbers := mended.numbers.shape[1]):
        mended.numbers[:, column] = np.append(np.nan, profile.middles[:, column]).take(new, mode="clip")
    else:
        mended.codes[:, column - numbers] = new.clip(max=len(predictor.encoding.levels[column - numbers]) - 1)
    risk = predictor.blend.score(mended)
    scores = predictor.ranked(risk, amounts_of(predictor.encoding, mended))
    moved = np.abs(predictor.compressed(scores) - predictor.compressed(before.scores)).mean()
    gain = (predictor.calibration(risk) - predictor.calibration(before.risks)).mean()
    return float(share * moved), float(share * gain)


def _change(predictor: Predictor, rows: Rows, column: int, then: Array, now: Array) -> str:
    """A column's change in words. `then` and `now` are the shares of its bands."""
    encoding, numbers, gaps = predictor.encoding, rows.numbers.shape[1], np.abs(now - then)
    band = int(ratio(gaps, np.sqrt(now + then)).argmax())  # The surest change.
    if band == 0 or gaps[0] > gaps.sum() / 4 or 1 in (then[0], now[0]):
        return _against("is missing", now[0], then[0])
    if column >= numbers:
        if band == OTHER_CODE or gaps[OTHER_CODE] > gaps.sum() / 4:
            return _against("has a new value", now[OTHER_CODE], then[OTHER_CODE])
        if column >= numbers + len(encoding.categories) or band == BANDS - 1:
            return "has other values than in training"
        return _against(f"is {quote(encoding.levels[column - numbers][band], 30)}", now[band], then[band])
    if (slot := encoding.number_slots[column]).calendar or slot.other is not None:
        return "is at another distance from the other dates than in training"
    if slot.part:
        return "has other values than in training"
    levels = np.array([0.1, 0.9])
    after = np.nanquantile(rows.numbers[:, column], levels, method="nearest")
    before = predictor.profile.quantiles(column, levels)
    ours, theirs = (" to ".join(_spelled(encoding, column, end) for end in ends) for ends in (after, before))
    moved = np.abs(after - before).max() > _RANGE_MOVED * np.ptp(before) > 0
    if ours != theirs and (moved or predictor.profile.calendar[column]):
        return f"mostly runs from {ours}, against {theirs} in training"
    return _change_at_an_edge(predictor, column, then, now)


def _change_at_an_edge(predictor: Predictor, column: int, then: Array, now: Array) -> str:
    """The change in the share of a number's values that lie above the edge where it is surest."""
    edges = predictor.profile.edges[:, column]
    before, after = (np.cumsum(n[FAR_ABOVE:FAR_BELOW:-1])[::-1] / n[FAR_BELOW:].sum() for n in (then, now))
    both = ((before + after) / 2).round(12)
    at = int(ratio(np.abs(after - before), np.sqrt(both * (1 - both))).round(9).argmax())
    words = "at least" if np.nextafter(edges[at], np.inf) in edges else "above"
    edge = _spelled(predictor.encoding, column, edges[at])
    return _against(f"is {words} {edge}", after[at], before[at], "values")


def _against(what: str, now: float, then: float, among: str = "rows") -> str:
    ours, theirs = percents(now, then)
    return f"{what} in {ours} of the {among}, against {theirs} in training"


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
