"""`predict`: one row of output for each row of input, in order, or the highest few, with their reasons."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, listed, quote
from metricfit._execution.dataset import Dataset, absent_column_warning, check_options, scan_each
from metricfit._findings import Finding, reported
from metricfit._io import arrow
from metricfit._io.part import no_rows
from metricfit._io.schema import Roles, column_names
from metricfit._io.spill import Spool
from metricfit._io.words import free_name
from metricfit._model.classes import ClassPredictor
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor
from metricfit._results import PredictResult
from metricfit._scoring.class_health import check_class_drift, refuse_for_classes
from metricfit._scoring.health import watching
from metricfit._scoring.reasons import Reasons
from metricfit._scoring.scoring_pass import DriftCollector, ScoredBatch, ScoredChunk, ScoringPass
from metricfit._scoring.unlabelled import check_drift
from metricfit._scoring.wording import Wording, read_wording
from metricfit._types import Array
from metricfit.metrics._budget import PERIOD, Cases
from metricfit.metrics._curve import Outcomes
from metricfit.metrics._measure import check_top, parse_measure, parse_number
from metricfit.metrics._thresholds import parse_threshold
from metricfit.metrics._tie_groups import SLACK

_DRIFT_ROWS, _EVERY = 2_000, 2**62


class Prediction(NamedTuple):
    """With many classes, `score` and `probability` are dicts by class. With many labels, all three are."""

    score: Any
    probability: Any
    prediction: Any


@dataclass(frozen=True)
class Listing:
    """Which rows a list of predictions has, and which further columns."""

    top: int | float | None = None  # A count, or a share of the rows that have a score.
    explain: int = 0
    adverse: bool = False
    keep: tuple[str, ...] = ()
    wording: Wording | None = None
    queue: bool = False  # Whether the top is that of each period, and lists each unit once.

    @classmethod
    def of(
        cls, model: ModelFile, roles: Roles, *, top: Any, explain: int, adverse: bool, keep: Any, wording: Any
    ) -> "Listing":
        """Check the user's options."""
        if not isinstance(explain, int | np.integer) or explain < 0:
            raise InputError(
                f"The number of reasons must be a whole number of 0 or more, not {quote(explain)}."
            )
        if adverse and not explain:
            raise InputError("--adverse chooses among the reasons, so it needs --explain.")
        if wording is not None:
            if not explain:
                raise InputError("--wording puts the reasons into words, so it needs --explain.")
            wording = read_wording(wording, model.predictor.encoding)
        if top is not None:
            if (number := parse_number(str(top))) is None or (str(top).endswith("%") and number > 1):
                raise InputError(
                    f"--top must be a count such as 500, or a share such as 2%, not {quote(top)}."
                )
            top = check_top(number, "--top")
        elif roles.has_budget:
            top = cls.size_of_queue(model)
        schema, kept = model.predictor.schema_with(roles, timed=True), column_names(keep)
        if queue := top is not None and schema.roles.has_budget:
            kept = (*schema.slot_columns.values(), *kept)
        return cls(top, int(explain), adverse, tuple(dict.fromkeys(kept)), wording, queue)

    @staticmethod
    def size_of_queue(model: ModelFile) -> int | float:
        """The top that the model's threshold or measure names."""
        refuse_for_classes(per="classes" in model.result or None)
        rule = parse_threshold(model.result["threshold_rule"])
        if (top := rule.value if rule.kind == "top" else parse_measure(model.result["metric"]).top) is None:
            raise InputError("A queue needs a length, and the model's measure names none. Give --top.")
        return top


@dataclass
class _Block:
    """Rows of the list, with any further columns in Arrow form."""

    # Its `y` says which rows are flagged, and its `position` is each one's place in the input, from 0.
    # It has the encoded rows until they are explained.
    chunk: ScoredChunk
    read: int  # The rows of input that these were chosen from.
    ids: Any
    cells: dict[str, Any]  # The kept columns, and until the rows are explained, the features.
    reasons: dict[str, Any] = field(default_factory=dict)
    unworded: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, listing: Listing, scored: ScoredBatch) -> "_Block":
        """What the list needs of a batch. On a cluster the workers make it, so it is made small here."""
        assert scored.predictor is not None
        batch, rows = scored.batch, scored.rows if listing.explain else None
        chunk = ScoredChunk(
            scored.flagged, np.arange(batch.rows), scored.scores, scored.risk, rows=rows, slots=batch.slots
        )
        block = cls(chunk, batch.rows, batch.ids, batch.kept)
        if listing.top is None:
            return block.explained(scored.predictor, listing)
        return block.highest(listing.top) if isinstance(listing.top, int) else block

    def highest(self, count: float) -> "_Block":
        """The rows with the highest scores, best first. Ties keep their order.

        With slots, they are each unit's highest, period by period, and `count` may be a share of the units.
        """
        if (slots := self.chunk.slots) is not None:
            read = np.flatnonzero(~np.isnan(self.chunk.scores))
            read = read[self.chunk.position[read].argsort()]
            cases = Cases.of(Outcomes(self.chunk.y, self.chunk.scores, slots=slots)[read])
            return self._taken(read[cases.row[cases.listed(count)]] if len(read) else read)
        order = np.argsort(-self.chunk.scores, kind="stable")[: int(count)]
        return self._taken(order[~np.isnan(self.chunk.scores[order])])

    def by_first_rows(self) -> "_Block":
        """The same queues, in the order in which they start in the input."""
        assert self.chunk.slots is not None
        periods, member = np.unique(self.chunk.slots[:, PERIOD], return_inverse=True)
        np.minimum.at(first := np.full(len(periods), np.inf), member, self.chunk.position)
        return self._taken(first[member].argsort(kind="stable"))

    def _taken(self, order: Array) -> "_Block":
        ids = None if self.ids is None else arrow.take(self.ids, order)
        cells = {name: arrow.take(column, order) for name, column in self.cells.items()}
        return _Block(self.chunk[order], self.read, ids, cells)

    def joined(self, later: "_Block") -> "_Block":
        ids = None if self.ids is None else arrow.concat([self.ids, later.ids])
        cells = {
            name: arrow.concat([block.cells.get(name, pa.nulls(len(block.chunk))) for block in (self, later)])
            for name in self.cells | later.cells
        }
        return _Block(ScoredChunk.join([self.chunk, later.chunk]), self.read + later.read, ids, cells)

    def explained(self, predictor: Predictor, listing: Listing) -> "_Block":
        if (rows := self.chunk.rows) is None:
            return self
        if isinstance(predictor, ClassPredictor):
            return self._explained_by_class(predictor, listing)
        reasons = Reasons(predictor, rows, self.cells, listing.wording or {})
        columns = reasons.columns(listing.explain, np.isnan(self.chunk.scores), adverse=listing.adverse)
        cells = {name: self.cells[name] for name in listing.keep}
        return _Block(replace(self.chunk, rows=None), self.read, self.ids, cells, columns, reasons.unworded)

    def _explained_by_class(self, predictor: ClassPredictor, listing: Listing) -> "_Block":
        """Explain the score, against the rest, of each row's predicted class; or of every label."""
        risk, exclusive = self.chunk.risks, predictor.decision.exclusive
        parts, places, unworded = [], [], set()
        chosen = predictor.decision(predictor.calibration(risk)).argmax(axis=1)
        for at, member in enumerate(predictor.members):
            if len(rows := np.flatnonzero((chosen == at) | (not exclusive))):
                part, scores = self._taken(rows), risk[rows, at]
                part = replace(part, chunk=replace(part.chunk, scores=scores)).explained(member, listing)
                parts.append({"score": arrow.from_numpy(scores, np.isnan(scores)), **part.reasons})
                places.append(rows)
                unworded |= part.unworded
        if exclusive:
            order = np.concatenate(places).argsort()
            reasons = {
                key: arrow.take(arrow.concat([part[key] for part in parts]), order) for key in parts[0]
            }
        else:
            reasons = {
                f"{key}_of_{name}": part[key] for name, part in zip(predictor.labels, parts) for key in part
            }
        cells = {name: self.cells[name] for name in listing.keep}
        return _Block(replace(self.chunk, rows=None), self.read, self.ids, cells, reasons, unworded)


class Predictions:
    """One run of a model over a table, and what it noticed. Without a listing, it reads no IDs."""

    def __init__(self, model: ModelFile, dataset: Dataset, listing: Listing | None = None) -> None:
        self._model, self._dataset, self._listing = model, dataset, listing or Listing()
        roles = replace(dataset.options.roles, weight=None, group=None)  # Only the model's own are read.
        schema = model.predictor.schema_with(roles, ids=listing is not None, timed=self._listing.queue)
        schema = watching(model, schema.with_slots() if self._listing.queue else schema)
        if listing:
            schema = replace(schema, kept=listing.keep, quoted=listing.explain > 0)
        self._drift = DriftCollector(model.predictor, _DRIFT_ROWS, dataset.options.memory)
        output = partial(_Block.of, self._listing)
        self._pass = ScoringPass(schema, model.predictor, [self._drift], output, labelled=False)
        self._rows = 0
        self._id_type: Any = None
        self._unworded: set[str] = set()
        self._predicted = dict.fromkeys(model.result.get("classes", ()), 0)
        if self._predicted:
            refuse_for_classes(top=self._listing.top)

    def scores(self) -> tuple[Array, Array]:
        """Every row's score as the calibration takes it, and as it ranks."""
        risk, scores = zip(*((block.chunk.risk, block.chunk.scores) for block in self._blocks()))
        return np.concatenate(risk), np.concatenate(scores)

    def columns(self) -> Iterator[dict[str, Any]]:
        """The output's columns, for a block of rows at a time."""
        blocks, top = self._blocks(), self._listing.top
        return map(self._columns, blocks if top is None else [self._highest(blocks, top)])

    def result(self, of_output: Iterable[Finding] = ()) -> PredictResult:
        """The counts and the findings, with any of the output, once every row has been read."""
        model, drift, schema = self._model, self._drift, self._pass.schema
        counts: Any = {"classes": self._predicted} if self._predicted else {"flagged": drift.flagged}
        health = (
            check_class_drift(model, drift) if self._predicted else check_drift(model, drift, recall=True)
        )
        findings = health.warnings + drift.check_huge_amounts()
        findings += check_options(self._dataset, schema, "predict", model.predictor.encoding.schema)
        id_column = self._dataset.options.roles.id
        if id_column is not None and schema.roles.id and self._id_type is None:
            findings.append(absent_column_warning("id", id_column))
        findings += self._pass.tally.findings(schema) + drift.unseen.findings()
        if self._listing.wording is not None and (names := sorted(self._unworded)):
            message = (
                f"Some reasons have the default sentence, for lack of one in --wording: {listed(names)}."
            )
            findings.append(Finding.info("unworded", message, names))
        return {"rows": drift.rows, **counts, **reported([*findings, *of_output])}

    def _blocks(self) -> Iterator[_Block]:
        """Score the table. The first block decides whether all have IDs, as the output has one header."""
        block = None
        for number, block in enumerate(scan_each(self._dataset, self._pass, stage="Scoring")):
            if number == 0 and block.ids is not None:
                self._id_type = block.ids.type
            if self._id_type is None:
                block.ids = None
            elif block.ids is None:
                block.ids = pa.nulls(len(block.chunk), self._id_type)
            block.chunk.position += self._rows
            self._rows += block.read
            yield block
        if block is None:
            raise no_rows(self._dataset.table.parts)

    def _highest(self, blocks: Iterator[_Block], top: float) -> _Block:
        """The `top` rows. A share is known only at the end, so until then they wait, on disk if need be."""
        with ExitStack() as files:
            count = top
            if self._listing.queue and not isinstance(top, int):  # Every unit counts towards the share.
                count = _EVERY
            elif not isinstance(count, int):
                waiting = Spool[_Block](self._dataset.options.memory // 4, files)
                for block in blocks:
                    waiting.append(block)
                blocks, count = iter(waiting), math.ceil(top * self._drift.rows * (1 - SLACK))
            first = next(blocks).highest(count)
            best = reduce(lambda best, block: best.joined(block).highest(count), blocks, first)
        if self._listing.queue:
            best = best.highest(top)
            best = best if self._pass.schema.calendar else best.by_first_rows()
        return best.explained(self._model.predictor, self._listing)

    def _columns(self, block: _Block) -> dict[str, Any]:
        chunk, id_name = block.chunk, self._pass.schema.roles.id
        results = self._results(chunk) | block.reasons
        self._unworded |= block.unworded
        columns: dict[str, Any] = {"row": arrow.from_numpy(chunk.position + 1)}
        if block.ids is not None:
            columns[free_name(str(id_name), {*columns, *results}, "_id")] = block.ids
        if chunk.slots is not None and self._pass.schema.calendar:
            days = arrow.from_numpy(chunk.slots[:, PERIOD].astype(np.int32)).view(pa.date32())
            columns[free_name("period", columns, "_day")] = days
        for name in self._listing.keep:
            if name != id_name:
                columns[free_name(name, {*columns, *results}, "_kept")] = block.cells[name]
        return columns | results

    def _results(self, chunk: ScoredChunk) -> dict[str, Any]:
        predictor, unread = self._model.predictor, np.isnan(chunk.scores)
        probability = predictor.calibration(np.nan_to_num(chunk.risks))
        labels = arrow.from_objects(predictor.labels)
        if not isinstance(predictor, ClassPredictor):
            return {
                "score": arrow.from_numpy(chunk.scores, unread),
                "probability": arrow.from_numpy(probability, unread),
                "prediction": arrow.take(labels, np.where(unread, -1, chunk.y)),
            }
        decided = predictor.decision(probability)
        for name, count in zip(self._predicted, decided[~unread].sum(axis=0).tolist()):
            self._predicted[name] += count
        if predictor.decision.exclusive:
            columns = [arrow.take(labels, np.where(unread, -1, decided.argmax(axis=1)))]
        else:
            columns = [arrow.from_numpy(column.astype(np.int8), unread) for column in decided.T]
        columns += [arrow.from_numpy(column, unread) for column in probability.T]
        return dict(zip(chain(*predictor.outputs()), columns))
