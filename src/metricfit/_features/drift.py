"""How the rows being scored differ from those that a model was trained on."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from metricfit._errors import listed, quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import OTHER_CODE, Rows
from metricfit._findings import Finding
from metricfit._saved import saved_array
from metricfit._types import Array, State

_EDGES = 9
# Per column: the bands between the edges, then missing. Codes past the first few share a band.
_BANDS = _EDGES + 2
_CODE_BANDS = 64
_ROWS_PER_BATCH = 2000
# A population stability index above this is by custom a large shift.
_LARGE_SHIFT = 0.25
# New rows always bring a few new categories.
_MANY_UNSEEN = 0.01


def _count(rows: Rows, edges: Array) -> Array:
    """Rows per band: (number columns + coded columns, _CODE_BANDS)."""
    return reduce(np.add, (_count_block(block, edges) for block in rows.blocks(rows.block_rows())))


def _count_block(rows: Rows, edges: Array) -> Array:
    bands = np.zeros(rows.numbers.shape, np.int64)
    for edge in edges:
        bands += rows.numbers > edge
    bands[np.isnan(rows.numbers)] = _BANDS - 1
    bands = np.hstack([bands, np.minimum(rows.codes, _CODE_BANDS - 1)])
    width = rows.numbers.shape[1] + rows.codes.shape[1]
    cells = (bands + _CODE_BANDS * np.arange(width)).ravel()
    return np.bincount(cells, minlength=width * _CODE_BANDS).reshape(width, _CODE_BANDS)


@dataclass
class Profile:
    """The deciles of each number column, and how many training rows fell in each band."""

    edges: Array
    counts: Array

    @classmethod
    def learn(cls, rows: Rows) -> "Profile":
        """`rows` must be a plain random sample, not one by class."""
        ordered = np.sort(rows.numbers, axis=0)
        known = (~np.isnan(ordered)).sum(axis=0)
        places = np.arange(1, _EDGES + 1)[:, None] * known // (_EDGES + 1)
        edges = np.nan_to_num(np.take_along_axis(ordered, places, axis=0))
        return cls(edges, _count(rows, edges))

    def to_state(self) -> State:
        return vars(self)

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Profile":
        width = len(encoding.centre)
        counts = saved_array(state["counts"], np.int64, width + len(encoding.code_sources), _CODE_BANDS)
        if ((counts < 0) | (counts > 2**40)).any():
            raise ValueError("a count of training rows is out of range")
        return cls(saved_array(state["edges"], np.float32, _EDGES, width), counts)


class DriftCounts:
    """A mergeable count of the rows being scored, by band, and of categories never seen in training."""

    def __init__(self, encoding: Encoding, profile: Profile | None) -> None:
        """Without a profile, it counts only the categories."""
        self._encoding, self._profile = encoding, profile
        self._counts = np.zeros(profile.counts.shape if profile else 0, np.int64)
        self._unseen = np.zeros(len(encoding.vocabularies), np.int64)
        self._rows = 0

    def update(self, rows: Rows) -> None:
        self._rows += len(rows)
        self._unseen += (rows.codes[:, : len(self._unseen)] == OTHER_CODE).sum(axis=0)
        if self._profile:
            # A prime stride is unlikely to keep step with a pattern in the rows.
            stride = 1 if len(rows) <= _ROWS_PER_BATCH else 11
            self._counts += stride * _count(rows[::stride], self._profile.edges)

    def merge(self, other: "DriftCounts") -> None:
        self._counts += other._counts
        self._unseen += other._unseen
        self._rows += other._rows

    def findings(self) -> list[Finding]:
        findings = []
        for name, count in zip(self._encoding.schema.categories, self._unseen):
            message = (
                f"Column {quote(name)} has a category not seen in training in {count:,} of the rows. "
                "Those rows were scored on their other columns."
            )
            if count >= max(_MANY_UNSEEN * self._rows, 1):
                findings.append(Finding.warning("unseen-category", message, [name]))
            elif count:
                findings.append(Finding.info("unseen-category", message, [name]))
        if self._profile and (names := self._drifted(self._profile.counts)):
            message = (
                f"Drift since training in {listed(names)}: the values are spread "
                "differently now, so the figures from training may no longer hold."
            )
            findings.append(Finding.warning("column-drift", message, names))
        return findings

    def _drifted(self, then: Array) -> list[str]:
        """Columns whose stability index is large, beyond what chance gives. Worst first."""
        now = self._counts
        used = then + now > 0
        sizes = [np.maximum(counts.sum(axis=1, keepdims=True), 1) for counts in (then, now)]
        p, q = ((counts + 0.5) / size for counts, size in zip((then, now), sizes))
        index = np.where(used, (p - q) * np.log(p / q), 0).sum(axis=1)
        chance = (2 * used.sum(axis=1) + 20) * (1 / sizes[0] + 1 / sizes[1])[:, 0]
        sources = np.concatenate([self._encoding.number_sources, self._encoding.code_sources])
        worst = [j for j in np.argsort(-index) if index[j] > _LARGE_SHIFT + chance[j]]
        return [self._encoding.source_name(sources[j]) for j in worst]
