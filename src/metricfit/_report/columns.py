"""The report's view of the columns: which matter, and how each moves an additive model's score."""

from dataclasses import dataclass, field

import numpy as np

from metricfit._report import charts
from metricfit._report.spelling import known, percent
from metricfit._types import Array

_MOST_COLUMNS = 15
_MOST_EFFECTS = 12
_MOST_CATEGORIES = 12


@dataclass(frozen=True)
class Bar:
    """A labelled bar, which starts at `left` and is `width` long, in percent of its track."""

    name: str
    text: str
    width: float
    left: float = 0.0
    negative: bool = False


@dataclass(frozen=True)
class Effect:
    """One column's effect: a chart for numbers and dates, bars for categories."""

    column: str
    id: str
    svg: str = ""
    bars: list[Bar] = field(default_factory=list)
    left_out: int = 0


def importance_bars(columns: list[tuple[str, float]]) -> list[Bar]:
    """The columns that matter most, each with its share of the total importance."""
    used = sorted(((n, v) for n, v in columns if known(v) and v > 0), key=lambda pair: -pair[1])
    total = sum(value for _, value in used)
    return [
        Bar(name, percent(value / total), 100 * value / used[0][1]) for name, value in used[:_MOST_COLUMNS]
    ]


def effects(given: list[tuple[str, Array, Array]], columns: list[tuple[str, float]]) -> list[Effect]:
    """The effects of the most important columns, on one scale so that they can be compared."""
    importance = dict(columns)
    arrays = [(name, np.asarray(x), np.asarray(added, float)) for name, x, added in given if len(x)]
    arrays.sort(key=lambda item: (-importance.get(item[0], 0), -np.ptp(item[2])))
    shown = arrays[:_MOST_EFFECTS]
    low = min([0.0, *(added.min() for _, _, added in shown)])
    high = max([0.0, *(added.max() for _, _, added in shown)])
    margin = 0.05 * (high - low) or 1.0
    limits = (low - margin, high + margin)
    return [_effect(f"effect{i}", *item, limits) for i, item in enumerate(shown)]


def _effect(id_: str, column: str, values: Array, added: Array, limits: tuple[float, float]) -> Effect:
    if values.dtype.kind in "fiuM":
        return Effect(column, id_, svg=charts.effect(id_, values, added, limits))
    strongest = np.argsort(-np.abs(added), kind="stable")[:_MOST_CATEGORIES]
    scale = 100 / (limits[1] - limits[0])
    bars = [
        Bar(str(name), f"{size:+.2f}", abs(size) * scale, (min(size, 0) - limits[0]) * scale, size < 0)
        for name, size in sorted(zip(values[strongest], added[strongest]), key=lambda pair: -pair[1])
    ]
    return Effect(column, id_, bars=bars, left_out=len(values) - len(bars))
