"""Exact algebra on smooth functions of u > 0, with a budget of work.

An expression is a sum of rational multiples of monomials. A monomial is a product of rational powers
of atoms, and **every atom is positive** on the open range of u where it is used. So terms of one sign
prove that sign, and a common factor can be dropped without changing it.

Expressions are bounded by interval arithmetic, which is at the top of this file.

SymPy's general expressions are not used, because building one can take unbounded time (9^9^9).
"""

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from math import floor
from typing import Any, NamedTuple, TypeAlias

from metricfit._errors import import_extra
from metricfit._objectives.formula import Step

Interval: TypeAlias = Any

# A context of our own: the precision of mpmath's shared one belongs to the user.
_context = import_extra("mpmath.ctx_iv", "theory", "The theory of losses").MPIntervalContext()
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
    """Bounds on exp(x). Past ±2⁶⁴ they become 0 or infinity, which keeps towers of exponents cheap."""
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


def formula_value(steps: Sequence[Step], t: Interval) -> Interval:
    """Bounds on a formula's value, straight from its steps. It must be defined throughout t."""
    results: list[Interval] = []
    for step in steps:
        if step.inputs:
            results.append(_OPERATIONS[step.op](*(results[i] for i in step.inputs)))
        else:
            results.append(t if step.op == "t" else exactly(step.number))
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


# Pairs of an atom's number and its exponent; pairs of a monomial and its coefficient. Both are sorted.
Monomial: TypeAlias = tuple[tuple[int, Fraction], ...]
Sum: TypeAlias = tuple[tuple[Monomial, Fraction], ...]

MAX_BITS = 12_000
_MAX_EXPANDED_POWER = 32
_UNIT = Fraction(1)


class Undecided(Exception):
    """The question could not be settled within the budget."""


class Atom(NamedTuple):
    """u; `inner` itself ("base"); exp(inner); sign·log(inner); or the "root" of `inner` within `bounds`."""

    kind: str
    inner: Sum = ()
    sign: int = 1
    bounds: tuple[Fraction, Fraction] = (_UNIT, _UNIT)


def number(value: Fraction | int) -> Sum:
    return (((), Fraction(value)),) if value else ()


def rational(x: Sum) -> Fraction | None:
    """The value of x, if it is a plain number."""
    return Fraction(0) if not x else x[0][1] if len(x) == 1 and not x[0][0] else None


def bits(value: Fraction) -> int:
    return value.numerator.bit_length() + value.denominator.bit_length()


def evident_sign(x: Sum) -> int | None:
    """The sign of x if all its terms share it."""
    signs = {1 if coefficient > 0 else -1 for _, coefficient in x}
    return None if len(signs) > 1 else sum(signs)


def lone(atom: int, exponent: Fraction = _UNIT) -> Sum:
    """One atom to a power."""
    return ((((atom, exponent),), _UNIT),) if exponent else ONE


ONE = number(1)
U = lone(0)


class Algebra:
    """The atoms met so far, and the work that may still be done. One is made for each formula."""

    def __init__(self) -> None:
        self.atoms = [Atom("u")]
        self.varying = [True]
        self.budget = 0
        self._numbers = {self.atoms[0]: 0}
        self._slopes: dict[int, Sum] = {0: ONE}
        self._constants: dict[int, Interval] = {}

    def spend(self, work: int) -> None:
        """Count work, in units of about a microsecond. Counting, unlike a timer, is repeatable."""
        self.budget -= work
        if self.budget < 0:
            raise Undecided

    def atom(self, atom: Atom, exponent: Fraction = _UNIT) -> Sum:
        if atom not in self._numbers:
            self._numbers[atom] = len(self.atoms)
            self.atoms.append(atom)
            self.varying.append(atom.kind != "root" and self.varies(atom.inner))
        return lone(self._numbers[atom], exponent)

    def varies(self, x: Sum) -> bool:
        return any(self.varying[atom] for monomial, _ in x for atom, _ in monomial)

    def _collect(self, terms: Iterable[tuple[Monomial, Fraction]]) -> Sum:
        totals: dict[Monomial, Fraction] = {}
        for monomial, coefficient in terms:
            total = totals[monomial] = totals.get(monomial, 0) + coefficient
            size = bits(total) + sum(bits(exponent) for _, exponent in monomial)
            if size > MAX_BITS:
                raise Undecided
            self.spend(8 + 6 * len(monomial) + size // 30)
        return tuple(sorted(term for term in totals.items() if term[1]))

    def add(self, *parts: Sum) -> Sum:
        return self._collect(term for part in parts for term in part)

    def subtract(self, x: Sum, y: Sum) -> Sum:
        return self.add(x, self.scale(y, -1))

    def scale(self, x: Sum, factor: Fraction | int) -> Sum:
        return self._collect((monomial, coefficient * factor) for monomial, coefficient in x)

    def times(self, x: Sum, y: Sum) -> Sum:
        """The product, multiplied out."""
        return self._collect((_merge(m, n), c * d) for m, c in x for n, d in y)

    def derivative(self, x: Sum) -> Sum:
        terms = []
        for monomial, coefficient in x:
            for atom, exponent in monomial:
                if self.varying[atom]:
                    lowered = _merge(monomial, ((atom, -_UNIT),))
                    terms.append(self.times(((lowered, coefficient * exponent),), self._slope(atom)))
        return self.add(*terms)

    def _slope(self, index: int) -> Sum:
        if index not in self._slopes:
            atom = self.atoms[index]
            slope = self.derivative(atom.inner)
            if atom.kind == "exp":
                slope = self.times(slope, lone(index))
            elif atom.kind == "log":
                # A logarithm is only ever taken of one atom.
                argument = atom.inner[0][0][0][0]
                slope = self.scale(self.times(slope, lone(argument, -_UNIT)), atom.sign)
            self._slopes[index] = slope
        return self._slopes[index]

    def factor_out(self, x: Sum, choose: Callable[[int, list[Fraction]], Fraction]) -> tuple[Sum, Sum]:
        """Write x as monomial × rest. `choose` picks an atom's power from those that it has in the terms."""
        powers = [dict(monomial) for monomial, _ in x]
        atoms = sorted({atom for term in powers for atom in term})
        self.spend(2 * len(atoms) * len(powers))
        chosen = [(atom, choose(atom, [term.get(atom, Fraction(0)) for term in powers])) for atom in atoms]
        common = tuple((atom, exponent) for atom, exponent in chosen if exponent)
        inverse = tuple((atom, -exponent) for atom, exponent in common)
        return ((common, _UNIT),), self.times(x, ((inverse, _UNIT),))

    def reduced(self, x: Sum) -> Sum:
        """An expression with the sign of x, and with no denominator, common factor or bracket left."""
        while evident_sign(x) is None:
            _, x = self.factor_out(x, lambda _, exponents: min(exponents))
            expanded = self.expand(x)
            if expanded == x:
                break
            x = expanded
        return x

    def expand(self, x: Sum) -> Sum:
        """Multiply out the outermost brackets."""
        terms = []
        for monomial, coefficient in x:
            term = number(coefficient)
            for index, exponent in monomial:
                atom = self.atoms[index]
                expands = atom.kind == "base" and 1 <= exponent <= _MAX_EXPANDED_POWER
                copies = floor(exponent) if expands else 0
                term = self.times(term, lone(index, exponent - copies))
                for _ in range(copies):
                    term = self.times(term, atom.inner)
            terms.append(term)
        return self.add(*terms)

    def enclose(self, x: Sum, u: Interval = None) -> Interval:
        """Bounds on x while u stays in an interval. A constant needs none."""
        return self._enclose(x, {0: u})

    def _enclose(self, x: Sum, known: dict[int, Interval]) -> Interval:
        total = exactly(0)
        for monomial, coefficient in x:
            self.spend(40 + bits(coefficient) // 30)
            term = exactly(coefficient)
            for index, exponent in monomial:
                self.spend(30 if exponent.denominator == 1 and abs(exponent) <= 64 else 300)
                cache = known if self.varying[index] else self._constants
                if index not in cache:
                    cache[index] = not_negative(self._enclose_atom(self.atoms[index], known))
                term *= cache[index] if exponent == 1 else power(cache[index], exponent)
            total += term
        return total

    def _enclose_atom(self, atom: Atom, known: dict[int, Interval]) -> Interval:
        if atom.kind == "root":
            return between(*atom.bounds)
        inner = self._enclose(atom.inner, known)
        if atom.kind == "base":
            return inner
        self.spend(150)
        return exp(inner) if atom.kind == "exp" else atom.sign * log(inner)


def _merge(left: Monomial, right: Monomial) -> Monomial:
    powers = dict(left)
    for atom, exponent in right:
        powers[atom] = powers.get(atom, 0) + exponent
    return tuple(sorted(pair for pair in powers.items() if pair[1]))
