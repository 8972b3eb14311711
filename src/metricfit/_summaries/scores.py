"""What `evaluate` and `audit` keep from scored, labelled rows. It merges, and its memory is bounded."""

from typing import Any

import numpy as np

from metricfit._errors import quote
from metricfit._findings import Finding
from metricfit._io.batch import Batch
from metricfit._results import Counts, Label
from metricfit._summaries.halving import GroupSample, VerdictSample
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._grouped import Outcomes
from metricfit.metrics._intervals import estimate
from metricfit.metrics._measure import AUC, value
from metricfit.metrics._summary import ScoreSummary
from metricfit.noise._rates import Rates, settle_curve

FEW_OF_A_CLASS = 100


class ScoredRows:
    """The scores by label, the verified rows, and a sample of the groups."""

    def __init__(self, memory: int) -> None:
        self.scores = ScoreSummary(memory // 2)
        self.groups = GroupSample()
        self._verdicts = VerdictSample(memory // 4)
        self.weighted = False
        self.unscored = 0

    def update(self, batch: Batch, scores: Array) -> None:
        """Add the rows that have both a label and a score."""
        assert batch.y is not None
        labelled = batch.y >= 0
        at = np.flatnonzero(labelled & np.isfinite(scores))
        self.unscored += int(np.count_nonzero(labelled)) - len(at)
        rows = Outcomes(batch.y == 1, scores, batch.weight, batch.group, batch.amount)[at]
        self.scores.update(rows.y, rows.scores, rows.weight, rows.amount)
        self.weighted |= batch.weight is not None
        if batch.group is not None:
            self.groups.update(rows, batch.positions[at])
        if batch.checked is not None:
            self._verdicts.update(batch, scores, at)

    def merge(self, other: "ScoredRows") -> None:
        self.scores.merge(other.scores)
        self._verdicts.merge(other._verdicts)
        self.groups.merge(other.groups)
        self.weighted |= other.weighted
        self.unscored += other.unscored

    def rates(self, spec: Any, curve: Curve) -> Rates:
        """The flip rates for `curve`, which is that of `self.scores`."""
        return settle_curve(spec, curve, self._verdicts.verdicts())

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
        if (
            not learned
            and (auc := value(AUC, curve)) < 0.5
            and (auc < 0.4 or estimate(AUC, curve).high < 0.5)
        ):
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
