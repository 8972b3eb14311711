"""From a table's columns to encoded rows: a loop over the kinds of column.

The encoding is fixed from the first rows, without their labels. `RowEncoder` and `GraphEncoder` must agree
with it.

An encoded number or code is a *slot*. The table's column behind it is its *source*: a place in
`schema.features`, or a LIBSVM index.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property

import numpy as np

from metricfit._features.categories import MANY_VALUES, CategoryColumns, TextColumns
from metricfit._features.columns import ColumnKind, Head, NumberColumns, Slot
from metricfit._features.date_columns import DateColumns
from metricfit._features.rows import SPARSE_WIDTH, ColumnMask, Rows, keep_entries
from metricfit._features.sparse_input import SparseInput
from metricfit._io.schema import HASH_WIDTH, Batch, Schema
from metricfit._jit import kernel
from metricfit._saved import saved_array, saved_as, saved_count
from metricfit._types import Array, State

# The kinds of named column, in the order of their slots. Model files rely on it, so a new kind goes last.
KINDS: list[type[ColumnKind]] = [NumberColumns, CategoryColumns, DateColumns, TextColumns]

# Encoded numbers stay within this size, so that their squares fit in float32.
LARGEST = 1e18
_PREFIX_CELLS = 4_000_000
_FEWEST_VALUES, _MOST_COUNTED = 8, 24  # Of a column to be target encoded, and of such columns.
_TEXT_FIRST = 10  # A number needs so many times the values of a column of words to come before it.


def prefix_length(schema: Schema) -> int:
    """How many of the first rows fix the encoding."""
    return int(np.clip(_PREFIX_CELLS // max(len(schema.features), 1), 500, 20_000))


@dataclass
class Encoding:
    """The kinds of column that a table has, with their slots side by side.

    A number is stored as (value - centre) * unit in float32. Taking the centre away in float64 keeps the
    digits of a column with a large offset.
    """

    schema: Schema
    kinds: dict[str, ColumnKind]  # By their keys.
    centre: Array
    unit: Array
    counted: tuple[str, ...] = ()  # The columns that may be target encoded, and so have `Rows.values`.
    dropped: ColumnMask = field(default_factory=ColumnMask)  # The dropped columns.

    @classmethod
    def learn(
        cls, schema: Schema, head: Sequence[Batch], countable: Collection[str] = ()
    ) -> tuple["Encoding", Rows]:
        """The encoding of a table that starts with `head`, and the prefix that it came from."""
        length = prefix_length(schema)
        prefix = _first(head, length)
        claimed = _claims(schema)
        kinds = {kind.key: kind.learn(schema, names, prefix) for kind, names in _by_kind(schema, claimed)}
        encoding = cls(schema, kinds, np.empty(0), np.empty(0))
        if schema.sparse:
            prefix = _first(head, min(length, _PREFIX_CELLS // max(len(encoding.number_slots), 1)))
        raw = np.concatenate([encoding.raw_numbers(batch)[:rows] for batch, rows in prefix])
        encoding.centre, encoding.unit = _centres(raw)
        encoding.counted = encoding._many_valued(prefix, countable)
        # A copy takes the categories, which would otherwise depend on where the last batch ends.
        scratch = encoding.copy()
        return encoding, Rows.join([scratch.encode(batch, learn=True)[:rows] for batch, rows in prefix])

    def _many_valued(self, prefix: Head, countable: Collection[str]) -> tuple[str, ...]:
        """Of the columns that may be target encoded, those with most values."""
        ranks = {}
        for kind in self.kinds.values():
            for name in filter(countable.__contains__, kind.countable(*prefix[0])):
                cells = [kind.values(batch, name, learning=True)[:rows] for batch, rows in prefix]
                if (count := len(np.unique(np.concatenate(cells)))) >= _FEWEST_VALUES:
                    ranks[name] = count * (1 if kind.group == "numbers" else _TEXT_FIRST)
        chosen = sorted(ranks, key=lambda name: -ranks[name])[:_MOST_COUNTED]
        return tuple(name for name in self.schema.features if name in chosen)

    def copy(self) -> "Encoding":
        """One that can learn categories apart from this one."""
        return replace(self, kinds={key: kind.copy() for key, kind in self.kinds.items()})

    def adopt(self, other: "Encoding") -> list[Array]:
        """Learn the categories that `other` has seen. Return, per column, our code for each of its codes."""
        ours, theirs = self.category_columns, other.category_columns
        return ours.adopt(theirs) if ours and theirs else []

    def without_idle_values(self, read: Collection[str]) -> "Encoding":
        """One without the long lists of values of its dropped columns, unless their statistics are `read`."""
        encoding = self.copy()
        for at, (name, known) in enumerate(self.categories.items()):
            is_idle = at in self.dropped.codes and name not in read
            if is_idle and len(known) > MANY_VALUES and encoding.category_columns:
                encoding.category_columns.forget(name)
        return encoding

    # Encoding and decoding.

    def encode(self, batch: Batch, *, learn: bool = False) -> Rows:
        """Encode a batch. With `learn`, a new category gets a code; without, it is "other"."""
        parts = [kind.encode(batch, learn=learn) for kind in self.kinds.values()]
        numbers = self.centred(_side_by_side([part.numbers for part in parts], batch.rows))
        codes = np.ascontiguousarray(_side_by_side([part.codes for part in parts], batch.rows), np.int32)
        sparse = next((part.sparse for part in parts if part.sparse is not None), None)
        values = [self.kind_of[name].values(batch, name, learning=learn) for name in self.counted]
        return self.dropped.apply(Rows(numbers, codes, sparse, np.column_stack(values) if values else None))

    def centred(self, raw: Array) -> Array:
        """Raw numbers as they are stored."""
        numbers = np.empty(raw.shape, np.float32)
        centre = _centre_columns if raw.strides[0] == raw.itemsize else _centre_rows
        centre(raw, self.centre, self.unit, numbers)
        return numbers

    def raw_numbers(self, batch: Batch) -> Array:
        """The numbers of `encode`, before they are centred and scaled."""
        numeric = (kind for kind in self.kinds.values() if kind.number_slots)
        return _side_by_side([kind.encode(batch).numbers for kind in numeric], batch.rows)

    def original(self, column: int, encoded: Array | float) -> Array:
        """Undo the encoding of values of one number column."""
        return np.asarray(encoded, float) / self.unit[column] + self.centre[column]

    def decoded(self, column: int, numbers: Array) -> Array:
        """One column of encoded rows as it came, to about seven digits. A 0 is exact."""
        values = self.original(column, numbers[:, column])
        return np.where(np.abs(values) < 1e-7 * abs(self.centre[column]), 0.0, values)

    # What a column is, and where its slots are.

    @cached_property
    def kind_of(self) -> dict[str, ColumnKind]:
        """By column. One in `Schema.undecided` is a category too, and is here as a number."""
        return {name: kind for kind in reversed(self.kinds.values()) for name in kind.names}

    def names(self, key: str) -> tuple[str, ...]:
        """The columns of one kind, such as "dates"."""
        return self.kinds[key].names if key in self.kinds else ()

    @property
    def plain_numbers(self) -> list[str]:
        """The columns that are one encoded number each. They fill the first number slots, in this order."""
        return [*self.names("numbers"), *self.names("sparse")]

    @property
    def category_columns(self) -> CategoryColumns | None:
        kind = self.kinds.get("categories")
        return kind if isinstance(kind, CategoryColumns) else None

    @property
    def categories(self) -> dict[str, dict[str, int]]:
        """By category, the code of each value. These columns fill the first code slots, in this order."""
        return getattr(self.kinds.get("categories"), "vocabularies", {})

    @cached_property
    def number_slots(self) -> list[Slot]:
        return [slot for kind in self.kinds.values() for slot in kind.number_slots]

    @cached_property
    def code_slots(self) -> list[Slot]:
        return [slot for kind in self.kinds.values() for slot in kind.code_slots]

    @property
    def levels(self) -> list[list[str]]:
        """For each code slot, the name of every code."""
        return [["(missing)", "(other)", *names] for kind in self.kinds.values() for names in kind.levels()]

    def slot(self, name: str, part: str = "") -> int:
        """Where a column, or a part of it such as "month", stands among the numbers or else the codes."""
        return self._slot_places[name, part]

    @cached_property
    def _slot_places(self) -> dict[tuple[str, str], int]:
        both = (*enumerate(self.code_slots), *enumerate(self.number_slots))
        return {(slot.column, slot.part): at for at, slot in both}

    def counts_text(self, column: int) -> bool:
        """Whether one of `counted` holds words, and not numbers."""
        return self.kind_of[self.counted[column]].group != "numbers"

    def dropping(self, names: Collection[str]) -> ColumnMask:
        """The mask that drops these columns of words from every model, but for their target encodings."""
        codes = tuple(at for at, name in enumerate(self.categories) if name in names)
        texts = tuple(at for at, name in enumerate(self.names("texts")) if name in names)
        return ColumnMask((), codes, texts)

    # The source of each slot.

    @cached_property
    def number_sources(self) -> Array:
        return self._sources([slot.column for slot in self.number_slots])

    @cached_property
    def other_sources(self) -> Array:
        """The `number_sources`, but with the other source of a number that has two, as a gap of dates has."""
        others = [slot.column if slot.other is None else slot.other for slot in self.number_slots]
        return self._sources(others)

    @cached_property
    def number_players(self) -> Array:
        """The `number_sources`, but a number of two sources is a player of its own, after the features."""
        shared = self.number_sources != self.other_sources
        return np.where(shared, len(self.schema.features) + shared.cumsum() - 1, self.number_sources)

    @cached_property
    def code_sources(self) -> Array:
        return self._sources([slot.column for slot in self.code_slots])

    @property
    def value_sources(self) -> Array:
        return self._sources(self.counted)

    def sparse_sources(self, indices: Array) -> Array:
        """The source of each of these columns of the sparse block."""
        if not (texts := self.names("texts")):
            return indices
        return self._sources(texts).take(indices // HASH_WIDTH, mode="clip")

    def _sources(self, names: Sequence[str]) -> Array:
        source = int if self.schema.sparse else self.schema.places.__getitem__
        return np.array(list(map(source, names)), np.int64)

    def source_name(self, source: int) -> str:
        return str(source) if self.schema.sparse else self.schema.features[source]

    def number_names(self, columns: Array) -> list[str]:
        return [self.number_slots[at].column for at in columns]

    def shuffled(self, rows: Rows, source: int, order: Array) -> Rows:
        """The rows, with the cells of one source in another order. Sparse ones are emptied."""
        changed = rows.copy()
        blocks = changed.numbers, changed.codes, changed.values
        numbers = np.where(self.other_sources == source, source, self.number_sources)
        for block, sources in zip(blocks, (numbers, self.code_sources, self.value_sources)):
            if block is not None and len(slots := np.flatnonzero(sources == source)):
                block[:, slots] = block[:, slots][order]
        if (sparse := rows.sparse) is not None:
            kept = self.sparse_sources(sparse.indices) != source
            changed.sparse = keep_entries(sparse, kept, sparse.indices, SPARSE_WIDTH)
        return changed

    def to_state(self) -> State:
        state: State = {
            "schema": self.schema.to_state(),
            "dense": [0, 0],  # Format 2 has the keys of every built-in kind, whether or not the table has it.
            "centre": self.centre,
            "unit": self.unit,
            "categories": [],
            "gaps": [],
            "counted": list(self.counted),
            "muted": list(map(list, astuple(self.dropped))),
        }
        for key, kind in self.kinds.items():
            state |= kind.to_state()
            if key not in (kind.group, "sparse"):
                state["claimed"] = state.get("claimed", {}) | dict.fromkeys(kind.names, key)
        return state

    @classmethod
    def from_state(cls, state: State) -> "Encoding":
        schema = Schema.from_state(state["schema"])
        claimed = saved_as(state.get("claimed", {}), dict[str, str])
        kinds = {kind.key: kind.from_state(schema, names, state) for kind, names in _by_kind(schema, claimed)}
        for name, key in claimed.items():
            if key not in kinds or name not in kinds[key].places:
                raise ValueError(f"a column is of the unknown kind {key!r}")
        counted = saved_as(state["counted"], tuple[str, ...])
        if not set(counted) <= {*schema.numbers, *schema.categories, *schema.wide} - {*claimed}:
            raise ValueError("a column with statistics is no feature")
        width = sum(len(kind.number_slots) for kind in kinds.values())
        centre, unit = (saved_array(state[name], np.float64, width) for name in ("centre", "unit"))
        if not (unit > 0).all():
            raise ValueError("a column's unit is not positive")
        widths = width, sum(len(kind.code_slots) for kind in kinds.values()), len(schema.texts)
        dropped = (
            tuple(saved_count(at, 0, count - 1) for at in places)
            for places, count in zip(state["muted"], widths, strict=True)
        )
        return cls(schema, kinds, centre, unit, counted, ColumnMask(*dropped))


def _claims(schema: Schema) -> dict[str, str]:
    """By column, the key of the kind that claims it. The amount, and what is hashed or undecided, stay."""
    taken = {schema.roles.amount, *schema.texts, *schema.undecided}
    return {
        name: kind.key
        for kind in KINDS
        for name in getattr(schema, kind.group)
        if name not in taken and kind.claims(name)
    }


def _by_kind(
    schema: Schema, claimed: Mapping[str, str]
) -> Iterator[tuple[type[ColumnKind], tuple[str, ...]]]:
    """Each kind that the table has, with its columns."""
    if schema.sparse:
        yield SparseInput, ()
    for kind in KINDS:
        group = getattr(schema, kind.group)
        if names := tuple(name for name in group if claimed.get(name, kind.group) == kind.key):
            yield kind, names


def _first(head: Sequence[Batch], length: int) -> Head:
    """The batches that hold the first `length` rows, each with how many rows are still wanted."""
    starts = np.cumsum([0, *(batch.rows for batch in head)])
    return [(batch, length - start) for batch, start in zip(head, starts) if start < length]


def _side_by_side(blocks: list[Array | None], rows: int) -> Array:
    """The blocks as one matrix. A single one is not copied."""
    present = [block for block in blocks if block is not None] or [np.empty((rows, 0), np.float32)]
    return present[0] if len(present) == 1 else np.hstack(present)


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


_TILE = 144  # Rows. At a power of two, a tile's columns would push each other out of the cache.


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
    """`_centre_rows` for a matrix stored by column, in tiles whose rows stay in the cache."""
    turned = np.empty((raw.shape[1], _TILE), out.dtype)
    for start in range(0, raw.shape[0], _TILE):
        tile = out[start : start + _TILE]
        for j in range(raw.shape[1]):
            shift, factor, first = centre[j], unit[j], np.uint64(start)
            for i in range(np.uint64(len(tile))):
                turned[j, i] = _bounded((raw[first + i, j] - shift) * factor)
        for i in range(len(tile)):
            for j in range(raw.shape[1]):
                tile[i, j] = turned[j, i]
