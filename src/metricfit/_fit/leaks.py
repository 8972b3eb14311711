"""Looking for columns that give the label away.

A near-perfect model may only have an easy task. It is a leak's mark that a few columns tell all, while the
others, which would make an ordinary model, add nothing.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._errors import listed
from metricfit._features.encoding import Encoding
from metricfit._features.rows import ColumnMask, Rows
from metricfit._findings import Finding
from metricfit._fit.probe import Probe
from metricfit._learners.training_set import TrainingSet
from metricfit._model.predictor import Blend
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC, value

_LEAK_AUC = 0.99
_ORDINARY = 0.6, 0.92  # The range of an ordinary model's AUC.
_SHUFFLED_CELLS, _MOST_REMOVED = 12_000, 3


def check_leaks(training: TrainingSet, probe: Probe, blend: Blend, auc: float) -> list[Finding]:
    """Name the columns to which a near-perfect blend owes its held-out `auc`."""
    encoding, data = training.features.encoding, training.training_rows(training.whole, 5_000)
    if data.counts().min() < 10:
        return []
    suspects = list(_flags(encoding, data))  # Those need no further proof.
    if not suspects:
        suspects = list(_telling_alone(encoding, data)) or _needed(encoding, probe, blend)
        if not suspects or not _others_are_ordinary(encoding, probe, suspects):
            return []
    names = [encoding.source_name(source) for source in suspects]
    message = (
        f"Possible leak: the AUC is {auc:.3f}, and it comes from {listed(names)} alone. Leave out with "
        "--ignore whatever is not known before the outcome."
    )
    return [Finding.warning("leak", message, names)]


def _flags(encoding: Encoding, data: LabelledRows) -> Iterator[int]:
    """The sources that all but repeat the label: as one of two values, as a blank, or as a word."""
    rows, y = data.rows, data.y
    sources = np.append(encoding.number_sources, encoding.code_sources)
    for source, column in zip(sources, [*rows.numbers.T, *np.where(rows.codes, rows.codes, np.nan).T]):
        gaps = np.isnan(column)
        flags = [gaps] if len(np.unique(column[~gaps])) > 2 else [gaps, column == column[gaps.argmin()]]
        if any(abs(flag[y].mean() - flag[~y].mean()) >= 2 * _LEAK_AUC - 1 for flag in flags):
            yield source
    if rows.sparse is not None and rows.sparse.nnz:
        indices, column = np.unique(rows.sparse.indices, return_inverse=True)
        signed = np.repeat(np.where(y, 1 / y.sum(), -1 / (~y).sum()), np.diff(rows.sparse.indptr))
        yield from encoding.sparse_sources(indices[np.abs(np.bincount(column, signed)) >= 2 * _LEAK_AUC - 1])


def _telling_alone(encoding: Encoding, data: LabelledRows) -> Iterator[int]:
    """The numbers and categories that on their own all but separate the classes."""
    rows, y = data.rows, data.y
    for source, column in zip(encoding.number_sources, rows.numbers.T):
        if abs(value(AUC, Curve.of(y, np.nan_to_num(column))) - 0.5) >= _LEAK_AUC - 0.5:
            yield source
    for source, codes in zip(encoding.code_sources, rows.codes.T):
        # Each half is scored by the other's rates, or a column of unique values would always pass.
        half, rates = np.arange(len(y)) % 2, np.zeros(len(y))
        for side in (0, 1):
            other = half != side
            positives = np.bincount(codes[other], y[other], codes.max() + 1)
            seen = np.bincount(codes[other], minlength=codes.max() + 1)
            rates[~other] = ((positives + y.mean()) / (seen + 1))[codes[~other]]
        if value(AUC, Curve.of(y, rates)) >= _LEAK_AUC:
            yield source


def _needed(encoding: Encoding, probe: Probe, blend: Blend) -> list[int]:
    """The few sources that the blend cannot do without, as an amount repaid beside the amount lent."""
    rows, sources = probe.rows, np.union1d(encoding.number_sources, encoding.code_sources)
    if not 1 < len(sources) <= _SHUFFLED_CELLS // 60:
        return []
    few = rows.subset(np.ones(len(rows), bool), min(_SHUFFLED_CELLS // len(sources), 600))
    order = np.random.default_rng(probe.seed).permutation(len(few))
    shuffled = Rows.join([encoding.shuffled(few.rows, source, order) for source in sources])
    each = blend.score(shuffled).reshape(len(sources), -1)
    left = np.array([value(AUC, Curve.of(few.y, scores)) for scores in each])
    needed = sources[left < _ORDINARY[1]]
    return needed.tolist() if len(needed) <= _MOST_REMOVED else []


def _others_are_ordinary(encoding: Encoding, probe: Probe, suspects: list[int]) -> bool:
    """Whether rough models are ordinary without the suspects, and lose nothing without the other columns."""
    if (draw := probe.shuffled()) is None:
        return False

    def reached(*, suspected: bool | None) -> float:
        """The best AUC without the columns that are suspected, or are not."""
        numbers, codes = (
            tuple(np.flatnonzero(np.isin(sources, suspects) == suspected).tolist())
            for sources in (encoding.number_sources, encoding.code_sources)
        )
        draws = (replace(draw, fit=fit) for fit in dict.fromkeys(probe.fits))
        return max(value(AUC, each.outcomes(ColumnMask(numbers, codes)).curve) for each in draws)

    if not _ORDINARY[0] < reached(suspected=True) < _ORDINARY[1]:
        return False
    return reached(suspected=False) > reached(suspected=None) - (1 - _LEAK_AUC) / 2
