"""An additive model as a table of points, which add up to its score."""

from itertools import pairwise

import numpy as np

from metricfit._features.design import CATEGORY, SPARSE, split_keys
from metricfit._features.rows import MISSING_CODE, OTHER_CODE
from metricfit._model.predictor import Predictor
from metricfit._report.content import Points, Scorecard
from metricfit._types import Array


def scorecard(predictor: Predictor) -> Scorecard:
    """The table of points. A usual row has the base, and 0 in every column. Idle columns are left out."""
    encoding, blend = predictor.encoding, predictor.blend
    bases = [basis for part in blend.parts if (basis := part.additive_basis())]
    assert len(bases) == len(blend.parts)
    usual = predictor.profile.draw(encoding, 1)
    usual.numbers[:] = np.nan_to_num(usual.numbers)
    base, design = float(blend.score(usual)[0]), bases[0].design
    kinds, columns, levels = split_keys(design.keys)

    def points(block: str, column: int, cells: Array) -> list[float]:
        copies = usual[np.zeros(len(cells), int)]
        getattr(copies, block)[:, column] = cells
        return (blend.score(copies) - base).tolist()

    card = Scorecard(base, words=int(np.count_nonzero(kinds == SPARSE)))
    scaling, ramps = design.scaling, bases[0].ramps
    for j, slot in enumerate(encoding.number_slots):
        here = ramps.column == j
        # The middle third of its range is the range of training, which marks the two values of an indicator.
        thirds = np.linspace(scaling.low[j], scaling.high[j], 2 if here.any() else 4)
        knots = np.unique([*thirds, *ramps.start[here], *ramps.end[here]])
        knots = knots[(knots >= scaling.low[j]) & (knots <= scaling.high[j]) & (np.abs(knots) < 1e17)]
        cells = knots / scaling.factor[j] + scaling.shift[j]
        *ends, missing = points("numbers", j, np.append(cells, np.nan))
        values = encoding.original(j, cells).tolist()
        bands = [Points(span, rise) for span, rise in zip(pairwise(values), pairwise(ends))]
        card.add(slot.title, [*bands, Points("(missing)", (missing, missing))])
    for j, (slot, names) in enumerate(zip(encoding.code_slots, encoding.levels)):
        codes = np.setdiff1d(levels[(kinds == CATEGORY) & (columns == j)], [MISSING_CODE, OTHER_CODE])
        codes = np.append(codes, [MISSING_CODE, OTHER_CODE])
        scores = points("codes", j, codes)
        card.add(slot.title, [Points(names[code], (score, score)) for code, score in zip(codes, scores)])
    card.columns = dict(sorted(card.columns.items(), key=lambda item: -predictor.importances.get(item[0], 0)))
    return card
