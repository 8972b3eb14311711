"""The sufficient conditions for consistency, and whether a loss's facts meet them."""

from typing import NamedTuple

from metricfit.consistency._shapes.shape import Facts

_WORDS = {
    "defined": "defined for every t",
    "convex": "convex",
    "calibrated": "calibrated (differentiable at 0, with a negative slope)",
    "bounded_below": "bounded below",
    "differentiable": "differentiable",
    "non_increasing": "non-increasing",
    "quadratic": "a parabola",
}
_BASIC = ("defined", "convex", "calibrated", "bounded_below")
_SMOOTH = (*_BASIC, "differentiable", "non_increasing")


class Theorem(NamedTuple):
    name: str
    conditions: tuple[str, ...]


_CALIBRATION = "the calibration theorem of Bartlett, Jordan and McAuliffe (2006)"
_MULTICLASS = Theorem("the multi-class theorems of Zhang (2004) and Tewari and Bartlett (2007)", _SMOOTH)
_THEOREMS: dict[tuple[str, str | None], list[Theorem]] = {
    ("binary", None): [Theorem(_CALIBRATION, _BASIC)],
    ("auc", None): [
        Theorem("the sufficient condition of Gao and Zhou (2015)", _SMOOTH),
        Theorem("the square-loss theorem of Gao et al. (2013)", (*_BASIC, "quadratic")),
    ],
    ("multiclass", "pairwise"): [_MULTICLASS],
    ("multiclass", "one-vs-all"): [_MULTICLASS],
    ("multilabel", "pairwise"): [],
    ("multilabel", "weighted"): [
        Theorem(
            "the reduction of Dembczyński et al. (2012), since such a loss keeps the order of probabilities",
            _SMOOTH,
        )
    ],
    ("multilabel", "one-vs-all"): [Theorem(f"Gao and Zhou (2013), from {_CALIBRATION}", _BASIC)],
}


def proof(facts: Facts, task: str, strategy: str | None) -> str | None:
    """The grounds for consistency, if every condition of some theorem is established."""
    for theorem in _THEOREMS[task, strategy]:
        if all(getattr(facts, condition) for condition in theorem.conditions):
            *first, last = (_WORDS[condition] for condition in theorem.conditions[1:])
            return f"The loss is proved {', '.join(first)} and {last}. It is consistent by {theorem.name}."
    return None


def open_condition(facts: Facts, task: str, strategy: str | None) -> str:
    """Which condition stands between the loss and a theorem."""
    theorems = _THEOREMS[task, strategy]
    for condition in theorems[0].conditions if theorems else ("defined", "convex"):
        if getattr(facts, condition) is None:
            return f"It is open whether the loss is {_WORDS[condition]}: no proof was found."
        if not getattr(facts, condition):
            needs = "The theorems used here need a loss that is"
            return f"{needs} {_WORDS[condition]}, but {facts.failures[condition]}."
    return "No theorem makes a convex pairwise loss consistent for ranking labels."
