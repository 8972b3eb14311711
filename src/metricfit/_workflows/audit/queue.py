"""Drawing rows to verify, each with a known chance (priority sampling: Duffield, Lund and Thorup 2007)."""

import numpy as np
import pyarrow as pa

from metricfit._execution.spill import Keyed
from metricfit._findings import Finding
from metricfit._io import arrow
from metricfit._sampling import mixed, uniform
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.noise._suspects import Suspicion
from metricfit.noise._verified import Verified

QUEUE_COLUMNS = ("chance", "verdict")
_AT_RANDOM = 0.2
_STREAM = 0x9E71E3


class Queue:
    """The `size` unverified rows whose lot, over their pull, is lowest.

    Most of the pull follows `p_wrong`. The rest is even within a label, and favours the rarer one.
    """

    def __init__(
        self, size: int, curve: Curve, suspicion: Suspicion, verified: Verified | None, seed: int
    ) -> None:
        masses = np.array([curve.neg[::-1], curve.pos[::-1]])
        expected, counts = (masses * suspicion.chances).sum(), masses.sum(axis=1)
        if verified:
            rows = verified.verdicts
            expected -= rows.mass @ suspicion.at(rows.given, rows.scores)[0]
        self._by_suspicion = (1 - _AT_RANDOM) / max(expected, 1e-9 * curve.total)
        self._at_random = _AT_RANDOM / np.sqrt(counts) / np.sqrt(counts).sum()
        # Rows that lost one round's lots need new ones.
        self._seed = int(
            mixed(np.array([len(verified.verdicts) if verified else 0]), seed ^ _STREAM)[0] >> np.uint64(32)
        )
        self._size, self._held, self._pull = size, list[Keyed](), np.empty(0)

    def offer(self, rows: Keyed, y: Array, unsettled: Array, before: int) -> None:
        """The key of `rows` is their `p_wrong`, and `before` rows came earlier."""
        pull = self._by_suspicion * rows.key + self._at_random[y.view(np.uint8)]
        ratios = (uniform(mixed(before + np.arange(len(rows)), self._seed)) + 2.0**-53) / pull
        at = np.flatnonzero(unsettled)
        at = at[np.argsort(ratios[at])[: self._size + 1]]
        joined = Keyed.join([*self._held, Keyed(ratios, rows.columns).take(at)])
        best = np.argsort(joined.key)[: self._size + 1]
        self._held, self._pull = [joined.take(best)], np.append(self._pull, pull[at])[best]

    def table(self) -> pa.Table:
        """In random order, so that the first part of it is a fair draw too."""
        held = self._held[0]
        cutoff = held.key[self._size] if len(held) > self._size else np.inf
        order = np.random.default_rng(self._seed).permutation(min(len(held), self._size))
        chances, columns = np.minimum(cutoff * self._pull[order], 1), held.take(order).columns
        added = arrow.from_numpy(chances), pa.nulls(len(order), columns["label"].type)
        return pa.Table.from_arrays([*columns.values(), *added], [*columns, *QUEUE_COLUMNS])

    def findings(self) -> list[Finding]:
        left = len(self._held[0])
        message = f"Only {left:,} labelled rows are left to verify, so the queue holds them all."
        return [Finding.info("short-queue", message)] if left < self._size else []
