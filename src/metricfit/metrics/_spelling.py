"""Reading and writing the numbers in a measure or a threshold rule."""

import re
from decimal import Decimal

from metricfit._errors import InputError

_NUMBER = re.compile(r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[+-]?\d{1,3})?)(%?)", re.ASCII)


def parse_number(text: str) -> int | float | None:
    """Read `500` as an int, and `0.05` or `5%` as the same float. None if it is no usable number."""
    match = _NUMBER.fullmatch(text.strip().lower())
    if match is None:
        return None
    number = float(Decimal(match[1]).scaleb(-2 if match[2] else 0))
    if number and not 1e-12 <= abs(number) <= 1e15:
        return None
    return int(number) if match[0].isdecimal() else number


def spell(number: float) -> str:
    """The shortest decimal that reads back as `number`, with no exponent."""
    return format(Decimal(repr(float(number))).normalize(), "f")


def plain(number: float) -> str:
    """For a sentence: three digits or all the whole ones, with thousands separators and no exponent."""
    return f"{number:,.0f}" if abs(number) >= 100 else spell(float(f"{number:.3g}"))


def spell_top(k: float) -> str:
    """A count or a share of the top of a list. The whole list is 1.0, since 1 is one row."""
    return str(k) if isinstance(k, int) else "1.0" if k == 1 else spell(k)


def check_top(k: float, name: str) -> int | float:
    """Return a count as an int and a share as a float, or say why `k` is neither."""
    if isinstance(k, float) and k > 1 and k.is_integer():
        k = int(k)
    if not (k >= 1 if isinstance(k, int) else 0 < k <= 1):
        raise InputError(
            f"{name} needs a count of rows, such as 500, or a share above 0 and up to 1, "
            f"such as 0.02 or 2%. It got {k}."
        )
    return k


def share_of(count: int, rows: float, name: str) -> float:
    """A count of rows as a share of `rows`."""
    if count > rows * (1 + 1e-9):
        raise InputError(
            f"{name} needs at least {count:,} rows (or that total weight), and there are {plain(rows)}. "
            "Ask for fewer, or for a share such as 2%."
        )
    return min(1.0, float(count / rows))
