"""What the user asked `fit` to aim at, checked before any data is read."""

from dataclasses import dataclass, field
from typing import Any

from metricfit._families.family import Effort, Task
from metricfit._families.registry import Families
from metricfit._features.encoding import Encoding
from metricfit._selection.money import asks_for_amounts
from metricfit._selection.windows import Delay
from metricfit._types import State
from metricfit._workflows.keywords import Noise
from metricfit._workflows.monotone import Monotone
from metricfit._workflows.time_limit import TimeLimit
from metricfit.metrics._measure import Measure, parse_measure
from metricfit.metrics._thresholds import Rule, default_rule, parse_rule
from metricfit.noise._rates import Given, parse_rates


@dataclass(frozen=True)
class Goal:
    measure: Measure
    families: Families
    noise: Given | None
    rule: Rule
    delay: Delay = field(default_factory=Delay)
    monotone: Monotone = field(default_factory=Monotone)
    limit: TimeLimit = field(default_factory=TimeLimit)

    @classmethod
    def of(
        cls,
        metric: str,
        model: str,
        solver: str,
        noise: Noise | None,
        threshold: str | None,
        checked: bool,
        effort: str = "normal",
        monotone: Any = None,
        portable: bool = False,
    ) -> "Goal":
        measure = parse_measure(metric)
        rates = parse_rates(noise) if noise is not None or checked else None
        rule = default_rule(measure) if threshold is None else parse_rule(threshold)
        ways = Monotone.of(monotone)
        task = Task(
            measure.for_training,
            solver,
            effort=Effort.of(effort),
            monotone=bool(ways.wanted),
            portable=bool(portable),
        )
        return cls(measure, Families.of(model, task), rates, rule, monotone=ways)

    def signs(self, encoding: Encoding) -> dict[int, int]:
        return self.monotone.signs(encoding, by_amount=self.ranks_by_amount(encoding.schema.roles.amount))

    def ranks_by_amount(self, column: str | None) -> bool:
        return asks_for_amounts([self.measure], self.rule, column)

    def counts(self) -> dict[str, int]:
        """The measure and the rule, by their spelling, if they name a number of rows."""
        named = {self.measure.key: self.measure.value, self.rule.text: self.rule.value}
        return {text: count for text, count in named.items() if isinstance(count, int)}

    def settings(self) -> State:
        """The options that a `--state` folder is tied to."""
        return {"metric": self.measure.key, "model": self.families.model, "solver": self.families.task.solver}
