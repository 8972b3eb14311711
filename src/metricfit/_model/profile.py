"""What the training rows looked like: how many fell in each band of each column."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from metricfit._features.encoding import LARGEST, Encoding
from metricfit._features.rows import FIRST_CODE, OTHER_CODE, UNSEEN, Rows, sparse_block
from metricfit._features.target_encoding import ValueTable
from metricfit._io.schema import HASH_WIDTH
from metricfit._saved import Saved, saved_array
from metricfit._types import Array, State

_LEVELS = np.array([0.001, 0.01, 0.05, *np.arange(1, 10) / 10, 0.95, 0.99, 0.999])
# A number's bands: missing, far below training, between its quantiles, and far above. A code is its own band.
EDGES, BANDS = 2 * len(_LEVELS) + 2, 64
FAR_BELOW, FAR_ABOVE = 1, EDGES + 1
_FAR, _FAR_YEARS = 3.0, 100.0
_COMMON = 0.005  # A quantile that this share of the rows equal, and two at least, gets a band of its own.
SCORE_LEVELS = (np.arange(100) + 0.5) / 100
# A column with such a word in its name, and only such values, is a part of the calendar.
_CALENDAR = {
    "year": (1900, 2200),
    "quarter": (1, 4),
    "month": (0, 12),
    "week": (0, 53),
    "day": (0, 366),
    "weekday": (0, 7),
    "hour": (0, 24),
}
_MOST_CALENDAR_WORDS = 54


@dataclass
class Profile(Saved):
    """Counts of training rows by band.

    Its columns are the numbers, the codes, the blocks of hashed text, then single columns' target encodings.
    """

    edges: Array  # (EDGES, numbers)
    middles: Array  # (EDGES + 1, numbers): a usual value between each two edges.
    counts: Array  # (columns, BANDS)
    # The same by --weight, or empty. Weights may undo a sampling, so new rows may follow either.
    by_weight: Array
    calendar: Array  # Which columns change with the mere passing of time.
    scores: Array  # Held-out ones, at `SCORE_LEVELS`. Release 0.1.0 saved none.

    @classmethod
    def learn(
        cls,
        encoding: Encoding,
        rows: Rows,
        tables: Sequence[ValueTable],
        *,
        weight: Array | None,
        unseen: Mapping[str, float],
        counting: Sequence[int],
        scores: Array,
    ) -> "Profile":
        """The profile of `rows`, which must be a plain random sample, not one by class.

        `unseen` has the share of new rows that will bring a new value, by column. `counting` are the numbers
        that count the time.
        """
        ordered = np.sort(rows.numbers, axis=0)
        known = (~np.isnan(ordered)).sum(axis=0)

        def at(places: Array) -> Array:
            return np.nan_to_num(np.take_along_axis(ordered, places.clip(0, (known - 1).clip(min=0)), axis=0))

        inner = at((_LEVELS[:, None] * known).astype(int))
        common = np.array([(ordered == edge).sum(axis=0) >= max(_COMMON * len(rows), 2) for edge in inner])
        inner = np.sort(np.vstack([inner, np.where(common, np.nextafter(inner, -np.inf), inner)]), axis=0)
        low, high = at(np.array([0 * known, known]))
        named = _named_for_the_calendar(encoding, low, high)
        reach = _FAR * np.maximum(high - low, 1e-3 + 1e-3 * np.abs(high))
        years = _FAR_YEARS * encoding.unit * (encoding.centre > 1000)
        reach = np.where(named[: len(low)], np.maximum(reach, years), reach)
        reach[list(counting)] = LARGEST
        edges = np.vstack([low - reach, inner, high + reach]).astype(np.float32)
        counts = count_bands(encoding, rows, tables, edges)
        below = np.cumsum(counts[: len(low), FAR_BELOW : FAR_ABOVE + 1], axis=1).T
        middles = at(below - (np.diff(below, axis=0, prepend=0) + 1) // 2)
        calendar = np.zeros(len(counts), bool)
        calendar[: len(named)] = named
        calendar[[*counting, *date_parts(encoding)]] = True
        by_weight = counts[:0]
        if weight is not None and weight.any():
            by_weight = count_bands(encoding, rows, tables, edges, as_rows(weight))
        _foresee_new_values(counts, encoding, tables, unseen)
        _foresee_new_values(by_weight, encoding, tables, unseen)
        return cls(edges, middles, counts, by_weight, calendar, scores)

    def draw(self, encoding: Encoding, count: int) -> Rows:
        """Made-up rows: each column is spread as in training, apart from the others. They have no text."""
        rng, numbers = np.random.default_rng(0), len(encoding.centre)
        counts = self.counts[: numbers + len(encoding.code_sources)].cumsum(axis=1)
        levels = (np.arange(count) + 0.5) / count
        drawn = [rng.permutation(below.searchsorted(levels * below[-1])) for below in counts]
        bands = np.array(drawn, np.int32).reshape(-1, count).T
        values = np.vstack([np.full(numbers, np.nan, np.float32), self.middles])
        known = np.array([len(levels) - 1 for levels in encoding.levels], np.int32)
        empty = None
        if encoding.schema.sparse or encoding.schema.texts:
            empty = sparse_block(np.empty(0, np.float32), np.empty(0, int), np.zeros(count + 1, int))
        return Rows(
            np.take_along_axis(values, bands[:, :numbers].clip(max=EDGES + 1), axis=0),
            np.minimum(bands[:, numbers:], known),
            empty,
            np.full((count, len(encoding.counted)), UNSEEN) if encoding.counted else None,
        )

    def at_any_time(self, encoding: Encoding, rows: Rows) -> Rows:
        """The rows, with their parts of the calendar spread as in training."""
        drawn, moved, numbers = self.draw(encoding, len(rows)), rows.copy(), len(encoding.centre)
        dated = self.calendar[numbers : numbers + rows.codes.shape[1]]
        np.copyto(moved.numbers, drawn.numbers, where=self.calendar[:numbers] & ~np.isnan(rows.numbers))
        np.copyto(moved.codes, drawn.codes, where=dated & (rows.codes >= FIRST_CODE))
        return moved

    def quantiles(self, column: int, levels: Array) -> Array:
        """The edges nearest to these quantiles, of a number that is not always missing."""
        below = np.cumsum(self.counts[column, FAR_BELOW:FAR_ABOVE]) / self.counts[column, FAR_BELOW:].sum()
        return self.edges[np.searchsorted(below, levels - 0.005).clip(max=EDGES - 2), column]

    def ranks(self, column: int, cells: Array) -> Array:
        """For each cell of a number, the share of the known training cells below the middle of its band."""
        counts = self.counts[column, FAR_BELOW : FAR_ABOVE + 1]
        middles = (counts.cumsum() - counts / 2) / counts.sum() if counts.any() else np.full(len(counts), 0.5)
        return np.where(np.isnan(cells), np.nan, middles[self.edges[:, column].searchsorted(cells)])

    def common_share(self, column: int) -> float:
        """The share of a number's rows whose value is so common that it has a band of its own."""
        edges, counts = self.edges[:, column], self.counts[column]
        alone = np.nextafter(edges[:-1], np.inf) == edges[1:]
        return float(counts[FAR_BELOW + 1 : FAR_ABOVE] @ alone / counts.sum())

    @classmethod
    def from_state(cls, state: State, encoding: Encoding, tables: Sequence[ValueTable]) -> "Profile":
        width, columns = len(encoding.centre), len(sources(encoding, tables))
        counts = saved_array(state["counts"], np.int64, columns, BANDS)
        weighted = columns if len(state["by_weight"]) else 0
        by_weight = saved_array(state["by_weight"], np.int64, weighted, BANDS)
        if any(((table < 0) | (table > 2**40)).any() for table in (counts, by_weight)):
            raise ValueError("a count of training rows is out of range")
        scores = saved_array(state["scores"], np.float64, None, largest=1e100)
        if len(scores) not in (0, len(SCORE_LEVELS)):
            raise ValueError("the quantiles of the scores are too few or too many")
        edges = saved_array(state["edges"], np.float32, EDGES, width)
        middles = saved_array(state["middles"], np.float32, EDGES + 1, width)
        calendar = saved_array(state["calendar"], np.bool_, columns)
        return cls(edges, middles, counts, by_weight, calendar, scores)


def _foresee_new_values(
    counts: Array, encoding: Encoding, tables: Sequence[ValueTable], unseen: Mapping[str, float]
) -> None:
    """Move the `unseen` share of the rows of each code and target encoding to the band of new values."""
    numbers, dense = len(encoding.centre), len(encoding.centre) + len(encoding.code_slots)
    for j, source in enumerate(sources(encoding, tables)[numbers : len(counts)], numbers):
        is_text = 0 <= j - dense < len(encoding.schema.texts)
        if not is_text and (share := unseen.get(encoding.source_name(source))):
            new = share * counts[j].sum() * (np.arange(BANDS) == OTHER_CODE)
            counts[j] = np.round(counts[j] * (1 - share) + new)


def sources(encoding: Encoding, tables: Sequence[ValueTable]) -> Array:
    """The user's column behind each column of a profile."""
    texts = encoding.sparse_sources(np.arange(len(encoding.schema.texts)) * HASH_WIDTH)
    counted = encoding.value_sources[[table.columns[0] for table in _single(tables)]]
    return np.concatenate([encoding.number_sources, encoding.code_sources, texts, counted])


def date_parts(encoding: Encoding) -> list[int]:
    """The columns of a profile that are parts of a date. A gap between two dates is none."""
    return [j for j, slot in enumerate(encoding.number_slots + encoding.code_slots) if slot.calendar]


def bands_of(encoding: Encoding, rows: Rows, tables: Sequence[ValueTable], edges: Array) -> Array:
    """The band of each cell, shaped (rows, columns). Band 0 is a missing cell."""
    numbers = np.ones(rows.numbers.shape, np.uint8)
    for edge in edges:
        numbers += rows.numbers > edge
    numbers[np.isnan(rows.numbers)] = 0
    texts = np.zeros((len(rows), len(encoding.schema.texts)), np.uint8)
    if texts.shape[1] and (block := rows.sparse) is not None:
        row = np.repeat(np.arange(len(rows)), np.diff(block.indptr))
        # The least of a cell's hashes stands for it.
        bands = BANDS - 1 - block.indices % (BANDS - FIRST_CODE)
        np.maximum.at(texts, (row, block.indices // HASH_WIDTH), bands.astype(np.uint8))
    seen = [np.where(table.lookup(rows)[:, 1:] > 0, FIRST_CODE, OTHER_CODE) for table in _single(tables)]
    return np.hstack(
        [numbers, np.minimum(rows.codes, BANDS - 1), texts, *seen], dtype=np.uint8, casting="unsafe"
    )


def count_bands(
    encoding: Encoding, rows: Rows, tables: Sequence[ValueTable], edges: Array, weight: Array | None = None
) -> Array:
    total, start = np.zeros(len(sources(encoding, tables)) * BANDS), 0
    for block in rows.blocks(rows.block_rows()):
        bands = bands_of(encoding, block, tables, edges)
        each = None if weight is None else weight[start : start + len(block)].repeat(bands.shape[1])
        total += np.bincount((bands + BANDS * np.arange(bands.shape[1])).ravel(), each, len(total))
        start += len(block)
    return total.round().astype(np.int64).reshape(-1, BANDS)


def as_rows(weight: Array) -> Array:
    """The weights, scaled to add up to as many rows as they are worth (Kish 1965)."""
    return weight * weight.sum() / (weight @ weight)


def _single(tables: Sequence[ValueTable]) -> list[ValueTable]:
    return [table for table in tables if len(table.columns) == 1]


def _named_for_the_calendar(encoding: Encoding, low: Array, high: Array) -> Array:
    """For each number and code, whether its name and its values are those of a part of the calendar."""
    named = np.zeros(len(low) + len(encoding.code_slots), bool)
    for j, name in enumerate(encoding.names("numbers")):
        ends = encoding.original(j, np.array([low[j], high[j]])).round(3)
        named[j] = any(least <= ends[0] and ends[1] <= most for least, most in _calendar_limits(name))
    for j, (name, known) in enumerate(encoding.categories.items(), len(low)):
        named[j] = bool(_calendar_limits(name)) and len(known) <= _MOST_CALENDAR_WORDS
    return named


def _calendar_limits(name: str) -> list[tuple[int, int]]:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", name)]
    return [] if "per" in words else [_CALENDAR[word] for word in words if word in _CALENDAR]
