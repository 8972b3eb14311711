"""Which rows must be held out together: those of one person or ID, copies, and near copies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from metricfit._data.sample import BLANK_KEY, LabelledRows
from metricfit._features.rows import Rows, fingerprints, places
from metricfit._fit.copies import SAME_LABEL, agreement, are_copies, joined, sets_of
from metricfit._fit.near_copies import near_copies
from metricfit._fit.read import Sample
from metricfit._sampling import mixed
from metricfit._types import Array

IDENTICAL, NEARLY_IDENTICAL = "(identical rows)", "(nearly identical rows)"
_FEWEST_GROUPS = 5
_PLACEHOLDER = 0.1  # A key that this share of the rows have, and far more than others, stands for "unknown".
_LEAST_SHARE = 0.01  # Of the rows, that a further relation must join.
_LARGEST_GROUP = 0.2  # Of the rows. Relations that chain up more than this leave nothing to hold out.
_CLUSTERED = 2.5  # Standard errors.
_FEWEST_WORDS = 5  # Texts of fewer words are equal by chance.


@dataclass(frozen=True)
class Together:
    """Gives any row of the table its group. A row goes by its key, or without one by its cells."""

    names: list[str]  # Of the columns, and of the kinds of copy.
    key: int | None  # A place in `Schema.keys`.
    common: Array  # The keys and the fingerprints that too many rows have. Those rows stand alone.
    # Groups of the sample that are related in further ways, sorted, and the group that each joins.
    members: Array
    leaders: Array

    @property
    def holds_beyond_sample(self) -> bool:
        """Whether rows that the sample dropped join all the rows that they are related to."""
        return not len(self.members)

    def groups(self, rows: LabelledRows) -> Array:
        if self.key is None or rows.keys is None:
            groups = fingerprints(rows.rows)
        else:
            groups = rows.keys[:, self.key].copy()
            if len(unknown := np.flatnonzero(np.isin(groups, self.common))):
                groups[unknown] = fingerprints(rows.rows[unknown])
        groups = np.where(np.isin(groups, self.common), rows.priority.view(np.uint64), groups)
        if len(self.members):
            at = places(self.members, groups.view(np.int64))
            groups = np.where(at < 0, groups, self.leaders[at])
        return groups


def find_related(sample: Sample) -> Together | None:
    """The relations among the rows. Of many classes, the first that shows any decides."""
    return next(filter(None, map(_related, sample.views())), None)


def _related(sample: Sample) -> Together | None:
    """Find the relations among the rows, and join them. The first is one that holds beyond the sample."""
    rows, schema = sample.drawn.rows(), sample.encoding.schema
    rates = rows.counts() / sample.drawn.seen
    identical, common = sets_of(fingerprints(rows.rows))
    relations: dict[str, Array] = {}
    key = None
    for at, leader, placeholders in _repeating_keys(sample):
        relations[schema.keys[at]] = leader
        if key is None:
            key, common = at, np.concatenate([common, placeholders, [BLANK_KEY]])
    if are_copies(identical, rows.rows, rows.y, rates):
        relations[IDENTICAL] = identical
    together = Together(list(relations)[:1], key, common, np.empty(0, np.int64), np.empty(0, np.uint64))
    near = near_copies(rows, sample.encoding, sample.drawn.seen)
    near = _same_text(rows, rates) if near is None else near
    if near is not None and not _are_remembered(sample, near):
        relations[NEARLY_IDENTICAL] = near
    if not relations:
        return None
    together = _with_further_relations(together, rows, relations)
    return together if together.names else None


def _repeating_keys(sample: Sample) -> Iterator[tuple[int, Array, Array]]:
    """The keys that join rows: the first that names people, and any whose rows share their labels.

    Each comes as its place, the first row with each row's value, and its placeholders.
    """
    rows, schema = sample.drawn.rows(), sample.encoding.schema
    for at, values in enumerate(() if rows.keys is None else rows.keys.T):
        leader, placeholders = sets_of(
            np.where(values == BLANK_KEY, rows.priority.view(np.uint64), values), _PLACEHOLDER
        )
        sizes = np.bincount(leader)
        if np.count_nonzero(sizes) < _FEWEST_GROUPS or (sizes.max() < 2 and not len(placeholders)):
            continue
        if (at == 0 and schema.has_people) or _clustering(rows.y, leader) > _CLUSTERED:
            yield at, leader, placeholders


def _clustering(y: Array, leader: Array) -> float:
    """By how many standard errors the rows of a set agree in their label."""
    away, sizes = y - y.mean(), np.bincount(leader)
    pairs = float(sizes @ (sizes - 1.0)) / 2
    products = float(np.sum(np.bincount(leader, away) ** 2) - away @ away) / 2
    return products / math.sqrt(pairs) / float(y.var()) if pairs else 0.0


def _are_remembered(sample: Sample, leader: Array) -> bool:
    """Whether these sets are the people of --remember, who are to be learned and not held out."""
    codes, joins = sample.rows.rows.codes, leader != np.arange(len(leader))
    named = (
        at
        for at, name in enumerate(sample.encoding.categories)
        if name in sample.encoding.schema.roles.remember
    )
    return any(np.mean(codes[leader[joins], at] == codes[joins, at]) > 0.5 for at in named)


def _same_text(rows: LabelledRows, rates: Array) -> Array | None:
    """The sets of rows that have the same long text, if they share their labels."""
    if (words := rows.rows.sparse) is None:
        return None
    prints = fingerprints(Rows(rows.rows.numbers[:, :0], rows.rows.codes[:, :0], words))
    short = np.diff(words.indptr) < _FEWEST_WORDS
    leader = sets_of(np.where(short, mixed(np.arange(len(rows)), 0), prints))[0]
    return leader if agreement(leader, rows.y, rates) >= SAME_LABEL else None


def _with_further_relations(together: Together, rows: LabelledRows, relations: dict[str, Array]) -> Together:
    """Join the groups that the other relations link, unless those add little, or would leave too few."""
    first = together.groups(rows)
    known, start, member = np.unique(first.view(np.int64), return_index=True, return_inverse=True)
    leader, names, own = start[member], list(together.names), np.arange(len(rows))
    for name, other in relations.items():
        parted = leader[other] != leader
        if name in names or max(parted[rows.y].mean(), parted[~rows.y].mean()) < _LEAST_SHARE:
            continue
        both = joined(np.tile(own, 2), np.concatenate([leader, other]), len(rows))
        if np.bincount(both).max() <= _LARGEST_GROUP * len(rows):
            leader, names = both, [*names, name]
    moved = leader[start] != start
    return replace(together, names=names, members=known[moved], leaders=first[leader[start[moved]]])
