"""The report page and the notebook summary."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from metricfit._files import PathLike, replace_whole
from metricfit._report import charts, sentences, tables
from metricfit._report.content import Content
from metricfit._report.curves import Reliability, threshold_table, with_usual_measures
from metricfit._report.spelling import Result, known, percent, span, visible
from metricfit._types import Array
from metricfit._version import __version__

_MOST_COLUMNS = 15
_MOST_EFFECTS = 12
_MOST_CATEGORIES = 12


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
    """One column's effect: a chart for numbers and dates, bars for categories."""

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


def effects(given: list[tuple[str, Array, Array]], columns: list[tuple[str, float]]) -> list[Effect]:
    """The effects of the most important columns, on one scale so that they can be compared."""
    importance = dict(columns)
    arrays = [(name, np.asarray(x), np.asarray(added, float)) for name, x, added in given if len(x)]
    arrays.sort(key=lambda item: (-importance.get(item[0], 0), -np.ptp(item[2])))
    shown = arrays[:_MOST_EFFECTS]
    low = min([0.0, *(added.min() for _, _, added in shown)])
    high = max([0.0, *(added.max() for _, _, added in shown)])
    margin = 0.05 * (high - low) or 1.0
    limits = (low - margin, high + margin)
    return [_effect(f"effect{i}", *item, limits) for i, item in enumerate(shown)]


def _effect(id_: str, column: str, values: Array, added: Array, limits: tuple[float, float]) -> Effect:
    if values.dtype.kind in "fiuM":
        return Effect(column, id_, svg=charts.effect(id_, values, added, limits))
    strongest = np.argsort(-np.abs(added), kind="stable")[:_MOST_CATEGORIES]
    scale = 100 / (limits[1] - limits[0])
    bars = [
        Bar(str(name), f"{size:+.2f}", abs(size) * scale, (min(size, 0) - limits[0]) * scale, size < 0)
        for name, size in sorted(zip(values[strongest], added[strongest]), key=lambda pair: -pair[1])
    ]
    return Effect(column, id_, bars=bars, left_out=len(values) - len(bars))


_TITLES = {
    "fit": "Training report",
    "evaluate": "Evaluation report",
    "monitor": "Monitoring report",
    "audit": "Label audit",
}
_MOST_SUSPECTS = 25


def write_report(content: Content, path: PathLike) -> None:
    """Write one HTML file that needs no script and no network."""
    result = content.result
    if content.curve is not None and content.kind != "audit":
        result = with_usual_measures(result, content.curve)
    page = _render(
        "monitor.html" if content.kind == "monitor" else "report.html",
        result,
        kind=content.kind,
        title=_TITLES[content.kind],
        source=content.source,
        version=__version__,
        command=content.command,
        date=date.today().isoformat(),
        spreads=content.spreads,
        scorecard=content.scorecard,
        points=tables.points(content.scorecard) if content.scorecard else [],
        segments={
            name: (*own, tables.segment_gaps(result, name))
            for name, own in tables.segments(result, ranges=True).items()
        },
        tiles=_tiles(result),
        corrected=content.corrected is not None,
        suspects=tables.suspects(result, content.suspects[:_MOST_SUSPECTS]),
        **_drawn(content),
    )
    with replace_whole(path) as file:
        file.write(page.encode())


def summary_html(result: Result) -> str:
    """A fragment for a notebook cell, which leaves the notebook's own styles alone."""
    return _render("summary.html", result)


def _render(template: str, result: Result, **more: Any) -> str:
    environment = Environment(
        loader=PackageLoader("metricfit._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if hasattr(value, "__html__") else visible(value),
    )
    environment.filters["percent"] = percent
    return environment.get_template(template).render(
        result=result,
        warnings=[f["message"] for f in result["findings"] if f["level"] == "warning"],
        notes=[f["message"] for f in result["findings"] if f["level"] == "info"],
        opening=sentences.opening(result),
        basis=sentences.basis(result),
        rates_basis=sentences.rates_basis(result),
        measures=tables.measures(result),
        rates=tables.rates(result),
        backtest=tables.backtest(result),
        entities=tables.entities(result),
        candidates=tables.candidates(result),
        periods=tables.periods(result),
        promises=tables.promises(result),
        against=tables.against(result),
        drift=tables.drift(result),
        **more,
    )


def _drawn(content: Content) -> dict[str, Any]:
    """The parts that need Matplotlib, which a notebook summary should not wait for."""
    from metricfit._report import charts

    parts: dict[str, Any] = dict.fromkeys(("roc", "alerts", "thresholds", "calibration", "windows", "scores"))
    with charts.house_style():
        if (curve := content.curve) is not None:
            parts["roc"] = charts.roc(content, curve)
            parts["alerts"] = charts.alerts(content, curve)
            parts["thresholds"] = threshold_table(content, curve)
            if content.calibration is not None:
                truth = content.risk or content.corrected or curve
                bins = Reliability.of(truth, content.calibration(truth.scores))
                parts["calibration"], parts["calibrated"] = charts.calibration(bins), bins.sentences()
        if content.result.get("backtest") or content.result.get("periods"):
            parts["windows"] = charts.over_time(content.result)
        if content.scores is not None:
            parts["scores"] = charts.scores(*content.scores)
        parts["importance"] = importance_bars(content.columns)
        parts["effects"] = effects(content.effects, content.columns)
    return parts


def _tiles(result: Result) -> list[tuple[str, str, str]]:
    """The headline figures: a name, a value and a range for each."""
    shares = {}
    if at := result.get("at_threshold"):
        shares = {
            "Weight flagged" if result.get("weighted") else "Rows flagged": at["flagged"],
            "Flagged rows that are positive": at["precision"],
            "Positives missed": sentences.missed(at["recall"]),
        }
        if sentences.is_monitor(result):
            shares = {name + ", estimated" * bool(n): share for n, (name, share) in enumerate(shares.items())}
        if "amount" in at:
            shares["Money caught"] = at["amount"]
    elif tables.rates(result) and not sentences.rates_are_unproven(result):
        bound = ", at most" if sentences.rates_are_estimated(result) else ""
        shares = {name + bound: result[key] for key, name in tables.RATE_NAMES.items()}
    return [
        (name, percent(share["value"]), "" if share["low"] == share["high"] else span(share, percent))
        for name, share in shares.items()
    ]
