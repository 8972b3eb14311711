"""The result of a model of many classes or labels, as sentences and tables."""

from metricfit._errors import quote
from metricfit._report import sentences, tables
from metricfit._report.spelling import NO_VALUE, Result, count, counted, percent, ranged
from metricfit._report.tables import TextTable
from metricfit.metrics._classes import CLASS_MEASURES

_WIDEST_MATRIX = 12  # In the terminal. The report has any.


def _noun(result: Result) -> str:
    exclusive = sentences.is_audit(result) or "accuracy" in (result.get("promised") or result)["metrics"]
    return "class" if exclusive else "label"


def opening(result: Result) -> list[str]:
    """What a reader who stops after one paragraph should know."""
    classes, noun = result["classes"], _noun(result)
    if sentences.is_monitor(result):
        return [sentences.monitoring_status(result), f"There are {counted(result['rows'], 'row')}."]
    table = "training table" if result.get("adjusted") else "table"
    kinds = f"{len(classes)} {'classes' if noun == 'class' else 'labels'}"
    told = [f"There are {kinds}, and the {table} has {counted(result['rows'], 'row')}."]
    if sentences.is_audit(result):
        wrong = counted(result["expected_wrong"], "label")
        return [*told, f"Up to about {wrong} may be wrong, unless the classes simply overlap."]
    key, start = result["metric"], "On new rows, expect" if "chosen" in result else "These rows give"
    told.append(f"{start} {key} {ranged(result['metrics'][key])}.")
    if recalls := {name: each["at_threshold"]["recall"] for name, each in classes.items() if each["rows"]}:
        worst = min(recalls, key=lambda name: recalls[name]["value"])
        found = ranged(recalls[worst], percent)
        told.append(f"The {noun} that is found least often is {quote(worst)}: {found} of its rows.")
    return told + sentences.status(result)


def class_tables(result: Result, *, terminal: bool = False) -> list[TextTable]:
    """Every table that the result has."""
    matrix = None if terminal and len(result["classes"]) > _WIDEST_MATRIX else _confusion(result)
    every = _measures(result), _each(result), matrix, _over_time(result), tables.drift(result)
    return [table for table in every if table]


def _measures(result: Result) -> TextTable | None:
    if "metrics" not in result:
        return None
    sides = (
        {"Promised": result["promised"], "Delivered": result}
        if "promised" in result
        else {"Value (95% interval)": result}
    )
    keys = list(dict.fromkeys([result["metric"], *result["metrics"]]))
    rows = [[key, *(ranged(side["metrics"][key]) for side in sides.values())] for key in keys]
    return TextTable(
        "Measures", ["Measure", *sides], rows, [CLASS_MEASURES[key].words for key in keys], marked=0
    )


def _each(result: Result) -> TextTable:
    noun, rows = _noun(result), []
    for name, each in result["classes"].items():
        if sentences.is_audit(result):
            header, cells = ["Rows", "Wrong, at most"], [count(each["rows"]), count(each["expected_wrong"])]
        else:
            flagged, precision, recall = (ranged(share, percent) for share in each["at_threshold"].values())
            if sentences.is_monitor(result):
                promise = ranged(result["promised"]["classes"][name]["at_threshold"]["flagged"], percent)
                header = ["Predicted", "Promised", "Est. precision", "Est. recall"]
                cells = [flagged, promise, precision, recall]
            else:
                header = ["Rows", "Predicted", "Precision", "Recall", "F1", "AUC"]
                known = [recall, *map(ranged, each["metrics"].values())] if each["rows"] else [NO_VALUE] * 3
                cells = [count(each["rows"]), flagged, precision, *known]
        rows.append([name, *cells])
    return TextTable(f"Each {noun}", [noun.capitalize(), *header], rows, stacked=True)


def _confusion(result: Result) -> TextTable | None:
    if not (matrix := result.get("confusion")):
        return None
    rows = [[name, *map(count, line)] for name, line in zip(result["classes"], matrix)]
    return TextTable("Confusion matrix", ["True \\ predicted", *result["classes"]], rows)


def _over_time(result: Result) -> TextTable | None:
    """The windows of a backtest, or the periods of `evaluate` or `monitor`."""
    windows = {
        " to ".join(dict.fromkeys(tables.short_times(result, w))): w for w in result.get("backtest", ())
    }
    parts = windows or {period["period"]: period for period in result.get("periods", ())}
    keys, rows = [result["metric"]] if "metric" in result else [], []
    for name, part in parts.items():
        figures = (ranged(part["metrics"][key]) if part["metrics"] else NO_VALUE for key in keys)
        rows.append([name, count(part["rows"]), *figures, *([] if windows else [part["status"]])])
    header = ["Window", "Rows", *keys] if windows else ["Period", "Rows", *keys, "Status"]
    return TextTable("Backtest" if windows else "Periods", header, rows) if rows else None
