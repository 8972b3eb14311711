"""What `evaluate` was asked for, parsed before any data is read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._execution.options import DataOptions
from metricfit._files import PathLike
from metricfit._io.schema import column_names
from metricfit._workflows.evaluate.against import Rival
from metricfit._workflows.keywords import Column, Noise
from metricfit.metrics._measure import Measure, parse_measure
from metricfit.metrics._thresholds import (
    Rule,
    parse_threshold,
)
from metricfit.noise._rates import Given, parse_rates


@dataclass(frozen=True)
class Request:
    measures: list[Measure]
    threshold: Rule | None
    noise: Given | None
    rival: Rival | None
    by: tuple[str, ...]
    report: PathLike | None
    command: str
    options: DataOptions

    @classmethod
    def of(
        cls,
        *,
        metric: Any,
        noise: Noise | None,
        threshold: str | float | None,
        against: Any,
        by: Any,
        amount: Column | None,
        report: PathLike | None,
        command: str,
        options: DataOptions,
    ) -> "Request":
        names = () if metric is None else [metric] if isinstance(metric, str | Measure) else metric
        if not np.iterable(names):
            raise InputError(f"metric must be a measure or a list of them, not {quote(metric)}.")
        rates = None if noise is None and options.roles.checked is None else parse_rates(noise)
        rule = None if threshold is None else parse_threshold(threshold)
        rival = None if against is None else Rival.of(against)
        options = options.with_roles(amount=amount, against=rival and rival.column)
        measures = [parse_measure(name) for name in names]
        return cls(measures, rule, rates, rival, column_names(by), report, command, options)
