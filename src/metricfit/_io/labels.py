"""Which labels are positive. Conventional pairs need no flag; any other pair is never guessed."""

import math
import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._io import arrow
from metricfit._io.schema import Schema
from metricfit._io.words import MISSING, declared_words, normalise, unescaped
from metricfit._types import Array

Seen = Sequence[tuple[Any, int]]  # Labels with their counts.

_OPPOSITE = {"0": "1", "-1": "1", "false": "true", "no": "yes", "n": "y", "f": "t"}
_NEGATIVE, _POSITIVE = frozenset(_OPPOSITE), frozenset(_OPPOSITE.values())
CONVENTIONAL = _NEGATIVE | _POSITIVE
# A named positive label also stands for these spellings of it, as when a frame holds True for a file's 1.
_SYNONYMS = (frozenset(["1", "true", "yes"]), frozenset(["0", "false", "no"]))
# Usually these mean "missing", but they can be a class: fraud/none, +/-.
MAYBE_BLANK = frozenset(["none", "-"])
_TO_LEARN_ALL = "To learn every class, give fit --metric macro-f1."


class UnclearLabels(InputError):
    """The labels so far are no clear pair. All the rows together may prove to hold many classes."""


def key(label: Any) -> str:
    return normalise(unescaped(str(label)))


def _synonyms(label: str) -> frozenset[str]:
    return next((words for words in _SYNONYMS if label in words), frozenset())


def distinct(column: arrow.Column, *, typed: bool) -> tuple[Array, list[Any], Array]:
    """Each row's code, the labels as JSON scalars in the user's spelling, and their counts.

    Where the format has types, text stays text. Where it has none, "1" is the number.
    """
    codes, cells = arrow.distinct(column)
    values: list[Any]
    if cells.type == "float":  # Widened to a double, a float32's 0.1 would be another number.
        values = [float(cell) for cell in arrow.as_text(cells).to_pylist()]
    elif arrow.is_number(cells):
        values = cells.to_pylist()
    else:
        known = arrow.typed_numbers(column)
        numbers = set() if known is None else set(np.unique(codes[~np.isnan(known)]).tolist())
        texts = (unescaped(cell or "").strip() for cell in arrow.as_text(cells).to_pylist())
        values = [
            text if typed and code not in numbers else _spelled(text) for code, text in enumerate(texts)
        ]
    values = [str(v) if isinstance(v, float) and not math.isfinite(v) else v for v in values]
    return codes, values, np.bincount(codes + 1, minlength=len(values) + 1)[1:]


def _spelled(text: str) -> Any:
    """Text, or the number that is written just so."""
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    if re.fullmatch(r"-?[0-9]{1,15}\.[0-9]{1,15}", text) and repr(float(text)) == text:
        return float(text)
    return text


def grouped(seen: Iterable[tuple[Any, int]]) -> list[tuple[Any, int]]:
    """Merge the spellings of each label under its commonest one. The commonest label comes first."""
    merged: dict[str, tuple[Any, int]] = {}
    for label, count in sorted(seen, key=lambda pair: -pair[1]):
        first, before = merged.get(key(label), (label, 0))
        merged[key(label)] = first, before + count
    return sorted(merged.values(), key=lambda pair: -pair[1])


def spell_pair(negatives: Sequence[Any], positive: Any) -> tuple[Any, Any]:
    """The labels to predict, from the negative ones that were seen, the commonest first.

    Several classes have no name together but "not" the positive one. Two labels get one type.
    """
    negative = negatives[0]
    if len(negatives) > 1 and ({*map(key, negatives)} - _NEGATIVE or rival_negatives(negatives)):
        return f"not {positive}", positive
    if type(negative) is type(positive):
        return negative, positive
    if {type(negative), type(positive)} == {int, float}:
        return float(negative), float(positive)
    return str(negative), str(positive)


def with_counts(seen: Seen, most: int = 10) -> str:
    more = f" and {len(seen) - most:,} more" if len(seen) > most else ""
    return ", ".join(f"{quote(label)} ({count:,})" for label, count in seen[:most]) + more


def never_positive(target: str | None, positive: Any, seen: Seen) -> str:
    return (
        f"No row has the positive label {quote(positive)}: column {quote(target)} holds "
        f"only {with_counts(seen)}. "
        "Both classes are needed; if another value is the positive one, name it with --positive."
    )


def _bare(text: str) -> str:
    return "".join(c for c in text if not unicodedata.category(c).startswith(("P", "Z")))


class LabelRule:
    """Sorts normalised labels into positive (1), negative (0), blank (-1) and refused (None)."""

    def __init__(self, schema: Schema, missing: Iterable[str] = ()) -> None:
        self._positive = key(schema.roles.positive)
        self._negative = None if schema.negative is None else key(schema.negative)
        self.closed = schema.closed and self._positive in _POSITIVE
        self._positives = (_synonyms(self._positive) or {self._positive}) - {self._negative}
        declared = declared_words([*missing, *schema.plan.missing_words(schema.roles.target or "")])
        self._blank = (MISSING | declared) - {self._positive, self._negative}
        if self._negative is None and not self.closed:
            self._blank -= MAYBE_BLANK
        self._has_classes = bool(schema.roles.classes) and not schema.roles.targets
        if self._has_classes:
            self._blank = (MISSING - MAYBE_BLANK) | declared
        opposite = next((no for no, yes in _OPPOSITE.items() if yes == self._positive), "other")
        self.pair = _spelled(opposite) if schema.negative is None else schema.negative, schema.roles.positive

    def side(self, label: str) -> int | None:
        if label in self._blank:
            return -1
        if self._has_classes:
            return 0
        if self.closed:
            return 1 if label in _POSITIVE else 0 if label in _NEGATIVE else None
        if label in self._positives:
            return 1
        numbers = all(isinstance(_spelled(text), int | float) for text in (label, self._positive))
        return None if not numbers and _bare(label) == _bare(self._positive) != "" else 0

    def is_foreign(self, label: str) -> bool:
        """Whether a checked label is a yes or a no where the labels themselves are other words."""
        return label in CONVENTIONAL and not {self._positive, self._negative} & CONVENTIONAL

    def refusal(self, label: Any, seen_negative: str | None = None) -> str:
        negative, positive = quote(seen_negative or self.pair[0]), quote(self.pair[1])
        if self.closed:
            return (
                f"{quote(label)} is a third label, beside {positive} and {negative}. Fix the cell, or add "
                f"--positive {shlex.quote(str(self.pair[1]))} to count every other label as negative. "
                f"{_TO_LEARN_ALL}"
            )
        return (
            f"{quote(label)} differs from the positive label {positive} only in punctuation. "
            "Spell them alike, or make them clearly different."
        )


def real(seen: Seen, positive: Any, missing: Iterable[str]) -> list[tuple[Any, int]]:
    """The labels that are not blanks, grouped. `missing` never takes one of a conventional pair."""
    left, every = _real(seen, positive, declared_words(missing)), _real(seen, positive, frozenset())
    keys = {key(label) for label, _ in every}
    return every if len(left) < 2 == len(every) and keys & _NEGATIVE and keys & _POSITIVE else left


def _real(seen: Seen, positive: Any, declared: frozenset[str]) -> list[tuple[Any, int]]:
    blank = (MISSING | declared) - {key(positive) if positive is not None else None}
    labels = [pair for pair in grouped(seen) if key(pair[0]) not in blank - MAYBE_BLANK]
    sure = [pair for pair in labels if key(pair[0]) not in blank]
    conventional = any(key(label) in CONVENTIONAL for label, _ in sure)
    return sure if len(sure) > 1 or conventional else labels


def choose_pair(seen: Seen, positive: Any, where: str) -> tuple[Any, Any]:
    """The negative label (None if none was seen) and the positive one, from the first rows' real labels."""
    if positive is not None:
        words = _synonyms(key(positive))
        same = [label for label, _ in seen if key(label) == key(positive)]
        same = same or [label for label, _ in seen if key(label) in words]
        others = [label for label, _ in seen if key(label) not in map(key, same[:1] or [positive])]
        return next((label for label in others if key(label) not in words), None), (same or [positive])[0]
    negatives = [label for label, _ in seen if key(label) in _NEGATIVE]
    positives = [label for label, _ in seen if key(label) in _POSITIVE]
    leading = [key(label) in CONVENTIONAL for label, _ in seen[:2]]
    strays = sum(count for label, count in seen if key(label) not in CONVENTIONAL)
    # With a few strays beside a conventional pair, reading on gives the better error: the line of the first.
    few = strays <= sum(count for _, count in seen) / 100
    if all(leading) and few and not rival_negatives(label for label, _ in seen):
        negative = next(iter(negatives), None)
        return negative, positives[0] if positives else _spelled(_OPPOSITE.get(key(negative), "1"))
    if len(seen) > 100:
        raise InputError(
            f"{where} holds {with_counts(seen, 3)}. Check that --target names a column of classes."
        )
    rarest = shlex.quote(str(seen[min(len(seen), 10) - 1][0])[:60])
    every = f"{_TO_LEARN_ALL} Otherwise name" if len(seen) > 2 else "Name"
    raise InputError(
        f"{where} holds {with_counts(seen)}, so the positive label is not clear. "
        f"{every} the positive one, as in: --positive {quote(rarest, 80)[1:-1]}"
    )


def rival_negatives(labels: Iterable[Any]) -> list[str]:
    """0 and -1, in the order of their appearance, if both occur. Together they make three classes."""
    negatives = [label for label in dict.fromkeys(map(key, labels)) if label in ("0", "-1")]
    return negatives if len(negatives) == 2 else []
