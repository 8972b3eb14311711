"""The results of the commands, laid out for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from metricfit._cli.output import print_findings, print_json, print_table, say
from metricfit._report.spelling import Result, visible

_LONGEST_LIST = 20
_MOST_SUSPECTS = 10


def print_result(
    result: Result, as_json: bool, suspects: Sequence[Result] = (), **written: str | None
) -> None:
    """The result of any command that gives figures. `written` names the output files by what they hold."""
    if as_json:
        print_json(result)
        return
    print_findings(result, "warning")
    _print_figures(result, suspects)
    if files := [f"the {what} to {path}" for what, path in written.items() if path is not None]:
        say(f"Wrote {' and '.join(files)}.")
    print_findings(result, "info")


def print_info(info: Mapping[str, Any]) -> None:
    """A model's facts as an indented list, then the result of its training."""
    apart = ("columns", "reading", "holds_statistics", "adjusted", "summary", "findings", "notes")
    for line in _lines({key: value for key, value in info.items() if key not in apart}, ""):
        say(line)
    if held := info["holds_statistics"]:
        say("holds statistics for each value of:")
        for table in held:
            say(f"  {' with '.join(map(visible, table['columns']))}: {table['values']:,} values")
    for step in info["adjusted"]:
        say(
            f"adjusted by {step['by']}: threshold {step['earlier_threshold']:.6g} ({step['earlier_rule']}) "
            f"to {step['threshold']:.6g} ({step['threshold_rule']}){', recalibrated' * step['recalibrated']}"
        )
    say("columns:")
    for entry in info["reading"]:
        say(f"  {visible(entry['column'])}: {entry['kind']}. {entry['rule']}".rstrip())
    say()
    print_result(info["summary"], as_json=False)


def _print_figures(result: Result, suspects: Sequence[Result] = ()) -> None:
    from metricfit._report import segments, sentences, tables  # These load NumPy, which --help does without.

    for sentence in sentences.opening(result):
        say(sentence)
    print_table(tables.measures(result))
    if not sentences.is_audit(result):  # An audit's opening is its rates.
        print_table(tables.rates(result))
    for table in (tables.promises, tables.against, tables.periods, tables.drift, tables.backtest):
        print_table(table(result))
    for column, (figures, _) in segments.tables(result, ranges=False).items():
        print_table(figures)
        for sentence in segments.gaps(result, column):
            say(sentence)
    print_table(tables.entities(result))
    print_table(tables.candidates(result))
    print_table(tables.suspects(result, suspects[:_MOST_SUSPECTS]))
    say()
    if "chosen" in result:
        say(f"Model: {result['chosen']}. Passes over the data: {result['passes']}.")
    if result.get("threshold") is not None:
        rule = f" ({result['threshold_rule']})" if result.get("threshold_rule") else ""
        say(f"Threshold: score above {result['threshold']:.6g}{rule}.")
    for sentence in filter(None, (sentences.basis(result), sentences.rates_basis(result))):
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
