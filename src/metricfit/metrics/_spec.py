"""The one spelling of each measure, and its parser."""

import re
from dataclasses import dataclass
from decimal import Decimal

from metricfit._errors import InputError, quote

_SPELLINGS = (
    "auc, ap, pauc@0.05, recall@fpr=0.01, recall@precision=0.9, prec@500, prec@0.02, prbep, "
    "f1, f2, f0.5, accuracy"
)
_PLAIN = ("auc", "ap", "prbep", "accuracy")
_PREFIXES = {
    "pauc": "pauc@",
    "recall_fpr": "recall@fpr=",
    "recall_precision": "recall@precision=",
    "prec": "prec@",
    "fbeta": "f",
}
_NUMBER = re.compile(r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[+-]?\d{1,3})?)(%?)", re.ASCII)


def parse_number(text: str) -> int | float | None:
    """Read `500` as an int, and `0.05` or `5%` as the same float. None if it is no usable number."""
    match = _NUMBER.fullmatch(text.strip().lower())
    if match is None:
        return None
    number = float(Decimal(match[1]).scaleb(-2 if match[2] else 0))
    if number and not 1e-12 <= abs(number) <= 1e15:
        return None
    return int(number) if match[0].isdecimal() else number


def spell(number: float) -> str:
    """The shortest decimal that reads back as `number`, with no exponent."""
    return format(Decimal(repr(float(number))).normalize(), "f")


def spell_top(k: float) -> str:
    """A count or a share of the top of a list. The whole list is 1.0, since 1 is one row."""
    return str(k) if isinstance(k, int) else "1.0" if k == 1 else spell(k)


def check_top(k: float, name: str) -> int | float:
    """Return a count as an int and a share as a float, or say why `k` is neither."""
    if isinstance(k, float) and k > 1 and k.is_integer():
        k = int(k)
    if not (k >= 1 if isinstance(k, int) else 0 < k <= 1):
        raise InputError(
            f"{name} needs a count of rows, such as 500, or a share above 0 and up to 1, "
            f"such as 0.02 or 2%. It got {k}."
        )
    return k


def share_of(count: int, rows: float, name: str) -> float:
    """A count of rows as a share of `rows`."""
    if count > rows * (1 + 1e-9):
        raise InputError(
            f"{name} needs at least {count:,} rows (or that total weight), and there are {rows:,.10g}. "
            "Ask for fewer, or for a share such as 2%."
        )
    return min(1.0, float(count / rows))


@dataclass(frozen=True)
class Measure:
    """What a model is judged on.

    `kind` is auc, ap, pauc, recall_fpr, recall_precision, prec, prbep, fbeta or accuracy. `value` is
    the limit, beta, or k, where an int is a count and a float a share.
    """

    kind: str
    value: float | int | None = None

    def __post_init__(self) -> None:
        if self.kind not in _PLAIN:
            object.__setattr__(self, "value", self._checked_value())

    def _checked_value(self) -> float | int:
        name = "F-beta" if self.kind == "fbeta" else _PREFIXES[self.kind]
        number = self.value.item() if hasattr(self.value, "item") else self.value  # type: ignore[union-attr]
        if isinstance(number, bool) or not isinstance(number, int | float):
            raise InputError(f"{name} needs a number, not {quote(number)}.")
        if self.kind == "prec":
            return check_top(number, name)
        if self.kind == "fbeta":
            if not 0 < number < 1e100:
                raise InputError(f"{name} needs a beta above 0, as in f1, f2 or f0.5. It got {number}.")
        elif not (0 < number <= 1 or (number == 0 and self.kind == "recall_fpr")):
            raise InputError(f"{name} needs a rate above 0 and up to 1, such as 0.05 or 5%. It got {number}.")
        return float(number)

    @property
    def key(self) -> str:
        """The spelling used in JSON."""
        if self.value is None:
            return self.kind
        return _PREFIXES[self.kind] + (spell_top if self.kind == "prec" else spell)(self.value)

    @property
    def needs_threshold(self) -> bool:
        """Whether it judges decisions, and not only the order of the rows."""
        return self.kind in ("fbeta", "accuracy")

    def as_share(self, rows: float) -> "Measure":
        """Turn `prec@500` of so many rows into a share, which any part of those rows can use."""
        if self.kind == "prec" and isinstance(self.value, int):
            return Measure("prec", share_of(self.value, rows, self.key))
        return self

    def __str__(self) -> str:
        return self.key


def parse_measure(text: "str | Measure") -> Measure:
    """Read a measure such as `auc` or `pAUC@5%`, in any letter case."""
    if isinstance(text, Measure):
        return text
    folded = re.sub(r"\s*([@=%])\s*", r"\1", str(text)[:200].strip().lower())
    if folded in _PLAIN:
        return Measure(folded)
    for kind, prefix in _PREFIXES.items():
        number = parse_number(folded[len(prefix) :]) if folded.startswith(prefix) else None
        if number is not None:
            if kind == "prec" and folded.endswith("%") and number > 1:
                raise InputError(f"{quote(text)} asks for more than all the rows. Give a share up to 100%.")
            return Measure(kind, number)
    raise InputError(f"{quote(text)} is not a measure. Write one like these: {_SPELLINGS}.")
