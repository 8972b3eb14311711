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
        if rule.decimal == "," and self.dialect in RUN:  # As text, 1.234 is over a thousand.
            kind = "PG_TYPEOF" if self.dialect == "postgres" else "TYPEOF"
            is_text = f"LOWER(CAST({kind}({self._cell(name)}) AS TEXT)) IN ({_TEXT_TYPES})"
            branches[f"{is_text} AND {text} LIKE '%.___'"] = stop
        branches |= self._plain(name)
        flags = words.FLAGS if rule.flag else {"true": True, "false": False}
        for truth in (True, False):
            branches[self._among(text, (word for word in flags if flags[word] is truth))] = f"{truth:d}"
        if not any(self.encoding.categories.get(name, ())):  # Or else the column holds words too.
            doubted = self._has(text, "[0-9]")
            if is_plain(rule):  # With letters, it is a stray word.
                doubted += f" AND NOT {self._has(text, '[A-Za-z]')}"
            branches[f"{doubted} AND NOT {self._is_missing(name, text)}"] = stop
        return self._parsed(_case(branches))

    def count(self, name: str) -> exp.Expr:
        """The cells of a column of dates that are numbers."""
        return self._parsed(_case(self._plain(name, dated=True)))

    def seconds(self, name: str, rule: DateRule) -> exp.Expr:
        """Seconds since 1970 from a typed date, ISO 8601 text or 20240131. Any other number gives NULL."""
        text, branches = self._text(name), {}
        branches[self._is_missing(name, text)] = "NULL"
        if rule.unit is None:
            dashed = f"SUBSTR({text}, 1, 4) || '-' || SUBSTR({text}, 5, 2) || '-' || SUBSTR({text}, 7, 2)"
            digits = f"{_case(self._plain(name, dated=True))} BETWEEN 19000101 AND 21000000"
            branches[digits] = self._epoch(dashed, "TIMESTAMP")
        branches |= dict.fromkeys(self._plain(name, dated=True), "NULL")
        if (
            self.dialect == "sqlite"
        ):  # It would read 30 February as a day in March, and needs a zone's minutes.
            day = f"SUBSTR({text}, 1, 10)"
            whole = f"{text} || CASE WHEN {text} GLOB '*:*[-+][0-9][0-9]' THEN ':00' ELSE '' END"
            is_date = f"DATE({day}, '+0 days') = {day} AND JULIANDAY({whole}) IS NOT NULL"
            branches[is_date] = self._epoch(whole, "")
        else:
            branches[f"{text} ~ '{_NAIVE}'"] = self._epoch(text, "TIMESTAMP")
            branches[f"{text} ~ '{_ZONED}'"] = self._epoch(text, "TIMESTAMPTZ")
        branches[self._has(text, "[1-9]")] = self._stop(name, text, "a date such as 2024-01-31")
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

    def _has(self, text: str, characters: str) -> str:
        if self.dialect == "sqlite":
            return f"{text} GLOB '*{characters}*'"
        return f"{text} ~ '^.*{characters}.*$'"

    def _plain(self, name: str, *, dated: bool = False) -> dict[str, str]:
        """The branches that read a number which is typed, or written plainly."""
        cell, text = self._cell(name), self._text(name, as_number=True)
        if self.dialect == "sqlite":  # It casts a word to 0. Compared with a number, text is read as one.
            return {f"CAST({cell} AS REAL) = {cell}": f"CAST({cell} AS REAL)"}
        if self.dialect == "duckdb" and not dated:
            return {f"TRY_CAST({cell} AS DOUBLE) IS NOT NULL": f"TRY_CAST({cell} AS DOUBLE)"}
        branches = {f"{text} ~ '^{PLAIN_NUMBER}$'": f"CAST({text} AS FLOAT8)"}
        if self.dialect == "postgres" and not dated:
            money = f"CAST(CAST(CAST({text} AS MONEY) AS NUMERIC) AS FLOAT8)"
            return {f"PG_TYPEOF({cell}) = CAST('money' AS REGTYPE)": money} | branches
        return branches

    def _epoch(self, text: str, kind: str) -> str:
        if self.dialect == "sqlite":  # To the millisecond. 1970 began on Julian day 2440587.5.
            return f"ROUND((JULIANDAY({text}) - 2440587.5e0) * 86400000e0) / 1000e0"
        if self.dialect == "postgres":
            return f"CAST(EXTRACT(EPOCH FROM CAST({text} AS {kind})) AS FLOAT8)"
        return f"EPOCH(CAST({text} AS {kind}))"

    def _stop(self, name: str, text: str, needed: str) -> str:
        """An expression that fails, with an error that quotes the column and the cell."""
        message = _string(f"The model needs {needed} in column {name}. Convert cells such as ", self.dialect)
        if self.dialect == "sqlite":
            return f"JSON_EXTRACT('0', {message} || {text})"
        return f"CAST({message} || {text} AS FLOAT8)"
