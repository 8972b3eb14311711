"""What happens as more and more of a ranked list is flagged: the numbers behind the charts."""

from dataclasses import dataclass

import numpy as np

from metricfit._report.content import Content
from metricfit._report.sentences import corrected_heading
from metricfit._report.spelling import count, percent
from metricfit._report.tables import Table
from metricfit._types import Array
from metricfit.metrics._curve import Curve

_BUDGETS = (0.0001, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_FEWEST_ALERTS = 5  # A precision from fewer rows than this says nothing.
_CALIBRATION_BINS = 12


@dataclass(frozen=True)
class Cuts:
    """The outcome of flagging each tie group and all above it. Entry 0 flags nothing."""

    flagged: Array
    precision: Array
    recall: Array
    fpr: Array

    @classmethod
    def of(cls, curve: Curve) -> "Cuts":
        hits, alarms = curve.groups.tp, curve.groups.fp
        flagged = hits + alarms
        # Masses corrected for noise can be negative, which takes a ratio outside [0, 1].
        with np.errstate(invalid="ignore", divide="ignore"):
            shares = flagged / flagged[-1], hits / flagged, hits / hits[-1], alarms / alarms[-1]
        return cls(*(np.clip(share, 0, 1) for share in shares))


def smallest_share(content: Content) -> float:
    """The shortest list worth showing, as a share of the rows."""
    measured = (content.summary.get("held_out") or content.summary)["rows"]
    return min(_FEWEST_ALERTS / max(measured, 1), 0.1)


def threshold_table(content: Content, curve: Curve) -> Table:
    """A range of alert budgets, with the model's own threshold marked among them."""
    cuts, rows = Cuts.of(curve), content.summary["rows"]
    budgets = np.array([share for share in _BUDGETS if share >= smallest_share(content)])
    entries = np.searchsorted(cuts.flagged, budgets * (1 - 1e-9))
    lines = {int(i): _between(curve.scores[i], curve.scores[i - 1]) for i in entries if i < len(curve.scores)}
    own = None
    if content.threshold is not None:
        own = curve.cut(content.threshold)
        lines[own] = f"{content.threshold:.6g}"
    header = ["Rows flagged", "Alerts", "Precision", "Recall", "False-alarm rate", "Score above"]
    body = {
        i: [
            percent(cuts.flagged[i]),
            count(cuts.flagged[i] * rows),
            *(percent(share[i]) for share in (cuts.precision, cuts.recall, cuts.fpr)),
            lines[i],
        ]
        for i in sorted(lines)
    }
    if content.corrected is not None:
        true = Cuts.of(content.corrected)
        header += [
            f"{name}, {corrected_heading(content.summary).lower()}" for name in ("Precision", "Recall")
        ]
        for i, cells in body.items():
            at = min(np.searchsorted(true.flagged, cuts.flagged[i] * (1 - 1e-9)), len(true.flagged) - 1)
            cells += [percent(true.precision[at]), percent(true.recall[at])]
    return Table(
        "Thresholds", header, list(body.values()), marked=None if own is None else list(body).index(own)
    )


def _between(low: float, high: float) -> str:
    """The shortest decimal that flags `high` and not `low`."""
    spellings = (f"{low / 2 + high / 2:.{digits}g}" for digits in range(4, 18))
    return next((text for text in spellings if low <= float(text) < high), repr(float(low)))


def reliability(curve: Curve, probabilities: Array) -> tuple[Array, Array]:
    """The mean probability and the share of positives, in bins along the ranking.

    Bins hold equal parts of the rows and the expected positives together, so that rare positives
    still spread over several.
    """
    mass = curve.pos + curve.neg
    expected = mass * probabilities
    part = mass / mass.sum() + expected / max(expected.sum(), np.finfo(float).tiny)
    bins = ((np.cumsum(part) - part / 2) / 2 * _CALIBRATION_BINS).astype(int)
    total, predicted, found = (np.bincount(bins, weights) for weights in (mass, expected, curve.pos))
    filled = total > 0
    return predicted[filled] / total[filled], np.clip(found[filled] / total[filled], 0, 1)
