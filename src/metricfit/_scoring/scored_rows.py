"""The collectors of scored rows and their labels, for `evaluate`, `adjust` and `audit`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._data.sample import FEW_OF_A_CLASS
from metricfit._errors import quote
from metricfit._findings import Finding
from metricfit._results import Counts, Label
from metricfit._sampling import mixed, uniform
from metricfit._scoring.scoring_pass import BoundedSample, ScoredBatch, ScoredChunk
from metricfit._types import Array
from metricfit.metrics._curve import Curve, Outcomes
from metricfit.metrics._intervals import design_effects, estimate, full_design_effect
from metricfit.metrics._measure import AUC, Measure, value
from metricfit.metrics._summary import ScoreSummary
from metricfit.noise._rates import Rates, settle_rates
from metricfit.noise._verified import VerifiedLabels

_GROUPED_ROWS, _FEWEST_GROUPS = 200_000, 200
_VERIFIED_BYTES, _FEWEST_VERIFIED, _VERIFIED_SEED = 100, 50_000, 0xC4EC


class LabelledSample(BoundedSample[ScoredChunk]):
    """A sample of each class. Which rows it holds depends on their positions alone."""

    def update(self, scored: ScoredBatch) -> None:
        self.add(scored.labelled)


class ScoreSample(BoundedSample[ScoredChunk]):
    """A sample of the scores of every row, with or without a label."""

    def update(self, scored: ScoredBatch) -> None:
        self.add(scored.unlabelled(), ~np.isnan(scored.scores))


class CurveCollector:
    """One kind of score of every row, by label. `column` is "scores", "risk" or "against"."""

    def __init__(self, column: str, memory: int) -> None:
        self._column = column
        self.summary = ScoreSummary(memory)

    def update(self, scored: ScoredBatch) -> None:
        rows = scored.labelled
        self.summary.update(rows.y, getattr(rows, self._column), rows.weight, rows.amount)

    def merge(self, other: "CurveCollector") -> None:
        self.summary.merge(other.summary)


class _GroupedChunk(ScoredChunk):
    @property
    def priority(self) -> Array:
        """The same for all the rows of a group."""
        assert self.group is not None
        return uniform(mixed(self.group, 0))


class GroupSample(BoundedSample[ScoredChunk]):
    """The rows of a random share of the groups; and of a few large groups, a random share of their rows."""

    slack = 2  # Trimming halves the sample.

    def __init__(self) -> None:
        super().__init__(_GROUPED_ROWS)
        self._row_share = 1.0

    def update(self, scored: ScoredBatch) -> None:
        if (rows := scored.labelled).group is not None:
            self.add(_GroupedChunk(**vars(replace(rows, risk=None, against=None, time=None, slots=None))))

    def merge(self, other: Any) -> None:
        self._row_share = min(self._row_share, other._row_share)
        super().merge(other)

    def admits(self, rows: ScoredChunk) -> Array:
        return super().admits(rows) & (uniform(mixed(rows.position, 0)) < self._row_share)

    def _evict(self) -> None:
        """Drop half of the groups, or if few are left half of each one's rows, until the rows fit."""
        while self.overfull(slack=1):
            if len(np.unique(self._column("group"))) < 2 * _FEWEST_GROUPS:
                self._row_share /= 2
            else:
                self.cutoff = self.cutoff / 2
            self.refill(self.cutoff, self.chunks)

    def widening(self, measures: Mapping[str, Measure], threshold: float, seed: int) -> dict[str, float]:
        """The `design_effects`. A measure's count of rows must have been turned into a share."""
        if not self.chunks:
            return design_effects(measures, Outcomes(np.empty(0), np.empty(0)), threshold, seed)
        rows = self.rows()
        effects = design_effects(measures, replace(rows.outcomes(), group=rows.priority), threshold, seed)
        return {key: full_design_effect(effect, self._row_share) for key, effect in effects.items()}


@dataclass(kw_only=True)
class _VerifiedChunk(ScoredChunk):
    """Its `y` is all False, since a sample that favoured one label would not look random."""

    given: Array
    truth: Array
    chance: Array | None = None

    @property
    def priority(self) -> Array:
        return uniform(mixed(self.position, _VERIFIED_SEED))


class VerifiedSample(BoundedSample[Any]):
    """The verified rows, or if there are too many, a random share of them."""

    def __init__(self, memory: int) -> None:
        super().__init__(max(memory // _VERIFIED_BYTES, _FEWEST_VERIFIED))
        self._has_column = False

    def update(self, scored: ScoredBatch) -> None:
        if (batch := scored.batch).checked is not None and batch.y is not None:
            self._has_column = True
            columns = vars(scored.unlabelled())
            rows = _VerifiedChunk(
                **columns, given=batch.y == 1, truth=batch.checked == 1, chance=batch.chance
            )
            self.add(rows[scored.measured[batch.checked[scored.measured] >= 0]])

    def merge(self, other: Any) -> None:
        self._has_column |= other._has_column
        super().merge(other)

    def labels(self) -> VerifiedLabels | None:
        """The verified rows in random order, or None if no batch had the column."""
        if not self.chunks:
            nothing = np.empty(0, bool)
            return VerifiedLabels(nothing, nothing, np.empty(0)) if self._has_column else None
        rows = self.settled()
        chance = None if rows.chance is None else rows.chance * self.cutoff[0]
        return VerifiedLabels(rows.given, rows.truth, rows.scores, rows.weight, chance)[
            np.argsort(rows.priority)
        ]


class ScoredRows:
    """All that the figures of a whole table need: its scores by label, its groups and its verified rows."""

    def __init__(self, memory: int) -> None:
        self.scores = ScoreSummary(memory // 2)
        self.groups = GroupSample()
        self._verified = VerifiedSample(memory // 4)
        self.weighted = False
        self.unscored = 0

    def update(self, scored: ScoredBatch) -> None:
        assert scored.batch.y is not None
        rows = scored.labelled
        self.scores.update(rows.y, rows.scores, rows.weight, rows.amount)
        self.groups.update(scored)
        self._verified.update(scored)
        self.weighted |= rows.weight is not None
        self.unscored += int(np.count_nonzero(scored.batch.y >= 0)) - len(rows)

    def merge(self, other: "ScoredRows") -> None:
        self.scores.merge(other.scores)
        self.groups.merge(other.groups)
        self._verified.merge(other._verified)
        self.weighted |= other.weighted
        self.unscored += other.unscored

    def rates(self, spec: Any, curve: Curve) -> Rates:
        """The flip rates for `curve`, which is that of `self.scores`."""
        widen = self.groups.widening({AUC.key: AUC}, 0.0, 0)[AUC.key]
        return settle_rates(spec, curve, self._verified.labels(), widen)

    def counts(self, positive_label: Label) -> Counts:
        """The keys that open every result."""
        counts = Counts(rows=self.scores.rows, positives=self.scores.positives, positive_label=positive_label)
        return {**counts, "weighted": True} if self.weighted else counts

    def findings(self, curve: Curve, positive_label: Label, *, learned: bool = False) -> list[Finding]:
        """What to know before trusting figures from these rows.

        Scores that were `learned` from these very labels cannot speak against them.
        """
        findings = []
        if self.unscored:
            message = f"{self.unscored:,} labelled rows got no finite score, and were left out."
            findings.append(Finding.warning("unscored-rows", message))
        auc = value(AUC, curve)
        if not learned and auc < 0.5 and (auc < 0.4 or estimate(AUC, curve).high < 0.5):
            message = (
                f"The scores rank the wrong way round (AUC {auc:.3f}): the positive label, "
                f"{quote(positive_label)}, may be wrong, or low scores may mean positive. Check --positive."
            )
            findings.append(Finding.warning("reversed-scores", message))
        positives = self.scores.positives
        for count, name in ((positives, "positive"), (self.scores.rows - positives, "negative")):
            if count < FEW_OF_A_CLASS:
                message = f"Only {count:,} of the rows are {name}. That is few, so the intervals are wide."
                findings.append(Finding.warning("few-rows", message))
        if error := self.scores.error:
            message = (
                "The scores did not fit in --memory, so close ones were grouped. True- and false-positive "
                f"rates are within {error:.2g} of exact, and AUC within {2 * error:.2g}."
            )
            findings.append(Finding.info("binned-scores", message))
        return findings
