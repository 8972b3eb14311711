"""The steps from an open table to a trained model."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from metricfit._execution.options import DataOptions
from metricfit._execution.scan import Dataset, scan
from metricfit._families.training_set import TrainingSet
from metricfit._features.drift import Profile
from metricfit._features.scaling import Scaling
from metricfit._findings import Finding, reported
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor
from metricfit._results import Counts, FitResult, Label
from metricfit._selection.diagnostics import diagnose, what_trained_on_what
from metricfit._selection.figures import Figures, estimate_figures
from metricfit._selection.search import NO_NOISE, ModelSearch, Selection
from metricfit._selection.splits import Folds, assign_folds, plan_validation
from metricfit._selection.thresholds import set_threshold
from metricfit._summaries.passes import Rescan
from metricfit._summaries.table import Needs, TableSummary
from metricfit._types import Array
from metricfit._workflows.goal import Goal
from metricfit._workflows.options import on_options
from metricfit.metrics._calibration import calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import Measure
from metricfit.noise._rates import Rates, checked_curves, settle_curve

_PROFILE_ROWS = 10_000


@dataclass(frozen=True)
class Trained:
    """A model, and what its report is drawn from."""

    model: ModelFile
    training: TrainingSet
    figures: Figures


def train(dataset: Dataset, goal: Goal, state: Path | None = None) -> Trained:
    """`state` is a folder whose lock is held."""
    summary, read = summarise(dataset, goal, state)
    labels, rule = summary.labels(), goal.rule.as_share(summary.sample.mass.sum())
    folds = assign_folds(summary.sample.weighted_rows(), summary.sample.complete)
    # A state folder also counts files that were not given this time, so those given are not all the rows.
    again = dataset if dataset.table.rereadable and state is None else None
    training = prepare(summary, folds, goal.measure, dataset.options, again)
    candidates = goal.families.propose(training)
    cheap = all(family.cheap for family in goal.families.members)
    validation = plan_validation(training.data, training.testable, candidates.families, cheap=cheap)

    search = ModelSearch(training, candidates, validation)
    selection, chosen_for, rates = _select(search, summary, goal)
    applied = rates.applied if rates else NO_NOISE
    blend = search.blend(selection.choice)
    threshold = set_threshold(search, selection.scores, blend, rule, applied)
    calibration = calibrate_curve(threshold.curve, applied)
    figures = estimate_figures(search, selection.honest, threshold, goal.measure, rates)

    findings = [
        *on_options(dataset, summary.schema, "fit"),
        *read,
        *candidates.findings,
        *what_trained_on_what(summary, candidates.families),
        *search.findings(selection, chosen_for),
        *(rates.findings if rates else []),
        *threshold.findings,
        *diagnose(summary, training, figures.estimates["metrics"]["auc"]["value"]),
    ]
    tested = search.criterion.y
    result: FitResult = {
        **_counts(summary, labels[1]),
        "metric": goal.measure.key,
        **figures.estimates,
        "threshold": threshold.value,
        "threshold_rule": goal.rule.text,
        "chosen": " + ".join(entry.candidate.name for entry in search.chosen(selection.choice)),
        "candidates": search.describe(selection.choice, chosen_for),
        "held_out": {"rows": len(tested), "positives": int(tested.sum()), "method": validation.method},
        "passes": 1 + (training.rescan.passes if training.rescan else 0),
        **reported(findings),
    }
    predictor = Predictor(summary.encoding, blend, calibration, threshold.value, labels, _profile(summary))
    return Trained(ModelFile(predictor, result), training, figures)


def summarise(dataset: Dataset, goal: Goal, state: Path | None = None) -> tuple[TableSummary, list[Finding]]:
    """Make the first pass over the data, or over what a state folder has not counted yet."""
    # With --time the folds are known only once the pass is over, so nothing can be kept by fold.
    timed = dataset.options.roles.time is not None
    needs = Needs() if timed else goal.families.needs()
    if state is not None:
        from metricfit._summaries.ledger import Ledger

        ledger = Ledger(state, dataset, needs, goal.settings())
        repeats = ledger.catch_up()
        return ledger.summary, ledger.summary.findings() + repeats
    summary = TableSummary.start(dataset, needs)
    summary.observers = {} if timed else goal.families.observers(summary)
    scan(dataset, summary)
    return summary, summary.findings()


def prepare(
    summary: TableSummary, folds: Folds, measure: Measure, options: DataOptions, again: Dataset | None = None
) -> TrainingSet:
    """What the families train on. `again` is the data, if it can be read another time."""
    numbers = folds.rows.rows.numbers
    scaling = Scaling.learn(numbers)
    misled = summary.encoding.number_names(summary.scaling.misled(scaling, numbers, summary.extremes))
    training = TrainingSet(
        folds.rows,
        summary.sample.complete,
        folds.testable,
        scaling,
        scaling if misled else summary.scaling,
        measure.as_share(summary.sample.mass.sum()),
        options.memory,
        options.seed,
        misled,
    )
    if folds.by_hash:
        training = replace(training, moments=summary.moments, observers=summary.observers)
    if again and (folds.by_hash or folds.refold):
        training = replace(training, rescan=Rescan(again, summary.encoding, folds.refold))
    return training


def _select(
    search: ModelSearch, summary: TableSummary, goal: Goal
) -> tuple[Selection, tuple[float, float], Rates | None]:
    """The selection, the flip rates that it was made for, and those that its own scores then give."""
    if goal.noise is None:
        return search.select(NO_NOISE), NO_NOISE, None
    y, weight, checked = search.criterion.y, search.criterion.weight, search.training.data.checked

    def rates_from(scores: Array) -> Rates:
        verified = None
        if checked is not None:
            own_weight = summary.sample.checked_weight()[search.tested]
            verified = checked_curves(y, scores, own_weight, checked[search.tested])
        return settle_curve(goal.noise, Curve.of(y, scores, weight), verified)

    first = rates_from(search.scores(search.choose())).applied
    selection = search.select(first)
    return selection, first, rates_from(selection.honest)


def _counts(summary: TableSummary, positive_label: Label) -> Counts:
    seen = summary.sample.seen
    counts = Counts(rows=int(seen.sum()), positives=int(seen[1]), positive_label=positive_label)
    return {**counts, "weighted": True} if summary.schema.roles.weight else counts


def _profile(summary: TableSummary) -> Profile:
    """From rows drawn at one rate from both classes, as new rows will come."""
    held = summary.sample.rows()
    fair = np.flatnonzero(held.priority < summary.sample.cutoff.min())
    return Profile.learn(held.rows[fair[:: -(-len(fair) // _PROFILE_ROWS)]])
