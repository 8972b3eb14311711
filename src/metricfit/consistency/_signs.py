"""Proving the sign of an expression on a range of u, and finding where it changes."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from math import prod
from typing import NamedTuple, TypeVar

from metricfit.consistency._algebra import (
    Algebra,
    Atom,
    Interval,
    Sum,
    U,
    Undecided,
    between,
    evident_sign,
    exactly,
    number,
    sign_of,
)
from metricfit.consistency._operations import Operations, polynomial_factors

T = TypeVar("T")

_MAX_DERIVATIVES = 16
_BOXES = 60
_FAR = Fraction(2**2048)
_TIGHT = Fraction(1, 2**130)


class Point(NamedTuple):
    """A value of u: `exact`, which lies from `low` to `high`. They are equal if it is rational."""

    low: Fraction
    high: Fraction
    exact: Sum

    @classmethod
    def of(cls, value: Fraction) -> "Point":
        return cls(value, value, number(value))


class Cell(NamedTuple):
    """The open range of u between two points. Without an `end` it goes on for ever."""

    start: Point
    end: Point | None

    def inside(self) -> Fraction:
        low, high = self.start.high, self.end.low if self.end else None
        if high is not None and low >= high:
            raise Undecided
        return middle(low, high)


HALF_LINE = Cell(Point.of(Fraction(0)), None)


class _Split(Exception):
    """The question has to be asked again on each side of `point`."""

    def __init__(self, point: Point) -> None:
        self.point = point


def middle(low: Fraction, high: Fraction | None) -> Fraction:
    """A number in between. Wide ranges are halved in their exponent, so any scale is reached quickly."""
    if high is None:
        return max(Fraction(1), 2 * low, min(low * low, _FAR))
    if low == 0:
        return min(Fraction(1), high / 2, max(high * high, 1 / _FAR))
    ratio = high // low
    return low * 2 ** (ratio.bit_length() // 2) if ratio >= 8 else (low + high) / 2


def on_parts(cell: Cell, work: Callable[[Cell], T]) -> Iterator[tuple[Cell, T]]:
    """Do `work` on a cell, from left to right, cutting the cell wherever a sign that it asks for changes."""
    pending = [cell]
    while pending:
        part = pending.pop()
        try:
            result = work(part)
        except _Split as split:
            pending += [Cell(split.point, part.end), Cell(part.start, split.point)]
        else:
            yield part, result


class Signs:
    """Signs are strict: 1 or -1 holds at every u of the open cell, and 0 means zero throughout."""

    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        self._constants = Operations(algebra, self.of_constant)
        self._zeros: set[Sum] = set()
        self._known: dict[tuple[Sum, Cell], int] = {}

    def value_at(self, x: Sum, point: Point) -> Sum:
        return self._constants.substitute(x, {0: point.exact})

    def of_constant(self, x: Sum) -> int:
        if (sign := evident_sign(x)) is not None or (sign := sign_of(self.algebra.enclose(x))):
            return sign
        x = self.algebra.reduced(x)
        if (sign := evident_sign(x)) is not None or (sign := sign_of(self.algebra.enclose(x))):
            return sign
        if self.algebra.scale(x, 1 / x[0][1]) in self._zeros:
            return 0
        raise Undecided

    def at(self, x: Sum, point: Point) -> int:
        bounds = self.algebra.enclose(x, between(point.low, point.high))
        return sign_of(bounds) or self.of_constant(self.value_at(x, point))

    def pattern(self, x: Sum, cell: Cell) -> Iterator[tuple[Cell, int]]:
        """The parts of a cell, each with the sign of x."""
        return on_parts(cell, lambda part: self.on(x, part))

    def on(self, x: Sum, cell: Cell, depth: int = 0) -> int:
        """The sign of x on a cell. Call it within `on_parts`, which deals with a change of sign."""
        if not self.algebra.varies(x):
            return self.of_constant(x)
        x = self.algebra.reduced(x)
        if evident_sign(x) is not None or not self.algebra.varies(x):
            return self.of_constant(x)
        if (x, cell) not in self._known:
            self._known[x, cell] = self._decide(x, cell, depth)
        return self._known[x, cell]

    def _decide(self, x: Sum, cell: Cell, depth: int) -> int:
        if factors := polynomial_factors(self.algebra, x):
            return prod(self.on(factor, cell, depth) ** count for factor, count in factors)
        linear = len(x) == 2 and x[0][0] == () and x[1][0] == U[0][0]
        if sign := self._by_intervals(x, cell, 1 if depth or linear else _BOXES):
            return sign
        if depth > _MAX_DERIVATIVES:
            raise Undecided
        radicals = [
            a for m, _ in x for a, e in m if e.denominator == 2 and self.algebra.atoms[a].kind == "base"
        ]
        if radicals := [atom for atom in radicals if self.algebra.varying[atom]]:
            return self._by_squaring(x, max(radicals), cell, depth)
        return self._by_slope(x, cell, depth, -x[0][1] / x[1][1] if linear else None)

    def _by_intervals(self, x: Sum, cell: Cell, boxes: int) -> int:
        """The sign, if bounds on a few boxes that cover the cell all show it; otherwise 0."""
        pending = [(cell.start.low, cell.end.high if cell.end else None)]
        found = set()
        for _ in range(boxes):
            low, high = pending.pop(0)
            if sign := sign_of(self.algebra.enclose(x, between(low, float("inf") if high is None else high))):
                found.add(sign)
            else:
                pending += [(low, middle(low, high)), (middle(low, high), high)]
            if len(found) > 1:
                break
            if not pending:
                return found.pop()
        return 0

    def _by_squaring(self, x: Sum, radical: int, cell: Cell, depth: int) -> int:
        """Compare the terms that hold a square root with the rest, by their squares."""
        algebra = self.algebra
        rooted = tuple(term for term in x if dict(term[0]).get(radical, Fraction(0)).denominator == 2)
        rest = algebra.subtract(x, rooted)
        first, second = self.on(rooted, cell, depth + 1), self.on(rest, cell, depth + 1)
        if first * second >= 0:
            return first or second
        excess = algebra.subtract(algebra.times(rooted, rooted), algebra.times(rest, rest))
        return first * self.on(excess, cell, depth + 1)

    def _by_slope(self, x: Sum, cell: Cell, depth: int, root: Fraction | None) -> int:
        """Where its slope keeps one sign, x has at most one root, and the ends of the cell show if it has."""
        slope = self.on(self.algebra.derivative(x), cell, depth + 1)
        if slope == 0:
            return self.at(x, Point.of(cell.inside()))
        rising = self.algebra.scale(x, slope)
        if self.at(rising, cell.start) >= 0:
            return slope
        if cell.end and self.at(rising, cell.end) <= 0:
            return -slope
        if root is not None:
            raise _Split(Point.of(root))
        high = cell.end.low if cell.end else self._first_positive(rising, cell.start.high)
        if high is None:
            return -slope
        raise _Split(self._root(rising, cell.start.high, high))

    def _bounds(self, x: Sum, u: Fraction) -> Interval:
        return self.algebra.enclose(x, exactly(u))

    def _first_positive(self, rising: Sum, u: Fraction) -> Fraction | None:
        """A point beyond u where an increasing expression is positive, or None if it never is."""
        while u < _FAR:
            u = middle(u, None)
            if self._bounds(rising, u).a > 0:
                return u
            if self.algebra.enclose(rising, between(u, float("inf"))).b <= 0:
                return None
        raise Undecided

    def _root(self, rising: Sum, low: Fraction, high: Fraction) -> Point:
        """Close in on the one root, and recognise it if it is a simple fraction."""
        if low >= high or self.at(rising, Point.of(low)) >= 0 or self.at(rising, Point.of(high)) <= 0:
            raise Undecided
        while high - low > _TIGHT * low:
            if high < 1 / _FAR:
                raise Undecided
            u = middle(low, high)
            sign = self.at(rising, Point.of(u))
            if sign == 0:
                return Point.of(u)
            low, high = (u, high) if sign < 0 else (low, u)
        simple = low.limit_denominator(10**15)
        if low <= simple <= high and self.at(rising, Point.of(simple)) == 0:
            return Point.of(simple)
        point = Point(low, high, self.algebra.atom(Atom("root", rising, bounds=(low, high))))
        if zero := self.algebra.reduced(self.value_at(rising, point)):
            self._zeros.add(self.algebra.scale(zero, 1 / zero[0][1]))
        return point
