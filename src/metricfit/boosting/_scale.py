"""Which score parts the two classes, learned from the booster that asks for a measure.

A booster hands a measure raw scores or probabilities, by its objective, and does not say which. The values
cannot say either: the raw scores of early rounds often lie between 0 and 1. Neither library passes the
booster itself, so it is found on the call stack.
"""

import inspect
import json
import math
import sys
import warnings
from typing import Any

import numpy as np

# LightGBM's names for a custom objective, then for its rankers.
_LIGHTGBM_RAW = ("none", "null", "custom", "na", "lambdarank", "rank_xendcg", "xendcg", "xe_ndcg")


def default_threshold(y: Any, scores: Any) -> float:
    """0 for raw scores, 0.5 for probabilities, and the middle of the two labels for a regression."""
    objective = _objective_behind(scores)
    if objective is None:
        return _without_booster(np.asarray(scores))
    if objective.startswith(("raw", "binary:logitraw", "rank:", *_LIGHTGBM_RAW)):
        return 0.0
    if objective in ("cross_entropy_lambda", "xentlambda"):  # It predicts −ln(1 − probability).
        return math.log(2)
    return 0.5 if objective == "binary" or np.min(y) >= 0 else 0.0


def _objective_behind(scores: Any) -> str | None:
    """The name of the objective whose predictions these are, "raw" for margins, or None if unknown."""
    frame, wrapped = inspect.currentframe(), False
    while frame := frame and frame.f_back:
        library = str(frame.f_globals.get("__name__")).partition(".")[0]
        if library not in ("lightgbm", "xgboost"):
            # The user's own function, between the booster and us, may have transformed the scores.
            wrapped |= library != "metricfit"
        elif isinstance(booster := frame.f_locals.get("self"), sys.modules[library].Booster):
            if library == "lightgbm":
                return _of_lightgbm(booster, scores, wrapped)
            return _of_xgboost(booster, frame.f_locals, scores, wrapped)
    return None


def _of_lightgbm(booster: Any, scores: Any, wrapped: bool) -> str | None:
    if wrapped and not any(scores is own for own in getattr(booster, "_Booster__inner_predict_buffer", ())):
        return None
    return str(booster.params.get("objective") or "regression").lower()


def _of_xgboost(booster: Any, arguments: dict[str, Any], scores: Any, wrapped: bool) -> str | None:
    """`arguments` are those of `Booster.eval_set`."""
    if (margin := arguments.get("output_margin")) is None:
        return None
    own = (booster.predict(data, output_margin=margin) for data, _ in arguments.get("evals", ()))
    if wrapped and not any(np.array_equal(scores, predicted) for predicted in own):
        return None
    return "raw" if margin else json.loads(booster.save_config())["learner"]["objective"]["name"]


def _without_booster(scores: Any) -> float:
    if scores.min() < 0 or scores.max() > 1:  # These cannot be probabilities.
        return 0.0
    if ((scores > 0) & (scores <= 0.5)).any():
        warnings.warn(
            "These scores did not come straight from a booster, so eval_metric cannot tell their scale, and "
            "takes them for probabilities. Give it threshold=0.5 for probabilities, or threshold=0 for raw "
            "scores.",
            UserWarning,
            stacklevel=4,
        )
    return 0.5
