"""Reaching a verdict: a proof if there is one, else a counterexample, else the open condition."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from metricfit._objectives.formula import Loss
from metricfit.consistency._counterexamples.label_search import misranked_labels
from metricfit.consistency._counterexamples.search import PossibleCounterexample, at_kinks, uncalibrated
from metricfit.consistency._counterexamples.verify import verified
from metricfit.consistency._results import Counterexample, LossCheck
from metricfit.consistency._shapes.proved import GAVE_UP, ProvedShape
from metricfit.consistency._shapes.sampled import SampledShape
from metricfit.consistency._shapes.shape import Shape
from metricfit.consistency._tasks import TASKS
from metricfit.consistency._theorems import open_condition, proof

_MAX_CANDIDATES = 12
_FAULTS = {
    "tie": "gives equal standing to outcomes that are not equally likely",
    "wrong side": "prefers the less likely outcome",
    "order": "ranks two labels in the wrong order",
}
_MEASURE_NAMES = {
    "auc": "AUC",
    "error": "error",
    "ranking_loss": "ranking loss",
    "hamming_loss": "Hamming loss",
}


def judge(loss: Loss, task: str, strategies: list[str | None]) -> LossCheck:
    """The verdict on each form. Taken together, the worst of them stands."""
    shape: Shape = SampledShape(loss) if loss.function else ProvedShape(loss.steps)
    forms = tuple(_judge_form(loss, shape, task, strategy) for strategy in strategies)
    if len(forms) == 1:
        return forms[0]
    worst = min(forms, key=lambda form: ("inconsistent", "unknown", "consistent").index(form.verdict))
    summary = "; ".join(f"{form.verdict} for {TASKS[task][form.strategy]}" for form in forms)
    reason = f"{summary[0].upper()}{summary[1:]}. {worst.reason}"
    return LossCheck(worst.verdict, reason, worst.counterexample, loss.text, task, forms=forms)


def _judge_form(loss: Loss, shape: Shape, task: str, strategy: str | None) -> LossCheck:
    if shape.proved and (grounds := proof(shape.facts, task, strategy)):
        return LossCheck("consistent", grounds, None, loss.text, task, strategy)
    if refutation := refute(loss, shape, task, strategy):
        return LossCheck("inconsistent", *refutation, loss.text, task, strategy)
    if shape.proved or shape.facts.failures:
        reason = open_condition(shape.facts, task, strategy)
    else:
        reason = (
            "A function can be refuted but not proved: write it as a formula to have its conditions checked."
        )
    if shape.facts.defined:
        reason += " No counterexample was found."
        if task == "auc" and shape.facts.convex:
            reason += " The exact condition for AUC is an open problem."
    return LossCheck("unknown", reason, None, loss.text, task, strategy)


def refute(loss: Loss, shape: Shape, task: str, strategy: str | None) -> tuple[str, Counterexample] | None:
    """A verified counterexample and what it shows, if the search finds one."""
    for search in _searches(loss, shape, task, strategy):
        shape.allow()
        with suppress(*GAVE_UP):
            for candidate in islice(search, _MAX_CANDIDATES):
                if counterexample := verified(shape, candidate):
                    return _explain(shape, candidate, counterexample), counterexample
    return None


def _searches(
    loss: Loss, shape: Shape, task: str, strategy: str | None
) -> Iterator[Iterator[PossibleCounterexample]]:
    facts = shape.facts
    if not facts.defined:
        return
    if not (facts.convex and facts.calibrated):
        yield uncalibrated(loss, shape, task, strategy)
        return
    if task != "binary" and (task, strategy) != ("multilabel", "one-vs-all"):
        yield at_kinks(shape, task, strategy)
    if (task, strategy) == ("multilabel", "pairwise"):
        yield misranked_labels(shape)


def _explain(shape: Shape, candidate: PossibleCounterexample, found: Counterexample) -> str:
    faults = shape.facts.failures
    cause = faults.get("calibrated") or (faults.get("differentiable") if candidate.cause == "tie" else None)
    digits = next(n for n in range(4, 19) if f"{found.best:.{n}g}" != f"{found.reached:.{n}g}")
    sentences = [
        f"{cause[0].upper()}{cause[1:]}." if cause else "",
        f"On the counterexample, the minimiser of the loss {_FAULTS[candidate.cause]}:",
        f"its {_MEASURE_NAMES[found.measure]} is {found.reached:.{digits}g},",
        f"and the best possible is {found.best:.{digits}g}.",
    ]
    if candidate.cause == "wrong side":
        sentences.append("The scores shown are the best found; none in the right order does better.")
    if not shape.proved:
        sentences.append("For a function this is checked numerically, on the values that it returned.")
    return " ".join(sentences).strip()
