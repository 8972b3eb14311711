"""--per and --unit when scoring: each unit's highest row in each period, in bounded memory."""

from dataclasses import replace

import numpy as np

from metricfit._errors import InputError
from metricfit._io.schema import Roles, Schema
from metricfit._results import Budget, Interval
from metricfit._scoring.scoring_pass import ScoredBatch
from metricfit.metrics._budget import Cases, periods_in, spread_reach
from metricfit.metrics._curve import Outcomes
from metricfit.metrics._intervals import Estimate, Z
from metricfit.metrics._measure import Measure
from metricfit.metrics._tie_groups import ratio

_CASE_BYTES, _FEWEST_CASES = 200, 100_000


def refuse_noise_with_budget(roles: Roles, rates: object) -> None:
    if roles.has_budget and rates is not None:
        raise InputError(
            "--noise and --checked correct the figures of rows, and cannot go with --per or --unit."
        )


class CaseCollector:
    """The `Cases` of all the rows. Past its memory, it keeps those that the measures can still turn on."""

    def __init__(self, measures: list[Measure], memory: int, *, labelled: bool = True) -> None:
        self._measures, self._labelled = (
            [measure for measure in measures if measure.top is not None],
            labelled,
        )
        self._parts, self._room = list[Cases](), max(memory // _CASE_BYTES, _FEWEST_CASES)

    def update(self, scored: ScoredBatch) -> None:
        if self._labelled:
            rows = scored.labelled
            outcomes = Outcomes(rows.y, rows.scores, rows.weight, None, rows.amount, rows.slots)
        else:  # Each entry's `row` is then its highest row's probability.
            rows = scored.unlabelled()[read := ~np.isnan(scored.scores)]
            outcomes = Outcomes(rows.y, rows.scores, slots=rows.slots)
        cases = Cases.of(outcomes)
        self._add(cases if self._labelled else replace(cases, row=scored.probability[read][cases.row]))

    def merge(self, other: "CaseCollector") -> None:
        for cases in other._parts:
            self._add(cases)

    def _add(self, cases: Cases) -> None:
        self._parts.append(cases)
        if sum(map(len, self._parts)) <= self._room:
            return
        cases = self.cases()
        if all(measure.is_count and measure.kind != "lift" for measure in self._measures):
            cases = cases[
                cases.y | (cases.chances(max([int(m.top or 1) for m in self._measures], default=1)) > 0)
            ]
        if len(cases) > 0.75 * self._room:
            raise InputError(
                "The periods' units do not fit in --memory. Give more, or a count such as prec@100."
            )
        self._parts = [cases]

    def cases(self) -> Cases:
        return Cases.join(self._parts).merged()

    def implied(self) -> dict[str, Interval]:
        """Without labels: the precision of the queues that the probabilities imply."""
        cases, figures = self.cases(), {}
        for measure in (measure for measure in self._measures if measure.kind == "prec" and measure.top):
            expected = np.bincount(cases.member, cases.row * cases.chances(measure.top or 1))
            budgets = cases.budgets(measure.top or 1)
            values = ratio(expected, budgets)
            mean, listed = float(values.mean()), budgets.sum()
            reach = max(spread_reach(values, np.ones(len(values))), Z * np.sqrt(mean * (1 - mean) / listed))
            figures[measure.key] = Estimate(mean, max(mean - reach, 0), min(mean + reach, 1)).as_dict()
        return figures

    def budget(self, schema: Schema) -> Budget:
        periods = periods_in(np.concatenate([cases.period for cases in self._parts])[:, None])
        return Budget(per=schema.roles.per, unit=schema.roles.unit, periods=periods)
