"""The keywords that every function that reads data takes, declared once for editors, mypy and `help`."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any, TypeAlias, TypedDict, TypeVar

from metricfit._errors import InputError, quote

F = TypeVar("F", bound=Callable[..., Any])

# A column's name. The columns of a frame may be numbered.
Column: TypeAlias = str | int
# "auto", "TAU_POS,TAU_NEG", or a pair of which either may be "auto".
Noise: TypeAlias = str | Sequence[float | str | None]


class DataKeywords(TypedDict, total=False):
    """The data options of the command line, but for the two that some functions name themselves."""

    positive: str | int | float | None
    id: Column | None
    ignore: Column | Sequence[Column] | None
    weight: Column | None
    group: Column | None
    time: Column | None
    checked: Column | None
    checked_chance: Column | None
    format: str | None
    sep: str | None
    encoding: str | None
    decimal: str | None
    date_order: str | None
    header_row: int | None
    sheet: str | int | None
    missing: str | Sequence[str] | Mapping[str, str | float | Sequence[str | float]] | None
    types: Mapping[str, str] | Sequence[str] | None
    skip_bad_rows: bool
    memory: int | str
    threads: int | None
    seed: int
    scheduler: str | None


class TrainingKeywords(DataKeywords, total=False):
    scores: Column | None


class ScoringKeywords(TrainingKeywords, total=False):
    target: Column | None


_DEFAULTS = {"skip_bad_rows": False, "memory": "1GB", "seed": 0}


def with_keywords(keywords: Any) -> Callable[[F], F]:
    """Spell out a function's `**options`, which are of this TypedDict, in the signature that `help` shows."""

    def spell_out(function: F) -> F:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        shared = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=kind
            )
            for name, kind in keywords.__annotations__.items()
        ]
        spelled = signature.replace(parameters=[*own, *shared])
        vars(function).update(__signature__=spelled, data_options=tuple(keywords.__annotations__))
        del function.__annotations__["options"]
        function.__annotations__.update(keywords.__annotations__)
        return function

    return spell_out


_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


_UNITS = {"seconds?|secs?": "s", "minutes?|mins": "min", "hours?|hrs?": "h", "days?": "d", "weeks?": "w"}


def parse_length(given: object) -> tuple[float, bool] | None:
    """A length such as "90s" or 12, and whether it had a unit and so is in seconds. None if it is neither."""
    found = math.nan, False
    if isinstance(given, timedelta):
        found = given.total_seconds(), True
    elif isinstance(given, Real) and not isinstance(given, bool):
        found = float(given), False
    elif match := re.fullmatch(r"(\d{1,15}\.?\d*|\.\d+) *([a-z]*)", str(given).strip().lower(), re.ASCII):
        unit = next((short for long, short in _UNITS.items() if re.fullmatch(long, match[2])), match[2])
        found = float(match[1]) * _SECONDS.get(unit, math.nan if unit else 1), bool(unit)
    return found if 0 <= found[0] < math.inf else None


@dataclass(frozen=True)
class Delay:
    """How long after a row's time its label is known: in seconds, or without `unit` as --time counts."""

    amount: float = 0.0
    unit: bool = False

    @classmethod
    def of(cls, given: str | float | timedelta) -> "Delay":
        if (found := parse_length(given)) is None:
            raise InputError(
                f"--label-delay must be a length of time such as 30min, 12h, 7d or 2w, not {quote(given)}."
            )
        return cls(*found)

    def along(self, column: str, dated: bool) -> float:
        """The delay in the units of a column of times."""
        if self.amount:
            check_unit("--label-delay", self.unit, column, dated)
        return self.amount


def check_unit(flag: str, unit: bool, column: str, dated: bool) -> None:
    """A length has a unit if, and only if, the column of times holds dates."""
    if dated and not unit:
        raise InputError(f"{flag} needs a unit, as in 7d, since {quote(column)} holds dates.")
    if unit and not dated:
        raise InputError(
            f"{quote(column)} holds numbers, so give {flag} as a plain number in the same units. "
            f"If they are Unix times, add --type {quote(column + '=date')}."
        )
