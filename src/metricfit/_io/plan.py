"""The reading plan: how each column's cells become values. Training settles it, and the model saves it."""

from dataclasses import dataclass, field, replace
from typing import Any

from metricfit._io.options import DATE_ORDERS
from metricfit._saved import saved_count, saved_number
from metricfit._types import State

# What a number in a column of dates may count.
DATE_UNITS = ("days", "s", "ms", "us", "ns")
# Why a column of the training table is no feature.
LEFT_OUT = ("id", "index", "blank", "nested", "review")


@dataclass(frozen=True)
class NumberRule:
    decimal: str | None = None  # None: no training cell had a sign that tells.
    grouped: bool = True  # Whether training had thousands separators, as far as is known.
    percent: float = 100.0  # What a cell with a percent sign is divided by,
    has_percent: bool = False  # and whether training saw one.
    unit: str = ""
    currency: str = ""
    bounds: bool = True  # Whether "<5" and "5+" are 5.
    flag: bool = False  # Whether yes and no are 1 and 0.
    typical: float | None = None  # The median size, to one digit.
    plain: bool = True  # Whether a database could have cast each number in training, as far as is known.

    def __post_init__(self) -> None:
        _check(self.decimal in (None, ".", ","), self.percent in (1, 100))
        _check(isinstance(self.unit, str), isinstance(self.currency, str))
        _check(
            *(
                isinstance(flag, bool)
                for flag in (self.grouped, self.has_percent, self.bounds, self.flag, self.plain)
            )
        )
        if self.typical is not None:
            saved_number(self.typical, 5e-324, 1.8e308)


@dataclass(frozen=True)
class DateRule:
    order: str | None = None  # None: no training cell had day and month as two numbers.
    first_year: int = 1969  # A year of two digits is in the hundred from here.
    zone: str | None = None  # "none", "utc" or "offsets", as the training times had. None is not checked.
    # Before March 1973 a Unix time's size does not tell its unit.
    early: bool = False
    unit: str | None = None  # Of DATE_UNITS. None: each number's size tells.
    plain: bool = True  # The same as for numbers: whether each date was typed, a number, or usual ISO 8601.

    def __post_init__(self) -> None:
        _check(self.order in (None, *DATE_ORDERS), self.zone in (None, "none", "utc", "offsets"))
        _check(isinstance(self.early, bool), isinstance(self.plain, bool), self.unit in (None, *DATE_UNITS))
        saved_count(self.first_year, 1, 9900)


@dataclass(frozen=True)
class ReadingPlan:
    """Columns are keyed by their names in the training table. The columns of roles have rules too."""

    numbers: dict[str, NumberRule] = field(default_factory=dict)
    dates: dict[str, DateRule] = field(default_factory=dict)
    # Columns of words in which "1.0", "01" and "1." are one value and "NA" is blank, each with the spellings
    # that stay apart all the same. In any other, a value is as it was written.
    loose: dict[str, list[str]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # More words for missing, in every column
    missing_in: dict[str, list[str]] = field(default_factory=dict)  # and in one.
    sep: str | None = None  # The separator, if all the training files had the same.
    order: list[str] = field(default_factory=list)  # Every column of the training table.
    left_out: dict[str, str] = field(default_factory=dict)  # Of LEFT_OUT.
    # Whether pandas' periods and intervals are read as they print, or as they are stored.
    printed: bool = True

    def missing_words(self, name: str) -> list[str]:
        return [*self.missing, *self.missing_in.get(name, ())]

    @classmethod
    def from_state(cls, state: State) -> "ReadingPlan":
        numbers = {name: NumberRule(**rule) for name, rule in state["numbers"].items()}
        dates = {name: DateRule(**rule) for name, rule in state["dates"].items()}
        plan = replace(cls(**state), numbers=numbers, dates=dates)
        _check(*map(_is_words, (plan.missing, plan.order, *plan.loose.values(), *plan.missing_in.values())))
        _check(isinstance(plan.sep, str | None), isinstance(plan.printed, bool))
        _check(*(reason in LEFT_OUT for reason in plan.left_out.values()))
        return plan


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def _check(*conditions: bool) -> None:
    if not all(conditions):
        raise ValueError("the reading plan is malformed")
