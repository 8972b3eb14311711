"""How numbers and intervals are spelled, in the terminal and on a page alike."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

# The object that a command prints with --json.
Result: TypeAlias = Mapping[str, Any]

NO_VALUE = "n/a"
TOO_LITTLE = "too little to tell"
_VAGUE = 0.75  # An interval that covers this part of all that a figure can be says nothing.


def known(value: Any) -> bool:
    """Whether there is a finite number to show."""
    return value is not None and math.isfinite(value)


def count(value: float) -> str:
    return f"{round(value):,}"


def counted(value: float, noun: str) -> str:
    return f"{count(value)} {noun}{'' if round(value) == 1 else 's'}"


def decimal(value: float | None) -> str:
    return f"{value:.3f}" if known(value) else NO_VALUE


def two_places(value: float) -> str:
    return f"{value:.2f}"


def signed(value: float) -> str:
    return f"{value:+.3f}"


def sum_of_money(value: float) -> str:
    return count(value) if abs(value) >= 1000 else f"{value:.2f}".removesuffix(".00")


def percent(share: Any, digits: int = 2) -> str:
    """A share with so many significant digits, never rounded to 0% or 100% when it is neither."""
    if not known(share):
        return NO_VALUE
    margin = min(100 * share, 1000 * (1 - share))
    places = 0 if margin < 1e-7 else max(0, digits - 1 - math.floor(math.log10(float(f"{margin:.2g}"))))
    return f"{100 * max(share, 0):.{places}f}%"


def percents(one: float, other: float) -> tuple[str, str]:
    """Two shares, with enough digits to tell them apart."""
    digits = next((digits for digits in range(2, 6) if percent(one, digits) != percent(other, digits)), 2)
    return percent(one, digits), percent(other, digits)


def is_vague(estimate: Result, limits: tuple[float, float] = (0.0, 1.0)) -> bool:
    """Whether an interval leaves out nearly nothing that lies within a figure's limits."""
    low, high = estimate["low"], estimate["high"]
    if not (known(low) and known(high)):
        return False
    if math.isinf(limits[1]):  # A lift. It may be anything from worse than guessing to many times better.
        return low < 1 and low < (1 - _VAGUE) * high
    return high - low >= _VAGUE * (limits[1] - limits[0])


def span(estimate: Result, spell: Callable[[Any], str] = decimal) -> str:
    """An estimate's interval."""
    low, high = estimate.get("low"), estimate.get("high")
    return f"{spell(low)} to {spell(high)}" if known(low) and known(high) else NO_VALUE


def ranged(estimate: Result, spell: Callable[[Any], str] = decimal, *, vague: bool = False) -> str:
    """An estimate, followed by its interval unless it is exact. A vague interval is not shown."""
    interval = TOO_LITTLE if vague or (spell is percent and is_vague(estimate)) else span(estimate, spell)
    exact = interval == NO_VALUE or estimate["low"] == estimate["high"]
    return spell(estimate["value"]) + ("" if exact else f" ({interval})")
