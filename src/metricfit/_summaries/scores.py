"""What `evaluate` and `audit` keep from scored, labelled rows. It merges, and its memory is bounded."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metricfit._errors import quote
from metricfit._findings import Finding
from metricfit._io.batch import Batch
from metricfit._results import Counts, Label
from metricfit._sampling import mixed
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._grouped import Outcomes, design_effects, unthinned
from metricfit.metrics._intervals import estimate
from metricfit.metrics._measure import AUC, Measure, value
from metricfit.metrics._summary import ScoreSummary
from metricfit.noise._rates import Rates, settle_curve
from metricfit.noise._verified import Verdicts

_GROUPED_ROWS = 200_000
_FEWEST_GROUPS = 200
_VERDICT_BYTES, _FEWEST_VERDICTS, _VERDICT_SEED = 100, 50_000, 0xC4EC
FEW_OF_A_CLASS = 100


class GroupSample:
    """The rows of a random share of the groups; and of a few large groups, a random share of their rows."""

    def __init__(self) -> None:
        self._chunks: list[
            list[Array]
        ] = []  # Labels, scores, weights, a lot for the group and one for the row, and any amounts.
        self._shares = np.ones(2)

    def update(self, rows: Outcomes, positions: Array) -> None:
        assert rows.group is not None
        lots = (mixed(values, 0) * 2.0**-64 for values in (rows.group, positions))
        weight = np.ones(len(positions)) if rows.weight is None else rows.weight
        self._keep([rows.y, rows.scores, weight, *lots, *([] if rows.amount is None else [rows.amount])])

    def merge(self, other: "GroupSample") -> None:
        self._shares = np.minimum(self._shares, other._shares)
        for chunk in other._chunks:
            self._keep(chunk)

    def widening(self, measures: Mapping[str, Measure], threshold: float, seed: int) -> dict[str, float]:
        """The `design_effects`. A measure's count of rows must have been turned into a share."""
        if not self._chunks:
            return design_effects(measures, Outcomes(np.empty(0), np.empty(0)), threshold, seed)
        y, scores, weight, group, _, *amount = self._joined()
        effects = design_effects(measures, Outcomes(y, scores, weight, group, *amount), threshold, seed)
        return {key: unthinned(effect, self._shares[1]) for key, effect in effects.items()}

    def _drawn(self, chunk: list[Array]) -> list[Array]:
        kept = (chunk[3] <= self._shares[0]) & (chunk[4] <= self._shares[1])
        return [column[kept] for column in chunk]

    def _joined(self) -> list[Array]:
        self._chunks = [self._drawn([np.concatenate(parts) for parts in zip(*self._chunks)])]
        return self._chunks[0]

    def _keep(self, chunk: list[Array]) -> None:
        self._chunks.append(self._drawn(chunk))
        if len(self._chunks) > 100 or sum(len(held[0]) for held in self._chunks) > 2 * _GROUPED_ROWS:
            while len((joined := self._joined())[0]) > _GROUPED_ROWS:
                self._shares[int(len(np.unique(joined[3])) < 2 * _FEWEST_GROUPS)] /= 2


class VerdictSample:
    """The verified rows, or if there are too many, a random share of them."""

    def __init__(self, memory: int) -> None:
        self._chunks: list[list[Array]] = []  # The columns of `Verdicts`, and a lot.
        self._most, self._share = max(memory // _VERDICT_BYTES, _FEWEST_VERDICTS), 1.0
        self._weighted = self._by_chance = False

    def update(self, batch: Batch, scores: Array, rows: Array) -> None:
        assert batch.y is not None and batch.checked is not None
        self._weighted |= batch.weight is not None
        self._by_chance |= batch.chance is not None
        at = rows[batch.checked[rows] >= 0]
        rest = (np.ones(len(at)) if own is None else own[at] for own in (batch.weight, batch.chance))
        lots = mixed(batch.positions[at], _VERDICT_SEED) * 2.0**-64
        self._keep([batch.y[at] == 1, batch.checked[at] == 1, scores[at], *rest, lots])

    def merge(self, other: "VerdictSample") -> None:
        self._weighted |= other._weighted
        self._by_chance |= other._by_chance
        self._share = min(self._share, other._share)
        for chunk in other._chunks:
            self._keep(chunk)

    def verdicts(self) -> Verdicts | None:
        """None if no batch had the column."""
        if not self._chunks:
            return None
        given, truth, scores, weight, chance, lots = self._trimmed()
        weights, chances = (
            weight if self._weighted else None,
            chance * self._share if self._by_chance else None,
        )
        return Verdicts(given, truth, scores, weights, chances)[np.argsort(lots)]

    def _keep(self, chunk: list[Array]) -> None:
        self._chunks.append(chunk)
        if len(self._chunks) > 100 or sum(len(held[0]) for held in self._chunks) > 2 * self._most:
            self._trimmed()

    def _trimmed(self) -> list[Array]:
        joined = [np.concatenate(parts) for parts in zip(*self._chunks)]
        while np.count_nonzero(kept := joined[-1] <= self._share) > self._most:
            self._share /= 2
        self._chunks = [[column[kept] for column in joined]]
        return self._chunks[0]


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
