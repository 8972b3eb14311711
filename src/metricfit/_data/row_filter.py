"""What a model remembers of its training rows: a coarse Bloom filter (Bloom 1970) of their features.

It holds a dozen bits for a whole row, and no label. It cannot list the rows, and can only say whether a given
one was probably among them. `new_rows.py` puts that to use.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from metricfit._features.rows import of_text, of_texts
from metricfit._io import arrow
from metricfit._io.schema import Batch, Schema
from metricfit._jit import kernel
from metricfit._sampling import mixed, mixed_one, uniform
from metricfit._saved import Saved, Share, saved_array, saved_as, saved_count
from metricfit._types import Array, State

CAPACITY = 2**20  # Of a longer table, a random share of the rows is remembered.
_MOST_COPIES = 4  # A hash is kept at most so many times, which is enough to estimate `RowFilter.chance`.
_BITS_A_ROW, _PROBES = 12, 8
FALSE_MATCH = (1 - math.exp(-_PROBES / _BITS_A_ROW)) ** _PROBES
_DRIFT = 1.2  # Later rows may equal training rows by chance so much more often than training foretells.
# If fewer of a table's distinct rows than this share have no copy, nothing tells that chance. It is assumed.
_FEW_SINGLES, _ASSUMED_CHANCE = 0.1, 0.25


@kernel(inline=True)
def _bits(value: float) -> np.uint64:
    """A number as a float32, on which every format agrees. A missing one is 0."""
    bits = np.uint64(np.float32(np.float32(value) + np.float32(0)).view(np.uint32)) + np.uint64(1)
    return bits if value == value else np.uint64(0)


@kernel
def _add_rows(numbers: Array, factors: Array, out: Array) -> None:
    for i in range(numbers.shape[0]):
        total = np.uint64(0)
        for j in range(numbers.shape[1]):
            total += _bits(numbers[i, j]) * factors[j]
        out[i] += total


@kernel
def _add_columns(numbers: Array, factors: Array, out: Array) -> None:
    for j in range(numbers.shape[1]):
        factor = factors[j]
        for i in range(numbers.shape[0]):
            out[i] += _bits(numbers[i, j]) * factor


@kernel
def _add_entries(data: Array, indices: Array, indptr: Array, out: Array) -> None:
    for i in range(len(out)):
        total = np.uint64(0)
        for at in range(indptr[i], indptr[i + 1]):
            if data[at] != 0:
                total += _bits(data[at]) * (np.uint64(mixed_one(indices[at], 0)) | np.uint64(1))
        out[i] += total


@lru_cache(16)
def _factors(names: tuple[str, ...], added: tuple[str, ...] = ()) -> Array:
    """History columns count for nothing, since a row is the same whatever past it is given."""
    factors = mixed(np.array([of_text(name) for name in names], np.int64), 0) | np.uint64(1)
    return factors * np.array([name not in added for name in names], bool)


def hash_rows(batch: Batch, schema: Schema) -> Array:
    """A 64-bit hash of each row's features. Model files rely on it.

    A cell counts by its column's name, and a blank one not at all, so a column may be added later.
    """
    total = np.zeros(batch.rows, np.uint64)
    if schema.numbers:
        add = _add_columns if batch.numbers.strides[0] == batch.numbers.itemsize else _add_rows
        add(batch.numbers, _factors(schema.numbers, schema.added), total)
    for seconds, factor in zip(batch.dates.T, _factors(schema.dates)):
        total += np.nan_to_num(seconds).round().astype(np.int64).view(np.uint64) * factor
    for coded, factor in zip(batch.categories, _factors(schema.categories)):
        values = of_texts(arrow.strings(coded.values)).view(np.uint64)
        total += arrow.spread(mixed(values, 0) * factor, coded.codes, 0)
    for block in (batch.sparse, batch.hashed):
        if block is not None:
            _add_entries(block.data, block.indices, block.indptr, total)
    return mixed(total, 0)


def checksum(batch: Batch, hashes: Array) -> int:
    """A sum over the rows, with their labels and weights. Modulo 2⁶⁴, it is the same in any order."""
    assert batch.y is not None
    weight = np.ones(batch.rows) if batch.weight is None else np.sqrt(batch.weight)  # It fits a float32.
    terms = hashes * (3 + 2 * batch.y).astype(np.uint64) * (weight.astype(np.float32).view(np.uint32) | 1)
    return int(terms.sum(where=(batch.y >= 0) & (weight > 0)))


@dataclass
class RowHashes:
    """The lowest hashes of a table's rows, so the same ones however the table is read."""

    share: float = 1.0  # Of all possible hashes, those below this share are kept.
    rows: int = 0
    checksum: int = 0
    before: float = math.inf  # Rows from this time on were not learned, and `filter` leaves them out.
    copied: bool = False  # Whether equal rows are mostly copies, and not equal by chance.
    # Pairs of hashes and their rows' times, if those have any.
    _parts: list[tuple[Array, Array | None]] = field(default_factory=list)
    _held: int = 0

    def update(self, batch: Batch, schema: Schema) -> None:
        """Add the rows of a batch that training can learn from."""
        hashes = hash_rows(batch, schema)
        self.checksum = (self.checksum + checksum(batch, hashes)) % 2**64
        learned = batch.taught if batch.weight is None else batch.taught & (batch.weight > 0)
        self.rows += int(np.count_nonzero(learned))
        self.add(hashes, batch.time, learned)

    def add(self, hashes: Array, time: Array | None = None, where: Array | bool = True) -> None:
        at = np.flatnonzero(where & (uniform(hashes) < self.share))
        self._parts.append((hashes[at], None if time is None else time[at]))
        self._held += len(at) + 100  # Many small parts cost memory too.
        if self._held > 2 * CAPACITY:
            self.sorted()

    def merge(self, other: "RowHashes") -> None:
        self.share, self.rows = min(self.share, other.share), self.rows + other.rows
        self.checksum = (self.checksum + other.checksum) % 2**64
        for part in other._parts:
            self.add(*part)

    def sorted(self) -> tuple[Array, Array | None]:
        """Cut the hashes down to the capacity, and return them in order with their times."""
        hashes = np.concatenate([np.empty(0, np.uint64), *(part[0] for part in self._parts)])
        if times := [part[1] for part in self._parts if part[1] is not None]:
            order = hashes.argsort(kind="stable")
            hashes, time = hashes[order], np.concatenate(times)[order]
        else:
            time = None
            hashes.sort()
        kept = np.ones(len(hashes), bool)
        kept[_MOST_COPIES:] = hashes[_MOST_COPIES:] != hashes[:-_MOST_COPIES]
        if np.count_nonzero(kept) > CAPACITY:
            self.share = min(self.share, float(uniform(hashes[kept][CAPACITY : CAPACITY + 1])[0]))
        kept &= uniform(hashes) < self.share
        self._parts, self._held = [(hashes[kept], None if time is None else time[kept])], int(kept.sum())
        return self._parts[0]

    @property
    def repeats(self) -> bool:
        """Whether enough rows have an equal for `copied` to matter."""
        hashes = self.sorted()[0]
        return 20 * int(np.count_nonzero(hashes[1:] == hashes[:-1])) > len(hashes)

    def filter(self) -> "RowFilter | None":
        """The filter of the rows that were learned, if there are any."""
        hashes, time = self.sorted()
        learned = hashes if time is None else hashes[time < self.before]
        if not len(learned):
            return None
        starts = np.flatnonzero(np.append(True, learned[1:] != learned[:-1]))
        copies = np.diff(starts, append=len(learned))
        rows = max(self.rows * self.share * len(learned) / len(hashes), len(learned))
        if self.copied and np.mean(copies == 1) < _FEW_SINGLES:
            copies, novelty, chance = np.ones_like(copies), 1 - _ASSUMED_CHANCE, _ASSUMED_CHANCE
        else:
            novelty, chance = _good_turing(copies, rows, self.copied)
        keys, singles = learned[starts] ^ (copies > 1), int(np.count_nonzero(copies == 1))
        bits = np.zeros(max(_BITS_A_ROW * len(keys), 1024) // 8 * 8, bool)
        for probe in range(_PROBES):
            bits[_places(keys, probe, len(bits))] = True
        whole = self.checksum if len(learned) == len(hashes) else 0
        return RowFilter(np.packbits(bits), self.share, singles, len(keys) - singles, novelty, chance, whole)

    def to_state(self) -> State:
        hashes, time = self.sorted()
        return {
            "share": self.share,
            "rows": self.rows,
            "checksum": self.checksum,
            "hashes": hashes,
            "time": time,
        }

    @classmethod
    def from_state(cls, state: State) -> "RowHashes":
        loaded = cls(
            saved_as(state["share"], Share), saved_count(state["rows"]), saved_count(state["checksum"])
        )
        loaded.add(saved_array(state["hashes"], np.uint64, None), state["time"])
        return loaded


def _good_turing(copies: Array, rows: float, copied: bool) -> tuple[float, float]:
    """`RowFilter.novelty` and `chance`, from how often each distinct row came among so many (Good 1953).

    A new row equals a single one as often as a training row has just one twin.
    """
    _, singles, pairs, triples, *_ = np.bincount(copies, minlength=4).tolist()
    if copied:  # Chance makes no more pairs than the singles and the triples bear out, by Cauchy and Schwarz.
        rows, pairs = len(copies), min(pairs, math.sqrt(1.5 * singles * (math.sqrt(triples) + 2) ** 2))
    chance = _DRIFT * 2 * (pairs + 3 * math.sqrt(pairs + triples) + 5) / rows
    return singles / rows, min(chance, 1)


def _places(keys: Array, probe: int, size: int) -> Array:
    """Each key's place among `size` bits, for one of its probes."""
    bits = keys * np.uint64(pow(0x9E3779B97F4A7C15, probe + 1, 2**64))
    return ((bits >> np.uint64(32)) * np.uint64(size) >> np.uint64(32)).view(np.int64)


@dataclass(frozen=True)
class RowFilter(Saved):
    """The rows that a model trained on.

    A row that training saw more than once may be a common one, which new rows equal by chance. So it has
    another key than a single row: its hash with the last bit flipped.
    """

    bits: Array  # Packed.
    share: float  # It knows only the rows whose hash is below this share of all hashes.
    singles: int  # How many of those rows had no equal,
    repeated: int  # and how many sets of equal rows there were.
    novelty: float  # The share of new rows that will equal no training row,
    chance: float  # and at most the share that will equal a single one.
    checksum: int  # Of the whole table.

    def matches(self, hashes: Array) -> tuple[Array, Array]:
        """Which rows match a single training row, and which may be any training row."""
        known = uniform(hashes) < self.share
        single = self._holds(hashes, known)
        repeated = self._holds(hashes ^ np.uint64(1), known & bool(self.repeated))
        return single & ~repeated, single | repeated | ~known

    def _holds(self, keys: Array, where: Array) -> Array:
        at = np.flatnonzero(where)
        for probe in range(_PROBES):
            places = _places(keys[at], probe, 8 * len(self.bits))
            at = at[self.bits[places >> 3] << (places & 7) & 128 > 0]
        held = np.zeros(len(keys), bool)
        held[at] = True
        return held

    @classmethod
    def from_state(cls, state: State) -> "RowFilter":
        bits = saved_array(state["bits"], np.uint8, None)
        saved_count(len(bits), 1, 2**28)
        singles, repeated = (saved_count(state[name], 0, CAPACITY) for name in ("singles", "repeated"))
        share, novelty, chance = (saved_as(state[name], Share) for name in ("share", "novelty", "chance"))
        return cls(bits, share, singles, repeated, novelty, chance, saved_count(state["checksum"], 0, 2**64))
