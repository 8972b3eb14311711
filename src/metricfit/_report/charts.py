"""The report's charts, as inline SVG or as bars for a template to lay out.

No text of the user's reaches Matplotlib, which would read dollar signs as mathematics. Column and
category names are set in HTML, around the charts.
"""

import io
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullLocator

from metricfit._report.content import Content
from metricfit._report.curves import Cuts, smallest_share
from metricfit._report.sentences import corrected_heading, is_monitor, is_vague_measure
from metricfit._report.spelling import Result, is_vague, known, percent
from metricfit._report.tables import short_times
from metricfit._results import CalibrationBand
from metricfit._types import Array
from metricfit.metrics._curve import Curve

_BLUE, _ORANGE, _INK, _GREY = "#1f5fa8", "#c2570c", "#1c2430", "#5b6676"
_AT_THRESHOLD = {"precision": _ORANGE, "recall": _BLUE, "flagged": _GREY}
_MOST_TICKS = 5
_MOST_COLUMNS = 15
_MOST_CATEGORIES = 12
_POINTS = 400  # On each line, whatever the number of rows.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "metricfit",
    "font.size": 11,
    "axes.edgecolor": "#b9c1cc",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": _GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e8ecf1",
    "legend.fontsize": 10,
    "legend.edgecolor": "none",
    "lines.linewidth": 2,
    "text.color": _INK,
    "xtick.color": _GREY,
    "xtick.major.pad": 7,
    "xtick.major.size": 0,
    "ytick.color": _GREY,
    "ytick.major.pad": 5,
    "ytick.major.size": 0,
}
_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.4g}%")


def house_style() -> AbstractContextManager[None]:
    """Draw in the report's style, whatever the user's own Matplotlib settings are."""
    return matplotlib.style.context(["default", _STYLE])  # type: ignore[list-item, unused-ignore]


def roc(content: Content, curve: Curve) -> str:
    """Recall against the false-alarm rate, up to the rates that the measure and threshold concern."""
    cuts = Cuts.of(curve)
    cut = None if content.threshold is None else curve.cut(content.threshold)
    limit = _measured_fpr(content, cuts)
    reach = max(limit or 0, 0 if cut is None else cuts.fpr[cut])
    right = min(1.0, max(2.5 * reach, 0.005)) if reach else 1.0
    axes = _axes("False-alarm rate: negatives flagged", "Recall: positives found", shares="xy")
    if limit:
        axes.axvspan(0, limit, color=_BLUE, alpha=0.08, linewidth=0, label="Measured region")
    grid, top = np.linspace(0, right, _POINTS), right
    for line, dashes, label in _versions(content, cuts):
        recall = np.interp(grid, np.maximum.accumulate(line.fpr), line.recall)
        axes.plot([0, *grid], [0, *recall], dashes, color=_BLUE, label=label or "Model")
        top = max(top, recall.max())
    axes.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=1.2, label="Guessing")
    if cut is not None:
        axes.plot(cuts.fpr[cut], cuts.recall[cut], "o", color=_INK, label="Threshold", clip_on=False)
    axes.set(xlim=(0, right), ylim=(0, min(1.02, 1.15 * top)))
    return _svg(axes, "roc")


def alerts(content: Content, curve: Curve) -> str:
    """Precision and recall against the number of rows flagged, in a table of the size that was read."""
    cuts, rows = Cuts.of(curve), content.result["rows"]
    unit = ", in rows of average weight" if content.result.get("weighted") else ""
    axes = _axes(f"Number of alerts{unit}", "", shares="y")
    grid = np.geomspace(smallest_share(content), 1, _POINTS)
    for line, dashes, _ in _versions(content, cuts):
        hits = np.interp(grid, line.flagged, line.precision * line.flagged)
        recall = np.interp(grid, line.flagged, line.recall)
        for shares, colour, name in ((hits / grid, _ORANGE, "Precision"), (recall, _BLUE, "Recall")):
            axes.plot(grid * rows, shares, dashes, color=colour, label=name if line is cuts else None)
    if content.corrected is not None:
        axes.plot([], [], "--", color=_GREY, label=corrected_heading(content.result))
    if content.threshold is not None and (cut := curve.cut(content.threshold)):
        axes.axvline(cuts.flagged[cut] * rows, color=_INK, linewidth=1, label="Threshold")
    axes.set(xscale="log", ylim=(0, 1.02), xmargin=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_locator(NullLocator())
    return _svg(axes, "alerts")


def calibration(bands: list[CalibrationBand]) -> str:
    """The share of positives found against the probability that was promised."""
    shares = np.array([(band["expected"], band["observed"]) for band in bands]).T / [b["rows"] for b in bands]
    top = min(1.02, max(1.15 * shares.max(), 1e-6))
    axes = _axes("Probability given by the model", "Share that were positive", shares="xy")
    axes.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=1.2, label="Perfect")
    axes.plot(*shares.clip(0, 1), "o-", color=_BLUE, markersize=5, label="Groups of rows", clip_on=False)
    axes.set(xlim=(0, top), ylim=(0, top))
    return _svg(axes, "calibration", legend="upper left")


def over_time(result: Result) -> tuple[str, str]:
    """By window or period: the measure, or a monitor's share flagged; and the figures at the threshold."""
    backtest, monitor = result.get("backtest"), is_monitor(result)
    parts = backtest or result["periods"]
    starts = [short_times(result, part)[0] if backtest else part["period"].split(" to ")[0] for part in parts]
    noun = "window" if backtest else "period"
    label = f"{noun.capitalize()} that starts"
    if not all(re.fullmatch(r"[-+.:\de ]{1,20}", start) for start in starts):
        noun, label = "file", "File, in the order of the table below"
        starts = [str(n + 1) for n in range(len(parts))]

    section, key = ("at_threshold", "flagged") if monitor else ("metrics", result["metric"])
    measured = _axes(label, "Share flagged", shares="y") if monitor else _axes(label, key)
    _error_bars(measured, [part[section].get(key, {}) for part in parts], _BLUE, f"In each {noun}")
    forecast = result.get("promised") or (result if backtest else None)
    band = forecast[section].get(key) if forecast else None
    if band and not (is_vague(band) if monitor else is_vague_measure(key, band)):
        name = "Forecast" if backtest else "Promised"
        measured.axhspan(band["low"], band["high"], color=_BLUE, alpha=0.12, linewidth=0, label=name)

    decided = _axes(label, "", shares="y")
    for name, colour in _AT_THRESHOLD.items():
        if name != key:
            estimates = [part["at_threshold"].get(name, {}) for part in parts]
            _error_bars(decided, estimates, colour, name.capitalize())

    step = -(-len(parts) // _MOST_TICKS)
    ticks = [start.replace(" ", "\n") for start in starts[::step]]
    for axes in (measured, decided):
        axes.set_xticks(range(0, len(parts), step), ticks, fontsize=9)
        axes.set_xlim(-0.5, len(parts) - 0.5)
        if monitor or axes is decided:
            axes.set_ylim(bottom=0)
    return _svg(measured, "windows"), _svg(decided, "decisions")


def _error_bars(axes: Axes, estimates: list[Result], colour: str, label: str) -> None:
    value, low, high = np.array([[e.get(end, np.nan) for e in estimates] for end in ("value", "low", "high")])
    errors = [value - low, high - value]
    axes.errorbar(
        range(len(value)), value, errors, fmt="o-", color=colour, elinewidth=1, markersize=4, label=label
    )


def scores(then: Array, now: Array, threshold: float) -> str:
    """The share of rows above each score, from evenly spaced quantiles. `then` may be empty."""
    axes = _axes("Score", "Share of rows above it", shares="y")
    for quantiles, colour, label in ((then, _GREY, "Held-out rows"), (now, _BLUE, "These rows")):
        if len(quantiles):
            above = 1 - (np.arange(len(quantiles)) + 0.5) / len(quantiles)
            axes.plot(quantiles, above, color=colour, label=label)
    axes.axvline(threshold, color=_INK, linewidth=1, label="Threshold")
    axes.set_ylim(0, 1.02)
    return _svg(axes, "scores")


@dataclass(frozen=True)
class Bar:
    """A labelled bar, which starts at `left` and is `width` long, in percent of its track."""

    name: str
    text: str
    width: float
    left: float = 0.0
    negative: bool = False


@dataclass(frozen=True)
class Effect:
    """One column's effect: a chart for numbers, bars for categories."""

    column: str
    id: str
    svg: str = ""
    bars: list[Bar] = field(default_factory=list)
    left_out: int = 0


def importance_bars(columns: list[tuple[str, float]]) -> list[Bar]:
    """The columns that matter most, each with its share of the total importance."""
    used = sorted(((n, v) for n, v in columns if known(v) and v > 0), key=lambda pair: -pair[1])
    total = sum(value for _, value in used)
    return [
        Bar(name, percent(value / total), 100 * value / used[0][1]) for name, value in used[:_MOST_COLUMNS]
    ]


def effects(given: list[tuple[str, Array, Array]]) -> list[Effect]:
    """The columns' effects, on one scale so that they can be compared."""
    shown = [(column, values, added) for column, values, added in given if len(values)]
    low = min([0.0, *(added.min() for _, _, added in shown)])
    high = max([0.0, *(added.max() for _, _, added in shown)])
    margin = 0.05 * (high - low) or 1.0
    limits = (low - margin, high + margin)
    return [_effect(f"effect{i}", *item, limits) for i, item in enumerate(shown)]


def _effect(id_: str, column: str, values: Array, added: Array, limits: tuple[float, float]) -> Effect:
    if values.dtype.kind == "f":
        axes = _axes("", "Added to the score", size=(3.9, 2.5))
        axes.axhline(0, color=_GREY, linewidth=0.8)
        axes.plot(values, added, color=_BLUE, marker="o" if len(values) < 3 else "")
        axes.set_ylim(*limits)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        return Effect(column, id_, svg=_svg(axes, id_, legend=None))
    strongest = np.argsort(-np.abs(added), kind="stable")[:_MOST_CATEGORIES]
    scale = 100 / (limits[1] - limits[0])
    bars = [
        Bar(str(name), f"{size:+.2f}", abs(size) * scale, (min(size, 0) - limits[0]) * scale, size < 0)
        for name, size in sorted(zip(values[strongest], added[strongest]), key=lambda pair: -pair[1])
    ]
    return Effect(column, id_, bars=bars, left_out=len(values) - len(bars))


def _measured_fpr(content: Content, cuts: Cuts) -> float | None:
    """The false-alarm rate up to which the measure looks, if it has one."""
    measure = content.measure
    if measure is None or measure.top is None:
        return measure.max_fpr if measure else None
    share = measure.top / content.result["rows"] if measure.is_count else measure.top
    return float(np.interp(share, cuts.flagged, cuts.fpr))


def _versions(content: Content, cuts: Cuts) -> list[tuple[Cuts, str, str]]:
    """The observed outcome and, if there is one, the corrected: each with its line style and label."""
    if content.corrected is None:
        return [(cuts, "-", "")]
    return [(cuts, "-", "Observed"), (Cuts.of(content.corrected), "--", corrected_heading(content.result))]


def _axes(xlabel: str, ylabel: str, shares: str = "", size: tuple[float, float] = (4.9, 3.6)) -> Axes:
    """An empty chart. The axes that `shares` names, x or y, are marked in percent."""
    axes = Figure(figsize=size, layout="constrained").add_subplot()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.locator_params(nbins=5)
    for name in shares:
        getattr(axes, f"{name}axis").set_major_formatter(_PERCENT)
    return axes


def _svg(axes: Axes, name: str, legend: Any = "best") -> str:
    """The chart as an element for a page: no prologue or namespaces, and ids of its own."""
    if legend:
        axes.legend(loc=legend)
    file, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    match = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', file.getvalue(), re.DOTALL)
    assert match is not None
    body = re.sub(r"<style.*?</style>", "", match[2], flags=re.DOTALL)
    body = re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{name}-", body)
    return f'<svg {match[1]} role="img" aria-labelledby="{name}-caption">{body}'
