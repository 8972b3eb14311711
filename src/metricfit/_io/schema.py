"""What each column is for, how its cells become values, and the batch that those arrive in.

Training settles the `Schema` with its `ReadingPlan`, and the model saves it. The bounds in the annotations
are checked when one is loaded.
"""

import re
import sys
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from metricfit._errors import InputError, quote
from metricfit._io.options import COLUMNS, DATE_ORDERS, ReadOptions, several
from metricfit._saved import saved_as
from metricfit._types import Array, Matrix, State

# What a number in a column of dates may count.
DATE_UNITS = ("days", "s", "ms", "us", "ns")
# Why a column of the training table is no feature.
LEFT_OUT = ("person", "id", "index", "blank", "nested", "review", "text")
HASH_WIDTH = 2**14  # The sparse columns of one column of text.


def _one_of(*words: str) -> Meta:
    return Meta(pattern=rf"^({'|'.join(map(re.escape, words))})\Z")


@dataclass(frozen=True)
class NumberRule:
    decimal: Annotated[str, _one_of(".", ",")] | None = None  # None: no training cell told.
    grouped: bool = True  # Whether training had thousands separators, as far as is known.
    percent: Annotated[float, Meta(ge=1, le=100)] = 100.0  # What a cell with a percent sign is divided by,
    has_percent: bool = False  # and whether training saw one.
    unit: str = ""
    currency: str = ""
    bounds: bool = True  # Whether "<5" and "5+" are 5.
    flag: bool = False  # Whether yes and no are 1 and 0.
    typical: Annotated[float, Meta(gt=0, le=sys.float_info.max)] | None = None  # Median size, to one digit.
    dash: bool = True  # Whether "12,-" is 12, and not -12.
    plain: bool = True  # Whether a database could have cast each number in training, as far as is known.


@dataclass(frozen=True)
class DateRule:
    # None: no training cell had day and month as two numbers.
    order: Annotated[str, _one_of(*DATE_ORDERS)] | None = None
    first_year: Annotated[int, Meta(ge=1, le=9900)] = 1969  # Of the hundred that two digits stand for.
    zone: Annotated[str, _one_of("none", "utc", "offsets")] | None = None  # In training. None is not checked.
    # Before March 1973 a Unix time's size does not tell its unit.
    early: bool = False
    unit: Annotated[str, _one_of(*DATE_UNITS)] | None = None  # None: each number's size tells.
    format: str | None = None  # For `strptime`. It is tried before any other spelling.
    stand_ins: bool = True  # Whether a date among the words for missing is so in every spelling and type.
    plain: bool = True  # The same as for numbers: whether each date was typed, a number, or usual ISO 8601.


@dataclass(frozen=True)
class ReadingPlan:
    """How each column's cells become values, by its name in training. The columns of roles have rules too."""

    numbers: dict[str, NumberRule] = field(default_factory=dict)
    dates: dict[str, DateRule] = field(default_factory=dict)
    # Columns of words in which "1.0", "01" and "1." are one value and "NA" is blank, each with the spellings
    # that stay apart all the same. In any other, a value is as it was written.
    loose: dict[str, list[str]] = field(default_factory=dict)
    ids: list[str] = field(default_factory=list)  # Columns of words in which even the letter case counts.
    missing: list[str] = field(default_factory=list)  # More words for missing, in every column
    missing_in: dict[str, list[str]] = field(default_factory=dict)  # and in one.
    sep: str | None = None  # The separator, if all the training files had the same.
    encoding: str | None = None  # Of text that is not Unicode, if training had any.
    order: list[str] = field(default_factory=list)  # Every column of the training table.
    left_out: dict[str, Annotated[str, _one_of(*LEFT_OUT)]] = field(default_factory=dict)
    # Whether pandas' periods and intervals are read as they print, or as they are stored.
    printed: bool = True

    def number_rule(self, name: str) -> NumberRule:
        return self.numbers.get(name, NumberRule())

    def missing_words(self, name: str) -> list[str]:
        return [*self.missing, *self.missing_in.get(name, ())]


NUMERIC_ROLES = ("weight", "checked_chance", "scores", "amount", "against")
_LISTS = ("ignore", "remember", "targets")  # The roles that name any number of columns.
CALENDAR = {"day": (1, 0), "week": (7, 3)}  # The days of each period, and of it before 1970.
_BUDGET = ("per", "unit")
_UNSAVED = ("kept", "quoted", "copied", "asked", "watched")  # Fields of `Schema`.


def flag(name: str) -> str:
    """A role or an option, as the command line spells it."""
    return f"--{name.replace('_', '-')}"


def column_names(given: Any) -> tuple[str, ...]:
    """The names of None, one column or several. The columns of a frame may be numbered."""
    return tuple(map(str, several(given)))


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
    remember: tuple[str, ...] = ()  # Columns that name people, and are learned all the same.
    targets: tuple[str, ...] = ()  # The columns of many labels. The first is also the `target`.
    # Whether every class or label is learned. Before the data is seen, "maybe" leaves that to the target.
    classes: Annotated[str, _one_of("many", "maybe")] | None = None
    # What each top of the list is of, and what it counts. Their columns may be features too.
    per: str | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        for role in (*ROLE_NAMES, *_BUDGET):
            name = getattr(self, role)
            if isinstance(name, int | np.integer):  # The columns of a frame may be numbered.
                object.__setattr__(self, role, str(name))
            elif name is not None and not isinstance(name, str):
                raise InputError(f"{role} must be the name of a column, not a {type(name).__name__}.")
        for role in _LISTS:
            object.__setattr__(self, role, column_names(getattr(self, role)))
        if isinstance(self.positive, np.generic):
            object.__setattr__(self, "positive", self.positive.item())
        if not isinstance(self.positive, str | int | float | None):
            raise InputError(f"--positive must be one label, not {quote(self.positive)}.")

    @property
    def has_budget(self) -> bool:
        return self.per is not None or self.unit is not None

    @property
    def columns(self) -> dict[str, str]:
        """The column of each role that has one."""
        return {role: name for role in ROLE_NAMES if (name := getattr(self, role)) is not None}


# The roles that name one column.
ROLE_NAMES = tuple(
    each.name for each in fields(Roles) if each.name not in ("positive", "classes", *_LISTS, *_BUDGET)
)


@dataclass(frozen=True)
class Schema:
    """The features, grouped by how the reader parses them, in the order that every batch gives them.

    After the reader, ask the `Encoding` what a column is and where it went.
    """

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
    # The `texts` that are hashed whole, not word by word: in format 2, categories of very many values.
    wide: tuple[str, ...] = ()
    # Columns that name people or cases, and are no features. Training reads them to keep rows together.
    keys: tuple[str, ...] = ()
    added: tuple[str, ...] = ()  # The `numbers` that are history columns, and not of the table itself.
    # Columns that one command copies to its output, beside the ID. They are not saved.
    kept: tuple[str, ...] = ()
    quoted: bool = False  # Whether the features are kept too.
    # Whether the whole table is `kept`. Then rows without a label count too, and a file may lack the target.
    copied: bool = False
    # Outside training: the roles whose columns must be there, and are read even without labels.
    # "slots" stands for `Roles.per` and `Roles.unit`.
    asked: tuple[str, ...] = ()
    # Whether rows without labels have their `keys` and their weights read, where a file has any.
    watched: bool = False

    @cached_property
    def features(self) -> tuple[str, ...]:
        """Every feature's name, once."""
        return tuple(dict.fromkeys(self.numbers + self.dates + self.categories + self.texts))

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each name stands among the `features`."""
        return {name: at for at, name in enumerate(self.features)}

    @property
    def time_feature(self) -> str | None:
        """The column of --time, if it is among the dates. Rows can be scored without it."""
        return self.roles.time if self.roles.time in self.dates else None

    @property
    def has_people(self) -> bool:
        """Whether the first of the `keys` names people."""
        return bool(self.keys) and self.plan.left_out.get(self.keys[0]) == "person"

    @property
    def calendar(self) -> tuple[int, int] | None:
        """The entry of `CALENDAR` that --per names, unless it names a column."""
        is_dated = self.roles.time is not None and self.roles.time not in self.plan.numbers
        return CALENDAR.get(self.roles.per or "") if is_dated else None

    @property
    def slot_columns(self) -> dict[str, str]:
        """The columns of --per and --unit, by their flags."""
        named = {"--per": None if self.calendar else self.roles.per, "--unit": self.roles.unit}
        return {flag: name for flag, name in named.items() if name is not None}

    def with_slots(self) -> "Schema":
        """The schema of a pass that reads each row's period and unit, if the roles name any."""
        asked = ("slots", "time") if self.calendar else ("slots",)
        return replace(self, asked=(*self.asked, *asked)) if self.roles.has_budget else self

    @property
    def needed(self) -> list[str]:
        """The names of the features and of the roles' columns."""
        return [*self.features, *self.roles.columns.values(), *self.roles.targets[1:]]

    def to_state(self) -> State:
        return {key: value for key, value in asdict(self).items() if key not in _UNSAVED}

    @classmethod
    def from_state(cls, state: State) -> "Schema":
        """Rebuild a schema, raising ValueError unless every part has the right shape."""
        schema = saved_as({key: value for key, value in state.items() if key not in _UNSAVED}, cls)
        if schema.roles.target is None:
            raise ValueError("the schema has no target")
        schema.check()
        return schema

    def check(self) -> None:
        """Raise ValueError unless the parts of a saved schema fit together."""
        numbers, dates, categories = self.numbers, self.dates, self.categories
        groups = numbers, dates, categories, self.texts, self.undecided, self.wide
        if any(len(names) > COLUMNS or len(set(names)) < len(names) for names in groups):
            raise ValueError("column names are repeated, or too many")
        if not isinstance(self.negative, str | int | float | None):
            raise ValueError("the negative label is not a single value")
        if self.sparse and any(groups):
            raise ValueError("a sparse schema has named columns")
        if not set(self.undecided) <= set(numbers) & set(categories):
            raise ValueError("an undecided column is not both a number and a category")
        if self.roles.amount not in (None, *numbers):
            raise ValueError("the column of amounts is no number")
        if not (set(numbers) <= set(self.plan.numbers) and set(dates) <= set(self.plan.dates)):
            raise ValueError("a column has no rule in the reading plan")
        formats = {name: f"date:{rule.format}" for name, rule in self.plan.dates.items() if rule.format}
        ReadOptions(encoding=self.plan.encoding, types=formats)  # It checks them.


class Coded(NamedTuple):
    """Int32 `codes` into the distinct, normalised `values` of one batch of a category; -1 is missing."""

    codes: Array
    values: list[str]


@dataclass
class Batch:
    """A run of rows as arrays: features in the schema's order, and the columns that have a role.

    Every format arrives in this shape. The arrays may be read-only, or views of the caller's own data: do
    not write to them.
    """

    rows: int
    numbers: Array  # (rows, len(schema.numbers)), float32 or float64, in either order. NaN is missing.
    dates: Array  # (rows, len(schema.dates)), float64 seconds since 1970. NaN is missing.
    categories: list[Coded] = field(default_factory=list)
    spellings: list[list[str]] = field(default_factory=list)  # For each of those, its unusual cells.
    sparse: Matrix | None = None  # CSR float32, where column = index as written. The width varies by batch.
    hashed: Matrix | None = None  # CSR float32 token counts, (rows, len(schema.texts) * HASH_WIDTH).
    wide: list[Coded] = field(default_factory=list)  # The cells of `schema.wide`, which are hashed too.
    y: Array | None = None  # int8: 1, 0, or -1 for a blank label or a bad row.
    # With many classes `y` is never 1, and these are the `class_ids`; or for labels, bools in (rows, labels).
    classes: Array | None = None
    weight: Array | None = None
    time: Array | None = None
    dated: bool = False  # Whether the times are seconds since 1970.
    scores: Array | None = None
    against: Array | None = None  # Another model's scores.
    amount: Array | None = None  # NaN is missing.
    group: Array | None = None  # uint64, a stable hash.
    checked: Array | None = None  # int8, like y.
    chance: Array | None = None  # That a checked row had of being drawn. It is 1 in the other rows.
    slots: Array | None = None  # (rows, 2): a number for the period, and for the unit or else NaN.
    ids: Any = None  # An Arrow array, verbatim.
    labels: Any = None  # An Arrow array, verbatim.
    suggested: Any = None  # An Arrow array of other labels, which `audit` of many classes adds.
    kept: dict[str, Any] = field(default_factory=dict)  # By name, the same for `Schema.kept`.
    keys: list[Any] = field(default_factory=list)  # Any `Schema.keys` that are read: as text in training.
    source: str = ""  # The name of its file or frame.
    positions: Any = None  # Each row's position in the whole table.
    bad: Array | None = None  # bool: rows that could not be read, kept in place with every cell missing.

    @property
    def taught(self) -> Array:
        """Which rows have a label or a verdict."""
        assert self.y is not None
        return self.y >= 0 if self.checked is None else (self.y >= 0) | (self.checked >= 0)
