"""The command `history`."""

from typing import Annotated, Any

from metricfit._cli.options import Data, Json, Raw, given, option, reads_data, source
from metricfit._cli.output import print_findings, print_json, say, tell
from metricfit._cli.repeats import with_repeats
from metricfit._cli.waiting import waiting
from metricfit._errors import InputError
from metricfit._files import is_standard_output
from metricfit._report.spelling import counted


@reads_data
def history(
    data: Data,
    entity: Annotated[
        list[str] | None,
        option("--entity", metavar="COL", help="Whose event it is, such as a card or a shop. Repeatable."),
    ] = None,
    output: Annotated[
        str | None, option("-o", "--output", metavar="FILE", help="The CSV or Parquet file to write.")
    ] = None,
    window: Annotated[
        list[str] | None,
        option(
            "--window",
            metavar="LENGTH",
            help="How far to look back, such as 1d. Repeatable. Default: by the table's time span.",
        ),
    ] = None,
    amount: Annotated[
        str | None, option("--amount", metavar="COL", help="Numbers to compare with the entity's usual one.")
    ] = None,
    label_delay: Annotated[
        str | None,
        option(
            "--label-delay", metavar="LENGTH", help="With --target: how late a label is known, such as 7d."
        ),
    ] = None,
    since: Annotated[
        str | None,
        option("--since", metavar="TIME", help="Write only the events from this time on. Needs --window."),
    ] = None,
    sql: Annotated[
        bool, option("--sql", help="Print a query that computes the same columns. -o is then optional.")
    ] = False,
    raw: Raw = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Add to each event what was known of its entities before it.

    Needs --time and --entity. Writes the same rows, in order, with counts in windows and the time since
    the last event. --amount and --target add more.
    """
    if output is None and not sql:
        raise InputError("history needs -o, to name the file to write, or --sql to print the query.")
    piped = output == "-" or is_standard_output(output)
    if piped and (sql or as_json):
        flag = "--json" if as_json else "--sql"
        raise InputError(f"With {flag}, standard output is in use. Give -o the name of a file.")
    options |= given(entity=entity, window=window, amount=amount, label_delay=label_delay)
    options |= given(since=since, sql=sql, raw=raw)
    with waiting(quiet=as_json, bar=not piped):
        from metricfit._workflows.history.run import run_history

        result = with_repeats(run_history(source(data), output, **options))
    if as_json:
        print_json(result)
        return
    print_findings(result, "warning")
    report = tell if piped or sql else say
    if sql:
        print(result["sql"] + ";")
    flags = " ".join(f"--window {length}" for length in result["windows"])
    again = "" if window else f" To get the same columns from another table, pass {flags}."
    report(f"Windows: {', '.join(result['windows'])}.{again}")
    if output is not None and not piped:
        added = counted(len(result["columns"]), "added column")
        report(f"Wrote {counted(result['rows'], 'row')} with {added} to {output}.")
    print_findings(result, "info")
