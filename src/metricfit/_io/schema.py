"""What each column is for. It is decided once, in training, and saved in the model."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._io import limits
from metricfit._io.plan import ReadingPlan
from metricfit._types import Array, State

ROLE_NAMES = (
    "target",
    "id",
    "weight",
    "group",
    "time",
    "checked",
    "checked_chance",
    "scores",
    "amount",
    "against",
)
NUMERIC_ROLES = ("weight", "checked_chance", "scores", "amount", "against")
_GROUPS = ("numbers", "dates", "categories", "texts", "undecided", "wide")


def flag(name: str) -> str:
    """A role or an option, as the command line spells it."""
    return f"--{name.replace('_', '-')}"


def column_names(given: Any) -> tuple[str, ...]:
    """From None, one column or several. The columns of a frame may be numbered."""
    return (
        ()
        if given is None
        else tuple(map(str, (given,) if isinstance(given, str | int | np.integer) else given))
    )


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
    checked_chance: str | None = None
    scores: str | None = None
    amount: str | None = None  # In training it is a feature too.
    against: str | None = None
    ignore: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for role in ROLE_NAMES:
            name = getattr(self, role)
            if isinstance(name, int | np.integer):  # The columns of a frame may be numbered.
                object.__setattr__(self, role, str(name))
            elif name is not None and not isinstance(name, str):
                raise InputError(f"{role} must be the name of a column, not a {type(name).__name__}.")
        object.__setattr__(self, "ignore", column_names(self.ignore))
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
    plan: ReadingPlan = field(default_factory=ReadingPlan)
    # The negative label. With `closed`, no positive label was given, so any third label is an error.
    negative: Any = None
    closed: bool = False
    # Trained on a matrix without names: columns are matched by position.
    positional: bool = False
    # Columns that were blank in the first rows. Each is read both as a number and as a category.
    undecided: tuple[str, ...] = ()
    # The `texts` that are categories with very many values: hashed whole, not word by word.
    wide: tuple[str, ...] = ()
    # Columns that one command copies to its output, beside the ID. They are not saved.
    kept: tuple[str, ...] = ()
    quoted: bool = False  # Whether the features are kept too.
    # Whether the whole table is `kept`. Then rows without a label count too, and a file may lack the target.
    copied: bool = False
    # Outside training: the roles whose columns must be there, and are read even without labels.
    asked: tuple[str, ...] = ()

    @cached_property
    def features(self) -> tuple[str, ...]:
        """Every feature's name, once."""
        return tuple(dict.fromkeys(self.numbers + self.dates + self.categories + self.texts))

    @cached_property
    def places(self) -> dict[str, Array]:
        """By kind, where its columns stand among the `features`."""
        place = {name: j for j, name in enumerate(self.features)}
        kinds = "numbers", "dates", "categories", "texts"
        return {kind: np.array([place[name] for name in getattr(self, kind)], np.int64) for kind in kinds}

    @property
    def time_feature(self) -> str | None:
        """The column of --time, if it is among the dates. Rows can be scored without it."""
        return self.roles.time if self.roles.time in self.dates else None

    @property
    def needed(self) -> list[str]:
        """The names of the features and of the roles' columns."""
        return [*self.features, *self.roles.columns.values()]

    def to_state(self) -> State:
        state = asdict(self)
        del state["kept"], state["copied"], state["asked"], state["quoted"]
        state["roles"]["ignore"] = list(self.roles.ignore)
        return state | {name: list(state[name]) for name in _GROUPS}

    @classmethod
    def from_state(cls, state: State) -> "Schema":
        """Rebuild a schema, raising ValueError unless every part has the right shape."""
        try:
            groups = {name: _names(state[name]) for name in _GROUPS}
            flags = {name: state[name] for name in ("sparse", "closed", "positional")}
            roles = Roles(**{**state["roles"], "ignore": _names(state["roles"]["ignore"])})
            plan, negative = ReadingPlan.from_state(state["plan"]), state["negative"]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"the schema is incomplete ({error!r})") from None
        if not all(isinstance(flag, bool) for flag in flags.values()):
            raise ValueError("a flag of the schema is not true or false")
        if not isinstance(negative, str | int | float | None):
            raise ValueError("the negative label is not a single value")
        if roles.target is None:
            raise ValueError("the schema has no target")
        if flags["sparse"] and any(groups.values()):
            raise ValueError("a sparse schema has named columns")
        if not set(groups["undecided"]) <= set(groups["numbers"]) & set(groups["categories"]):
            raise ValueError("an undecided column is not both a number and a category")
        if roles.amount not in (None, *groups["numbers"]):
            raise ValueError("the column of amounts is no number")
        if not (set(groups["numbers"]) <= set(plan.numbers) and set(groups["dates"]) <= set(plan.dates)):
            raise ValueError("a column has no rule in the reading plan")
        return cls(roles, plan=plan, negative=negative, **groups, **flags)  # type: ignore[arg-type]


def _names(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise ValueError("column names must be a list of strings")
    if len(value) > limits.COLUMNS or len(set(value)) < len(value):
        raise ValueError("column names are repeated, or too many")
    return tuple(value)
