"""Everything that turns a raw row into a decision. `Model` is its public face."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from metricfit._features.drift import DriftCounts, Profile
from metricfit._features.encoding import Encoding
from metricfit._io.batch import Batch
from metricfit._io.schema import Roles, Schema
from metricfit._model import network  # noqa: F401  Its kind of scorer must be known before a file is read.
from metricfit._model.scorers import Blend
from metricfit._saved import saved_number
from metricfit._types import Array, State
from metricfit.metrics._calibration import Calibration


@dataclass
class Predictor:
    encoding: Encoding
    blend: Blend
    calibration: Calibration
    threshold: float  # A row is flagged if its score is above this.
    labels: tuple[Any, Any]  # Negative, then positive, as the user wrote them.
    profile: Profile

    def schema_with(self, roles: Roles, *, ids: bool = True) -> Schema:
        """The saved schema, with whichever roles the user has named anew. Without `ids`, it has no ID."""
        schema = self.encoding.schema
        given = {
            role: name for role, name in asdict(roles).items() if name not in (None, ()) and role != "time"
        }
        given |= {} if ids else {"id": None}
        if given.get("checked", schema.roles.checked) != schema.roles.checked:
            given.setdefault("checked_chance", None)
        if "positive" in given:
            schema = replace(schema, closed=False, negative=None)
        return replace(schema, roles=replace(schema.roles, **given))

    def drift_counts(self, *, drift: bool = True) -> DriftCounts:
        return DriftCounts(self.encoding, self.profile if drift else None)

    def score(self, batch: Batch, counts: DriftCounts | None = None) -> Array:
        """One score per row; NaN for a row that could not be read."""
        rows = self.encoding.encode(batch)
        if counts is not None:
            counts.update(rows)
        scores = self.blend.score(rows)
        return scores if batch.bad is None else np.where(batch.bad, np.nan, scores)

    def to_state(self) -> State:
        parts = {
            name: getattr(self, name).to_state() for name in ("encoding", "blend", "calibration", "profile")
        }
        return parts | {"threshold": self.threshold, "labels": self.labels}

    @classmethod
    def from_state(cls, state: State) -> "Predictor":
        encoding = Encoding.from_state(state["encoding"])
        negative, positive = state["labels"]
        if not all(isinstance(label, str | int | float) for label in (negative, positive)):
            raise ValueError("a label is not a single value")
        return cls(
            encoding,
            Blend.from_state(state["blend"], encoding),
            Calibration.from_state(state["calibration"]),
            saved_number(state["threshold"]),
            (negative, positive),
            Profile.from_state(state["profile"], encoding),
        )
