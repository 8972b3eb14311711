"""What the candidates of one fit share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metricfit._features.design import DENSE_LIMIT, SPARSE, Design, commonest, count_keys, split_keys
from metricfit._features.rows import Rows
from metricfit._features.scaling import Scaling
from metricfit._summaries.labelled import LabelledRows, thin
from metricfit._types import Array
from metricfit.metrics._spec import Measure

_REFERENCE_ROWS = 4_000
_FEWEST_ROWS = 5_000
_TREE_SPARSE_COLUMNS = 2_000


@dataclass
class TrainingSet:
    data: LabelledRows  # The sample, weighted to stand for every row.
    scaling: Scaling  # Learned from the sample.
    linear_scaling: Scaling  # The prefix's unless that misled, so a linear model is the same in any memory.
    measure: Measure
    memory: int
    seed: int

    @cached_property
    def key_counts(self) -> tuple[Array, Array]:
        return count_keys(self.data.rows)

    @cached_property
    def design(self) -> Design:
        return Design(self.linear_scaling, self.key_counts[0])

    @cached_property
    def narrow_design(self) -> Design:
        """A dense design, without the rarest categories and sparse columns if there are too many."""
        return Design(self.scaling, commonest(*self.key_counts, DENSE_LIMIT - len(self.scaling.shift)))

    @cached_property
    def tree_keys(self) -> Array:
        """The sparse columns that trees may split on."""
        return self.common_sparse_keys(_TREE_SPARSE_COLUMNS)

    def common_sparse_keys(self, most: int) -> Array:
        keys, counts = self.key_counts
        sparse = split_keys(keys)[0] == SPARSE
        return commonest(keys[sparse], counts[sparse], most)

    @cached_property
    def reference(self) -> Rows:
        """Rows on which each linear fit is standardised, so that all folds' scores have one scale."""
        data = self.data
        return data.rows[thin(data.y, data.priority, np.ones(len(data), bool), _REFERENCE_ROWS)]

    def training(self, without: int | None, most: int) -> LabelledRows:
        """Up to `most` rows outside a fold."""
        if without is None and len(self.data) <= most:
            return self.data
        return self.data.subset(self.data.fold != without, most)

    def rows_that_fit(self, width: int) -> int:
        """How many dense float32 rows of this width one fit may hold."""
        return max(self.memory // 2 // (4 * max(width, 1)), _FEWEST_ROWS)
