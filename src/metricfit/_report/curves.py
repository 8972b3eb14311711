"""The numbers behind the charts: what happens down a ranked list, and whether the probabilities hold."""

from dataclasses import dataclass

import numpy as np

from metricfit._report.content import Content
from metricfit._report.sentences import corrected_heading
from metricfit._report.spelling import NO_VALUE, Result, count, percent
from metricfit._report.tables import TextTable
from metricfit._results import CalibrationBand
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import estimate, standard_error, threshold_figures
from metricfit.metrics._measure import AUC, parse_measure
from metricfit.metrics._reliability import reliability

_BUDGETS = (0.0001, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_USUAL = ("gini", "ks", "lift@0.1")
_FEWEST_ALERTS = 20  # A precision from fewer rows than this says nothing.
_RATES = {"precision": "Precision", "recall": "Recall", "fpr": "False-alarm rate"}


@dataclass(frozen=True)
class Cuts:
    """The outcome of flagging each tie group and all above it. Entry 0 flags nothing."""

    flagged: Array
    precision: Array
    recall: Array
    fpr: Array
    amount: Array | None = None

    @classmethod
    def of(cls, curve: Curve) -> "Cuts":
        shares = {name: curve.groups.at_cut(name, slice(None)) for name in threshold_figures(curve)}
        # Masses corrected for noise can be negative, which takes a ratio outside [0, 1].
        return cls(**{name: np.clip(share, 0, 1) for name, share in shares.items()})

    def reaching(self, share: float) -> int:
        """The first entry that flags at least this share."""
        return min(int(np.searchsorted(self.flagged, share * (1 - 1e-9))), len(self.flagged) - 1)

    def at(self, entry: int) -> dict[str, float]:
        return {name: shares[entry] for name, shares in vars(self).items() if shares is not None}


def smallest_share(content: Content) -> float:
    """The shortest list worth showing, as a share of the rows."""
    measured = (content.result.get("held_out") or content.result)["rows"]
    return min(_FEWEST_ALERTS / max(measured, 1), 0.1)


def threshold_table(content: Content, curve: Curve) -> TextTable:
    """A range of alert budgets, with the threshold in use marked among them."""
    result, cuts = content.result, Cuts.of(curve)
    true = None if content.corrected is None else Cuts.of(content.corrected)

    def cells(figures: Result, corrected: Result | None, threshold: str) -> dict[str, str]:
        flagged = figures["flagged"]
        if result.get("weighted"):
            row = {"Weight flagged": percent(flagged)}
        else:
            row = {"Rows flagged": percent(flagged), "Alerts": count(flagged * result["rows"])}
        row |= {heading: percent(figures[name]) for name, heading in _RATES.items()}
        row["Lift"] = f"{figures['recall'] / flagged:.1f}" if flagged else NO_VALUE
        if cuts.amount is not None:
            row["Money caught"] = percent(figures["amount"])
        row["Score above"] = threshold
        if corrected and true:
            for name in ("precision", "recall"):
                row[f"{_RATES[name]}, {corrected_heading(result).lower()}"] = percent(corrected[name])
        return row

    rows = {}
    for budget in _BUDGETS:
        i = cuts.reaching(budget)
        if budget >= smallest_share(content) and i < len(curve.scores):
            corrected = true.at(true.reaching(cuts.flagged[i])) if true else None
            threshold = _between(curve.scores[i], curve.scores[i - 1])
            rows[cuts.flagged[i]] = cells(cuts.at(i), corrected, threshold)
    # The figures of the opening sentences, which allow for the threshold having been fitted.
    figures, corrected = (
        {name: estimate["value"] for name, estimate in result.get(key, {}).items()}
        for key in ("at_threshold", "corrected_at_threshold")
    )
    in_use = figures["flagged"]
    rows = {share: row for share, row in rows.items() if abs(share - in_use) > 0.1 * in_use}
    rows[in_use] = cells(figures, corrected, f"{content.threshold:.6g}")
    shares = sorted(rows)
    widest, marked = max(rows.values(), key=len), shares.index(in_use)
    lines = [list(rows[share].values()) for share in shares]
    return TextTable("Thresholds", list(widest), lines, marked=marked)


def _between(low: float, high: float) -> str:
    """The shortest decimal that flags `high` and not `low`."""
    spellings = (f"{low / 2 + high / 2:.{digits}g}" for digits in range(4, 18))
    return next((text for text in spellings if low <= float(text) < high), repr(float(low)))


def with_usual_measures(result: Result, curve: Curve) -> Result:
    """Gini, KS and lift beside the result's own. Their intervals are widened as that of its AUC is."""
    plain, given = estimate(AUC, curve).as_dict(), result["metrics"].get(AUC.key)
    widen = max(standard_error(given) / max(standard_error(plain), 1e-12), 1.0) if given else 1.0
    usual: dict[str, Result] = {
        key: estimate(parse_measure(key), curve, widen=widen).as_dict()
        for key in _USUAL
        if key not in result["metrics"]
    }
    if given and "gini" in usual:
        usual["gini"] = {end: 2 * given[end] - 1 for end in ("value", "low", "high")}
    return {**result, "metrics": result["metrics"] | usual}


def calibration_bands(content: Content) -> list[CalibrationBand]:
    """Those that `evaluate` measured, or those of the held-out rows that `fit` set the probabilities on."""
    if measured := content.result.get("calibration"):
        return measured["bands"]
    if not (content.curve and content.calibration):
        return []
    truth = content.risk or content.corrected or content.curve
    return reliability(truth, content.calibration(truth.scores))["bands"]
