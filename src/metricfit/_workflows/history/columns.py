"""The added columns: their names, and the window functions that compute them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from metricfit._errors import listed
from metricfit._findings import Finding
from metricfit._io.cells.words import fold
from metricfit._workflows.history.times import MICROSECONDS, TimeScale


def literal(number: float) -> str:
    """A number in SQL. Without an exponent, a fraction would be a decimal, which rounds differently."""
    return repr(number) + "e0" * (number % 1 != 0 and "e" not in repr(number))


class Inputs(NamedTuple):
    """What a query calls the values that it reads. Times are on a `TimeScale`, and labels are 1 or 0."""

    time: str
    amount: str
    label: str
    entities: tuple[str, ...]

    @classmethod
    def named(cls, entities: int, prefix: str = "_") -> "Inputs":
        keys = tuple(f"{prefix}entity_{number + 1}" for number in range(entities))
        return cls(f"{prefix}time", f"{prefix}amount", f"{prefix}label", keys)


class Frame(NamedTuple):
    """An entity's events that are older than `newest`, and at most as old as `oldest` if that is given."""

    oldest: float | None
    newest: float


@dataclass(frozen=True)
class AddedColumns:
    scale: TimeScale
    entities: tuple[str, ...]
    windows: list[float]
    amount: bool
    delay: float | None  # None without labels.
    taken: tuple[str, ...]  # The table's own columns.

    @cached_property
    def _plain_names(self) -> list[str]:
        endings = self.formulas(Inputs.named(0))
        return [f"{entity}_{ending}" for entity in self.entities for ending in endings]

    @cached_property
    def names(self) -> list[str]:
        """Entity by entity. A name that is in use, in any letter case, gets a number."""
        used, names = set(map(fold, self.taken)), []
        for plain in self._plain_names:
            name, number = plain, 1
            while fold(name) in used:
                number += 1
                name = f"{plain}_{number}"
            used.add(fold(name))
            names.append(name)
        return names

    def findings(self) -> list[Finding]:
        moved = {name: plain for name, plain in zip(self.names, self._plain_names) if name != plain}
        message = f"The table already has {listed(moved.values(), 3)}, so history added {listed(moved, 3)}."
        return [Finding.warning("name-taken", message, moved)] if moved else []

    @property
    def frames(self) -> dict[str, Frame]:
        """The earlier events that the formulas are taken over, by name."""
        frames = {"past": Frame(None, 0)}
        for at, length in enumerate(self.windows, 1):
            frames[f"window{at}"] = Frame(length, 0)
            if self.delay is not None:
                frames[f"labels{at}"] = Frame(self.delay + length, self.delay)
        return frames

    def formulas(self, inputs: Inputs, prefix: str = "", excess: str | None = None) -> dict[str, str]:
        """The SQL of one entity's columns, by the endings of their names. `prefix` starts each frame's name.

        `excess` is a frame of events that the frames of labels hold, and should not.
        """
        time, amount, label, _ = inputs
        windows = list(enumerate(map(self.scale.spelled, self.windows), 1))
        formulas = {f"count_{window}": f"count(*) OVER {prefix}window{at}" for at, window in windows}
        gap = f"{time} - last_value({time}) OVER {prefix}past"
        if self.scale.dated:
            formulas["seconds_since_last"] = f"({gap}) / {MICROSECONDS}"
        else:
            formulas["time_since_last"] = gap
        for at, window in windows if self.amount else ():
            formulas[f"amount_ratio_{window}"] = _ratio(amount, f"avg(abs({amount})) OVER {prefix}window{at}")
        for at, window in windows if self.delay is not None else ():
            positives, known = (
                _total(f"{of}({label})", f"{prefix}labels{at}", excess) for of in ("sum", "count")
            )
            formulas[f"positives_{window}"] = f"CAST({positives} AS BIGINT)"
            formulas[f"positive_share_{window}"] = _ratio(positives, known)
        return formulas


def _total(function: str, frame: str, excess: str | None) -> str:
    total = f"coalesce({function} OVER {frame}, 0)"
    return f"({total} - {_total(function, excess, None)})" if excess else total


def _ratio(above: str, below: str) -> str:
    """In single precision, which hides the order in which a sum was taken."""
    return f"CASE WHEN {below} > 0 THEN TRY_CAST({above} / {below} AS REAL) END"
