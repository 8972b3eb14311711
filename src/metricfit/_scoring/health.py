"""Whether a model does on new rows what it promised: drift, the other alarms, and the status."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from metricfit._errors import listed, quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import FIRST_CODE, OTHER_CODE, Rows
from metricfit._findings import Finding
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor, is_flagged
from metricfit._model.profile import BANDS, FAR_ABOVE, FAR_BELOW, SCORE_LEVELS, bands_of, count_bands, sources
from metricfit._report.spelling import decimal, percent, ranged
from metricfit._results import ColumnDrift, Figures, FitResult, Interval, PartResult, Status
from metricfit._sampling import evenly
from metricfit._scoring.scoring_pass import DriftCollector, ScoredChunk
from metricfit._types import Array
from metricfit.metrics._curve import Curve, ratio
from metricfit.metrics._intervals import corrected_wilson, errors_below
from metricfit.metrics._measure import parse_measure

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


FEWEST_ROWS = 50
LABELLED = 0.9  # With fewer labels than this share, they may be those of the flagged rows alone.
_UNLIKE = 0.05  # A distance between two spreads of scores that matters.
# Movements of the scores, in their standard deviations: one that matters, and one that breaks the model.
_MATTERS, _BREAKS, _SCORES_MOVED = 0.15, 0.5, 0.25
# A column among the first few, with this share of the importance, matters once so many of its rows change.
_MAIN_COLUMNS, _MAIN_SHARE, _MANY_ROWS = 5, 0.03, 0.2
_RATE_MOVED, _RATE_BROKEN = 1.25, 2.0  # Factors on the odds of being flagged, beyond both intervals.
_SHORT, _FAR_SHORT = 0.01, 0.2  # The chance of a false alarm for one figure; the part of a promise lost.
_SAME_SIZE = 0.1  # A measure that counts rows is compared only on a table within this of training's size.
_MOST_TOLD = 3
_PROMISED_AT_THRESHOLD = {
    "precision": "precision",
    "recall": "recall",
    "amount": "the share of the money caught",
}


@dataclass
class HealthStatus:
    """What some checks found. `|` joins two."""

    findings: list[Finding] = field(default_factory=list)
    failing: bool = False
    shifts: list[tuple[Shift, bool]] = field(default_factory=list)  # Each with whether it is an alarm.

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "warning"]

    @property
    def status(self) -> Status:
        return "failing" if self.failing else "warning" if self.warnings else "ok"

    @property
    def drift(self) -> list[ColumnDrift]:
        return [
            ColumnDrift(column=s.column, effect=s.effect, distance=s.distance, change=s.change, alarm=alarm)
            for s, alarm in self.shifts
        ]

    def __or__(self, other: "HealthStatus") -> "HealthStatus":
        return HealthStatus(
            self.findings + other.findings, self.failing or other.failing, self.shifts + other.shifts
        )

    def with_periods(self, periods: dict[str, "HealthStatus"]) -> "HealthStatus":
        """Add the status of each period: a warning in any of them, and a failure in the latest."""
        findings = {finding.code: finding for finding in self.findings}
        warned = [(name, finding) for name, period in periods.items() for finding in period.warnings]
        for code in dict.fromkeys(finding.code for _, finding in warned):
            names, alike = zip(*((name, finding) for name, finding in warned if finding.code == code))
            where = f"In {quote(names[-1])}"
            if len(names) > 1:
                where += f", the latest of {len(names)} such periods since {quote(names[0])}"
            columns = [name for f in (*alike[::-1], findings.get(code)) if f for name in f.columns]
            message = f"{where}: {alike[-1].message}"
            if others := [name for name in columns if name not in alike[-1].columns]:
                message += f" At other times it was also {listed(others)}."
            findings[code] = Finding.warning(code, message, columns)
        failing = self.failing or any(latest.failing for latest in list(periods.values())[-1:])
        return HealthStatus(list(findings.values()), failing, self.shifts)


def promised(result: FitResult) -> Figures:
    """A copy of the model's own figures."""
    return deepcopy(Figures(metrics=result["metrics"], at_threshold=result["at_threshold"]))


def check_drift(model: ModelFile, drift: DriftCollector, *, alert_rate: bool = True) -> HealthStatus:
    """Compare a table's columns with training, and with `alert_rate` the share of its rows flagged."""
    if drift.rows < FEWEST_ROWS:
        return HealthStatus()
    of_rate = _check_alert_rate(model.result, drift.rows, drift.flagged) if alert_rate else HealthStatus()
    return of_rate | _check_columns(model, drift.sample.settled())


def check_unlabelled(
    model: ModelFile, sample: ScoredChunk, rows: int, flagged: int, looks: int, *, is_period: bool
) -> tuple[float | None, HealthStatus]:
    """How far the scores of some rows have moved, and every alarm that needs no labels."""
    predictor = model.predictor
    shift, of_scores = _check_scores(model, sample.scores)
    of_rate = _check_alert_rate(model.result, rows, flagged, looks)
    if is_period and (of_rate | of_scores).findings and predictor.profile.calendar.any():
        # A period's place in the calendar alone may move its scores, so an alarm must hold at any time.
        assert sample.rows is not None
        scores = predictor.encoded_scores(predictor.profile.at_any_time(predictor.encoding, sample.rows))
        still_flagged = int(is_flagged(scores, predictor.threshold).sum())
        if not _check_alert_rate(model.result, len(scores), still_flagged, looks).findings:
            of_rate = HealthStatus()
        if not _check_scores(model, scores)[1].findings:
            of_scores = HealthStatus()
    return shift, of_rate | _check_columns(model, sample, looks) | of_scores


def _check_columns(model: ModelFile, sample: ScoredChunk, looks: int = 1) -> HealthStatus:
    """Find the columns that have drifted. `looks` is how many sets of rows are being judged at once."""
    if len(sample) < FEWEST_ROWS or sample.rows is None:
        return HealthStatus()
    importance = model.result["importance"]
    ranked = sorted(importance, key=lambda name: -importance[name])
    main = [name for name in ranked[:_MAIN_COLUMNS] if importance[name] >= _MAIN_SHARE]
    health = HealthStatus()
    for shift in shifts(model.predictor, sample.rows, looks):
        alarm = shift.effect >= _MATTERS or (shift.column in main and shift.distance >= _MANY_ROWS)
        health.shifts.append((shift, alarm))
    alarming = [shift for shift, alarm in health.shifts if alarm]
    if names := [shift.column for shift in alarming]:
        changes = " ".join(f"{quote(shift.column)} {shift.change}." for shift in alarming[:_MOST_TOLD])
        message = (
            f"Drift since training in {listed(names)}: the figures from training may no longer hold. "
            f"{changes}"
        )
        health.findings.append(Finding.warning("column-drift", message, names))
        health.failing = alarming[0].effect >= _BREAKS
    if names := [shift.column for shift, alarm in health.shifts if not alarm]:
        message = f"Spread otherwise than in training, but with little effect on the scores: {listed(names)}."
        health.findings.append(Finding.info("harmless-drift", message, names))
    return health


def _check_scores(model: ModelFile, scores: Array) -> tuple[float | None, HealthStatus]:
    """How many standard deviations the scores' quantiles lie from the held-out ones, and any alarm."""
    then = model.predictor.profile.scores
    if len(scores) < FEWEST_ROWS or model.result.get("weighted") or not len(then) or not then.std():
        return None, HealthStatus()
    now = np.quantile(model.predictor.compressed(scores), SCORE_LEVELS)
    shift = float(np.abs(now - then).mean() / then.std())
    chance = 4 * math.sqrt(1 / len(scores) + 1 / max(model.result["held_out"]["rows"], 1))
    if shift < _SCORES_MOVED + chance:
        return shift, HealthStatus()
    message = (
        f"The scores are spread otherwise than on held-out rows: they have moved by {shift:.2f} standard "
        "deviations."
    )
    return shift, HealthStatus([Finding.warning("score-drift", message)])


def _check_alert_rate(result: FitResult, rows: int, flagged: int, looks: int = 1) -> HealthStatus:
    """Compare the share of the rows flagged with the promised one, unless that was a share of weight."""
    if rows < FEWEST_ROWS or result.get("weighted"):
        return HealthStatus()
    promise, share = result["at_threshold"]["flagged"], flagged / rows
    low, high = corrected_wilson(share, rows, NormalDist().inv_cdf(1 - CHANCE / looks))
    factor = max(_odds(low) / _odds(promise["high"]), _odds(promise["low"]) / _odds(high))
    if factor <= _RATE_MOVED:
        return HealthStatus()
    message = (
        f"The model flags {percent(share)} of these rows, where it promised {ranged(promise, percent)}. "
        "If the data is right and the rows have changed, adjust can set the threshold anew."
    )
    return HealthStatus([Finding.warning("alert-rate", message)], factor > _RATE_BROKEN)


def _odds(share: float) -> float:
    return float((share + 1e-9) / (1 - share + 1e-9))


def check_labelled_part(drift: DriftCollector, labelled: Curve, rows: int) -> list[Finding]:
    """Warn if the `rows` that have a label score unlike all of them, by Kolmogorov's distance."""
    if rows >= LABELLED * drift.rows:
        return []
    sample = drift.sample.settled()
    cuts = np.quantile(sample.scores, SCORE_LEVELS)
    ours, theirs = (
        np.append(0, np.cumsum(curve.pos + curve.neg))[np.searchsorted(-curve.scores, -cuts)] / curve.total
        for curve in (labelled, sample.outcomes().curve)
    )
    if np.abs(ours - theirs).max() < _UNLIKE + 2 * math.sqrt(1 / rows + 1 / len(sample)):
        return []
    message = (
        f"Only {rows:,} of the {drift.rows:,} rows have a label, and they score otherwise than the rest, as "
        "when only alerts are checked. Their figures do not hold for all the rows. Label a random sample "
        "too, and give just the labelled rows, with --weight for how many rows each stands for."
    )
    return [Finding.warning("selected-labels", message)]


def check_promise(result: FitResult, delivered: PartResult, looks: int = 1) -> HealthStatus:
    """Warn of figures that fall short by more than the noise of both sides."""
    pairs: dict[str, tuple[Interval, Interval, Callable[[Any], str]]] = {}
    for key, figure in delivered["metrics"].items():
        measure = parse_measure(key)
        resized = measure.is_count and abs(delivered["rows"] / result["rows"] - 1) > _SAME_SIZE
        if key in result["metrics"] and not resized:
            pairs[key] = result["metrics"][key], figure, decimal
    at = delivered["at_threshold"]
    for name, words in _PROMISED_AT_THRESHOLD.items():
        if name in at and name in result["at_threshold"] and (name != "precision" or at["flagged"]["value"]):
            pairs[words] = result["at_threshold"][name], at[name], percent
    needed = NormalDist().inv_cdf(1 - _SHORT / looks)
    short = {name: pair for name, pair in pairs.items() if errors_below(*pair[:2]) > needed}
    if not short:
        return HealthStatus()
    told = "; ".join(
        f"{name} is {ranged(now, spell)}, against {ranged(then, spell)}"
        for name, (then, now, spell) in short.items()
    )
    lost = max(
        (then["value"] - now["value"]) / max(then["value"] - 0.5 * (name == "auc"), 1e-9)
        for name, (then, now, _) in short.items()
    )
    message = f"The model does worse than it promised, by more than the noise of both figures: {told}."
    return HealthStatus([Finding.warning("below-promise", message)], lost > _FAR_SHORT)
