"""Many classes or labels: the binary stages run for each against the rest, and one decision joins them.

The classes share one read, one survey, one set of splits and one set of dropped columns.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._errors import InputError, quote
from metricfit._features.rows import ColumnMask
from metricfit._findings import Finding, of_classes, reported
from metricfit._fit.assemble import Trained, encoding_to_save
from metricfit._fit.config import FitConfig, TimeLimit
from metricfit._fit.features import columns_to_drop
from metricfit._fit.read import Sample
from metricfit._fit.splits import SplitPlan
from metricfit._fit.survey import Structure
from metricfit._forecast.classes import ClassRows, check_class_sizes, forecast_classes
from metricfit._io.classes import members
from metricfit._model.classes import ClassPredictor
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Blend, Predictor
from metricfit._results import FitResult
from metricfit._types import Array
from metricfit.metrics._classes import Decision, Goal

# What a class's own fit says of these is said once for them all, or does not bear on the decision.
_SAID_OF_ALL = ("few-rows", "time-limit", "threshold-unmet", "gain-over-logistic")
_OF_DROPPING = (
    "idle-codes",
    "date-parts",
    "idle-history",
)  # A column is dropped only if every class says so.

Learn = Callable[[Sample, Structure, SplitPlan, None, FitConfig, ColumnMask], Trained]


@dataclass(frozen=True)
class _Learned:
    """What is kept of one class's fit."""

    predictor: Predictor
    result: FitResult
    scores: Array  # Of the held-out rows, split by split. With little time, those of the first splits only.
    group: Array | None
    widen: float


def train_classes(
    sample: Sample, structure: Structure, splits: SplitPlan, config: FitConfig, learn: Learn
) -> ModelFile:
    """Run `learn` for each class, and tune the decision on their held-out probabilities."""
    names, goal = list(sample.classes), config.goal(list(sample.classes))
    scored = sample.validation.rows if sample.validation else splits.rows
    learned = list(_learn_each(sample, structure, splits, goal, config.for_one_class(), learn))
    briefest = min(learned, key=lambda each: len(each.scores))
    count = len(briefest.scores)
    held = replace(scored.labels[splits.tested[:count]], group=briefest.group)
    risk, y = np.column_stack([each.scores[:count] for each in learned]), _members(held, names)

    predictors = [each.predictor for each in learned]
    every_part = Blend([part for predictor in predictors for part in predictor.blend.parts])
    encoding = encoding_to_save(
        replace(sample.encoding, dropped=predictors[0].encoding.dropped), every_part, splits, config
    )[0]
    plain = Decision(np.eye(len(names)), np.zeros(len(names)), goal.exclusive)
    # After a backtest each class's probabilities are at the level of the next period, which these rows lack.
    undecided = ClassPredictor.of(encoding, predictors, plain, None).calibrated(
        risk, y, held.weight, biased=not splits.is_backtest
    )
    sizes = np.array([len(split.test) for split in splits.splits if splits.is_backtest], int)
    decision, figures = forecast_classes(
        ClassRows.of(held, y, undecided.calibration(risk), y),
        names,
        goal,
        config.options.seed,
        widen=float(np.mean([each.widen for each in learned])),
        window_sizes=sizes[sizes.cumsum() <= count].tolist(),
        dated=bool(structure.timeline and structure.timeline.dated),
    )
    predictor = undecided.deciding(decision, risk, held.weight)
    result = _result(sample, learned, briefest.result, figures, config)
    return ModelFile(predictor, result, None, sample.hashes.filter(), config.recipe)


def _members(rows: LabelledRows, names: list[Any]) -> Array:
    assert rows.classes is not None
    return members(rows.classes, names)


def _learn_each(
    sample: Sample, structure: Structure, splits: SplitPlan, goal: Goal, config: FitConfig, learn: Learn
) -> Iterator[_Learned]:
    """Fit one class after another, so that only one search is in memory. Each has its share of the time."""
    names = list(sample.classes)

    def weighted(rows: LabelledRows) -> LabelledRows:
        return replace(rows, weight=goal.weighted(_members(rows, names), rows.weight), classes=None)

    def views() -> Iterator[tuple[Sample, SplitPlan]]:
        for view in sample.views():
            plan = replace(splits, rows=weighted(replace(splits.rows, y=view.rows.y)))
            held = view.validation and replace(view.validation, rows=weighted(view.validation.rows))
            _check_splits(view.labels[1], plan, held.rows if held else plan.rows)
            yield replace(view, validation=held), plan

    dropped = reduce(and_, (columns_to_drop(view, structure, plan, config)[0] for view, plan in views()))
    for done, (view, plan) in enumerate(views()):
        limit = TimeLimit.from_now(config.limit.left / (len(names) - done))
        trained = learn(view, structure, plan, None, replace(config, limit=limit), dropped)
        model, forecast = trained.model, trained.forecast
        assert forecast is not None
        rows = forecast.rows
        yield _Learned(model.predictor, model.result, rows.scores, rows.group, forecast.ungrouped_widen)


def _check_splits(name: Any, plan: SplitPlan, scored: LabelledRows) -> None:
    """Refuse a class that some split cannot learn, or that the held-out rows cannot judge."""
    sides = [("held-out", scored.y[plan.tested]), *(("training", plan.rows.y[s.train]) for s in plan.splits)]
    for side, y in sides:
        if not y.any() or y.all():
            raise InputError(
                f"With {plan.method}, {'all' if y.any() else 'none'} of the {side} rows are of "
                f"{quote(name)}, so it cannot be both learned and judged. Its rows may all be related, or "
                "lie in one group. Add rows, or join it with another class."
            )


def _result(
    sample: Sample, learned: list[_Learned], briefest: FitResult, figures: dict[str, Any], config: FitConfig
) -> Any:
    results = {str(name): each.result for name, each in zip(sample.classes, learned)}
    held_out = {key: part for key, part in briefest["held_out"].items() if key != "positives"}
    held_out["classes"] = {name: each["rows"] for name, each in figures["classes"].items()}
    for each, rows in zip(figures["classes"].values(), sample.classes.values()):
        each["rows"] = rows
    shares: Any = Counter()
    for result in results.values():
        shares.update({name: share / len(results) for name, share in result["importance"].items()})
    found = {name: list(map(Finding.from_state, result["findings"])) for name, result in results.items()}
    of_time = [finding for each in found.values() for finding in each if finding.code == "time-limit"]
    common = set.intersection(*map(set, found.values()))
    findings = [
        finding
        for finding in of_classes(found)
        if finding.code not in _SAID_OF_ALL and (finding.code not in _OF_DROPPING or finding in common)
    ]
    findings += check_class_sizes(sample.classes) + config.limit.findings(
        hurried=bool(of_time), checked=not any("checks" in finding.message for finding in of_time)
    )
    return {
        **{key: count for key, count in sample.counts.items() if key in ("rows", "weighted")},
        **figures,
        "chosen": " + ".join(dict.fromkeys(" + ".join(r["chosen"] for r in results.values()).split(" + "))),
        "held_out": held_out,
        "passes": 1,
        "importance": dict(shares.most_common()),
        "adjusted": [],
        **reported(findings),
    }
