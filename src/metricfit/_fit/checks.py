"""Checks of the trained model and its data: what could make it, or its figures, mislead.

A check is a function that returns findings. Add a cheap one to `run_checks`. One that trains rough models
goes in `_experiments`, which a time limit can cut short.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from metricfit._data.sample import FEW_OF_A_CLASS, LabelledRows
from metricfit._errors import listed, quote
from metricfit._features.categories import MANY_VALUES
from metricfit._features.encoding import Encoding
from metricfit._findings import Finding
from metricfit._fit.config import FitConfig
from metricfit._fit.entities import check_entities, check_people, history_hint, seen_and_new
from metricfit._fit.leaks import check_leaks
from metricfit._fit.probe import Probe
from metricfit._fit.read import Sample
from metricfit._fit.search import SearchResult
from metricfit._fit.survey import Structure
from metricfit._fit.timeline import FEWEST_WINDOWS
from metricfit._forecast.forecast import ModelForecast
from metricfit._io.words import alike
from metricfit._learners.training_set import FeaturePlan
from metricfit._model.predictor import Blend
from metricfit._results import EntityResult
from metricfit._runtime import OutOfTime, check_time, within
from metricfit._scoring.scoring_pass import UnseenCounts
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC, rounded, value

_SUSPICIOUS_AUC = 0.98  # A leak is looked for only in a model this good.
_FAR_OUTSIDE = 100  # In widths of a column's usual range.
_COARSEST_STEP = 0.1  # In standard deviations of a column.


@dataclass(frozen=True)
class Checks:
    """What the checks found."""

    entities: dict[str, EntityResult]  # The figures for seen and for new values, of columns that matter.
    entity_curves: dict[str, Curve]
    findings: list[Finding]
    finished: bool  # Whether there was time for every experiment.


def run_checks(
    sample: Sample, structure: Structure, found: SearchResult, forecast: ModelForecast, config: FitConfig
) -> Checks:
    """Run every check, or every one that the time limit allows."""
    training, features = found.training, found.training.features
    with within(config.limit.left):
        experiments = _experiments(found, forecast, config)
    cut_short = sample.memory < config.options.memory and not training.complete
    findings = [
        *experiments.findings,
        *check_people(sample, found, forecast),
        *_check_timeline(sample, structure, found),
        *_check_what_is_held(sample, found.blend),
        *_check_weights(sample, config),
        *_check_validation(sample, training.held_out),
        *_check_sampling(sample, found, forecast),
        *_check_class_sizes(training.seen),
        *_check_numbers(features, sample.extremes),
        *_check_categories(features.encoding),
        *config.limit.findings(hurried=found.hurried or cut_short, checked=experiments.finished),
    ]
    return replace(experiments, findings=findings)


def _experiments(found: SearchResult, forecast: ModelForecast, config: FitConfig) -> Checks:
    """Find what the figures owe to some columns. Stop at the deadline."""
    training, findings = found.training, list[Finding]()
    entities, curves = dict[str, EntityResult](), dict[str, Curve]()
    try:
        check_time()
        entities, curves = seen_and_new(found, forecast)
        if training.data.group is None and found.splits.splits[0].left_out:  # The folds are random.
            findings += check_entities(entities, training.features.encoding.schema.roles.remember)
        if (auc := value(AUC, forecast.risk)) >= _SUSPICIOUS_AUC:
            probe = Probe(training.data, config.families.rough_fits(), training.seed)
            findings += check_leaks(training, probe, found.blend, auc)
    except OutOfTime:
        return Checks(entities, curves, findings, finished=False)
    return Checks(entities, curves, findings, finished=True)


def _check_timeline(sample: Sample, structure: Structure, found: SearchResult) -> Iterator[Finding]:
    """Warn of a backtest with too few windows, and suggest `history` where the rows are events."""
    if (timeline := structure.timeline) is None:
        return
    if found.splits.is_backtest and (count := len(found.splits.splits)) < FEWEST_WINDOWS:
        cause = "--time-limit allows" if found.hurried else "The times allow"
        message = (
            f"{cause} only {count} of the {FEWEST_WINDOWS} windows that a backtest along "
            f"{quote(timeline.name)} needs. The next period may differ by more than the intervals allow."
        )
        yield Finding.warning("few-windows", message, [timeline.name])
    if structure.untested:
        message = (
            f"Later rows behave otherwise, along {quote(timeline.name)}, but some class has only early rows "
            "or only late ones, so no backtest can judge it. The figures are of shuffled rows, and may be "
            "too good. Join that class with another, or leave its rows out."
        )
        yield Finding.warning("few-windows", message, [timeline.name])
    if (timeline.dated or sample.encoding.schema.roles.time) and not sample.encoding.schema.added:
        yield from history_hint(sample, timeline)


def _check_what_is_held(sample: Sample, blend: Blend) -> Iterator[Finding]:
    """Say if the model holds what only a named option puts in it."""
    if names := sample.encoding.schema.roles.remember:
        message = f"The model holds the values of {listed(names)}, so the file is personal data."
        yield Finding.info("personal-data", message, names)
    if count := sum(part.rows_held for part in blend.parts):
        message = f"The model holds {count:,} encoded training rows, so the file is personal data."
        yield Finding.info("holds-rows", message)


def _check_weights(sample: Sample, config: FitConfig) -> Iterator[Finding]:
    """Say what --weight does, above all to a measure or a rule that names a number of rows."""
    if (name := sample.encoding.schema.roles.weight) is None:
        return
    rows, total = int(sample.drawn.seen.sum()), float(sample.drawn.mass.sum())
    message = (
        f"Column {quote(name)} gives the weights, so it is not a feature. To learn from it too, add a copy "
        "under another name."
    )
    asked = {config.measure.key: config.measure.value, config.rule.text: config.rule.value}
    for text, count in asked.items():
        if isinstance(count, int):
            message += (
                f" {text} counts weight, not rows: {count:,} of the total of {rounded(total)}, as much as "
                f"{rounded(count * rows / total)} rows of average weight."
            )
    yield Finding.info("weights", message, [name])


def _check_validation(sample: Sample, held_out: LabelledRows | None) -> Iterator[Finding]:
    """Pass on what was met in the rows of --validation."""
    if sample.validation is None or held_out is None:
        return
    unseen = UnseenCounts(sample.encoding)
    unseen.update(held_out.rows[:])
    for finding in sample.validation.findings + unseen.findings():
        yield replace(finding, message=f"In --validation: {finding.message}")


def _check_sampling(sample: Sample, found: SearchResult, forecast: ModelForecast) -> Iterator[Finding]:
    """Past the memory allowed, say which models had only the sample."""
    candidates, sentences = found.candidates, []
    all_held_out = forecast.counts.sum() > len(forecast.rows.y)
    if not sample.drawn.complete:
        kept = f"a sample of {len(sample.rows):,} of the {sample.drawn.seen.sum():,} rows"
        beyond = ". ".join(dict.fromkeys(filter(None, (candidate.beyond_sample for candidate in candidates))))
        if not beyond:
            sentences = [f"The model was trained on {kept}. A larger --memory keeps more."]
        elif all(candidate.beyond_sample for candidate in candidates):
            uses = "The choice of settings comes" if all_held_out else "The threshold and the figures come"
            sentences = [f"{beyond}. {uses} from {kept}."]
        else:
            sentences = [f"{beyond}, and the others from {kept} (see --memory)."]
    if all_held_out:
        sentences.append(
            f"The threshold and the figures come from all {forecast.counts.sum():,} held-out rows."
        )
    if sentences:
        yield Finding.info("sampled", " ".join(sentences))


def _check_class_sizes(counts: Array) -> Iterator[Finding]:
    if counts.min() < FEW_OF_A_CLASS:
        kind = "positives" if counts[1] <= counts[0] else "negatives"
        message = (
            f"There are only {counts.min()} {kind}. With so few, the figures and the threshold are uncertain."
        )
        yield Finding.warning("few-rows", message)


def _check_numbers(features: FeaturePlan, extremes: Array) -> Iterator[Finding]:
    """Name the columns with far outliers, and those so far from the first rows that float32 blurs them."""
    encoding, scaling = features.encoding, features.scaling
    overshoot = scaling.overshoot(extremes)
    columns = np.setdiff1d(np.flatnonzero(overshoot.max(axis=0) > _FAR_OUTSIDE), encoding.dropped.numbers)
    if names := encoding.number_names(columns):
        first = columns[0]
        example = float(encoding.original(first, extremes[overshoot[:, first].argmax(), first]))
        message = (
            f"Extreme values, such as {example:.4g}, lie far outside the usual range of "
            f"{listed(names)}. These outliers were compressed, so they cannot rule the model."
        )
        yield Finding.info("outliers", message, names)
    columns = np.flatnonzero(np.spacing(np.abs(scaling.shift)) * scaling.factor > _COARSEST_STEP)
    if names := encoding.number_names(columns):
        message = (
            f"The first rows are blank or far from the later ones in {listed(names)}, so small differences "
            "between the later values may have been lost. Shuffle the rows, or subtract the offset."
        )
        yield Finding.warning("lost-digits", message, names)


def _check_categories(encoding: Encoding) -> Iterator[Finding]:
    """Name the columns whose values look alike."""
    for name, vocabulary in encoding.categories.items():
        if name in encoding.schema.plan.ids or len(vocabulary) > MANY_VALUES:
            continue
        if same := next((same for key, same in alike(vocabulary).items() if key and len(same) > 1), None):
            message = (
                f"Column {quote(name)}: values that look alike, such as {listed(same)}, were kept apart. "
                "If they mean the same, spell them the same."
            )
            yield Finding.info("column-kind", message, [name])
