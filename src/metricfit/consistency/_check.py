"""`check_loss`: a proof that a loss is consistent, else a counterexample, else the condition that is open."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, NamedTuple

from metricfit._errors import InputError, check_choice, quote
from metricfit._objectives.formula import LossLike, parse_loss
from metricfit.consistency._counterexamples import Counterexample, PossibleCounterexample, verified
from metricfit.consistency._proofs import GAVE_UP, Facts, ProvedShape
from metricfit.consistency._searches import at_kinks, at_limit, misranked_labels, uncalibrated
from metricfit.consistency._shapes import SampledShape, Shape

# Task: its strategies, each with its name in a sentence.
TASKS: dict[str, dict[str | None, str]] = {
    "binary": {None: "binary classification"},
    "auc": {None: "AUC"},
    "multiclass": {"pairwise": "pairwise comparison", "one-vs-all": "one against all"},
    "multilabel": {
        "pairwise": "ranking loss, by pairs of labels",
        "weighted": "ranking loss, by weighted labels",
        "one-vs-all": "Hamming loss, label by label",
    },
}
_SYNONYMS = dict.fromkeys(("ova", "ovr", "one-against-all", "one-vs-rest", "hamming"), "one-vs-all")
_MAX_CANDIDATES = 12
_FAULTS = {
    "tie": "gives equal standing to outcomes that are not equally likely",
    "limit": "gives the same low score to all outcomes that are less likely than not",
    "wrong side": "prefers the less likely outcome",
    "order": "ranks two labels in the wrong order",
}
_MEASURE_NAMES = {
    "auc": "AUC",
    "error": "error",
    "ranking_loss": "ranking loss",
    "hamming_loss": "Hamming loss",
}
_WORDS = {
    "defined": "defined for every t",
    "convex": "convex",
    "calibrated": "calibrated (differentiable at 0, with a negative slope)",
    "bounded_below": "bounded below",
    "differentiable": "differentiable",
    "non_increasing": "non-increasing",
    "quadratic": "a parabola",
    "generally_calibrated": "calibrated (scores of the wrong sign stay above the least risk)",
    "saturating": "saturating (its values at t and -t have a sum that never grows with |t|)",
}
_BASIC = ("defined", "convex", "calibrated", "bounded_below")
_SMOOTH = (*_BASIC, "differentiable", "non_increasing")
_GENERAL = ("defined", "generally_calibrated", "bounded_below")
_SATURATING = (*_GENERAL, "non_increasing", "saturating")


@dataclass(frozen=True)
class LossCheck:
    """A verdict on a loss, with its grounds.

    Attributes
    ----------
    verdict : str
        "consistent", "inconsistent" or "unknown".
    reason : str
        The theorem that applies, what the counterexample shows, or the condition that is open.
    counterexample : Counterexample or None
        Present exactly when the verdict is "inconsistent".
    loss, task : str
        The formula that was checked, and for what.
    strategy : str or None
        The form of the task that this verdict is about, if it is about one only.
    forms : tuple of LossCheck
        Where a task has several forms, the verdict on each.
    """

    verdict: str
    reason: str
    counterexample: Counterexample | None
    loss: str
    task: str
    strategy: str | None = None
    forms: tuple["LossCheck", ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """The object that `metricfit check-loss --json` prints."""
        return asdict(self)


class Theorem(NamedTuple):
    name: str
    conditions: tuple[str, ...]


_CALIBRATION = "the calibration theorem of Bartlett, Jordan and McAuliffe (2006)"
_MULTICLASS = Theorem("the multi-class theorems of Zhang (2004) and Tewari and Bartlett (2007)", _SMOOTH)
_FAR_APART = Theorem(
    "a direct argument: scores far apart, in the best order, are best for every pair", _SATURATING
)
_KEEPS_ORDER = (*_BASIC, "differentiable")
_THEOREMS: dict[tuple[str, str | None], list[Theorem]] = {
    ("binary", None): [Theorem(_CALIBRATION, conditions) for conditions in (_BASIC, _GENERAL)],
    ("auc", None): [
        Theorem("the sufficient condition of Gao and Zhou (2015)", _SMOOTH),
        Theorem("the square-loss theorem of Gao et al. (2013)", (*_BASIC, "quadratic")),
        _FAR_APART,
    ],
    ("multiclass", "pairwise"): [
        _MULTICLASS,
        Theorem(
            "its minimiser's closed form, which keeps the order of probabilities", (*_BASIC, "quadratic")
        ),
        _FAR_APART,
    ],
    ("multiclass", "one-vs-all"): [
        _MULTICLASS,
        Theorem("a direct argument: such a loss keeps the order of probabilities", _KEEPS_ORDER),
    ],
    ("multilabel", "pairwise"): [_FAR_APART],
    ("multilabel", "weighted"): [
        Theorem(
            "the reduction of Dembczyński et al. (2012), since such a loss keeps the order of probabilities",
            _KEEPS_ORDER,
        )
    ],
    ("multilabel", "one-vs-all"): [
        Theorem(f"Gao and Zhou (2013), from {_CALIBRATION}", conditions) for conditions in (_BASIC, _GENERAL)
    ],
}


def proof(facts: Facts, task: str, strategy: str | None) -> str | None:
    """The grounds for consistency, if every condition of some theorem is established."""
    for theorem in _THEOREMS[task, strategy]:
        if all(getattr(facts, condition) for condition in theorem.conditions):
            *first, last = (_WORDS[condition] for condition in theorem.conditions[1:])
            return f"The loss is proved {', '.join(first)} and {last}. It is consistent by {theorem.name}."
    return None


def _open_condition(facts: Facts, task: str, strategy: str | None) -> str:
    """Which condition stands between the loss and a theorem."""
    bend = facts.failures.get("convex")
    theorems = [each for each in _THEOREMS[task, strategy] if ("convex" in each.conditions) == (bend is None)]
    opening = f"The loss is not convex: {bend}. " if bend and theorems else ""
    for condition in theorems[0].conditions if theorems else ("defined", "convex"):
        if getattr(facts, condition) is None:
            return f"{opening}It is open whether the loss is {_WORDS[condition]}: no proof was found."
        if not getattr(facts, condition):
            needs = f"{opening}The theorems used here need a loss that is"
            return f"{needs} {_WORDS[condition]}, but {facts.failures[condition]}."
    return "No theorem makes a convex pairwise loss consistent for ranking labels."


def _judge_form(shape: Shape, task: str, strategy: str | None) -> LossCheck:
    if shape.proved and (grounds := proof(shape.facts, task, strategy)):
        return LossCheck("consistent", grounds, None, shape.loss.text, task, strategy)
    if refutation := refute(shape, task, strategy):
        return LossCheck("inconsistent", *refutation, shape.loss.text, task, strategy)
    if shape.proved or "defined" in shape.facts.failures:
        reason = _open_condition(shape.facts, task, strategy)
    else:
        reason = (
            "A function can be refuted but not proved: write it as a formula to have its conditions checked."
        )
    if shape.facts.defined:
        reason += " No counterexample was found."
        if task == "auc" and shape.facts.convex:
            reason += " The exact condition for AUC is an open problem."
    return LossCheck("unknown", reason, None, shape.loss.text, task, strategy)


def refute(shape: Shape, task: str, strategy: str | None) -> tuple[str, Counterexample] | None:
    """A verified counterexample and what it shows, if the search finds one."""
    if not shape.facts.defined:
        return None
    searches = []
    if not (shape.facts.convex and shape.facts.calibrated):
        saturates = all(getattr(shape.facts, condition) for condition in _SATURATING)
        if saturates and (task, strategy) in (("multiclass", "one-vs-all"), ("multilabel", "weighted")):
            searches.append(at_limit(shape, str(strategy)))
        searches.append(uncalibrated(shape, task, strategy))
    elif task != "binary" and (task, strategy) != ("multilabel", "one-vs-all"):
        searches.append(at_kinks(shape, task, strategy))
        if (task, strategy) == ("multilabel", "pairwise"):
            searches.append(misranked_labels(shape))
    for search in searches:
        shape.allow()
        with suppress(*GAVE_UP):
            for candidate in islice(search, _MAX_CANDIDATES):
                if counterexample := verified(shape, candidate):
                    return _explain(shape, candidate, counterexample), counterexample
    return None


def _explain(shape: Shape, candidate: PossibleCounterexample, example: Counterexample) -> str:
    faults = shape.facts.failures
    cause = faults.get("calibrated") or (faults.get("differentiable") if candidate.cause == "tie" else None)
    digits = next(n for n in range(4, 19) if f"{example.best:.{n}g}" != f"{example.reached:.{n}g}")
    sentences = [
        f"{cause[0].upper()}{cause[1:]}." if cause else "",
        f"On the counterexample, the minimiser of the loss {_FAULTS[candidate.cause]}:",
        f"its {_MEASURE_NAMES[example.measure]} is {example.reached:.{digits}g},",
        f"and the best possible is {example.best:.{digits}g}.",
    ]
    if candidate.cause == "wrong side":
        sentences.append("The scores shown are the best found; none in the right order does better.")
    if candidate.cause == "limit":
        sentences.append("No scores have a lower risk than ever larger multiples of those shown.")
    if not shape.proved:
        sentences.append("For a function this is checked numerically, on the values that it returned.")
    return " ".join(sentences).strip()


def strategy_name(strategy: object, valid: tuple[str, ...]) -> str:
    """One of `valid`, from any usual spelling."""
    if isinstance(strategy, str):
        spelt = strategy.lower().replace("_", "-")
        strategy = _SYNONYMS.get(spelt, spelt)
    return check_choice("strategy", strategy, valid)


def _forms_of(task: object, strategy: object) -> tuple[str, list[str | None]]:
    """The task's name, and the strategies to check: the one given, or all."""
    name = check_choice("task", task.lower().replace("-", "") if isinstance(task, str) else task, TASKS)
    if strategy is None:
        return name, list(TASKS[name])
    if None in TASKS[name]:
        raise InputError(f"The task {name} has one form only. Leave out the strategy {quote(strategy)}.")
    return name, [strategy_name(strategy, tuple(map(str, TASKS[name])))]


def check_loss(loss: LossLike, *, task: str = "binary", strategy: str | None = None) -> LossCheck:
    """Prove or refute that a loss is consistent for a task.

    A loss is consistent if approaching its least risk, over all scorers, forces the task's measure to
    its best value. That promises nothing for a linear model, or for a small sample.

    Parameters
    ----------
    loss : str or callable
        A name such as "hinge", a formula in the margin t, or a function of t. A function can be
        refuted but not proved.
    task : {"binary", "auc", "multiclass", "multilabel"}
    strategy : {"pairwise", "one-vs-all", "weighted"}, optional
        How the loss is applied to several classes or labels, as in `SurrogateClassifier`. By default
        every form is checked, and the worst verdict stands.

    Returns
    -------
    LossCheck
        With `verdict`, `reason` and `counterexample`.

    Examples
    --------
    >>> check_loss("max(0, 1 - t)", task="binary").verdict
    'consistent'
    >>> check = check_loss("max(0, 1 - t)", task="auc")
    >>> check.verdict, check.counterexample.reached < check.counterexample.best
    ('inconsistent', True)
    """
    parsed = parse_loss(loss)
    task, strategies = _forms_of(task, strategy)
    shape: Shape = SampledShape(parsed) if parsed.function else ProvedShape(parsed)
    forms = tuple(_judge_form(shape, task, form) for form in strategies)
    if len(forms) == 1:
        return forms[0]
    worst = min(forms, key=lambda form: ("inconsistent", "unknown", "consistent").index(form.verdict))
    summary = "; ".join(f"{form.verdict} for {TASKS[task][form.strategy]}" for form in forms)
    reason = f"{summary[0].upper()}{summary[1:]}. {worst.reason}"
    return LossCheck(worst.verdict, reason, worst.counterexample, parsed.text, task, forms=forms)
