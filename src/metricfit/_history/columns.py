"""The added columns: their names and their window functions."""

from functools import cached_property
from itertools import product
from typing import NamedTuple

from metricfit._errors import listed
from metricfit._findings import Finding
from metricfit._history.events import MICROSECONDS, SLACK, EventTable, Length, earliest
from metricfit._io.words import fold
from metricfit._options import Delay


def literal(number: float) -> str:
    """A number in SQL. Without an exponent, a fraction would be a decimal, which rounds differently."""
    return f"{number!r}e0" if number % 1 and "e" not in repr(number) else repr(number)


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


class AddedColumns:
    """The columns that a table gets, with the options on the scale of its times."""

    def __init__(self, table: EventTable, windows: list[Length], delay: Delay | None) -> None:
        self.table, self.schema, self.scale = table, table.schema, table.scale
        self._asked = sorted(set(map(self.scale.window, windows)))
        self.delay = None if delay is None else self.scale.delay(delay)  # None without labels.

    @cached_property
    def windows(self) -> list[float]:
        """Those that were asked for. Without any they follow the span, so read the events first."""
        return self._asked or self.table.span.windows()

    @cached_property
    def names(self) -> dict[str, str]:
        """The columns' names, entity by entity, each with its usual name.

        One that is in use, in any letter case, gets a number.
        """
        used, names = set(map(fold, self.table.copied)), {}
        for entity, ending in product(self.schema.categories, self.formulas(Inputs.named(0), "")):
            name = usual = f"{entity}_{ending}"
            number = 1
            while fold(name) in used:
                number += 1
                name = f"{usual}_{number}"
            used.add(fold(name))
            names[name] = usual
        return names

    def findings(self) -> list[Finding]:
        moved = {name: usual for name, usual in self.names.items() if name != usual}
        findings, span = self.table.findings(), self.table.span
        if self.delay is not None and 0 <= span.last - span.first <= self.delay:
            message = "--label-delay is as long as the table's time span, so no label could be used."
            findings.append(Finding.warning("long-delay", message))
        findings += self._check_past()
        message = f"The table already has {listed(moved.values(), 3)}, so history added {listed(moved, 3)}."
        return findings + ([Finding.warning("name-taken", message, moved)] if moved else [])

    def _check_past(self) -> list[Finding]:
        """Say when the table holds too little past for the longest frame."""
        first, written = self.table.span.first, self.table.written
        longest = self.windows[-1] + (self.delay or 0)
        need = f"The columns look back {self.scale.spelled(longest)}, which reaches before the first event"
        if self.table.since is not None and earliest(written.first, longest, -1) < first:
            message = f"{need} for some rows. Their cells are blank there. Give the earlier events too."
            return [Finding.warning("short-past", message)]
        if self.table.since is None and 0 < written.last - first < longest:
            message = f"{need} for every row. If there were earlier events, give them too, with --since."
            return [Finding.info("short-past", message)]
        return []

    def length(self, time: str, length: float, sign: str) -> str:
        """The SQL of a length back from a time, with the slack of `earliest` added or taken off."""
        if self.scale.dated:
            return literal(length)
        return f"({literal(length)} {sign} {SLACK} * (abs({time}) + {literal(2 * length)}))"

    @property
    def frames(self) -> dict[str, tuple[float | None, float]]:
        """The earlier events that the formulas are taken over, by name, as two ages: `oldest` and `newest`.

        A frame holds those that are older than `newest`, and at most as old as `oldest` if that is given.
        """
        frames: dict[str, tuple[float | None, float]] = {"past": (None, 0)}
        for at, length in enumerate(self.windows, 1):
            frames[f"window{at}"] = length, 0
            if self.delay is not None:
                frames[f"labels{at}"] = self.delay + length, self.delay
        return frames

    def formulas(self, inputs: Inputs, first: str, prefix: str = "") -> dict[str, str]:
        """The SQL of one entity's columns, by the endings of their names.

        `first` is the SQL of the table's first time, and `prefix` starts each frame's name.
        """
        time, amount, label, _ = inputs
        windows = list(enumerate(map(self.scale.spelled, self.windows), 1))

        def if_covered(formula: str, frame: str) -> str:
            """With --since there are earlier events, so a frame that reaches before the first lacks some."""
            if self.table.since is None:
                return formula
            needed = self.length(time, self.frames[frame][0] or 0, "-")
            return f"CASE WHEN {time} - {first} >= {needed} THEN {formula} END"

        formulas = {
            f"count_{window}": if_covered(f"count(*) OVER {prefix}window{at}", f"window{at}")
            for at, window in windows
        }
        gap = f"{time} - last_value({time}) OVER {prefix}past"
        if self.scale.dated:
            formulas["seconds_since_last"] = f"({gap}) / {MICROSECONDS}"
        else:
            formulas["time_since_last"] = gap
        for at, window in windows if self.schema.numbers else ():
            ratio = _ratio(amount, f"avg(abs({amount})) OVER {prefix}window{at}")
            formulas[f"amount_ratio_{window}"] = if_covered(ratio, f"window{at}")
        for at, window in windows if self.delay is not None else ():
            frame = f"labels{at}"
            positives = f"coalesce(sum({label}) OVER {prefix}{frame}, 0)"
            share = _ratio(positives, f"count({label}) OVER {prefix}{frame}")
            formulas[f"positives_{window}"] = if_covered(f"CAST({positives} AS BIGINT)", frame)
            formulas[f"positive_share_{window}"] = if_covered(share, frame)
        return formulas


def _ratio(above: str, below: str) -> str:
    """A quotient in single precision, which hides the order in which a sum was taken."""
    return f"CASE WHEN {below} > 0 THEN TRY_CAST({above} / {below} AS REAL) END"
