"""Products, powers, exp and log of exact expressions. Keeping atoms positive needs their signs."""

from collections.abc import Callable
from fractions import Fraction
from functools import reduce

from metricfit.consistency._algebra import MAX_BITS, ONE, Algebra, Atom, Sum, bits, lone, number, rational

_MAX_DEGREE = 16
_MAX_POLYNOMIAL_BITS = 4096


class Undefined(Exception):
    """An operation has no real value. The message says which."""


def polynomial_factors(algebra: Algebra, x: Sum) -> list[tuple[Sum, int]] | None:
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

    found = [(algebra.add(*(term(k, c) for (k,), c in factor.terms())), count) for factor, count in factors]
    return [(term(0, lead), 1), *found]


class Operations:
    """Operations on one range of u, where `sign` gives an expression's sign (0 if it is zero throughout)."""

    def __init__(self, algebra: Algebra, sign: Callable[[Sum], int]) -> None:
        self.algebra = algebra
        self.sign = sign

    def product(self, *factors: Sum) -> Sum:
        return reduce(self.algebra.times, factors, ONE)

    def multiply(self, x: Sum, y: Sum) -> Sum:
        """Brackets stay closed unless one side is constant, so a factor that vanishes stays in sight."""
        if self.algebra.varies(x) and self.algebra.varies(y):
            x, y = self._one_term(x), self._one_term(y)
        return self.algebra.times(x, y)

    def _one_term(self, x: Sum) -> Sum:
        if len(x) <= 1:
            return x
        algebra, sign = self.algebra, self.sign(x)
        if sign == 0:
            return ()
        if factors := polynomial_factors(algebra, x):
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
            ((tuple((atom, own * exponent) for atom, own in monomial), Fraction(sign)),),
            self._whole_power(abs(coefficient.numerator), exponent),
            self._whole_power(coefficient.denominator, -exponent),
        )

    def _whole_power(self, base: int, exponent: Fraction) -> Sum:
        """A number if it is rational and of modest size; otherwise it stays a power."""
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
