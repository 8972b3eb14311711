"""Proving the sign of an exact expression on a range of u, and the operations that need such signs.

The two call each other: a product, power or logarithm must keep its atoms positive, and a sign is found by
putting values in for u.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import reduce
from math import prod
from typing import NamedTuple, TypeVar

from metricfit.consistency._algebra import (
    MAX_BITS,
    ONE,
    Algebra,
    Atom,
    Sum,
    U,
    Undecided,
    between,
    bits,
    evident_sign,
    exactly,
    lone,
    number,
    rational,
    sign_of,
)

T = TypeVar("T")

_MAX_DEGREE = 16
_MAX_POLYNOMIAL_BITS = 4096
_MAX_DERIVATIVES = 16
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
        return _middle(low, high)


HALF_LINE = Cell(Point.of(Fraction(0)), None)


class _Split(Exception):
    """The question has to be asked again on each side of `point`."""

    def __init__(self, point: Point) -> None:
        self.point = point


def _middle(low: Fraction, high: Fraction | None) -> Fraction:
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


class Undefined(Exception):
    """An operation has no real value. The message says which."""


def _polynomial_factors(algebra: Algebra, x: Sum) -> list[tuple[Sum, int]] | None:
    """SymPy's factors of x with their multiplicities, if x is a small polynomial in u that splits."""
    coefficients = {}
    for monomial, coefficient in x:
        atom, exponent = monomial[0] if monomial else (0, Fraction(0))
        if len(monomial) > 1 or atom != 0 or exponent.denominator > 1 or not 0 <= exponent <= _MAX_DEGREE:
            return None
        coefficients[int(exponent)] = coefficient
    degree = max(coefficients)
    size = degree * sum(map(bits, coefficients.values()))
    if degree < 2 or size > _MAX_POLYNOMIAL_BITS:
        return None
    import sympy  # Slow to load, and many losses never need it.

    algebra.spend(degree * (1000 + 2 * size))
    terms = {(k,): sympy.Rational(c.numerator, c.denominator) for k, c in coefficients.items()}
    lead, factors = sympy.Poly.from_dict(terms, sympy.Symbol("u"), domain="QQ").factor_list()
    if sum(count for _, count in factors) == 1:
        return None

    def term(exponent: int, coefficient: sympy.Rational) -> Sum:
        return algebra.scale(lone(0, Fraction(exponent)), Fraction(int(coefficient.p), int(coefficient.q)))

    parts = [(algebra.add(*(term(k, c) for (k,), c in factor.terms())), count) for factor, count in factors]
    return [(term(0, lead), 1), *parts]


class Operations:
    """Products, powers, exp and log on one range of u, where `sign` gives the sign of an expression."""

    def __init__(self, algebra: Algebra, sign: Callable[[Sum], int]) -> None:
        self.algebra = algebra
        self.sign = sign

    def product(self, *factors: Sum) -> Sum:
        return reduce(self.algebra.times, factors, ONE)

    def multiply(self, x: Sum, y: Sum) -> Sum:
        """x·y. Brackets stay closed unless one side is constant, so a factor that vanishes stays in sight."""
        if self.algebra.varies(x) and self.algebra.varies(y):
            x, y = self._one_term(x), self._one_term(y)
        return self.algebra.times(x, y)

    def _one_term(self, x: Sum) -> Sum:
        if len(x) <= 1:
            return x
        algebra, sign = self.algebra, self.sign(x)
        if sign == 0:
            return ()
        if factors := _polynomial_factors(algebra, x):
            return self.product(*(self.power(factor, Fraction(count)) for factor, count in factors))
        common, rest = algebra.factor_out(x, self._common_power)
        lead = abs(rest[0][1]) * sign
        bracket = algebra.atom(Atom("base", algebra.scale(rest, 1 / lead)))
        return self.product(number(lead), common, bracket)

    def _common_power(self, atom: int, exponents: list[Fraction]) -> Fraction:
        # Taking out the fastest exponential makes log(1 + exp(u)) - u and log(1 + exp(-u)) one expression.
        if self.algebra.atoms[atom].kind == "exp" and self.algebra.varying[atom]:
            return max(exponents)
        return max(min(exponents), Fraction(0))

    def power(self, x: Sum, exponent: Fraction) -> Sum:
        if exponent == 0:
            return ONE
        x = self._one_term(x)
        if not x:
            if exponent < 0:
                raise Undefined("divides by zero")
            return ()
        ((monomial, coefficient),) = x
        if coefficient < 0 and exponent.denominator > 1:
            raise Undefined("takes a root of a negative number")
        sign = -1 if coefficient < 0 and exponent % 2 else 1
        return self.product(
            ((tuple((atom, held * exponent) for atom, held in monomial), Fraction(sign)),),
            self._whole_power(abs(coefficient.numerator), exponent),
            self._whole_power(coefficient.denominator, -exponent),
        )

    def _whole_power(self, base: int, exponent: Fraction) -> Sum:
        """A whole number to a power: as a number if that is rational and of modest size, or as an atom."""
        if base == 1:
            return ONE
        if exponent.denominator <= 64 and base.bit_length() * abs(exponent) <= MAX_BITS // 3:
            import sympy

            self.algebra.spend(10 + base.bit_length() // 4)
            root, exact = sympy.integer_nthroot(base, exponent.denominator)
            if exact:
                return number(Fraction(int(root)) ** exponent.numerator)
        return self.algebra.atom(Atom("base", number(base)), exponent)

    def exp(self, x: Sum) -> Sum:
        factors = []
        for monomial, coefficient in x:
            atom = self.algebra.atoms[monomial[0][0]] if len(monomial) == 1 and monomial[0][1] == 1 else None
            if atom and atom.kind == "log":
                factors.append(self.power(atom.inner, coefficient * atom.sign))
            else:
                factors.append(self.algebra.atom(Atom("exp", ((monomial, Fraction(1)),)), coefficient))
        return self.product(*factors)

    def log(self, x: Sum) -> Sum:
        x = self._one_term(x)
        if not x or x[0][1] < 0:
            raise Undefined("takes the logarithm of a number that is not positive")
        ((monomial, coefficient),) = x
        return self.algebra.add(
            self._log_atom(number(coefficient.numerator), Fraction(1)),
            self._log_atom(number(coefficient.denominator), Fraction(-1)),
            *(self._log_power(atom, exponent) for atom, exponent in monomial),
        )

    def _log_power(self, index: int, exponent: Fraction) -> Sum:
        atom = self.algebra.atoms[index]
        if atom.kind == "exp":
            return self.algebra.scale(atom.inner, exponent)
        plain = atom.kind == "base" and rational(atom.inner) is not None
        return self._log_atom(atom.inner if plain else lone(index), exponent)

    def _log_atom(self, x: Sum, factor: Fraction) -> Sum:
        sign = self.sign(self.algebra.subtract(x, ONE))
        return self.algebra.scale(self.algebra.atom(Atom("log", x, sign)), sign * factor) if sign else ()

    def substitute(self, x: Sum, known: dict[int, Sum]) -> Sum:
        """x with the constant `known[0]` in place of u. Other atoms' values are added to `known`."""
        return self.algebra.add(
            *(
                self.product(number(c), *(self.power(self._value(atom, known), e) for atom, e in monomial))
                for monomial, c in x
            )
        )

    def _value(self, index: int, known: dict[int, Sum]) -> Sum:
        if not self.algebra.varying[index]:
            return lone(index)
        if index not in known:
            atom = self.algebra.atoms[index]
            value = self.substitute(atom.inner, known)
            if atom.kind == "exp":
                value = self.exp(value)
            elif atom.kind == "log":
                value = self.algebra.scale(self.log(value), atom.sign)
            known[index] = value
        return known[index]


class Signs:
    """Proves signs. They are strict: 1 or -1 holds at every u of the open cell, and 0 is zero throughout."""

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
        if factors := _polynomial_factors(self.algebra, x):
            return prod(self.on(factor, cell, depth) ** count for factor, count in factors)
        span = between(cell.start.low, cell.end.high if cell.end else float("inf"))
        if sign := sign_of(self.algebra.enclose(x, span)):
            return sign
        if depth > _MAX_DERIVATIVES:
            raise Undecided
        varying = (pair for monomial, _ in x for pair in monomial if self.algebra.varying[pair[0]])
        if radicals := [a for a, e in varying if e.denominator == 2 and self.algebra.atoms[a].kind == "base"]:
            return self._by_squaring(x, max(radicals), cell, depth)
        return self._by_slope(x, cell, depth)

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

    def _by_slope(self, x: Sum, cell: Cell, depth: int) -> int:
        """Find the sign from the ends of the cell: where its slope keeps one sign, x has at most one root."""
        slope = self.on(self.algebra.derivative(x), cell, depth + 1)
        if slope == 0:
            return self.at(x, Point.of(cell.inside()))
        rising = self.algebra.scale(x, slope)
        if self.at(rising, cell.start) >= 0:
            return slope
        if cell.end and self.at(rising, cell.end) <= 0:
            return -slope
        if [monomial for monomial, _ in x] == [(), U[0][0]]:  # A straight line has a rational root.
            raise _Split(Point.of(-x[0][1] / x[1][1]))
        high = cell.end.low if cell.end else self._first_positive(rising, cell.start.high)
        if high is None:
            return -slope
        raise _Split(self._root(rising, cell.start.high, high))

    def _first_positive(self, rising: Sum, u: Fraction) -> Fraction | None:
        """A point beyond u where an increasing expression is positive, or None if it never is."""
        while u < _FAR:
            u = _middle(u, None)
            if self.algebra.enclose(rising, exactly(u)).a > 0:
                return u
            if self.algebra.enclose(rising, between(u, float("inf"))).b <= 0:
                return None
        raise Undecided

    def _root(self, rising: Sum, low: Fraction, high: Fraction) -> Point:
        """Close in on the one root, and remember that the expression is zero there."""
        if low >= high or self.at(rising, Point.of(low)) >= 0 or self.at(rising, Point.of(high)) <= 0:
            raise Undecided
        while high - low > _TIGHT * low:
            if high < 1 / _FAR:
                raise Undecided
            u = _middle(low, high)
            sign = self.at(rising, Point.of(u))
            if sign == 0:
                return Point.of(u)
            low, high = (u, high) if sign < 0 else (low, u)
        point = Point(low, high, self.algebra.atom(Atom("root", rising, bounds=(low, high))))
        if zero := self.algebra.reduced(self.value_at(rising, point)):
            self._zeros.add(self.algebra.scale(zero, 1 / zero[0][1]))
        return point
