"""Which candidates a fit tries, and the share of the blend that each starts from."""

import numpy as np

from metricfit._errors import InputError
from metricfit._families.candidate import Candidate, LinearCandidate, NeighborCandidate, TreeCandidate
from metricfit._families.pairing import LINEAR_FAMILIES, solvers_for
from metricfit._families.training_set import TrainingSet
from metricfit._features.basis import Ramps
from metricfit._features.design import DENSE_LIMIT
from metricfit._summaries.moments import FoldMoments
from metricfit._trees.grow import recipes, unavailable
from metricfit._trees.recipes import symmetric_recipes
from metricfit._types import Array

_PRIOR = {"trees": 0.7, "kernel": 0.15, "linear": 0.1, "additive": 0.05, "knn": 0.1}
# Beside trees, which gain most from more rows, the other families train on at most this many.
_ROWS_BESIDE_TREES = {"linear": 100_000, "additive": 30_000, "kernel": 20_000}
# With fewer rows of a class, `auto` could not tell a rich model from a lucky one.
_FEWEST_FOR_RICH = 10


def line_up(
    family: str, solver: str, material: TrainingSet, moments: FoldMoments | None, notes: list[str]
) -> list[Candidate]:
    """The candidates, simplest first. `moments` are of the family's basis, or the linear one for auto."""
    if family == "knn":
        return [NeighborCandidate("knn", "knn", material)]
    if family == "trees":
        if problem := unavailable():
            raise InputError(
                f"--model trees needs LightGBM, which cannot be loaded ({problem}). Reinstall it."
            )
        return _trees(material)
    solvers = [solver]
    if solver == "auto":
        solvers = ["logistic", "exact", *solvers_for(material.measure)[: material.measure.kind != "auc"]]
    if family in LINEAR_FAMILIES:
        return [
            _linear(family, name, material, len(material.data), moments) for name in dict.fromkeys(solvers)
        ]
    linear = [
        _linear("linear", name, material, _ROWS_BESIDE_TREES["linear"], moments)
        for name in dict.fromkeys(solvers)
    ]
    return [*linear, *_rich(material, notes)]


def _linear(
    family: str, solver: str, material: TrainingSet, rows: int, moments: FoldMoments | None = None
) -> Candidate:
    return LinearCandidate(
        f"{family} {solver}", family, material, solver, rows, moments if solver == "exact" else None
    )


def _rich(material: TrainingSet, notes: list[str]) -> list[Candidate]:
    if material.data.counts().min() < _FEWEST_FOR_RICH:
        return []
    rich = []
    if material.design.width <= DENSE_LIMIT:
        if len(Ramps.learn(material.design, material.reference)):
            rich.append(_linear("additive", "logistic", material, _ROWS_BESIDE_TREES["additive"]))
        rich.append(_linear("kernel", "exact", material, _ROWS_BESIDE_TREES["kernel"]))
    if problem := unavailable():
        notes.append(f"LightGBM cannot be loaded ({problem}), so trees were not tried.")
        return rich
    return [*rich, *_trees(material)]


def _trees(material: TrainingSet) -> list[Candidate]:
    data = material.data
    columns = data.rows.numbers.shape[1] + data.rows.codes.shape[1] + len(material.tree_keys)
    shape = len(data), int(data.counts()[1]), columns
    chosen = recipes(*shape) + ([] if len(material.tree_keys) else symmetric_recipes(*shape))
    return [TreeCandidate(recipe.name, "trees", material, recipe) for recipe in chosen]


def prior_shares(candidates: list[Candidate]) -> Array:
    families = [candidate.family for candidate in candidates]
    return np.array([_PRIOR[family] / families.count(family) for family in families])
