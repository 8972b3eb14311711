"""Figures of money, from the column of --amount."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, cast

from metricfit._errors import InputError, quote
from metricfit._findings import Finding
from metricfit._results import Interval, Money
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import Measure, parse_measure
from metricfit.metrics._thresholds import Rule

_FEW_HOLDERS, _SMALL_PART = 20, 0.2
_Figures = TypeVar("_Figures", bound=Mapping[str, Any])


class Amounts(NamedTuple):
    """The column of --amount, and the positives' total in it."""

    column: str
    total: float

    def caught(self, share: Interval) -> Money:
        """The money that is caught and missed, from the share that is caught."""
        total = self.total
        value, low, high = total * share["value"], total * share["low"], total * share["high"]
        caught = Interval(value=value, low=low, high=high)
        missed = Interval(value=total - value, low=total - high, high=total - low)
        return Money(column=self.column, total=total, caught=caught, missed=missed)


def asks_for_amounts(measures: list[Measure], rule: Rule | None, column: str | None) -> bool:
    """Whether a measure or the rule counts money. Then there must be a column for it."""
    asking = [measure.key for measure in measures if measure.definition.by_amount]
    if rule and rule.kind == "loss":
        asking.append(rule.text)
    if asking and column is None:
        raise InputError(f"{asking[0]} counts money. Name the column of amounts with --amount.")
    return bool(asking)


def without_money(result: _Figures) -> _Figures:
    """The result without its figures of money."""
    metrics = {
        key: figure
        for key, figure in result["metrics"].items()
        if not parse_measure(key).definition.by_amount
    }
    at_threshold = {key: figure for key, figure in result["at_threshold"].items() if key != "amount"}
    return cast(_Figures, {**result, "metrics": metrics, "at_threshold": at_threshold})


def has_no_money(curve: Curve) -> bool:
    """Whether there are amounts, and the positives hold none. Then no share of them can be told."""
    return curve.amounts is not None and not curve.amounts[0].any()


def check_amounts(column: str, curve: Curve) -> list[Finding]:
    """Refuse amounts that are all 0, and warn if a few huge ones decide the figures."""
    assert curve.amounts is not None
    total, squares = curve.amounts.sum(axis=1)
    if has_no_money(curve):
        raise InputError(
            f"No positive row that is measured has an amount above 0 in {quote(column)}. Check --amount."
        )
    holders = total**2 / squares
    if holders >= min(_FEW_HOLDERS, _SMALL_PART * curve.positives / curve.row_weights[0]):
        return []
    message = (
        f"A few huge amounts in {quote(column)} hold most of the money, so its figures are as unsure as if "
        f"they came from {holders:.0f} of the positives. Check the largest amounts."
    )
    return [Finding.warning("odd-amounts", message, [column])]
