"""How numbers and intervals are spelled, in the terminal and on a page alike."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

# The object that a command prints with --json.
Result: TypeAlias = Mapping[str, Any]

NO_VALUE = "n/a"


def known(value: Any) -> bool:
    """Whether there is a finite number to show."""
    return value is not None and math.isfinite(value)


def count(value: float) -> str:
    return f"{round(value):,}"


def counted(value: float, noun: str) -> str:
    return f"{count(value)} {noun}{'' if round(value) == 1 else 's'}"


def decimal(value: float | None) -> str:
    return f"{value:.3f}" if known(value) else NO_VALUE


def signed(value: float) -> str:
    return f"{value:+.3f}"


def sum_of_money(value: float) -> str:
    return count(value) if abs(value) >= 1000 else f"{value:.2f}".removesuffix(".00")


def percent(share: Any) -> str:
    """A share with two significant digits, never rounded to 0% or 100% when it is neither."""
    if not known(share):
        return NO_VALUE
    margin = min(100 * share, 1000 * (1 - share))
    digits = 0 if margin < 1e-7 else max(0, 1 - math.floor(math.log10(float(f"{margin:.2g}"))))
    return f"{100 * max(share, 0):.{digits}f}%"


def span(estimate: Result, spell: Callable[[Any], str] = decimal) -> str:
    """An estimate's interval."""
    low, high = estimate.get("low"), estimate.get("high")
    return f"{spell(low)} to {spell(high)}" if known(low) and known(high) else NO_VALUE


def ranged(estimate: Result, spell: Callable[[Any], str] = decimal) -> str:
    """An estimate, followed by its interval unless it is exact."""
    interval = span(estimate, spell)
    exact = interval == NO_VALUE or estimate["low"] == estimate["high"]
    return spell(estimate["value"]) + ("" if exact else f" ({interval})")
