"""A run's result, and an additive model's points, as tables of text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from metricfit._errors import quote
from metricfit._features.design import CATEGORY, SPARSE, split_keys
from metricfit._features.rows import MISSING_CODE, OTHER_CODE
from metricfit._model.predictor import Predictor
from metricfit._report import sentences
from metricfit._report.spelling import (
    NO_VALUE,
    Result,
    count,
    decimal,
    known,
    percent,
    ranged,
    signed,
    two_places,
)
from metricfit._results import FEWEST_ROWS
from metricfit._types import Array
from metricfit.metrics._measure import mcclish, parse_measure, rounded

RATE_NAMES = {"tau_pos": "Positives labelled negative", "tau_neg": "Negatives labelled positive"}
_AT_THRESHOLD = {"flagged": "Flagged", "precision": "Precision", "recall": "Recall", "amount": "Money caught"}
_SHARES = ("flagged", "precision", "recall")
_MOST_NAMED, _MOST_DRIFTED = 3, 8
_IDLE = 1e-9  # A column with no more points than this is left out of a scorecard.


@dataclass(frozen=True)
class TextTable:
    """Cells of plain text. The first column names the row."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    hints: Sequence[str] = ()  # A line of explanation for each row, where there is room for it.
    marked: int | None = None  # The row that stands out.
    stacked: bool = False  # Whether each range stands under its value.


def measures(result: Result) -> TextTable | None:
    """Each measure with its interval, beside any corrected value, and any from checked rows."""
    if not result.get("metrics"):
        return None
    sides = {"Value (95% interval)": result["metrics"]}
    if result.get("corrected") and not sentences.rates_are_unknown(result):
        sides = {"Observed": result["metrics"], sentences.corrected_heading(result): result["corrected"]}
    if on_checked := result.get("checked", {}).get("metrics"):
        sides["On checked rows"] = on_checked
    rows, hints = [], []
    for key in result["metrics"]:
        estimates = [side.get(key) for side in sides.values()]
        rows.append([key, *(sentences.measured(key, e) if e else "" for e in estimates)])
        measure = parse_measure(key)
        hints.append(sentences.meaning(measure))
        if measure.has_mcclish_scale and (limit := measure.value):
            rows.append(
                [f"{key}, McClish", *(_on_mcclish_scale(key, e, limit) if e else "" for e in estimates)]
            )
            hints.append("The same, rescaled so that guessing gives 0.5")
    return TextTable("Measures", ["Measure", *sides], rows, hints)


def _on_mcclish_scale(key: str, estimate: Result, limit: float) -> str:
    return sentences.measured(key, estimate, lambda v: decimal(mcclish(v, limit) if known(v) else None))


def rates(result: Result) -> TextTable | None:
    """The two noise rates."""
    if "tau_pos" not in result or sentences.rates_are_unknown(result):
        return None
    rows = [[name, ranged(result[key], percent)] for key, name in RATE_NAMES.items()]
    header = ["Wrong labels", f"Rate, {result.get('rates_source', 'estimated')}"]
    return TextTable("Wrong labels", header, rows, hints=list(RATE_NAMES))


def backtest(result: Result) -> TextTable | None:
    """Each window's figures, at the saved threshold."""
    if not result.get("backtest"):
        return None
    parts = {" to ".join(dict.fromkeys(short_times(result, window))): window for window in result["backtest"]}
    return _parts("Backtest", "Window", result, parts)


def periods(result: Result) -> TextTable | None:
    """Each period's figures, for `evaluate` or `monitor`."""
    if not result.get("periods"):
        return None
    if not sentences.is_monitor(result):
        return _parts("Periods", "Period", result, {each["period"]: each for each in result["periods"]})
    rows = []
    for period in result["periods"]:
        flagged, *estimates = (percent(period["at_threshold"][name]["value"]) for name in _SHARES)
        if not period["flagged"]:
            estimates = [NO_VALUE, NO_VALUE]
        drifted = ", ".join([drift["column"] for drift in period["drift"] if drift["alarm"]][:_MOST_NAMED])
        status = (
            "too few rows" if period["status"] == "ok" and period["rows"] < FEWEST_ROWS else period["status"]
        )
        rows.append([period["period"], count(period["rows"]), flagged, *estimates, drifted, status])
    header = ["Period", "Rows", "Flagged", "Est. precision", "Est. recall", "Drift in", "Status"]
    return TextTable("Periods", header, rows)


def drift(result: Result) -> TextTable | None:
    """The columns that are spread otherwise than in training, by how far that moves the scores."""
    rows = [
        [d["column"], f"{d['effect']:.2f}", percent(d["distance"]), "alarm" if d["alarm"] else "harmless"]
        for d in result.get("drift", ())[:_MOST_DRIFTED]
    ]
    header = ["Drifted column", "Moves scores by (SD)", "Rows changed", "Verdict"]
    return TextTable("Drift", header, rows) if rows else None


def promises(result: Result) -> TextTable | None:
    """What `fit` promised, beside what these rows gave."""
    if not (promised := result.get("promised")) or sentences.is_monitor(result):
        return None
    rows = [
        [key, sentences.measured(key, promised["metrics"][key]), sentences.measured(key, delivered)]
        for key, delivered in result["metrics"].items()
        if key in promised["metrics"]
    ]
    for key, name in _AT_THRESHOLD.items():
        if key in promised["at_threshold"] and key in result["at_threshold"]:
            rows.append([name, *(ranged(side["at_threshold"][key], percent) for side in (promised, result))])
    return TextTable("Promised and delivered", ["Figure", "Promised", "Delivered"], rows) if rows else None


def against(result: Result) -> TextTable | None:
    if not (other := result.get("against")):
        return None
    rows = [
        [
            key,
            *(sentences.measured(key, side["metrics"][key]) for side in (result, other)),
            ranged(gap, signed),
        ]
        for key, gap in other["difference"].items()
    ]
    return TextTable("Against the incumbent", ["Measure", "The model", other["name"], "Difference"], rows)


def entities(result: Result) -> TextTable | None:
    """The figures for the values of a code that training saw, and for new ones."""
    parts = {}
    for name, entity in result.get("entities", {}).items():
        parts[f"{name}, seen"] = entity["seen"]
        parts[f"{name}, {'hidden as if new' if entity['hidden'] else 'new'}"] = entity["new"]
    return _parts("Seen and new", "Values of", result, parts) if parts else None


def _parts(title: str, heading: str, result: Result, parts: dict[str, Result]) -> TextTable:
    """A row of figures for each part of the data, with its status if there is a promise to judge it by."""
    key, rows = result["metric"], []
    header = [heading, "Rows", "Positives", key, "Flagged", "Precision", "Recall"]
    for name, part in parts.items():
        figures = [NO_VALUE] * 4
        if part["metrics"]:
            shares = (percent(part["at_threshold"][share]["value"]) for share in _SHARES)
            figure = part["metrics"].get(key)
            figures = [sentences.measured(key, figure) if figure else NO_VALUE, *shares]
        if result.get("promised"):
            figures.append(part["status"] if part["metrics"] else "too few rows")
        rows.append([name, count(part["rows"]), count(part["positives"]), *figures])
    return TextTable(title, [*header, "Status"] if result.get("promised") else header, rows)


def short_times(result: Result, window: Result) -> list[str]:
    """A window's first and last time, without the time of day if each window starts on a day of its own."""
    days = {str(each["start"])[:10] for each in result["backtest"]}
    brief = isinstance(window["start"], str) and len(days) == len(result["backtest"])
    return [str(window[edge])[: 10 if brief else None].replace("T", " ") for edge in ("start", "end")]


def candidates(result: Result) -> TextTable | None:
    """Each candidate's held-out score, its time and its part in the saved model."""
    if not result.get("candidates"):
        return None
    rows, dropped = [], False
    for c in result["candidates"]:
        # Older models scored a dropped candidate on other rows than the rest.
        value = NO_VALUE if c.get("dropped") and "rows" not in c else decimal(c.get("value"))
        dropped |= bool(c.get("dropped")) and "rows" in c
        rows.append([c["name"], c.get("trained_for", ""), value, f"{c['seconds']:.1f}", _outcome(c)])
    measure = parse_measure(result["metric"]).for_training.key + (", corrected" if rates(result) else "")
    measure += ", first split" if dropped else ""
    return TextTable("Candidates", ["Candidate", "Trained for", measure, "Seconds", "Outcome"], rows)


def _outcome(candidate: Result) -> str:
    if weight := candidate.get("weight"):
        return "chosen" if weight > 1 - 1e-9 else f"{weight:.0%} of the blend"
    return "dropped early" if candidate.get("dropped") else "not used"


def suspects(result: Result, rows: Sequence[Result]) -> TextTable | None:
    """The rows whose labels are most likely to be wrong."""
    if not rows or sentences.rates_are_unknown(result):
        return None
    caveat = "at most" if sentences.rates_are_estimated(result) else "at these rates"
    names = {
        "row": "Row",
        "label": "Label",
        "suggested": "Suggested",
        "p_wrong": f"Chance it is wrong, {caveat}",
    }
    cells = [[_suspect_cell(key, cell) for key, cell in row.items()] for row in rows]
    return TextTable("Most suspect rows", [names.get(key, key) for key in rows[0]], cells)


def _suspect_cell(key: str, cell: object) -> str:
    if key == "p_wrong" and isinstance(cell, float):
        if cell == 1:
            return "verified"
        return "over 99%" if cell > 0.99 else percent(cell)  # The rates are never known well enough for more.
    return "" if cell is None else str(cell)


# The figures of a segment.
_NAMES = {
    "base_rate": "Base rate",
    "flagged": "Flagged",
    "precision": "Precision",
    "recall": "Recall",
    "fpr": "False-alarm rate",
    "auc": "AUC",
    "calibration": "Positives over expected",
}
_PLAIN = {"auc": decimal, "calibration": two_places}
_NO_GAP = "No gap between these segments is more than noise. Small segments can hide a real one."


def _figures(segment: Result) -> dict[str, Result]:
    """A segment's figures, without those that it has no rows for."""
    every = {**segment["metrics"], **segment["at_threshold"], **segment}
    return {
        key: every[key]
        for key in _NAMES
        if key in every and (every[key]["low"], every[key]["high"]) != (0, 1)
    }


def segments(result: Result, *, ranges: bool) -> dict[str, tuple[TextTable, TextTable, list[str]]]:
    """For each column of `evaluate --by`: its segments' figures, their ratios, and the gaps in words."""

    def cell(key: str, estimate: Result) -> str:
        spell = _PLAIN.get(key, percent)
        return ranged(estimate, spell) if ranges else spell(estimate["value"])

    by_column = {}
    for column, parts in result.get("segments", {}).items():
        keys = [key for key in _NAMES if any(key in _figures(segment) for segment in parts.values())]
        rows, ratios = [], []
        for name, segment in parts.items():
            cells = {key: cell(key, estimate) for key, estimate in _figures(segment).items()}
            rows.append([name, count(segment["rows"]), *(cells.get(key, NO_VALUE) for key in keys)])
            ratio = segment["ratios"]
            ratios.append([name, *(f"{ratio[key]:.2f}" if key in ratio else NO_VALUE for key in keys)])
        names = [_NAMES[key] for key in keys]
        by_column[column] = (
            TextTable(f"Segments of {column}", [column, "Rows", *names], rows, stacked=True),
            TextTable(f"Ratios in {column}", ["Over the highest", *names], ratios),
            [_gap(gap, parts) for gap in result["segment_gaps"] if gap["column"] == column] or [_NO_GAP],
        )
    return by_column


def _gap(gap: Result, segments: Result) -> str:
    """State the gap between two segments, without judging it."""
    key, (high, low) = gap["figure"], gap["values"]
    higher, lower = gap["higher"], gap["lower"]
    spell = _PLAIN.get(key, percent)
    times = f", or {rounded(high / low)} times as high" if low and key != "auc" else ""
    sentence = (
        f"{_NAMES[key]}: {spell(high)} for {quote(higher)} against {spell(low)} for {quote(lower)}{times}."
    )
    if key == "flagged":
        base_rates = (percent(segments[name]["base_rate"]["value"]) for name in (higher, lower))
        sentence += f" Their base rates are {' and '.join(base_rates)}."
    return sentence


@dataclass(frozen=True)
class Scorecard:
    base: float
    words: int  # How many hashed words or sparse columns have points too.
    tables: list[TextTable]  # One for each column, the most important first.


def scorecard(predictor: Predictor) -> Scorecard:
    """The table of points. A usual row has the base, and 0 in every column. Idle columns are left out."""
    encoding, blend = predictor.encoding, predictor.blend
    bases = [basis for part in blend.parts if (basis := part.additive_basis())]
    assert len(bases) == len(blend.parts)
    usual = predictor.profile.draw(encoding, 1)
    usual.numbers[:] = np.nan_to_num(usual.numbers)
    base, design = float(blend.score(usual)[0]), bases[0].design
    kinds, columns, levels = split_keys(design.keys)

    def points(block: str, column: int, cells: Array) -> list[float]:
        copies = usual[np.zeros(len(cells), int)]
        getattr(copies, block)[:, column] = cells
        return (blend.score(copies) - base).tolist()

    lines: dict[str, list[list[str]]] = {}
    scaling, ramps = design.scaling, bases[0].ramps
    for j, slot in enumerate(encoding.number_slots):
        here = ramps.column == j
        # The middle third of its range is the range of training, which marks the two values of an indicator.
        thirds = np.linspace(scaling.low[j], scaling.high[j], 2 if here.any() else 4)
        knots = np.unique([*thirds, *ramps.start[here], *ramps.end[here]])
        knots = knots[(knots >= scaling.low[j]) & (knots <= scaling.high[j]) & (np.abs(knots) < 1e17)]
        cells = knots / scaling.factor[j] + scaling.shift[j]
        *ends, missing = scores = points("numbers", j, np.append(cells, np.nan))
        if np.abs(scores).max() > _IDLE:
            bands = map(_band, pairwise(_edges(encoding.original(j, cells))), pairwise(ends))
            lines[slot.title] = [*bands, ["(missing)", _points(missing)]]
    for j, (slot, names) in enumerate(zip(encoding.code_slots, encoding.levels)):
        codes = np.setdiff1d(levels[(kinds == CATEGORY) & (columns == j)], [MISSING_CODE, OTHER_CODE])
        codes = np.append(codes, [MISSING_CODE, OTHER_CODE])
        scores = points("codes", j, codes)
        if np.abs(scores).max() > _IDLE:
            lines[slot.title] = [[names[code], _points(score)] for code, score in zip(codes, scores)]
    titles = sorted(lines, key=lambda title: -predictor.importances.get(title, 0))
    tables = [TextTable(title, [title, "Points"], lines[title]) for title in titles]
    return Scorecard(base, int(np.count_nonzero(kinds == SPARSE)), tables)


def _points(score: float) -> str:
    return f"{round(score, 4) + 0.0:+.4f}"


def _edges(values: Array) -> list[str]:
    """Rising values, with enough digits to tell each from its neighbours, and none of encoding's dust."""
    gaps = np.diff(values).clip(min=1e-300)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)).clip(max=1e300)
    return [
        f"{round(v, 4 - math.floor(math.log10(gap))) + 0.0:,.12g}" for v, gap in zip(values.tolist(), nearest)
    ]


def _band(ends: tuple[str, str], scores: tuple[float, float]) -> list[str]:
    """The line of a band of values, between whose ends the points run straight."""
    first, last = map(_points, scores)
    return [" to ".join(ends), first if first == last else f"{first} to {last}"]
