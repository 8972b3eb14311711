"""The results of the commands, laid out for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from metricfit._cli.output import print_json, print_notes, print_table, say
from metricfit._report.spelling import Summary, visible

_LONGEST_LIST = 20
_MOST_SUSPECTS = 10


def print_result(
    summary: Summary, as_json: bool, suspects: Sequence[Summary] = (), **written: str | None
) -> None:
    """The result of `fit`, `evaluate` or `audit`. `written` names the output files by what they hold."""
    if as_json:
        print_json(summary)
        return
    _print_summary(summary, suspects)
    if files := [f"the {what} to {path}" for what, path in written.items() if path is not None]:
        say(f"Wrote {' and '.join(files)}.")
    print_notes(summary["notes"])


def print_info(info: Mapping[str, Any]) -> None:
    """A model's facts as an indented list, then the result of its training."""
    for line in _lines({key: value for key, value in info.items() if key not in ("summary", "notes")}, ""):
        say(line)
    summary = info.get("summary", {})
    if summary:
        say()
        _print_summary(summary)
    print_notes(dict.fromkeys([*info.get("notes", ()), *summary.get("notes", ())]))


def _print_summary(summary: Summary, suspects: Sequence[Summary] = ()) -> None:
    from metricfit._report import sentences, tables  # These load NumPy, which --help does without.

    for sentence in sentences.opening(summary):
        say(sentence)
    print_table(tables.measures(summary))
    if not sentences.is_audit(summary):  # An audit's opening is its rates.
        print_table(tables.rates(summary))
    print_table(tables.candidates(summary))
    print_table(tables.suspects(summary, suspects[:_MOST_SUSPECTS]))
    say()
    if "chosen" in summary:
        say(f"Model: {summary['chosen']}. Passes over the data: {summary['passes']}.")
    if summary.get("threshold") is not None:
        rule = f" ({summary['threshold_rule']})" if summary.get("threshold_rule") else ""
        say(f"Threshold: score above {summary['threshold']:.6g}{rule}.")
    for sentence in filter(None, (sentences.basis(summary), sentences.rates_basis(summary))):
        say(sentence)


def _lines(facts: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, value in facts.items():
        name = f"{indent}{visible(key).replace('_', ' ')}:"
        if value is None or (isinstance(value, Mapping | list | tuple) and not value):
            continue
        if isinstance(value, list) and isinstance(value[0], Mapping):
            value = dict(enumerate(value, 1))
        if isinstance(value, Mapping):
            yield name
            yield from _lines(value, indent + "  ")
        else:
            yield f"{name} {_spelled(value)}"


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple):
        more = len(value) - _LONGEST_LIST
        return ", ".join(map(_spelled, value[:_LONGEST_LIST])) + (f" and {more:,} more" if more > 0 else "")
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.6g}" if isinstance(value, float) else visible(value)
