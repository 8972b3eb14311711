"""The status of a model of many classes or labels. Each is judged against the rest, as a binary model is."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._errors import InputError
from metricfit._findings import of_classes
from metricfit._model.classes import ClassPredictor
from metricfit._model.file import ModelFile
from metricfit._model.predictor import importance
from metricfit._report.spelling import decimal, ranged
from metricfit._results import FEWEST_ROWS
from metricfit._scoring.health import HealthStatus
from metricfit._scoring.scoring_pass import DriftCollector, ScoredChunk
from metricfit._scoring.unlabelled import FAR_SHORT, Totals, Unlabelled
from metricfit._scoring.verdict import NEAR_CHANCE, Verdict, label_widening, stretched
from metricfit._types import Array
from metricfit.metrics._classes import CLASS_MEASURES
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import errors_below
from metricfit.noise._rates import NO_NOISE


def class_predictor(model: ModelFile) -> ClassPredictor:
    assert isinstance(model.predictor, ClassPredictor)
    return model.predictor


def refuse_for_classes(**options: Any) -> None:
    """Refuse whichever of these options of a binary model was given."""
    for name, given in options.items():
        if given is not None:
            raise InputError(
                f"--{name} is for two classes, and these are many classes or labels. To use it for one of "
                "them against the rest, start again with that as --positive."
            )


def _against_the_rest(model: ModelFile) -> dict[str, ModelFile]:
    """Each class as a binary model, which promises that class's figures."""
    result: Any = model.result
    models, held = {}, result["held_out"]
    for (name, figures), member in zip(result["classes"].items(), class_predictor(model).members):
        windows = [window["classes"][name] for window in result["backtest"]]
        promise = result | figures | {"rows": result["rows"], "backtest": [w for w in windows if w["rows"]]}
        promise["held_out"] = held | {"positives": held["classes"][name]}
        promise["importance"] = importance(member.encoding, member.importances)
        models[name] = ModelFile(member, promise, None, None)
    return models


def _joined(statuses: dict[str, HealthStatus]) -> HealthStatus:
    """One status from each class's. A column is shown as it is for the class that it harms most."""
    worst_first = sorted(statuses, key=lambda name: not statuses[name].failing)
    shifts = [pair for status in statuses.values() for pair in status.shifts]
    by_column: dict[str, Any] = {}
    for shift, alarm in sorted(shifts, key=lambda pair: (not pair[1], -pair[0].effect)):
        by_column.setdefault(shift.column, (shift, alarm))
    findings = of_classes({name: statuses[name].findings for name in worst_first})
    return HealthStatus(findings, statuses[worst_first[0]].failing, list(by_column.values()))


def class_terms(predictor: ClassPredictor, risk: Array, weight: Array | None) -> Array:
    """Each row's part of the `Totals` of every class, side by side."""
    probabilities = predictor.calibration(risk)
    columns = zip(risk.T, predictor.decision(probabilities).T, np.nan_to_num(probabilities).T)
    return np.hstack([Totals.terms(*of_class, weight) for of_class in columns])


@dataclass(frozen=True)
class UnlabelledClasses:
    """An `Unlabelled` for each class, in which a row is flagged if it is predicted to be of that class."""

    each: dict[str, Unlabelled]

    @classmethod
    def of(
        cls, model: ModelFile, sample: ScoredChunk, totals: Array | None = None, looks: int = 1
    ) -> "UnlabelledClasses":
        """`totals` are the sums of `class_terms`, by default over the sample."""
        if totals is None:
            totals = class_terms(class_predictor(model), sample.risks, sample.weight).sum(axis=0)
        models, each = _against_the_rest(model), {}
        for (name, binary), risk, sums in zip(
            models.items(), sample.risks.T, totals.reshape(len(models), -1)
        ):
            own = replace(sample, scores=risk, risk=None)
            each[name] = Unlabelled(binary, own, Totals(*sums.tolist()), looks * len(models))
        return cls(each)

    @property
    def first(self) -> Unlabelled:
        return next(iter(self.each.values()))

    def judge(self, *, is_period: bool = False) -> tuple[Any, HealthStatus]:
        """What `monitor` says of the rows, and their status."""
        health = _joined({name: rows.check(is_period=is_period) for name, rows in self.each.items()})
        moved = [shift for rows in self.each.values() if (shift := rows.score_shift) is not None]
        classes = {
            name: {"flagged": int(rows.totals.flagged), "at_threshold": rows.figures()}
            for name, rows in self.each.items()
        }
        result = {"rows": int(self.first.totals.rows), "status": health.status, "classes": classes}
        return result | {"score_shift": max(moved, default=None), "drift": health.drift}, health


def check_class_drift(model: ModelFile, drift: DriftCollector) -> HealthStatus:
    """Compare the shares of the predicted classes, and the columns, with training."""
    if drift.rows < FEWEST_ROWS:
        return HealthStatus()
    each = UnlabelledClasses.of(model, drift.sample.settled()).each
    return _joined({name: rows.check_alert_rate() | rows.check_columns() for name, rows in each.items()})


class _ClassVerdict(Verdict):
    def _check_chance(self, figures: Any, risk: Curve, widen: float) -> HealthStatus:
        """One label that was never learned fails no model. Losing one that was breaks a promise."""
        return HealthStatus()


def class_widening(model: ModelFile, sample: ScoredChunk, y: Array, rows: int) -> float:
    """The mean `label_widening` of the classes. `y` says which of them each of the sample's rows is in."""
    assert sample.label is not None
    factors = [
        label_widening(
            binary, replace(sample, scores=risk, risk=None, label=np.where(sample.label < 0, -1, own)), rows
        )
        for binary, risk, own in zip(_against_the_rest(model).values(), sample.risks.T, y.T)
    ]
    return float(np.mean(factors))


def judge_classes(
    model: ModelFile, figures: Any, risks: list[Curve], widen: float, looks: int = 1
) -> HealthStatus:
    """Judge labelled rows by the model's promise. `risks` has each class's scores against the rest."""
    models, statuses = _against_the_rest(model), {"": HealthStatus()}
    for (name, binary), risk in zip(models.items(), risks):
        if min(risk.positives, risk.negatives) > 0:
            verdict = _ClassVerdict(binary, binary.result, NO_NOISE, widen, [], looks * len(models))
            statuses[name] = verdict.of(figures["classes"][name], binary.result["rows"], risk, widen)[0]
    health, auc = _joined(statuses), figures["metrics"]["macro-auc"]
    if len(statuses) > len(models):  # Without some class, an average over the others is another figure.
        health = _check_measure(model, figures, Verdict(None, None, NO_NOISE, widen, [], looks)) | health
    if auc["value"] < NEAR_CHANCE and (
        looks == 1 or auc["high"] < model.result["metrics"]["macro-auc"]["low"]
    ):
        message = (
            f"The scores are hardly better than guessing, if at all: macro-auc is {ranged(auc, decimal)}."
        )
        health |= HealthStatus.alarm("near-chance", message, failing=len(statuses) > 1)
    return health


def _check_measure(model: ModelFile, figures: Any, verdict: Verdict) -> HealthStatus:
    """Warn if the model's own measure falls short by more than the noise of both sides."""
    key = model.result["metric"]
    then, now = model.result["metrics"][key], figures["metrics"][key]
    better, worse = (
        stretched(side, verdict.stretch) for side in (then, now)[:: -1 if CLASS_MEASURES[key].is_loss else 1]
    )
    if errors_below(better, worse) <= verdict.beyond_noise:
        return HealthStatus()
    message = (
        f"The model does worse than it promised, by more than the noise of both figures: {key} is "
        f"{ranged(now)}, against {ranged(then)}."
    )
    lost = (better["value"] - worse["value"]) / max(abs(better["value"]) - 0.5 * (key == "macro-auc"), 1e-9)
    return HealthStatus.alarm("below-promise", message, failing=lost > FAR_SHORT)
