"""Every measure, as one record each. Adding a record is all that it takes to train for one and report it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, auto
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._options import MEASURES
from metricfit._types import Array
from metricfit.metrics._classes import CLASS_MEASURES
from metricfit.metrics._curve import SLACK, Curve, TieGroups, f_beta, ratio


class Parameter(Enum):
    """What the number in a measure's spelling stands for."""

    FPR = auto()  # A false-positive rate above 0.
    FPR_OR_ZERO = auto()
    PRECISION = auto()
    TOP = auto()  # The length of the list: an int is a count of rows, and a float a share.
    BETA = auto()


class Aim(Enum):
    """The part of the ranking that training works on. `_objectives` has the losses for each."""

    ALL_PAIRS = auto()
    UP_TO_FPR = auto()
    AT_FPR = auto()
    TOP_ROWS = auto()
    BREAK_EVEN = auto()
    F_BETA = auto()
    AVERAGE_PRECISION = auto()
    CUT_NEAR_TOP = auto()  # The measure's own threshold, which flags about as many rows as are positive.
    CUT_ANYWHERE = auto()  # The measure's own threshold, wherever that lies.


@dataclass(frozen=True, kw_only=True)
class Definition:
    """All that the library knows of one kind of measure."""

    kind: str
    spelling: str  # The whole of it, or what stands before the parameter.
    parameter: Parameter | None = None
    # From the masses of tie groups, the parameter (a TOP is a share here), and the number of groups flagged.
    formula: Callable[[TieGroups, float, int], Array]
    limits: tuple[float, float] = (0.0, 1.0)
    needs_threshold: bool = False  # Whether it judges decisions, and not only the order of the rows.
    words: str  # What it says to a reader. {} stands for the parameter.
    # The kind of its default threshold rule: "top", "fpr" or "precision", which take its parameter; "f1";
    # or "prbep". "best" is the cut at which `by_cut` is highest, and makes the measure a rule of its own.
    threshold: str
    by_cut: Callable[[TieGroups, float], Array] | None = None
    aim: Aim
    solvers: tuple[str, ...]  # The linear solvers that can train for it, the most useful first.
    # A measure that puts any two models of one table in the same order. Models are compared on its scale.
    same_order_as: str | None = None
    # If it is a rising function of AUC, which has DeLong's interval: that function.
    of_auc: Callable[[float], float] | None = None
    # Whether it is the mean height of the ROC curve, up to its parameter if it has one.
    roc_area: bool = False
    # If it is the largest of many noisy gaps, which chance inflates: the 95% point of what it reaches
    # without any signal, in units of √(1/P + 1/N).
    by_chance: float | None = None
    # Whether it counts money. A model for it learns probabilities as for AUC, and ranks by expected amount.
    by_amount: bool = False


AUC_SOLVERS = ("exact", "opauc", "opauc-sketch", "lbfgs", "cutting-plane", "subgradient")
SURROGATE_SOLVERS = ("1pmb", "2pmb", "ftrl", "cutting-plane", "subgradient")
_TOP_SOLVERS = ("smooth", *SURROGATE_SOLVERS)


def _precision_in_top(groups: TieGroups, share: float, _: int) -> Array:
    return groups.precision_in_top(share * groups.total)


def _lift(groups: TieGroups, share: float, cut: int) -> Array:
    return ratio(_precision_in_top(groups, share, cut) * groups.total, groups.positives)


def _separation(groups: TieGroups, _: float = 0.0) -> Array:
    """The true-positive rate less the false-positive rate, at every cut."""
    return ratio(groups.tp, groups.positives[..., None]) - ratio(groups.fp, groups.negatives[..., None])


DEFINITIONS = {
    definition.kind: definition
    for definition in (
        Definition(
            kind="auc",
            spelling="auc",
            formula=lambda groups, *_: groups.auc(),
            words="Chance that a positive row outranks a negative one; guessing gives 0.5",
            threshold="f1",
            aim=Aim.ALL_PAIRS,
            solvers=AUC_SOLVERS,
            of_auc=lambda auc: auc,
            roc_area=True,
        ),
        Definition(
            kind="gini",
            spelling="gini",
            formula=lambda groups, *_: 2 * groups.auc() - 1,
            limits=(-1.0, 1.0),
            words="Twice AUC, less 1; guessing gives 0",
            threshold="f1",
            aim=Aim.ALL_PAIRS,
            solvers=AUC_SOLVERS,
            same_order_as="auc",
            of_auc=lambda auc: 2 * auc - 1,
        ),
        Definition(
            kind="ks",
            spelling="ks",
            formula=lambda groups, *_: np.abs(_separation(groups)).max(axis=-1),
            words="Kolmogorov-Smirnov: the widest gap between the two classes' shares above any score",
            threshold="best",
            by_cut=_separation,
            aim=Aim.CUT_ANYWHERE,
            solvers=("smooth", "plugin"),
            by_chance=1.36,
        ),
        Definition(
            kind="ap",
            spelling="ap",
            formula=lambda groups, *_: groups.average_precision(),
            words="Precision, averaged over the positives from the top of the list down",
            threshold="f1",
            aim=Aim.AVERAGE_PRECISION,
            solvers=("smooth",),
        ),
        Definition(
            kind="pauc",
            spelling="pauc@",
            parameter=Parameter.FPR,
            formula=lambda groups, limit, _: groups.partial_auc(limit),
            words="Mean share of positives found, at false-alarm rates up to {}",
            threshold="fpr",
            aim=Aim.UP_TO_FPR,
            solvers=_TOP_SOLVERS,
            roc_area=True,
        ),
        Definition(
            kind="recall_fpr",
            spelling="recall@fpr=",
            parameter=Parameter.FPR_OR_ZERO,
            formula=lambda groups, limit, _: groups.recall_at_fpr(limit),
            words="Share of positives found, at a false-alarm rate of at most {}",
            threshold="fpr",
            aim=Aim.AT_FPR,
            solvers=_TOP_SOLVERS,
        ),
        Definition(
            kind="recall_precision",
            spelling="recall@precision=",
            parameter=Parameter.PRECISION,
            formula=lambda groups, limit, _: groups.recall_at_precision(limit),
            words="Share of positives found, at a precision of at least {}",
            threshold="precision",
            aim=Aim.CUT_NEAR_TOP,
            solvers=("smooth",),
        ),
        Definition(
            kind="prec",
            spelling="prec@",
            parameter=Parameter.TOP,
            formula=_precision_in_top,
            words="Share of the top {} that are positive",
            threshold="top",
            aim=Aim.TOP_ROWS,
            solvers=_TOP_SOLVERS,
        ),
        Definition(
            kind="lift",
            spelling="lift@",
            parameter=Parameter.TOP,
            formula=_lift,
            limits=(0.0, np.inf),
            words="How many times commoner positives are in the top {} than in all; guessing gives 1",
            threshold="top",
            aim=Aim.TOP_ROWS,
            solvers=_TOP_SOLVERS,
            same_order_as="prec",
        ),
        Definition(
            kind="amount",
            spelling="amount@",
            parameter=Parameter.TOP,
            formula=lambda groups, share, _: groups.amount_in_top(share * groups.total),
            words="Share of the positives' total amount that is in the top {}",
            threshold="top",
            aim=Aim.ALL_PAIRS,
            solvers=AUC_SOLVERS,
            by_amount=True,
        ),
        Definition(
            kind="prbep",
            spelling="prbep",
            formula=lambda groups, *_: groups.precision_in_top(groups.positives),
            words="Precision when as many rows are flagged as there are positives",
            threshold="prbep",
            aim=Aim.BREAK_EVEN,
            solvers=_TOP_SOLVERS,
        ),
        Definition(
            kind="fbeta",
            spelling="f",
            parameter=Parameter.BETA,
            formula=lambda groups, beta, cut: groups.at_cut("fbeta", cut, beta),
            needs_threshold=True,
            words="Balance of precision and recall at the threshold",
            threshold="best",
            by_cut=lambda groups, beta: f_beta(groups.tp, groups.fp, groups.positives, beta),
            aim=Aim.F_BETA,
            solvers=("smooth", "plugin", "stamp", *SURROGATE_SOLVERS),
        ),
        Definition(
            kind="accuracy",
            spelling="accuracy",
            formula=lambda groups, _, cut: groups.at_cut("accuracy", cut),
            needs_threshold=True,
            words="Share of rows that are classed rightly at the threshold",
            threshold="best",
            by_cut=lambda groups, _: groups.tp - groups.fp,
            aim=Aim.CUT_ANYWHERE,
            solvers=("smooth", "plugin"),
        ),
    )
}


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
