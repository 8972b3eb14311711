"""`metricfit.fit`: the stages from a table to a model, in their order."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from metricfit._compile import compiling_for_trees
from metricfit._data.full import FullData
from metricfit._execution.dataset import DataOptions, Dataset, open_dataset
from metricfit._features.rows import ColumnMask
from metricfit._files import MODEL, REPORT, PathLike, check_outputs
from metricfit._findings import raise_warnings
from metricfit._fit.arrange import arrange
from metricfit._fit.assemble import (
    Trained,
    assemble,
    forecast_request,
    held_out_predictions,
    write_fit_report,
)
from metricfit._fit.cards import search_card
from metricfit._fit.checks import run_checks
from metricfit._fit.classes import train_classes
from metricfit._fit.config import FitConfig
from metricfit._fit.features import plan_features, training_set
from metricfit._fit.noise import estimate_noise
from metricfit._fit.read import Sample, read
from metricfit._fit.search import search
from metricfit._fit.splits import SplitPlan, plan_splits
from metricfit._fit.survey import Structure, survey
from metricfit._forecast.forecast import make_forecast
from metricfit._history.attach import open_beside, with_history
from metricfit._history.learn import HistoryRequest, learn_history
from metricfit._history.times import Length
from metricfit._learners.training_set import LabelNoise
from metricfit._options import Column, Noise, TrainingKeywords, with_keywords
from metricfit._report.content import call
from metricfit._scoring.model import Model


def train(
    dataset: Dataset, config: FitConfig, state: Path | None = None, validation: Dataset | None = None
) -> Trained:
    """Run the stages. Each returns a frozen value, with any findings, and changes no earlier stage's value.

    Only `full` has a state: it counts its passes. It and the rows on disk end with `temporary_files`.
    `state` is a folder whose lock is held, and `validation` has the user's own held-out rows.
    """
    with ExitStack() as temporary_files:
        with nullcontext() if config.families.cheap else compiling_for_trees():
            sample, full = read(dataset, config, state, validation, temporary_files)
        structure = survey(sample, config)
        sample, full = arrange(sample, full, structure, config.options.seed)
        splits = plan_splits(sample, structure, config)
        if sample.classes:
            return Trained(train_classes(sample, structure, splits, config, learn))
        return learn(sample, structure, splits, full, config)


def learn(
    sample: Sample,
    structure: Structure,
    splits: SplitPlan,
    full: FullData | None,
    config: FitConfig,
    dropped: ColumnMask | None = None,
) -> Trained:
    """Run the stages that tell positives from negatives. Each of many classes takes them in turn."""
    features = plan_features(sample, structure, splits, full, config, dropped)
    training = training_set(sample, splits, features, full, config)
    noise = LabelNoise() if config.noise is None else estimate_noise(training, config.noise, config)
    found = (search_card if config.families.is_card else search)(sample, training, noise, splits, config)
    predictions = held_out_predictions(sample, structure, found, config)
    forecast = make_forecast(predictions, forecast_request(sample, noise, config))
    checks = run_checks(sample, structure, found, forecast, config)
    return assemble(sample, structure, found, forecast, checks, config)


@with_keywords(TrainingKeywords)
def fit(
    data: Any,
    *,
    target: Column | None = None,
    targets: Column | Sequence[Column] | None = None,
    metric: str | None = None,
    costs: Any = None,
    model: str = "auto",
    max_items: int | None = None,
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
    entity: Column | Sequence[Column] | None = None,
    window: Length | Sequence[Length] | None = None,
    events_time: Column | Sequence[Column] | None = None,
    shuffled: bool = False,
    remember: Column | Sequence[Column] | None = None,
    state: PathLike | None = None,
    report: PathLike | None = None,
    output: PathLike | None = None,
    **options: Unpack[TrainingKeywords],
) -> Model:
    """Train a classifier for a measure, set its threshold, and estimate how well it will do.

    Parameters
    ----------
    data
        A path, folder, glob or list of paths; a pandas, Polars or Dask frame; an Arrow table; or an
        iterator of frames.
    target
        The label column. LIBSVM files need none. Three classes or more are all learned, unless
        `positive` names one.
    targets
        In its place, columns of 0 and 1, or patterns such as "tag_*", for rows that have several labels.
    metric
        What the model will be judged on, such as "auc", which is the default, "pauc@0.05", "prec@500" or
        "f1". Many classes have "macro-f1", their default, "balanced-accuracy", "g-mean", "accuracy" and
        "macro-auc". Many labels have "macro-f1", "micro-f1", "hamming", "ranking-loss" and "macro-auc".
    costs
        For many classes, the cost of each prediction for each true class: a file, a pandas frame with the
        true classes for its index, or a mapping such as `{"ok": {"ok": 0, "card": 1, ...}, ...}`.
    model
        "auto" compares and blends the families. Or one of "linear", "additive", "kernel", "trees",
        "forest", "knn", "network". For a model that fits on a card, "scorecard" or "rules".
    max_items
        The most conditions of a scorecard, 8 by default; or the most rules, 5 by default.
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
        Do without free text and networks, which no export carries.
    validation
        Held-out rows of your own, in any form that `data` takes. They choose the model, set the threshold
        and give the figures, and are never trained on.
    label_delay
        With `time`: how long after a row its label is known, such as "7d". Rows within that of the end
        of the table are left out.
    entity
        With `time`: columns that say whose event a row is, such as a card and a shop. The model learns from
        each one's earlier events: those of `data` and `past`, or of the related tables in `events`.
    window
        How far it looks back, such as "7d" or "3mo". By default the windows follow the events' time span.
    events_time
        The column of times in each table of `events`, if it has several columns of dates.
    shuffled
        Hold out random rows even if later rows behave otherwise, where `fit` would run a backtest.
    remember
        Columns that name people, to be learned all the same. The model is then personal data.
    state
        A folder that keeps what has been read, so that a fit can resume or take more files later.
    report, output
        Where to write the HTML report and the model file. Both are checked before training starts.
    **options
        The other flags of the command line: `positive`, `id`, `ignore`, `weight`, `group`, `time`,
        `checked`, `checked_chance`, `past`, `events`, `per`, `unit`, `memory`, `threads`, `seed`,
        `scheduler`, and those that say how a file or a database is read.

    Examples
    --------
    >>> import numpy as np
    >>> size, luck = np.random.default_rng(0).normal(size=(2, 1000))
    >>> model = fit({"size": size, "late": size + luck > 1}, target="late", model="linear")
    >>> model.predict({"size": [-1.0, 2.0]}).tolist()
    [False, True]
    """
    asked = dict(locals())  # Every argument, by name.
    settings = DataOptions.of(target=target, **options).with_roles(
        amount=amount, remember=remember, targets=targets
    )
    config, history = FitConfig.of(settings, asked), HistoryRequest.of(settings, asked)
    with open_dataset(data, config.options) as dataset, ExitStack() as resources:
        held_out = folder = None
        if history:
            recipe, dataset = learn_history(dataset, history, resources)
            config = replace(config, recipe=recipe)
        if validation is not None:
            held_out = with_history(
                config.recipe, open_beside(dataset, validation, resources), resources, dataset
            )
        outputs = {MODEL: output, REPORT: report}
        check_outputs(outputs, dataset.table.files + (held_out.table.files if held_out else []))
        if state is not None:
            from metricfit._fit.state import kept_files, locked

            folder = resources.enter_context(locked(state))
            check_outputs(outputs, kept_files(folder))
        trained = train(dataset, config, folder, held_out)
        if output is not None:
            trained.model.write(output)
        if report is not None:
            command = call("metricfit.fit", **_shown_keywords(asked), **options)
            write_fit_report(trained, config, dataset.table.name, command, report)
    raise_warnings(trained.model.result)
    return Model(trained.model)


def _shown_keywords(asked: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that would train the same model again, without those left at their defaults."""
    return {
        name: asked[name]
        for name, default in (fit.__kwdefaults__ or {}).items()
        if name not in ("report", "output") and (default is None or asked[name] != default)
    }
