"""What each column is for. It is decided once, from the first rows, and saved in the model."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._io import limits
from metricfit._types import State

ROLE_NAMES = ("target", "id", "weight", "group", "time", "checked", "scores")
_GROUPS = ("numbers", "dates", "categories", "texts", "undecided", "wide")


@dataclass(frozen=True)
class Roles:
    """The columns that are not features, and the positive label."""

    target: str | None = None
    positive: Any = None
    id: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    checked: str | None = None
    scores: str | None = None
    ignore: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for role in ROLE_NAMES:
            name = getattr(self, role)
            if isinstance(name, int | np.integer):  # The columns of a frame may be numbered.
                object.__setattr__(self, role, str(name))
            elif name is not None and not isinstance(name, str):
                raise InputError(f"{role} must be the name of a column, not a {type(name).__name__}.")
        ignore: Any = () if self.ignore is None else self.ignore
        ignore = (ignore,) if isinstance(ignore, str | int) else ignore
        object.__setattr__(self, "ignore", tuple(map(str, ignore)))
        if isinstance(self.positive, np.generic):
            object.__setattr__(self, "positive", self.positive.item())
        if not isinstance(self.positive, str | int | float | None):
            raise InputError(f"--positive must be one label, not {quote(self.positive)}.")

    @property
    def columns(self) -> dict[str, str]:
        """The column of each role that has one."""
        return {role: name for role in ROLE_NAMES if (name := getattr(self, role)) is not None}


@dataclass(frozen=True)
class Schema:
    """The features by kind, in the order that every batch gives them."""

    roles: Roles
    numbers: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    sparse: bool = False
    # How the training file was written. A later file falls back on it only where its own cells cannot tell.
    dialect: State = field(default_factory=dict)
    # The negative label. With `closed`, no positive label was given, so any third label is an error.
    negative: Any = None
    closed: bool = False
    # Trained on a matrix without names: columns are matched by position.
    positional: bool = False
    # Columns that were blank in the first rows. Each is read both as a number and as a category.
    undecided: tuple[str, ...] = ()
    # The `texts` that are categories with very many values: hashed whole, not word by word.
    wide: tuple[str, ...] = ()

    @property
    def features(self) -> tuple[str, ...]:
        """Every feature's name, once."""
        return tuple(dict.fromkeys(self.numbers + self.dates + self.categories + self.texts))

    def to_state(self) -> State:
        state = asdict(self)
        state["roles"]["ignore"] = list(self.roles.ignore)
        return state | {name: list(state[name]) for name in _GROUPS}

    @classmethod
    def from_state(cls, state: State) -> "Schema":
        """Rebuild a schema, raising ValueError unless every part has the right shape."""
        try:
            groups = {name: _names(state[name]) for name in _GROUPS}
            flags = {name: state[name] for name in ("sparse", "closed", "positional")}
            roles = Roles(**{**state["roles"], "ignore": _names(state["roles"]["ignore"])})
            dialect, negative = _dialect(state["dialect"]), state["negative"]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"the schema is incomplete ({error!r})") from None
        if not all(isinstance(flag, bool) for flag in flags.values()):
            raise ValueError("a flag of the schema is not true or false")
        if not isinstance(negative, str | int | float | None):
            raise ValueError("the negative label is not a single value")
        if flags["sparse"] and any(groups.values()):
            raise ValueError("a sparse schema has named columns")
        return cls(roles, dialect=dialect, negative=negative, **groups, **flags)  # type: ignore[arg-type]


def _names(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise ValueError("column names must be a list of strings")
    if len(value) > limits.COLUMNS or len(set(value)) < len(value):
        raise ValueError("column names are repeated, or too many")
    return tuple(value)


def _dialect(value: Any) -> State:
    """Each entry is a scalar, a list of strings, or a mapping from column names."""
    for key, entry in value.items():
        if key in ("decimal", "date_order"):
            valid = (".", ",") if key == "decimal" else ("dmy", "mdy", "ymd")
            fits = isinstance(entry, dict) and all(v in valid for v in entry.values())
        elif key == "typical":
            fits = isinstance(entry, dict) and all(type(v) is float and v > 0 for v in entry.values())
        elif key in ("missing", "order", "percent"):
            fits = isinstance(entry, list) and all(isinstance(word, str) for word in entry)
        else:
            fits = isinstance(entry, str | None)
        if not fits:
            raise ValueError(f"the dialect's {key!r} is malformed")
    return dict(value)
