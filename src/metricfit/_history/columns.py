"""Which columns a table of events gives, and their names."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from metricfit._history.events import AMOUNT, LABEL, EventFormat
from metricfit._history.times import Window
from metricfit._history.windows import AddedColumn, Aggregate
from metricfit._io.words import fold


def own_columns(
    format: EventFormat, windows: Sequence[Window], delay: float | None, *, bounded: bool
) -> Iterator[AddedColumn]:
    """The columns that events get from their own table. With `bounded`, none looks past the windows."""
    spelled = {format.scale.spelled(window): window for window in windows}
    for at, entity in enumerate(format.entity_names):
        for length, window in spelled.items():
            yield AddedColumn(f"{entity}_count_{length}", at, Aggregate.COUNT, window)
        name = f"{entity}_{_unit(format)}_since_last"
        yield AddedColumn(name, at, Aggregate.SINCE_LAST, windows[-1] if bounded else None)
        for length, window in spelled.items() if format.schema.numbers else ():
            yield AddedColumn(f"{entity}_amount_ratio_{length}", at, Aggregate.RATIO, window, AMOUNT)
        for length, window in spelled.items() if delay is not None else ():
            of_labels = AddedColumn(
                f"{entity}_positives_{length}", at, Aggregate.SUM, window, LABEL, delay or 0
            )
            yield of_labels
            yield replace(of_labels, name=f"{entity}_positive_share_{length}", aggregate=Aggregate.MEAN)


def related_columns(table: str, format: EventFormat, windows: Sequence[Window]) -> Iterator[AddedColumn]:
    """The columns that rows get from a related table."""
    numbers = format.schema.numbers
    for at, entity in enumerate(format.entity_names):
        start = table if format.entities == 1 else f"{entity}_{table}"
        for end, aggregate in (("last", Aggregate.SINCE_LAST), ("first", Aggregate.SINCE_FIRST)):
            yield AddedColumn(f"{start}_{_unit(format)}_since_{end}", at, aggregate, windows[-1])
        for window in windows:
            yield AddedColumn(f"{start}_count_{format.scale.spelled(window)}", at, Aggregate.COUNT, window)
        for (value, name), window in product(enumerate(format.value_names, AMOUNT), windows):
            for aggregate in (Aggregate.SUM, Aggregate.MEAN) if name in numbers else (Aggregate.DISTINCT,):
                whole = f"{start}_{name}_{aggregate.value}_{format.scale.spelled(window)}"
                yield AddedColumn(whole, at, aggregate, window, value)


def _unit(format: EventFormat) -> str:
    return "seconds" if format.scale.dated else "time"


def freely_named(columns: Iterable[AddedColumn], taken: Iterable[str]) -> list[AddedColumn]:
    """The columns, with a number after each name that is in use in any letter case."""
    used, named = set(map(fold, taken)), []
    for column in columns:
        name, number = column.name, 1
        while fold(name) in used:
            number += 1
            name = f"{column.name}_{number}"
        used.add(fold(name))
        named.append(replace(column, name=name))
    return named
