"""The rows in order of suspicion, and a fair draw of them to verify."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._findings import Finding
from metricfit._io import arrow
from metricfit._io.schema import Batch
from metricfit._io.spill import Keyed, sort_on_disk
from metricfit._io.words import free_name
from metricfit._runtime import advance
from metricfit._sampling import mixed, uniform
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.noise._suspects import WrongLabelModel
from metricfit.noise._verified import Verified

_QUEUE_COLUMNS = ("chance", "verdict")
_AT_RANDOM = 0.2
_STREAM = 0x9E71E3
SHOWN = 50
_RANKING_COLUMNS = ("row", "label", "p_wrong")
# Sort keys are minus the chance, so these come after every row that may be wrong.
_SURELY_RIGHT, _UNLABELLED = 2.0, 3.0


class ReviewQueue:
    """Draws `size` unverified rows, each with a known chance (Duffield, Lund and Thorup 2007).

    It keeps those whose random number, over their sampling weight, is lowest. Most of the weight follows
    `p_wrong`. The rest is even within a label, and favours the rarer one.
    """

    def __init__(
        self, size: int, curve: Curve, suspicion: WrongLabelModel, verified: Verified | None, seed: int
    ) -> None:
        masses = np.array([curve.neg[::-1], curve.pos[::-1]])
        expected, counts = (masses * suspicion.chances).sum(), masses.sum(axis=1)
        if verified:
            rows = verified.verdicts
            expected -= rows.mass @ suspicion.at(rows.given, rows.scores)[0]
        self._by_suspicion = (1 - _AT_RANDOM) / max(expected, 1e-9 * curve.total)
        self._at_random = _AT_RANDOM / np.sqrt(counts) / np.sqrt(counts).sum()
        # Rows that one round left out need new random numbers in the next.
        done = len(verified.verdicts) if verified else 0
        self._seed = int(mixed(np.array([done]), seed ^ _STREAM)[0] >> np.uint64(32))
        self._size, self._held, self._weight = size, list[Keyed](), np.empty(0)

    def offer(self, rows: Keyed, y: Array, unsettled: Array, before: int) -> None:
        """Offer the `unsettled` rows. Their key is their `p_wrong`, and `before` rows came earlier."""
        weight = self._by_suspicion * rows.key + self._at_random[y.view(np.uint8)]
        ratios = (uniform(mixed(before + np.arange(len(rows)), self._seed)) + 2.0**-53) / weight
        at = np.flatnonzero(unsettled)
        at = at[np.argsort(ratios[at])[: self._size + 1]]
        joined = Keyed.join([*self._held, Keyed(ratios, rows.columns).take(at)])
        best = np.argsort(joined.key)[: self._size + 1]
        self._held, self._weight = [joined.take(best)], np.append(self._weight, weight[at])[best]

    def table(self) -> pa.Table:
        """The rows drawn, in random order, so that the first part of them is a fair draw too."""
        held = self._held[0]
        cutoff = held.key[self._size] if len(held) > self._size else np.inf
        order = np.random.default_rng(self._seed).permutation(min(len(held), self._size))
        chances, columns = np.minimum(cutoff * self._weight[order], 1), held.take(order).columns
        added = arrow.from_numpy(chances), pa.nulls(len(order), columns["label"].type)
        return pa.Table.from_arrays([*columns.values(), *added], [*columns, *_QUEUE_COLUMNS])

    def findings(self) -> list[Finding]:
        left = len(self._held[0])
        message = f"Only {left:,} labelled rows are left to verify, so the queue holds them all."
        return [Finding.info("short-queue", message)] if left < self._size else []


class Ranking:
    """Gives rows their chance of a wrong label, sorts them by it, and keeps the first."""

    def __init__(
        self,
        suspicion: Callable[[Array, Array], tuple[Array, Array]],
        id_name: str | None,
        memory: int,
        queue: ReviewQueue | None,
    ) -> None:
        self._suspicion, self._id_name, self._memory, self._queue = suspicion, id_name, memory, queue
        self._rows = self._bytes = self._kept_rows = 0
        self.kept: list[Keyed] = []
        self.expected_wrong = 0.0

    @property
    def whole(self) -> bool:
        return self._kept_rows == self._rows

    def rank(self, batches: Iterable[Batch], writer: Any, files: ExitStack) -> None:
        """Give any writer every row, most suspect first."""
        done = 0
        for block in sort_on_disk(map(self._keyed, batches), self._memory // 2, files):
            self._bytes += block.nbytes
            if self._kept_rows < SHOWN or self._bytes <= self._memory // 4:
                self.kept.append(block)
                self._kept_rows += len(block)
            advance("Ranking", done := done + len(block), self._rows)
            if writer:
                writer.write(block.columns)

    def _keyed(self, batch: Batch) -> Keyed:
        assert batch.y is not None and batch.scores is not None
        y, blank = batch.y == 1, (batch.y < 0) | ~np.isfinite(batch.scores)
        chance, doubt = self._suspicion(y, np.where(blank, 0.0, batch.scores))
        unsettled = ~blank if batch.checked is None else ~blank & (batch.checked < 0)
        # A label that the rates say cannot be wrong is still ranked by how far the score disagrees.
        key = np.where(chance > 0, -chance, 1 - doubt)
        if batch.checked is not None:
            verified, wrong = batch.checked >= 0, batch.checked != batch.y
            chance = np.where(verified, wrong, chance)
            key = np.where(verified, np.where(wrong, -2.0, _SURELY_RIGHT), key)
        self.expected_wrong += float(chance[~blank].sum())
        columns = {"row": arrow.from_numpy(np.arange(batch.rows) + self._rows + 1)}
        suggested = {} if batch.suggested is None else {"suggested": batch.suggested}
        taken = {*_RANKING_COLUMNS, *suggested, *(_QUEUE_COLUMNS if self._queue else ())}
        if self._id_name is not None and batch.ids is not None:
            columns[free_name(self._id_name, taken, "_id")] = batch.ids
        for name, cells in batch.kept.items():
            if name != self._id_name:
                columns[free_name(name, {*taken, *columns}, "_kept")] = cells
        columns |= {"label": batch.labels, **suggested, "p_wrong": arrow.from_numpy(chance, blank)}
        if self._queue:
            self._queue.offer(Keyed(chance, columns), y, unsettled, self._rows)
        self._rows += batch.rows
        return Keyed(np.where(blank, _UNLABELLED, key), columns)
