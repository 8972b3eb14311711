"""Reading the user's columns in SQL, whether they are typed or text."""

from collections.abc import Iterable
from functools import reduce

from sqlglot import exp

from metricfit._export.sql_terms import case, double, key, number
from metricfit._features.dates import DAY
from metricfit._io.cells import words
from metricfit._io.plan import DateRule, NumberRule

TABLE = "t"
_NUMBER = r"^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$"
# Some engines match a whole cell, and others a part.
_DIGIT, _ZONE = "^.*[1-9].*$", "^.*:[0-9.]+ ?(Z|UTC|[-+][0-9][0-9](:?[0-9][0-9])?)$"
_JULIAN_1970 = 2_440_587.5


def cell(name: str) -> exp.Expr:
    """With the table's name, or SQLite would take an unknown column for a string."""
    return exp.Column(this=exp.to_identifier(name, quoted=True), table=exp.to_identifier(TABLE))


def _trimmed(name: str) -> exp.Expr:
    return exp.Trim(this=exp.Cast(this=cell(name), to=exp.DataType(this=exp.DataType.Type.VARCHAR)))


def _among(name: str, known: Iterable[str]) -> exp.Expr:
    return exp.In(this=exp.Lower(this=_trimmed(name)), expressions=list(map(key, sorted(known))))


def text(name: str) -> exp.Expr:
    return exp.Coalesce(this=exp.Lower(this=_trimmed(name)), expressions=[key("")])


def _plain(value: exp.Expr, dialect: str) -> exp.Expr:
    """A number, or NULL for anything else."""
    if dialect == "sqlite":  # It casts a word to 0.
        is_text = exp.EQ(
            this=exp.Anonymous(this="TYPEOF", expressions=[value.copy()]), expression=key("text")
        )
        same = exp.EQ(this=double(value.copy()), expression=value.copy())
        return case(exp.Or(this=exp.Not(this=is_text), expression=same), double(value))
    if dialect == "postgres":
        written = exp.Trim(this=exp.cast(value.copy(), "text"))
        return case(exp.RegexpLike(this=written, expression=key(_NUMBER)), double(value))
    return exp.TryCast(this=value, to=exp.DataType(this=exp.DataType.Type.DOUBLE))


def written_number(name: str, dialect: str) -> exp.Expr:
    """By way of text, so that the column may be of any type."""
    return _plain(_trimmed(name), dialect)


def plain_number(name: str, rule: NumberRule, dialect: str) -> exp.Expr:
    if not rule.flag:
        return _plain(cell(name), dialect)
    yes, no = (
        _among(name, (word for word, own in words.FLAGS.items() if own is side)) for side in (True, False)
    )
    return case(yes, number(1), no, number(0), written_number(name, dialect))


def seconds(name: str, rule: DateRule, missing: Iterable[str], dialect: str) -> exp.Expr:
    """From a date, ISO 8601 text or 20240131. Any other number gives NULL, and so does a word."""
    year, month, day = (
        exp.Substring(this=_trimmed(name), start=key(start), length=key(length))
        for start, length in ((1, 4), (5, 2), (7, 2))
    )
    dashed = reduce(
        lambda left, right: exp.DPipe(this=left, expression=right), (year, key("-"), month, key("-"), day)
    )
    written = case(
        _among(name, {*words.MISSING, *map(words.exact, missing)}),
        exp.Null(),
        exp.Is(this=written_number(name, dialect), expression=exp.Null()),
        _trimmed(name),
        exp.Between(this=written_number(name, dialect), low=key(19_000_101), high=key(21_000_000)),
        dashed if rule.unit is None else exp.Null(),
    )
    if dialect != "sqlite":
        zoned, naive = (
            double(exp.TimeToUnix(this=exp.cast(written.copy(), kind)))
            for kind in ("timestamptz", "timestamp")
        )
        has_digit, has_zone = (
            exp.RegexpLike(this=_trimmed(name), expression=key(own)) for own in (_DIGIT, _ZONE)
        )
        return case(has_zone, zoned, has_digit, naive)
    days = exp.Sub(
        this=exp.Anonymous(this="JULIANDAY", expressions=[written]), expression=number(_JULIAN_1970)
    )
    milliseconds = exp.Round(this=exp.Mul(this=exp.Paren(this=days), expression=number(DAY * 1000)))
    return exp.Div(this=milliseconds, expression=number(1000), typed=True)
