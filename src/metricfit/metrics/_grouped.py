"""How much rows that come in groups widen each figure's interval.

Whole groups are resampled, and so are single rows. The ratio of a figure's two spreads scales its usual
interval, as Korn and Graubard (1998) do for a proportion. Few or unequal groups give an unsteady spread, so
Student's quantile then replaces the normal one.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._formulas import Groups
from metricfit.metrics._intervals import THRESHOLD_FIGURES, student
from metricfit.metrics._measure import AUC, Measure, formula
from metricfit.metrics._resample import DRAWS, draw_masses, resampling_bins

# More groups than this are drawn several at a time, which leaves the variance as it is.
_MOST_GROUPS = 400


def design_effects(
    measures: Mapping[str, Measure],
    y: Array,
    scores: Array,
    weight: Array | None,
    groups: Array,
    threshold: float,
    seed: int,
) -> dict[str, float]:
    """The factor, at least 1, on the standard error of each measure and of each figure at the threshold."""
    curve, member = Curve.of(y, scores, weight), np.unique(groups, return_inverse=True)[1] % _MOST_GROUPS
    count = int(member.max(initial=0)) + 1
    if curve.positives <= 0 or curve.negatives <= 0 or count < 2:
        return dict.fromkeys([*measures, *THRESHOLD_FIGURES], 1.0)
    starts, merged = resampling_bins(curve, [curve.cut(threshold)])
    binned, rng = curve.binned(starts), np.random.default_rng([seed, 2])
    place = np.searchsorted(-curve.scores[starts], -np.asarray(scores, np.float64), side="right") - 1
    cells = (y * count + member) * len(starts) + place.clip(min=0)
    neg, pos = np.bincount(cells, weight, 2 * count * len(starts)).reshape(2, count, -1)
    factors = rng.standard_exponential((DRAWS, count))
    by_group = Groups(factors @ pos, factors @ neg, merged)
    by_row = Groups(
        draw_masses(binned.pos, binned.pos_squares, 1.0, rng),
        draw_masses(binned.neg, binned.neg_squares, 1.0, rng),
        merged,
    )

    def effect(figure: Callable[[Groups], Array], otherwise: float) -> float:
        together, apart = figure(by_group), figure(by_row)
        if apart.std() < 1e-12:  # No error was seen, so the figure itself cannot tell.
            return otherwise
        pulls = ((together - together.mean()) @ (factors - 1)) ** 2
        freedom = min(count - 1, 3 * pulls.sum() ** 2 / max(pulls @ pulls, 1e-300))
        freedom = max(freedom, 1.0)
        # Resampling few groups understates their spread. The constants are from `benchmarks/honesty.py`.
        shrunk = math.sqrt(1 + max(2 / freedom, 7 / (freedom + 8)))
        return max(1.0, student(freedom) * shrunk * float(together.std() / apart.std()))

    usual = effect(formula(AUC, binned), 1.0)
    figures = {key: formula(measure, binned, threshold) for key, measure in measures.items()}
    figures |= {
        name: partial(Groups.at_cut, name=name, cut=binned.cut(threshold)) for name in THRESHOLD_FIGURES
    }
    return {key: effect(figure, usual) for key, figure in figures.items()}


def unthinned(effect: float, share: float) -> float:
    """The design effect of whole groups, from that of a share of their rows: it grows with their size."""
    return float(np.sqrt(1 + (effect**2 - 1) / share))
