"""Verified rows, weighted to stand for all the rows.

The rows with each label are cut into bands of scores. A verified row stands for itself, and for its part of
the unverified rows of its band. So nothing here assumes that flips ignore the features.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import DRAWS, UNSEEN_ROWS, Estimate, draw_masses
from metricfit.metrics._tie_groups import SLACK, non_decreasing, ratio, running

# In verified rows. Bands double in size from the end where a label is most often wrong, up to a limit.
_FIRST_BAND, _USUAL_BAND, _MOST_BANDS = 15, 30, 20
# A sample is plainly not random if its scores or labels stray by this many errors, and by this much.
_STRAY_KS, _STRAY_Z, _STRAY_SHARE = 2.2, 4.0, 0.1
_UNFINISHED = 0.8


@dataclass(frozen=True)
class VerifiedLabels:
    """Verified rows. Without `chance`, each is taken to have had the same chance of being drawn."""

    given: Array  # bool, as is `truth`.
    truth: Array
    scores: Array
    weight: Array | None = None
    chance: Array | None = None

    def __len__(self) -> int:
        return len(self.given)

    def __getitem__(self, index: Array) -> "VerifiedLabels":
        weight, chance = (None if part is None else part[index] for part in (self.weight, self.chance))
        return VerifiedLabels(self.given[index], self.truth[index], self.scores[index], weight, chance)

    @property
    def wrong(self) -> Array:
        return self.given != self.truth

    @property
    def mass(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight


def _effective_rows(weight: Array) -> float:
    share = weight / weight.sum()
    return float(1 / (share @ share))


def _band_starts(groups: Array, from_top: bool) -> Array:
    """The first tie group of each band, given those of the verified rows."""
    count, ends, size = len(groups), [0], _FIRST_BAND
    while ends[-1] + 2 * size <= count:
        ends.append(ends[-1] + size)
        size = min(2 * size, max(_USUAL_BAND, count // _MOST_BANDS))
    ordered, inner = np.sort(groups), np.array(ends[1:], int)
    starts = ordered[inner if from_top else count - inner]
    return np.unique(np.append(0, starts[starts > ordered[:1].sum()]))


class Bands:
    """The rows with one label, cut into bands of scores.

    `mass` has their weight in each of a curve's tie groups, and `groups` the tie group of each verified row.
    `others` is the weight of unverified rows that each verified one stands for, up to a factor.
    """

    def __init__(self, label: bool, mass: Array, rows: VerifiedLabels, groups: Array, others: Array) -> None:
        self.label, self._wrong = label, rows.wrong
        left = mass - np.bincount(groups, rows.mass, len(mass))
        if left.min() < -SLACK * mass.sum():
            # In a binned curve, a verified row can land beside its own bin. Its neighbours make up for that.
            left = np.diff(non_decreasing(running(left)))
        self._unverified = left.clip(min=0)
        self._known_wrong = np.bincount(groups, rows.mass * rows.wrong, len(mass))
        self.whole = bool(self._unverified.sum() <= 1e-9 * mass.sum())
        # Chances of 1 cannot be right while some rows are left.
        others = others if others.any() else rows.mass
        self.covered = self.whole or bool(len(rows))
        self._starts = _band_starts(groups[others > 0], from_top=not label)
        self._band = self.band_of(groups)
        scale = ratio(np.add.reduceat(self._unverified, self._starts), self._sums(others))
        others = others * scale[self._band]
        self.weight = rows.mass + others
        self.masses = np.add.reduceat(mass, self._starts)  # The weight in each band.
        self.wrong_shares = self._means(rows.wrong)
        self._row_weights = self._means(self.weight)
        self.coarsest = int(self._row_weights.argmax())  # The band in which a verified row stands for most.
        order = np.argsort(groups, kind="stable")
        self._others, self._others_wrong = running(others[order]), running((others * rows.wrong)[order])

    def band_of(self, groups: Array) -> Array:
        return np.searchsorted(self._starts, groups, side="right") - 1

    def _sums(self, values: Array) -> Array:
        return np.bincount(self._band, values, len(self._starts)).astype(float)

    def _means(self, values: Array) -> Array:
        return ratio(self._sums(self.weight * values), self._sums(self.weight))

    @cached_property
    def wrong_mass(self) -> Array:
        """Wrongly labelled weight by tie group. Each verified row stands for the next unverified ones."""
        unseen = np.diff(np.interp(running(self._unverified), self._others, self._others_wrong))
        return self._known_wrong + unseen

    def drawn_shares(self, rng: np.random.Generator, band: int, *, wrong: bool = True) -> Array:
        """A Bayesian bootstrap of `wrong_shares`, with an unseen row in one band, as `Resampled` has."""
        right, flipped = (
            draw_masses(self._sums(self.weight * chosen), self._sums(self.weight**2 * chosen), 1.0, rng)
            for chosen in (~self._wrong, self._wrong)
        )
        unseen = rng.standard_gamma(UNSEEN_ROWS, DRAWS) * self._row_weights[band]
        (flipped if wrong else right)[:, band] += unseen
        return ratio(flipped, flipped + right)


class Verified:
    """What the verified rows, `verdicts`, say about all the rows, which `curve` has by given label."""

    def __init__(self, verdicts: VerifiedLabels, curve: Curve) -> None:
        self.verdicts, self.curve = verdicts[verdicts.mass > 0], curve
        rows = self.verdicts
        self._groups = curve.groups_of(rows.scores)
        self._drawn = rows.mass if rows.chance is None else rows.mass / rows.chance
        others = self._drawn
        if rows.chance is not None:
            # A queue comes in random order, so one that is only partly done is a smaller draw.
            done = self._drawn.sum() / curve.total
            others = (self._drawn / (done if 0 < done < _UNFINISHED else 1) - rows.mass).clip(min=0)
        self.bands = [
            Bands(label, mass, rows[labelled], self._groups[labelled], others[labelled])
            for label, mass, labelled in ((False, curve.neg, ~rows.given), (True, curve.pos, rows.given))
        ]
        self.weight = np.empty(len(rows))
        self.weight[~rows.given], self.weight[rows.given] = (bands.weight for bands in self.bands)
        self.whole = all(bands.whole for bands in self.bands)  # Whether every row was verified.

    def is_of(self, curve: Curve) -> bool:
        return all(
            np.array_equal(getattr(curve, name), getattr(self.curve, name))
            for name in ("scores", "pos", "neg")
        )

    @cached_property
    def chosen_by_score(self) -> bool:
        """Whether a label's scores stray from a random sample's (Kolmogorov), or every label is wrong."""
        rows = self.verdicts
        for mass, labelled in ((self.curve.neg, ~rows.given), (self.curve.pos, rows.given)):
            if labelled.any():
                drawn = np.bincount(self._groups[labelled], self._drawn[labelled], len(mass))
                gap = np.abs(np.cumsum(drawn / drawn.sum() - mass / mass.sum())).max()
                if gap > max(_STRAY_KS / _effective_rows(self._drawn[labelled]) ** 0.5, _STRAY_SHARE):
                    return True
        return len(rows) >= _FIRST_BAND and bool(rows.wrong.all())

    @property
    def chosen_by_label(self) -> bool:
        """Whether the share of positive labels strays from a random sample's."""
        if not len(self.verdicts):
            return False
        usual = self.curve.positives / self.curve.total
        sampled = np.average(self.verdicts.given, weights=self._drawn)
        rows = _effective_rows(self._drawn)
        gap = max(abs(sampled - usual) - 1 / rows, 0)  # One row of a rare label proves nothing.
        error = (usual * (1 - usual) / rows) ** 0.5
        return bool(gap > max(_STRAY_Z * error, _STRAY_SHARE * min(usual, 1 - usual)))

    def of_class(self, truth: bool) -> Curve:
        """The verified rows of one true class, on a curve in which "positive" means wrongly labelled."""
        chosen = self.verdicts.truth == truth
        return Curve.of(self.verdicts.wrong[chosen], self.verdicts.scores[chosen], self.weight[chosen])

    @cached_property
    def verified_curve(self) -> Curve:
        """The verified rows alone, by their true class. Weights undo any chances."""
        rows = self.verdicts
        weight = rows.weight if rows.chance is None or self.whole else self.weight
        return Curve.of(rows.truth, rows.scores, weight)

    @cached_property
    def true_curve(self) -> Curve:
        """All the rows by their true class. The squares say how few verified rows that rests on."""
        if self.whole:
            return self.verified_curve
        curve = self.curve
        moved = self.bands[0].wrong_mass - self.bands[1].wrong_mass
        pos, neg = curve.pos + moved, curve.neg - moved
        wrong = self.weight[self.verdicts.wrong]
        doubt = float(wrong @ wrong)
        pos_weight, neg_weight = (
            row + doubt / max(mass.sum(), row) for row, mass in zip(curve.row_weights, (pos, neg))
        )
        return replace(curve, pos=pos, neg=neg, pos_squares=pos * pos_weight, neg_squares=neg * neg_weight)

    def rate(self, truth: bool) -> Estimate:
        """The share of one true class that is wrongly labelled."""
        flipped, kept = self.bands if truth else self.bands[::-1]
        rng = np.random.default_rng(0)
        each = self.curve.row_weights[::-1]
        masses = [draw_masses(b.masses, b.masses * each[b.label], 1.0, rng) for b in (flipped, kept)]
        right = (masses[1] * (1 - kept.drawn_shares(rng, kept.coarsest))).sum(axis=1)
        limits = []
        for wrong, level in ((False, 0.025), (True, 0.975)):
            lost = (masses[0] * flipped.drawn_shares(rng, flipped.coarsest, wrong=wrong)).sum(axis=1)
            limits.append(float(np.quantile(ratio(lost, lost + right), level)))
        lost = flipped.wrong_mass.sum()
        value = float(ratio(lost, lost + max(kept.masses.sum() - kept.wrong_mass.sum(), 0)))
        return Estimate(value, min(limits[0], value), max(limits[1], value))
