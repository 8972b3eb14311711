"""The steps of `adjust`: choose what to go by, and record the change in the model."""

from dataclasses import replace
from typing import Any

from metricfit._errors import InputError, quote
from metricfit._execution.opening import open_dataset
from metricfit._execution.options import DataOptions
from metricfit._execution.scan import Dataset, scan
from metricfit._files import PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._io.inference.prefix import no_rows
from metricfit._model.file import ModelFile
from metricfit._results import Adjustment, FitResult
from metricfit._workflows.adjust.changes import IN_DATA, Change, by_labels, by_saved_curves, by_scores
from metricfit._workflows.adjust.reading import AdjustingRows
from metricfit._workflows.options import has_column, on_options
from metricfit._workflows.verdict import LABELLED, on_columns
from metricfit.metrics._thresholds import Rule, parse_threshold

_OUTDATED = ("threshold-unmet", "noise-effect", "adjusted", "figures-unknown")


def adjust_model(
    model: ModelFile,
    data: Any,
    threshold: Any,
    recalibrate: bool,
    output: PathLike | None,
    options: DataOptions,
) -> ModelFile:
    rule = parse_threshold(model.result["threshold_rule"] if threshold is None else threshold)
    if threshold is None and rule.kind == "score":
        rule = Rule("score", model.predictor.threshold)
    if rule.kind == "loss" and model.predictor.encoding.schema.roles.amount is None:
        raise InputError(f"{rule.text} counts money, and the model has no amounts. Fit it with --amount.")
    if data is None:
        check_outputs([output], [])
        if threshold is None and not recalibrate:
            raise InputError("There is nothing to adjust. Give --threshold, or rows to set the threshold by.")
        _refuse_without_labels(model, rule, recalibrate, "no rows were given")
        change = by_saved_curves(model, rule)
    else:
        with open_dataset(data, options) as dataset:
            check_outputs([output], dataset.table.files)
            change = _by_rows(model, dataset, rule, recalibrate, keep=threshold is None and recalibrate)
    adjusted = _recorded(model, change, rule, recalibrate)
    if output is not None:
        adjusted.write(output)
    raise_warnings(reported(change.findings))
    return adjusted


def _refuse_without_labels(model: ModelFile, rule: Rule, recalibrate: bool, why: str) -> None:
    if recalibrate:
        raise InputError(f"--recalibrate needs labelled rows, and {why}.")
    if rule.kind == "loss" and model.predictor.expected is None:
        raise InputError(
            f"The model ranks by probability. To rank by expected amount for {rule.text}, it needs "
            f"labelled rows, and {why}."
        )


def _by_rows(model: ModelFile, dataset: Dataset, rule: Rule, recalibrate: bool, *, keep: bool) -> Change:
    """With `keep`, the threshold stays unless the scores change."""
    predictor, options = model.predictor, dataset.options
    schema = predictor.schema_with(options.roles, ids=False)
    schema = replace(schema, roles=replace(schema.roles, checked=None, checked_chance=None, scores=None))
    labelled = options.roles.target is not None or has_column(dataset, schema, schema.roles.target)
    if not labelled and (options.roles.weight or has_column(dataset, schema, schema.roles.weight)):
        schema = replace(schema, asked=(*schema.asked, "weight"))
    scan(dataset, done := AdjustingRows(schema, predictor, options.memory, labelled), stage="Scoring")
    if not (rows := done.watch.rows):
        raise no_rows(dataset.table.parts)
    known = int(done.known.seen.sum())
    if known >= LABELLED * rows or (known and (recalibrate or rule.kind != "top")):
        change = by_labels(model, done, rule, recalibrate, options.seed, keep=keep)
    else:
        why = f"{dataset.table.name} has no labels in a column {quote(schema.roles.target)}"
        _refuse_without_labels(model, rule, recalibrate, why)
        if rule.kind != "top" and not rule.is_fixed:
            raise InputError(
                f"{rule.text} needs labelled rows, and {why}. Rows without labels can set only top=."
            )
        change = by_scores(model, done, rule)
    drift = [f for f in on_columns(model, done.watch.sample.settled()).findings if f.level == "warning"]
    read = (
        drift + on_options(dataset, schema, "adjust", predictor.encoding.schema) + done.tally.findings(schema)
    )
    return replace(change, findings=change.findings + [replace(f, message=IN_DATA + f.message) for f in read])


def _recorded(before: ModelFile, change: Change, rule: Rule, recalibrated: bool) -> ModelFile:
    threshold, earlier = change.model.predictor.threshold, before.result
    step = Adjustment(
        threshold=threshold,
        threshold_rule=rule.text,
        earlier_threshold=earlier["threshold"],
        earlier_rule=earlier["threshold_rule"],
        recalibrated=bool(recalibrated),
        by=change.by,
    )
    message = (
        f"Adjusted by {change.by}: {'the probabilities were recalibrated, and ' * recalibrated}the "
        f"threshold is {threshold:.6g} ({rule.text}). It was {earlier['threshold']:.6g} "
        f"({earlier['threshold_rule']})."
    )
    old = map(Finding.from_state, earlier["findings"])
    kept = [f for f in old if f.code not in _OUTDATED and not f.message.startswith(IN_DATA)]
    result: FitResult = {
        **change.model.result,
        "threshold": threshold,
        "threshold_rule": rule.text,
        "adjusted": [*earlier["adjusted"], step],
        **reported([*change.findings, Finding.info("adjusted", message), *kept]),
    }
    return replace(change.model, result=result)
