"""Which model families and solvers go with which measure."""

from metricfit._errors import InputError, check_choice, quote
from metricfit._solvers.auc.fit import AUC_SOLVERS, fit_auc
from metricfit._solvers.result import LinearFit
from metricfit._solvers.top.fit import fit_top, top_solvers
from metricfit._types import Array, Matrix
from metricfit.metrics._spec import Measure

LINEAR_FAMILIES = ("linear", "additive", "kernel")
FAMILIES = ("auto", *LINEAR_FAMILIES, "trees", "knn")


def solvers_for(measure: Measure) -> tuple[str, ...]:
    named = AUC_SOLVERS if measure.kind == "auc" else top_solvers(measure)
    return tuple(name for name in named if name != "auto")


def settle_family(model: str, solver: str, measure: Measure) -> str:
    """Check the pairing, and return the family. A named solver runs alone, on linear features by default."""
    check_choice("--model", model, FAMILIES)
    if solver == "auto":
        return model
    if solver not in solvers_for(measure):
        valid = ", ".join(("auto", *solvers_for(measure)))
        raise InputError(f"--solver {quote(solver)} cannot train for {measure.key}. Valid solvers: {valid}.")
    if model not in ("auto", *LINEAR_FAMILIES):
        raise InputError(
            f"--solver {solver} does not apply to --model {model}, whose only solver is auto. "
            f"It goes with these models: {', '.join(LINEAR_FAMILIES)}."
        )
    return "linear" if model == "auto" else model


def fit_named(
    X: Matrix, y: Array, weight: Array | None, measure: Measure, solver: str, seed: int
) -> LinearFit:
    if measure.kind == "auc" or solver == "exact":
        return fit_auc(X, y, weight, solver=solver, seed=seed)
    return fit_top(X, y, weight, measure=measure, solver=solver, seed=seed)
