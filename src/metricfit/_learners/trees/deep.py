"""A forest of deep, extremely randomised trees (Geurts, Ernst and Wehenkel 2006), and its family."""

from dataclasses import replace

import numpy as np

from metricfit._features.design import SPARSE, commonest, split_keys
from metricfit._jit import kernel
from metricfit._learners.family import (
    Candidate,
    Effort,
    Family,
    SimpleCandidate,
    Task,
    Trial,
    ValidationMetric,
)
from metricfit._learners.training_set import TrainingSet
from metricfit._learners.trees.forest import Forest, Trees
from metricfit._learners.trees.scorer import TreeScorer, tree_matrix
from metricfit._runtime import check_time
from metricfit._sampling import Split, mixed_one
from metricfit._types import Array

_TREES, _MOST_LEAVES = 64, 8_192
_LEAF_ROWS = 3  # No leaf has fewer, so that none tells of one row.
_MOST_ROWS, _MOST_IN_AUTO = 60_000, 12_000
_TRIED_SHARE, _MOST_TRIED = 0.3, 12  # Of the columns, at each split.
_MOST_CODES, _MOST_SPARSE = 32, 500
_FLOOR = 0.05  # Added to a leaf's two shares before their log-odds are taken.


@kernel(inner=True)
def _uniform(draw: int, seed: int) -> float:
    return (mixed_one(draw, seed) & (2**52 - 1)) / 2**52


@kernel
def _grow(X: Array, masses: Array, tried: int, least: int, seed: int, splits: Array, leaves: Array) -> int:
    """Grow one tree on columns `X`, level by level, and return its number of splits.

    A line of `masses` has a row's weight and its positive weight. One of `splits` gets the leaf that it
    splits, its column, its threshold and whether missing cells move. One of `leaves` gets its rows and their
    two masses.
    """
    order, values, draw = np.arange(X.shape[1]), np.empty(X.shape[1], np.float32), 0
    starts, waiting = np.zeros(len(leaves), np.int64), np.zeros(2 * len(leaves), np.int64)
    leaves[0, 0], leaves[0, 1], leaves[0, 2] = len(order), masses[:, 0].sum(), masses[:, 1].sum()
    count, done = 0, 0
    while done <= 2 * count and count < len(splits):
        leaf, done = waiting[done], done + 1
        size, weight, positive = int(leaves[leaf, 0]), leaves[leaf, 1], leaves[leaf, 2]
        if size < 2 * least or not 1e-9 * weight < positive < (1 - 1e-9) * weight:
            continue
        rows, best, usable = order[starts[leaf] : starts[leaf] + size], -1.0, 0
        for _ in range(4 * tried):
            draw += 1
            column, low, high = int(_uniform(draw, seed) * len(X)), np.float32(np.inf), np.float32(-np.inf)
            for i in range(size):
                values[i] = value = X[column, rows[i]]
                low, high = value if value < low else low, value if value > high else high
            threshold = (
                np.float32(low + _uniform(-draw, seed) * (high - low)) if low <= high else np.float32(0)
            )
            missing_moves, moved, moved_weight, moved_positive = low == high or draw % 2 == 0, 0, 0.0, 0.0
            for i in range(size):
                moves = values[i] > threshold or (missing_moves and values[i] != values[i])
                moved += moves
                moved_weight += moves * masses[rows[i], 0]
                moved_positive += moves * masses[rows[i], 1]
            if least <= moved <= size - least:
                gain = moved_positive**2 / moved_weight + (positive - moved_positive) ** 2 / (
                    weight - moved_weight
                )
                if gain > best:
                    best, new = gain, leaves[count + 1]
                    splits[count, 0], splits[count, 1] = leaf, column
                    splits[count, 2], splits[count, 3] = threshold, missing_moves
                    new[0], new[1], new[2] = moved, moved_weight, moved_positive
                if (usable := usable + 1) == tried:
                    break
        if usable:
            cells, staying = X[int(splits[count, 1])], 0
            for i in range(size):
                value = cells[rows[i]]
                if not (value > splits[count, 2] or (splits[count, 3] and value != value)):
                    rows[i], rows[staying], staying = rows[staying], rows[i], staying + 1
            count += 1
            for k in range(3):
                leaves[leaf, k] -= leaves[count, k]
            starts[count], waiting[2 * count - 1], waiting[2 * count] = starts[leaf] + staying, leaf, count
    return count


def grow_forest(X: Array, y: Array, weight: Array | None, categories: range, seed: int) -> Forest:
    """The mean of the trees' log-odds. A category's values are put in order by their positives."""
    weight = np.ones(len(y)) if weight is None else weight / weight.mean()
    columns, masses, orders = np.array(X.T, np.float32, order="C"), np.column_stack([weight, weight * y]), {}
    for at in categories:
        codes = X[:, at].astype(np.intp)
        excess = np.bincount(codes, weight * (y - np.average(y, weights=weight))) / (
            np.bincount(codes, weight) + 10
        )
        orders[at] = order = excess.argsort(kind="stable")
        columns[at] = order.argsort()[codes] * (len(order) <= _MOST_CODES)
    tried, grown = int(np.clip(round(_TRIED_SHARE * len(columns)), 2, _MOST_TRIED)), []
    for tree in range(_TREES):
        check_time()
        splits, leaves = np.empty((_MOST_LEAVES - 1, 4)), np.empty((_MOST_LEAVES, 3))
        count = _grow(columns, masses, tried, _LEAF_ROWS, (seed * _TREES + tree) % 2**31, splits, leaves)
        grown.append((splits[:count].copy(), leaves[: count + 1].copy()))
    splits, leaves = (np.concatenate(part) for part in zip(*grown))
    column, threshold = splits[:, 1].astype(np.int32), splits[:, 2].astype(np.float32)
    coded = np.flatnonzero(np.isin(column, categories))
    code_counts = np.zeros(len(column), np.int32)
    code_counts[coded] = threshold[coded] + 1
    staying = [orders[at][:count] for at, count in zip(column[coded].tolist(), code_counts[coded].tolist())]
    share = leaves[:, 2] / leaves[:, 1]
    values = np.log((share + _FLOOR) / (1 - share + _FLOOR).clip(min=1e-9))
    return Forest(
        Trees(
            sizes=np.array([len(each) for each, _ in grown], np.uint16),
            source=splits[:, 0].astype(np.uint16),
            column=column,
            threshold=threshold,
            missing_moves=splits[:, 3].astype(bool),
            gain=np.zeros(len(column), np.float32),
            code_counts=code_counts,
            codes=np.concatenate([np.empty(0), *staying]).astype(np.int32),
            values=values / _TREES,
            counts=leaves[:, 0].astype(np.int32),
        )
    )


class ForestCandidate(SimpleCandidate):
    trained_for = "squared error"

    def trial(self, split: Split, validation_metric: ValidationMetric | None) -> Trial:
        trial = super().trial(split, validation_metric)
        assert trial.scorer is not None
        return replace(trial, splits=[len(trial.scorer(0).forest.trees.source)])

    def fit(self, split: Split) -> TreeScorer:
        training = self.training
        keys, counts = training.key_counts
        sparse = split_keys(keys)[0] == SPARSE
        keys, encoder = (
            commonest(keys[sparse], counts[sparse], _MOST_SPARSE),
            training.features.target_encoder,
        )
        numbers, codes = training.widths
        rows = training.training_rows(
            split, min(_MOST_ROWS, training.rows_that_fit(numbers + codes + len(keys)))
        )
        X = tree_matrix(rows.rows, keys, [encoder.of_training(rows, split)] if encoder else ())
        X = X if isinstance(X, np.ndarray) else X.toarray()
        forest = grow_forest(X, rows.y, rows.weight, range(numbers, numbers + codes), training.seed)
        return TreeScorer(numbers + codes, keys, forest, encoder.saved(split) if encoder else ())


class ForestFamily(Family):
    name = "forest"
    prior_share = 0.05  # It is slow to score, so it stays only where held-out rows ask for it.
    least_effort = Effort.NORMAL
    portable = True

    def propose(self, training: TrainingSet, task: Task) -> list[Candidate]:
        tried = task.alone or (len(training.data) <= _MOST_IN_AUTO and not task.lean)
        return [ForestCandidate(self.name, training)] if tried else []
