"""The report page and the notebook summary.

Each section of a template asks `sentences`, `tables`, `curves` or `charts` for what it shows.
"""

from datetime import date
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from metricfit._errors import visible
from metricfit._files import REPORT, PathLike, replace_whole
from metricfit._findings import for_saving
from metricfit._io import arrow
from metricfit._io.people import names_people
from metricfit._report import cards, classes, curves, sentences, tables
from metricfit._report.content import Content
from metricfit._report.notes import leading_notes
from metricfit._report.spelling import TOO_LITTLE, Result, is_vague, percent, span
from metricfit._version import __version__

_TITLES = {
    "fit": "Training report",
    "evaluate": "Evaluation report",
    "monitor": "Monitoring report",
    "audit": "Label audit",
}


def write_report(content: Content, path: PathLike) -> None:
    """Write one HTML file that needs no script and no network."""
    from metricfit._report import charts  # It loads Matplotlib, which a notebook summary does without.

    result = for_saving(content.result)
    if content.curve is not None and content.kind != "audit":
        result = curves.with_usual_measures(result, content.curve)
    segments = result.get("segments", {})
    people = [
        name
        for name, values in segments.items()
        if names_people(name, arrow.strings(list(values)), complete="(other)" not in values)
    ]
    people += [name for name in (content.sign_off.people if content.sign_off else ()) if name in segments]
    result = {**result, "segments": {name: segments[name] for name in segments if name not in people}}
    template = "monitor.html" if content.kind == "monitor" else "report.html"
    template = "classes.html" if "classes" in result else template
    frame = {"title": _TITLES[content.kind], "version": __version__, "date": date.today().isoformat()}
    if content.sign_off:
        template, frame["title"] = "sign_off.html", "Model sign-off"
    with charts.house_style():
        page = _render(
            template, result, content=content, people=people, charts=charts, tiles=_tiles(result), **frame
        )
    with replace_whole(path, REPORT) as file:
        file.write(page.encode())


def summary_html(result: Result) -> str:
    """A fragment for a notebook cell, which leaves the notebook's own styles alone."""
    result = for_saving(result)
    return _render("summary.html", result, leading=leading_notes(result["findings"]))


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
    environment.globals.update(
        sentences=sentences, tables=tables, curves=curves, cards=cards, classes=classes
    )
    return environment.get_template(template).render(
        result=result,
        opening=(classes if "classes" in result else sentences).opening(result),
        warnings=[f["message"] for f in result["findings"] if f["level"] == "warning"],
        notes=[f["message"] for f in result["findings"] if f["level"] == "info"],
        **more,
    )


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
        (name, percent(share["value"]), TOO_LITTLE if is_vague(share) else _range(share))
        for name, share in shares.items()
    ]


def _range(share: Result) -> str:
    return "" if share["low"] == share["high"] else span(share, percent)
