"""Everything that turns a raw row into a decision. `Model` is its public face."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._io.batch import Batch
from metricfit._io.names import loose
from metricfit._io.schema import Roles, Schema
from metricfit._model.amounts import ExpectedAmount, amounts_of
from metricfit._model.blend import Blend
from metricfit._model.profile import Profile
from metricfit._saved import saved_number
from metricfit._types import Array, State
from metricfit.metrics._calibration import Calibration


class Scores(NamedTuple):
    """Of a batch. A row that could not be read has NaN."""

    rows: Rows
    risk: Array  # The blend's score, which the calibration turns into a probability.
    scores: Array  # The same, unless the model ranks by expected amount.


@dataclass
class Ranker:
    """The part of a predictor that gives scores."""

    encoding: Encoding
    blend: Blend
    calibration: Calibration
    expected: ExpectedAmount | None

    def score(self, batch: Batch) -> Scores:
        rows = self.encoding.encode(batch)
        risk = self.blend.score(rows)
        scores = self.ranked(risk, self.own_amounts(batch))
        if batch.bad is not None:
            risk[batch.bad] = scores[batch.bad] = np.nan
        return Scores(rows, risk, scores)

    def own_amounts(self, batch: Batch) -> Array | None:
        name, numbers = self.encoding.schema.roles.amount, self.encoding.schema.numbers
        return None if name is None else batch.numbers[:, numbers.index(name)].astype(float)

    def ranked(self, risk: Array, amounts: Array | None) -> Array:
        if self.expected is None or amounts is None:
            return risk
        return self.expected(self.calibration(risk), amounts)

    def encoded_scores(self, rows: Rows) -> Array:
        return self.ranked(self.blend.score(rows), amounts_of(self.encoding, rows))

    def steady(self, scores: Array) -> Array:
        """Scores on a scale without a long tail, on which to measure how far they move."""
        return scores if self.expected is None else np.log(scores + 1e-4 * self.expected.usual)

    def steady_scores(self, rows: Rows) -> Array:
        return self.steady(self.encoded_scores(rows))


@dataclass
class Predictor(Ranker):
    threshold: float  # A row is flagged if its score is above this.
    labels: tuple[Any, Any]  # Negative, then positive, as the user wrote them.
    profile: Profile
    # By column: how far `steady_scores` move when it is shuffled. Release 0.1.0 saved none.
    moves: dict[str, float]

    def schema_with(self, roles: Roles, *, ids: bool = True, timed: bool = False) -> Schema:
        """The saved schema, with whichever roles the user has named anew.

        Without `ids`, it has no ID. With `timed`, it reads the column that `roles` names for the time.
        """
        schema, timed = self.encoding.schema, timed and roles.time is not None
        given = {
            role: name
            for role, name in asdict(roles).items()
            if name not in (None, ()) and (timed or role != "time")
        }
        given |= {} if ids else {"id": None}
        features = {loose(name): name for name in schema.features}
        given |= {
            role: features.get(loose(given[role]), given[role])
            for role in ("time", "amount", "against")
            if role in given and given[role] not in schema.features
        }
        if given.get("checked", schema.roles.checked) != schema.roles.checked:
            given.setdefault("checked_chance", None)
        if "positive" in given:
            schema = replace(schema, closed=False, negative=None)
        asked = ("time",) * timed + ("amount",) * (self.expected is not None)
        return replace(schema, roles=replace(schema.roles, **given), asked=asked)

    def to_state(self) -> State:
        parts = {
            name: (part := getattr(self, name)) and part.to_state()
            for name in ("encoding", "blend", "calibration", "expected", "profile")
        }
        return parts | {"threshold": self.threshold, "labels": self.labels, "moves": self.moves}

    @classmethod
    def from_state(cls, state: State) -> "Predictor":
        encoding = Encoding.from_state(state["encoding"])
        negative, positive = state["labels"]
        if not all(isinstance(label, str | int | float) for label in (negative, positive)):
            raise ValueError("a label is not a single value")
        blend = Blend.from_state(state["blend"], encoding)
        return cls(
            encoding,
            blend,
            Calibration.from_state(state["calibration"]),
            state["expected"] and ExpectedAmount.from_state(state["expected"], encoding),
            saved_number(state["threshold"]),
            (negative, positive),
            Profile.from_state(state["profile"], encoding, blend.value_tables),
            {str(name): saved_number(size, 0) for name, size in state["moves"].items()},
        )
