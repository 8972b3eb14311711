"""Boosting symmetric trees, in which every leaf of a level is split by the same question.

One question per level is a strong restraint, which pays where a class has few rows. LightGBM cannot
grow such trees. The method follows CatBoost's plain mode (Prokhorenkova and others 2018).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metricfit._jit import kernel
from metricfit._trees.booster import TreeRows, log_odds
from metricfit._trees.forest import Forest
from metricfit._trees.layout import NO_TREES, Trees
from metricfit._types import Array

_BINS = 64
_CATEGORIES = 16  # Of each column, the commonest can be asked about.
_COMMON = 0.005  # A column gives no questions if none of its categories has this share of the rows.
_ROW_SHARE = 0.8
_DEPTH = 6
_RIDGE = 3.0
# Repeated steps let a small, pure leaf reach the large value that one step under the ridge would not.
_NEWTON_STEPS = 6


@kernel(reorder=True)
def _best_question(
    usual: Array,
    starts: Array,
    rows: Array,
    bins: Array,
    counts: Array,
    asked: Array,
    leaf: Array,
    leaves: int,
    pull: Array,
    mass: Array,
    noise: Array,
    sums: Array,
) -> tuple[int, int, float]:
    """The feature and last bin on the left that best fit `pull` in all leaves at once, and the gain.

    A feature lists only the `rows` that are outside its `usual` bin, which gets what they leave over.
    """
    best, best_feature, best_bin, gain = -np.inf, -1, 0, 0.0
    totals, over = np.zeros((2, leaves)), np.empty((2, leaves))
    for i in range(len(leaf)):
        totals[0, leaf[i]] += pull[i]
        totals[1, leaf[i]] += mass[i]
    for at, feature in enumerate(asked):
        last, rest = counts[feature] - 1, usual[feature]
        for b in range(last + 1):
            for k in range(leaves):
                sums[0, b, k] = sums[1, b, k] = 0
        for entry in range(starts[feature], starts[feature + 1]):
            row, own = rows[entry], bins[entry]
            place = leaf[row]
            sums[0, own, place] += pull[row]
            sums[1, own, place] += mass[row]
        for b in range(last):
            for k in range(leaves):
                sums[0, b + 1, k] += sums[0, b, k]
                sums[1, b + 1, k] += sums[1, b, k]
        for k in range(leaves):
            over[0, k], over[1, k] = totals[0, k] - sums[0, last, k], totals[1, k] - sums[1, last, k]
        for b in range(rest, last + 1):
            for k in range(leaves):
                sums[0, b, k] += over[0, k]
                sums[1, b, k] += over[1, k]
        whole = 0.0
        for b in range(last, -1, -1):
            fit = 0.0
            for k in range(leaves):
                left, left_mass = sums[0, b, k], sums[1, b, k]
                right, right_mass = sums[0, last, k] - left, sums[1, last, k] - left_mass
                fit += left * left / (left_mass + _RIDGE) + right * right / (right_mass + _RIDGE)
            merit = np.sqrt(fit) + noise[at * _BINS + b]
            if b == last:
                whole = fit
            elif merit > best:
                best, best_feature, best_bin, gain = merit, feature, b, fit - whole
    return best_feature, best_bin, gain


@kernel
def _split(moves: Array, leaf: Array, leaves: int, parents: Array, scratch: Array) -> int:
    """Divide each leaf that has rows on both sides. Note each new leaf's parent, and return the count."""
    for k in range(leaves):
        scratch[0, k] = scratch[1, k] = 0
    for i in range(len(leaf)):
        scratch[np.int64(moves[i]), leaf[i]] = 1
    count = leaves
    for k in range(leaves):
        divided = scratch[0, k] and scratch[1, k]
        scratch[0, k], scratch[1, k] = k, count if divided else k
        if divided:
            parents[count] = k
            count += 1
    for i in range(len(leaf)):
        leaf[i] = scratch[np.int64(moves[i]), leaf[i]]
    return count


@kernel
def _leaf_slopes(leaf: Array, odds: Array, factor: Array, y: Array, weight: Array, sums: Array) -> None:
    """Add up each leaf's slope and curvature of the log likelihood, once its odds are times `factor`."""
    for i in range(len(leaf)):
        against = 1 / (1 + odds[i] * factor[leaf[i]])
        sums[0, leaf[i]] += weight[i] * (y[i] - 1 + against)
        sums[1, leaf[i]] += weight[i] * against * (1 - against)


class SymmetricBooster:
    """A `Booster` for dense rows, by log loss and from the base rate."""

    def __init__(self, settings: Mapping[str, Any], rows: TreeRows) -> None:
        X, y, weight, categorical = rows.X, rows.y, rows.weight, rows.categorical
        self._settings, self._y = settings, y.astype(float)
        self._weight = np.ones(len(y)) if weight is None else weight
        self._rng = np.random.default_rng(settings["seed"])
        self._features = [f for j, column in enumerate(X.T) for f in _features(j, column, j in categorical)]
        self._bins = np.array([bins for *_, bins in self._features], np.uint8).reshape(-1, len(y))
        self._listed = _listed(self._bins)
        self._noise = self._rng.standard_normal(2 * _BINS * (len(self._bins) + 16))
        self._offset = log_odds(y, weight)
        self._scores, self._rounds = np.full(len(y), self._offset), 0
        self._grown: list[tuple[list[tuple[int, int, int, float]], Array, Array]] = []

    def retune(self, leaves: int, rate: float) -> None:
        """These trees have a fixed depth and rate."""

    def boost(self) -> None:
        if self._features:
            self._grown.append(self._tree())

    def hand_over(self) -> Forest:
        offset, grown, self._offset, self._grown = self._offset, self._grown, 0.0, []
        splits = [split for tree, _, _ in grown for split in tree]
        if not splits:
            return Forest(offset=offset)
        source, feature, last_bin, gain = zip(*splits)
        column, category, cuts, _ = zip(*(self._features[f] for f in feature))
        arrays = {
            "sizes": [len(tree) for tree, _, _ in grown],
            "source": source,
            "column": column,
            "threshold": [own[b] for own, b in zip(cuts, last_bin)],
            "missing_moves": category,
            "gain": gain,
            "code_counts": category,
            "codes": [own[0] for own, by_category in zip(cuts, category) if by_category],
            "values": np.concatenate([values for _, values, _ in grown]),
            "counts": np.concatenate([counts for _, _, counts in grown]),
        }
        return Forest(
            Trees(**{n: np.array(a, getattr(NO_TREES, n).dtype) for n, a in arrays.items()}), offset
        )

    def _tree(self) -> tuple[list[tuple[int, int, int, float]], Array, Array]:
        """One tree's splits, leaf values and rows per leaf."""
        settings, rng, rows = self._settings, self._rng, len(self._y)
        odds = np.exp(self._scores.clip(-30, 30))
        mass = self._weight * (rng.random(rows) < _ROW_SHARE)
        pull = mass * (self._y - odds / (1 + odds))
        # Random merit keeps trees apart. It fades as the steps taken add up.
        fading = 1 / (1 + np.exp(min(self._rounds * settings["learning_rate"] - np.log(rows), 30)))
        noise = self._noise * (fading * np.sqrt(pull @ pull / rows))
        most = 2**_DEPTH
        leaf, leaves, parents = np.zeros(rows, np.uint8), 1, np.zeros(most, np.int64)
        cells, scratch = np.empty((2, _BINS, most // 2)), np.empty((2, most), np.int64)
        count = int(np.ceil(settings["column_share"] * len(self._bins)))
        splits = []
        for _ in range(_DEPTH):
            asked, start = rng.permutation(len(self._bins))[:count], rng.integers(len(noise) // 2)
            feature, last_bin, gain = _best_question(
                *self._listed, asked, leaf, leaves, pull, mass, noise[start:], cells
            )
            before, leaves = leaves, _split(self._bins[feature] > last_bin, leaf, leaves, parents, scratch)
            share = max(gain, 0) / max(leaves - before, 1)
            splits += [(parent, feature, last_bin, share) for parent in parents[before:leaves].tolist()]

        values = np.zeros(leaves)
        for _ in range(_NEWTON_STEPS):
            sums = np.zeros((2, leaves))
            _leaf_slopes(leaf, odds, np.exp(values), self._y, self._weight, sums)
            values += (sums[0] / (sums[1] + _RIDGE)).clip(-2, 2)
        values *= settings["learning_rate"]
        self._scores += values[leaf]
        self._rounds += 1
        return splits, values, np.bincount(leaf)


def _listed(bins: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Each feature's usual bin; where its other rows start; those rows, and their bins; its count of bins."""
    usual = np.array([np.bincount(own).argmax() for own in bins], np.int64)
    feature, row = np.nonzero(bins != usual[:, None])
    starts = feature.searchsorted(np.arange(len(usual) + 1)).astype(np.uint32)
    return usual, starts, row.astype(np.uint32), bins[feature, row], bins.max(axis=1).astype(np.int64) + 1


def _features(j: int, column: Array, categorical: bool) -> list[tuple[int, bool, Array, Array]]:
    """The ways to ask about a column: its place, whether by category, the cuts, and each row's bin."""
    known = column[~np.isnan(column)]
    if categorical:
        codes, counts = np.unique(known[known >= 0], return_counts=True)
        asked = _CATEGORIES if counts.max(initial=0) >= _COMMON * len(column) else 0
        found = [(j, True, code[None], column != code) for code in codes[np.argsort(-counts)[:asked]]]
    else:
        values = np.unique(known)
        lower = values[:-1]
        if len(lower) > _BINS - 2:
            lower = np.unique(np.quantile(known, np.linspace(0, 1, _BINS)[1:-1], method="lower"))
            lower = lower[lower < values[-1]]
        cuts = lower / 2 + values[np.searchsorted(values, lower, side="right")] / 2
        # A missing value stays with the lowest. Where there are any, a first cut parts them from the rest.
        cuts = np.r_[[np.finfo(np.float32).min] * (len(known) < len(column)), cuts].astype(np.float32)
        found = [(j, False, cuts, np.where(np.isnan(column), 0, np.searchsorted(cuts, column)))]
    return [feature for feature in found if feature[3].min() < feature[3].max()]
