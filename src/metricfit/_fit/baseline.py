"""What a new model keeps of its training, for `monitor` and `adjust` to go by."""

from dataclasses import replace

import numpy as np

from metricfit._data.first_pass import TableSummary
from metricfit._features.rows import Rows
from metricfit._fit.dates import counting_time
from metricfit._fit.search import ModelSearch
from metricfit._fit.survey import Timeline
from metricfit._forecast.figures import Figures
from metricfit._model.file import HeldOutCurves, compact
from metricfit._model.predictor import Ranker
from metricfit._model.profile import SCORE_LEVELS, Profile
from metricfit._sampling import evenly
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.noise._corrected import corrected_curve
from metricfit.noise._rates import NO_NOISE, Rates

_PROFILE_ROWS = 10_000
_COARSER = 3  # A window's curve has this many times fewer bins.


def uniform_sample(summary: TableSummary) -> tuple[Rows, Array | None]:
    """Rows drawn at one rate from both classes, as new rows will come; and their weights."""
    held, fair = summary.sample.rows(), summary.sample.uniform_sample()
    fair = fair[evenly(fair, _PROFILE_ROWS)]
    return held.rows[fair], None if held.weight is None else held.weight[fair]


def profile_of(
    ranker: Ranker,
    rows: Rows,
    weight: Array | None,
    search: ModelSearch,
    line: Timeline | None,
    held_out: Curve,
) -> Profile:
    numbers, encoding = search.training.data.rows.numbers, ranker.encoding
    return Profile.learn(
        encoding,
        rows,
        ranker.blend.value_tables,
        weight=weight,
        unseen=_unseen_shares(ranker, search),
        counting=counting_time(encoding.schema, numbers, line) if line else [],
        scores=score_quantiles(ranker, held_out),
    )


def score_quantiles(ranker: Ranker, curve: Curve) -> Array:
    mass = np.maximum.accumulate(np.cumsum((curve.pos + curve.neg)[::-1]))
    return ranker.steady(curve.scores[::-1].take(mass.searchsorted(SCORE_LEVELS * mass[-1]), mode="clip"))


def _unseen_shares(ranker: Ranker, search: ModelSearch) -> dict[str, float]:
    """By the held-out rows; or for a plain category, as Good (1953) has it, by the values seen only once."""
    training, split, encoding = search.training, search.validation.splits[0], ranker.encoding
    shares = {}
    for name, codes in (
        zip(encoding.schema.categories, training.data.rows.codes.T) if training.complete else ()
    ):
        shares[name] = float(np.count_nonzero(np.bincount(codes) == 1) / len(codes))
    at, scored = split.test[evenly(split.test, _PROFILE_ROWS)], training.scored
    for column, *paired in (table.columns for table in ranker.blend.value_tables):
        if training.codes and not paired:
            seen = training.codes.has_seen(column, scored.rows.value_column(column)[at], split)
            shares[encoding.counted[column]] = float(
                np.average(~seen, weights=None if scored.weight is None else scored.weight[at])
            )
    return shares


def curves_of(
    cuts: Curve, figures: Figures, windows: list[Curve], rates: Rates | None, total: float
) -> HeldOutCurves:
    corrected = None
    if rates:
        corrected = (
            rates.verified.true_curve
            if rates.by_row and rates.verified
            else corrected_curve(figures.curve, rates.applied)
        )
    return HeldOutCurves(
        replace(compact(cuts), amounts=None),
        compact(figures.curve),
        corrected and replace(compact(corrected), amounts=None),
        [compact(curve, _COARSER) for curve in windows],
        figures.widen,
        rates.trusted if rates else NO_NOISE,
        total,
    )
