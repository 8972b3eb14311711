"""The settings of the tree models, which follow the size and imbalance of the data."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Recipe:
    """One tree model: LightGBM's settings, and the rounds between which held-out rows may stop it."""

    name: str
    settings: dict[str, object]
    least_rounds: int
    most_rounds: int


def recipes(rows: int, positives: int, columns: int) -> list[Recipe]:
    """The tree models for a table, best first. Their average is the default tree model."""
    rare = max(min(positives, rows - positives), 1)
    leaves = int(np.clip(np.sqrt(rare), 8, 255))
    shared = {
        "num_leaves": leaves,
        "learning_rate": 0.06,
        "min_data_in_leaf": int(np.clip(rare // 10, 2, 10)),
        "lambda_l2": 1.0,
    }
    return [
        Recipe("boosted trees", {**shared, "feature_fraction": 0.5}, 64, 362),
        Recipe("randomised trees", {**shared, "extra_trees": True}, 64, 362),
    ]
