"""An additive model as a table of points, which add up to its score."""

from itertools import pairwise

import numpy as np

from metricfit._features import columns as dates
from metricfit._features.design import CATEGORY, SPARSE, split_keys
from metricfit._features.rows import MISSING_CODE, OTHER_CODE
from metricfit._learners.linear.scorer import LinearScorer
from metricfit._model.predictor import Predictor
from metricfit._report.content import Points, Scorecard
from metricfit._types import Array


def scorecard(predictor: Predictor) -> Scorecard:
    """A usual row has the base, and 0 points in every column. Columns that never score are left out."""
    encoding, blend, usual = (
        predictor.encoding,
        predictor.blend,
        predictor.profile.draw(predictor.encoding, 1),
    )
    bases = [part.basis for part in blend.parts if isinstance(part, LinearScorer)]
    assert len(bases) == len(blend.parts) and not any(basis.landmarks for basis in bases)
    usual.numbers[:] = np.nan_to_num(usual.numbers)
    base, design = float(blend.score(usual)[0]), bases[0].design
    kinds, columns, levels = split_keys(design.keys)

    def points(block: str, column: int, cells: Array) -> list[float]:
        copies = usual[np.zeros(len(cells), int)]
        getattr(copies, block)[:, column] = cells
        return (blend.score(copies) - base).tolist()

    card, scaling, ramps = (
        Scorecard(base, words=int(np.count_nonzero(kinds == SPARSE))),
        design.scaling,
        bases[0].ramps,
    )
    for j, name in enumerate(_number_names(predictor)):
        own = ramps.column == j
        # The middle third of its range is the range of training, which marks the two values of an indicator.
        thirds = np.linspace(scaling.low[j], scaling.high[j], 2 if own.any() else 4)
        knots = np.unique([*thirds, *ramps.start[own], *ramps.end[own]])
        knots = knots[(knots >= scaling.low[j]) & (knots <= scaling.high[j]) & (np.abs(knots) < 1e17)]
        cells = knots / scaling.factor[j] + scaling.shift[j]
        *ends, missing = points("numbers", j, np.append(cells, np.nan))
        values = encoding.original(j, cells).tolist()
        bands = [Points(span, rise) for span, rise in zip(pairwise(values), pairwise(ends))]
        card.add(name, [*bands, Points("(missing)", (missing, missing))])
    names = [
        *encoding.schema.categories,
        *(f"{date}: {part}" for date in encoding.schema.dates for part in dates.CODE_PARTS),
    ]
    for j, (name, known) in enumerate(zip(names, encoding.levels)):
        codes = np.setdiff1d(levels[(kinds == CATEGORY) & (columns == j)], [MISSING_CODE, OTHER_CODE])
        codes = np.append(codes, [MISSING_CODE, OTHER_CODE])
        card.add(
            name, [Points(known[code], (own, own)) for code, own in zip(codes, points("codes", j, codes))]
        )
    card.columns = dict(sorted(card.columns.items(), key=lambda item: -predictor.moves.get(item[0], 0)))
    return card


def _number_names(predictor: Predictor) -> list[str]:
    encoding, schema = predictor.encoding, predictor.encoding.schema
    units = {"time": "seconds since 1970"}
    parts = [f"{date}: {units.get(part, part)}" for date in schema.dates for part in dates.NUMBER_PARTS]
    return [
        *encoding.own_numbers,
        *parts,
        *(f"seconds from {schema.dates[a]} to {schema.dates[b]}" for a, b in encoding.gaps),
    ]
