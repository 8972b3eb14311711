"""`metricfit.fit`: check the options, train, and write the outputs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from metricfit._errors import InputError
from metricfit._execution.dataset import DataOptions, open_dataset
from metricfit._files import PathLike, check_outputs
from metricfit._findings import raise_warnings
from metricfit._fit.config import Goal, TimeLimit
from metricfit._fit.steps import Trained, train
from metricfit._options import Column, Delay, Noise, TrainingKeywords, with_keywords
from metricfit._report.content import call
from metricfit._scoring.model import Model

if TYPE_CHECKING:
    from typing_extensions import Unpack


@with_keywords(TrainingKeywords)
def fit(
    data: Any,
    *,
    target: Column | None = None,
    metric: str = "auc",
    model: str = "auto",
    solver: str = "auto",
    effort: str = "normal",
    time_limit: str | float | timedelta | None = None,
    noise: Noise | None = None,
    threshold: str | None = None,
    amount: Column | None = None,
    monotone: Mapping[Column, str] | Sequence[str] | None = None,
    portable: bool = False,
    validation: Any = None,
    label_delay: str | float | timedelta | None = None,
    state: PathLike | None = None,
    report: PathLike | None = None,
    output: PathLike | None = None,
    **options: "Unpack[TrainingKeywords]",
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
        "auto" compares and blends the families. Or one of "linear", "additive", "kernel", "trees", "knn",
        "network".
    solver
        Leave it "auto" unless you study the solvers: a named one runs alone.
    effort
        "quick" for a first look, or "best", which tries more settings and families and takes much longer.
    time_limit
        Seconds, or a length such as "90s" or "10min". The best model found by then is kept.
    noise
        "auto", or the rates at which true positives and true negatives carry the wrong label. Training, the
        threshold and the probabilities then allow for them.
    threshold
        A rule such as "top=2%", "fpr=1%", "precision=0.9", "recall=0.8" or "cost=1:20".
    amount
        The column of what is at stake in each row. With the metric "amount@5%", or the threshold
        "cost=50:amount", the model ranks by expected amount.
    monotone
        Numbers along which the score may only rise, or only fall, as in {"debt": "up", "income": "down"}.
    portable
        Use only what every export carries, and hold no training rows.
    validation
        Held-out rows of your own, in any form that `data` takes. They choose the model, set the threshold
        and give the figures, and are never trained on.
    label_delay
        With `time`: how long after a row its label is known, such as "7d".
    state
        A folder that keeps what has been read, so that a fit can resume or take more files later.
    report, output
        Where to write the HTML report and the model file. Both are checked before training starts.
    **options
        The other flags of the command line: `positive`, `id`, `ignore`, `weight`, `group`, `time`,
        `checked`, `checked_chance`, `memory`, `threads`, `seed`, `scheduler`, and those that say how a file
        is written.

    Examples
    --------
    >>> import numpy as np
    >>> size = np.random.default_rng(0).normal(size=400)
    >>> model = fit({"size": size, "late": size > 1}, target="late", model="linear")
    >>> model.predict({"size": [0.0, 2.0]}).tolist()
    [False, True]
    """
    settings = DataOptions.of(target=target, **options).with_roles(amount=amount)
    goal = Goal.of(
        metric,
        model,
        solver,
        noise,
        threshold,
        settings.roles.checked is not None,
        effort,
        monotone,
        portable,
    )
    goal = replace(goal, limit=TimeLimit.of(time_limit, report=report is not None))
    if label_delay is not None:
        if settings.roles.time is None:
            raise InputError("--label-delay needs --time, to say when each row came.")
        if validation is not None:
            raise InputError("--label-delay shapes the backtest, which --validation replaces. Give only one.")
        goal = replace(goal, delay=Delay.of(label_delay))
    with open_dataset(data, settings) as dataset, ExitStack() as held:
        own = None
        if validation is not None:
            own = held.enter_context(open_dataset(validation, replace(settings, scheduler=None)))
        check_outputs([output, report], dataset.table.files + (own.table.files if own else []))
        folder = None
        if state is not None:
            from metricfit._fit.state import kept_files, locked

            folder = held.enter_context(locked(state))
            check_outputs([output, report], kept_files(folder))
        trained = train(dataset, goal, folder, own)
        if output is not None:
            trained.model.write(output)
        if report is not None:
            chosen = {"metric": metric, "model": model, "solver": solver, "effort": effort}
            given = {name: own for name, own in chosen.items() if own not in ("auc", "auto", "normal")}
            rest = {
                "time_limit": time_limit,
                "noise": noise,
                "threshold": threshold,
                "amount": amount,
                "monotone": monotone,
                "portable": portable or None,
                "validation": validation,
                "label_delay": label_delay,
                "state": state,
            }
            command = call("metricfit.fit", target=target, **given, **rest, **options)
            _write_report(trained, goal, dataset.table.name, command, report)
    raise_warnings(trained.model.result)
    return Model(trained.model)


def _write_report(trained: Trained, goal: Goal, source: str, command: str, path: PathLike) -> None:
    from metricfit._model.predictor import effects
    from metricfit._report.content import Content
    from metricfit._report.html import write_report
    from metricfit._report.scorecard import scorecard

    predictor, training, figures = trained.model.predictor, trained.training, trained.figures
    columns = list(predictor.moves.items())
    content = Content(
        "fit",
        trained.model.result,
        source,
        goal.measure.as_share(training.data.masses().sum()),
        figures.curve,
        figures.corrected,
        predictor.threshold,
        predictor.calibration,
        columns,
        command=command,
        risk=trained.risk if predictor.expected else None,
    )
    content.effects = effects(predictor, trained.rows)
    if all(family.has_points for family in goal.families.members):
        content.scorecard = scorecard(predictor)
    write_report(content, path)
