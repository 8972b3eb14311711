"""A graph as one SQL query: first as terms, and then laid out in steps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any

import numpy as np
from sqlglot import ErrorLevel, exp

from metricfit._errors import InputError
from metricfit._export.sql_cells import RUN, TABLE, SqlCells, literal
from metricfit._features.columns import DAY, without_missing_codes
from metricfit._features.graph import OUTPUTS, Finder, Graph, Splits, Tensor
from metricfit._io import dates
from metricfit._io.schema import DateRule, NumberRule
from metricfit._io.words import free_name
from metricfit._types import Array
from metricfit._version import __version__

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
    if operation in _COMPARISONS:
        return _COMPARISONS[operation](this=parts[0], expression=parts[1])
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


_MOST_COLUMNS = {"postgres": 1600, "sqlite": 2000}
_MOST_JOINS = 30  # In one step. SQLite allows 64.
_DEEPEST = 11  # SQLite's parser holds a hundred tokens, and a nested CASE takes six.
_MOST_REPEATED = 16  # Operations.
_ROW, _KEY = "n", "k"


class Query:
    """Terms laid out in steps. Each step names the terms that are too long to repeat, for the later ones."""

    def __init__(self, outputs: Sequence[Term | float], cells: SqlCells) -> None:
        self._cells, self._dialect = cells, cells.dialect
        self._names: dict[Term, str] = {}
        # The step that names a term, from 0. For any other term, the latest step whose names it reads.
        self._step: dict[Term, int] = {}
        self._joins: dict[Lookup, int] = {}
        self._roots = [output for output in outputs if isinstance(output, Term)]
        order = _operands_first(self._roots)
        self._name(order)
        self._steps = 1 + max([0, *self._step.values()])
        self._last = self._last_uses(order)

    def _name(self, order: list[Term]) -> None:
        """Choose the terms that get a name, and the step of each."""
        uses = Counter(self._roots + [operand for term in order for operand in term.inner])
        keys = {term.operands[0] for term in order if term.operation == "Found"}
        size, depth, joins = dict[Term, int](), dict[Term, int](), Counter[int]()
        for term in order:
            inner = term.inner
            step = max((self._step[operand] for operand in inner), default=-1)
            size[term] = 1 + sum(size[operand] for operand in inner)
            depth[term] = 1 + max((depth[operand] for operand in inner), default=0)
            if term.operation == "Found":
                if (lookup := term.detail[0]) not in self._joins:
                    while joins[step + 1] >= _MOST_JOINS:
                        step += 1
                    self._joins[lookup] = step + 1
                    joins[step + 1] += 1
                step = self._joins[lookup] - 1
            long = (uses[term] - 1) * size[term] > _MOST_REPEATED or depth[term] >= _DEEPEST
            if term.operation in ("Cell", "Found") or term in keys or (long and term.operation not in TRUTHS):
                self._names[term], size[term], depth[term], step = f"c{len(self._names)}", 0, 0, step + 1
            self._step[term] = step

    def _last_uses(self, order: list[Term]) -> dict[Term, int]:
        """The latest step that reads each term."""
        last = dict.fromkeys(self._roots, self._steps)
        for term in reversed(order):
            step = self._step[term] if term in self._names else last[term]
            for operand in term.inner:
                last[operand] = max(last.get(operand, 0), step)
        return last

    def read(self, term: Term | float) -> exp.Expr:
        if not isinstance(term, Term):
            return number(term)
        name = self._names.get(term)
        return exp.column(name) if name else spelled(term, self.read, self._dialect)

    def _defined(self, term: Term) -> exp.Expr:
        if term.operation == "Cell":
            return term.detail
        if term.operation != "Found":
            return spelled(term, self.read, self._dialect)
        lookup, values = term.detail
        value = exp.column("v" + self._names[term][1:], self._aliases[lookup])
        return exp.Coalesce(this=value, expressions=[number(values[-1])])

    def text(self, outputs: Mapping[str, Term], table: Sequence[str], id_column: str | None) -> str:
        steps, source = self.steps(table, id_column)
        return (
            f"{''.join(self.heading())}WITH\n"
            + ",\n".join(steps)
            + f"\n{self.sql(self._ending(outputs, source, id_column))}\n"
        )

    def steps(
        self, table: Sequence[str], id_column: str | None, apart: str = ""
    ) -> tuple[list[str], exp.Table]:
        """The text of each step, with `apart` between its columns if given; and the last one's name.

        The rows are numbered if there are joins, which would lose the table's order.
        """
        prefix = "step" if not table[-1].lower().startswith("step") else "part"
        self._aliases = {lookup: f"{prefix}_values_{at}" for at, lookup in enumerate(self._joins, 1)}
        named, looked_up = defaultdict(list), defaultdict(list)
        for term in self._names:
            named[self._step[term]].append(term)
            if term.operation == "Found":
                looked_up[term.detail[0]].append(term)
        ctes = [
            self._cte(name, self._values(lookup, looked_up[lookup])) for lookup, name in self._aliases.items()
        ]
        carried = {"id": self._cells.column(id_column)} if id_column else {}
        carried |= {_ROW: exp.Window(this=exp.RowNumber())} if self._joins else {}
        path = dict(zip(("table", "db", "catalog"), reversed(table)))
        source = exp.table_(**path, quoted=True, alias=TABLE)
        live: list[Term] = []
        for step in range(self._steps):
            live = [term for term in live if self._last[term] > step]
            columns = [exp.column(name) if step else value.as_(name) for name, value in carried.items()]
            columns += [exp.column(self._names[term]) for term in live]
            columns += [self._defined(term).as_(self._names[term], copy=False) for term in named[step]]
            self._check_width(len(columns))
            if apart and columns:
                columns = [exp.Var(this=apart.lstrip(",") + apart.join(map(self.sql, columns)))]
            select = exp.Select(expressions=columns or [exp.alias_("0", "c")]).from_(source, copy=False)
            select.set("joins", [self._join(lookup) for lookup, at in self._joins.items() if at == step])
            self._fence(select, step)
            ctes.append(self._cte(name := f"{prefix}_{step + 1}", select))
            source, live = exp.table_(name), live + named[step]
        return list(map(self.sql, ctes)), source

    def sql(self, part: exp.Expr) -> str:
        """The text of a part. The heading says if the dialect is untried, so SQLGlot need not log it."""
        return part.sql(self._dialect, copy=False, unsupported_level=ErrorLevel.IGNORE)

    def _ending(self, outputs: Mapping[str, Term], source: exp.Table, id_column: str | None) -> exp.Select:
        columns = [
            self.read(term).as_(name, quoted=name not in OUTPUTS, copy=False)
            for name, term in outputs.items()
        ]
        if id_column:
            columns.insert(0, exp.column("id").as_(id_name(id_column, outputs), quoted=True))
        select = exp.Select(expressions=columns).from_(source, copy=False)
        if self._joins:
            select.order_by(exp.Ordered(this=exp.column(_ROW, source.name), nulls_first=False), copy=False)
        return select

    def heading(self) -> Iterator[str]:
        yield f"-- Written by metricfit {__version__} for {self._dialect}.\n"
        if self._dialect not in RUN:
            yield "-- Not run: this dialect has never been tried. Compare the scores with those of predict.\n"
        if self._dialect == "postgres":
            yield "-- The limits drop no row. They keep the planner from a slow compilation.\n"

    def _check_width(self, columns: int) -> None:
        if columns > (most := _MOST_COLUMNS.get(self._dialect, columns)):
            raise InputError(
                f"The query would hold {columns:,} columns at once, and {self._dialect} allows {most:,}. "
                "Export for duckdb or to ONNX, or train on fewer columns."
            )

    def _fence(self, select: exp.Select, step: int) -> None:
        """Give a step an offset or a limit, so that PostgreSQL keeps it apart.

        It also compiles a query that it takes to be costly, and for a forest that takes many minutes. Each
        limit that it cannot foresee cuts its estimate to a tenth. It would then choose slow joins that start
        quickly, so the limits come after the joins, and a table of one row hides them from those.
        """
        if self._dialect != "postgres":
            return
        if step <= (last_join := max(self._joins.values(), default=-1)):
            select.offset(0, copy=False)
            return
        select.set("limit", exp.Limit(expression=exp.select(exp.cast(exp.Null(), "bigint")).subquery()))
        if self._joins and step == last_join + 1:
            select.join(exp.select("1").offset(0).subquery("one"), join_type="cross", copy=False)

    def _cte(self, name: str, select: exp.Select) -> exp.Expr:
        """A named step. Unless it is materialized, SQLite pastes its terms wherever they are read."""
        kept = {"materialized": True} if self._dialect == "sqlite" else {}
        return exp.CTE(this=select, alias=exp.TableAlias(this=exp.to_identifier(name)), **kept)

    def _join(self, lookup: Lookup) -> exp.Expr:
        same = self.read(lookup.key).eq(exp.column(_KEY, name := self._aliases[lookup]))
        return exp.Join(this=exp.table_(name), on=same, side="LEFT")

    def _values(self, lookup: Lookup, terms: list[Term]) -> exp.Select:
        """A lookup's table, without the keys that change nothing, though with one at least."""
        table = np.column_stack([term.detail[1] for term in terms])
        kept = np.flatnonzero((table[lookup.places] != table[-1]).any(axis=1)).tolist() or [0]
        rows = [
            exp.Tuple(expressions=[literal(lookup.keys[at], self._dialect), *map(number, values)])
            for at, values in zip(kept, table[lookup.places[kept]].tolist())
        ]
        names = [_KEY, *("v" + self._names[term][1:] for term in terms)]
        defaults = [f"column{at}" for at in range(1, len(names) + 1)]  # SQLite takes no other names.
        listed = None if self._dialect == "sqlite" else list(map(exp.to_identifier, defaults))
        cells = [double(exp.column(name)) for name in defaults]
        if isinstance(lookup.keys[0], str):
            cells[0] = exp.column(defaults[0])
        alias = exp.TableAlias(this=exp.to_identifier("v"), columns=listed)
        select = exp.Select(expressions=[cell.as_(name) for cell, name in zip(cells, names)])
        return select.from_(exp.Values(expressions=rows, alias=alias), copy=False)


def id_name(column: str, outputs: Iterable[str] = OUTPUTS) -> str:
    """What the query's result calls the column of IDs."""
    return free_name(column, [column] if column.lower() in map(str.lower, outputs) else [], "_id")


def _operands_first(outputs: list[Term]) -> list[Term]:
    done, waiting = dict[Term, None](), [(term, False) for term in outputs]
    while waiting:
        term, ready = waiting.pop()
        if ready:
            done[term] = None
        elif term not in done:
            waiting += [(term, True), *((operand, False) for operand in term.inner[::-1])]
    return list(done)
