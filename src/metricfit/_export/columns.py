"""From raw columns to what a model's parts read: `Encoding.encode`, as a graph."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from metricfit._export.graph import Finder, Graph, Tensor, joined
from metricfit._export.spellings import known_words
from metricfit._features import columns
from metricfit._features.encoding import LARGEST
from metricfit._features.rows import FIRST_CODE, MISSING_CODE, NO_NUMBER
from metricfit._features.target_encoding import STATISTICS, ValueTable
from metricfit._io import numbers, words
from metricfit._io.schema import NumberRule
from metricfit._model.predictor import Predictor
from metricfit._types import Array

_LARGEST_WHOLE, _NO_WHOLE = 2.0**53, -(2.0**54)
_ERA = 146_097  # The days of 400 years.
_MARCH_OF_YEAR_0 = 719_468  # Days before 1970.


class _Kinds(NamedTuple):
    """The kinds of cell that a model tells apart in one column, and last that of any other cell."""

    finder: Finder
    places: dict[str | int, int]  # Of each value that has statistics.
    codes: Array

    def of(self, cells: Array | list[str]) -> Array:
        return np.array([self.places[cell] for cell in cells], np.int64)

    @property
    def place(self) -> Tensor:
        return self.finder(np.arange(len(self.codes)))


class EncodedColumns:
    def __init__(self, predictor: Predictor, graph: Graph) -> None:
        self.encoding, self.graph = predictor.encoding, graph
        self._tables, schema = predictor.blend.value_tables, predictor.encoding.schema
        self.raw = {name: self._number(name) for name in self.encoding.own_numbers}
        self._seconds = [_finite(graph.seconds(name, schema.plan.dates[name])) for name in schema.dates]
        self._calendars = list(map(_calendar, self._seconds))
        self._kinds = cache(self._kinds_of)

    def _number(self, name: str) -> Tensor:
        schema = self.encoding.schema
        cells = _finite(self.graph.number(name, schema.plan.numbers.get(name, NumberRule())))
        codes = numbers.declared_codes(words.declared_words(schema.plan.missing_words(name)))
        for code in sorted({*codes, *(float(np.float32(code)) for code in codes if abs(code) < 1e38)}):
            cells = cells.apply("Equal", code).pick(np.nan, cells)
        return cells.filled(0) if schema.sparse else cells

    @cached_property
    def numbers(self) -> Tensor:
        """The encoded numbers, and then a column of zeros, so that there is one."""
        encoding, seconds, zero = self.encoding, self._seconds, self.graph.zero()
        raw = [*self.raw.values(), *(part for parts, _ in self._calendars for part in parts)]
        raw += [seconds[second] - seconds[first] for first, second in encoding.gaps]
        centre, unit = np.append(encoding.centre, 0), np.append(encoding.unit, 1)
        for at in encoding.muted.numbers:
            raw[at], centre[at] = zero, 0
        with np.errstate(over="ignore"):
            reach = np.minimum(LARGEST / unit, 1e307)
        return (joined([*raw, zero]).clip(centre - reach, centre + reach) - centre) * unit

    def by_code(self, column: int, values: Array) -> Tensor:
        """Each row's value, by its code in a coded column. A code past the last has 0."""
        categories, values = self.encoding.schema.categories, np.append(values, 0.0)
        if column in self.encoding.muted.codes:
            return self.graph.zero() + values[MISSING_CODE]
        if column < len(categories):
            kinds = self._kinds(categories[column])
            return kinds.finder(values.take(kinds.codes, mode="clip"))
        date, part = divmod(column - len(categories), len(columns.CODE_PARTS))
        known = np.arange(len(list(columns.CODE_PARTS.values())[part]))
        finder = self.graph.find(self._calendars[date][1][part], known, known)
        return finder(values.take(np.append(known + FIRST_CODE, MISSING_CODE), mode="clip"))

    def code(self, column: int) -> Tensor:
        return self.by_code(column, np.arange(len(self.encoding.levels[column])))

    def statistics(self, table: ValueTable) -> list[Tensor]:
        members = [self._kinds(self.encoding.counted[j]) for j in table.columns]
        places = [own.of(_listed(cells)) for own, cells in zip(members, table.cells)]
        # The shortest digits that stand for each float32.
        found = table.statistics.astype(str).astype(float)
        if len(members) == 1:
            finder, values = members[0].finder, np.zeros((len(members[0].codes), len(STATISTICS)))
            values[places[0]] = found
        else:
            count, values = len(members[1].codes), np.vstack([found, np.zeros(len(STATISTICS))])
            key = members[0].place * count + members[1].place
            finder = self.graph.find(key, places[0] * count + places[1], np.arange(len(found)))
        return list(map(finder, values.T))

    def _kinds_of(self, name: str) -> _Kinds:
        encoding, schema = self.encoding, self.encoding.schema
        counted = dict.fromkeys(
            cell
            for table in self._tables
            for j, cells in zip(table.columns, table.cells)
            if encoding.counted[j] == name
            for cell in _listed(cells)
        )
        if name in self.raw and name not in schema.undecided:
            cells, keys = self.raw[name], np.array(list(counted), np.int64)
            whole = cells.apply("Abs").above(_LARGEST_WHOLE).pick(np.nan, cells)
            key = whole.apply("Floor").apply("Equal", whole).pick(whole, _NO_WHOLE)
            finder = self.graph.find(
                key, np.where(keys == NO_NUMBER, int(_NO_WHOLE), keys), np.arange(len(keys))
            )
            return _Kinds(finder, dict(zip(counted, range(len(keys)))), np.zeros(len(keys) + 1, int))
        if name in schema.undecided:  # It has no words, or it would have been refused.
            return _Kinds(lambda values: self.graph.zero() + values[0], {}, np.array([MISSING_CODE]))
        spellings, values, codes = known_words(encoding, name, counted)
        return _Kinds(
            self.graph.find_word(name, spellings), {own: at for at, own in enumerate(values)}, codes
        )


def _listed(cells: Array) -> list[str]:
    return cells.tolist() if isinstance(cells, np.ndarray) else cells.to_pylist()


def _finite(cells: Tensor) -> Tensor:
    return cells.apply("Abs").below(1.797e308).pick(cells, np.nan)


def _calendar(seconds: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """`dates.date_features`, with the month and the weekday from 0. The method is Howard Hinnant's."""
    whole = seconds.apply("Sign") * seconds.apply("Abs").apply("Floor")
    days = whole // columns.DAY
    of_era = (days + _MARCH_OF_YEAR_0) % _ERA
    year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // (_ERA - 1)) // 365
    of_year = of_era - (year * 365 + year // 4 - year // 100)
    month = (of_year * 5 + 2) // 153  # From March.
    day = of_year - (month * 153 + 2) // 5 + 1
    return [seconds, day, (whole - days * columns.DAY) / 3600], [(month + 2) % 12, (days + 3) % 7]
