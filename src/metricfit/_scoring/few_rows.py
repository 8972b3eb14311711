"""The quick path for one row or a few, which skips the reading of a table."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from metricfit._errors import InputError
from metricfit._features.one_row import NeedsBatchPath
from metricfit._features.row_encoder import RowEncoder
from metricfit._features.rows import Rows, sparse_block
from metricfit._findings import raise_warnings, reported
from metricfit._io.formats.frames import library
from metricfit._model.classes import ClassPredictor
from metricfit._model.predictor import Predictor, is_flagged
from metricfit._scoring.predict import Prediction
from metricfit._scoring.scoring_pass import HUGE, UnseenCounts
from metricfit._types import Array

_log = logging.getLogger("metricfit")
_MOST_ROWS = 32  # Too few for an alarm of drift, so the quick path need not look for any.


def class_prediction(predictor: ClassPredictor, chances: Array) -> Prediction:
    """The prediction from one row's probabilities."""
    names, margins = predictor.labels, predictor.decision.margins(chances)
    predicted = (
        names[margins.argmax()]
        if predictor.decision.exclusive
        else dict(zip(names, (1 * (margins > 0)).tolist()))
    )
    return Prediction(dict(zip(names, margins.tolist())), dict(zip(names, chances.tolist())), predicted)


class FewRows:
    """Scores a few plain rows. Each method raises `NeedsBatchPath` for rows that need the whole reader."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._encoder = predictor, RowEncoder(predictor.encoding)
        self._takes_entries = all(part.takes_entries for part in predictor.blend.parts)
        amount = predictor.encoding.schema.roles.amount
        self._amount = predictor.encoding.slot(amount) if predictor.expected and amount else None

    def one(self, row: Mapping[Any, Any]) -> Prediction:
        predictor = self._predictor
        rows, amount, unseen = self._encoded(row, self._takes_entries)
        if unseen:
            self._warn(rows)
        if isinstance(predictor, ClassPredictor):
            each = (
                m.calibration.of_one(sum(part.score(rows).item() for part in m.blend.parts))
                for m in predictor.members
            )
            chances = np.array(list(each))
            return class_prediction(predictor, predictor.softmax(chances) if predictor.softmax else chances)
        risk = 0.0
        for part in predictor.blend.parts:
            risk += part.score(rows).item()
        chance = predictor.calibration.of_one(risk)
        score = risk if self._amount is None else chance * amount
        return Prediction(score, chance, predictor.labels[is_flagged(score, predictor.threshold)])

    def frame(self, data: Any) -> tuple[Array, Array]:
        """The risks and the scores of a small frame."""
        each = [self._encoded(row, False) for row in _records(data)]
        if not each:
            raise NeedsBatchPath
        blocks, amounts, unseen = zip(*each)
        rows = blocks[0] if len(blocks) == 1 else Rows.join(blocks)
        risk = self._predictor.blend.score(rows)
        if any(unseen):
            self._warn(rows)
        return risk, self._predictor.ranked(risk, np.array(amounts))

    def _encoded(self, row: Mapping[Any, Any], as_entries: bool) -> tuple[Rows, float, bool]:
        """The encoded row, its amount, and whether it has a category that training did not."""
        rows, raw, unseen = self._encoder(row)
        if rows.sparse is not None and not as_entries:
            rows.sparse = sparse_block(*rows.sparse)
        if self._amount is None or (expected := self._predictor.expected) is None:
            return rows, 1.0, unseen
        if not 0 <= raw[self._amount] <= min(HUGE * expected.largest, 1e15):
            raise NeedsBatchPath
        return rows, raw[self._amount], unseen

    def _warn(self, rows: Rows) -> None:
        (counts := UnseenCounts(self._predictor.encoding)).update(rows)
        raise_warnings(reported(counts.findings()))


def _records(data: Any) -> list[Mapping[Any, Any]]:
    """The rows of a small frame whose names are plain."""
    package = library(data)
    if package not in ("pandas", "polars") or type(data).__name__ != "DataFrame" or len(data) > _MOST_ROWS:
        raise NeedsBatchPath
    names = data.columns if package == "polars" else data.columns.tolist()
    if len({str(name).strip() for name in names}) < len(names):
        raise NeedsBatchPath
    rows = data.rows() if package == "polars" else data.to_numpy(object).tolist()
    return [dict(zip(names, row)) for row in rows]


def as_table(row: Mapping[Any, Any], *, sparse: bool) -> Any:
    """A table of one row. A model of LIBSVM rows takes their indices for names."""
    if not sparse:
        return {name: [cell] for name, cell in row.items()}
    import scipy.sparse as sp

    try:
        indices, cells = np.array(list(row), np.int32), np.array(list(row.values()), float)
        return sp.csr_matrix((cells, (0 * indices, indices)), (1, indices.max(initial=0) + 1))
    except (TypeError, ValueError, OverflowError):
        raise InputError("This model takes sparse rows: a mapping from indices to numbers.") from None
