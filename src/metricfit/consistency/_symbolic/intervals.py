"""Interval arithmetic in which every operation takes bounded time, however large its result."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeAlias

from mpmath.ctx_iv import MPIntervalContext

from metricfit._objectives.formula_parser import Step

Interval: TypeAlias = Any

# A context of our own: the precision of mpmath's shared one belongs to the user.
_context = MPIntervalContext()
_context.prec = 256
_INFINITY = float("inf")
_EVERYTHING = _context.mpf([-_INFINITY, _INFINITY])
# mpmath rounds exp and log outward from guard digits only, so their results are widened.
_SLACK = 1 + _context.mpf([-1, 1]) / 2**240
_LARGEST_EXPONENT = _context.mpf(2**64)


def exactly(value: Fraction | float) -> Interval:
    """The tightest interval around a number."""
    if isinstance(value, Fraction):
        return _context.mpf(value.numerator) / value.denominator
    return _context.mpf(value)


def between(low: Fraction | float, high: Fraction | float) -> Interval:
    return _context.mpf([exactly(low).a, exactly(high).b])


def sign_of(x: Interval) -> int:
    """1 or -1 if all of the interval has that sign, and 0 if it holds zero."""
    return 1 if x.a > 0 else -1 if x.b < 0 else 0


def to_float(x: Interval) -> float:
    return float(x.a) / 2 + float(x.b) / 2


def maximum(x: Interval, y: Interval) -> Interval:
    return _context.mpf([max(x.a, y.a), max(x.b, y.b)])


def not_negative(x: Interval) -> Interval:
    """Narrow the bounds of a quantity that is known not to be negative."""
    return x if x.a >= 0 else maximum(x, exactly(0))


def exp(x: Interval) -> Interval:
    """Past ±2⁶⁴ the bound becomes 0 or infinity, which keeps towers of exponents cheap."""
    low = -_INFINITY if x.a < -_LARGEST_EXPONENT else min(x.a, _LARGEST_EXPONENT)
    high = _INFINITY if x.b > _LARGEST_EXPONENT else max(x.b, -_LARGEST_EXPONENT)
    return _context.exp(_context.mpf([low, high])) * _SLACK


def log(x: Interval) -> Interval:
    """The logarithm of a quantity that is known to be positive."""
    return _context.log(not_negative(x)) * _SLACK if x.b > 0 else _EVERYTHING


def power(x: Interval, exponent: Fraction) -> Interval:
    """x to a rational power. Unless the power is whole, x is known not to be negative."""
    if exponent.denominator == 1 and abs(exponent) <= 64:
        return x ** int(exponent)
    if exponent.denominator > 1 or x.a >= 0:
        return _real_power(x, exactly(exponent))
    size = _real_power(abs(x), exactly(exponent))
    return size if exponent % 2 == 0 else -size if x.b <= 0 else size * between(-1, 1)


def _real_power(x: Interval, exponent: Interval) -> Interval:
    return exactly(0) if x.b <= 0 and exponent.a > 0 else exp(exponent * log(x))


def formula_value(steps: Sequence[Step], t: Fraction) -> Interval:
    """Bounds on a formula's value, straight from its steps. It must be defined at t."""
    results: list[Interval] = []
    for step in steps:
        if step.inputs:
            results.append(_OPERATIONS[step.op](*(results[i] for i in step.inputs)))
        else:
            results.append(exactly(t if step.op == "t" else step.number))
    return results[-1]


def _any_power(x: Interval, exponent: Interval) -> Interval:
    if exponent.a > -(2**52) and exponent.b < 2**52:
        whole = round(to_float(exponent))
        if exponent.a == exponent.b == whole:
            return power(x, Fraction(whole))
        if exponent.a > whole - 1 and exponent.b < whole + 1 and sign_of(exponent - whole):
            return _real_power(x, exponent)
    return _real_power(x, exponent) if x.a >= 0 else _EVERYTHING


_OPERATIONS: dict[str, Any] = {
    "+": lambda x, y: x + y,
    "-": lambda x, y: x - y,
    "*": lambda x, y: x * y,
    "/": lambda x, y: x / y,
    "^": _any_power,
    "exp": exp,
    "log": log,
    "max": maximum,
}
