"""The list of families, and the choice among them that `--model` and `--solver` make."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

from metricfit._data.first_pass import Needs, Observer, TableSummary
from metricfit._data.sample import LabelledRows
from metricfit._errors import InputError, check_choice, quote
from metricfit._findings import Finding
from metricfit._learners.cards.family import RuleFamily, ScorecardFamily
from metricfit._learners.family import Candidate, Effort, Family, Task
from metricfit._learners.linear.family import AdditiveFamily, KernelFamily, LinearFamily
from metricfit._learners.neighbors.family import NeighborFamily
from metricfit._learners.network import NetworkFamily
from metricfit._learners.scorer import Scorer
from metricfit._learners.training_set import TrainingSet
from metricfit._learners.trees.deep import ForestFamily
from metricfit._learners.trees.family import TreeFamily

# The simplest first.
FAMILIES: list[Family] = [
    LinearFamily(),
    AdditiveFamily(),
    KernelFamily(),
    TreeFamily(),
    ForestFamily(),
    NeighborFamily(),
    NetworkFamily(),
    ScorecardFamily(),
    RuleFamily(),
]


RoughFit = Callable[[LabelledRows, int], Scorer]


class RoughFits(NamedTuple):
    """From some thousands of rows and a seed to a model of the log-odds, in a moment. Checks use them."""

    usual: RoughFit  # The nearest to the families that will be tried.
    linear: RoughFit


@dataclass(frozen=True)
class Families:
    """The families that a command will try, and what it asks of them."""

    model: str  # "auto", or the name of the only one.
    members: list[Family]
    task: Task

    @classmethod
    def of(cls, model: str, task: Task) -> "Families":
        """Choose the families. A named solver runs alone, by default in the simplest family that has it."""
        check_choice("--model", model, ["auto", *(family.name for family in FAMILIES)])
        if task.solver != "auto":
            model = _family_of_solver(model, task)
        if task.max_items and model not in (cards := [family.name for family in FAMILIES if family.is_card]):
            raise InputError(f"--max-items needs --model {' or --model '.join(cards)}.")
        if model == "auto":
            usual = [family for family in FAMILIES if not (family.holds_rows or family.is_card)]
            return cls(model, [family for family in usual if family.least_effort <= task.effort], task)
        family = next(family for family in FAMILIES if family.name == model)
        if task.monotone and not family.keeps_monotone:
            able = ", ".join(family.name for family in FAMILIES if family.keeps_monotone)
            raise InputError(f"--model {model} cannot keep --monotone. These can: auto, {able}.")
        if task.portable and not family.portable:
            able = ", ".join(family.name for family in FAMILIES if family.portable)
            raise InputError(f"--model {model} is not --portable. These are: auto, {able}.")
        return cls(model, [family], task)

    def needs(self) -> Needs:
        """What the first pass must keep for all of them."""
        each = (astuple(family.needs(self._asked_of(self.members))) for family in self.members)
        moments, caps, again, codes, _ = zip(*each)
        return Needs(
            any(moments), max(caps) if all(caps) else None, any(again), any(codes), self.task.portable
        )

    def observers(self, summary: TableSummary) -> dict[str, Observer]:
        task = self._asked_of(self.members)
        return {
            family.name: observer for family in self.members if (observer := family.observer(task, summary))
        }

    def propose(self, training: TrainingSet) -> dict[Candidate, Family]:
        """The candidates of each family that suits the table and the options, the simplest first."""
        able = [
            family for family in self.suiting(training) if family.keeps_monotone or not self.task.monotone
        ]
        task = self._asked_of(able)
        return {candidate: family for family in able for candidate in family.propose(training, task)}

    def check_monotone(self, training: TrainingSet) -> list[Finding]:
        """Name the families that --monotone rules out."""
        return [
            Finding.info(
                "monotone", f"The {family.name} family was not tried, since it cannot keep --monotone."
            )
            for family in self.suiting(training)
            if self.task.monotone and not family.keeps_monotone
        ]

    def suiting(self, training: TrainingSet) -> list[Family]:
        """The families to try on these rows."""
        if self.model != "auto":
            return self.members
        return [
            family
            for family in self.members
            if training.data.counts().min() >= family.fewest_rows
            and (family.portable or not self.task.portable)
        ]

    @property
    def cheap(self) -> bool:
        """Whether fitting all of them on every fold costs little."""
        return all(family.cheap for family in self.members)

    @property
    def derives(self) -> bool:
        """Whether to look for derived features. They cannot keep a constraint."""
        task = self.task
        return (
            task.effort >= Effort.NORMAL and not task.monotone and any(f.takes_derived for f in self.members)
        )

    @property
    def is_card(self) -> bool:
        return self.members[0].is_card

    def rough_fits(self) -> RoughFits:
        """Trees stand in for every family that can bend."""
        linear = LinearFamily().rough_fit
        return RoughFits(linear if self.cheap else TreeFamily().rough_fit, linear)

    def _asked_of(self, families: list[Family]) -> Task:
        return replace(self.task, alone=len(families) == 1)


def _family_of_solver(model: str, task: Task) -> str:
    able = [family.name for family in FAMILIES if task.solver in family.solvers(task.measure)]
    if not able:
        valid = dict.fromkeys(name for family in FAMILIES for name in family.solvers(task.measure))
        raise InputError(
            f"--solver {quote(task.solver)} cannot train for {task.measure}. "
            f"Valid solvers: auto, {', '.join(valid)}."
        )
    if model not in ("auto", *able):
        raise InputError(
            f"--solver {task.solver} does not apply to --model {model}. "
            f"It goes with these models: {', '.join(able)}."
        )
    return able[0] if model == "auto" else model
