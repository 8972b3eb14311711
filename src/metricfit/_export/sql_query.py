"""Laying terms out as the steps of one query."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from sqlglot import ErrorLevel, exp

from metricfit._errors import InputError
from metricfit._export.sql_cells import RUN, TABLE, SqlCells, literal
from metricfit._export.sql_terms import COMPARISONS, Lookup, Term, double, number, spelled
from metricfit._features.graph import OUTPUTS
from metricfit._io.words import free_name
from metricfit._version import __version__

TRUTHS = frozenset({*COMPARISONS, "IsNaN", "In", "NotIn"})  # Not every engine lets a column hold one.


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
