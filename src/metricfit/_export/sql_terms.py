"""The terms of a query, before they are laid out in steps; and how SQLGlot is given each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from sqlglot import exp

from metricfit._types import Array

_BINARY = {"Add": exp.Add, "Sub": exp.Sub, "Mul": exp.Mul, "Div": exp.Div}
_COMPARISONS = {"Greater": exp.GT, "Less": exp.LT, "AtMost": exp.LTE, "Equal": exp.EQ}
_FUNCTIONS = {
    "Abs": exp.Abs,
    "Sign": exp.Sign,
    "Floor": exp.Floor,
    "Log": exp.Ln,
    "Exp": exp.Exp,
    "Sqrt": exp.Sqrt,
}
_MOST_IN_DUCKDB = 4  # It turns a longer list into a join, and a forest would have thousands.
TRUTHS = frozenset({*_COMPARISONS, "IsNaN", "In", "NotIn"})  # Not every engine lets a column hold one.


@dataclass(eq=False, slots=True)
class Term:
    """One value for each row. Its operands are terms or numbers, and NaN is NULL.

    Beside the operations of a `Tensor` come "Cell", whose `detail` reads the user's table; "Found", whose
    `detail` is a lookup and its values; "Case"; "Coalesce"; and "In" and "NotIn", with a list for `detail`.
    """

    operation: str
    operands: Sequence["Term | float"] = ()
    detail: Any = None


@dataclass(eq=False)
class Lookup:
    """A table to join. Each key has a kind, which is its place among the values of each `Found`."""

    key: Term
    keys: list[Any]
    kinds: Array
    found: dict[bytes, Term] = field(default_factory=dict)


def number(value: float) -> exp.Expr:
    """With an exponent, which makes it a double and not a decimal in most engines."""
    if value != value:
        return exp.Null()
    digits = repr(abs(float(value))).removesuffix(".0")
    literal = exp.Literal(this=digits if "e" in digits else digits + "e0", is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def key(value: str | int) -> exp.Expr:
    if isinstance(value, str):
        return exp.Literal(this=value, is_string=True)
    literal = exp.Literal(this=str(abs(value)), is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def double(value: exp.Expr) -> exp.Expr:
    return exp.Cast(this=value, to=exp.DataType(this=exp.DataType.Type.DOUBLE))


def case(*parts: exp.Expr) -> exp.Expr:
    """Pairs of a test and its value, and then perhaps the value otherwise."""
    tests = [exp.If(this=test, true=value) for test, value in zip(parts[::2], parts[1::2])]
    return exp.Case(ifs=tests, default=parts[-1] if len(parts) % 2 else None)


def spelled(term: Term, operand: Callable[["Term | float"], exp.Expr], dialect: str) -> exp.Expr:
    operation, parts = term.operation, list(map(operand, term.operands))
    if operation in _BINARY:
        inner = (exp.Paren(this=own) if isinstance(own, exp.Binary | exp.Neg) else own for own in parts)
        typed = {"typed": True} if operation == "Div" else {}  # Both sides are doubles already.
        return reduce(lambda left, right: _BINARY[operation](this=left, expression=right, **typed), inner)
    if operation in _COMPARISONS:
        return _COMPARISONS[operation](this=parts[0], expression=parts[1])
    if operation in _FUNCTIONS:
        return _FUNCTIONS[operation](this=parts[0])
    if operation == "IsNaN":
        return exp.Is(this=parts[0], expression=exp.Null())
    if operation == "Coalesce":
        return exp.Coalesce(this=parts[0], expressions=parts[1:])
    if operation in ("In", "NotIn"):
        most = _MOST_IN_DUCKDB if dialect == "duckdb" else len(term.detail)
        runs = (term.detail[at : at + most] for at in range(0, len(term.detail), most))
        tests: list[exp.Expr] = [
            exp.In(this=operand(term.operands[0]), expressions=list(map(key, run))) for run in runs
        ]
        among = reduce(lambda left, right: exp.Or(this=left, expression=right), tests)
        among = exp.Paren(this=among) if len(tests) > 1 else among
        return among if operation == "In" else exp.Not(this=among)
    if not any(isinstance(own, Term) for own in (*term.operands[1::2], term.operands[-1])):
        parts[-1] = double(parts[-1])  # PostgreSQL would count in decimals, which is slow.
    return case(*parts)
