"""A run's result in plain sentences, for the report, the notebook and the terminal."""

from collections.abc import Callable
from typing import Any

from metricfit._errors import quote
from metricfit._report.spelling import (
    TOO_LITTLE,
    Result,
    count,
    counted,
    decimal,
    is_vague,
    known,
    percent,
    ranged,
    signed,
    sum_of_money,
    two_places,
)
from metricfit.metrics._measure import Measure, parse_measure, rounded

# What a status means, by the code of the first of these alarms that was raised.
_REASONS = {
    "unread-feed": "Much of the data could not be read",
    "near-chance": "The scores are hardly better than guessing",
    "below-promise": "The model does worse than it promised",
    "miscalibrated": "The probabilities are off",
}


def is_audit(result: Result) -> bool:
    return "expected_wrong" in result


def is_monitor(result: Result) -> bool:
    return "score_shift" in result


def opening(result: Result) -> list[str]:
    """What a reader who stops after one paragraph should know."""
    if is_audit(result):
        return [_table_size(result), *_checked_labels(result), *_wrong_labels(result)]
    if is_monitor(result):
        return _monitoring(result) + _queues(result)
    topics = (_queues, _alerts, _true_alerts, _money, _checked_labels, calibration, status, _against)
    return [_table_size(result), *(sentence for topic in topics for sentence in topic(result))]


def basis(result: Result) -> str:
    """Where the figures come from, and what the ranges mean."""
    parts = [] if is_audit(result) and "classes" in result else ["Ranges are 95% intervals."]
    if held_out := result.get("held_out"):
        positives = f", {count(held_out['positives'])} of them positive" if "positives" in held_out else ""
        rows = counted(held_out["rows"], "row")
        parts.append(f"The figures come from {rows} held out from training{positives}: {held_out['method']}.")
    if len(result.get("backtest", ())) > 1:
        parts.append("The ranges are for the next period, so they allow for the spread between windows.")
    if result.get("weighted"):
        parts.append("Each row counts by its weight.")
    return " ".join(parts)


def rates_are_estimated(result: Result) -> bool:
    """Whether the noise rates are upper bounds, which makes the corrected figures optimistic."""
    return result.get("rates_source", "estimated") == "estimated"


def rates_are_unknown(result: Result) -> bool:
    """Whether the scores were too weak to estimate a rate, which then stands at 0 and means nothing."""
    rates = [result[key] for key in ("tau_pos", "tau_neg") if key in result]
    return rates_are_estimated(result) and any(rate["high"] - rate["low"] >= 1 for rate in rates)


def _has_finding(result: Result, code: str) -> bool:
    return any(finding["code"] == code for finding in result.get("findings", ()))


def rates_are_unproven(result: Result) -> bool:
    """Whether the labels may well all be right."""
    return _has_finding(result, "noise-unproven")


def corrected_heading(result: Result) -> str:
    return "Corrected (optimistic limit)" if rates_are_estimated(result) else "Corrected"


def rates_basis(result: Result) -> str:
    """How far the noise rates can be trusted. The notes say more."""
    if "tau_pos" not in result:
        return ""
    if rates_are_unknown(result):
        return "Nothing is corrected for wrong labels, because their rates could not be estimated."
    return {
        "given": "The rates were given, not measured here.",
        "checked": "The rates come from the checked rows, taken as drawn at random or by their chances.",
        "estimated": "Estimated rates are upper bounds: classes that overlap look like wrong labels.",
    }[result.get("rates_source", "estimated")]


def _table_size(result: Result) -> str:
    rows, positives = result["rows"], result.get("positives")
    if not rows or positives is None:
        return f"The table has {counted(rows, 'row')}."
    label = result.get("positive_label")
    labelled = "" if label is None else f", labelled {quote(label)}"
    table = "training table" if result.get("adjusted") else "table"
    return (
        f"The {table} has {counted(rows, 'row')}, and {count(positives)} of them "
        f"({percent(positives / rows)}) {'is' if positives == 1 else 'are'} positive{labelled}."
    )


def is_vague_measure(key: str, estimate: Result) -> bool:
    """`is_vague` for a measure. An AUC is so if it may be anything from guessing to nearly perfect."""
    definition = parse_measure(key).definition
    if (of_auc := definition.of_auc) and known(estimate["low"]) and known(estimate["high"]):
        return estimate["low"] <= of_auc(0.5) and estimate["high"] >= of_auc(0.95)
    return is_vague(estimate, definition.limits)


def measured(key: str, estimate: Result, spell: Callable[[Any], str] = decimal) -> str:
    """A measure's value, with its interval if that says anything."""
    return ranged(estimate, spell, vague=is_vague_measure(key, estimate))


def _unless_vague(share: Result, sentence: str, question: str) -> str:
    return f"There is {TOO_LITTLE} {question}." if is_vague(share) else sentence


def missed(recall: Result) -> Result:
    """The share of positives that are not flagged."""
    value, low, high = (1 - recall[key] if known(recall[key]) else None for key in ("value", "high", "low"))
    return {"value": value, "low": low, "high": high}


def _queues(result: Result) -> list[str]:
    """What a measure of the top means under --per and --unit, and its value."""
    if not (budget := result.get("budget")):
        return []
    per, unit = budget["per"], budget["unit"]
    each = "one queue" if per is None else f"a queue for each {per if per in ('day', 'week') else quote(per)}"
    once = "" if unit is None else f" that lists each {quote(unit)} once"
    how = (
        "the probabilities imply"
        if is_monitor(result)
        else "expect"
        if "chosen" in result
        else "these rows have"
    )
    return [
        f"With {each}{once}, {how} {key} {measured(key, figure)}."
        for key, figure in result["metrics"].items()
        if parse_measure(key).top
    ]


def _alerts(result: Result) -> list[str]:
    at = result["at_threshold"]
    subject = "The model flags" if "chosen" in result or result.get("promised") else "The threshold flags"
    if not at["flagged"]["value"]:
        return [f"{subject} no row, so every positive is missed."]

    def of(share: Result, key: str) -> str:
        if result.get("weighted"):
            return f"{ranged(share, percent)} of the {key}, by weight"
        number = ranged(share, lambda value: count(value * result[key]))
        return f"{ranged(share, percent)} of the {key}: about {number} of the {count(result[key])}"

    real = "are labelled positive" if "corrected" in result else "are real positives"
    flagged, precision, misses = at["flagged"], at["precision"], missed(at["recall"])
    return [
        _unless_vague(flagged, f"{subject} {of(flagged, 'rows')}.", f"how many rows {subject.lower()}"),
        _unless_vague(
            precision,
            f"Of the flagged rows, {ranged(precision, percent)} {real}.",
            f"how many flagged rows {real}",
        ),
        _unless_vague(misses, f"It misses {of(misses, 'positives')}.", "how many positives it misses"),
    ]


def _true_alerts(result: Result) -> list[str]:
    at = result.get("corrected_at_threshold")
    if not at or not at["flagged"]["value"] or rates_are_unknown(result) or rates_are_unproven(result):
        return []
    best = "at best " if rates_are_estimated(result) else ""
    return [
        f"Allowing for wrong labels, {best}{ranged(at['precision'], percent)} of the flagged rows are real "
        f"positives, and {ranged(missed(at['recall']), percent)} of the real positives are missed."
    ]


def _money(result: Result) -> list[str]:
    if not (money := result.get("amount")):
        return []
    share = result["at_threshold"]["amount"]
    caught = (
        f"Of that, {ranged(money['caught'], sum_of_money)} is caught, or {percent(share['value'])}, and "
        f"{ranged(money['missed'], sum_of_money)} is missed."
    )
    total = f"The positives hold {sum_of_money(money['total'])} in {quote(money['column'])}."
    return [f"{total} {_unless_vague(share, caught, 'how much of that is caught')}"]


def calibration(result: Result) -> list[str]:
    """Whether there were as many positives as the probabilities expect, and in the same places."""
    if not (figures := result.get("calibration")):
        return []
    subject = "the probabilities" if result.get("promised") else "taken as probabilities, the scores"
    how = ", allowing for wrong labels" if figures.get("allows_for_noise") else ""
    how += ", by weight" if result.get("weighted") else ""
    expected, observed = rounded(figures["expected"]), rounded(figures["observed"])
    return [
        f"Calibration: {subject} expect {expected} positives{how}, and there are {observed}. The ratio is "
        f"{ranged(figures['ratio'], two_places)} and the slope {ranged(figures['slope'], two_places)}, "
        "where 1 is right."
    ]


def _reason(result: Result) -> str | None:
    reasons = (reason for code, reason in _REASONS.items() if _has_finding(result, code))
    return next(reasons, None) if result.get("status", "ok") != "ok" else None


def status(result: Result) -> list[str]:
    if reason := _reason(result):
        return [f"Status: {result['status']}. {reason}."]
    if not result.get("promised"):
        return []
    compared = result["promised"]["metrics"].keys() & result["metrics"].keys()
    if not (compared or result["promised"]["at_threshold"]) or _has_finding(result, "selected-labels"):
        return [f"Status: {result['status']}."]
    drifted = "" if result["status"] == "ok" else ", but the rows differ from training"
    return [f"Status: {result['status']}. No figure is below its promise by more than noise{drifted}."]


def _against(result: Result) -> list[str]:
    if not (other := result.get("against")):
        return []
    key = result["metric"]
    gap = other["difference"][key]
    name = quote(other["name"])
    standing = "ahead of" if gap["low"] > 0 else "behind" if gap["high"] < 0 else "within noise of"

    def flagged(side: Result) -> str:
        money = f", holding {sum_of_money(side['amount'])}" if "amount" in side else ""
        return f"{counted(side['rows'], 'row')} ({count(side['positives'])} positive{money})"

    return [
        f"In {key} the model is {standing} {name}: the difference is {ranged(gap, signed)}.",
        f"With {counted(other['budget'], 'alert')} each, only the model flags "
        f"{flagged(other['only_model'])}, and only the other flags {flagged(other['only_other'])}.",
    ]


def monitoring_status(result: Result) -> str:
    meaning = {
        "ok": "Nothing that matters to the scores has changed since training",
        "warning": "The rows differ from training in ways that move the scores",
        "failing": "The rows differ so much from training that the scores should not be relied on",
    }[result["status"]]
    if _has_finding(result, "few-rows") and result["status"] == "warning":
        meaning = "There are too few rows to tell"
    return f"Status: {result['status']}. {_reason(result) or meaning}."


def _monitoring(result: Result) -> list[str]:
    at, promise = result["at_threshold"], result["promised"]["at_threshold"]
    share = percent(at["flagged"]["value"]) + (" by weight" if result.get("weighted") else "")
    promised = f"It promised {ranged(promise['flagged'], percent)}."
    sentences = [
        monitoring_status(result),
        f"The model flags {count(result['flagged'])} of the {counted(result['rows'], 'row')}, or {share}. "
        + _unless_vague(promise["flagged"], promised, "from training what share to expect"),
    ]
    if result["flagged"]:
        sentences.append(
            f"By its own probabilities, {ranged(at['precision'], percent)} of the flagged rows are positive, "
            f"and it misses {ranged(missed(at['recall']), percent)} of the positives. Only labels can "
            "confirm that."
        )
    return sentences


def _checked_labels(result: Result) -> list[str]:
    if not (checked := result.get("checked")) or not checked["rows"]:
        return []
    held_out = "held-out " if "held_out" in result else ""
    rows = counted(checked["rows"], f"verified {held_out}row")
    return [f"Of {rows}, {count(checked['wrong'])} had a wrong label."]


def _wrong_labels(result: Result) -> list[str]:
    if rates_are_unknown(result):
        return ["The scores say too little about the labels to tell how many are wrong, or which."]
    estimated, unproven = rates_are_estimated(result), rates_are_unproven(result)
    sentences = []
    for key, truth, label in (("tau_pos", "positive", "negative"), ("tau_neg", "negative", "positive")):
        rate = result[key]
        if unproven and rate["low"] < rate["high"]:
            span = f"From {percent(rate['low'])} to {percent(rate['high'])}"
            sentences.append(f"{span} of the true {truth}s may be labelled {label}.")
        else:
            bound = "Up to " if estimated and rate["value"] > rate["low"] else ""
            sentences.append(f"{bound}{ranged(rate, percent)} of the true {truth}s are labelled {label}.")
    if unproven:
        return ["These rows do not show how many labels are wrong.", *sentences]
    wrong = counted(result["expected_wrong"], "wrong label")
    if estimated:
        return [*sentences, f"That would make up to about {wrong}, unless the classes simply overlap."]
    return [*sentences, f"That makes about {wrong}."]


def meaning(measure: Measure) -> str:
    """What a measure says."""
    parameter = f"{100 * (measure.value or 0):g}%"
    if measure.top is not None:
        parameter = counted(measure.top, "row") if measure.is_count else f"{parameter} of rows"
    return measure.definition.words.format(parameter)
