"""A target of many classes: telling it from a pair of labels, a number or an ID, and naming its classes."""

import hashlib
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._io.labels import CONVENTIONAL, MAYBE_BLANK, Seen, grouped, key, rival_negatives, with_counts
from metricfit._io.words import MISSING
from metricfit._types import Array

MOST_CLASSES = 100  # And labels. Each has a model of its own.
_FEWEST_BESIDE_A_PAIR = 10  # With fewer rows, a third label beside yes and no is more likely a slip.
_MOST_WHOLE_NUMBERS, _MOST_FRACTIONS = 30, 10  # More distinct numbers than these are a quantity.
_FEWEST_IDS = 20


def class_ids(labels: Iterable[Any]) -> Array:
    """A number for each label, the same for all its spellings. It needs no list of the classes."""
    digests = b"".join(hashlib.blake2b(key(label).encode(), digest_size=8).digest() for label in labels)
    return np.frombuffer(digests, np.int64)


def members(cells: Array, names: Sequence[Any]) -> Array:
    """From `Batch.classes` to which of the named classes each row is in, shaped (rows, classes)."""
    return cells if cells.ndim == 2 else cells[:, None] == class_ids(names)


def without_blanks(seen: Seen, declared: frozenset[str]) -> Seen:
    return [pair for pair in grouped(seen) if key(pair[0]) not in (MISSING - MAYBE_BLANK) | declared]


def are_many(seen: Seen) -> bool:
    """Whether grouped labels are three classes or more, and not a conventional pair with a few slips."""
    if len(seen) < 3 or not all(key(label) in CONVENTIONAL for label, _ in seen[:2]):
        return len(seen) >= 3
    pair = (CONVENTIONAL | MAYBE_BLANK) - {*rival_negatives(label for label, _ in seen)[1:]}
    others = [count for label, count in seen if key(label) not in pair]
    return max(others, default=0) >= _FEWEST_BESIDE_A_PAIR or sum(others) > sum(n for _, n in seen) / 100


def check_classes(seen: Seen, where: str, target: str, *, told: bool) -> None:
    """Refuse an ID, a quantity, and too many classes. With `told`, the user has called it a category."""
    values, rows = [label for label, _ in seen], sum(count for _, count in seen)
    holds = f"{where} holds {len(seen):,} distinct values in {rows:,} rows"
    numeric = all(isinstance(value, int | float) for value in values)
    whole = numeric and all(value == int(value) for value in values)
    if (whole or not numeric) and len(seen) > max(rows / 2, _FEWEST_IDS):
        raise InputError(f"{holds}, as an ID does. Check that --target names a column of classes.")
    if numeric and not told and len(seen) > (_MOST_WHOLE_NUMBERS if whole else _MOST_FRACTIONS):
        codes = f" If the numbers are classes, add --type {shlex.quote(target + '=category')}."
        raise InputError(
            f"{holds}, from {min(values):g} to {max(values):g}. That looks like a quantity, and metricfit "
            "predicts classes, not numbers. Check --target, or cut the column into bands."
            f"{codes if len(seen) <= MOST_CLASSES else ''}"
        )
    if len(seen) > MOST_CLASSES:
        raise InputError(
            f"{holds}, and the limit is {MOST_CLASSES} classes. Check that --target names a column of "
            "classes, or join the rare ones."
        )


def in_order(seen: Seen, target: str, fewest: int) -> dict[Any, int]:
    """The rows of each class, by labels of one type in their order. Each class needs the `fewest` rows."""
    if len(seen) < 2:
        raise InputError(f"Training needs two classes or more, and {quote(target)} holds {len(seen)}.")
    if rare := [pair for pair in seen if pair[1] < fewest]:
        raise InputError(
            f"Training needs at least {fewest} rows of each class, and column {quote(target)} has too few of "
            f"{with_counts(rare)}. Correct the label, join it with another class, or leave its rows out, as "
            f"with --missing {quote(f'{target}={rare[0][0]}', 80)}."
        )
    types = {type(label) for label, _ in seen}
    kind = types.pop() if len(types) == 1 else float if types == {int, float} else str
    return dict(sorted((kind(label), count) for label, count in seen))
