"""A measure with its parameter: how it is spelled and parsed, and its value on a curve."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from metricfit._errors import InputError, quote
from metricfit._options import MEASURES
from metricfit._types import Array
from metricfit.metrics._classes import CLASS_MEASURES
from metricfit.metrics._curve import Curve
from metricfit.metrics._definitions import (
    DEFINITIONS,
    Definition,
    Parameter,
)
from metricfit.metrics._tie_groups import SLACK, TieGroups

_NUMBER = re.compile(r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[+-]?\d{1,3})?)(%?)", re.ASCII)


def parse_number(text: str) -> int | float | None:
    """Read `500` as an int, and `0.05` or `5%` as the same float. None if it is no usable number."""
    match = _NUMBER.fullmatch(text.strip().lower())
    if match is None:
        return None
    number = float(Decimal(match[1]).scaleb(-2 if match[2] else 0))
    if number and not 1e-12 <= abs(number) <= 1e15:
        return None
    return int(number) if match[0].isdecimal() else number


def spell(number: float) -> str:
    """The shortest decimal that reads back as `number`, with no exponent."""
    return format(Decimal(repr(float(number))).normalize(), "f")


def rounded(number: float) -> str:
    """Spell a number for a sentence: three digits or all the whole ones, with no exponent."""
    return f"{number:,.0f}" if abs(number) >= 100 else spell(float(f"{number:.3g}"))


def spell_top(k: float) -> str:
    """Spell a count or a share of the top of a list. The whole list is 1.0, since 1 is one row."""
    return str(k) if isinstance(k, int) else "1.0" if k == 1 else spell(k)


def check_top(k: float, name: str) -> int | float:
    """Return a count as an int and a share as a float, or say why `k` is neither."""
    if isinstance(k, float) and k > 1 and k.is_integer():
        k = int(k)
    if not (k >= 1 if isinstance(k, int) else 0 < k <= 1):
        raise InputError(
            f"{name} needs a count of rows, such as 500, or a share above 0 and up to 1, "
            f"such as 0.02 or 2%. It got {k}."
        )
    return k


def share_of(count: int, rows: float, name: str) -> float:
    """A count of rows as a share of `rows`."""
    if count > rows * (1 + 1e-9):
        raise InputError(
            f"{name} needs at least {count:,} rows (or that total weight), and there are {rounded(rows)}. "
            "Ask for fewer, or for a share such as 2%."
        )
    return min(1.0, float(count / rows))


@dataclass(frozen=True)
class Measure:
    """What a model is judged on: the `kind` of one of `DEFINITIONS`, and its parameter."""

    kind: str
    value: float | int | None = None

    def __post_init__(self) -> None:
        if self.definition.parameter:
            object.__setattr__(self, "value", _check_parameter(self.definition, self.value))

    @property
    def definition(self) -> Definition:
        return DEFINITIONS[self.kind]

    @property
    def key(self) -> str:
        """The spelling used in JSON."""
        number = "" if self.value is None else (spell if self.top is None else spell_top)(self.value)
        return self.definition.spelling + number

    @property
    def needs_threshold(self) -> bool:
        return self.definition.needs_threshold

    @property
    def top(self) -> float | int | None:
        """The count or share of rows that it looks at, if that is its parameter."""
        return self.value if self.definition.parameter is Parameter.TOP else None

    @property
    def max_fpr(self) -> float | None:
        """The false-positive rate that it looks up to, if that is its parameter."""
        return self.value if self.definition.parameter in (Parameter.FPR, Parameter.FPR_OR_ZERO) else None

    @property
    def is_count(self) -> bool:
        """Whether it names a number of rows, as `prec@500` does."""
        return isinstance(self.value, int)

    @property
    def has_mcclish_scale(self) -> bool:
        return self.definition.roc_area and self.value is not None

    @property
    def for_comparing(self) -> "Measure":
        """A measure from 0 to 1 that puts models in the same order."""
        return replace(self, kind=self.definition.same_order_as or self.kind)

    @property
    def for_training(self) -> "Measure":
        """What candidates are trained for and compared by."""
        return AUC if self.definition.by_amount else self

    def as_share(self, rows: float) -> "Measure":
        """Turn a count of so many rows into a share, which any part of those rows can use."""
        if isinstance(self.value, int):
            return replace(self, value=share_of(self.value, rows, self.key))
        return self

    def __str__(self) -> str:
        return self.key


def _check_parameter(definition: Definition, given: Any) -> float | int:
    parameter = definition.parameter
    name = "F-beta" if parameter is Parameter.BETA else definition.spelling
    number = given.item() if hasattr(given, "item") else given
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise InputError(f"{name} needs a number, not {quote(number)}.")
    if parameter is Parameter.TOP:
        return check_top(number, name)
    if parameter is Parameter.BETA:
        if not 0 < number < 1e100:
            raise InputError(f"{name} needs a beta above 0, as in f1, f2 or f0.5. It got {number}.")
    elif not (0 < number <= 1 or (number == 0 and parameter is Parameter.FPR_OR_ZERO)):
        raise InputError(f"{name} needs a rate above 0 and up to 1, such as 0.05 or 5%. It got {number}.")
    return float(number)


AUC = Measure("auc")


def find_measure(text: str) -> Measure | None:
    """The measure that the text spells, if any. One with an impossible parameter is an error."""
    folded = re.sub(r"\s*([@=%])\s*", r"\1", text[:200].strip().lower())
    for kind, definition in DEFINITIONS.items():
        if not folded.startswith(definition.spelling):
            continue
        rest = folded[len(definition.spelling) :]
        if definition.parameter is None and not rest:
            return Measure(kind)
        if definition.parameter and (number := parse_number(rest)) is not None:
            if definition.parameter is Parameter.TOP and rest.endswith("%") and number > 1:
                raise InputError(f"{quote(text)} asks for more than all the rows. Give a share up to 100%.")
            return Measure(kind, number)
    return None


def parse_measure(text: "str | Measure") -> Measure:
    """Read a measure such as `auc` or `pAUC@5%`, in any letter case."""
    if isinstance(text, Measure):
        return text
    if measure := find_measure(str(text)):
        return measure
    if str(text).strip().lower() in CLASS_MEASURES:
        raise InputError(
            f"{quote(text)} is for a model of many classes or labels, which fit trains without --positive."
        )
    raise InputError(f"{quote(text)} is not a measure. Write one like these: {MEASURES}.")


def _top_share(measure: Measure, top: float, curve: Curve) -> float:
    """The share of the curve's weight that the top of the list holds."""
    if isinstance(top, int):
        return share_of(top, curve.total, measure.key)
    if not curve.unit:
        return top
    rows = math.ceil(top * curve.total / curve.unit * (1 - SLACK))
    return min(1.0, rows * curve.unit / curve.total)


def formula(measure: Measure, curve: Curve, threshold: float = 0.0) -> Callable[[TieGroups], Array]:
    """The measure as a function of masses that are laid out like the curve's."""
    number = float(measure.value or 0.0) if measure.top is None else _top_share(measure, measure.top, curve)
    cut = curve.cut(threshold) if measure.needs_threshold else 0
    return lambda groups: measure.definition.formula(groups, number, cut)


def value(measure: Measure, curve: Curve, threshold: float = 0.0, *, clipped: bool = True) -> float:
    """The measure on a curve. A row is flagged if its score is above the threshold."""
    curve.require_both_classes(measure.key)
    lowest, highest = measure.definition.limits if clipped else (-math.inf, math.inf)
    return min(highest, max(lowest, float(formula(measure, curve, threshold)(curve.groups))))


def mcclish(pauc: float, max_fpr: float) -> float:
    """Partial AUC rescaled so that chance is 1/2, as scikit-learn's `max_fpr` reports it."""
    return (1 + (2 * pauc - max_fpr) / (2 - max_fpr)) / 2
