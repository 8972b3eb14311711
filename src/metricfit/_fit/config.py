"""What the user asked `fit` to aim at, checked before any data is read."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from metricfit._errors import InputError, quote
from metricfit._features.encoding import Encoding
from metricfit._findings import Finding
from metricfit._forecast.money import asks_for_amounts
from metricfit._io.words import Finder
from metricfit._learners.family import Effort, Task
from metricfit._learners.registry import Families
from metricfit._options import Delay, Noise, parse_length
from metricfit._runtime import began
from metricfit._types import State
from metricfit.metrics._measure import Measure, parse_measure, plain
from metricfit.metrics._thresholds import Rule, default_rule, parse_rule
from metricfit.noise._rates import Given, parse_rates

_SIGNS = {"up": 1, "down": -1}


@dataclass(frozen=True)
class Monotone:
    wanted: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def of(cls, given: Any) -> "Monotone":
        """From a mapping, or from texts such as "debt=up"."""
        if given is None:
            return cls()
        texts = [given] if isinstance(given, str) or not hasattr(given, "__iter__") else given
        pairs = (
            given.items()
            if isinstance(given, Mapping)
            else (str(text).rpartition("=")[::2] for text in texts)
        )
        wanted = [(str(name), str(way).strip().lower()) for name, way in pairs]
        for name, way in wanted:
            if not name or way not in _SIGNS:
                raise InputError(
                    f"--monotone takes COL=up or COL=down, not {quote(f'{name}={way}'.lstrip('='))}."
                )
        return cls(wanted)

    def signs(self, encoding: Encoding, *, by_amount: bool) -> dict[int, int]:
        """By place among the encoded numbers: 1 for up, and -1 for down."""
        schema, found = encoding.schema, dict[int, int]()
        numbers = encoding.own_numbers
        finder = Finder(list(dict.fromkeys([*numbers, *schema.plan.order, *schema.needed])), "The table")
        for given, way in self.wanted:
            name = finder.names[finder.find(given, "--monotone")]
            if name not in numbers or name in schema.undecided:
                kinds = {
                    "a date": schema.dates,
                    "a category": schema.categories + schema.wide,
                    "text": schema.texts,
                }
                kind = next((kind for kind, names in kinds.items() if name in names), "no feature")
                advice = f" If it holds numbers to learn from, add --type {quote(name + '=number')}."
                settled = kind == "a date" or name in schema.roles.columns.values()
                raise InputError(
                    f"--monotone needs a column of numbers, and {quote(name)} is "
                    f"{kind}.{advice * (not settled)}"
                )
            if found.setdefault(numbers.index(name), _SIGNS[way]) != _SIGNS[way]:
                raise InputError(f"--monotone gives {quote(name)} both up and down.")
            if by_amount and name == schema.roles.amount and way == "down":
                raise InputError(
                    f"The score is a probability times {quote(name)}, so it cannot be made to fall with that."
                )
        return found


def directions(encoding: Encoding, signs: dict[int, int]) -> dict[str, str]:
    return {
        encoding.source_name(encoding.number_sources[at]): "up" if sign > 0 else "down"
        for at, sign in signs.items()
    }


_LEEWAY = 1.2
_REPORT_SECONDS = 2.0
_BYTES_A_SECOND = 15e6


@dataclass(frozen=True)
class TimeLimit:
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

    def memory(self, allowed: int) -> int:
        """Some steps cannot be stopped, and take time with the size of the sample. So a limit caps that."""
        return int(min(allowed, _BYTES_A_SECOND * max(self.seconds, 1)))

    @property
    def spent(self) -> float:
        return time.monotonic() - self.start

    @property
    def left(self) -> float:
        return self.seconds - self.set_aside - self.spent

    @property
    def for_training(self) -> float:
        """Choosing, estimating and checking follow. They take about as long as reading did, up to a point."""
        return 0.92 * self.left - min(self.spent, 0.2 * self.left)

    @property
    def allows_a_pass(self) -> bool:
        """Whether there is time to read the data again, and then to go over it many times."""
        return self.left > 5 * self.spent

    def findings(self, *, hurried: bool, checked: bool) -> list[Finding]:
        limit, found = f"--time-limit of {plain(self.seconds)} s", []
        if hurried:
            message = f"The {limit} cut the sample or the search short, so more time may give a better model."
            found.append(Finding.info("time-limit", message))
        if not checked:
            found.append(
                Finding.warning(
                    "time-limit",
                    f"The {limit} left no time to finish the checks for leaks, drift and repeated entities.",
                )
            )
        if self.spent > _LEEWAY * self.seconds:
            message = f"The {limit} was too short: reading every row and one fit took {plain(self.spent)} s."
            found.append(Finding.warning("time-limit", message))
        return found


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
