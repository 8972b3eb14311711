"""The options of `fit`, checked before any data is read."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import numpy as np

from metricfit._errors import InputError, checked_count, quote
from metricfit._execution.dataset import DataOptions
from metricfit._features.encoding import Encoding
from metricfit._findings import Finding
from metricfit._forecast.amounts import asks_for_amounts
from metricfit._history.recipe import Recipe
from metricfit._io.schema import Roles, flag
from metricfit._io.words import Finder
from metricfit._learners.cards.scorer import MOST_ITEMS
from metricfit._learners.family import Effort, Task
from metricfit._learners.registry import Families
from metricfit._options import Delay, parse_length
from metricfit._results import Label
from metricfit._runtime import began
from metricfit._scoring.costs import Costs
from metricfit._scoring.queues import refuse_noise_with_budget
from metricfit.metrics._classes import CLASS_MEASURES, Goal
from metricfit.metrics._measure import AUC, Measure, parse_measure, rounded
from metricfit.metrics._thresholds import Rule, default_rule, parse_rule
from metricfit.noise._rates import GivenRates, parse_rates

_SIGNS = {"up": 1, "down": -1}
_LEEWAY = 1.2  # A fit that takes this many times its limit gets a warning.
_REPORT_SECONDS = 2.0
_BYTES_A_SECOND = 15e6


@dataclass(frozen=True)
class TimeLimit:
    """How --time-limit is shared among the stages."""

    seconds: float = math.inf
    set_aside: float = 0.0  # For what follows training.
    start: float = field(default_factory=began)

    @classmethod
    def of(cls, given: str | float | timedelta | None, *, report: bool = False) -> "TimeLimit":
        if given is None:
            return cls()
        # No fit takes months, so here "m" can only mean minutes.
        length = parse_length(re.sub(r"m\s*$", "min", given.lower()) if isinstance(given, str) else given)
        if not length or not length[0]:
            raise InputError(
                f"--time-limit must be a length of time such as 90s, 10min or 2h, not {quote(given)}."
            )
        return cls(length[0], _REPORT_SECONDS * report)

    @classmethod
    def from_now(cls, seconds: float) -> "TimeLimit":
        return cls(max(seconds, 1e-3), start=time.monotonic())

    def memory(self, allowed: int) -> int:
        """The memory to use. Some steps cannot be stopped, and take time with the size of the sample."""
        return int(min(allowed, _BYTES_A_SECOND * max(self.seconds, 1)))

    @property
    def spent(self) -> float:
        return time.monotonic() - self.start

    @property
    def left(self) -> float:
        return self.seconds - self.set_aside - self.spent

    @property
    def for_training(self) -> float:
        """The seconds that training may take. What follows it takes about as long as reading did."""
        return 0.92 * self.left - min(self.spent, 0.2 * self.left)

    @property
    def allows_a_pass(self) -> bool:
        """Whether there is time to read the data again, and then to go over it many times."""
        return self.left > 5 * self.spent

    def findings(self, *, hurried: bool, checked: bool) -> list[Finding]:
        limit, findings = f"--time-limit of {rounded(self.seconds)} s", []
        if hurried:
            message = f"The {limit} cut the sample or the search short, so more time may give a better model."
            findings.append(Finding.info("time-limit", message))
        if not checked:
            message = f"The {limit} left no time to finish the checks for leaks and for new values of codes."
            findings.append(Finding.warning("time-limit", message))
        if self.spent > _LEEWAY * self.seconds:
            message = (
                f"The {limit} was too short: reading every row and one fit took {rounded(self.spent)} s."
            )
            findings.append(Finding.warning("time-limit", message))
        return findings


@dataclass(frozen=True)
class FitConfig:
    """What the user asked `fit` for."""

    options: DataOptions
    measure: Measure
    rule: Rule
    families: Families
    noise: GivenRates | None
    monotone: list[tuple[str, str]]  # Each column as it was given, with "up" or "down".
    delay: Delay
    limit: TimeLimit
    by_amount: bool  # Whether the model is to rank by expected amount.
    shuffled: bool  # Whether the user declines a backtest.
    metric: str | None  # As it was given.
    costs: Costs | None
    of_two_classes: list[str]  # The options that were given, and that many classes cannot have.
    recipe: Recipe | None = None  # That of --entity, once the events have been read.

    @classmethod
    def of(cls, options: DataOptions, asked: Mapping[str, Any]) -> "FitConfig":
        """Parse the keywords of `fit`. Those on how rows are held out, and `report`, may be left out."""
        metric = None if asked["metric"] is None else str(asked["metric"]).strip().lower()
        costs = None if asked["costs"] is None else Costs.of(asked["costs"])
        options = options.with_roles(classes=_wants_classes(metric, costs, options.roles))
        roles = options.roles
        measure = AUC if metric is None or roles.classes == "many" else parse_measure(asked["metric"])
        rates = None if asked["noise"] is None and roles.checked is None else parse_rates(asked["noise"])
        refuse_noise_with_budget(roles, rates)
        rule = default_rule(measure) if asked["threshold"] is None else parse_rule(asked["threshold"])
        ways = _parse_monotone(asked["monotone"])
        effort, portable = Effort.of(asked["effort"]), bool(asked["portable"])
        task = Task(measure.for_training, asked["solver"], effort, monotone=bool(ways), portable=portable)
        families = Families.of(asked["model"], replace(task, max_items=_max_items(asked["max_items"])))
        limit = TimeLimit.of(asked["time_limit"], report=asked.get("report") is not None)
        label_delay = asked.get("label_delay")
        if label_delay is not None and roles.time is None:
            raise InputError("--label-delay needs --time, to say when each row came.")
        if label_delay is not None and asked.get("validation") is not None:
            raise InputError("--label-delay shapes the backtest, which --validation replaces. Give only one.")
        if (shuffled := bool(asked.get("shuffled"))) and (roles.time or asked.get("validation") is not None):
            raise InputError("--shuffled cannot go with --time or --validation, which choose the rows.")
        delay = Delay() if label_delay is None else Delay.of(label_delay)
        by_amount = asks_for_amounts([measure], rule, roles.amount)
        of_classes = (metric, costs, _of_two_classes(asked, roles, families))
        config = cls(
            options, measure, rule, families, rates, ways, delay, limit, by_amount, shuffled, *of_classes
        )
        config._check_classes(roles)
        return config

    def check_table(self, encoding: Encoding) -> None:
        """Refuse the options that do not suit a table, as soon as its first rows are known."""
        self._check_classes(encoding.schema.roles)
        self.monotone_signs(encoding)

    def _check_classes(self, roles: Roles) -> None:
        if roles.classes != "many":
            return
        if self.of_two_classes:
            raise InputError(
                f"{self.of_two_classes[0]} is for two classes, and this is a fit of many classes or labels. "
                "Leave it out; or to learn one class against the rest, give --target, --positive and a "
                "measure such as auc."
            )
        Goal(self._metric, not roles.targets, np.empty(0) if self.costs else None).check()

    @property
    def _metric(self) -> str:
        return self.metric or ("cost" if self.costs else "macro-f1")

    def goal(self, names: list[Label]) -> Goal:
        """What a model of these classes or labels is judged on."""
        return Goal(
            self._metric, not self.options.roles.targets, self.costs.matrix(names) if self.costs else None
        )

    def for_one_class(self) -> "FitConfig":
        """The options by which each of many classes learns its probabilities."""
        task = replace(self.families.task, measure=AUC, one_of_many=True)
        return replace(self, measure=AUC, rule=Rule("prbep"), families=replace(self.families, task=task))

    def monotone_signs(self, encoding: Encoding) -> dict[int, int]:
        """Find the columns of --monotone among the encoded numbers. Give 1 for up, and -1 for down."""
        schema, numbers, signs = encoding.schema, encoding.plain_numbers, dict[int, int]()
        finder = Finder(list(dict.fromkeys([*numbers, *schema.plan.order, *schema.needed])), "The table")
        for given, way in self.monotone:
            name = finder.names[finder.find(given, "--monotone")]
            if name not in numbers or name in schema.undecided:
                raise _not_a_number(encoding, name)
            if signs.setdefault(numbers.index(name), _SIGNS[way]) != _SIGNS[way]:
                raise InputError(f"--monotone gives {quote(name)} both up and down.")
            if self.by_amount and name == schema.roles.amount and way == "down":
                raise InputError(
                    f"The score is a probability times {quote(name)}, so it cannot be made to fall with that."
                )
        return signs

    def monotone_directions(self, encoding: Encoding) -> dict[str, str]:
        """The columns of --monotone as the table spells them, each with "up" or "down"."""
        signs, numbers = self.monotone_signs(encoding), encoding.plain_numbers
        return {numbers[at]: "up" if sign > 0 else "down" for at, sign in signs.items()}


def _wants_classes(metric: str | None, costs: Costs | None, roles: Roles) -> str | None:
    """`Roles.classes`, by the options alone."""
    if roles.targets and (roles.target is not None or costs):
        raise InputError(
            f"{'--costs' if costs else '--target'} is for a column of classes, and cannot go with --targets."
        )
    only_of_many = metric in CLASS_MEASURES and metric != "accuracy"
    if roles.classes == "many" or roles.targets or costs or only_of_many:
        return "many"
    return "maybe" if roles.positive is None and metric in (None, "accuracy") else None


def _of_two_classes(asked: Mapping[str, Any], roles: Roles, families: Families) -> list[str]:
    given = [flag(name) for name in ("threshold", "noise", "monotone") if asked[name] is not None]
    given += [
        flag(role)
        for role in ("positive", "checked", "amount", "per", "unit")
        if getattr(roles, role) is not None
    ]
    if families.task.solver != "auto":
        given.append("--solver")
    if families.is_card:
        given.append(f"--model {families.model}")
    return given


def _max_items(given: Any) -> int | None:
    if given is not None and checked_count("--max-items", given) > MOST_ITEMS:
        raise InputError(f"--max-items can be {MOST_ITEMS} at most. For more points, use --model additive.")
    return given and int(given)


def _parse_monotone(given: Any) -> list[tuple[str, str]]:
    """Read a mapping, or texts such as "debt=up"."""
    if given is None:
        return []
    texts = [given] if isinstance(given, str) or not hasattr(given, "__iter__") else given
    pairs = (
        given.items() if isinstance(given, Mapping) else (str(text).rpartition("=")[::2] for text in texts)
    )
    ways = [(str(name), str(way).strip().lower()) for name, way in pairs]
    for name, way in ways:
        if not name or way not in _SIGNS:
            raise InputError(
                f"--monotone takes COL=up or COL=down, not {quote(f'{name}={way}'.lstrip('='))}."
            )
    return ways


def _not_a_number(encoding: Encoding, name: str) -> InputError:
    schema = encoding.schema
    kinds = {"a date": schema.dates, "a category": schema.categories + schema.wide, "text": schema.texts}
    kind = next((kind for kind, names in kinds.items() if name in names), "no feature")
    message = f"--monotone needs a column of numbers, and {quote(name)} is {kind}."
    if schema.plan.left_out.get(name) == "person":
        message += " It names people, so it is learned only with --remember."
    elif kind != "a date" and name not in schema.roles.columns.values():
        message += f" If it holds numbers to learn from, add --type {quote(name + '=number')}."
    return InputError(message)
