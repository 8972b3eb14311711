"""A run's summary in plain sentences, for the report, the notebook and the terminal."""

from metricfit._errors import quote
from metricfit._report.spelling import Summary, count, counted, known, percent, ranged
from metricfit.metrics._spec import Measure


def is_audit(summary: Summary) -> bool:
    return "expected_wrong" in summary


def opening(summary: Summary) -> list[str]:
    """What a reader who stops after one paragraph should know."""
    if is_audit(summary):
        return [_the_table(summary), *_wrong_labels(summary)]
    return [_the_table(summary), *_alerts(summary), *_true_alerts(summary)]


def basis(summary: Summary) -> str:
    """Where the figures come from, and what the ranges mean."""
    held_out = summary.get("held_out")
    if not held_out:
        return "Ranges are 95% intervals."
    return (
        f"These figures come from {counted(held_out['rows'], 'row')}, {count(held_out['positives'])} of "
        f"them positive, held out from training ({held_out['method']}). Ranges are 95% intervals."
    )


def rates_are_estimated(summary: Summary) -> bool:
    """Whether the noise rates are upper bounds, which makes the corrected figures optimistic."""
    return summary.get("rates_source", "estimated") == "estimated"


def corrected_heading(summary: Summary) -> str:
    return "Corrected (optimistic limit)" if rates_are_estimated(summary) else "Corrected"


def noise_limits(summary: Summary) -> list[str]:
    """How far the noise rates, and what is corrected by them, can be trusted."""
    if "tau_pos" not in summary:
        return []
    if rates_are_estimated(summary):
        source = "Classes that overlap look like wrong labels, so estimated rates are upper bounds"
        if "corrected" in summary:
            source += " and the corrected figures are optimistic limits"
        source += ". To settle the rates, verify a random sample of rows and name that column with --checked."
    elif summary["rates_source"] == "checked":
        source = "The rates come from the checked rows, which are taken to be a random sample."
    else:
        source = "The rates were given, not measured here."
    return [source, "The method assumes that a label's chance of being wrong depends on its class alone."]


def _the_table(summary: Summary) -> str:
    rows, positives = summary["rows"], summary.get("positives")
    if not rows or positives is None:
        return f"The table has {counted(rows, 'row')}."
    label = summary.get("positive_label")
    verb, labelled = "is" if positives == 1 else "are", "" if label is None else f", labelled {quote(label)}"
    return (
        f"The table has {counted(rows, 'row')}, and {count(positives)} of them "
        f"({percent(positives / rows)}) {verb} positive{labelled}."
    )


def missed(recall: Summary) -> Summary:
    """The share of positives that are not flagged."""
    value, low, high = (1 - recall[key] if known(recall[key]) else None for key in ("value", "high", "low"))
    return {"value": value, "low": low, "high": high}


def _how_many(share: Summary, total: float) -> str:
    return ranged(share, lambda value: count(value * total))


def _alerts(summary: Summary) -> list[str]:
    at = summary.get("at_threshold")
    if not at:
        return []
    subject = "The model flags" if "chosen" in summary else "The threshold flags"
    if not at["flagged"]["value"]:
        return [f"{subject} no row, so every positive is missed."]
    rows, positives, misses = summary["rows"], summary["positives"], missed(at["recall"])
    real = "are labelled positive" if "corrected" in summary else "are real positives"
    return [
        f"{subject} {ranged(at['flagged'], percent)} of the rows: "
        f"about {_how_many(at['flagged'], rows)} in a table of this size.",
        f"Of the flagged rows, {ranged(at['precision'], percent)} {real}.",
        f"It misses {ranged(misses, percent)} of the positives: "
        f"about {_how_many(misses, positives)} of the {count(positives)}.",
    ]


def _true_alerts(summary: Summary) -> list[str]:
    at = summary.get("corrected_at_threshold")
    if not at or not at["flagged"]["value"]:
        return []
    best = "at best " if rates_are_estimated(summary) else ""
    return [
        f"Allowing for wrong labels, {best}{ranged(at['precision'], percent)} of the flagged rows are real "
        f"positives, and {ranged(missed(at['recall']), percent)} of the real positives are missed."
    ]


def _wrong_labels(summary: Summary) -> list[str]:
    bound = "Up to " if rates_are_estimated(summary) else ""
    sentences = [
        f"{bound if summary[key]['value'] else ''}{ranged(summary[key], percent)} of the true {truth}s "
        f"are labelled {label}."
        for key, truth, label in (("tau_pos", "positive", "negative"), ("tau_neg", "negative", "positive"))
    ]
    return [
        *sentences,
        f"That makes {bound.lower() or 'about '}{counted(summary['expected_wrong'], 'wrong label')}.",
    ]


def meaning(measure: Measure) -> str:
    """What a measure says."""
    share = f"{100 * (measure.value or 0):g}%"
    top = counted(measure.value, "row") if isinstance(measure.value, int) else f"{share} of rows"
    return {
        "auc": "Chance that a positive row outranks a negative one; guessing gives 0.5",
        "ap": "Precision, averaged over the positives from the top of the list down",
        "pauc": f"Mean share of positives found, at false-alarm rates up to {share}",
        "recall_fpr": f"Share of positives found, at a false-alarm rate of at most {share}",
        "recall_precision": f"Share of positives found, at a precision of at least {share}",
        "prec": f"Share of the top {top} that are positive",
        "prbep": "Precision when as many rows are flagged as there are positives",
        "fbeta": "Balance of precision and recall at the threshold",
        "accuracy": "Share of rows that are classed rightly at the threshold",
    }[measure.kind]
