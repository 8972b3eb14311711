"""The steps of `adjust`: choose what to go by, and record the change in the model."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from metricfit._data.sample import FEW_OF_A_CLASS, LabelledRows
from metricfit._errors import InputError, quote
from metricfit._execution.dataset import DataOptions, Dataset, has_column, on_options, open_dataset, scan
from metricfit._execution.scan import Accumulator
from metricfit._files import PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._forecast.forecast import (
    ForecastRequest,
    make_forecast,
    score_quantiles,
)
from metricfit._forecast.held_out import HeldOutPredictions
from metricfit._forecast.money import Amounts
from metricfit._forecast.saved import at_threshold, reweighted
from metricfit._io.part import no_rows
from metricfit._io.schema import Batch, Schema
from metricfit._io.source import ReadStats
from metricfit._model.file import ModelFile
from metricfit._model.predictor import ExpectedAmount, Predictor, importance, moves
from metricfit._report.spelling import counted, percent
from metricfit._results import Adjustment, Estimates, FitResult
from metricfit._scoring.health import LABELLED, on_columns, on_labelled_part
from metricfit._scoring.scoring_pass import DriftCollector, ScoredChunk, ScoredSample
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate, errors_below, estimate, figure_at
from metricfit.metrics._measure import AUC, parse_measure
from metricfit.metrics._thresholds import Rule, choose_threshold, parse_threshold, threshold_findings
from metricfit.noise._rates import NO_NOISE, Rates

_ROW_BYTES, _WATCHED_ROWS = 400, 2_000


@dataclass
class AdjustingRows(Accumulator):
    """The scores of a sample of `every` row, and of those whose label is `known`."""

    ids = False

    schema: Schema
    predictor: Predictor | None
    memory: int
    labelled: bool = True

    def __post_init__(self) -> None:
        assert self.predictor is not None
        self.tally, self.watch = ReadStats(), DriftCollector(self.predictor, _WATCHED_ROWS, self.memory)
        self.every, self.known = (ScoredSample(self.memory // _ROW_BYTES, self.memory) for _ in range(2))

    def update(self, batch: Batch) -> None:
        assert self.predictor is not None
        self.watch.update(self.predictor, batch, found := self.predictor.score(batch))
        read = ~np.isnan(found.scores)
        weight = None if batch.weight is None else np.nan_to_num(batch.weight, nan=1.0)
        unlabelled = np.zeros(batch.rows, bool)
        self.every.update(ScoredChunk(unlabelled, batch.positions, found.scores, weight=weight), read)
        if batch.y is not None:
            chunk = ScoredChunk(batch.y == 1, batch.positions, found.scores, found.risk)
            chunk.weight, chunk.group, chunk.amount = batch.weight, batch.group, batch.amount
            self.known.update(chunk, read & (batch.y >= 0))

    def blank(self) -> "AdjustingRows":
        return replace(self)

    def merge(self, other: "AdjustingRows") -> None:
        for name in ("tally", "watch", "every", "known"):
            getattr(self, name).merge(getattr(other, name))

    def finish(self) -> None:
        self.predictor = None


_FAR_APART = 1.3  # A factor between two shares flagged. A rule's best threshold is often unsure by less.
_TOO_GOOD = 3.0  # Standard errors.
IN_DATA = "In the rows given to adjust: "


@dataclass(frozen=True)
class Change:
    model: ModelFile  # With the new figures, but the earlier rule and findings.
    by: str
    findings: list[Finding]


def by_saved_curves(model: ModelFile, rule: Rule) -> Change:
    if (curves := model.curves) is None:
        raise InputError(
            "An older release made this model, and saved no held-out scores. So adjust needs data: give it "
            "labelled rows that the model has not learned from, or for top= any new rows."
        )
    share = rule.as_share(curves.total)
    threshold = choose_threshold(share, curves.cuts)
    result = at_threshold(model.result, curves, threshold, share)
    return Change(
        _with(model, threshold, result),
        "the held-out scores",
        threshold_findings(share, curves.cuts, rule.text),
    )


def by_scores(model: ModelFile, done: AdjustingRows, rule: Rule) -> Change:
    sample, rows = done.every.settled(), done.watch.rows
    # Half of each row stands for each class, which only the share flagged is then read from.
    own = Curve.of(sample.y, sample.scores, sample.weight)
    half, squares = own.neg / 2, own.neg_squares / 2
    curve = replace(own, pos=half, neg=half, pos_squares=squares, neg_squares=squares)
    share = rule.as_share(curve.total * rows / len(sample))
    threshold, findings = choose_threshold(share, curve), threshold_findings(share, curve, rule.text)
    if model.curves is None:
        result = cast(FitResult, {**model.result, "at_threshold": dict(model.result["at_threshold"])})
        pos = own.neg * model.predictor.calibration(own.scores)
        implied = replace(curve, pos=pos, neg=own.neg - pos)
        for name in ("precision", "recall", "fpr"):
            value = figure_at(name, implied, threshold).value
            result["at_threshold"][name] = {"value": value, "low": 0.0, "high": 1.0}
        message = (
            "An older release made the model, so its precision and recall at this threshold are only what "
            "its probabilities imply, and their errors are unknown. Labelled rows would give them."
        )
        findings.append(Finding.warning("figures-unknown", message))
    else:
        result = at_threshold(model.result, reweighted(model.curves, curve, threshold), threshold, share)
    flagged = figure_at("flagged", curve, threshold).as_dict()
    for section in (result["at_threshold"], result.get("corrected_at_threshold", {})):
        section["flagged"] = flagged
    adjusted = _weighted(_with(model, threshold, result), curve, sample.weight is not None)
    return Change(adjusted, f"{counted(rows, 'row')} without labels", findings)


def by_labels(
    model: ModelFile, done: AdjustingRows, rule: Rule, recalibrate: bool, seed: int, *, keep: bool
) -> Change:
    """The labels are taken to be wrong as often as those of training were."""
    predictor, sample, (negatives, positives) = (
        model.predictor,
        done.known.settled(),
        done.known.seen.tolist(),
    )
    assert sample.risk is not None
    risk = sample.outcomes(thinning := done.known.thinning(sample), sample.risk)
    risk.curve.require_both_classes("adjust")
    _refuse_unfit_labels(done, sample.outcomes(thinning).curve, risk.curve)
    flips = model.curves.flips if model.curves else NO_NOISE
    expected, kept_cut = predictor.expected, None
    if rule.kind == "loss" and expected is None and sample.amount is not None:
        expected = ExpectedAmount.learn(sample.amount)
    share = rule.as_share(risk.curve.total)
    if keep and expected is None:
        kept_cut = Rule("score", predictor.threshold)
    total, money = model.curves.total if model.curves else model.result["rows"], model.result.get("amount")
    rates = Rates(Estimate(*[flips[0]] * 3), Estimate(*[flips[1]] * 3), "given") if any(flips) else None
    labels = LabelledRows.of_labels(risk.y, risk.weight, risk.group)
    request = ForecastRequest(
        {key: parse_measure(key).as_share(total) for key in model.result["metrics"]},
        kept_cut or share,
        rule.text,
        lambda _: rates,
        seed,
        Amounts(money["column"], money["total"]) if money else None,
        expected,
        None if recalibrate else predictor.calibration,
    )
    forecast = make_forecast(HeldOutPredictions(labels, risk.scores, risk.scores, risk.amount), request)
    cuts, findings = forecast.cuts, list(forecast.findings)
    if kept_cut:
        findings += _on_kept(rule, share, cuts, predictor.threshold)
    predictor = replace(
        predictor, calibration=forecast.calibration, expected=expected, threshold=forecast.threshold
    )
    if expected and (recalibrate or model.predictor.expected is None):
        encoded = done.watch.sample.settled().rows
        assert encoded is not None
        profile = replace(predictor.profile, scores=score_quantiles(predictor, cuts))
        predictor = replace(predictor, profile=profile, moves=moves(predictor, encoded, seed))
    kept = {key: own for key, own in model.result.items() if key not in Estimates.__annotations__}
    held_out = {
        "rows": negatives + positives,
        "positives": positives,
        "method": "the rows given to adjust",
    }
    result = cast(
        FitResult, kept | forecast.estimates | {"held_out": held_out, "backtest": [], "entities": {}}
    )
    result["importance"] = importance(predictor.encoding, predictor.moves) if predictor.moves else {}
    if min(negatives, positives) < FEW_OF_A_CLASS:
        message = f"{IN_DATA}only {min(negatives, positives):,} are of one class. That is few to go by."
        findings.append(Finding.warning("few-rows", message))
    same_ranking = (predictor.expected is None) == (model.predictor.expected is None)
    if (
        same_ranking
        and errors_below(result["metrics"][AUC.key], model.result["metrics"][AUC.key]) > _TOO_GOOD
    ):
        message = (
            f"{IN_DATA}the AUC is far above what the model promised. If it has learned from them, the new "
            "threshold and figures are too good."
        )
        findings.append(Finding.warning("seen-rows", message))
    adjusted = ModelFile(predictor, result, forecast.saved_curves(total))
    return Change(
        _weighted(adjusted, cuts, sample.weight is not None),
        counted(negatives + positives, "labelled row"),
        findings,
    )


def _refuse_unfit_labels(done: AdjustingRows, ranked: Curve, risk: Curve) -> None:
    for finding in on_labelled_part(done.watch, ranked, int(done.known.seen.sum())):
        raise InputError(finding.message)
    if (auc := estimate(AUC, risk)).high < 0.5:
        raise InputError(
            f"The model ranks these rows backwards, with an AUC of {auc.value:.2f}. Check --positive: it "
            "must be the class that the model was trained to find."
        )


def _on_kept(rule: Rule, share: Rule, cuts: Curve, threshold: float) -> list[Finding]:
    """Whether the rule that once set the threshold would now set quite another."""
    now, anew = (figure_at("flagged", cuts, cut) for cut in (threshold, choose_threshold(share, cuts)))
    if now.low <= _FAR_APART * anew.high and anew.low <= _FAR_APART * now.high:
        return []
    message = (
        f"The threshold was kept, and flags {percent(now.value)} of these rows. Its rule, {rule.text}, would "
        f"now flag {percent(anew.value)}. To follow the rule, add --threshold {rule.text}."
    )
    return [Finding.warning("threshold-unmet", message)]


def _weighted(model: ModelFile, curve: Curve, weighted: bool) -> ModelFile:
    """The promises are now of weight, or of rows, as `curve` is."""
    if weighted == model.result.get("weighted", False):
        return model
    result, predictor = model.result.copy(), model.predictor
    result["weighted"] = weighted
    profile = replace(predictor.profile, scores=score_quantiles(predictor, curve))
    return replace(model, predictor=replace(predictor, profile=profile), result=result)


def _with(model: ModelFile, threshold: float, result: FitResult) -> ModelFile:
    return ModelFile(replace(model.predictor, threshold=threshold), result, model.curves)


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
