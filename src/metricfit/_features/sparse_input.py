"""The kind of column that holds the entries of a sparse matrix or a LIBSVM file."""

from dataclasses import dataclass

import numpy as np

from metricfit._features import one_row
from metricfit._features.columns import Encoded, Head, KnownValues, NumberColumns, number_input
from metricfit._features.graph import Graph, GraphColumns
from metricfit._features.rows import SPARSE_WIDTH, keep_entries, sparse_block
from metricfit._io.schema import Batch, Schema
from metricfit._jit import kernel
from metricfit._saved import saved_count
from metricfit._types import Array, Matrix, State

# Sparse input is kept as plain columns when it is this narrow and at least this full.
_DENSE_COLUMNS, _DENSE_SHARE = 1024, 0.03


@dataclass
class SparseInput(NumberColumns):
    """LIBSVM rows or a SciPy matrix. A table of this kind has no other.

    The indices in `dense` become encoded numbers, and are the `names`. The rest stay in the sparse block.
    """

    key = "sparse"

    dense: range

    @classmethod
    def learn(cls, schema: Schema, names: tuple[str, ...], head: Head) -> "SparseInput":
        blocks = [batch.sparse[:rows] for batch, rows in head if batch.sparse is not None]
        indices = np.concatenate([block.indices for block in blocks] or [[]])
        dense = range(0)
        if len(indices) and indices.max() < _DENSE_COLUMNS:
            span = range(min(int(indices.min()), 1), int(indices.max()) + 1)
            if len(indices) >= _DENSE_SHARE * (sum(block.shape[0] for block in blocks) * len(span)):
                dense = span
        return cls(schema, tuple(map(str, dense)), dense)

    def encode(self, batch: Batch, *, learn: bool = False) -> Encoded:
        block: Matrix = batch.sparse
        if not self.dense:
            return Encoded(sparse=sparse_block(block.data, block.indices, block.indptr))
        numbers = np.zeros((batch.rows, len(self.dense)), block.dtype)
        if _spread(block.data, block.indices, block.indptr, self.dense.start, numbers):
            outside = (block.indices < self.dense.start) | (block.indices >= self.dense.stop)
            return Encoded(numbers, sparse=keep_entries(block, outside, block.indices, SPARSE_WIDTH))
        empty = sparse_block(block.data[:0].copy(), np.empty(0, int), np.zeros(batch.rows + 1, int))
        return Encoded(numbers, sparse=empty)

    def encode_one(self, cells: list[float]) -> Encoded:
        raise one_row.NeedsBatchPath

    def to_graph(self, graph: Graph, known: KnownValues) -> GraphColumns:
        return GraphColumns([number_input(graph, self.schema, name).filled(0) for name in self.names], [], {})

    def to_state(self) -> State:
        return {"dense": [self.dense.start, self.dense.stop]}

    @classmethod
    def from_state(cls, schema: Schema, names: tuple[str, ...], state: State) -> "SparseInput":
        start, stop = (saved_count(end, 0, _DENSE_COLUMNS) for end in state["dense"])
        return cls(schema, tuple(map(str, range(start, stop))), range(start, stop))


@kernel
def _spread(data: Array, indices: Array, indptr: Array, start: int, dense: Array) -> int:
    """Add the entries of the columns from `start` to `dense`. Return how many lie outside it."""
    outside = 0
    for i in range(len(dense)):
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = np.uint64(indices[k] - start)
            if j < np.uint64(dense.shape[1]):
                dense[i, j] += data[k]
            else:
                outside += 1
    return outside
