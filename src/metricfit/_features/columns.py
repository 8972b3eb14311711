"""Which column of the user's table lies behind each encoded column.

Such a column is a *source*: a place in `schema.features`, or a LIBSVM index.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from itertools import combinations

import numpy as np

from metricfit._features.rows import FIRST_CODE, MISSING_CODE, SPARSE_WIDTH, ColumnMask, Rows, keep_entries
from metricfit._io.schema import HASH_WIDTH, Schema
from metricfit._types import Array

NUMBER_PARTS = ("time", "day of the month", "hour")
CODE_PARTS = {
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
}
DAY = 86_400
_EPOCH = date(1970, 1, 1).toordinal()
_ALL_PAIRS = 6  # Of more dates than this, each is measured only from one.


def gap_pairs(count: int, anchor: int) -> list[list[int]]:
    """The pairs, among so many dates, whose difference is a feature."""
    pairs = combinations(range(count), 2)
    return (
        [list(pair) for pair in pairs]
        if count <= _ALL_PAIRS
        else [[anchor, j] for j in range(count) if j != anchor]
    )


def parts_of(seconds: float) -> tuple[list[float], list[int]]:
    """`date_features`, of one time in the years 1 to 9999."""
    if seconds != seconds:
        return [seconds] * len(NUMBER_PARTS), [MISSING_CODE] * len(CODE_PARTS)
    days, clock = divmod(int(seconds), DAY)
    day = date.fromordinal(days + _EPOCH)
    return [seconds, day.day, clock / 3600], [day.month - 1 + FIRST_CODE, day.weekday() + FIRST_CODE]


def date_features(seconds: Array) -> tuple[Array, Array]:
    """Numbers and codes for (n, k) seconds since 1970, with each date's parts side by side."""
    known = ~np.isnan(seconds)
    whole = np.where(known, seconds, 0).clip(-1e15, 1e15).astype(np.int64)
    days = (whole // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    numbers = np.stack([seconds, (days - months).astype(float) + 1, whole % DAY / 3600], axis=2)
    # 1 January 1970 was a Thursday.
    codes = np.stack([months.astype(np.int64) % 12, (days.astype(np.int64) + 3) % 7], axis=2) + FIRST_CODE
    numbers[~known], codes[~known] = np.nan, MISSING_CODE
    rows, count = seconds.shape
    return numbers.reshape(rows, count * len(NUMBER_PARTS)), codes.reshape(rows, count * len(CODE_PARTS))


@dataclass
class ColumnMap:
    """The encoded numbers are the table's own, the dates' parts, then the gaps between dates.

    The codes are the categories, then the dates' parts.
    """

    schema: Schema
    dense_from: int  # Sparse columns from here
    dense_to: int  # up to, and without, here are kept as numbers.
    gaps: list[list[int]]  # Pairs of dates. The second less the first is a number.
    counted: tuple[str, ...]  # The columns that may name things, and so have `Rows.values`.

    @property
    def own_numbers(self) -> list[str]:
        """The names of the numbers that no date gave. Those of LIBSVM rows are their indices."""
        schema = self.schema
        return list(map(str, range(self.dense_from, self.dense_to)) if schema.sparse else schema.numbers)

    def counts_text(self, column: int) -> bool:
        """Whether one of `counted` holds text, and not numbers."""
        return self.counted[column] not in self.schema.numbers

    @property
    def number_sources(self) -> Array:
        return self._number_sources(1)

    @property
    def other_sources(self) -> Array:
        """The same, but for a gap between two dates, which comes from the first of them too."""
        return self._number_sources(0)

    @property
    def number_players(self) -> Array:
        """The `number_sources`, but each gap between dates has a number of its own, after the features'."""
        own = self.number_sources
        own[len(own) - len(self.gaps) :] = len(self.schema.features) + np.arange(len(self.gaps))
        return own

    def _number_sources(self, end: int) -> Array:
        if self.schema.sparse:
            return np.arange(self.dense_from, self.dense_to)
        gaps = self.schema.places["dates"][[pair[end] for pair in self.gaps]]
        return np.concatenate([self._sources("numbers", len(NUMBER_PARTS)), gaps])

    @property
    def code_sources(self) -> Array:
        return self._sources("categories", len(CODE_PARTS))

    @property
    def value_sources(self) -> Array:
        return np.array([self.schema.features.index(name) for name in self.counted], np.int64)

    def sparse_sources(self, indices: Array) -> Array:
        if not self.schema.texts:
            return indices
        return self.schema.places["texts"].take(indices // HASH_WIDTH, mode="clip")

    def _sources(self, kind: str, parts_per_date: int) -> Array:
        return np.concatenate([self.schema.places[kind], self.schema.places["dates"].repeat(parts_per_date)])

    def source_name(self, source: int) -> str:
        return str(source) if self.schema.sparse else self.schema.features[source]

    def number_names(self, columns: Array) -> list[str]:
        return [self.source_name(source) for source in self.number_sources[columns]]

    def date_part(self, date: str, part: str) -> int:
        """The number or code column that holds one part of a date."""
        coded = part in CODE_PARTS
        parts, before = (
            (list(CODE_PARTS), self.schema.categories) if coded else (NUMBER_PARTS, self.schema.numbers)
        )
        return len(before) + self.schema.dates.index(date) * len(parts) + parts.index(part)

    def shuffled(self, rows: Rows, source: int, order: Array) -> Rows:
        """The rows, with the cells of one source in another order. Sparse ones are emptied."""
        changed = rows.copy()
        blocks = changed.numbers, changed.codes, changed.values
        numbers = np.where(self.other_sources == source, source, self.number_sources)
        for block, sources in zip(blocks, (numbers, self.code_sources, self.value_sources)):
            if block is not None and len(own := np.flatnonzero(sources == source)):
                block[:, own] = block[:, own][order]
        if (sparse := rows.sparse) is not None:
            kept = self.sparse_sources(sparse.indices) != source
            changed.sparse = keep_entries(sparse, kept, sparse.indices, SPARSE_WIDTH)
        return changed

    def muting(self, names: Collection[str]) -> ColumnMask:
        """What hides these columns of text from every model, but for their `Rows.values`."""
        codes, texts = (
            tuple(at for at, name in enumerate(own) if name in names)
            for own in (self.schema.categories, self.schema.texts)
        )
        return ColumnMask((), codes, texts)
