"""What every linear solver returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metricfit._types import Array, Matrix

_BLOCK_CELLS = 1 << 18


@dataclass
class LinearFit:
    """The scorer `X @ coef + intercept`, for the columns as they were given."""

    coef: Array
    intercept: float
    solver: str
    alpha: float
    warnings: list[str] = field(default_factory=list)
    # Row numbers and their scores from a fit without them, where the solver made such a fit anyway.
    held_out: tuple[Array, Array] | None = field(default=None, repr=False)
    # A learner of blocks that has seen these rows and can take more, where the solver has a small one.
    learner: Any = field(default=None, repr=False)

    def scores(self, X: Matrix) -> Array:
        """Score rows in float64. Rows in float32 are widened a block at a time, never all at once."""
        if X.dtype == np.float64:
            return X @ self.coef + self.intercept
        rows = X.shape[0]
        step = max(1, _BLOCK_CELLS * rows // max(X.size, 1))
        scores = np.empty(rows)
        for start in range(0, rows, step):
            scores[start : start + step] = X[start : start + step] @ self.coef
        return scores + self.intercept


def reported(fit: LinearFit, converged: bool) -> LinearFit:
    """The fit, with a warning if its solver stopped short of the optimum."""
    if not converged:
        other = ', or use "cutting-plane"' if fit.solver == "subgradient" else ""
        fit.warnings.append(
            f'The "{fit.solver}" solver stopped before it converged. Raise alpha, now {fit.alpha:.3g}{other}.'
        )
    return fit
