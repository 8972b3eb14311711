"""The steps from an open table to a trained model."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from metricfit._data.first_pass import TableSummary
from metricfit._data.full import Rescan
from metricfit._execution.dataset import Dataset, on_options
from metricfit._features.rows import Rows
from metricfit._findings import Finding, reported
from metricfit._fit.baseline import curves_of, profile_of, uniform_sample
from metricfit._fit.beyond_sample import BeyondSample, carried_over, short_of_disk
from metricfit._fit.checks import diagnose, leaks, on_rows_held, on_weights, what_trained_on_what
from metricfit._fit.codes import on_statistics
from metricfit._fit.config import Goal
from metricfit._fit.entities import Entities, entities, history_hint, repeated_entities, seen_and_new
from metricfit._fit.noise import held_out_rates
from metricfit._fit.probe import Probe
from metricfit._fit.read import summarise
from metricfit._fit.ready import get_ready
from metricfit._fit.search import ModelSearch, Selection
from metricfit._fit.splits import Validation, plan_backtest, plan_own_rows, plan_validation
from metricfit._fit.survey import Timeline
from metricfit._fit.time_checks import on_backtest, time_drift
from metricfit._forecast.backtest import window_results, with_drift
from metricfit._forecast.figures import Figures, HeldOut, estimate_figures
from metricfit._forecast.money import money, on_amounts, total_amount, with_amounts
from metricfit._forecast.thresholds import calibration_of, set_threshold
from metricfit._learners.registry import Candidates
from metricfit._learners.training_set import TrainingSet
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Blend, Predictor, Ranker, importance, moves
from metricfit._results import Counts, EntityResult, FitResult, Label, WindowResult
from metricfit._runtime import OutOfTime, check_time, within
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC, value
from metricfit.noise._rates import Rates


@dataclass(frozen=True)
class Trained:
    """A model, and what its report is drawn from."""

    model: ModelFile
    training: TrainingSet
    figures: Figures
    risk: Curve  # The held-out scores that the calibration takes.
    rows: Rows  # A plain random sample.


def train(
    dataset: Dataset, goal: Goal, state: Path | None = None, validation: Dataset | None = None
) -> Trained:
    """`state` is a folder whose lock is held, and `validation` has the user's own held-out rows."""
    with ExitStack() as files:
        return _train(dataset, goal, state, validation, files)


def _train(
    dataset: Dataset, goal: Goal, state: Path | None, validation: Dataset | None, files: ExitStack
) -> Trained:
    allowed, by_amount = dataset.options.memory, goal.ranks_by_amount(dataset.options.roles.amount)
    if state is None:
        dataset = replace(dataset, options=replace(dataset.options, memory=goal.limit.memory(allowed)))
    summary, read = summarise(dataset, goal, state, files)
    total, stakes = float(summary.sample.mass.sum()), summary.schema.roles.amount
    labels, rule = summary.labels(), goal.rule.as_share(total)
    ready = get_ready(summary, dataset, goal, validation, resumable=state is not None)
    training, line, delay, own, ordered, on_columns = ready
    candidates = goal.families.propose(training)
    plan = _plan(training, candidates, goal, delay)
    beyond = BeyondSample(training, rule, summary.sample, training.rescan)
    if own and validation:
        source = Rescan(validation, summary.encoding, apart=True) if validation.table.rereadable else None
        beyond = BeyondSample(training, rule, own.sample, source)
    if stakes is not None:  # The dropped rows would be scored without their amounts.
        beyond.source = None

    with within(goal.limit.for_training):
        beyond.put_on_disk(candidates, plan, files)
        search = ModelSearch(training, candidates, plan)
        try:
            blend, selection = _settle(search, beyond)
        except OutOfTime:
            search.forgo_refit()
            blend, selection = _settle(search, beyond)
    plan, rates = search.validation, _rates(search, selection, goal)
    encoding = summary.encoding if blend.value_tables else replace(summary.encoding, counted=())
    ranker, of_risk = Ranker(encoding, blend, calibration_of(search, selection, rates), None), selection
    if stakes is not None:
        ranker, selection = with_amounts(ranker, search, selection, rank=by_amount)
        rates = _rates(search, selection, goal) if by_amount and rates and rates.verified else rates
    threshold = set_threshold(search, selection, ranker.encoded_scores, rule, goal.rule.text, rates)
    held = HeldOut.of(search, selection, threshold, goal.measure, total)
    on_money = [] if stakes is None else on_amounts(stakes, held.curve)
    figures = estimate_figures(held, threshold.rule, rates, refitted=plan.refit)
    risk = of_risk.curve(search.labels, of_risk.honest) if by_amount else figures.curve
    windows = window_results(held, plan.splits, line) if line and plan.is_backtest else []
    backtest = [window for window, _ in windows]
    figures = with_drift(figures, backtest) if backtest else figures
    checks, leaned_on = None, dict[str, EntityResult]()
    with within(goal.limit.left), suppress(OutOfTime):
        check_time()
        names = entities(summary.encoding, training.data)
        leaned_on = seen_and_new(
            replace(ranker, encoding=summary.encoding), search, selection, held, names.telling
        )
        checks = _checks(
            summary,
            training,
            goal,
            line,
            blend,
            figures,
            value(AUC, risk),
            [] if search.hurried else backtest,
            names,
            leaned_on,
        )

    findings = [
        *(rates.findings if rates else []),
        *(checks or []),
        *on_options(dataset, summary.schema, "fit"),
        *read,
        *on_columns,
        *on_money,
        *on_statistics(summary, blend),
        *on_rows_held(blend),
        *on_weights(summary, goal.counts()),
        *(own.findings(validation) if own and validation else []),
        *candidates.findings,
        *beyond.findings,
        *([short_of_disk("more than is free")] if summary.replay and not summary.replay.whole else []),
        *what_trained_on_what(summary, search.candidates, held, with_state=state is not None),
        *search.findings(of_risk),
        *threshold.findings,
        *diagnose(summary, training),
        *goal.limit.findings(
            hurried=search.hurried or (training.memory < allowed and not training.complete),
            checked=checks is not None,
        ),
    ]
    fair, fair_weight = uniform_sample(summary)
    sizes = moves(ranker, fair, training.seed)
    result: FitResult = {
        **_counts(summary, labels[1]),
        "metric": goal.measure.key,
        **figures.estimates,
        "threshold": threshold.value,
        "threshold_rule": goal.rule.text,
        "chosen": " + ".join(entry.candidate.name for entry in search.chosen(selection.choice)),
        "candidates": search.describe(selection.choice),
        "held_out": {"rows": int(held.counts.sum()), "positives": int(held.counts[1]), "method": plan.method},
        "backtest": backtest,
        "entities": leaned_on,
        "passes": 1 + (training.rescan.passes if training.rescan else 0),
        "importance": importance(encoding, sizes),
        "monotone": ordered,
        "adjusted": [],
        **reported(findings),
    }
    if stakes is not None:
        result["amount"] = money(
            stakes, total_amount(encoding, training.data), result["at_threshold"]["amount"]
        )
    profile = profile_of(ranker, fair, fair_weight, search, line, threshold.cuts)
    predictor = Predictor(
        **vars(ranker), threshold=threshold.value, labels=labels, profile=profile, moves=sizes
    )
    curves = curves_of(threshold.cuts, figures, [curve for _, curve in windows], rates, total)
    return Trained(ModelFile(predictor, result, curves), training, figures, risk, fair)


def _plan(training: TrainingSet, candidates: Candidates, goal: Goal, delay: float) -> Validation:
    if training.held_out is not None:
        return plan_own_rows(training.data, training.held_out)
    if training.data.time is not None:
        return plan_backtest(training.data, delay)
    cheap = all(family.cheap for family in goal.families.members)
    return plan_validation(
        training.data, training.testable, candidates.families, cheap=cheap, effort=goal.families.task.effort
    )


def _checks(
    summary: TableSummary,
    training: TrainingSet,
    goal: Goal,
    line: Timeline | None,
    blend: Blend,
    figures: Figures,
    auc: float,
    backtest: list[WindowResult],
    names: Entities,
    leaned_on: dict[str, EntityResult],
) -> list[Finding]:
    """Rows held out by time, or by the user, already are like those to come."""
    encoding, found = summary.encoding, figures.estimates
    probe = Probe(training.data, goal.families.rough_fits(), training.seed)
    shuffled = training.data.time is None and training.held_out is None
    return [
        *(on_backtest(probe, line, backtest) if backtest and line else []),
        *(time_drift(probe, line, found["at_threshold"]["flagged"]["value"]) if shuffled and line else []),
        *(
            repeated_entities(encoding, probe, names.telling, leaned_on)
            if shuffled and training.data.group is None
            else []
        ),
        *(
            history_hint(names.repeating, line.name, encoding.schema)
            if line and (line.dated or training.data.time is not None)
            else []
        ),
        *leaks(encoding, training, probe, blend, auc),
    ]


def _settle(search: ModelSearch, beyond: BeyondSample) -> tuple[Blend, Selection]:
    """The blend to save, and the selection, with held-out scores on that blend's scale."""
    selection = search.select()
    blend = search.blend(selection.choice)
    selection = beyond.scores_too(search, selection)
    if search.validation.is_backtest and search.validation.refit:
        selection = carried_over(search, selection, blend)
    return blend, selection


def _rates(search: ModelSearch, selection: Selection, goal: Goal) -> Rates | None:
    """The flip rates to report, from the scores that give the figures."""
    if goal.noise is None:
        return None
    labels, scores = search.labels, selection.honest
    return held_out_rates(
        goal.noise, selection.curve(labels, scores), labels.verdicts(scores), search.training.noise
    )


def _counts(summary: TableSummary, positive_label: Label) -> Counts:
    sample = summary.sample
    counts = Counts(
        rows=int(sample.seen.sum()), positives=sample.given_positives, positive_label=positive_label
    )
    return {**counts, "weighted": True} if summary.schema.roles.weight else counts
