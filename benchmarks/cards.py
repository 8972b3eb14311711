"""Scorecards against FasterRisk, and lists of rules against imodels, on the raw tables.

python -m benchmarks.cards PYTHON [scorecards] [rules]

PYTHON is that of an environment with `fasterrisk` and `imodels`. The peers' scores are kept from run to run.
"""

import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

import metricfit
from benchmarks import data, raw_tables, tables
from metricfit import metrics
from metricfit._execution.dataset import DataOptions, open_dataset, scan_each
from metricfit._execution.scan import Relay
from metricfit._features.rows import Rows
from metricfit._learners.cards.family import CardFamily
from metricfit._learners.cards.questions import Questions
from metricfit._learners.training_set import TrainingSet
from metricfit._types import Array

MOST_ROWS = 28_000
MEASURES = ("auc", "pauc@0.1", "pauc@0.02")
RULE_LEARNERS = ("GreedyRuleList", "RuleFit", "SkopeRules", "FIGS")


def training_set(frame: object, **options: object) -> TrainingSet:
    """The rows as `fit` gives them to its search for a card."""
    with patch.object(CardFamily, "propose", side_effect=StopIteration) as propose, suppress(StopIteration):
        metricfit.fit(frame, model="scorecard", threads=1, **options)
    return propose.call_args.args[0]


class Case:
    """The first split of a raw table. Of more training rows than `MOST_ROWS`, a random draw is kept."""

    def __init__(self, name: str) -> None:
        (train, self.test), facts = raw_tables.split(name, 0), raw_tables.about()[name]
        kept = np.sort(np.random.default_rng(0).permutation(len(train))[:MOST_ROWS])
        self.name, self.train = name, train.iloc[kept]
        self.roles = {role: facts[role] for role in ("target", "positive", "id")}
        self.truth = self.test[facts["target"]] == facts["positive"]

    def figure(self, measure: str, scores: Array) -> float:
        if measure == "auc":
            return metrics.auc(self.truth, scores)
        return metrics.partial_auc(self.truth, scores, max_fpr=float(measure.partition("@")[2]))

    def ours(self, model: str, measure: str) -> tuple[float, float]:
        """The test figure, and the CPU seconds of the whole fit."""
        start = time.process_time()
        fitted = metricfit.fit(self.train, model=model, metric=measure, threads=1, **self.roles)
        seconds = time.process_time() - start
        return self.figure(measure, fitted.decision_function(self.test)), seconds

    def peer(self, way: str, python: str) -> tuple[Array, float]:
        """A peer's test scores, and its CPU seconds."""
        data.SCRATCH.mkdir(exist_ok=True)
        questions, file = (data.SCRATCH / f"cards-{self.name}-{part}.npz" for part in ("questions", way))
        if not file.exists():
            if not questions.exists():
                self._write_questions(questions)
            subprocess.run(
                [python, Path(__file__).with_name("card_peers.py"), way, questions, file], check=True
            )
        with np.load(file) as saved:
            return saved["scores"], float(saved["seconds"])

    def _write_questions(self, file: Path) -> None:
        """Save every row's answers to the questions that our own search may ask."""
        training = training_set(self.train, **self.roles)
        rows, encoding = training.training_rows(training.whole), training.features.encoding
        with open_dataset(self.test, DataOptions.of()) as dataset:
            test = Rows.join(list(map(encoding.encode, scan_each(dataset, Relay(encoding.schema), stage=""))))
        asked = Questions(rows, rows.y.astype(float), training.features).conditions[::2]
        X, later = (np.column_stack([each.holds(part) for each in asked]) for part in (rows.rows, test))
        np.savez_compressed(file, X=X, y=rows.y, later=later)


def _with_means(lines: dict[str, list[float]]) -> dict[str, Array]:
    untuned = [lines[name] for name in raw_tables.UNTUNED]
    means = {
        "**Mean**": np.mean([*lines.values()], axis=0),
        "Of those kept out of tuning": np.mean(untuned, axis=0),
    }
    return {name: np.array(line) for name, line in lines.items()} | means


def scorecards(python: str) -> None:
    """Each measure has a fit of its own, and the seconds are those of the fit for pauc@0.1."""
    lines = {}
    for case in map(Case, raw_tables.about()):
        (scores, seconds), ours = (
            case.peer("FasterRisk", python),
            [case.ours("scorecard", m) for m in MEASURES],
        )
        figures = [figure for m, (own, _) in zip(MEASURES, ours) for figure in (own, case.figure(m, scores))]
        lines[case.name] = [*figures, ours[1][1], seconds]
    tables.header(["Table", *MEASURES, "CPU seconds"])
    for name, line in _with_means(lines).items():
        *figures, seconds = line.reshape(-1, 2)
        tables.row(
            [name, *("{:.3f} / {:.3f}".format(*pair) for pair in figures), "{:.1f} / {:.0f}".format(*seconds)]
        )


def rules(python: str) -> None:
    lines = {}
    for case in map(Case, raw_tables.about()):
        peers = [case.figure("pauc@0.1", case.peer(way, python)[0]) for way in RULE_LEARNERS]
        lines[case.name] = [case.ours("rules", "pauc@0.1")[0], *peers]
    tables.header(["Table", "metricfit", *RULE_LEARNERS])
    for name, line in _with_means(lines).items():
        tables.row([name, *line], digits=3)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (scorecards, rules)}
    for part in sys.argv[2:] or parts:
        parts[part](sys.argv[1])
