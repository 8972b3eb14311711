"""The family of boosted trees."""

from threading import Lock
from typing import Any

from metricfit._families.candidate import Candidate, Merit, Trial
from metricfit._families.family import Family, Proposal, Task
from metricfit._families.training_set import TrainingSet
from metricfit._features.design import SPARSE, commonest, count_keys, split_keys
from metricfit._model.scorers import TreeScorer, tree_matrix
from metricfit._splits import Split
from metricfit._summaries.labelled import LabelledRows
from metricfit._trees.grow import Grown, grow, unavailable
from metricfit._trees.recipes import Recipe, quick_recipes, recipes, rough_recipe, symmetric_recipes
from metricfit._types import Array

_ROUGH_SPARSE_COLUMNS = 200


class TreeCandidate(Candidate):
    """Its settings are numbers of rounds. `keys` are all the sparse columns, which each fit screens."""

    def __init__(self, training: TrainingSet, recipe: Recipe, keys: Array) -> None:
        super().__init__(recipe.name)
        self._training, self._recipe, self._keys = training, recipe, keys
        rows = training.data.rows
        self._coded = range(rows.numbers.shape[1], rows.numbers.shape[1] + rows.codes.shape[1])
        self._rounds: list[int] = []
        self._lock = Lock()

    def trial(self, split: Split, merit: Merit | None, threads: int) -> Trial:
        held_out = tree_matrix(self._training.test_rows(split), self._keys)
        grown = self._grow(split, threads, held_out=held_out, merit=merit)
        with self._lock:
            self._rounds = max(self._rounds, grown.rounds, key=len)
        return Trial(grown.held_out_scores, lambda setting: self._scorer(grown, setting))

    def refit(self, setting: int, threads: int, split: Split | None) -> TreeScorer:
        return self._scorer(
            self._grow(split or self._training.whole, threads, rounds=self._rounds[setting]), setting
        )

    def _scorer(self, grown: Grown, setting: int) -> TreeScorer:
        return TreeScorer(self._coded.stop, self._keys, grown.forest(self._rounds[setting]))

    def _grow(self, split: Split, threads: int, **stopping: Any) -> Grown:
        rows, seed = self._training.training_rows(split), self._training.seed
        X = tree_matrix(rows.rows, self._keys)
        return grow(self._recipe, X, rows.y, rows.weight, self._coded, seed=seed, threads=threads, **stopping)


class TreeFamily(Family):
    name = "trees"
    prior_share = 0.7

    def unavailable(self) -> str | None:
        problem = unavailable()
        return problem and f"LightGBM, which cannot be loaded ({problem})"

    def rough_fit(self, rows: LabelledRows, seed: int) -> TreeScorer:
        keys, counts = count_keys(rows.rows)
        sparse = split_keys(keys)[0] == SPARSE
        keys = commonest(keys[sparse], counts[sparse], _ROUGH_SPARSE_COLUMNS)
        coded = range(rows.rows.numbers.shape[1], rows.rows.numbers.shape[1] + rows.rows.codes.shape[1])
        grown = grow(
            rough_recipe(len(rows)), tree_matrix(rows.rows, keys), rows.y, rows.weight, coded, seed=seed
        )
        return TreeScorer(coded.stop, keys, grown.forest())

    def propose(self, training: TrainingSet, task: Task) -> Proposal:
        data, keys = training.data, training.key_counts[0]
        keys = keys[split_keys(keys)[0] == SPARSE]
        shape = (
            len(data),
            int(data.counts()[1]),
            data.rows.numbers.shape[1] + data.rows.codes.shape[1] + len(keys),
        )
        if task.quick:
            chosen = quick_recipes(*shape)
        else:
            chosen = recipes(*shape) + ([] if len(keys) else symmetric_recipes(*shape))
        return Proposal([TreeCandidate(training, recipe, keys) for recipe in chosen])
