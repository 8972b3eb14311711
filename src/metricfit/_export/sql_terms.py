"""The terms of a query, before they are laid out in steps; and how SQLGlot is given each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from sqlglot import exp, parse_one

from metricfit._io import words
from metricfit._io.schema import DateRule, NumberRule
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
        tests = [operand(term.operands[0]).isin(*run, copy=False) for run in runs]
        among = exp.or_(*tests, copy=False)
        among = exp.Paren(this=among) if len(tests) > 1 else among
        return among if operation == "In" else exp.Not(this=among)
    if not any(isinstance(value, Term) for value in (*term.operands[1::2], term.operands[-1])):
        parts[-1] = double(parts[-1])  # PostgreSQL would count in decimals, which is slow.
    return case(*parts)


TABLE = "t"
_NUMBER = r"^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$"
# Some engines match a whole cell, and others a part.
_DIGIT, _ZONE = "^.*[1-9].*$", "^.*:[0-9.]+ ?(Z|UTC|[-+][0-9][0-9](:?[0-9][0-9])?)$"
# To the millisecond. 1970 began on Julian day 2440587.5.
_SQLITE_SECONDS = "ROUND((JULIANDAY(:cell) - 2440587.5e0) * 86400000e0) / 1000e0"


def cell(name: str) -> exp.Expr:
    """A column of the user's table. Without the table's name, SQLite takes an unknown one for a string."""
    return exp.column(exp.to_identifier(name, quoted=True), TABLE)


def _trimmed(name: str) -> exp.Expr:
    return exp.Trim(this=exp.cast(cell(name), "varchar"))


def _among(name: str, known: Iterable[str]) -> exp.Expr:
    return exp.Lower(this=_trimmed(name)).isin(*sorted(known))


def text(name: str) -> exp.Expr:
    return exp.Coalesce(this=exp.Lower(this=_trimmed(name)), expressions=[exp.convert("")])


def _plain(value: exp.Expr, dialect: str) -> exp.Expr:
    """A number, or NULL for anything else."""
    if dialect == "sqlite":  # It casts a word to 0.
        is_text = exp.Anonymous(this="TYPEOF", expressions=[value.copy()]).eq("text")
        same = double(value.copy()).eq(value)
        return case(exp.Or(this=exp.Not(this=is_text), expression=same), double(value))
    if dialect == "postgres":
        return case(exp.Trim(this=exp.cast(value, "text")).rlike(exp.convert(_NUMBER)), double(value))
    return exp.TryCast(this=value, to=exp.DataType(this=exp.DataType.Type.DOUBLE))


def written_number(name: str, dialect: str) -> exp.Expr:
    """A column's numbers, read by way of text, so that the column may be of any type."""
    return _plain(_trimmed(name), dialect)


def plain_number(name: str, rule: NumberRule, dialect: str) -> exp.Expr:
    if not rule.flag:
        return _plain(cell(name), dialect)
    yes = _among(name, (word for word, truth in words.FLAGS.items() if truth))
    no = _among(name, (word for word, truth in words.FLAGS.items() if not truth))
    return case(yes, number(1), no, number(0), written_number(name, dialect))


def seconds(name: str, rule: DateRule, missing: Iterable[str], dialect: str) -> exp.Expr:
    """Seconds since 1970 from a date, ISO 8601 text or 20240131. Any other number or word gives NULL."""
    # SQLGlot's builders copy their operands, so these two can be used many times.
    trimmed, counted = _trimmed(name), written_number(name, dialect)
    dashed = "SUBSTRING(:cell, 1, 4) || '-' || SUBSTRING(:cell, 5, 2) || '-' || SUBSTRING(:cell, 7, 2)"
    written = case(
        _among(name, {*words.MISSING, *map(words.exact, missing)}),
        exp.Null(),
        counted.is_(exp.Null()),
        trimmed.copy(),
        counted.between(19_000_101, 21_000_000),
        _filled(dashed, trimmed) if rule.unit is None else exp.Null(),
    )
    if dialect == "sqlite":
        return _filled(_SQLITE_SECONDS, written, dialect)
    zoned = double(exp.TimeToUnix(this=exp.cast(written, "timestamptz")))
    naive = double(exp.TimeToUnix(this=exp.cast(written, "timestamp")))
    return case(trimmed.rlike(exp.convert(_ZONE)), zoned, trimmed.rlike(exp.convert(_DIGIT)), naive)


def _filled(sql: str, value: exp.Expr, dialect: str | None = None) -> exp.Expr:
    """Parse SQL, with `value` in the place of each `:cell`."""
    return exp.replace_placeholders(parse_one(sql, dialect), cell=value)
