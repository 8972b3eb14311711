"""The segments of `evaluate --by` as tables, and their gaps as sentences. They state, and do not judge."""

from metricfit._errors import quote
from metricfit._report.spelling import NO_VALUE, Result, count, decimal, percent, ranged
from metricfit._report.tables import TextTable
from metricfit.metrics._spelling import plain

_NAMES = {
    "base_rate": "Base rate",
    "flagged": "Flagged",
    "precision": "Precision",
    "recall": "Recall",
    "fpr": "False-alarm rate",
    "auc": "AUC",
    "calibration": "Positives over expected",
}
_PLAIN = {"auc": decimal, "calibration": lambda value: f"{value:.2f}"}


def _figures(segment: Result) -> dict[str, Result]:
    """Without those that it has no rows for."""
    found = {**segment["metrics"], **segment["at_threshold"], **segment}
    return {
        key: found[key]
        for key in _NAMES
        if key in found and (found[key]["low"], found[key]["high"]) != (0, 1)
    }


def tables(result: Result, *, ranges: bool) -> dict[str, tuple[TextTable, TextTable]]:
    """For each column, the figures and their ratios."""
    found = {}
    for column, segments in result.get("segments", {}).items():
        keys = [key for key in _NAMES if any(key in _figures(own) for own in segments.values())]
        rows, ratios = [], []
        for name, segment in segments.items():
            own = _figures(segment)
            spell = {key: _PLAIN.get(key, percent) for key in own}
            cells = {
                key: ranged(own[key], spell[key]) if ranges else spell[key](own[key]["value"]) for key in own
            }
            rows.append([name, count(segment["rows"]), *(cells.get(key, NO_VALUE) for key in keys)])
            ratios.append(
                [
                    name,
                    *(
                        f"{segment['ratios'][key]:.2f}" if key in segment["ratios"] else NO_VALUE
                        for key in keys
                    ),
                ]
            )
        names = [_NAMES[key] for key in keys]
        found[column] = (
            TextTable(f"Segments of {column}", [column, "Rows", *names], rows, stacked=True),
            TextTable(f"Ratios in {column}", ["Over the highest", *names], ratios),
        )
    return found


def gaps(result: Result, column: str) -> list[str]:
    sentences = []
    for gap in (gap for gap in result["segment_gaps"] if gap["column"] == column):
        key, (high, low) = gap["figure"], gap["values"]
        spell, names = _PLAIN.get(key, percent), (gap["higher"], gap["lower"])
        times = f", or {plain(high / low)} times as high" if low and key != "auc" else ""
        sentence = (
            f"{_NAMES[key]}: {spell(high)} for {quote(names[0])} against {spell(low)} for "
            f"{quote(names[1])}{times}."
        )
        if key == "flagged":
            rates = (percent(result["segments"][column][name]["base_rate"]["value"]) for name in names)
            sentence += f" Their base rates are {next(rates)} and {next(rates)}."
        sentences.append(sentence)
    return sentences or [
        "No gap between these segments is more than noise. Small segments can hide a real one."
    ]
