"""`--explain`: the columns that move a row's score most, each with its value, its level and a sentence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from metricfit._features.encoding import Encoding
from metricfit._features.rows import MISSING_CODE, OTHER_CODE, Rows, select_columns
from metricfit._io import arrow
from metricfit._learners.cards.conditions import Condition
from metricfit._learners.cards.scorer import Card, card_of
from metricfit._model.predictor import Predictor
from metricfit._scoring.wording import OF_DATES, OF_ENTRIES, OF_NUMBERS, VALUE, Wording, levels_of, value_key
from metricfit._types import Array

_EXPLAINED_AT_ONCE = 4096
# A LIBSVM model has no list of columns to bound the number of reasons.
_MOST_SPARSE_REASONS = 1024
_TYPICAL = (0.4, 0.6)  # The ranks among the training rows between which a value is neither low nor high.


@dataclass
class _Cases:
    """Rows that are told alike: each one's place in the lists of levels and of sentences.

    A sentence is the text before the value and the text after it, or one text if it holds no value.
    """

    member: Array
    levels: list[str | None] = field(default_factory=list)
    sentences: list[list[str]] = field(default_factory=list)

    def add(self, at: Array, other: "_Cases") -> None:
        self.member[at] = len(self.levels) + other.member
        self.levels += other.levels
        self.sentences += other.sentences

    def written(self, values: arrow.Column) -> arrow.Column:
        """Each row's sentence."""
        if not self.sentences:
            return values
        before = arrow.strings([parts[0] for parts in self.sentences])
        after = arrow.strings([parts[1] if parts[1:] else "" for parts in self.sentences])
        holds_value = np.array([len(parts) > 1 for parts in self.sentences])[self.member]
        empty = arrow.strings([""])[0]
        middle = pc.coalesce(pc.if_else(arrow.from_numpy(holds_value), values, empty), empty)
        starts, ends = arrow.take(before, self.member), arrow.take(after, self.member)
        return pc.binary_join_element_wise(starts, middle, ends, empty)


class Reasons:
    """The reasons of some rows, as output `columns`. `cells` are the rows as they came."""

    def __init__(
        self, predictor: Predictor, rows: Rows, cells: Mapping[str, arrow.Column], wording: Wording
    ) -> None:
        self._predictor, self._encoding = predictor, predictor.encoding
        self._rows, self._cells, self._wording = rows, cells, wording
        self.unworded: set[str] = set()  # The columns that got a default sentence.

    def columns(self, count: int, unread: Array, *, adverse: bool) -> dict[str, Any]:
        """`reason_N` and `contribution_N`, largest in size first; `base`; `value_N`, `level_N`, `sentence_N`.

        All of a row's contributions and the base add up to its score. A row with fewer than `count`
        contributions other than 0, or with `adverse` above 0, has empty cells.
        """
        sources, terms, base = self._largest(count, adverse=adverse)
        sources[:, unread] = -1
        used = np.unique(sources[sources >= 0])
        names = arrow.strings([self._encoding.source_name(source) for source in used])
        columns = {}
        for place, (source, term) in enumerate(zip(sources, terms), 1):
            among_used = np.where(source < 0, -1, np.searchsorted(used, source))
            columns[f"reason_{place}"] = arrow.take(names, among_used)
            columns[f"contribution_{place}"] = arrow.from_numpy(term, source < 0)
        columns["base"] = arrow.from_numpy(np.full(len(unread), base), unread)
        for title, each in zip(("value", "level", "sentence"), zip(*map(self._described, sources))):
            columns |= {f"{title}_{place}": column for place, column in enumerate(each, 1)}
        return columns

    def _largest(self, count: int, *, adverse: bool) -> tuple[Array, Array, float]:
        """The sources and the contributions, each shaped (reasons, rows); and the base. -1 is no source."""
        predictor, encoding, rows = self._predictor, self._encoding, self._rows
        count = min(count, len(encoding.schema.features) or _MOST_SPARSE_REASONS)
        sources, terms = np.full((count, len(rows)), -1), np.zeros((count, len(rows)))
        base, background = 0.0, cache(partial(predictor.profile.draw, encoding))
        for number, block in enumerate(rows.blocks(_EXPLAINED_AT_ONCE)):
            matrix, base = predictor.blend.contributions(block, encoding, background)
            matrix.data *= (matrix.data > 0) | (not adverse)
            matrix.eliminate_zeros()
            row = np.repeat(np.arange(len(block)), np.diff(matrix.indptr))
            rank = np.arange(len(row)) - matrix.indptr[row]
            kept = rank < count
            order = np.lexsort((-np.abs(matrix.data), row))[kept]
            at = rank[kept], row[kept] + number * _EXPLAINED_AT_ONCE
            sources[at], terms[at] = matrix.indices[order], matrix.data[order]
        return sources, terms, base

    def _described(self, sources: Array) -> tuple[arrow.Column, ...]:
        """Each row's cell in its source, as text, with its level and its sentence."""
        pieces, places, count = [arrow.strings([])], np.full(len(sources), -1), 0
        cases = _Cases(places.copy())
        for source in np.unique(sources[sources >= 0]):
            at, name = np.flatnonzero(sources == source), self._encoding.source_name(source)
            rows = self._rows[at]
            if name in self._cells:
                cells = arrow.blanks_as_null(arrow.as_text(arrow.take(self._cells[name], at)))
            elif self._encoding.schema.sparse:
                cells = arrow.strings([f"{value:.6g}" for value in _entries(self._encoding, rows, source)])
            else:
                cells = arrow.strings([None] * len(at))
            pieces.append(cells)
            places[at], count = count + np.arange(len(at)), count + len(at)
            default = _by_level(self._predictor, name, rows, cells)
            if card := card_of(self._predictor.blend.parts):
                default = _by_condition(card, self._encoding, name, rows, default)
            cases.add(at, self._worded(name, cells, default))
        values = arrow.take(arrow.concat(pieces), places)
        return values, arrow.take(arrow.strings(cases.levels), cases.member), cases.written(values)

    def _worded(self, name: str, cells: arrow.Column, cases: _Cases) -> _Cases:
        """The cases with the user's sentences: that for the value, or else the level, or else the column."""
        given, codes, keys = self._wording.get(name, {}), np.zeros(len(cells), int), [""]
        if any(key.startswith("=") for key in given):
            codes, values = arrow.distinct(cells)
            keys += [value_key(self._encoding, name, value) for value in values.to_pylist()]
            codes = arrow.spread(np.array([at * (key in given) for at, key in enumerate(keys)])[1:], codes, 0)
        pairs, member = np.unique(cases.member * len(keys) + codes, return_inverse=True)
        worded = _Cases(member)
        for case, code in zip(*np.divmod(pairs, len(keys))):
            level = cases.levels[case]
            sentence = next((given[key] for key in (keys[code], level) if key and key in given), None)
            if sentence is None and not (level == "missing" and VALUE in given.get("", "")):
                sentence = given.get("")
            if sentence is None:
                self.unworded.add(name)
            worded.levels.append(level)
            worded.sentences.append(sentence.split(VALUE) if sentence else cases.sentences[case])
        return worded


def _by_level(predictor: Predictor, name: str, rows: Rows, cells: arrow.Column) -> _Cases:
    """How each row's cell stands against the training rows, with the default sentences."""
    encoding, member = predictor.encoding, arrow.present(cells).astype(int)
    levels, is_date = levels_of(encoding, name), name in encoding.names("dates")
    if is_date or name in encoding.categories:
        slot = encoding.slot(name, "weekday") if is_date else list(encoding.categories).index(name)
        if slot not in encoding.dropped.codes:
            codes = rows.codes[:, slot]
            member = np.where(codes == MISSING_CODE, 0, 1 + ((codes == OTHER_CODE) & ("unseen" in levels)))
    if levels == OF_ENTRIES:
        member = 3 - arrow.matches(cells, "^-?0$")
    elif levels == OF_DATES or name in encoding.names("numbers") or encoding.schema.sparse:
        slot = encoding.slot(name, "time" if is_date else "")
        ranks = predictor.profile.ranks(slot, rows.numbers[:, slot])
        ranked = 3 + (ranks > _TYPICAL[1]) - (ranks < _TYPICAL[0]) if levels else 1
        member = np.where(np.isnan(ranks), member * (name in encoding.categories), ranked)
    every = ["missing", None, *levels]  # In the order that `member` counts them.
    return _Cases(member, every, [_sentence(encoding, name, level) for level in every])


def _sentence(encoding: Encoding, name: str, level: str | None) -> list[str]:
    subject = f"column {name}" if encoding.schema.sparse else name
    if level == "missing":
        return [f"{subject} is missing"]
    if name in encoding.schema.texts and name not in encoding.schema.wide:
        return [f"the words in {subject}"]
    if (
        level in OF_NUMBERS and name not in encoding.schema.dates
    ):  # A date may count by its weekday, or a gap.
        return [f"{subject} is {level} (", ")"]
    return [f"{subject} is ", ""]


def _by_condition(card: Card, encoding: Encoding, name: str, rows: Rows, by_level: _Cases) -> _Cases:
    """The conditions on a column that gave each row its points. High and low are the sides of their cut."""
    earned = card.earned(np.array([item.holds(rows) for item in card.items]))
    patterns = (1 << np.arange(len(earned))) @ earned * len(by_level.levels) + by_level.member
    _, firsts, member = np.unique(patterns, return_index=True, return_inverse=True)
    cases = _Cases(member)
    for row in firsts:
        met = [each for item, gives in zip(card.items, earned[:, row]) if gives for each in item.conditions]
        met = [each for each in met if name in (each.slot_in(encoding).column, each.slot_in(encoding).other)]
        met = [each for each in dict.fromkeys(met) if not any(_implies(other, each) for other in met)]
        level, sides = by_level.levels[by_level.member[row]], set(map(_side, met))
        if level in OF_NUMBERS and name not in encoding.schema.dates:
            level = "high" if sides == {1} else "low" if sides == {-1} else None
        cases.levels.append(level)
        cases.sentences.append([", and ".join(each.words(encoding) for each in met)])
    return cases


def _side(condition: Condition) -> int:
    """1 if it asks for a value above a cut, -1 if below one, and otherwise 0."""
    return {">=": 1, "<": -1}.get(condition.test, 0) * (-1 if condition.negated else 1)


def _implies(strict: Condition, loose: Condition) -> bool:
    """Whether both cut one number the same way, and the first goes further."""
    side = _side(strict)
    is_alike = side != 0 and (strict.slot, side) == (loose.slot, _side(loose))
    return is_alike and side * strict.values[0] > side * loose.values[0]


def _entries(encoding: Encoding, rows: Rows, index: int) -> Array:
    if str(index) in encoding.kind_of:
        return encoding.decoded(encoding.slot(str(index)), rows.numbers)
    return select_columns(rows.sparse, np.array([index])).toarray()[:, 0]
