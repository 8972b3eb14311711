"""The commands that work on data and models. Each calls the function that Python users call."""

import sys
from typing import Annotated, Any

import typer

from metricfit._cli.exits import ALARM, quiet_when_the_reader_leaves
from metricfit._cli.options import (
    Amount,
    Data,
    Heading,
    Json,
    Keep,
    ModelPath,
    Noise,
    Raw,
    Report,
    Scores,
    Threshold,
    given,
    option,
    protect,
    reads_data,
    source,
    with_repeats,
)
from metricfit._cli.output import print_findings, print_info, print_json, print_result, say, tell
from metricfit._cli.waiting import waiting
from metricfit._errors import InputError
from metricfit._files import is_standard_output
from metricfit._report.spelling import count, counted, percent
from metricfit._runtime import counting

# Spelled out, since the definitions need NumPy and --help does without it. A test keeps the two alike.
_MEASURES = (
    "auc, gini, ks, ap, pauc@0.05, recall@fpr=0.01, recall@precision=0.9, prec@500, prec@2%, lift@5%, "
    "amount@5%, prbep, f1, f2, f0.5, accuracy"
)


@reads_data
def fit(
    data: Data,
    output: Annotated[str, option("-o", "--output", metavar="MODEL", help="The model file to write.")],
    metric: Annotated[
        str | None, option("--metric", metavar="M", help=f"What to train for: {_MEASURES}. Default: auc.")
    ] = None,
    model: Annotated[
        str | None,
        option(
            "--model",
            group=Heading.MODEL,
            metavar="FAMILY",
            help="linear, additive, kernel, trees, knn or network. "
            "Default: auto, which compares and blends families.",
        ),
    ] = None,
    solver: Annotated[
        str | None,
        option(
            "--solver",
            group=Heading.MODEL,
            metavar="NAME",
            help="Run one solver alone, such as exact or 1pmb. Default: auto.",
        ),
    ] = None,
    effort: Annotated[
        str | None,
        option(
            "--effort",
            group=Heading.MODEL,
            metavar="LEVEL",
            help="quick for a first look, or best to try much more. Default: normal.",
        ),
    ] = None,
    time_limit: Annotated[
        str | None,
        option(
            "--time-limit",
            group=Heading.MODEL,
            metavar="LENGTH",
            help="Save the best model found within this time, such as 90s.",
        ),
    ] = None,
    threshold: Threshold = None,
    noise: Noise = None,
    amount: Amount = None,
    monotone: Annotated[
        list[str] | None,
        option(
            "--monotone",
            group=Heading.SIGN_OFF,
            metavar="COL=up|down",
            help="Let the score only rise, or only fall, with a number. Repeatable.",
        ),
    ] = None,
    portable: Annotated[
        bool,
        option(
            "--portable",
            group=Heading.DEPLOY,
            help="Make a model that export always takes, and that holds no training rows.",
        ),
    ] = False,
    validation: Annotated[
        list[str] | None,
        option(
            "--validation",
            group=Heading.TRUST,
            metavar="DATA",
            help="Your own held-out rows, never trained on. Repeatable.",
        ),
    ] = None,
    label_delay: Annotated[
        str | None,
        option(
            "--label-delay",
            group=Heading.TRUST,
            metavar="LENGTH",
            help="With --time: how late a label is known, such as 7d.",
        ),
    ] = None,
    state: Annotated[
        str | None,
        option(
            "--state",
            group=Heading.RESOURCES,
            metavar="DIR",
            help="Keep summaries and sampled rows here, to go on after a kill or to add new files.",
        ),
    ] = None,
    report: Report = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train a model, and estimate how well it will do.

    Needs --target and -o. DATA is one or more files, a folder, a glob, or - for standard input. Without
    --threshold, the threshold is what the measure implies, or the best F1 for auc, gini and ap.
    """
    options |= given(metric=metric, model=model, solver=solver, threshold=threshold, noise=noise, state=state)
    options |= given(validation=validation and source(validation), label_delay=label_delay)
    options |= given(
        effort=effort, time_limit=time_limit, amount=amount, monotone=monotone, portable=portable
    )
    with counting(), waiting(quiet=as_json):
        from metricfit._fit.pipeline import fit

        trained = fit(source(data), output=output, report=report, **options)
    print_result(with_repeats(trained.summary), as_json, model=output, report=report)


@reads_data
def predict(
    model: ModelPath,
    data: Data,
    output: Annotated[
        str | None,
        option("-o", "--output", metavar="FILE", help="A CSV or Parquet file. Default: standard output."),
    ] = None,
    top: Annotated[
        str | None,
        option(
            "--top",
            metavar="N",
            help="Write only the highest scores, best first: a count, or a share such as 2%.",
        ),
    ] = None,
    explain: Annotated[
        int | None,
        option(
            "--explain",
            group=Heading.SIGN_OFF,
            metavar="N",
            min=0,
            help="Add the N columns that move each row's score most.",
        ),
    ] = None,
    adverse: Annotated[
        bool,
        option(
            "--adverse",
            group=Heading.SIGN_OFF,
            help="With --explain: only the columns that raised the score.",
        ),
    ] = False,
    keep: Keep = None,
    raw: Raw = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score rows with a saved model.

    Writes one row for each row of DATA, in order: row, the ID column if there is one, score,
    probability and prediction. For reasons, add --explain.
    """
    output = None if output == "-" else output
    if as_json and output is None:
        raise InputError("With --json, standard output holds the summary. Send the rows to a file with -o.")
    protect(model, output)
    with waiting(quiet=as_json, bar=output is not None or not sys.stdout.isatty()):
        from metricfit._scoring.model import load
        from metricfit._scoring.write import write_predictions

        options |= given(top=top, explain=explain, adverse=adverse, keep=keep, raw=raw)
        result = with_repeats(write_predictions(load(model), source(data), output, **options))
    if as_json:
        print_json(result)
        return
    print_findings(result, "warning")
    share = f" ({percent(result['flagged'] / result['rows'])})" if result["rows"] else ""
    counts = f"Scored {counted(result['rows'], 'row')}, and flagged {count(result['flagged'])}{share}."
    if output is not None and not is_standard_output(output):
        say(f"{counts} Wrote the predictions to {output}.")
    else:
        tell(counts)
    print_findings(result, "info")


@reads_data
def evaluate(
    files: Annotated[list[str], typer.Argument(metavar="[MODEL] DATA...")],
    metric: Annotated[
        list[str] | None, option("--metric", metavar="M", help=f"What to measure: {_MEASURES}. Repeatable.")
    ] = None,
    scores: Scores = None,
    threshold: Threshold = None,
    noise: Noise = None,
    against: Annotated[
        str | None,
        option(
            "--against",
            group=Heading.WATCH,
            metavar="MODEL|COL",
            help="Compare with another model file, or a column of scores.",
        ),
    ] = None,
    by: Annotated[
        list[str] | None,
        option(
            "--by",
            group=Heading.SIGN_OFF,
            metavar="COL",
            help="Give the figures of each value, or band, of a column. Repeatable.",
        ),
    ] = None,
    amount: Amount = None,
    report: Report = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Measure a model, or any scores, on labelled rows.

    Give MODEL and DATA, or DATA alone with --scores and --target.
    """
    options |= given(
        metric=tuple(metric or ()), scores=scores, threshold=threshold, noise=noise, report=report
    )
    options |= given(against=against, by=by, amount=amount)
    if len(files) < 2 if scores is None else files[0].endswith(".mfit"):
        raise InputError(
            "evaluate measures either a saved model (evaluate MODEL DATA) "
            "or another model's scores (evaluate DATA --scores COL --target COL)."
        )
    with waiting(quiet=as_json):
        if scores is None:
            from metricfit._scoring.model import load

            protect(files[0], report)
            result = load(files[0]).evaluate(source(files[1:]), **options)
        else:
            from metricfit._scoring.evaluate import evaluate

            result = evaluate(source(files), **options)
    print_result(with_repeats(result), as_json, report=report)


@reads_data
def audit(
    data: Data,
    output: Annotated[
        str | None,
        option(
            "-o",
            "--output",
            metavar="FILE",
            help="Write every row, most suspect first, or the --review queue, as CSV or Parquet.",
        ),
    ] = None,
    scores: Scores = None,
    noise: Noise = None,
    review: Annotated[
        int | None,
        option(
            "--review",
            group=Heading.WRONG_LABELS,
            metavar="N",
            help="Draw N rows to verify: mostly suspects, and some at random.",
        ),
    ] = None,
    keep: Keep = None,
    report: Report = None,
    raw: Raw = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Estimate how many labels are wrong, and rank the suspects.

    Needs --target. Scores each row with a model that did not learn from it, or uses --scores. The rates
    are estimated unless --noise gives them. To use the verdicts of a --review, join the queue's verdict
    and chance columns to the table, and name them with --checked and --checked-chance.
    """
    if output == "-":
        raise InputError("Standard output holds the audit's summary. Give -o the name of a file.")
    if review is not None and output is None:
        raise InputError("--review needs -o, to name the file for the queue.")
    options |= given(
        output=output, scores=scores, noise=noise, review=review, keep=keep, report=report, raw=raw
    )
    with waiting(quiet=as_json):
        from metricfit._audit.run import audit

        found = audit(source(data), **options)
    print_result(
        with_repeats(found.summary),
        as_json,
        found.suspects,
        **{"queue" if review else "rows": output},
        report=report,
    )


def info(model: ModelPath, as_json: Json = False) -> None:
    """Describe a saved model: its parts, columns and figures."""
    from metricfit._scoring.model import load

    (print_json if as_json else print_info)(load(model).info())


@reads_data
def monitor(
    model: ModelPath,
    data: Data,
    report: Report = None,
    fail: Annotated[bool, option("--fail", help="Exit with status 3 unless the status is ok.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Compare new rows with training. It needs no labels.

    With --time, or several files, each period is judged too.
    """
    protect(model, report)
    with waiting(quiet=as_json):
        from metricfit._scoring.model import load

        result = load(model).monitor(source(data), report=report, **options)
    with quiet_when_the_reader_leaves():
        print_result(with_repeats(result), as_json, report=report)
    if fail and result["status"] != "ok":
        raise typer.Exit(ALARM)


@reads_data
def adjust(
    model: ModelPath,
    output: Annotated[str, option("-o", "--output", metavar="MODEL", help="The new model file to write.")],
    data: Annotated[list[str] | None, typer.Argument(metavar="[DATA...]")] = None,
    threshold: Threshold = None,
    recalibrate: Annotated[
        bool, option("--recalibrate", help="Fit the probabilities anew, to labelled rows.")
    ] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Give a model another threshold, without training again.

    Without DATA, the held-out scores that fit saved set it. Rows without labels can set top=, and
    labelled ones any rule.
    """
    protect(model, output)
    options |= given(threshold=threshold, recalibrate=recalibrate)
    with waiting(quiet=as_json):
        from metricfit._scoring.model import load

        before = load(model)
        summary = before.adjust(source(data) if data else None, output=output, **options).summary
    if not as_json:  # What training found and compared is still in the model, and `info` shows it.
        fresh = [finding for finding in summary["findings"] if finding not in before.summary["findings"]]
        summary = {**summary, "findings": fresh, "candidates": []}
    print_result(with_repeats(summary), as_json, model=output)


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
        from metricfit._scoring.model import load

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
        from metricfit._history.run import run_history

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
