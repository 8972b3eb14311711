"""One model that a search can try."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from metricfit._findings import Finding
from metricfit._splits import Split
from metricfit._types import Array

# From scores of a split's test rows to a figure that is higher for better ones.
Merit = Callable[[Array], float]


@dataclass
class Trial:
    """A fit on one split. Its settings, such as numbers of rounds, come in order."""

    scores: Array  # (settings, test rows)
    scorer: Callable[[int], Any] | None  # The fitted model of any setting.
    # If training could go on to later settings: from a number of threads to the trial that has done so.
    further: "Callable[[int], Trial] | None" = None
    late: bool = False  # Whether the deadline cut it short.


class Candidate(ABC):
    # Folds whose rows shape it whatever the split. No figure may come from them.
    learned_from: frozenset[int] = frozenset()
    # Whether `refit` can add the held-out rows. If not, the saved model is that of the first trial.
    refits: bool = True
    # If it learns from rows that the sample dropped, a clause that says so.
    beyond_sample: str | None = None
    from_disk: bool = False  # Whether it learns from `TrainingSet.disk`, where there is one.
    trained_for: str = "log loss"  # Or a measure.
    time_share: float = 1.0  # Its claim on a limited time.

    def __init__(self, name: str) -> None:
        self.name = name
        self.findings: set[Finding] = set()  # Reported if it is chosen.

    @abstractmethod
    def trial(self, split: Split, merit: Merit | None, threads: int) -> Trial:
        """Train on a split, and score its test rows. `merit` may say when to stop.

        The first trial ends before any other begins. The others may run at the same time. At the deadline it
        returns a `late` trial, or raises `OutOfTime`.
        """

    @abstractmethod
    def refit(self, setting: int, threads: int, split: Split | None) -> Any:
        """The model of one setting, trained on a split's rows, or without one on every row.

        It may raise `OutOfTime`.
        """
