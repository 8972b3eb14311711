"""From a reader's batch to encoded rows. It is fixed from the first rows, without their labels."""

from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, field, replace

import numpy as np

from metricfit._features import columns
from metricfit._features import rows as values
from metricfit._features.columns import ColumnMap
from metricfit._features.rows import (
    FIRST_CODE,
    MISSING_CODE,
    OTHER_CODE,
    SPARSE_WIDTH,
    ColumnMask,
    Rows,
    keep_entries,
    sparse_block,
)
from metricfit._io import arrow
from metricfit._io.schema import Batch, Coded, Schema
from metricfit._io.words import aliases, loosely
from metricfit._jit import kernel
from metricfit._saved import saved_array, saved_count
from metricfit._types import Array, Matrix, State

# Values of one column past this many share a code.
CATEGORY_LIMIT = 10_000
# Sparse input is kept as plain columns when it is this narrow and at least this full.
_DENSE_COLUMNS, _DENSE_SHARE = 1024, 0.03
# Encoded numbers stay within this size, so that their squares fit in float32.
LARGEST = 1e18
# In a vocabulary, it records that training saw blank cells. Their code is MISSING_CODE all the same.
_BLANK = ""
_FIRST_VALUE, _NO_VALUE = np.array([0]), np.array([-1])
_PREFIX_CELLS = 4_000_000
_FEWEST_VALUES, _MOST_COUNTED, _TEXT_FIRST, _GLANCE = 8, 24, 10, 200


@kernel(inline=True)
def _bounded(value: float) -> float:
    value = LARGEST if value > LARGEST else value
    return -LARGEST if value < -LARGEST else value


@kernel
def _centre_rows(raw: Array, centre: Array, unit: Array, out: Array) -> None:
    for i in range(raw.shape[0]):
        for j in range(raw.shape[1]):
            out[i, j] = _bounded((raw[i, j] - centre[j]) * unit[j])


@kernel
def _centre_columns(raw: Array, centre: Array, unit: Array, out: Array) -> None:
    """The same for a matrix stored by column, in tiles whose rows stay in the cache."""
    for start in range(0, raw.shape[0], 128):
        tile = out[start : start + 128]
        for j in range(raw.shape[1]):
            column, own_centre, own_unit = raw[start : start + 128, j], centre[j], unit[j]
            for i in range(len(column)):
                tile[i, j] = _bounded((column[i] - own_centre) * own_unit)


def prefix_length(schema: Schema) -> int:
    """How many of the first rows fix the encoding."""
    return int(np.clip(_PREFIX_CELLS // max(len(schema.features), 1), 500, 20_000))


@dataclass
class Encoding(ColumnMap):
    """A number is stored as (value - centre) * unit in float32, and a category as a code.

    Taking the centre away in float64 keeps the digits of a column with a large offset. Codes are
    given in the order that values are first seen.
    """

    centre: Array
    unit: Array
    vocabularies: list[dict[str, int]]
    muted: ColumnMask = field(default_factory=ColumnMask)
    # By column: the size of its vocabulary, and the `aliases` of that.
    _aliases: dict[int, tuple[int, dict[str, str]]] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def learn(
        cls, schema: Schema, head: Sequence[Batch], countable: Collection[str] = ()
    ) -> tuple["Encoding", Rows]:
        """The encoding of a table that starts with `head`, and the prefix that it came from."""
        length = prefix_length(schema)
        span = _dense_span([b.sparse[:rows] for b, rows in _first(head, length) if b.sparse is not None])
        prefix = _first(head, min(length, _PREFIX_CELLS // max(span[1] - span[0], 1)))
        gaps = columns.gap_pairs(
            len(schema.dates), schema.dates.index(time) if (time := schema.time_feature) else 0
        )
        encoding = cls(schema, *span, gaps, (), np.empty(0), np.empty(0), [{} for _ in schema.categories])
        raw = np.concatenate([encoding.split(batch)[0][:rows] for batch, rows in prefix])
        encoding.centre, encoding.unit = _centres(raw)
        encoding.counted = encoding._many_valued(prefix, countable)
        # A copy takes the categories, which would otherwise depend on where the last batch ends.
        scratch = encoding.copy()
        return encoding, Rows.join([scratch.encode(batch, learn=True)[:rows] for batch, rows in prefix])

    def _many_valued(self, prefix: list[tuple[Batch, int]], countable: Collection[str]) -> tuple[str, ...]:
        """Of the categories and whole numbers, those with most values. Text comes before numbers."""
        schema, ranks = self.schema, {}
        for name in (
            name for name in (*schema.numbers, *schema.categories, *schema.wide) if name in countable
        ):
            if is_number := name in schema.numbers:
                first = prefix[0][0].numbers[: min(prefix[0][1], _GLANCE), schema.numbers.index(name)]
                if (np.nan_to_num(first) % 1).any():
                    continue
            cells = np.concatenate(
                [self._values(batch, name, learning=True)[:rows] for batch, rows in prefix]
            )
            if (count := len(np.unique(cells))) >= _FEWEST_VALUES:
                ranks[name] = count * (1 if is_number else _TEXT_FIRST)
        chosen = sorted(ranks, key=lambda name: -ranks[name])[:_MOST_COUNTED]
        return tuple(name for name in schema.features if name in chosen)

    def spelled(self, batch: Batch, name: str, *, learning: bool) -> Coded:
        """A column of text, with each value as training spelled it, and last that of a blank cell."""
        if name in self.schema.wide:
            coded = batch.wide[self.schema.wide.index(name)]
            return Coded(coded.codes, [*coded.values, _BLANK])
        column = self.schema.categories.index(name)
        coded = batch.categories[column]
        meant = self._meant(column, coded, learning=learning)
        return Coded(
            coded.codes,
            [own if found is None else found for own, found in zip([*coded.values, _BLANK], meant)],
        )

    def meaning(self, name: str, key: str) -> tuple[int, str]:
        """For one value of a column of text, or a blank one: its code, and how training spelled it."""
        if name not in self.schema.categories:
            return MISSING_CODE, key
        column, coded = (
            self.schema.categories.index(name),
            Coded(_FIRST_VALUE if key else _NO_VALUE, [key] * bool(key)),
        )
        meant = self._meant(column, coded, learning=False)[0]
        return self._code(column, meant), key if meant is None else meant

    def _code(self, column: int, meant: str | None) -> int:
        return (
            MISSING_CODE
            if meant == _BLANK
            else OTHER_CODE
            if meant is None
            else self.vocabularies[column][meant]
        )

    def _values(self, batch: Batch, name: str, *, learning: bool) -> Array:
        if name in self.schema.numbers:
            return values.of_numbers(batch.numbers[:, self.schema.numbers.index(name)])
        codes, texts = self.spelled(batch, name, learning=learning)
        return values.of_texts(arrow.strings(texts))[codes]

    def copy(self) -> "Encoding":
        return replace(self, vocabularies=[dict(vocabulary) for vocabulary in self.vocabularies])

    def encode(self, batch: Batch, *, learn: bool = False) -> Rows:
        """Encode a batch. With `learn`, a new category gets a code; without, it is "other"."""
        raw, date_codes, sparse = self.split(batch)
        numbers = np.empty(raw.shape, np.float32)
        centre = _centre_columns if raw.strides[0] == raw.itemsize else _centre_rows
        centre(raw, self.centre, self.unit, numbers)
        codes = np.empty((batch.rows, len(self.vocabularies) + date_codes.shape[1]), np.int32)
        for j, (coded, vocabulary) in enumerate(zip(batch.categories, self.vocabularies)):
            if learn:
                _extend(vocabulary, _by_first_sight(coded, vocabulary))
            meant = self._meant(j, coded, learning=learn)
            codes[:, j] = np.array([self._code(j, own) for own in meant], np.int32)[coded.codes]
        codes[:, len(self.vocabularies) :] = date_codes
        counted = [self._values(batch, name, learning=learn) for name in self.counted]
        return self.muted.apply(Rows(numbers, codes, sparse, np.column_stack(counted) if counted else None))

    def _meant(self, column: int, coded: Coded, *, learning: bool) -> list[str | None]:
        """For each of a batch's values, and last for a blank cell, the known value that it is, or None.

        An unknown value is taken for the one known value that it can be another spelling of.
        """
        vocabulary = self.vocabularies[column]
        table = [*(value if value in vocabulary else None for value in coded.values), _BLANK]
        unknown = [at for at, value in enumerate(table) if value is None]
        unknown += [len(coded.values)] * (_BLANK not in vocabulary and bool((coded.codes < 0).any()))
        if unknown and not learning and self.schema.categories[column] not in self.schema.plan.loose:
            if self._aliases.get(column, (0, {}))[0] != len(vocabulary):
                self._aliases[column] = len(vocabulary), aliases(vocabulary)
            known = self._aliases[column][1] if vocabulary else {}
            for at in unknown:
                spelling = loosely(coded.values[at]) if at < len(coded.values) else _BLANK
                table[at] = known.get(spelling, spelling and None)
        return table

    def split(self, batch: Batch) -> tuple[Array, Array, Matrix | None]:
        """The batch's raw numbers, the codes of its dates, and its sparse block."""
        numbers, codes, block = batch.numbers, np.empty((batch.rows, 0), np.int32), None
        if self.schema.dates:
            parts, codes = columns.date_features(batch.dates)
            first, second = np.array(self.gaps, int).reshape(-1, 2).T
            numbers = np.hstack([numbers, parts, batch.dates[:, second] - batch.dates[:, first]])
        if batch.hashed is not None and self.schema.texts:
            block = sparse_block(np.log1p(batch.hashed.data), batch.hashed.indices, batch.hashed.indptr)
        if batch.sparse is not None:
            numbers, block = _split_sparse(batch.sparse, self.dense_from, self.dense_to)
        return numbers, codes, block

    def adopt(self, other: "Encoding") -> list[Array]:
        """Learn the categories that `other` has seen. Return, per column, our code for each of its codes."""
        tables = []
        for ours, theirs in zip(self.vocabularies, other.vocabularies):
            _extend(ours, list(theirs))
            known = [ours.get(value, OTHER_CODE) for value in theirs]
            tables.append(np.array([MISSING_CODE, OTHER_CODE, *known], np.int32))
        return tables

    def original(self, column: int, encoded: Array | float) -> Array:
        """Undo the encoding of values of one number column."""
        return np.asarray(encoded, float) / self.unit[column] + self.centre[column]

    def decoded(self, column: int, numbers: Array) -> Array:
        """One column of encoded rows as it came, to about seven digits. A 0 is exact."""
        found = self.original(column, numbers[:, column])
        return np.where(np.abs(found) < 1e-7 * abs(self.centre[column]), 0.0, found)

    @property
    def levels(self) -> list[list[str]]:
        """The name of every code of every coded column."""
        known = [list(vocabulary) for vocabulary in self.vocabularies]
        known += list(columns.CODE_PARTS.values()) * len(self.schema.dates)
        return [["(missing)", "(other)", *values] for values in known]

    def to_state(self) -> State:
        return {
            "schema": self.schema.to_state(),
            "dense": [self.dense_from, self.dense_to],
            "centre": self.centre,
            "unit": self.unit,
            "categories": [list(vocabulary) for vocabulary in self.vocabularies],
            "gaps": self.gaps,
            "counted": list(self.counted),
            "muted": list(map(list, astuple(self.muted))),
        }

    @classmethod
    def from_state(cls, state: State) -> "Encoding":
        schema = Schema.from_state(state["schema"])
        start, stop = (saved_count(end, 0, _DENSE_COLUMNS) for end in state["dense"])
        vocabularies = [{value: FIRST_CODE + j for j, value in enumerate(v)} for v in state["categories"]]
        if [list(v) for v in vocabularies] != state["categories"] or len(vocabularies) != len(
            schema.categories
        ):
            raise ValueError("the categories do not match the columns")
        if not all(isinstance(value, str) for vocabulary in vocabularies for value in vocabulary):
            raise ValueError("a category is not text")
        gaps = [[saved_count(at, 0, len(schema.dates) - 1) for at in (a, b)] for a, b in state["gaps"]]
        named = len(schema.numbers) + len(schema.dates) * len(columns.NUMBER_PARTS) + len(gaps)
        width = stop - start if schema.sparse else named
        centre, unit = (saved_array(state[name], np.float64, width) for name in ("centre", "unit"))
        if not (unit > 0).all():
            raise ValueError("a column's unit is not positive")
        widths = (
            width,
            len(schema.categories) + len(schema.dates) * len(columns.CODE_PARTS),
            len(schema.texts),
        )
        muted = (
            tuple(saved_count(at, 0, n - 1) for at in some)
            for some, n in zip(state["muted"], widths, strict=True)
        )
        if not set(counted := tuple(state["counted"])) <= {*schema.numbers, *schema.categories, *schema.wide}:
            raise ValueError("a column with statistics is no feature")
        return cls(schema, start, stop, gaps, counted, centre, unit, vocabularies, ColumnMask(*muted))


def _first(head: Sequence[Batch], length: int) -> list[tuple[Batch, int]]:
    """The batches that hold the first `length` rows, each with how many rows are still wanted."""
    starts = np.cumsum([0, *(batch.rows for batch in head)])
    return [(batch, length - start) for batch, start in zip(head, starts) if start < length]


def _dense_span(blocks: list[Matrix]) -> tuple[int, int]:
    indices = np.concatenate([block.indices for block in blocks] or [[]])
    if not len(indices) or indices.max() >= _DENSE_COLUMNS:
        return 0, 0
    start, stop = min(int(indices.min()), 1), int(indices.max()) + 1
    cells = sum(block.shape[0] for block in blocks) * (stop - start)
    return (start, stop) if len(indices) >= _DENSE_SHARE * cells else (0, 0)


@kernel
def _spread(data: Array, indices: Array, indptr: Array, start: int, dense: Array) -> int:
    """Add the entries of the columns from `start` to `dense`. Return how many lie outside it."""
    outside = 0
    for i in range(len(dense)):
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = np.uint64(indices[k] - start)
            if j < np.uint64(dense.shape[1]):
                dense[i, j] += data[k]
            else:
                outside += 1
    return outside


def _split_sparse(block: Matrix, start: int, stop: int) -> tuple[Array, Matrix]:
    """Columns start to stop as a dense array, and the others as a sparse block."""
    rows, indices = block.shape[0], block.indices
    if start == stop:
        return np.empty((rows, 0), np.float32), sparse_block(block.data, indices, block.indptr)
    dense = np.zeros((rows, stop - start), block.dtype)
    if not _spread(block.data, indices, block.indptr, start, dense):
        return dense, sparse_block(block.data[:0].copy(), np.empty(0, int), np.zeros(rows + 1, int))
    inside = (indices >= start) & (indices < stop)
    return dense, keep_entries(block, ~inside, indices, SPARSE_WIDTH)


def _centres(raw: Array) -> tuple[Array, Array]:
    """Each column's median, and a power of two that brings a typical distance from it near one."""
    centre, unit = np.zeros(raw.shape[1]), np.ones(raw.shape[1])
    for j, column in enumerate(raw.T):
        known = np.sort(column[~np.isnan(column)]).astype(np.float64)
        if len(known):
            centre[j] = known[len(known) // 2]
            away = np.abs(known[known != centre[j]] / 2 - centre[j] / 2)
            if len(away):
                unit[j] = 2.0 ** -np.clip(np.frexp(np.median(away))[1] + 1, -1000, 1000)
    return centre, unit


def _by_first_sight(coded: Coded, vocabulary: dict[str, int]) -> list[str]:
    """The values of a batch that could join the vocabulary, in the order of the rows."""
    values = [*coded.values, _BLANK]
    present = values if _BLANK in vocabulary or (coded.codes < 0).any() else coded.values
    if len(vocabulary) >= CATEGORY_LIMIT or all(value in vocabulary for value in present):
        return []
    codes, first = np.unique(coded.codes, return_index=True)
    return [values[code] for code in codes[np.argsort(first)]]


def _extend(vocabulary: dict[str, int], values: list[str]) -> None:
    for value in values:
        if len(vocabulary) < CATEGORY_LIMIT:
            vocabulary.setdefault(value, FIRST_CODE + len(vocabulary))
