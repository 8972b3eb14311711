"""Giving every row its chance of a wrong label, and sorting the rows by it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np

from metricfit._execution.progress import advance
from metricfit._execution.spill import Keyed, sort_on_disk
from metricfit._io import arrow
from metricfit._io.batch import Batch
from metricfit._io.names import free_name
from metricfit._workflows.audit.queue import QUEUE_COLUMNS, Queue
from metricfit.noise._suspects import Suspicion

SHOWN = 50
_OWN_COLUMNS = ("row", "label", "p_wrong")
# Sort keys are minus the chance, so these come after every row that may be wrong.
_SURELY_RIGHT, _UNLABELLED = 2.0, 3.0


class Ranking:
    """Gives rows their chance of a wrong label, sorts them by it, and keeps the first."""

    def __init__(self, suspicion: Suspicion, id_name: str | None, memory: int, queue: Queue | None) -> None:
        self._suspicion, self._id_name, self._memory, self._queue = suspicion, id_name, memory, queue
        self._rows = self._bytes = self._kept_rows = 0
        self.kept: list[Keyed] = []
        self.expected_wrong = 0.0

    @property
    def whole(self) -> bool:
        return self._kept_rows == self._rows

    def blocks(self, batches: Iterable[Batch], files: ExitStack) -> Iterator[Keyed]:
        """Every row, most suspect first."""
        done = 0
        for block in sort_on_disk(map(self._keyed, batches), self._memory // 2, files):
            self._bytes += block.nbytes
            if self._kept_rows < SHOWN or self._bytes <= self._memory // 4:
                self.kept.append(block)
                self._kept_rows += len(block)
            advance("Ranking", done := done + len(block), self._rows)
            yield block

    def _keyed(self, batch: Batch) -> Keyed:
        assert batch.y is not None and batch.scores is not None
        y, blank = batch.y == 1, (batch.y < 0) | ~np.isfinite(batch.scores)
        chance, doubt = self._suspicion.at(y, np.where(blank, 0.0, batch.scores))
        unsettled = ~blank if batch.checked is None else ~blank & (batch.checked < 0)
        # A label that the rates say cannot be wrong is still ranked by how far the score disagrees.
        key = np.where(chance > 0, -chance, 1 - doubt)
        if batch.checked is not None:
            verified, wrong = batch.checked >= 0, batch.checked != batch.y
            chance = np.where(verified, wrong, chance)
            key = np.where(verified, np.where(wrong, -2.0, _SURELY_RIGHT), key)
        self.expected_wrong += float(chance[~blank].sum())
        columns = {"row": arrow.from_numpy(np.arange(batch.rows) + self._rows + 1)}
        taken = {*_OWN_COLUMNS, *(QUEUE_COLUMNS if self._queue else ())}
        if self._id_name is not None and batch.ids is not None:
            columns[free_name(self._id_name, taken, "_id")] = batch.ids
        for name, cells in batch.kept.items():
            if name != self._id_name:
                columns[free_name(name, {*taken, *columns}, "_kept")] = cells
        columns |= {"label": batch.labels, "p_wrong": arrow.from_numpy(chance, blank)}
        if self._queue:
            self._queue.offer(Keyed(chance, columns), y, unsettled, self._rows)
        self._rows += batch.rows
        return Keyed(np.where(blank, _UNLABELLED, key), columns)
