"""Whether rows that share a value share their labels too."""

from dataclasses import dataclass

import numpy as np

from metricfit._summaries.labelled import FOLDS
from metricfit._types import Array

_SMOOTHING = 10.0
_CLEAR, _LEAST_SHARE = 4.0, 0.0005
# Numbers have no order to speak of if neighbours agree less than this much as equals do, and clearly so.
_ORDERED, _CLEARLY_LESS = 0.5, 3.0


@dataclass(frozen=True)
class Agreement:
    """How far the labels agree between rows that share a value, and lie in different folds."""

    errors: float  # By how many standard errors they agree more than by chance.
    share: float  # About the share of the labels' variance that the value foretells.
    ordered: bool  # Whether neighbouring numbers agree too, so that their order may be all that matters.
    values: int

    @property
    def clear(self) -> bool:
        return self.errors > _CLEAR and self.share > _LEAST_SHARE

    @classmethod
    def of(cls, cells: Array, y: Array, fold: Array) -> "Agreement":
        known, member = np.unique(cells, return_inverse=True)
        slots, away = member * FOLDS + fold, y - y.mean()
        by_fold = [
            np.bincount(slots, own, len(known) * FOLDS).reshape(-1, FOLDS) for own in (None, away, away**2)
        ]
        rows, sums, squares = (own.sum(axis=1) for own in by_fold)
        # For each value, sums over its pairs of rows: of 1, of their labels' product, and of its square.
        pairs, products, variances = (
            (total**2 - np.einsum("ij,ij->i", own, own)) / 2
            for total, own in zip((rows, sums, squares), by_fold)
        )
        weight = 1 / (rows + _SMOOTHING)
        total = float(weight @ products)
        if total <= 0:
            return cls(0.0, 0.0, True, len(known))
        share = 2 * total / squares.sum()
        errors = total / max(weight**2 @ variances, 1e-300) ** 0.5
        # Here each value counts about once, or one common amount, such as 0, would pass for many codes.
        within, error = weight**2 @ products, (weight**4 @ variances) ** 0.5
        means, sizes = weight * sums, weight * rows
        beside = (weight**2 @ pairs) * (means[1:] @ means[:-1]) / max(sizes[1:] @ sizes[:-1], 1e-300)
        unordered = beside < _ORDERED * within and within - max(beside, 0) > _CLEARLY_LESS * error
        return cls(float(errors), float(share), not unordered, len(known))
