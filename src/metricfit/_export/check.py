"""Comparing an export with its model: always on rows made up from the model, and on the user's if given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._execution.dataset import DataOptions, check_options, open_dataset, scan_each
from metricfit._execution.scan import Relay
from metricfit._export.engines import Engine, as_dates
from metricfit._features.categories import WHOLE, WordColumns
from metricfit._features.date_columns import DAY
from metricfit._features.rows import NO_NUMBER
from metricfit._features.target_encoding import known_values
from metricfit._findings import Finding
from metricfit._io import arrow, dates, numbers, words
from metricfit._io.part import no_rows
from metricfit._io.schema import Batch, Roles, Schema
from metricfit._model.classes import ClassPredictor
from metricfit._model.predictor import Predictor, is_flagged
from metricfit._report.spelling import counted
from metricfit._types import Array

_TOLERANCE = 1e-5  # Of a probability, and of the scores' standard deviation.
_MOST_SHOWN = 10
_DRAWN = 200  # Values of each number and date.
_YEARS_1_TO_9999 = -62_135_596_800, 253_402_300_799  # In seconds.
_NEW_NUMBER, _NEW_WORD = 987_654_321, "never seen"


class _Unlabelled(Relay):
    labelled = False


class _Comparison:
    """Counts the rows that an export scores otherwise than the model."""

    def __init__(self, predictor: Predictor, engine: Engine, *, made_up: bool) -> None:
        self._predictor, self._engine, self._made_up = predictor, engine, made_up
        self._end = self.rows = self.differing = 0
        self.largest = (
            0.0  # Difference of scores, in standard deviations; or with many classes, of probabilities.
        )
        self.shown: list[str] = []

    def update(self, batch: Batch) -> None:
        predictor, first, self._end = self._predictor, self._end + 1, self._end + batch.rows
        _, risk, ours = predictor.score(batch)
        if not (read := ~np.isnan(ours)).any():
            return
        compare = self._of_classes if isinstance(predictor, ClassPredictor) else self._of_scores
        ours, theirs, apart, close, same_decision = compare(self._engine(batch), risk, ours)
        wrong = np.flatnonzero(read & ~(close & same_decision))
        self.rows += int(read.sum())
        self.differing += len(wrong)
        self.largest = max(self.largest, float(apart[read].max()))
        for at in wrong[: _MOST_SHOWN - len(self.shown)].tolist():
            other = "" if same_decision[at] else ", and another decision"
            row = _cells(batch, at) if self._made_up else f"row {first + at:,}"
            self.shown.append(f"{row}: {theirs[at]:.8g} for {ours[at]:.8g}{other}")

    def _of_scores(self, outputs: Sequence[Array], risk: Array, ours: Array) -> tuple[Array, ...]:
        """Both sides' scores, their distance, whether that is close, and whether they decide alike."""
        predictor, (theirs, probability, flagged), read = self._predictor, outputs, ~np.isnan(ours)
        held_out = predictor.profile.scores if predictor.expected is None else np.empty(0)
        spread = max(ours[read].std(), held_out.std() if len(held_out) else 0)
        spread = spread if spread > 1e-9 else max(np.abs(ours[read]).max(), 1)
        apart = np.abs(theirs - ours) / spread
        probability_apart = np.abs(probability - predictor.calibration(np.nan_to_num(risk)))
        # A made-up row may lie within rounding of the threshold, by a chance that is nobody's fault.
        same_decision = flagged == is_flagged(theirs if self._made_up else ours, predictor.threshold)
        return ours, theirs, apart, (apart <= _TOLERANCE) & (probability_apart <= _TOLERANCE), same_decision

    def _of_classes(self, outputs: Sequence[Array], risk: Array, _: Array) -> tuple[Array, ...]:
        """The same, of the probability that differs most in each row."""
        predictor, count = self._predictor, risk.shape[1]
        assert isinstance(predictor, ClassPredictor)
        ours, theirs = predictor.calibration(np.nan_to_num(risk)), np.column_stack(outputs[:count])
        decided = predictor.decision(theirs if self._made_up else ours)
        if predictor.decision.exclusive:
            decided = np.array(predictor.labels, object)[decided.argmax(axis=1), None]
        worst = np.arange(len(ours)), np.abs(theirs - ours).argmax(axis=1)
        apart = np.abs(theirs - ours)[worst]
        same_decision = (np.column_stack(outputs[count:]) == decided).all(axis=1)
        return ours[worst], theirs[worst], apart, apart <= _TOLERANCE, same_decision


def _cells(batch: Batch, at: int) -> str:
    return ", ".join(f"{quote(name)} = {cells[at].as_py()!r}" for name, cells in batch.kept.items())[:500]


def compare_on_given_rows(
    predictor: Predictor, engine: Engine, data: Any, options: DataOptions
) -> tuple[int, float, list[Finding]]:
    """Return the count of rows, the largest difference and any findings, or raise if a row differs."""
    schema = replace(predictor.schema_with(options.roles, ids=False), quoted=True)
    reading, found = _Unlabelled(schema), _Comparison(predictor, engine, made_up=False)
    with open_dataset(data, options) as dataset:
        for batch in scan_each(dataset, reading, stage="Checking"):
            found.update(batch)
        if not found.rows:
            raise no_rows(dataset.table.parts)
        if found.differing:
            raise InputError(
                f"{dataset.table.name}: the export scores {found.differing:,} of the "
                f"{counted(found.rows, 'row')} otherwise than the model, so it was not written. "
                f"{'; '.join(found.shown).capitalize()}. Look in them for a spelling that training did not "
                "have. Correct it, or train on rows that have it."
            )
        findings = check_options(dataset, schema, "export", predictor.encoding.schema)
    return found.rows, found.largest, findings + reading.tally.findings(schema)


def compare_on_made_up_rows(predictor: Predictor, engine: Engine) -> tuple[int, float]:
    """Return the count of rows and the largest difference, or raise if a row differs."""
    reading = _Unlabelled(replace(predictor.schema_with(Roles(), ids=False), quoted=True))
    found = _Comparison(predictor, engine, made_up=True)
    with open_dataset(made_up_rows(predictor), DataOptions.of()) as dataset:
        for batch in scan_each(dataset, reading, stage="Checking"):
            found.update(batch)
    if found.differing:
        raise InputError(
            f"This format cannot score as the model does, so nothing was written. {found.differing:,} of "
            f"{found.rows:,} made-up rows differ, such as {found.shown[0]}. Export to another format, or "
            "correct any odd value in that row and train again."
        )
    return found.rows, found.largest


def made_up_rows(predictor: Predictor) -> Any:
    """A table with every value and spelling that the model knows, and with blank and new cells.

    Its numbers and dates are spread as in training. Each column is shuffled apart from the others.
    """
    encoding, schema, rng = predictor.encoding, predictor.encoding.schema, np.random.default_rng(0)
    drawn = predictor.profile.draw(encoding, _DRAWN).numbers
    if schema.sparse:
        import scipy.sparse as sp

        indices = encoding.number_sources
        matrix = np.zeros((_DRAWN, indices.max(initial=0) + 1))
        matrix[:, indices] = np.nan_to_num(drawn / encoding.unit + encoding.centre)
        return sp.csr_matrix(matrix)
    known = known_values(predictor.blend.value_tables, encoding)
    slots = {slot.column: at for at, slot in reversed(list(enumerate(encoding.number_slots)))}
    columns = {}
    for name in schema.numbers:
        cells = _without_dust(encoding.decoded(slots[name], drawn), encoding.centre[slots[name]])
        columns[name] = _numbers(cells, known.get(name, []), _declared(schema, name))
    for name in schema.dates:
        # Every second one is moved, to reach each month, day and hour.
        seconds = encoding.decoded(slots[name], drawn).round()
        seconds[::2] += rng.integers(366 * DAY, size=_DRAWN // 2)
        never = dates.stand_ins(schema.plan.dates[name], _declared(schema, name))
        columns[name] = as_dates(np.concatenate([seconds.clip(*_YEARS_1_TO_9999), never, [np.nan]]))
    for kind in encoding.kinds.values():
        if isinstance(kind, WordColumns):
            for name in kind.names:
                values = [*filter(None, encoding.categories.get(name, ()))]
                columns[name] = _words(kind.known_cells(name, known), values, columns.get(name))
    rows = max(_DRAWN, *map(len, columns.values()))
    return pa.table({name: arrow.take(c, rng.permutation(rows) % len(c)) for name, c in columns.items()})


def _without_dust(values: Array, centre: float) -> Array:
    """Decoded numbers, to the digits that were stored. A 0.7 that came back as 0.69999999 misses a cut."""
    digits = 6 - np.ceil(np.log10(np.abs(np.nan_to_num(values - centre)).clip(1e-300, 1e300))).astype(int)
    return np.array(list(map(round, values.tolist(), digits.tolist())))


def _declared(schema: Schema, name: str) -> frozenset[str]:
    return words.declared_words(schema.plan.missing_words(name))


def _numbers(drawn: Array, known: list[int], declared: frozenset[str]) -> arrow.Column:
    """The cells of a column of numbers, of which the `known` ones have statistics."""
    codes = [value for value in known if value != NO_NUMBER]
    new = [_NEW_NUMBER] if codes else []
    values = np.concatenate([drawn, codes, new, numbers.declared_codes(declared), [np.nan]])
    return arrow.from_numpy(values, np.isnan(values))


def _words(known: list[str], values: list[str], beside: arrow.Column | None) -> arrow.Column:
    """The cells of a column of words, in which these `values` have codes. Numbers may stand `beside` them."""
    if beside is not None and not values:
        return beside
    new = str(_NEW_NUMBER) if values and all(map(WHOLE.fullmatch, values)) else _NEW_WORD
    cells = [*known, new, None]
    return arrow.strings(cells if beside is None else cells + arrow.as_text(beside).to_pylist())
