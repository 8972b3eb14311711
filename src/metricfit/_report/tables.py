"""A run's summary as tables of text, for the report, the notebook and the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass

from metricfit._report.sentences import corrected_heading, meaning, rates_are_unknown
from metricfit._report.spelling import Summary, decimal, known, percent, ranged
from metricfit.metrics._curve import mcclish
from metricfit.metrics._spec import parse_measure

RATE_NAMES = {"tau_pos": "Positives labelled negative", "tau_neg": "Negatives labelled positive"}


@dataclass(frozen=True)
class Table:
    """Cells of plain text. The first column names the row."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    hints: Sequence[str] = ()  # A line of explanation for each row, where there is room for it.
    marked: int | None = None  # The row that stands out.


def measures(summary: Summary) -> Table | None:
    """Each measure with its interval, beside its corrected value where there is one."""
    if not summary.get("metrics"):
        return None
    sides = {"Value (95% interval)": summary["metrics"]}
    if summary.get("corrected") and not rates_are_unknown(summary):
        sides = {"Observed": summary["metrics"], corrected_heading(summary): summary["corrected"]}
    rows, hints = [], []
    for key in summary["metrics"]:
        estimates = [side.get(key) for side in sides.values()]
        rows.append([key, *(ranged(e) if e else "" for e in estimates)])
        measure = parse_measure(key)
        hints.append(meaning(measure))
        if measure.kind == "pauc" and (limit := measure.value):
            rows.append([f"{key}, McClish", *(_on_mcclish_scale(e, limit) if e else "" for e in estimates)])
            hints.append("The same, rescaled so that guessing gives 0.5")
    return Table("Measures", ["Measure", *sides], rows, hints)


def _on_mcclish_scale(estimate: Summary, limit: float) -> str:
    return ranged(estimate, lambda v: decimal(mcclish(v, limit) if known(v) else None))


def rates(summary: Summary) -> Table | None:
    """The two noise rates."""
    if "tau_pos" not in summary or rates_are_unknown(summary):
        return None
    rows = [[name, ranged(summary[key], percent)] for key, name in RATE_NAMES.items()]
    header = ["Wrong labels", f"Rate, {summary.get('rates_source', 'estimated')}"]
    return Table("Wrong labels", header, rows, hints=list(RATE_NAMES))


def candidates(summary: Summary) -> Table | None:
    """Each candidate's held-out score, its time and its part in the saved model."""
    if not summary.get("candidates"):
        return None
    rows = [
        [c["name"], decimal(c.get("value")), f"{c['seconds']:.1f}", _outcome(c)]
        for c in summary["candidates"]
    ]
    measure = summary["metric"] + (", corrected" if rates(summary) else "")
    return Table("Candidates", ["Candidate", measure, "Seconds", "Outcome"], rows)


def _outcome(candidate: Summary) -> str:
    weight, dropped = candidate.get("weight"), candidate.get("dropped")
    if weight:
        return "chosen" if weight > 1 - 1e-9 else f"{weight:.0%} of the blend"
    if dropped:
        return dropped if isinstance(dropped, str) else "dropped early"
    return "not used"


def suspects(summary: Summary, rows: Sequence[Summary]) -> Table | None:
    """The rows whose labels are most likely to be wrong."""
    if not rows or rates_are_unknown(summary):
        return None
    names = {"row": "Row", "label": "Label", "p_wrong": "Chance it is wrong, at these rates"}
    cells = [[_suspect_cell(key, cell) for key, cell in row.items()] for row in rows]
    return Table("Most suspect rows", [names.get(key, key) for key in rows[0]], cells)


def _suspect_cell(key: str, cell: object) -> str:
    if key == "p_wrong" and isinstance(cell, float):
        return "over 99%" if cell > 0.99 else percent(cell)  # The rates are never known well enough for more.
    return "" if cell is None else str(cell)
