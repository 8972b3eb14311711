"""What the user asked `fit` to aim at, checked before any data is read."""

from dataclasses import dataclass
from typing import Any

from metricfit._families.pairing import LINEAR_FAMILIES, settle_family
from metricfit._summaries.passes import Needs
from metricfit._types import State
from metricfit._workflows.options import DataOptions
from metricfit.metrics._spec import Measure, parse_measure
from metricfit.metrics._thresholds import Rule, default_rule, parse_rule
from metricfit.noise._rates import parse_rates

# The exact solver learns from the moments. Its sample serves only the threshold and the figures.
_SAMPLE_FOR_EXACT = 200_000


@dataclass(frozen=True)
class Goal:
    measure: Measure
    family: str
    solver: str
    noise: tuple[float | None, float | None] | None
    rule: Rule

    @classmethod
    def of(
        cls, metric: str, model: str, solver: str, noise: Any, threshold: str | None, checked: bool
    ) -> "Goal":
        measure = parse_measure(metric)
        rates = parse_rates(noise) if noise is not None or checked else None
        rule = default_rule(measure) if threshold is None else parse_rule(threshold)
        return cls(measure, settle_family(model, solver, measure), solver, rates, rule)

    @property
    def tries_exact(self) -> bool:
        return self.solver in ("auto", "exact") and self.family in ("auto", *LINEAR_FAMILIES)

    def needs(self, options: DataOptions) -> Needs:
        # Folds by time, ramps and landmarks are known only once the pass is over.
        moments = self.tries_exact and self.family in ("auto", "linear") and options.roles.time is None
        return Needs(moments, _SAMPLE_FOR_EXACT if moments and self.solver == "exact" else None)

    def settings(self) -> State:
        """The options that a `--state` folder is tied to."""
        return {"metric": self.measure.key, "model": self.family, "solver": self.solver}
