"""A scorecard or a list of rules as tables and sentences. Each takes the result of `fit`, or of `adjust`."""

from typing import Any

from metricfit._report.spelling import NO_VALUE, Result, count, decimal, percent, ranged
from metricfit._report.tables import TextTable


def item_columns(card: Result) -> dict[str, list[Any]]:
    """The columns of `Model.items`."""
    columns = {name: [item[name] for item in card["items"]] for name in ("condition", "columns", "points")}
    if card["kind"] == "rules":
        lines = [_line_of(card, points) for points in columns["points"]]
        columns["rows"] = [line["rows"] if line else 0 for line in lines]
        for name, key in (("precision", "value"), ("precision_low", "low"), ("precision_high", "high")):
            columns[name] = [line["risk"][key] if line else None for line in lines]
    return columns


def _line_of(card: Result, points: int) -> Result | None:
    return next((line for line in card["totals"] if line["lowest"] == points), None)


def card_tables(result: Result) -> list[TextTable]:
    """A scorecard's items and its risk at each total; or the rules, each with its precision; or nothing."""
    if not (card := result.get("card")):
        return []
    items = [[item["condition"], str(item["points"])] for item in card["items"]]
    if card["kind"] == "rules":
        rules = [*items, ["(otherwise)" if items else "(every row)", "0"]]
        rows = [[*rule, *_figures(result, _line_of(card, int(rule[1])))] for rule in rules]
        header = ["First rule that holds", "Score", "Rows", "Precision", "Share down to here", "Flagged"]
        return [TextTable("The rules", _for_ranking(result, header), rows)]
    rows = [[_totals(line), *_figures(result, line)] for line in card["totals"]]
    header = ["Total", "Rows", "Risk", "Share down to here", "Flagged"]
    return [
        TextTable("The scorecard", ["Condition", "Points"], items or [["(none was found)", "0"]]),
        TextTable("The risk at each total", _for_ranking(result, header), rows),
    ]


def _totals(line: Result) -> str:
    return " to ".join(map(str, dict.fromkeys([line["lowest"], line["highest"]])))


def _figures(result: Result, line: Result | None) -> list[str]:
    if line is None:
        return _for_ranking(result, ["0", NO_VALUE, NO_VALUE, NO_VALUE])
    least = int(result["threshold"] // 1) + 1
    flagged = "yes" if line["lowest"] >= least else "no" if line["highest"] < least else f"from {least}"
    cells = [count(line["rows"]), ranged(line["risk"], percent), percent(line["flagged"]), flagged]
    return _for_ranking(result, cells)


def _for_ranking(result: Result, cells: list[str]) -> list[str]:
    """The cells, without the two on the threshold if that is on expected amounts and not on totals."""
    return cells[:-2] if result["card"]["by_amount"] else cells


def card_sentences(result: Result) -> list[str]:
    """How the card is read, and what it gives up against the default model."""
    if not (card := result.get("card")):
        return []
    sentences = [
        "A row's score is the sum of its points."
        if card["kind"] == "scorecard"
        else "A row gets the score of the first rule that it meets."
    ]
    if card["by_amount"]:
        sentences = ["A row's score is the risk of its points, times its amount."]
    else:
        sentences.append("Equal scores are flagged together, so a threshold can flag only the shares shown.")
    if default := card["default"]:
        key, lead = default["metric"], default["lead"]
        noise = ", which is within noise" if lead["low"] <= 0 <= lead["high"] else ""
        ahead = {"value": -lead["value"], "low": -lead["high"], "high": -lead["low"]}
        outcome = f"gives up {ranged(lead)}" if lead["value"] >= 0 else f"is ahead by {ranged(ahead)}"
        sentences.append(
            f"The default model reaches {key} {decimal(default['value'])} on {count(default['rows'])} "
            f"held-out rows. There, the card {outcome}{noise}."
        )
    return sentences
