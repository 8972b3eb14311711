"""`metricfit.fit`: read the data once, then train on what was kept."""

import os
from contextlib import ExitStack
from typing import Any

from metricfit._execution.executor import Workers, working_on
from metricfit._families.streaming import STREAMING_SOLVERS, StreamingFit
from metricfit._files import PathLike, check_output
from metricfit._io.table import Table
from metricfit._summaries.passes import empty_summary, first_pass
from metricfit._workflows.goal import Goal
from metricfit._workflows.model import Model
from metricfit._workflows.options import DataOptions
from metricfit._workflows.train import Training


def fit(
    data: Any,
    *,
    target: str | None = None,
    metric: str = "auc",
    model: str = "auto",
    solver: str = "auto",
    noise: Any = None,
    threshold: str | None = None,
    state: PathLike | None = None,
    report: PathLike | None = None,
    output: PathLike | None = None,
    **options: Any,
) -> Model:
    """Train a classifier for a measure, set its threshold, and estimate how well it will do.

    Parameters
    ----------
    data
        A path, folder, glob or list of paths; a pandas, Polars or Dask frame; an Arrow table; or an
        iterator of frames.
    target
        The label column. LIBSVM files need none.
    metric
        What the model will be judged on, such as "auc", "pauc@0.05", "prec@500" or "f1".
    model
        "auto" compares and blends the families. Or one of "linear", "additive", "kernel", "trees", "knn".
    solver
        Leave it "auto" unless you study the solvers: a named one runs alone.
    noise
        "auto", or the rates at which true positives and true negatives carry the wrong label.
    threshold
        A rule such as "top=2%", "fpr=1%", "precision=0.9", "recall=0.8" or "cost=1:20".
    state
        A folder that keeps what has been read, so that a fit can resume or take more files later.
    report, output
        Where to write the HTML report and the model file. Both are checked before training starts.
    **options
        The other flags of the command line: `positive`, `id`, `ignore`, `weight`, `group`, `time`,
        `checked`, `memory`, `threads`, `seed`, `scheduler`, and those that say how a file is written.

    Examples
    --------
    >>> import numpy as np
    >>> size = np.random.default_rng(0).normal(size=400)
    >>> model = fit({"size": size, "late": size > 1}, target="late", model="linear")
    >>> model.predict({"size": [0.0, 2.0]}).tolist()
    [False, True]
    """
    settings = DataOptions.of(target=target, **options)
    goal = Goal.of(metric, model, solver, noise, threshold, settings.roles.checked is not None)
    with working_on(data, settings) as (table, workers), ExitStack() as held:
        outputs = [path for path in (output, report) if path is not None]
        for at, path in enumerate(outputs):
            check_output(path, [*table.paths, *outputs[:at]])
        if state is None:
            training = read(table, workers, settings, goal)
        else:
            from metricfit._summaries.ledger import Ledger, locked

            ledger = Ledger(
                held.enter_context(locked(state)), table, settings, goal.needs(settings), goal.settings()
            )
            notes = ledger.notes + ledger.catch_up(workers)
            training = Training(ledger.summary, goal, settings, notes)
        trained = training.run()
        if output is not None:
            trained.save(output)
        if report is not None:
            training.write_report(report, ", ".join(map(os.path.basename, table.paths[:3])))
    return trained


def read(table: Table, workers: Workers, options: DataOptions, goal: Goal) -> Training:
    """Make the pass over the data."""
    notes: list[str] = []
    summary = empty_summary(table, options, goal.needs(options), notes)
    follower = None
    # A count such as prec@500 becomes a share only when the number of rows is known.
    streams = goal.solver in STREAMING_SOLVERS and not isinstance(goal.measure.value, int)
    if streams and goal.family == "linear" and options.roles.time is None:
        follower = StreamingFit(summary, goal.measure, goal.solver, options.seed)
    first_pass(summary, table, workers, options.seed, follower)
    return Training(summary, goal, options, notes, (table, workers) if table.rereadable else None, follower)
