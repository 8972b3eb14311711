"""From the summary of a pass to a model: plan the folds, run the contest, and describe the winner."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metricfit._execution.executor import Workers
from metricfit._families.candidate import Candidate, FittedCandidate, learn_basis, standardised
from metricfit._families.lineup import line_up
from metricfit._families.pairing import LINEAR_FAMILIES
from metricfit._families.streaming import StreamingFit
from metricfit._families.training_set import TrainingSet
from metricfit._features.drift import Profile
from metricfit._features.rows import Rows
from metricfit._features.scaling import Scaling
from metricfit._files import PathLike
from metricfit._io.table import Table
from metricfit._model.predictor import Predictor
from metricfit._selection import diagnostics as checks
from metricfit._selection.search import ModelSearch, Outcome
from metricfit._selection.splits import evened, make_plan, require_both_classes, split_by_time, time_cut
from metricfit._selection.thresholds import Figures, measure_up
from metricfit._selection.ties import allow_for_ties
from metricfit._summaries.labelled import FOLDS, LabelledRows
from metricfit._summaries.moments import FoldMoments, moments_fit
from metricfit._summaries.passes import second_pass
from metricfit._summaries.table import TableSummary
from metricfit._types import Array
from metricfit._workflows.goal import Goal
from metricfit._workflows.model import Model
from metricfit._workflows.options import DataOptions
from metricfit.metrics._curve import Curve
from metricfit.noise._rates import Rates, checked_curves, settle_curve

_PROFILE_ROWS = 10_000
# A leaking column is looked for only in a model this good.
_SUSPICIOUS_AUC = 0.98


@dataclass
class Training:
    summary: TableSummary
    goal: Goal
    options: DataOptions
    notes: list[str]
    source: tuple[Table, Workers] | None = None  # Where the data can be read again.
    follower: StreamingFit | None = None
    passes: int = field(default=1, init=False)

    def run(self) -> Model:
        summary, goal = self.summary, self.goal
        encoding, schema = summary.encoding, summary.encoding.schema
        self.notes += summary.tally.notes(schema)
        labels = summary.tally.label_pair(schema)
        require_both_classes(summary.sample.seen, labels)
        rule = goal.rule.as_share(summary.sample.mass.sum())

        contest = self._set_up()
        contest.run_trials()
        rates = self._rates(contest, contest.first_scores()) if goal.noise else None
        outcome = contest.finish(rates.applied if rates else (0.0, 0.0), self.notes)
        rates = self._rates(contest, outcome.honest) if goal.noise else None
        self.notes += rates.notes if rates else []
        outcome, met = allow_for_ties(
            contest, outcome, rule, rates.applied if rates else (0.0, 0.0), self.notes
        )
        # A stand-in for the user's rule has nothing to tell them.
        notes = self.notes if met is rule else []
        figures = self._figures = measure_up(contest, outcome, goal.measure, met, rates, notes)

        self._check(figures)
        profile = Profile.learn(_plain_sample(self._material.data, summary.sample.cutoff))
        self._fitted = Predictor(
            encoding, outcome.blend, figures.calibration, figures.threshold, labels, profile
        )
        self._described = self._describe(contest, outcome, figures, labels[1])
        return Model(self._fitted, self._described)

    def write_report(self, path: PathLike, source: str) -> None:
        """Write the report of the model that `run` made."""
        from metricfit._model.influence import effects, importance
        from metricfit._report.content import Content
        from metricfit._report.html import write_report

        fitted, figures = self._fitted, self._figures
        columns = importance(fitted, self._material)
        content = Content(
            "fit", self._described, source, self._material.measure, figures.curve, figures.corrected
        )
        content.threshold, content.calibration, content.columns = (
            fitted.threshold,
            fitted.calibration,
            columns,
        )
        if self.goal.family == "additive":
            content.effects = effects(fitted, self._material, [name for name, _ in columns[:20]])
        write_report(content, path)

    def _set_up(self) -> ModelSearch:
        summary, goal, options = self.summary, self.goal, self.options
        data, complete = summary.sample.rows(), summary.sample.complete
        cut = None if data.time is None else time_cut(data)
        if cut is not None:
            data = split_by_time(data, cut)
        elif complete:
            data = evened(data)
        scaling = Scaling.learn(data.rows.numbers)
        misled = summary.scaling.misled(scaling, data.rows.numbers, summary.extremes)
        measure = goal.measure.as_share(summary.sample.mass.sum())
        linear_scaling = scaling if len(misled) else summary.scaling
        material = self._material = TrainingSet(
            data, scaling, linear_scaling, measure, options.memory, options.seed
        )

        followed = self._followed()
        moments = self._moments(misled, cut) if goal.tries_exact and not complete else None
        candidates = followed or line_up(goal.family, goal.solver, material, moments, self.notes)
        if not complete:
            self.notes.append(self._sample_note(moments is not None, bool(followed)))
        # The landmarks of a second pass come from the last fold, which therefore cannot be held out.
        most_folds = FOLDS - (moments is not None and goal.family == "kernel")
        plan = make_plan(data, linear=goal.family == "linear", most_folds=most_folds, reserve=bool(followed))
        return ModelSearch(candidates, material, plan)

    def _followed(self) -> list[Candidate]:
        """The solver that ran during the pass, if one did."""
        material = self._material
        found = self.follower and self.follower.finish(material.design)
        if not found:
            return []
        self.notes += found[1].warnings
        return [
            FittedCandidate(
                f"linear {self.goal.solver}", "linear", material, standardised(*found, material.reference)
            )
        ]

    def _moments(self, misled: Array, cut: float | None) -> FoldMoments | None:
        """Moments of every row: those of the pass if they serve, else those of a second, if possible."""
        summary, material = self.summary, self._material
        if summary.moments is not None and not len(misled):
            return summary.moments if summary.moments.folds else None
        family = self.goal.family if self.goal.family in LINEAR_FAMILIES else "linear"
        basis = learn_basis(family, material, material.data.subset(material.data.fold == FOLDS - 1, 4096))
        source = self.source if moments_fit(basis, material.memory) else None
        if len(misled) and family == "linear":
            names = checks.number_names(summary.encoding, misled)
            remedy = (
                "The data was read a second time." if source else "Their scale was learned from the sample."
            )
            self.notes.append(f"The first rows are unlike the later ones in {names}. {remedy}")
        if source is None:
            return None
        self.passes = 2
        return second_pass(summary.encoding, basis, cut, *source, self.options.seed)

    def _sample_note(self, exact: bool, followed: bool) -> str:
        kept = f"a sample of {len(self._material.data):,} of the {self.summary.sample.seen.sum():,} rows"
        if followed and self.follower:
            return f"The solver saw {self.follower.rows:,} rows as they came. The figures come from {kept}."
        if exact and self.goal.solver == "exact":
            return f"The exact solver learned from every row. The threshold and the figures come from {kept}."
        if exact:
            return f"The exact solver learned from every row, and the others from {kept} (see --memory)."
        return f"The model was trained on {kept}. A larger --memory keeps more."

    def _rates(self, contest: ModelSearch, scores: Array) -> Rates:
        checked, judge, held = self._material.data.checked, contest.judge, contest.held
        verified = None
        if checked is not None:
            verified = checked_curves(
                judge.y, scores, self.summary.sample.checked_weight()[held], checked[held]
            )
        return settle_curve(self.goal.noise, Curve.of(judge.y, scores, judge.weight), verified)

    def _check(self, figures: Figures) -> None:
        summary, material = self.summary, self._material
        if figures.summary["metrics"]["auc"]["value"] >= _SUSPICIOUS_AUC:
            self.notes += checks.leaks(summary.encoding, material)
        self.notes += checks.few_rows(summary.sample.seen)
        self.notes += checks.outliers(summary.encoding, material.scaling, summary.extremes)
        self.notes += checks.lost_digits(summary.encoding, material.scaling)
        self.notes += checks.full_vocabularies(summary.encoding)
        self.notes += checks.duplicates(material.data)

    def _describe(
        self, contest: ModelSearch, outcome: Outcome, figures: Figures, positive: Any
    ) -> dict[str, Any]:
        seen, held = self.summary.sample.seen, contest.judge.y
        return {
            "rows": int(seen.sum()),
            "positives": int(seen[1]),
            "positive_label": positive,
            **({"weighted": True} if self.summary.encoding.schema.roles.weight else {}),
            "metric": self.goal.measure.key,
            **figures.summary,
            "threshold": figures.threshold,
            "threshold_rule": self.goal.rule.text,
            "chosen": outcome.chosen,
            "candidates": outcome.candidates,
            "held_out": {"rows": len(held), "positives": int(held.sum()), "method": contest.plan.method},
            "passes": self.passes,
            "notes": list(dict.fromkeys(self.notes)),
        }


def _plain_sample(data: LabelledRows, cutoff: Array) -> Rows:
    """Rows drawn at one rate from both classes, as new rows will come."""
    fair = np.flatnonzero(data.priority < cutoff.min())
    return data.rows[fair[:: -(-len(fair) // _PROFILE_ROWS)]]
