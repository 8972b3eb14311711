"""The three things that a new threshold can go by: the saved curves, new scores, or new labels."""

from dataclasses import dataclass, replace
from typing import cast

from metricfit._errors import InputError
from metricfit._findings import Finding
from metricfit._model.amounts import ExpectedAmount
from metricfit._model.file import ModelFile
from metricfit._model.influence import importance, moves
from metricfit._report.spelling import counted, percent
from metricfit._results import Estimates, FitResult
from metricfit._selection.figures import HeldOut, estimate_figures
from metricfit._selection.money import money, on_amounts
from metricfit._selection.refigure import at_threshold, reweighted
from metricfit._summaries.scores import FEW_OF_A_CLASS
from metricfit._workflows.adjust.reading import AdjustingRows
from metricfit._workflows.baseline import curves_of, score_quantiles
from metricfit._workflows.verdict import on_labelled_part
from metricfit.metrics._calibration import calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate, errors_below, estimate, figure_at
from metricfit.metrics._measure import AUC, parse_measure
from metricfit.metrics._thresholds import Rule, choose_threshold, threshold_findings
from metricfit.noise._corrected import corrected_curve
from metricfit.noise._rates import NO_NOISE, Rates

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
    if recalibrate:
        predictor = replace(predictor, calibration=calibrate_curve(risk.curve, flips))
    if rule.kind == "loss" and predictor.expected is None and sample.amount is not None:
        predictor = replace(predictor, expected=ExpectedAmount.learn(sample.amount))
    rows = sample.outcomes(thinning, predictor.ranked(sample.risk, sample.amount))
    cuts, share = corrected_curve(rows.curve, flips), rule.as_share(rows.curve.total)
    on_rule = []
    if keep and predictor.expected is None:
        on_rule, share = _on_kept(rule, share, cuts, predictor.threshold), Rule("score", predictor.threshold)
    predictor = replace(predictor, threshold=choose_threshold(share, cuts))
    if predictor.expected and (recalibrate or model.predictor.expected is None):
        encoded = done.watch.sample.settled().rows
        assert encoded is not None
        profile = replace(predictor.profile, scores=score_quantiles(predictor, cuts))
        predictor = replace(predictor, profile=profile, moves=moves(predictor, encoded, seed))

    total, stakes = (
        model.curves.total if model.curves else model.result["rows"],
        predictor.encoding.schema.roles.amount,
    )
    measures = {key: parse_measure(key).as_share(total) for key in model.result["metrics"]}
    findings = (
        on_rule
        + threshold_findings(share, cuts, rule.text)
        + ([] if stakes is None else on_amounts(stakes, rows.curve))
    )
    rates = Rates(Estimate(*[flips[0]] * 3), Estimate(*[flips[1]] * 3), "given") if any(flips) else None
    figures = estimate_figures(
        HeldOut.of_rows(rows, measures, predictor.threshold, seed), share, rates, refitted=False
    )
    kept = {key: own for key, own in model.result.items() if key not in Estimates.__annotations__}
    held_out = {
        "rows": negatives + positives,
        "positives": positives,
        "method": "the rows given to adjust",
    }
    result = cast(
        FitResult, kept | figures.estimates | {"held_out": held_out, "backtest": [], "entities": {}}
    )
    result["importance"] = importance(predictor.encoding, predictor.moves) if predictor.moves else {}
    if (before := model.result.get("amount")) is not None:
        result["amount"] = money(before["column"], before["total"], result["at_threshold"]["amount"])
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
    adjusted = ModelFile(predictor, result, curves_of(cuts, figures, [], rates, total))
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
