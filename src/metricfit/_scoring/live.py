"""`Model.live`: scoring events one by one, each with the history of those before it."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._execution.dataset import DataOptions, open_dataset
from metricfit._features import one_row
from metricfit._features.one_row import NeedsBatchPath
from metricfit._features.rows import of_text
from metricfit._files import PathLike
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._history.attach import Collected
from metricfit._history.events import BLANK, KEY_BITS, LABEL, TIME, EventFormat
from metricfit._history.recipe import Recipe
from metricfit._history.store import EventStore
from metricfit._history.times import TimeSpan
from metricfit._io import arrow, labels
from metricfit._scoring.predict import Prediction


class _OneEvent:
    """Reads a mapping as `EventReader` reads a table."""

    def __init__(self, format: EventFormat) -> None:
        self._format, schema, time = format, format.schema, format.scale.column
        self._time = (one_row.date_reader if format.scale.dated else one_row.number_reader)(schema, time)
        self._amounts = [(name, one_row.number_reader(schema, name)) for name in schema.numbers]
        self._entities = [(name, one_row.word_reader(schema, name)) for name in format.entity_names]
        self._rule = labels.LabelRule(schema, schema.plan.missing_words(schema.roles.target or ""))

    def __call__(self, event: Mapping[Any, Any]) -> tuple[int, list[float]]:
        """The hash of its ID; and its time, label, amount and keys."""
        format = self._format
        try:
            if math.isnan(time := self._time(event[format.scale.column])):
                raise NeedsBatchPath
            amounts = [read(event[name]) for name, read in self._amounts]
            keys = [
                of_text(key) & KEY_BITS if (key := read(event[name])) else BLANK
                for name, read in self._entities
            ]
            time = float(format.scale.ticks(np.array(time)))
            label = self.label(event.get(format.schema.roles.target))
            return self.id(event[format.id]) if format.id else BLANK, [
                time,
                label,
                *(amounts or [np.nan]),
                *keys,
            ]
        except (NeedsBatchPath, KeyError, TypeError, OverflowError):
            pass
        with open_dataset({name: [cell] for name, cell in event.items()}, DataOptions.of()) as dataset:
            (events,) = (batch.events for batch in format.reader().read(dataset))
        values = [*events.values[0].tolist(), np.nan][: LABEL + 2]
        values[LABEL] = float(values[LABEL] == 1)
        return events.ids.item(), values + events.keys[0].tolist()

    def id(self, cell: Any) -> int:
        if type(cell) not in (str, int):
            cell = arrow.as_text(arrow.from_objects([cell]))[0].as_py()
        return of_text(str(cell)) if cell is not None and str(cell).strip() else BLANK

    def label(self, cell: Any) -> float:
        """1 for a positive. A negative and a blank count alike."""
        if cell is None or self._format.schema.roles.target is None:
            return 0.0
        label = cell.item() if isinstance(cell, np.generic) else cell
        if (side := self._rule.side(labels.key(label))) is None:
            raise InputError(self._rule.refusal(label))
        return float(side == 1)


class Live:
    """A model with the recent events. Get one from `Model.live`. Many threads may share it."""

    __module__ = "metricfit"

    def __init__(
        self,
        recipe: Recipe | None,
        score: Callable[[Mapping[Any, Any]], Prediction],
        past: Any,
        state: PathLike | None,
        options: DataOptions,
    ) -> None:
        if recipe is None:
            raise InputError("This model has no history columns, so it needs no events. Use score_one.")
        if recipe.related:
            raise InputError(
                "live holds one table of events, and this model reads related tables. Use predict."
            )
        self._source, self._names, self._score = recipe.own, recipe.names, score
        self._read, self._store = _OneEvent(recipe.own.format), EventStore(recipe.own, state)
        try:
            self._unchecked: TimeSpan | None = self._load(past, options)
        except BaseException:
            self.close()
            raise

    def _load(self, past: Any, options: DataOptions) -> TimeSpan:
        """Add the past to the store, refuse it if it is short, and return the times that it then holds."""
        source, store = self._source, self._store
        with ExitStack() as files:
            events = Collected(source.format, options.memory, files)
            if past is not None:
                events.add(files.enter_context(open_dataset(past, options)), flag="past")
                events.check_cells(source)
                raise_warnings(reported(events.findings))
            with store.transaction():
                if len(events.span.marks):
                    if not len(store):
                        events.check_labels(source)
                    store.merge(events.stored.blocks, by_id=events.by_id)
                (span := TimeSpan(source.format.scale)).update(store.times())
                if not len(span.marks):
                    raise InputError(
                        f"The model looks back {source.reach}. Give live the events of that time."
                    )
                source.check_past(span, store.clock, flag="live(past)")
        with store.transaction():  # So that no event waits for the log to be read, or for a kernel.
            store.columns([span.last, 0.0, 0.0, *[1.0] * source.format.entities])
        return span

    def score(self, event: Mapping[Any, Any]) -> Prediction:
        """Score an `event` as `score_one` would, with its history; and then record it.

        An ID that is recorded already is scored again at its own time, and not counted twice.
        """
        if not isinstance(event, Mapping):
            raise InputError(f"score takes a mapping from columns to values, not a {type(event).__name__}.")
        (id, new), store = self._read(event), self._store
        with store.transaction():
            known = store.recorded(id)
            findings = self._check_time((known or new)[TIME])
            prediction = self._score({**event, **dict(zip(self._names, store.columns(known or new)))})
            if known is None:
                store.add(id, new)
            elif new[LABEL] > known[LABEL]:
                store.relabel("id", id, 1)
        if findings:
            raise_warnings(reported(findings))
        return prediction

    def _check_time(self, time: float) -> list[Finding]:
        """Refuse an event whose windows have expired. Say if the first event comes long after the past."""
        source, span, shown = self._source, self._unchecked, self._source.format.scale.shown
        if source.needed_from(time) < self._store.start:
            raise InputError(
                f"The event of {shown(time)} is too late: it looks back {source.reach}, and only the events "
                f"from {shown(self._store.start)} on are kept. Score it in a batch, with past=."
            )
        self._unchecked = None
        if span is None or time - span.last <= source.leeway:
            return []
        message = (
            f"There are no events from {shown(span.last)} to {shown(time)}. Give live any that it missed."
        )
        return [Finding.warning("short-past", message)]

    def label(self, id: Any, label: Any) -> bool:
        """Give the event of this `id` its `label`, which counts once the event is older than the delay.

        Return whether the event was found. One that the windows no longer reach has been forgotten.
        """
        format = self._source.format
        if format.id is None:
            raise InputError("A label finds its event by the ID, and the model has none. Fit it with --id.")
        side = self._read.label(label)
        with self._store.transaction():
            found = self._store.relabel("id", self._read.id(id), side)
        if not found:
            message = f"No recent event has the {quote(format.id)} that was given, so the label was not kept."
            raise_warnings(reported([Finding.warning("unknown-event", message)]))
        return found

    def __len__(self) -> int:
        """How many events it holds."""
        with self._store.transaction():
            return len(self._store)

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """Close the state. Nothing is lost without this, since every call is saved as it ends."""
        self._store.close()

    def __enter__(self) -> "Live":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
