"""Everything that turns a raw row into a decision, and how much each column bears on that.

`Model` is its public face.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from metricfit._features.design import SPARSE, commonest, count_keys, split_keys
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._features.target_encoding import ValueTable
from metricfit._io.schema import Batch, Roles, Schema
from metricfit._io.words import loose
from metricfit._learners.scorer import Background, Scorer, by_source
from metricfit._model.profile import Profile
from metricfit._results import Label
from metricfit._sampling import evenly
from metricfit._saved import Number, Positive, Saved, Size, saved_as
from metricfit._types import Array, Matrix, State
from metricfit.metrics._calibration import Calibration


@dataclass
class Blend:
    """The sum of its parts' scores."""

    parts: list[Scorer]

    @classmethod
    def of(cls, parts: Sequence[Scorer]) -> "Blend":
        """The blend of these parts, with those that join made into one."""
        apart = [part for part in parts if not part.joins]
        keys = dict.fromkeys(part.joins for part in parts if part.joins)
        alike = ([part for part in parts if part.joins == key] for key in keys)
        return cls(apart + [each[0].joined(each) for each in alike])

    @property
    def value_tables(self) -> list[ValueTable]:
        return [table for part in self.parts for table in part.tables]

    def score(self, rows: Rows) -> Array:
        return sum((part.score(rows) for part in self.parts), np.zeros(len(rows)))

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """A CSR matrix of each row's terms by source column, and the base. They add up to the score."""
        terms, bases = zip(*(part.contributions(rows, encoding, background) for part in self.parts))
        total = sum(terms[1:], terms[0])
        # A number of two sources, such as the gap between two dates, gives half to each.
        if (shared := encoding.number_sources != encoding.other_sources).any():
            features = np.arange(len(encoding.schema.features))
            first = by_source(total, np.append(features, encoding.number_sources[shared]))
            total = (first + by_source(total, np.append(features, encoding.other_sources[shared]))) / 2
        return total, sum(bases)

    def to_state(self) -> list[State]:
        return [{"kind": part.kind, **part.to_state()} for part in self.parts]

    @classmethod
    def from_state(cls, state: list[State], encoding: Encoding) -> "Blend":
        if not isinstance(state, list) or not state:
            raise ValueError("the model has no scorer")
        return cls([Scorer.of_kind(part["kind"]).from_state(part, encoding) for part in state])


def amounts_of(encoding: Encoding, rows: Rows) -> Array | None:
    """The amounts of encoded rows, to about seven digits. NaN is missing."""
    if (name := encoding.schema.roles.amount) is None:
        return None
    return encoding.decoded(encoding.slot(name), rows.numbers)


@dataclass(frozen=True)
class ExpectedAmount(Saved):
    """Turns a probability into a score, by multiplying it by the amount."""

    usual: Positive  # It stands in for a missing amount.
    largest: Positive

    @classmethod
    def learn(cls, amounts: Array) -> "ExpectedAmount":
        known = amounts[amounts > 0]
        return cls(float(np.median(known)), float(known.max())) if len(known) else cls(1.0, 1.0)

    def __call__(self, probability: Array, amounts: Array) -> Array:
        return probability * np.nan_to_num(amounts, nan=self.usual).clip(min=0)


class Scores(NamedTuple):
    """The scores of a batch. A row that could not be read has NaN."""

    rows: Rows
    risk: Array  # The blend's score, which the calibration turns into a probability.
    scores: Array  # The same, unless the model ranks by expected amount.


@dataclass
class Ranker:
    """The part of a predictor that gives scores."""

    encoding: Encoding
    blend: Blend
    calibration: Calibration
    expected: ExpectedAmount | None

    def score(self, batch: Batch) -> Scores:
        rows = self.encoding.encode(batch)
        risk = self.blend.score(rows)
        scores = self.ranked(risk, self.batch_amounts(batch))
        if batch.bad is not None:
            risk[batch.bad] = scores[batch.bad] = np.nan
        return Scores(rows, risk, scores)

    def batch_amounts(self, batch: Batch) -> Array | None:
        name, numbers = self.encoding.schema.roles.amount, self.encoding.schema.numbers
        return None if name is None else batch.numbers[:, numbers.index(name)].astype(float)

    def ranked(self, risk: Array, amounts: Array | None) -> Array:
        if self.expected is None or amounts is None:
            return risk
        return self.expected(self.calibration(risk), amounts)

    def encoded_scores(self, rows: Rows) -> Array:
        return self.ranked(self.blend.score(rows), amounts_of(self.encoding, rows))

    def compressed(self, scores: Array) -> Array:
        """Scores on a scale without a long tail, on which to measure how far they move."""
        return scores if self.expected is None else np.log(scores + 1e-4 * self.expected.usual)

    def compressed_scores(self, rows: Rows) -> Array:
        return self.compressed(self.encoded_scores(rows))


def is_flagged(scores: Any, threshold: float) -> Any:
    """Whether a score, or each of an array, is predicted positive. NaN and the threshold itself are not."""
    return scores > threshold


@dataclass
class Predictor(Ranker, Saved):
    threshold: float  # A row is flagged if its score is above this.
    labels: tuple[Any, Any]  # Negative, then positive, as the user wrote them.
    profile: Profile
    # The permutation importance of each column. Release 0.1.0 saved none.
    importances: dict[str, float]

    def schema_with(self, roles: Roles, *, ids: bool = True, timed: bool = False) -> Schema:
        """The saved schema, with whichever roles the user has named anew.

        Without `ids`, it has no ID. With `timed`, it reads the column that `roles` names for the time.
        """
        schema, timed = self.encoding.schema, timed and roles.time is not None
        given = {
            role: name
            for role, name in asdict(roles).items()
            if name not in (None, ()) and (timed or role != "time")
        }
        given |= {} if ids else {"id": None}
        features = {loose(name): name for name in schema.features}
        given |= {
            role: features.get(loose(given[role]), given[role])
            for role in ("time", "amount", "against")
            if role in given and given[role] not in schema.features
        }
        if given.get("checked", schema.roles.checked) != schema.roles.checked:
            given.setdefault("checked_chance", None)
        if "positive" in given:
            schema = replace(schema, closed=False, negative=None)
        asked = tuple(role for role, needed in (("time", timed), ("amount", self.expected)) if needed)
        return replace(schema, roles=replace(schema.roles, **given), asked=asked)

    def to_state(self) -> State:
        return {"moves" if key == "importances" else key: part for key, part in super().to_state().items()}

    @classmethod
    def from_state(cls, state: State, shared: Encoding | None = None) -> "Predictor":
        encoding = shared or Encoding.from_state(state["encoding"])
        blend = Blend.from_state(state["blend"], encoding)
        if state["expected"] and encoding.schema.roles.amount is None:
            raise ValueError("the model ranks by an amount, and has no column of amounts")
        return cls(
            encoding,
            blend,
            Calibration.from_state(state["calibration"]),
            saved_as(state["expected"], ExpectedAmount | None),
            saved_as(state["threshold"], Number),
            saved_as(state["labels"], tuple[Label, Label]),
            Profile.from_state(state["profile"], encoding, blend.value_tables),
            saved_as(state["moves"], dict[str, Size]),
        )


_SCORED_ROWS, _AT_ONCE = 15_000, 32
_SPARSE_SOURCES = 100
_EFFECTS, _POINTS, _CATEGORIES, _AVERAGED_ROWS = 9, 30, 12, 100


def permutation_importance(ranker: Ranker, reference: Rows, seed: int) -> dict[str, float]:
    """Each column's permutation importance, the largest first.

    That is how far `compressed_scores` move, on average, when it is shuffled, or a sparse one emptied.
    """
    encoding = ranker.encoding
    keys, counts = count_keys(reference)
    is_sparse = split_keys(keys)[0] == SPARSE
    common = split_keys(commonest(keys[is_sparse], counts[is_sparse], _SPARSE_SOURCES))[2]
    dense = encoding.number_sources, encoding.code_sources, encoding.value_sources
    sources = np.unique(np.concatenate([*dense, encoding.sparse_sources(common)]))
    count = int(np.clip(_SCORED_ROWS // max(len(sources), 1), 30, 1000))
    rows = reference[np.random.default_rng(seed).permutation(len(reference))[:count]]
    scores, order, sizes = ranker.compressed_scores(rows), np.roll(np.arange(len(rows)), 1), list[float]()
    for start in range(0, len(sources), _AT_ONCE):
        changed = Rows.join([encoding.shuffled(rows, j, order) for j in sources[start : start + _AT_ONCE]])
        sizes += (
            np.abs(ranker.compressed_scores(changed).reshape(-1, len(rows)) - scores).mean(axis=1).tolist()
        )
    return {encoding.source_name(sources[j]): sizes[j] for j in np.argsort(np.negative(sizes), kind="stable")}


def importance(encoding: Encoding, sizes: Mapping[str, float]) -> dict[str, float]:
    """Each column's share of the permutation importance, with 0 for those that training left out."""
    total = sum(sizes.values())
    shares = {name: size / total if total else 0.0 for name, size in sizes.items()}
    every = [*encoding.schema.features, *encoding.schema.plan.left_out]
    return shares | {name: 0.0 for name in every if name not in shares}


def importance_from_profile(predictor: Predictor) -> dict[str, float]:
    """The `importance` of a model that saved none. It cannot tell of text or of sparse columns."""
    rows = predictor.profile.draw(predictor.encoding, 1000)
    return importance(predictor.encoding, permutation_importance(predictor, rows, 0))


def partial_dependence(predictor: Predictor, rows: Rows) -> list[tuple[str, Array, Array]]:
    """The partial dependence (Friedman 2001) on the main numbers and categories: name, values, mean scores.

    Each value comes from a real row, with all that is derived from it.
    """
    encoding, curves = predictor.encoding, []
    averaged, numbers = rows[evenly(rows, _AVERAGED_ROWS)], set(encoding.plain_numbers)
    plain = numbers | {*encoding.categories}
    for name in [name for name, size in predictor.importances.items() if size and name in plain][:_EFFECTS]:
        j = encoding.slot(name)
        if name in numbers:
            source, cells = encoding.number_sources[j], rows.numbers[:, j]
            donors = np.argsort(cells)[: np.count_nonzero(~np.isnan(cells))]
            if len(donors):
                donors = donors[(np.linspace(0.005, 0.995, _POINTS) * len(donors)).astype(int)]
            donors = donors[np.unique(cells[donors], return_index=True)[1]]
            values = encoding.original(j, cells[donors])
        else:
            source, cells = encoding.code_sources[j], rows.codes[:, j]
            _, first, counts = np.unique(cells, return_index=True, return_counts=True)
            donors = first[np.argsort(-counts)[:_CATEGORIES]]
            values = np.array(encoding.levels[j])[cells[donors]]
        copies = averaged[np.tile(np.arange(len(averaged)), len(donors))]
        both, count = Rows.join([copies, rows[np.repeat(donors, len(averaged))]]), len(copies)
        changed = encoding.shuffled(both, source, np.roll(np.arange(2 * count), count))[:count]
        means = predictor.blend.score(changed).reshape(len(donors), len(averaged)).mean(axis=1)
        curves.append((name, values, means - predictor.blend.score(averaged).mean()))
    return curves
