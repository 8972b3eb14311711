"""What a report shows, as plain data that the training code fills in."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metricfit._types import Array
    from metricfit.metrics._calibration import Calibration
    from metricfit.metrics._curve import Curve
    from metricfit.metrics._measure import Measure


@dataclass(frozen=True)
class Spread:
    """A drifted column: the share of the rows in each band, in training and now."""

    column: str
    effect: float
    change: str
    bands: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Points:
    """A category and its points, twice; or the two ends of a band, between which its points run straight."""

    value: str | tuple[float, float]
    points: tuple[float, float]


@dataclass
class Scorecard:
    base: float
    words: int  # How many hashed words or sparse columns have points too.
    columns: dict[str, list[Points]] = field(default_factory=dict)

    def add(self, column: str, lines: list[Points]) -> None:
        if any(abs(own) > 1e-9 for line in lines for own in line.points):
            self.columns[column] = lines


@dataclass
class Content:
    """The facts of one run. A section whose facts are absent is left out of the report.

    Attributes
    ----------
    kind : "fit", "evaluate", "monitor" or "audit"
    result : the object that the command prints with --json
    source : the data's name, for the heading
    measure : the measure that matters most; it sets the zoom of the ROC curve
    curve : held-out scores against the given labels, with weights that undo any sampling
    corrected : the same against the true labels, where noise rates were applied
    threshold : rows that score above it are flagged
    calibration : maps a score to its probability
    columns : each column's name and importance, on any non-negative scale
    effects : a column's name, its values (numbers, or the names of
        categories) and what each adds to the score
    suspects : an audit's most suspect rows, each a mapping from output column to cell
    scorecard : for an additive model, its points
    command : what made the report
    risk : the curve that the calibration takes, if `curve` is of expected amounts
    spreads : for a monitor, the columns that have drifted
    scores : for a monitor, the quantiles of the scores in training and now, and the threshold on their scale
    """

    kind: str
    result: Mapping[str, Any]
    source: str = ""
    measure: Measure | None = None
    curve: Curve | None = None
    corrected: Curve | None = None
    threshold: float | None = None
    calibration: Calibration | None = None
    columns: list[tuple[str, float]] = field(default_factory=list)
    effects: list[tuple[str, Array, Array]] = field(default_factory=list)
    suspects: list[dict[str, Any]] = field(default_factory=list)
    command: str = ""
    scorecard: Scorecard | None = None
    risk: Curve | None = None
    spreads: list[Spread] = field(default_factory=list)
    scores: tuple[Array, Array, float] | None = None


_typed: ContextVar[str] = ContextVar("metricfit_command", default="")


@contextmanager
def typed(words: Iterable[str]) -> Iterator[None]:
    """While a command line runs, it stands in for the calls that it makes."""
    token = _typed.set(shlex.join(map(_without_secrets, words)))
    try:
        yield
    finally:
        _typed.reset(token)


def call(function: str, **keywords: object) -> str:
    given = (f", {name}={_spelled(value)}" for name, value in keywords.items() if value is not None)
    return _typed.get() or f"{function}(data{''.join(given)})"


def _spelled(value: object) -> str:
    """Rows and models are left out."""
    if isinstance(value, str | os.PathLike):
        return repr(_without_secrets(os.fsdecode(value)))
    if isinstance(value, list | tuple) and len(value) <= 100:
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, dict) and all(isinstance(own, str) for own in value.values()):
        return repr(value)
    return repr(value) if isinstance(value, int | float) else "..."


def _without_secrets(word: str) -> str:
    """A URL's login, and its query, which may hold a signature."""
    return re.sub(r"(\w://)(?:[^/]*@)?([^?]*).*", r"\1\2", word, flags=re.DOTALL)
