"""`evaluate --against`: another model, or a column of scores, on the very same rows."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._data.new_rows import LeftOut, scan_new_rows
from metricfit._errors import InputError, quote
from metricfit._execution.dataset import Dataset
from metricfit._execution.scan import Relay
from metricfit._findings import Finding
from metricfit._forecast.forecast import Forecast
from metricfit._io.schema import Schema
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor, is_flagged
from metricfit._results import Against, Flagged, Interval
from metricfit._scoring.scored_rows import CurveCollector, LabelledSample
from metricfit._scoring.scoring_pass import ScoredChunk, ScoringPass
from metricfit._types import Array
from metricfit.metrics._budget import Cases, spread_reach
from metricfit.metrics._curve import Curve, Outcomes, counted_amount
from metricfit.metrics._intervals import Z, design_effects, figure_value, paired_error
from metricfit.metrics._measure import AUC, Measure, parse_measure, value
from metricfit.metrics._thresholds import Rule, choose_threshold

SAMPLED_ROW_BYTES = 500  # Both models' samples go by it, so that they hold the same rows.
_STAGE = "Reading for --against"


@dataclass(frozen=True)
class Rival:
    """What --against names."""

    name: str
    model: ModelFile | None = None  # Without one, the name is a column's.

    def __post_init__(self) -> None:
        if self.model and "classes" in self.model.result:
            raise InputError(f"--against needs a model of two classes, and {self.name} has many.")

    @classmethod
    def of(cls, given: Any) -> "Rival":
        """From a model, a path or a column. Text is a path if the file exists, or it ends in .mfit."""
        if isinstance(file := getattr(given, "_file", None), ModelFile):
            return cls("the other model", file)
        if isinstance(given, os.PathLike) or (
            isinstance(given, str) and (os.path.isfile(given) or given.endswith(".mfit"))
        ):
            return cls(os.path.basename(path := os.fsdecode(given)), ModelFile.read(path))
        if not isinstance(given, str | int | np.integer):
            raise InputError(
                f"against must be a model, its file, or the name of a column, not a {type(given).__name__}."
            )
        return cls(str(given))

    @property
    def column(self) -> str | None:
        return None if self.model else self.name

    def trained_rows(self, dataset: Dataset, schema: Schema) -> LeftOut:
        """The rows of a table that it trained on. `schema` is that of the model that it is compared with."""
        if self.model is None or self.model.trained is None:
            return LeftOut()
        reading = Relay(_beside(self.model.predictor.encoding.schema, schema))
        return scan_new_rows(dataset, reading, _STAGE, self.model.trained, record=True, who=self.name)


def compare(
    rival: Rival,
    dataset: Dataset,
    first: ScoringPass,
    sample: LabelledSample,
    column: Curve | None,
    whole: Forecast,
    left_out: LeftOut,
) -> tuple[Against, list[Finding]]:
    """Compare the rival with the scores of the `first` pass, which gave the curve of its `column`, if any.

    Each value is of all the rows. The intervals and the counts come from the sample.
    """
    sampled, thinning = sample.settled(), sample.thinning()
    if rival.model:
        other, curve, findings = _score_again(rival.name, rival.model.predictor, dataset, first, left_out)
        _, both, at = np.intersect1d(
            sampled.position, other.position, assume_unique=True, return_indices=True
        )
        sampled, thinning = sampled[both], None if thinning is None else thinning[both]
        scores, cut = other.scores[at], rival.model.predictor.threshold
    else:
        assert sampled.against is not None and column is not None
        scores, curve, findings = sampled.against, column, []
        share = figure_value("flagged", whole.curve, whole.cut)
        cut = choose_threshold(Rule("top", share), curve) if share else float(curve.scores[0])
    if value(AUC, curve) < 0.4:
        message = (
            f"The scores of {quote(rival.name)} rank the wrong way round. If low ones mean positive, negate "
            "them."
        )
        findings.append(Finding.warning("reversed-scores", message))

    ours = sampled.outcomes(thinning)
    metrics, difference = _measured(whole, curve, cut, ours, replace(ours, scores=scores))
    flagged = is_flagged(ours.scores, whole.cut)
    other_flagged = _top(scores, ours.weight, flagged)
    return Against(
        name=rival.name,
        metrics=metrics,
        difference=difference,
        budget=_counted(ours, thinning, flagged)["rows"],
        only_model=_counted(ours, thinning, flagged & ~other_flagged),
        only_other=_counted(ours, thinning, other_flagged & ~flagged),
    ), findings


def _measured(
    whole: Forecast, curve: Curve, cut: float, ours: Outcomes, theirs: Outcomes
) -> tuple[dict[str, Interval], dict[str, Interval]]:
    """The rival's figures, from its `curve` and `cut`, and each difference with a paired interval."""
    widen = design_effects(whole.measures, theirs, cut, whole.seed)
    metrics = replace(whole, curve=curve, cut=cut, widen=widen, cases=Cases.if_any(theirs)).estimates[
        "metrics"
    ]
    difference = {}
    for key, measure in whole.measures.items():
        gap = value(measure, whole.curve, whole.cut) - metrics[key]["value"]
        reach = Z * paired_error(measure, (ours, theirs), (whole.cut, cut), whole.seed)
        if measure.top and ours.slots is not None:
            gap, reach = _gap_by_period(parse_measure(key), ours, theirs, reach)
        span = np.ptp(measure.definition.limits)
        low, high = float(max(gap - reach, -span)), float(min(gap + reach, span))
        difference[key] = Interval(value=gap, low=low, high=high)
    return metrics, difference


def _gap_by_period(measure: Measure, ours: Outcomes, theirs: Outcomes, by_rows: float) -> tuple[float, float]:
    """The mean of the periods' differences, and half of its interval."""
    (own, counts), (other, _) = (Cases.of(side).values(measure) for side in (ours, theirs))
    return float(np.average(own - other, weights=counts)), max(spread_reach(own - other, counts), by_rows)


def _score_again(
    name: str, predictor: Predictor, dataset: Dataset, first: ScoringPass, left_out: LeftOut
) -> tuple[ScoredChunk, Curve, list[Finding]]:
    """Score the table with another model: its sample, its curve, and the warnings that only it met."""
    memory, schema = dataset.options.memory, _beside(predictor.encoding.schema, first.schema)
    sample = LabelledSample(memory // SAMPLED_ROW_BYTES, memory)
    scores = CurveCollector("scores", memory // 4)
    scoring = ScoringPass(schema, predictor, [sample, scores])
    scan_new_rows(dataset, scoring, _STAGE, None, left_out)
    told = first.tally.findings(first.schema)
    warnings = [finding for finding in scoring.tally.findings(schema) if finding.level == "warning"]
    findings = [replace(f, message=f"For {name}: {f.message}") for f in warnings if f not in told]
    return sample.settled(), scores.summary.curve(), findings


def _beside(other: Schema, first: Schema) -> Schema:
    """The other model's features, with the labels and the roles of the first reading."""
    features = set(other.features)
    roles = replace(first.roles, time=other.roles.time, scores=None, ignore=other.roles.ignore)
    rules = {name: rule for name, rule in first.plan.numbers.items() if name not in features}
    plan = replace(other.plan, numbers=rules | other.plan.numbers)
    return replace(other, roles=roles, negative=first.negative, closed=first.closed, plan=plan)


def _top(scores: Array, weight: Array | None, flagged: Array) -> Array:
    """The highest rows, of as much weight as the flagged ones. Tied rows come in a random order."""
    weight = np.ones(len(scores)) if weight is None else weight
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), -scores))
    chosen = np.zeros(len(scores), bool)
    chosen[order[np.cumsum(weight[order]) - weight[order] / 2 < weight[flagged].sum()]] = True
    return chosen


def _counted(rows: Outcomes, thinning: Array | None, where: Array) -> Flagged:
    """The rows, positives and money of the whole table that a mask of the sample stands for."""
    counts = where * (1.0 if thinning is None else thinning)
    counted = Flagged(rows=round(counts.sum()), positives=round(counts[rows.y].sum()))
    if rows.amount is not None:
        positives = where * rows.y * (1.0 if rows.weight is None else rows.weight)
        counted["amount"] = float(positives @ counted_amount(rows.amount))
    return counted
