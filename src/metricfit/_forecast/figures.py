"""The figures that `fit` reports: those of the saved model at its saved threshold, from held-out scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metricfit._fit.search import ModelSearch, Selection
from metricfit._fit.tail import Unsampled
from metricfit._forecast.estimates import as_on_new_rows, estimates
from metricfit._forecast.thresholds import Threshold
from metricfit._results import Estimates, PartResult
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._grouped import Outcomes, design_effects, unthinned
from metricfit.metrics._intervals import delong
from metricfit.metrics._measure import AUC, Measure, value
from metricfit.metrics._thresholds import Rule, choose_threshold
from metricfit.noise._corrected import true_curve
from metricfit.noise._rates import NO_NOISE, Rates

# Cross-validation scores models trained on fewer rows than the saved one, and on each other's test
# rows, so its plain intervals are too narrow. Without any signal the second cause doubles the variance.
_WIDENING, _WIDENING_WITHOUT_SIGNAL = 1.1, 1.45


@dataclass(frozen=True)
class Figures:
    estimates: Estimates
    curve: Curve  # The scores that they come from.
    corrected: Curve | None
    widen: dict[str, float]


@dataclass(frozen=True)
class HeldOut:
    """Held-out rows under their given labels, with scores under choices that were made without them."""

    y: Array
    scores: Array
    weight: Array | None
    group: Array | None
    measures: dict[str, Measure]
    cut: float  # The saved threshold, on the scale of these scores.
    seed: int
    unsampled: Unsampled | None = None
    amount: Array | None = None

    @classmethod
    def of(
        cls, search: ModelSearch, selection: Selection, threshold: Threshold, asked: Measure, total: float
    ) -> "HeldOut":
        """`asked` is the measure as the user wrote it, for a table of this total weight."""
        y, weight, training = search.labels.given_y, search.labels.given_weight, search.training
        group = None if training.scored.group is None else training.scored.group[search.tested]
        cut, honest, unsampled = threshold.value, selection.honest, selection.unsampled
        if threshold.moved_by_ties:
            cut, unsampled = choose_threshold(threshold.rule, Curve.of(y, honest, weight)), None
        return cls(
            y,
            honest,
            weight,
            group,
            {asked.key: asked.as_share(total), AUC.key: AUC},
            cut,
            training.seed,
            unsampled,
            selection.amount,
        )

    def __getitem__(self, index: slice | Array) -> "HeldOut":
        return HeldOut.of_rows(self.outcomes[index], self.measures, self.cut, self.seed)

    @classmethod
    def of_rows(cls, rows: Outcomes, measures: dict[str, Measure], cut: float, seed: int) -> "HeldOut":
        return cls(rows.y, rows.scores, rows.weight, rows.group, measures, cut, seed, None, rows.amount)

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.y, self.scores, self.weight, self.group, self.amount)

    @cached_property
    def curve(self) -> Curve:
        if self.unsampled:
            return self.unsampled.joined(self.y, self.scores)
        return self.outcomes.curve

    @property
    def counts(self) -> Array:
        """Negatives and positives."""
        return np.bincount(self.y, minlength=2) + (self.unsampled.counts if self.unsampled else 0)

    def result(self) -> PartResult:
        """The figures of these rows, as a part of all the held-out ones."""
        found = estimates(self.measures, self.curve, self.cut, None, seed=self.seed, widen=self.widening())
        return PartResult(
            rows=len(self.y),
            positives=int(self.y.sum()),
            metrics=found["metrics"],
            at_threshold=found["at_threshold"],
        )

    def widening(self, common: float = 1.0) -> dict[str, float]:
        """The factor on each figure's standard error."""
        effects = design_effects(self.measures, self.outcomes, self.cut, self.seed)
        share = float((np.bincount(self.y, minlength=2) / self.counts).min())
        return {key: common * unthinned(effect, share) for key, effect in effects.items()}


def estimate_figures(held: HeldOut, rule: Rule, rates: Rates | None, *, refitted: bool) -> Figures:
    curve, applied = held.curve, rates.trusted if rates else NO_NOISE
    decided = as_on_new_rows(curve, held.cut, rule, applied, held.seed)
    widen = held.widening(_widening(curve) if refitted else 1.0)
    found = estimates(held.measures, curve, held.cut, rates, decided=decided, seed=held.seed, widen=widen)
    return Figures(found, curve, None if (true := true_curve(curve, rates)) is curve else true, widen)


def _widening(curve: Curve) -> float:
    """By how much to widen an interval from cross-validation: most where AUC is near chance."""
    auc = value(AUC, curve)
    nearness = np.exp(-((auc - 0.5) ** 2) / max(32 * delong(curve, auc)[0], 1e-12))
    return float(_WIDENING + (_WIDENING_WITHOUT_SIGNAL - _WIDENING) * nearness)
