"""`adjust`: a new threshold or new probabilities, from saved curves or new rows, recorded in the model."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from metricfit._data.new_rows import scan_new_rows
from metricfit._data.sample import FEW_OF_A_CLASS, LabelledRows
from metricfit._errors import InputError, quote
from metricfit._execution.dataset import DataOptions, Dataset, check_options, has_column
from metricfit._files import MODEL, PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._forecast.amounts import Amounts
from metricfit._forecast.forecast import Forecast, ForecastRequest, make_forecast, score_quantiles
from metricfit._forecast.held_out import HeldOutPredictions
from metricfit._forecast.totals import risk_by_total
from metricfit._history.attach import open_with_history
from metricfit._io.part import no_rows
from metricfit._io.schema import Roles
from metricfit._model.file import ModelFile
from metricfit._model.predictor import ExpectedAmount, Predictor, importance, permutation_importance
from metricfit._report.spelling import counted, percent
from metricfit._results import Adjustment, Estimates, FitResult
from metricfit._scoring.health import LABELLED, check_labelled_part, grouped, grouping_columns
from metricfit._scoring.moved_figures import at_threshold, parts_at, reweighted
from metricfit._scoring.scored_rows import LabelledSample, ScoreSample
from metricfit._scoring.scoring_pass import Collector, DriftCollector, ScoredChunk, ScoringPass
from metricfit._scoring.unlabelled import check_drift
from metricfit.metrics._budget import Cases, for_units
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate, estimate, figure_value
from metricfit.metrics._measure import AUC, parse_measure
from metricfit.metrics._thresholds import Rule, choose_threshold, parse_threshold, threshold_findings
from metricfit.noise._rates import NO_NOISE, Rates

_ROW_BYTES, _DRIFT_ROWS = 400, 2_000
_FAR_APART = 1.3  # A factor between two shares flagged. A rule's best threshold is often unsure by less.
# A later adjustment drops the findings of this one. Those that training can give too are known only by
# this opening, in the files of every release, so it must not be reworded.
IN_DATA = "In the rows given to adjust: "
_OF_THRESHOLD = {"threshold-unmet", "noise-effect", "adjusted", "figures-unknown"}


@dataclass
class _Change:
    model: ModelFile  # With the new figures, but the earlier rule and findings.
    by: str  # What it went by, in words.
    findings: list[Finding]


def adjust_model(
    model: ModelFile,
    data: Any,
    threshold: Any,
    recalibrate: bool,
    output: PathLike | None,
    options: DataOptions,
) -> ModelFile:
    """Make the adjusted model, and write it if there is an `output`."""
    rule = parse_threshold(model.result["threshold_rule"] if threshold is None else threshold)
    if threshold is None and rule.kind == "score":
        rule = Rule("score", model.predictor.threshold)
    if rule.kind == "loss" and model.predictor.encoding.schema.roles.amount is None:
        raise InputError(f"{rule.text} counts money, and the model has no amounts. Fit it with --amount.")
    if data is None:
        check_outputs({MODEL: output})
        if threshold is None and not recalibrate:
            raise InputError("There is nothing to adjust. Give --threshold, or rows to set the threshold by.")
        _refuse_without_labels(model, rule, recalibrate, "no rows were given")
        change = _by_saved_curves(model, rule)
    else:
        with open_with_history(model.recipe, data, options) as dataset:
            check_outputs({MODEL: output}, dataset.table.files)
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


def _by_saved_curves(model: ModelFile, rule: Rule) -> _Change:
    if (curves := model.curves) is None:
        raise InputError(
            "An older release made this model, and saved no held-out scores. So adjust needs data: give it "
            "labelled rows that the model has not learned from, or for top= any new rows."
        )
    share = rule.as_share(curves.total)
    threshold = choose_threshold(share, curves.cuts)
    result = at_threshold(model.result, curves, threshold, share)
    findings = threshold_findings(share, curves.cuts, rule.text)
    return _Change(_with_threshold(model, threshold, result), "the held-out scores", findings)


def _by_rows(model: ModelFile, dataset: Dataset, rule: Rule, recalibrate: bool, *, keep: bool) -> _Change:
    """Score the rows, and go by their labels if they have enough. With `keep`, the threshold stays."""
    predictor, options = model.predictor, dataset.options
    if options.roles.has_budget and _budget(options.roles, predictor) != _budget(Roles(), predictor):
        raise InputError(
            "The model's figures are for its own --per and --unit. For others, use evaluate, or fit again."
        )
    schema = predictor.schema_with(options.roles, ids=False)
    schema = replace(
        schema, roles=replace(schema.roles, checked=None, checked_chance=None, scores=None)
    ).with_slots()
    labelled = options.roles.target is not None or has_column(dataset, schema, schema.roles.target)
    if labelled:
        schema = grouped(model, dataset, schema)
    elif options.roles.weight or has_column(dataset, schema, schema.roles.weight):
        schema = replace(schema, asked=(*schema.asked, "weight"))
    memory = options.memory
    drift = DriftCollector(predictor, _DRIFT_ROWS, memory)
    every, known = ScoreSample(memory // _ROW_BYTES, memory), LabelledSample(memory // _ROW_BYTES, memory)
    collectors: list[Collector] = [drift, every, known] if labelled else [drift, every]
    scoring = ScoringPass(schema, predictor, collectors, labelled=labelled)
    left_out = scan_new_rows(dataset, scoring, "Scoring", model.trained)
    if not drift.rows:
        raise no_rows(dataset.table.parts)
    labels = int(known.seen.sum())
    if labels >= LABELLED * drift.rows or (labels and (recalibrate or rule.kind != "top")):
        change = _by_labels(model, known, drift, rule, recalibrate, options.seed, keep=keep)
    else:
        why = f"{dataset.table.name} has no labels in a column {quote(schema.roles.target)}"
        _refuse_without_labels(model, rule, recalibrate, why)
        if rule.kind != "top" and not rule.is_fixed:
            raise InputError(
                f"{rule.text} needs labelled rows, and {why}. Rows without labels can set only top=."
            )
        change = _by_scores(model, every.settled(), drift.rows, rule)
    of_rows = check_drift(model, drift, alert_rate=False).warnings
    of_rows += check_options(dataset, schema, "adjust", predictor.encoding.schema)
    of_rows += scoring.tally.findings(schema) + left_out.findings()
    change.findings += [replace(finding, message=IN_DATA + finding.message) for finding in of_rows]
    return change


def _budget(roles: Roles, predictor: Predictor) -> tuple[str | None, str | None]:
    both = predictor.schema_with(roles).roles
    return both.per, both.unit


def _by_scores(model: ModelFile, sample: ScoredChunk, rows: int, rule: Rule) -> _Change:
    """Set the share flagged from a sample of so many rows without labels."""
    # Half of each row stands for each class, which only the share flagged is then read from.
    scored = Curve.of(sample.y, sample.scores, sample.weight)
    half, squares = scored.neg / 2, scored.neg_squares / 2
    curve = replace(scored, pos=half, neg=half, pos_squares=squares, neg_squares=squares)
    cases = Cases.if_any(sample.outcomes(np.full(len(sample), rows / len(sample))))
    share = for_units(rule, cases, curve).as_share(curve.total * rows / len(sample))
    threshold, findings = choose_threshold(share, curve), threshold_findings(share, curve, rule.text)
    if model.curves is None:
        result = cast(FitResult, {**model.result, "at_threshold": dict(model.result["at_threshold"])})
        pos = scored.neg * model.predictor.calibration(scored.scores)
        implied = replace(curve, pos=pos, neg=scored.neg - pos)
        for name in ("precision", "recall", "fpr"):
            value = figure_value(name, implied, threshold)
            result["at_threshold"][name] = {"value": value, "low": 0.0, "high": 1.0}
        message = (
            "An older release made the model, so its precision and recall at this threshold are only what "
            "its probabilities imply, and their errors are unknown. Labelled rows would give them."
        )
        findings.append(Finding.warning("figures-unknown", message))
    else:
        result = at_threshold(model.result, reweighted(model.curves, curve, threshold), threshold, share)
    flagged = estimate("flagged", curve, threshold).as_dict()
    for section in (result["at_threshold"], result.get("corrected_at_threshold", {})):
        section["flagged"] = flagged
    adjusted = _weighted(_with_threshold(model, threshold, result), curve, sample.weight is not None)
    return _Change(adjusted, f"{counted(rows, 'row')} without labels", findings)


def _by_labels(
    model: ModelFile,
    known: LabelledSample,
    drift: DriftCollector,
    rule: Rule,
    recalibrate: bool,
    seed: int,
    *,
    keep: bool,
) -> _Change:
    """Make a new forecast from labelled rows, as `fit` does from held-out ones."""
    earlier, sample = model.predictor, known.settled()
    negatives, positives = known.seen.tolist()
    ranked = sample.outcomes(known.thinning())
    risk = ranked if sample.risk is None else replace(ranked, scores=sample.risk)
    _refuse_unfit_labels(drift, negatives + positives, ranked.curve, risk.curve)
    expected = earlier.expected
    if rule.kind == "loss" and expected is None and sample.amount is not None:
        expected = ExpectedAmount.learn(sample.amount)
    share = for_units(rule, Cases.if_any(ranked), ranked.curve).as_share(risk.curve.total)
    keep = keep and expected is None  # New scores need a new threshold.
    total = model.total_weight
    request = _request(model, total, Rule("score", earlier.threshold) if keep else share, rule.text, seed)
    request = request._replace(expected=expected, calibration=None if recalibrate else earlier.calibration)
    labels = replace(LabelledRows.of_labels(risk.y, risk.weight, risk.group), slots=risk.slots)
    forecast = make_forecast(HeldOutPredictions(labels, risk.scores, risk.scores, risk.amount), request)

    predictor = replace(
        earlier, calibration=forecast.calibration, expected=expected, threshold=forecast.threshold
    )
    parts = model.curves.parts if model.curves else {}
    if expected and (recalibrate or earlier.expected is None):  # The scores have changed.
        parts = {}
        encoded = drift.sample.settled().rows
        assert encoded is not None
        predictor = replace(
            _with_quantiles(predictor, forecast.cuts),
            importances=permutation_importance(predictor, encoded, seed),
        )
    curves = replace(forecast.saved_curves(total, {}), parts=parts)
    result = _with_forecast(model, forecast, negatives, positives)
    result |= parts_at(model.result, curves, forecast.threshold)
    result["importance"] = (
        importance(predictor.encoding, predictor.importances) if predictor.importances else {}
    )
    if card := result.get("card"):
        totals = risk_by_total(card["kind"], forecast, forecast.risk)
        result["card"] = {**card, "totals": totals, "by_amount": expected is not None}
    adjusted = ModelFile(predictor, result, curves, model.trained, model.recipe)
    of_threshold = _check_kept(rule, share, forecast.cuts, earlier.threshold) if keep else []
    findings = forecast.findings + of_threshold
    if (fewest := min(negatives, positives)) < FEW_OF_A_CLASS:
        message = f"{IN_DATA}only {fewest:,} are of one class. That is few to go by."
        findings.append(Finding.warning("few-rows", message))
    adjusted = _weighted(adjusted, forecast.cuts, sample.weight is not None)
    return _Change(adjusted, counted(negatives + positives, "labelled row"), findings)


def _request(model: ModelFile, total: float, rule: Rule, rule_text: str, seed: int) -> ForecastRequest:
    """Ask for the model's own figures. The labels are taken to be wrong as often as training's were."""
    flips, money = model.curves.flips if model.curves else NO_NOISE, model.result.get("amount")
    rates = Rates(Estimate(*[flips[0]] * 3), Estimate(*[flips[1]] * 3), "given") if any(flips) else None
    measures = {key: parse_measure(key).as_share(total) for key in model.result["metrics"]}
    amounts = Amounts(money["column"], money["total"]) if money else None
    return ForecastRequest(measures, rule, rule_text, lambda _: rates, seed, amounts)


def _with_forecast(model: ModelFile, forecast: Forecast, negatives: int, positives: int) -> FitResult:
    """The result with none of its earlier figures, and those of the forecast."""
    kept = {key: part for key, part in model.result.items() if key not in Estimates.__annotations__}
    held_out = {"rows": negatives + positives, "positives": positives, "method": "the rows given to adjust"}
    held_out["together"] = list(grouping_columns(model))
    return cast(FitResult, kept | forecast.estimates | {"held_out": held_out, "backtest": []})


def _refuse_unfit_labels(drift: DriftCollector, rows: int, ranked: Curve, risk: Curve) -> None:
    risk.require_both_classes("adjust")
    for finding in check_labelled_part(drift, ranked, rows):
        raise InputError(finding.message)
    if (auc := estimate(AUC, risk)).high < 0.5:
        raise InputError(
            f"The model ranks these rows backwards, with an AUC of {auc.value:.2f}. Check --positive: it "
            "must be the class that the model was trained to find."
        )


def _check_kept(rule: Rule, share: Rule, cuts: Curve, threshold: float) -> list[Finding]:
    """Warn if the rule that once set the threshold would now set quite another."""
    now, anew = (estimate("flagged", cuts, cut) for cut in (threshold, choose_threshold(share, cuts)))
    if now.low <= _FAR_APART * anew.high and anew.low <= _FAR_APART * now.high:
        return []
    message = (
        f"The threshold was kept, and flags {percent(now.value)} of these rows. Its rule, {rule.text}, would "
        f"now flag {percent(anew.value)}. To follow the rule, add --threshold {rule.text}."
    )
    return [Finding.warning("threshold-unmet", message)]


def _weighted(model: ModelFile, curve: Curve, weighted: bool) -> ModelFile:
    """Record whether the promises are now of weight or of rows, as `curve` is."""
    if weighted == model.result.get("weighted", False):
        return model
    result: FitResult = {**model.result, "weighted": weighted}
    return replace(model, predictor=_with_quantiles(model.predictor, curve), result=result)


def _with_quantiles(predictor: Predictor, curve: Curve) -> Predictor:
    """Have `monitor` compare new scores with those of `curve`."""
    return replace(predictor, profile=replace(predictor.profile, scores=score_quantiles(predictor, curve)))


def _with_threshold(model: ModelFile, threshold: float, result: FitResult) -> ModelFile:
    return ModelFile(
        replace(model.predictor, threshold=threshold), result, model.curves, model.trained, model.recipe
    )


def _recorded(before: ModelFile, change: _Change, rule: Rule, recalibrated: bool) -> ModelFile:
    """The changed model, with the step added to its history and to its findings."""
    threshold, earlier = change.model.predictor.threshold, before.result
    step = Adjustment(
        threshold=threshold,
        threshold_rule=rule.text,
        earlier_threshold=earlier["threshold"],
        earlier_rule=earlier["threshold_rule"],
        recalibrated=bool(recalibrated),
        by=change.by,
    )
    also = "the probabilities were recalibrated, and " if recalibrated else ""
    message = (
        f"Adjusted by {change.by}: {also}the threshold is {threshold:.6g} ({rule.text}). "
        f"It was {earlier['threshold']:.6g} ({earlier['threshold_rule']})."
    )
    findings = map(Finding.from_state, earlier["findings"])
    lasting = [f for f in findings if f.code not in _OF_THRESHOLD and not f.message.startswith(IN_DATA)]
    result: FitResult = {
        **change.model.result,
        "threshold": threshold,
        "threshold_rule": rule.text,
        "adjusted": [*earlier["adjusted"], step],
        **reported([*change.findings, Finding.info("adjusted", message), *lasting]),
    }
    return replace(change.model, result=result)
