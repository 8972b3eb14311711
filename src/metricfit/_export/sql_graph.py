"""A graph as terms of SQL."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from metricfit._export.sql_cells import SqlCells
from metricfit._export.sql_query import Query
from metricfit._export.sql_terms import Lookup, Term
from metricfit._features.columns import without_missing_codes
from metricfit._features.date_columns import DAY
from metricfit._features.graph import Finder, Graph, Splits, Tensor
from metricfit._io import dates
from metricfit._io.schema import DateRule, NumberRule
from metricfit._types import Array

_MOST_ADDED = 16  # In one sum. Each term adds a level, which engines limit and DuckDB is slow to plan.
_LEAF_DIGITS = 10
_FAR = 1e300
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


class SqlGraph(Graph):
    """Writes a query. A tensor holds a term, or a number, for each of its columns."""

    most_listed: float = 64  # With more keys, a join is quicker than a CASE.

    def __init__(self, cells: SqlCells, table: Sequence[str]) -> None:
        self._cells, self._schema, self._table = cells, cells.schema, table

    def _one(self, term: Term | float) -> Tensor:
        return Tensor(self, [term], 1)

    def zero(self) -> Tensor:
        return self._one(0.0)

    def number(self, name: str, rule: NumberRule) -> Tensor:
        return self._one(Term("Cell", detail=self._cells.number(name, rule)))

    def seconds(self, name: str, rule: DateRule) -> Tensor:
        """A column of dates. Numbers in it are read as `_io.dates` reads them."""
        written = self._one(Term("Cell", detail=self._cells.seconds(name, rule)))
        counted = self._one(Term("Cell", detail=self._cells.count(name)))
        counted = without_missing_codes(counted, self._schema, name)

        def of_days(days: Tensor) -> Tensor:
            return ((days - dates.SERIAL_EPOCH) * DAY + 0.5).apply("Floor")

        ways = [written, of_days(counted.between(*dates.SERIALS))]
        ways += [(counted / each).between(dates.EARLY, dates.LATE) for each in dates.PER_SECOND.values()]
        if rule.unit:
            told = of_days(counted) if rule.unit == "days" else counted / dates.PER_SECOND[rule.unit]
            ways.insert(1, told.between(dates.EARLIEST, dates.LATE))
        return self._one(Term("Coalesce", [way.held[0] for way in ways]))

    def find_word(self, name: str, places: dict[str, int]) -> Finder:
        text, keys = self._cells.word(name, places)
        return self._finder(Lookup(Term("Cell", detail=text), list(keys), np.array(list(keys.values()))))

    def find(self, block: Tensor, keys: Array, places: Array) -> Finder:
        return self._finder(Lookup(block.held[0], keys.tolist(), places))

    def _finder(self, lookup: Lookup) -> Finder:
        def find(values: Array) -> Tensor:
            values = values.astype(float)
            if (known := values.tobytes()) not in lookup.found:
                short = len(lookup.keys) <= self.most_listed
                joined = Term("Found", [lookup.key], (lookup, values))
                lookup.found[known] = _listed(lookup, values) if short else joined
            return self._one(lookup.found[known])

        return find

    def apply(self, operation: str, operands: list[Tensor | Array], width: int) -> list[Term | float]:
        lists = [x.held if isinstance(x, Tensor) else x.reshape(-1).tolist() for x in operands]
        return [_applied(operation, terms) for terms in zip(*(x * (width // len(x)) for x in lists))]

    def take(self, block: Tensor, columns: Array) -> list[Term | float]:
        return [block.held[at] for at in columns]

    def join(self, blocks: Sequence[Tensor]) -> list[Term | float]:
        return [term for block in blocks for term in block.held]

    def product(self, block: Tensor, matrix: Array) -> list[Term | float]:
        return [
            _sum([_applied("Mul", (term, weight)) for term, weight in zip(block.held, weights) if weight])
            for weights in matrix.T.tolist()
        ]

    def forest(self, block: Tensor, splits: Splits) -> Tensor:
        """The sum of the trees. Each is a list of tests down its larger side, to nest eight deep at most."""

        @cache
        def leaves(link: int) -> int:
            return 1 if link < 0 else leaves(splits.stay[link]) + leaves(splits.move[link])

        @cache
        def filled(cells: Term, value: float) -> Term:
            return Term("Coalesce", [cells, value])

        def test(link: int, moves: bool) -> Term:
            cells = block.held[splits.column[link]]
            if codes := splits.codes[link]:
                return Term("NotIn" if moves else "In", [cells], codes)
            if splits.missing_moves[link] == moves:
                cells = filled(cells, _FAR if moves else -_FAR)
            return Term("Greater" if moves else "AtMost", [cells, splits.threshold[link]])

        def tree(link: int) -> Term | float:
            parts: list[Term | float] = []
            while link >= 0:
                moves = leaves(splits.move[link]) < leaves(splits.stay[link])
                smaller, larger = (splits.stay[link], splits.move[link])[:: -1 if moves else 1]
                parts += [test(link, moves), tree(smaller)]
                link = larger
            leaf = float(f"{splits.values[-1 - link]:.{_LEAF_DIGITS}g}")
            return Term("Case", [*parts, leaf]) if parts else leaf

        return self._one(_sum(list(map(tree, splits.roots))))

    def finish(
        self, numbers: Mapping[str, Tensor], decisions: Mapping[str, Tensor], classes: Sequence[Any] = ()
    ) -> bytes:
        terms = {name: Term("Double", block.held) for name, block in numbers.items()}
        for name, block in decisions.items():
            terms[name] = Term("Class", block.held, classes) if classes else Term("Flag", block.held)
        query = Query([term.operands[0] for term in terms.values()], self._cells)
        return query.text(terms, self._table, self._schema.roles.id).encode()


def _applied(operation: str, operands: Sequence[Any]) -> Term | float:
    if operation in _NEUTRAL and operands[1] == _NEUTRAL[operation]:
        return operands[0]
    if operation == "Add" and operands[0] == 0:
        return operands[1]
    if operation != "Where":
        return Term(operation, operands)
    test, yes, no = operands
    if test.operation == "IsNaN" and test.operands[0] is no:
        return Term("Coalesce", [no, yes])
    if isinstance(no, Term) and no.operation == "Case":
        return Term("Case", [test, yes, *no.operands])
    return Term("Case", operands)


def _sum(terms: list[Term | float]) -> Term | float:
    while len(terms) > _MOST_ADDED:
        terms = [_sum(terms[at : at + _MOST_ADDED]) for at in range(0, len(terms), _MOST_ADDED)]
    return Term("Add", terms) if len(terms) > 1 else terms[0] if terms else 0.0


def _listed(lookup: Lookup, values: Array) -> Term:
    parts: list[Term | float] = []
    by_key = values[lookup.places]
    for value in np.unique(by_key[by_key != values[-1]]).tolist():
        keys = [lookup.keys[at] for at in np.flatnonzero(by_key == value)]
        parts += [Term("In", [lookup.key], keys), value]
    return Term("Case", [*parts, float(values[-1])]) if parts else Term("Add", [0.0, float(values[-1])])
