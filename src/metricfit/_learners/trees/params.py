"""The settings of the tree models, which follow the size and imbalance of the data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._learners.trees.routing import MOST_LEAVES
from metricfit._objectives.boosting import Derivatives

_FIRST_LEAVES, _FIRST_ROUNDS = 16, 64
# Past this many rows, a quick fit takes longer steps, fewer splits of the rows and fewer families.
LONG_FOR_QUICK = 30_000
_FEW = 1000  # Rows of the rarer class.
_SHORT, _VERY_SHORT = 20_000, 5000
_SAMPLING_THRESHOLD = 0.5
_LATE_RATE_FACTOR, _HIGHEST_RATE = 3, 0.3


@dataclass(frozen=True)
class TreeParams:
    """One tree model: the booster's settings, and the rounds between which held-out rows may stop it."""

    name: str
    settings: dict[str, Any]
    leaves: int
    least_rounds: int
    most_rounds: int
    symmetric: bool = False  # Grown by `SymmetricBooster`, whose settings these then are.
    growing: bool = True  # Otherwise trees have their full size from the first round.
    objective: Derivatives | None = None  # None is log loss.
    corrected: bool = False  # Whether it trains through the flips of its rows' labels.
    thinned: bool = True  # Whether each tree of a short, wide table draws only some of the columns.
    # While held-out rows gain, it goes on past `most_rounds` up to here, with longer steps and larger trees.
    last_rounds: int = 0
    in_reserve: bool = False  # As in `Candidate`.

    def leaves_at(self, rounds: int) -> int:
        """The most leaves of a tree. They grow with the rounds, so choosing when to stop chooses the size."""
        first = max(_FIRST_LEAVES, self.leaves // 5) if self.growing else self.leaves
        most = self.leaves if rounds <= self.most_rounds else min(2 * self.leaves, MOST_LEAVES - 1)
        return min(most, int(first * max(1, rounds / _FIRST_ROUNDS) ** 1.5))

    def rate_at(self, rounds: float) -> float:
        rate = self.settings["learning_rate"]
        return rate if rounds <= self.most_rounds else max(rate, min(_LATE_RATE_FACTOR * rate, _HIGHEST_RATE))


def default_params(rows: int, positives: int, columns: int) -> list[TreeParams]:
    """The tree models for a table, best first. Their average is the default tree model."""
    # The rarer class limits what can be learned; all the rows set the cost.
    rare = max(min(positives, rows - positives), 1)

    def by_evidence(few: float, many: float) -> float:
        return round(float(np.interp(np.log(rare), np.log([300, 3000]), [few, many])), 3)

    def by_cost(rate: float) -> float:
        """Raise the rate for a long table, which gets fewer rounds."""
        return round(rate * float(np.interp(np.log(rows), np.log([30_000, 300_000]), [1, 2])), 3)

    def leaves(factor: float) -> int:
        return int(np.clip(factor * np.sqrt(rare), _FIRST_LEAVES, MOST_LEAVES - 1))

    pace = 2 if rows < (_SHORT if rare < _FEW else _VERY_SHORT) else 1
    shared = {
        "max_bin": int(np.clip(rows // 32, 63, 255)),
        "min_data_in_bin": 3 if rows > 100 else 1,
        "min_data_per_group": int(np.clip(rows // 50, 5, 100)),
        "cat_smooth": int(np.clip(rows // 200, 2, 20)),
        "cat_l2": 50,
        "sampling_threshold": _SAMPLING_THRESHOLD,
    }
    boosted = {
        "learning_rate": by_cost(by_evidence(0.03, 0.05)) * pace,
        "min_data_in_leaf": min(round(by_evidence(3, 10)), max(rows // 20, 1)),
        "lambda_l2": by_evidence(2, 1),
        **_subsampling(rows, rare, columns),
    }
    randomised = {
        "extra_trees": True,
        "learning_rate": by_cost(by_evidence(0.03, 0.08)) * pace,
        "min_data_in_leaf": 3 if rows > 100 else 1,
        "lambda_l2": by_evidence(1, 0.3),
        "max_cat_to_onehot": 32,
    }
    if rare < _FEW:  # With so few rows in a class, held-out rows are too noisy to stop anything early.
        least, most = 362, (362, 512)
    elif rows < 50_000:
        least, most = 181, (512, 724)
    else:
        least, most = 128, (362, 512) if rows < 150_000 else (256, 362)
    least, most = least // pace, (most[0] // pace, most[1] // pace)
    usual = [
        TreeParams("boosted trees", {**shared, **boosted}, leaves(by_evidence(0.8, 1.5)), least, most[0]),
        TreeParams("randomised trees", {**shared, **randomised}, leaves(0.5), least, most[1]),
    ]
    return [replace(params, last_rounds=min(3 * params.most_rounds, 1024)) for params in usual]


def large_params(boosted: TreeParams) -> TreeParams:
    """The boosted model with trees of twice its size from the start, and columns drawn for each split."""
    settings = boosted.settings | {"min_data_in_leaf": min(boosted.settings["min_data_in_leaf"], 5)}
    if settings.pop("feature_fraction", None):
        settings["feature_fraction_bynode"] = 0.3
    leaves = min(2 * boosted.leaves, MOST_LEAVES - 1)
    last = min(boosted.last_rounds, 724)
    return replace(
        boosted, name="large trees", settings=settings, leaves=leaves, growing=False, last_rounds=last
    )


def pairwise_params(boosted: TreeParams, objective: Derivatives) -> TreeParams:
    """The boosted model with a loss on pairs, and small trees, since large ones overfit it."""
    leaves = min(boosted.leaves, 31)
    return replace(boosted, name="pairwise trees", objective=objective, leaves=leaves, last_rounds=0)


def thorough_params(rows: int, positives: int, columns: int) -> list[TreeParams]:
    """The usual models, and others with settings to either side."""
    boosted, randomised = default_params(rows, positives, columns)
    large = large_params(boosted)
    settings = large.settings | {"bagging_fraction": 0.7 if rows > 50 else 1, "lambda_l2": 10}
    small = replace(
        large, name="small trees", settings=settings, leaves=8, most_rounds=randomised.most_rounds
    )
    return [replace(params, last_rounds=2048) for params in (boosted, randomised, large, small)]


def quick_params(rows: int, positives: int, columns: int) -> TreeParams:
    """The boosted model in a few long steps. Its trees still grow with the rounds."""
    boosted = default_params(rows, positives, columns)[0]
    settings = boosted.settings | {
        "learning_rate": 0.12,
        "max_bin": min(boosted.settings["max_bin"], 127),
        "lambda_l2": 5.0,
    }
    return replace(boosted, settings=settings, least_rounds=45, most_rounds=128, last_rounds=0)


def class_params(rows: int, positives: int, columns: int) -> list[TreeParams]:
    """The usual two models in fewer, longer steps, for one class among many."""
    paces: list[tuple[int, dict[str, float]]] = [(2, {}), (2, {})]
    if min(positives, rows - positives) < _FEW:
        # A rare class has so little curvature that the usual ridge would hold its leaves back.
        paces = [(4, {"lambda_l2": 0.5}), (2, {"lambda_l2": 0.2, "feature_fraction_bynode": 0.5})]
    hastened = []
    for params, (pace, changes) in zip(default_params(rows, positives, columns), paces):
        rate = min(pace * params.settings["learning_rate"], _HIGHEST_RATE)
        settings = params.settings | changes | {"learning_rate": rate}
        least, most, last = (n // pace for n in (params.least_rounds, params.most_rounds, params.last_rounds))
        hastened.append(
            replace(params, settings=settings, least_rounds=least, most_rounds=most, last_rounds=last)
        )
    return hastened


def robust_params(rows: int, positives: int, columns: int) -> list[TreeParams]:
    """The usual two models in fewer, longer steps, and more firmly regularised, as suits labels in doubt."""
    rounds, step, if_long = 181, 0.1, dict[str, float]()
    if rows > LONG_FOR_QUICK:
        # Long steps would chase wrong labels, so a leaf must first outweigh the spread of a few rows' labels.
        spread = float(np.sqrt(positives * (rows - positives))) / rows
        rounds, step = 64, 0.22
        if_long = {"lambda_l1": 6 * spread, "max_bin": 63}
    leaves = int(np.clip(np.sqrt(rows) / 3, 4, 63))
    robust = []
    for params in default_params(rows, positives, columns):
        settings = params.settings | {
            "learning_rate": step * (1.4 if params.settings.get("extra_trees") else 1),
            "min_data_in_leaf": int(np.clip(rows // 30, 2, 10)),
            "lambda_l2": 5.0,
            **if_long,
        }
        robust.append(TreeParams(params.name, settings, leaves, 16, rounds, growing=False))
    return robust


def rough_params(rows: int) -> TreeParams:
    """A few long steps. Nothing is drawn at random, so two fits differ only as their columns do."""
    settings: dict[str, object] = {
        "learning_rate": 0.2,
        "min_data_in_leaf": int(np.clip(rows // 200, 2, 20)),
        "lambda_l2": 10.0,
        "max_bin": int(np.clip(rows // 16, 15, 255)),
        "min_data_per_group": int(np.clip(rows // 200, 5, 50)),
        "cat_l2": 50,
    }
    return TreeParams("rough trees", settings, 12, 32, 32, growing=False, thinned=False)


def symmetric_params(rows: int, positives: int, columns: int) -> list[TreeParams]:
    """A third model for a small, dense table. On larger ones it adds too little for its time."""
    if rows > _SHORT or rows * columns > 2_000_000:
        return []
    evidence = np.log(max(min(positives, rows - positives), 1))
    settings: dict[str, object] = {
        "learning_rate": float(np.interp(evidence, np.log([300, 3000]), [0.06, 0.12])),
        "column_share": float(np.clip(16 / max(columns, 1), 0.2, 0.5)),
        "sampling_threshold": _SAMPLING_THRESHOLD,
    }
    return [TreeParams("symmetric trees", settings, _FIRST_LEAVES, 181, 181, symmetric=True)]


def _subsampling(rows: int, rare: int, columns: int) -> dict[str, float]:
    """What each tree and split of the boosted model may see."""
    if rare < _FEW and rows < _SHORT:
        by_node = 0.3 if columns >= 8 else 0.5
        return {"bagging_fraction": 0.6 if rows > 50 else 1, "feature_fraction_bynode": by_node}
    # Half of a few columns would hide their interactions, and half of a wide, sparse table would be
    # copied for every tree.
    if not 8 <= columns <= 150:
        return {"feature_fraction_bynode": 0.5}
    return {"feature_fraction": 0.5}
