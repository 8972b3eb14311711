"""`evaluate --against`: another model, or a column of scores, on the very same rows."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._execution.dataset import Dataset, scan
from metricfit._findings import Finding
from metricfit._forecast.forecast import (
    Forecast,
)
from metricfit._io.schema import Schema
from metricfit._model.file import ModelFile
from metricfit._results import Against, Flagged, Interval
from metricfit._scoring.evaluation import Evaluation
from metricfit._types import Array
from metricfit.metrics._curve import Curve, at_stake
from metricfit.metrics._grouped import Outcomes, design_effects, paired_error
from metricfit.metrics._intervals import Z
from metricfit.metrics._measure import AUC, Measure, value
from metricfit.metrics._thresholds import Rule, choose_threshold


@dataclass(frozen=True)
class Rival:
    name: str
    model: ModelFile | None = None  # Without one, the name is a column's.
    path: str | None = None

    @classmethod
    def of(cls, given: Any) -> "Rival":
        """Text is a model file if there is such a file, or if it is spelled like one."""
        if isinstance(file := getattr(given, "_file", None), ModelFile):
            return cls("the other model", file)
        if isinstance(given, os.PathLike) or (
            isinstance(given, str) and (os.path.isfile(given) or given.endswith(".mfit"))
        ):
            return cls(os.path.basename(path := os.fsdecode(given)), ModelFile.read(path), path)
        if not isinstance(given, str | int | np.integer):
            raise InputError(
                f"against must be a model, its file, or the name of a column, not a {type(given).__name__}."
            )
        return cls(str(given))

    @property
    def column(self) -> str | None:
        return None if self.model else self.name

    def check(self, dataset: Dataset) -> None:
        if self.model and not dataset.table.rereadable:
            raise InputError(
                "With another model, --against reads the rows twice, which a pipe or an iterator does not "
                "allow. Save them to a file, or give the other model's scores as a column."
            )


def compare(
    rival: Rival,
    dataset: Dataset,
    done: Evaluation,
    measures: dict[str, Measure],
    curve: Curve,
    threshold: float,
) -> tuple[Against, list[Finding]]:
    """Each value is of all the rows. The intervals and the counts come from the sample."""
    sample, seed, findings = done.sample.settled(), dataset.options.seed, list[Finding]()
    ours = sample.outcomes(thinning := done.sample.thinning(sample))
    if rival.model:
        predictor = rival.model.predictor
        schema = _beside(predictor.encoding.schema, done.schema)
        scan(
            dataset,
            other := Evaluation(schema, predictor, done.options, by_row=True),
            stage="Reading for --against",
        )
        own, theirs = other.sample.settled(), other.scored.scores.curve()
        _, both, at = np.intersect1d(sample.position, own.position, assume_unique=True, return_indices=True)
        ours, scores, thinning = ours[both], own.scores[at], None if thinning is None else thinning[both]
        noticed = [f for f in other.tally.findings(schema) if f.level == "warning"]
        findings = [
            replace(f, message=f"For {rival.name}: {f.message}")
            for f in noticed
            if f not in done.tally.findings(done.schema)
        ]
        cut = predictor.threshold
    else:
        assert sample.against is not None
        scores, theirs = sample.against, done.against.curve()
        share = float(curve.groups.at_cut("flagged", curve.cut(threshold)))
        cut = choose_threshold(Rule("top", share), theirs) if share else float(theirs.scores[0])
    sides = ours, replace(ours, scores=scores)
    widen = design_effects(measures, sides[1], cut, seed)
    found = Forecast(theirs, cut, measures, widen, seed).estimates["metrics"]
    difference = {}
    for key, measure in measures.items():
        gap = value(measure, curve, threshold) - found[key]["value"]
        reach, span = (
            Z * paired_error(measure, sides, (threshold, cut), seed),
            np.ptp(measure.definition.limits),
        )
        difference[key] = Interval(
            value=gap, low=float(max(gap - reach, -span)), high=float(min(gap + reach, span))
        )
    if value(AUC, theirs) < 0.4:
        message = (
            f"The scores of {quote(rival.name)} rank the wrong way round. If low ones mean positive, negate "
            "them."
        )
        findings.append(Finding.warning("reversed-scores", message))
    flagged = ours.scores > threshold
    rivals = _top(scores, ours.weight, flagged)
    only = (_counted(ours, thinning, rows) for rows in (flagged & ~rivals, rivals & ~flagged))
    budget = _counted(ours, thinning, flagged)["rows"]
    return Against(
        name=rival.name,
        metrics=found,
        difference=difference,
        budget=budget,
        only_model=next(only),
        only_other=next(only),
    ), findings


def _beside(own: Schema, first: Schema) -> Schema:
    """The other model's features, with the labels and the roles of the first reading."""
    features = set(own.features)
    roles = replace(first.roles, time=own.roles.time, scores=None, ignore=own.roles.ignore)
    rules = {
        name: rule for name, rule in first.plan.numbers.items() if name not in features
    } | own.plan.numbers
    return replace(
        own, roles=roles, negative=first.negative, closed=first.closed, plan=replace(own.plan, numbers=rules)
    )


def _top(scores: Array, weight: Array | None, flagged: Array) -> Array:
    """The highest rows, of as much weight as the flagged ones. Tied rows come in a random order."""
    weight = np.ones(len(scores)) if weight is None else weight
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), -scores))
    chosen = np.zeros(len(scores), bool)
    chosen[order[np.cumsum(weight[order]) - weight[order] / 2 < weight[flagged].sum()]] = True
    return chosen


def _counted(rows: Outcomes, thinning: Array | None, where: Array) -> Flagged:
    each = where * (1.0 if thinning is None else thinning)
    found = Flagged(rows=round(each.sum()), positives=round(each[rows.y].sum()))
    if rows.amount is not None:
        found["amount"] = float(
            (where * rows.y * (1.0 if rows.weight is None else rows.weight)) @ at_stake(rows.amount)
        )
    return found
