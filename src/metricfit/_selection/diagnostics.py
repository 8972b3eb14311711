"""Notes on what in the training data could make the model, or its figures, mislead."""

import numpy as np

from metricfit._errors import listed
from metricfit._families.training_set import TrainingSet
from metricfit._features.encoding import CATEGORY_LIMIT, Encoding
from metricfit._features.rows import Rows
from metricfit._features.scaling import Scaling
from metricfit._summaries.labelled import LabelledRows, mixed
from metricfit._types import Array
from metricfit.metrics._curve import Curve, value
from metricfit.metrics._spec import Measure

_FEW = 100
_LEAK_AUC = 0.99
_DUPLICATE_SHARE = 0.1
# In widths of a column's usual range.
_FAR = 100
# In standard deviations of a column.
_COARSEST_STEP = 0.1


def number_names(encoding: Encoding, columns: Array) -> str:
    return listed([encoding.source_name(source) for source in encoding.number_sources[columns]])


def few_rows(counts: Array) -> list[str]:
    if counts.min() >= _FEW:
        return []
    kind = "positives" if counts[1] <= counts[0] else "negatives"
    return [
        f"There are only {counts.min()} {kind}. With so few, the figures and the threshold are uncertain."
    ]


def outliers(encoding: Encoding, scaling: Scaling, extremes: Array) -> list[str]:
    overshoot = scaling.overshoot(extremes)
    columns = np.flatnonzero(overshoot.max(axis=0) > _FAR)
    if not len(columns):
        return []
    example = float(encoding.original(columns[0], extremes[overshoot[:, columns[0]].argmax(), columns[0]]))
    return [
        f"Extreme values, such as {example:.4g}, lie far outside the usual range of "
        f"{number_names(encoding, columns)}. These outliers were compressed, so they cannot rule the model."
    ]


def lost_digits(encoding: Encoding, scaling: Scaling) -> list[str]:
    """Name the columns that lie so far from the first rows' centre that float32 blurs their values."""
    columns = np.flatnonzero(np.spacing(np.abs(scaling.shift)) * scaling.factor > _COARSEST_STEP)
    if not len(columns):
        return []
    return [
        f"The first rows are blank or far from the later ones in {number_names(encoding, columns)}, so small "
        "differences between the later values may have been lost. Shuffle the rows, or subtract the offset."
    ]


def full_vocabularies(encoding: Encoding) -> list[str]:
    full = [
        name
        for name, seen in zip(encoding.schema.categories, encoding.vocabularies)
        if len(seen) >= CATEGORY_LIMIT
    ]
    if not full:
        return []
    return [
        f"{listed(full)} reached the limit of {CATEGORY_LIMIT:,} categories, so later values share one. "
        "To hash them all instead, pass --type COLUMN=text."
    ]


def _separation(y: Array, scores: Array) -> float:
    return abs(value(Measure("auc"), Curve.of(y, scores)) - 0.5) + 0.5


def leaks(encoding: Encoding, material: TrainingSet) -> list[str]:
    """Name the columns that on their own all but give the label away."""
    data = material.training(None, 5_000)
    rows, y, suspects = data.rows, data.y, []
    for source, column in zip(encoding.number_sources, rows.numbers.T):
        gaps = np.isnan(column)
        if (
            max(_separation(y, np.where(gaps, 0, column)), _separation(y, gaps) if gaps.any() else 0)
            >= _LEAK_AUC
        ):
            suspects.append(source)
    for source, codes in zip(encoding.code_sources, rows.codes.T):
        # Each half is scored by the other's rates, or a column of unique values would always pass.
        half, rates = np.arange(len(y)) % 2, np.zeros(len(y))
        for side in (0, 1):
            seen = (
                np.bincount(codes[half != side], w[half != side], codes.max() + 1)
                for w in (y, np.ones(len(y)))
            )
            rates[half == side] = ((next(seen) + y.mean()) / (next(seen) + 1))[codes[half == side]]
        if value(Measure("auc"), Curve.of(y, rates)) >= _LEAK_AUC:
            suspects.append(source)
    if rows.sparse is not None and rows.sparse.nnz:
        indices, column = np.unique(rows.sparse.indices, return_inverse=True)
        signed = np.repeat(np.where(y, 1 / y.sum(), -1 / (~y).sum()), np.diff(rows.sparse.indptr))
        suspects += list(
            encoding.sparse_sources(indices[np.abs(np.bincount(column, signed)) >= 2 * _LEAK_AUC - 1])
        )
    if not suspects or data.counts().min() < 10:
        return []
    return [
        f"Possible leak: {listed([encoding.source_name(s) for s in suspects])} alone all but gives the label "
        "away. If it is not known before the outcome, leave it out with --ignore."
    ]


def fingerprints(rows: Rows) -> Array:
    """A 64-bit hash of each row's features."""
    return np.concatenate([_fingerprints(block) for block in rows.blocks(rows.block_rows())])


def _fingerprints(rows: Rows) -> Array:
    cells = np.hstack([rows.numbers.view(np.uint32), rows.codes.view(np.uint32)])
    factors = np.random.default_rng(0).integers(2**63, size=cells.shape[1], dtype=np.uint64) | np.uint64(1)
    prints = cells.astype(np.uint64) @ factors
    if rows.sparse is not None:
        entries = mixed(rows.sparse.indices.astype(np.int64) << 32 | rows.sparse.data.view(np.uint32), 0)
        prints += np.diff(np.concatenate([np.zeros(1, np.uint64), entries.cumsum()])[rows.sparse.indptr])
    return prints


def duplicates(data: LabelledRows) -> list[str]:
    """Warn when many rows have a twin in another fold, which the model may simply remember."""
    # With the fold in the lowest bits, one sort puts twins side by side and in order of fold.
    ordered = np.sort(fingerprints(data.rows) << np.uint64(3) | data.fold)
    kind = ordered >> np.uint64(3)
    starts = np.flatnonzero(np.r_[True, kind[1:] != kind[:-1], True])
    share = np.diff(starts)[ordered[starts[:-1]] != ordered[starts[1:] - 1]].sum() / len(data)
    if share < _DUPLICATE_SHARE:
        return []
    return [
        f"{share:.0%} of the rows have a duplicate in another fold. If these are repeats of one case, the "
        "figures may be too good: remove the repeats, or name the case with --group."
    ]
