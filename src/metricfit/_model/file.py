"""The model file: a predictor, and the result of the fit that made it."""

import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._files import PathLike
from metricfit._findings import Finding, reported
from metricfit._model import migrations
from metricfit._model.predictor import Predictor
from metricfit._results import FitResult
from metricfit._saved import (
    damaged,
    pack,
    read_archive,
    saved_array,
    saved_count,
    saved_number,
    unpack,
    write_archive,
)
from metricfit._types import State
from metricfit._version import __version__
from metricfit.metrics._curve import Curve, bin_starts
from metricfit.metrics._formulas import steady
from metricfit.metrics._intervals import THRESHOLD_FIGURES
from metricfit.metrics._measure import parse_measure
from metricfit.metrics._thresholds import parse_threshold

_NOISE_KEYS = {"corrected", "corrected_at_threshold", "tau_pos", "tau_neg", "rates_source"}


def checked_result(result: Any) -> FitResult:
    """Return the result if everything that prints it will find what it expects. Otherwise raise."""
    held = result["held_out"]
    for count in (result["rows"], result["positives"], result["passes"], held["rows"], held["positives"]):
        saved_count(count, high=2**62)
    saved_number(result["threshold"])
    texts = [result["chosen"], result["threshold_rule"], held["method"]]
    for candidate in _list(result["candidates"]):
        texts += [candidate["name"], candidate.get("trained_for", "")]
        for number in (
            candidate["value"],
            candidate["seconds"],
            candidate["weight"],
            int(candidate["dropped"]),
        ):
            saved_number(number)
    _check_figures(result, "metrics", "at_threshold")
    entities = [own[side] for own in result["entities"].values() for side in ("seen", "new")]
    for own in result["entities"].values():
        saved_count(int(own["hidden"]))
    for part in _list(result["backtest"]) + entities:
        _check_figures(part | {"metric": result["metric"]}, "metrics", "at_threshold")
        saved_count(part["positives"], high=saved_count(part["rows"], 1, 2**62))
    for window in result["backtest"]:
        for edge in (window["start"], window["end"]):
            texts += [edge] if isinstance(edge, str) else [str(saved_number(edge, -1e308, 1e308))]
    if not _NOISE_KEYS.isdisjoint(result):
        _check_figures(result, "corrected", "corrected_at_threshold")
        _check_interval(result["tau_pos"])
        _check_interval(result["tau_neg"])
        texts.append(result["rates_source"])
    if (money := result.get("amount")) is not None:
        texts.append(money["column"])
        saved_number(money["total"], 0, 1e300)
        _check_interval(result["at_threshold"]["amount"])
        for name in ("caught", "missed"):
            _check_interval(money[name], 0, 1e300)
    for share in result["importance"].values():
        saved_number(share, 0, 1)
    texts += result["monotone"].values()
    for step in _list(result["adjusted"]):
        texts += [step["threshold_rule"], step["earlier_rule"], step["by"]]
        for number in (step["threshold"], step["earlier_threshold"], int(step["recalibrated"])):
            saved_number(number)
    if (checked := result.get("checked")) is not None:
        saved_count(checked["wrong"], high=saved_count(checked["rows"], high=2**62))
        if checked.keys() - {"rows", "wrong"}:
            _check_figures(
                checked | {"metric": parse_measure(result["metric"]).for_training.key},
                "metrics",
                "at_threshold",
            )
    for key in result["metrics"]:
        if "mcclish" in result and parse_measure(key).has_mcclish_scale:
            _check_interval(result["mcclish"][key])
    if not all(isinstance(text, str) for text in texts) or not isinstance(
        result["positive_label"], str | int | float
    ):
        raise ValueError("a text of the summary is not text")
    parse_threshold(result["threshold_rule"])
    return result | reported(map(Finding.from_state, _list(result.get("findings", result["notes"]))))


def _check_figures(result: Any, measures: str, at_threshold: str) -> None:
    # Figures for the true labels count no money.
    keys = [
        key
        for key in result["metrics"]
        if measures == "metrics" or not parse_measure(key).definition.by_amount
    ]
    if [parse_measure(key).key for key in result[measures]] != keys or result["metric"] not in result[
        "metrics"
    ]:
        raise ValueError("a measure is misspelled")
    for key in keys:
        _check_interval(result[measures][key], *parse_measure(key).definition.limits)
    for name in (*THRESHOLD_FIGURES, *result[at_threshold]):
        _check_interval(result[at_threshold][name])


def _check_interval(interval: Any, low: float = 0, high: float = 1) -> None:
    for name in ("value", "low", "high", *interval):
        saved_number(interval[name], low, high)


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("a list of the summary is not a list")
    return value


_SHARES = np.union1d(np.geomspace(1e-5, 1, 250), np.linspace(0, 1, 80))
_MASSES = ("scores", "pos", "neg", "pos_squares", "neg_squares")


@dataclass(frozen=True)
class HeldOutCurves:
    """Each is `compact`."""

    cuts: Curve  # It sets thresholds: by true class, with the saved model's ties.
    seen: Curve  # It gives the figures.
    corrected: Curve | None  # It gives those for the true labels.
    windows: list[Curve]  # One for each of the backtest's.
    widen: dict[str, float]  # The factor on each figure's standard error, before any drift.
    flips: tuple[float, float]  # The rates of wrong labels that thresholds allow for.
    total: float  # The weight of the whole table, of which a count of rows is a share.

    def to_state(self) -> State:
        curves = {name: _to_state(getattr(self, name)) for name in ("cuts", "seen", "corrected")}
        return vars(self) | curves | {"windows": list(map(_to_state, self.windows))}

    @classmethod
    def from_state(cls, state: State) -> "HeldOutCurves":
        tau_pos, tau_neg = (saved_number(rate, 0, 1) for rate in state["flips"])
        return cls(
            _from_state(state["cuts"]),
            _from_state(state["seen"]),
            state["corrected"] and _from_state(state["corrected"]),
            list(map(_from_state, state["windows"])),
            {str(key): saved_number(factor, 1e-3, 1e6) for key, factor in state["widen"].items()},
            (tau_pos, tau_neg),
            saved_number(state["total"], 1e-300, 1e300),
        )


def compact(curve: Curve, every: int = 1) -> Curve:
    """In about a thousand bins, which are narrowest at the top of the list; or in fewer."""
    totals = steady(curve.groups.tp), steady(curve.groups.fp)
    return replace(curve.binned(bin_starts(totals, _SHARES[::every])), own=None)


def _to_state(curve: Curve | None) -> State | None:
    if curve is None:
        return None
    return {
        "masses": np.array([getattr(curve, name) for name in _MASSES]),
        "unit": curve.unit,
        "amounts": curve.amounts,
    }


def _from_state(state: State) -> Curve:
    scores, pos, neg, pos_squares, neg_squares = saved_array(
        state["masses"], np.float64, len(_MASSES), None, largest=1e300
    )
    amounts = state["amounts"]
    if amounts is not None:
        amounts = saved_array(amounts, np.float64, 2, len(scores), largest=1e300)
    if (np.diff(scores) >= 0).any() or min(own.sum() for own in (pos, neg, pos_squares, neg_squares)) <= 0:
        raise ValueError("a curve of held-out scores is out of order, or lacks a class")
    return Curve(scores, pos, neg, pos_squares, neg_squares, saved_number(state["unit"], 0), None, amounts)


FORMAT_VERSION = 2
# The most that a model file may hold, unpacked.
SIZE_LIMIT = 2**30
KIND = "metricfit model file"
_IN_MEMORY = "the pickled model"


@dataclass(frozen=True)
class ModelFile:
    predictor: Predictor
    result: FitResult
    curves: HeldOutCurves | None  # Release 0.1.0 saved none.
    written_by: str = __version__
    version: int = FORMAT_VERSION  # Of the file that it was read from.

    def write(self, path: PathLike) -> None:
        write_archive(path, KIND, FORMAT_VERSION, self._to_state(), SIZE_LIMIT)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        pack(file, _IN_MEMORY, KIND, FORMAT_VERSION, self._to_state(), SIZE_LIMIT)
        return file.getvalue()

    @classmethod
    def read(cls, path: PathLike) -> "ModelFile":
        return cls._from_state(path, *read_archive(path, KIND, FORMAT_VERSION, SIZE_LIMIT))

    @classmethod
    def from_bytes(cls, saved: bytes) -> "ModelFile":
        return cls._from_state(
            _IN_MEMORY, *unpack(io.BytesIO(saved), _IN_MEMORY, KIND, FORMAT_VERSION, SIZE_LIMIT)
        )

    def _to_state(self) -> State:
        curves = self.curves and self.curves.to_state()
        return {
            "model": self.predictor.to_state(),
            "summary": self.result,
            "curves": curves,
            "written_by": self.written_by,
        }

    @classmethod
    def _from_state(cls, path: PathLike, version: int, state: State) -> "ModelFile":
        try:
            state = migrations.model_state(version, state)
            predictor = Predictor.from_state(state["model"])
            result, curves = (
                checked_result(state["summary"]),
                state["curves"] and HeldOutCurves.from_state(state["curves"]),
            )
            if curves and (
                len(curves.windows) != len(result["backtest"])
                or not {*result["metrics"], *result["at_threshold"]} <= {*curves.widen}
            ):
                raise ValueError("the held-out curves do not match the summary")
            return cls(predictor, result, curves, str(state["written_by"]), version)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise damaged(path, KIND, error) from None
