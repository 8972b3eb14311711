"""What a report shows, as plain data that each command fills in, and the call that made it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from metricfit._errors import without_secrets
from metricfit._runtime import setting

if TYPE_CHECKING:
    from metricfit._report.tables import Scorecard
    from metricfit._types import Array
    from metricfit.metrics._calibration import Calibration
    from metricfit.metrics._curve import Curve
    from metricfit.metrics._measure import Measure


@dataclass(frozen=True)
class SignOff:
    """What the document to sign says of the model itself."""

    sha256: str
    facts: dict[str, str]
    constraints: list[str]
    limits: list[str]
    people: tuple[str, ...]  # The columns whose values must not be shown.
    trained: Mapping[str, Any]  # The result of training, for its card.


@dataclass
class Content:
    """The facts of one run. A section whose facts are absent is left out of the report."""

    kind: str  # "fit", "evaluate", "monitor" or "audit".
    result: Mapping[str, Any]  # What the command prints with --json.
    source: str = ""  # The data's name, for the heading.
    measure: Measure | None = None  # The one that matters most. It sets the zoom of the ROC curve.
    curve: Curve | None = None  # Held-out scores against the given labels, weighted to undo any sampling.
    corrected: Curve | None = None  # The same against the true labels, where noise rates were applied.
    threshold: float | None = None  # Rows that score above it are flagged.
    calibration: Calibration | None = None
    columns: list[tuple[str, float]] = field(default_factory=list)  # Importances, on any non-negative scale.
    # Partial dependence, by importance: a column, its numbers or categories, and what each adds to the score.
    effects: list[tuple[str, Array, Array]] = field(default_factory=list)
    suspects: list[dict[str, Any]] = field(default_factory=list)  # An audit's first `row` and `p_wrong`.
    command: str = ""  # What made the report.
    scorecard: Scorecard | None = None  # An additive model's points.
    sign_off: SignOff | None = None  # For the evaluation of a model.
    risk: Curve | None = None  # The curve that the calibration takes, if `curve` is of expected amounts.
    # For a monitor: a drifted column, its change in words, and each band's share in training and now.
    spreads: list[tuple[str, str, dict[str, tuple[float, float]]]] = field(default_factory=list)
    # For a monitor, the quantiles of the scores in training and now, and the threshold on their scale.
    scores: tuple[Array, Array, float] | None = None


_typed: ContextVar[str] = ContextVar("metricfit_command", default="")


def typed(words: Iterable[str]) -> AbstractContextManager[None]:
    """Make `call` give this command line, in place of the Python call that it leads to."""
    return setting(_typed, shlex.join(map(without_secrets, words)))


def call(function: str, **keywords: object) -> str:
    """The Python call, or the command line, that a report names as its source."""
    given = (f", {name}={_spelled(value)}" for name, value in keywords.items() if value is not None)
    return _typed.get() or f"{function}(data{''.join(given)})"


def _spelled(value: object) -> str:
    """A keyword's value as Python code, with "..." for rows and models."""
    if isinstance(value, str | os.PathLike):
        return repr(without_secrets(os.fsdecode(value)))
    if isinstance(value, list | tuple) and len(value) <= 100 and not any(isinstance(v, dict) for v in value):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, dict) and all(isinstance(item, str) for item in value.values()):
        return repr(value)
    return repr(value) if isinstance(value, int | float) else "..."
