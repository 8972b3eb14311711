"""The search for a scorecard."""

from itertools import combinations_with_replacement

import numpy as np

from metricfit._learners.cards.questions import totals_by
from metricfit._learners.cards.scorer import Scorecard
from metricfit._learners.cards.search import Draft, Objective, Search
from metricfit._objectives.boosting import sigmoid
from metricfit._types import Array

MOST_POINTS = 5
_POINTS = np.array([3, 2, 4, 1, 5])  # Of equally good ones, the first leaves most room for later items.
_RIDGE = 0.05  # One over the prior variance of an item's log-odds.
_REFITTED = 8  # So many of the steps that promise most are tried.
_SCALES = 24


class PointsSearch(Search):
    card = Scorecard

    def totals(self, draft: Draft) -> Array:
        none = np.zeros(len(self.questions.masses), int)
        return sum((self.questions.holds(item) * points for item, points in draft.items()), none)

    def extended(self, draft: Draft, objective: Objective, former: tuple[int, ...] = ()) -> Draft:
        totals, masses = self.totals(draft), self.questions.masses[:, :2]
        level, count = totals.max() - totals, totals.max() + 1
        inside, whole = self.questions.sums(masses, level, count), totals_by(level, masses, count)
        able = np.setdiff1d(self.convincing(inside, whole)[0], [at for (at,) in draft])
        if not len(able):
            return draft
        moved = inside[able].transpose(2, 0, 1)
        after = np.zeros((2, len(_POINTS), len(able), MOST_POINTS + count))
        after[..., MOST_POINTS:] = (whole.T[:, None] - moved)[:, None]
        for at, points in enumerate(_POINTS):
            after[:, at, :, MOST_POINTS - points : -points] += moved
        points, best = divmod(int(objective(*after).round(12).argmax()), len(able))
        return self._repointed(draft | {(int(able[best]),): int(_POINTS[points])}, objective)

    def _repointed(self, draft: Draft, objective: Objective) -> Draft:
        """The draft after moving one or two items by a point, or rescaling all, for as long as that gains."""
        met, masses = self._patterns([at for (at,) in draft])[1:]
        points, unit = np.array([*draft.values()]), np.eye(len(draft), dtype=int)
        steps = np.array([*map(sum, combinations_with_replacement([0 * unit[0], *unit, *-unit], 2))])
        while True:
            scaled = np.rint(np.outer(np.arange(2, MOST_POINTS + 2), points / points.max())).astype(int)
            rivals = np.vstack([points + steps, scaled]).clip(1, MOST_POINTS)
            totals = rivals @ met.T
            count = totals.max() + 1
            cells = (count * np.arange(1, len(rivals) + 1)[:, None] - 1 - totals).ravel()
            each = totals_by(cells, np.tile(masses, (len(rivals), 1)), count * len(rivals))
            if not (best := objective(*each.T.reshape(2, len(rivals), count)).round(12).argmax()):
                return dict(zip(draft, points.tolist()))
            points = rivals[best]

    def _patterns(self, chosen: list[int]) -> tuple[Array, Array, Array]:
        """Group the rows by their answers. Give each row's group, and each group's answers and masses."""
        bits = self.totals({(at,): 1 << place for place, at in enumerate(chosen)})
        seen = np.bincount(bits) > 0
        group = (seen.cumsum() - 1)[bits]
        met = np.flatnonzero(seen)[:, None] >> np.arange(len(chosen)) & 1
        return group, met, totals_by(group, self.questions.masses[:, :2])

    def for_log_loss(self) -> Draft:
        """Choose the conditions of a logistic regression by adding and swapping, and round its weights."""
        chosen: list[int] = []
        loss, weights = self._fitted(chosen)
        while True:
            rivals = [(*self._fitted(rival), rival) for rival in self._promising(chosen, weights)]
            best = min(rivals, key=lambda rival: rival[0], default=None)
            if best is None or best[0] > loss - 1e-6:
                return self._rounded(chosen, weights[1:]) if chosen else {}
            loss, weights, chosen = best

    def _fitted(self, chosen: list[int]) -> tuple[float, Array]:
        """The loss, with a price for each item, and the weights. An item that lowers the risk will not do."""
        loss, weights = _logistic(*self._patterns(chosen)[1:])
        return np.inf if (weights[1:] <= 0).any() else loss + len(
            chosen
        ) * self.least_evidence**2 / 2, weights

    def _promising(self, chosen: list[int], weights: Array) -> list[list[int]]:
        """The sets, one step away, that a quadratic model of the loss likes best."""
        group, met, _ = self._patterns(chosen)
        X, (pos, neg, _) = np.insert(met, 0, 1, axis=1).astype(float), self.questions.masses.T
        risk = sigmoid(X @ weights)[group]
        curvature = (pos + neg) * risk * (1 - risk)
        values = np.column_stack([pos - (pos + neg) * risk, curvature[:, None] * X[group]])
        sums = self.questions.sums(values, 0 * group, 1)[:, 0]
        inverse = np.linalg.inv((X.T * np.bincount(group, curvature)) @ X + _RIDGE * np.eye(len(weights)))
        # Each condition's weight if it were added, and how it would move the others.
        along = sums[:, 1:] @ inverse
        left = (sums[:, 1] - (along * sums[:, 1:]).sum(axis=1)).clip(min=0) + _RIDGE
        added = (sums[:, 0] / left)[:, None]
        lost = (weights - along * added) ** 2 / (inverse.diagonal() + along**2 / left[:, None])
        # In the place of the intercept, nothing is dropped.
        lost[:, 0] = self.least_evidence**2 if len(chosen) < self.most else np.inf
        gains = added**2 * left[:, None] - lost
        gains[~self.questions.allowed | (added[:, 0] <= 0)] = gains[chosen] = -np.inf
        best = np.argsort(-gains, axis=None, kind="stable")[:_REFITTED]
        steps = (divmod(int(at), len(weights)) for at in best if gains.flat[at] > -np.inf)
        return [[old for at, old in enumerate(chosen, 1) if at != dropped] + [new] for new, dropped in steps]

    def _rounded(self, chosen: list[int], weights: Array) -> Draft:
        """The whole points whose total has the least log loss, of the roundings at many scales."""
        met, masses = self._patterns(chosen)[1:]
        scales = np.geomspace(1 / weights.max(), 2 * MOST_POINTS / np.median(weights), _SCALES)
        rivals = np.unique(np.rint(np.outer(scales, weights)).clip(1, MOST_POINTS).astype(int), axis=0)
        best = min(rivals, key=lambda points: _logistic((met @ points)[:, None], masses, 1e-3)[0])
        return {(at,): points for at, points in zip(chosen, best.tolist())}


def _logistic(X: Array, masses: Array, ridge: float = _RIDGE) -> tuple[float, Array]:
    """The least log loss of grouped rows, by Newton's method, and its weights with the intercept first."""
    X, pos, mass = np.insert(X, 0, 1, axis=1).astype(float), masses[:, 0], masses.sum(axis=1)
    penalty, weights = np.diag([1e-3] + [ridge] * (X.shape[1] - 1)), np.zeros(X.shape[1])
    weights[0] = np.log(max(pos.sum(), 0.5) / max((mass - pos).sum(), 0.5))
    for _ in range(30):
        risk = sigmoid(X @ weights)
        gradient = (mass * risk - pos) @ X + penalty @ weights
        step = np.linalg.solve((X.T * (mass * risk * (1 - risk))) @ X + penalty, gradient)
        weights -= step / max(1, np.abs(X @ step).max() / 3)
        if step @ gradient < 1e-6:
            break
    log_odds = X @ weights
    return float(mass @ np.logaddexp(0, log_odds) - pos @ log_odds + weights @ penalty @ weights / 2), weights
