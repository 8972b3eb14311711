"""What `check_loss` returns."""

from dataclasses import asdict, dataclass
from typing import Any

from metricfit._errors import InputError, check_choice, quote


@dataclass(frozen=True)
class Counterexample:
    """A small distribution on which minimising the loss does not give the best value of the measure.

    Attributes
    ----------
    measure : str
        "error", "auc", "ranking_loss" or "hamming_loss".
    distribution : dict of lists
        For `binary` and `auc`, each point's "mass" and its probability "eta" of being positive. For
        `multiclass`, each class's "probability". For `multilabel`, sets of "labels" and their "probability".
    minimiser : tuple of float
        The scores that minimise the loss: one for each point, class or label.
    surrogate_risk : float or None
        The loss's mean at those scores; None if it is too large for a float.
    best, reached : float
        The best possible value of the measure, and its value at those scores with ties broken at random.
    """

    measure: str
    distribution: dict[str, list[Any]]
    minimiser: tuple[float, ...]
    surrogate_risk: float | None
    best: float
    reached: float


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


def strategy_name(strategy: object, valid: tuple[str, ...]) -> str:
    """One of `valid`, from any usual spelling."""
    if isinstance(strategy, str):
        spelt = strategy.lower().replace("_", "-")
        strategy = _SYNONYMS.get(spelt, spelt)
    return check_choice("strategy", strategy, valid)


def forms_of(task: object, strategy: object) -> tuple[str, list[str | None]]:
    """The task's name, and the strategies to check: the one given, or all."""
    name = check_choice("task", task.lower().replace("-", "") if isinstance(task, str) else task, TASKS)
    if strategy is None:
        return name, list(TASKS[name])
    if None in TASKS[name]:
        raise InputError(f"The task {name} has one form only. Leave out the strategy {quote(strategy)}.")
    return name, [strategy_name(strategy, tuple(map(str, TASKS[name])))]
