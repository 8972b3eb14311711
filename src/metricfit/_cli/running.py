"""The commands that keep a model running: `monitor` and `adjust`."""

from typing import Annotated, Any

import typer

from metricfit._cli.exits import ALARM, quiet_when_the_reader_leaves
from metricfit._cli.options import (
    Data,
    Json,
    ModelPath,
    Report,
    Threshold,
    given,
    option,
    protect,
    reads_data,
    source,
)
from metricfit._cli.repeats import with_repeats
from metricfit._cli.results import print_result
from metricfit._cli.waiting import waiting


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
        from metricfit._workflows.model import load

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
        from metricfit._workflows.model import load

        before = load(model)
        summary = before.adjust(source(data) if data else None, output=output, **options).summary
    if not as_json:  # What training found and compared is still in the model, and `info` shows it.
        fresh = [finding for finding in summary["findings"] if finding not in before.summary["findings"]]
        summary = {**summary, "findings": fresh, "candidates": []}
    print_result(with_repeats(summary), as_json, model=output)
