"""The kinds of column that hold words: categories, which get codes, and text, which is hashed."""

import re
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from metricfit._features import one_row
from metricfit._features.columns import ColumnKind, Encoded, Head, KnownValues, Slot
from metricfit._features.graph import CellLookup, Graph, GraphColumns
from metricfit._features.one_row import CellReader
from metricfit._features.rows import FIRST_CODE, MISSING_CODE, OTHER_CODE, of_text, of_texts, sparse_block
from metricfit._io import arrow, words
from metricfit._io.schema import HASH_WIDTH, Batch, Coded, Schema
from metricfit._saved import saved_as
from metricfit._types import Array, Matrix, State

# Values of one column past this many share a code. Rows on disk hold a code in 16 bits.
CATEGORY_LIMIT = 50_000
# In a vocabulary, it records that training saw blank cells. Their code is MISSING_CODE all the same.
_BLANK = ""


class WordColumns(ColumnKind):
    """What categories and text share. Target encoding knows a value by its spelling in training."""

    @abstractmethod
    def spelled(self, batch: Batch, name: str, *, learning: bool) -> Coded:
        """A column, with each value as training spelled it, and last that of a blank cell."""

    def spelled_one(self, name: str, value: str) -> str:
        return value

    def values(self, batch: Batch, name: str, *, learning: bool) -> Array:
        codes, texts = self.spelled(batch, name, learning=learning)
        return of_texts(arrow.strings(texts))[codes]

    def value_reader(self, name: str) -> CellReader:
        read = one_row.word_reader(self.schema, name)
        return one_row.cached(lambda cell: of_text(self.spelled_one(name, read(cell))))

    def _lookup(self, graph: Graph, name: str, vocabulary: dict[str, int], known: KnownValues) -> CellLookup:
        """Finds an export's cell among the values that have a code or a target encoding."""
        values = list(dict.fromkeys([_BLANK, *vocabulary, *known.get(name, ())]))
        cells = self._known_words(name, values, vocabulary)
        codes = [*(_code(vocabulary, value) for value in values), OTHER_CODE]
        return CellLookup(graph.find_word(name, cells), values, np.array(codes))

    def _known_words(self, name: str, values: list[str], coded: Iterable[str]) -> dict[str, int]:
        """For each cell that the reader takes for one of `values`, its place. Those in `coded` have codes."""
        plan = self.schema.plan
        places = {value: at for at, value in enumerate(values)}
        missing = plan.missing_words(name)
        declared = words.declared_words(missing)
        marks = [*sorted(words.MISSING), *words.FLAGS, *sorted(declared), *map(words.exact, missing)]
        widths, is_mixed = _widths(values) if name in plan.loose else ([], False)
        cells: dict[str, int] = {}
        for value in (*values, *marks):
            for cell in _spellings(value, widths, is_mixed, rare=len(values) <= _FEW):
                meant = self.spelled_one(
                    name, words.key_of(cell, declared, plan.loose.get(name), name in plan.ids)
                )
                if meant in places:
                    cells.setdefault(cell.translate(_LOWER), places[meant])
        for time in filter(None, map(_TIME.fullmatch, coded)):  # Arrow writes a typed one with decimals.
            for cell in (time[1], time[1].removesuffix(" 00:00:00")):
                cells.setdefault(cell, places[time[0]])
        return cells


@dataclass
class CategoryColumns(WordColumns):
    """Each column is one code. Codes are given in the order that values are first seen."""

    key = group = "categories"
    noun = "category"

    vocabularies: dict[str, dict[str, int]]  # By column, the code of each value.
    # By column: the size of its vocabulary, and the `aliases` of that.
    _aliases: dict[str, tuple[int, dict[str, str]]] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def learn(cls, schema: Schema, names: tuple[str, ...], head: Head) -> "CategoryColumns":
        return cls(schema, names, {name: {} for name in names})

    def copy(self) -> "CategoryColumns":
        vocabularies = {name: dict(vocabulary) for name, vocabulary in self.vocabularies.items()}
        return CategoryColumns(self.schema, self.names, vocabularies)

    @cached_property
    def code_slots(self) -> list[Slot]:
        return [Slot(name, name) for name in self.names]

    def levels(self) -> list[list[str]]:
        return [list(vocabulary) for vocabulary in self.vocabularies.values()]

    def encode(self, batch: Batch, *, learn: bool = False) -> Encoded:
        codes = np.empty((batch.rows, len(self.names)), np.int32)
        for j, (name, vocabulary) in enumerate(self.vocabularies.items()):
            coded = self.spelled(batch, name, learning=learn)
            if learn:
                extend_vocabulary(vocabulary, _by_first_sight(coded, vocabulary))
            table = [_code(vocabulary, value) for value in coded.values]
            codes[:, j] = np.array(table, np.int32)[coded.codes]
        return Encoded(codes=codes)

    def cell_reader(self, name: str, *, dropped: bool) -> CellReader:
        read = one_row.word_reader(self.schema, name)
        return one_row.cached(lambda cell: _code(self.vocabularies[name], self.spelled_one(name, read(cell))))

    def encode_one(self, cells: list[int]) -> Encoded:
        return Encoded(codes=cells)

    def to_graph(self, graph: Graph, known: KnownValues) -> GraphColumns:
        # An export refuses an undecided column that has words in use, so it is always blank here.
        blank = CellLookup(lambda values: graph.zero() + values[0], [], np.array([MISSING_CODE]))
        lookups = {
            name: blank if name in self.schema.undecided else self._lookup(graph, name, vocabulary, known)
            for name, vocabulary in self.vocabularies.items()
        }
        return GraphColumns([], list(lookups.values()), lookups)

    def describe(self, name: str) -> list[str]:
        count = len(self.vocabularies[name].keys() - {_BLANK})
        is_loose = name in self.schema.plan.loose
        return [
            "1 value." if count == 1 else f"{count:,} values.",
            "Spellings of one number are one value." if is_loose else "Each is as it was written.",
        ]

    def countable(self, first: Batch, rows: int) -> list[str]:
        return list(self.names)

    def spelled(self, batch: Batch, name: str, *, learning: bool) -> Coded:
        coded = batch.categories[self.places[name]]
        if learning:  # Training respells no value.
            return Coded(coded.codes, [*coded.values, _BLANK])
        vocabulary = self.vocabularies[name]
        values = [value if value in vocabulary else self.spelled_one(name, value) for value in coded.values]
        blank = self.spelled_one(name, _BLANK) if (coded.codes < 0).any() else _BLANK
        return Coded(coded.codes, [*values, blank])

    def spelled_one(self, name: str, value: str) -> str:
        """The only known value of which `value` can be another spelling, or else `value` itself."""
        vocabulary = self.vocabularies[name]
        if value in vocabulary or name in self.schema.plan.loose:
            return value
        if name not in self._aliases or self._aliases[name][0] != len(vocabulary):
            self._aliases[name] = len(vocabulary), words.aliases(vocabulary)
        spelling = words.loosely(value)
        if spelling and name in self.schema.plan.ids and not (value == spelling and value.isdecimal()):
            return value  # An ID can only have lost its leading zeros, in a column of numbers.
        return self._aliases[name][1].get(spelling, value if spelling else _BLANK)

    def to_state(self) -> State:
        return {"categories": self.levels()}

    @classmethod
    def from_state(cls, schema: Schema, names: tuple[str, ...], state: State) -> "CategoryColumns":
        levels = saved_as(state["categories"], list[list[str]])
        if len(levels) != len(names) or any(len(set(values)) < len(values) for values in levels):
            raise ValueError("the categories do not match the columns")
        vocabularies = ({value: code for code, value in enumerate(values, FIRST_CODE)} for values in levels)
        return cls(schema, names, dict(zip(names, vocabularies)))


def _code(vocabulary: dict[str, int], value: str) -> int:
    return MISSING_CODE if value == _BLANK else vocabulary.get(value, OTHER_CODE)


def _by_first_sight(coded: Coded, vocabulary: dict[str, int]) -> list[str]:
    """The values of a `spelled` column that could join the vocabulary, in the order of the rows."""
    present = coded.values if _BLANK in vocabulary or (coded.codes < 0).any() else coded.values[:-1]
    if len(vocabulary) >= CATEGORY_LIMIT or all(value in vocabulary for value in present):
        return []
    codes, first = np.unique(coded.codes, return_index=True)
    return [coded.values[code] for code in codes[np.argsort(first)]]


def extend_vocabulary(vocabulary: dict[str, int], values: list[str]) -> None:
    for value in values:
        if len(vocabulary) < CATEGORY_LIMIT:
            vocabulary.setdefault(value, FIRST_CODE + len(vocabulary))


class TextColumns(WordColumns):
    """Each column has `HASH_WIDTH` columns of the sparse block, with log(1 + count) of its hashed words.

    A column in `Schema.wide` is a category with very many values, and each is hashed whole.
    """

    key = group = "texts"
    noun = "text"

    def encode(self, batch: Batch, *, learn: bool = False) -> Encoded:
        counts: Matrix = batch.hashed
        return Encoded(sparse=sparse_block(np.log1p(counts.data), counts.indices, counts.indptr))

    def cell_reader(self, name: str, *, dropped: bool) -> CellReader:
        read_text = one_row.word_reader(self.schema, name)
        start, whole = self.places[name] * HASH_WIDTH, name in self.schema.wide
        nothing = np.empty(0, np.float32), np.empty(0, np.int32)

        def read(cell: Any) -> tuple[Array, Array]:
            if not (text := read_text(cell)) or dropped:
                return nothing
            tokens = [text] if whole else words.tokens(text)
            buckets, counts = np.unique(words.buckets_of(tokens), return_counts=True)
            return np.log1p(counts.astype(np.float32)), start + buckets.astype(np.int32)

        return one_row.cached(read)

    def encode_one(self, cells: list[tuple[Array, Array]]) -> Encoded:
        data, indices = map(np.concatenate, zip(*cells))
        return Encoded(sparse=(data, indices, np.array([0, len(data)], np.int64)))

    def to_graph(self, graph: Graph, known: KnownValues) -> GraphColumns:
        """No export carries the hashes, so this gives only what target encoding needs."""
        lookups = {name: self._lookup(graph, name, {}, known) for name in self.names if name in known}
        return GraphColumns([], [], lookups)

    def describe(self, name: str) -> list[str]:
        return ["Each value is hashed whole." if name in self.schema.wide else "Its words are hashed."]

    def countable(self, first: Batch, rows: int) -> list[str]:
        return list(self.schema.wide)

    def spelled(self, batch: Batch, name: str, *, learning: bool) -> Coded:
        coded = batch.wide[self.schema.wide.index(name)]
        return Coded(coded.codes, [*coded.values, _BLANK])


# The spellings that an export knows. An engine can be relied on only to lower the case of ASCII letters.
_FEW = 2000  # Up to so many values, rarer spellings are known too.
_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}
_TIME = re.compile(r"([-0-9]{10} [:0-9]{8})\.0+")
WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]{0,14}))(?:\.0)?")


def _widths(values: list[str]) -> tuple[list[int], bool]:
    """The likely lengths of codes whose zeros a loose reading dropped, and whether other values are words."""
    usual = Counter(len(value) for value in values if value and not WHOLE.fullmatch(value)).most_common(1)
    longest = max((len(value) for value in values if WHOLE.fullmatch(value)), default=0)
    return sorted({longest, *(width for width, _ in usual)}), bool(usual)


def _spellings(value: str, widths: list[int], is_mixed: bool, *, rare: bool) -> Iterator[str]:
    yield value
    if whole := WHOLE.fullmatch(value):
        yield from (digits := whole[1], digits + ".0", *(digits.zfill(width) for width in widths))
        # Among hexadecimal codes, such a one as 258766e2 was read as a number too.
        for zeros in range(len(digits) - len(digits.rstrip("0")) + 1 if is_mixed else 0):
            for power, width in product((str(zeros), f"{zeros:02}"), widths):
                if len(spelled := f"{digits[: len(digits) - zeros]}e{power}") <= width:
                    yield spelled.zfill(width)
    if not value.isascii() or "ss" in value:
        for variant in dict.fromkeys((value, value.replace("ss", "ß"), re.sub(r"σ\b", "ς", value))):
            for cased in (variant, variant.upper(), variant.title(), variant.capitalize()):
                yield from (cased, unicodedata.normalize("NFD", cased))
    if rare and whole:
        yield whole[1] + ".00"
    if rare and " " in value:
        yield value.replace(" ", "\N{NO-BREAK SPACE}")
