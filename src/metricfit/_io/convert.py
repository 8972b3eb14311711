"""From a chunk of raw columns to a batch of arrays, counting and refusing as it goes."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._findings import cited
from metricfit._io import arrow, classes, dates, labels, numbers, options, words
from metricfit._io.file_plan import ORDER_WORDS, FilePlan
from metricfit._io.numbers import Parsed
from metricfit._io.schema import Batch, Coded
from metricfit._io.source import Chunk, ReadStats
from metricfit._io.styles import weighed
from metricfit._types import Array
from metricfit.metrics._curve import WEIGHT_RANGE, screen_weights

_LEAST_CHANCE, _LARGEST_AMOUNT = 1e-12, 1e15
_NEEDED = {"weight": f"a usable weight ({WEIGHT_RANGE})", "time": "a date or a number"}


class Converter:
    """Turns chunks into batches. It holds only what a plan fixes, so one can serve several threads."""

    def __init__(self, plan: FilePlan) -> None:
        self.plan, self.schema, self.names = plan, plan.schema, plan.names
        self.rule = labels.LabelRule(plan.schema, plan.declared.get(plan.roles.get("target", -1), ()))
        self.undecided = {plan.features[name] for name in plan.schema.undecided}

    def batch(self, chunk: Chunk) -> Batch:
        """Convert a chunk, adding to its tally."""
        schema = self.schema
        batch = Batch(chunk.rows, self._numbers(chunk), self._dates(chunk), bad=chunk.bad)
        for name in schema.categories:
            coded, spellings = self._category(chunk, name)
            batch.categories.append(coded)
            batch.spellings.append(spellings)
        texts = {name: self._category(chunk, name)[0] for name in schema.texts}
        batch.hashed = words.hashed(texts, whole=schema.wide) if texts else None
        batch.wide = [texts[name] for name in schema.wide]
        batch.sparse = chunk.sparse if schema.sparse else None
        if chunk.bad is not None:
            chunk.tally.count("bad rows", int(chunk.bad.sum()), example=chunk.place(int(chunk.bad.argmax())))
        self._add_roles(batch, chunk)
        return batch

    def _refuse(self, chunk: Chunk, at: int, rows: Array, problem: str) -> InputError:
        place, cell = chunk.first_cell(at, rows)
        return InputError(f"{place}, column {quote(self.names[at])}: {quote(cell)} {problem}")

    def _count_odd(self, chunk: Chunk, at: int, parsed: Parsed) -> None:
        for kind, rows in parsed.odd.items():
            if kind == "words" and at in self.undecided:
                continue
            place, cell = chunk.first_cell(at, rows)
            example = quote(cell)
            if kind == "two orders":
                example += f", read {ORDER_WORDS[self.plan.dates[at].rule.order or '']}"
            elif kind in ("two ways", "other sign", "percent sign", "no percent sign", "other unit"):
                example += f", read as {parsed.values[rows.argmax()]:.12g}"
            chunk.tally.count(kind, int(rows.sum()), self.names[at], place + cited(example))

    def _count_missing(self, chunk: Chunk, missing: Array, names: Sequence[str]) -> None:
        counts = np.count_nonzero(missing if chunk.bad is None else missing[~chunk.bad], axis=0)
        for j in np.flatnonzero(counts).tolist():
            at = self.plan.features[names[j]]
            strays = sum(chunk.tally.counts[kind, self.names[at]] for kind in ("words", "not dates"))
            if at not in self.undecided and names[j] not in self.schema.added:
                chunk.tally.count("missing", counts[j] - strays, names[j])

    def _number(self, chunk: Chunk, at: int) -> Array:
        column, style, declared = chunk.columns[at], self.plan.numbers[at], self.plan.declared[at]
        if arrow.is_number(column) and not style.rule.has_percent:
            return arrow.floats(column) if column.null_count else arrow.to_numpy(column)
        parsed = numbers.parse(column, style.rule, declared, style.watched)
        if "two ways" in parsed.odd and not style.settled:
            style = weighed(style, numbers.survey(column, declared), scoring=not self.plan.training)
            if not style.settled:
                problem = "could have decimals or thousands, and no other cell settles it."
                advice = 'Add --decimal "." or --decimal "," to say which is the decimal sign.'
                raise self._refuse(chunk, at, parsed.odd["two ways"], f"{problem} {advice}")
            parsed = numbers.parse(column, style.rule, declared, style.watched)
        self._count_odd(chunk, at, parsed)
        return parsed.values

    def _numbers(self, chunk: Chunk) -> Array:
        positions = [self.plan.features[name] for name in self.schema.numbers]
        values = chunk.matrix
        if values is None:
            narrow = [chunk.columns[at].type == pa.float32() for at in positions]
            dtype = np.float32 if narrow and all(narrow) else np.float64
            values = np.empty((chunk.rows, len(positions)), dtype, order="F")
            for j, at in enumerate(positions):
                values[:, j] = self._number(chunk, at)
        else:
            narrow = [values.dtype == np.float32] * len(positions)
            values = values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
        usable = np.isfinite(values)
        for j, at in enumerate(positions):
            if declared := self.plan.declared[at]:
                usable[:, j] &= ~numbers.is_declared(values[:, j], declared, narrow=narrow[j])
        if usable.all():
            return values
        self._count_missing(chunk, ~usable, self.schema.numbers)
        return np.where(usable, values, values.dtype.type(np.nan))

    def _dates(self, chunk: Chunk) -> Array:
        names, at = self.schema.dates, self.plan.features
        values = np.empty((chunk.rows, len(names)))
        for j, name in enumerate(names):
            values[:, j] = self._date(chunk, at[name]) if name in at else np.nan
        self._count_missing(chunk, np.isnan(values) & np.array([name in at for name in names], bool), names)
        return values

    def _date(self, chunk: Chunk, at: int) -> Array:
        rule, rival = self.plan.dates[at]
        parsed = dates.parse(chunk.columns[at], rule, self.plan.declared[at], rival)
        if "contrary" in parsed.odd:
            problem = "could be day or month first"
            if rule.order:
                problem = f"is not in the order ({rule.order}) of the other dates"
            advice = "Give the order with --date-order dmy or --date-order mdy, or fix the cell."
            raise self._refuse(chunk, at, parsed.odd["contrary"], f"{problem}. {advice}")
        self._count_odd(chunk, at, parsed)
        return parsed.values

    def _category(self, chunk: Chunk, name: str) -> tuple[Coded, list[str]]:
        at = self.plan.features[name]
        column, declared = chunk.columns[at], self.plan.declared[at]
        if at in self.undecided:  # Its numbers are among the batch's numbers.
            rows = numbers.parse(column, self.plan.numbers[at].rule, declared).odd.get("words")
            if rows is None:
                return Coded(np.full(chunk.rows, -1, np.int32), []), []
            column = arrow.take(column, np.where(rows, np.arange(chunk.rows), -1))
        plan = self.schema.plan
        return words.coded_and_spelled(column, declared, plan.loose.get(name), name in plan.ids)

    def _add_roles(self, batch: Batch, chunk: Chunk) -> None:
        roles = self.plan.roles
        if "id" in roles:
            batch.ids = arrow.verbatim(chunk.columns[roles["id"]])
        batch.kept = {name: arrow.verbatim(chunk.columns[at]) for name, at in self.plan.kept.items()}
        blank = pa.nulls(chunk.rows)  # For a file that lacks the column.
        keys = [blank if at is None else chunk.columns[at] for at in self.plan.keys]
        batch.keys = list(map(arrow.as_text, keys)) if self.plan.training else keys
        used = np.ones(chunk.rows, bool) if chunk.bad is None else ~chunk.bad
        if "target" in roles:
            batch.labels = arrow.verbatim(chunk.columns[roles["target"]])
            batch.y, batch.classes = (
                self._label_sets(chunk) if self.plan.targets else self._labels(chunk, "target")
            )
            known = batch.y >= 0
            if "checked" in roles:
                self._add_verdicts(batch, chunk)
                known = batch.taught if self.plan.training else known
            if not self.schema.copied:
                chunk.tally.count("blank labels", np.count_nonzero(used & ~known))
                used = known
        if "group" in roles:
            batch.group = self._groups(chunk, roles["group"])
        for role in ("weight", "time", "scores", "against"):
            if role in roles:
                setattr(batch, role, self._required(chunk, batch, role, used))
        batch.dated = roles.get("time") in self.plan.dates
        if "amount" in roles:
            batch.amount = self._amounts(chunk, batch, used)
        if self.plan.has_slots:
            batch.slots = self._slots(chunk, batch, used)

    def _slots(self, chunk: Chunk, batch: Batch, used: Array) -> Array:
        slots = np.tile([0.0, np.nan], (chunk.rows, 1))
        for flag, at in self.plan.slots.items():
            coded, side = (
                words.coded(chunk.columns[at], self.plan.declared.get(at, ()), is_id=True),
                flag == "--unit",
            )
            hashes = words.group_hashes(coded) >> np.uint64(12)  # A float holds the rest exactly.
            slots[:, int(side)] = np.where(side & (coded.codes < 0), np.nan, hashes)
        if (calendar := self.schema.calendar) and batch.time is not None:
            if (lacking := used & (np.isnan(batch.time) | (not batch.dated))).any():
                problem = f"is not a date, which --per {self.schema.roles.per} needs in every row."
                raise self._refuse(chunk, self.plan.roles["time"], lacking, problem)
            days = np.nan_to_num(batch.time) // 86_400
            slots[:, 0] = days - (days + calendar[1]) % calendar[0]
        return slots

    def _role_numbers(self, chunk: Chunk, batch: Batch, role: str) -> Array:
        """The numbers of a role's column, which have been read already if it is a feature too."""
        if (name := self.schema.roles.columns[role]) in self.schema.numbers:
            return batch.numbers[:, self.schema.numbers.index(name)].astype(float)
        return self._number(chunk, self.plan.roles[role]).astype(float)

    def _amounts(self, chunk: Chunk, batch: Batch, used: Array) -> Array:
        at, values = self.plan.roles["amount"], self._role_numbers(chunk, batch, "amount")
        values[np.isinf(values)] = np.nan
        if (huge := used & (np.abs(values) > _LARGEST_AMOUNT)).any():
            problem = f"is too large for --amount, which takes up to {_LARGEST_AMOUNT:g}. Fix the cell."
            raise self._refuse(chunk, at, huge, problem)
        for kind, rows in (("no amount", used & np.isnan(values)), ("negative amount", used & (values < 0))):
            if rows.any():
                chunk.tally.count(kind, rows.sum(), self.names[at], chunk.place(int(rows.argmax())))
        return np.where(used, values, 0.0)

    def _add_verdicts(self, batch: Batch, chunk: Chunk) -> None:
        assert batch.y is not None
        batch.checked = self._labels(chunk, "checked")[0]
        if (at := self.plan.roles.get("checked_chance")) is None:
            return
        verified = (batch.checked >= 0) & (batch.y >= 0)
        batch.chance = np.where(verified, self._number(chunk, at).astype(float), 1.0)
        if (wrong := ~((batch.chance >= _LEAST_CHANCE) & (batch.chance <= 1))).any():
            problem = (
                "is not a chance above 0 and up to 1, which --checked-chance needs beside every verdict. "
                "Copy it from the review queue, or give 1 for a row that was not drawn by lot."
            )
            raise self._refuse(chunk, at, wrong, problem)

    def _groups(self, chunk: Chunk, at: int) -> Array:
        apart = self.schema.plan.loose.get(self.schema.roles.group or "")  # Only an older state folder's is.
        groups = words.coded(chunk.columns[at], self.plan.declared[at], apart, is_id=apart is None)
        chunk.tally.count("blank groups", np.count_nonzero(groups.codes < 0), self.names[at])
        return words.group_hashes(groups)

    def _labels(self, chunk: Chunk, role: str) -> tuple[Array, Array | None]:
        """Each row's side, and with many classes its class."""
        at = self.plan.roles[role]
        codes, values, counts = labels.distinct(chunk.columns[at], typed=self.plan.typed)
        sides = np.empty(len(values), np.int8)
        for code, label in enumerate(values):
            key = labels.key(label)
            if (side := self.rule.side(key)) is None:
                place = chunk.place(int((codes == code).argmax()))
                raise labels.UnclearLabels(
                    f"{place}, column {quote(self.names[at])}: {self.rule.refusal(label)}"
                )
            if role == "checked" and side == 0 and self.rule.is_foreign(key):
                problem = "is not one of the labels. Spell it as the target does."
                raise self._refuse(chunk, at, codes == code, problem)
            sides[code] = side
            if role == "target" and side >= 0:
                chunk.tally.labels[json.dumps(label)] += int(counts[code])
        ids = arrow.spread(classes.class_ids(values), codes, 0) if self.schema.roles.classes else None
        return arrow.spread(sides, codes, -1), ids

    def _label_sets(self, chunk: Chunk) -> tuple[Array, Array]:
        """`Batch.y` and `Batch.classes` for --targets. A row with any blank among them has no labels."""
        table = np.empty((chunk.rows, len(self.plan.targets)), np.int8)
        for j, at in enumerate(self.plan.targets):
            codes, values, _ = labels.distinct(chunk.columns[at], typed=self.plan.typed)
            rule = labels.LabelRule(self.schema, self.plan.declared[at])
            sides = [rule.side(labels.key(label)) for label in values]
            if None in sides:
                problem = (
                    "is neither 0 nor 1, nor a yes or a no, which --targets needs in each of its columns."
                )
                raise self._refuse(chunk, at, codes == sides.index(None), problem)
            table[:, j] = arrow.spread(np.array(sides, np.int8), codes, -1)
        y = table.min(axis=1).clip(max=0)
        for name, count in zip(self.schema.roles.targets, table[y == 0].sum(axis=0).tolist()):
            chunk.tally.labels[json.dumps(name)] += count
        return y, table == 1

    def _required(self, chunk: Chunk, batch: Batch, role: str, used: Array) -> Array:
        """A number that every used row must have."""
        at = self.plan.roles[role]
        if role == "time" and (name := self.schema.time_feature):
            values = batch.dates[:, self.schema.dates.index(name)]
        elif at in self.plan.dates:
            values = self._date(chunk, at)
        else:
            values = self._role_numbers(chunk, batch, role)
        values, wrong = screen_weights(values) if role == "weight" else (values, ~np.isfinite(values))
        if role == "time" and role in self.schema.asked:
            # Only the periods need it, and do without such a row.
            chunk.tally.count("no time", np.count_nonzero(wrong & used), self.names[at])
            return np.where(wrong, np.nan, values)
        if role == "weight" and self.plan.may_lack_weights:
            return np.where(wrong, np.nan, values)
        if (wrong & used).any():
            need = _NEEDED.get(role, "a finite score")
            problem = f"is not {need}, which --{role} needs in every row. Fix the cell, or remove the row."
            raise self._refuse(chunk, at, wrong & used, problem)
        return np.where(wrong, 0.0, values)

    def check_labels(self, before: ReadStats, chunk: Chunk) -> None:
        """Refuse what shows only beside the earlier rows: a second negative label, or a flood of labels."""
        fresh = [text for text in chunk.tally.labels if text not in before.labels]
        if not fresh or self.plan.targets:
            return
        at = self.plan.roles["target"]
        column = f"column {quote(self.names[at])}"
        if len(before.labels) + len(fresh) > options.LABELS:
            raise InputError(
                f"{chunk.place(chunk.rows - 1)}: by here, {column} has more distinct labels than the limit "
                f"of {options.LABELS:,}. Check that --target names a column of classes."
            )
        negatives = labels.rival_negatives(map(json.loads, (*before.labels, *fresh)))
        if self.rule.closed and negatives:
            first, second = negatives
            codes, values, _ = labels.distinct(chunk.columns[at], typed=self.plan.typed)
            rows = arrow.spread(np.array([labels.key(label) == second for label in values]), codes, False)
            place = chunk.place(int(rows.argmax()))
            raise labels.UnclearLabels(f"{place}, {column}: {self.rule.refusal(second, first)}")
