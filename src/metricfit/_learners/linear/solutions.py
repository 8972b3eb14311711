"""From a solver's result to a scorer and its findings."""

import numpy as np

from metricfit._features.basis import Basis
from metricfit._features.rows import Rows
from metricfit._findings import Finding
from metricfit._learners.linear.scorer import LinearScorer
from metricfit._solvers.scaling import LinearFit

_TO_CONVERGE = "Leave out columns that repeat others, or try another --model."


def standardised(basis: Basis, fit: LinearFit, reference: Rows) -> LinearScorer:
    """The scorer of a fit, with mean 0 and spread 1 on the reference rows."""
    X = basis.matrix(reference)
    scores = fit.scores(X)
    typical = X.mean(axis=0, dtype=float) if isinstance(X, np.ndarray) else np.zeros(basis.width)
    spread = float(scores.std()) if scores.std() > 1e-100 else 1.0
    return LinearScorer(basis, fit.coef / spread, (fit.intercept - float(scores.mean())) / spread, typical)


def solver_findings(fit: LinearFit) -> set[Finding]:
    """The solver's warnings, without their advice on `alpha`, which only the estimators have."""
    return {
        Finding.warning("solver", f"{w.problem} {_TO_CONVERGE if w.code == 'not-converged' else w.advice}")
        for w in fit.warnings
    }
