"""What training knows of its wrong labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from metricfit._objectives.flips import Flips
from metricfit._splits import Split
from metricfit._summaries.labelled import LabelledRows
from metricfit._types import Array
from metricfit.noise._rates import Rates

# However subtle a positive, its label is taken to keep this much of the truth.
_LEAST_KEPT = 0.1


def corrected_name(name: str) -> str:
    """Of the candidate that trains through the flips."""
    return f"corrected {name}"


@dataclass(frozen=True)
class LabelNoise:
    """It is true if there are flips to train through."""

    rates: tuple[float, float] = (0.0, 0.0)
    # Where that varies, each row's chance of being missed were it positive, by a split's own verdicts.
    misses: Callable[[LabelledRows, Split], Array] | None = None
    # A verified row's weight grows by this over its chance. So what is added stands for all rows alike.
    emphasis: float = 0.0
    least_chance: float = 0.0  # Among the verified rows. It is 0 if they were not drawn by lot.
    settled: Rates | None = None  # What the verified rows of the whole sample gave.
    reach: float = 1.0  # A verified row stands for this many rows, over its chance.

    def __bool__(self) -> bool:
        return any(self.rates) or self.misses is not None

    def flips(self, rows: LabelledRows, split: Split) -> Flips:
        """For the likelihood, which holds however the verified rows were chosen."""
        given, doubted = self._of_given_labels(rows, split), ~rows.verified
        return Flips(doubted * given.tau_pos, doubted * given.tau_neg)

    def unbiased(self, rows: LabelledRows, split: Split) -> Array:
        """Labels whose mean is the true one.

        Suspects are verified more often than other rows, so their verdicts correct them less.
        """
        share = np.where(
            rows.compared, self.least_chance / (1 if rows.chance is None else rows.chance), rows.verified
        )
        guess = self._of_given_labels(rows, split).unbiased(rows.given_y)
        return guess + np.minimum(share, 1) * (rows.y - guess)

    def for_judging(self, rows: LabelledRows, split: Split) -> Array:
        """`unbiased`, unless misses vary. Their model would then favour the candidates that share its errors,
        so each verdict corrects the given label for all the rows that it stands for."""
        if self.misses is None:
            return self.unbiased(rows, split)
        share = np.where(
            rows.compared, self.reach / (1 if rows.chance is None else rows.chance), rows.verified
        )
        return rows.given_y + share * (rows.y.astype(float) - rows.given_y)

    def _of_given_labels(self, rows: LabelledRows, split: Split) -> Flips:
        tau_pos, tau_neg = (np.full(len(rows), rate) for rate in self.rates)
        if self.misses:
            tau_pos = np.minimum(self.misses(rows, split), (1 - _LEAST_KEPT) * (1 - tau_neg))
        return Flips(tau_pos, tau_neg)

    def emphasised(self, rows: LabelledRows) -> LabelledRows:
        if not self.emphasis:
            return rows
        factor = 1 + rows.verified * self.emphasis / (1 if rows.chance is None else rows.chance)
        return replace(rows, weight=factor if rows.weight is None else factor * rows.weight)
