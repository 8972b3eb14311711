"""The weights of a linear model laid out by input, so that a row is scored without building its columns."""

from typing import NamedTuple

import numpy as np

from metricfit._features.basis import Basis
from metricfit._features.design import CATEGORY, MISSING, SPARSE, split_keys
from metricfit._features.encoding import CATEGORY_LIMIT, LARGEST
from metricfit._features.rows import FIRST_CODE, Rows
from metricfit._features.values import place_of
from metricfit._jit import kernel
from metricfit._types import Array


class Terms(NamedTuple):
    """All but those of landmarks."""

    numbers: Array  # Of each scaled number,
    missing: Array  # and of its being missing.
    code_starts: Array  # Where each coded column begins among the next, and where the last one ends.
    by_code: Array
    ramps: Array
    ramp_column: Array
    ramp_start: Array
    ramp_end: Array
    sparse_columns: Array
    sparse: Array

    @classmethod
    def of(cls, basis: Basis, coef: Array) -> "Terms":
        design, ramps = basis.design, basis.ramps
        (kinds, columns, levels), keyed = split_keys(design.keys), coef[design.n_numbers : design.width]
        missing, coded = np.zeros(design.n_numbers), kinds == CATEGORY
        missing[columns[kinds == MISSING]] = keyed[kinds == MISSING]
        coded &= levels < FIRST_CODE + CATEGORY_LIMIT  # No row has a higher code.
        sizes = np.zeros(columns[coded].max(initial=-1) + 1, np.int64)
        np.maximum.at(sizes, columns[coded], levels[coded] + 1)
        starts = np.append(0, sizes.cumsum())
        by_code = np.zeros(starts[-1])
        by_code[starts[columns[coded]] + levels[coded]] = keyed[coded]
        parts = (
            coef[: design.n_numbers],
            missing,
            starts,
            by_code,
            coef[design.width : design.width + len(ramps)],
        )
        parts += (ramps.column, ramps.start, ramps.end, levels[kinds == SPARSE], keyed[kinds == SPARSE])  # type: ignore[assignment]
        return cls(*map(np.array, parts))  # Copies are writable, so the kernel is compiled for one kind.

    def sums(self, rows: Rows, scaled: Array) -> Array:
        out = np.empty(len(scaled))
        _add_up(rows.numbers, scaled, rows.codes, *rows.entries(), *self, out)
        return out


@kernel
def _add_up(
    cells: Array,
    scaled: Array,
    codes: Array,
    data: Array,
    indices: Array,
    indptr: Array,
    numbers: Array,
    missing: Array,
    code_starts: Array,
    by_code: Array,
    ramps: Array,
    ramp_column: Array,
    ramp_start: Array,
    ramp_end: Array,
    sparse_columns: Array,
    sparse: Array,
    out: Array,
) -> None:
    for i in range(len(out)):
        total = 0.0
        for j in range(len(numbers)):
            total += missing[j] if cells[i, j] != cells[i, j] else numbers[j] * scaled[i, j]
        for j in range(len(code_starts) - 1):
            at = code_starts[j] + codes[i, j]
            total += by_code[at] if at < code_starts[j + 1] else 0.0
        for k in range(len(ramps)):
            start, end = ramp_start[k], ramp_end[k]
            total += ramps[k] * ((min(max(scaled[i, ramp_column[k]], start), end) - start) / (end - start))
        first, last = (indptr[i], indptr[i + 1]) if len(indptr) else (0, 0)
        for k in range(first, last):
            at = place_of(sparse_columns, indices[k])
            if at >= 0:
                total += sparse[at] * min(max(data[k], -LARGEST), LARGEST)
        out[i] = total
