"""What a family of models declares, and the simplest way to give it a candidate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

from metricfit._data.first_pass import Needs, Observer, TableSummary
from metricfit._errors import check_choice
from metricfit._findings import Finding
from metricfit._learners.scorer import Scorer
from metricfit._learners.training_set import TrainingSet
from metricfit._sampling import Split
from metricfit._types import Array
from metricfit.metrics._measure import Measure

# From scores of a split's test rows to a figure that is higher for better ones.
ValidationMetric = Callable[[Array], float]


@dataclass
class Trial:
    """A fit on one split. Its settings, such as numbers of rounds, come in order."""

    scores: Array  # (settings, test rows)
    scorer: Callable[[int], Any] | None  # The fitted model of any setting.
    # If training could go on to later settings: what does so.
    further: "Callable[[], Trial] | None" = None
    late: bool = False  # Whether the deadline cut it short.
    splits: Sequence[int] = ()  # For trees, how many splits the model of each setting has.


class Candidate(ABC):
    """One model that a search can try."""

    # Folds whose rows shape it whatever the split. No figure may come from them.
    learned_from: frozenset[int] = frozenset()
    # Whether `refit` can add the held-out rows. If not, the saved model is that of the first trial.
    refits: bool = True
    # If it learns from rows that the sample dropped, a clause that says so.
    beyond_sample: str | None = None
    from_disk: bool = False  # Whether it learns from `TrainingSet.disk`, where there is one.
    trained_for: str = "log loss"  # Or a measure.
    time_share: float = 1.0  # Its claim on a limited time.
    in_reserve: bool = False  # Whether it is tried only if others still gain at their last setting.

    def __init__(self, name: str, training: TrainingSet) -> None:
        self.name, self.training = name, training
        self.findings: set[Finding] = set()  # Reported if it is chosen.

    @abstractmethod
    def trial(self, split: Split, validation_metric: ValidationMetric | None) -> Trial:
        """Train on a split, and score its test rows. `validation_metric` may say when to stop.

        The first trial ends before any other begins. The others may run at the same time. At the deadline it
        returns a `late` trial, or raises `OutOfTime`.
        """

    @abstractmethod
    def refit(self, setting: int, split: Split | None) -> Any:
        """The model of one setting, trained on a split's rows, or without one on every row.

        It may raise `OutOfTime`.
        """


class Effort(IntEnum):
    ROUGH = 0  # For `audit`, whose labels are in doubt. A candidate with settings must give log-odds.
    QUICK = 1
    NORMAL = 2
    BEST = 3

    @classmethod
    def of(cls, name: str) -> "Effort":
        return cls[check_choice("--effort", name, ("quick", "normal", "best")).upper()]


@dataclass(frozen=True)
class Task:
    """What is asked of the families."""

    measure: Measure  # As the user wrote it. `TrainingSet.measure` has any count turned into a share.
    solver: str = "auto"
    effort: Effort = Effort.NORMAL
    alone: bool = False  # Whether this is the only family, and so can take all the time.
    monotone: bool = False
    portable: bool = False
    max_items: int | None = None  # Of a card.
    one_of_many: bool = False  # Whether it is a class among many, which needs probabilities, and soon.

    @property
    def lean(self) -> bool:
        """Whether to try only linear models and boosted trees, since every class needs its own."""
        return self.one_of_many and not self.alone and self.effort is not Effort.BEST

    @property
    def aims(self) -> bool:
        """Whether to try every loss for the top of the list. In a rich blend few repay their time."""
        return self.alone or self.effort is Effort.BEST


class Family(ABC):
    """A kind of model. Every family gets the sample of the rows, and asks for whatever more it needs."""

    name: ClassVar[str]  # As given to --model.
    prior_share: ClassVar[float] = 0.1  # Where its candidates, together, start from in a blend.
    least_effort: ClassVar[Effort] = Effort.ROUGH  # From which `auto` tries it.
    cheap: ClassVar[bool] = False  # Whether fitting it on every fold costs little.
    # With fewer rows of a class, `auto` could not tell a good model of this family from a lucky one.
    fewest_rows: ClassVar[int] = 10
    has_points: ClassVar[bool] = False  # Whether the report lists its model as a table of points.
    is_card: ClassVar[bool] = False  # Whether its models are `Card`s, which are never part of a blend.
    # Whether its models hold training rows, so that `auto` never tries it.
    holds_rows: ClassVar[bool] = False
    takes_derived: ClassVar[bool] = False  # Whether its candidates use `FeaturePlan.derived`.
    portable: ClassVar[bool] = False  # Whether every export carries its models, and they hold no rows.
    keeps_monotone: ClassVar[bool] = False  # Whether its candidates heed `TrainingSet.monotone`.

    def solvers(self, measure: Measure) -> tuple[str, ...]:
        """What --solver may name."""
        return ()

    def needs(self, task: Task) -> Needs:
        """What the first pass must keep for it."""
        return Needs()

    def observer(self, task: Task, summary: TableSummary) -> Observer | None:
        """What is to learn from each batch of the first pass. It comes back in `TrainingSet.observers`."""
        return None

    @abstractmethod
    def propose(self, training: TrainingSet, task: Task) -> list[Candidate]:
        """The models to try, the simplest first."""


class SimpleCandidate(Candidate):
    """A candidate with no setting to choose."""

    @abstractmethod
    def fit(self, split: Split) -> Scorer: ...

    def trial(self, split: Split, validation_metric: ValidationMetric | None) -> Trial:
        scorer = self.fit(split)
        return Trial(scorer.score(self.training.test_rows(split))[None], lambda _: scorer)

    def refit(self, setting: int, split: Split | None) -> Scorer:
        return self.fit(split or self.training.whole)
