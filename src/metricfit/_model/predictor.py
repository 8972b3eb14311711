"""Everything that turns a raw row into a decision. `Model` is its public face."""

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
from metricfit._learners import network  # noqa: F401  A file may hold any kind of scorer.
from metricfit._learners.linear import scorer  # noqa: F401  A file may hold any kind of scorer.
from metricfit._learners.neighbors import family  # noqa: F401  A file may hold any kind of scorer.
from metricfit._learners.scorer import Background, Scorer, by_source
from metricfit._learners.trees.scorer import TreeScorer
from metricfit._model.profile import Profile
from metricfit._sampling import evenly
from metricfit._saved import saved_number
from metricfit._types import Array, Matrix, State
from metricfit.metrics._calibration import Calibration


@dataclass
class Blend:
    """The sum of its parts' scores."""

    parts: list[Scorer]

    @classmethod
    def of(cls, parts: Sequence[Scorer]) -> "Blend":
        trees = [part for part in parts if isinstance(part, TreeScorer)]
        others = [part for part in parts if not isinstance(part, TreeScorer)]
        return cls([*others, TreeScorer.joined(trees)] if trees else others)

    @property
    def value_tables(self) -> list[ValueTable]:
        return [table for part in self.parts if isinstance(part, TreeScorer) for table in part.tables]

    def score(self, rows: Rows) -> Array:
        return sum((part.score(rows) for part in self.parts), np.zeros(len(rows)))

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """A CSR matrix of each row's terms by source column, and the base. They add up to the score."""
        terms, bases = zip(*(part.contributions(rows, encoding, background) for part in self.parts))
        found = sum(terms[1:], terms[0])
        if count := len(encoding.gaps):  # Each of a gap's two dates gets half.
            own = np.arange(len(encoding.schema.features))
            ends = (
                np.append(own, sources[-count:])
                for sources in (encoding.number_sources, encoding.other_sources)
            )
            found = (by_source(found, next(ends)) + by_source(found, next(ends))) / 2
        return found, sum(bases)

    def to_state(self) -> list[State]:
        return [{"kind": part.kind, **part.to_state()} for part in self.parts]

    @classmethod
    def from_state(cls, state: list[State], encoding: Encoding) -> "Blend":
        if not isinstance(state, list) or not state:
            raise ValueError("the model has no scorer")
        return cls([Scorer.kinds[part["kind"]].from_state(part, encoding) for part in state])


def amounts_of(encoding: Encoding, rows: Rows) -> Array | None:
    """To about seven digits. NaN is missing."""
    if (name := encoding.schema.roles.amount) is None:
        return None
    return encoding.decoded(encoding.schema.numbers.index(name), rows.numbers)


@dataclass(frozen=True)
class ExpectedAmount:
    """Turns probabilities into scores."""

    usual: float  # It stands in for a missing amount.
    largest: float

    @classmethod
    def learn(cls, amounts: Array) -> "ExpectedAmount":
        known = amounts[amounts > 0]
        return cls(float(np.median(known)), float(known.max())) if len(known) else cls(1.0, 1.0)

    def __call__(self, probability: Array, amounts: Array) -> Array:
        return probability * np.nan_to_num(amounts, nan=self.usual).clip(min=0)

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "ExpectedAmount":
        if encoding.schema.roles.amount is None:
            raise ValueError("the model ranks by an amount, and has no column of amounts")
        return cls(saved_number(state["usual"], 1e-300), saved_number(state["largest"], 1e-300))


class Scores(NamedTuple):
    """Of a batch. A row that could not be read has NaN."""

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
        scores = self.ranked(risk, self.own_amounts(batch))
        if batch.bad is not None:
            risk[batch.bad] = scores[batch.bad] = np.nan
        return Scores(rows, risk, scores)

    def own_amounts(self, batch: Batch) -> Array | None:
        name, numbers = self.encoding.schema.roles.amount, self.encoding.schema.numbers
        return None if name is None else batch.numbers[:, numbers.index(name)].astype(float)

    def ranked(self, risk: Array, amounts: Array | None) -> Array:
        if self.expected is None or amounts is None:
            return risk
        return self.expected(self.calibration(risk), amounts)

    def encoded_scores(self, rows: Rows) -> Array:
        return self.ranked(self.blend.score(rows), amounts_of(self.encoding, rows))

    def steady(self, scores: Array) -> Array:
        """Scores on a scale without a long tail, on which to measure how far they move."""
        return scores if self.expected is None else np.log(scores + 1e-4 * self.expected.usual)

    def steady_scores(self, rows: Rows) -> Array:
        return self.steady(self.encoded_scores(rows))


@dataclass
class Predictor(Ranker):
    threshold: float  # A row is flagged if its score is above this.
    labels: tuple[Any, Any]  # Negative, then positive, as the user wrote them.
    profile: Profile
    # By column: how far `steady_scores` move when it is shuffled. Release 0.1.0 saved none.
    moves: dict[str, float]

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
        asked = ("time",) * timed + ("amount",) * (self.expected is not None)
        return replace(schema, roles=replace(schema.roles, **given), asked=asked)

    def to_state(self) -> State:
        parts = {
            name: (part := getattr(self, name)) and part.to_state()
            for name in ("encoding", "blend", "calibration", "expected", "profile")
        }
        return parts | {"threshold": self.threshold, "labels": self.labels, "moves": self.moves}

    @classmethod
    def from_state(cls, state: State) -> "Predictor":
        encoding = Encoding.from_state(state["encoding"])
        negative, positive = state["labels"]
        if not all(isinstance(label, str | int | float) for label in (negative, positive)):
            raise ValueError("a label is not a single value")
        blend = Blend.from_state(state["blend"], encoding)
        return cls(
            encoding,
            blend,
            Calibration.from_state(state["calibration"]),
            state["expected"] and ExpectedAmount.from_state(state["expected"], encoding),
            saved_number(state["threshold"]),
            (negative, positive),
            Profile.from_state(state["profile"], encoding, blend.value_tables),
            {str(name): saved_number(size, 0) for name, size in state["moves"].items()},
        )


_SCORED_ROWS, _AT_ONCE = 15_000, 32
_SPARSE_SOURCES = 100
_EFFECTS, _POINTS, _CATEGORIES, _AVERAGED_ROWS = 9, 30, 12, 100


def moves(ranker: Ranker, reference: Rows, seed: int) -> dict[str, float]:
    """How far scores move, on average, when a column is shuffled, or a sparse one emptied. Largest first."""
    encoding = ranker.encoding
    keys, counts = count_keys(reference)
    is_sparse = split_keys(keys)[0] == SPARSE
    sparse = encoding.sparse_sources(
        split_keys(commonest(keys[is_sparse], counts[is_sparse], _SPARSE_SOURCES))[2]
    )
    sources = np.unique(
        np.concatenate([encoding.number_sources, encoding.code_sources, encoding.value_sources, sparse])
    )
    count = int(np.clip(_SCORED_ROWS // max(len(sources), 1), 30, 1000))
    rows = reference[np.random.default_rng(seed).permutation(len(reference))[:count]]
    scores, order, sizes = ranker.steady_scores(rows), np.roll(np.arange(len(rows)), 1), list[float]()
    for start in range(0, len(sources), _AT_ONCE):
        changed = Rows.join(
            [encoding.shuffled(rows, own, order) for own in sources[start : start + _AT_ONCE]]
        )
        sizes += np.abs(ranker.steady_scores(changed).reshape(-1, len(rows)) - scores).mean(axis=1).tolist()
    return {encoding.source_name(sources[j]): sizes[j] for j in np.argsort(np.negative(sizes), kind="stable")}


def importance(encoding: Encoding, sizes: Mapping[str, float]) -> dict[str, float]:
    """The shares of the `moves`, and 0 for each column that training left out."""
    total = sum(sizes.values())
    unused = dict.fromkeys([*encoding.schema.features, *encoding.schema.plan.left_out], 0.0)
    found = {name: size / total if total else 0.0 for name, size in sizes.items()}
    return found | {name: 0.0 for name in unused if name not in found}


def importance_from_profile(predictor: Predictor) -> dict[str, float]:
    """For a model that saved none. It cannot tell of text or of sparse columns."""
    return importance(
        predictor.encoding, moves(predictor, predictor.profile.draw(predictor.encoding, 1000), 0)
    )


def effects(predictor: Predictor, rows: Rows) -> list[tuple[str, Array, Array]]:
    """For the main numbers and categories: how the mean score goes with the value (Friedman 2001).

    Each value comes from a real row, with all that is derived from it.
    """
    encoding, found = predictor.encoding, []
    schema, some = encoding.schema, rows[evenly(rows, _AVERAGED_ROWS)]
    numbers = encoding.own_numbers
    for name in [
        name for name, size in predictor.moves.items() if size and name in (*numbers, *schema.categories)
    ][:_EFFECTS]:
        if name in numbers:
            source, cells = encoding.number_sources[j := numbers.index(name)], rows.numbers[:, j]
            order = np.argsort(cells)[: np.count_nonzero(~np.isnan(cells))]
            donors = (
                order[(np.linspace(0.005, 0.995, _POINTS) * len(order)).astype(int)] if len(order) else order
            )
            donors = donors[np.unique(cells[donors], return_index=True)[1]]
            values = encoding.original(j, cells[donors])
        else:
            source, cells = encoding.code_sources[j := schema.categories.index(name)], rows.codes[:, j]
            _, first, counts = np.unique(cells, return_index=True, return_counts=True)
            donors = first[np.argsort(-counts)[:_CATEGORIES]]
            values = np.array(encoding.levels[j])[cells[donors]]
        copies = some[np.tile(np.arange(len(some)), len(donors))]
        given = rows[np.repeat(donors, len(some))]
        both, count = Rows.join([copies, given]), len(copies)
        changed = encoding.shuffled(both, source, np.roll(np.arange(2 * count), count))[:count]
        means = predictor.blend.score(changed).reshape(len(donors), len(some)).mean(axis=1)
        found.append((name, values, means - predictor.blend.score(some).mean()))
    return found
