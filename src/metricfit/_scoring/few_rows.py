"""Scoring one row, or a small frame, without the fixed cost of planning a read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from metricfit._features.one_row import NeedsBatchPath, RowEncoder
from metricfit._features.rows import Rows
from metricfit._findings import raise_warnings, reported
from metricfit._io.formats.frames import library
from metricfit._learners.linear.scorer import LinearScorer
from metricfit._learners.trees.scorer import TreeScorer
from metricfit._model.predictor import Predictor
from metricfit._results import Label
from metricfit._scoring.scoring_pass import HUGE, UnseenCounts
from metricfit._types import Array

_MOST_ROWS = 32  # Fewer than the alarms take.


class Prediction(NamedTuple):
    score: float
    probability: float
    prediction: Label


class FewRows:
    """Each method raises `NeedsBatchPath` for rows that need the whole reader."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, schema, parts = predictor, predictor.encoding.schema, predictor.blend.parts
        light = all(isinstance(own, TreeScorer | LinearScorer) and not own.rows_held for own in parts)
        self._one, self._several = (
            RowEncoder(predictor.encoding, real_sparse=real) for real in (not light, True)
        )
        self._amount = (
            schema.numbers.index(schema.roles.amount) if predictor.expected and schema.roles.amount else None
        )
        self._able = not schema.sparse

    def one(self, row: Mapping[Any, Any]) -> Prediction:
        predictor = self._predictor
        rows, amount, unseen = self._encoded(self._one, row)
        risk = 0.0
        for part in predictor.blend.parts:
            risk += part.score(rows).item()
        chance = predictor.calibration.of_one(risk)
        score = risk if self._amount is None else chance * amount
        if unseen:
            self._warn(rows)
        return Prediction(score, chance, predictor.labels[score > predictor.threshold])

    def frame(self, data: Any) -> tuple[Array, Array]:
        """The risks and the scores."""
        each = [self._encoded(self._several, row) for row in _records(data)]
        if not each:
            raise NeedsBatchPath
        rows = each[0][0] if len(each) == 1 else Rows.join([own for own, _, _ in each])
        risk = self._predictor.blend.score(rows)
        if any(unseen for _, _, unseen in each):
            self._warn(rows)
        return risk, self._predictor.ranked(risk, np.array([amount for _, amount, _ in each]))

    def _encoded(self, encoder: RowEncoder, row: Mapping[Any, Any]) -> tuple[Rows, float, bool]:
        if not self._able:
            raise NeedsBatchPath
        rows, raw, unseen = encoder(row)
        if self._amount is None or (expected := self._predictor.expected) is None:
            return rows, 1.0, unseen
        if not 0 <= raw[self._amount] <= min(HUGE * expected.largest, 1e15):
            raise NeedsBatchPath
        return rows, raw[self._amount], unseen

    def _warn(self, rows: Rows) -> None:
        (counts := UnseenCounts(self._predictor.encoding)).update(rows)
        raise_warnings(reported(counts.findings()))


def _records(data: Any) -> list[Mapping[Any, Any]]:
    """Of a small frame whose names are plain."""
    package = library(data)
    if package not in ("pandas", "polars") or type(data).__name__ != "DataFrame" or len(data) > _MOST_ROWS:
        raise NeedsBatchPath
    names = data.columns if package == "polars" else data.columns.tolist()
    if len({str(name).strip() for name in names}) < len(names):
        raise NeedsBatchPath
    return [
        dict(zip(names, row))
        for row in (data.rows() if package == "polars" else data.to_numpy(object).tolist())
    ]
