"""The kinds of column that hold words: categories, which get codes, and text, which is hashed."""

import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from metricfit._errors import InputError, listed
from metricfit._features import one_row
from metricfit._features.columns import ColumnKind, Encoded, Head, KnownValues, Slot
from metricfit._features.graph import CellLookup, Graph, GraphColumns, Tensor
from metricfit._features.one_row import CellReader
from metricfit._features.rows import FIRST_CODE, MISSING_CODE, OTHER_CODE, of_text, of_texts, sparse_block
from metricfit._findings import Finding
from metricfit._io import arrow, words
from metricfit._io.schema import HASH_WIDTH, Batch, Coded, Schema
from metricfit._saved import saved_as
from metricfit._types import Array, Matrix, State

# Values of one column past this many share a code. Rows on disk hold a code in 16 bits.
CATEGORY_LIMIT = 50_000
MANY_VALUES = 1_000  # In a column of more, new values are to be expected.
# In a vocabulary, it records that training saw blank cells. Their code is MISSING_CODE all the same.
_BLANK = ""
_MOST_SPELLINGS = 200_000  # Of one column. With more, none are kept.
_FEW = 2000  # Up to so many values, an export knows more forms of each.
_TIME = re.compile(r"([-0-9]{10} [:0-9]{8})(?:\.0+)?")
WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]{0,14}))(?:\.0)?")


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

    def known_cells(self, name: str, known: KnownValues) -> list[str]:
        """The column's values, its words for missing, and the other spellings that training saw."""
        return [*known.get(name, ()), *sorted(words.MISSING), *self.schema.plan.missing_words(name)]

    def _lookup(self, graph: Graph, name: str, vocabulary: dict[str, int], known: KnownValues) -> CellLookup:
        """Finds an export's cell among the values that have a code or a target encoding."""
        values = list(dict.fromkeys([_BLANK, *vocabulary, *known.get(name, ())]))
        places = {value: at for at, value in enumerate(values)}
        plan = self.schema.plan
        declared = words.declared_words(plan.missing_words(name))
        rules = declared, plan.loose.get(name), name in plan.ids
        found: dict[str, int] = {}
        for cell in _with_usual_forms([*self.known_cells(name, known), *words.FLAGS], name in plan.loose):
            if (meant := self.spelled_one(name, words.key_of(cell, *rules))) in places:
                found[cell] = places[meant]
        for time in filter(None, map(_TIME.fullmatch, values)):  # Each engine prints a typed one its own way.
            for cell in (time[1], time[1].replace(" ", "t"), time[1].removesuffix(" 00:00:00")):
                found.setdefault(cell, places[time[0]])
        codes = [*(_code(vocabulary, value) for value in values), OTHER_CODE]
        return CellLookup(graph.find_word(name, found), values, np.array(codes))


@dataclass
class CategoryColumns(WordColumns):
    """Each column is one code. Codes are given in the order that values are first seen."""

    key = group = "categories"
    noun = "category"

    vocabularies: dict[str, dict[str, int]]  # By column, the code of each value.
    # By column, the cells of training that differed from their value. An export needs them, and a card shows
    # them. A column is absent if it had too many, or the model is older than that.
    spellings: dict[str, set[str]]
    # By column: the size of its vocabulary, and the `aliases` of that.
    _aliases: dict[str, tuple[int, dict[str, str]]] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def learn(cls, schema: Schema, names: tuple[str, ...], head: Head) -> "CategoryColumns":
        return cls(schema, names, {name: {} for name in names}, {name: set() for name in names})

    def copy(self) -> "CategoryColumns":
        vocabularies = {name: dict(vocabulary) for name, vocabulary in self.vocabularies.items()}
        spellings = {name: set(cells) for name, cells in self.spellings.items()}
        return CategoryColumns(self.schema, self.names, vocabularies, spellings)

    def adopt(self, other: "CategoryColumns") -> list[Array]:
        """Learn what `other` has seen. Return, for each column, our code for each of its codes."""
        tables = []
        for name, ours in self.vocabularies.items():
            _extend_vocabulary(ours, list(theirs := other.vocabularies[name]))
            known = [ours.get(value, OTHER_CODE) for value in theirs]
            tables.append(np.array([MISSING_CODE, OTHER_CODE, *known], np.int32))
            self._keep_spellings(name, other.spellings.get(name))
        return tables

    def forget(self, name: str) -> None:
        """Let go of a column's values."""
        self.vocabularies[name], self.spellings[name] = {}, set()

    def rename(self, name: str, new: dict[str, str]) -> None:
        """Give some values other names, and let go of their spellings. They keep their codes."""
        self.vocabularies[name] = {new.get(old, old): code for old, code in self.vocabularies[name].items()}
        rules = (), self.schema.plan.loose.get(name), name in self.schema.plan.ids
        if cells := self.spellings.get(name):
            cells -= {cell for cell in cells if words.key_of(cell, *rules) in new}

    def as_written(self, name: str, value: str) -> str:
        """A value with the capitals that training saw. Of several ways, it is the one with fewest."""
        return max((cell for cell in self.spellings.get(name, ()) if cell.lower() == value), default=value)

    def forget_capitals(self) -> None:
        """Let go of the spellings that differ from a value only in the case of A to Z, as no export needs."""
        for name, cells in self.spellings.items():
            cells -= {cell for cell in cells if words.lower_ascii(cell) in self.vocabularies[name]}

    def _keep_spellings(self, name: str, cells: Iterable[str] | None) -> None:
        if name in self.spellings:
            self.spellings[name].update(cells or ())
            if cells is None or len(self.spellings[name]) > _MOST_SPELLINGS:
                del self.spellings[name]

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
                _extend_vocabulary(vocabulary, _by_first_sight(coded, vocabulary))
                self._keep_spellings(name, batch.spellings[self.places[name]])
            table = [_code(vocabulary, value) for value in coded.values]
            codes[:, j] = np.array(table, np.int32)[coded.codes]
        return Encoded(codes=codes)

    def cell_reader(self, name: str, *, dropped: bool) -> CellReader:
        read = one_row.word_reader(self.schema, name)
        return one_row.cached(lambda cell: _code(self.vocabularies[name], self.spelled_one(name, read(cell))))

    def encode_one(self, cells: list[int]) -> Encoded:
        return Encoded(codes=cells)

    def to_graph(self, graph: Graph, known: KnownValues) -> GraphColumns:
        lookups = {name: self._lookup(graph, name, self.vocabularies[name], known) for name in self.names}
        for name in self.schema.undecided:
            lookups[name] = _blank_beside(graph.number(name, self.schema.plan.numbers[name]), lookups[name])
        return GraphColumns([], list(lookups.values()), lookups)

    def known_cells(self, name: str, known: KnownValues) -> list[str]:
        kept = [*self.vocabularies[name], *sorted(self.spellings.get(name, ()))]
        return list(dict.fromkeys(kept + super().known_cells(name, known)))

    def describe(self, name: str) -> list[str]:
        count = len(self.vocabularies[name].keys() - {_BLANK})
        rule = "Each is as it was written."
        if name in self.schema.plan.loose:
            rule = "Spellings of one number are one value."
        elif name in self.schema.plan.ids:
            rule = "They are keys, whose letter case counts."
        return ["1 value." if count == 1 else f"{count:,} values.", rule]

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
        spellings = {name: sorted(cells) for name, cells in self.spellings.items()}
        return {"categories": self.levels(), "spellings": spellings}

    @classmethod
    def from_state(cls, schema: Schema, names: tuple[str, ...], state: State) -> "CategoryColumns":
        levels = saved_as(state["categories"], list[list[str]])
        if len(levels) != len(names) or any(len(set(values)) < len(values) for values in levels):
            raise ValueError("the categories do not match the columns")
        vocabularies = ({value: code for code, value in enumerate(values, FIRST_CODE)} for values in levels)
        saved = saved_as(state["spellings"], dict[str, list[str]])
        spellings = {name: set(saved[name]) for name in names if name in saved}
        return cls(schema, names, dict(zip(names, vocabularies)), spellings)


def _blank_beside(numbers: Tensor, lookup: CellLookup) -> CellLookup:
    """The lookup for a column of both words and numbers, in which a number is a blank word."""
    is_word = numbers.apply("IsNaN")
    return lookup._replace(finder=lambda values: is_word.pick(lookup.finder(values), values[0]))


def _code(vocabulary: dict[str, int], value: str) -> int:
    return MISSING_CODE if value == _BLANK else vocabulary.get(value, OTHER_CODE)


def _by_first_sight(coded: Coded, vocabulary: dict[str, int]) -> list[str]:
    """The values of a `spelled` column that could join the vocabulary, in the order of the rows."""
    present = coded.values if _BLANK in vocabulary or (coded.codes < 0).any() else coded.values[:-1]
    if len(vocabulary) >= CATEGORY_LIMIT or all(value in vocabulary for value in present):
        return []
    codes, first = np.unique(coded.codes, return_index=True)
    return [coded.values[code] for code in codes[np.argsort(first)]]


def _extend_vocabulary(vocabulary: dict[str, int], values: list[str]) -> None:
    for value in values:
        if len(vocabulary) < CATEGORY_LIMIT:
            vocabulary.setdefault(value, FIRST_CODE + len(vocabulary))


class TextColumns(WordColumns):
    """Each column has `HASH_WIDTH` columns of the sparse block, with log(1 + count) of its hashed words.

    A column in `Schema.wide`, which only older models have, is a category whose values are hashed whole.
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


def without_texts(schema: Schema, findings: list[Finding]) -> tuple[Schema, list[Finding]]:
    """Leave the free text out of an inferred schema and its findings, for --portable."""
    if len(schema.texts) == len(schema.features):
        raise InputError(
            f"--portable leaves out text, and there is nothing else to learn from: {listed(schema.texts)}."
        )
    plan = replace(schema.plan, left_out=schema.plan.left_out | dict.fromkeys(schema.texts, "text"))
    message = (
        "Left out for --portable, as free text (--type COLUMN=category keeps each cell whole): "
        f"{listed(schema.texts)}."
    )
    others = [finding for finding in findings if tuple(finding.columns) != schema.texts]
    return replace(schema, texts=(), plan=plan), [*others, Finding.info("portable", message, schema.texts)]


def _with_usual_forms(cells: list[str], is_loose: bool) -> Iterator[str]:
    """The cells, and what a table that did not hold them as written would most likely hold instead."""
    # A loose reading, which only older models have, dropped the leading zeros of its values.
    widths = {min(len(cell), 20) for cell in cells} if is_loose else ()
    for cell in cells:
        yield cell
        if whole := WHOLE.fullmatch(words.normalise(cell)):  # As in a column of numbers.
            yield from (whole[1], whole[1] + ".0", *map(whole[1].zfill, widths))
        if len(cells) <= _FEW:
            cases = (whole[1] + ".00",) if whole else (cell, cell.upper(), cell.title())
            yield from (unicodedata.normalize(form, cased) for form in ("NFC", "NFD") for cased in cases)
