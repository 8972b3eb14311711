"""A model's whole path as a graph: its parts, their sum, the calibration and the threshold."""

import numpy as np

from metricfit._export.columns import EncodedColumns
from metricfit._export.graph import Graph, Splits, Tensor, joined
from metricfit._features.design import (
    CATEGORY,
    FARTHEST,
    LEAST_POWER,
    MISSING,
    Design,
    Landmarks,
    Scaling,
    split_keys,
)
from metricfit._learners.linear.scorer import LinearScorer
from metricfit._learners.trees.forest import Nodes
from metricfit._learners.trees.scorer import TreeScorer
from metricfit._model.predictor import Predictor
from metricfit._types import Array
from metricfit.metrics._calibration import PLAIN_LOG_ODDS, Calibration

_HUGE = 1e100
_NUDGE = 1e-13


def write_model(predictor: Predictor, graph: Graph) -> bytes:
    """The model must have passed `refuse_uncarried`."""
    columns, risk = EncodedColumns(predictor, graph), graph.zero()
    for part in predictor.blend.parts:
        assert isinstance(part, LinearScorer | TreeScorer)
        risk += _linear(part, columns) if isinstance(part, LinearScorer) else _trees(part, columns)
    score, probability = risk, _probability(predictor.calibration, risk)
    if predictor.expected:
        amount = columns.raw[str(predictor.encoding.schema.roles.amount)].filled(predictor.expected.usual)
        score = probability * amount.above(0).pick(amount, 0)
    return graph.finish([score, probability, score.above(predictor.threshold)])


def _linear(part: LinearScorer, columns: EncodedColumns) -> Tensor:
    terms, design = part.terms, part.basis.design
    scaled, missing = _scaled(design.scaling, columns.numbers), columns.numbers.apply("IsNaN").pick(1, 0)
    sums = [scaled @ np.append(terms.numbers, 0), missing @ np.append(terms.missing, 0)]
    by_code = np.split(terms.by_code, terms.code_starts[1:-1])
    sums += [columns.by_code(column, weights) for column, weights in enumerate(by_code) if weights.any()]
    if len(terms.ramps):
        sums.append(_ramps(scaled[terms.ramp_column], terms.ramp_start, terms.ramp_end, terms.ramps))
    if landmarks := part.basis.landmarks:
        closeness = _closeness(landmarks, _design(design, scaled, missing, columns))
        sums.append(closeness @ part.coef[-len(landmarks) :])
    return joined(sums) @ np.ones(len(sums)) + part.intercept


def _scaled(scaling: Scaling, numbers: Tensor) -> Tensor:
    shift, factor, low, high = (np.append(own, 0.0) for own in vars(scaling).values())
    plain = (numbers - shift) * factor
    excess = plain - (inside := plain.clip(low, high))
    compressed = ((excess.apply("Abs") + 1).apply("Log") + 1).apply("Log")
    return (inside + excess.apply("Sign") * compressed).filled(0)


def _ramps(cells: Tensor, start: Array, end: Array, rises: Array) -> Tensor:
    start, end = start.astype(float), end.astype(float)
    return (cells.clip(start, end) - start) @ (rises / (end - start))


def _design(design: Design, scaled: Tensor, missing: Tensor, columns: EncodedColumns) -> Tensor:
    """Sparse columns, which come last, are zero in every landmark."""
    kinds, owners, levels = split_keys(design.keys)
    blocks = [joined([scaled, missing])[np.r_[: design.n_numbers, scaled.width + owners[kinds == MISSING]]]]
    for column in np.unique(owners[kinds == CATEGORY]).tolist():
        own = levels[(kinds == CATEGORY) & (owners == column)]
        blocks.append(columns.code(column).apply("Equal", own).pick(1, 0))
    return joined([block for block in blocks if block.width])


def _closeness(landmarks: Landmarks, cells: Tensor) -> Tensor:
    points, cells = landmarks.points[:, : cells.width].astype(float), cells.clip(-FARTHEST, FARTHEST)
    lengths = (cells * cells) @ np.ones(cells.width)
    power = (cells @ (2 * points.T) - (points**2).sum(axis=1) - lengths) * landmarks.gamma
    return power.clip(LEAST_POWER, 0).apply("Exp")


def _trees(part: TreeScorer, columns: EncodedColumns) -> Tensor:
    encoding, nodes = columns.encoding, Nodes.of(part.forest.trees)
    if not len(nodes.splits):
        return columns.graph.zero() + (part.forest.offset + nodes.values.sum())
    used, place = np.unique(nodes.splits["column"], return_inverse=True)
    numbers = len(encoding.centre)
    blocks = [columns.numbers[used[used < numbers]]] * bool(used[0] < numbers)
    blocks += [columns.code(column - numbers) for column in used.tolist() if numbers <= column < part.dense]
    statistics = [block for table in part.tables for block in columns.statistics(table)]
    blocks += [statistics[column - part.dense] for column in used[used >= part.dense]]
    # An engine may read a centre one bit off, unless it is whole.
    slack = np.append(4 * np.spacing(np.abs(encoding.centre)) * encoding.unit * (encoding.centre % 1 != 0), 0)
    splits, codes = nodes.splits, nodes.codes.astype(int).tolist()
    linked = Splits(
        nodes.roots.tolist(),
        place.tolist(),
        _in_doubles(splits["threshold"], slack.take(splits["column"], mode="clip")).tolist(),
        splits["missing_moves"].astype(bool).tolist(),
        [codes[start : start + count] for start, count in splits[["codes", "code_count"]].tolist()],
        splits["next"][:, 0].tolist(),
        splits["next"][:, 1].tolist(),
        nodes.values.tolist(),
    )
    return columns.graph.forest(joined(blocks), linked) + part.forest.offset


def _in_doubles(thresholds: Array, slack: Array) -> Array:
    """What a double must exceed, to exceed each threshold once it is rounded to float32.

    That is the middle between the threshold and the next float32. The middle itself rounds to the even one.
    """
    low = thresholds.clip(-1e38, 1e38)
    middle = (low.astype(float) + np.nextafter(low, np.float32(np.inf))) / 2
    middle *= 1 + _NUDGE * np.sign(middle) * np.where(low.view(np.uint32) % 2, -1, 1)
    return np.copysign(np.maximum(np.abs(middle), slack), middle)


def _probability(calibration: Calibration, risk: Tensor) -> Tensor:
    knots, heights = calibration.knots, calibration.log_odds
    place = _compressed(risk, knots[0], knots[-1], knots[-1] - knots[0])
    low, high = np.append(-_HUGE, knots[1:-1]), np.append(knots[1:-1], _HUGE)
    log_odds = (place.clip(low, high) - knots[:-1]) @ (np.diff(heights) / np.diff(knots)) + heights[0]
    odds = _compressed(log_odds, -2 * PLAIN_LOG_ODDS, PLAIN_LOG_ODDS, 1.0).apply("Exp")
    return odds / (odds + 1)


def _compressed(cells: Tensor, low: float, high: float, width: float) -> Tensor:
    """Past the two ends it grows as the inverse hyperbolic sine, which not every engine has."""
    beyond = ((cells - (inside := cells.clip(low, high))) / width).clip(-_HUGE, _HUGE)
    size = (beyond.apply("Abs") + (beyond * beyond + 1).apply("Sqrt")).apply("Log")
    return inside + beyond.apply("Sign") * size * width
