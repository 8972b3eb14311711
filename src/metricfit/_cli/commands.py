"""The commands. Each names its options, and calls the Python function."""

import re
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from metricfit._cli.exits import ALARM, quiet_when_the_reader_leaves
from metricfit._cli.options import takes
from metricfit._cli.output import (
    print_figures,
    print_info,
    print_json,
    print_result,
    print_table,
    say,
    tell,
    waiting,
)
from metricfit._errors import InputError, quote, without_secrets
from metricfit._files import MODEL, check_outputs, is_standard_output
from metricfit._findings import reported
from metricfit._report.spelling import count, counted, percent
from metricfit._runtime import counting, limit_threads

if TYPE_CHECKING:
    from metricfit._report.tables import TextTable
    from metricfit._scoring.model import Model
    from metricfit.consistency import Counterexample


Data = Annotated[list[str], typer.Argument(metavar="DATA...")]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL")]


_OF_EVENTS = "past events per unit"


def _load(model: str) -> "Model":
    from metricfit._scoring.model import load

    return load(model)


@takes(
    "output targets metric costs model max_items solver effort time_limit threshold noise amount monotone "
    "portable validation label_delay shuffled remember state report as_json "
    "entity window events_time " + _OF_EVENTS
)
def fit(data: Data, as_json: bool = False, **options: Any) -> None:
    """Train a model, and estimate how well it will do.

    Needs -o, and --target or --targets. DATA is one or more files, a folder, a glob, or - for standard
    input. Without --threshold, the threshold is what the measure implies, or the best F1 for auc, gini
    and ap. A target of three classes or more needs no --positive: all are learned.
    """
    with counting(), waiting(quiet=as_json):
        from metricfit._fit.pipeline import fit

        trained = fit(data, **options)
    print_figures(trained.summary, as_json, model=options["output"], report=options.get("report"))


@takes(f"output into top explain adverse wording keep raw as_json {_OF_EVENTS}")
def predict(model: ModelPath, data: Data, output: str = "-", as_json: bool = False, **options: Any) -> None:
    """Score rows with a saved model.

    Writes one row for each row of DATA, in order: row, the ID column if there is one, score,
    probability and prediction; or for many classes, prediction and a probability for each. For reasons,
    add --explain. With --per or --unit, or with --top and a model that has them, it writes each period's
    queue.
    """
    path = None if output == "-" else output
    places = [place for place in (path, options.get("into")) if place is not None]
    if as_json and not places:
        raise InputError("With --json, standard output holds the summary. Send the rows to a file with -o.")
    with waiting(quiet=as_json, bar=bool(places) or not sys.stdout.isatty()):
        from metricfit._io.labels import with_counts
        from metricfit._scoring.model import write_predictions

        result = write_predictions(_load(model), data, path, **options)

    def print_text() -> None:
        counts = f"Scored {counted(result['rows'], 'row')}"
        if "classes" in result:
            commonest = sorted(result["classes"].items(), key=lambda pair: -pair[1])
            counts += f", and predicted {with_counts(commonest)}."
        else:
            share = f" ({percent(result['flagged'] / result['rows'])})" if result["rows"] else ""
            counts += f", and flagged {count(result['flagged'])}{share}."
        if not places or is_standard_output(path):
            tell(counts)
        else:
            say(f"{counts} Wrote the predictions to {' and '.join(map(without_secrets, places))}.")

    print_result(result, as_json, print_text)


@takes(f"metric scores threshold noise against by amount report as_json {_OF_EVENTS}")
def evaluate(
    files: Annotated[list[str], typer.Argument(metavar="[MODEL] DATA...")],
    as_json: bool = False,
    **options: Any,
) -> None:
    """Measure a model, or any scores, on labelled rows.

    Give MODEL and DATA, or DATA alone with --scores and --target.
    """
    if files[0].endswith(".mfit") if "scores" in options else len(files) < 2:
        raise InputError(
            "evaluate measures either a saved model (evaluate MODEL DATA) "
            "or another model's scores (evaluate DATA --scores COL --target COL)."
        )
    with waiting(quiet=as_json):
        if "scores" in options:
            from metricfit._scoring.evaluate import evaluate

            result = evaluate(files, **options)
        else:
            result = _load(files[0]).evaluate(files[1:], **options)
    print_figures(result, as_json, report=options.get("report"))


@takes(
    f"output scores noise review keep report raw as_json entity window label_delay events_time {_OF_EVENTS}"
)
def audit(data: Data, output: str | None = None, as_json: bool = False, **options: Any) -> None:
    """Estimate how many labels are wrong, and rank the suspects.

    Needs --target. Scores each row with a model that did not learn from it, or uses --scores. The rates
    are estimated unless --noise gives them. To use the verdicts of a --review, join the queue's verdict
    and chance columns to the table, and name them with --checked and --checked-chance.
    """
    if output == "-":
        raise InputError("Standard output holds the audit's summary. Give -o the name of a file.")
    if "review" in options and output is None:
        raise InputError("--review needs -o, to name the file for the queue.")
    with waiting(quiet=as_json):
        from metricfit._audit.workflow import audit

        result = audit(data, output=output, **options)
    written = {"queue" if "review" in options else "rows": output, "report": options.get("report")}
    print_figures(result.summary, as_json, result.suspects, **written)


@takes("as_json", reads_data=False)
def info(model: ModelPath, as_json: bool = False) -> None:
    """Describe a saved model: its parts, columns and figures."""
    (print_json if as_json else print_info)(_load(model).info())


@takes(f"report fail as_json {_OF_EVENTS}")
def monitor(model: ModelPath, data: Data, fail: bool = False, as_json: bool = False, **options: Any) -> None:
    """Compare new rows with training. It needs no labels.

    With --time, or several files, each period is judged too.
    """
    with waiting(quiet=as_json):
        result = _load(model).monitor(data, **options)
    with quiet_when_the_reader_leaves():
        print_figures(result, as_json, report=options.get("report"))
    if fail and result["status"] != "ok":
        raise typer.Exit(ALARM)


@takes(f"output threshold metric costs recalibrate as_json {_OF_EVENTS}")
def adjust(
    model: ModelPath,
    data: Annotated[list[str] | None, typer.Argument(metavar="[DATA...]")] = None,
    as_json: bool = False,
    **options: Any,
) -> None:
    """Give a model another threshold, without training again.

    Without DATA, the held-out scores that fit saved set it. Rows without labels can set top=, and
    labelled ones any rule. For many classes or labels, labelled rows tune the decision anew.
    """
    check_outputs({MODEL: options["output"]}, [model])
    with waiting(quiet=as_json):
        before = _load(model)
        summary = before.adjust(data or None, **options).summary
    if not as_json:  # What training found and compared is still in the model, and `info` shows it.
        fresh = [finding for finding in summary["findings"] if finding not in before.summary["findings"]]
        summary = {**summary, "findings": fresh, "candidates": []}
    print_figures(summary, as_json, model=options["output"])


@takes("output dialect table check as_json")
def export(model: ModelPath, output: str, as_json: bool = False, **options: Any) -> None:
    """Write a model as ONNX or SQL, from raw columns to the decision.

    It is checked against the model first. Free text and networks cannot be exported, and fit --portable
    does without them.
    """
    with waiting(quiet=as_json):
        result = (loaded := _load(model)).export(output, **options)
    unit = "in each probability" if "classes" in loaded.summary else "standard deviations"

    def print_text() -> None:
        yours = f"{counted(result['checked_rows'], 'row')} of yours and " if result["checked_rows"] else ""
        say(
            f"The export scores as the model does on {yours}{count(result['made_up_rows'])} made-up rows, "
            f"to within {result['largest_difference']:.1g} {unit}."
        )
        say(
            f"Wrote {output}: {count(result['bytes'])} bytes, for {counted(len(result['inputs']), 'column')}."
        )

    print_result(result, as_json, print_text)


@takes("entity output window amount label_delay since sql raw as_json")
def history(
    data: Data, output: str | None = None, sql: bool = False, as_json: bool = False, **options: Any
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
    with waiting(quiet=as_json, bar=not piped):
        from metricfit._history.run import run_history

        result = run_history(data, output, sql=sql, **options)

    def print_text() -> None:
        report = tell if piped or sql else say
        if sql:
            _print_query(result["sql"])
        flags = " ".join(f"--window {length}" for length in result["windows"])
        again = "" if "window" in options else f" To get the same columns from another table, pass {flags}."
        report(f"Windows: {', '.join(result['windows'])}.{again}")
        if output is not None and not piped:
            added = counted(len(result["columns"]), "added column")
            report(f"Wrote {counted(result['rows'], 'row')} with {added} to {output}.")

    print_result(result, as_json, print_text)


def _print_query(query: str) -> None:
    """Print SQL in UTF-8, which DuckDB reads. SQL has no way to spell out what would steer a terminal."""
    from metricfit._io.writer import CONTROL, write_standard_output

    for line in query.replace("\r\n", "\n").split("\n"):
        if re.search(CONTROL, line):
            raise InputError(
                f"The query would hold a control character, in {quote(line.strip(), 80)}. "
                "Rename the column, or take the query from --json."
            )
    write_standard_output(f"{query};\n".encode())


@takes("threads", reads_data=False)
def compile(threads: int | None = None) -> None:
    """Compile everything now, so that no later command waits for it.

    For container images. The code is kept in the folder that NUMBA_CACHE_DIR names, or else with the package.
    """
    from metricfit._compile import compile_all

    with limit_threads(threads), waiting():
        folder = compile_all()
    say(f"The compiled code is in {folder}.")


@takes("task strategy as_json", reads_data=False)
def check_loss(
    loss: Annotated[str, typer.Argument(metavar="LOSS")],
    task: str = "binary",
    as_json: bool = False,
    **options: Any,
) -> None:
    """Tell whether minimising a loss leads to the best value of a measure.

    LOSS is a name, such as hinge, square, logistic or exponential, or a formula in the margin t, such
    as 'max(0, 1 - t)'. A formula may use + - * / ^, exp, log, sqrt, abs, max and min.
    """
    from metricfit import consistency
    from metricfit.consistency._check import TASKS

    check = consistency.check_loss(loss, task=task, **options)
    if as_json:
        print_json({**check.as_dict(), **reported([])})
        return
    say(f"{check.loss} for {check.task}: {check.verdict}")
    for form in check.forms or [check]:
        say()
        if form.strategy:
            say(f"{form.strategy} ({TASKS[form.task][form.strategy]}): {form.verdict}")
        say(form.reason)
        if form.counterexample:
            for table in _tables(form.counterexample):
                print_table(table)
    say("\nConsistency speaks of all scorers and unlimited data. It promises nothing for a linear model.")


def _tables(example: "Counterexample") -> list["TextTable"]:
    from metricfit._report.tables import TextTable

    def numbered(header: list[str], *columns: list[str]) -> TextTable:
        return TextTable("", header, [[str(number), *cells] for number, cells in enumerate(zip(*columns), 1)])

    given = example.distribution
    scores = [f"{score:.6g}" for score in example.minimiser]
    chances = [f"{p:.15g}" for p in given.get("eta") or given["probability"]]
    if "eta" in given:
        masses = [f"{mass:.4g}" for mass in given["mass"]]
        return [numbered(["Point", "Mass", "Pr(positive)", "Minimiser's score"], masses, chances, scores)]
    if "labels" not in given:
        return [numbered(["Class", "Probability", "Minimiser's score"], chances, scores)]
    sets = [", ".join(str(i) for i, relevant in enumerate(y, 1) if relevant) for y in given["labels"]]
    return [
        TextTable("", ["Relevant labels", "Probability"], list(zip(sets, chances))),
        numbered(["Label", "Minimiser's score"], scores),
    ]
