"""From the search to the forecast, and from both to the model file and the report."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from metricfit._errors import quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows, fingerprints
from metricfit._features.target_encoding import known_values
from metricfit._files import PathLike
from metricfit._findings import reported
from metricfit._fit.beyond_sample import score_dropped_rows
from metricfit._fit.cards import LUCK_WIDENING, card_result
from metricfit._fit.checks import Checks
from metricfit._fit.config import FitConfig
from metricfit._fit.noise import held_out_rates
from metricfit._fit.read import Sample
from metricfit._fit.related import IDENTICAL, NEARLY_IDENTICAL
from metricfit._fit.search import SearchResult
from metricfit._fit.splits import SplitPlan
from metricfit._fit.strays import without_strays
from metricfit._fit.survey import Structure
from metricfit._fit.timeline import FEWEST_WINDOWS, Timeline
from metricfit._forecast.amounts import Amounts
from metricfit._forecast.forecast import ForecastRequest, ModelForecast, score_quantiles
from metricfit._forecast.held_out import HeldOutPredictions
from metricfit._learners.training_set import LabelNoise
from metricfit._model.file import ModelFile
from metricfit._model.predictor import (
    Blend,
    ExpectedAmount,
    Predictor,
    Ranker,
    amounts_of,
    importance,
    partial_dependence,
    permutation_importance,
)
from metricfit._model.profile import Profile
from metricfit._results import FitResult, HeldOutCounts
from metricfit._sampling import evenly
from metricfit._types import Array
from metricfit.metrics._curve import counted_amount
from metricfit.metrics._measure import AUC

_MANY_IDENTICAL = 20
_PROFILE_ROWS = 10_000
_LEAST_PROFILED = 0.75  # The rows after this quantile of the time are always in the profile.
_RARE_ROWS = 10


@dataclass(frozen=True)
class Trained:
    """A model, and what its report is drawn from."""

    model: ModelFile
    forecast: ModelForecast | None = None  # A model of many classes has all in its result.
    rows: Rows | None = None  # A plain random sample.


def held_out_predictions(
    sample: Sample, structure: Structure, found: SearchResult, config: FitConfig
) -> HeldOutPredictions:
    """Collect the held-out rows' labels and scores. The forecast sees nothing else of the search."""
    plan, source = found.splits, sample.validation or sample
    labels = found.training.scored.labels
    # Related rows say less, also where a backtest did not keep them together.
    if structure.together and not structure.apart:
        labels = replace(labels, group=structure.together.groups(sample.drawn.rows()))
    is_card = config.families.is_card  # Its held-out scores are its own totals, ties and all.
    scoring = (lambda _: found.blend) if is_card else found.blend_of_split
    unsampled = score_dropped_rows(sample, found.training, plan, scoring, found.scores, config)
    amounts = amounts_of(sample.encoding, source.rows.rows)
    held = HeldOutPredictions(
        labels[plan.tested],
        found.scores,
        found.cross_fitted,
        amount=None if amounts is None else amounts[plan.tested],
        unsampled=unsampled,
        window_sizes=tuple(len(split.test) for split in plan.splits if plan.is_backtest),
        dated=bool(structure.timeline and structure.timeline.dated),
        refitted=plan.refit,
        widen=LUCK_WIDENING if is_card and plan.refit and not plan.is_backtest else 1.0,
        rare_share=0.0 if plan.is_backtest else _rare_share(found),
    )
    if plan.is_backtest and structure.timeline and len(plan.splits) >= FEWEST_WINDOWS:
        held = _with_other_times(held, found, structure.timeline)
    elif (timeline := structure.timeline) and plan.splits[0].left_out and not config.shuffled:
        held = replace(held, times=timeline.times(sample.rows)[plan.tested])
    held = held.rescaled(found.rescale) if found.rescale else held
    return replace(held, with_ties=_with_ties(found, held.scores)) if plan.refit and not is_card else held


def _with_other_times(
    held: HeldOutPredictions, found: SearchResult, timeline: Timeline
) -> HeldOutPredictions:
    """Add the earliest model's scores of every window, and what the saved one adds in the next period."""
    rows, times = found.training.scored.rows[found.splits.tested], held.labels.time
    assert times is not None
    aged = found.blend_of_split(len(found.splits.splits) - 1).score(rows)
    ahead = np.ptp(times) / len(held.window_sizes) * np.random.default_rng(0).random(len(times))
    later = found.training.features.encoding.dropped.apply(
        timeline.postponed(rows, times.max() + ahead - times)
    )
    if np.array_equal(later.numbers, rows.numbers, equal_nan=True) and np.array_equal(
        later.codes, rows.codes
    ):
        return replace(held, aged=aged)
    return replace(held, aged=aged, later_gain=found.blend.score(later) - found.blend.score(rows))


def _rare_share(found: SearchResult) -> float:
    """The largest share of the rows that, in a target-encoded column, have a value of few rows."""
    frequencies = (table.statistics[:, 1] for table in found.blend.value_tables if len(table.columns) == 1)
    return max(
        (float(each[each * found.training.seen.sum() < _RARE_ROWS].sum()) for each in frequencies),
        default=0.0,
    )


def _with_ties(found: SearchResult, scores: Array) -> Array | None:
    """The held-out scores, with the saved model's own for each large set of identical rows, if any."""
    rows, tested = found.training.scored.rows, found.splits.tested
    prints = fingerprints(rows)[tested]
    _, first, member, sizes = np.unique(prints, return_index=True, return_inverse=True, return_counts=True)
    if not (large := sizes >= _MANY_IDENTICAL).any():
        return None
    saved = np.zeros(len(sizes))
    saved[large] = found.blend.score(rows[tested[first[large]]])
    return np.where(large[member], saved[member], scores)


def forecast_request(sample: Sample, noise: LabelNoise, config: FitConfig) -> ForecastRequest:
    """Put the user's measure and rule in terms of this table."""
    rows, total = sample.rows, sample.total_weight
    request = ForecastRequest(
        {config.measure.key: config.measure.as_share(total), AUC.key: AUC},
        config.rule.as_share(total),
        config.rule.text,
        (lambda _: None) if config.noise is None else partial(held_out_rates, config.noise, noise),
        config.options.seed,
        given_rule=config.rule,
    )
    if (amounts := amounts_of(sample.encoding, rows.rows)) is None:
        return request
    of_positives = counted_amount(amounts) * rows.given_y * (1.0 if rows.weight is None else rows.weight)
    return request._replace(
        amounts=Amounts(str(sample.encoding.schema.roles.amount), float(of_positives.sum())),
        expected=ExpectedAmount.learn(amounts) if config.by_amount else None,
    )


def assemble(
    sample: Sample,
    structure: Structure,
    found: SearchResult,
    forecast: ModelForecast,
    checks: Checks,
    config: FitConfig,
) -> Trained:
    """Put together the model file: the predictor, the result that `fit` prints, and the held-out curves."""
    training = found.training
    encoding, blend = encoding_to_save(training.features.encoding, found.blend, found.splits, config)
    ranker = Ranker(encoding, blend, forecast.calibration, forecast.expected)
    at, weight = sample.drawn.uniform_sample(), sample.drawn.rows().weight
    if structure.timeline and (times := sample.rows.time) is not None:  # Later rows have all their history.
        at = at[times[at] >= min(structure.timeline.complete_from, np.quantile(times[at], _LEAST_PROFILED))]
    at = at[evenly(at, _PROFILE_ROWS)]
    rows = training.data.rows[at]
    counters = structure.timeline.counters if structure.timeline else []
    profile = Profile.learn(
        encoding,
        rows,
        found.blend.value_tables,
        weight=None if weight is None else weight[at],
        unseen=_unseen_shares(found),
        counting=[number for number in counters if number not in encoding.dropped.numbers],
        scores=score_quantiles(ranker, forecast.cuts),
    )
    sizes = permutation_importance(ranker, rows, training.seed)
    predictor = Predictor(
        **vars(ranker), threshold=forecast.threshold, labels=sample.labels, profile=profile, importances=sizes
    )
    result = _result(sample, structure, found, forecast, checks, importance(encoding, sizes), config)
    if card := card_result(sample, found, predictor, forecast):
        result["card"] = card
    if (roles := encoding.schema.roles).has_budget:
        result["budget"] = {"per": roles.per, "unit": roles.unit, "periods": sample.periods}
    curves = forecast.saved_curves(sample.total_weight, checks.entity_curves)
    model = ModelFile(predictor, result, curves, sample.hashes.filter(), config.recipe)
    return Trained(model, forecast, rows)


def encoding_to_save(
    encoding: Encoding, blend: Blend, splits: SplitPlan, config: FitConfig
) -> tuple[Encoding, Blend]:
    """The encoding and the blend, without the values that a model need not hold, or must not."""
    encoding = encoding if blend.value_tables else replace(encoding, counted=())
    encoding = encoding.without_idle_values(known_values(blend.value_tables, encoding))
    encoding, blend = without_strays(encoding, blend, splits.rows)
    if encoding.category_columns and not config.families.is_card:
        encoding.category_columns.forget_capitals()
    return encoding, blend


def _result(
    sample: Sample,
    structure: Structure,
    found: SearchResult,
    forecast: ModelForecast,
    checks: Checks,
    importance: dict[str, float],
    config: FitConfig,
) -> FitResult:
    training = found.training
    stages = checks, sample, training.features, found, forecast
    return {
        **sample.counts,
        "metric": config.measure.key,
        **forecast.estimates,
        "threshold": forecast.threshold,
        "threshold_rule": config.rule.text,
        "chosen": found.chosen,
        "candidates": found.leaderboard,
        "held_out": _held_out(sample, structure, found, forecast.counts),
        "backtest": list(forecast.backtest),
        "entities": checks.entities,
        "passes": 1 + (training.full.passes if training.full else 0),
        "importance": importance,
        "monotone": config.monotone_directions(sample.encoding),
        "adjusted": [],
        **reported([*forecast.noise_findings, *(finding for stage in stages for finding in stage.findings)]),
    }


def _held_out(sample: Sample, structure: Structure, found: SearchResult, counts: Array) -> HeldOutCounts:
    """How many rows were held out, how and why, and which stayed together."""
    method, group, timeline = found.splits.method, sample.encoding.schema.roles.group, structure.timeline
    together = structure.together.names if structure.together and not structure.asked else []
    if structure.drifts and timeline:
        method += f" along {quote(timeline.name)}, since later rows behave otherwise (--shuffled declines it)"
        together = [name for name in together if structure.apart or name == IDENTICAL]
    elif together:
        kinds = (
            name[1:-1] if name in (IDENTICAL, NEARLY_IDENTICAL) else f"the rows of each {quote(name)}"
            for name in together
        )
        method += f", with {' and '.join(kinds)} together, since they would give each other's labels away"
    together = [group] if group and not sample.validation else together
    return {"rows": int(counts.sum()), "positives": int(counts[1]), "method": method, "together": together}


def _unseen_shares(found: SearchResult) -> dict[str, float]:
    """By column, the share of new rows that will bring a new value.

    The held-out rows tell that for a target-encoded column. For another, it is the share of the rows whose
    value only one row or group had (Good 1953).
    """
    training, split, shares = found.training, found.splits.splits[0], {}
    encoding, encoder = training.features.encoding, training.features.target_encoder
    if training.complete:
        rows = found.splits.rows
        owner = np.arange(len(rows)) if rows.group is None else rows.group
        for at, (name, codes) in enumerate(zip(encoding.categories, rows.rows.codes.T)):
            if at not in encoding.dropped.codes:
                last = np.zeros(codes.max() + 1, owner.dtype)
                last[codes] = owner
                shares[name] = float(np.mean(np.bincount(codes, owner != last[codes])[codes] == 0))
    held = training.scored[split.test[evenly(split.test, _PROFILE_ROWS)]]
    for column, *paired in (table.columns for table in found.blend.value_tables):
        if encoder and not paired:
            seen = encoder.has_seen(column, held.rows.value_column(column), split)
            shares[encoding.counted[column]] = float(np.average(~seen, weights=held.weight))
    return shares


def write_fit_report(trained: Trained, config: FitConfig, source: str, command: str, path: PathLike) -> None:
    from metricfit._report.content import Content
    from metricfit._report.html import write_report
    from metricfit._report.tables import scorecard

    predictor, forecast = trained.model.predictor, trained.forecast
    if forecast is None or trained.rows is None:
        write_report(Content("fit", trained.model.result, source, command=command), path)
        return
    content = Content(
        "fit",
        trained.model.result,
        source,
        forecast.measures[config.measure.key],
        forecast.curve,
        forecast.corrected,
        predictor.threshold,
        predictor.calibration,
        list(predictor.importances.items()),
        command=command,
        risk=forecast.risk if predictor.expected else None,
    )
    content.effects = partial_dependence(predictor, trained.rows)
    if all(family.has_points for family in config.families.members):
        content.scorecard = scorecard(predictor)
    write_report(content, path)
