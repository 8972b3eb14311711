"""The keywords that every function that reads data takes, declared once for editors, mypy and `help`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar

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
