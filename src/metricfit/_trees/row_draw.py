"""Drawing the rows of one tree by the size of their gradients, so that easy rows cost little.

This is minimal variance sampling (Ibragimov and Gusev 2019), with a threshold that follows the gradients.
"""

import numpy as np

from metricfit._jit import kernel
from metricfit._types import Array


@kernel(inner=True)
def _uniform(row: int, seed: int) -> np.float32:
    bits = np.uint32(np.uint32(row) * np.uint32(0x9E3779B9) + np.uint32(seed))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(16)) * np.uint32(0x7FEB352D))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(15)) * np.uint32(0x846CA68B))
    return np.float32(np.int32(bits >> np.uint32(8))) * np.float32(2.0**-24)


@kernel(reorder=True)
def draw_rows(
    gradient: Array, hessian: Array, per_weight: Array, thrift: float, share: float, seed: int
) -> tuple[Array, Array, Array, Array]:
    """The drawn rows, how many rows each stands for, and their gradients and Hessians times that.

    A row is sure of its place if its size is `thrift` times the typical one, and else has less chance. Sizes
    are per unit of weight, or one heavy row would crowd out the rest. A `share` of those rows is then kept.
    """
    total = squares = np.float32(1e-30)
    for i in range(len(gradient)):
        size = max(abs(gradient[i]), hessian[i]) * per_weight[i]
        total, squares = total + size, squares + size * size
    sure, kept = np.float32(thrift * squares / total + 1e-30), np.empty(len(gradient), np.uint8)
    for i in range(len(gradient)):
        size = max(abs(gradient[i]), hessian[i]) * per_weight[i]
        kept[i] = _uniform(i, seed) * sure < min(size, sure) * np.float32(share)
    rows, count = np.empty(len(gradient), np.uint32), np.uint64(0)
    for i in range(len(gradient)):
        rows[count] = i
        count += kept[i]
    stands_for, pulls, masses = (
        np.empty(count, np.float32),
        np.empty(count, np.float32),
        np.empty(count, np.float32),
    )
    for at in range(count):
        pulls[at], masses[at], stands_for[at] = gradient[rows[at]], hessian[rows[at]], per_weight[rows[at]]
    for at in range(count):
        stands_for[at] = max(sure / (max(abs(pulls[at]), masses[at]) * stands_for[at]), np.float32(1))
        pulls[at], masses[at] = pulls[at] * stands_for[at], masses[at] * stands_for[at]
    return rows[:count], stands_for, pulls, masses
