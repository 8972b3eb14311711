"""The search for a list of rules. The risk falls down the list, so a threshold flags its first few rules."""

from itertools import combinations

import numpy as np

from metricfit._learners.cards.cuts import log_likelihood
from metricfit._learners.cards.questions import FEWEST_ROWS, totals_by
from metricfit._learners.cards.scorer import RuleList
from metricfit._learners.cards.search import Draft, Objective, Search
from metricfit._types import Array
from metricfit.metrics._tie_groups import ratio

MOST_CONDITIONS = 3
_BEAM = 3  # So many rules are grown further for their value, and as many for their evidence.


class RuleSearch(Search):
    card = RuleList

    def for_log_loss(self) -> Draft:
        return self.improved({}, lambda pos, neg: log_likelihood(pos, neg).sum(axis=-1))

    def totals(self, draft: Draft) -> Array:
        totals = np.zeros(len(self.questions.masses), int)
        for rule, points in _in_order(list(draft)).items():
            totals = np.maximum(totals, self.questions.holds(rule) * points)
        return totals

    def value(self, draft: Draft, objective: Objective) -> float:
        by_rule = totals_by(len(draft) - self.totals(draft), self.questions.masses, len(draft) + 1)
        return float(_valued(by_rule, objective)) if draft else super().value(draft, objective)

    def extended(self, draft: Draft, objective: Objective, former: tuple[int, ...] = ()) -> Draft:
        """Grow a rule a condition at a time, by a beam search, and put it where it gains most."""
        level, rules = len(draft) - self.totals(draft), list(draft)
        best, value, beam = _in_order(rules), self.value(draft, objective), list[tuple[int, ...]]()
        for size in range(MOST_CONDITIONS):
            parents = dict.fromkeys([*beam, *combinations(former, size)])
            grown = [each for parent in parents for each in self._grown(parent, level, len(rules), objective)]
            grown.sort(key=lambda each: -each[0])
            for reached, _, place, rule in grown:
                if (
                    reached > value + 1e-9
                    and rule not in draft
                    and self.questions.is_shared(self.questions.holds(rule) & (level >= place))
                ):
                    best, value = _in_order([*rules[:place], rule, *rules[place:]]), reached
            clearest = sorted(grown, key=lambda each: -each[1])
            beam = [rule for *_, rule in grown[:_BEAM] + clearest[:_BEAM]]
        return best

    def _grown(
        self, parent: tuple[int, ...], level: Array, rules: int, objective: Objective
    ) -> list[tuple[float, float, int, tuple[int, ...]]]:
        """The best rules with one condition more than `parent`, each with its value, evidence and place."""
        questions = self.questions
        inside = questions.sums(questions.masses, level, rules + 1, parent)
        able, z = self.convincing(inside, inside[:2].sum(axis=0))
        if not len(able):
            return []
        inside, whole = inside[able], totals_by(level, questions.masses, rules + 1)
        after = np.empty((rules + 1, len(able), rules + 2, 3))
        for place, by_rule in enumerate(after):
            by_rule[:, :place], by_rule[:, place] = whole[:place], inside[:, place:].sum(axis=1)
            by_rule[:, place + 1 :] = whole[place:] - inside[:, place:]
        values = _valued(after, objective)
        places, values, z = values.argmax(axis=0), values.max(axis=0), z[able]
        kept: list[int] = []
        for merit in (values, z):  # A column's neighbouring cuts would fill the beam.
            order = np.argsort(-merit, kind="stable")
            kept += order[
                np.sort(np.unique(questions.column[able[order]], return_index=True)[1])[:_BEAM]
            ].tolist()
        return [
            (values[at], z[at], places[at], tuple(sorted([*parent, int(able[at])])))
            for at in dict.fromkeys(kept)
        ]


def _in_order(rules: list[tuple[int, ...]]) -> Draft:
    return {rule: len(rules) - at for at, rule in enumerate(rules)}


def _valued(by_rule: Array, objective: Objective) -> Array:
    """The value of each list, from the masses that its rules decide. One that may not be used has -inf."""
    pos, neg, rows = np.moveaxis(by_rule, -1, 0)
    falls = (np.diff(ratio(pos, pos + neg)) < 0).all(axis=-1)
    return np.where(falls & (rows.min(axis=-1) > FEWEST_ROWS - 0.5), objective(pos, neg), -np.inf)
