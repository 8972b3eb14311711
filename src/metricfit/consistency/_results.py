"""What `check_loss` returns."""

from dataclasses import asdict, dataclass
from typing import Any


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
