"""For `audit` of many classes: each row's chance of a wrong label, and the class that it seems to be."""

from dataclasses import dataclass

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._fit.noise import OutOfFold, audit_models
from metricfit._fit.read import Sample
from metricfit._io.classes import members
from metricfit._results import Label
from metricfit._types import Array
from metricfit.metrics._calibration import Calibration, calibrate_curve

_SUREST = 0.5  # This share of each class's rows, the likeliest, is taken to be truly of that class.
# Undoing the flips leaves at least this part of a probability, since they are never known exactly.
_LEAST_KEPT = 0.1


@dataclass(frozen=True)
class ClassSuspicion:
    names: list[Label]
    models: list[OutOfFold]
    calibrations: list[Calibration]
    flips: Array  # By true class, the chance of each label.

    @classmethod
    def learn(cls, sample: Sample, seed: int) -> "ClassSuspicion":
        """Train out-of-fold models, and read the flips from the labels of the surest rows."""
        rows, models, calibrations, chances = sample.rows, [], [], []
        for view in sample.views():
            models.append(audit_models(view, (None, None), seed))
            scores = models[-1].score(rows)
            calibrations.append(calibrate_curve(view.rows.given_curve(scores)))
            chances.append(calibrations[-1](scores))
        assert rows.classes is not None
        y, likely = members(rows.classes, list(sample.classes)), np.column_stack(chances)
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        flips, shares = [], weight @ y / weight.sum()
        for own, share in zip((likely / likely.sum(axis=1, keepdims=True)).T, shares):
            order = np.argsort(-own)
            surest = order[: 1 + weight[order].cumsum().searchsorted(_SUREST * share * weight.sum())]
            one_more_row = weight[surest].mean() * shares  # So that no flip is impossible.
            flips.append(weight[surest] @ y[surest] + one_more_row)
        return cls(list(sample.classes), models, calibrations, np.array([row / row.sum() for row in flips]))

    def __call__(self, rows: LabelledRows) -> Array:
        """Each row's chance of a wrong label, beside the place of its likeliest other class."""
        assert rows.classes is not None
        seen = np.column_stack([c(model.score(rows)) for c, model in zip(self.calibrations, self.models)])
        seen, given = seen / seen.sum(axis=1, keepdims=True), members(rows.classes, self.names)
        true = np.maximum(seen @ np.linalg.pinv(self.flips), _LEAST_KEPT * seen)
        joint = true * (given @ self.flips.T)
        others = np.where(given, 0, joint)
        return np.column_stack([others.sum(axis=1) / joint.sum(axis=1), others.argmax(axis=1)])
