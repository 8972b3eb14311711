"""The model file, which holds a predictor and the result of its fit; and what `info` tells of it."""

import hashlib
import io
import os
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, BinaryIO, Literal

import numpy as np
from msgspec import Meta

from metricfit._data.row_filter import RowFilter
from metricfit._errors import listed
from metricfit._features.columns import describe_number
from metricfit._features.date_columns import describe_date
from metricfit._features.encoding import Encoding
from metricfit._files import PathLike
from metricfit._findings import Finding, for_saving, reported
from metricfit._history.recipe import Recipe
from metricfit._model import migrations
from metricfit._model.classes import ClassPredictor, check_class_result
from metricfit._model.predictor import Predictor
from metricfit._results import ColumnReading, FitResult, InfoResult
from metricfit._saved import (
    Count,
    Positive,
    Share,
    Size,
    damaged,
    read_archive,
    saved_array,
    saved_as,
    saved_count,
    unpack,
    write_archive,
)
from metricfit._types import State
from metricfit._version import __version__
from metricfit.metrics._curve import Curve, bin_starts
from metricfit.metrics._intervals import THRESHOLD_FIGURES
from metricfit.metrics._measure import parse_measure
from metricfit.metrics._thresholds import parse_threshold
from metricfit.metrics._tie_groups import non_decreasing

FORMAT_VERSION = 3
# The most that a model file may hold, unpacked.
SIZE_LIMIT = 2**30
KIND = "metricfit model file"
_IN_MEMORY = "the pickled model"

_NOISE_KEYS = {"corrected", "corrected_at_threshold", "tau_pos", "tau_neg", "rates_source"}
_SHARES = np.union1d(np.geomspace(1e-5, 1, 250), np.linspace(0, 1, 80))
_MASSES = ("scores", "pos", "neg", "pos_squares", "neg_squares")


@dataclass(frozen=True)
class HeldOutCurves:
    """The held-out scores that `adjust` works from. Each curve is `compact`."""

    cuts: Curve  # It sets thresholds: by true class, with the saved model's ties.
    seen: Curve  # It gives the figures.
    corrected: Curve | None  # It gives those for the true labels.
    windows: list[Curve]  # One for each of the backtest's.
    widen: dict[str, float]  # The factor on each figure's standard error, before any drift.
    flips: tuple[float, float]  # The rates of wrong labels that thresholds allow for.
    total: float  # The weight of the whole table, of which a count of rows is a share.
    # Those of "checked", the verified rows; and of "seen COLUMN" and "new COLUMN", for each of the entities.
    parts: dict[str, Curve]

    def to_state(self) -> State:
        curves = {name: _curve_state(getattr(self, name)) for name in ("cuts", "seen", "corrected")}
        parts = {name: _curve_state(curve) for name, curve in self.parts.items()}
        return vars(self) | curves | {"windows": list(map(_curve_state, self.windows)), "parts": parts}

    @classmethod
    def from_state(cls, state: State) -> "HeldOutCurves":
        return cls(
            _saved_curve(state["cuts"]),
            _saved_curve(state["seen"]),
            state["corrected"] and _saved_curve(state["corrected"]),
            list(map(_saved_curve, state["windows"])),
            saved_as(state["widen"], dict[str, Annotated[float, Meta(ge=1e-3, le=1e6)]]),
            saved_as(state["flips"], tuple[Share, Share]),
            saved_as(state["total"], Positive),
            {name: _saved_curve(curve) for name, curve in state["parts"].items()},
        )


def compact(curve: Curve, every: int = 1) -> Curve:
    """The curve in about a thousand bins, which are narrowest at the top of the list; or in fewer."""
    totals = non_decreasing(curve.groups.tp), non_decreasing(curve.groups.fp)
    return replace(curve.binned(bin_starts(totals, _SHARES[::every])), self_pairs=None)


def _curve_state(curve: Curve | None) -> State | None:
    if curve is None:
        return None
    masses = np.array([getattr(curve, name) for name in _MASSES])
    return {"masses": masses, "unit": curve.unit, "amounts": curve.amounts}


def _saved_curve(state: State) -> Curve:
    masses = saved_array(state["masses"], np.float64, len(_MASSES), None, largest=1e300)
    if (amounts := state["amounts"]) is not None:
        amounts = saved_array(amounts, np.float64, 2, masses.shape[1], largest=1e300)
    if (np.diff(masses[0]) >= 0).any() or masses[1:].sum(axis=1).min() <= 0:
        raise ValueError("a curve of held-out scores is out of order, or lacks a class")
    return Curve(
        **dict(zip(_MASSES, masses)), unit=saved_as(state["unit"], Size), self_pairs=None, amounts=amounts
    )


@dataclass(frozen=True)
class ModelFile:
    predictor: Predictor
    result: FitResult
    curves: HeldOutCurves | None  # Release 0.1.0 saved none.
    trained: RowFilter | None  # The rows that it trained on. Formats 1 and 2 kept no trace of them.
    recipe: Recipe | None = None  # How its history columns are made.
    written_by: str = __version__
    version: int = FORMAT_VERSION  # Of the file that it was read from.
    # That file's name and SHA-256. `replace` drops them, since a changed model is no longer that file.
    loaded: tuple[str, str] | None = field(default=None, init=False)

    @property
    def total_weight(self) -> float:
        """The weight of the training table, of which a count of rows is a share."""
        return self.curves.total if self.curves else self.result["rows"]

    def write(self, path: PathLike, *, into: BinaryIO | None = None) -> None:
        state = {
            "model": self.predictor.to_state(),
            "summary": for_saving(self.result),
            "curves": self.curves and self.curves.to_state(),
            "trained": self.trained and self.trained.to_state(),
            "recipe": self.recipe and self.recipe.to_state(),
            "written_by": self.written_by,
        }
        write_archive(path, KIND, FORMAT_VERSION, state, SIZE_LIMIT, into=into)

    def to_bytes(self) -> bytes:
        self.write(_IN_MEMORY, into=(file := io.BytesIO()))
        return file.getvalue()

    @classmethod
    def read(cls, path: PathLike) -> "ModelFile":
        digest = hashlib.sha256()
        model = cls._from_state(path, *read_archive(path, KIND, FORMAT_VERSION, SIZE_LIMIT, digest=digest))
        object.__setattr__(model, "loaded", (os.path.basename(os.fsdecode(path)), digest.hexdigest()))
        return model

    @classmethod
    def from_bytes(cls, saved: bytes) -> "ModelFile":
        version, state = unpack(io.BytesIO(saved), _IN_MEMORY, KIND, FORMAT_VERSION, SIZE_LIMIT)
        return cls._from_state(_IN_MEMORY, version, state)

    @classmethod
    def _from_state(cls, path: PathLike, version: int, state: State) -> "ModelFile":
        try:
            state = migrations.model_state(version, state)
            predictor = (ClassPredictor if "members" in state["model"] else Predictor).from_state(
                state["model"]
            )
            result = _checked_result(state["summary"], predictor)
            curves = state["curves"] and HeldOutCurves.from_state(state["curves"])
            if curves and (
                len(curves.windows) != len(result["backtest"])
                or not {*result["metrics"], *result["at_threshold"]} <= {*curves.widen}
            ):
                raise ValueError("the held-out curves do not match the summary")
            trained = state["trained"] and RowFilter.from_state(state["trained"])
            added = predictor.encoding.schema.added
            recipe = Recipe.from_state(state["recipe"], added) if added else None
            return cls(predictor, result, curves, trained, recipe, str(state["written_by"]), version)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise damaged(path, KIND, error) from None


def _checked_result(saved: State, predictor: Predictor) -> FitResult:
    """Return the result of a fit if everything that prints it will find what it expects. Otherwise raise."""
    findings = saved_as(saved.get("findings", saved["notes"]), list)
    result: Any = saved | reported(map(Finding.from_state, findings))
    _check_numbers({key: value for key, value in result.items() if key != "positive_label"})
    if isinstance(predictor, ClassPredictor):
        check_class_result(result, predictor)
        return result
    if predictor.encoding.schema.roles.classes or "classes" in result:
        raise ValueError("a model of many classes has only one")
    saved_as(result, FitResult)
    parse_threshold(result["threshold_rule"])
    held = result["held_out"]
    counts = [result["rows"], result["positives"], result["passes"], held["rows"], held["positives"]]
    saved_as(counts, list[Count])
    saved_as(result["importance"], dict[str, Share])
    _check_figures(result["metric"], result["metrics"], result["at_threshold"])
    entities = [entity[side] for entity in result["entities"].values() for side in ("seen", "new")]
    for part in result["backtest"] + entities:
        _check_figures(result["metric"], part["metrics"], part["at_threshold"])
        saved_count(part["positives"], high=saved_count(part["rows"], 1))
    if not _NOISE_KEYS.isdisjoint(result):
        # Figures for the true labels count no money.
        keys = [key for key in result["metrics"] if not parse_measure(key).definition.by_amount]
        if not _NOISE_KEYS.issubset(result) or list(result["corrected"]) != keys:
            raise ValueError("the figures for the true labels are incomplete")
        _check_figures(None, result["corrected"], result["corrected_at_threshold"])
        saved_as([result["tau_pos"], result["tau_neg"]], list[dict[str, Share]])
        saved_as(result["rates_source"], Literal["given", "checked", "estimated"])
    if money := result.get("amount"):
        figures = money["caught"], money["missed"], result["at_threshold"]["amount"]
        if min(money["total"], *(end for interval in figures for end in interval.values())) < 0:
            raise ValueError("an amount is negative")
    if checked := result.get("checked"):
        saved_count(checked["wrong"], high=checked["rows"])
        if checked.keys() - {"rows", "wrong"}:
            metric = parse_measure(result["metric"]).for_training.key
            _check_figures(metric, checked["metrics"], checked["at_threshold"])
    for key in result["metrics"]:
        if "mcclish" in result and parse_measure(key).has_mcclish_scale:
            saved_as(result["mcclish"][key], dict[str, Share])
    return result


def _check_numbers(value: Any) -> None:
    """Raise if any number in the tree is too large to print or to compute with."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_numbers(item)
    elif isinstance(value, int | float) and not abs(value) <= (2**62 if isinstance(value, int) else 1e308):
        raise ValueError("a number of the summary is out of range")


def _check_figures(metric: str | None, metrics: State, at_threshold: State) -> None:
    """Raise unless `metric` and the figures at the threshold are all there, and every figure is in range."""
    if (metric is not None and metric not in metrics) or not {*THRESHOLD_FIGURES} <= {*at_threshold}:
        raise ValueError("a figure is missing")
    saved_as(at_threshold, dict[str, dict[str, Share]])
    for key, interval in metrics.items():
        low, high = (measure := parse_measure(key)).definition.limits
        if measure.key != key or not all(low <= end <= high for end in interval.values()):
            raise ValueError("a measure is misspelled, or out of range")


_GROUPS = ("numbers", "dates", "categories", "texts")
_LEFT_OUT = {
    "review": "It is filled only in reviewed rows.",
    "person": "It names people. --remember learns it.",
    "id": "Nearly every value differs, as with an ID.",
    "index": "It is a frame's stored index.",
    "blank": "It is blank.",
    "nested": "It holds lists or records.",
    "text": "It holds free text, which --portable does without.",
}


def model_info(file: ModelFile) -> InfoResult:
    predictor, result = file.predictor, deepcopy(for_saving(file.result))
    encoding, schema = predictor.encoding, predictor.encoding.schema
    kinds = sorted(encoding.kinds.values(), key=lambda kind: _GROUPS.index(kind.group))
    outcomes: Any = {
        "positive_label": predictor.labels[1],
        "negative_label": predictor.labels[0],
        "threshold": predictor.threshold,
    }
    parts = [part.describe() for part in predictor.blend.parts]
    if isinstance(predictor, ClassPredictor):
        outcomes = {"classes": list(predictor.labels)}
        parts = [
            f"{member.labels[1]}: {' + '.join(p.describe() for p in member.blend.parts)}"
            for member in predictor.members
        ]
    return {
        "format_version": file.version,
        "written_by": f"metricfit {file.written_by}",
        "target": None if schema.roles.targets else schema.roles.target,
        **outcomes,
        "columns": {kind.key: list(kind.names) for kind in kinds if not schema.sparse},
        "reading": [_reading(encoding, name) for name in dict.fromkeys([*schema.plan.order, *schema.needed])],
        "history": file.recipe.describe() if file.recipe else [],
        "parts": parts,
        "personal_data": bool(schema.roles.remember) or any(part.rows_held for part in predictor.blend.parts),
        "holds_training_rows": any(part.rows_held for part in predictor.blend.parts),
        "holds_statistics": [
            {"columns": [encoding.counted[j] for j in table.columns], "values": len(table.statistics)}
            for table in predictor.blend.value_tables
        ],
        "ranks_by_amount": schema.roles.amount if predictor.expected else None,
        "monotone": result.get("monotone", {}),
        "adjusted": result["adjusted"],
        "summary": result,
        "findings": result["findings"],
        "notes": result["notes"],
    }


def _reading(encoding: Encoding, name: str) -> ColumnReading:
    """What a column of the training table is, and how it is read."""
    schema, plan = encoding.schema, encoding.schema.plan
    role = {column: role for role, column in schema.roles.columns.items()}.get(name)
    role = "target" if name in schema.roles.targets else role
    if kinds := [kind for kind in encoding.kinds.values() if name in kind.places]:
        noun = "category" if name in schema.wide else " or ".join(kind.noun for kind in kinds)
        sentences = [sentence for kind in kinds for sentence in kind.describe(name)]
        if not role and (words := plan.missing_words(name)):
            sentences.append(f"Missing: {listed(words)}.")
    else:
        noun = "left out"
        sentences = describe_number(plan.numbers[name]) if name in plan.numbers else []
        sentences += describe_date(plan.dates[name]) if name in plan.dates else []
        if not role:
            named = "--ignore names it." if name in schema.roles.ignore else ""
            sentences.append(_LEFT_OUT.get(plan.left_out.get(name, ""), named))
    return ColumnReading(column=name, kind=role or noun, rule=" ".join(sentences))
