"""The table that `history` copies: how to read it, how to write it, and what to say of it."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa

from metricfit._errors import listed
from metricfit._execution.dataset import Dataset
from metricfit._findings import Finding
from metricfit._history.columns import freely_named, own_columns
from metricfit._history.events import EventFormat, ReadEvents, find_columns
from metricfit._history.times import Length, TimeSpan, Window
from metricfit._history.windows import AddedColumn
from metricfit._io import numbers, styles
from metricfit._io.part import Prefix
from metricfit._io.schema import Roles
from metricfit._io.words import Finder
from metricfit._options import Delay


class EventTable:
    """A table of events, with the options on the scale of its times."""

    def __init__(
        self,
        dataset: Dataset,
        entities: Sequence[str],
        amounts: Sequence[str],
        windows: Sequence[Length],
        delay: Delay | None,
        since: object,
    ) -> None:
        roles, options = dataset.options.roles, dataset.options.read
        targets = [] if roles.target is None else [roles.target]
        asked = {"--time": [str(roles.time)], "--target": targets, "--entity": entities, "--amount": amounts}
        prefix, ((time,), targets, entities, amounts) = find_columns(dataset, asked)
        spelled = Roles(next(iter(targets), None), roles.positive, time=time)
        self.format, self._assumed = EventFormat.of(prefix, dataset, spelled, entities, amounts, ())
        self.dataset, self.scale, self.first_times = dataset, self.format.scale, prefix.columns[time]
        finder = Finder(list(prefix.columns), prefix.first.name)
        ignored = finder.find_listed(roles.ignore, "--ignore")
        self.copied = [name for name in finder.names if name not in ignored]
        self._reader = self.format.reader([*self.copied, time, *targets, *entities, *amounts])
        self.schema, self.tally = self._reader.schema, self._reader.tally
        self.since = None if since is None else self.scale.instant(since, options.date_order)
        self._asked = sorted(set(map(self.scale.window, windows)))
        self.delay = None if delay is None else self.scale.delay(delay)  # None without labels.
        # Of the events that have been read, and of those from `since` on.
        self.span = TimeSpan(self.scale)
        self.written = self.span if since is None else TimeSpan(self.scale)
        self.decimal = options.decimal or _decimal_sign(prefix)
        told = {finder.find(name, "--type"): kind for name, kind in options.types.items()}
        as_text = {*entities, *(finder.names[at] for at, kind in told.items() if kind != "number")}
        is_typed = all(part.source.typed for part, _ in prefix.heads)
        self.untyped = [] if is_typed else [name for name in self.copied if name not in as_text]

    def read(self) -> Iterator[ReadEvents]:
        """Every batch, with a blank column for any that its file lacks."""
        for batch in self._reader.read(self.dataset):
            times = batch.events.times
            self.span.update(times)
            if self.since is not None:
                self.written.update(times[times >= self.since])
            batch.cells = {name: batch.cells.get(name, pa.nulls(len(times))) for name in self.schema.kept}
            yield batch

    @cached_property
    def windows(self) -> list[Window]:
        """Those that were asked for. Without any they follow the span, so read the events first."""
        return self._asked or self.span.windows()

    @cached_property
    def _usual(self) -> list[AddedColumn]:
        return list(own_columns(self.format, self.windows, self.delay, bounded=False))

    @cached_property
    def added(self) -> list[AddedColumn]:
        return freely_named(self._usual, self.copied)

    def findings(self) -> list[Finding]:
        if self.dataset.options.roles.positive is not None:
            self.tally.label_pair(self.schema)  # Refuses a --positive that no row has.
        findings = self._assumed + self.tally.findings(self.schema)
        if self.delay is not None and 0 <= self.span.last - self.span.first <= self.delay:
            message = "--label-delay is as long as the table's time span, so no label could be used."
            findings.append(Finding.warning("long-delay", message))
        findings += self._check_past()
        moved = {added.name: usual.name for added, usual in zip(self.added, self._usual) if added != usual}
        message = f"The table already has {listed(moved.values(), 3)}, so history added {listed(moved, 3)}."
        return findings + ([Finding.warning("name-taken", message, moved)] if moved else [])

    def _check_past(self) -> list[Finding]:
        """Say when the table holds too little past for the longest window."""
        scale, window, delay = self.scale, self.windows[-1], self.delay or 0
        time = self.written.last if self.since is None else self.written.first
        if not len(self.written.marks) or scale.earliest(time, window, delay, -1) >= self.span.first:
            return []
        need = f"The columns look back {scale.reach(window, delay)}, which reaches before the first event"
        if self.since is not None:
            message = f"{need} for some rows. Their cells are blank there. Give the earlier events too."
            return [Finding.warning("short-past", message)]
        message = f"{need} for every row. If there were earlier events, give them too, with --since."
        return [Finding.info("short-past", message)] if time > self.span.first else []


def _decimal_sign(prefix: Prefix) -> str | None:
    """The table's decimal sign, if it shows one. The added columns share it, since it settles a 1.234."""
    texts = (column for column in prefix.columns.values() if pa.types.is_string(column.type))
    surveys = [survey for column in texts if (survey := numbers.survey(column, ())).is_numeric]
    signs = [survey.decimal for survey in surveys]
    if not any(signs) and ";" in prefix.separators:
        signs = [survey.likely_decimal for survey in surveys]
    return styles.shared(signs)
