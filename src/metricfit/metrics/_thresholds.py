"""Rules that turn held-out scores into a threshold.

A rule first gives a place in the ranking. Its whole part is the number of tie groups to flag, and its
fraction is how far down the next gap between scores the threshold lies.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._findings import Finding
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import wilson
from metricfit.metrics._measure import (
    Measure,
    check_top,
    find_measure,
    parse_number,
    rounded,
    share_of,
    spell,
    spell_top,
)
from metricfit.metrics._tie_groups import SLACK, non_decreasing, ratio

_FORMS = "top=2%, top=500, fpr=1%, precision=0.9, recall=0.8, cost=1:20, cost=50:amount, f1, ks or accuracy"
# A threshold keeps this part of a gap away from the scores on each side, so rounding cannot move a row.
_MARGIN = 0.02


@dataclass(frozen=True)
class Rule:
    """How to set a threshold.

    `kind` is top, fpr, precision, recall, cost, prbep or best. `value` is the limit; for top, a count (int)
    or a share (float); for cost, the costs of a false alarm and of a miss; for best, the measure to maximise.
    Two kinds name the threshold itself: score, and loss, which is for scores that are expected amounts.
    """

    kind: str
    value: Any = None

    @property
    def text(self) -> str:
        """The spelling that `parse_rule` reads."""
        if self.value is None:
            return self.kind
        if self.kind == "best":
            return self.value.key
        if self.is_fixed:
            return f"{self.value:g}" if self.kind == "score" else f"cost={spell(self.value)}:amount"
        if self.kind == "cost":
            return "cost=" + ":".join(map(spell, self.value))
        return f"{self.kind}={(spell_top if self.kind == 'top' else spell)(self.value)}"

    @property
    def is_fixed(self) -> bool:
        return self.kind in ("score", "loss")

    def as_share(self, rows: float) -> "Rule":
        """Turn `top=500` of so many rows into a share, which any part of those rows can use."""
        if self.kind == "top" and isinstance(self.value, int):
            return Rule("top", share_of(self.value, rows, self.text))
        return self


def parse_rule(text: "str | Rule") -> Rule:
    """Read a rule such as `fpr=1%` or `cost=1:20`, in any letter case."""
    if isinstance(text, Rule):
        return text
    kind, equals, rest = (part.strip() for part in str(text)[:200].lower().partition("="))
    number = parse_number(rest)
    if kind == "top" and number is not None and not (rest.endswith("%") and number > 1):
        return Rule(kind, check_top(number, "top="))
    if kind in ("fpr", "precision", "recall") and number is not None:
        if not (0 < number <= 1 or (number == 0 and kind == "fpr")):
            raise InputError(f"{kind}= needs a rate above 0 and up to 1, such as 0.05 or 5%. It got {rest}.")
        return Rule(kind, float(number))
    if kind == "cost":
        costs = [float(parse_number(cost) or 0) for cost in rest.split(":")]
        if len(costs) == 2 and costs[0] > 0 and rest.split(":")[1].strip() == "amount":
            return Rule("loss", costs[0])
        if len(costs) != 2 or min(costs) <= 0:
            raise InputError(
                "cost= needs two costs above 0, a false alarm's and then a miss's, as in cost=1:20; or a "
                f"cost and the very word amount, as in cost=50:amount. It got {quote(rest)}."
            )
        return Rule(kind, tuple(costs))
    if not equals and (measure := find_measure(kind)) and (rule := default_rule(measure)).text == measure.key:
        return rule
    raise InputError(f"{quote(text)} is not a threshold rule. Write one like these: {_FORMS}.")


def parse_threshold(given: Any) -> Rule:
    """A rule, or a plain number on the scale of the scores."""
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(given)):
            return Rule("score", number)
    return parse_rule(given)


BEST_F1 = Rule("best", Measure("fbeta", 1.0))


def default_rule(measure: Measure) -> Rule:
    """The rule that a measure implies. One that implies none, such as AUC, gets the best F1."""
    kind = measure.definition.threshold
    return BEST_F1 if kind == "f1" else Rule(kind, measure if kind == "best" else measure.value)


def _threshold_at(curve: Curve, place: float) -> float:
    """The score at a place in the ranking."""
    scores, cut = curve.scores, int(place)
    if 0 < cut < len(scores):
        part = min(max(place - cut, _MARGIN), 1 - _MARGIN)
        between = float(scores[cut - 1] * (1 - part) + scores[cut] * part)
        return between if scores[cut] <= between < scores[cut - 1] else float(scores[cut])
    end = float(scores[0] if cut == 0 else scores[-1])
    step = max(float(scores[0] / 2 - scores[-1] / 2) / len(scores), abs(end) * 1e-6) or 1.0
    return float(np.nan_to_num(end + step if cut == 0 else end - step))


def _place_on_average(total: Array, first: int, share: float, row: float) -> float:
    """The place at which fresh rows flag `share` of `total`, among cuts that flag as much as `first` does.

    A fresh row outscores the j-th of n with chance j / (n + 1). The aim is 1% deeper than that, so that
    with plenty of rows the cut is the one with the best recall.
    """
    last = int(np.searchsorted(total, total[first], side="right")) - 1
    if first == 0 or last == len(total) - 1:
        return last + 0.5
    part = (1.01 * share * (total[-1] + row) - total[first]) / (total[last + 1] - total[last])
    return first + min(max(part, 0.0), 1 - 1e-6) * (last + 1 - first)


def _place_for_fpr(curve: Curve, share: float) -> float:
    fp = non_decreasing(curve.groups.fp)
    within = int(np.searchsorted(fp, share * fp[-1] * (1 + SLACK), side="right")) - 1
    return _place_on_average(fp, int(np.searchsorted(fp, fp[within])), share, curve.row_weights[1])


def _place_for_top(curve: Curve, share: float) -> float:
    """The cut nearest to a share of the rows, flagging at least one group."""
    total = curve.groups.tp + curve.groups.fp
    cut = 1 + int(np.abs(total[1:] - share * total[-1]).argmin())
    if cut == len(curve.scores):
        return cut
    part = share + (share * total[-1] - total[cut]) / (total[cut + 1] - total[cut])
    return cut + float(np.clip(part, 0, 0.99))


def _place_for_recall(curve: Curve, share: float) -> float:
    tp = non_decreasing(curve.groups.tp)
    first = int(np.searchsorted(tp, share * tp[-1] * (1 - SLACK)))
    if tp[first] >= tp[-1]:
        return first + 0.5
    return _place_on_average(tp, first, share / 1.01, curve.row_weights[0])


def _place_for_precision(curve: Curve, limit: float) -> float:
    tp, flagged = curve.groups.tp, curve.groups.tp + curve.groups.fp
    surplus = tp - limit * (1 - SLACK) * flagged
    meets = np.flatnonzero(surplus[1:] >= 0) + 1
    if not len(meets):
        precision = np.clip(ratio(tp, flagged)[1:], 0, 1)
        return 1.5 + int(wilson(precision, flagged[1:] / max(curve.row_weights), 1.0)[0].argmax())
    # Precision wanders across the limit, and its last crossing is a lucky one. Step back by the number
    # of cuts on the way there that fell short.
    peak = meets[surplus[meets].argmax()]
    crossing = peak + np.count_nonzero(meets > peak)
    return int(meets[meets <= crossing][-1]) + 0.5


def _place(rule: Rule, curve: Curve) -> float:
    if rule.kind in ("top", "prbep"):
        return _place_for_top(curve, rule.value or curve.positives / curve.total)
    if rule.kind == "fpr":
        return _place_for_fpr(curve, rule.value)
    if rule.kind == "recall":
        return _place_for_recall(curve, rule.value)
    if rule.kind == "precision":
        return _place_for_precision(curve, rule.value)
    if rule.kind == "cost":
        false_alarm, miss = rule.value
        return 0.5 + int((miss * curve.groups.tp - false_alarm * curve.groups.fp).argmax())
    return 0.5 + int(rule.value.definition.by_cut(curve.groups, rule.value.value).argmax())


def _shortfall(rule: Rule, text: str, curve: Curve, cut: int) -> str | None:
    """What a user should know about how well the rule, which they wrote as `text`, could be met."""
    if rule.is_fixed:
        return None if cut else f"No row scores above the threshold, {text}."
    if cut == 0:
        return f"The threshold for {text} flags no row: no cut of these scores does better by that rule."
    if rule.kind == "precision":
        reached = float(curve.groups.at_cut("precision", cut))
        if reached < rule.value * (1 - 1e-9):
            return f"No threshold reaches {text}. The one chosen has a precision of {rounded(reached)}."
    if rule.kind in ("top", "fpr") and rule.value > 0:
        top = rule.kind == "top"
        rows = curve.total / max(curve.row_weights) if top else curve.negatives / curve.row_weights[1]
        reached = float(curve.groups.at_cut("flagged" if top else "fpr", cut))
        if rule.value * rows < 1:
            return (
                f"{text} needs at least {math.ceil(1 / rule.value):,} {'rows' if top else 'negatives'} "
                f"to set a threshold from, and there are {rows:,.0f}. New rows may exceed it."
            )
        if abs(reached - rule.value) > max(0.2 * rule.value, 1.5 / rows):
            flagged = f"{rounded(100 * reached)}% of the {'rows' if top else 'negatives'}"
            return f"Many rows have the same score, so the threshold for {text} flags {flagged}."
    return None


def choose_threshold(rule: Rule, curve: Curve) -> float:
    """A finite threshold that keeps to the rule. Which rows it flags depends on their order alone."""
    if rule.is_fixed:
        return rule.value
    curve.require_both_classes("Setting a threshold")
    return _threshold_at(curve, _place(rule.as_share(curve.total), curve))


def threshold_findings(rule: Rule, curve: Curve, text: str | None = None) -> list[Finding]:
    """A warning if `choose_threshold` cannot keep to the rule. `text` is how the user wrote it."""
    cut = curve.cut(choose_threshold(rule, curve))
    shortfall = _shortfall(rule.as_share(curve.total), text or rule.text, curve, cut)
    return [Finding.warning("threshold-unmet", shortfall)] if shortfall else []
