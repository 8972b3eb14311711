"""Finding near copies: rows that differ in a few cells, or by a little in each, and share their labels.

It is record linkage (Fellegi and Sunter 1969). Rows that sort side by side are compared, and two are linked
if they agree so well that no other row of the table is likely to by chance.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.encoding import Encoding
from metricfit._features.rows import fingerprints
from metricfit._fit.copies import SAME_LABEL, agreement, joined, sets_of
from metricfit._runtime import in_order
from metricfit._sampling import evenly
from metricfit._types import Array

_SCREENED_PAIRS, _MOST_SCREENED = 1_000, 50_000  # The pairs that a screen would hold if every row had a twin.
_AT_ONCE = 2**15  # Pairs.
_MOST_COLUMNS, _GLANCED_ROWS = 24, 300
_REDUNDANT = 0.98  # Columns whose ranks correlate so well count once.
_ROUNDS, _COARSE_BINS = 6, 8
_CLOSE = 0.05  # Two numbers are close if no more than this share of the rows lies as near.
_MOST = 0.7  # Close cells count only if this share of the columns agree.
# The log of the odds against a row having a link by chance: to believe in near copies, and then to find them.
_SURE, _LIKELY = 6.0, 2.0
# Rows that share so many measurements are of one person, even if their labels agree but little. That holds
# if most rows have such others: derived columns can agree in a few.
_MEASUREMENTS, _SOME_AGREEMENT = 3, 0.1


@dataclass(frozen=True)
class _Column:
    """A column as the share of the rows below each cell's value, and the share that have that value."""

    below: Array
    equal: Array
    ordered: bool

    @classmethod
    def of(cls, rows: LabelledRows, place: int) -> "_Column":
        """The column at a place among the numbers and then the codes."""
        numbers = rows.rows.numbers.shape[1]
        cells = rows.rows.numbers[:, place] if place < numbers else rows.rows.codes[:, place - numbers]
        _, member, sizes = np.unique(cells, return_inverse=True, return_counts=True)
        below, equal = (np.float32(counts / len(cells)) for counts in (sizes.cumsum() - sizes, sizes))
        return cls(np.take(below, member), np.take(equal, member), place < numbers)

    def surprise(self, first: Array, second: Array) -> tuple[Array, Array]:
        """For pairs of rows, minus the log of the chance to agree so well, or 0; and which are equal."""
        gap, chance = np.abs(self.below.take(first) - self.below.take(second)), self.equal.take(first)
        near = 2 * gap + np.maximum(chance, self.equal.take(second)) if self.ordered else 1.0
        # There are many ways to be close, which the factor allows for.
        if_unequal = np.maximum(np.minimum(math.e * near, 1), near >= _CLOSE)
        return -np.log(np.minimum(if_unequal, chance + (gap != 0))), gap == 0


def near_copies(rows: LabelledRows, encoding: Encoding, seen: Array) -> Array | None:
    """For each row of a sample, the first of its near copies; or None. The table has `seen` of each class."""
    total = int(seen.sum())
    screen = rows.subset(
        np.ones(len(rows), bool), min(math.isqrt(2 * _SCREENED_PAIRS * total), _MOST_SCREENED)
    )
    screen = screen[np.sort(np.unique(fingerprints(screen.rows), return_index=True)[1])]
    if len(columns := _telling_columns(screen)) < 2:
        return None
    first, second = np.divmod(_neighbours(list(columns.values())), len(screen))
    surprise, equal = _compared(list(columns.values()), first, second)
    places, rates, needed = np.array(list(columns)), screen.counts() / seen, math.log(total) + _SURE

    def confirmed(linked: Array, least: float) -> Array | None:
        """Every set of the sample, if their labels agree as those of these links do."""
        if agreement(_sets(first[linked], second[linked], len(screen)), screen.y, rates) < least:
            return None
        shared = (surprise[:, linked] > 0).mean(axis=1) > 0.5
        leader = _every_set(rows, places[shared], total) if shared.sum() > 1 else np.arange(len(rows))
        return leader if agreement(leader, rows.y, rows.counts() / seen) >= least else None

    if not (linked := _evidence(surprise, equal) > needed).any():
        return None
    if (leader := confirmed(linked, SAME_LABEL)) is not None:
        return leader
    measured = np.array([_has_fractions(screen, encoding, place) for place in places])
    linked = equal[measured].sum(axis=0) >= _MEASUREMENTS
    linked &= _evidence(surprise * equal * measured[:, None], equal) > needed
    if not linked.any():
        return None
    # A shop's rows share its measurements too. It is known by a code of about as many values as those have.
    shares = np.array([column.equal.mean() for column in columns.values()])
    shared = equal[:, linked].all(axis=1)
    if (shared & ~measured & (shares < 2 * shares[measured & shared].max(initial=0))).any():
        return None
    leader = confirmed(linked, _SOME_AGREEMENT)
    is_common = leader is not None and np.mean(np.bincount(leader)[leader] > 1) > len(rows) / total / 2
    return leader if is_common else None


def _every_set(rows: LabelledRows, places: Array, total: int) -> Array:
    """Link all the rows, by the columns in which near copies agree."""
    columns = list(in_order(partial(_Column.of, rows), places))
    pairs = np.sort(_neighbours(columns))
    first, second = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(rows))

    def evidence(start: int) -> Array:
        return _evidence(
            *_compared(columns, first[start : start + _AT_ONCE], second[start : start + _AT_ONCE])
        )

    linked = (
        np.concatenate(list(in_order(evidence, range(0, len(first), _AT_ONCE)))) > math.log(total) + _LIKELY
    )
    return _sets(first[linked], second[linked], len(rows))


def _sets(first: Array, second: Array, rows: int) -> Array:
    """The sets that links make, but for huge ones: those are chains through a dense part of the table."""
    return sets_of(joined(first, second, rows))[0]


def _telling_columns(rows: LabelledRows) -> dict[int, _Column]:
    """By place, the columns of most values, without those that repeat another."""
    few = rows.rows[evenly(rows, _GLANCED_ROWS)]
    ordered = np.sort(np.nan_to_num(np.hstack([few.numbers, few.codes])), axis=0)
    changes = np.count_nonzero(np.diff(ordered, axis=0), axis=0)
    places = [int(place) for place in np.argsort(-changes, kind="stable")[:_MOST_COLUMNS] if changes[place]]
    columns = list(in_order(partial(_Column.of, rows), places))
    if len(columns) < 2:
        return {}
    with np.errstate(invalid="ignore", divide="ignore"):
        alike = np.abs(np.corrcoef([column.below[evenly(rows, _GLANCED_ROWS)] for column in columns]))
    repeats = np.tril(alike > _REDUNDANT, -1).any(axis=1)
    return {place: column for place, column, repeat in zip(places, columns, repeats) if not repeat}


def _has_fractions(rows: LabelledRows, encoding: Encoding, place: int) -> bool:
    if place >= len(encoding.plain_numbers):
        return False
    cells = encoding.original(place, rows.rows.numbers[:_GLANCED_ROWS, place])
    return bool(np.mean(np.abs(cells - cells.round()) > 1e-3) > 0.5)


def _neighbours(columns: list[_Column]) -> Array:
    """Pairs of rows that lie side by side when sorted by some of the columns, exactly or in coarse bins.

    A pair is the number of rows times its first, plus its second.
    """
    rng, rows, pairs = np.random.default_rng(0), len(columns[0].below), []
    for turn in range(_ROUNDS):
        key, room = np.zeros(rows, np.int64), 2**62
        for column in (columns[at] for at in rng.permutation(len(columns))):
            bins = _COARSE_BINS if turn % 2 and column.ordered else math.ceil(1 / column.equal.min())
            if (room := room // (bins + 1)) < 1:
                break
            key = key * (bins + 1) + (column.below * bins + rng.random()).astype(np.int64)
        order = key.argsort()
        pairs.append(np.minimum(order[1:], order[:-1]) * rows + np.maximum(order[1:], order[:-1]))
    return np.concatenate(pairs)


def _compared(columns: list[_Column], first: Array, second: Array) -> tuple[Array, Array]:
    """The `surprise` of pairs of rows, and where they are equal, each shaped (columns, pairs)."""
    surprise, equal = zip(*in_order(lambda column: column.surprise(first, second), columns))
    return np.array(surprise), np.array(equal)


def _evidence(surprise: Array, equal: Array) -> Array:
    """Minus the log of the chance that two rows agree so well, in any choice of so many columns."""
    width, agrees = len(surprise), surprise != 0
    agrees &= equal | (agrees.sum(axis=0, dtype=np.uint8) >= _MOST * width)
    choices = np.log([math.comb(width, count) for count in range(width + 1)])
    return np.einsum("ij,ij->j", surprise, agrees) - choices[agrees.sum(axis=0, dtype=np.uint8)]
