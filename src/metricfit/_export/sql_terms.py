"""The terms that a query is made of, and how each is spelled in SQL."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from sqlglot import exp

from metricfit._export.sql_cells import literal
from metricfit._types import Array

_BINARY = {"Add": exp.Add, "Sub": exp.Sub, "Mul": exp.Mul, "Div": exp.Div}
COMPARISONS = {"Greater": exp.GT, "Less": exp.LT, "AtMost": exp.LTE, "Equal": exp.EQ}
_FUNCTIONS = {
    "Abs": exp.Abs,
    "Sign": exp.Sign,
    "Floor": exp.Floor,
    "Log": exp.Ln,
    "Exp": exp.Exp,
    "Sqrt": exp.Sqrt,
}
_MOST_IN_DUCKDB = 4  # It turns a longer list into a join, and a forest would have thousands.


@dataclass(eq=False, slots=True)
class Term:
    """One value for each row. Its operands are terms or numbers, and NaN is NULL.

    Beside the operations of a `Tensor` come "Cell", whose `detail` reads the user's table; "Found", whose
    `detail` is a lookup and its values; "Case"; "Coalesce"; and "In" and "NotIn", with a list for `detail`.
    An output is a "Double", a "Flag", or a "Class" from the list in its `detail`.
    """

    operation: str
    operands: Sequence["Term | float"] = ()
    detail: Any = None

    @property
    def inner(self) -> list["Term"]:
        """The operands that are terms."""
        return [operand for operand in self.operands if isinstance(operand, Term)]


@dataclass(eq=False)
class Lookup:
    """A table to join. Each key has a place among the values of each `Found`."""

    key: Term
    keys: list[Any]
    places: Array
    found: dict[bytes, Term] = field(default_factory=dict)


def number(value: float) -> exp.Expr:
    """A number with an exponent, which makes it a double and not a decimal in most engines."""
    if value != value:
        return exp.Null()
    digits = repr(abs(float(value))).removesuffix(".0")
    literal = exp.Literal(this=digits if "e" in digits else digits + "e0", is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def double(value: exp.Expr) -> exp.Expr:
    return exp.Cast(this=value, to=exp.DataType(this=exp.DataType.Type.DOUBLE))


def case(*parts: exp.Expr) -> exp.Expr:
    """A CASE, from pairs of a test and its value, and then perhaps the value otherwise."""
    tests = [exp.If(this=test, true=value) for test, value in zip(parts[::2], parts[1::2])]
    return exp.Case(ifs=tests, default=parts[-1] if len(parts) % 2 else None)


def spelled(term: Term, operand: Callable[["Term | float"], exp.Expr], dialect: str) -> exp.Expr:
    operation, parts = term.operation, list(map(operand, term.operands))
    if operation in _BINARY:
        inner = (exp.Paren(this=part) if isinstance(part, exp.Binary | exp.Neg) else part for part in parts)
        typed = {"typed": True} if operation == "Div" else {}  # Both sides are doubles already.
        return reduce(lambda left, right: _BINARY[operation](this=left, expression=right, **typed), inner)
    if operation in COMPARISONS:
        return COMPARISONS[operation](this=parts[0], expression=parts[1])
    if operation in _FUNCTIONS:
        return _FUNCTIONS[operation](this=parts[0])
    if operation == "IsNaN":
        return exp.Is(this=parts[0], expression=exp.Null())
    if operation == "Double":
        return double(parts[0])
    if operation == "Flag":
        return case(parts[0], exp.convert(1), exp.convert(0))
    if operation == "Class":
        names = [exp.If(this=number(at), true=literal(name, dialect)) for at, name in enumerate(term.detail)]
        return exp.Case(this=parts[0], ifs=names)
    if operation == "Coalesce":
        return exp.Coalesce(this=parts[0], expressions=parts[1:])
    if operation in ("In", "NotIn"):
        most = _MOST_IN_DUCKDB if dialect == "duckdb" else len(term.detail)
        keys = [literal(key, dialect) for key in term.detail]
        runs = (keys[at : at + most] for at in range(0, len(keys), most))
        tests = [operand(term.operands[0]).isin(*run, copy=False) for run in runs]
        among = exp.or_(*tests, copy=False)
        among = exp.Paren(this=among) if len(tests) > 1 else among
        return among if operation == "In" else exp.Not(this=among)
    if not any(isinstance(value, Term) for value in (*term.operands[1::2], term.operands[-1])):
        parts[-1] = double(parts[-1])  # PostgreSQL would count in decimals, which is slow.
    return case(*parts)
