"""Every measure, as one record each. Adding a record is all that it takes to train for one and report it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from metricfit._types import Array
from metricfit.metrics._tie_groups import TieGroups, f_beta, ratio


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
