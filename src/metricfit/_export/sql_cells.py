"""How a query reads the cells of the user's table, whatever their type, collation or style of dates.

A cell gets the value that the model would give it. Where SQL cannot work that out, the query stops.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase

from sqlglot import exp, parse_one

from metricfit._export.engines import is_plain, quoted
from metricfit._features.encoding import Encoding
from metricfit._features.graph import PLAIN_NUMBER
from metricfit._io import words
from metricfit._io.schema import DateRule, NumberRule, Schema

RUN = ("duckdb", "postgres", "sqlite")  # The dialects that are tested.
TABLE = "t"

# Some engines match a whole cell and others a part, so every pattern has both anchors.
_DAY, _CLOCK = "[0-9]{4}-(0[1-9]|1[0-2])-[0-9]{2}", "[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?"
_NAIVE, _ZONED = f"^{_DAY}({_CLOCK})?$", f"^{_DAY}{_CLOCK} ?(Z|UTC|[-+][0-9]{{2}}(:?[0-9]{{2}}){{0,2}})$"
_FIELD = re.compile("%[YmdHMS]")
_ISO = "%Y || '-' || %m || '-' || %d || ' ' || %H || ':' || %M || ':' || %S"
_TEXT_TYPES = "'text', 'varchar', 'character', 'character varying'"
# An editor, a client or a setting of the server may change these inside quotes.
_FRAGILE = re.compile(r"([\x00-\x1f\\])")


def literal(key: str | int, dialect: str) -> exp.Expr:
    if isinstance(key, str) and dialect in RUN:
        return exp.Var(this=_string(key, dialect))
    return exp.convert(key)


def _string(text: str, dialect: str) -> str:
    function = "CHAR" if dialect == "sqlite" else "CHR"
    return " || ".join(
        f"{function}({ord(part)})" if at % 2 else "'" + part.replace("'", "''") + "'"
        for at, part in enumerate(_FRAGILE.split(text))
    )


def _case(branches: Mapping[str, str]) -> str:
    return f"CASE {' '.join(f'WHEN {test} THEN {value}' for test, value in branches.items())} END"


def _formats(rule: DateRule) -> list[str]:
    """The column's formats whose fields all have a fixed width."""
    formats = [rule.format] if rule.format else [] if rule.unit else ["%Y%m%d"]
    if rule.order in ("dmy", "mdy"):
        formats += [sign.join((f"%{rule.order[0]}", f"%{rule.order[1]}", "%Y")) for sign in "/.-"]
    return [format for format in formats if "%Y" in format and not _FIELD.sub("", format).strip("/.-: T_")]


def _in_format(text: str, format: str) -> tuple[str, str]:
    """A pattern for the cells that are written in one of the `_formats`, and such a cell in ISO 8601."""
    pattern, start, fields = "", 1, {"%m": "'01'", "%d": "'01'", "%H": "'00'", "%M": "'00'", "%S": "'00'"}
    for part in re.findall("%.|.", format):
        width = 4 if part == "%Y" else len(part)
        pattern += "[0-9]" * width if width > 1 else f"[{part}]"
        fields[part] = f"SUBSTR({text}, {start}, {width})"
        start += width
    return pattern, _FIELD.sub(lambda field: fields[field[0]], _ISO)


@dataclass(frozen=True)
class SqlCells:
    """Writes the expression that reads each column. An untested dialect is translated from DuckDB's."""

    encoding: Encoding
    dialect: str
    renamed: Mapping[str, str]  # The columns that have another name in the table.

    @property
    def schema(self) -> Schema:
        return self.encoding.schema

    def column(self, name: str) -> exp.Expr:
        return self._parsed(self._cell(name))

    def word(self, name: str, places: dict[str, int]) -> tuple[exp.Expr, dict[str, int]]:
        """A column as text, and the `places` of its spellings as that text has them."""
        text, keys = self._text(name), {cell.strip(" "): at for cell, at in places.items()}
        if self.dialect == "postgres":  # Its text cannot hold this character.
            keys = {cell: at for cell, at in keys.items() if "\0" not in cell}
        if name not in self.schema.plan.ids:
            lower = words.lower_ascii if self.dialect in RUN else str.lower
            text, keys = self._lowered(text), {lower(cell): at for cell, at in keys.items()}
        return self._parsed(f"COALESCE({text}, '')"), keys

    def number(self, name: str, rule: NumberRule) -> exp.Expr:
        """A typed number, plain text, or a word for yes or no. Any other word is missing."""
        text, branches = self._text(name, as_number=True), {}
        stop = self._stop(name, text, "a plain number")
        if rule.decimal == ",":  # As text, 1.234 is over a thousand.
            branches[f"{self._is_text(name)} AND {text} LIKE '%.___'"] = stop
        branches |= self._plain(name)
        flags = words.FLAGS if rule.flag else {"true": True, "false": False}
        for truth in (True, False):
            branches[self._among(text, (word for word in flags if flags[word] is truth))] = f"{truth:d}"
        if not any(self.encoding.categories.get(name, ())):  # Or else the column holds words too.
            doubted = self._matches(text, "*[0-9]*")
            if is_plain(rule):  # With letters, it is a stray word.
                doubted += f" AND NOT {self._matches(text, '*[A-Za-z]*')}"
            branches[f"{doubted} AND NOT {self._is_missing(name, text)}"] = stop
        return self._parsed(_case(branches))

    def count(self, name: str) -> exp.Expr:
        """The cells of a column of dates that are numbers."""
        return self._parsed(_case(self._plain(name, dated=True)))

    def seconds(self, name: str, rule: DateRule) -> exp.Expr:
        """Seconds since 1970 from a typed date, ISO 8601 text, or a format of fixed width that training had.

        Without a format, any other number gives NULL here, and is left to `count`.
        """
        text = self._text(name)
        stop = self._stop(name, text, "a date such as 2024-01-31")
        branches = {self._is_missing(name, text): "NULL"}
        for format in _formats(rule):
            pattern, iso = _in_format(text, format)
            tests = [self._matches(text, pattern)]
            if not _FIELD.sub("", format):  # A column of doubles adds a decimal.
                tests.append(self._matches(text, pattern + "[.]0"))
            test = " OR ".join(tests)
            if format == "%Y%m%d":  # Like `dates.from_numbers`.
                test = f"({test}) AND {text} BETWEEN '19000101' AND '21000000'"
            elif format.startswith("%Y-"):  # A typed date would look like it.
                test = f"{self._is_text(name)} AND ({test})"
            branches[test] = self._epoch(iso, "TIMESTAMP", stop)
        if not rule.format:
            branches |= dict.fromkeys(self._plain(name, dated=True), "NULL")
        if self.dialect == "sqlite":  # It needs the minutes of a zone.
            whole = f"{text} || CASE WHEN {text} GLOB '*:*[-+][0-9][0-9]' THEN ':00' ELSE '' END"
            branches[self._matches(text, "*[1-9]*")] = self._epoch(whole, "", stop)
        else:
            branches[f"{text} ~ '{_NAIVE}'"] = self._epoch(text, "TIMESTAMP", stop)
            branches[f"{text} ~ '{_ZONED}'"] = self._epoch(text, "TIMESTAMPTZ", stop)
            branches[self._matches(text, "*[1-9]*")] = stop
        return self._parsed(_case(branches))

    def _parsed(self, sql: str) -> exp.Expr:
        return exp.Var(this=sql) if self.dialect in RUN else parse_one(sql, "duckdb")

    def _cell(self, name: str) -> str:
        """Without the table's name, SQLite takes an unknown column for a string."""
        return f"{TABLE}.{quoted(self.renamed.get(name, name))}"

    def _text(self, name: str, *, as_number: bool = False) -> str:
        """A cell as text without spaces around it, which compares byte for byte."""
        cell = self._cell(name)
        if self.dialect == "postgres":
            # A cast would write dates by the session's DateStyle, and add a mask to an inet address.
            text = f"CAST({cell} AS TEXT)" if as_number else f"TO_JSONB({cell}) #>> '{{}}'"
            return f'(TRIM({text}) COLLATE "C")'
        if self.dialect == "duckdb":
            return f"(TRIM(CAST({cell} AS TEXT), ' ') COLLATE \"C\")"
        return f"TRIM(CAST({cell} AS TEXT))"

    def _lowered(self, text: str) -> str:
        if self.dialect == "duckdb":  # Its LOWER changes other letters too, and not as Python's does.
            return f"TRANSLATE({text}, '{ascii_uppercase}', '{ascii_lowercase}')"
        return f"LOWER({text})"

    def _among(self, text: str, cells: Iterable[str]) -> str:
        return f"LOWER({text}) IN ({', '.join(_string(cell, self.dialect) for cell in sorted(cells))})"

    def _is_missing(self, name: str, text: str) -> str:
        """Whether a cell is a word for missing that has digits. Any other word is missing anyway."""
        declared = self.schema.plan.missing_words(name)
        cells = {*words.MISSING, *map(words.exact, declared)}
        return self._among(text, (cell for cell in cells if re.search("[0-9]", cell)))

    def _is_text(self, name: str) -> str:
        function = "PG_TYPEOF" if self.dialect == "postgres" else "TYPEOF"
        return f"LOWER(CAST({function}({self._cell(name)}) AS TEXT)) IN ({_TEXT_TYPES})"

    def _matches(self, text: str, glob: str) -> str:
        """Whether a cell matches a pattern of letters, digits, sets in brackets, and stars."""
        if self.dialect == "sqlite":
            return f"{text} GLOB '{glob}'"
        return f"{text} ~ '^{glob.replace('*', '.*')}$'"

    def _plain(self, name: str, *, dated: bool = False) -> dict[str, str]:
        """The branches that read a number which is typed, or written plainly."""
        cell, text = self._cell(name), self._text(name, as_number=True)
        if self.dialect == "sqlite":  # It casts a word to 0. Compared with a number, text is read as one.
            return {f"CAST({cell} AS NUMERIC) = {cell}": f"CAST({cell} AS REAL)"}
        if self.dialect == "duckdb" and not dated:
            return {f"TRY_CAST({cell} AS DOUBLE) IS NOT NULL": f"TRY_CAST({cell} AS DOUBLE)"}
        branches = {f"{text} ~ '^{PLAIN_NUMBER}$'": f"CAST({text} AS FLOAT8)"}
        if self.dialect == "postgres" and not dated:
            money = f"CAST(CAST(CAST({text} AS MONEY) AS NUMERIC) AS FLOAT8)"
            return {f"PG_TYPEOF({cell}) = CAST('money' AS REGTYPE)": money} | branches
        return branches

    def _epoch(self, text: str, kind: str, stop: str) -> str:
        """The seconds of text in ISO 8601. Of the engines, only SQLite would let 30 February pass."""
        if self.dialect == "sqlite":  # To the millisecond. 1970 began on Julian day 2440587.5.
            day, days = f"SUBSTR({text}, 1, 10)", f"JULIANDAY({text}) - 2440587.5e0"
            valid = _case({f"DATE({day}, '+0 days') = {day}": f"ROUND(({days}) * 86400000e0) / 1000e0"})
            return f"COALESCE({valid}, {stop})"
        if self.dialect == "postgres":
            return f"CAST(EXTRACT(EPOCH FROM CAST({text} AS {kind})) AS FLOAT8)"
        return f"EPOCH(CAST({text} AS {kind}))"

    def _stop(self, name: str, text: str, needed: str) -> str:
        """An expression that fails, with an error that quotes the column and the cell."""
        message = _string(f"The model needs {needed} in column {name}. Convert cells such as ", self.dialect)
        if self.dialect == "sqlite":
            return f"JSON_EXTRACT('0', {message} || {text})"
        return f"CAST({message} || {text} AS FLOAT8)"
