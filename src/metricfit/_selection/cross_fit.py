"""A quick model per fold, so that `audit` can score each row with one that never saw its label."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from metricfit._errors import InputError
from metricfit._execution.progress import advance
from metricfit._families.training_set import TrainingSet
from metricfit._features.basis import Basis
from metricfit._model.scorers import Blend, LinearScorer, Scorer, TreeScorer, tree_matrix
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.result import LinearFit
from metricfit._summaries.labelled import FOLDS, LabelledRows
from metricfit._threads import in_order
from metricfit._trees.grow import Grown, Recipe, grow, recipes, unavailable
from metricfit._types import Array

# Past this many rows, three models on fewer rows lose little against five, and a linear one adds little.
_LONG = 30_000
_LINEAR_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class CrossFit:
    """`models[judges[fold]]` was trained without that fold. Scores are log-odds of the observed label."""

    judges: Array
    models: list[Blend]

    def score(self, data: LabelledRows) -> Array:
        scores, judge = np.empty(len(data)), self.judges[data.fold]

        def fill(number: int) -> None:
            at = np.flatnonzero(judge == number)
            scores[at] = self.models[number].score(data.rows[at]) if len(at) else 0.0

        list(in_order(fill, range(len(self.models))))
        return scores


@dataclass(frozen=True)
class _Member:
    """One kind of model: its scorer for each split, and their scores of the rows held out."""

    scorers: list[Scorer]
    held_out: list[Array]


def _loss(scores: Array, held: LabelledRows) -> float:
    """The summed log loss, which wrong labels leave a proper judge of a model."""
    losses = np.logaddexp(0.0, np.where(held.y, -scores, scores))
    return float(losses.sum() if held.weight is None else losses @ held.weight)


class _ShortRecipe(Recipe):
    def leaves_at(self, rounds: int) -> int:
        """With so few rounds, trees have their full size from the first."""
        return self.leaves


def _recipes(data: LabelledRows, columns: int) -> list[Recipe]:
    """`fit`'s trees, more firmly regularised since the labels are in doubt, and in fewer, longer steps."""
    rows, positives = len(data), int(data.counts()[1])
    rounds, step, own = 181, 0.1, {}
    if rows > _LONG:
        # Long steps would chase wrong labels, so a leaf must first outweigh the spread of a few rows' labels.
        spread = float(np.sqrt(positives * (rows - positives))) / rows
        rounds, step = 64, 0.22
        own = {"lambda_l1": 6 * spread, "max_bin": 63, "bin_construct_sample_cnt": 20_000}
    leaves = int(np.clip(np.sqrt(rows) / 3, 4, 63))
    short: list[Recipe] = []
    for recipe in recipes(rows, positives, columns):
        settings = recipe.settings | {
            "learning_rate": step * (1.4 if recipe.settings.get("extra_trees") else 1),
            "min_data_in_leaf": int(np.clip(rows // 30, 2, 10)),
            "lambda_l2": 5.0,
            **own,
        }
        short.append(_ShortRecipe(recipe.name, settings, leaves, 16, rounds))
    return short


@dataclass(frozen=True)
class _Splits:
    material: TrainingSet
    masks: list[Array]  # The rows that each model must not see.

    def held(self, split: int) -> LabelledRows:
        return self.material.data[np.flatnonzero(self.masks[split])]

    def grow(self, job: tuple[Recipe, int]) -> tuple[Grown, Array]:
        """The trees of one split, and their loss at each checkpoint."""
        recipe, split = job
        data, keys = self.material.data, self.material.tree_keys
        train, held = data[np.flatnonzero(~self.masks[split])], self.held(split)
        numbers, codes = data.rows.numbers.shape[1], data.rows.codes.shape[1]
        grown = grow(
            recipe,
            tree_matrix(train.rows, keys),
            train.y,
            train.weight,
            range(numbers, numbers + codes),
            seed=self.material.seed + split,
            held_out=tree_matrix(held.rows, keys),
            judge=lambda scores: -_loss(scores, held),
        )
        return grown, np.array([_loss(scores, held) for scores in grown.held_out_scores])

    def trees(self, columns: int) -> list[_Member]:
        """Each recipe, stopped at the one number of rounds that is best over all the splits."""
        count = len(self.masks)
        jobs = [(recipe, split) for recipe in _recipes(self.material.data, columns) for split in range(count)]
        results = []
        for result in in_order(self.grow, jobs):
            results.append(result)
            advance("Scoring out of fold", len(results), len(jobs))
        return [self._stopped(results[start : start + count]) for start in range(0, len(jobs), count)]

    def _stopped(self, results: list[tuple[Grown, Array]]) -> _Member:
        longest = np.arange(max(len(losses) for _, losses in results))
        best = int(np.argmin(np.sum([losses.take(longest, mode="clip") for _, losses in results], axis=0)))
        stops = [(grown, min(best, len(losses) - 1)) for grown, losses in results]
        return _Member(
            [TreeScorer(self.material.tree_keys, grown.forest(grown.rounds[at])) for grown, at in stops],
            [grown.held_out_scores[at] for grown, at in stops],
        )

    def logistic(self) -> _Member:
        material, basis = self.material, Basis(self.material.design)
        most = material.rows_that_fit(basis.width) if basis.design.dense else len(material.data)
        scorers: list[Scorer] = []
        solve: Callable[..., LinearFit] = fit_logistic
        for mask in self.masks:
            train = material.data.subset(~mask, most)
            fit = solve(basis.matrix(train.rows), train.y, train.weight)
            solve = partial(fit_logistic, alpha=fit.alpha, start=fit)
            scorers.append(LinearScorer(basis, fit.coef, fit.intercept, np.zeros(basis.width)))
        return _Member(scorers, [scorer.score(self.held(split).rows) for split, scorer in enumerate(scorers)])

    def linear_share(self, linear: _Member, trees: list[_Member]) -> float:
        """How much of the blend the linear model should be."""
        losses = np.zeros(len(_LINEAR_SHARES))
        for split, straight in enumerate(linear.held_out):
            bent, held = np.mean([member.held_out[split] for member in trees], axis=0), self.held(split)
            losses += [_loss(share * straight + (1 - share) * bent, held) for share in _LINEAR_SHARES]
        return _LINEAR_SHARES[int(losses.argmin())]


def _judges(data: LabelledRows) -> Array:
    """Which model scores each fold. A fold with no row in the sample goes to the first."""
    merged = np.arange(FOLDS) // 2 if len(data) > _LONG else np.arange(FOLDS)
    used = np.unique(merged[np.unique(data.fold)])
    return np.where(np.isin(merged, used), np.searchsorted(used, merged), 0)


def cross_fit(material: TrainingSet, notes: list[str]) -> CrossFit:
    """Average two kinds of boosted trees, and logistic regression as far as it helps."""
    data = material.data
    judges = _judges(data)
    splits = _Splits(material, [judges[data.fold] == split for split in range(judges.max() + 1)])
    if any(len(np.unique(data.y[~mask])) < 2 for mask in splits.masks):
        negatives, positives = data.counts()
        raise InputError(
            f"To score each row without its own label, audit needs each class in at least 2 of {FOLDS} "
            f"random folds, and there are only {positives:,} positive and {negatives:,} negative rows"
            f"{'' if data.group is None else ', in too few groups'}. Add data, or give --scores."
        )
    if reason := unavailable():
        notes.append(f"LightGBM could not be loaded ({reason}), so the rows were scored by a linear model.")
    columns = data.rows.numbers.shape[1] + data.rows.codes.shape[1] + len(material.tree_keys)
    trees = splits.trees(columns) if columns and not reason else []
    members = [(member, 1 / len(trees)) for member in trees]
    if not trees or len(data) <= _LONG or not material.design.dense:
        linear = splits.logistic()
        share = splits.linear_share(linear, trees) if trees else 1.0
        members = [(linear, share), *((member, part * (1 - share)) for member, part in members)]
    models = [
        Blend.of([member.scorers[split].scaled(part) for member, part in members if part])
        for split in range(len(splits.masks))
    ]
    return CrossFit(judges, models)
