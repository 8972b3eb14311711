"""Samples that stay bounded by halving the share of the rows that they keep. They merge."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metricfit._io.batch import Batch
from metricfit._sampling import mixed
from metricfit._types import Array
from metricfit.metrics._grouped import Outcomes, design_effects, unthinned
from metricfit.metrics._measure import Measure
from metricfit.noise._verified import Verdicts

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

    def verdicts(self) -> Verdicts | None:
        """None if no batch had the column."""
        if not self._chunks:
            return None
        given, truth, scores, weight, chance, lots = self._trimmed()
        weights = weight if self._weighted else None
        chances = chance * self._shares[0] if self._by_chance else None
        return Verdicts(given, truth, scores, weights, chances)[np.argsort(lots)]
