"""The report page and the notebook summary."""

from datetime import date
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from metricfit._errors import visible
from metricfit._files import PathLike, replace_whole
from metricfit._report import sentences, tables
from metricfit._report.content import Content
from metricfit._report.curves import Reliability, threshold_table, with_usual_measures
from metricfit._report.spelling import Result, percent, span
from metricfit._version import __version__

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
        content=content,
        title=_TITLES[content.kind],
        version=__version__,
        date=date.today().isoformat(),
        points=tables.points(content.scorecard) if content.scorecard else [],
        segments=tables.segments(result, ranges=True),
        tiles=_tiles(result),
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
    """Draw the charts. Only this imports Matplotlib, which a notebook summary should not wait for."""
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
        parts["importance"] = charts.importance_bars(content.columns)
        parts["effects"] = charts.effects(content.effects, content.columns)
    return parts


def _tiles(result: Result) -> list[tuple[str, str, str]]:
    """The headline figures: a name, a value and a range for each."""
    shares = {}
    if at := result.get("at_threshold"):
        estimated = ", estimated" if sentences.is_monitor(result) else ""
        shares = {
            "Weight flagged" if result.get("weighted") else "Rows flagged": at["flagged"],
            f"Flagged rows that are positive{estimated}": at["precision"],
            f"Positives missed{estimated}": sentences.missed(at["recall"]),
        }
        if "amount" in at:
            shares["Money caught"] = at["amount"]
    elif tables.rates(result) and not sentences.rates_are_unproven(result):
        bound = ", at most" if sentences.rates_are_estimated(result) else ""
        shares = {name + bound: result[key] for key, name in tables.RATE_NAMES.items()}
    return [
        (name, percent(share["value"]), "" if share["low"] == share["high"] else span(share, percent))
        for name, share in shares.items()
    ]
