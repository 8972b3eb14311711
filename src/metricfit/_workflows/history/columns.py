"""The added columns: their names, and the window functions that compute them."""

from collections.abc import Iterator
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
        endings = [ending for ending, _ in self._formulas(Inputs.named(1), 0)]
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

    def formulas(self, inputs: Inputs, entity: int) -> list[str]:
        """The SQL of one entity's columns, over its `frames`."""
        return [formula for _, formula in self._formulas(inputs, entity)]

    def _formulas(self, inputs: Inputs, entity: int) -> Iterator[tuple[str, str]]:
        # Ratios are rounded to single precision, which hides the order in which their sums were taken.
        name, (time, amount, label, _) = f"e{entity + 1}", inputs
        windows = list(enumerate(map(self.scale.spelled, self.windows), 1))
        for at, window in windows:
            yield f"count_{window}", f"count(*) OVER {name}_window{at}"
        gap = f"{time} - last_value({time}) OVER {name}_past"
        yield (
            ("seconds_since_last", f"({gap}) / {MICROSECONDS}")
            if self.scale.dated
            else ("time_since_last", gap)
        )
        for at, window in windows if self.amount else ():
            usual = f"avg(abs({amount})) OVER {name}_window{at}"
            yield f"amount_ratio_{window}", f"TRY_CAST({amount} / nullif({usual}, 0) AS REAL)"
        for at, window in windows if self.delay is not None else ():
            share = f"avg({label}) OVER {name}_labels{at}"
            if not self.scale.dated:  # No number comes just before another, so the edge is subtracted.
                positives, known = (
                    f"{total} OVER {name}_labels{at} - coalesce({total} OVER {name}_edge, 0)"
                    for total in (f"sum({label})", f"count({label})")
                )
                share = f"({positives}) / nullif({known}, 0)"
            yield f"positive_share_{window}", f"CAST({share} AS REAL)"

    def frames(self, inputs: Inputs, entity: int) -> list[str]:
        """The entries of a WINDOW clause. Each window holds its earlier edge, and not its later one."""
        earlier = "PRECEDING AND CURRENT ROW EXCLUDE GROUP"
        ranges = {"past": f"UNBOUNDED {earlier}"}
        ranges |= {f"window{at}": f"{literal(length)} {earlier}" for at, length in enumerate(self.windows, 1)}
        if (delay := self.delay) is not None:
            newest = f"PRECEDING AND {literal(delay + self.scale.dated)} PRECEDING"
            for at, length in enumerate(self.windows, 1):
                ranges[f"labels{at}"] = f"{literal(delay + length)} {newest}"
            if not self.scale.dated:
                ranges["edge"] = f"{literal(delay)} {newest}"
        order = f"PARTITION BY {inputs.entities[entity]} ORDER BY {inputs.time}"
        return [f"e{entity + 1}_{name} AS ({order} RANGE BETWEEN {edges})" for name, edges in ranges.items()]
