"""The positives' amounts that a threshold catches and misses."""

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar, cast

from metricfit._data.sample import LabelledRows
from metricfit._errors import InputError, quote
from metricfit._features.encoding import Encoding
from metricfit._findings import Finding
from metricfit._model.predictor import ExpectedAmount, Ranker, amounts_of
from metricfit._results import FitResult, Interval, Money, PartResult, SegmentResult
from metricfit.metrics._curve import Curve, at_stake
from metricfit.metrics._measure import Measure, parse_measure
from metricfit.metrics._thresholds import Rule

if TYPE_CHECKING:  # `predict` uses this module, and must not wait for the families to load.
    from metricfit._fit.search import ModelSearch, Selection


_FEW_HOLDERS, _SMALL_PART = 20, 0.2
_Figures = TypeVar("_Figures", FitResult, PartResult, SegmentResult)


def asks_for_amounts(measures: list[Measure], rule: Rule | None, column: str | None) -> bool:
    """Whether a measure or the rule counts money. Then there must be a column for it."""
    asking = [m.key for m in measures if m.definition.by_amount] + (
        [rule.text] if rule and rule.kind == "loss" else []
    )
    if asking and column is None:
        raise InputError(f"{asking[0]} counts money. Name the column of amounts with --amount.")
    return bool(asking)


def with_amounts(
    ranker: Ranker, search: "ModelSearch", selection: "Selection", *, rank: bool
) -> tuple[Ranker, "Selection"]:
    """Give the held-out rows their amounts, and with `rank`, turn every score into an expected amount."""
    training = search.training
    own, scored = (amounts_of(ranker.encoding, rows.rows) for rows in (training.data, training.scored))
    assert own is not None and scored is not None
    ranker, amount = (
        replace(ranker, expected=ExpectedAmount.learn(own) if rank else None),
        scored[search.tested],
    )
    scores, honest = (ranker.ranked(some, amount) for some in (selection.scores, selection.honest))
    return ranker, replace(selection, scores=scores, honest=honest, amount=amount)


def total_amount(encoding: Encoding, rows: LabelledRows) -> float:
    amounts = amounts_of(encoding, rows.rows)
    assert amounts is not None
    return float((at_stake(amounts) * rows.given_y * (1.0 if rows.weight is None else rows.weight)).sum())


def money(column: str, total: float, share: Interval) -> Money:
    """From the share of the total that is caught."""
    value, low, high = total * share["value"], total * share["low"], total * share["high"]
    caught, missed = (
        Interval(value=value, low=low, high=high),
        Interval(value=total - value, low=total - high, high=total - low),
    )
    return Money(column=column, total=total, caught=caught, missed=missed)


def without_money(result: _Figures) -> _Figures:
    metrics = {
        key: own for key, own in result["metrics"].items() if not parse_measure(key).definition.by_amount
    }
    at_threshold = {key: own for key, own in result["at_threshold"].items() if key != "amount"}
    return cast(_Figures, {**result, "metrics": metrics, "at_threshold": at_threshold})


def has_no_money(curve: Curve) -> bool:
    """Whether there are amounts, and the positives hold none. Then no share of them can be told."""
    return curve.amounts is not None and not curve.amounts[0].any()


def on_amounts(column: str, curve: Curve) -> list[Finding]:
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
