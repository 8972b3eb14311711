"""Smooth, bounded objectives for the top of the list.

Each compares scores with the mean score of a band of ranks, through a sigmoid of width
`temperature`. They are not convex and they read the scores' scale, so keep that scale fixed. Unlike
the hinge surrogates they do not prefer equal scores when the classes overlap.
"""

from dataclasses import dataclass

import numpy as np

from metricfit._objectives.ranked import Ranked, RankedObjective
from metricfit._types import Array

TEMPERATURE = 0.2
# A band around a cut reaches this share of the cut's rank to either side.
_REACH = 0.5


@dataclass(frozen=True)
class SmoothBands(RankedObjective):
    """Σ_q share_q · mean over positives of sigmoid((t_q − s₊) / T): a smoothed miss rate.

    t_q is the mean score of the negatives between false-positive rates edges[q] and edges[q + 1].
    """

    edges: tuple[float, ...]
    shares: tuple[float, ...]
    temperature: float = TEMPERATURE

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        edges = np.array(self.edges) * neg.mass.sum()
        cuts = _band_means(neg, edges)
        mass = pos.mass / pos.mass.sum()
        value, pos_slope, pulls = 0.0, np.zeros(len(mass)), np.empty(len(cuts))
        for band, share in enumerate(self.shares):
            missed, slope = _sigmoid(cuts[band] - pos.score, self.temperature)
            value += share * (mass @ missed)
            pulls[band] = share * (mass @ slope)
            pos_slope -= share * slope
        return value, pos_slope / pos.mass.sum(), _band_slopes(neg, edges, pulls)


def smooth_partial_auc(max_fpr: float, temperature: float = TEMPERATURE, bands: int = 8) -> SmoothBands:
    """Equal bands up to `max_fpr`. With one negative in each it tends to 1 − pAUC as T falls."""
    return SmoothBands(tuple(np.linspace(0, max_fpr, bands + 1)), (1 / bands,) * bands, temperature)


def smooth_recall_at_fpr(max_fpr: float, temperature: float = TEMPERATURE) -> SmoothBands:
    """One band around the cut: a smoothed 1 − recall at that false-positive rate."""
    reach = _REACH * max(min(max_fpr, 1 - max_fpr), 1e-6 * max_fpr)
    return SmoothBands((max_fpr - reach, min(max_fpr + reach, 1.0)), (1.0,), temperature)


def _sigmoid(margin: Array, temperature: float) -> tuple[Array, Array]:
    """σ(margin / T) and its derivative in the margin, by tanh, which is vectorised and cannot overflow."""
    half = np.tanh(margin * (0.5 / temperature))
    return 0.5 + 0.5 * half, (1 - half * half) * (0.25 / temperature)


def _band_means(rows: Ranked, edges: Array) -> Array:
    return np.diff(rows.top_sum(edges)) / np.diff(edges)


def _band_slopes(rows: Ranked, edges: Array, pulls: Array) -> Array:
    """Pass the derivative in each band's mean on to the groups that lie in the band."""
    reached = np.interp(np.cumsum(rows.mass), edges, np.concatenate(([0.0], np.cumsum(pulls))))
    return np.diff(reached, prepend=0.0) / rows.mass
