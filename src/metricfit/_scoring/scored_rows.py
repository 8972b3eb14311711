"""What `evaluate` and `audit` keep from scored, labelled rows. It merges, and its memory is bounded.

Samples that stay bounded by halving the share of the rows that they keep. They merge.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metricfit._data.sample import FEW_OF_A_CLASS
from metricfit._errors import quote
from metricfit._findings import Finding
from metricfit._io.schema import Batch
from metricfit._results import Counts, Label
from metricfit._sampling import mixed
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._grouped import Outcomes, design_effects, unthinned
from metricfit.metrics._intervals import estimate
from metricfit.metrics._measure import AUC, Measure, value
from metricfit.metrics._summary import ScoreSummary
from metricfit.noise._rates import Rates, settle_curve
from metricfit.noise._verified import VerifiedLabels

_GROUPED_ROWS = 200_000
_FEWEST_GROUPS = 200
_VERDICT_BYTES, _FEWEST_VERDICTS, _VERDICT_SEED = 100, 50_000, 0xC4EC
_MOST_CHUNKS = 100


class _HalvingSample:
    """Columns of which the last few are lots in [0, 1). A row is kept while each lot is within its share."""

    def __init__(self, most: int, lots: int) -> None:
        self._chunks: list[list[Array]] = []
        self._most, self._shares = most, np.ones(lots)

    def merge(self, other: Any) -> None:
        self._shares = np.minimum(self._shares, other._shares)
        for chunk in other._chunks:
            self._keep(chunk)

    def _lot_to_halve(self, columns: list[Array]) -> int:
        return 0

    def _keep(self, chunk: list[Array]) -> None:
        self._chunks.append(self._drawn(chunk))
        if len(self._chunks) > _MOST_CHUNKS or sum(len(held[0]) for held in self._chunks) > 2 * self._most:
            self._trimmed()

    def _drawn(self, chunk: list[Array]) -> list[Array]:
        lots = chunk[-len(self._shares) :]
        kept = np.all([lot <= share for lot, share in zip(lots, self._shares)], axis=0)
        return [column[kept] for column in chunk]

    def _joined(self) -> list[Array]:
        self._chunks = [self._drawn([np.concatenate(parts) for parts in zip(*self._chunks)])]
        return self._chunks[0]

    def _trimmed(self) -> list[Array]:
        while len((joined := self._joined())[0]) > self._most:
            self._shares[self._lot_to_halve(joined)] /= 2
        return joined


class GroupSample(_HalvingSample):
    """The rows of a random share of the groups; and of a few large groups, a random share of their rows."""

    def __init__(self) -> None:
        super().__init__(_GROUPED_ROWS, lots=2)

    def update(self, rows: Outcomes, positions: Array) -> None:
        assert rows.group is not None
        lots = (mixed(values, 0) * 2.0**-64 for values in (rows.group, positions))
        weight = np.ones(len(positions)) if rows.weight is None else rows.weight
        self._keep([rows.y, rows.scores, weight, *([] if rows.amount is None else [rows.amount]), *lots])

    def widening(self, measures: Mapping[str, Measure], threshold: float, seed: int) -> dict[str, float]:
        """The `design_effects`. A measure's count of rows must have been turned into a share."""
        if not self._chunks:
            return design_effects(measures, Outcomes(np.empty(0), np.empty(0)), threshold, seed)
        y, scores, weight, *amount, group, _ = self._joined()
        effects = design_effects(measures, Outcomes(y, scores, weight, group, *amount), threshold, seed)
        return {key: unthinned(effect, self._shares[1]) for key, effect in effects.items()}

    def _lot_to_halve(self, columns: list[Array]) -> int:
        return int(len(np.unique(columns[-2])) < 2 * _FEWEST_GROUPS)


class VerdictSample(_HalvingSample):
    """The verified rows, or if there are too many, a random share of them."""

    def __init__(self, memory: int) -> None:
        super().__init__(max(memory // _VERDICT_BYTES, _FEWEST_VERDICTS), lots=1)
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
        super().merge(other)

    def verdicts(self) -> VerifiedLabels | None:
        """None if no batch had the column."""
        if not self._chunks:
            return None
        given, truth, scores, weight, chance, lots = self._trimmed()
        weights = weight if self._weighted else None
        chances = chance * self._shares[0] if self._by_chance else None
        return VerifiedLabels(given, truth, scores, weights, chances)[np.argsort(lots)]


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
