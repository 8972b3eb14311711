"""What `fit` does for a scorecard or a list of rules: choose one card, and forecast that very card.

The folds' cards have other items and other ties than the saved one, so their scores could set no threshold
for it. Its own totals are used instead. The folds tell how much those flatter it, and that is taken out.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._fit.blending import Choice, Criterion, HeldOutScores
from metricfit._fit.config import FitConfig
from metricfit._fit.read import Sample
from metricfit._fit.search import BlendSearch, SearchResult, paired_gain, search
from metricfit._fit.splits import SplitPlan
from metricfit._forecast.forecast import ModelForecast
from metricfit._forecast.totals import risk_by_total
from metricfit._learners.cards.questions import MOST_ROWS
from metricfit._learners.cards.scorer import card_of
from metricfit._learners.family import Effort, Task
from metricfit._learners.registry import Families
from metricfit._learners.training_set import LabelNoise, TrainingSet
from metricfit._model.predictor import Blend, Predictor
from metricfit._results import CardItem, CardResult, DefaultResult
from metricfit._runtime import no_deadline, within
from metricfit._sampling import Split
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._tie_groups import non_decreasing

LUCK_WIDENING = 1.15  # The luck that is taken out has an error of its own.
_COMPARED_ROWS = 150  # The default model is tried on splits until they hold so many of the rarer class.


class _OneOf(HeldOutScores):
    """Gives the whole blend to the candidate with the best measure."""

    def choose(self, criterion: Criterion, rows: Array) -> Choice:
        criterion = criterion[rows]
        values = [criterion.value(scores[0, rows]) if criterion.able else 0 for scores in self.scores]
        return Choice([0] * len(values), np.eye(len(values))[np.argmax(values)])

    def hopeless(self, criterion: Criterion, rows: Array) -> list[bool]:
        """None: the usual test heeds AUC too, which a card for the top of the list gives up on purpose."""
        return [False] * len(self.scores)


class _HeldOutPart(NamedTuple):
    """Some of a split's held-out rows, and the card that a search without them gave."""

    split: Split
    rows: Array
    blend: Blend


class CardSearch(BlendSearch):
    held_out_scores, keeps_scorers = _OneOf, True

    def _on_scale_of(self, blend: Blend, choice: Choice) -> tuple[Array, Array, None]:
        rows = self.training.scored[self.tested]
        totals = blend.score(rows.rows)
        curve = rows.given_curve(totals)
        shares = (curve.groups.tp + curve.groups.fp) / curve.total
        luck = sum(self._luck(part, blend, shares) for part in self._held_out_parts())
        totals = _with_positives(rows, totals, curve, curve.groups.tp - luck)
        return totals, totals, None

    def _held_out_parts(self) -> Iterator[_HeldOutPart]:
        (criterion, rows), parts = self._choosers(), self._parts
        chosen = np.empty(len(parts), int)
        for part in np.unique(parts):
            chosen[parts == part] = self._scores.choose(criterion, rows[parts[rows] != part]).shares.argmax()
        ends = np.cumsum([len(split.test) for split in self.plan.splits])
        for at, (split, of_split) in enumerate(zip(self.plan.splits, np.split(chosen, ends))):
            for candidate in np.unique(of_split):
                card = self._standing[candidate].scorer(at, 0)
                yield _HeldOutPart(split, split.test[of_split == candidate], Blend([card]))

    def _luck(self, part: _HeldOutPart, saved: Blend, shares: Array) -> Array:
        """The positives that the saved card finds among a part's rows only for having learned from them.

        That is its lead over the part's card there, less its lead on rows that both have learned. In a
        backtest those are of an earlier time, and are left out.
        """
        test = self.training.scored[part.rows]
        luck = _lead(test, saved, part.blend, shares)
        if part.split.by_folds:
            train = self.training.data.subset(part.split.train, MOST_ROWS)
            luck -= _lead(train, saved, part.blend, shares) * test.masses()[1] / train.masses()[1]
        return luck


def _lead(rows: LabelledRows, first: Blend, second: Blend, shares: Array) -> Array:
    """How many more positives the first card has in each top share of the rows."""
    curves = (rows.given_curve(blend.score(rows.rows)).groups for blend in (first, second))
    ahead, behind = (np.interp(shares * curve.total, curve.tp + curve.fp, curve.tp) for curve in curves)
    return ahead - behind


def _with_positives(rows: LabelledRows, totals: Array, curve: Curve, tp: Array) -> Array:
    """Deal the totals anew, each to as many rows, so that `tp` positives lie above each cut of `curve`."""
    flagged, dealt = curve.groups.tp + curve.groups.fp, totals.copy()
    tp = non_decreasing(tp.clip(flagged - curve.negatives, flagged))
    weight = np.ones(len(rows)) if rows.given_weight is None else rows.given_weight
    order = np.lexsort((rows.priority, -totals))
    for label, above in ((True, tp), (False, non_decreasing(flagged - tp))):
        at = order[(rows.given_y[order] == label) & (weight[order] > 0)]
        dealt[at] = curve.scores[above[1:-1].searchsorted(weight[at].cumsum() - weight[at] / 2)]
    return dealt


def search_card(
    sample: Sample, training: TrainingSet, noise: LabelNoise, splits: SplitPlan, config: FitConfig
) -> SearchResult:
    """Find the best card, and if there is time, what it gives up against the default model."""
    found = search(sample, training, noise, splits, config, CardSearch)
    if found.hurried or config.limit.for_training <= 0:
        return found
    with within(config.limit.for_training):
        return replace(found, default=_against_default(found, config.families.task))


def _against_default(found: SearchResult, task: Task) -> DefaultResult | None:
    """Run the default search on the first splits, and compare the two on the rows that those hold out."""
    training, splits = replace(found.training, full=None), found.splits.splits
    rare = np.cumsum([np.bincount(training.scored.y[split.test], minlength=2).min() for split in splits])
    plan = found.splits.shortened(1 + int(rare[:-1].searchsorted(_COMPARED_ROWS)), refit=False)
    families = Families.of("auto", replace(task, effort=min(task.effort, Effort.NORMAL), max_items=None))
    with no_deadline():
        tried = BlendSearch(training, families.propose(training), plan)
    tried.run()
    default, rows = tried.result(), training.scored.labels[plan.tested]
    criterion = Criterion(training.measure, rows.given_y, rows.given_weight)
    if default.hurried or not criterion.able:
        return None
    loss = paired_gain(
        criterion, (default.cross_fitted, found.scores[: len(rows)]), rows.group, LUCK_WIDENING
    )
    value = criterion.value(default.cross_fitted)
    return DefaultResult(metric=training.measure_key, value=value, lead=loss.as_dict(), rows=len(rows))


def card_result(
    sample: Sample, found: SearchResult, predictor: Predictor, forecast: ModelForecast
) -> CardResult | None:
    """The card in words, with the risk at each total."""
    if (card := card_of(predictor.blend.parts)) is None:
        return None
    drawn, encoding = sample.drawn.rows(), predictor.encoding
    totals = np.concatenate([card.score(block) for block in drawn.rows.blocks(MOST_ROWS)])
    counted = Curve.of(drawn.y, totals, 1 / sample.drawn.chances(drawn))
    return CardResult(
        kind=card.kind,
        items=[
            CardItem(condition=item.words(encoding), columns=item.columns(encoding), points=item.points)
            for item in card.items
        ],
        totals=risk_by_total(card.kind, forecast, counted),
        by_amount=predictor.expected is not None,
        default=found.default,
    )
