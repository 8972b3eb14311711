"""Looking for a column that gives the label away."""

from dataclasses import replace

import numpy as np

from metricfit._errors import listed, quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import ColumnMask, Rows
from metricfit._findings import Finding
from metricfit._fit.probe import Probe
from metricfit._learners.training_set import TrainingSet
from metricfit._model.predictor import Blend
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC, value

_LEAK_AUC, _ORDINARY_AUC, _COLLAPSE = 0.99, 0.92, 0.06
_SHUFFLED_CELLS, _MOST_REMOVED = 12_000, 3


def check_leaks(training: TrainingSet, probe: Probe, blend: Blend, auc: float) -> list[Finding]:
    """Name the columns to which a near-perfect blend owes its held-out `auc`."""
    return _alone(training) or _beside_others(training.features.encoding, probe, blend, auc)


def _beside_others(encoding: Encoding, probe: Probe, blend: Blend, auc: float) -> list[Finding]:
    """Name the columns without which a near-perfect model is an ordinary one."""
    rows, sources = probe.rows, np.union1d(encoding.number_sources, encoding.code_sources)
    if not 1 < len(sources) <= _SHUFFLED_CELLS // 60 or (draw := probe.shuffled()) is None:
        return []
    few = rows.subset(np.ones(len(rows), bool), min(_SHUFFLED_CELLS // len(sources), 600))
    order = np.random.default_rng(probe.seed).permutation(len(few))
    parts = {
        source: ColumnMask(
            tuple(np.flatnonzero(encoding.number_sources == source).tolist()),
            tuple(np.flatnonzero(encoding.code_sources == source).tolist()),
        )
        for source in sources
    }

    # Shuffling a column costs a model at least as much as learning without it, so it finds the few to try.
    shuffled = Rows.join([encoding.shuffled(few.rows, source, order) for source in parts])
    each = blend.score(shuffled).reshape(len(parts), -1)
    left = {source: value(AUC, Curve.of(few.y, scores)) for source, scores in zip(parts, each)}
    worst = sorted(left, key=left.__getitem__)[:_MOST_REMOVED]
    suspects = [source for source in worst if left[source] < _ORDINARY_AUC]

    def reached(without: ColumnMask | None) -> float:
        return max(
            value(AUC, replace(draw, fit=fit).outcomes(without).curve) for fit in dict.fromkeys(probe.fits)
        )

    removed = {source: rest for source in suspects if (rest := reached(parts[source])) < _ORDINARY_AUC}
    # The rough model may be ordinary whatever it is given.
    whole = reached(None) if removed else 0.0
    removed = {encoding.source_name(s): rest for s, rest in removed.items() if rest < whole - _COLLAPSE}
    if not removed:
        return []
    falls = " and ".join(f"{rest:.2f} without {quote(name)}" for name, rest in removed.items())
    message = (
        f"Possible leak: the AUC is {auc:.3f}, but about {falls}. A column can give the label away beside "
        "others, as an amount repaid does beside the amount lent. If it is not known before the outcome, "
        "leave it out with --ignore."
    )
    return [Finding.warning("leak", message, removed)]


def _separation(y: Array, scores: Array) -> float:
    return abs(value(AUC, Curve.of(y, scores)) - 0.5) + 0.5


def _alone(training: TrainingSet) -> list[Finding]:
    """Name the columns that on their own all but give the label away."""
    encoding, data = training.features.encoding, training.training_rows(training.whole, 5_000)
    rows, y, suspects = data.rows, data.y, []
    for source, column in zip(encoding.number_sources, rows.numbers.T):
        gaps = np.isnan(column)
        by_gaps = _separation(y, gaps) if gaps.any() else 0
        if max(_separation(y, np.where(gaps, 0, column)), by_gaps) >= _LEAK_AUC:
            suspects.append(source)
    for source, codes in zip(encoding.code_sources, rows.codes.T):
        # Each half is scored by the other's rates, or a column of unique values would always pass.
        half, rates = np.arange(len(y)) % 2, np.zeros(len(y))
        for side in (0, 1):
            other = half != side
            positives = np.bincount(codes[other], y[other], codes.max() + 1)
            seen = np.bincount(codes[other], minlength=codes.max() + 1)
            rates[~other] = ((positives + y.mean()) / (seen + 1))[codes[~other]]
        if value(AUC, Curve.of(y, rates)) >= _LEAK_AUC:
            suspects.append(source)
    if rows.sparse is not None and rows.sparse.nnz:
        indices, column = np.unique(rows.sparse.indices, return_inverse=True)
        signed = np.repeat(np.where(y, 1 / y.sum(), -1 / (~y).sum()), np.diff(rows.sparse.indptr))
        telling = np.abs(np.bincount(column, signed)) >= 2 * _LEAK_AUC - 1
        suspects.extend(encoding.sparse_sources(indices[telling]))
    if not suspects or data.counts().min() < 10:
        return []
    names = [encoding.source_name(source) for source in suspects]
    message = (
        f"Possible leak: {listed(names)} alone all but gives the label away. "
        "If it is not known before the outcome, leave it out with --ignore."
    )
    return [Finding.warning("leak", message, names)]
