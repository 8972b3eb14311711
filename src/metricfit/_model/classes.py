"""A model of many classes or labels: a predictor of each against the rest, and one decision among them."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._io.classes import MOST_CLASSES
from metricfit._model.predictor import Blend, Predictor
from metricfit._results import ClassFitResult
from metricfit._saved import Count, Number, Share, saved_array, saved_as, saved_count
from metricfit._types import Array, State
from metricfit.metrics._classes import POWERS, Decision, Goal, Softmax


@dataclass
class _Blends(Blend):
    """The parts of all the classes. Its scores have a column for each class."""

    each: list[Blend]

    def score(self, rows: Rows) -> Array:
        return np.column_stack([blend.score(rows) for blend in self.each])


@dataclass
class _Calibrations:
    """From each class's score to probabilities, which for classes add up to 1."""

    members: list[Predictor]
    softmax: Softmax | None  # Labels have none.

    def __call__(self, risk: Array) -> Array:
        chances = np.column_stack(
            [member.calibration(scores) for member, scores in zip(self.members, risk.T)]
        )
        return self.softmax(chances) if self.softmax else chances


@dataclass
class ClassPredictor(Predictor):
    """A predictor whose risks and probabilities are shaped (rows, classes). Its `labels` are the classes.

    So rows are read, encoded and sampled as for any model. It flags nothing: `decision` takes that place.
    """

    members: list[Predictor]  # Each one's threshold flags as many rows as the decision gives its class.
    decision: Decision
    softmax: Softmax | None

    @classmethod
    def of(
        cls, encoding: Encoding, members: list[Predictor], decision: Decision, softmax: Softmax | None
    ) -> "ClassPredictor":
        members = [replace(member, encoding=encoding) for member in members]
        blend = _Blends(
            [part for member in members for part in member.blend.parts], [m.blend for m in members]
        )
        calibration: Any = _Calibrations(members, softmax)
        labels: Any = tuple(member.labels[1] for member in members)
        return cls(
            encoding,
            blend,
            calibration,
            None,
            math.inf,
            labels,
            members[0].profile,
            {},
            members,
            decision,
            softmax,
        )

    def calibrated(
        self, risk: Array, y: Array, weight: Array | None, *, biased: bool = True
    ) -> "ClassPredictor":
        """The predictor with its `softmax` fitted to held-out rows, if it is of classes."""
        chances = _Calibrations(self.members, None)(risk)
        softmax = Softmax.fit(chances, y, weight, biased=biased) if self.decision.exclusive else None
        return self.of(self.encoding, self.members, self.decision, softmax)

    def deciding(self, decision: Decision, risk: Array, weight: Array | None) -> "ClassPredictor":
        """The predictor with a decision that was tuned on rows of these scores."""
        shares, members = np.average(decision(self.calibration(risk)), axis=0, weights=weight), []
        for member, scores, share in zip(self.members, risk.T, shares):
            order = np.argsort(-scores)
            mass = np.cumsum(np.ones(len(order)) if weight is None else weight[order])
            members.append(
                replace(
                    member,
                    threshold=float(scores[order].take(mass.searchsorted(share * mass[-1]), mode="clip")),
                )
            )
        return self.of(self.encoding, members, decision, self.softmax)

    def ranked(self, risk: Array, amounts: Array | None) -> Array:
        return risk.max(axis=1)

    def outputs(self) -> tuple[list[str], list[str]]:
        """The names of the columns of predictions, and of probabilities."""
        predictions, probabilities = (
            [f"{kind}_{name}" for name in self.labels] for kind in ("prediction", "probability")
        )
        return ["prediction"] if self.decision.exclusive else predictions, probabilities

    def to_state(self) -> State:
        members = [{**member.to_state(), "encoding": None} for member in self.members]
        return {
            "encoding": self.encoding.to_state(),
            "members": members,
            "decision": self.decision.to_state(),
            "softmax": self.softmax and self.softmax.to_state(),
        }

    @classmethod
    def from_state(cls, state: State, shared: Encoding | None = None) -> "ClassPredictor":
        encoding = Encoding.from_state(state["encoding"])
        count = saved_count(len(state["members"]), 2, MOST_CLASSES)
        members = [Predictor.from_state(each, encoding) for each in state["members"]]
        roles = encoding.schema.roles
        names = [member.labels[1] for member in members]
        if (
            roles.classes != "many"
            or len({*map(str, names)}) < count
            or list(roles.targets) not in ([], names)
        ):
            raise ValueError("the classes do not match the schema")
        gains = saved_array(state["decision"]["gains"], np.float64, count, count, largest=1e100)
        shift = saved_array(state["decision"]["shift"], np.float64, count, largest=1e100)
        softmax = None
        if not roles.targets:
            power = saved_as(state["softmax"]["power"], Annotated[float, Meta(ge=POWERS[0], le=POWERS[1])])
            softmax = Softmax(power, saved_array(state["softmax"]["bias"], np.float64, count, largest=100))
        return cls.of(encoding, members, Decision(gains, shift, exclusive=not roles.targets), softmax)


def goal_of(result: Any) -> Goal:
    """What a saved model is judged on."""
    costs = None if result["costs"] is None else np.array(result["costs"], float)
    return Goal(result["metric"], result["confusion"] is not None, costs)


def check_class_result(result: Any, predictor: ClassPredictor) -> None:
    """Raise unless whatever prints or judges by the result of a fit will find what it expects."""
    saved_as(result, ClassFitResult)
    names = list(map(str, predictor.labels))
    goal, held = goal_of(result).check(), result["held_out"]
    saved_as([result["rows"], held["rows"], *(held["classes"][name] for name in names)], list[Count])
    for matrix in (result["confusion"], result["costs"]):
        if matrix is not None:
            saved_array(np.array(saved_as(matrix, list[list[Number]])), np.float64, len(names), len(names))
    for part in (result, *result["backtest"]):
        keys = {(*each["metrics"], *each["at_threshold"]) for each in part["classes"].values()}
        whole = keys == {("f1", "auc", "flagged", "precision", "recall")} and list(part["classes"]) == names
        if (
            not whole
            or list(part["metrics"]) != goal.measures
            or goal.exclusive != predictor.decision.exclusive
        ):
            raise ValueError("a figure is missing")
        saved_count(part["rows"], 1)
        for each in part["classes"].values():
            saved_as(each["metrics"] | each["at_threshold"], dict[str, dict[str, Share]])
