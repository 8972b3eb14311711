"""The `check-loss` command."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from metricfit._cli.options import takes
from metricfit._cli.output import print_json, print_table, say
from metricfit._findings import reported

if TYPE_CHECKING:
    from metricfit._report.tables import TextTable
    from metricfit.consistency import Counterexample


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
