"""The command `export`."""

from typing import Annotated, Any

from metricfit._cli.options import Json, ModelPath, given, option, protect, reads_data, source
from metricfit._cli.output import print_findings, print_json, say
from metricfit._cli.repeats import with_repeats
from metricfit._cli.waiting import waiting
from metricfit._report.spelling import count, counted


@reads_data
def export(
    model: ModelPath,
    output: Annotated[str, option("-o", "--output", metavar="FILE", help="The .onnx or .sql file to write.")],
    dialect: Annotated[
        str | None,
        option(
            "--dialect",
            metavar="NAME",
            help="duckdb, postgres or sqlite; or, never run, another of SQLGlot's. Default: duckdb.",
        ),
    ] = None,
    table: Annotated[
        str | None, option("--table", metavar="NAME", help="The table that the query reads. Default: data.")
    ] = None,
    check: Annotated[
        list[str] | None,
        option("--check", metavar="DATA", help="Run the export on these rows first, and fail if any differ."),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write a model as ONNX or SQL, from raw columns to the decision.

    Hashed text, neighbours and networks cannot be exported. fit --portable does without them.
    """
    protect(model, output)
    options |= given(dialect=dialect, table=table, check=check and source(check))
    with waiting(quiet=as_json):
        from metricfit._workflows.model import load

        result = with_repeats(load(model).export(output, **options))
    if as_json:
        print_json(result)
        return
    print_findings(result, "warning")
    if result["checked_rows"]:
        say(
            f"The export decides as the model does on {counted(result['checked_rows'], 'row')}. Its scores "
            f"are within {result['largest_difference']:.1g} standard deviations."
        )
    say(f"Wrote {output}: {count(result['bytes'])} bytes, for {counted(len(result['inputs']), 'column')}.")
    print_findings(result, "info")
