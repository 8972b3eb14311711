"""A scorecard or a list of rules as a short query, which a person can hold against the printed card."""

from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from metricfit._errors import visible
from metricfit._export.sql_cells import SqlCells, literal
from metricfit._export.sql_graph import SqlGraph
from metricfit._export.sql_query import Query, id_name
from metricfit._export.sql_terms import Term
from metricfit._features.graph_encoder import GraphEncoder
from metricfit._io.words import free_name
from metricfit._learners.cards.conditions import Condition
from metricfit._learners.cards.scorer import Card, Item
from metricfit._model.predictor import Predictor


class _ListingGraph(SqlGraph):
    most_listed = np.inf  # A card names few values of a column, and so needs no join.


class CardQuery:
    """Steps that read the cells as any export does, then the card, then the risk at each score."""

    def __init__(self, predictor: Predictor, card: Card, cells: SqlCells, table: Sequence[str]) -> None:
        self._predictor, self._card, self._cells, self._table = predictor, card, cells, table
        self._inputs = GraphEncoder(predictor.encoding, _ListingGraph(cells, table), {})
        self._names: dict[Term, str] = {}  # Of the values that the card's tests read.

    def text(self) -> str:
        score, id_column = self._score(), self._predictor.encoding.schema.roles.id
        query, carried = Query(list(self._names), self._cells), ["id"] if id_column else []
        steps, source = query.steps(self._table, id_column, apart=",\n  ")
        named = [query.sql(query.read(term).as_(name, quoted=True)) for term, name in self._names.items()]
        cells, card = (free_name(name, [self._table[-1].lower()], "_step") for name in ("cells", "card"))
        double = query.sql(exp.DataType.build("double"))
        outputs = [
            *([f"id AS {self._quoted(id_name(id_column))}"] if id_column else []),
            f"CAST(score AS {double}) AS score",
            f"CAST(CASE score{self._probabilities()}\n  END AS {double}) AS probability",
            f"CASE WHEN score >= {int(self._predictor.threshold // 1) + 1} THEN 1 ELSE 0 END AS flagged",
        ]
        steps += [
            f"{cells} AS ({_select([*carried, *named] or ['0 AS c'], source.name)})",
            f"\n-- The {self._card.describe()}.\n{card} AS ({_select([*carried, score], cells)})",
        ]
        reading = "-- Read each cell as the model does. One that SQL cannot read so stops the query.\n"
        return (
            f"{''.join(query.heading())}WITH\n{reading}" + ",\n".join(steps) + f"\n{_select(outputs, card)}\n"
        )

    def _score(self) -> str:
        tests = [(self._item(item), item.points, self._remark(item)) for item in self._card.items]
        if self._card.kind == "rules" and tests:
            lines = "".join(f"    WHEN {test} THEN {points}{remark}\n" for test, points, remark in tests)
            return f"CASE\n{lines}    ELSE 0\n  END AS score"
        lines = "".join(
            f"  + CASE WHEN {test} THEN {points} ELSE 0 END{remark}\n" for test, points, remark in tests
        )
        return f"0\n{lines}  AS score"

    def _item(self, item: Item) -> str:
        return " AND ".join(map(self._test, item.conditions))

    def _remark(self, item: Item) -> str:
        """The item in words, if it asks about a date, which the query has as numbers."""
        encoding = self._predictor.encoding
        dated = any(condition.slot_in(encoding).part for condition in item.conditions)
        return f"  -- {visible(item.words(encoding))}" if dated else ""

    def _test(self, condition: Condition) -> str:
        slot = condition.slot_in(self._predictor.encoding)
        title = slot.part.replace(" ", "_") or slot.column
        if condition.test == "code":
            term = condition.to_graph(self._inputs).held[0]
            if (
                slot.part or term.operands[0].operation != "In"
            ):  # That is, unless it is a plain list of words.
                return f"{self._named(term, f'{title}_matches')} = 1"
            listed, value = term.operands[:2]
            words = ", ".join(
                literal(word, self._cells.dialect).sql(self._cells.dialect) for word in listed.detail
            )
            return f"{self._named(listed.operands[0], title)} {'IN' if value else 'NOT IN'} ({words})"
        cells = self._named(self._inputs.raw_numbers[condition.slot].held[0], title)
        if condition.test == "missing":
            return f"{cells} IS {'NOT ' if condition.negated else ''}NULL"
        values = ", ".join(repr(value).removesuffix(".0") for value in condition.values)
        if condition.test == "=":
            test = f"{'NOT ' if condition.negated else ''}IN ({values})"
        else:
            test = f"{'>=' if (condition.test == '>=') != condition.negated else '<'} {values}"
        return f"({cells} {test} OR {cells} IS NULL)" if condition.negated else f"{cells} {test}"

    def _named(self, term: Term, name: str) -> str:
        """The term's name in the query. Some engines ignore case, and PostgreSQL cuts a name at 63 bytes."""
        if term not in self._names:
            taken = ["id", "score", *map(str.lower, self._names.values())]
            is_free = name.lower() not in taken and len(name.encode()) < 64
            self._names[term] = (
                name if is_free else free_name(f"{name[:12].lower()}_{len(taken) - 1}", taken, "_")
            )
        return self._quoted(self._names[term])

    def _quoted(self, name: str) -> str:
        return exp.to_identifier(name, quoted=True).sql(self._cells.dialect)

    def _probabilities(self) -> str:
        """The branches of a CASE, four to a line."""
        risks = self._predictor.calibration(np.arange(self._card.most_points + 1)).tolist()
        branches = [f"WHEN {total} THEN {risk:.7g}" for total, risk in enumerate(risks)]
        return "".join("\n    " + " ".join(branches[at : at + 4]) for at in range(0, len(branches), 4))


def _select(columns: list[str], source: str) -> str:
    return "SELECT\n  " + ",\n  ".join(columns) + f"\nFROM {source}"
